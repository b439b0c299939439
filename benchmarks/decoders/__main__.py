"""Time the decoders beside their peers, and measure how they scale and what they hold.

Each output is checked first: a wrong peer is dropped with a note, and a wrong sansio ends the
run. A time is the best CPU time of many interleaved rounds, with the collector on. Peers run
without their HTTP client, event loop or JSON parser. A ratio is the fastest peer's time over ours.

Workloads: `single` is one message a chunk, `bulk` 64 KiB chunks, `fields` adds event and id (or
Content-Type), `crlf` has CRLF line ends, `unicode` is non-ASCII text in 1,400-byte chunks, and
`large` is one 8 MiB message in 16 KiB chunks. `--capture` times a stream of your own instead.

Scaling is the time for ten times the input over the time for the input, which is 2 KiB in 1-byte
chunks, 100 KiB in 100-byte chunks, and otherwise 2 MiB. Where a decoder does little but copy, the
larger input outgrows the processor's caches: the control, which only joins and splits, shows by
how much. Memory is the peak that tracemalloc sees while one frame is decoded, the result included,
and what is held afterwards.
"""

from __future__ import annotations

import argparse
import tracemalloc
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from sansio import RemoteProtocolError

from .. import report
from ..report import Figure, Table
from . import peers, workloads
from .peers import Contender, Emit
from .timing import Entry, checked, fault, race
from .workloads import KINDS, NAMES, Workload

_KIB, _MIB = 1024, 1024 * 1024
# A chunk size, and the size of the smaller input.
_SCALES = {
    "1 B": (1, 2 * _KIB),
    "100 B": (100, 100 * _KIB),
    "16 KiB": (16 * _KIB, 2 * _MIB),
    "whole": (100 * _MIB, 2 * _MIB),
}
_WORKLOADS = (
    "`single` is one message a chunk, `bulk` 64 KiB chunks, `fields` adds event and id (or "
    "Content-Type), `crlf` has CRLF line ends, `unicode` is non-ASCII text in 1,400-byte chunks, "
    "and `large` is one 8 MiB message in 16 KiB chunks. Ratios are the peer's CPU time over ours."
)


def _target(framing: str, kind: str, path: str) -> float:
    if kind == "large":
        c, pure = 1.0, 0.8
    elif framing == "sse":
        c, pure = {"crlf": (5, 1.2), "unicode": (3.3, 1.2)}.get(kind, (5, 1.5))
    else:
        c, pure = {"ndjson": (3, 1.2), "content-length": (4.5, 1.4)}[framing]
    return c if path == "C" else pure


def _per_message(entry: Entry) -> Figure:
    seconds = entry.seconds / len(entry.work.expected)
    if seconds > 1e-4:
        return Figure(seconds * 1e3, "{:.2f} ms")
    return Figure(seconds * 1e9, "{:,.0f} ns")


def _speed(framing: str, works: dict[str, Workload], seconds: float) -> Table:
    report.progress(f"{framing}: speed")
    paths, others, notes = list(peers.decoders(framing)), peers.load(framing), []
    heats: dict[str, list[Entry]] = {}
    for kind, work in works.items():
        heats[kind] = [checked(peers.ours(framing, path), work) for path in paths]
        for peer in others:
            if problem := fault(peer, work):
                notes.append(f"{peer.name} is dropped from {kind}: it {problem}.")
            else:
                heats[kind].append(Entry(peer, work))
    race(list(heats.values()), seconds)

    columns = [column for path in paths for column in (f"sansio, {path}", f"Ratio, {path}")]
    header = ["Workload", "Fastest peer", "Peer's time", *columns]
    table = Table(f"{NAMES[framing]}, time a message", header, note=" ".join(notes))
    for kind, heat in heats.items():
        best = min(heat[len(paths) :], key=lambda entry: entry.seconds, default=None)
        row = [kind, *([best.contender.name, _per_message(best)] if best else ["none", ""])]
        for path, entry in zip(paths, heat, strict=False):
            target = _target(framing, kind, path) if kind in KINDS[framing] else None
            ratio = report.ratio(best.seconds / entry.seconds, target) if best else ""
            if best and path == paths[0] and kind in ("single", "capture"):
                ratio.chart = f"{NAMES[framing]} decoder, {path} vs {best.contender.name}"
            row += [_per_message(entry), ratio]
        table.rows.append(row)
    return table


def _join_and_split(work: Workload, emit: Emit) -> None:
    """The control for scaling: plain copying, which is linear by construction."""
    for line in BytesIO(b"".join(work.chunks)):
        emit(line[:-1])


def _scaling(framing: str, seconds: float) -> list[list[str | Figure]]:
    report.progress(f"{framing}: scaling")
    rows = []
    for shape in ("one frame", "many frames"):
        contenders = [peers.ours(framing, path) for path in peers.decoders(framing)]
        if framing == "ndjson":
            contenders.append(Contender("control", _join_and_split))
        heats: dict[str, list[list[Entry]]] = {contender.name: [] for contender in contenders}
        for chunk_size, size in _SCALES.values():
            works = [
                workloads.uniform(framing, 1, size * factor, chunk_size)
                if shape == "one frame"
                else workloads.uniform(framing, size // 500 * factor, 500, chunk_size)
                for factor in (1, 10)
            ]
            for contender in contenders:
                heats[contender.name].append([checked(contender, work) for work in works])
        race([pair for pairs in heats.values() for pair in pairs], seconds / 2)
        for path, pairs in heats.items():
            ratios = [large.seconds / small.seconds for small, large in pairs]
            cells = [
                Figure(r, "{:.1f}x", at_most=None if path == "control" else 12) for r in ratios
            ]
            rows.append([NAMES[framing], path, shape, *cells])
    return rows


def _memory(framing: str) -> list[list[str | Figure]]:
    rows = []
    for path, new_decoder in peers.decoders(framing).items():
        peaks, most_held = [], 0
        for chunk_size, size in _SCALES.values():
            size = max(size, 100 * _KIB)
            work, decoder = workloads.uniform(framing, 1, size, chunk_size), new_decoder()
            checked(peers.ours(framing, path), work)
            tracemalloc.start()
            for chunk in work.chunks:
                decoder.receive_data(chunk)
            held, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            peaks.append(Figure(peak / size, "{:.2f}x"))
            most_held = max(most_held, held)
        rows.append([NAMES[framing], path, *peaks, Figure(most_held, "{:,} B")])
    return rows


def _capture(framing: str, file: Path, chunk_size: int) -> Workload:
    """Load a user's stream. The pure decoder's reading of it is what the others must match."""
    stream = file.read_bytes()
    comments = any(line.startswith(b":") for line in stream.splitlines())
    work = Workload(workloads.cut(stream, chunk_size), [], fields=False, comments=comments)
    peers.ours(framing, "pure").drive(work, work.expected.append)
    if not work.expected:
        raise SystemExit(f"{file} holds no {framing} messages")
    return work


def tables(args: argparse.Namespace) -> Iterator[Table]:
    framings = [args.framing] if args.framing else list(KINDS)
    if args.capture:
        try:
            work = _capture(args.framing, args.capture, args.chunk_size)
        except (OSError, RemoteProtocolError) as error:
            raise SystemExit(f"cannot use the capture: {error}") from None
        table = _speed(args.framing, {"capture": work}, args.seconds)
        about = (
            f"The capture has {len(work.expected):,} messages, in {args.chunk_size:,}-byte chunks."
        )
        table.note = f"{about} {table.note}".strip()
        yield table
        return
    if args.only in (None, "speed"):
        for framing in framings:
            works = {kind: workloads.build(framing, kind) for kind in KINDS[framing]}
            table = _speed(framing, works, args.seconds)
            table.note = f"{_WORKLOADS * (framing == framings[0])} {table.note}".strip()
            yield table
    if args.only in (None, "scaling"):
        rows = [row for framing in framings for row in _scaling(framing, args.seconds / 2)]
        note = (
            "By chunk size. Linear is 10x. The control only joins and splits, and shows what it "
            "costs to outgrow the processor's caches."
        )
        yield Table(
            "Time for ten times the input", ["Framing", "Path", "Input", *_SCALES], rows, note
        )
    if args.only in (None, "memory"):
        rows = [row for framing in framings for row in _memory(framing)]
        note = "By chunk size, the result included. The target is about 2x at most."
        header = ["Framing", "Path", *_SCALES, "Held afterwards"]
        yield Table("Peak memory over the frame's size", header, rows, note)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.decoders",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("framing", nargs="?", choices=list(KINDS), help="default: all three")
    parser.add_argument("--only", choices=["speed", "scaling", "memory"], help="run one part")
    parser.add_argument("--seconds", type=float, default=10, help="timing for each framing")
    parser.add_argument("--capture", type=Path, metavar="FILE", help="a raw stream of your own")
    parser.add_argument("--chunk-size", type=int, default=1400, help="how to cut the capture")
    args = parser.parse_args()
    if args.capture and not (args.framing and args.chunk_size > 0):
        parser.error("--capture needs a framing, and a chunk size of at least 1")
    report.run(tables(args))


if __name__ == "__main__":
    main()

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
import platform
import tracemalloc
from io import BytesIO
from pathlib import Path

from sansio import RemoteProtocolError

from . import peers, workloads
from .peers import Contender, Emit
from .timing import Entry, checked, fault, race
from .workloads import KINDS, Workload

_KIB, _MIB = 1024, 1024 * 1024
# A chunk size, and the size of the smaller input.
_SCALES = {
    "1 B": (1, 2 * _KIB),
    "100 B": (100, 100 * _KIB),
    "16 KiB": (16 * _KIB, 2 * _MIB),
    "whole": (100 * _MIB, 2 * _MIB),
}


def _target(framing: str, kind: str, path: str) -> float:
    if kind == "large":
        c, pure = 1.0, 0.8
    elif framing == "sse":
        c, pure = {"crlf": (5, 1.2), "unicode": (3.3, 1.2)}.get(kind, (5, 1.5))
    else:
        c, pure = {"ndjson": (3, 1.2), "content-length": (4.5, 1.4)}[framing]
    return c if path == "C" else pure


def _table(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |", flush=True)


def _per_message(entry: Entry) -> str:
    seconds = entry.seconds / len(entry.work.expected)
    return f"{seconds * 1e3:.2f} ms" if seconds > 1e-4 else f"{seconds * 1e9:,.0f} ns"


def _speed(framing: str, works: dict[str, Workload], seconds: float) -> None:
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

    rows = []
    for kind, heat in heats.items():
        best = min(heat[len(paths) :], key=lambda entry: entry.seconds, default=None)
        row = [kind, *([best.contender.name, _per_message(best)] if best else ["none", "-"])]
        for path, entry in zip(paths, heat, strict=False):
            ratio = best.seconds / entry.seconds if best else None
            cell = f"{ratio:.2f}x" if ratio else "-"
            if ratio and kind in KINDS[framing]:
                target = _target(framing, kind, path)
                cell += f" ({target:g}x{', missed' if ratio < target else ''})"
            row += [_per_message(entry), cell]
        rows.append(row)
    columns = [column for path in paths for column in (path, f"{path} ratio (target)")]
    _table(f"{framing}: time a message", ["workload", "fastest peer", "peer", *columns], rows)
    for note in notes:
        print(f"\n{note}")


def _join_and_split(work: Workload, emit: Emit) -> None:
    """The control for scaling: plain copying, which is linear by construction."""
    for line in BytesIO(b"".join(work.chunks)):
        emit(line[:-1])


def _scaling(framing: str, seconds: float) -> list[list[str]]:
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
            cells = [f"{ratio:.1f}x{' (over)' if ratio > 12 else ''}" for ratio in ratios]
            rows.append([framing, path, shape, *cells])
    return rows


def _memory(framing: str) -> list[list[str]]:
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
            peaks.append(f"{peak / size:.2f}x")
            most_held = max(most_held, held)
        rows.append([framing, path, *peaks, f"{most_held:,} B"])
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
    framings = [args.framing] if args.framing else list(KINDS)

    print(f"{platform.python_implementation()} {platform.python_version()}, {platform.machine()}")
    if args.capture:
        try:
            work = _capture(args.framing, args.capture, args.chunk_size)
        except (OSError, RemoteProtocolError) as error:
            raise SystemExit(f"cannot use the capture: {error}") from None
        _speed(args.framing, {"capture": work}, args.seconds)
        return
    if args.only in (None, "speed"):
        for framing in framings:
            works = {kind: workloads.build(framing, kind) for kind in KINDS[framing]}
            _speed(framing, works, args.seconds)
    if args.only in (None, "scaling"):
        rows = [row for framing in framings for row in _scaling(framing, args.seconds / 2)]
        title = "Time for ten times the input, by chunk size (target: at most 12x)"
        _table(title, ["framing", "path", "input", *_SCALES], rows)
    if args.only in (None, "memory"):
        rows = [row for framing in framings for row in _memory(framing)]
        title = "Peak memory over the frame's size, by chunk size (target: about 2x at most)"
        _table(title, ["framing", "path", *_SCALES, "held afterwards"], rows)


if __name__ == "__main__":
    main()

"""`sansio bench`: time a capture from bytes to frames and to objects, beside other libraries."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import platform
import re
from typing import Any

from sansio import JSONError, RemoteProtocolError, loads
from sansio._framing import BOM, describe
from sansio.sse import SSEDecoder

from ._bench_ours import PATHS, ours
from ._bench_peers import peers
from ._bench_race import Entry, Workload, cut, fault, race
from ._capture import DECODERS, as_utf8, framing_of, http_body
from ._output import CommandError, UsageError, json_line, stdin, write_text
from .decode import message_line

_MAX_FILE = 256 * 1024 * 1024
_AFTER_BLANK_LINE = re.compile(rb"(?<=\n\n)|(?<=[\r\n]\r\n)|(?<=[\r\n]\r)(?!\n)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a raw stream, such as curl saves; - for stdin")
    add("--framing", choices=list(DECODERS), help="default: told from the file's first bytes")
    add("--chunk-size", type=int, default=1400, metavar="BYTES", help="per read (default: 1400)")
    add("--seconds", type=float, default=3, help="how long to measure, at least (default: 3)")
    add("--json", action="store_true", help="print the figures as one JSON object")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    if args.chunk_size < 1:
        raise UsageError(f"--chunk-size must be a positive number of bytes, not {args.chunk_size}")
    if not 0 <= args.seconds <= 3600:
        raise UsageError(f"--seconds must be from 0 to 3600, not {args.seconds:g}")
    framing, stream = _capture(args.file, args.framing)
    works, notes = _workloads(framing, stream, args.chunk_size)
    heats = {job: _enter(framing, job, work, notes) for job, work in works.items()}
    race(list(heats.values()), args.seconds)
    report = {
        "file": args.file,
        "framing": framing,
        "bytes": len(stream),
        "messages": len(works["frames"].expected),
        "chunk_size": args.chunk_size,
        "python": platform.python_version(),
        "parser": "msgspec" if importlib.util.find_spec("msgspec") else "json",
        "results": [_result(job, entry, heat[0]) for job, heat in heats.items() for entry in heat],
        "notes": list(dict.fromkeys(notes)),
    }
    write_text(json_line(report) if args.json else _text(report))
    return 0


def _capture(file: str, framing: str | None) -> tuple[str, bytes]:
    """Return a file's framing, and the stream that a client would have received."""
    with stdin() if file == "-" else open(file, "rb") as source:
        saved = source.read(_MAX_FILE + 1)
    if len(saved) > _MAX_FILE:
        raise CommandError(f"{file} is over the limit of {_MAX_FILE >> 20} MiB; time a part of it")
    stream = b"".join(http_body(as_utf8(iter([saved])))).lstrip()
    if not stream:
        raise CommandError(f"{file} is empty")
    framing = framing or framing_of(stream)
    if framing is None:
        raise CommandError(
            f"{file} is not a capture of SSE, NDJSON or Content-Length frames: "
            f"it starts with {describe(stream, 'any')}"
        )
    # An editor often trims the end of the last message, and files that were joined keep their BOMs.
    if framing == "sse" and not stream.endswith((b"\n\n", b"\r\r", b"\n\r\n")):
        stream += b"\n\n"
    elif framing == "ndjson":
        stream = stream.replace(b"\n" + BOM, b"\n").removesuffix(b"\n") + b"\n"
    return framing, stream


def _workloads(framing: str, stream: bytes, size: int) -> tuple[dict[str, Workload], list[str]]:
    """Return a workload for each job, and notes. The pure decoder gives the expected output."""
    frames: list[Any] = []
    comments = bool(re.search(rb"(?:\A|[\r\n]):", stream))
    work = Workload(cut(stream, size), frames, comments=comments)
    try:
        ours(framing, "pure").drive(work, frames.append)
    except RemoteProtocolError as error:
        raise CommandError(f"this is not a whole capture of {framing}: {error}") from None
    if not frames:
        raise CommandError(
            f"no {framing} messages: the file starts with {describe(stream, framing)}"
        )
    objects, notes = [], []
    for number, frame in enumerate(frames, 1):
        try:
            objects.append(loads(frame))
        except JSONError as error:
            if framing != "sse":
                message_line(frame, f"message {number}")  # This knows the usual causes.
                raise CommandError(f"message {number}: {error}") from None
    if not objects:
        return {"frames": work}, ["No event's data is JSON, so only frames are timed."]
    if others := len(frames) - len(objects):
        notes.append(f"Events that are not JSON are left out of the objects: {others:,} of them.")
        stream = _json_events(stream)
    parsed = Workload(cut(stream, size), objects, comments=comments)
    return {"frames": work, "objects": parsed}, notes


def _json_events(stream: bytes) -> bytes:
    """Return an event stream without the events that are not JSON, such as `data: [DONE]`."""
    kept = []
    for block in _AFTER_BLANK_LINE.split(stream):
        with contextlib.suppress(JSONError):
            for event in SSEDecoder().receive_data(block):
                event.json()
            kept.append(block)
    return b"".join(kept)


def _enter(framing: str, job: str, work: Workload, notes: list[str]) -> list[Entry]:
    """Check each contender's output, and return an entry for each that is right, ours first."""
    entries = []
    for path in PATHS:
        contender = ours(framing, path, objects=job == "objects")
        if problem := fault(contender, work):
            raise CommandError(f"{contender.name} {problem}; please report this")
        entries.append(Entry(contender, work))
    others, unusable = peers(framing, objects=job == "objects")
    notes += unusable
    for peer in others:
        if problem := fault(peer, work):
            notes.append(f"{peer.name} is left out of the {job}: it {problem}.")
        else:
            entries.append(Entry(peer, work))
    return entries


def _result(job: str, entry: Entry, first: Entry) -> dict[str, Any]:
    seconds = entry.seconds * len(entry.work.expected)
    return {
        "job": job,
        "name": entry.contender.name,
        "ns_per_message": round(entry.seconds * 1e9, 1),
        "mb_per_second": round(sum(map(len, entry.work.chunks)) / seconds / 1e6, 2),
        "ratio": round(entry.seconds / first.seconds, 2),
    }


def _text(report: dict[str, Any]) -> str:
    lines = [
        "{file}: {framing}, {messages:,} messages, {bytes:,} bytes in chunks of {chunk_size:,}. "
        "Python {python}; JSON by {parser}.".format(**report)
    ]
    job = None
    for row in report["results"]:
        if job != (job := row["job"]):
            lines += ["", f"{'Bytes to ' + job:36}{'ns a message':>14}{'MB/s':>10}{'time':>9}"]
        figures = "{ns_per_message:14,.0f}{mb_per_second:10,.1f}{ratio:8.2f}x".format(**row)
        lines.append(f"{row['name']:36}{figures}")
    checked = "Each one's output was checked equal. Times are CPU time, the best of several rounds."
    return "\n".join([*lines, "", checked, *report["notes"], ""])

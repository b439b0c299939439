"""`sansio log`: show a saved traffic log, or give back the stream that it received."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from datetime import UTC, datetime

from sansio import RemoteProtocolError
from sansio.traffic import Record, load_records, received_stream

from ._output import CommandError, note, stdin, write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file that --log wrote, or - for stdin")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("-v", "--verbose", action="count", help="show headers and bodies too")
    mode.add_argument(
        "--raw", action="store_true", help="write the received stream, for `sansio decode`"
    )
    parser.add_argument("--connection", type=int, metavar="N", help="only connection #N")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    faults: list[str] = []

    def select(lines: Iterable[bytes]) -> Iterator[Record]:
        found = args.connection is None
        try:
            for record in load_records(lines):
                if record.connection == 0:
                    note(f"sansio: {record.text}")
                elif args.connection in (None, record.connection):
                    found = True
                    yield record
        except RemoteProtocolError as error:
            faults.append(str(error))
        if not found:
            faults.append(f"the log has no connection #{args.connection}")

    with nullcontext(stdin()) if args.file == "-" else open(args.file, "rb") as file:
        if args.raw:
            stream = received_stream(select(file), connection=args.connection)
            _write_raw(stream)
            lack = "" if stream else "holds no received stream"
        else:
            lack = "" if _show(select(file), verbose=bool(args.verbose)) else "has no records"
    if faults:
        raise CommandError(f"{args.file}: {faults[0]}")
    if lack:
        note(f"sansio: the log {lack}")
    return 0


def _write_raw(stream: bytes) -> None:
    if not sys.stdout or sys.stdout.isatty():
        write_text(stream.decode("utf-8", "backslashreplace"))
    else:
        sys.stdout.buffer.write(stream)


def _show(records: Iterable[Record], *, verbose: bool) -> bool:
    """Return whether there were any."""
    start = None
    unanswered: dict[tuple[int, int | None], Record] = {}
    for record in records:
        if start is None:
            start = record.time
            when = datetime.fromtimestamp(max(start, 0), UTC)
            write_text(f"Started {when:%Y-%m-%d %H:%M:%S} UTC\n")
        if record.kind == "request":
            unanswered[record.connection, record.call] = record
        elif record.kind == "reply":
            unanswered.pop((record.connection, record.call), None)
        if verbose or record.level == "info":
            _write_record(record, start)
    if start is None:
        return False
    if unanswered:
        write_text("Without a reply:\n")
        for record in unanswered.values():
            _write_record(record, start)
    return True


def _write_record(record: Record, start: float) -> None:
    write_text("".join(f"{record.time - start:9.3f} {line}\n" for line in str(record).split("\n")))

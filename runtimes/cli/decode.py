"""`sansio decode`: turn a captured or live stream into JSON Lines."""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Iterator
from contextlib import nullcontext
from io import BytesIO
from itertools import count
from typing import Any, NoReturn

from sansio import Noise, iter_frames
from sansio._framing import BOM, MAX_SIZE, describe
from sansio.content_length import ContentLengthDecoder
from sansio.ndjson import NDJSONDecoder
from sansio.sse import Event, SSEDecoder

from ._arguments import add_optional_positional
from ._capture import DECODERS, as_utf8, framing_of, http_body
from ._output import CommandError, UsageError, json_line, note, stdin, write_text

_CHUNK = 64 * 1024
_STRING_OR_BLANKS = re.compile(r'("(?:[^"\\]++|\\.)*+")|[ \t\r\n]+')
# Legal in a JSON string, but many readers of lines end a line there.
_SEPARATORS = re.compile("[\x85\u2028\u2029]")
_JSON_START = re.compile(r'[\s[]*\{\s*"')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s {sse,ndjson,content-length} [FILE] [options]"
    parser.add_argument("framing", choices=list(DECODERS))
    add_optional_positional(parser, "file", default="-", metavar="FILE", help="default: stdin")
    parser.add_argument(
        "--max-size",
        type=int,
        default=MAX_SIZE,
        metavar="BYTES",
        help="the limit on one event or message (default: 64 MiB)",
    )
    parser.add_argument(
        "--lenient",
        action="store_true",
        help="report stray text among JSON messages on stderr, and carry on",
    )
    parser.set_defaults(run=_run)


def event_line(event: Event) -> str:
    """Spell an event as a line for `write_text`."""
    return _escaped(json_line({"event": event.event, "data": event.data, "id": event.id}))


def message_line(frame: bytes, where: str) -> str:
    """Spell a JSON message as a compact line for `write_text`, its numbers as they were written.

    A frame that is not JSON is a `CommandError` that starts with `where`, such as "line 3".
    """
    try:
        text = frame.removeprefix(BOM).decode()  # Files that were joined keep their BOMs.
        _check_json(text)
    except UnicodeDecodeError as error:
        byte = f"byte {error.start + 1} is {error.object[error.start]:#04x}"
        raise CommandError(f"{where}: not UTF-8 ({byte}): {describe(frame, 'ndjson')}") from None
    except ValueError as error:
        if isinstance(error, json.JSONDecodeError):
            error = ValueError(f"{error.msg.removesuffix(' at')} at character {error.pos + 1}")
        raise CommandError(f"{where}: not JSON ({error}): {describe(frame, 'ndjson')}") from None
    except RecursionError:
        raise CommandError(f"{where}: the JSON is nested too deeply") from None
    return _escaped("".join(filter(None, _STRING_OR_BLANKS.split(text)))) + "\n"


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


_check_json = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_refuse).decode


def _escaped(line: str) -> str:
    return line if line.isascii() else _SEPARATORS.sub(lambda c: f"\\u{ord(c[0]):04x}", line)


def _run(args: argparse.Namespace) -> int:
    if args.max_size < 1:
        raise UsageError(f"--max-size must be a positive number of bytes, not {args.max_size}")
    if args.lenient and args.framing == "sse":
        raise UsageError("--lenient is for ndjson and content-length; sse ignores stray lines")
    lines: list[str] = []

    def flush() -> None:
        text = "".join(lines)
        lines.clear()
        write_text(text)

    def read(source: Any) -> Iterator[bytes]:
        while chunk := source.read1(_CHUNK):
            yield chunk
            flush()  # Before the next read, which may wait, so that live input streams.

    convert = {"sse": _sse, "ndjson": _ndjson, "content-length": _content_length}[args.framing]
    with nullcontext(stdin()) if args.file == "-" else open(args.file, "rb") as source:
        try:
            for line in convert(as_utf8(read(source)), args):
                lines.append(line)
        finally:
            flush()
    return 0


def _sse(chunks: Iterator[bytes], args: argparse.Namespace) -> Iterator[str]:
    opening, ended, found = b"", False, False

    def completed() -> Iterator[bytes]:
        nonlocal opening, ended
        for chunk in http_body(chunks):
            opening = (opening + chunk).lstrip()[:100]
            yield chunk
        ended = True
        yield b"\n\n"  # Saving a capture often trims its last blank line.

    for event in iter_frames(completed(), SSEDecoder(max_size=args.max_size)):
        if ended:
            if _JSON_START.match(event.data):
                message_line(event.data.encode(), "the input ends inside an event")
            note("sansio: no blank line ends the last event, so a client would have dropped it")
        found = True
        yield event_line(event)
    if opening and not found and framing_of(opening) != "sse":
        raise CommandError(f"no events: the input starts with {describe(opening, 'sse')}")


def _ndjson(chunks: Iterator[bytes], args: argparse.Namespace) -> Iterator[str]:
    number = 1

    def counted() -> Iterator[bytes]:
        nonlocal number
        for chunk in http_body(chunks):
            for line in BytesIO(chunk):
                yield line
                number += line.endswith(b"\n")

    for frame in iter_frames(counted(), NDJSONDecoder(max_size=args.max_size)):
        yield from _message(frame, f"line {number}", args.lenient)


def _content_length(chunks: Iterator[bytes], args: argparse.Namespace) -> Iterator[str]:
    numbers = count(1)
    decoder = ContentLengthDecoder(max_size=args.max_size, lenient=bool(args.lenient))
    for item in iter_frames(chunks, decoder):
        if isinstance(item, Noise):
            note(f"sansio: skipped {describe(item.data, 'content-length')}")
        else:
            yield from _message(item, f"message {next(numbers)}", args.lenient)


def _message(frame: bytes, where: str, lenient: bool) -> Iterator[str]:
    try:
        yield message_line(frame, where)
    except CommandError as error:
        if not lenient:
            raise
        note(f"sansio: skipped {error}")

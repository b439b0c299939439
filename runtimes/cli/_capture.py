"""Reads a captured stream as people really save it: with a BOM, in UTF-16, or with HTTP heads."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from sansio._framing import BOM, describe
from sansio.content_length import ContentLengthDecoder
from sansio.ndjson import NDJSONDecoder
from sansio.sse import SSEDecoder

from ._output import CommandError

DECODERS: dict[str, Any] = {
    "sse": SSEDecoder,
    "ndjson": NDJSONDecoder,
    "content-length": ContentLengthDecoder,
}

_STARTS = {
    "sse": rb":|(?:data|event|id|retry)(?:[:\r\n]|\Z)",
    "ndjson": rb"[{[]",
    "content-length": rb"(?i)content-(?:length|type):",
}
_MAX_HEADS = 256 * 1024
_HTTP_HEAD = re.compile(rb"\s*+(HTTP/[0-9.]+ ([0-9]{3})[^\r\n]*+)\r*\n(?:[^\r\n]++\r*\n)*+\r*\n")
_CHUNKED = re.compile(rb"(?is).*\ntransfer-encoding: *chunked.*\n\r\n[0-9a-f]+\r\n")


def framing_of(start: bytes) -> str | None:
    """Name the framing of a stream that starts with these bytes, if it is one of the three."""
    return next((name for name, pattern in _STARTS.items() if re.match(pattern, start)), None)


def as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Drop a BOM, and convert the UTF-16 that a PowerShell redirect writes."""
    start = b""
    while len(start) < 4 and not start.endswith(b"\n") and (chunk := next(chunks, b"")):
        start += chunk
    encoding = json.detect_encoding(start)
    if encoding.startswith("utf-8"):
        yield from chain([start.removeprefix(BOM)], chunks)
        return
    try:
        yield from map(str.encode, codecs.iterdecode(chain([start], chunks), encoding))
    except UnicodeError as error:
        raise CommandError(f"the input starts as {encoding.upper()}, but {error}") from None


def http_body(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Replace the response heads of a `curl -i` capture with blanks, which keeps positions true."""
    start, at, last = b"", 0, None
    for chunk in chunks:
        start += chunk
        while head := _HTTP_HEAD.match(start, at):  # Redirects and proxies add more of them.
            at, last = head.end(), head
        # After a head, the whole of the next line tells what follows.
        body = start[at:].lstrip()
        unsure = b"HTTP/".startswith(body[:5]) or (last and not re.search(rb"\n|\r.", body))
        if not unsure or len(start) > _MAX_HEADS:
            break
    if last and not last[2].startswith(b"2"):
        quoted = f": {describe(start[at:].strip())}" if start[at:].strip() else ""
        raise CommandError(f"this is a capture of {last[1].decode('latin-1').strip()}{quoted}")
    if last and _CHUNKED.fullmatch(start, last.start(), start.find(b"\n", at) + 1):
        raise CommandError("this capture has HTTP's chunk sizes in it; make it without --raw")
    yield re.sub(rb"[^\n]", b" ", start[:at]) + start[at:].removeprefix(BOM)
    yield from chunks

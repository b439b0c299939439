"""The Language Server Protocol's base framing: headers, a blank line, then a counted body."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, TypeVar, overload

from ._framing import MAX_SIZE, BaseDecoder, BytesLike, Noise, accelerated, checked_limit

__all__ = ["ContentLengthDecoder", "encode"]

if TYPE_CHECKING:
    import typing_extensions

    _Item = typing_extensions.TypeVar("_Item", default=bytes)
else:
    _Item = TypeVar("_Item")

_HEADER = re.compile(rb"([-!#$%&'*+.^_`|~0-9A-Za-z]+):")  # RFC 9110 §5.6.2
_KNOWN = re.compile(rb"(?i)content-(?:length:[ \t]*[0-9]+[ \t]*\Z|type:)")
_NAME_PREFIX = re.compile(rb"(?:[0-9A-Za-z]+-)++")  # As in X-Content-Length.
_USUAL = re.compile(rb"Content-Length: ([0-9]{1,9})(?:\r\nContent-Type: [ -~]*)?")
_USUAL_SIZE = 128
_QUOTED = 60

# Usual header blocks and their lengths. A look-up is several times as fast as parsing one.
_lengths: dict[bytes, int] = {}


def _learn(head: bytes) -> int | None:
    match = _USUAL.fullmatch(head)
    if match is None:
        return None
    if len(_lengths) >= 2048:
        _lengths.clear()
    length = _lengths[head] = int(match[1])
    return length


@accelerated
class ContentLengthDecoder(BaseDecoder, Generic[_Item]):
    """Yields each body.

    `max_size` bounds a body, and `max_header_size` its headers with their line ends. With
    `lenient`, stray text comes as `Noise` instead of ending the stream.
    """

    @overload
    def __init__(
        self: ContentLengthDecoder[bytes],
        *,
        max_size: int = ...,
        max_header_size: int = ...,
        lenient: Literal[False] = ...,
    ) -> None: ...
    @overload
    def __init__(
        self: ContentLengthDecoder[bytes | Noise],
        *,
        max_size: int = ...,
        max_header_size: int = ...,
        lenient: bool,
    ) -> None: ...
    def __init__(
        self, *, max_size: int = MAX_SIZE, max_header_size: int = 64 * 1024, lenient: bool = False
    ) -> None:
        super().__init__(max_size)
        self._max_head = checked_limit("max_header_size", max_header_size)
        self._lenient = bool(lenient)
        # The bound on a line between frames, where noise may be as long as a frame.
        self._max_line = max(self._max_head, self._max_size) if lenient else self._max_head
        self._head = 0  # The size of this frame's headers so far; 0 between frames.
        self._length = -1  # What they have declared.
        self._in_body = False
        self._glued = (-1, b"")  # The offset and text of the last header found behind noise.

    def receive_data(self, data: BytesLike, /) -> list[_Item]:
        """Return the bodies that `data` completes. A framing fault is a final error."""
        if type(data) is not bytes or not self._open:
            data = self._admit(data)
        size = len(data)
        self._offset += size
        frames: list[Any] = []
        at = 0
        while at < size:
            if self._in_body:
                end = at + self._length - self._held
                if end > size:
                    self._held += self._tail.write(data[at:])
                    break
                frames.append(self._take(data[at:end]))
                self._head, self._length, self._in_body = 0, -1, False
                at = end
                continue
            if not (self._head or self._held):
                cut = data.find(b"\r\n\r\n", at, at + min(_USUAL_SIZE, self._max_head))
                if cut > 0:
                    head = data[at:cut]
                    length = _lengths.get(head) or _learn(head)
                    if length is not None and length <= self._max_size:
                        end = cut + 4 + length
                        if end <= size:
                            frames.append(data[cut + 4 : end])
                            at = end
                        else:
                            self._head, self._length, self._in_body = cut + 4 - at, length, True
                            at = cut + 4
                        continue
            end = data.find(b"\n", at) + 1 or size
            offset = self._offset - size + at - self._held
            room = self._max_head - self._head if self._head else self._max_line
            if self._held + end - at > room:
                self._overflow(self._take(data[at : at + room - self._held]), offset, frames)
            if data[end - 1] != 10:
                self._held += self._tail.write(data[at:])
                break
            self._read_line(
                self._take(data[at:end]) if self._held else data[at:end], offset, frames
            )
            at = end
            if self._in_body and not self._length:
                frames.append(b"")
                self._head, self._length, self._in_body = 0, -1, False
        return frames

    def receive_eof(self) -> list[_Item]:
        """End the stream, which is an error inside a frame."""
        tail = self._end()
        start = self._offset - len(tail) - self._head
        frames: list[Any] = []
        if self._in_body:
            reason = f"the stream ended after {len(tail)} of a body's {self._length} bytes"
            self._fail(reason, start, frames)
        if self._head:
            self._fail("the stream ended inside a frame's headers", start, frames)
        if tail.strip(b" \t\r"):
            if not self._lenient:
                self._fail(f"the stream ended in a header line: {_describe(tail)}", start, frames)
            frames.append(Noise(tail))
        return frames

    def _read_line(self, line: bytes, offset: int, frames: list[Any]) -> None:
        """Take in one whole line of headers, or from between frames."""
        size, start = len(line), offset - self._head
        line = line.rstrip(b"\r\n")  # Every CR, since Windows text mode writes CR CR LF.
        if not self._head and not line.strip(b" \t\r"):
            return
        if not line:
            if self._length < 0:
                self._fail("a frame has no Content-Length header", start, frames)
            self._head += size
            self._in_body = True
            return
        match = _HEADER.match(line)
        name = match[1].lower() if match else None
        if self._lenient:
            if self._glued[0] == start and (name is None or name == b"content-length"):
                # What looked like a header behind noise was only the end of a log line.
                frames.append(Noise(self._glued[1]))
                self._head, self._length = 0, -1
            if not self._head and name != b"content-length":
                self._read_noise(line, size, offset, frames)
                return
            if name is None:
                frames.append(Noise(line))
        elif name is None:
            self._fail(f"expected a header, but got {_describe(line)}", offset, frames)
        if name == b"content-length":
            self._declare(line, offset, frames)
        self._head += size
        if self._head > self._max_head:
            self._overflow(line, offset + size, frames)

    def _read_noise(self, line: bytes, size: int, offset: int, frames: list[Any]) -> None:
        """Report a stray line, but for a header that is glued to its end."""
        cut = line.lower().rfind(b"content-")
        if cut < 0 or not _KNOWN.match(line, cut) or _NAME_PREFIX.fullmatch(line, 0, cut):
            frames.append(Noise(line))
            return
        if line[:cut].strip():
            frames.append(Noise(line[:cut]))
        header = line[cut:]
        if header[8] in b"Ll":
            self._read_line(header.ljust(size - cut, b"\r"), offset + cut, frames)
            self._glued = (offset + cut, header)

    def _declare(self, line: bytes, offset: int, frames: list[Any]) -> None:
        value = line.partition(b":")[2].strip(b" \t")
        if not value.isdigit():
            self._fail(
                f"Content-Length must be decimal digits, not {_quote(value)}", offset, frames
            )
        length = int(value.lstrip(b"0")[:20] or b"0")  # Twenty digits pass any limit.
        if length > self._max_size:
            reason = (
                f"a Content-Length of {_quote(value)} is over the limit of {self._max_size} "
                "bytes; raise max_size if frames this large are expected"
            )
            self._fail(reason, offset, frames)
        if self._length not in (-1, length):
            reason = f"a frame has conflicting Content-Length headers: {self._length} and {length}"
            self._fail(reason, offset, frames)
        self._length = length

    def _overflow(self, line: bytes, offset: int, frames: list[Any]) -> NoReturn:
        if self._head or self._max_line == self._max_head:
            what = (
                f"a frame's headers are over the limit of {self._max_head} bytes (max_header_size)"
            )
        else:
            what = f"a stray line is over the limit of {self._max_line} bytes (max_size)"
        self._fail(f"{what}, at {_describe(line)}", offset - self._head, frames)


def _quote(text: bytes) -> str:
    quoted = repr(text[:_QUOTED].decode("utf-8", "replace"))
    return quoted + "..." if len(text) > _QUOTED else quoted


def _describe(text: bytes) -> str:
    """Quote stray text, with a guess at its cause."""
    start = text[:_QUOTED].lstrip()
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        hint = "; this looks like UTF-16, but the stream must be UTF-8"
    elif re.match(rb'\[?\s*\{\s*["}]', start):
        hint = "; this looks like NDJSON, so check that both sides use the same framing"
    elif b"content-length:" in start[1:].lower():
        hint = "; the peer printed it between frames, or declared too short a length before it"
    else:
        hint = ""
    return _quote(text) + hint


def encode(frame: bytes) -> bytes:
    """Frame one message, header and body together."""
    return b"Content-Length: %d\r\n\r\n%b" % (len(frame), frame)

"""The Language Server Protocol's base framing: headers, a blank line, then a counted body."""

from __future__ import annotations

import re
import sys
from io import BytesIO
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, TypeVar, overload

from ._framing import (
    MAX_SIZE,
    PIECE,
    BaseDecoder,
    BytesLike,
    Noise,
    accelerated,
    checked_limit,
    describe,
)

__all__ = ["ContentLengthDecoder", "encode"]

if TYPE_CHECKING:
    import typing_extensions

    _Item = typing_extensions.TypeVar("_Item", default=bytes)
else:
    _Item = TypeVar("_Item")

_HEADER = re.compile(rb"([-!#$%&'*+.^_`|~0-9A-Za-z]+):")  # RFC 9110 §5.6.2
_KNOWN = re.compile(rb"(?i)content-(?:length:[ \t]*[0-9]+[ \t]*\Z|type:)")
_NAME_PREFIX = re.compile(rb"(?:[0-9A-Za-z]+-)++")  # As in X-Content-Length.
_USUAL_TYPE = b"Content-Type: application/vscode-jsonrpc; charset=utf-8\r\n"
_USUAL_END = _USUAL_TYPE + b"\r\n"
_USUAL_LINE = re.compile(rb"Content-Length: ([1-9][0-9]{0,8})\r\n")
_USUAL_HEAD = re.compile(rb"Content-Length: ([1-9][0-9]{0,8})(?:\r\nContent-Type: [ -~]{0,80})?")
_SMALL = 1024  # Smaller parts of a body are merged, or their overhead would outweigh them.
_USUAL_SIZE = 128  # No usual headers are longer.

# The lengths that usual headers declare: a look-up is several times as fast as parsing them.
_lines: dict[bytes, int] = {}
_heads: dict[bytes, int] = {}


def _learn(known: dict[bytes, int], usual: re.Pattern[bytes], text: bytes) -> int:
    """Return the length that `text` declares, or one past any limit if it is not usual."""
    match = usual.fullmatch(text)
    if match is None:
        return sys.maxsize
    if len(known) >= 2048:
        known.clear()
    length = known[text] = int(match[1])
    return length


@accelerated
class ContentLengthDecoder(BaseDecoder, Generic[_Item]):
    """Turns frames with a `Content-Length` header, as LSP has them, into their bodies.

    It does not parse a body: pass that to `sansio.loads`. Give it to `sansio.iter_frames`, or call
    `receive_data` with each chunk and `receive_eof` at the end.

    Args:
        max_size: The most bytes in a body.
        max_header_size: The most bytes in one frame's headers, with their line ends.
        lenient: Return stray text between frames as `Noise`, where it would be an error.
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
        # The bound on a frame whose usual headers are looked up, not parsed and measured.
        self._max_usual = min(PIECE, self._max_size) if self._max_head >= _USUAL_SIZE else 0
        self._head = 0  # The size of this frame's headers so far; 0 between frames.
        self._length = -1  # What they have declared.
        self._missing = 0  # The bytes of the body that are yet to come, once it has begun.
        self._parts: list[bytes] = []  # Those that have come.
        self._other = b""  # The last header ahead of the length, to quote if none comes.
        self._glued = False  # Whether this frame began at the end of a line of noise.

    def receive_data(self, data: BytesLike, /) -> list[_Item]:
        """Take the next chunk of the stream, and return the bodies that it completes.

        The chunk may be cut anywhere, and may be empty. After the last one, call `receive_eof`.

        Raises:
            RemoteProtocolError: A frame is malformed or too large. The error has the bodies that
                came before it in `completed`, and every later call raises it again.
            LocalProtocolError: The stream has already ended.
        """
        if type(data) is not bytes or not self._open:
            data = self._admit(data)
            if not data:
                return []
        size = len(data)
        self._offset += size
        frames: list[Any]
        if missing := self._missing:
            parts = self._parts
            if missing > size:
                self._missing = missing - size
                if size < _SMALL and len(parts[-1]) < _SMALL:
                    parts[-1] += data
                else:
                    parts.append(data)
                return []
            stream = BytesIO(data)
            body = stream.read(missing)
            frames = [parts.pop() + body if len(parts) == 1 else self._joined(body)]
            self._head, self._length, self._missing = 0, -1, 0
        elif size <= self._max_usual and not (self._head or self._held):
            # A live peer mostly sends one whole frame a chunk.
            head, _, body = data.partition(b"\r\n\r\n")
            if (_heads.get(head) or _learn(_heads, _USUAL_HEAD, head)) == len(body):
                return [body]  # type: ignore[list-item]
            frames, stream = [], BytesIO(data)
        elif self._head or self._held > _USUAL_SIZE or size > PIECE:
            frames, stream = [], BytesIO(data)
            self._read_frame(stream, size, frames)
        else:  # At most the first header was cut, and it is quickest to read it again.
            size += self._held
            frames, stream = [], BytesIO(self._take(data) if self._held else data)

        limit, length = self._max_usual, 0
        for line in stream:
            length = _lines.get(line) or _learn(_lines, _USUAL_LINE, line)
            end = stream.readline()
            if end != b"\r\n":
                end += stream.readline() if end == _USUAL_TYPE else b""
                if end != _USUAL_END:
                    length = sys.maxsize
            if length <= limit:
                frames.append(stream.read(length))
                continue
            length = 0
            if line[-1] != 10 and len(line) < _USUAL_SIZE <= self._max_head:
                self._held = self._tail.write(line)  # Too short to pass a limit.
            else:
                stream.seek(-len(line) - len(end), 1)
                self._read_frame(stream, size, frames)
        if length and (missing := length - len(frames[-1])):  # The last body is not all here.
            self._head, self._length, self._missing = len(line) + len(end), length, missing
            self._parts.append(frames.pop())
        return frames

    def receive_eof(self) -> list[_Item]:
        """End the stream, and return any last `Noise` that had no line end.

        Raises `RemoteProtocolError` if the stream ends inside a frame, or if an earlier call has
        failed.
        """
        tail = self._end()
        start = self._offset - len(tail) - self._head
        frames: list[Any] = []
        if self._missing:
            received = self._length - self._missing
            reason = f"the stream ended after {received} of a body's {self._length} bytes"
            self._fail(reason, self._offset - received - self._head, frames)
        if self._head:
            self._fail("the stream ended inside a frame's headers", start, frames)
        if tail.strip(b" \t\r"):
            if not self._lenient:
                self._fail(f"the stream ended in a header line: {_describe(tail)}", start, frames)
            frames.append(Noise(tail))
        return frames

    def _read_frame(self, stream: BytesIO, size: int, frames: list[Any]) -> None:
        """Read on line by line, to the end of a frame or of the chunk, whose size is `size`."""
        while True:
            offset = self._offset - size + stream.tell() - self._held
            room = (self._max_head - self._head if self._head else self._max_line) - self._held
            line = stream.readline(room + 1)
            if len(line) > room:
                self._overflow(self._take(line), offset, frames)
            if not line.endswith(b"\n"):
                self._held += self._tail.write(line)
                return
            if self._read_line(self._take(line) if self._held else line, offset, frames):
                break
        body = stream.read(self._length)
        if len(body) == self._length:
            frames.append(body)
            self._head, self._length = 0, -1
        else:
            self._parts, self._missing = [body], self._length - len(body)

    def _read_line(self, whole: bytes, offset: int, frames: list[Any]) -> bool:
        """Take in one line of headers, or from between frames. Return whether a body follows."""
        line = whole.rstrip(b"\r\n")  # Every CR, since Windows text mode writes CR CR LF.
        if not self._head and not line.strip(b" \t\r"):
            return False
        if not line:
            if self._length < 0:
                reason = f"a frame has no Content-Length header, only {_describe(self._other)}"
                self._fail(reason, offset - self._head, frames)
            self._head += len(whole)
            self._glued = False
            return True
        match = _HEADER.match(line)
        name = match[1].lower() if match else None
        if self._lenient:
            if self._glued and (name is None or name == b"content-length"):
                # What looked like a header behind noise was only the end of a log line.
                frames.append(Noise(self._other))
                self._head, self._length, self._glued = 0, -1, False
            if not self._head and name != b"content-length":
                self._read_noise(whole, offset, frames)
                return False
            if name is None:
                frames.append(Noise(line))
        elif name is None:
            self._fail(f"expected a header, but got {_describe(line)}", offset, frames)
        if name == b"content-length":
            self._declare(line, offset, frames)
        elif self._length < 0:
            self._other = line
        if self._head + len(whole) > self._max_head:
            self._overflow(line, offset, frames, in_headers=True)
        self._head += len(whole)
        return False

    def _read_noise(self, whole: bytes, offset: int, frames: list[Any]) -> None:
        """Report a stray line, but for a header that is glued to its end."""
        line = whole.rstrip(b"\r\n")
        cut = line.lower().rfind(b"content-")
        if cut < 0 or not _KNOWN.match(line, cut) or _NAME_PREFIX.fullmatch(line, 0, cut):
            frames.append(Noise(line))
            return
        if line[:cut].strip():
            frames.append(Noise(line[:cut]))
        if line[cut:].lower().startswith(b"content-length"):
            self._read_line(whole[cut:], offset + cut, frames)
            self._other, self._glued = line[cut:], True

    def _declare(self, line: bytes, offset: int, frames: list[Any]) -> None:
        value = line.partition(b":")[2].strip(b" \t")
        if not value.isdigit():
            self._fail(
                f"Content-Length must be decimal digits, not {describe(value)}", offset, frames
            )
        length = int(value.lstrip(b"0")[:20] or b"0")  # Twenty digits pass any limit.
        if length > self._max_size:
            reason = (
                f"a Content-Length of {describe(value)} is over the limit of {self._max_size} "
                "bytes; raise max_size if frames this large are expected"
            )
            self._fail(reason, offset, frames)
        if self._length not in (-1, length):
            reason = f"a frame has conflicting Content-Length headers: {self._length} and {length}"
            self._fail(reason, offset, frames)
        self._length = length

    def _joined(self, last: bytes) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join([*parts, last])

    def _release(self) -> bytes:
        self._parts = []
        return self._take()

    def _overflow(
        self, line: bytes, offset: int, frames: list[Any], *, in_headers: bool = False
    ) -> NoReturn:
        if in_headers or self._head or self._max_line == self._max_head:
            what = (
                f"a frame's headers are over the limit of {self._max_head} bytes (max_header_size)"
            )
        else:
            what = f"a stray line is over the limit of {self._max_line} bytes (max_size)"
        self._fail(f"{what}, at {_describe(line)}", offset - self._head, frames)


def _describe(text: bytes) -> str:
    quoted = describe(text, "content-length")
    if quoted == describe(text) and b"content-length:" in text[1:1000].lower():
        quoted += "; the peer printed it between frames, or declared too short a length before it"
    return quoted


def encode(frame: BytesLike) -> bytes:
    """Return the bytes of one frame: the `Content-Length` header, a blank line and the message.

    `frame` is the message as bytes, such as `sansio.dumps` returns. Write the result to the stream.
    """
    if type(frame) is not bytes:
        frame = memoryview(frame).tobytes()
    return b"Content-Length: %d\r\n\r\n%b" % (len(frame), frame)

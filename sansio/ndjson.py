"""Newline-delimited JSON: one message a line. The JSON itself is not parsed here."""

from __future__ import annotations

import re
from io import BytesIO
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, TypeVar, overload

from ._errors import LocalProtocolError, RemoteProtocolError
from ._framing import BOM, MAX_SIZE, PIECE, BaseDecoder, BytesLike, Noise, accelerated

__all__ = ["NDJSONDecoder", "encode"]

if TYPE_CHECKING:
    import typing_extensions

    _Item = typing_extensions.TypeVar("_Item", default=bytes)
else:
    _Item = TypeVar("_Item")

# How an object or an array of objects starts, and "[INFO]" or a printed dict does not.
_MESSAGE = re.compile(rb'\s*+(?:\[\s*+\]|(?:\[\s*+)?\{\s*+["}])')


@accelerated
class NDJSONDecoder(BaseDecoder, Generic[_Item]):
    """Turns newline-delimited JSON into its lines, as bytes without their LF or CRLF.

    It skips blank lines, and does not parse the others: pass each to `sansio.loads`. Give it to
    `sansio.iter_frames`, or call `receive_data` with each chunk and `receive_eof` at the end.

    Args:
        max_size: The most bytes in a line.
        lenient: Return a line as `Noise` unless it starts and ends like a JSON object, or like an
            array of objects. Use this for a program that prints its log among its messages.
    """

    @overload
    def __init__(
        self: NDJSONDecoder[bytes], *, max_size: int = ..., lenient: Literal[False] = ...
    ) -> None: ...
    @overload
    def __init__(
        self: NDJSONDecoder[bytes | Noise], *, max_size: int = ..., lenient: bool
    ) -> None: ...
    def __init__(self, *, max_size: int = MAX_SIZE, lenient: bool = False) -> None:
        super().__init__(max_size)
        self._lenient = bool(lenient)

    def receive_data(self, data: BytesLike, /) -> list[_Item]:
        """Take the next chunk of the stream, and return the lines that it completes.

        The chunk may be cut anywhere, and may be empty. After the last one, call `receive_eof`.

        Raises:
            RemoteProtocolError: A line is longer than `max_size`. The error has the lines that
                came before it in `completed`, and every later call raises it again.
            LocalProtocolError: The stream has already ended.
        """
        if type(data) is not bytes or not self._open:
            data = self._admit(data)
        size = len(data)
        if size > PIECE or self._held + size > self._max_size or self._lenient:
            return self._carefully(data)
        self._offset += size
        frames: list[Any]
        line, newline, rest = data.partition(b"\n")
        if not newline:
            self._held += self._tail.write(data)
            return []
        if self._held:
            line = self._take(line)
        if line and line[-1] > 32:
            frames = [line]
        else:
            frames = [line.removesuffix(b"\r")] if line and not line.isspace() else []
        if rest:
            lines = BytesIO(rest).readlines()  # Unlike split(), this searches with memchr.
            if rest[-1] != 10:
                self._held = self._tail.write(lines.pop())
            if 13 in rest:
                frames += [line[:-1].removesuffix(b"\r") for line in lines if not line.isspace()]
            else:
                frames += [line.removesuffix(b"\n") for line in lines if not line.isspace()]
        return frames

    def receive_eof(self) -> list[_Item]:
        """End the stream, and return its last line if that had no newline.

        Raises `RemoteProtocolError` if that line is too long, or if an earlier call has failed.
        """
        line = self._end()
        if len(line) > self._max_size:
            self._overflow(self._offset - len(line), [])
        return [self._judge(line)] if line and not line.isspace() else []

    _receive_piece = receive_data  # A subclass may override the public name.

    def _carefully(self, data: bytes) -> list[Any]:
        """Parse a chunk that is large, that may pass the limit, or that may hold noise."""
        frames: list[Any] = []
        if len(data) > PIECE:
            try:
                for start in range(0, len(data), PIECE):
                    frames += self._receive_piece(data[start : start + PIECE])
            except RemoteProtocolError as error:
                error.completed[:0] = frames
                raise
            return frames
        start = self._offset - self._held
        self._offset += len(data)
        for line in BytesIO(data):
            size = self._held + len(line)
            if line[-1] != 10:
                # A last CR may turn out to be part of the line end.
                if size - (line[-1] == 13) > self._max_size:
                    self._overflow(start, frames)
                self._held += self._tail.write(line)
                break
            line = (self._take(line[:-1]) if self._held else line[:-1]).removesuffix(b"\r")
            if len(line) > self._max_size:
                self._overflow(start, frames)
            if line and not line.isspace():
                frames.append(self._judge(line))
            start += size
        return frames

    def _judge(self, line: bytes) -> Any:
        if self._lenient and not (_MESSAGE.match(line) and line.rstrip()[-1] in b"]}"):
            return Noise(line)
        return line

    def _overflow(self, offset: int, frames: list[Any]) -> NoReturn:
        self._fail(
            f"a line is over the limit of {self._max_size} bytes; "
            "raise max_size if lines this long are expected",
            offset,
            frames,
        )


def encode(frame: BytesLike) -> bytes:
    """Return one message, which is JSON on one line, with its newline added.

    Raises:
        LocalProtocolError: The message would not arrive as itself, because it is blank, holds an
            LF, ends in CR or starts with a byte order mark.
    """
    if type(frame) is not bytes:
        frame = memoryview(frame).tobytes()
    if 10 in frame:
        raise LocalProtocolError("an NDJSON frame cannot hold a newline; write compact JSON")
    if not frame or frame[-1] == 13 or frame.isspace():
        raise LocalProtocolError("an NDJSON frame cannot be blank or end in a carriage return")
    if frame[0] == 0xEF and frame.startswith(BOM):
        raise LocalProtocolError("an NDJSON frame cannot start with a byte order mark")
    return frame + b"\n"

"""Finding the end of a body, and undoing its chunks and compression, as its bytes arrive."""

from __future__ import annotations

import re
import zlib
from io import BytesIO

import attrs
import h11

from .._errors import RemoteProtocolError
from .._framing import ACCELERATED
from ._head import MAX_HEAD

_PIECE = 64 * 1024

# RFC 9112 §7.1, with the trailing blanks that h11 allows too.
_CHUNK_LINE = re.compile(rb"([0-9A-Fa-f]{1,20})(?:;.*)?[ \t]*\r\n")
_SIZES: dict[bytes, int] = {}  # Short chunk lines that have been seen, and their sizes.


def pure_whole_chunks(data: bytes, start: int, /) -> tuple[bytes, int]:
    """Return the data of the whole and usual chunks from `start` on, and where they end.

    They are nearly all of a stream. Here a chunk is usual if its line has been seen before.
    """
    stream, parts = BytesIO(data), []
    stream.seek(start)
    readline, read, known = stream.readline, stream.read, _SIZES.get
    while size := known(line := readline()):
        piece = read(size)
        if read(2) != b"\r\n":
            break
        parts.append(piece)
        start += len(line) + size + 2
    return b"".join(parts), start


whole_chunks = pure_whole_chunks
if ACCELERATED:
    from .._speedups import whole_chunks


@attrs.define
class Sized:
    """Reads a body of a known length. It is used like a `Dechunker`."""

    left: int
    rest: bytes | None = None
    error: None = None

    def receive_data(self, data: bytes) -> bytes:
        if len(data) >= self.left:
            data, self.rest = data[: self.left], data[self.left :]
        self.left -= len(data)
        return data


class Dechunker:
    """Decodes the chunked coding by the same rules as h11, which is too slow for each chunk.

    `receive_data` returns the body bytes that came before any fault, and leaves the fault in
    `error`. After the last chunk and its trailers, `rest` holds whatever followed.
    """

    def __init__(self) -> None:
        self.rest: bytes | None = None
        self.error: RemoteProtocolError | None = None
        self._line = bytearray()  # The unfinished line that gives a chunk's size.
        self._left = 0  # The bytes still to come of the current chunk, its CRLF included.
        self._trailers: h11.Connection | None = None

    def receive_data(self, data: bytes) -> bytes:
        body, at = b"", 0
        if not (self._left or self._line or self._trailers):
            body, at = whole_chunks(data, 0)
            if at == len(data):
                return body
        parts = [body]
        try:
            if self._trailers is None:
                data = self._read_chunks(data, at, parts)
            if self._trailers is not None and data:
                self._read_trailers(self._trailers, data)
        except RemoteProtocolError as error:
            self.error = error
        return b"".join(parts)

    def _read_chunks(self, data: bytes, at: int, parts: list[bytes]) -> bytes:
        """Read chunks that are cut, or unusual. Return what follows the last chunk's line."""
        while True:
            if self._left > 2:
                parts.append(piece := data[at : at + min(self._left - 2, len(data))])
                self._left -= len(piece)
                at += len(piece)
            if 0 < self._left <= 2:
                self._end_chunk(footer := data[at : at + self._left])
                at += len(footer)
            if self._left:
                return b""
            if not self._line:
                body, at = whole_chunks(data, at)
                parts.append(body)
            start, at = at, data.find(b"\n", at) + 1 or len(data)
            if at == start or (size := self._size(data[start:at])) is None:
                return b""
            if size == 0:
                return self._last_chunk(data[at:])
            self._left = size + 2

    def _end_chunk(self, footer: bytes) -> None:
        if not b"\r\n"[-self._left :].startswith(footer):
            raise RemoteProtocolError(f"a chunk of the body ends in {footer!r}, not CRLF")
        self._left -= len(footer)

    def _size(self, piece: bytes) -> int | None:
        self._line += piece
        if len(self._line) > MAX_HEAD:
            raise RemoteProtocolError(f"a chunk's size line is over the limit of {MAX_HEAD} bytes")
        if not piece.endswith(b"\n"):
            return None
        line = bytes(self._line)
        self._line.clear()
        if not (match := _CHUNK_LINE.fullmatch(line)):
            raise RemoteProtocolError(f"expected the size of a chunk, but got {line[:40]!r}")
        size = int(match[1], 16)
        if len(line) <= 6 and len(_SIZES) < 8192:
            _SIZES[line] = size
        return size

    def _last_chunk(self, data: bytes) -> bytes:
        if data.startswith(b"\r\n"):
            self.rest = data[2:]
        else:
            # Trailers are header lines, so they go to an h11 that has been led to this point.
            self._trailers = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD)
            self._trailers.receive_data(b"PUT / HTTP/1.0\r\nTransfer-Encoding:chunked\r\n\r\n0\r\n")
            self._trailers.next_event()
        return data

    def _read_trailers(self, parser: h11.Connection, data: bytes) -> None:
        parser.receive_data(data)
        try:
            if parser.next_event() is not h11.NEED_DATA:
                self.rest = parser.trailing_data[0]
        except h11.RemoteProtocolError as error:
            raise RemoteProtocolError(f"the body has bad trailers: {error!s:.100}") from error


class Inflater:
    """Undoes gzip or deflate a bounded piece at a time, so that a bomb is never in memory."""

    def __init__(self, coding: str) -> None:
        self._coding = coding
        self._input = b""
        self._zlib: zlib._Decompress | None = None

    @property
    def complete(self) -> bool:
        """Whether the input could end here."""
        return not self._input and (self._zlib is None or self._zlib.eof)

    def inflate(self, data: bytes) -> bytes:
        """Take any new input, and return the next piece, or b"" if that needs more input."""
        self._input += data
        while True:
            if self._zlib is None or self._zlib.eof:  # A gzip body may have many members.
                if len(self._input) < 2:
                    return b""
                self._zlib = zlib.decompressobj(self._window())
            try:
                piece = self._zlib.decompress(self._input, _PIECE)
            except zlib.error as error:
                raise RemoteProtocolError(f"the {self._coding} body is corrupt: {error}") from error
            self._input = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            if piece or not self._zlib.eof:
                return piece

    def _window(self) -> int:
        if self._coding != "deflate":
            return 16 + zlib.MAX_WBITS
        # RFC 9110 §8.4.1.2: some servers leave out the zlib wrapper.
        wrapped = self._input[0] & 0x0F == 8 and int.from_bytes(self._input[:2]) % 31 == 0
        return zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS

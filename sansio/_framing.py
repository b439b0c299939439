"""What the three framings share: the decoder's contract, its life cycle, and the C switch."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import chain
from types import GenericAlias
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol, TypeAlias, TypeVar

from ._errors import LocalProtocolError, RemoteProtocolError

if TYPE_CHECKING:
    from typing_extensions import Buffer

    BytesLike: TypeAlias = Buffer
else:
    BytesLike = bytes | bytearray | memoryview

ACCELERATED: bool = os.environ.get("SANSIO_PURE_PYTHON", "") in ("", "0")
"""Whether the decoders, JSON and typed models run in C."""
if ACCELERATED:
    try:
        from . import _speedups
    except ImportError:
        ACCELERATED = False

MAX_SIZE = 64 * 1024 * 1024
PIECE = 128 * 1024  # Larger chunks are parsed in pieces, which bounds the copies in flight.
BOM = b"\xef\xbb\xbf"

_END: Any = object()
_QUOTED = 60
_LOOKS = {
    "content-length": (rb"(?i)\s*content-(?:length|type):", "Content-Length framing"),
    "ndjson": (rb'[\s[]*\{\s*["}]', "NDJSON"),
    "sse": (rb"\s*(?:data|event):", "an event stream (SSE)"),
}

T = TypeVar("T")
_Class = TypeVar("_Class", bound=type)


class Decoder(Protocol[T]):
    """Any object that turns a byte stream into items, as the three shipped decoders do.

    `iter_frames`, `read_frames` and a JSON-RPC `Framing` accept a decoder of your own. How the
    stream is cut into chunks must never change its result.
    `sansio.runtimes.testing.check_decoder` tests that.
    """

    def receive_data(self, data: bytes, /) -> list[T]:
        """Take the next chunk of the stream, and return the items that it completes.

        Raises `RemoteProtocolError` for bad input. After the last chunk, call `receive_eof`.
        """

    def receive_eof(self) -> list[T]:
        """End the stream, and return any items that its end completes.

        Raises `RemoteProtocolError` if the stream may not end here.
        """


class Noise(NamedTuple):
    """A line of stray output, such as a banner or a log line, that came among the messages.

    A decoder that was made with `lenient=True` returns it in the place where it stood. `data` is
    the line without its line end. Log it or ignore it, and carry on.
    """

    data: bytes


def iter_frames(chunks: Iterable[bytes], decoder: Decoder[T]) -> Iterator[T]:
    """Iterate over what `decoder` makes of a whole stream, which is any iterable of byte chunks.

    It calls the decoder's `receive_eof` when the chunks run out. If the stream has a fault, it
    yields all that came before the fault, and then raises `RemoteProtocolError`.
    """
    for chunk in chain(chunks, [_END]):
        try:
            frames = decoder.receive_eof() if chunk is _END else decoder.receive_data(chunk)
        except RemoteProtocolError as error:
            completed, error.completed = error.completed, []  # The caller gets them only once.
            yield from completed
            raise
        yield from frames


class BaseDecoder:
    """The life of a decoder: a possible BOM, the open stream, then its end or a final error.

    `receive_data` need not pass its argument through `_admit` if it is `bytes` and the decoder
    is `_open`, so the steady state pays for none of this.
    """

    def __init__(self, max_size: int) -> None:
        self._max_size = checked_limit("max_size", max_size)
        self._offset = 0  # Bytes that have been parsed or are in the tail.
        self._tail = BytesIO()  # The unfinished line or body. getvalue() does not copy it.
        self._held = 0  # The size of the tail.
        self._open = False
        self._opening = b""  # The start of the stream, while it may yet be a BOM.
        self._ended = False
        self._failure: tuple[str, int] | None = None

    def _admit(self, data: BytesLike) -> bytes:
        """Return the bytes to parse, or raise if the stream is over."""
        if type(data) is not bytes:
            data = memoryview(data).tobytes()
        if self._open:
            return data
        if self._failure:
            self._fail(*self._failure, [])
        if self._ended:
            raise LocalProtocolError("the stream has ended; a new one needs a new decoder")
        data, self._opening = self._opening + data, b""
        if data.startswith(BOM):
            self._offset, data = len(BOM), data[len(BOM) :]
        elif BOM.startswith(data):
            self._opening = data
            return b""
        self._open = True
        return data

    def _end(self) -> bytes:
        """Close the stream, and return its unfinished tail."""
        if self._failure:
            self._fail(*self._failure, [])
        opening, self._opening = self._opening, b""
        self._offset += len(opening)
        self._open, self._ended = False, True
        return self._release() or opening

    def _fail(self, reason: str, offset: int, completed: list[Any]) -> NoReturn:
        self._open, self._failure = False, (reason, offset)
        self._release()
        raise RemoteProtocolError(f"at byte {offset}: {reason}", completed=completed, offset=offset)

    def _take(self, rest: bytes = b"") -> bytes:
        """Empty the tail, and return it with `rest` added."""
        tail, self._tail, self._held = self._tail, BytesIO(), 0
        tail.write(rest)
        return tail.getvalue()

    def _release(self) -> bytes:
        """Let go of every buffer, and return the tail."""
        return self._take()


def checked_limit(name: str, value: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} must be a positive number of bytes, not {value!r}")
    return min(value, sys.maxsize // 16)  # More than memory holds, and safe to add to in C.


def describe(text: bytes, expected: str | None = None) -> str:
    """Quote stray text, with a guess at its cause if the `expected` framing is given."""
    start = text[:_QUOTED]
    quoted = repr(start.decode("utf-8", "replace")) + ("..." if len(text) > _QUOTED else "")
    if expected is None:
        return quoted
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        return f"{quoted}; this looks like UTF-16, but the stream must be UTF-8"
    if start.startswith(b"\x1f\x8b"):
        return f"{quoted}; this looks like gzip, so decompress it first"
    for framing, (pattern, name) in _LOOKS.items():
        if framing != expected and re.match(pattern, start):
            return f"{quoted}; this looks like {name}, so check that both sides use one framing"
    if expected == "ndjson" and start.strip() in (b"{", b"["):
        return f"{quoted}; this looks like indented JSON, but NDJSON has one whole value a line"
    if expected != "sse" and b"\n" not in text and b"\r" in text.rstrip():
        return f"{quoted}; note that a CR without an LF does not end a line"
    return quoted


def c_docstring(function: Any, parameters: str) -> str:
    """Return a function's docstring for its C twin, which needs the signature as a first line."""
    return f"{function.__name__}({parameters})\n--\n\n{function.__doc__}"


def accelerated(pure: _Class) -> _Class:
    """Put a decoder's C twin, if there is one, in front of it.

    The twin replaces `receive_data` and `_release`, and stores the attributes that they use.
    For a rare line or an error it calls the methods of `pure`, so each message exists once.
    """
    if not ACCELERATED:
        return pure
    namespace: dict[str, object] = {
        "__module__": pure.__module__,
        "__doc__": pure.__doc__,
        "__firstlineno__": vars(pure).get("__firstlineno__"),  # For `inspect`, from Python 3.13.
        "__class_getitem__": classmethod(GenericAlias),
    }
    twin: Any = type(pure.__name__, (getattr(_speedups, pure.__name__), pure), namespace)
    doc = c_docstring(vars(pure)["receive_data"], "$self, data, /")
    twin.receive_data = twin._make_receive_data(doc)
    return twin  # type: ignore[no-any-return]

"""Server-sent events, as WHATWG HTML §9.2 defines them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, NoReturn, TypeVar, overload

from ._errors import LocalProtocolError
from ._framing import ACCELERATED, MAX_SIZE, PIECE, BaseDecoder, BytesLike, accelerated
from ._json import loads

__all__ = ["Comment", "Event", "SSEDecoder", "encode", "encode_comment"]


class Event(NamedTuple):
    """One server-sent event.

    `event` is its type, and `data` is its lines of data, joined with LF. `id` is the last ID that
    the stream has set, which may have come with an earlier event.
    """

    event: str = "message"
    data: str = ""
    id: str = ""

    def json(self) -> Any:
        """Parse the event's `data` with `sansio.loads`, and return the value.

        Raises `JSONError` if it is not JSON, so check first for a marker such as `[DONE]`.
        """
        return loads(self.data)


class Comment(NamedTuple):
    """A line that starts with a colon, which servers send to keep an idle stream open.

    `text` is what follows the colon. A decoder returns comments only if it was made with
    `comments=True`.
    """

    text: str


if TYPE_CHECKING:
    import typing_extensions

    _Item = typing_extensions.TypeVar("_Item", default=Event)
else:
    _Item = TypeVar("_Item")

if ACCELERATED:
    from ._speedups import adopt_event

    adopt_event(Event)

_new: Any = tuple.__new__  # A third of the cost of calling Event.
_LONG = 4096  # A longer line of data is decoded where it lies.
_MAX_DIGITS = 4300  # Python's default bound on int(), whose time is quadratic.


@accelerated
class SSEDecoder(BaseDecoder, Generic[_Item]):
    """Turns the bytes of an event stream into `Event` values, each as soon as it is whole.

    Give it to `sansio.iter_frames`, or call `receive_data` with each chunk and `receive_eof` at the
    end. One decoder serves one stream.

    Args:
        max_size: The most bytes in an event's data so far, plus the line that is being read.
        last_event_id: The `last_event_id` of an earlier stream, which this one resumes.
        comments: Also return each comment line, as a `Comment`.
    """

    @overload
    def __init__(
        self: SSEDecoder[Event],
        *,
        max_size: int = ...,
        last_event_id: str = ...,
        comments: Literal[False] = ...,
    ) -> None: ...
    @overload
    def __init__(
        self: SSEDecoder[Event | Comment],
        *,
        max_size: int = ...,
        last_event_id: str = ...,
        comments: bool,
    ) -> None: ...
    def __init__(
        self, *, max_size: int = MAX_SIZE, last_event_id: str = "", comments: bool = False
    ) -> None:
        super().__init__(max_size)
        if not isinstance(last_event_id, str):
            raise TypeError(f"last_event_id must be a str, not {type(last_event_id).__name__}")
        self._comments = bool(comments)
        self._last_id = self._id = last_event_id  # A blank line commits _id to _last_id.
        self._type = "message"
        self._data: Any = None  # One line as bytes or a memoryview, and more as a bytearray.
        self._data_size = 0  # With a newline for each line.
        self._after_cr = False
        self._room = -1  # Between events, the size of a chunk that needs no other check.
        self._retry: int | None = None
        self._truncated = False
        self._event_class = Event  # For the C twin.

    @property
    def last_event_id(self) -> str:
        """The ID to resume from, which is the last one that a whole event has set.

        After a cut, send it in the `Last-Event-ID` header, and pass it to the next decoder.
        """
        return self._last_id

    @property
    def retry(self) -> int | None:
        """How many milliseconds the server last asked you to wait before a reconnect, or None."""
        return self._retry

    @property
    def truncated(self) -> bool:
        """Whether the stream ended inside an event, which was dropped. `receive_eof` sets it."""
        return self._truncated

    def receive_data(self, data: BytesLike, /) -> list[_Item]:
        """Take the next chunk of the stream, and return the events that it completes.

        The chunk may be cut anywhere, and may be empty. After the last one, call `receive_eof`.

        Raises:
            RemoteProtocolError: An event is larger than `max_size`. The error has the events that
                came before it in `completed`, and every later call raises it again.
            LocalProtocolError: The stream has already ended.
        """
        if type(data) is not bytes or (size := len(data)) > self._room:
            data = self._admit(data)
            size = len(data)
            if size > PIECE or self._data_size + self._held + size > self._max_size:
                return self._in_pieces(data)
            self._offset += size
            return self._parse(data)
        self._offset += size

        # A live stream mostly brings one whole event a chunk, with one line of data.
        head, rest = b"", data.removeprefix(b"data: ")
        if len(rest) == size:
            head, _, rest = data.partition(b"data: ")
        value, _, end = rest.partition(b"\n")
        if end != b"\n":
            if end != b"\r\n":
                return self._parse(data)
            value = value.removesuffix(b"\r")
        if 13 in value:
            return self._parse(data)
        try:
            if not head:
                return [_new(Event, ("message", value.decode(), self._id))]
            if head[-1] != 10:
                return self._parse(data)
            kind, last_id = "message", self._id
            for line in head.splitlines():
                if (field := line.removeprefix(b"event: ")) != line:
                    kind = field.decode() or "message"
                elif (field := line.removeprefix(b"id: ")) != line and 0 not in field:
                    last_id = field.decode()
                else:
                    return self._parse(data)
            event = _new(Event, (kind, value.decode(), last_id))
        except UnicodeDecodeError:
            return self._parse(data)
        self._last_id = self._id = last_id
        return [event]

    def receive_eof(self) -> list[_Item]:
        """End the stream, and return an empty list, since only a blank line completes an event.

        An unfinished event is dropped, as the standard says, and `truncated` is then true.
        """
        begun = self._begun()
        line = self._end()
        if len(line) > self._max_size:  # The start of a BOM has not been measured yet.
            self._overflow(0, [])
        if begun or line[:1] not in (b"", b":"):
            self._truncated = True
        return []

    def _in_pieces(self, data: bytes) -> list[Any]:
        events: list[Any] = []
        for start in range(0, len(data), PIECE):
            piece = data[start : start + PIECE]
            fits = self._data_size + self._held + len(piece) <= self._max_size
            for part in [piece] if fits else piece.splitlines(keepends=True):
                if self._data_size + self._held + len(part.rstrip(b"\r\n")) > self._max_size:
                    self._overflow(self._offset - self._held, events)
                self._offset += len(part)
                events += self._parse(part)
        return events

    def _parse(self, chunk: bytes) -> list[Any]:
        """Parse a chunk that is known to fit the limit."""
        self._room = -1
        if self._after_cr and chunk:
            # The CR ended its line at once, so that no event waits for an LF that may not come.
            self._after_cr = False
            chunk = chunk.removeprefix(b"\n")
        if 10 not in chunk and 13 not in chunk:
            self._held += self._tail.write(chunk)
            return []
        lines = chunk.splitlines()
        if self._held:
            lines[0] = self._take(lines[0])
            if len(lines[0]) > _LONG and lines[0].startswith(b"data:"):
                self._add_long_data(lines.pop(0))
        last = chunk[-1]
        if last != 10:
            if last == 13:
                self._after_cr = True
            else:
                self._held = self._tail.write(lines.pop())

        events: list[Any] = []
        data, kind = self._data, self._type
        for line in lines:
            if not line:
                self._last_id = self._id
                if data is not None:
                    try:
                        text = data.decode()
                    except (UnicodeDecodeError, AttributeError):
                        text = str(data, "utf-8", "replace")
                    events.append(_new(Event, (kind, text, self._id)))
                    data = None
                kind = "message"
                continue
            name, _, value = line.partition(b": ")
            if name == b"data" and data is None:
                data = value
                continue
            if name != b"event" and name != b"id":
                name, _, value = line.partition(b":")
                value = value.removeprefix(b" ")
            if name == b"data":
                data = value if data is None else _joined(data, value)
            elif name == b"event":
                kind = value.decode("utf-8", "replace") or "message"
            elif name == b"id":
                if 0 not in value:
                    self._id = value.decode("utf-8", "replace")
            elif name == b"retry":
                self._set_retry(value)
            elif not name and self._comments:
                events.append(self._comment(value))
        self._data, self._type = data, kind
        self._data_size = 0 if data is None else len(data) + 1
        if not (self._held or self._after_cr or self._begun()):
            self._room = min(PIECE, self._max_size)
        return events

    def _begun(self) -> bool:
        """Whether the lines since the last blank one have changed anything."""
        return self._data_size > 0 or self._type != "message" or self._id != self._last_id

    def _add_long_data(self, line: bytes) -> None:
        value = memoryview(line)[6 if line[5] == 32 else 5 :]
        self._data = value if self._data is None else _joined(self._data, value)

    def _set_retry(self, value: bytes) -> None:
        digits = value.lstrip(b"0") or b"0"
        if value.isdigit() and len(digits) <= _MAX_DIGITS:
            try:
                self._retry = int(digits)
            except ValueError:  # The program has lowered Python's bound.
                pass

    def _comment(self, value: bytes) -> Comment:
        return Comment(value.decode("utf-8", "replace"))

    def _release(self) -> bytes:
        self._data, self._data_size, self._room = None, 0, -1
        return self._take()

    def _overflow(self, offset: int, events: list[Any]) -> NoReturn:
        self._fail(
            f"an event is over the limit of {self._max_size} bytes; "
            "raise max_size if events this large are expected",
            offset,
            events,
        )


def _joined(data: bytes | bytearray | memoryview, line: bytes | memoryview) -> bytearray:
    if not isinstance(data, bytearray):
        data = bytearray(data)
    data += b"\n"
    data += line
    return data


def encode(
    data: str | None, *, event: str | None = None, id: str | None = None, retry: int | None = None
) -> bytes:
    """Return the bytes of one event, ready to be written to a stream.

    Args:
        data: The event's text. Each CR, LF or CRLF in it arrives as LF. With None, the bytes only
            set `id` or `retry`, and the reader sees no event.
        event: The event's type. Without one, the reader sees "message".
        id: What the reader sends as `Last-Event-ID` when it reconnects.
        retry: How many milliseconds the reader is to wait before it reconnects.

    Raises:
        LocalProtocolError: The format cannot carry a value, such as an `id` with a line break.
    """
    only_data = event is None and id is None and retry is None
    if only_data and type(data) is str and "\n" not in data and "\r" not in data:
        try:
            return f"data: {data}\n\n".encode()  # Nearly every event, in a third of the time.
        except UnicodeEncodeError:
            pass
    head = b""
    if event is not None:
        head += _field("event", event)
    if id is not None:
        head += _field("id", id)
        if "\0" in id:
            raise LocalProtocolError("an event's id cannot hold NUL: receivers would ignore it")
    if retry is not None:
        if not isinstance(retry, int) or isinstance(retry, bool) or retry < 0:
            raise LocalProtocolError(f"retry must be a whole number of milliseconds, not {retry!r}")
        head += b"retry: %d\n" % retry
    if data is None:
        return head + b"\n"
    return b"%bdata: %b\n\n" % (head, _continued(_utf8("data", data), b"\ndata: "))


def encode_comment(text: str = "") -> bytes:
    """Return the bytes of a comment, which readers ignore. Send it between events.

    A comment keeps an idle stream open. Each line of `text` becomes a comment of its own.
    """
    return b": %b\n\n" % _continued(_utf8("a comment", text), b"\n: ")


def _field(name: str, value: str) -> bytes:
    raw = _utf8(name, value)
    if 10 in raw or 13 in raw:
        raise LocalProtocolError(f"the {name} field cannot hold a line break: {value[:60]!r}")
    return b"%b: %b\n" % (name.encode(), raw)


def _continued(raw: bytes, separator: bytes) -> bytes:
    if 13 in raw:
        raw = raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return raw.replace(b"\n", separator)


def _utf8(name: str, text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a str, not {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise LocalProtocolError(f"{name} holds a lone surrogate, which is not UTF-8") from error

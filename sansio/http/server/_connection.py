"""One server connection: bytes and the time come in, requests and bytes go out.

h11 parses the head of each request. Bodies are read, and replies are written, without it: a
reply's fields were checked when it was made, and h11 costs several times the rest for each event.
"""

from __future__ import annotations

import enum
import functools
import math
import re
from datetime import UTC, datetime
from http import HTTPStatus
from urllib.parse import unquote

import h11

from ..._errors import LocalProtocolError
from .._body import Dechunker, Sized
from .._head import next_head
from .._headers import Headers, tokens
from ._limits import Limits, cut_short, head_too_large, too_slow
from ._messages import RequestRejected, ServerRequest, ServerResponse, StreamResponse
from ._upload import Budget, Upload

PHRASES = {status.value: status.phrase for status in HTTPStatus}
_ABSOLUTE = re.compile(r"https?://(?:[^/?#]*@)?([^/?#]+)(.*)", re.I)
_FRAMING = frozenset({"connection", "content-length", "transfer-encoding"})


def status_text(status: int) -> str:
    return f"{status:d} {PHRASES.get(status, 'Unknown')}"


def fields_of(response: ServerResponse | StreamResponse) -> list[tuple[str, str]]:
    """The fields to send, where the framing is the server's and not the application's."""
    fields = [field for field in response.headers if field[0].lower() not in _FRAMING]
    if isinstance(response, ServerResponse) and response.status not in (204, 304):
        fields.append(("Content-Length", str(len(response.body))))
    return fields


@functools.lru_cache(maxsize=1)
def _http_date(second: int) -> str:
    # Unlike strftime, ctime ignores the locale.
    weekday, month, day, clock, year = datetime.fromtimestamp(second, UTC).ctime().split()
    return f"{weekday}, {day:0>2} {month} {year} {clock} GMT"


def _says_close(headers: Headers) -> bool:
    return "close" in tokens(headers, "connection")


class _State(enum.Enum):
    IDLE = enum.auto()  # No byte of the next request has come.
    READING = enum.auto()
    HANDLING = enum.auto()  # A request, or its rejection, waits for `respond`.
    STREAMING = enum.auto()
    CLOSED = enum.auto()


class ServerConnection:
    """The server's side of one HTTP/1.1 connection.

    Feed it with `receive_data`, and call `next_request` after that and at `next_deadline`. Answer
    each request with `respond`, and a stream's body with `send_chunk` and `end_stream`. Write
    `data_to_send()` after each of these, and close the transport once `closed` is true.
    `now` is any clock in seconds that does not go back.
    """

    def __init__(
        self, *, now: float, limits: Limits | None = None, scheme: str = "http", peer: str = ""
    ) -> None:
        self._limits = limits or Limits()
        self._scheme, self._peer = scheme, peer
        self._state = _State.IDLE
        self._deadline = now + self._limits.request_timeout
        self._input = self._output = b""
        self._parser: h11.Connection | None = None
        self._body: Dechunker | Sized | None = None
        self._head: ServerRequest | None = None
        self._budget = Budget(self._limits)
        self._upload: Upload | None = None
        self._eof = self._used = self._is_head = self._unread = False
        self._reusable = self._chunked = True

    def next_deadline(self) -> float:
        """Return the time at which to call `next_request` even if nothing has arrived, so that it
        can apply a timeout. It is infinite while a request is being answered.
        """
        return self._deadline

    @property
    def closed(self) -> bool:
        """Whether the connection is over. Once it is, write the last `data_to_send()`, look at
        `should_linger`, and close the transport.
        """
        return self._state is _State.CLOSED

    @property
    def streaming(self) -> bool:
        """Whether the body of a `StreamResponse` is open, so that `send_chunk` may be called. The
        reply to a HEAD request has no body, so check this after `respond`.
        """
        return self._state is _State.STREAMING

    @property
    def should_linger(self) -> bool:
        """Whether the client may still be sending, so that a plain close could lose the reply.

        Shut down the sending side and discard input for a moment first (RFC 9112 §9.6).
        """
        return (self._unread or bool(self._input)) and not self._eof

    @property
    def pending(self) -> ServerRequest | None:
        """The request that is being read or has just been rejected, without its body, as for a log.
        It is None until the whole head has arrived.
        """
        return self._head

    def receive_data(self, data: bytes) -> None:
        """Take bytes from the client, and then call `next_request`. A request that arrives behind
        an open stream is not answered: the connection closes after that stream, which tells the
        client to send it again.
        """
        if self._state in (_State.STREAMING, _State.CLOSED):
            if data.strip(b"\r\n"):
                self._reusable, self._unread = False, True
        else:
            self._input += data

    def receive_eof(self) -> None:
        """Note that the client will send no more, and then call `next_request`. Requests that have
        arrived whole can still be answered.
        """
        self._eof = True

    def data_to_send(self) -> bytes:
        """Return the bytes that are queued for the client, and empty the queue. Call it after
        `next_request` too, which may queue a 100 Continue.
        """
        data, self._output = self._output, b""
        return data

    def next_request(self, now: float) -> ServerRequest | None:
        """Return the next whole request, or None if there is none yet or the connection closed.

        A request that is malformed or past a limit raises `RequestRejected`: pass its `response`
        to `respond`, after which the connection is closed.
        """
        if self._state is _State.IDLE:
            self._input = self._input.lstrip(b"\r\n")  # RFC 9112 §2.2
            if self._input:
                self._state = _State.READING
                self._parser = h11.Connection(h11.SERVER, self._limits.max_header_size)
                if self._used:
                    self._deadline = now + self._limits.request_timeout
            elif self._eof or (self._used and now >= self._deadline):
                # A 408 here could be taken for the reply to a request that is on its way.
                self._state = _State.CLOSED
        if self._state not in (_State.IDLE, _State.READING):
            return None
        try:
            request = self._parse(now)
            if request is None and self._eof:
                raise cut_short()
            if request is None and now >= self._deadline:
                raise too_slow(self._limits)
        except RequestRejected:
            self.refuse()
            raise
        return request

    def refuse(self) -> None:
        """Stop reading, so that `respond` can answer at once, as when the server is full. The
        connection closes after that reply.
        """
        self._reusable, self._unread = False, True
        self._release()
        self._await_reply()

    def close_after_reply(self) -> None:
        """Make the present request the last, as for a shutdown. If its reply has not begun, that
        will say `Connection: close`.
        """
        self._reusable = False

    def respond(
        self, response: ServerResponse | StreamResponse, *, date: float | None = None
    ) -> None:
        """Queue the reply to the request that `next_request` gave, or the head of a stream.

        `date`, in seconds since 1970, fills in the Date header. Write `data_to_send()` next, and
        call `reply_sent` once the whole reply has gone. With no request to answer, this raises
        `LocalProtocolError`.
        """
        if self._state is not _State.HANDLING:
            raise LocalProtocolError("there is no request to respond to")
        self._release()
        fields = fields_of(response)
        names = [name.lower() for name, _ in response.headers]
        if "connection" in names and _says_close(response.headers):
            self._reusable = False
        if date is not None and "date" not in names:
            fields.append(("Date", _http_date(int(date))))
        if isinstance(response, StreamResponse):
            if self._input.strip(b"\r\n"):
                self._reusable = False
            if self._chunked:
                fields.append(("Transfer-Encoding", "chunked"))
        if not self._reusable:
            fields.append(("Connection", "close"))
        lines = "".join([f"{name}: {value}\r\n" for name, value in fields])
        self._output += f"HTTP/1.1 {status_text(response.status)}\r\n{lines}\r\n".encode("latin-1")
        self._head = None
        if self._is_head:
            self._finish()
        elif isinstance(response, ServerResponse):
            self._output += response.body
            self._finish()
        else:
            self._state = _State.STREAMING

    def send_chunk(self, data: bytes) -> None:
        """Queue a piece of the open stream's body for `data_to_send`. Empty bytes are ignored.
        Unless `streaming` is true, this raises `LocalProtocolError`.
        """
        if self._state is not _State.STREAMING:
            raise LocalProtocolError("there is no open stream to send on")
        if data:
            self._output += b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data

    def end_stream(self) -> None:
        """Queue the stream's clean end. To cut a stream off, close the transport instead."""
        if self._state is not _State.STREAMING:
            raise LocalProtocolError("there is no open stream to end")
        if self._chunked:
            self._output += b"0\r\n\r\n"
        self._finish()

    def reply_sent(self, now: float) -> None:
        """Note that the last byte of the reply has been written, which starts the `idle_timeout`.
        Call `next_request` next, as another request may have arrived already.
        """
        if self._state is _State.IDLE:
            self._deadline = now + self._limits.idle_timeout

    def _close(self) -> bytes:
        """Leave HTTP, as for another protocol. Return the bytes that came behind the request."""
        self._state = _State.CLOSED
        self._release()
        rest, self._input = self._input, b""
        return rest

    def _finish(self) -> None:
        self._state = _State.IDLE if self._reusable else _State.CLOSED
        self._used, self._is_head = True, False

    def _await_reply(self) -> None:
        self._state, self._deadline = _State.HANDLING, math.inf
        self._parser = self._body = None

    def _release(self) -> None:
        if self._upload is not None:
            self._upload.release()
            self._upload = None

    def _parse(self, now: float) -> ServerRequest | None:
        if self._parser and self._input:
            self._parse_head(self._parser)
        if self._head is None:
            return None
        if self._body and self._upload:
            self._upload.add(self._body.receive_data(self._input), now)
            self._input, self._deadline = self._body.rest or b"", self._upload.deadline
            if self._body.error:
                raise RequestRejected(400, "bad request: the chunks of its body are malformed")
            if self._body.rest is None:
                return None
            # Nobody has seen the value yet, and a copy would cost as much as making it.
            object.__setattr__(self._head, "body", self._upload.finish())
        self._await_reply()
        return self._head

    def _parse_head(self, parser: h11.Connection) -> None:
        try:
            event, self._input = next_head(parser, self._input, self._limits.max_header_size)
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == 431:
                in_url = b"\n" not in parser.trailing_data[0]
                raise head_too_large(self._limits, in_url=in_url) from None
            # What h11 quotes after the colon is the client's line, and may be a credential.
            reason = str(error).partition(":")[0]
            raise RequestRejected(error.error_status_hint, f"bad request: {reason}") from None
        if type(event) is h11.Request:
            self._parser, self._input = None, parser.trailing_data[0] + self._input
            self._begin(event)
            if self._body and parser.they_are_waiting_for_100_continue:
                self._output += b"HTTP/1.1 100 Continue\r\n\r\n"

    def _begin(self, event: h11.Request) -> None:
        headers = Headers._parsed(event.headers.raw_items())
        target = event.target.decode()
        if target[0] != "/" and (absolute := _ABSOLUTE.fullmatch(target)):  # RFC 9112 §3.2.2
            headers |= {"Host": absolute[1]}
            target = "/" + absolute[2].removeprefix("/")
        path, _, query = target.partition("?")
        self._head = ServerRequest(
            event.method.decode(),
            unquote(path),
            query=query,
            headers=headers,
            scheme=self._scheme,
            peer=self._peer,
        )
        self._is_head = event.method == b"HEAD"
        if not event.http_version.startswith(b"1."):
            raise RequestRejected(505, "this server speaks HTTP/1.1")
        if target[0] != "/" and (event.method, target) != (b"OPTIONS", "*"):
            raise RequestRejected(400, "the request's target must start with a slash")
        fields = {name.lower(): value for name, value in headers}
        length, coded = fields.get("content-length"), "transfer-encoding" in fields
        self._chunked = event.http_version != b"1.0"
        if not self._chunked or ("connection" in fields and _says_close(headers)):
            self._reusable = False
        if length and coded:  # RFC 9112 §6.3: a proxy in front may have read the other one.
            raise RequestRejected(400, "the request has both Content-Length and Transfer-Encoding")
        if length or coded:
            self._upload = Upload(self._limits, self._budget, self._deadline)
            self._body = Sized(self._upload.expect(length)) if length else Dechunker()

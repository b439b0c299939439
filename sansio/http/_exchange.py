"""One request and its response, as bytes."""

from __future__ import annotations

import h11

from .._errors import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from ._body import MAX_HEAD, Dechunker, Inflater
from ._headers import Headers
from ._messages import Request, Response
from ._url import URL, parse_url

_DEFAULTS = Headers({"User-Agent": "sansio", "Accept": "*/*", "Accept-Encoding": "gzip, deflate"})


def wire_headers(request: Request, proxy: URL | None) -> Headers:
    """All the fields to send. `proxy` is one that will read them, so not a tunnel's."""
    given = request.headers.without("content-length", "transfer-encoding")
    headers = Headers({"Host": parse_url(request.url).authority}) | _DEFAULTS | given
    if request.body is not None or request.method in ("POST", "PUT", "PATCH"):
        headers |= {"Content-Length": str(len(request.body or b""))}
    if proxy is not None and proxy.basic:
        headers |= {"Proxy-Authorization": proxy.basic}
    return headers


def _tokens(headers: Headers, name: str) -> list[str]:
    return headers.get(name, "").lower().replace(",", " ").split()


class Exchange:
    """Send `outgoing`, pass what arrives to `receive_head` until that gives the response, and
    from then on alternate `read` and `receive_data`.

    h11 writes the request and parses the head. The body's framing is undone here.
    """

    def __init__(
        self, request: Request, target: str, headers: Headers, max_head: int = MAX_HEAD
    ) -> None:
        self.request = request
        self.answered = False  # Whether any byte has come back.
        self.done = False  # Whether the last byte has.
        self.reusable = "close" not in _tokens(headers, "connection")
        self._max_head = max_head
        self._h11 = h11.Connection(h11.CLIENT, max_incomplete_event_size=max_head)
        try:
            head = h11.Request(method=request.method, target=target, headers=headers.to_bytes())
        except h11.LocalProtocolError as error:
            raise LocalProtocolError(f"{request} cannot be sent: {error}") from error
        self.outgoing = self._h11.send(head) + (request.body or b"")
        self._unparsed = 0  # Bytes that h11 holds.
        self._chunks: Dechunker | None = None
        self._left: int | None = None  # Of a Content-Length.
        self._inflater: Inflater | None = None
        self._ready = b""
        self._tail = b""  # The last bytes of the body that were read.
        self._error: Exception | None = None

    @property
    def said_done(self) -> bool:
        """Whether the body has ended with the mark of an LLM's server, so its end is near."""
        return self._tail.rstrip().endswith((b"data: [DONE]", b"data:[DONE]"))

    def receive_head(self, data: bytes) -> Response | None:
        self.answered = True
        self._h11.receive_data(data)
        self._unparsed += len(data)
        try:
            event = self._next_head()
            while isinstance(event, h11.InformationalResponse) and event.status_code != 101:
                event = self._next_head()
        except h11.RemoteProtocolError as error:
            fault = f"is not HTTP/1.1: {error!s:.100}"
            if error.error_status_hint == 431:
                fault = f"has a head over the limit of {self._max_head} bytes (max_header_size)"
            raise RemoteProtocolError(f"the reply to {self.request} {fault}") from error
        if isinstance(event, h11.InformationalResponse):
            raise RemoteProtocolError(f"the reply to {self.request} switches protocols")
        if not isinstance(event, h11.Response):
            return None
        headers = Headers._parsed(event.headers.raw_items())
        if event.http_version < b"1.1" or "close" in _tokens(headers, "connection"):
            self.reusable = False
        self._start_body(event.status_code, headers)
        self.receive_data(self._h11.trailing_data[0])
        del self._h11, self.outgoing  # A stream may stay open for days.
        return Response(self.request, event.status_code, headers, event.reason.decode("latin-1"))

    def _next_head(self) -> object:
        event = self._h11.next_event()
        if isinstance(event, h11.Response | h11.InformationalResponse):
            before, self._unparsed = self._unparsed, len(self._h11.trailing_data[0])
            if before - self._unparsed > self._max_head:  # h11 limits only an unfinished one.
                raise h11.RemoteProtocolError("the head is too long", error_status_hint=431)
        return event

    def _start_body(self, status: int, headers: Headers) -> None:
        # RFC 9112 §6.3. h11 has checked both fields.
        if status in (204, 304) or self.request.method in ("HEAD", "CONNECT"):
            self._left = 0
        elif "transfer-encoding" in headers:
            self._chunks = Dechunker()
            self.reusable = self.reusable and "content-length" not in headers
        elif "content-length" in headers:
            self._left = int(headers["content-length"])
        else:
            self.reusable = False
        codings = [name for name in _tokens(headers, "content-encoding") if name != "identity"]
        if codings in (["gzip"], ["x-gzip"], ["deflate"]):
            self._inflater = Inflater(codings[0])
        elif codings and self._left != 0:
            self._error = RemoteProtocolError(
                f"the reply to {self.request} has the Content-Encoding "
                f"{', '.join(codings)[:50]!r}, and only gzip and deflate are supported"
            )

    def receive_data(self, data: bytes) -> None:
        if self._error is not None:
            return
        rest = None
        if self._chunks is not None:
            data = self._chunks.receive_data(data)
            rest, self._error = self._chunks.rest, self._chunks.error
        elif self._left is not None:
            if len(data) >= self._left:
                data, rest = data[: self._left], data[self._left :]
            self._left -= len(data)
        if rest is not None:
            self.done = True
            self.reusable = self.reusable and not rest
        if self._inflater is None:
            self._ready = data
        else:
            self._inflater.receive_data(data)

    def receive_eof(self) -> None:
        if self._chunks is None and self._left is None:
            self.done = True
        else:
            missing = "its last chunk" if self._left is None else f"its last {self._left} bytes"
            self._error = self._cut(f"the connection closed before {missing}")

    def read(self) -> bytes | None:
        """Return some of the body, b"" at its end, or None if more must be received first."""
        if self._inflater is None:
            data, self._ready = self._ready, b""
        else:
            data = self._inflater.read()
        if data:
            self._tail = data[-16:] if len(data) >= 16 else self._tail[-16:] + data
            return data
        if self._error is not None:
            raise self._error
        if not self.done:
            return None
        if self._inflater is not None and not self._inflater.complete:
            raise self._cut("its compressed data has no end")
        return b""

    def relay(self, data: bytes) -> bytes | None:
        """`receive_data` and `read` in one, for the middle of a plain stream. None means that
        there is more to it than that, and `read` has the rest."""
        if not data:
            self.receive_eof()
            return None
        self.receive_data(data)
        if self.done or self._error is not None or self._inflater is not None:
            return None
        return self.read() or b""

    def _cut(self, how: str) -> ConnectionClosed:
        return ConnectionClosed(f"the reply to {self.request} was cut short: {how}")

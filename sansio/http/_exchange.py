"""One request and its response, as bytes."""

from __future__ import annotations

import re
import sys

import h11

from .._errors import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from ._body import Dechunker, Inflater, Sized
from ._head import MAX_HEAD, next_head
from ._headers import Headers, tokens
from ._messages import Request, Response
from ._url import URL, parse_url

_DEFAULTS = Headers({"User-Agent": "sansio", "Accept": "*/*", "Accept-Encoding": "gzip, deflate"})
_DONE = re.compile(rb"data: ?\[DONE\](?:\s|:.*)*+\Z")  # Only blank lines and comments follow it.
_TAIL = 64  # A read this short may have only the end of that line, so the one before is kept too.


def wire_headers(request: Request, proxy: URL | None) -> Headers:
    """Return all the fields to send. `proxy` is one that reads them, and so not a tunnel."""
    given = request.headers.without("content-length", "transfer-encoding")
    headers = Headers({"Host": parse_url(request.url).authority}) | _DEFAULTS | given
    if request.body is not None or request.method in ("POST", "PUT", "PATCH"):
        headers |= {"Content-Length": str(len(request.body or b""))}
    if proxy is not None and proxy.basic:
        headers |= {"Proxy-Authorization": proxy.basic}
    return headers


class Exchange:
    """The client's side of one request.

    Send `outgoing`, and pass what arrives to `receive_head` until that gives the response. From
    then on call `read`, and `receive` whenever that needs more.
    """

    _body: Dechunker | Sized

    def __init__(
        self, request: Request, target: str, headers: Headers, max_head: int = MAX_HEAD
    ) -> None:
        self.request = request
        self.answered = False  # Whether any byte has come back.
        self.done = False  # Whether the last byte has.
        self.reusable = "close" not in tokens(headers, "connection")
        self._max_head = max_head
        self._h11 = h11.Connection(h11.CLIENT, max_incomplete_event_size=max_head)
        try:
            head = h11.Request(method=request.method, target=target, headers=headers.to_bytes())
        except h11.LocalProtocolError as error:
            raise LocalProtocolError(f"{request} cannot be sent: {error}") from error
        self.outgoing = self._h11.send(head) + (request.body or b"")
        self._ends_with_connection = False
        self._inflater: Inflater | None = None
        self._ready = b""
        self._tail = b""  # The end of what has been read.
        self._error: Exception | None = None

    @property
    def said_done(self) -> bool:
        """Whether an LLM's server has marked the end of its answer, so the body is about to end."""
        return bool(_DONE.search(self._tail, max(0, self._tail.rfind(b"[DONE]") - len(b"data: "))))

    def receive_head(self, data: bytes) -> Response | None:
        self.answered = True
        try:
            event, data = next_head(self._h11, data, self._max_head)
            while isinstance(event, h11.InformationalResponse) and event.status_code != 101:
                event, data = next_head(self._h11, data, self._max_head)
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
        if event.http_version < b"1.1" or "close" in tokens(headers, "connection"):
            self.reusable = False
        self._start_body(event.status_code, headers)
        if (rest := self._h11.trailing_data[0] + data) and not self._error:
            self.receive(rest)
        del self._h11, self.outgoing  # A stream may stay open for days.
        return Response(self.request, event.status_code, headers, event.reason.decode("latin-1"))

    def _start_body(self, status: int, headers: Headers) -> None:
        # RFC 9112 §6.3. h11 has checked both fields.
        if status in (204, 304) or self.request.method in ("HEAD", "CONNECT"):
            self._body = Sized(0)
        elif "transfer-encoding" in headers:
            self._body = Dechunker()
            self.reusable &= "content-length" not in headers
        elif "content-length" in headers:
            self._body = Sized(int(headers["content-length"]))
        else:
            self._body, self._ends_with_connection, self.reusable = Sized(sys.maxsize), True, False
        self.done = self._body == Sized(0)
        codings = [name for name in tokens(headers, "content-encoding") if name != "identity"]
        if codings in (["gzip"], ["x-gzip"], ["deflate"]):
            self._inflater = Inflater(codings[0])
        elif codings and not self.done:
            self._error = RemoteProtocolError(
                f"the reply to {self.request} has the Content-Encoding "
                f"{', '.join(codings)[:50]!r}, and only gzip and deflate are supported"
            )

    def receive(self, data: bytes) -> None:
        """Take one read of the connection, which is b"" at its end."""
        body = self._body
        if data:
            self._ready, self._error = body.receive_data(data), body.error
            if body.rest is not None:
                self.done = True
                self.reusable &= not body.rest
        elif self._ends_with_connection:
            self.done = True
        else:
            missing = f"{body.left} bytes" if isinstance(body, Sized) else "chunk"
            self._error = self._cut(f"the connection closed before its last {missing}")

    def read(self) -> bytes | None:
        """Return some of the body, b"" at its end, or None if more must be received first."""
        data, self._ready = self._ready, b""
        if self._inflater:
            data = self._inflater.inflate(data)
        if data:
            self._tail = data if len(data) > _TAIL else self._tail[-_TAIL:] + data
            return data
        if self._error is not None:
            raise self._error
        if not self.done:
            return None
        if self._inflater and not self._inflater.complete:
            raise self._cut("its compressed data has no end")
        return b""

    def relay(self, data: bytes) -> bytes | None:
        """Do `receive` and `read` at once, for the middle of an uncompressed stream.

        In any other case, return None, and leave the rest to `read`.
        """
        self.receive(data)
        if self.done or self._error or self._inflater:
            return None
        return self.read() or b""

    def _cut(self, how: str) -> ConnectionClosed:
        return ConnectionClosed(f"the reply to {self.request} was cut short: {how}")

"""An application as WSGI, for gunicorn, waitress, or a mount in Flask."""

from __future__ import annotations

import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any
from wsgiref.util import is_hop_by_hop

import attrs

from sansio import ConnectionClosed, LocalProtocolError
from sansio.http.server import Limits, RequestRejected, ServerRequest, StreamResponse
from sansio.http.server._connection import fields_of, status_text
from sansio.http.server._limits import body_too_large, check_hosted, cut_short, too_slow

from ... import _http_server as shared
from ..._http_server import AnyResponse
from ._server import Application, call_application
from ._server_stream import ResponseStream, finite, join_all, overran

if TYPE_CHECKING:
    from ..._os.traffic import Tap, TrafficLog

_Environ = dict[str, Any]
_PIECE = 64 * 1024
_POLL = 0.5  # Seconds between looks at an idle stream's socket.


class WSGIApp:
    """Serves `app` under a WSGI host, which keeps the connections and needs a thread for each.

    `limits.max_connections` counts the requests in progress.
    """

    def __init__(
        self, app: Application, *, limits: Limits | None = None, log: TrafficLog | None = None
    ) -> None:
        self._app, self._limits, self._log = app, limits or Limits(), log
        self._lock = threading.Lock()
        self._active = 0
        self._streams: dict[ResponseStream, threading.Thread] = {}

    def end_streams(self) -> None:
        """Cut off the streams that are open, and wait for their producers to clean up.

        If one still runs after `Limits.close_timeout`, this raises `TimeoutError`.
        """
        with self._lock:
            streams = dict(self._streams)
        for stream in streams:
            stream._end(shared.SHUTTING_DOWN)
        if running := join_all(streams.values(), self._limits.close_timeout):
            raise overran(running, self._limits.close_timeout)

    def __call__(self, environ: _Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        with ExitStack() as cleanup:
            active = self._count(1)
            cleanup.callback(self._count, -1)
            request = None
            response: AnyResponse | None = None
            try:
                request = _head(environ)
                length = check_hosted(request, self._limits, active)
                request = attrs.evolve(request, body=self._read(environ, length))
            except RequestRejected as rejection:
                response = rejection.response
            if tap := shared.log_request(self._log, request):
                cleanup.callback(tap.close)
            if response is None:
                assert request is not None
                response = call_application(self._app, request)
            shared.log_response(tap, response, head_only=shared.is_head(request))
            fields = [field for field in fields_of(response) if not is_hop_by_hop(field[0])]
            start_response(status_text(response.status), fields)
            if shared.is_head(request):
                return iter([b""])  # From a list, a host would work out a length of 0.
            if isinstance(response, StreamResponse):
                return _Body(self, environ, response, tap, cleanup.pop_all())
            return [response.body]

    def _count(self, change: int) -> int:
        with self._lock:
            self._active += change
            return self._active

    def _read(self, environ: _Environ, length: int | None) -> bytes:
        if length is None and not environ.get("wsgi.input_terminated"):
            if "HTTP_TRANSFER_ENCODING" in environ:
                raise RequestRejected(411, "this server needs a Content-Length")
            return b""
        limits, body = self._limits, bytearray()
        wanted = limits.max_body_size + 1 if length is None else length
        deadline = time.monotonic() + limits.request_timeout
        try:
            while len(body) < wanted:
                if time.monotonic() > deadline:
                    raise too_slow(limits)
                if not (data := environ["wsgi.input"].read(min(_PIECE, wanted - len(body)))):
                    break
                body += data
        except OSError as error:
            raise too_slow(limits) if isinstance(error, TimeoutError) else cut_short() from error
        if len(body) > limits.max_body_size:
            raise body_too_large(limits)
        if len(body) < (length or 0):
            raise cut_short()
        return bytes(body)


def _head(environ: _Environ) -> ServerRequest:
    def text(key: str) -> str:
        value: str = environ.get(key, "")
        return value.encode("latin-1").decode("utf-8", "replace")  # PEP 3333, "Unicode Issues"

    fields = [
        (key.removeprefix("HTTP_").replace("_", "-").lower(), value)
        for key, value in environ.items()
        if (value if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else key.startswith("HTTP_"))
    ]
    host, port = environ.get("REMOTE_ADDR", ""), environ.get("REMOTE_PORT")
    try:
        return ServerRequest(
            environ["REQUEST_METHOD"],
            text("PATH_INFO") or "/",
            query=environ.get("QUERY_STRING", ""),
            headers=dict(fields),  # Some hosts give the two CONTENT_ fields under both names.
            prefix=text("SCRIPT_NAME").rstrip("/"),
            scheme=environ["wsgi.url_scheme"],
            peer=shared.peer_name(host, port) if port else host,
        )
    except LocalProtocolError as error:
        raise RequestRejected(400, f"bad request: {error}") from error


def _client_left(environ: _Environ) -> bool:
    """WSGI has no word for a disconnect but a failed write, so ask the hosts that can tell."""
    if ask := environ.get("waitress.client_disconnected"):
        return bool(ask())
    sock = environ.get("werkzeug.socket") or environ.get("gunicorn.socket")
    if type(sock) is not socket.socket:  # TLS cannot be peeked at.
        return False
    try:
        # Unlike the default selector, this opens no descriptor.
        with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
            selector.register(sock, selectors.EVENT_READ)
            return bool(selector.select(0)) and not sock.recv(1, socket.MSG_PEEK)
    except (OSError, ValueError):
        return True


class _Body:
    """Hands what the producer's thread sends to the host's thread, which iterates."""

    def __init__(
        self,
        owner: WSGIApp,
        environ: _Environ,
        response: StreamResponse,
        tap: Tap | None,
        cleanup: ExitStack,
    ) -> None:
        self._owner, self._environ, self._tap, self._cleanup = owner, environ, tap, cleanup
        self._changed = threading.Condition()
        self._unsent = bytearray()
        self._stream = ResponseStream(response, self._write, tap)
        self._stream.on_close(self._wake)
        self._thread: threading.Thread | None = None
        self._host_thread: int | None = None

    def __iter__(self) -> Iterator[bytes]:
        stream = self._stream
        with self._owner._lock:
            self._thread = self._owner._streams[stream] = stream._start(self._finished)
        yield b""  # Most hosts send the head now.
        while True:
            self._host_thread = threading.get_ident()
            wait = min(stream._keep_alive(), _POLL) if not self._unsent else 0
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or stream.closed, wait)
                data, closed = bytes(self._unsent), stream.closed
                self._unsent.clear()
                self._changed.notify_all()
            if data:
                yield data
            elif not closed and _client_left(self._environ):
                stream._end(shared.DISCONNECTED)
            if closed:
                if stream._reason:  # Only an exception makes a host cut the connection.
                    raise ConnectionClosed(stream._reason)
                return

    def close(self) -> None:
        self._stream._end(shared.DISCONNECTED)
        if self._thread:
            join_all([self._thread], self._owner._limits.close_timeout)
        if self._tap:
            self._tap.close(self._stream._reason or "")
        self._cleanup.close()

    def _finished(self, _: str) -> None:
        with self._owner._lock:
            del self._owner._streams[self._stream]

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _write(self, data: bytes) -> None:
        with self._changed:
            # A keep-alive comes from the host's thread, which must not wait for itself.
            if threading.get_ident() != self._host_thread and not self._changed.wait_for(
                lambda: len(self._unsent) < _PIECE or self._stream.closed,
                finite(self._owner._limits.send_timeout),
            ):
                raise TimeoutError
            if self._stream.closed:
                raise BrokenPipeError
            self._unsent += data
            self._changed.notify_all()

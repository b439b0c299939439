"""An application as WSGI, for gunicorn, waitress, or a mount in Flask."""

from __future__ import annotations

import selectors
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any
from wsgiref.util import is_hop_by_hop

from sansio import ConnectionClosed
from sansio.http.server import (
    Limits,
    RequestRejected,
    ServerRequest,
    ServerResponse,
)
from sansio.http.server._connection import fields_of, status_text
from sansio.http.server._limits import cut_short, too_slow
from sansio.http.server._upload import Upload

from ...common._waits import sleep
from ...common.http._background import Background
from ...common.http._hosted import Hosted
from ...common.http._response_stream import ResponseStream
from ...common.http._service import DISCONNECTED, Upgrade, overran, peer_name
from .._face import show
from .._runtime import Threads
from ._server import Application

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog

_Environ = dict[str, Any]
_PIECE = 16 * 1024  # A host's read waits for all of it, and the time is checked between reads.
_POLL = 0.5  # Seconds between looks at an idle client's socket.
_NO_UPGRADE = ServerResponse.text("WSGI cannot upgrade a connection\n", status=501)


class WSGIApp:
    """Serves a plain application under a WSGI host, which needs a thread for each request.

    Args:
        app: The same application that `serve` takes.
        limits: Here `max_connections` counts the requests in progress.
        log: Records the traffic.
    """

    def __init__(
        self, app: Application, *, limits: Limits | None = None, log: TrafficLog | None = None
    ) -> None:
        self._hosted = Hosted(Threads(), app, limits, log, show)

    def end_streams(self) -> None:
        """Cut off the streams that are open, and wait for their producers to clean up.

        WSGI has no shutdown event, so call this when your host stops. If a producer still runs
        after `Limits.close_timeout`, this raises `TimeoutError`.
        """
        hosted: Any = self._hosted
        if running := hosted._rt.run(hosted.end_streams()):
            raise overran(running, hosted.limits.close_timeout)

    def __call__(self, environ: _Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        """Serve one request, as PEP 3333 describes."""
        rt, hosted = Threads(), self._hosted
        with ExitStack() as cleanup:
            hosted.count(1)
            cleanup.callback(hosted.count, -1)
            head, read = partial(_head, environ), partial(_read, environ, hosted.limits)
            exchange, answer = rt.run(
                hosted.answer(rt, head, read, partial(_departure, rt, environ))
            )
            stream, response = None, _NO_UPGRADE if isinstance(answer, Upgrade) else answer
            cleanup.callback(lambda: exchange.close((stream and stream._reason) or ""))
            exchange.replying(response)
            fields = [field for field in fields_of(response) if not is_hop_by_hop(field[0])]
            start_response(status_text(response.status), fields)
            if exchange.head_only:
                return iter([b""])  # From a list, a host would work out a length of 0.
            if isinstance(response, ServerResponse):
                return [response.body]
            stream = ResponseStream(exchange, response, None)
            return _Body(rt, stream, environ, cleanup.pop_all())


async def _read(environ: _Environ, limits: Limits, upload: Upload) -> None:
    if upload.length is None and not environ.get("wsgi.input_terminated"):
        if "HTTP_TRANSFER_ENCODING" in environ:
            raise RequestRejected(411, "this server needs a Content-Length")
        return
    wanted = limits.max_body_size + 1 if upload.length is None else upload.length
    try:
        while upload.size < wanted:
            if time.monotonic() > upload.deadline:
                raise too_slow(limits)
            if not (data := environ["wsgi.input"].read(min(_PIECE, wanted - upload.size))):
                break
            upload.add(data, time.monotonic())
    except OSError as error:
        raise too_slow(limits) if isinstance(error, TimeoutError) else cut_short() from error
    if upload.size < (upload.length or 0):
        raise cut_short()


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
    return ServerRequest(
        environ["REQUEST_METHOD"],
        text("PATH_INFO") or "/",
        query=environ.get("QUERY_STRING", ""),
        headers=dict(fields),  # Some hosts give the two CONTENT_ fields under both names.
        prefix=text("SCRIPT_NAME").rstrip("/"),
        scheme=environ["wsgi.url_scheme"],
        peer=peer_name(host, port) if port else host,
    )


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


async def _departure(rt: Threads, environ: _Environ) -> bool:
    while not _client_left(environ):
        await sleep(rt, _POLL)
    return True


class _Body:
    """The producer gets a thread, and the host's thread, which iterates, is the writer."""

    def __init__(
        self, rt: Threads, stream: ResponseStream, environ: _Environ, cleanup: ExitStack
    ) -> None:
        self._rt, self._stream, self._environ, self._cleanup = rt, stream, environ, cleanup

    def __iter__(self) -> Iterator[bytes]:
        rt, stream = self._rt, self._stream
        producer = Background(rt, stream._produce)
        self._cleanup.callback(lambda: rt.run(producer.join(stream._service.limits.close_timeout)))
        yield b""  # Most hosts send the head now.
        while (data := rt.run(stream._next(_POLL))) is not None:
            if data:
                yield data
            elif _client_left(self._environ):
                raise ConnectionClosed(DISCONNECTED)
        if stream._reason:
            raise ConnectionClosed(stream._reason)  # Only an error makes a host cut the reply off.

    def close(self) -> None:
        with self._rt.lock:
            self._stream._lose(DISCONNECTED)
        self._cleanup.close()

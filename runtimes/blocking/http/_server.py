"""The built-in HTTP server, for threads: one for each connection, and more for a stream."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from sansio.http.server import Limits, ServerRequest, ServerResponse, StreamResponse

from ...common import http as common
from ...common.http._server import start
from .._face import Closes, Face, Shown, blocks, plain, show
from .._runtime import Threads

if TYPE_CHECKING:
    import ssl

    from ..._os.traffic import TrafficLog


class ResponseStream(Face, of=common.ResponseStream):
    closed = Shown[bool]()
    sleep = blocks(common.ResponseStream.sleep)
    on_close = plain(common.ResponseStream.on_close)
    abort = plain(common.ResponseStream.abort)

    def send(self, data: bytes) -> None:
        with self._rt.lock:
            if not self._inner._offer(data):
                self._run(self._inner._send(data))

    def send_event(
        self,
        data: str | None,
        *,
        event: str | None = None,
        id: str | None = None,
        retry: int | None = None,
    ) -> None:
        inner = self._inner
        frame = inner._body.encode_event(data, event=event, id=id, retry=retry)
        with self._rt.lock:
            if not inner._offer(frame):
                self._run(inner._send(frame))

    def send_json(self, value: Any, *, event: str | None = None, id: str | None = None) -> None:
        self.send(self._inner._body.encode_json(value, event, id))

    send.__doc__ = common.ResponseStream.send.__doc__
    send_event.__doc__ = common.ResponseStream.send_event.__doc__
    send_json.__doc__ = common.ResponseStream.send_json.__doc__


Application: TypeAlias = Callable[
    [ServerRequest], ServerResponse | StreamResponse[ResponseStream] | common.Upgrade
]


class Server(Closes, of=common.Server):
    address = Shown[tuple[str, int]]()
    url = Shown[str]()
    close = blocks(common.Server.aclose)


def serve(
    app: Application,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    tls: ssl.SSLContext | None = None,
    limits: Limits | None = None,
    log: TrafficLog | None = None,
) -> Server:
    """Start to serve `app` in background threads. Port 0 picks a free one.

    `tls` is a server's context, and `log` records the traffic. Use the result in a `with` block,
    or call its `close`. An address that cannot be bound raises `OSError`.
    """
    rt = Threads()
    with rt.lock:  # So nothing is accepted before producers are sure to get faces.
        server = rt.run(start(rt, app, host, port, tls, limits, log))  # type: ignore[arg-type]
        server._service.show = show
        return show(server)  # type: ignore[no-any-return]

"""`Peer` and `Server`, for threads."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

import attrs

from sansio.jsonrpc import Job, Method, Notification, NotificationMethod, Request
from sansio.jsonrpc._jobs import cancelled_error
from sansio.jsonrpc._model import quick

from ..common._binding import options_of
from ..common._runtime import Signal
from ..common._waits import until
from ..common.jsonrpc import _peer as common
from ..common.jsonrpc import _server as server
from ..common.jsonrpc._crew import Handling
from ..common.jsonrpc._peer import PeerOptions
from ._face import Closes, Shown, blocks, runtime_for, show, unwrap

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

    from ._sockets import Listener
    from ._transport import AnyTransport

P = TypeVar("P")
R = TypeVar("R")


@quick
@attrs.define(eq=False, repr=False, weakref_slot=False)
class Context(Handling):
    """A handler's second argument. It says what is being handled, and for which `peer`."""

    _peer: common.Peer
    _job: Job
    _interrupt: Callable[[], object] | None = attrs.field(default=None, init=False)
    _woken: Signal | None = attrs.field(default=None, init=False)

    @property
    def peer(self) -> Peer:
        """The connection, on which the handler may call and notify in its turn."""
        return show(self._peer)  # type: ignore[no-any-return]

    def sleep(self, seconds: float) -> None:
        """Wait. A cancel ends the wait, by raising the `RPCError` that reports it."""
        rt: Any = self._peer._rt
        with rt.lock:
            self._woken = self._woken or rt.signal()
        if rt.run(until(rt, self._woken, lambda: self.cancelled, seconds)):
            rt.run(rt.check_cancelled())
            raise cancelled_error()

    def _cancel(self) -> None:
        super()._cancel()
        if self._woken:
            self._woken.notify_all()


class _ThreadPeer(common.Peer):
    _context = Context

    def _shown(self) -> Any:
        return show(self)


class Peer(Closes, of=common.Peer):
    """Calls and serves JSON-RPC over `transport`, which it owns. It starts reading at once.

    Any thread may use it. A handler is a plain function of `(params, context)`, which may block.
    It runs on a thread of the peer's, or on `executor` if you give one. The other options are
    those of `sansio.runtimes.aio.Peer`.

    Use it in a `with` block, or close it yourself. One that is dropped, or left open at the end
    of the program, is closed too.
    """

    @options_of(common.Peer)
    def __init__(
        self,
        transport: AnyTransport,
        *,
        executor: Executor | None = None,
        **options: Unpack[PeerOptions[Context]],
    ) -> None:
        rt = runtime_for(transport, executor)
        with rt.lock:
            self._wrap(_ThreadPeer(rt, transport, **options))  # type: ignore[arg-type]

    closed = Shown[bool]()
    state = Shown[dict[Any, Any]]()
    call_batch = blocks(common.Peer.call_batch)
    wait_closed = blocks(common.Peer.wait_closed)
    close = blocks(common.Peer.aclose)

    @overload
    def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    def call(self, method: Method[None, R], /, *, timeout: float | None = None) -> R: ...
    @overload
    def call(self, method: Method[P, R], /, params: P, *, timeout: float | None = None) -> R: ...
    @overload
    def call(self, method: str, /, params: Any = None, *, timeout: float | None = None) -> Any: ...
    def call(self, request: Any, /, params: Any = None, *, timeout: float | None = None) -> Any:
        return self._run(self._inner._driver.call(request, params, timeout))

    @overload
    def notify(self, notification: Notification | NotificationMethod[None], /) -> None: ...
    @overload
    def notify(self, method: NotificationMethod[P], /, params: P) -> None: ...
    @overload
    def notify(self, method: str, /, params: Any = None) -> None: ...
    def notify(self, notification: Any, /, params: Any = None) -> None:
        driver = self._inner._driver
        with self._rt.lock:
            if driver.offer(notification, params):
                return
        self._run(driver.notify(notification, params))

    call.__doc__, notify.__doc__ = common.Peer.call.__doc__, common.Peer.notify.__doc__

    @overload
    def submit(self, request: Request[R] | Method[None, R], /) -> Future[R]: ...
    @overload
    def submit(self, method: Method[P, R], /, params: P) -> Future[R]: ...
    @overload
    def submit(self, method: str, /, params: Any = None) -> Future[Any]: ...
    def submit(self, request: Any, /, params: Any = None) -> Future[Any]:
        """Start a call, and return a future for its outcome. This waits only for room to send.

        Cancelling the future cancels the call. Its callbacks run on the executor, or else on a
        thread of the peer's, and may use the peer.
        """
        from ._futures import Promise

        driver, promise = self._inner._driver, Promise[Any](self._rt)
        with self._rt.lock:
            self._run(driver.make_room(calling=True))
            promise.withdraw = partial(
                driver.abandon, driver.start(request, params, promise.settle)
            )
        return promise


class Server(Closes, of=server.Server):
    class _ThreadServer(server.Server[_ThreadPeer]):
        _peer_class = _ThreadPeer

    @options_of(server.Server)
    def __init__(
        self,
        listener: Listener,
        *,
        max_connections: int = 1024,
        on_connect: Callable[[Peer], object] | None = None,
        on_disconnect: Callable[[Peer], object] | None = None,
        executor: Executor | None = None,
        **options: Unpack[PeerOptions[Context]],
    ) -> None:
        rt, hooks = runtime_for(listener, executor), dict[str, Any]()
        hooks.update(on_connect=on_connect, on_disconnect=on_disconnect, **options)
        with rt.lock:
            inner = self._ThreadServer(
                rt, unwrap(listener), max_connections=max_connections, **hooks
            )
            self._wrap(inner, owned=False)

    address = Shown[Any]()
    close = blocks(server.Server.aclose)

    @property
    def peers(self) -> list[Peer]:
        """The open connections."""
        return [show(peer) for peer in self._inner.peers]

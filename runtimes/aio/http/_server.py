"""The built-in HTTP server on asyncio and trio: one task for each connection."""

from __future__ import annotations

import contextvars
import time
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import anyio
import anyio.abc

from sansio import ConnectionClosed
from sansio.http.server import Limits, ServerRequest, StreamResponse
from sansio.http.server._conversation import LINGER, Conversation

from ... import _http_server as shared
from ..._http_server import AnyResponse, logger
from .._sockets import Listener, listen_tcp
from .._transport import Stream
from ._server_stream import ResponseStream

if TYPE_CHECKING:
    import ssl

    from ..._os.traffic import Tap, TrafficLog

Application = Callable[[ServerRequest], Awaitable[AnyResponse]]

_current: contextvars.ContextVar[_Connection] = contextvars.ContextVar("sansio.http.connection")


async def call_application(app: Application, request: ServerRequest) -> AnyResponse:
    try:
        pending = app(request)
        if isinstance(pending, AnyResponse):
            raise TypeError("on asyncio and trio, an application is an `async def`")
        return shared.checked(await pending)
    except Exception as error:
        return shared.failure_response(request, error)


@types.coroutine
def _isolated(coroutine: Coroutine[Any, Any, None]) -> Generator[Any, Any, None]:
    """Await in a copy of the context, for less than a task costs.

    Otherwise a context variable that one request sets would reach the next on its connection,
    which behind a proxy is another user's.
    """
    run = contextvars.copy_context().run
    step: Callable[[Any], Any] = coroutine.send
    value = None
    while True:
        try:
            request = run(step, value)
        except StopIteration:
            return
        try:
            step, value = coroutine.send, (yield request)
        except BaseException as error:
            step, value = coroutine.throw, error


@asynccontextmanager
async def serve(
    app: Application,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    tls: ssl.SSLContext | None = None,
    limits: Limits | None = None,
    log: TrafficLog | None = None,
) -> AsyncIterator[Server]:
    """Serve `app` while the block runs. Port 0 picks a free one.

    Leaving the block, by cancellation too, shuts the server down as `Server.aclose` does.
    """
    listener = await listen_tcp(host, port, tls=tls)
    server = Server(app, listener, tls is not None, limits or Limits(), log)
    failure: BaseException | None = None
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(server._accept, tasks)
            try:
                yield server
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:  # Kept apart, or it would come out in a group.
                failure = error
            finally:
                await server._stop()
    except BaseExceptionGroup as group:
        # As a handler's sys.exit(), or Ctrl-C, which trio raises in whichever task is running.
        failure = group.split(anyio.get_cancelled_exc_class())[1] or group
        while isinstance(failure, BaseExceptionGroup) and len(failure.exceptions) == 1:
            failure = failure.exceptions[0]
    if failure is not None:
        raise failure


class Server:
    """A running server, from `serve`. `address` is its host and port, and `url` spells them."""

    def __init__(
        self,
        app: Application,
        listener: Listener,
        tls: bool,
        limits: Limits,
        log: TrafficLog | None,
    ) -> None:
        self.address: tuple[str, int] = listener.address
        self.url = shared.server_url(self.address, tls=tls)
        self._app, self._listener, self._limits, self._log = app, listener, limits, log
        self._scheme = "https" if tls else "http"
        self._served: set[_Connection] = set()
        self._refused: set[_Connection] = set()
        self._stopping = False

    async def aclose(self) -> None:
        """Stop listening, cut open streams off, and wait for their producers to clean up.

        Handlers that are running get `Limits.close_timeout` to reply, and are then cancelled.
        """
        await self._stop()
        for connection in self._served | self._refused:
            if connection is not _current.get(None):  # A handler may close its own server.
                await connection.finished.wait()

    async def _stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            for connection in self._served | self._refused:
                connection.stop()
            with anyio.CancelScope(shield=True):
                await self._listener.aclose()

    async def _accept(self, tasks: anyio.abc.TaskGroup) -> None:
        while True:
            try:
                transport = await self._listener.accept()
            except ConnectionClosed:
                return
            full = len(self._served) >= self._limits.max_connections
            if self._stopping or (full and len(self._refused) >= shared.MAX_REFUSED):
                await transport.aclose()
                continue
            connection = _Connection(self, transport, not full)
            (self._refused if full else self._served).add(connection)
            tasks.start_soon(connection.run)


class _Connection:
    def __init__(self, server: Server, transport: Stream, admitted: bool) -> None:
        self.finished = anyio.Event()
        self._server, self._transport = server, transport
        self._machine = Conversation(
            now=time.monotonic(),
            limits=server._limits,
            scheme=server._scheme,
            peer=transport._peer_name,
            admitted=admitted,
        )
        # Shielded, so that a handler gets its time to finish even when the server is cancelled.
        self._scope = anyio.CancelScope(shield=True)
        self._stream: ResponseStream | None = None

    def stop(self) -> None:
        self._machine.close_after_reply()
        if self._stream:
            self._stream._end(shared.SHUTTING_DOWN)
        if self._machine.busy:
            self._scope.deadline = anyio.current_time() + self._server._limits.close_timeout
        else:
            self._scope.cancel()

    async def run(self) -> None:
        _current.set(self)
        try:
            with self._scope:
                await self._converse()
            if self._scope.cancelled_caught and self._machine.busy:
                logger.warning("a reply was not finished within close_timeout")
        except OSError:
            pass  # The client left, stopped reading, or failed its TLS handshake.
        except Exception:
            logger.exception("a connection failed")  # The others go on.
        except anyio.get_cancelled_exc_class():
            # On asyncio a handler can raise this by awaiting a cancelled future. If it got out,
            # the task group would take every other connection down too.
            logger.warning("a connection's task was cancelled from outside the server")
        finally:
            await self._transport.aclose()
            self._server._served.discard(self)
            self._server._refused.discard(self)
            self.finished.set()

    async def _converse(self) -> None:
        while self._machine.goes_on(self._server._stopping):
            await _isolated(self._exchange())
        if self._machine.lingers(self._server._stopping):
            with anyio.move_on_after(LINGER):
                await self._transport.send_eof()
                while await self._transport.receive():
                    pass

    async def _exchange(self) -> None:
        machine, server = self._machine, self._server
        while machine.awaits_input(time.monotonic()):
            await self._flush()
            with anyio.move_on_after(machine.next_deadline() - time.monotonic()):
                if data := await self._transport.receive():
                    machine.receive_data(data)
                else:
                    machine.receive_eof()
        if not machine.begin(server._stopping):
            return
        tap = shared.log_request(server._log, machine.request) if server._log else None
        reason = shared.UNSENT
        try:
            response: AnyResponse | None = machine.rejection
            if response is None:
                assert machine.request is not None
                response = await call_application(server._app, machine.request)
            if tap:
                shared.log_response(tap, response, head_only=shared.is_head(machine.request))
            stream = machine.answer(response, time.time())
            await self._flush()
            if stream:
                if reason := await self._produce(stream, tap):
                    return
                machine.end_stream()
                await self._flush()
            reason = ""
            machine.finish(time.monotonic())
        finally:
            if tap:
                tap.close(reason)

    async def _flush(self) -> None:
        if data := self._machine.data_to_send():
            for start in range(self._transport._try_send(data), len(data), shared.SLICE):
                with anyio.fail_after(self._machine.send_timeout):
                    await self._transport.send(data[start : start + shared.SLICE])

    async def _produce(self, response: StreamResponse, tap: Tap | None) -> str:
        self._stream = ResponseStream(response, self._write, tap)
        if self._server._stopping:
            self._stream._end(shared.SHUTTING_DOWN)
        try:
            return await self._stream._run(self._watch)
        finally:
            self._stream = None

    def _write(self, data: bytes) -> Awaitable[None]:
        self._machine.send_chunk(data)
        return self._flush()

    async def _watch(self, stream: ResponseStream) -> None:
        try:
            while data := await self._transport.receive():
                self._machine.receive_data(data)
        except OSError:
            pass
        stream._end(shared.DISCONNECTED)

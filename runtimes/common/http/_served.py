"""One connection of the built-in HTTP server."""

from __future__ import annotations

import contextvars
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from functools import partial
from typing import Any

from sansio import ConnectionClosed
from sansio.http.server import RequestRejected, ServerConnection, ServerRequest, StreamResponse
from sansio.http.server._limits import too_busy

from ..transports import Stream
from ._response_stream import ResponseStream, finite
from ._service import (
    SHUTTING_DOWN,
    SLICE,
    UNSENT,
    AnyResponse,
    Exchange,
    Service,
    Upgrade,
    logger,
)

CURRENT: contextvars.ContextVar[Served] = contextvars.ContextVar("sansio.http.connection")

_LINGER = 2.0  # Seconds for a refused client to stop sending and read its reply.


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


class Served:
    """A client's connection. One task reads its requests, and runs their handlers and producers.

    One that is not `admitted` is told that the server is full.
    """

    def __init__(self, service: Service, transport: Stream, scheme: str, admitted: bool) -> None:
        self._rt = rt = transport._rt
        self._service, self._transport, self._admitted = service, transport, admitted
        self._send_timeout = finite(service.limits.send_timeout if admitted else _LINGER)
        self.idle_since = rt.now()
        self.busy = False  # A reply is due, which a shutdown waits for.
        self.machine = ServerConnection(
            now=self.idle_since, limits=service.limits, scheme=scheme, peer=transport._peer_name
        )
        self.machine._budget = service.budget
        self._scope = rt.scope(error=lambda: ConnectionClosed(SHUTTING_DOWN))
        self.exit: BaseException | None = None  # A handler's, which ends the whole server.
        self._kept = b""  # The rest of a chunk that could not all be sent at once.
        self._stopping = False

    async def stop(self) -> None:
        """Take no more requests. Only a handler that is running, and its reply, go on."""
        self._stopping = True
        self.machine.close_after_reply()
        if not self.busy:
            self._scope.cancel()

    async def cut(self) -> None:
        self._scope.cancel()
        self._transport._abort()

    async def run(self, then: Callable[[Served], Awaitable[None]]) -> None:
        CURRENT.set(self)
        machine = self.machine
        try:
            with self._scope:
                # An exchange that leaves it busy was cut off, which ends the connection at once.
                while not (self.busy or self._stopping):
                    if machine.closed:
                        return await self._linger()
                    await _isolated(self._exchange())
        except OSError:
            pass  # The client left, stopped reading, or failed its TLS handshake.
        except Exception:
            logger.exception("a connection failed")  # The others go on.
        except (SystemExit, KeyboardInterrupt) as error:
            self.exit = error
        finally:
            machine._close()
            try:
                await self._transport.aclose()
            finally:
                await self._rt.call(then, self)

    async def _linger(self) -> None:
        if not self.machine.should_linger:
            return
        deadline = self._rt.now() + _LINGER
        await self._transport.send_eof()
        while (left := deadline - self._rt.now()) > 0:
            if not await self._transport.receive(timeout=left):
                return

    async def _receive(self, timeout: float | None) -> bytes | None:
        """Give the machine what arrives, and return that, or None if the time runs out."""
        try:
            data = await self._transport.receive(timeout=timeout)
        except TimeoutError:
            return None
        if data:
            self.machine.receive_data(data)
        else:
            self.machine.receive_eof()
        return data

    async def _next_request(self) -> ServerRequest | None:
        machine = self.machine
        if not self._admitted:
            machine.refuse()
            raise too_busy(self._service.limits)
        while not ((request := machine.next_request(now := self._rt.now())) or machine.closed):
            if machine.pending:  # It may be waiting for a 100 Continue.
                await self._flush()
            await self._receive(finite(machine.next_deadline() - now))
        return request

    async def _exchange(self) -> None:
        machine, rt = self.machine, self._rt
        response: AnyResponse | None = None
        try:
            request = await self._next_request()
        except RequestRejected as rejection:
            request, response = machine.pending, rejection.response
        if self._stopping or machine.closed:  # A request that came with the shutdown gets no reply.
            return
        self.busy = True
        exchange, reason = Exchange(rt, self._service, request), UNSENT
        try:
            if response is None:
                assert request is not None
                response = await exchange.answer(request, self._handler_loses_client)
            exchange.replying(response)
            if isinstance(response, Upgrade):
                reason = ""
                await response._on_stream(exchange, self._transport, machine._close())
                return
            del request  # A stream may last for days, and need not keep the body for that long.
            machine.respond(response, date=time.time())
            await self._flush()
            if isinstance(response, StreamResponse) and machine.streaming:
                stream = ResponseStream(exchange, response, self._write, self._try_write)
                if reason := await stream._produce(partial(self._keep_alive, stream)):
                    return
                machine.end_stream()
                await self._flush()
            reason, self.busy, self.idle_since = "", False, rt.now()
            machine.reply_sent(self.idle_since)
        finally:
            exchange.close(reason)

    async def _flush(self) -> None:
        if data := self._kept + self.machine.data_to_send():
            self._kept, timeout = b"", self._send_timeout
            for start in range(self._transport._try_send(data), len(data), SLICE):
                await self._transport.send(data[start : start + SLICE], timeout=timeout)

    async def _handler_loses_client(self) -> bool:
        with suppress(OSError):
            if await self._receive(None):
                return False  # The next request is here already, and the rest can wait.
        return True

    async def _keep_alive(self, stream: ResponseStream) -> None:
        """Send a stream's keep-alives, until the client leaves."""
        with suppress(OSError):
            while await self._receive(stream._keep_alive()) != b"":
                pass

    def _try_write(self, data: bytes) -> bool:
        self.machine.send_chunk(data)
        data = self.machine.data_to_send()
        self._kept = data[self._transport._try_send(data) :]
        return not self._kept

    async def _write(self, data: bytes) -> None:
        self.machine.send_chunk(data)
        await self._flush()

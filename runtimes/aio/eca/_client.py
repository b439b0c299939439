"""An ECA client and its `eca server` child, under asyncio or trio."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, overload

import anyio

from sansio import ProtocolError, eca
from sansio.jsonrpc import Notification, Request, RPCError

from ..._eca import BaseClient, BaseTurn, Link
from ..._peer import timeout_error
from .._peer import Peer
from .._process import spawn

R = TypeVar("R")


class _Link(Link, Peer):
    async def _report_update(self, update: eca.Update) -> None:
        if inspect.isawaitable(result := super()._report_update(update)):
            await result

    async def wait_until(self, condition: Callable[[], object]) -> None:
        if self._step_aside():
            self._dispatch()
        with self.waiting():
            await self._changed.wait_for(condition)

    async def exchange(self, start: Callable[..., int], *args: Any) -> Any:
        with self.waiting():
            outcomes = await self._exchange(self.begin, start, args)
        return outcomes.single()


class Turn(BaseTurn):
    """One prompt's content. Iterate over it; leaving its `async with` block early stops it.

    The iteration ends by raising if the prompt failed or the server died.
    """

    _link: _Link

    async def stop(self) -> None:
        """Ask the server to stop. The iteration goes on until it has."""
        self._stop()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> eca.ContentReceived:
        if not self._ready():
            await self._link.wait_until(self._ready)
        if (update := self._take()) is None:
            raise StopAsyncIteration
        return update

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._leave()


class Client(BaseClient[Turn]):
    """Runs `command`, by default `eca server`, for the length of an `async with` block.

    `on_update` and `handlers` are `async def`, or plain functions that never block.
    """

    _turn_class = Turn

    async def start(self) -> None:
        """Start the server, and initialize it. Entering the client calls this."""
        if self._link and self.closed:
            await self._link.aclose()
        with self._spawning():
            self._child = await spawn(self._argv, **self._spawn_options)
        link = self._link = _Link(self._child, self)
        try:
            with anyio.move_on_after(self._start_timeout):
                await link.exchange(link.session.initialize, self._initialize)
                return
            raise self._slow_start()
        except BaseException as error:
            await link.__aexit__(None, error, None)
            raise

    async def restart(self) -> None:
        """Replace the server, dead or alive. `state` and `chat_id` stay."""
        await self.aclose()
        await self.start()

    async def aclose(self) -> None:
        """Stop the turns, send `shutdown` and `exit`, and end the process, even if cancelled."""
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if link := self._link:
            try:
                with (
                    anyio.move_on_after(self._shutdown_timeout, shield=True),
                    contextlib.suppress(OSError, RPCError, ProtocolError),
                ):
                    await link.exchange(link.session.shutdown)
            finally:
                await link.__aexit__(None, error, None)

    async def approve(
        self, call: eca.ToolCall | eca.ContentReceived, *, always: bool = False
    ) -> bool:
        """Let a call run; with `always`, its like too. False if it was no longer waiting."""
        with self._session() as session:
            return session.decide(call, allow=True, always=always)

    async def reject(self, call: eca.ToolCall | eca.ContentReceived) -> bool:
        """Refuse a call. False if it was no longer waiting."""
        with self._session() as session:
            return session.decide(call, allow=False, always=False)

    async def stop(self, *, chat_id: str | None = None) -> None:
        """Stop whatever the chat is doing."""
        with self._session() as session:
            session.stop_chat(chat_id or self.chat_id)

    async def select(
        self, *, model: str | None = None, agent: str | None = None, variant: str | None = None
    ) -> None:
        """Choose what later prompts use."""
        with self._session() as session:
            session.select(None, model, agent, variant)

    async def query_context(
        self, query: str = "", *, chosen: Sequence[eca.ChatContext] = ()
    ) -> tuple[eca.ChatContext, ...]:
        """The contexts that complete `@query`, but for those already `chosen`."""
        request = eca.QueryContext(query, chat_id=self.chat_id, contexts=chosen)
        return (await self.call(request)).contexts

    async def query_commands(self, query: str = "") -> tuple[eca.Command, ...]:
        """The commands that complete `/query`."""
        return (await self.call(eca.QueryCommands(query, chat_id=self.chat_id))).commands

    @overload
    async def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    async def call(
        self, method: str, /, params: Any = None, *, timeout: float | None = None
    ) -> Any: ...
    async def call(
        self, request: Any, /, params: Any = None, *, timeout: float | None = None
    ) -> Any:
        """Call any method. An `error` inside the result raises `RPCError` too."""
        link = self._started
        with anyio.move_on_after(timeout):
            return await link.exchange(link.session.call, request, params)
        raise timeout_error(request, timeout)

    async def notify(self, notification: Notification | str, /, params: Any = None) -> None:
        """Send any notification."""
        with self._started.waiting():
            await self._link.notify(notification, params)

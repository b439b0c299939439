"""An ECA client and its `eca server` child, under asyncio or trio."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, overload

import anyio

from sansio import eca
from sansio.jsonrpc import Notification, Request

from ..._eca import BaseClient, BasePromptStream, Link
from ..._peer import Later
from .._process import spawn
from .._turns import TurnPeer, TurnStream

R = TypeVar("R")


class _Link(Link, TurnPeer):
    def _later(self, handler: Callable[..., Any], *args: Any) -> Later:
        return Later(self._work, handler, *args)


class PromptStream(BasePromptStream, TurnStream[eca.ContentReceived, eca.TurnResult]):
    """A turn's content, in order; then `result` says how it ended. It starts when entered or read.

    Leaving its `async with` block early cancels the turn, as does dropping it.
    """

    _peer: _Link


class Client(BaseClient[PromptStream]):
    """Runs `command`, by default `eca server`, for the length of an `async with` block.

    `on_update` and `handlers` are `async def`, or plain functions that never block.
    """

    _stream_class = PromptStream

    async def open(self) -> Self:
        """Start the server, and initialize it. Entering the client calls this."""
        if self._link and self.closed:
            await self._link.aclose()
        with self._spawning():
            self._child = await spawn(self._argv, **self._spawn_options)
        link = self._link = _Link(self._child, self)
        try:
            await link._drive(self._initializing())
        except BaseException as error:
            await link.__aexit__(None, error, None)
            raise
        return self

    async def restart(self) -> None:
        """Replace the server, dead or alive. `state` and `chat_id` stay."""
        await self.aclose()
        await self.open()

    async def aclose(self) -> None:
        """Cancel the turns, send `shutdown` and `exit`, and end the process, even if cancelled."""
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if link := self._link:
            try:
                with anyio.CancelScope(shield=True):
                    await link._drive(self._parting(link))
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

    async def cancel(self, *, chat_id: str | None = None) -> None:
        """Ask the server to stop what the chat is doing. Its stream goes on until it has."""
        with self._session() as session:
            session.cancel_chat(chat_id or self.chat_id)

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
        return await self._started._drive(self._asking(request, params, timeout))

    async def notify(self, notification: Notification | str, /, params: Any = None) -> None:
        """Send any notification."""
        await self._started._drive(self._notifying(notification, params))

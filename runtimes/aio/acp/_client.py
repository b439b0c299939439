"""The ACP client, on asyncio and trio."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, Self, TypeVar, Unpack, overload

import anyio
import anyio.to_thread

from sansio import acp
from sansio.acp._base import Meta
from sansio.jsonrpc import Notification, NotificationReceived, Request

from ..._acp_client import ClientPeer
from ..._acp_peer import Handler
from ..._acp_session import (
    Asked,
    BaseClient,
    BasePromptStream,
    BaseSession,
    BaseSubscription,
    ClientOptions,
    Item,
    SessionOptions,
)
from ..._command import Text
from .._process import spawn
from .._transport import Transport
from .._turns import TurnPeer, TurnStream

R = TypeVar("R")


class _Peer(ClientPeer, TurnPeer):
    pass


class PromptStream(BasePromptStream[Item], TurnStream[Item, acp.PromptResponse]):
    """A turn's updates, in order; then `result` is its response. It starts when entered or read.

    Leaving its `async with` block early cancels the turn, as does dropping it.
    """

    _peer: _Peer


class Subscription(BaseSubscription[_Peer]):
    """An iterator over notifications, which ends with the connection.

    Where some were dropped it raises `Overflow`, and can then be read on.
    """

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> NotificationReceived:
        while (item := next(self._items, None)) is None:
            if not await self._peer._drive(self._filling()):
                raise StopAsyncIteration
        return item

    async def aclose(self) -> None:
        """Take no more. What has arrived can still be read."""
        self._close()


class Session(BaseSession[_Peer]):
    """One conversation, with one turn at a time. A turn that times out is cancelled."""

    @overload
    def stream(
        self,
        prompt: acp.Prompt,
        *,
        permissions: Literal[False] = False,
        timeout: float | None = None,
        meta: Meta = None,
    ) -> PromptStream[acp.SessionUpdate]: ...
    @overload
    def stream(
        self,
        prompt: acp.Prompt,
        *,
        permissions: bool,
        timeout: float | None = None,
        meta: Meta = None,
    ) -> PromptStream[Asked]: ...
    def stream(
        self,
        prompt: acp.Prompt,
        *,
        permissions: bool = False,
        timeout: float | None = None,
        meta: Meta = None,
    ) -> PromptStream[Any]:
        """Iterate over a turn. With `permissions`, it yields those requests too, to `answer`."""
        return PromptStream(self, self._request(prompt, meta), permissions, timeout)

    async def prompt(
        self, prompt: acp.Prompt, *, timeout: float | None = None, meta: Meta = None
    ) -> acp.PromptResponse:
        """Run a turn, and return its response. Its updates go to `on_update` or `take_updates`."""
        return await self._peer._drive(self._peer._prompting(self._request(prompt, meta), timeout))

    async def prompt_text(
        self,
        prompt: acp.Prompt,
        *,
        max_bytes: int = 1024 * 1024,
        timeout: float | None = None,
        meta: Meta = None,
    ) -> acp.PromptText:
        """Run a turn, and collect its text. If it fails, `take_updates` has the text so far."""
        stream = self.stream(prompt, timeout=timeout, meta=meta)
        return await self._peer._drive(self._collecting(stream, max_bytes))

    async def cancel(self) -> None:
        """Ask the agent to end the turn, and answer its permission requests as cancelled."""
        await self._peer._drive(self._peer._notifying(acp.CancelNotification(self.id)))

    async def take_updates(self, *, timeout: float | None = 0) -> list[acp.SessionUpdate]:
        """Return the updates that no stream has read, waiting up to `timeout` for one."""
        return await self._peer._drive(self._peer._taking(self._line.backlog, timeout))

    async def configure(self, settings: acp.SessionSettings) -> None:
        """Apply `settings`, or raise `acp.SettingError` for one that the agent lacks."""
        for request in settings.requests(self._client.agent, self.state):
            await self._peer._drive(self._client._asking(request))

    async def set_mode(self, mode_id: str) -> None:
        """Choose one of `state.modes`."""
        await self._peer._drive(self._client._asking(acp.SetSessionModeRequest(self.id, mode_id)))

    async def set_config_option(self, config_id: str, value: str | bool) -> None:
        """Set one of `state.config_options`."""
        request = acp.SetSessionConfigOptionRequest(self.id, config_id, value)
        await self._peer._drive(self._client._asking(request))

    async def aclose(self) -> None:
        """Have the agent cancel the session's work, and free it."""
        await self._peer._drive(self._client._asking(acp.CloseSessionRequest(self.id)))


class Client(BaseClient[_Peer]):
    """Drives an agent: a command to start, the URL of an emulator, or an open transport.

    `async with` starts and initializes it within `startup_timeout`, and ends it within
    `close_timeout`. A handler is `async def handler(params, context)`, or a plain function
    that never blocks.
    """

    _peer_class = _Peer
    _blocking = False

    def __init__(
        self, agent: Sequence[Text] | str | Transport, **options: Unpack[ClientOptions]
    ) -> None:
        super().__init__(agent, **options)

    async def open(self) -> Self:
        """Do what entering the block does. Call `aclose` later."""
        transport, options = self._agent, self._spawn_options()
        if isinstance(transport, str):
            from ._http import HTTPTransport

            transport = HTTPTransport(transport, **self._picked("headers", "tls", "max_size"))
        elif isinstance(transport, Sequence):
            transport = await spawn(transport, **options)
        try:
            await self._connect(transport)._drive(self._initializing())
        except BaseException as error:
            if self._connected is None and transport is not self._agent:
                await transport.aclose()
            await self.__aexit__(None, error, None)
            raise
        return self

    async def aclose(self) -> None:
        """End the agent and its terminals. Raise `TimeoutError` if something would not end."""
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if peer := self._connected:
            try:
                if error is None:
                    await peer._drive(self._parting())
            finally:
                if self._terminals:
                    self._terminals.kill()
                try:
                    await peer.__aexit__(None, error, None)
                finally:
                    if self._terminals:
                        with anyio.CancelScope(shield=True):
                            await anyio.to_thread.run_sync(self._terminals.close)

    async def authenticate(self, method_id: str, *, meta: Meta = None) -> None:
        """Use one of `agent.auth_methods`. It may involve the user, so it has no deadline."""
        await self.call(acp.AuthenticateRequest(method_id, meta=meta))

    async def logout(self) -> None:
        await self._peer._drive(self._asking(acp.LogoutRequest()))

    async def new_session(self, cwd: Text = ".", **options: Unpack[SessionOptions]) -> Session:
        """Begin a conversation. Most agents raise `AuthenticationRequired` until logged in."""
        steps = self._opening(acp.NewSessionRequest, None, cwd, options)
        return Session(self, await self._peer._drive(steps))

    async def load_session(
        self, session_id: str, cwd: Text = ".", **options: Unpack[SessionOptions]
    ) -> Session:
        """Reopen a conversation. Its history is then in `take_updates`."""
        steps = self._opening(acp.LoadSessionRequest, session_id, cwd, options)
        return Session(self, await self._peer._drive(steps))

    async def resume_session(
        self, session_id: str, cwd: Text = ".", **options: Unpack[SessionOptions]
    ) -> Session:
        """Reopen a conversation, without its history."""
        steps = self._opening(acp.ResumeSessionRequest, session_id, cwd, options)
        return Session(self, await self._peer._drive(steps))

    async def list_sessions(self, cwd: Text | None = None) -> list[acp.SessionInfo]:
        """Return the sessions of every page, or only those in `cwd`."""
        return await self._peer._drive(self._listing(cwd))

    async def delete_session(self, session_id: str) -> None:
        await self._peer._drive(self._asking(acp.DeleteSessionRequest(session_id)))

    def session(self, session_id: str) -> Session:
        """Return an open session by its id, such as a subagent's."""
        with self._peer._lock:
            return Session(self, self._peer._lines.line(session_id))

    @overload
    async def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    async def call(
        self, method: str, /, params: Any = None, *, timeout: float | None = None
    ) -> Any: ...
    async def call(
        self, request: Any, /, params: Any = None, *, timeout: float | None = None
    ) -> Any:
        """Make any call: an extension's, or a standard one with all its fields."""
        return await self._peer._drive(self._peer._asking_agent(request, params, timeout))

    async def notify(self, notification: Notification | str, /, params: Any = None) -> None:
        """Send any notification."""
        await self._peer._drive(self._peer._notifying(notification, params))

    def subscribe(self, *methods: str, max_items: int = 1024) -> Subscription:
        """Queue these notifications, or all, from now on. Standard ones have typed `params`."""
        return Subscription(self._peer, methods, max_items)

    def _threaded(self, function: Handler) -> Handler:
        limiter = anyio.CapacityLimiter(math.inf)  # Waits for terminals must not use up anyio's.
        return partial(anyio.to_thread.run_sync, function, abandon_on_cancel=True, limiter=limiter)

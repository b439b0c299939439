"""The ACP client, with threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, Self, TypeVar, Unpack, overload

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

    Leaving its `with` block early cancels the turn, as does dropping it.
    """

    _peer: _Peer


class Subscription(BaseSubscription[_Peer]):
    """An iterator over notifications, which ends with the connection.

    Where some were dropped it raises `Overflow`, and can then be read on.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> NotificationReceived:
        while (item := next(self._items, None)) is None:
            if not self._peer._drive(self._filling()):
                raise StopIteration
        return item

    def close(self) -> None:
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

    def prompt(
        self, prompt: acp.Prompt, *, timeout: float | None = None, meta: Meta = None
    ) -> acp.PromptResponse:
        """Run a turn, and return its response. Its updates go to `on_update` or `take_updates`."""
        return self._peer._drive(self._peer._prompting(self._request(prompt, meta), timeout))

    def prompt_text(
        self,
        prompt: acp.Prompt,
        *,
        max_bytes: int = 1024 * 1024,
        timeout: float | None = None,
        meta: Meta = None,
    ) -> acp.PromptText:
        """Run a turn, and collect its text. If it fails, `take_updates` has the text so far."""
        stream = self.stream(prompt, timeout=timeout, meta=meta)
        return self._peer._drive(self._collecting(stream, max_bytes))

    def cancel(self) -> None:
        """Ask the agent to end the turn, and answer its permission requests as cancelled."""
        self._peer._drive(self._peer._notifying(acp.CancelNotification(self.id)))

    def take_updates(self, *, timeout: float | None = 0) -> list[acp.SessionUpdate]:
        """Return the updates that no stream has read, waiting up to `timeout` for one."""
        return self._peer._drive(self._peer._taking(self._line.backlog, timeout))

    def configure(self, settings: acp.SessionSettings) -> None:
        """Apply `settings`, or raise `acp.SettingError` for one that the agent lacks."""
        for request in settings.requests(self._client.agent, self.state):
            self._peer._drive(self._client._asking(request))

    def set_mode(self, mode_id: str) -> None:
        """Choose one of `state.modes`."""
        self._peer._drive(self._client._asking(acp.SetSessionModeRequest(self.id, mode_id)))

    def set_config_option(self, config_id: str, value: str | bool) -> None:
        """Set one of `state.config_options`."""
        request = acp.SetSessionConfigOptionRequest(self.id, config_id, value)
        self._peer._drive(self._client._asking(request))

    def close(self) -> None:
        """Have the agent cancel the session's work, and free it."""
        self._peer._drive(self._client._asking(acp.CloseSessionRequest(self.id)))


class Client(BaseClient[_Peer]):
    """Drives an agent: a command to start, the URL of an emulator, or an open transport.

    `with` starts and initializes it within `startup_timeout`, and ends it within
    `close_timeout`. A handler is `def handler(params, context)`, and runs on a thread of the
    client's. Any thread may use the client.
    """

    _peer_class = _Peer
    _blocking = True

    def __init__(
        self, agent: Sequence[Text] | str | Transport, **options: Unpack[ClientOptions]
    ) -> None:
        super().__init__(agent, **options)

    def open(self) -> Self:
        """Do what entering the block does. Call `close` later."""
        transport, options = self._agent, self._spawn_options()
        if isinstance(transport, str):
            from ._http import HTTPTransport

            transport = HTTPTransport(transport, **self._picked("headers", "tls", "max_size"))
        elif isinstance(transport, Sequence):
            transport = spawn(transport, **options)
        try:
            self._connect(transport)._drive(self._initializing())
        except BaseException as error:
            if self._connected is None and transport is not self._agent:
                transport.close()
            self.__exit__(None, error, None)
            raise
        return self

    def close(self) -> None:
        """End the agent and its terminals. Raise `TimeoutError` if something would not end."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if peer := self._connected:
            try:
                if error is None:
                    peer._drive(self._parting())
            finally:
                if self._terminals:
                    self._terminals.kill()
                try:
                    peer.__exit__(None, error, None)
                finally:
                    if self._terminals:
                        self._terminals.close()

    def authenticate(self, method_id: str, *, meta: Meta = None) -> None:
        """Use one of `agent.auth_methods`. It may involve the user, so it has no deadline."""
        self.call(acp.AuthenticateRequest(method_id, meta=meta))

    def logout(self) -> None:
        self._peer._drive(self._asking(acp.LogoutRequest()))

    def new_session(self, cwd: Text = ".", **options: Unpack[SessionOptions]) -> Session:
        """Begin a conversation. Most agents raise `AuthenticationRequired` until logged in."""
        steps = self._opening(acp.NewSessionRequest, None, cwd, options)
        return Session(self, self._peer._drive(steps))

    def load_session(
        self, session_id: str, cwd: Text = ".", **options: Unpack[SessionOptions]
    ) -> Session:
        """Reopen a conversation. Its history is then in `take_updates`."""
        steps = self._opening(acp.LoadSessionRequest, session_id, cwd, options)
        return Session(self, self._peer._drive(steps))

    def resume_session(
        self, session_id: str, cwd: Text = ".", **options: Unpack[SessionOptions]
    ) -> Session:
        """Reopen a conversation, without its history."""
        steps = self._opening(acp.ResumeSessionRequest, session_id, cwd, options)
        return Session(self, self._peer._drive(steps))

    def list_sessions(self, cwd: Text | None = None) -> list[acp.SessionInfo]:
        """Return the sessions of every page, or only those in `cwd`."""
        return self._peer._drive(self._listing(cwd))

    def delete_session(self, session_id: str) -> None:
        self._peer._drive(self._asking(acp.DeleteSessionRequest(session_id)))

    def session(self, session_id: str) -> Session:
        """Return an open session by its id, such as a subagent's."""
        with self._peer._lock:
            return Session(self, self._peer._lines.line(session_id))

    @overload
    def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    def call(self, method: str, /, params: Any = None, *, timeout: float | None = None) -> Any: ...
    def call(self, request: Any, /, params: Any = None, *, timeout: float | None = None) -> Any:
        """Make any call: an extension's, or a standard one with all its fields."""
        return self._peer._drive(self._peer._asking_agent(request, params, timeout))

    def notify(self, notification: Notification | str, /, params: Any = None) -> None:
        """Send any notification."""
        self._peer._drive(self._peer._notifying(notification, params))

    def subscribe(self, *methods: str, max_items: int = 1024) -> Subscription:
        """Queue these notifications, or all, from now on. Standard ones have typed `params`."""
        return Subscription(self._peer, methods, max_items)

    def _threaded(self, function: Handler) -> Handler:
        return function

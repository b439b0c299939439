"""An ECA client and its `eca server` child, with threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self, TypeVar, overload

from sansio import eca
from sansio.jsonrpc import Notification, Request

from ..._eca import BaseClient, BasePromptStream, Link
from .._process import spawn
from .._turns import TurnPeer, TurnStream

R = TypeVar("R")


class _Link(Link, TurnPeer):
    pass


class PromptStream(BasePromptStream, TurnStream[eca.ContentReceived, eca.TurnResult]):
    """A turn's content, in order; then `result` says how it ended. It starts when entered or read.

    Leaving its `with` block early cancels the turn, as does dropping it.
    """

    _peer: _Link


class Client(BaseClient[PromptStream]):
    """Runs `command`, by default `eca server`, for a `with` block or from `open` to `close`.

    Any thread may use it. `on_update` and `handlers` run on threads of the client's.
    """

    _stream_class = PromptStream

    def open(self) -> Self:
        """Start the server, and initialize it. Entering the client calls this."""
        if self._link and self.closed:
            self._link.close()
        with self._spawning():
            self._child = spawn(self._argv, **self._spawn_options)
        link = self._link = _Link(self._child, self)
        try:
            link._drive(self._initializing())
        except BaseException as error:
            link.__exit__(None, error, None)
            raise
        return self

    def restart(self) -> None:
        """Replace the server, dead or alive. `state` and `chat_id` stay."""
        self.close()
        self.open()

    def close(self) -> None:
        """Cancel the turns, send `shutdown` and `exit`, and end the process."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if link := self._link:
            try:
                link._drive(self._parting(link))
            finally:
                link.__exit__(None, error, None)

    def approve(self, call: eca.ToolCall | eca.ContentReceived, *, always: bool = False) -> bool:
        """Let a call run; with `always`, its like too. False if it was no longer waiting."""
        with self._session() as session:
            return session.decide(call, allow=True, always=always)

    def reject(self, call: eca.ToolCall | eca.ContentReceived) -> bool:
        """Refuse a call. False if it was no longer waiting."""
        with self._session() as session:
            return session.decide(call, allow=False, always=False)

    def cancel(self, *, chat_id: str | None = None) -> None:
        """Ask the server to stop what the chat is doing. Its stream goes on until it has."""
        with self._session() as session:
            session.cancel_chat(chat_id or self.chat_id)

    def select(
        self, *, model: str | None = None, agent: str | None = None, variant: str | None = None
    ) -> None:
        """Choose what later prompts use."""
        with self._session() as session:
            session.select(None, model, agent, variant)

    def query_context(
        self, query: str = "", *, chosen: Sequence[eca.ChatContext] = ()
    ) -> tuple[eca.ChatContext, ...]:
        """The contexts that complete `@query`, but for those already `chosen`."""
        return self.call(eca.QueryContext(query, chat_id=self.chat_id, contexts=chosen)).contexts

    def query_commands(self, query: str = "") -> tuple[eca.Command, ...]:
        """The commands that complete `/query`."""
        return self.call(eca.QueryCommands(query, chat_id=self.chat_id)).commands

    @overload
    def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    def call(self, method: str, /, params: Any = None, *, timeout: float | None = None) -> Any: ...
    def call(self, request: Any, /, params: Any = None, *, timeout: float | None = None) -> Any:
        """Call any method. An `error` inside the result raises `RPCError` too."""
        return self._started._drive(self._asking(request, params, timeout))

    def notify(self, notification: Notification | str, /, params: Any = None) -> None:
        """Send any notification."""
        self._started._drive(self._notifying(notification, params))

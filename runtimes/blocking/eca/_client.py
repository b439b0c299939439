"""An ECA client and its `eca server` child, with threads."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar, overload

from sansio import ProtocolError, eca
from sansio.jsonrpc import Notification, Request, RPCError

from ..._eca import BaseClient, BaseTurn, Link
from ..._peer import timeout_error
from .._peer import Peer
from .._process import spawn

R = TypeVar("R")


class _Link(Link, Peer):
    def wait_until(self, condition: Callable[[], object]) -> None:
        """The caller does not hold the lock."""
        with self._lock:
            stepped_aside = self._step_aside()
        if stepped_aside:
            self._dispatch()
        with self._lock, self.waiting():
            while not condition():
                self._changed.wait(0.5)  # A signal on another thread does not end a wait.

    def exchange(
        self, timeout: float | None, late: Callable[[], Exception], start: Any, *args: Any
    ) -> Any:
        with self.waiting():
            outcomes = self._exchange(timeout, self.begin, start, args)
        if outcomes is None:
            raise late()
        return outcomes.single()


class Turn(BaseTurn):
    """One prompt's content. Iterate over it; leaving its `with` block early stops it.

    The iteration ends by raising if the prompt failed or the server died.
    """

    _link: _Link

    def stop(self) -> None:
        """Ask the server to stop. The iteration goes on until it has. Any thread may call this."""
        self._stop()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> eca.ContentReceived:
        while True:
            with self._link._lock:
                if self._ready():
                    if (update := self._take()) is None:
                        raise StopIteration
                    return update
            self._link.wait_until(self._ready)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._leave()


class Client(BaseClient[Turn]):
    """Runs `command`, by default `eca server`, for a `with` block or from `start` to `close`.

    Any thread may use it. `on_update` and `handlers` run on threads of the client's.
    """

    _turn_class = Turn

    def start(self) -> None:
        """Start the server, and initialize it. Entering the client calls this."""
        if self._link and self.closed:
            self._link.close()
        with self._spawning():
            self._child = spawn(self._argv, **self._spawn_options)
        link = self._link = _Link(self._child, self)
        try:
            start = link.session.initialize
            link.exchange(self._start_timeout, self._slow_start, start, self._initialize)
        except BaseException as error:
            link.__exit__(None, error, None)
            raise

    def restart(self) -> None:
        """Replace the server, dead or alive. `state` and `chat_id` stay."""
        self.close()
        self.start()

    def close(self) -> None:
        """Stop the turns, send `shutdown` and `exit`, and end the process."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if link := self._link:
            try:
                with contextlib.suppress(OSError, RPCError, ProtocolError):
                    link.exchange(self._shutdown_timeout, TimeoutError, link.session.shutdown)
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

    def stop(self, *, chat_id: str | None = None) -> None:
        """Stop whatever the chat is doing."""
        with self._session() as session:
            session.stop_chat(chat_id or self.chat_id)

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
        link = self._started
        late = partial(timeout_error, request, timeout)
        return link.exchange(timeout, late, link.session.call, request, params)

    def notify(self, notification: Notification | str, /, params: Any = None) -> None:
        """Send any notification."""
        with self._started.waiting():
            self._link.notify(notification, params)

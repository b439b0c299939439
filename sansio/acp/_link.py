"""The rules for driving an adapter: what it is asked when, and what its actions amount to."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any, TypeAlias

import attrs

from .._errors import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from .._framing import MAX_SIZE
from ..jsonrpc import ErrorCode, Notification, Request, RPCError
from ._adapter import (
    Action,
    Adapter,
    Answer,
    EndInput,
    ReadFiles,
    Spawn,
    Terminate,
    Timer,
    Withdraw,
    Write,
)
from ._methods import AGENT_METHODS, OPENING
from ._sessions import PromptRequest
from ._updates import SessionUpdate


@attrs.frozen
class Limit:
    """If `request` is still open in `seconds`, end the child, and then `fail` the request."""

    request: Request[Any]
    seconds: float


@attrs.frozen
class Failure:
    """Log that the adapter failed."""

    error: Exception


Order: TypeAlias = (
    Answer
    | Spawn
    | Withdraw
    | Timer
    | ReadFiles
    | Limit
    | Failure
    | Request[Any]
    | Notification
    | SessionUpdate
)
Orders: TypeAlias = Generator[Order, None, None]


class Child:
    """What is to be written to a child, and whether it is to be ended."""

    def __init__(self) -> None:
        self.writes: deque[bytes | None] = deque()  # None ends the input.
        self.unwritten = 0
        self.doomed = False
        self.drained = False  # The host's to set, once it moves no more of the child's bytes.

    def put(self, data: bytes | None) -> None:
        if self.unwritten > MAX_SIZE:
            raise RemoteProtocolError(f"it has left over {MAX_SIZE} bytes of its input unread")
        self.writes.append(data)
        self.unwritten += len(data or b"")

    def take(self) -> bytes | None:
        data = self.writes.popleft()
        self.unwritten -= len(data or b"")
        return data


class Link:
    """One session's adapter, its child's state, and the client's open requests.

    Each event returns orders. Carry out one before taking the next, and throw in what that
    raises. Set `child` for a `Spawn`, and send a request or an update to the client.
    An `Answer` comes once for each request.
    """

    def __init__(self, adapter: Adapter, startup_timeout: float, cancel_timeout: float) -> None:
        self.adapter = adapter
        self.child: Child | None = None
        self._startup_timeout, self._cancel_timeout = startup_timeout, cancel_timeout
        self._cause = "the adapter has started no child"
        self._open: dict[int, Request[Any]] = {}  # By identity.
        self._todo: deque[Callable[[], Iterable[Action]]] = deque()
        self._closing = False

    def receive_request(self, request: Request[Any]) -> Orders:
        adapter = self.adapter
        self._open[id(request)] = request
        if isinstance(request, PromptRequest):
            yield from self.ask(adapter.prompt, request)
            return
        method = request.METHOD
        yield from self.ask(adapter.open if method in OPENING else adapter.receive_request, request)
        # A login waits for a person, and an extension for who knows what.
        if id(request) in self._open and method in AGENT_METHODS and method != "authenticate":
            yield Limit(request, self._startup_timeout)

    def receive_exit(self, cause: ConnectionClosed) -> Orders:
        """What was open fails, unless the adapter answers it or starts another child."""
        doomed = self.child and self.child.doomed
        self.child, self._cause = None, (doomed and self._cause) or str(cause)
        waiting = list(self._open.values())
        yield from self.ask(self.adapter.receive_exit, cause)
        if self.child is None:
            yield from self.fail(self._cause, waiting)

    def cancel(self, request: Request[Any], *, at_once: bool) -> Orders:
        """The adapter has a while to stop a turn, unless `at_once`. Other requests end now."""
        is_turn = isinstance(request, PromptRequest)
        if is_turn:
            yield from self.ask(self.adapter.cancel)
        if at_once or not is_turn:
            error = RPCError(ErrorCode.REQUEST_CANCELLED, "request cancelled")
            yield from self._answer(Answer(request, error))
        elif id(request) in self._open:
            yield Limit(request, self._cancel_timeout)

    def close(self) -> Orders:
        if not self._closing:
            self._closing = True
            yield from self.ask(self.adapter.close)

    def doom(self, reason: str = "") -> None:
        """Have the child ended. Requests then fail with `reason`, or else with how it ended."""
        if self.child:
            self.child.doomed, self._cause = True, reason

    def fail(self, reason: str, only: Iterable[Request[Any]] | None = None) -> Orders:
        for request in list(self._open.values() if only is None else only):
            yield from self._answer(Answer(request, RPCError(ErrorCode.INTERNAL_ERROR, reason)))

    def _answer(self, answer: Answer) -> Orders:
        if self._open.pop(id(answer.request), None) is not None:
            yield answer

    def ask(self, method: Callable[..., Iterable[Action]], *args: Any) -> Orders:
        """Call one of the adapter's methods.

        An answer may start the next turn, whose question waits for this one's actions.
        """
        self._todo.append(partial(method, *args))
        if len(self._todo) > 1:
            return
        while self._todo:
            try:
                for action in self._todo[0]():
                    if isinstance(action, (Write, EndInput)):
                        if self.child is None:
                            yield from self.fail(self._cause)
                        else:
                            self.child.put(getattr(action, "data", None))
                    elif isinstance(action, Answer):
                        yield from self._answer(action)
                    elif isinstance(action, Terminate):
                        self.doom()
                    elif isinstance(action, Spawn) and self.child is not None:
                        raise LocalProtocolError(
                            "Spawn must wait for the last child's receive_exit"
                        )
                    else:
                        yield action
            except Exception as error:
                yield Failure(error)
                self.doom()
                told = isinstance(error, RemoteProtocolError)
                yield from self.fail(
                    f"the child broke its protocol: {error}" if told else "the adapter failed"
                )
            self._todo.popleft()

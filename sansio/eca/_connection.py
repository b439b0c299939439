"""An ECA client from bytes to events."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from .._errors import ConnectionClosed, RemoteProtocolError
from .._framing import MAX_SIZE, Noise
from ..jsonrpc import (
    CallFailed,
    CallSucceeded,
    Connection,
    Dispatcher,
    InvalidMessage,
    Job,
    Notification,
    Request,
    StrayResponse,
)
from ._requests import Initialize, Prompt
from ._session import NOTIFICATIONS, Callback, Session, SessionEvent
from ._state import State
from ._transcript import ToolCall
from ._turn import Timer
from ._updates import ContentReceived

Event: TypeAlias = (
    SessionEvent | CallSucceeded | CallFailed | InvalidMessage | StrayResponse | Noise
)


class _Outbox:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.callbacks: dict[int, Callback] = {}
        self.events: list[Any] = []
        self.timers: list[Timer] = []

    def start_call(self, request: Any, params: Any, callback: Callback) -> int:
        call_id = self.connection.send_request(request, params)
        self.callbacks[call_id] = callback
        return call_id

    def post(self, notification: Notification | str, params: Any = None) -> None:
        self.connection.send_notification(notification, params)

    def emit(self, event: SessionEvent) -> None:
        self.events.append(event)

    def start_timer(self, timer: Timer) -> None:
        self.timers.append(timer)


class ClientConnection:
    """The editor's end of a connection to `eca server`. It keeps `state` up to date.

    Begin with `initialize`, and send `data_to_send()` after every call. A request from the
    server is answered with "method not found", and an unknown notification is ignored.

    Pass `timers=True` if you can run what `take_timers` returns. A prompt is then held until the
    server has its models, and a turn ends even if the server never says that it has.
    """

    def __init__(
        self, *, state: State | None = None, max_size: int = MAX_SIZE, timers: bool = False
    ) -> None:
        self.state = state or State()
        self._connection = Connection("content-length", lenient=True, max_size=max_size)
        self._outbox = _Outbox(self._connection)
        self._session = Session(self._outbox, self.state, timed=timers)
        handlers = dict.fromkeys(NOTIFICATIONS, self._session.receive)
        self._dispatcher = Dispatcher(self._connection, handlers)

    @property
    def starting(self) -> bool:
        """Whether the server has yet to list its models and agents."""
        return bool(self._session._starting)

    def initialize(self, request: Initialize) -> int:
        """Start the handshake, and return its call's id. `initialized` follows by itself."""
        return self._call(self._session.initialize, request)

    def shutdown(self) -> int:
        """Cancel the turns and ask the server to end. `exit` follows the answer by itself."""
        return self._call(self._session.shutdown)

    def send_request(self, request: Request[Any] | str, params: Any = None) -> int:
        """Return the id of a call, which ends in one `CallSucceeded` or `CallFailed`."""
        return self._call(self._session.call, request, params)

    def send_notification(self, notification: Notification | str, params: Any = None) -> None:
        """Queue any notification."""
        self._outbox.post(notification, params)

    def prompt(self, prompt: Prompt) -> int:
        """Return the number of a turn, which ends in one `TurnEnded` or `TurnFailed`.

        `prompt.chat_id` is required. A turn that runs in that chat is cancelled first.
        An agent that the server does not have raises `RPCError`, and nothing is sent.
        """
        return self._session.prompt(prompt)

    def cancel(self, turn: int) -> None:
        """Ask for a turn to end, and reject its waiting calls. See also `take_events`."""
        self._session.cancel(turn)

    def approve(self, call: ToolCall | ContentReceived, *, always: bool = False) -> bool:
        """Let a call run; with `always`, its like too. False if it was no longer waiting."""
        return self._session.decide(call, allow=True, always=always)

    def reject(self, call: ToolCall | ContentReceived) -> bool:
        """Refuse a call. False if it was no longer waiting."""
        return self._session.decide(call, allow=False, always=False)

    def select(
        self,
        *,
        model: str | None = None,
        agent: str | None = None,
        variant: str | None = None,
        chat_id: str | None = None,
    ) -> None:
        """Choose what later prompts use, in one chat or in all."""
        self._session.select(chat_id, model, agent, variant)

    def data_to_send(self) -> bytes:
        """Return all that is queued, as one write."""
        return self._connection.data_to_send()

    def receive_data(self, data: bytes) -> list[Event]:
        """Return the events that `data` completes.

        A framing fault raises `RemoteProtocolError`, whose `completed` has the events before it
        and the failure of every call and turn.
        """
        return self._receive(self._dispatcher.receive_data, data)

    def receive_eof(self, cause: ConnectionClosed | None = None) -> list[Event]:
        """End the server's stream, and fail every call and turn, with `cause` if you know one."""
        return self._receive(self._dispatcher.receive_eof, cause)

    def take_events(self) -> list[Event]:
        """Return the events that needed no input, which would otherwise come with the next.

        There is one kind: the end of a turn that was cancelled before its prompt was sent.
        """
        events, self._outbox.events = self._outbox.events, []
        return events

    def take_timers(self) -> list[Timer]:
        """Return the timers to start now. Ask after every call, as for `data_to_send`."""
        timers, self._outbox.timers = self._outbox.timers, []
        return [timer for timer in timers if timer in self._session.timers]

    def handle_timer(self, timer: Timer) -> list[Event]:
        """Return the events that a timer's end brings. One that no longer matters has none."""
        self._session.expire(timer)
        return self.take_events()

    def _call(self, start: Callable[..., int], *args: Any) -> int:
        def report(result: Any, error: Exception | None) -> None:
            event = CallFailed(call_id, error) if error else CallSucceeded(call_id, result)
            self._outbox.events.append(event)

        call_id = start(*args, report)
        return call_id

    def _receive(self, receive: Callable[[Any], None], argument: Any) -> list[Event]:
        try:
            receive(argument)
        except RemoteProtocolError as error:
            error.completed = self._advance()
            raise
        return self._advance()

    def _advance(self) -> list[Event]:
        while action := self._dispatcher.next_action():
            if isinstance(action, Job):
                action.handler(action.params)
                self._dispatcher.finish(action)
            elif isinstance(action, CallSucceeded):
                self._outbox.callbacks.pop(action.id)(action.result, None)
            elif isinstance(action, CallFailed):
                self._outbox.callbacks.pop(action.id)(None, action.error)
            else:
                self._outbox.events.append(action)
        if self._connection._closed:
            self._session.close(self._connection._closed_error)
        return self.take_events()

"""An ECA client from bytes to events."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from .. import eca, jsonrpc
from .._errors import ConnectionClosed, RemoteProtocolError
from .._framing import MAX_SIZE, Noise
from ..jsonrpc import CallFailed, CallSucceeded, Connection, Notification, Request
from ._session import NOTIFICATIONS, Callback, Session, SessionEvent

Event: TypeAlias = (
    SessionEvent
    | CallSucceeded
    | CallFailed
    | jsonrpc.InvalidMessage
    | jsonrpc.StrayResponse
    | Noise
)


class _Outbox:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.callbacks: dict[int, Callback] = {}
        self.events: list[Any] = []
        self.timers: list[eca.Timer] = []

    def start_call(self, request: Any, params: Any, callback: Callback) -> int:
        call_id = self.connection.send_request(request, params)
        self.callbacks[call_id] = callback
        return call_id

    def post(self, notification: Notification | str, params: Any = None) -> None:
        self.connection.send_notification(notification, params)

    def emit(self, event: SessionEvent) -> None:
        self.events.append(event)

    def start_timer(self, timer: eca.Timer) -> None:
        self.timers.append(timer)


class ClientConnection:
    """The editor's end of a connection to `eca server`, from bytes to events. It does no I/O.

    Begin with `initialize`, and pass all that the server prints to `receive_data`. After every call
    of a method, write `data_to_send()` to the server. A request from the server is answered with
    "method not found", and an unknown notification is ignored.

    Args:
        state: The `State` to keep up to date, which becomes the attribute `state`. The default is a
            new one.
        max_size: The most bytes in a message.
        timers: Pass True if you will run the timers that `take_timers` returns. The first prompt is
            then held until the server has its models, and a turn ends even if the server never says
            that it has.
    """

    def __init__(
        self, *, state: eca.State | None = None, max_size: int = MAX_SIZE, timers: bool = False
    ) -> None:
        self.state = state or eca.State()
        self._connection = Connection("content-length", lenient=True, max_size=max_size)
        self._outbox = _Outbox(self._connection)
        self._session = Session(self._outbox, self.state, timed=timers)
        handlers = dict.fromkeys(NOTIFICATIONS, self._session.receive)
        self._dispatcher = jsonrpc.Dispatcher(self._connection, handlers)

    @property
    def starting(self) -> bool:
        """Whether the server is still loading its models and agents.

        Prompts are held until it has the models.
        """
        return bool(self._session._starting)

    def initialize(self, request: eca.Initialize) -> int:
        """Start the handshake, and return the id of its call.

        The call ends in one `CallSucceeded` or `CallFailed`. The notification `initialized` then
        follows by itself, and you can call `prompt`.
        """
        return self._call(self._session.initialize, request)

    def shutdown(self) -> int:
        """Cancel the turns, ask the server to end, and return the id of that call.

        Once the server has answered, the notification `exit` follows by itself.
        """
        return self._call(self._session.shutdown)

    def send_request(self, request: Request[Any] | str, params: Any = None) -> int:
        """Queue a request, given as a model or as a method's name and `params`, and return its id.

        It ends in one `CallSucceeded` or `CallFailed`. A result that holds an `error` is a failure.
        """
        return self._call(self._session.call, request, params)

    def send_notification(self, notification: Notification | str, params: Any = None) -> None:
        """Queue a notification, given as a model or as a method's name and `params`."""
        self._outbox.post(notification, params)

    def prompt(self, prompt: eca.Prompt) -> int:
        """Begin a turn, and return its number. It ends in one `TurnEnded` or `TurnFailed`.

        A turn that is running in the same chat is cancelled first. This raises `LocalProtocolError`
        if the prompt has no `chat_id`, and `RPCError` if it names an agent that the server does not
        have. Nothing is sent then.
        """
        return self._session.prompt(prompt)

    def cancel(self, turn: int) -> None:
        """Ask the server to stop a turn, and reject the tool calls that wait in it.

        The turn still ends in an event. Call `take_events` next, since a turn whose prompt was not
        yet sent ends at once. Nothing happens if the turn is over.
        """
        self._session.cancel(turn)

    def approve(self, call: eca.ToolCall | eca.ContentReceived, *, always: bool = False) -> bool:
        """Let a tool call run. With `always`, the server allows calls like it until it exits.

        `call` is an update that `needs_approval`, or one of `state.waiting`. This returns False,
        and sends nothing, if the call was no longer waiting.
        """
        return self._session.decide(call, allow=True, always=always)

    def reject(self, call: eca.ToolCall | eca.ContentReceived) -> bool:
        """Refuse a tool call, which usually ends the turn.

        It takes what `approve` takes, and returns False if the call was no longer waiting.
        """
        return self._session.decide(call, allow=False, always=False)

    def select(
        self,
        *,
        model: str | None = None,
        agent: str | None = None,
        variant: str | None = None,
        chat_id: str | None = None,
    ) -> None:
        """Choose the model, agent or variant of later prompts, in the chat `chat_id` or in all.

        This raises `LocalProtocolError` for an agent that the server does not have, and for a
        variant without its model.
        """
        self._session.select(chat_id, model, agent, variant)

    def data_to_send(self) -> bytes:
        """Return all the bytes that are queued for the server, which may be none.

        Write them at once.
        """
        return self._connection.data_to_send()

    def receive_data(self, data: bytes) -> list[Event]:
        """Take bytes from the server's stdout, and return the events that they complete.

        A fault in the framing raises `RemoteProtocolError`. Its `completed` has the events that
        came before the fault, and the failure of every open call and turn.
        """
        return self._receive(self._dispatcher.receive_data, data)

    def receive_eof(self, cause: ConnectionClosed | None = None) -> list[Event]:
        """Say that the server's output has ended.

        This returns the failure of every open call and turn.

        They fail with `cause` if you give one, which can tell how the process exited.
        """
        return self._receive(self._dispatcher.receive_eof, cause)

    def take_events(self) -> list[Event]:
        """Return the events that needed no input. Otherwise the next `receive_data` returns them.

        There is one such event: the end of a turn that was cancelled before its prompt was sent.
        """
        events, self._outbox.events = self._outbox.events, []
        return events

    def take_timers(self) -> list[eca.Timer]:
        """Return the timers that you should start now. With `timers=True`, ask after every call."""
        timers, self._outbox.timers = self._outbox.timers, []
        return [timer for timer in timers if timer in self._session.timers]

    def handle_timer(self, timer: eca.Timer) -> list[Event]:
        """Say that a timer's time has passed, and return the events that follow from that.

        A timer that is no longer needed brings none.
        """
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
            if isinstance(action, jsonrpc.Job):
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

"""What ACP's two connections share: JSON-RPC underneath, and the loop from bytes to events."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeAlias, TypeVar

from .._errors import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from ..jsonrpc import Connection, Dispatcher, Job, Notification, Request, RPCError, ValidationError
from ..jsonrpc._events import NotificationReceived
from ..jsonrpc._jobs import route
from ..jsonrpc._method import Declared
from ..jsonrpc._model import message_reader
from . import _methods as methods

E = TypeVar("E")

Handled: TypeAlias = "Iterable[str | type[Request[Any]] | type[Notification] | Declared]"


class Endpoint(Generic[E]):
    """One end of an ACP conversation.

    A program that does its own I/O uses `receive_data` and `data_to_send`. A runtime drives
    `dispatcher` itself instead, and passes each of its jobs to `route`.
    """

    def __init__(self, handled: Handled, *, framed: bool, lenient: bool, max_size: int) -> None:
        self.jsonrpc = Connection(
            "ndjson" if framed else None,
            cancellation="acp",
            batches=False,
            lenient=lenient,
            max_size=max_size,
        )
        # No handler is ever called through it, so any callable does as the fallback.
        self.dispatcher = Dispatcher(self.jsonrpc, fallback=bool, urgent=["session/cancel"])
        self._models = {name: model for name, (_, model) in (route(each, bool) for each in handled)}
        self._uncharged = 0  # Bytes received since the last message was routed.

    def receive_data(self, data: bytes) -> list[E]:
        """Return the events that `data` completes. Call `data_to_send` afterwards.

        A line over `max_size` ends the conversation, and raises `RemoteProtocolError`. Its
        `completed` has the events before the fault, then a `CallFailed` for each pending call.
        """
        self._uncharged += len(data)
        return self._receive(self.dispatcher.receive_data, data)

    def receive_message(self, message: bytes | str) -> list[E]:
        """Take one whole message, on a connection with `framed=False`, and return its events.

        Call `messages_to_send` afterwards, since the connection may have answered something by
        itself.
        """
        self._uncharged += len(message)
        return self._receive(self.dispatcher.receive_message, message)

    def receive_eof(self, cause: ConnectionClosed | None = None) -> list[E]:
        """Take the end of the peer's stream, and return the last events.

        Each pending call gets a `CallFailed`, whose error is `cause` if you give one.
        """
        return self._receive(self.dispatcher.receive_eof, cause)

    def next_deadline(self) -> float | None:
        """Return the time at which to call `handle_timeout`, or None if no call has a deadline."""
        return self.jsonrpc.next_deadline()

    def handle_timeout(self, now: float) -> list[E]:
        """Give up on the calls whose deadline is not after `now`, and return their events.

        Each is a `CallFailed` with a `TimeoutError`. Call `data_to_send` afterwards, to tell the
        peer.
        """
        return self._receive(self.dispatcher.handle_timeout, now)

    def data_to_send(self) -> bytes:
        """Return all the bytes that are queued for the peer, for you to write out.

        Call it after each `receive_data`, and after you send or answer anything. It returns b"" if
        nothing is queued.
        """
        return self.jsonrpc.data_to_send()

    def messages_to_send(self) -> list[bytes]:
        """Return each message that is queued for the peer, for you to send one by one.

        It takes the place of `data_to_send` on a connection with `framed=False`.
        """
        return self.jsonrpc.messages_to_send()

    def _events_of(self, action: Any) -> Iterable[E]:
        """What one of the dispatcher's actions amounts to, for a program with no runtime."""
        raise NotImplementedError

    def _receive(self, receive: Callable[[Any], None], argument: Any) -> list[E]:
        try:
            receive(argument)
        except RemoteProtocolError as error:
            error.completed = self._events()
            raise
        return self._events()

    def _events(self) -> list[E]:
        events: list[E] = []
        while action := self.dispatcher.next_action():
            events += self._events_of(action)
            if isinstance(action, Job):
                self.dispatcher.release(action)
        return events

    def _read(self, job: Job, model: Any) -> bool:
        """Give a job its typed params. If it does not fit `model`, end it and return False."""
        if job.request is None and isinstance(model, type) and issubclass(model, Request):
            return self._refuse(job, methods.no_such_method(job.method))
        return self.dispatcher.read(job, model)

    def _refuse(self, job: Job, error: Exception) -> bool:
        """End a job that no handler is to see. An unknown notification is ignored."""
        if job.request is None and isinstance(error, RPCError):
            self.dispatcher.finish(job)
        else:
            self.dispatcher.fail(job, error)
        return False

    def _respond(self, job: Job, outcome: Any) -> None:
        if isinstance(outcome, BaseException):
            self.dispatcher.fail(job, outcome)
        else:
            self.dispatcher.finish(job, outcome)


def event_of(job: Job) -> Any:
    """Return what stands for a routed message: its typed params, or else the raw message."""
    if isinstance(job.params, Request | Notification):
        return job.params
    return job.request or NotificationReceived(job.method, job.params)


def typed(message: Any, params: Any, standard: Mapping[str, str]) -> tuple[Any, Any]:
    """Give a standard method that is spelled by its name its model, so that no rule is skipped."""
    if not isinstance(message, str) or message not in standard:
        return message, params
    try:
        return message_reader(methods.model_of(message))(params), None
    except ValidationError as error:
        raise LocalProtocolError(f"invalid params of {message}: {error}") from None

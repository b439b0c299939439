"""Following a task until it settles, through cuts, with every piece of it delivered once.

    first stream --cut--> subscribe again --refused, fruitless or in doubt--> poll
                          (1.0, or 0.3 with event ids)

Servers differ in what a subscription sends: what was missed, what is new, or everything, after
a snapshot or not. So a stream is believed as it stands only if it is the first, or if its ids
count on from the last. One that opens with a snapshot is checked against it (see `Seam`), and
against another at its end. In any doubt the client goes by snapshots, which are always right,
unless the agent speaks in status messages that its snapshots do not keep.
"""

from __future__ import annotations

from collections.abc import Callable

import attrs

from .._errors import ConnectionClosed, RemoteProtocolError
from ..http import Backoff, ConnectError, HTTPError, Reconnect, Response
from ..http.flows import Close, Emit, Flow, Now, Read, Retries, Sleep
from ..sse import Event as Frame
from . import _errors as errors
from ._caller import Caller, Reply, outcome_unknown
from ._card import REST, AgentCard
from ._errors import A2AError
from ._frames import body_of, follows, unterminated
from ._ledger import Ledger, Seam, WholeCharacters, message_of
from ._models import (
    CLOSING_COPY,
    ArtifactUpdate,
    Event,
    Message,
    StatusUpdate,
    Task,
    TaskState,
    TaskStatus,
)
from ._operations import GetTask, SendMessage, SendStreamingMessage, SubscribeToTask
from ._reducer import TaskReducer

_LINGER = 0.5  # How long a server may take to end its stream once the task has settled.
_STEADY = 30.0  # A stream that lived this long was working, even if it had nothing to say.
_EARLIER_MESSAGES = 20  # As much of a continued task's history as is fetched before a message.
_SUBSCRIPTIONS = 3  # Those in a row that may come to nothing before polling takes over.
# Polls to wait for a continued task to stir, when the agent has answered and when it has not.
_PATIENCE = {True: 4, False: 9}
_TRANSIENT = (OSError, errors.ServerError, errors.RateLimitError)
_FINAL = (errors.AuthenticationError, errors.PermissionDeniedError)
_CANNOT_STREAM = (errors.UnsupportedOperationError, errors.MethodNotFoundError)
_SDK_CANNOT_STREAM = "Streaming is not supported by the agent"


class _Doubt(Exception):
    """A subscription might be repeating or skipping content."""


@attrs.frozen(kw_only=True)
class Pacing:
    reconnect: Backoff | None
    on_reconnect: Callable[[Reconnect], object] | None
    poll_interval: float


class Following:
    """One send or subscription. Its flows emit events, and return the last Task or the Message."""

    def __init__(self, caller: Caller, pacing: Pacing, reducer: TaskReducer | None) -> None:
        self._caller = caller
        self._pacing = pacing
        self._reducer = reducer or TaskReducer()
        self._ledger = Ledger(self._reducer)
        self._characters = WholeCharacters()
        self._retries = Retries(pacing.reconnect or Backoff(), on_reconnect=pacing.on_reconnect)
        self._card: AgentCard | None = None
        self._task_id = ""
        self._until_terminal = False
        self._quiet = False  # A plain send emits nothing.
        self._delivered = 0
        self._message: Message | None = None  # The latest event, if that was a Message.
        self._sent: Message | None = None  # The message, until it is in the task's history.
        # Of a message that continues a task:
        self._unacknowledged = ""  # Its id, until the agent shows that it has it.
        self._before: TaskStatus | None = None  # The status that it answers, until that changes.
        # Of streams:
        self._version = ""
        self._last_id = ""
        self._retry: float | None = None
        self._opening = False  # The current one has had no event yet.
        self._seam: Seam | None = None
        self._unverified = False  # One of them may have left something out.

    def send(self, operation: SendMessage) -> Flow[Task | Message]:
        self._quiet = True
        return (yield from self._finish(self._send(operation)))

    def stream(self, operation: SendStreamingMessage) -> Flow[Task | Message]:
        return (yield from self._finish(self._stream(operation)))

    def subscribe(self, task_id: str, until_terminal: bool) -> Flow[Task | Message]:
        self._task_id, self._until_terminal = task_id, until_terminal
        return (yield from self._finish(self._subscribe()))

    def _finish(self, work: Flow[None]) -> Flow[Task | Message]:
        try:
            found = yield from self._caller.discover()
            self._card = found.card
            self._version = self._caller.interfaces(found)[0].protocol_version
            yield from work
        except A2AError as error:
            error.task_id = self._id
            raise
        settled = self._reducer.status.state.settled and self._before is None
        result = (None if settled else self._message) or self._reducer.task
        assert result is not None
        return result

    @property
    def _id(self) -> str:
        return self._reducer.task_id or self._task_id

    @property
    def _settled(self) -> bool:
        state = self._reducer.status.state
        return self._before is None and (state.terminal if self._until_terminal else state.settled)

    def _send(self, operation: SendMessage) -> Flow[None]:
        """Stream where the card allows: that gives the task's id, with which a cut is no loss."""
        yield from self._prepare(operation)
        # Some servers garble an error that opens a stream, and such a message is sure to get one.
        doomed = self._task_id and not self._reducer.status.state.interrupted
        streams = self._card is not None and self._card.capabilities.streaming and not doomed
        if not (streams and (yield from self._streamed(_as(SendStreamingMessage, operation)))):
            yield from self._post(operation)

    def _post(self, operation: SendMessage) -> Flow[None]:
        if reply := (yield from self._deliver(operation)):
            yield from self._answered(reply.result)

    def _deliver(self, operation: SendMessage) -> Flow[Reply | None]:
        """Return the reply to a message, or None if it was lost and the task has been polled."""
        try:
            return (yield from self._open(operation))
        except errors.OutcomeUnknownError as error:
            yield from self._recover(error)
        except errors.ServerError as error:
            if error.status not in (502, 504) or type(error) is not errors.ServerError:
                raise
            yield from self._recover(error)  # A proxy has lost the agent, or its patience.
        return None

    def _answered(self, event: Event) -> Flow[None]:
        self._unacknowledged = ""
        yield from self._emit(self._take(event, missed=True))
        if self._message is None and not self._settled:
            yield Sleep(self._pacing.poll_interval / 8)
            yield from self._poll(answered=True)

    def _stream(self, operation: SendStreamingMessage) -> Flow[None]:
        yield from self._prepare(operation)
        streams = self._card is None or self._card.capabilities.streaming
        if streams and (yield from self._streamed(operation)):
            return
        # An early answer gives the task's id.
        early = attrs.evolve(operation.configuration, return_immediately=True)
        yield from self._post(_as(SendMessage, attrs.evolve(operation, configuration=early)))

    def _streamed(self, operation: SendMessage) -> Flow[bool]:
        """Return False if the agent has no streams after all, and so has done nothing."""
        try:
            yield from self._first_stream(operation)
        except _CANNOT_STREAM as error:
            if not self._unacknowledged:
                raise
            # The agent's own code may have refused the message. It must not get it twice.
            said_so = self._card is None and error.message.startswith(_SDK_CANNOT_STREAM)
            if not said_so and (yield from self._caller.can_stream()):
                raise
            return False
        return True

    def _first_stream(self, operation: SendMessage) -> Flow[None]:
        if (reply := (yield from self._deliver(operation))) is None:
            return
        if not reply.decoder and reply.result is not None:
            return (yield from self._answered(reply.result))
        cut = yield from self._read(reply, first=True)
        if self._settled or (self._message is not None and (yield from self._is_answer(cut))):
            return
        if self._unacknowledged or not self._id:
            yield from self._recover(outcome_unknown(cut or "the stream ended without an event"))
        elif self._before is not None:
            yield from self._poll(answered=cut is None)
        else:
            yield from self._resume(cut or _ended(reply.response))

    def _is_answer(self, cut: OSError | None) -> Flow[bool]:
        """Whether the Message that ended a stream is the answer, as it is unless a task goes on."""
        if not self._reducer.task_id:
            return True
        if cut is not None:
            return False
        message, task = self._message, (yield from self._witness())
        events = [] if task is None else self._take(task, missed=True)
        yield from self._emit(events)
        if not events:
            self._message = message
        return not events

    def _prepare(self, operation: SendMessage) -> Flow[None]:
        """Note what a continued task holds already, to tell this turn from the earlier ones.

        The end of its history is enough, and all of it would make each turn dearer than the last.
        """
        message = operation.message
        length = max(_EARLIER_MESSAGES, operation.configuration.history_length or 0)
        self._task_id, self._unacknowledged = message.task_id, message.message_id
        self._sent = message
        for _ in range(2 if message.task_id else 0):
            try:
                task = yield from self._fetch(length)
                if len(task.history) == length and not self._ledger.start_at(task.history):
                    task = yield from self._fetch()
            except (ConnectError, *_FINAL):
                raise
            except (A2AError, OSError):
                continue  # The message may get through all the same.
            self._ledger.record(task)
            self._before = task.status if task.state.settled else None
            return

    def _recover(self, error: A2AError) -> Flow[None]:
        """After a cut with no word from the agent, only a known task can show what happened."""
        if self._reducer.task_id and self._pacing.reconnect is not None:
            try:
                yield from self._poll(answered=False)
            except A2AError:
                if not self._unacknowledged:
                    raise
        if self._unacknowledged or not self._id:
            raise error

    def _subscribe(self) -> Flow[None]:
        streams = self._card is None or self._card.capabilities.streaming
        if self._card is None or not streams or self._version != "1.0":
            yield from self._emit(self._ledger.catch_up((yield from self._fetch())))
        if streams:
            yield from self._resume(None)
        elif not self._settled:
            yield from self._poll(answered=True)

    def _resume(self, cut: Exception | None) -> Flow[None]:
        fruitless = 0
        while not self._settled:
            if cut is not None:
                yield from self._wait(cut)
            # A subscription in 0.3 has no snapshot, and makes some servers store chunks twice.
            if fruitless >= _SUBSCRIPTIONS or not (self._version == "1.0" or self._last_id):
                return (yield from self._poll(answered=True))
            delivered, began = self._delivered, (yield Now())
            try:
                cut = yield from self._subscription()
            except _Doubt:
                cut, self._last_id, fruitless = None, "", fruitless + 1
                continue
            except (*_FINAL, errors.TaskLostError):
                raise
            except (A2AError, OSError) as error:
                if isinstance(error, ConnectError) and not self._reducer.task_id:
                    raise
                if isinstance(error, _TRANSIENT) and getattr(error, "status", None) != 200:
                    cut, fruitless = error, fruitless + (not isinstance(error, ConnectError))
                else:  # A task that has ended is refused in many ways. Getting it will tell.
                    cut, fruitless = None, _SUBSCRIPTIONS
                continue
            if self._delivered > delivered or (yield Now()) - began >= _STEADY:
                self._retries.progress()
                fruitless = 0
            else:
                fruitless += 1

    def _subscription(self) -> Flow[OSError]:
        reply = yield from self._open(SubscribeToTask(id=self._id))
        task = (yield from self._witness()) if reply.decoder and self._version == "0.3" else None
        # If the task has settled meanwhile, this stream either replays or never says a word.
        late = task is not None and task.state.settled
        cut = yield from self._read(reply, first=False, late=late)
        if late and not self._settled:
            raise _Doubt
        return cut or _ended(reply.response)

    def _poll(self, *, answered: bool) -> Flow[None]:
        """Get the task until it settles, the less often the longer nothing happens."""
        idle = 0
        while True:
            task = yield from self._snapshot()
            if self._unacknowledged in (message.message_id for message in task.history):
                self._unacknowledged = ""
            events = self._take(task, missed=True)
            yield from self._emit(events)
            idle = 0 if events else idle + 1
            if self._settled:
                return
            waiting = self._before is not None or task.state is TaskState.UNSPECIFIED
            if waiting and idle >= _PATIENCE[answered]:
                self._before = None
                return
            yield Sleep(self._pacing.poll_interval * min(1, 2 ** min(idle, 3) / 8))

    def _open(self, operation: SendMessage | SubscribeToTask | GetTask) -> Flow[Reply]:
        if self._id in ("", ".", "..") and self._reducer.task is not None:
            raise errors.InvalidResponseError(f"A task with the id {self._id!r} cannot be followed")
        last_id = self._last_id if isinstance(operation, SubscribeToTask) else ""
        stay = bool(self._reducer.task_id) and not isinstance(operation, SendMessage)
        reply = yield from self._caller.open(operation, last_id=last_id, stay=stay)
        self._version = reply.dialect.version
        return reply

    def _fetch(self, history_length: int | None = None) -> Flow[Task]:
        reply = yield from self._open(GetTask(id=self._id, history_length=history_length))
        return reply.result  # type: ignore[no-any-return]

    def _snapshot(self) -> Flow[Task]:
        while True:
            try:
                task = yield from self._fetch()
            except _TRANSIENT as error:
                if not self._reducer.task_id:
                    raise
                yield from self._wait(error)
            else:
                self._retries.progress()
                return task

    def _witness(self) -> Flow[Task | None]:
        """Return a snapshot to check a stream against, or None if the agent has none to give."""
        try:
            return (yield from self._snapshot())
        except (*_FINAL, errors.TaskLostError):
            raise
        except A2AError:
            return None

    def _wait(self, cause: Exception) -> Flow[None]:
        """Wait for the next try, or give the task up."""
        error = cause
        if isinstance(cause, A2AError):
            error = cause._refusal or ConnectionClosed(cause.message)
        try:
            if self._pacing.reconnect is None:
                raise error
            yield from self._retries.wait(error, retry=self._retry)
        except (OSError, HTTPError) as last:
            if last is not error:
                raise
            why = cause.message if isinstance(cause, A2AError) else last
            raise errors.TaskLostError(f"Contact with task {self._id!r} was lost: {why}") from cause

    def _emit(self, events: list[Event]) -> Flow[None]:
        self._delivered += len(events)
        if self._quiet:
            return
        if CLOSING_COPY in self._reducer:  # The caller gets the message itself.
            events = [e for e in events if not _is_closing_copy(e)]
        if events:
            self._characters.mend(events)
            yield Emit(events)

    def _take(self, event: Event, *, missed: bool = False) -> list[Event]:
        """Return what the event has that is new to the caller."""
        self._message = event if isinstance(event, Message) else None
        if not isinstance(event, Task):
            if isinstance(event, StatusUpdate):
                self._before = None
                self._note_sent(event)
            return [self._ledger.record(event)]
        if self._task_id and event.id != self._task_id and not missed:
            # The agent has opened another task in place of the one that was continued.
            self._task_id, self._before = "", None
            self._ledger = Ledger(self._reducer)
            return [self._ledger.record(event)]
        if self._before is not None and event.status != self._before:
            self._before, self._unacknowledged = None, ""
        return self._ledger.catch_up(event, missed=missed)

    def _note_sent(self, update: StatusUpdate) -> None:
        """Put the message in the task's history, where a stream has no snapshot that holds it."""
        sent, self._sent = self._sent, None
        if sent is None:
            return
        if (task := self._reducer.task) is None:
            task = Task(id=update.task_id, context_id=update.context_id, status=TaskStatus())
            self._reducer.apply(attrs.evolve(task, history=(sent,)))
        elif task.id == sent.task_id and sent.message_id not in (
            m.message_id for m in task.history
        ):
            self._reducer.apply(sent)

    def _read(self, reply: Reply, *, first: bool, late: bool = False) -> Flow[OSError | None]:
        """Deliver a stream's events until it ends. Return the error that cut it, if one did."""
        if reply.decoder is None:
            if isinstance(reply.result, Task):
                yield from self._emit(self._take(reply.result, missed=True))
            return None
        decoder = reply.decoder(max_size=self._caller.max_size)
        whole = [b"", reply.response.body] if reply.whole else []
        self._opening, self._seam = True, None
        while True:
            try:
                timeout = _LINGER if late or self._settled else None
                data = whole.pop() if whole else (yield Read(reply.response, timeout))
            except (OSError, RemoteProtocolError) as error:
                return error if isinstance(error, OSError) else ConnectionClosed(str(error))
            fault: Exception | None = None
            try:
                frames = decoder.receive_data(data) if data else unterminated(decoder)
            except RemoteProtocolError as error:
                frames, fault = error.completed, error
            out: list[Event] = []
            try:
                yield from self._receive(frames, reply, first, out)
            except (A2AError, OSError, _Doubt) as error:
                fault = error
            if frames or (data and decoder.last_event_id):
                mark = decoder.last_event_id if data and not fault else ""
                usable = mark.isprintable() and (self._seam is None or self._seam.precedes(mark))
                self._last_id = mark if usable else ""
            if data and decoder.retry is not None:
                self._retry = min(decoder.retry, 86_400_000) / 1000
            yield from self._emit(out)
            if fault is not None or not data or (self._settled and not out):
                yield Close(reply.response)
                if fault is not None and not self._settled:
                    raise fault
                return None

    def _receive(
        self, frames: list[Frame], reply: Reply, first: bool, out: list[Event]
    ) -> Flow[None]:
        """Add to `out` what these frames have that is new."""
        dialect = reply.dialect
        old_rest = (dialect.version, dialect.binding) == ("0.3", REST)
        for frame in frames:
            try:
                body = body_of(frame, dialect)
                if old_rest:
                    dialect = yield from self._caller.with_files(dialect, reply.to, body)
                event = None if body is None else dialect.decode_event(body)
            except A2AError as error:
                raise self._caller.link.annotate(error, reply.response) from None
            if event is None:
                continue
            if self._opening:
                self._opening = False
                if first:
                    self._open_first(event)
                elif not (yield from self._open_again(event, frame.id, out)):
                    continue
            if self._seam is not None and self._reducer.status.state.terminal:
                return  # The snapshot had it all, and this is a replay.
            if type(event) is ArtifactUpdate:
                if self._seam is not None and not self._seam.fits(event):
                    raise _Doubt
                self._message = None
                self._ledger.record_chunk(event, out)
            elif first:
                out += self._take(event)
            else:
                yield from self._take_resumed(event, out)

    def _open_first(self, event: Event) -> None:
        self._unacknowledged = ""
        unknown = self._task_id and not self._reducer.task_id
        if unknown and isinstance(event, Task) and event.state.interrupted:
            self._before = event.status  # Some servers open with the task as it was.

    def _open_again(self, event: Event, event_id: str, out: list[Event]) -> Flow[bool]:
        """Judge a subscription by its first event. Return whether that is still to be taken."""
        if isinstance(event, Task):
            self._unverified, self._seam = True, Seam(self._ledger, event, event_id)
            stale = self._ledger.is_ahead_of(event)
            out += self._take(event, missed=True)
            if stale:
                raise _Doubt
            return False
        # There is no telling a replay from a stream that has skipped what was missed.
        if follows(event_id, self._last_id) or not (task := (yield from self._witness())):
            return True
        if self._ledger.is_only_in_stream(event, task):
            self._unverified = True
            return True
        out += self._take(task, missed=True)
        raise _Doubt

    def _take_resumed(self, event: Event, out: list[Event]) -> Flow[None]:
        message = message_of(event)
        repeated = self._seam is not None and message is not None and self._seam.repeats(message)
        if isinstance(event, StatusUpdate):
            if event.status == self._reducer.status or (repeated and not event.state.settled):
                return
            if event.state.settled and self._unverified and (task := (yield from self._witness())):
                # The stream may have left something out, and its last word must come last.
                if task.status == event.status or (
                    task.state.terminal and task.state is event.state
                ):
                    out += self._ledger.catch_up_before(event, task) + self._take(event)
                    raise _Doubt  # Whatever else it sends is in that snapshot.
                if event.state.interrupted:  # Someone has answered, or the store lags.
                    out += self._take(task, missed=True)
                    raise _Doubt
        elif repeated:
            return
        out += self._take(event, missed=True)


def _is_closing_copy(event: Event) -> bool:
    return type(event) is ArtifactUpdate and event.artifact.artifact_id == CLOSING_COPY


def _as(kind: type[SendMessage], send: SendMessage) -> SendMessage:
    return kind(message=send.message, configuration=send.configuration, metadata=send.metadata)


def _ended(response: Response) -> ConnectionClosed:
    return ConnectionClosed(f"the stream of {response.request} ended before the task did")

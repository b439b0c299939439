"""Following a task until it settles, through cuts, with every piece of it delivered once.

    first stream --cut--> subscribe again --refused, fruitless or in doubt--> poll
                          (1.0, or 0.3 with event ids)

A cut is a stream that breaks or ends too early, and a snapshot is the whole task at one moment.
Servers differ in what a subscription sends: what was missed, what is new, or everything, after a
snapshot or not. So a stream is believed as it stands only if it is the first, or if its ids count
on from the last. One that opens with a snapshot is checked against it (see `Seam`), and against
another at its end. In any doubt the client uses snapshots alone, which are always right, unless
the agent speaks in status messages that its snapshots do not keep.
"""

from __future__ import annotations

from .._errors import ConnectionClosed
from ..http import Backoff, ConnectError, HTTPError
from ..http.flows import Close, Emit, Flow, Now, Retries, Sleep
from ..sse import Event as Frame
from . import _errors as errors
from ._caller import OLD_REST, AgentCaller, AgentReply
from ._errors import A2AError
from ._frames import body_of
from ._ledger import message_of
from ._models import ArtifactUpdate, Event, Message, StatusUpdate, Task, TaskState
from ._operations import GetTask, Operation, SendMessage, SubscribeToTask
from ._seam import Seam, follows
from ._turn import TaskTurn

_LINGER = 0.5  # How long a server may take to end its stream once the task has settled.
_STEADY = 30.0  # A stream that lived this long was working, even if it had nothing to say.
_SUBSCRIPTIONS = 3  # How many in a row may bring nothing before polling takes over.
_TRANSIENT = (OSError, errors.ServerError, errors.RateLimitError)
FINAL = (errors.AuthenticationError, errors.PermissionDeniedError, errors.TaskLostError)


class _Doubt(Exception):
    """A subscription might be repeating or skipping content."""


class Following:
    """The flows that bring a `TaskTurn` to its end. They emit its events, unless it is `quiet`."""

    def __init__(self, caller: AgentCaller, turn: TaskTurn, *, quiet: bool = False) -> None:
        self.caller, self.turn, self.quiet = caller, turn, quiet
        self._settings = settings = caller.settings
        self._retries = Retries(settings.reconnect or Backoff(), on_reconnect=settings.on_reconnect)
        self.streams: bool | None = None  # What the card says, or None without a card.
        self._delivered = 0
        self._version = self._last_id = ""
        self._retry: float | None = None  # The server's last `retry:`, in seconds.
        self._opening = False  # The current stream has had no event yet.
        self._seam: Seam | None = None
        self._unverified = False  # One of the streams may have left something out.

    def run(self, work: Flow[None]) -> Flow[Task | Message]:
        try:
            found = yield from self.caller.discovery.find()
            self.streams = found.card.capabilities.streaming if found.card else None
            self._version = self.caller.discovery.interfaces(found)[0].protocol_version
            yield from work
        except A2AError as error:
            error.task_id = self.turn.task_id
            raise
        return self.turn.result

    def subscribe(self) -> Flow[None]:
        if not self.streams or self._version != "1.0":  # No stream is sure to open with the task.
            yield from self.emit(self.turn.take((yield from self.fetch())))
        if self.streams is not False:
            yield from self.resume(None)
        elif not self.turn.settled:
            yield from self.poll()

    def resume(self, cut: Exception | None) -> Flow[None]:
        fruitless = 0
        while not self.turn.settled:
            if cut is not None:
                yield from self._wait(cut)
            # A subscription in 0.3 has no snapshot, and makes some servers store chunks twice.
            if fruitless >= _SUBSCRIPTIONS or not (self._version == "1.0" or self._last_id):
                return (yield from self.poll())
            delivered, began = self._delivered, (yield Now())
            try:
                cut = yield from self._subscription()
            except _Doubt:
                cut, self._last_id, fruitless = None, "", fruitless + 1
            except FINAL:
                raise
            except (A2AError, OSError) as error:
                if isinstance(error, ConnectError) and not self.turn.reducer.task_id:
                    raise
                if isinstance(error, _TRANSIENT) and getattr(error, "status", None) != 200:
                    cut, fruitless = error, fruitless + (not isinstance(error, ConnectError))
                else:  # A task that has ended is refused in many ways. Getting it will tell.
                    cut, fruitless = None, _SUBSCRIPTIONS
            else:
                fruitless += 1
                if self._delivered > delivered or (yield Now()) - began >= _STEADY:
                    self._retries.progress()
                    fruitless = 0

    def _subscription(self) -> Flow[OSError]:
        reply = yield from self.open(SubscribeToTask(id=self.turn.task_id), self._last_id)
        task = (yield from self.witness()) if reply.frames and self._version == "0.3" else None
        # If the task has settled meanwhile, this stream either replays or never says a word.
        late = task is not None and task.state.settled
        cut = yield from self.read(reply, first=False, late=late)
        if late and not self.turn.settled:
            raise _Doubt
        return cut or ended(reply)

    def poll(self, patience: int = 4) -> Flow[None]:
        """Get the task until it settles, the less often the longer nothing happens.

        A continued task that does not stir in `patience` polls is returned as it is.
        """
        turn, idle = self.turn, 0
        while True:
            task = yield from self._snapshot()
            if turn.unacknowledged in (message.message_id for message in task.history):
                turn.unacknowledged = ""
            yield from self.emit(events := turn.take(task))
            idle = 0 if events else idle + 1
            waiting = turn.before is not None or task.state is TaskState.UNSPECIFIED
            if turn.settled or (waiting and idle >= patience):
                turn.before = None
                return
            yield Sleep(self._settings.poll_interval * 2 ** min(idle, 3) / 8)

    def open(self, operation: Operation, last_id: str = "") -> Flow[AgentReply]:
        task_id, reducer = self.turn.task_id, self.turn.reducer
        if task_id in ("", ".", "..") and reducer.task is not None:
            raise errors.InvalidResponseError(f"A task with the id {task_id!r} cannot be followed")
        stay = bool(reducer.task_id) and not isinstance(operation, SendMessage)
        reply = yield from self.caller.open(operation, last_id=last_id, stay=stay)
        self._version = reply.dialect.version
        return reply

    def fetch(self, history_length: int | None = None) -> Flow[Task]:
        operation = GetTask(id=self.turn.task_id, history_length=history_length)
        return (yield from self.open(operation)).result  # type: ignore[no-any-return]

    def _snapshot(self) -> Flow[Task]:
        while True:
            try:
                task = yield from self.fetch()
                self._retries.progress()
                return task
            except _TRANSIENT as error:
                if not self.turn.reducer.task_id:
                    raise
                yield from self._wait(error)

    def witness(self) -> Flow[Task | None]:
        """Return a snapshot to check a stream against, or None if the agent has none to give."""
        try:
            return (yield from self._snapshot())
        except FINAL:
            raise
        except A2AError:
            return None

    def _wait(self, cause: Exception) -> Flow[None]:
        """Wait for the next try, or give the task up."""
        error = cause
        if isinstance(cause, A2AError):
            error = cause._refusal or ConnectionClosed(cause.message)
        try:
            if self._settings.reconnect is None:
                raise error
            yield from self._retries.wait(error, retry=self._retry)
        except (OSError, HTTPError) as last:
            if last is not error:
                raise
            why = cause.message if isinstance(cause, A2AError) else last
            message = f"Contact with task {self.turn.task_id!r} was lost: {why}"
            raise errors.TaskLostError(message) from cause

    def emit(self, events: list[Event]) -> Flow[None]:
        self._delivered += len(events)
        if not self.quiet and (events := self.turn.shown(events)):
            yield Emit(events)

    def read(self, reply: AgentReply, *, first: bool, late: bool = False) -> Flow[OSError | None]:
        """Deliver a stream's events until it ends. Return the error that cut it, if one did."""
        if (stream := reply.frames) is None:
            if isinstance(reply.result, Task):
                yield from self.emit(self.turn.take(reply.result))
            return None
        self._opening, self._seam = True, None
        while True:
            try:
                frames = yield from stream.read(_LINGER if late or self.turn.settled else None)
            except OSError as cut:
                return cut
            out: list[Event] = []
            try:
                yield from self._receive(frames, reply, first, out)
            except (A2AError, OSError, _Doubt) as error:
                stream.fault = error
            over, decoder = stream.ended or stream.fault, stream.decoder
            if frames or (decoder.last_event_id and not stream.ended):
                mark = "" if over else decoder.last_event_id
                usable = mark.isprintable() and (self._seam is None or self._seam.precedes(mark))
                self._last_id = mark if usable else ""
            if decoder.retry is not None and not stream.ended:
                self._retry = min(decoder.retry, 86_400_000) / 1000
            yield from self.emit(out)
            if over or (self.turn.settled and not out):
                yield Close(reply.response)
                if stream.fault is not None and not self.turn.settled:
                    raise stream.fault
                return None

    def _receive(
        self, frames: list[Frame], reply: AgentReply, first: bool, out: list[Event]
    ) -> Flow[None]:
        """Add to `out` what these frames have that is new."""
        turn, dialect, old_rest = self.turn, reply.dialect, reply.dialect == OLD_REST
        for frame in frames:
            try:
                body = body_of(frame, dialect)
                if old_rest:
                    dialect = yield from self.caller.with_files(dialect, reply.to, body)
                if (event := dialect.decode_event(body)) is None:
                    continue
            except A2AError as error:
                raise self.caller.link.annotate(error, reply.response) from None
            if self._opening:
                self._opening = False
                if first:
                    turn.acknowledge(event)
                elif not (yield from self._open_again(event, frame.id, out)):
                    continue
            if self._seam is not None and turn.reducer.status.state.terminal:
                return  # The snapshot had it all, and this is a replay.
            if type(event) is ArtifactUpdate:
                if self._seam is not None and not self._seam.fits(event):
                    raise _Doubt
                turn.message = None
                turn.ledger.record_chunk(event, out)
            elif first:
                out += turn.take(event, missed=False)
            else:
                yield from self._take_resumed(event, out)

    def _open_again(self, event: Event, event_id: str, out: list[Event]) -> Flow[bool]:
        """Judge a subscription by its first event. Return whether that is still to be taken."""
        ledger = self.turn.ledger
        if isinstance(event, Task):
            self._unverified, self._seam = True, Seam(ledger, event, event_id)
            stale = ledger.is_ahead_of(event)
            out += self.turn.take(event)
            if stale:
                raise _Doubt
            return False
        # Without ids that count on, a replay looks the same as a stream that has skipped events.
        if follows(event_id, self._last_id) or not (task := (yield from self.witness())):
            return True
        if ledger.is_only_in_stream(event, task):
            self._unverified = True
            return True
        out += self.turn.take(task)
        raise _Doubt

    def _take_resumed(self, event: Event, out: list[Event]) -> Flow[None]:
        turn, message = self.turn, message_of(event)
        repeated = self._seam is not None and message is not None and self._seam.repeats(message)
        if isinstance(event, StatusUpdate):
            if event.status == turn.reducer.status or (repeated and not event.state.settled):
                return
            if event.state.settled and self._unverified and (task := (yield from self.witness())):
                # The stream may have left something out, and its last word must come last.
                same_end = task.state.terminal and task.state is event.state
                if same_end or task.status == event.status:
                    out += turn.ledger.catch_up_before(event, task) + turn.take(event)
                    raise _Doubt  # Whatever else it sends is in that snapshot.
                if event.state.interrupted:  # Someone has answered, or the store lags.
                    out += turn.take(task)
                    raise _Doubt
        elif repeated:
            return
        out += turn.take(event)


def ended(reply: AgentReply) -> ConnectionClosed:
    return ConnectionClosed(f"the stream of {reply.response.request} ended before the task did")

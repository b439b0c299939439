"""One call of a handler: the life cycle of a task, from a message to the next settled state.

    (no task) --reply--> a Message
        |
        v first event
    submitted --> working --> completed | failed | rejected | canceled
                   ^   |
            answer |   v ask
              input-required | auth-required --> canceled

A run turns the handler's calls into entries, which wait in `pending` until the engine stores them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import attrs

from ... import _json
from ..._errors import LocalProtocolError
from ...jsonrpc import ABSENT, ValidationError
from .._errors import A2AError, is_refusal
from .._models import (
    Artifact,
    ArtifactUpdate,
    Message,
    Metadata,
    Part,
    Role,
    StatusUpdate,
    Task,
    TaskState,
    TaskStatus,
    as_parts,
)
from .._operations import SendMessage
from .._reducer import TaskReducer
from ._auth import Identity
from ._effects import Host, Wait, Work
from ._feed import Feed, encode
from .storage import Entry, Webhook, Write

if TYPE_CHECKING:
    from ._engine import Engine

Content: TypeAlias = str | Part | Iterable[str | Part]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BACKLOG = 128 * 1024  # Bytes that may wait for the store before the handler does.
_MAX_DEPTH = _json.MAX_DEPTH - 16  # What is stored must still fit in a task, a page and a reply.
_CRASHED = "The agent failed with an internal error."


class TaskStopped(BaseException):
    """Unwinds a handler whose work is over: it has given its last word, or the task was canceled.

    Like a cancellation it is no `Exception`, and a handler should let it through.
    """


def microseconds(time: datetime) -> int:
    return (time - EPOCH) // timedelta(microseconds=1)


def check_depth(value: Any) -> None:
    """Raise JSONError for a value that could be stored, but not shown inside a task."""
    _json._check(value, _MAX_DEPTH, _MAX_DEPTH)


def _parts(content: Content) -> tuple[Part, ...]:
    if type(content) is str:
        return (Part(text=content),)
    parts = as_parts(content)
    if not parts:
        raise LocalProtocolError("content needs at least one part")
    for part in parts:
        if (part.text, part.raw, part.url).count(None) + (part.data is ABSENT) != 3:
            raise LocalProtocolError("a Part has exactly one of text, raw, url and data")
    return parts


def _checked(event: Any) -> bytes:
    """Encode an event that holds a handler's own values, which must be readable again."""
    data = event.to_json()
    try:
        check_depth(data)
        type(event).from_json(data)
        return encode(event)
    except (ValueError, ValidationError) as error:
        raise LocalProtocolError(f"this cannot be sent: {error}") from error


def text_chunk(
    task_id: str, context_id: str, artifact_id: str, text: str, append: bool, last: bool
) -> bytes:
    """Encode the commonest event as `encode` would, in a third of the time."""
    artifact = {"artifactId": artifact_id, "parts": [{"text": text}]}
    update: dict[str, Any] = {"taskId": task_id, "contextId": context_id, "artifact": artifact}
    if append:
        update["append"] = True
    if last:
        update["lastChunk"] = True
    return _json.dumps({"artifactUpdate": update})


def status_event(
    host: Host,
    task_id: str,
    context_id: str,
    state: TaskState,
    content: Content | None = None,
    metadata: Metadata = None,
) -> tuple[Entry, int]:
    """Return the entry for a new status, and its time."""
    message = None
    if content is not None:
        message = Message(
            message_id=host.new_id(),
            context_id=context_id,
            task_id=task_id,
            role=Role.AGENT,
            parts=_parts(content),
        )
    time = datetime.fromtimestamp(host.wall_time(), UTC)
    status = TaskStatus(state=state, message=message, timestamp=time)
    event = StatusUpdate(task_id=task_id, context_id=context_id, status=status, metadata=metadata)
    plain = metadata is None and (content is None or type(content) is str)
    return Entry(encode(event) if plain else _checked(event), state), microseconds(time)


class Run:
    def __init__(
        self,
        engine: Engine,
        feed: Feed,
        request: SendMessage,
        caller: Identity,
        extensions: tuple[str, ...],
        earlier: tuple[Task, int] | None = None,
    ) -> None:
        """`earlier` is a snapshot of the task that the message answers."""
        host = engine.host
        self._engine, self.feed = engine, feed
        self.request, self.caller, self.extensions = request, caller, extensions
        self.resumed = earlier is not None
        context_id = earlier[0].context_id if earlier else request.message.context_id
        self.context_id = context_id or host.new_id()
        self.message = attrs.evolve(request.message, task_id=feed.id, context_id=self.context_id)
        time = datetime.fromtimestamp(host.wall_time(), UTC)
        self._state = TaskState.WORKING if earlier else TaskState.SUBMITTED
        self._updated = microseconds(time)
        status = TaskStatus(state=self._state, timestamp=time)
        if earlier:
            update = StatusUpdate(task_id=feed.id, context_id=self.context_id, status=status)
            reducer = TaskReducer(earlier[0])
            reducer.apply(self.message)
            reducer.apply(update)
            assert reducer.task is not None
            self.task = reducer.task
            self._first = Entry(encode(update), self._state, _json.dumps(self.message.to_json()))
        else:
            self.task = Task(
                id=feed.id, context_id=self.context_id, status=status, history=(self.message,)
            )
            self._first = Entry(encode(self.task), self._state)
        self.stored = earlier[1] if earlier else 0
        """The number of the last entry that this run knows to be in the store."""
        self.opening = self.stored + 1
        """The number of the entry that `task` shows."""
        self.message_key = ""
        self.webhook: Webhook | None = None

        self.begun = False
        """There is a task, so the outcome can no longer be a bare Message."""
        self.started = False
        """The handler has been called."""
        self.over = False
        """The handler has no more to say."""
        self.cancelled = False
        """It was not the handler that ended the run."""
        self.done = False
        """Nothing more will be stored."""
        self.reply: Message | None = None
        self.error: A2AError | None = None
        """Why there is neither a task nor a reply."""
        self._on_cancel: list[Callable[[], object]] = []
        self.pending: list[Entry] = []
        self.congested = False
        self._backlog = 0
        self._size = feed.folded_size
        self._artifacts = {artifact.artifact_id for artifact in self.task.artifacts}
        self._current_artifact = ""

    @property
    def accepted(self) -> bool:
        """The message is in the store."""
        return self.stored >= self.opening

    def begin(self) -> None:
        if not self.begun:
            self.begun = True
            self._add(self._first)

    def check(self) -> None:
        if self.over:
            raise TaskStopped

    def status(self, state: TaskState, content: Content | None, metadata: Metadata = None) -> None:
        self.check()
        host = self._engine.host
        entry, time = status_event(host, self.feed.id, self.context_id, state, content, metadata)
        self._admit(entry)
        self._set(entry, time)

    def end(self, state: TaskState, content: Content | None, metadata: Metadata) -> NoReturn:
        self.status(state, content, metadata)
        raise TaskStopped

    def chunk(
        self,
        content: Content,
        artifact_id: str | None,
        name: str,
        description: str,
        metadata: Metadata,
        whole: bool,
        last: bool,
    ) -> str:
        """Add to an artifact or, if `whole`, give it all. Return its id."""
        self.check()
        current = artifact_id is None and not whole
        id = artifact_id or (current and self._current_artifact) or self._engine.host.new_id()
        append = not whole and id in self._artifacts
        if type(content) is str and type(id) is str and not (name or description or metadata):
            data = text_chunk(self.feed.id, self.context_id, id, content, append, last)
        else:
            artifact = Artifact(
                artifact_id=id,
                name=name,
                description=description,
                parts=_parts(content),
                metadata=metadata,
            )
            event = ArtifactUpdate(
                task_id=self.feed.id,
                context_id=self.context_id,
                artifact=artifact,
                append=append,
                last_chunk=bool(last),
            )
            data = _checked(event)
        entry = Entry(data)
        if self._state is TaskState.SUBMITTED:
            self.status(TaskState.WORKING, None)
        self._admit(entry)
        self._add(entry)
        self._artifacts.add(id)
        if current:
            self._current_artifact = "" if last else id
        return id

    def answer(self, content: Content, metadata: Metadata = None) -> None:
        """End with a bare Message or, if there is a task, complete it with that message."""
        if self.begun:
            self.status(TaskState.COMPLETED, content, metadata)
            return
        self.check()
        reply = Message(
            message_id=self._engine.host.new_id(),
            context_id=self.context_id,
            role=Role.AGENT,
            parts=_parts(content),
            metadata=metadata,
        )
        _checked(reply)
        self.reply = reply
        self._engine.retire(self)

    def drain(self) -> Work[None]:
        """Hold the handler back while the store is behind."""
        while self.congested and not self.over:
            yield Wait(self.feed.signal)

    def sleep(self, seconds: float) -> Work[None]:
        host = self._engine.host
        deadline = host.monotonic() + seconds
        while not self.over and (left := deadline - host.monotonic()) > 0:
            yield Wait(self.feed.signal, min(left, 86_400))

    def returned(self, value: Any) -> None:
        self._on_cancel.clear()
        if self.over:
            return
        try:
            if value is None:
                self.status(TaskState.COMPLETED, None)
            else:
                self.answer(value)
        except TaskStopped:
            pass
        except Exception as error:
            self.raised(error)

    def raised(self, error: BaseException) -> None:
        self._on_cancel.clear()
        rest: BaseException | None = error
        if self.over:
            _, rest = BaseExceptionGroup("", [error]).split(TaskStopped)
        if rest is None:
            return
        refusal = error if is_refusal(error) else None
        if refusal is None or self.over:
            self._engine.host.report(f"the handler of task {self.feed.id} failed", error)
        if self.over:
            return
        if refusal is not None and not self.begun:
            self.error = refusal
            self._engine.retire(self)
        else:
            self._fail(str(refusal.message) if refusal else _CRASHED)

    def abort(self, reason: str) -> None:
        """Fail the task, and stop its handler."""
        if not self.over:
            self._fail(reason)
            self.cancel()

    def cancel(self) -> None:
        self.over = self.cancelled = True
        self.feed.signal.notify_all()
        while self._on_cancel:
            self._on_cancel.pop(0)()

    def when_cancelled(self, callback: Callable[[], object]) -> None:
        if self.cancelled:
            callback()
        else:
            self._on_cancel.append(callback)

    def take(self, worker: str) -> Write:
        """Return the pending entries as the next write. Call it when the one before is stored."""
        entries, self.pending, self._backlog = self.pending, [], 0
        if self.congested:
            self.congested = False
            self.feed.signal.notify_all()
        if self.accepted:
            return Write(self.feed.id, self.stored, entries, self._updated, worker)
        extras = (self.caller.name, self.context_id, self.message_key, self.webhook)
        return Write(self.feed.id, self.stored, entries, self._updated, worker, *extras)

    def _fail(self, reason: str) -> None:
        host = self._engine.host
        self._set(*status_event(host, self.feed.id, self.context_id, TaskState.FAILED, reason))

    def _admit(self, entry: Entry) -> None:
        self.begin()
        if self._size + len(entry.data) > (limit := self._engine.limits.max_task_size):
            self.abort(f"The task is over the limit of {limit} bytes (max_task_size).")
            raise TaskStopped

    def _set(self, entry: Entry, time: int) -> None:
        assert entry.state is not None
        self.begin()
        self._state, self._updated, self.over = entry.state, time, entry.state.settled
        self._add(entry)

    def _add(self, entry: Entry) -> None:
        if not self.pending:
            self._engine.schedule(self)
        self.pending.append(entry)
        size = len(entry.data) + len(entry.message or b"")
        self._size += size
        self._backlog += size
        self.congested = self._backlog > _BACKLOG

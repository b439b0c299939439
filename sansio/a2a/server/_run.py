"""One holder's time with a task: a call of the handler, or a `take` from elsewhere.

    (no task) --reply--> a Message
        |
        v first event
    submitted --> working --> completed | failed | rejected | canceled
                   ^   |
            answer |   v ask
              input-required | auth-required --> canceled

A run turns its holder's calls into entries, which wait in `pending` until the writer stores them.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NoReturn

import attrs

from ... import _json
from .._errors import A2AError, is_refusal
from .._models import (
    CLOSING_COPY,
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
    lines_of,
)
from .._operations import SendMessage
from .._reducer import TaskReducer
from ._caller import Caller, away_worker
from ._drafts import ArtifactId, Draft
from ._effects import Wait, Work
from ._errors import TaskStopped
from ._events import Content, checked, encode, microseconds, parts_of, status_event, text_chunk
from ._feed import Feed, Fold
from .storage import Entry, Webhook, Write

if TYPE_CHECKING:
    from ._engine import Engine

_BACKLOG = 128 * 1024  # Bytes that may wait for the store before the handler does.
_CRASHED = "The agent failed with an internal error."


def deadline_in(engine: Engine, seconds: float) -> int:
    if not 0 < seconds <= 1e9:
        raise ValueError(f"timeout is a number of seconds above 0, and finite, not {seconds!r}")
    return round((engine.host.wall_time() + seconds) * 1e6)


class Run:
    def __init__(self, engine: Engine, feed: Feed, request: SendMessage, caller: Caller) -> None:
        """Make the run of a new task. For a task that exists, call `resume` or `adopt` next."""
        self.engine, self.feed = engine, feed
        self.request, self.caller = request, caller
        self.context_id = request.message.context_id or engine.host.new_id()
        self.message = attrs.evolve(request.message, task_id=feed.id, context_id=self.context_id)
        time = datetime.fromtimestamp(engine.host.wall_time(), UTC)
        self._state, self._updated = TaskState.SUBMITTED, microseconds(time)
        status = TaskStatus(state=self._state, timestamp=time)
        self.task = Task(
            id=feed.id, context_id=self.context_id, status=status, history=(self.message,)
        )
        self.resumed = False
        self.stored = 0
        """The number of the last entry that this run knows to be in the store."""
        self.opening = 1
        """The number of the entry that `task` shows."""
        self.message_key = ""
        self.webhook: Webhook | None = None
        self.workers = [engine.worker]
        """The names under which it has held the task. The last is the present one."""

        self.begun = False
        """There is a task, so the outcome can no longer be a bare Message."""
        self.started = False
        """The handler has been called, or is about to be."""
        self.away = False
        """The task has been handed off, so it does not end with this run."""
        self.over = False
        """The holder has no more to say."""
        self.cancelled = False
        """It was not the holder that ended the run."""
        self.done = False
        """Nothing more will be stored."""
        self.finished = engine.host.new_signal()
        self.dropped = False
        """It is done because the task is no longer its own."""
        self.reply: Message | None = None
        self.error: A2AError | None = None
        """Why there is neither a task nor a reply."""
        self._on_cancel: list[Callable[[], object]] = []
        self.pending: list[Entry] = []
        self.congested = False
        """The holder has to `drain` before it goes on."""
        self._added = self._backlog = self._size = 0
        self._keys: dict[str, str] = {}
        self._artifacts: dict[str, Artifact | Draft | None] = {}  # All the task's, as known.
        self._drafts: dict[str, Draft] = {}  # Those that have not been ended.
        self._current: Draft | None = None

    def resume(self, task: Task, fold: Fold) -> None:
        """Go on with a task that has waited for this run's message."""
        self._inherit(task, fold)
        self.resumed, self.opening = True, self.stored + 1
        status = attrs.evolve(self.task.status, state=self._state)
        reducer = TaskReducer(task)
        reducer.apply(self.message)
        reducer.apply(StatusUpdate(status=status))
        assert reducer.task is not None
        self.task = reducer.task

    def adopt(self, task: Task, fold: Fold, worker: str, stored: int) -> None:
        """Go on where an earlier holder left off. The entry `stored` gave the task to `worker`."""
        self._inherit(task, fold)
        self.task, self.resumed, self.workers = task, fold.answer is not None, [worker]
        self.stored = self.opening = self._added = stored
        self.begun = self.started = self.away = True
        for id in fold.unfinished:
            draft = self._draft(id, fresh=False)
            self._current = draft if id.startswith(f"{task.id}-") else self._current

    def _inherit(self, task: Task, fold: Fold) -> None:
        self.context_id = task.context_id
        self.message = attrs.evolve(self.message, context_id=task.context_id)
        self.stored = self._added = fold.count
        self._state, self._size, self._keys = TaskState.WORKING, fold.size, dict(fold.keys)
        self._artifacts = {artifact.artifact_id: artifact for artifact in task.artifacts}

    @property
    def accepted(self) -> bool:
        """The message is in the store, as part of a task."""
        return self.stored >= self.opening and self.reply is None

    @property
    def outcome(self) -> str:
        """How the holder has left the task, in a word for traces and metrics."""
        if self.reply or self.error:
            return "message" if self.reply else "refused"
        if self._state.settled:
            return self._state.label
        return "canceled" if self.cancelled else "handed-off"

    def begin(self) -> None:
        if self.begun:
            return
        self.begun = True
        if self.resumed:
            status = self.task.status
            update = StatusUpdate(task_id=self.feed.id, context_id=self.context_id, status=status)
            self._add(Entry(encode(update), self._state, _json.dumps(self.message.to_json())))
        else:
            self._add(Entry(encode(self.task), self._state))

    def check(self) -> None:
        if self.over:
            raise TaskStopped

    def status(
        self,
        state: TaskState,
        content: Content | None,
        metadata: Metadata = None,
        key: str | None = None,
    ) -> None:
        self.check()
        if key in self._keys:
            return
        host = self.engine.host
        entry, time = status_event(host, self.feed.id, self.context_id, state, content, metadata)
        if key is not None:
            entry = entry._replace(message=_key_note(key))
        self._admit(entry)
        if state is TaskState.COMPLETED or state.interrupted:  # Other ends leave halves as halves.
            for draft in list(self._drafts.values()):
                self._end_draft(draft, draft.whole(final=state.terminal))
        self._set(entry, time)
        if key is not None:
            self._keys[key] = ""

    def end(self, state: TaskState, content: Content | None, metadata: Metadata) -> NoReturn:
        self.status(state, content, metadata)
        raise TaskStopped

    def chunk(
        self,
        content: Content,
        artifact_id: str | None = None,
        name: str = "",
        description: str = "",
        metadata: Metadata = None,
        last: bool = False,
        replace: bool = False,
        key: str | None = None,
    ) -> str:
        """Add to an artifact or, with `replace`, start it again. Return its id."""
        if self.over:
            raise TaskStopped
        draft = self._current if artifact_id is None else self._drafts.get(artifact_id)
        plain = type(content) is str and not (name or description or metadata)
        if plain and draft and not (last or replace) and key is None:  # Nearly all of a stream.
            assert isinstance(content, str)
            data = text_chunk(self.feed.id, self.context_id, draft.plain_id, content, True, False)
            self._check_size(entry := Entry(data))
            self._add(entry)
            draft.add_text(content)
            return draft.id
        if key is not None and key in self._keys:
            return ArtifactId(self._keys[key])
        # An id that the handler did not choose starts with the task's, by which `adopt` knows it.
        id = draft.plain_id if draft else artifact_id or f"{self.feed.id}-{len(self._artifacts)}"
        if plain and isinstance(id, str) and isinstance(content, str):
            draft = self._write(str(id), content, bool(last), replace, key)
        else:
            parts = parts_of(content)
            chunk = Artifact(
                artifact_id=id, name=name, description=description, parts=parts, metadata=metadata
            )
            draft = self._write(id, chunk, bool(last), replace, key)
        if artifact_id is None or (self._current and self._current.id == id):
            self._current = None if last else draft
        return draft.id

    def _write(
        self, id: str, chunk: str | Artifact, last: bool, replace: bool, key: str | None
    ) -> Draft:
        append = not replace and id in self._artifacts
        note = None if key is None else _key_note(key)
        entry = Entry(self._encode(id, chunk, append, last and not append), None, note)
        if self._state is TaskState.SUBMITTED:
            self.status(TaskState.WORKING, None)
        self._admit(entry)
        draft = self._draft(id, fresh=not append)
        draft.add_text(chunk) if isinstance(chunk, str) else draft.add(chunk)
        whole = draft.whole(final=False) if last and append else None
        if last and append and whole is None:
            entry = entry._replace(data=self._encode(id, chunk, True, True))
        self._add(entry)
        if whole:
            self._end_draft(draft, whole)
        elif last:
            del self._drafts[id]
        if key is not None:
            self._keys[key] = id
        return draft

    def _draft(self, id: str, *, fresh: bool) -> Draft:
        known = None if fresh else self._artifacts[id]
        if not isinstance(known, Draft):
            known = Draft(id, self.engine.limits.max_repeat_size, known)
        self._artifacts[id] = self._drafts[id] = known
        return known

    def _encode(self, id: str, chunk: str | Artifact, append: bool, last: bool) -> bytes:
        if isinstance(chunk, str):
            return text_chunk(self.feed.id, self.context_id, id, chunk, append, last)
        ids = {"task_id": self.feed.id, "context_id": self.context_id}
        return checked(ArtifactUpdate(**ids, artifact=chunk, append=append, last_chunk=last))  # type: ignore[arg-type]

    def _end_draft(self, draft: Draft, whole: Artifact | None) -> None:
        """Send the update with `lastChunk`: the whole if it fits, and else no more text."""
        del self._drafts[draft.id]
        data = self._encode(draft.plain_id, whole, False, True) if whole else b""
        if data and self._size + len(data) <= self.engine.limits.max_task_size:
            self._add(Entry(data))
        elif draft.is_text:
            self._add(Entry(self._encode(draft.plain_id, "", True, True)))

    def answer(self, content: Content, metadata: Metadata = None) -> None:
        """End with a bare Message or, if there is a task, complete it with that message."""
        self.check()
        if self.begun:
            parts = parts_of(content)
            if not self._artifacts:
                self._copy_closing(parts)
            self.status(TaskState.COMPLETED, parts, metadata)
            return
        reply = Message(
            message_id=self.engine.host.new_id(),
            context_id=self.context_id,
            role=Role.AGENT,
            parts=parts_of(content),
            metadata=metadata,
        )
        asked = attrs.evolve(self.message, task_id="")
        entry = Entry(checked(reply), TaskState.COMPLETED, _json.dumps(asked.to_json()))
        self._check_size(entry)
        self.reply, self.over = reply, True
        self._add(entry)  # It is no task, but it is part of the conversation.

    def _copy_closing(self, parts: tuple[Part, ...]) -> None:
        """Some callers look for a task's result only in its artifacts."""
        text = lines_of(parts)  # An artifact's text parts would be joined with no line break.
        copied = [text] * bool(text) + [part for part in parts if part.text is None]
        copy = Artifact(artifact_id=CLOSING_COPY, parts=copied)
        data = self._encode(CLOSING_COPY, copy, False, True) if copied else b""
        limits = self.engine.limits
        room = (limits.max_task_size - self._size) // 4  # It must not crowd out the message.
        if 0 < len(data) <= min(limits.max_repeat_size, room):
            self._add(Entry(data))

    def hand_off(self, timeout: float) -> None:
        """Cut the task loose from this worker's lease, and give it a deadline instead."""
        worker = away_worker(deadline_in(self.engine, timeout), self.engine.host.new_id())
        self.status(TaskState.WORKING, None)
        self.workers.append(worker)
        self.away = self.congested = True

    def wait_to_start(self) -> Work[None]:
        while not (self.started or self.over):
            yield Wait(self.feed.signal)

    def drain(self) -> Work[None]:
        """Hold the handler back while the store is behind.

        Work that has been handed off waits for each write: an engine that has recorded a step as
        done will not do it again.
        """
        while self.away and self.stored < self._added and not self.done:
            yield self.engine.wait(self.feed)
        while self.congested and not self.over and not self.away:
            yield Wait(self.feed.signal)
        if self.dropped and self.stored < self._added:
            raise TaskStopped

    def sleep(self, seconds: float) -> Work[None]:
        host = self.engine.host
        deadline = host.monotonic() + seconds
        while not self.over:
            yield Wait(self.feed.signal, min(max(0, deadline - host.monotonic()), 86_400))
            if not host.monotonic() < deadline:
                break
        self.check()

    def let_go(self) -> None:
        """End the run of a task that has been handed off, and leave the task as it is."""
        self._on_cancel.clear()
        self.over = True
        if self.stored >= self._added:
            self.engine.retire(self)

    def returned(self, value: Any) -> None:
        self._on_cancel.clear()
        if self.over:
            return
        try:
            if value is not None and not isinstance(value, ArtifactId):
                self.answer(value)
            elif self.away:
                self.let_go()
            else:
                self.status(TaskState.COMPLETED, None)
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
            self.engine.host.report(f"the handler of task {self.feed.id} failed", error)
        if self.over:
            return
        if refusal is not None and not self.begun:
            self.error = refusal
            self.engine.retire(self)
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

    def take(self) -> Write:
        """Return the pending entries as the next write. Call it when the one before is stored."""
        entries, self.pending, self._backlog = self.pending, [], 0
        if self.congested:
            self.congested = False
            self.feed.signal.notify_all()
        if self.accepted:
            return Write(self.feed.id, self.stored, entries, self._updated, self.workers[-1])
        owner = self.caller.exchanges if self.reply else self.caller.owner
        extras = (owner, self.context_id, self.message_key, self.webhook)
        return Write(self.feed.id, self.stored, entries, self._updated, self.workers[-1], *extras)

    def _fail(self, reason: str) -> None:
        host = self.engine.host
        self._set(*status_event(host, self.feed.id, self.context_id, TaskState.FAILED, reason))

    def _admit(self, entry: Entry) -> None:
        self.begin()
        self._check_size(entry)

    def _check_size(self, entry: Entry) -> None:
        if self._size + len(entry.data) > (limit := self.engine.limits.max_task_size):
            self.abort(f"The task is over the limit of {limit} bytes (max_task_size).")
            raise TaskStopped

    def _set(self, entry: Entry, time: int) -> None:
        assert entry.state is not None
        self.begin()
        self._state, self._updated, self.over = entry.state, time, entry.state.settled
        self._add(entry)

    def _add(self, entry: Entry) -> None:
        if not self.pending:
            self.engine.writer.schedule(self)
        self.pending.append(entry)
        size = len(entry.data) + len(entry.message or b"")
        self._added += 1
        self._size += size
        self._backlog += size
        self.congested = self._backlog > _BACKLOG or self.away


def _key_note(key: str) -> bytes:
    if not isinstance(key, str):
        raise TypeError(f"a key is a string, not {type(key).__name__}")
    return _json.dumps(key)

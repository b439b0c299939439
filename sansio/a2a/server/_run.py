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
from .. import _models as models
from .._errors import A2AError, is_refusal
from .._models import Artifact, ArtifactUpdate, Message, Metadata, Task, TaskState
from .._operations import SendMessage
from ._caller import Caller, away_worker
from ._drafts import ArtifactId, Draft, unwritten
from ._effects import GIVE_WAY, Wait, Work, wait_until
from ._errors import TaskStopped
from ._events import (
    Content,
    agent_message,
    check,
    encode,
    microseconds,
    parts_of,
    status_entry,
    text_chunk,
)
from ._feed import Feed, Fold
from .storage import Entry, Webhook, Write

if TYPE_CHECKING:
    from ._engine import Engine

_BACKLOG = 128 * 1024  # Bytes that may wait for the store before the handler does.
_CRASHED = "The agent failed with an internal error."


class Run:
    def __init__(
        self,
        engine: Engine,
        feed: Feed,
        request: SendMessage,
        caller: Caller,
        fold: Fold,
        redact: Callable[[Message], Message] | None = None,
    ) -> None:
        """Make the run for a message. `fold` has the task so far, and is empty for a new one."""
        self.engine, self.feed, self.request, self.caller = engine, feed, request, caller
        self.resumed, host = fold.count > 0, engine.host
        self.context_id = fold.reducer.context_id or request.message.context_id or host.new_id()
        self.message = attrs.evolve(request.message, task_id=feed.id, context_id=self.context_id)
        self._kept = redact(self.message) if redact else self.message
        time = datetime.fromtimestamp(host.wall_time(), UTC)
        self._state = TaskState.WORKING if self.resumed else TaskState.SUBMITTED
        self._updated = microseconds(time)
        status = models.TaskStatus(state=self._state, timestamp=time)
        self.task = Task(
            id=feed.id, context_id=self.context_id, status=status, history=(self._kept,)
        )
        if task := fold.reducer.task:
            history = (*task.history, *filter(None, [task.status.message]), self._kept)
            self.task = attrs.evolve(task, status=status, history=history)
        self.stored = self._added = fold.count
        """The number of the last entry that this run knows to be in the store."""
        self.opening = self.turn_start = fold.count + 1
        """The numbers of the entry that `task` shows, and of the one that has `message`."""
        self.message_key = ""
        self.webhook: Webhook | None = None
        self.workers = [engine.worker]
        """The names under which it has held the task. The last is the present one."""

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
        self.dropped = False
        """It is done because the task is no longer its own."""
        self.congested = False
        """The holder has to `drain` before it goes on."""
        self.finished = host.new_signal()
        self.reply: Message | None = None
        self.error: A2AError | None = None
        """Why there is neither a task nor a reply."""
        self.pending: list[Entry] = []
        self._on_cancel: list[Callable[[], object]] = []
        self._backlog, self._size = 0, fold.size
        self._earlier, self._keys = fold.reducer, dict(fold.keys)
        self._drafts: dict[str, Draft] = {}  # The artifacts that this turn has written to.
        self._current: Draft | None = None  # The one for chunks that name none.

    def adopt(self, fold: Fold, worker: str, stored: int) -> None:
        """Go on where an earlier holder left off. The entry `stored` gave the task to `worker`."""
        self.task, self.resumed, self.workers = fold.task, fold.answer is not None, [worker]
        self.stored = self.opening = self._added = stored
        self.started = self.away = True
        self.turn_start = fold.turn_start
        for id in fold.unfinished:
            draft = self._draft_of(id, is_open=True)
            self._current = draft if id.startswith(f"{self.feed.id}-") else self._current

    @property
    def begun(self) -> bool:
        """There is a task, so the outcome can no longer be a bare Message."""
        return self._added >= self.opening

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

    # What the holder says

    def begin(self) -> None:
        """Add the entry that has the caller's message, unless that has been done."""
        if self.begun:
            return
        if self.resumed:
            id, status = self.feed.id, self.task.status
            update = models.StatusUpdate(task_id=id, context_id=self.context_id, status=status)
            self._add(Entry(encode(update), self._state, _json.dumps(self._kept)))
        else:
            self._add(Entry(encode(self.task), self._state))

    def check(self) -> None:
        if self.over:
            raise TaskStopped

    def status(
        self,
        state: TaskState,
        content: Content | None = None,
        metadata: Metadata = None,
        key: str | None = None,
    ) -> None:
        self.check()
        if key in self._keys:
            return
        host = self.engine.host
        entry, time = status_entry(host, self.feed.id, self.context_id, state, content, metadata)
        self.begin()
        self._check_size(entry.data)
        if state is TaskState.COMPLETED or state.interrupted:  # Other ends leave halves as halves.
            for draft in self._drafts.values():
                if draft.is_open:
                    self._end_draft(draft, draft.whole(final=state.terminal))
        self._set(Entry(entry.data, state, self._note(key, "")), time)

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
        last: bool,
        replace: bool,
        key: str | None,
    ) -> str:
        """Add to an artifact or, with `replace`, start it again. Return its id."""
        if self.over:
            raise TaskStopped
        draft = self._current if artifact_id is None else self._draft_of(artifact_id)
        text = content if type(content) is str and not (name or description or metadata) else None
        if text is not None and draft and key is None and not (last or replace):
            data = text_chunk(self.feed.id, self.context_id, draft.plain_id, text)
            self._check_size(data)
            self._add(Entry(data))
            draft.add_text(text)
            return draft.id
        if key in self._keys:
            return ArtifactId(self._keys[key])
        # An id that the handler did not choose starts with the task's, by which `adopt` knows it.
        id = draft.plain_id if draft else artifact_id or f"{self.feed.id}-{self._added}"
        parts = parts_of(content)
        chunk = Artifact(
            artifact_id=id, name=name, description=description, parts=parts, metadata=metadata
        )
        if text is None or type(id) is not str:
            check(ArtifactUpdate(artifact=chunk))
        note, whole = self._note(key, id), None
        if self._state is TaskState.SUBMITTED:
            self.status(TaskState.WORKING)
        self.begin()
        if draft and not replace:
            draft.add(chunk)
            whole = draft.whole(final=False) if last else None
            data = self._update(chunk, append=True, last=last and not whole)
        else:
            draft = self._drafts[id] = Draft(chunk, self.engine.limits.max_repeat_size)
            data = self._update(chunk, append=False, last=last)
        self._check_size(data)
        self._add(Entry(data, None, note))
        draft.is_open = not last
        if whole:
            self._end_draft(draft, whole)
        if artifact_id is None or (self._current and self._current.id == id):
            self._current = None if last else draft
        return draft.id

    def _draft_of(self, id: str, *, is_open: bool = False) -> Draft | None:
        if id not in self._drafts and (earlier := self._earlier.artifact(id)):
            self._drafts[id] = Draft(earlier, self.engine.limits.max_repeat_size, is_open=is_open)
        return self._drafts.get(id)

    def _update(self, chunk: Artifact, *, append: bool, last: bool) -> bytes:
        ids: dict[str, Any] = {"task_id": self.feed.id, "context_id": self.context_id}
        return encode(ArtifactUpdate(**ids, artifact=chunk, append=append, last_chunk=bool(last)))

    def _end_draft(self, draft: Draft, whole: Artifact | None) -> None:
        """Send the update with `lastChunk`: the whole if it fits, and else an empty text."""
        data = whole and self._update(whole, append=False, last=True)
        if data and self._size + len(data) <= self.engine.limits.max_task_size:
            self._add(Entry(data))
        elif draft.ends_in_text:
            empty = Artifact(artifact_id=draft.plain_id, parts="")
            self._add(Entry(self._update(empty, append=True, last=True)))

    def answer(self, content: Content, metadata: Metadata = None) -> None:
        """End with a bare Message or, if there is a task, complete it with that message."""
        self.check()
        host, limits = self.engine.host, self.engine.limits
        check(reply := agent_message(host, content, context_id=self.context_id, metadata=metadata))
        if not self.begun:
            self._check_size(data := encode(reply))
            self.reply, self.over = reply, True
            asked = _json.dumps(attrs.evolve(self._kept, task_id=""))
            self._add(Entry(data, TaskState.COMPLETED, asked))  # It is kept for the conversation.
            return
        # Some callers look for a task's result only in its artifacts.
        if parts := unwritten(reply.parts, self._drafts.values()):
            copy = Artifact(artifact_id=models.CLOSING_COPY, parts=parts)
            data = self._update(copy, append=False, last=True)
            room = (limits.max_task_size - self._size) // 4  # It must not crowd out the message.
            if len(data) <= min(limits.max_repeat_size, room):
                self._add(Entry(data))
        self.status(TaskState.COMPLETED, reply.parts, metadata)

    def hand_off(self, timeout: float) -> None:
        """Cut the task loose from this worker's lease, and give it a deadline instead."""
        worker = away_worker(self.engine.host, timeout)
        self.status(TaskState.WORKING)
        self.workers.append(worker)
        self.away = self.congested = True

    # What the holder waits for

    def wait_to_start(self) -> Work[None]:
        while not (self.started or self.over):
            yield Wait(self.feed.signal)

    def drain(self) -> Work[None]:
        """Hold the handler back while the store is behind.

        Work that has been handed off waits for each write, because a workflow engine that has
        recorded a step as done will not do it again.
        """
        while self.away and self.stored < self._added and not self.done:
            yield self.engine.wait(self.feed)
        while self.congested and not self.over and not self.away:
            yield Wait(self.feed.signal)
        if self.dropped and self.stored < self._added:
            raise TaskStopped

    def sleep(self, seconds: float) -> Work[None]:
        if seconds > 0:
            yield from wait_until(self.engine.host, self.feed.signal, lambda: self.over, seconds)
        else:
            yield GIVE_WAY
        self.check()

    # How the run ends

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
                self.status(TaskState.COMPLETED)
        except (Exception, TaskStopped) as error:
            self.raised(error)

    def raised(self, error: BaseException) -> None:
        self._on_cancel.clear()
        failed = f"the handler of task {self.feed.id} failed"
        if self.over:
            if BaseExceptionGroup("", [error]).split(TaskStopped)[1]:
                self.engine.host.report(failed, error)
        elif not is_refusal(error):
            self.engine.host.report(failed, error)
            self._fail(_CRASHED)
        elif self.begun:
            self._fail(str(error.message))
        else:
            self.error = error
            self.engine.retire(self)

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

    def _fail(self, reason: str) -> None:
        host = self.engine.host
        self.begin()
        self._set(*status_entry(host, self.feed.id, self.context_id, TaskState.FAILED, reason))

    # The entries

    def next_write(self) -> Write:
        """Return the pending entries as the next write. Call it when the one before is stored."""
        entries, self.pending, self._backlog = self.pending, [], 0
        if self.congested:
            self.congested = False
            self.feed.signal.notify_all()
        owner = self.caller.exchanges if self.reply else self.caller.owner
        first: Any = (
            () if self.accepted else (owner, self.context_id, self.message_key, self.webhook)
        )
        return Write(self.feed.id, self.stored, entries, self._updated, self.workers[-1], *first)

    def _note(self, key: str | None, artifact_id: str) -> bytes | None:
        """Remember the key of a write, and return it as it is stored."""
        if key is None:
            return None
        if not isinstance(key, str):
            raise TypeError(f"a key is a string, not {type(key).__name__}")
        self._keys[key] = artifact_id
        return _json.dumps(key)

    def _check_size(self, data: bytes) -> None:
        if self._size + len(data) > (limit := self.engine.limits.max_task_size):
            self.abort(f"The task is over the limit of {limit} bytes (max_task_size).")
            raise TaskStopped

    def _set(self, entry: Entry, time: int) -> None:
        assert entry.state is not None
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

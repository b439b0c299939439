"""What has been said in a context, read from the logs of its tasks and exchanges."""

from __future__ import annotations

from typing import NamedTuple

import attrs

from .._models import Message, Part, Role, StatusUpdate, Task, own_artifacts
from .._reducer import TaskReducer
from ._effects import Wait, Work, query
from ._engine import Engine
from ._events import decode, microseconds, note_of, size_of
from ._run import Run
from .storage import Entry, TaskQuery, TaskRecord

_MAX_SIZE = 16 * 1024 * 1024  # Of the events that one call reads, past which it begins no turn.
_WINDOW = 200  # Entries in one step back through a log.


class _Turn(NamedTuple):
    time: int
    messages: list[Message]


def conversation(run: Run, limit: int) -> Work[list[Message]]:
    """Return the last `limit` messages before the run's own, oldest first."""
    if limit < 1:
        raise ValueError(f"limit must be at least 1, not {limit!r}")
    records: list[TaskRecord] = []
    if run.request.message.context_id or run.resumed:  # Else the context is new.
        for owner in (*run.caller.owners, run.caller.exchanges):
            wanted = TaskQuery(owner, limit + 1, run.context_id)
            records += (yield from query(run.engine.store.list_tasks, wanted))[0]
    reader = _Reader(run.engine, run.message)
    for record in sorted(records, key=lambda record: record.updated, reverse=True):
        last = min(record.last, run.opening) if record.id == run.feed.id else record.last
        yield from reader.read(record, last, limit)
    turns = reader.turns[::-1]  # This order settles the ties of a coarse clock.
    turns.sort(key=lambda turn: turn.time)
    return [message for turn in turns for message in turn.messages][-limit:]


class _Reader:
    """Reads logs from their ends, so that the cost does not grow with the conversation."""

    def __init__(self, engine: Engine, own: Message) -> None:
        self._engine, self._own = engine, own
        self.turns: list[_Turn] = []
        self._room = _MAX_SIZE

    def read(self, record: TaskRecord, until: int, limit: int) -> Work[None]:
        newer = [turn for turn in self.turns if turn.time > record.updated]
        wanted = limit - sum(len(turn.messages) for turn in newer)
        is_own = record.id == self._own.task_id
        later: list[Entry] = []  # Of the turn whose start has not been reached, newest first.
        while until and wanted > 0 and (later or self._room > 0):
            after = max(0, until - _WINDOW)
            entries = yield from self._range(record.id, after, until)
            for number, entry in reversed(list(enumerate(entries, after + 1))):
                later.append(entry)
                if number == 1 or isinstance(note_of(entry), Message):
                    if not (is_own and self._is_own(entry)):
                        self.turns.append(turn := _turn(record, later[::-1]))
                        wanted -= len(turn.messages)
                    self._room -= size_of(later)
                    is_own, later = False, []
                    if wanted <= 0 or self._room <= 0:
                        return
            until = after if entries else 0
            yield Wait(self._engine.host.new_signal(), 0)  # The other tasks' turn.

    def _is_own(self, entry: Entry) -> bool:
        return (note_of(entry) or decode(entry).history[0]) == self._own

    def _range(self, task_id: str, after: int, until: int) -> Work[list[Entry]]:
        """Return all of these entries, or none if the task has been deleted."""
        entries: list[Entry] = []
        while (start := after + len(entries)) < until:
            if not (page := (yield from query(self._engine.store.read, task_id, start, until))):
                return []
            entries += page
        return entries


def _turn(record: TaskRecord, entries: list[Entry]) -> _Turn:
    """Return a caller's message, and the agent's answer to it if there has been one."""
    first, note = decode(entries[0]), note_of(entries[0])
    asked = note if isinstance(note, Message) else first.history[0]
    if isinstance(first, Message):
        return _Turn(record.updated, [asked, first])
    assert isinstance(first, Task | StatusUpdate) and first.status.timestamp
    reducer = TaskReducer(Task(id=record.id, status=first.status, history=(asked,)))
    for entry in entries[1:]:
        reducer.apply(decode(entry))
    assert reducer.task is not None
    time, answer = microseconds(first.status.timestamp), _answer(reducer.task, asked)
    return _Turn(time, [asked, answer] if answer.parts else [asked])


def _answer(task: Task, asked: Message) -> Message:
    """Return what one turn gave, as one message: by `Task.text`, with its files and questions."""
    closing = task.closing_message
    parts = [Part(text=task.text)] if task.text else []
    parts += [part for each in own_artifacts(task) for part in each.parts if part.text is None]
    if closing:
        adds = closing.text not in task.text
        parts += [part for part in closing.parts if part.text is None or adds]
    made_up = Message(message_id=f"{asked.message_id}-answer", role=Role.AGENT)
    return attrs.evolve(
        closing or made_up, parts=parts, task_id=task.id, context_id=asked.context_id
    )

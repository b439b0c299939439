"""What has been said in a context, read from the logs of its tasks and exchanges.

The logs are read from their ends, so that the cost does not grow with the conversation.
"""

from __future__ import annotations

import attrs

from .._models import Message, Part, Role, Task, own_artifacts
from ._effects import GIVE_WAY, Work, compute, query
from ._events import decode, microseconds
from ._feed import Fold
from ._run import Run
from .storage import Entry, Store, TaskQuery, TaskRecord, size_of

_MAX_SIZE = 16 * 1024 * 1024  # Of the events that one call reads, past which it begins no turn.
_WINDOW = 64  # Entries in one step back through a log.


def conversation(run: Run, limit: int) -> Work[list[Message]]:
    """Return the last `limit` messages before the run's own, oldest first."""
    if limit < 1:
        raise ValueError(f"limit must be at least 1, not {limit!r}")
    store, room = run.engine.store, _MAX_SIZE
    records: list[TaskRecord] = []
    if run.request.message.context_id or run.resumed:  # Else the context is new.
        for owner in (*run.caller.owners, run.caller.exchanges):
            in_context = TaskQuery(owner, limit + 1, run.context_id)
            records += (yield from query(store.list_tasks, in_context))[0]
    turns: list[tuple[int, list[Message]]] = []  # Each with its time.
    for record in sorted(records, key=lambda record: record.updated, reverse=True):
        wanted = limit - sum(len(said) for time, said in turns if time > record.updated)
        last = run.turn_start - 1 if record.id == run.feed.id else record.last
        log = _Backwards(store, record.id, last)
        while wanted > 0 and room > 0 and (entries := (yield from log.previous_turn())):
            turns.append((yield from compute(size := size_of(entries), _turn, record, entries)))
            wanted, room = wanted - len(turns[-1][1]), room - size
    turns.reverse()  # This order settles the ties of a coarse clock.
    turns.sort(key=lambda turn: turn[0])
    return [message for _, said in turns for message in said][-limit:]


@attrs.define
class _Backwards:
    """Reads a log backwards from the entry `number`."""

    store: Store
    task_id: str
    number: int
    window: list[Entry] = attrs.Factory(list)  # What has been read, up to that entry.

    def previous_turn(self) -> Work[list[Entry]]:
        """Return the entries back to a caller's message. There are none at the log's start."""
        turn: list[Entry] = []
        while self.number and not (turn and (turn[-1].message or b"").startswith(b"{")):
            after = self.number if self.window else max(0, self.number - _WINDOW)
            while after < self.number:
                page = yield from query(self.store.read, self.task_id, after, self.number)
                if not page:
                    return []  # The task has been deleted.
                self.window, after = self.window + page, after + len(page)
                yield GIVE_WAY
            turn.append(self.window.pop())
            self.number -= 1
        return turn[::-1]


def _turn(record: TaskRecord, entries: list[Entry]) -> tuple[int, list[Message]]:
    """Return a turn's time, the caller's message, and the agent's answer if there has been one."""
    decoded = decode(entries)
    _, first, note = decoded[0]
    asked = note if isinstance(note, Message) else first.history[0]
    if isinstance(first, Message):
        return record.updated, [asked, first]
    answer = _answer(Fold(decoded).task, asked)
    return microseconds(first.status.timestamp), [asked, answer] if answer.parts else [asked]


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

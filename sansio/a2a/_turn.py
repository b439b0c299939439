"""How far one send or subscription has got, and what each event adds for its caller."""

from __future__ import annotations

import re

import attrs

from .._surrogates import TextJoiner
from ._ledger import Ledger
from ._models import CLOSING_COPY, ArtifactUpdate, Event, Message, StatusUpdate, Task, TaskStatus
from ._reducer import TaskReducer

_HALF = re.compile("[\ud800-\udfff]")


class TaskTurn:
    def __init__(
        self, reducer: TaskReducer, task_id: str, sent: Message | None, until_terminal: bool = False
    ) -> None:
        self.reducer, self.ledger = reducer, Ledger(reducer)
        self.message: Message | None = None  # The latest event, if that was a Message.
        # The id of the message that was sent, until the agent shows that it has it.
        self.unacknowledged = sent.message_id if sent else ""
        # The status of a continued task that the message answers, until that status changes.
        self.before: TaskStatus | None = None
        self._task_id, self._until_terminal = task_id, until_terminal
        self._sent = sent  # Until it is in the task's history.
        self._joiners: dict[str, TextJoiner] = {}

    @property
    def task_id(self) -> str:
        return self.reducer.task_id or self._task_id

    @property
    def settled(self) -> bool:
        state = self.reducer.status.state
        return self.before is None and (state.terminal if self._until_terminal else state.settled)

    @property
    def result(self) -> Task | Message:
        result = (None if self.settled else self.message) or self.reducer.task
        assert result is not None
        return result

    def acknowledge(self, first: Event) -> None:
        """Note the first event of the stream that answers the message."""
        self.unacknowledged = ""
        unseen = self._task_id and not self.reducer.task_id
        if unseen and isinstance(first, Task) and first.state.interrupted:
            self.before = first.status  # Some servers open with the task as it was.

    def take(self, event: Event, *, missed: bool = True) -> list[Event]:
        """Return what is new in the event. `missed` says that events before it may be lost."""
        self.message = event if isinstance(event, Message) else None
        if isinstance(event, StatusUpdate):
            self.before = None
            self._add_sent(event)
        elif isinstance(event, Task) and (missed or self._task_id in ("", event.id)):
            if self.before is not None and event.status != self.before:
                self.before, self.unacknowledged = None, ""
            return self.ledger.catch_up(event, missed=missed)
        elif isinstance(event, Task):  # The agent has opened another in place of the continued one.
            self._task_id, self.before, self.ledger = "", None, Ledger(self.reducer)
        return [self.ledger.record(event)]

    def _add_sent(self, update: StatusUpdate) -> None:
        """Put the message in the task's history, where a stream has no snapshot that holds it."""
        sent, self._sent = self._sent, None
        if sent is None:
            return
        if (task := self.reducer.task) is None:
            task = Task(id=update.task_id, context_id=update.context_id, status=TaskStatus())
            self.reducer.apply(attrs.evolve(task, history=(sent,)))
        elif task.id == sent.task_id and all(m.message_id != sent.message_id for m in task.history):
            self.reducer.apply(sent)

    def shown(self, events: list[Event]) -> list[Event]:
        """Return the events as the caller gets them: with whole characters, and with no copy of
        the closing message."""
        if CLOSING_COPY in self.reducer:
            events = [event for event in events if not _is_closing_copy(event)]
        for index, event in enumerate(events):
            if type(event) is ArtifactUpdate:
                for part in event.artifact.parts:
                    if (text := part.text) and not text.isascii() and _HALF.search(text):
                        events[index] = self._mended(event)
                        break
        return events

    def _mended(self, update: ArtifactUpdate) -> ArtifactUpdate:
        """Move half a surrogate pair from the end of a chunk to the start of the next."""
        key, parts = update.artifact.artifact_id, update.artifact.parts
        if not update.append or key not in self._joiners:
            self._joiners[key] = TextJoiner()
        whole = [attrs.evolve(p, text=p.text and self._joiners[key].add(p.text)) for p in parts]
        return attrs.evolve(update, artifact=attrs.evolve(update.artifact, parts=whole))


def _is_closing_copy(event: Event) -> bool:
    return type(event) is ArtifactUpdate and event.artifact.artifact_id == CLOSING_COPY

"""What a caller has been given of a task, and what a snapshot of the task adds to that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import attrs

from . import _models as models
from ._models import ArtifactUpdate, Event, Message, Part, Role, StatusUpdate, Task, TaskStatus
from ._reducer import TaskReducer

Parts = tuple[Part, ...]


def remainder(start: Sequence[Part], whole: Parts) -> Parts | None:
    """Return what follows `start` in `whole`, or None if `whole` does not begin so.

    Text counts by its characters, since a server may join or split the parts that it stores.
    """
    if whole[: len(start)] == start:
        return whole[len(start) :]
    rest = list(reversed(whole))
    for is_text, run in groupby(start, lambda part: part.text is not None):
        if not is_text:
            for part in run:
                while rest and rest[-1].text == "":
                    rest.pop()
                if not rest or content_of(rest.pop()) != content_of(part):
                    return None
            continue
        text, done = models.text_of(run), 0
        while done < len(text):
            if not rest or (piece := rest[-1].text) is None:
                return None
            part, wanted = rest.pop(), len(text) - done
            if not text.startswith(piece[:wanted], done):
                return None
            if len(piece) > wanted:
                rest.append(attrs.evolve(part, text=piece[wanted:]))
            done += len(piece)
    return tuple(reversed(rest))


def content_of(part: Part) -> tuple[object, ...]:
    return part.text, part.raw, part.url, part.data


def _labels(artifact: models.Artifact) -> tuple[object, ...]:
    return artifact.name, artifact.description, artifact.metadata


def message_of(event: Event) -> Message | None:
    if isinstance(event, StatusUpdate):
        return event.status.message
    return event if isinstance(event, Message) else None


def _key(message: Message) -> tuple[str, str]:
    return message.message_id, models.lines_of(message.parts)


def _said(task: Task) -> list[Message]:
    """The task's messages in order. Some servers put the status's in the history at once."""
    last = task.status.message
    if last is None or _key(last) in map(_key, task.history[-2:]):
        return list(task.history)
    return [*task.history, last]


class Ledger:
    """Records every event that the caller is given, so that nothing is given twice."""

    def __init__(self, reducer: TaskReducer) -> None:
        self.reducer = reducer
        self._heard: Counter[tuple[str, str]] = Counter()
        self._knows_history = False
        self._start: tuple[str, str] | None = None

    def start_at(self, history: Sequence[Message]) -> bool:
        """Treat every message before these, the last of a task's history, as heard.

        Return False if its place could not be found again, since its messages have no distinct ids.
        """
        distinct = len({message.message_id for message in history} - {""}) == len(history)
        self._start = _key(history[0]) if distinct else None
        return distinct

    def _from_start(self, messages: Sequence[Message]) -> Sequence[Message]:
        if self._start is None:
            return messages
        places = (index for index, message in enumerate(messages) if _key(message) == self._start)
        return messages[next(places, 0) :]

    def parts(self, artifact_id: str) -> Parts:
        artifact = self.reducer.artifact(artifact_id)
        return artifact.parts if artifact else ()

    def has_heard(self, message: Message) -> bool:
        return _key(message) in self._heard

    def record(self, event: Event) -> Event:
        """Take an event that is new, and return it as the caller should see it."""
        if type(event) is ArtifactUpdate:
            if not event.append and event.artifact.artifact_id in self.reducer:
                event = attrs.evolve(event, replaced=True)
        elif isinstance(event, Task):
            self._heard.update(map(_key, _said(event)))
            self._knows_history = bool(event.history)
        elif message := message_of(event):
            self._heard[_key(message)] += 1
        self.reducer.apply(event)
        return event

    def record_chunk(self, update: ArtifactUpdate, out: list[Event]) -> None:
        """Add to `out` what the update has that is new.

        A server may close an artifact by sending all of it again, which is the only form that
        some clients read. Only what that adds is passed on.
        """
        key, new = update.artifact.artifact_id, update.artifact
        old = self.reducer.artifact(key) if update.last_chunk and not update.append else None
        if old is None or (rest := remainder(old.parts, new.parts)) is None:
            out.append(self.record(update))
            return
        self.reducer.apply(update)
        labels = zip(_labels(new), _labels(old), strict=True)
        if rest or any(label and label != before for label, before in labels):
            out.append(attrs.evolve(update, artifact=attrs.evolve(new, parts=rest), append=True))
        elif out and type(last := out[-1]) is ArtifactUpdate and last.artifact.artifact_id == key:
            out[-1] = attrs.evolve(last, last_chunk=True)

    def is_ahead_of(self, snapshot: Task) -> bool:
        """Whether the snapshot lacks content that the caller has: it is old, or its store lags."""
        mine, theirs = self.reducer.task, TaskReducer(snapshot)
        for artifact in mine.artifacts if mine else ():
            other = theirs.artifact(artifact.artifact_id)
            if remainder(other.parts if other else (), artifact.parts):
                return True
        return False

    def is_only_in_stream(self, event: Event, snapshot: Task) -> bool:
        """Whether the event has a new message, and the snapshot nothing that a stream repeats."""
        message = message_of(event)
        kept = (each for each in self._from_start(snapshot.history) if each.role is not Role.USER)
        new = message is not None and not self.has_heard(message)
        return new and not snapshot.artifacts and all(map(self.has_heard, kept))

    def catch_up(self, snapshot: Task, *, missed: bool = True) -> list[Event]:
        """Return the events that lead to the snapshot. `missed` says that some may be lost."""
        mine = self.reducer.task
        if mine is None:
            return [self.record(snapshot)]
        # The snapshot that opens a later turn has the same artifacts, which may be many.
        if changed := snapshot.artifacts != mine.artifacts:
            snapshot = TaskReducer(snapshot).task or snapshot
        events: list[Event] = []
        ids: dict[str, Any] = {"task_id": snapshot.id, "context_id": snapshot.context_id}
        messages = self._unheard(snapshot)
        status = snapshot.status
        last = _key(status.message) if status.message else None
        texts = {artifact.text for artifact in snapshot.artifacts if missed}
        for message in messages if missed else ():
            # Some agents copy their result into the history.
            if _key(message) != last and not (message.text and message.text in texts):
                working = TaskStatus(state=models.TaskState.WORKING, message=message)
                events.append(StatusUpdate(status=working, **ids))
        artifacts = {artifact.artifact_id: artifact for artifact in mine.artifacts}
        for artifact in snapshot.artifacts if changed else ():
            old = artifacts.get(artifact.artifact_id)
            rest = artifact.parts if old is None else remainder(old.parts, artifact.parts)
            behind = old and rest is None and remainder(artifact.parts, old.parts) is not None
            if behind and not status.state.settled:
                continue  # The store lags the stream.
            artifacts[artifact.artifact_id] = artifact
            if old is None or rest != ():
                new = artifact if rest is None else attrs.evolve(artifact, parts=rest)
                how: dict[str, Any] = {"append": bool(old and rest), "replaced": rest is None}
                ended = status.state.terminal
                events.append(ArtifactUpdate(artifact=new, last_chunk=ended, **how, **ids))
        if is_older(status, mine.status):
            status = mine.status
        elif last and last in map(_key, messages):
            events.append(StatusUpdate(status=status, **ids))
        elif status.state is not mine.state:
            events.append(StatusUpdate(status=attrs.evolve(status, message=None), **ids))
        kept, history = tuple(artifacts.values()), snapshot.history or mine.history
        self.reducer.apply(attrs.evolve(snapshot, status=status, artifacts=kept, history=history))
        return events

    def catch_up_before(self, update: StatusUpdate, snapshot: Task) -> list[Event]:
        """Like `catch_up`, but leave the last word to the update that settled the task."""
        last = _key(update.status.message) if update.status.message else None
        history = tuple(message for message in snapshot.history if _key(message) != last)
        status = attrs.evolve(self.reducer.status, message=None)
        return self.catch_up(attrs.evolve(snapshot, status=status, history=history))

    def _unheard(self, snapshot: Task) -> list[Message]:
        """Return the agent's new messages, and count them as heard."""
        counts: Counter[tuple[str, str]] = Counter()
        new: list[Message] = []
        for message in self._from_start(_said(snapshot)):
            counts[key := _key(message)] += 1
            if message.role is Role.USER and message != snapshot.status.message:
                if not self._knows_history:
                    new.clear()  # They belong to an earlier turn.
            elif counts[key] > self._heard[key]:
                new.append(message)
        self._heard |= counts
        self._knows_history |= bool(snapshot.history)
        return new


def is_older(status: TaskStatus, known: TaskStatus) -> bool:
    if status.state.settled or known.state.interrupted:
        return False
    if known.state.terminal or (status.state.label, known.state.label) == ("submitted", "working"):
        return True
    return bool(status.timestamp and known.timestamp and status.timestamp < known.timestamp)

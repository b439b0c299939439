"""Checking the place where a subscription takes over from the stream before it."""

from __future__ import annotations

from ._ledger import Ledger, Parts, content_of, remainder
from ._models import ArtifactUpdate, Message, Task, text_of
from ._reducer import TaskReducer


def follows(event_id: str, last_id: str) -> bool:
    """Whether one id counts on from the other, as 8 does from 7 and "e-8" from "e-7"."""
    stem = last_id.rstrip("0123456789")
    digits = last_id[len(stem) :]
    return 0 < len(digits) < 20 and event_id == f"{stem}{int(digits) + 1:0{len(digits)}}"


class Seam:
    """Checks that what follows a subscription's snapshot is not in that snapshot too.

    Some servers go on to replay what was missed, and some repeat the chunk at the snapshot's
    end. A chunk that merely might be such a one does not fit either.
    """

    def __init__(self, ledger: Ledger, snapshot: Task, event_id: str) -> None:
        """Make it before the ledger catches up with the snapshot."""
        self._ledger = ledger
        self._event_id = event_id
        self._echoing = True
        self._last_word = snapshot.status.message
        self._missed: dict[str, Parts] = {}  # Of each artifact that has had no chunk since.
        resumed = ledger.reducer.task_id != ""
        for artifact in (TaskReducer(snapshot).task or snapshot).artifacts:
            rest = remainder(ledger.parts(artifact.artifact_id), artifact.parts) if resumed else ()
            self._missed[artifact.artifact_id] = artifact.parts if rest is None else rest

    def precedes(self, event_id: str) -> bool:
        """Whether that event is surely not from before the snapshot, and so a place to resume."""
        return event_id == self._event_id or not any(self._missed.values())

    def repeats(self, message: Message) -> bool:
        """Whether the message is an old one again, as those before the first new one may be."""
        self._echoing = self._echoing and self._ledger.has_heard(message)
        if message.message_id and message == self._last_word:
            self._last_word = None  # A replay has reached it, past some that no history keeps.
            return True
        return self._echoing

    def fits(self, update: ArtifactUpdate) -> bool:
        artifact_id, chunk = update.artifact.artifact_id, update.artifact.parts
        if artifact_id not in self._missed:
            return not update.append or artifact_id in self._ledger.reducer
        if not update.append:
            whole = remainder(self._ledger.parts(artifact_id), chunk) is not None
            return update.last_chunk and whole
        if all(part.text == "" for part in chunk):
            return True  # It tells nothing, so the next one is checked.
        missed, parts = self._missed.pop(artifact_id), self._ledger.parts(artifact_id)
        if text := text_of(chunk):
            return text not in text_of(missed) and not text_of(parts).endswith(text)
        held = [content_of(part) for part in (*missed, *parts[-len(chunk) :])]
        return not any(content_of(part) in held for part in chunk)

"""An agent's answer: as one value, and as it arrives. `Task.text` has the rule."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal

import attrs

from .._surrogates import TextJoiner
from . import _models as models
from ._artifacts import joined_parts
from ._models import Artifact, ArtifactUpdate, Event, Message, Part, Role, Task, TaskState
from ._progress import Progress


@attrs.frozen(kw_only=True)
class Answer:
    """What an agent answered, in one shape whether it made a task or sent a bare message.

    A client's `ask` returns it. Look at `state` first: only a completed task's text is final.

    Attributes:
        text: The answer, by the rule of `Task.text`. For a task that has failed or asks a question,
            it is what the artifacts hold so far, or if there are none, the reason or the question.
            Those two are always in `task.status.text`.
        parts: The files and data that came with the text.
        state: The task's state. A bare message counts as completed.
        task_id: Pass it to the next call, to answer a question. It is "" for a bare message.
        context_id: Pass it to the next call, to go on with the conversation.
        task: The whole task, or None for a bare message.
    """

    text: str
    parts: tuple[Part, ...]
    state: TaskState
    task_id: str
    context_id: str
    task: Task | None

    @classmethod
    def of(cls, result: Task | Message) -> Answer:
        """Return the answer that a task or a bare message holds. Use it on the result of `send`, of
        `get_task` or of a stream, to read that as you would the result of `ask`."""
        task = result if isinstance(result, Task) else None
        artifacts = models.own_artifacts(task) if task else []
        parts = [part for each in artifacts for part in joined_parts(each)]
        message = result.closing_message if isinstance(result, Task) else result
        return cls(
            text=result.text,
            parts=tuple(_others([*parts, *(message.parts if message else ())])),
            state=task.state if task else TaskState.COMPLETED,
            task_id=task.id if task else "",
            context_id=result.context_id,
            task=task,
        )


@attrs.frozen
class AnswerPiece:
    """Something that an `AnswerReader` gives you to show.

    Attributes:
        kind: "progress" for a working message. "artifact" and "message" together are the answer.
        part: New text, or a file or data.
        starts: Whether it belongs on a new line, since it does not continue the last piece of the
            answer, or of the progress.
        artifact: The chunk that it came in, if any.
        replaces: Whether what has been shown of that artifact no longer holds.
    """

    kind: Literal["artifact", "message", "progress"]
    part: Part
    starts: bool = True
    artifact: Artifact | None = None
    replaces: bool = False


class AnswerReader:
    """Turns the events of one turn into pieces to show, so that the answer appears once.

    Call `receive` with each event, and `finish` at the end. The answer's pieces are the
    artifacts, and a closing or bare message that adds something to them. If a completed task has
    neither, `finish` gives its working messages again, as the answer.

    Set `inline` if you show progress in the same place as the answer: then an answer that only
    repeats the progress is left out. `earlier` is the task as it was before this turn, whose
    artifacts have been shown already.
    """

    def __init__(self, earlier: Task | None = None, *, inline: bool = False) -> None:
        self._inline = inline
        artifacts = earlier.artifacts if earlier else ()
        self._texts = {each.artifact_id: [each.text] for each in artifacts}
        self._others = {each.artifact_id: _others(each.parts) for each in artifacts}
        self._progress, self._joiner = Progress(), TextJoiner()
        self._state = TaskState.UNSPECIFIED
        self._answered = False  # Text has come in an artifact or a closing message.
        self._source: str | None = None  # The artifact that the last piece was text of.
        self._held: dict[str, Artifact] = {}  # Artifacts that so far only repeat the progress.

    def receive(self, event: Event) -> list[AnswerPiece]:
        """Take the next event of the stream, and return the pieces that it adds, which may be none.
        A whole `Task` will do too. Call `finish` after the last event."""
        if isinstance(event, ArtifactUpdate):
            return list(self._artifact(event.artifact, event.append))
        if isinstance(event, Message):
            return list(self._closing(event))
        self._state = event.state
        pieces: list[AnswerPiece] = []
        if isinstance(event, Task):
            if (said := models.progress_of(event.history).text) and said != event.text:
                pieces += self._working(Message(parts=said))
            for artifact in models.own_artifacts(event):
                pieces += self._artifact(artifact, False)
        if (message := event.status.message) and message.role is not Role.USER:
            pieces += self._closing(message) if event.state.settled else self._working(message)
        if isinstance(event, Task) and event.state.settled:
            pieces += self.finish(event)
        return pieces

    def finish(self, result: Task | Message | None = None) -> list[AnswerPiece]:
        """Return the pieces that are left to show when the stream has ended. Pass the stream's
        `result`, whose history may have working messages that no event brought."""
        pieces = list(self._release())
        if self._state is TaskState.COMPLETED and not self._answered:
            self._answered, said = True, self._progress.text
            text = "" if any(map(any, self._texts.values())) else result.text if result else said
            if text and not (self._inline and _same(text, said)):
                pieces.append(AnswerPiece("message", Part(text=text)))
        return pieces

    def _working(self, message: Message) -> Iterator[AnswerPiece]:
        if text := models.lines_of(message.parts):
            starts = not self._progress.continues(text)
            if self._inline and self._source is not None:
                starts, self._source = True, None
            if new := self._joiner.add(self._progress.add(text)):
                yield AnswerPiece("progress", Part(text=new), starts)
        yield from (AnswerPiece("progress", part) for part in _others(message.parts))

    def _closing(self, message: Message) -> Iterator[AnswerPiece]:
        if message.role is Role.USER:
            return
        yield from self._release()
        if text := message.text:
            texts = ["".join(chunks) for chunks in self._texts.values()]
            repeats = any(_same(text, shown) for shown in (*texts, "".join(texts)))
            self._answered, self._source = True, None
            if not repeats and not (self._inline and self._progress.repeated(text)):
                yield AnswerPiece("message", Part(text=text))
        shown = [part for parts in self._others.values() for part in parts]
        yield from (AnswerPiece("message", p) for p in _others(message.parts) if p not in shown)

    def _artifact(self, artifact: Artifact, append: bool) -> Iterator[AnswerPiece]:
        key, text, others = artifact.artifact_id, artifact.text, _others(artifact.parts)
        chunks, known = self._texts.setdefault(key, []), self._others.setdefault(key, [])
        replaces = False
        if not append:
            # What is shown cannot be taken back, and a replacement often only adds to it.
            if text.startswith(shown := "".join(chunks)):
                text = text[len(shown) :]
            else:
                replaces, self._source = self._held.pop(key, None) is None, None
                chunks.clear()
            others = [part for part in others if part not in known]
        known += others
        if text:
            self._answered, may_repeat = True, not chunks or key in self._held
            chunks.append(text)
            if self._inline and may_repeat:
                text = self._unsaid(artifact, "".join(chunks))
        if text:
            starts, self._source = self._source != key, key
            yield AnswerPiece("artifact", Part(text=text), starts, artifact, replaces)
        for part in others:
            yield AnswerPiece("artifact", part, True, artifact)

    def _unsaid(self, artifact: Artifact, text: str) -> str:
        """Return an artifact's text so far, unless it is or may yet be the progress again."""
        self._held.pop(artifact.artifact_id, None)
        if self._progress.repeated(text):
            return ""
        if self._progress.text.startswith(text):
            self._held[artifact.artifact_id] = attrs.evolve(artifact, parts=text)
            return ""
        return text

    def _release(self) -> Iterator[AnswerPiece]:
        held, self._held = self._held, {}
        yield from (AnswerPiece("artifact", each.parts[0], True, each) for each in held.values())


def _others(parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if part.text is None]


def _same(one: str, other: str) -> bool:
    return "".join(one.split()) == "".join(other.split())

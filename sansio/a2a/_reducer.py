"""Folding events into the task that they describe."""

from __future__ import annotations

import attrs

from ._models import (
    Artifact,
    ArtifactUpdate,
    Event,
    Message,
    Metadata,
    Part,
    StatusUpdate,
    Task,
    TaskStatus,
)


def _merged(old: Metadata, new: Metadata) -> Metadata:
    return {**old, **new} if old and new else new or old


def _whole(head: Artifact, parts: list[Part]) -> Artifact:
    return head if len(parts) == len(head.parts) else attrs.evolve(head, parts=tuple(parts))


class TaskReducer:
    """Folds a task's events into the task. Call `apply` with each event, and then read `task`.

    Applying an event costs the same however many came before. A `Task` takes the place of
    everything so far. A status message moves into the history when the next status or a `Message`
    comes. An update may be the first event, as it is when a task is continued, and a chunk whose
    start was missed starts its artifact.
    """

    __slots__ = ("_artifacts", "_base", "_history", "_task", "status")

    def __init__(self, task: Task | None = None) -> None:
        self.status = TaskStatus()
        """The latest status, which is cheaper to read than `task`."""
        self._base: Task | None = None
        self._task: Task | None = None
        self._artifacts: dict[str, tuple[Artifact, list[Part]]] = {}
        self._history: list[Message] = []
        if task is not None:
            self.apply(task)

    @property
    def task_id(self) -> str:
        """The id of the task, or "" before its first event. Unlike `task`, it costs nothing to
        read after each event."""
        return self._base.id if self._base else ""

    @property
    def context_id(self) -> str:
        """The id of the task's conversation, or "" before its first event. Unlike `task`, it costs
        nothing to read after each event."""
        return self._base.context_id if self._base else ""

    @property
    def task(self) -> Task | None:
        """The task so far, or None before its first event. It is built anew after each event, in
        time that grows with its size, so in a loop prefer `status`."""
        if self._task is None and self._base is not None:
            self._task = attrs.evolve(
                self._base,
                status=self.status,
                artifacts=tuple([_whole(*entry) for entry in self._artifacts.values()]),
                history=tuple(self._history),
            )
        return self._task

    def artifact(self, artifact_id: str) -> Artifact | None:
        """Return the artifact with this id, with all its parts so far, or None if it has had no
        event. `artifact_id in reducer` tells that without building it."""
        entry = self._artifacts.get(artifact_id)
        return None if entry is None else _whole(*entry)

    def __contains__(self, artifact_id: str) -> bool:
        return artifact_id in self._artifacts

    def apply(self, event: Event) -> None:
        """Fold the next event into the task. Give each event once and in order, since a repeated
        chunk is added again. A `Message` before any task is ignored."""
        self._task = None
        if isinstance(event, ArtifactUpdate):
            if self._base is None:
                self._begin(event)
            self._add(event.artifact, event.append)
        elif isinstance(event, StatusUpdate):
            base = self._base or self._begin(event)
            if event.status.message != self.status.message:
                self._retire_status_message()
            self.status = event.status
            if event.metadata:
                self._base = attrs.evolve(base, metadata=_merged(base.metadata, event.metadata))
        elif isinstance(event, Task):
            self._base = attrs.evolve(event, artifacts=(), history=())
            self.status, self._history, self._artifacts = event.status, list(event.history), {}
            for artifact in event.artifacts:
                self._add(artifact, True)  # Some servers store each chunk as an artifact.
        elif self._base is not None:
            self._retire_status_message()
            self.status = attrs.evolve(self.status, message=None)
            self._history.append(event)

    def _begin(self, event: StatusUpdate | ArtifactUpdate) -> Task:
        self._base = Task(id=event.task_id, context_id=event.context_id, status=self.status)
        return self._base

    def _retire_status_message(self) -> None:
        message = self.status.message
        if message is not None and self._history[-1:] != [message]:
            self._history.append(message)

    def _add(self, chunk: Artifact, append: bool) -> None:
        entry = self._artifacts.get(chunk.artifact_id) if append else None
        if entry is None:
            self._artifacts[chunk.artifact_id] = chunk, list(chunk.parts)
            return
        head, parts = entry
        parts += chunk.parts
        if chunk.metadata or chunk.name not in ("", head.name) or chunk.description:
            head = attrs.evolve(
                head,
                name=chunk.name or head.name,
                description=chunk.description or head.description,
                metadata=_merged(head.metadata, chunk.metadata),
            )
            self._artifacts[chunk.artifact_id] = head, parts

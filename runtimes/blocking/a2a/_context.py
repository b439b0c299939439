"""What a plain handler is given."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from sansio.a2a import TaskState
from sansio.a2a._models import Metadata
from sansio.a2a.server import TaskStopped
from sansio.a2a.server._run import Content, Run

from ..._a2a_server import BaseContext, call_back

if TYPE_CHECKING:
    from ._host import Host


class TaskContext(BaseContext):
    """One message to the agent, and the ways to answer it.

    Content is a string, a `Part`, or several. The task begins with the first event. The methods
    that never return end the handler, by raising `TaskStopped`. After a cancel, every method
    raises it. Any thread may call them.
    """

    def __init__(self, run: Run, host: Host) -> None:
        super().__init__(run)
        self._host = host

    def working(self, content: Content | None = None, *, metadata: Metadata = None) -> None:
        """Say that the task is under way, and perhaps how far."""
        with self._host.lock:
            self._run.status(TaskState.WORKING, content, metadata)
        self._pace()

    def write(
        self,
        content: Content,
        *,
        artifact_id: str | None = None,
        name: str = "",
        description: str = "",
        last: bool = False,
        metadata: Metadata = None,
    ) -> str:
        """Add a chunk to an artifact, which the first one creates. Return the artifact's id.

        Without an id, chunks go to the same artifact until one is `last`.
        """
        with self._host.lock:
            id = self._run.chunk(content, artifact_id, name, description, metadata, False, last)
        self._pace()
        return id

    def artifact(
        self,
        content: Content,
        *,
        artifact_id: str | None = None,
        name: str = "",
        description: str = "",
        metadata: Metadata = None,
    ) -> str:
        """Give a whole artifact, in place of any that has this id. Return the id."""
        with self._host.lock:
            id = self._run.chunk(content, artifact_id, name, description, metadata, True, True)
        self._pace()
        return id

    def reply(self, content: Content, *, metadata: Metadata = None) -> NoReturn:
        """Answer with a bare Message or, if a task has begun, complete it with that message."""
        with self._host.lock:
            self._run.answer(content, metadata)
        raise TaskStopped

    def ask(self, content: Content, *, metadata: Metadata = None) -> NoReturn:
        """Leave the task in input-required. The answer calls the handler again."""
        with self._host.lock:
            self._run.end(TaskState.INPUT_REQUIRED, content, metadata)

    def ask_auth(self, content: Content, *, metadata: Metadata = None) -> NoReturn:
        """Leave the task in auth-required. The answer calls the handler again."""
        with self._host.lock:
            self._run.end(TaskState.AUTH_REQUIRED, content, metadata)

    def complete(self, content: Content | None = None, *, metadata: Metadata = None) -> NoReturn:
        with self._host.lock:
            self._run.end(TaskState.COMPLETED, content, metadata)

    def fail(self, content: Content | None = None, *, metadata: Metadata = None) -> NoReturn:
        with self._host.lock:
            self._run.end(TaskState.FAILED, content, metadata)

    def reject(self, content: Content | None = None, *, metadata: Metadata = None) -> NoReturn:
        """Decline to do the task."""
        with self._host.lock:
            self._run.end(TaskState.REJECTED, content, metadata)

    def cancel(self, content: Content | None = None, *, metadata: Metadata = None) -> NoReturn:
        """End the task as canceled, when the work that it stands for was canceled elsewhere."""
        with self._host.lock:
            self._run.end(TaskState.CANCELED, content, metadata)

    def sleep(self, seconds: float) -> None:
        """Wait for that long, or until a cancel, which raises."""
        self._host.drive(self._run.sleep(seconds))
        self._run.check()

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Call a function in another thread once `cancelled` is true, to end a wait of your own."""
        with self._host.lock:
            self._run.when_cancelled(lambda: self._host.start(call_back, callback))

    def _pace(self) -> None:
        if self._run.congested:
            self._host.drive(self._run.drain())

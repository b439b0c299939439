"""What a server raises, to its handlers and to its callers."""

from __future__ import annotations

from ..._errors import SansioError
from .._errors import A2AError, ServerError
from .._models import TaskState


class TaskStopped(BaseException):
    """Raised in a handler whose work is over, to end it.

    That happens when the handler calls a method such as `complete` or `ask`, and when its task is
    canceled. Like a cancellation it is no `Exception`, and a handler should let it through.
    """


class TaskGoneError(SansioError):
    """Raised by `take`, or by its block, when the task is no longer this holder's to write to.

    `state` says why. It is canceled if the caller canceled the task, failed if the deadline has
    passed, a running state if another holder has taken it, and None if there is no such task. A
    retry cannot help, so tell your workflow engine not to make one.
    """

    def __init__(self, task_id: str, state: TaskState | None) -> None:
        super().__init__(task_id, state)
        self.task_id, self.state = task_id, state

    def __str__(self) -> str:
        if self.state is None:
            return f"there is no task {self.task_id!r} in this store"
        if self.state.terminal:
            return f"task {self.task_id} is {self.state.label}"
        return f"task {self.task_id} has been taken by another holder"


class UnavailableError(ServerError):
    """Nothing was done, so the request may be repeated, here or on another replica."""

    http = (503, "UNAVAILABLE")


def store_failed() -> A2AError:
    return UnavailableError("The task store is not available")


def shutting_down() -> A2AError:
    return UnavailableError("The server is shutting down")

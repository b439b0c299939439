"""What a server asks of its store. Only someone who writes a store needs these names.

A task is a `TaskRecord` and a log of `Entry` values, numbered from 1 with no gaps. The log is the
truth: a task's JSON is always folded from it. A *worker* is a running server, which holds a lease.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Self, TypeAlias

import attrs

from .._models import TaskState

__all__ = [
    "Entry",
    "OnChange",
    "Store",
    "StoreError",
    "TaskQuery",
    "TaskRecord",
    "Webhook",
    "Write",
]

OnChange: TypeAlias = Callable[[Collection[str] | None], None]


class StoreError(OSError):
    """The store could not be reached or used. A write may have happened all the same."""


class Entry(NamedTuple):
    """One event of a task."""

    data: bytes
    """The event, as the JSON of an A2A 1.0 StreamResponse."""
    state: TaskState | None = None
    """The task's state from here on. An artifact's chunk has none."""
    message: bytes | None = None
    """The JSON of the caller's answer that led to this event. It joins the task's history."""


class TaskRecord(NamedTuple):
    id: str
    owner: str
    context_id: str
    state: TaskState
    updated: int
    """The time of the status, in microseconds since 1970."""
    last: int
    """The number of the last entry."""
    worker: str
    """Who runs the handler, or "" if the task has ended or waits for its caller."""
    has_webhooks: bool = False


@attrs.frozen
class Webhook:
    """A push config, and how far its delivery has come."""

    task_id: str
    id: str
    version: str
    """Of the protocol in which it was registered, and is called."""
    config: bytes = attrs.field(repr=False)
    """The JSON of an A2A 1.0 TaskPushNotificationConfig."""
    delivered: int = 0
    target: int = 0
    """The task's last entry. Those after `delivered`, up to this one, are due."""


class Write(NamedTuple):
    """Entries for one task, which are all added or not at all."""

    task_id: str
    after: int | None
    """The number that the last entry must have: 0 for a new task, None for any of a running one."""
    entries: Sequence[Entry]
    updated: int
    worker: str
    owner: str = ""
    context_id: str = ""
    message_key: str = ""
    """If given, it is kept for `find_message`, and the write is refused if it was there already."""
    webhook: Webhook | None = None
    """One to set, which hears of these entries too."""

    def applied_to(self, record: TaskRecord | None) -> TaskRecord | None:
        """Return the record as this write leaves it, or None if `after` does not hold."""
        if record is None:
            if self.after != 0:
                return None
            new = TaskState.SUBMITTED
            record = TaskRecord(self.task_id, self.owner, self.context_id, new, 0, 0, "")
        elif not record.worker if self.after is None else record.last != self.after:
            return None
        state = next((each.state for each in reversed(self.entries) if each.state), None)
        return TaskRecord(
            record.id,
            record.owner,
            record.context_id,
            state or record.state,
            self.updated if state else record.updated,
            record.last + len(self.entries),
            "" if state and state.settled else self.worker,
            record.has_webhooks or self.webhook is not None,
        )


class TaskQuery(NamedTuple):
    owner: str
    limit: int
    context_id: str = ""
    state: TaskState | None = None
    since: int | None = None
    """The least `updated`."""
    before: tuple[int, str] | None = None
    """The `updated` and `id` of the previous page's last task."""


class Store(ABC):
    """Keeps tasks for one server at a time. Its methods block, and any thread may call them.

    Each call is atomic, and raises `StoreError` when it fails.
    """

    blocks = True
    """Whether calls can take time, so that an event loop has to make them in threads."""

    @abstractmethod
    def commit(self, writes: Sequence[Write]) -> list[TaskRecord | None]:
        """Apply the writes in order. Give each one's record, or None where it was refused.

        A write is repeated when its outcome is unknown. One whose last entry is already in its
        place must then change nothing, and count as applied.
        """

    @abstractmethod
    def get(self, task_ids: Collection[str]) -> dict[str, TaskRecord]:
        """Return the records of those that exist."""

    @abstractmethod
    def find_message(self, message_key: str) -> str | None:
        """Return the id of the task that was written with this key."""

    @abstractmethod
    def read(self, task_id: str, after: int, until: int) -> list[Entry]:
        """Return the next entries, up to number `until`: at least one if it exists, not many MB."""

    @abstractmethod
    def read_statuses(self, task_id: str, until: int) -> list[Entry]:
        """Return all the entries that have a state, up to number `until`."""

    @abstractmethod
    def list_tasks(self, query: TaskQuery) -> tuple[list[TaskRecord], int]:
        """Return a page in falling order of `updated` and `id`, and the count of all pages."""

    @abstractmethod
    def set_webhook(self, webhook: Webhook) -> bool:
        """Add one, which hears of later entries. False means that there is no such task.

        If the task has one of that id, only its `version` and `config` change.
        """

    @abstractmethod
    def webhooks(self, task_id: str) -> list[Webhook]:
        """Return the task's webhooks, in order of id."""

    @abstractmethod
    def delete_webhook(self, task_id: str, id: str) -> None: ...

    @abstractmethod
    def claim_webhooks(self, worker: str, limit: int) -> list[Webhook]:
        """Take those with entries due that no other live worker has. Its own come first."""

    @abstractmethod
    def advance_webhook(self, worker: str, webhook: Webhook, delivered: int) -> Webhook | None:
        """Raise `delivered` to that, and return the webhook if more is due, or else let it go.

        None also means that it was deleted, or is no longer the worker's.
        """

    @abstractmethod
    def renew(self, worker: str, seconds: float) -> list[TaskRecord]:
        """Make the lease last that long. Return the running tasks of this worker and dead ones."""

    @abstractmethod
    def release(self, worker: str) -> None:
        """End the lease."""

    @abstractmethod
    def prune(self, keep: Collection[str]) -> None:
        """Delete what is past retention, but no running task, and none of `keep`."""

    @abstractmethod
    def watch(self, callback: OnChange | None) -> None:
        """Call back from a thread with the ids of tasks that others changed, or None for any.

        With None in place of a callback, stop.
        """

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


MAX_NAME_SIZE = 512


def is_storable(name: str) -> bool:
    """Whether every store can keep and index this text: a database has no NUL or lone surrogate."""
    try:
        return len(name.encode()) <= MAX_NAME_SIZE and "\0" not in name
    except UnicodeEncodeError:
        return False

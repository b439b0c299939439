"""What a server asks of its store. Only someone who writes a store needs these names.

A task is a `TaskRecord` and a log of `Entry` values, numbered from 1 with no gaps. The log is the
truth: a task's JSON is always folded from it. A *worker* is a running server, which holds a lease.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Self, TypeAlias

import attrs

from ..._errors import SansioError
from .._models import TaskState

__all__ = [
    "EXCHANGE",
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

EXCHANGE = "\x1e"
"""Starts the owner of a record that is no task, but an exchange that ended in a bare message."""
TENANT = "\x1f"


class StoreError(SansioError, OSError):
    """The store could not be reached or used. A write may have happened all the same."""


class Entry(NamedTuple):
    """One event of a task."""

    data: bytes
    """The event, as the JSON of an A2A 1.0 StreamResponse."""
    state: TaskState | None = None
    """The task's state from here on. An artifact's chunk has none."""
    message: bytes | None = None
    """JSON that is kept beside the event: the caller's message that led to it, or its key."""


class TaskRecord(NamedTuple):
    """What is known of a task without reading its log."""

    id: str
    owner: str
    """Stands for a caller and a tenant. A store only compares it."""
    context_id: str
    state: TaskState
    updated: int
    """The time of the status, in microseconds since 1970."""
    last: int
    """The number of the last entry."""
    worker: str
    """Who holds the task, with a lease or without, or "" if it has ended or waits."""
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
    """Which tasks to list. An empty `context_id` and a None match any."""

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

    _agent: str | None = None

    def record_agent(self, name: str, renamed_from: str | None) -> str:
        """Record the agent's name if there is none, or in place of `renamed_from`.

        Return the name that is then on record. As it is here, only this object remembers it.
        """
        if self._agent is None or self._agent == renamed_from:
            self._agent = name
        return self._agent

    def claim_context(self, context_id: str, owner: str, now: int) -> str:
        """Return the owner of the context's oldest record, or else of the first claim to it.

        A claim only has to last until its task has been written. As it is here, each claim is a
        record of its own, and decides for as long as retention keeps it.
        """
        id, claim = f"context:{context_id}", Entry(b"{}", TaskState.COMPLETED)
        self.commit([Write(id, 0, [claim], now, "", EXCHANGE + owner)])
        return self.get([id])[id].owner

    def delete(self, task_id: str) -> bool:
        """Delete a task, with its entries, keys and webhooks. False means that there is none."""
        raise StoreError(f"{type(self).__name__} has no method to delete a task")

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

        On a task that has ended, it hears of the last entry.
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
        """Delete what is past retention, but no running task, and none of `keep`.

        A limit on the number of tasks should count `EXCHANGE` records apart.
        """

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


def is_name(name: str) -> bool:
    """Whether this can be a caller's name or a tenant, which are parts of an owner."""
    return is_storable(name) and EXCHANGE not in name and TENANT not in name


def is_storable(name: str) -> bool:
    """Whether every store can keep and index this text: a database has no NUL or lone surrogate."""
    try:
        return len(name.encode()) <= MAX_NAME_SIZE and "\0" not in name
    except UnicodeEncodeError:
        return False

"""What a server asks of its store. Only someone who writes a store needs these names.

A task is a `TaskRecord` and a log of `Entry` values, numbered from 1 with no gaps. The log is the
truth: a task's JSON is always folded from it. A *worker* is a running server, which holds a lease.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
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
"""The callback of `Store.watch`. It takes the ids of changed tasks, or None if any may have."""

EXCHANGE = "\x1e"
"""The first character of `owner` in a record that is an exchange of bare messages, and no task."""
TENANT = "\x1f"
MAX_NAME_SIZE = 512
PAGE_ENTRIES, PAGE_SIZE = 1000, 1024 * 1024  # Where the shipped stores end a `read`.


class StoreError(SansioError, OSError):
    """The store could not be reached or used.

    A write that raised it may have happened all the same. A server tries such a write again, and
    answers new messages with a 503 until the store is back.
    """


class Entry(NamedTuple):
    """One event in a task's log. A store keeps all three fields exactly, and reads no JSON."""

    data: bytes
    """The event, as the JSON of an A2A 1.0 StreamResponse."""
    state: TaskState | None = None
    """The task's state from here on. An artifact's chunk has none."""
    message: bytes | None = None
    """JSON that is kept beside the event: the caller's message that led to it, or its key."""


class TaskRecord(NamedTuple):
    """What is known of a task without reading its log. `Write.applied_to` computes each new one."""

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
    """A caller's push config for one task, and how far its delivery has come.

    `delivered` is the number of the last entry that the receiver has been told of.
    """

    task_id: str
    id: str
    version: str
    """The version of the protocol in which it was registered, and in which it is called."""
    config: bytes = attrs.field(repr=False)
    """The JSON of an A2A 1.0 TaskPushNotificationConfig."""
    delivered: int = 0
    target: int = 0
    """The task's last entry. Those after `delivered`, up to this one, are due."""


class Write(NamedTuple):
    """Entries for one task, which `Store.commit` adds all together or not at all.

    `updated` is the time of their last status, and `worker` is who holds the task after them.
    `owner` and `context_id` count only in the write that creates the task.
    """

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
    """A webhook to set in the same transaction, which is told of these entries too."""

    def applied_to(self, record: TaskRecord | None) -> TaskRecord | None:
        """Return the task's record as this write leaves it, given the present one or None.

        A result of None means that `after` does not hold. The store then refuses the write,
        unless `is_in` finds that it is a repeat.
        """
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

    def is_in(self, record: TaskRecord, read: Callable[[str, int, int], list[Entry]]) -> bool:
        """Return whether this write has already been applied, and is only being repeated.

        `record` is the task's present one, and `read` gives its entries as `Store.read` does.
        """
        end = record.last if self.after is None else self.after + len(self.entries)
        return read(record.id, end - 1, end) == [self.entries[-1]]


class TaskQuery(NamedTuple):
    """The tasks that `Store.list_tasks` gives: up to `limit` of one owner's.

    An empty `context_id` matches any task, and so does a filter that is None.
    """

    owner: str
    limit: int
    context_id: str = ""
    state: TaskState | None = None
    since: int | None = None
    """Only tasks whose `updated` is this or later match."""
    before: tuple[int, str] | None = None
    """The `updated` and `id` of the previous page's last task."""


class Store(ABC):
    """Where a server keeps its tasks. `open_store` gives the shipped ones.

    For a store of your own, subclass this, write the abstract methods, and pass an instance to
    `AgentApp`. One object serves one application at a time. Its methods block, and any thread may
    call them. Each call must be atomic, and raise `StoreError` when it fails.
    """

    blocks = True
    """Whether calls can take time, so that an event loop has to make them in threads."""

    _agent: str | None = None

    def record_agent(self, name: str, renamed_from: str | None) -> str:
        """Record the agent's name if there is none yet, or in place of `renamed_from`.

        Return the name that is then on record. A server that gets another refuses to start. By
        default only this object remembers the name, so override this to keep it across restarts.
        """
        if self._agent is None or self._agent == renamed_from:
            self._agent = name
        return self._agent

    def claim_context(self, context_id: str, owner: str, now: int) -> str:
        """Return the owner of the context's oldest record, or else of the first claim to it.

        A claim only has to last until its task has been written. By default each claim is a record
        of its own, which decides for as long as retention keeps it.
        """
        id, claim = f"context:{context_id}", Entry(b"{}", TaskState.COMPLETED)
        self.commit([Write(id, 0, [claim], now, "", EXCHANGE + owner)])
        return self.get([id])[id].owner

    def delete(self, task_id: str) -> bool:
        """Delete a task with its entries, keys and webhooks, and return whether it existed.

        By default this raises `StoreError`. Override it so that `delete_task` works.
        """
        raise StoreError(f"{type(self).__name__} has no method to delete a task")

    @abstractmethod
    def commit(self, writes: Sequence[Write]) -> list[TaskRecord | None]:
        """Apply the writes in order. Return each one's new record, or None where it was refused.

        A write is repeated when its outcome is unknown. One whose last entry is already in its
        place must then change nothing, and count as applied.
        """

    @abstractmethod
    def get(self, task_ids: Collection[str]) -> dict[str, TaskRecord]:
        """Return the records of these tasks by their ids, and leave out those that do not exist."""

    @abstractmethod
    def find_message(self, message_key: str) -> str | None:
        """Return the id of the task that was written with this `message_key`, or else None."""

    @abstractmethod
    def read(self, task_id: str, after: int, until: int) -> list[Entry]:
        """Return a task's entries from number `after + 1` on, and none past number `until`.

        Return at least one if it exists, but stop early rather than return many megabytes. The
        server asks again for the rest.
        """

    @abstractmethod
    def read_statuses(self, task_id: str, until: int) -> list[Entry]:
        """Return all of a task's entries that have a state, in order, up to number `until`."""

    @abstractmethod
    def list_tasks(self, query: TaskQuery) -> tuple[list[TaskRecord], int]:
        """Return one page of records, and how many match on all pages together.

        The page is in falling order of `updated`, and then of `id`.
        """

    @abstractmethod
    def set_webhook(self, webhook: Webhook) -> bool:
        """Add a webhook to its task, and return False if there is no such task.

        The task's later entries become due for it or, if the task has ended, its last entry. If
        the task has a webhook of that id, only its `version` and `config` change.
        """

    @abstractmethod
    def webhooks(self, task_id: str) -> list[Webhook]:
        """Return a task's webhooks in the order of their ids, or none if there is no such task."""

    @abstractmethod
    def delete_webhook(self, task_id: str, id: str) -> None:
        """Delete one webhook of a task. Do nothing if the task or the webhook does not exist."""

    @abstractmethod
    def claim_webhooks(self, worker: str, limit: int) -> list[Webhook]:
        """Give the worker up to `limit` webhooks that have entries due, and return them.

        Those that it already holds come first. Leave out those that another live worker holds.
        """

    @abstractmethod
    def advance_webhook(self, worker: str, webhook: Webhook, delivered: int) -> Webhook | None:
        """Raise a webhook's `delivered` to that number, and return the webhook if more is due.

        If no more is due, the worker stops holding it, and the result is None. It is also None if
        the webhook has been deleted, or if another worker holds it.
        """

    @abstractmethod
    def renew(self, worker: str, seconds: float) -> list[TaskRecord]:
        """Make the worker's lease last that long from now.

        Return the running tasks of this worker, and those of workers that have no lease.
        """

    @abstractmethod
    def release(self, worker: str) -> None:
        """End the worker's lease as it shuts down, so that others can take its webhooks at once."""

    @abstractmethod
    def prune(self, keep: Collection[str]) -> None:
        """Delete the tasks that are past retention, but no running one, and none of `keep`.

        A limit on the number of tasks should count `EXCHANGE` records apart.
        """

    @abstractmethod
    def watch(self, callback: OnChange | None) -> None:
        """From now on, call back from any thread whenever other workers have changed tasks.

        Given None in place of a callback, stop doing so.
        """

    @abstractmethod
    def close(self) -> None:
        """Close the store's connections and end its threads. Its `with` block calls this."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def size_of(entries: Iterable[Entry]) -> int:
    return sum([len(entry.data) + len(entry.message or b"") for entry in entries])


def is_name(name: str) -> bool:
    """Whether this can be a caller's name or a tenant, which are parts of an owner."""
    return is_storable(name) and EXCHANGE not in name and TENANT not in name


def is_storable(name: str) -> bool:
    """Whether every store can keep and index this text: a database has no NUL or lone surrogate."""
    try:
        return len(name.encode()) <= MAX_NAME_SIZE and "\0" not in name
    except UnicodeEncodeError:
        return False

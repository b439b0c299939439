"""Tasks in the memory of one process."""

from __future__ import annotations

import heapq
import threading
import time
from collections import OrderedDict
from collections.abc import Collection, Sequence

import attrs

from sansio.a2a.server.storage import (
    EXCHANGE,
    Entry,
    OnChange,
    Store,
    TaskQuery,
    TaskRecord,
    Webhook,
    Write,
)

_PAGE_ENTRIES = 1000
_PAGE_SIZE = 1024 * 1024
_MAX_SIZE = 1024 * 1024 * 1024  # Of all events, so that a few huge tasks cannot take the machine.
_MAX_CLAIMS = 50_000


@attrs.define
class _Task:
    record: TaskRecord
    entries: list[Entry] = attrs.Factory(list)
    webhooks: dict[str, Webhook] = attrs.Factory(dict)
    message_keys: tuple[str, ...] = ()
    size: int = 0


class MemoryStore(Store):
    blocks = False

    def __init__(self, max_age: float, max_tasks: int) -> None:
        self._max_age, self._max_tasks = max_age, max_tasks
        self._lock = threading.Lock()
        self._tasks: dict[str, _Task] = {}
        self._running: set[str] = set()
        self._ended: OrderedDict[str, _Task] = OrderedDict()  # Oldest first, as is the next.
        self._waiting: OrderedDict[str, _Task] = OrderedDict()
        self._exchanges: OrderedDict[str, _Task] = OrderedDict()
        self._contexts: dict[str, dict[str, _Task]] = {}  # Each one's records, oldest first.
        self._claims: OrderedDict[str, str] = OrderedDict()
        self._on_change: OnChange | None = None
        self._messages: dict[str, str] = {}
        self._due: dict[tuple[str, str], str] = {}  # Webhooks, and who holds each.
        self._leases: dict[str, float] = {}
        self._size = 0

    def commit(self, writes: Sequence[Write]) -> list[TaskRecord | None]:
        with self._lock:
            return [self._apply(write) for write in writes]

    def _apply(self, write: Write) -> TaskRecord | None:
        id = write.task_id
        task = self._tasks.get(id)
        record = write.applied_to(task.record if task else None)
        if record is None:
            if task is None:
                return None
            end = task.record.last if write.after is None else write.after + len(write.entries)
            return task.record if task.entries[end - 1 : end] == [write.entries[-1]] else None
        if write.message_key in self._messages:
            return None
        if task is None:
            task = self._tasks[id] = _Task(record)
            self._contexts.setdefault(record.context_id, {})[id] = task
        if write.message_key:
            self._messages[write.message_key] = id
            task.message_keys += (write.message_key,)
        if write.webhook:
            self._set_webhook(task, write.webhook)
        task.record = record
        task.entries += write.entries
        size = sum([len(entry.data) + len(entry.message or b"") for entry in write.entries])
        task.size += size
        self._size += size
        for webhook in task.webhooks.values():
            task.webhooks[webhook.id] = attrs.evolve(webhook, target=record.last)
            self._due.setdefault((id, webhook.id), "")
        self._waiting.pop(id, None)
        if record.worker:
            self._running.add(id)
        else:
            self._running.discard(id)
            self._queue_of(record)[id] = task
        return record

    def _queue_of(self, record: TaskRecord) -> OrderedDict[str, _Task]:
        if record.owner.startswith(EXCHANGE):
            return self._exchanges
        return self._ended if record.state.terminal else self._waiting

    def claim_context(self, context_id: str, owner: str, now: int) -> str:
        with self._lock:
            if tasks := self._contexts.get(context_id):
                return next(iter(tasks.values())).record.owner
            if len(self._claims) > _MAX_CLAIMS:
                self._claims.popitem(last=False)
            return self._claims.setdefault(context_id, owner)

    def get(self, task_ids: Collection[str]) -> dict[str, TaskRecord]:
        with self._lock:
            return {id: self._tasks[id].record for id in task_ids if id in self._tasks}

    def find_message(self, message_key: str) -> str | None:
        return self._messages.get(message_key)

    def read(self, task_id: str, after: int, until: int) -> list[Entry]:
        task = self._tasks.get(task_id)
        entries = task.entries[after : min(until, after + _PAGE_ENTRIES)] if task else []
        size = 0
        for count, entry in enumerate(entries, 1):
            size += len(entry.data)
            if size >= _PAGE_SIZE:
                return entries[:count]
        return entries

    def read_statuses(self, task_id: str, until: int) -> list[Entry]:
        task = self._tasks.get(task_id)
        return [entry for entry in task.entries[:until] if entry.state] if task else []

    def list_tasks(self, query: TaskQuery) -> tuple[list[TaskRecord], int]:
        with self._lock:
            tasks = self._contexts.get(query.context_id, {}) if query.context_id else self._tasks
            records = [task.record for task in tasks.values()]
        found = [
            (record.updated, record.id, record)
            for record in records
            if record.owner == query.owner
            and query.state in (None, record.state)
            and (query.since is None or record.updated >= query.since)
        ]
        rest = [each for each in found if query.before is None or each[:2] < query.before]
        return [each[2] for each in heapq.nlargest(query.limit, rest)], len(found)

    def set_webhook(self, webhook: Webhook) -> bool:
        with self._lock:
            if task := self._tasks.get(webhook.task_id):
                self._set_webhook(task, webhook, again=task.record.state.terminal)
                task.record = task.record._replace(has_webhooks=True)
            return task is not None

    def _set_webhook(self, task: _Task, webhook: Webhook, *, again: bool = False) -> None:
        old, last = task.webhooks.get(webhook.id), len(task.entries)
        delivered = old.delivered if old else last - again
        task.webhooks[webhook.id] = attrs.evolve(webhook, delivered=delivered, target=last)
        if delivered < last:
            self._due.setdefault((webhook.task_id, webhook.id), "")

    def webhooks(self, task_id: str) -> list[Webhook]:
        with self._lock:
            task = self._tasks.get(task_id)
            return [task.webhooks[id] for id in sorted(task.webhooks)] if task else []

    def delete_webhook(self, task_id: str, id: str) -> None:
        with self._lock:
            if task := self._tasks.get(task_id):
                task.webhooks.pop(id, None)
                self._due.pop((task_id, id), None)

    def _is_free(self, holder: str, worker: str) -> bool:
        return holder == worker or self._leases.get(holder, 0) <= time.monotonic()

    def claim_webhooks(self, worker: str, limit: int) -> list[Webhook]:
        with self._lock:
            free = [key for key, holder in self._due.items() if self._is_free(holder, worker)]
            keys = sorted(free, key=lambda key: self._due[key] != worker)[:limit]
            self._due.update(dict.fromkeys(keys, worker))
            return [self._tasks[task_id].webhooks[id] for task_id, id in keys]

    def advance_webhook(self, worker: str, webhook: Webhook, delivered: int) -> Webhook | None:
        key = (webhook.task_id, webhook.id)
        with self._lock:
            if self._due.get(key) != worker:
                return None
            webhooks = self._tasks[webhook.task_id].webhooks
            old = webhooks[webhook.id]
            new = webhooks[webhook.id] = attrs.evolve(old, delivered=max(old.delivered, delivered))
            if new.delivered < new.target:
                return new
            del self._due[key]
            return None

    def renew(self, worker: str, seconds: float) -> list[TaskRecord]:
        with self._lock:
            self._leases[worker] = time.monotonic() + seconds
            running = [self._tasks[id].record for id in self._running]
            return [record for record in running if self._is_free(record.worker, worker)]

    def release(self, worker: str) -> None:
        self._leases.pop(worker, None)

    def prune(self, keep: Collection[str]) -> None:
        cutoff = (time.time() - self._max_age) * 1e6
        with self._lock:
            for queue in (self._exchanges, self._ended, self._waiting):  # The least wanted first.
                count = len(self._exchanges)
                count = count if queue is self._exchanges else len(self._tasks) - count
                deleted: list[str] = []
                for id, task in queue.items():
                    full = count - len(deleted) > self._max_tasks or self._size > _MAX_SIZE
                    if not full and task.record.updated >= cutoff:
                        break
                    if id not in keep:
                        self._forget(id)
                        deleted.append(id)
                for id in deleted:
                    del queue[id]

    def delete(self, task_id: str) -> bool:
        with self._lock:
            if (task := self._tasks.get(task_id)) is None:
                return False
            self._forget(task_id)
            self._running.discard(task_id)
            self._queue_of(task.record).pop(task_id, None)
        if on_change := self._on_change:
            on_change([task_id])
        return True

    def _forget(self, task_id: str) -> None:
        task = self._tasks.pop(task_id)
        self._size -= task.size
        del self._contexts[task.record.context_id][task_id]
        if not self._contexts[task.record.context_id]:
            del self._contexts[task.record.context_id]
        for key in task.message_keys:
            del self._messages[key]
        for id in task.webhooks:
            self._due.pop((task_id, id), None)

    def watch(self, callback: OnChange | None) -> None:
        """Only a deletion can come from anyone but the one server."""
        self._on_change = callback

    def close(self) -> None:
        """There is nothing to let go of."""

"""Tasks in the memory of one process."""

from __future__ import annotations

import heapq
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Sequence

import attrs

from sansio.a2a.server import storage
from sansio.a2a.server.storage import Entry, TaskRecord, Webhook, size_of

_MAX_SIZE = 1024 * 1024 * 1024  # Of all events, so that a few huge tasks cannot take the machine.
_MAX_CLAIMS = 50_000


@attrs.define
class _Task:
    record: TaskRecord
    entries: list[Entry] = attrs.Factory(list)
    webhooks: dict[str, Webhook] = attrs.Factory(dict)
    message_keys: list[str] = attrs.Factory(list)
    size: int = 0


def _kind(record: TaskRecord) -> str:
    if record.owner.startswith(storage.EXCHANGE):
        return "exchange"
    return "running" if record.worker else "ended" if record.state.terminal else "waiting"


class MemoryStore(storage.Store):
    blocks = False

    def __init__(self, max_age: float, max_tasks: int) -> None:
        self._max_age, self._max_tasks, self._size = max_age, max_tasks, 0
        self._lock = threading.Lock()
        self._tasks: dict[str, _Task] = {}
        # These two have the tasks of each kind and of each context, oldest first.
        self._kinds: dict[str, OrderedDict[str, _Task]] = defaultdict(OrderedDict)
        self._contexts: dict[str, dict[str, _Task]] = {}
        self._claims: OrderedDict[str, str] = OrderedDict()
        self._messages: dict[str, str] = {}
        self._due: dict[tuple[str, str], str] = {}  # Webhooks, and who holds each.
        self._leases: dict[str, float] = {}
        self._on_change: storage.OnChange | None = None

    def commit(self, writes: Sequence[storage.Write]) -> list[TaskRecord | None]:
        with self._lock:
            return [self._apply(write) for write in writes]

    def _apply(self, write: storage.Write) -> TaskRecord | None:
        task = self._tasks.get(id := write.task_id)
        if (record := write.applied_to(task.record if task else None)) is None:
            return task.record if task and write.is_in(task.record, self.read) else None
        if write.message_key in self._messages:
            return None
        if task is None:
            task = self._tasks[id] = _Task(record)
            self._contexts.setdefault(record.context_id, {})[id] = task
        if write.message_key:
            self._messages[write.message_key] = id
            task.message_keys.append(write.message_key)
        if write.webhook:
            self._add_webhook(task, write.webhook, len(task.entries))
        self._kinds[_kind(task.record)].pop(id, None)
        self._kinds[_kind(record)][id] = task
        task.record = record
        task.entries += write.entries
        task.size += (size := size_of(write.entries))
        self._size += size
        for webhook in task.webhooks.values():
            self._add_webhook(task, webhook, webhook.delivered)
        return record

    def _add_webhook(self, task: _Task, webhook: Webhook, delivered: int) -> None:
        """One that is there already keeps its position."""
        old, last = task.webhooks.get(webhook.id), len(task.entries)
        delivered = old.delivered if old else delivered
        task.webhooks[webhook.id] = attrs.evolve(webhook, delivered=delivered, target=last)
        if delivered < last:
            self._due.setdefault((webhook.task_id, webhook.id), "")

    def claim_context(self, context_id: str, owner: str, now: int) -> str:
        with self._lock:
            if tasks := self._contexts.get(context_id):
                return next(iter(tasks.values())).record.owner
            if len(self._claims) > _MAX_CLAIMS:
                self._claims.popitem(last=False)
            return self._claims.setdefault(context_id, owner)

    def get(self, task_ids: Collection[str]) -> dict[str, TaskRecord]:
        return {id: task.record for id in task_ids if (task := self._tasks.get(id))}

    def find_message(self, message_key: str) -> str | None:
        return self._messages.get(message_key)

    def read(self, task_id: str, after: int, until: int) -> list[Entry]:
        task, size = self._tasks.get(task_id), 0
        entries = task.entries[after : min(until, after + storage.PAGE_ENTRIES)] if task else []
        for count, entry in enumerate(entries, 1):
            if (size := size + len(entry.data)) >= storage.PAGE_SIZE:
                return entries[:count]
        return entries

    def read_statuses(self, task_id: str, until: int) -> list[Entry]:
        task = self._tasks.get(task_id)
        return [entry for entry in task.entries[:until] if entry.state] if task else []

    def list_tasks(self, query: storage.TaskQuery) -> tuple[list[TaskRecord], int]:
        with self._lock:
            tasks = self._contexts.get(query.context_id, {}) if query.context_id else self._tasks
            found = [
                (record.updated, record.id, record)
                for task in tasks.values()
                if (record := task.record).owner == query.owner
                and query.state in (None, record.state)
                and (query.since is None or record.updated >= query.since)
            ]
        rest = [each for each in found if query.before is None or each[:2] < query.before]
        return [each[2] for each in heapq.nlargest(query.limit, rest)], len(found)

    def set_webhook(self, webhook: Webhook) -> bool:
        with self._lock:
            if task := self._tasks.get(webhook.task_id):
                self._add_webhook(task, webhook, task.record.last - task.record.state.terminal)
                task.record = task.record._replace(has_webhooks=True)
            return task is not None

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
        with self._lock:
            if self._due.get(key := (webhook.task_id, webhook.id)) != worker:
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
            running = [task.record for task in self._kinds["running"].values()]
            return [record for record in running if self._is_free(record.worker, worker)]

    def release(self, worker: str) -> None:
        self._leases.pop(worker, None)

    def prune(self, keep: Collection[str]) -> None:
        cutoff = (time.time() - self._max_age) * 1e6
        with self._lock:
            for kind in ("exchange", "ended", "waiting"):  # The least wanted first.
                exchanges, size, unwanted = len(self._kinds["exchange"]), self._size, []
                count = exchanges if kind == "exchange" else len(self._tasks) - exchanges
                for id, task in self._kinds[kind].items():
                    is_full = count > self._max_tasks or size > _MAX_SIZE
                    if not is_full and task.record.updated >= cutoff:
                        break
                    if id not in keep:
                        unwanted.append(task)
                        count, size = count - 1, size - task.size
                for task in unwanted:
                    self._forget(task)

    def delete(self, task_id: str) -> bool:
        with self._lock:
            if task := self._tasks.get(task_id):
                self._forget(task)
        if task and (on_change := self._on_change):
            on_change([task_id])
        return task is not None

    def _forget(self, task: _Task) -> None:
        id, context_id = task.record.id, task.record.context_id
        self._size -= task.size
        del self._tasks[id], self._kinds[_kind(task.record)][id], self._contexts[context_id][id]
        if not self._contexts[context_id]:
            del self._contexts[context_id]
        for key in task.message_keys:
            del self._messages[key]
        for webhook_id in task.webhooks:
            self._due.pop((id, webhook_id), None)

    def watch(self, callback: storage.OnChange | None) -> None:
        """Only a deletion can come from anyone but the one server."""
        self._on_change = callback

    def close(self) -> None:
        """There is nothing to let go of."""

"""A worker's heartbeat: it renews the lease, notices outages, and fails tasks that are orphans."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._models import TaskState
from ._caller import deadline_of, is_overdue
from ._effects import Work
from ._events import status_entry
from ._writer import BATCH
from .storage import StoreError, TaskRecord, Write

if TYPE_CHECKING:
    from ._engine import Engine

_BEATS = 5  # Renewals in the length of a lease.
_DIED = "The server that ran this task stopped before the task was done."
_LOST = "The server lost its connection to the task store, or the store lost events of this task."
OVERDUE = "The task was not done by its deadline."


class Lease:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._length = engine, engine.limits.lease
        self._missed_beats = 0
        self._reaping: set[str] = set()

    def beat(self) -> Work[None]:
        engine, length = self._engine, self._length
        contact = patient_until = engine.host.monotonic()
        while (yield from engine.pause(length / _BEATS)):
            running = yield from engine.attempt(engine.store.renew, engine.worker, length)
            now = engine.host.monotonic()
            if running is False or now - contact > length / 2:
                # Perhaps the other workers could not renew either. Give them the time to.
                patient_until = now + length / 2
            if running is not False:
                contact, self._missed_beats = now, 0
                engine.outage = engine.failing = False
                self.fail_orphans(running, others=now >= patient_until)
                engine.changed(None)  # In case a notification was lost.
                yield from engine.attempt(engine.store.prune, set(engine.feeds))

    def watch(self) -> Work[None]:
        """Notice a store that is away, whether its calls fail or never return.

        Beats are counted, not seconds: time for which this process stood still says nothing.
        """
        while (yield from self._engine.pause(self._length / _BEATS)):
            if self._missed_beats > _BEATS:
                self._engine.outage = True
                self._engine.store_failed(StoreError("it has been away for a whole lease"))
                self._engine.wake_feeds()
            self._missed_beats += 1

    def fail_orphans(self, running: list[TaskRecord], *, others: bool) -> None:
        """Fail overdue tasks, this worker's that no run has, and with `others` dead workers'."""
        engine = self._engine
        orphans: dict[str, list[TaskRecord]] = {}  # By worker, as a frozen one may hold locks.
        for record in running:
            worker, feed = record.worker, engine.feeds.get(record.id)
            if deadline_of(worker) is not None:
                if is_overdue(engine.host, worker):
                    orphans.setdefault("", []).append(record)
            elif others if worker != engine.worker else not (feed and feed.runs):
                orphans.setdefault(worker, []).append(record)
        for worker in [worker for worker in orphans if worker not in self._reaping]:
            self._reaping.add(worker)
            engine.host.spawn(self._reap(worker, orphans[worker]))

    def _reap(self, worker: str, records: list[TaskRecord]) -> Work[None]:
        """With no `worker`, the tasks are overdue. Others are spared if they have moved on."""
        engine, failed = self._engine, TaskState.FAILED
        reason = {"": OVERDUE, engine.worker: _LOST}.get(worker, _DIED)
        while records and not engine.closed:
            batch, records, writes = records[:BATCH], records[BATCH:], []
            for each in batch:
                entry, time = status_entry(engine.host, each.id, each.context_id, failed, reason)
                writes.append(Write(each.id, each.last if worker else None, [entry], time, ""))
            for ended in filter(None, (yield from engine.commit(writes))):
                engine.wrote(ended)
        self._reaping.remove(worker)

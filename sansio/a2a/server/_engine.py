"""The work that outlives any request: the lease, others' news, and the ends of orphaned tasks."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any
from weakref import WeakValueDictionary

from .._errors import A2AError, InternalError, TaskNotFoundError
from .._models import TaskState
from ._agent import TaskLimits
from ._caller import deadline_of
from ._effects import Host, Query, Wait, Work, query, wait_until
from ._errors import shutting_down, store_failed
from ._events import status_event
from ._feed import Feed, Folds
from ._push import Pusher
from ._push_policy import PushPolicy
from ._run import Run
from ._writer import BATCH, RETRY, Writer
from .storage import Store, StoreError, TaskRecord, Write

_BEATS = 5  # Renewals in the length of a lease.
CLOSING_TIME = 5.0
_LAST_WORDS = 1.0  # Seconds for open requests to pass on that their tasks have failed.

_DIED = "The server that ran this task stopped before the task was done."
_LOST = "The server lost its connection to the task store, or the store lost events of this task."
_SHUT_DOWN = "The server shut down before the task was done."
_OVERDUE = "The task was not done by its deadline."
_ROLLED_BACK = "The task store has lost events of this task, as after a failover or a restore"


class Engine:
    """One worker of a store: a server, or a process that only takes tasks."""

    def __init__(
        self, host: Host, store: Store, limits: TaskLimits, push: PushPolicy | None
    ) -> None:
        self.host, self.store, self.limits = host, store, limits
        self.worker = host.new_id()
        self.writer = Writer(self)
        self.pusher = Pusher(self, push) if push else None
        self.runs: set[Run] = set()
        self.closing = self.closed = self._hurried = False
        self.failing = False
        """The store's last call failed."""
        self.outage = False
        """The store has been away for longer than a lease, so nobody should go on waiting."""
        self._feeds: WeakValueDictionary[str, Feed] = WeakValueDictionary()
        self._folds = Folds()
        self._reaping: set[str] = set()
        self._stale: set[str] = set()
        self._requests = self._missed_beats = 0
        self._silent_until = host.monotonic()
        self._to_refresh, self._to_close = host.new_signal(), host.new_signal()
        self._quiet = host.new_signal()

    def open(self) -> Work[None]:
        running = yield from query(self.store.renew, self.worker, self.limits.lease)
        self._fail_orphans(running, others=True)
        for work in (self.writer.work(), self._refresh(), self._beat(), self._watch_beats()):
            self.host.spawn(work)
        if self.pusher:
            self.host.spawn(self.pusher.dispatch())

    def hurry(self) -> None:
        """Take the grace period away, from a `close` that is under way or still to come."""
        self._hurried = True
        self.progress()

    def close(self) -> Work[None]:
        """Let tasks and their streams finish. Then fail the rest, and let their clients hear."""
        host, self.closing = self.host, True
        deadline = host.monotonic() + self.limits.grace_period

        def until(condition: Callable[[], object], timeout: float) -> Work[bool]:
            return wait_until(host, self._quiet, condition, timeout)

        yield from until(lambda: self._hurried or not self.runs, deadline - host.monotonic())
        for run in list(self.runs):
            if run.away and not run.over:
                run.cancel()
                run.let_go()
            run.abort(_SHUT_DOWN)
        yield from until(lambda: not (self.runs and self.writer.working), CLOSING_TIME)
        if self.runs:
            host.report(f"the last events of {len(self.runs)} tasks could not be stored")
        self._wake_feeds()
        yield from until(lambda: self._hurried or self._is_idle(), deadline - host.monotonic())
        yield from until(self._is_idle, _LAST_WORDS)
        self.closed = True
        for signal in (self.writer.signal, self._to_refresh, self._to_close):
            signal.notify_all()
        for run in list(self.runs):
            self.drop(run, shutting_down())
        self._wake_feeds()
        if self.pusher:
            self.pusher.wake()
        yield from self.attempt(self.store.release, self.worker)

    def _is_idle(self) -> bool:
        return not self._requests and (self.pusher is None or self.pusher.idle)

    def count_request(self, change: int) -> None:
        self._requests += change
        self.progress()

    def progress(self) -> None:
        if self.closing:
            self._quiet.notify_all()

    def pause(self, seconds: float) -> Work[None]:
        yield from wait_until(self.host, self._to_close, lambda: self.closed, seconds)

    def attempt(self, method: Callable[..., Any], *args: Any, patient: bool = False) -> Work[Any]:
        """Call the store for background work. Return False if that fails."""
        try:
            return (yield Query(method, args, patient))
        except Exception as error:
            self.store_failed(error)
            return False

    def commit(self, writes: list[Write]) -> Work[list[TaskRecord | None]]:
        """Return no records if it fails. It has no timeout: a large write may rightly be slow."""
        return (yield from self.attempt(self.store.commit, writes, patient=True)) or []

    def probe(self) -> Work[bool]:
        """Find out whether the store takes a small write."""
        running = yield from self.attempt(self.store.renew, self.worker, self.limits.lease)
        self.failing = running is False
        return not self.failing

    def make_room(self) -> Work[None]:
        """A store in memory is pruned after each write, so that its limits hold at any speed."""
        if not self.store.blocks:
            yield from self.attempt(self.store.prune, self._feeds)

    def store_failed(self, error: Exception) -> None:
        """Tell the operator, but not of every try."""
        now, self.failing = self.host.monotonic(), True
        if now >= self._silent_until and not self.closed:
            self._silent_until = now + self.limits.lease
            if isinstance(error, StoreError):
                self.host.report(f"the task store failed: {error}")
            else:
                self.host.report("the task store failed", error)

    def feed(self, task_id: str) -> Feed:
        """Return the task's feed, which hears of every change from now on."""
        if (feed := self._feeds.get(task_id)) is None:
            feed = Feed(task_id, self.store, self.host.new_signal(), self._folds)
            self._feeds[task_id] = feed
        return feed

    def load(self, task_id: str) -> Work[tuple[Feed, TaskRecord | None]]:
        """Return a task's feed, which is up to date, and its record."""
        while True:
            feed = self.feed(task_id)  # First, so that no change falls in between.
            known = feed.last
            record = (yield from query(self.store.get, [task_id])).get(task_id)
            self._compare(feed, known, record)
            if feed.error is None:
                return feed, record

    def wait(self, feed: Feed, timeout: float | None = None) -> Wait:
        """Return the wait for news of a task, or raise if none can come."""
        if feed.error:
            raise feed.error
        if self.outage:
            raise store_failed()
        if self.closed or (self.closing and not self.runs):
            raise shutting_down()
        return Wait(feed.signal, timeout)

    def _wake_feeds(self) -> None:
        for feed in list(self._feeds.values()):
            feed.signal.notify_all()

    def admit(self, run: Run) -> None:
        self.runs.add(run)
        run.feed.runs.append(run)

    def retire(self, run: Run) -> None:
        if not run.done:
            run.over = run.done = True
            run.pending = []
            self.writer.forget(run)
            self.runs.remove(run)
            run.feed.runs.remove(run)
            run.feed.signal.notify_all()
            run.finished.notify_all()
            self.progress()

    def drop(self, run: Run, error: A2AError | None = None) -> None:
        """End a run whose task is no longer its own."""
        if not run.done:
            run.error, run.dropped, was_over = error, True, run.over
            self.retire(run)
            if not was_over:
                run.cancel()

    def abandon(self, feed: Feed, error: A2AError) -> None:
        """Give all who hold the feed this error. Whoever comes next starts from the store."""
        if feed.error is None:
            feed.error = error
            del self._feeds[feed.id]
            self._folds.take(feed.id)
            for run in list(feed.runs):
                self.drop(run, error)
            feed.signal.notify_all()

    def end(self, record: TaskRecord, state: TaskState, reason: str | None = None) -> Work[bool]:
        """End a task that runs anywhere or waits. False means that it has changed meanwhile.

        Writes to others' tasks stay out of the queue, which a wait for their locks would stop.
        """
        write = self._ending(record, state, reason, busy=bool(record.worker))
        (ended,) = yield from query(self.store.commit, [write])
        if ended:
            self.wrote(ended)
        return ended is not None

    def _ending(
        self, record: TaskRecord, state: TaskState, reason: str | None, *, busy: bool
    ) -> Write:
        """A task that may be `busy` is ended after whichever entry is its last by then."""
        entry, time = status_event(self.host, record.id, record.context_id, state, reason)
        return Write(record.id, None if busy else record.last, [entry], time, "")

    def wrote(self, record: TaskRecord) -> None:
        if record.state.terminal:
            self._folds.take(record.id)
        if feed := self._feeds.get(record.id):
            self.learn(feed, record)
        if self.pusher and record.has_webhooks:
            self.pusher.wake()

    def learn(self, feed: Feed, record: TaskRecord) -> None:
        feed.update(record)
        if (record := feed.record or record).worker == self.worker:  # That may be the newer one.
            return
        # A run that is over may be looking at its own last write, whose result is on its way.
        for run in [run for run in feed.runs if not run.over and run.accepted]:
            if record.last > run.stored and record.worker not in run.workers:
                if run.away and run.workers[0] == self.worker and record.worker:
                    run.let_go()  # The handler has handed it off, and need not be stopped for that.
                else:
                    self.drop(run)

    def _compare(self, feed: Feed, known: int, record: TaskRecord | None) -> None:
        """Take in a record that was asked for when the feed knew of that many entries."""
        if record is not None and record.last >= known:
            self.learn(feed, record)
        elif record is not None:
            self.host.report(f"the task store has lost events of task {feed.id}")
            self.abandon(feed, InternalError(_ROLLED_BACK))
        elif known:
            self.abandon(feed, TaskNotFoundError("The task has been deleted"))

    def changed(self, task_ids: Collection[str] | None) -> None:
        """Another worker has written to these tasks, or to any."""
        feeds = self._feeds
        self._stale.update(feeds if task_ids is None else [id for id in task_ids if id in feeds])
        if self._stale:
            self._to_refresh.notify_all()
        if self.pusher:  # The writer may be one that sends no pushes.
            self.pusher.wake_soon()

    def _refresh(self) -> Work[None]:
        while not self.closed:
            if self._stale:
                yield from self._look()
            else:
                yield Wait(self._to_refresh)

    def _look(self) -> Work[None]:
        ids, self._stale = self._stale, set()
        known = {feed: feed.last for id in ids if (feed := self._feeds.get(id))}
        records = yield from self.attempt(self.store.get, ids)
        if records is False:
            self._stale |= ids
            yield from self.pause(RETRY)
            return
        for feed, last in known.items():
            self._compare(feed, last, records.get(feed.id))

    def _beat(self) -> Work[None]:
        host, lease = self.host, self.limits.lease
        contact = patient_until = host.monotonic()
        while True:
            yield from self.pause(lease / _BEATS)
            if self.closed:
                return
            running = yield from self.attempt(self.store.renew, self.worker, lease)
            now = host.monotonic()
            if running is False or now - contact > lease / 2:
                # The others could not renew either, perhaps. Give them the time to.
                patient_until = now + lease / 2
            if running is False:
                continue
            contact, self._missed_beats = now, 0
            self.outage = self.failing = False
            self._fail_orphans(running, others=now >= patient_until)
            self.changed(None)  # In case a notification was lost.
            yield from self.attempt(self.store.prune, set(self._feeds))

    def _watch_beats(self) -> Work[None]:
        """Notice a store that is away, whether its calls fail or never return.

        Beats are counted, not seconds: time for which this process stood still says nothing.
        """
        while not self.closed:
            if self._missed_beats > _BEATS:
                self.outage = True
                self.store_failed(StoreError("it has been away for a whole lease"))
                self._wake_feeds()
            self._missed_beats += 1
            yield from self.pause(self.limits.lease / _BEATS)

    def is_overdue(self, record: TaskRecord) -> bool:
        deadline = deadline_of(record.worker)
        return deadline is not None and deadline <= self.host.wall_time() * 1e6

    def fail_overdue(self, record: TaskRecord) -> Work[bool]:
        return self.end(record, TaskState.FAILED, _OVERDUE)

    def _fail_orphans(self, running: list[TaskRecord], *, others: bool) -> None:
        """This does nothing to a dead worker's task that has moved on since it was read."""
        orphans: dict[str, list[TaskRecord]] = {}  # By worker, as a frozen one may hold locks.
        for record in running:
            worker, feed = record.worker, self._feeds.get(record.id)
            if deadline_of(worker) is not None:
                if self.is_overdue(record):
                    orphans.setdefault("", []).append(record)
            elif others if worker != self.worker else not (feed and feed.runs):
                orphans.setdefault(worker, []).append(record)
        for worker in [worker for worker in orphans if worker not in self._reaping]:
            self._reaping.add(worker)
            self.host.spawn(self._reap(worker, orphans[worker]))

    def _reap(self, worker: str, records: list[TaskRecord]) -> Work[None]:
        """With no `worker`, these are tasks that were handed off."""
        reason = {"": _OVERDUE, self.worker: _LOST}.get(worker, _DIED)
        while records and not self.closed:
            batch, records = records[:BATCH], records[BATCH:]
            writes = [
                self._ending(each, TaskState.FAILED, reason, busy=not worker) for each in batch
            ]
            for ended in filter(None, (yield from self.commit(writes))):
                self.wrote(ended)
        self._reaping.remove(worker)

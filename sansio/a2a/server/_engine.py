"""One worker's share of a store: its runs, the feeds that it follows, and its life."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any
from weakref import WeakValueDictionary

from .._errors import A2AError, InternalError, TaskNotFoundError
from .._models import TaskState
from ._agent import TaskLimits
from ._effects import Host, Query, Wait, Work, query, wait_until
from ._errors import shutting_down, store_failed
from ._events import status_entry
from ._feed import Feed, Folds
from ._lease import Lease
from ._push import Pusher
from ._push_policy import PushPolicy
from ._run import Run
from ._writer import RETRY, Writer
from .storage import Store, StoreError, TaskRecord, Write

CLOSING_TIME = 5.0
_LAST_WORDS = 1.0  # Seconds for open requests to pass on that their tasks have failed.

_SHUT_DOWN = "The server shut down before the task was done."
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
        self.feeds: WeakValueDictionary[str, Feed] = WeakValueDictionary()
        self._folds = Folds()
        self._stale: set[str] = set()
        self._requests = 0
        self._silent_until = host.monotonic()
        self._to_refresh, self._to_close = host.new_signal(), host.new_signal()
        self._quiet = host.new_signal()

    def open(self) -> Work[None]:
        running = yield from query(self.store.renew, self.worker, self.limits.lease)
        lease = Lease(self)
        lease.fail_orphans(running, others=True)
        for work in (self.writer.work(), self._refresh(), lease.beat(), lease.watch()):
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
        self.wake_feeds()
        yield from until(lambda: self._hurried or self._is_idle(), deadline - host.monotonic())
        yield from until(self._is_idle, _LAST_WORDS)
        self.closed = True
        for signal in (self.writer.signal, self._to_refresh, self._to_close):
            signal.notify_all()
        for run in list(self.runs):
            self.drop(run, shutting_down())
        self.wake_feeds()
        if self.pusher:
            self.pusher.wake()
        yield from self.attempt(self.store.release, self.worker)

    def _is_idle(self) -> bool:
        return not self._requests and (self.pusher is None or self.pusher.idle)

    def count_request(self, change: int) -> None:
        self._requests += change
        self.progress()

    def progress(self) -> None:
        """Have a `close` that is waiting look again at what is still under way."""
        if self.closing:
            self._quiet.notify_all()

    def pause(self, seconds: float) -> Work[bool]:
        """Wait for that long. Return False as soon as the engine is closed."""
        return not (yield from wait_until(self.host, self._to_close, lambda: self.closed, seconds))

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

    def store_failed(self, error: Exception) -> None:
        """Tell the operator, but not of every try."""
        now, self.failing = self.host.monotonic(), True
        if now >= self._silent_until and not self.closed:
            self._silent_until = now + self.limits.lease
            is_bug = not isinstance(error, StoreError)  # Then its traceback is wanted.
            self.host.report(f"the task store failed: {error}", error if is_bug else None)

    def feed(self, task_id: str) -> Feed:
        """Return the task's feed, which hears of every change from now on."""
        if (feed := self.feeds.get(task_id)) is None:
            feed = self.feeds[task_id] = Feed(task_id, self.store, self.host, self._folds)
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

    def wake_feeds(self) -> None:
        for feed in list(self.feeds.values()):
            feed.signal.notify_all()

    def admit(self, run: Run) -> None:
        self.runs.add(run)
        run.feed.runs.append(run)

    def retire(self, run: Run) -> None:
        """Forget a run of which nothing more will be stored."""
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
            del self.feeds[feed.id]
            self._folds.take(feed.id)
            for run in list(feed.runs):
                self.drop(run, error)
            feed.signal.notify_all()

    def set_status(
        self, record: TaskRecord, state: TaskState, reason: str | None = None, worker: str = ""
    ) -> Work[TaskRecord | None]:
        """Add a status to a task that runs anywhere or waits. None means that it has moved on.

        Writes to others' tasks stay out of the queue, which a wait for their locks would stop.
        """
        entry, time = status_entry(self.host, record.id, record.context_id, state, reason)
        write = Write(record.id, None if record.worker else record.last, [entry], time, worker)
        if written := (yield from query(self.store.commit, [write]))[0]:
            self.wrote(written)
        return written

    def wrote(self, record: TaskRecord) -> None:
        if record.state.terminal:
            self._folds.take(record.id)
        if feed := self.feeds.get(record.id):
            self.learn(feed, record)
        if self.pusher and record.has_webhooks:
            self.pusher.wake()

    def learn(self, feed: Feed, record: TaskRecord) -> None:
        """Take in a task's record, and stop the runs that have lost the task to another holder."""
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
        feeds = self.feeds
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
        known = {feed: feed.last for id in ids if (feed := self.feeds.get(id))}
        records = yield from self.attempt(self.store.get, ids)
        if records is False:
            self._stale |= ids
            yield from self.pause(RETRY)
            return
        for feed, last in known.items():
            self._compare(feed, last, records.get(feed.id))

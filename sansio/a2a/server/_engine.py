"""The work that outlives any request: storing events, the lease, and news from other workers."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any
from weakref import WeakValueDictionary

from .._errors import A2AError, ServerError
from .._models import TaskState
from ._agent import TaskLimits
from ._effects import Host, Wait, Work, query, wait_until
from ._feed import Feed
from ._push import Pusher
from ._push_policy import PushPolicy
from ._run import Run, status_event
from .storage import Store, StoreError, TaskRecord, Write

_BEATS = 5  # Renewals in the length of a lease.
_RETRY = 0.25
_BATCH = 256  # Tasks in one transaction.
CLOSING_TIME = 5.0
_LAST_WORDS = 1.0  # Seconds for open requests to pass on that their tasks have failed.

_DIED = "The server that ran this task stopped before the task was done."
_LOST = "The server lost its connection to the task store while it started this task."
_SHUT_DOWN = "The server shut down before the task was done."


class UnavailableError(ServerError):
    http = (503, "UNAVAILABLE")


def store_failed() -> A2AError:
    return UnavailableError("The task store is not available")


def shutting_down() -> A2AError:
    return UnavailableError("The server is shutting down")


class Engine:
    """The runs' entries go through one queue, and what has gathered there is one transaction.

    A write names the entry that it follows. So when two workers race to answer, cancel or fail a
    task, the store picks one, and a handler that has lost its task can add nothing to it.
    """

    def __init__(
        self, host: Host, store: Store, limits: TaskLimits, push: PushPolicy | None
    ) -> None:
        self.host, self.store, self.limits = host, store, limits
        self.worker = host.new_id()
        self.pusher = Pusher(self, push) if push else None
        self.runs: set[Run] = set()
        self.closing = self.closed = False
        self.outage = False
        """The store has been away for longer than a lease, so nobody should go on waiting."""
        self._feeds: WeakValueDictionary[str, Feed] = WeakValueDictionary()
        self._ready: dict[Run, None] = {}
        self._reaping: set[str] = set()
        self._stale: set[str] = set()
        self._requests = 0
        self._silent_until = host.monotonic()
        self._to_write, self._to_refresh = host.new_signal(), host.new_signal()
        self._to_close, self._quiet = host.new_signal(), host.new_signal()

    def open(self) -> Work[None]:
        running = yield from query(self.store.renew, self.worker, self.limits.lease)
        self._fail_orphans(running, others=True)
        for work in (self._write(), self._refresh(), self._beat()):
            self.host.spawn(work)
        if self.pusher:
            self.host.spawn(self.pusher.dispatch())

    def close(self) -> Work[None]:
        """Fail the tasks that still run, and let their clients and webhooks hear of it."""
        host, self.closing = self.host, True
        yield from wait_until(host, self._quiet, lambda: not self.runs, self.limits.grace_period)
        for run in list(self.runs):
            run.abort(_SHUT_DOWN)
        if not (yield from wait_until(host, self._quiet, lambda: not self.runs, CLOSING_TIME)):
            host.report(f"the last events of {len(self.runs)} tasks could not be stored")
        self._wake_feeds()
        yield from wait_until(host, self._quiet, self._is_idle, _LAST_WORDS)
        self.closed = True
        for signal in (self._to_write, self._to_refresh, self._to_close):
            signal.notify_all()
        for run in list(self.runs):
            self._drop(run, shutting_down())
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

    def attempt(self, method: Callable[..., Any], *args: Any) -> Work[Any]:
        """Call the store for background work. Return False if that fails."""
        try:
            return (yield from query(method, *args))
        except Exception as error:
            self.store_failed(error)
            return False

    def store_failed(self, error: Exception) -> None:
        """Tell the operator, but not of every try."""
        now = self.host.monotonic()
        if now >= self._silent_until and not self.closed:
            self._silent_until = now + self.limits.lease
            if isinstance(error, StoreError):
                self.host.report(f"the task store failed: {error}")
            else:
                self.host.report("the task store failed", error)

    def feed(self, task_id: str) -> Feed:
        """Return the task's feed, which hears of every change from now on."""
        if (feed := self._feeds.get(task_id)) is None:
            feed = self._feeds[task_id] = Feed(task_id, self.store, self.host.new_signal())
        return feed

    def wait(self, feed: Feed) -> Wait:
        """Return the wait for news of a task, or raise if none can come."""
        if self.outage:
            raise store_failed()
        if self.closed or (self.closing and not self.runs):
            raise shutting_down()
        return Wait(feed.signal)

    def _wake_feeds(self) -> None:
        for feed in list(self._feeds.values()):
            feed.signal.notify_all()

    def admit(self, run: Run, *, store_first: bool) -> None:
        """Start a run. With `store_first`, its handler is called only if the store takes it."""
        self.runs.add(run)
        run.feed.runs.append(run)
        if store_first:
            run.begin()
        else:
            self._start(run)

    def _start(self, run: Run) -> None:
        if not run.started and not run.over:
            run.started = True
            self.host.start_handler(run)

    def schedule(self, run: Run) -> None:
        self._ready[run] = None
        self._to_write.notify_all()

    def retire(self, run: Run) -> None:
        if not run.done:
            run.over = run.done = True
            run.pending = []
            self._ready.pop(run, None)
            self.runs.remove(run)
            run.feed.runs.remove(run)
            run.feed.signal.notify_all()
            self.progress()

    def _drop(self, run: Run, error: A2AError | None = None) -> None:
        """End a run whose task is no longer its own."""
        if not run.done:
            run.error, was_over = error, run.over
            self.retire(run)
            if not was_over:
                run.cancel()

    def cancel(self, record: TaskRecord) -> Work[bool]:
        """Cancel a task that runs anywhere or waits. False means that it has changed meanwhile.

        Writes to others' tasks stay out of the queue, which a wait for their locks would stop.
        """
        write = self._ending(record, TaskState.CANCELED, None)
        if record.worker:
            write = write._replace(after=None)
        (ended,) = yield from query(self.store.commit, [write])
        if ended:
            self._wrote(ended)
        return ended is not None

    def _ending(self, record: TaskRecord, state: TaskState, reason: str | None) -> Write:
        entry, time = status_event(self.host, record.id, record.context_id, state, reason)
        return Write(record.id, record.last, [entry], time, "")

    def _write(self) -> Work[None]:
        batch: dict[Run, Write] = {}
        while not self.closed:
            if batch or self._ready:
                batch = yield from self._commit(batch)
            else:
                yield Wait(self._to_write)

    def _commit(self, batch: dict[Run, Write]) -> Work[dict[Run, Write]]:
        """Store what is ready, and the writes that failed before. Return those to try again."""
        for run in [run for run in self._ready if run not in batch][:_BATCH]:
            del self._ready[run]
            batch[run] = run.take(self.worker)
        records = yield from self.attempt(self.store.commit, list(batch.values()))
        if records is False:
            # Whoever has not been promised anything is told. A running task keeps its events.
            for run in batch:
                if not run.accepted:
                    self._drop(run, store_failed())
            yield from self.pause(_RETRY)
            return {run: write for run, write in batch.items() if not run.done}
        for (run, write), record in zip(batch.items(), records, strict=True):
            self._stored(run, write, record)
        if not self.store.blocks:
            yield from self.attempt(self.store.prune, self._feeds)
        return {}

    def _stored(self, run: Run, write: Write, record: TaskRecord | None) -> None:
        if record is None:
            self._drop(run)
            self.changed([run.feed.id])
            return
        run.feed.remember(run.stored, write.entries)
        run.stored += len(write.entries)
        run.feed.signal.notify_all()
        if run.over and not run.pending:
            self.retire(run)
        self._wrote(record)
        self._start(run)

    def _wrote(self, record: TaskRecord) -> None:
        if feed := self._feeds.get(record.id):
            self.learn(feed, record)
        if self.pusher and record.has_webhooks:
            self.pusher.wake()

    def learn(self, feed: Feed, record: TaskRecord) -> None:
        feed.update(record)
        if feed.record and feed.record.state.terminal:  # That may be newer than this record.
            # A run that is over may be looking at its own last write, whose result is on its way.
            for run in [run for run in feed.runs if not run.over and run.accepted]:
                self._drop(run)

    def changed(self, task_ids: Collection[str] | None) -> None:
        """Another worker has written to these tasks, or to any."""
        feeds = self._feeds
        self._stale.update(feeds if task_ids is None else [id for id in task_ids if id in feeds])
        if self._stale:
            self._to_refresh.notify_all()

    def _refresh(self) -> Work[None]:
        while not self.closed:
            if self._stale:
                yield from self._look()
            else:
                yield Wait(self._to_refresh)

    def _look(self) -> Work[None]:
        ids, self._stale = self._stale, set()
        existed = {id for id in ids if (feed := self._feeds.get(id)) and feed.last}
        records = yield from self.attempt(self.store.get, ids)
        if records is False:
            self._stale |= ids
            yield from self.pause(_RETRY)
            return
        for id in ids:
            if (feed := self._feeds.get(id)) is None:
                continue
            if id in records:
                self.learn(feed, records[id])
            elif id in existed:
                feed.gone = True
                feed.signal.notify_all()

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
                if now - contact > lease:
                    self.outage = True
                    self._wake_feeds()
                continue
            contact, self.outage = now, False
            self._fail_orphans(running, others=now >= patient_until)
            self.changed(None)  # In case a notification was lost.
            if self.pusher:
                self.pusher.wake()
            yield from self.attempt(self.store.prune, set(self._feeds))

    def _fail_orphans(self, running: list[TaskRecord], *, others: bool) -> None:
        """This does nothing to a task that has moved on since it was read."""
        orphans: dict[str, list[TaskRecord]] = {}
        for record in running:
            feed = self._feeds.get(record.id)
            if others if record.worker != self.worker else not (feed and feed.runs):
                orphans.setdefault(record.worker, []).append(record)
        for worker in orphans.keys() - self._reaping:
            self._reaping.add(worker)
            self.host.spawn(self._reap(worker, orphans[worker]))

    def _reap(self, worker: str, records: list[TaskRecord]) -> Work[None]:
        reason = _LOST if worker == self.worker else _DIED
        while records and not self.closed:
            writes = [self._ending(each, TaskState.FAILED, reason) for each in records[-_BATCH:]]
            del records[-_BATCH:]
            for ended in filter(None, (yield from self.attempt(self.store.commit, writes)) or ()):
                self._wrote(ended)
        self._reaping.remove(worker)

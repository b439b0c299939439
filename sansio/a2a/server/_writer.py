"""Storing what the runs have to say.

Their entries go through one queue, and what has gathered there is one transaction. A write names
the entry that it follows. So when two workers race to answer, cancel or fail a task, the store
picks one, and a holder that has lost its task can add nothing to it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._errors import InternalError
from .._models import TaskState
from ._effects import Wait, Work
from ._errors import store_failed
from ._events import status_entry
from ._run import Run
from .storage import TaskRecord, Write, size_of

if TYPE_CHECKING:
    from ._engine import Engine

RETRY = 0.25
BATCH = 256  # Tasks in one transaction.
_BATCH_SIZE = 8 * 1024 * 1024  # Bytes in one transaction, unless a single write has more.
_STRIKES = 3  # Failures of a write while the store works, after which it counts as refused.
_REFUSED = "The task store could not take this task's events."


class Writer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._ready: dict[Run, None] = {}
        self._apart: set[Run] = set()  # Those whose write is being tried by itself.
        self.signal = engine.host.new_signal()
        self.working = True

    def schedule(self, run: Run) -> None:
        if run not in self._apart:
            self._ready[run] = None
            self.signal.notify_all()

    def forget(self, run: Run) -> None:
        self._ready.pop(run, None)

    def work(self) -> Work[None]:
        batch: dict[Run, Write] = {}
        try:
            while not self._engine.closed:
                if batch or self._ready:
                    batch = yield from self._commit(batch or self._gather())
                else:
                    yield Wait(self.signal)
        finally:  # An event loop that ends may cancel this before the engine is closed.
            self.working = False

    def _gather(self) -> dict[Run, Write]:
        batch: dict[Run, Write] = {}
        room = _BATCH_SIZE
        for run in self._ready:
            room -= size_of(run.pending)
            if batch and (room < 0 or len(batch) == BATCH):
                break
            batch[run] = run.next_write()
        for run in batch:
            del self._ready[run]
        return batch

    def _commit(self, batch: dict[Run, Write]) -> Work[dict[Run, Write]]:
        """Store a batch. Return what is to be tried again."""
        engine = self._engine
        if records := (yield from engine.commit(list(batch.values()))):
            for (run, write), record in zip(batch.items(), records, strict=True):
                self._stored(run, write, record)
            if not engine.store.blocks:  # The limits of a store in memory must hold at any speed.
                yield from engine.attempt(engine.store.prune, engine.feeds)
            return {}
        if (yield from engine.probe()):  # So one of these writes may be to blame.
            for run, write in batch.items():
                self._apart.add(run)
                self.forget(run)
                engine.host.spawn(self._try_alone(run, write))
            return {}
        # A running task keeps its events until the store is back.
        for run in [*batch, *self._ready]:
            self._spare(run)
        yield from engine.pause(RETRY)
        return {run: write for run, write in batch.items() if not run.done}

    def _spare(self, run: Run) -> None:
        """Refuse a message that has not been acted on, and give a bare reply without its record."""
        if not run.started or run.reply:
            self._engine.drop(run, store_failed())

    def _try_alone(self, run: Run, write: Write) -> Work[None]:
        engine, strikes = self._engine, 0
        while not (run.done or engine.closed):
            if records := (yield from engine.commit([write])):
                self._stored(run, write, records[0])
                break
            self._spare(run)
            strikes = strikes + 1 if (yield from engine.probe()) else 0
            if strikes >= _STRIKES and not run.done:
                yield from self._give_up(run, write, strikes - _STRIKES)
            yield from engine.pause(RETRY)
        self._apart.discard(run)
        if run.pending:
            self.schedule(run)

    def _give_up(self, run: Run, write: Write, tries: int) -> Work[None]:
        """Store a failure in place of a write, after what came before its large entries."""
        engine = self._engine
        sizes = [size_of([entry]) for entry in write.entries]
        largest = max(sizes)
        small = next(index for index, size in enumerate(sizes) if size > largest / 2)
        kept = max(0 if tries else small, not run.accepted)
        entry, time = status_entry(
            engine.host, run.feed.id, run.context_id, TaskState.FAILED, _REFUSED
        )
        ending = write._replace(entries=[*write.entries[:kept], entry], updated=time)
        records = yield from engine.commit([ending])
        if records and records[0]:
            engine.host.report(f"task {run.feed.id} failed: the store refused {sum(sizes)} bytes")
            run.stored += len(ending.entries)
            engine.drop(run)
            engine.wrote(records[0])
        elif tries * RETRY > engine.limits.lease:
            engine.abandon(run.feed, InternalError(_REFUSED))

    def _stored(self, run: Run, write: Write, record: TaskRecord | None) -> None:
        engine, end = self._engine, run.stored + len(write.entries)
        # A new holder that has written the same again makes a stale write look like a repeat.
        if record is None or (
            run.away and (record.last != end or record.worker not in ("", write.worker))
        ):
            engine.drop(run)
            engine.changed([run.feed.id])
            return
        run.feed.remember(run.stored, write.entries)
        run.stored, run.started = end, True
        run.feed.signal.notify_all()
        if run.over and not run.pending:
            engine.retire(run)
        engine.wrote(record)

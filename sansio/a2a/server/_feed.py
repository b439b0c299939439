"""A task's log, as one process sees it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from .._dialect import Dialect
from .._errors import A2AError, TaskNotFoundError
from .._models import ArtifactUpdate, Message, Task
from .._reducer import TaskReducer
from ._effects import GIVE_WAY, Host, Work, compute, query
from ._events import Decoded, decode, encode
from .storage import Entry, Store, TaskRecord, size_of

if TYPE_CHECKING:
    from ._run import Run

_TAIL_SIZE = 128 * 1024
_KEPT_FOLDS, _KEPT_SIZE = 1000, 32 * 1024 * 1024
_WORTH_KEEPING = 16  # Entries. A shorter log is quickly read again.


class Fold:
    """What the first `count` entries of a log add up to."""

    def __init__(self, decoded: Iterable[Decoded] = ()) -> None:
        self.reducer = TaskReducer()
        self.count = self.size = 0
        self.newest: Entry | None = None
        self.answer: Message | None = None
        """The caller's latest answer to a question."""
        self.turn_start = 1
        """The number of the entry that has the caller's latest message."""
        self.keys: dict[str, str] = {}
        """The keys of writes, each with the id of the artifact that it wrote to, if any."""
        self.unfinished: dict[str, None] = {}
        """The artifacts that this turn has written to, and not yet ended."""
        self.add(decoded)

    @property
    def task(self) -> Task:
        assert self.reducer.task is not None
        return self.reducer.task

    def add(self, decoded: Iterable[Decoded]) -> None:
        for entry, event, note in decoded:
            self.count, self.newest, artifact_id = self.count + 1, entry, ""
            self.size += len(entry.data) + len(entry.message or b"")
            if type(event) is ArtifactUpdate:
                self.unfinished[artifact_id := event.artifact.artifact_id] = None
                if event.last_chunk:
                    del self.unfinished[artifact_id]
            if isinstance(note, str):
                self.keys[note] = artifact_id
            elif note is not None:
                self.answer, self.turn_start, self.unfinished = note, self.count, {}
                self.reducer.apply(note)
            self.reducer.apply(event)


class Folds:
    """The folds of the latest tasks that may go on, so that a turn reads only what is new."""

    def __init__(self) -> None:
        self._folds: dict[str, tuple[Fold, int]] = {}
        self._size = 0

    def take(self, task_id: str) -> Fold | None:
        fold, size = self._folds.pop(task_id, (None, 0))
        self._size -= size
        return fold

    def keep(self, task_id: str, fold: Fold) -> None:
        self.take(task_id)
        goes_on = not fold.reducer.status.state.terminal
        if goes_on and fold.count >= _WORTH_KEEPING and fold.size <= _KEPT_SIZE:
            self._folds[task_id] = fold, fold.size
            self._size += fold.size
            while len(self._folds) > _KEPT_FOLDS or self._size > _KEPT_SIZE:
                self.take(next(iter(self._folds)))


class Feed:
    """The stored entries of one task, for as long as a handler or a request holds this object.

    Readers have nothing but a position in the log. Those that keep up share the newest entries
    from memory, and the others read the store, so a slow one costs nothing and misses nothing.
    """

    def __init__(self, task_id: str, store: Store, host: Host, folds: Folds) -> None:
        self.id, self.signal, self._store, self._folds = task_id, host.new_signal(), store, folds
        self.record: TaskRecord | None = None
        self.last = 0
        self.error: A2AError | None = None
        """Why no more news will come."""
        self.runs: list[Run] = []
        self._tail: list[Entry] = []
        self._tail_start = self._tail_size = 0
        self._legacy: dict[tuple[Dialect, int], bytes] = {}
        self._fold: Fold | None = None

    def update(self, record: TaskRecord) -> None:
        if record.last > self.last:
            self.record, self.last = record, record.last
            self.signal.notify_all()

    def remember(self, after: int, entries: Sequence[Entry]) -> None:
        end = self._tail_start + len(self._tail)
        if after + len(entries) <= end:
            return
        if after != end or self._tail_size > _TAIL_SIZE:
            self._tail, self._tail_start, self._tail_size, self._legacy = [], after, 0, {}
        self._tail += entries
        self._tail_size += size_of(entries)

    def read(self, after: int, until: int) -> Work[list[Entry]]:
        """Return one or more of the entries in a range that is known to have been stored."""
        start = self._tail_start
        if start <= after < start + len(self._tail):
            return self._tail[after - start : until - start]
        entries = yield from query(self._store.read, self.id, after, until)
        if not entries:
            raise self.error or TaskNotFoundError("The task has been deleted")
        self.remember(after, entries)
        return entries

    def payload(self, number: int, entry: Entry, dialect: Dialect) -> bytes:
        """Return an entry's JSON in a dialect. It is made once for all readers that keep up."""
        if dialect.version == "1.0":
            return entry.data
        if (data := self._legacy.get((dialect, number))) is None:
            data = encode(decode([entry])[0][1], dialect)
            if number > self._tail_start:
                self._legacy[dialect, number] = data
        return data

    def advance(self, fold: Fold, until: int) -> Work[Fold]:
        """Add the entries up to that number to a fold, which other readers may be adding to."""
        while (after := fold.count) < until:
            entries = yield from self.read(after, until)
            decoded = yield from compute(size_of(entries), decode, entries)
            fold.add(decoded[fold.count - after :])
            if fold.count < until:
                yield GIVE_WAY
        return fold

    def snapshot(self) -> Work[Fold]:
        """Return the fold of the whole log. It is shared, so it may move on at the next yield."""
        if self._fold is None:
            kept = yield from self._kept_fold()
            self._fold = self._fold or kept or Fold()  # Another reader may have been quicker.
        self._folds.keep(self.id, (yield from self.advance(self._fold, self.last)))
        return self._fold

    def _kept_fold(self) -> Work[Fold | None]:
        """Return an earlier feed's fold, unless the store has been rolled back since."""
        if (fold := self._folds.take(self.id)) is None or fold.count > self.last:
            return None
        newest = (yield from self.read(fold.count - 1, self.last))[0]
        return fold if newest == fold.newest else None

"""A task's log, as one process sees it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ... import _json
from .._card import REST
from .._dialect import Dialect
from .._errors import TaskNotFoundError
from .._models import Event, Message, Task
from .._reading import read_event
from .._reducer import TaskReducer
from ._effects import Signal, Wait, Work, query
from .storage import Entry, Store, TaskRecord

if TYPE_CHECKING:
    from ._run import Run

STORED = Dialect("1.0", REST)  # Its events are bare StreamResponses.
_TAIL_SIZE = 128 * 1024


def encode(event: Event, dialect: Dialect = STORED) -> bytes:
    """Return an event's JSON, without JSON-RPC's envelope."""
    data = dialect.encode_event(event)
    return _json.dumps(data if dialect.binding == REST else data["result"])


def decode(entry: Entry) -> Any:
    return read_event(_json.loads(entry.data))


def fold(reducer: TaskReducer, entries: Iterable[Entry]) -> None:
    for entry in entries:
        if entry.message is not None:
            reducer.apply(Message.from_json(_json.loads(entry.message)))
        reducer.apply(decode(entry))


def size_of(entries: Iterable[Entry]) -> int:
    return sum([len(entry.data) + len(entry.message or b"") for entry in entries])


class Feed:
    """It lives while a handler or a request holds it, and knows only of what has been stored.

    Readers have nothing but a position in the log. Those that keep up share the newest entries
    from memory, and the others read the store, so a slow one costs nothing and misses nothing.
    """

    def __init__(self, task_id: str, store: Store, signal: Signal) -> None:
        self.id = task_id
        self.signal = signal
        self.record: TaskRecord | None = None
        self.last = 0
        self.gone = False
        self.runs: list[Run] = []
        self._store = store
        self._tail: list[Entry] = []
        self._tail_start = self._tail_size = 0
        self._legacy: dict[tuple[str, int], bytes] = {}
        self._reducer = TaskReducer()
        self._folded = 0
        self.folded_size = 0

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
            raise TaskNotFoundError("The task has been deleted")
        self.remember(after, entries)
        return entries

    def payload(self, number: int, entry: Entry, dialect: Dialect) -> bytes:
        """Return an entry's JSON, which is made once for all who keep up."""
        if dialect.version == "1.0":
            return entry.data
        key = (dialect.binding, number)
        if (data := self._legacy.get(key)) is None:
            data = encode(decode(entry), dialect)
            if number > self._tail_start:
                self._legacy[key] = data
        return data

    def snapshot(self) -> Work[tuple[Task, int]]:
        """Return the task, and the number of the last entry in it."""
        until = self.last
        while (after := self._folded) < until:
            entries = yield from self.read(after, until)
            entries = entries[self._folded - after :]  # Another reader may have been quicker.
            fold(self._reducer, entries)
            self._folded += len(entries)
            self.folded_size += size_of(entries)
            if self._folded < until:
                yield Wait(self.signal, 0)  # A long log must not hold the other tasks up.
        task = self._reducer.task
        assert task is not None
        return task, self._folded

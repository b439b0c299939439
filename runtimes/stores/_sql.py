"""What SQLite and PostgreSQL share: the pool of connections, and nearly every statement."""

from __future__ import annotations

import contextlib
import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, Protocol, TypeVar

import attrs

from sansio.a2a import TaskState
from sansio.a2a.server import storage
from sansio.a2a.server.storage import Entry, OnChange, StoreError, TaskRecord, Webhook, Write

from ._schema import VERSIONS

_CLAIM_AGE = 86_400_000_000
_TASK = "id, owner, context_id, state, updated, last_event, worker, has_webhooks"
_WEBHOOK = "task_id, id, version, config, delivered, target"
_UPDATE_TASK = """ON CONFLICT (id) DO UPDATE SET state = excluded.state, updated = excluded.updated,
    last_event = excluded.last_event, worker = excluded.worker,
    has_webhooks = excluded.has_webhooks"""
_STATES = {state.value: state for state in TaskState}
_PRUNED = 500  # Tasks in one transaction.
_PRUNINGS = 20  # Transactions in a row, which must leave time to renew the lease.
_MAX_CONNECTIONS = 8

_T = TypeVar("_T")


class Connection(Protocol):
    """It commits each statement by itself, and marks parameters with "?"."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...
    def close(self) -> None: ...


def rows_of(db: Connection, sql: str, *parameters: Any) -> list[Any]:
    return list(db.execute(sql, parameters).fetchall())


def _record(row: Sequence[Any]) -> TaskRecord:
    return TaskRecord(row[0], row[1], row[2], _STATES[row[3]], row[4], row[5], row[6], bool(row[7]))


def _entries(rows: Iterable[Sequence[Any]]) -> list[Entry]:
    return [Entry(data, state and _STATES[state], message) for data, state, message in rows]


def _read(db: Connection, task_id: str, after: int, until: int) -> list[Entry]:
    sql = f"""
        SELECT data, state, message FROM a2a_events
        WHERE task_id = ? AND number > ? AND number <= (
            SELECT max(number) FROM (
                SELECT number, sum(size) OVER (ORDER BY number) - size AS earlier FROM (
                    SELECT number, length(data) AS size FROM a2a_events
                    WHERE task_id = ? AND number > ? AND number <= ?
                ) AS sizes
            ) AS sums WHERE earlier < {storage.PAGE_SIZE}
        ) ORDER BY number"""
    until = min(until, after + storage.PAGE_ENTRIES)
    return _entries(rows_of(db, sql, task_id, after, task_id, after, until))


class SQLStore(storage.Store):
    TYPES: ClassVar[dict[str, str]]
    BEGIN: ClassVar[str]
    NOW: ClassVar[str]
    """The database's own clock, so that the workers' need not agree on leases."""
    AMONG: ClassVar[str]
    """Follows a column, and takes what `_array` gives."""
    LOCK: ClassVar[str] = ""
    LOCK_FREE: ClassVar[str] = ""
    """Follow a SELECT, to lock its rows: all of them, or those that nobody else has locked."""
    ERROR: ClassVar[type[Exception]]

    def __init__(self, max_age: float | None, max_tasks: int | None, create: bool) -> None:
        self._max_age, self._max_tasks = max_age, max_tasks
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(_MAX_CONNECTIONS)
        self._idle: list[Connection] = []
        self._closed = False
        self._watcher: tuple[threading.Thread, threading.Event] | None = None
        try:
            self._write(lambda db: self._migrate(db, create))
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _connect(self) -> Connection: ...

    @abstractmethod
    def _has_tables(self, db: Connection) -> bool:
        """Also keep other workers from creating them, until the transaction ends."""

    @abstractmethod
    def _array(self, items: Collection[str]) -> Any: ...

    @abstractmethod
    def _listen(self, db: Connection, callback: OnChange, stop: threading.Event) -> None:
        """Call back with None once nothing can be missed, and then for changes, until `stop`."""

    @abstractmethod
    def _describe(self, error: Exception) -> str: ...

    @abstractmethod
    def _insert(self, db: Connection, table: str, rows: list[Any], ending: str = "") -> None: ...

    def _announce(self, db: Connection, task_ids: list[str]) -> None:
        """Tell the other workers of changes, when the transaction commits."""

    def _is_passing(self, error: Exception) -> bool:
        """Whether a new connection might not meet this error."""
        return False

    def _use(self, work: Callable[[Connection], _T]) -> _T:
        """Every use can be repeated, so one that finds its connection dead gets a fresh one."""
        with self._slots:
            with self._lock:
                if self._closed:
                    raise StoreError("the store is closed")
                idle = self._idle.pop() if self._idle else None
            while True:
                try:
                    return self._attempt(idle or self._connect(), work)
                except self.ERROR as error:
                    if not (idle and self._is_passing(error)):
                        raise StoreError(self._describe(error)) from None
                    idle = None

    def _attempt(self, db: Connection, work: Callable[[Connection], _T]) -> _T:
        with contextlib.ExitStack() as ending:
            ending.callback(db.close)  # This rolls back.
            result = work(db)
            with self._lock:
                if not self._closed:
                    self._idle.append(db)
                    ending.pop_all()
            return result

    def _write(self, work: Callable[[Connection], _T]) -> _T:
        def transaction(db: Connection) -> _T:
            db.execute(self.BEGIN)
            result = work(db)
            db.execute("COMMIT")
            return result

        return self._use(transaction)

    def _select(self, sql: str, *parameters: Any) -> list[Any]:
        return self._use(lambda db: rows_of(db, sql, *parameters))

    def _change(self, sql: str, *parameters: Any) -> None:
        self._write(lambda db: db.execute(sql, parameters))

    def _migrate(self, db: Connection, create: bool) -> None:
        exists = self._has_tables(db)
        if not (exists or create):
            raise StoreError("there is no task store at that URL")  # The transaction rolls back.
        version = rows_of(db, "SELECT max(version) FROM a2a_schema")[0][0] if exists else 0
        if version > len(VERSIONS):
            raise StoreError(
                f"the task store's schema has version {version}, and this release of sansio knows "
                f"version {len(VERSIONS)}; upgrade sansio"
            )
        for step in VERSIONS[version:]:
            for statement in step.format_map(self.TYPES).split(";"):
                db.execute(statement)

    def record_agent(self, name: str, renamed_from: str | None) -> str:
        names = [each.encode("utf-8", "surrogatepass") for each in (name, renamed_from or name)]
        self._change("UPDATE a2a_schema SET agent = ? WHERE agent IS NULL OR agent = ?", *names)
        recorded: bytes = self._select("SELECT agent FROM a2a_schema")[0][0]
        return recorded.decode("utf-8", "surrogatepass")

    def claim_context(self, context_id: str, owner: str, now: int) -> str:
        def claim(db: Connection) -> list[Any]:
            db.execute("DELETE FROM a2a_claims WHERE made < ?", [now - _CLAIM_AGE])
            sql = "INSERT INTO a2a_claims VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            db.execute(sql, [context_id, owner, now])
            return rows_of(db, "SELECT owner FROM a2a_claims WHERE context_id = ?", context_id)

        sql = "SELECT owner FROM a2a_tasks WHERE context_id = ? ORDER BY updated LIMIT 1"
        return str((self._select(sql, context_id) or self._write(claim))[0][0])

    def _records(self, db: Connection, ids: Collection[str], lock: str) -> dict[str, TaskRecord]:
        sql = f"SELECT {_TASK} FROM a2a_tasks WHERE id {self.AMONG} ORDER BY id {lock}"
        return {row[0]: _record(row) for row in rows_of(db, sql, self._array(ids))}

    def commit(self, writes: Sequence[Write]) -> list[TaskRecord | None]:
        return self._write(lambda db: self._commit(db, writes))

    def _commit(self, db: Connection, writes: Sequence[Write]) -> list[TaskRecord | None]:
        records = self._records(db, {write.task_id for write in writes}, self.LOCK)
        results: list[TaskRecord | None] = []
        changed: dict[str, TaskRecord] = {}
        events: list[tuple[Any, ...]] = []
        for write in writes:
            id, old = write.task_id, records.get(write.task_id)
            if (record := write.applied_to(old)) is None:
                results.append(old if old and write.is_in(old, partial(_read, db)) else None)
                continue
            sql = "INSERT INTO a2a_messages VALUES (?, ?) ON CONFLICT DO NOTHING"
            if write.message_key and not db.execute(sql, [write.message_key, id]).rowcount:
                results.append(None)
                continue
            before = old.last if old else 0
            if write.webhook:
                self._set_webhook(db, write.webhook, before, before)
            for number, (data, state, message) in enumerate(write.entries, before + 1):
                events.append((id, number, state and state.value, data, message))
            records[id] = changed[id] = record
            results.append(record)
        if changed:
            self._save(db, changed, events)
        return results

    def _save(self, db: Connection, records: dict[str, TaskRecord], events: list[Any]) -> None:
        self._insert(db, "a2a_events", events)
        rows = [(*each[:3], each.state.value, *each[4:]) for each in records.values()]
        self._insert(db, "a2a_tasks", rows, _UPDATE_TASK)
        if due := [each.id for each in records.values() if each.has_webhooks]:
            last = "SELECT last_event FROM a2a_tasks WHERE a2a_tasks.id = task_id"
            sql = f"UPDATE a2a_webhooks SET target = ({last}) WHERE task_id {self.AMONG}"
            db.execute(sql, [self._array(due)])
        self._announce(db, list(records))

    def get(self, task_ids: Collection[str]) -> dict[str, TaskRecord]:
        return self._use(lambda db: self._records(db, task_ids, ""))

    def find_message(self, message_key: str) -> str | None:
        rows = self._select("SELECT task_id FROM a2a_messages WHERE message_key = ?", message_key)
        return rows[0][0] if rows else None

    def read(self, task_id: str, after: int, until: int) -> list[Entry]:
        return self._use(lambda db: _read(db, task_id, after, until))

    def read_statuses(self, task_id: str, until: int) -> list[Entry]:
        sql = """
            SELECT data, state, message FROM a2a_events
            WHERE task_id = ? AND number <= ? AND state IS NOT NULL ORDER BY number"""
        return _entries(self._select(sql, task_id, until))

    def list_tasks(self, query: storage.TaskQuery) -> tuple[list[TaskRecord], int]:
        given = {
            "owner = ?": query.owner,
            "context_id = ?": query.context_id or None,
            "state = ?": query.state and query.state.value,
            "updated >= ?": query.since,
        }
        tests = {test: value for test, value in given.items() if value is not None}
        matching = "FROM a2a_tasks WHERE " + " AND ".join(tests)
        page = "AND (updated, id) < (?, ?)" if query.before else ""
        sql = f"SELECT {_TASK} {matching} {page} ORDER BY updated DESC, id DESC LIMIT ?"
        rows = self._select(sql, *tests.values(), *(query.before or ()), query.limit)
        total = self._select(f"SELECT count(*) {matching}", *tests.values())[0][0]
        return [_record(row) for row in rows], total

    def set_webhook(self, webhook: Webhook) -> bool:
        def work(db: Connection) -> bool:
            id = webhook.task_id
            if record := self._records(db, [id], self.LOCK).get(id):
                db.execute("UPDATE a2a_tasks SET has_webhooks = TRUE WHERE id = ?", [id])
                self._set_webhook(db, webhook, record.last - record.state.terminal, record.last)
            return record is not None

        return self._write(work)

    def _set_webhook(self, db: Connection, webhook: Webhook, delivered: int, last: int) -> None:
        sql = """INSERT INTO a2a_webhooks VALUES (?, ?, ?, ?, ?, ?, '') ON CONFLICT (task_id, id)
            DO UPDATE SET version = excluded.version, config = excluded.config"""
        db.execute(sql, [*attrs.astuple(webhook)[:4], delivered, last])

    def webhooks(self, task_id: str) -> list[Webhook]:
        sql = f"SELECT {_WEBHOOK} FROM a2a_webhooks WHERE task_id = ? ORDER BY id"
        return [Webhook(*row) for row in self._select(sql, task_id)]

    def delete_webhook(self, task_id: str, id: str) -> None:
        self._change("DELETE FROM a2a_webhooks WHERE task_id = ? AND id = ?", task_id, id)

    @property
    def _not_anothers(self) -> str:
        """The condition that a row's worker is the one in the parameter, or nobody, or dead."""
        return f"worker NOT IN (SELECT id FROM a2a_workers WHERE expires > {self.NOW} AND id <> ?)"

    def claim_webhooks(self, worker: str, limit: int) -> list[Webhook]:
        sql = f"""
            SELECT {_WEBHOOK}, worker FROM a2a_webhooks
            WHERE delivered < target AND {self._not_anothers} ORDER BY worker <> ? LIMIT ?"""
        rows = self._select(sql, worker, worker, limit)

        def take(db: Connection) -> list[Any]:
            # Only from whom it was seen with, and without waiting for a row that a commit holds.
            sql = f"""
                UPDATE a2a_webhooks SET worker = ? WHERE (task_id, id) IN (
                    SELECT task_id, id FROM a2a_webhooks WHERE task_id = ? AND id = ?
                    AND worker = ? AND delivered < target {self.LOCK_FREE})"""
            return [
                row
                for row in rows
                if row[6] == worker or db.execute(sql, [worker, row[0], row[1], row[6]]).rowcount
            ]

        held = self._write(take) if any(row[6] != worker for row in rows) else rows
        return [Webhook(*row[:6]) for row in held]

    def advance_webhook(self, worker: str, webhook: Webhook, delivered: int) -> Webhook | None:
        key = [webhook.task_id, webhook.id, worker]
        mine = "WHERE task_id = ? AND id = ? AND worker = ?"

        def work(db: Connection) -> Webhook | None:
            sql = f"SELECT {_WEBHOOK} FROM a2a_webhooks {mine} {self.LOCK}"
            if not (rows := rows_of(db, sql, *key)):
                return None
            task_id, id, version, config, old, target = rows[0]
            new = max(old, delivered)
            if new != old or new >= target:
                sql = f"UPDATE a2a_webhooks SET delivered = ?, worker = ? {mine}"
                db.execute(sql, [new, worker if new < target else "", *key])
            return Webhook(task_id, id, version, config, new, target) if new < target else None

        return self._write(work)

    def renew(self, worker: str, seconds: float) -> list[TaskRecord]:
        sql = f"""INSERT INTO a2a_workers VALUES (?, {self.NOW} + ?)
            ON CONFLICT (id) DO UPDATE SET expires = excluded.expires"""
        self._change(sql, worker, round(seconds * 1e6))
        sql = f"SELECT {_TASK} FROM a2a_tasks WHERE worker <> '' AND {self._not_anothers}"
        return [_record(row) for row in self._select(sql, worker)]

    def release(self, worker: str) -> None:
        # With it go the rows of workers that died.
        self._change(f"DELETE FROM a2a_workers WHERE id = ? OR expires < {self.NOW}", worker)

    def prune(self, keep: Collection[str]) -> None:
        oldest = 0
        if self._max_age is not None:
            now = self._select(f"SELECT {self.NOW}")[0][0]
            oldest = round(max(0, now - self._max_age * 1e6))
        for comparison in ("<>", "="):  # Bare messages are counted apart, and push no task out.
            kind = f"FROM a2a_tasks WHERE substr(owner, 1, 1) {comparison} '{storage.EXCHANGE}'"
            cutoff = oldest
            if self._max_tasks is not None:
                sql = f"SELECT updated {kind} ORDER BY updated DESC LIMIT 1 OFFSET ?"
                for (updated,) in self._select(sql, min(self._max_tasks, 2**62) - 1):
                    cutoff = max(cutoff, updated)
            sql = f"""
                SELECT id {kind} AND updated < ? AND worker = '' AND NOT id {self.AMONG}
                ORDER BY updated LIMIT {_PRUNED} {self.LOCK_FREE}"""
            for _ in range(_PRUNINGS if cutoff else 0):
                if self._delete_selected(sql, cutoff, self._array(keep)) < _PRUNED:
                    break

    def delete(self, task_id: str) -> bool:
        sql = f"SELECT id FROM a2a_tasks WHERE id = ? {self.LOCK}"
        return storage.is_storable(task_id) and bool(self._delete_selected(sql, task_id))

    def _delete_selected(self, sql: str, *parameters: Any) -> int:
        def delete(db: Connection) -> int:
            if ids := [row[0] for row in rows_of(db, sql, *parameters)]:
                among = [self._array(ids)]
                for table in ("a2a_events", "a2a_messages", "a2a_webhooks"):
                    db.execute(f"DELETE FROM {table} WHERE task_id {self.AMONG}", among)
                db.execute(f"DELETE FROM a2a_tasks WHERE id {self.AMONG}", among)
                self._announce(db, ids)
            return len(ids)

        return self._write(delete)

    def watch(self, callback: OnChange | None) -> None:
        if callback is None:
            if watcher := self._watcher:
                self._watcher = None
                watcher[1].set()
                watcher[0].join(1)  # It may be trying to connect, and then ends by itself.
            return
        if self._watcher:
            raise StoreError("a store serves one application at a time; open it once for each")
        stop = threading.Event()

        def run() -> None:
            while not stop.is_set():
                try:
                    with contextlib.closing(self._connect()) as db:
                        self._listen(db, callback, stop)
                except (self.ERROR, OSError):
                    stop.wait(0.25)  # The calls that fail meanwhile say why.

        self._watcher = threading.Thread(target=run, name="sansio-store", daemon=True), stop
        self._watcher[0].start()

    def close(self) -> None:
        self.watch(None)
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
        for db in idle:
            db.close()

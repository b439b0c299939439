"""What SQLite and PostgreSQL share: the schema, and nearly every statement.

The format is a promise. A change to it is one more step in `_VERSIONS`. A new store takes all.
"""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

from sansio.a2a import TaskState
from sansio.a2a.server.storage import (
    EXCHANGE,
    Entry,
    OnChange,
    Store,
    StoreError,
    TaskQuery,
    TaskRecord,
    Webhook,
    Write,
    is_storable,
)

# Times are microseconds since 1970. States are spelled as in A2A 1.0, and bytes are UTF-8 JSON.
# A `worker` of '' is nobody. Entry and Webhook describe the other columns.
_VERSION_1 = """
CREATE TABLE a2a_schema (version INTEGER NOT NULL);
CREATE TABLE a2a_workers (id {text} PRIMARY KEY, expires BIGINT NOT NULL);
CREATE TABLE a2a_tasks (
    id {text} PRIMARY KEY,
    owner {text} NOT NULL,
    context_id {text} NOT NULL,
    state {text} NOT NULL,
    updated BIGINT NOT NULL,
    last_event BIGINT NOT NULL,
    worker {text} NOT NULL,
    has_webhooks BOOLEAN NOT NULL
);
CREATE INDEX a2a_tasks_by_owner ON a2a_tasks (owner, updated, id);
CREATE INDEX a2a_tasks_by_context ON a2a_tasks (owner, context_id, updated, id);
CREATE INDEX a2a_tasks_by_age ON a2a_tasks (updated);
CREATE INDEX a2a_tasks_running ON a2a_tasks (worker) WHERE worker <> '';
CREATE TABLE a2a_events (
    task_id {text} NOT NULL,
    number BIGINT NOT NULL,
    state {text},
    data {bytes} NOT NULL,
    message {bytes},
    PRIMARY KEY (task_id, number)
);
CREATE TABLE a2a_messages (message_key {text} PRIMARY KEY, task_id {text} NOT NULL);
CREATE INDEX a2a_messages_by_task ON a2a_messages (task_id);
CREATE TABLE a2a_webhooks (
    task_id {text} NOT NULL,
    id {text} NOT NULL,
    version {text} NOT NULL,
    config {bytes} NOT NULL,
    delivered BIGINT NOT NULL,
    target BIGINT NOT NULL,
    worker {text} NOT NULL,
    PRIMARY KEY (task_id, id)
);
CREATE INDEX a2a_webhooks_due ON a2a_webhooks (worker) WHERE delivered < target;
INSERT INTO a2a_schema VALUES (1)
"""
# It adds the agent's name, and claims to contexts that have no task yet. No row is rewritten.
_VERSION_2 = """
ALTER TABLE a2a_schema ADD COLUMN agent {bytes};
CREATE TABLE a2a_claims (
    context_id {text} PRIMARY KEY,
    owner {text} NOT NULL,
    made BIGINT NOT NULL
);
CREATE INDEX a2a_claims_by_age ON a2a_claims (made);
CREATE INDEX a2a_tasks_in_context ON a2a_tasks (context_id, updated);
UPDATE a2a_schema SET version = 2
"""
_VERSIONS = (_VERSION_1, _VERSION_2)
_CLAIM_AGE = 86_400_000_000
_TASK = "id, owner, context_id, state, updated, last_event, worker, has_webhooks"
_WEBHOOK = "task_id, id, version, config, delivered, target"
_STATES = {state.value: state for state in TaskState}
_PAGE_ENTRIES = 1000
_PAGE_SIZE = 1024 * 1024
_PRUNED = 500  # Tasks in one transaction.
_PRUNINGS = 20  # Transactions in a row, which must leave time to renew the lease.
_MAX_CONNECTIONS = 8

_T = TypeVar("_T")


class Connection(Protocol):
    """It commits each statement by itself, and marks parameters with "?"."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...
    def close(self) -> None: ...


def _record(row: Sequence[Any]) -> TaskRecord:
    return TaskRecord(row[0], row[1], row[2], _STATES[row[3]], row[4], row[5], row[6], bool(row[7]))


def _entries(rows: Iterable[Sequence[Any]]) -> list[Entry]:
    return [Entry(data, state and _STATES[state], message) for data, state, message in rows]


class SQLStore(Store):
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

    def __init__(self, max_age: float | None, max_tasks: int | None) -> None:
        self._max_age, self._max_tasks = max_age, max_tasks
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(_MAX_CONNECTIONS)
        self._idle: list[Connection] = []
        self._closed = False
        self._watcher: tuple[threading.Thread, threading.Event] | None = None
        try:
            self._write(self._prepare)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _connect(self) -> Connection: ...

    @abstractmethod
    def _has_schema(self, db: Connection) -> bool:
        """Also keep others from creating it, until the transaction ends."""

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
        with self._slots:
            return self._attempt(work)

    def _attempt(self, work: Callable[[Connection], _T]) -> _T:
        """Every use can be repeated, so one that finds its connection dead gets a fresh one."""
        with self._lock:
            if self._closed:
                raise StoreError("the store is closed")
            db = self._idle.pop() if self._idle else None
        while True:
            reused = db is not None
            try:
                db = db or self._connect()
                result = work(db)
                break
            except BaseException as error:
                if db is not None:
                    db.close()  # This rolls back.
                if not isinstance(error, self.ERROR):
                    raise
                if not (reused and self._is_passing(error)):
                    raise StoreError(self._describe(error)) from None
                db = None
        with self._lock:
            if not self._closed:
                self._idle.append(db)
                return result
        db.close()
        return result

    def _write(self, work: Callable[[Connection], _T]) -> _T:
        def transaction(db: Connection) -> _T:
            db.execute(self.BEGIN)
            result = work(db)
            db.execute("COMMIT")
            return result

        return self._use(transaction)

    def _select(self, sql: str, *parameters: Any) -> list[Any]:
        return self._use(lambda db: list(db.execute(sql, parameters).fetchall()))

    def _change(self, sql: str, *parameters: Any) -> None:
        self._write(lambda db: db.execute(sql, parameters))

    def _prepare(self, db: Connection) -> None:
        version = 0
        if self._has_schema(db):
            (version,) = db.execute("SELECT max(version) FROM a2a_schema").fetchall()[0]
        if version > len(_VERSIONS):
            raise StoreError(
                f"the task store's schema has version {version}, and this release of sansio knows "
                f"version {len(_VERSIONS)}; upgrade sansio"
            )
        for step in _VERSIONS[version:]:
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
            sql = "SELECT owner FROM a2a_claims WHERE context_id = ?"
            return list(db.execute(sql, [context_id]).fetchall())

        sql = "SELECT owner FROM a2a_tasks WHERE context_id = ? ORDER BY updated LIMIT 1"
        return str((self._select(sql, context_id) or self._write(claim))[0][0])

    def _records(self, db: Connection, ids: Collection[str], lock: str) -> dict[str, TaskRecord]:
        sql = f"SELECT {_TASK} FROM a2a_tasks WHERE id {self.AMONG} ORDER BY id {lock}"
        return {row[0]: _record(row) for row in db.execute(sql, [self._array(ids)]).fetchall()}

    def commit(self, writes: Sequence[Write]) -> list[TaskRecord | None]:
        return self._write(lambda db: self._commit(db, writes))

    def _commit(self, db: Connection, writes: Sequence[Write]) -> list[TaskRecord | None]:
        records = self._records(db, {write.task_id for write in writes}, self.LOCK)
        results: list[TaskRecord | None] = []
        changed: dict[str, TaskRecord] = {}
        events: list[tuple[Any, ...]] = []
        for write in writes:
            id, old = write.task_id, records.get(write.task_id)
            record = write.applied_to(old)
            if record is None:
                results.append(old if old and self._is_repeat(db, write, old) else None)
                continue
            if write.message_key:
                sql = "INSERT INTO a2a_messages VALUES (?, ?) ON CONFLICT DO NOTHING"
                if not db.execute(sql, [write.message_key, id]).rowcount:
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
        self._insert(
            db,
            "a2a_tasks",
            [(*each[:3], each.state.value, *each[4:]) for each in records.values()],
            "ON CONFLICT (id) DO UPDATE SET "
            "state = excluded.state, updated = excluded.updated, last_event = excluded.last_event, "
            "worker = excluded.worker, has_webhooks = excluded.has_webhooks",
        )
        if due := [each.id for each in records.values() if each.has_webhooks]:
            last = "SELECT last_event FROM a2a_tasks WHERE a2a_tasks.id = task_id"
            sql = f"UPDATE a2a_webhooks SET target = ({last}) WHERE task_id {self.AMONG}"
            db.execute(sql, [self._array(due)])
        self._announce(db, list(records))

    def _is_repeat(self, db: Connection, write: Write, record: TaskRecord) -> bool:
        end = record.last if write.after is None else write.after + len(write.entries)
        sql = "SELECT data, state, message FROM a2a_events WHERE task_id = ? AND number = ?"
        return _entries(db.execute(sql, [record.id, end]).fetchall()) == [write.entries[-1]]

    def get(self, task_ids: Collection[str]) -> dict[str, TaskRecord]:
        return self._use(lambda db: self._records(db, task_ids, ""))

    def find_message(self, message_key: str) -> str | None:
        rows = self._select("SELECT task_id FROM a2a_messages WHERE message_key = ?", message_key)
        return rows[0][0] if rows else None

    def read(self, task_id: str, after: int, until: int) -> list[Entry]:
        sql = f"""
            SELECT data, state, message FROM a2a_events
            WHERE task_id = ? AND number > ? AND number <= (
                SELECT max(number) FROM (
                    SELECT number, sum(size) OVER (ORDER BY number) - size AS earlier FROM (
                        SELECT number, length(data) AS size FROM a2a_events
                        WHERE task_id = ? AND number > ? AND number <= ?
                    ) AS sizes
                ) AS sums WHERE earlier < {_PAGE_SIZE}
            ) ORDER BY number"""
        until = min(until, after + _PAGE_ENTRIES)
        return _entries(self._select(sql, task_id, after, task_id, after, until))

    def read_statuses(self, task_id: str, until: int) -> list[Entry]:
        sql = """
            SELECT data, state, message FROM a2a_events
            WHERE task_id = ? AND number <= ? AND state IS NOT NULL ORDER BY number"""
        return _entries(self._select(sql, task_id, until))

    def list_tasks(self, query: TaskQuery) -> tuple[list[TaskRecord], int]:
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
        db.execute(
            "INSERT INTO a2a_webhooks VALUES (?, ?, ?, ?, ?, ?, '') ON CONFLICT (task_id, id) "
            "DO UPDATE SET version = excluded.version, config = excluded.config",
            [webhook.task_id, webhook.id, webhook.version, webhook.config, delivered, last],
        )

    def webhooks(self, task_id: str) -> list[Webhook]:
        sql = f"SELECT {_WEBHOOK} FROM a2a_webhooks WHERE task_id = ? ORDER BY id"
        return [Webhook(*row) for row in self._select(sql, task_id)]

    def delete_webhook(self, task_id: str, id: str) -> None:
        self._change("DELETE FROM a2a_webhooks WHERE task_id = ? AND id = ?", task_id, id)

    @property
    def _not_anothers(self) -> str:
        """A row's worker is the one that is given, or nobody, or dead."""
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
            if not (rows := db.execute(sql, key).fetchall()):
                return None
            task_id, id, version, config, old, target = rows[0]
            new = max(old, delivered)
            if new != old or new >= target:
                sql = f"UPDATE a2a_webhooks SET delivered = ?, worker = ? {mine}"
                db.execute(sql, [new, worker if new < target else "", *key])
            return Webhook(task_id, id, version, config, new, target) if new < target else None

        return self._write(work)

    def renew(self, worker: str, seconds: float) -> list[TaskRecord]:
        self._change(
            f"INSERT INTO a2a_workers VALUES (?, {self.NOW} + ?) "
            "ON CONFLICT (id) DO UPDATE SET expires = excluded.expires",
            worker,
            round(seconds * 1e6),
        )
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
            kind = f"FROM a2a_tasks WHERE substr(owner, 1, 1) {comparison} '{EXCHANGE}'"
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
        return is_storable(task_id) and bool(self._delete_selected(sql, task_id))

    def _delete_selected(self, sql: str, *parameters: Any) -> int:
        def delete(db: Connection) -> int:
            if ids := [row[0] for row in db.execute(sql, parameters).fetchall()]:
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
                    db = self._connect()
                    try:
                        self._listen(db, callback, stop)
                    finally:
                        db.close()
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

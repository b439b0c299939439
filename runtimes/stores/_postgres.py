"""Tasks in PostgreSQL, for replicas on any number of machines."""

from __future__ import annotations

import functools
import re
import threading
import uuid
from collections.abc import Collection, Sequence
from typing import Any, ClassVar
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from sansio.a2a.server.storage import OnChange

from ._sql import Connection, SQLStore, rows_of

_CHANNEL = "sansio_a2a"  # A payload is the sender's mark and then task ids, with spaces between.
_IDS_IN_NOTICE = 150  # A payload has fewer than 8000 bytes.
_SCHEMA_LOCK = 0x73616E73696F
_TABLE = re.compile(r"\ba2a_(schema|workers|tasks|events|messages|webhooks|claims)\b")
_COLUMNS = {
    "a2a_events": ("text", "bigint", "text", "bytea", "bytea"),
    "a2a_tasks": ("text", "text", "text", "text", "bigint", "bigint", "text", "boolean"),
}
# So that a connection whose other end has vanished fails, and does not hang. The URL's own win.
_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
    "fallback_application_name": "sansio",
    "client_encoding": "UTF8",
}


class _Connection:
    def __init__(self, settings: dict[str, Any], schema: str | None) -> None:
        self.raw = psycopg.connect(autocommit=True, **settings)
        self.close, self._schema = self.raw.close, schema

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        sql = _translated(sql, self._schema)
        return self.raw.execute(sql, parameters or None, binary=bool(parameters))


@functools.lru_cache(maxsize=256)
def _translated(sql: str, schema: str | None) -> str:
    """Tables are named in full, since poolers refuse a `search_path`, or share it out."""
    return (_TABLE.sub(rf'"{schema}".\g<0>', sql) if schema else sql).replace("?", "%s")


class PostgresStore(SQLStore):
    TYPES: ClassVar = {"text": 'TEXT COLLATE "C"', "bytes": "BYTEA"}
    # A replica that freezes inside a transaction must not hold its tasks' rows for ever.
    BEGIN = """BEGIN ISOLATION LEVEL READ COMMITTED;
        SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL lock_timeout = '6s'"""
    NOW = "(extract(epoch FROM now()) * 1000000)::bigint"
    AMONG = "= ANY(?::text[])"
    LOCK = "FOR UPDATE"
    LOCK_FREE = "FOR UPDATE SKIP LOCKED"
    ERROR = psycopg.Error

    def __init__(self, url: str, schema: str | None, *options: Any) -> None:
        if found := re.search(r"(?<=[?&])schema=([^&]*)&?", url):  # It is not one of libpq's.
            url = (url[: found.start()] + url[found.end() :]).rstrip("?&")
            schema = unquote(found[1]) if schema is None else schema
        if schema is not None and not re.fullmatch(r"[\w-]{1,63}", schema, re.ASCII):
            raise ValueError("a schema's name has 1 to 63 letters, digits, dashes and underscores")
        self._schema = schema
        try:
            self._settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:
            raise ValueError("the PostgreSQL URL is malformed") from None  # It would be quoted.
        self._mark = uuid.uuid4().hex
        super().__init__(*options)

    def _connect(self) -> Connection:
        return _Connection(self._settings, self._schema)

    def _has_tables(self, db: Connection) -> bool:
        db.execute("SET LOCAL lock_timeout = 0")  # Another replica may be migrating a large store.
        db.execute(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
        # IF NOT EXISTS would need the right to create one, even where it exists.
        sql = "SELECT 1 FROM pg_namespace WHERE nspname = ?"
        if self._schema and not rows_of(db, sql, self._schema):
            db.execute(f'CREATE SCHEMA "{self._schema}"')
        # Unlike to_regclass, this sees a table that was made while the lock was waited for.
        sql = """SELECT 1 FROM pg_tables
            WHERE schemaname = coalesce(?::text, current_schema()) AND tablename = ?"""
        return bool(rows_of(db, sql, self._schema, "a2a_schema"))

    def _array(self, items: Collection[str]) -> Any:
        return list(items)

    def _insert(self, db: Connection, table: str, rows: list[Any], ending: str = "") -> None:
        # Not COPY or a pipeline: no timeout ends those while the server waits for their sender.
        columns = [list(column) for column in zip(*rows, strict=True)]
        # An array of nothing but NULL has no binary form that psycopg can tell.
        marks = ["%s" if column.count(None) == len(rows) else "%b" for column in columns]
        arrays = ", ".join(map("{}::{}[]".format, marks, _COLUMNS[table]))
        db.execute(f"INSERT INTO {table} SELECT * FROM unnest({arrays}) {ending}", columns)

    def _announce(self, db: Connection, task_ids: list[str]) -> None:
        for start in range(0, len(task_ids), _IDS_IN_NOTICE):
            payload = " ".join([self._mark, *task_ids[start : start + _IDS_IN_NOTICE]])
            db.execute("SELECT pg_notify(?, ?)", [_CHANNEL, payload])

    def _listen(self, db: Connection, callback: OnChange, stop: threading.Event) -> None:
        assert isinstance(db, _Connection)
        db.execute(f"LISTEN {_CHANNEL}")
        callback(None)
        while not stop.is_set():
            for notice in db.raw.notifies(timeout=0.1):
                mark, *task_ids = notice.payload.split(" ")
                if mark != self._mark:
                    callback(task_ids)

    def _is_passing(self, error: Exception) -> bool:
        is_lost = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
        return is_lost and not isinstance(error, psycopg.errors.LockNotAvailable)

    def _describe(self, error: Exception) -> str:
        # Further lines may quote rows.
        text = str(error).partition("\n")[0]
        if password := self._settings.get("password"):
            text = text.replace(password, "***")
        return f"PostgreSQL: {text}"

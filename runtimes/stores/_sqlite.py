"""Tasks in a SQLite file, which the processes of one machine may share."""

from __future__ import annotations

import json
import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Collection
from typing import Any, ClassVar, TypeVar

from sansio.a2a.server.storage import OnChange, StoreError

from ._sql import Connection, SQLStore, rows_of

_BUSY_TIMEOUT = 5.0
_POLL = 0.025

_T = TypeVar("_T")


def _without_options(path: str) -> tuple[str, float]:
    """Return the file of a URL, and the seconds to wait for its lock."""
    found = re.fullmatch(r"(.+?)\?(\w+=.*)", path)
    if found is None or os.path.exists(path):  # A store that goes by the whole name stays in use.
        return path, _BUSY_TIMEOUT
    if not re.fullmatch(r"timeout=[0-9]{1,6}(\.[0-9]+)?", found[2]):
        raise ValueError("the one option that a SQLite URL takes is ?timeout=SECONDS")
    return found[1], float(found[2].removeprefix("timeout="))


class SQLiteStore(SQLStore):
    TYPES: ClassVar = {"text": "TEXT", "bytes": "BLOB"}
    BEGIN = "BEGIN IMMEDIATE"
    NOW = "CAST((julianday('now') - 2440587.5) * 86400e6 AS INTEGER)"
    AMONG = "IN (SELECT value FROM json_each(?))"
    ERROR = sqlite3.Error

    def __init__(
        self, path: str, max_age: float | None, max_tasks: int | None, create: bool
    ) -> None:
        path, self._timeout = _without_options(os.path.expanduser(path))
        if path == ":memory:":
            raise ValueError('SQLite needs a file; for memory, the URL is "memory:"')
        self._path = os.path.abspath(path)
        self._writing = threading.Lock()  # SQLite's own wait for its lock is a series of sleeps.
        if not (create or os.path.exists(self._path)):
            raise StoreError(f"there is no store at {self._path}")
        try:
            # It holds what callers said, and their webhooks' credentials. A file that exists is
            # not opened: closing it would drop the locks that this process holds on it.
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except FileExistsError:
            pass
        except OSError as error:
            raise StoreError(f"cannot create {self._path}: {error.strerror}") from None
        super().__init__(max_age, max_tasks, create)

    def _connect(self) -> Connection:
        db = sqlite3.connect(
            self._path, timeout=self._timeout, isolation_level=None, check_same_thread=False
        )
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                db.execute("PRAGMA journal_mode = WAL").fetchall()
                db.execute("PRAGMA synchronous = FULL")
                return db
            except sqlite3.Error as error:
                # When workers start together, the change of mode does not wait for the lock.
                busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > deadline:
                    db.close()
                    raise
                time.sleep(0.01)

    def _write(self, work: Callable[[Connection], _T]) -> _T:
        with self._writing:
            return super()._write(work)

    def _has_tables(self, db: Connection) -> bool:
        return bool(rows_of(db, "SELECT 1 FROM sqlite_master WHERE name = 'a2a_schema'"))

    def _array(self, items: Collection[str]) -> Any:
        return json.dumps(list(items))

    def _insert(self, db: Connection, table: str, rows: list[Any], ending: str = "") -> None:
        assert isinstance(db, sqlite3.Connection)
        marks = ",".join("?" * len(rows[0]))
        db.executemany(f"INSERT INTO {table} VALUES ({marks}) {ending}", rows)

    def _listen(self, db: Connection, callback: OnChange, stop: threading.Event) -> None:
        seen = None
        while not stop.wait(_POLL):
            if (version := db.execute("PRAGMA data_version").fetchall()) != seen:
                seen = version
                callback(None)

    def _describe(self, error: Exception) -> str:
        return f"SQLite cannot use {self._path}: {error}"

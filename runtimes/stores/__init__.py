"""Where an A2A server keeps its tasks: memory, SQLite or PostgreSQL, chosen by URL."""

from __future__ import annotations

from sansio._public import publish
from sansio.a2a.server.storage import Store, StoreError

__all__ = ["Store", "StoreError", "open_store"]


def open_store(
    url: str = "memory:",
    *,
    max_age: float | None = None,
    max_tasks: int | None = None,
    schema: str | None = None,
) -> Store:
    """Open "memory:", "sqlite:///PATH" or "postgresql://...". Close it, or use a `with` block.

    A task that is not running is deleted `max_age` seconds after its last status, or when it is
    not among the newest `max_tasks`. By default a database keeps everything, and memory keeps
    10,000 tasks for a day. Exchanges that ended in a bare message are kept alike, counted apart.

    On PostgreSQL, `schema` (or `?schema=NAME`) is where the tables go, and is made if need be. On
    SQLite, `?timeout=SECONDS` is how long to wait for the file's lock. A database of an earlier
    release is migrated. Raises ValueError for a bad URL, and StoreError if it cannot be used.
    """
    for name, limit in (("max_age", max_age), ("max_tasks", max_tasks)):
        if limit is not None and not limit > 0:
            raise ValueError(f"{name} must be above 0, not {limit!r}")
    if schema is not None and not url.startswith("postgres"):
        raise ValueError("only PostgreSQL has schemas; give each agent a file of its own")
    if url in ("memory", "memory:", "memory://"):
        from ._memory import MemoryStore

        return MemoryStore(max_age or 86_400, max_tasks or 10_000)
    if url.startswith("sqlite:///") and (path := url.removeprefix("sqlite:///")):
        from ._sqlite import SQLiteStore

        return SQLiteStore(path, max_age, max_tasks)
    if url.startswith(("postgresql://", "postgres://")):
        try:
            from ._postgres import PostgresStore
        except ImportError as error:
            hint = 'PostgreSQL needs psycopg: pip install "sansio[postgres]"'
            raise StoreError(hint) from error
        return PostgresStore(url, max_age, max_tasks, schema)
    # Not quoted, since it may hold a password.
    raise ValueError('a store\'s URL is "memory:", "sqlite:///PATH" or "postgresql://..."')


publish(globals())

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
    create: bool = True,
) -> Store:
    """Open a task store, to pass to `AgentApp` or `StoredTasks`. Close it, or use a `with` block.

    A database of an earlier release is migrated. By default a database keeps every task, and
    memory keeps 10,000 for a day. Retention never deletes a running task. Exchanges that ended in a
    bare message are kept by the same rules, and counted apart.

    Args:
        url: "memory:", "sqlite:///PATH" or "postgresql://...". A SQLite URL may end in
            `?timeout=SECONDS`, which is how long to wait for the file's lock.
        max_age: Delete a task this many seconds after its last status.
        max_tasks: Delete a task when it is not among this many newest.
        schema: The PostgreSQL schema that has the tables. `?schema=NAME` in the URL says the same.
        create: Make the file, the schema and the tables if they are missing.

    Raises:
        ValueError: The URL or an option is not valid.
        StoreError: The store cannot be used, is of a later release, or is missing and is not to
            be created.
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

        return SQLiteStore(path, max_age, max_tasks, create)
    if url.startswith(("postgresql://", "postgres://")):
        try:
            from ._postgres import PostgresStore
        except ImportError as error:
            hint = 'PostgreSQL needs psycopg: pip install "sansio[postgres]"'
            raise StoreError(hint) from error
        return PostgresStore(url, schema, max_age, max_tasks, create)
    # Not quoted, since it may hold a password.
    raise ValueError('a store\'s URL is "memory:", "sqlite:///PATH" or "postgresql://..."')


publish(globals())

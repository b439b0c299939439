"""Finding a caller's tasks: by id, or a page at a time."""

from __future__ import annotations

import base64
import re

import attrs

from .. import _errors as errors
from .. import _operations as ops
from .._models import Task, TaskPage, TaskState
from .._reducer import TaskReducer
from ._caller import Caller
from ._effects import Wait, Work, query
from ._engine import Engine
from ._events import fold, microseconds, size_of
from ._feed import Feed
from .storage import MAX_NAME_SIZE, TaskQuery, TaskRecord, is_storable

_PAGE_SIZE = 16 * 1024 * 1024  # Of the events in a list's page, unless its one task has more.


def trimmed(task: Task, history_length: int | None) -> Task:
    if history_length is None or history_length >= len(task.history):
        return task
    return attrs.evolve(task, history=task.history[len(task.history) - history_length :])


def load(engine: Engine, task_id: str, caller: Caller) -> Work[tuple[Feed, TaskRecord]]:
    """Find one of the caller's tasks. Another's looks like a missing one."""
    if not task_id:
        raise errors.InvalidParamsError("The task's id is missing or empty")
    if is_storable(task_id):
        feed, record = yield from engine.load(task_id)
        if record is not None and record.owner in caller.owners:
            return feed, record
    raise errors.TaskNotFoundError


def get_task(engine: Engine, task_id: str, caller: Caller) -> Work[Task]:
    feed, _ = yield from load(engine, task_id, caller)
    return (yield from feed.snapshot())[0]


def check_name(field: str, value: str) -> None:
    if not is_storable(value):
        rule = f"it must be Unicode text of at most {MAX_NAME_SIZE} bytes, with no NUL"
        raise errors.InvalidParamsError(f"{field}: {rule}")


def page_token(text: str) -> str:
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


def read_token(token: str, pattern: str) -> re.Match[str]:
    try:
        text = base64.b64decode(token + "=" * (-len(token) % 4), "-_", validate=True).decode()
    except ValueError:
        text = ""
    if (found := re.fullmatch(pattern, text, re.DOTALL)) is None or "\0" in text:
        raise errors.InvalidParamsError("pageToken: it is not one that this server gave")
    return found


def list_tasks(engine: Engine, request: ops.ListTasks, caller: Caller) -> Work[TaskPage]:
    check_name("contextId", request.context_id)
    size, since, before = request.page_size or 50, request.status_timestamp_after, None
    if request.page_token:
        found = read_token(request.page_token, "t([0-9]{1,18}):(.+)")
        before = int(found[1]), found[2]
    wanted = TaskQuery(
        owner="",
        limit=size + 1,
        context_id=request.context_id,
        state=None if request.status is TaskState.UNSPECIFIED else request.status,
        since=None if since is None else microseconds(since),
        before=before,
    )
    records: list[TaskRecord] = []
    total = 0
    for owner in caller.owners:
        page, count = yield from query(engine.store.list_tasks, wanted._replace(owner=owner))
        records, total = records + page, total + count
    records.sort(key=lambda record: (record.updated, record.id), reverse=True)
    tasks: list[Task] = []
    room, token = _PAGE_SIZE, ""
    for index, record in enumerate(records):
        task, used = None, 0
        if index < size:
            task, used = yield from _listed(engine, record, request.include_artifacts)
        if index == size or (tasks and used > room):
            token = page_token(f"t{records[index - 1].updated}:{records[index - 1].id}")
            break
        room -= used
        tasks += [trimmed(task, request.history_length)] if task else []
    return TaskPage(tasks=tuple(tasks), next_page_token=token, page_size=size, total_size=total)


def _listed(
    engine: Engine, record: TaskRecord, with_artifacts: bool
) -> Work[tuple[Task | None, int]]:
    """Return the task as it was when it matched, unless it has been deleted, and its size."""
    reducer = TaskReducer()
    if not with_artifacts:
        entries = yield from query(engine.store.read_statuses, record.id, record.last)
        fold(reducer, entries)
        return reducer.task, size_of(entries)
    after = size = 0
    while after < record.last:
        if not (entries := (yield from query(engine.store.read, record.id, after, record.last))):
            return None, 0
        fold(reducer, entries)
        after, size = after + len(entries), size + size_of(entries)
        yield Wait(engine.host.new_signal(), 0)  # The other tasks' turn.
    return reducer.task, size

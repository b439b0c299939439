"""Finding a caller's tasks: by id, or a page at a time."""

from __future__ import annotations

import base64
import re

import attrs

from .. import _errors as errors
from .. import _operations as ops
from .._models import Role, Task, TaskPage, TaskState
from ._caller import Caller
from ._effects import GIVE_WAY, Work, compute, query
from ._engine import Engine
from ._events import decode, microseconds
from ._feed import Feed, Fold
from .storage import TaskQuery, TaskRecord, is_storable, size_of

_PAGE_SIZE = 16 * 1024 * 1024  # Of the events in a list's page, unless its one task has more.
_EARLIER_MESSAGES = 20


def trimmed(task: Task, history_length: int | None) -> Task:
    if history_length is None or history_length >= len(task.history):
        return task
    return attrs.evolve(task, history=task.history[len(task.history) - history_length :])


def as_reply(task: Task, request: ops.SendMessage) -> Task:
    """Unless more is asked for, a long task's every turn does not repeat all the others."""
    length = request.configuration.history_length
    if length is None and len(task.history) > _EARLIER_MESSAGES:
        roles = (message.role for message in reversed(task.history))
        turn = next((count for count, role in enumerate(roles, 1) if role is Role.USER), None)
        length = turn and turn + _EARLIER_MESSAGES
    return trimmed(task, length)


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
    return (yield from feed.snapshot()).task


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
    size, since, before = request.page_size or 50, request.status_timestamp_after, None
    if request.page_token:
        found = read_token(request.page_token, "t([0-9]{1,18}):(.+)")
        before = int(found[1]), found[2]
    state = None if request.status is TaskState.UNSPECIFIED else request.status
    least = None if since is None else microseconds(since)
    records: list[TaskRecord] = []
    total = 0
    for owner in caller.owners:
        wanted = TaskQuery(owner, size + 1, request.context_id, state, least, before)
        page, count = yield from query(engine.store.list_tasks, wanted)
        records, total = records + page, total + count
    records.sort(key=lambda record: (record.updated, record.id), reverse=True)
    tasks: list[Task] = []
    room, token = _PAGE_SIZE, ""
    for index, record in enumerate(records):
        fold = (yield from _listed(engine, record, request)) if index < size else None
        if fold is None or (tasks and fold.size > room):
            token = page_token(f"t{records[index - 1].updated}:{records[index - 1].id}")
            break
        room -= fold.size
        tasks += [trimmed(fold.task, request.history_length)] if fold.count else []
    return TaskPage(tasks=tuple(tasks), next_page_token=token, page_size=size, total_size=total)


def _listed(engine: Engine, record: TaskRecord, request: ops.ListTasks) -> Work[Fold]:
    """Return the task as it was when it matched. The fold is empty if it has been deleted."""
    if not request.include_artifacts:
        entries = yield from query(engine.store.read_statuses, record.id, record.last)
        return Fold((yield from compute(size_of(entries), decode, entries)))
    try:
        yield GIVE_WAY
        return (yield from engine.feed(record.id).advance(Fold(), record.last))
    except errors.TaskNotFoundError:
        return Fold()

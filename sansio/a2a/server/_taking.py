"""Taking a task that has been handed off.

The taker adds one `working` status under a name of its own. An earlier holder's next write names an
entry that is no longer the last, so the store refuses it: that is the fence.
"""

from __future__ import annotations

from .._errors import InternalError
from .._models import TaskState
from .._operations import SendMessage
from ._caller import Caller, away_worker, deadline_of, is_overdue
from ._effects import Work
from ._engine import Engine
from ._errors import TaskGoneError, shutting_down
from ._feed import Feed
from ._lease import OVERDUE
from ._run import Run
from .storage import EXCHANGE, TaskRecord, is_storable

DEFAULT_TIMEOUT = 86_400.0


def take(engine: Engine, task_id: str, timeout: float | None, wait: float | None) -> Work[Run]:
    host = engine.host
    give_up = None if wait is None else host.monotonic() + wait
    while True:
        feed, record = (yield from engine.load(task_id)) if is_storable(task_id) else (None, None)
        if feed is None or record is None or record.owner.startswith(EXCHANGE):
            raise TaskGoneError(task_id, None)
        if record.state.terminal:
            raise TaskGoneError(task_id, record.state)
        if is_overdue(host, record.worker):
            yield from engine.set_status(record, TaskState.FAILED, OVERDUE)
        elif deadline_of(record.worker) or record.state is TaskState.AUTH_REQUIRED:
            if run := (yield from _fence(engine, feed, record, timeout)):
                return run
        elif feed.last == record.last:  # It waits for its caller, or a handler still has it.
            left = None if give_up is None else give_up - host.monotonic()
            if left is not None and left <= 0:
                raise TimeoutError(f"task {task_id} is {record.state.label}, and not handed off")
            yield engine.wait(feed, left)


def _fence(
    engine: Engine, feed: Feed, record: TaskRecord, timeout: float | None
) -> Work[Run | None]:
    if timeout is None and deadline_of(record.worker):  # The deadline stays.
        worker = f"{record.worker.rpartition(':')[0]}:{engine.host.new_id()}"
    else:
        worker = away_worker(engine.host, DEFAULT_TIMEOUT if timeout is None else timeout)
    if not (taken := (yield from engine.set_status(record, TaskState.WORKING, worker=worker))):
        return None
    fold = yield from feed.snapshot()
    request = SendMessage(message=fold.answer or fold.task.history[0])
    run = Run(engine, feed, request, Caller.of(record.owner), fold)
    run.adopt(fold, worker, taken.last)
    engine.admit(run)
    engine.learn(feed, taken)  # It may have been canceled, or taken again, in the meantime.
    return run


def leave(run: Run) -> Work[None]:
    """Wait until all that the taker wrote is stored. Raise if it has lost the task."""
    engine = run.engine
    run.let_go()
    while not run.done:
        yield engine.wait(run.feed)
    if not (run.dropped or run.cancelled):
        return
    # After these two, a retry can go on with the task.
    if engine.closing and (engine.closed or not run.dropped):
        raise shutting_down()
    if isinstance(run.error, InternalError):
        raise run.error
    _, record = yield from engine.load(run.feed.id)
    raise TaskGoneError(run.feed.id, record.state if record else None)

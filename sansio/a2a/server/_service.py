"""Sending, following and canceling, apart from how they are spelled on the wire."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ... import _json
from ...jsonrpc import ValidationError
from .. import _errors as errors
from .. import _operations as ops
from .._models import Message, Role, Task, TaskPage, TaskState
from . import _push_configs as configs
from ._agent import Agent
from ._caller import Caller, deadline_of
from ._effects import Attend, Call, Work, query, wait_until
from ._engine import Engine
from ._errors import UnavailableError, shutting_down, store_failed
from ._events import check_depth
from ._feed import Feed
from ._finding import check_name, get_task, list_tasks, load, trimmed
from ._run import Run
from ._settings import Settings
from .storage import EXCHANGE, Store, StoreError, TaskRecord

_HEAD_START = 1.0  # Seconds that a stream's HTTP head waits, in case the handler refuses.
_QUICK = 0.25  # Seconds after which a waiting send watches for its client's leaving.
_EARLIER_MESSAGES = 20
_CLOSED_LIST = (
    "contextId: this agent has no authentication, so it lists only the tasks of a context; "
    "its operator can open the list with open_list=True (--open-list)"
)


class Position(NamedTuple):
    """Where a stream starts: with `first`, if any, and then the entries past `after`."""

    feed: Feed
    after: int
    first: Task | Message | None = None
    horizon: int = 0
    """An interrupted state before this entry has been answered, so it does not end the stream."""
    complete: bool = False
    """Nothing follows `first`."""


def _as_reply(task: Task, history_length: int | None) -> Task:
    """Unless more is asked for, a long task's every turn does not repeat all the others."""
    if history_length is None and len(task.history) > _EARLIER_MESSAGES:
        roles = (message.role for message in reversed(task.history))
        turn = next((count for count, role in enumerate(roles, 1) if role is Role.USER), None)
        history_length = turn and turn + _EARLIER_MESSAGES
    return trimmed(task, history_length)


class Service:
    def __init__(
        self, engine: Engine, agent: Agent, settings: Settings, start: Callable[[Run], None]
    ) -> None:
        """`start` calls the handler in the background, once the run has `started`."""
        self._engine, self._store = engine, engine.store
        self._agent, self._settings, self._start_handler = agent, settings, start
        # A store that cannot look a context up by its tasks has to be told of new ones too.
        self._claims_all = type(self._store).claim_context is Store.claim_context
        self.unary: dict[type, Callable[[Any, Caller], Work[Any]]] = {
            ops.SendMessage: self._send,
            ops.GetTask: self._get,
            ops.ListTasks: self._list,
            ops.CancelTask: self._cancel,
            ops.SetPushConfig: partial(configs.set_config, engine),
            ops.GetPushConfig: partial(configs.get_config, engine),
            ops.ListPushConfigs: partial(configs.list_config, engine),
            ops.DeletePushConfig: partial(configs.delete_config, engine),
        }

    def _load(self, task_id: str, caller: Caller) -> Work[tuple[Feed, TaskRecord]]:
        return load(self._engine, task_id, caller)

    def _start(self, request: ops.SendMessage, caller: Caller) -> Work[Run | Feed]:
        """Return the run for a message or, if it is a repeated one, its task's feed."""
        engine, message = self._engine, request.message
        self._check(request, caller)
        if engine.failing and not (yield from engine.probe()):
            raise store_failed()
        keys = self._keys(message, caller)
        if keys and (known := (yield from self._repeated(keys, caller))):
            return known
        webhook = None
        if message.task_id:
            feed, _ = yield from self._load(message.task_id, caller)
        else:
            feed = engine.feed(engine.host.new_id())
        if config := request.configuration.task_push_notification_config:
            webhook = yield from configs.new_webhook(
                engine, config, feed.id, caller, new=not message.task_id
            )
        run = Run(engine, feed, request, caller)
        if message.task_id:
            task, fold = yield from feed.snapshot()
            run.resume(task, fold)
            # The twin of this message may have been stored since the look above.
            if known := (yield from self._repeated(keys, caller)):
                return known
            _check_answer(message, task)
        elif self._agent.authenticate and (message.context_id or self._claims_all):
            yield from self._claim(run.context_id, caller)
        if engine.closing:
            raise shutting_down()
        if len(engine.runs) >= (limit := engine.limits.max_running):
            raise errors.RateLimitError(f"The agent is at its limit of {limit} tasks (max_running)")
        run.message_key, run.webhook = keys[0] if keys else "", webhook
        hurried = request.configuration.return_immediately and not request.STREAMS
        engine.admit(run)
        if run.resumed or keys or webhook or hurried:
            run.begin()  # The handler is called only if the store takes the message.
        else:
            run.started = True
        self._start_handler(run)
        if not run.started and (known := (yield from self._admission(run, keys))):
            return known
        return run

    def _admission(self, run: Run, keys: list[str]) -> Work[Feed | None]:
        """Wait until the store has the message. Return the task that has its twin, if one does."""
        try:
            while not run.accepted and not run.done:
                yield self._engine.wait(run.feed)
        except errors.A2AError as error:
            if not run.started:  # It is refused, so it must not run when the store is back.
                self._engine.drop(run, error)
        if run.accepted:
            return None
        if run.error is None and (known := (yield from self._repeated(keys, run.caller))):
            return known
        raise run.error or errors.UnsupportedOperationError(
            "The task no longer waits for a message"
        )

    def _claim(self, context_id: str, caller: Caller) -> Work[None]:
        now = round(self._engine.host.wall_time() * 1e6)
        owner = yield from query(self._store.claim_context, context_id, caller.owner, now)
        if owner.removeprefix(EXCHANGE) not in caller.owners:
            raise errors.InvalidParamsError("message.contextId: it belongs to another caller")

    def _check(self, request: ops.SendMessage, caller: Caller) -> None:
        check_name("message.contextId", request.message.context_id)
        for extension in self._agent.card.capabilities.extensions:
            if extension.required and extension.uri not in caller.extensions:
                raise errors.ExtensionRequiredError(f"The extension {extension.uri} is required")
        try:
            check_depth(data := (message := request.message).to_json())
            unknown = message.extra or any(part.extra for part in message.parts)
            if unknown and Message.from_json(data) != message:  # The log must read as written.
                raise ValueError("an unknown member clashes with a known one")
        except (ValueError, ValidationError) as error:
            raise errors.InvalidParamsError(f"message: {error}") from error

    def _keys(self, message: Message, caller: Caller) -> list[str]:
        """Return the key that finds a repeated message, and the one it had before tenants."""
        owners = caller.owners if self._settings.deduplicate else ()
        return [hashlib.sha256(_json.dumps([o, message.message_id])).hexdigest() for o in owners]

    def _repeated(self, keys: list[str], caller: Caller) -> Work[Feed | None]:
        for key in keys:
            if task_id := (yield from query(self._store.find_message, key)):
                return (yield from self._load(task_id, caller))[0]
        return None

    def opening(self, run: Run) -> Work[Position]:
        """Wait for the first thing that a run's client is told."""
        while not (run.accepted or run.done or (run.reply and self._engine.outage)):
            yield self._engine.wait(run.feed)
        if run.accepted:
            task = _as_reply(run.task, run.request.configuration.history_length)
            return Position(run.feed, run.opening, task)
        if run.reply is None:
            raise run.error or errors.InternalError
        return Position(run.feed, 0, run.reply, complete=True)

    def _send(self, request: ops.SendMessage, caller: Caller) -> Work[Task | Message | None]:
        started = yield from self._start(request, caller)
        feed = started.feed if isinstance(started, Run) else started
        hurried = request.configuration.return_immediately
        if not hurried and not (yield from self._ends_quickly(started)):
            yield Attend()
        with _ActedOn(feed):
            if isinstance(started, Run):
                first = (yield from self.opening(started)).first
                if hurried or isinstance(first, Message):
                    return first
            while not hurried and not (feed.record and feed.record.state.settled):
                yield self._engine.wait(feed)
            task, _ = yield from feed.snapshot()
        return _as_reply(task, request.configuration.history_length)

    def _ends_quickly(self, run: Run | Feed) -> Work[bool]:
        """Most do, and so are spared the cost of watching for their client's leaving."""
        if isinstance(run, Feed):
            return False
        done = yield from wait_until(self._engine.host, run.finished, lambda: run.done, _QUICK)
        return done and not run.away

    def stream(self, request: ops.Operation, caller: Caller) -> Work[Position | Run | None]:
        """Return where the stream starts or, if its handler is slow to say, the run.

        None means that the caller has had every event of a task that has ended.
        """
        seen = caller.headers.get("last-event-id", "")
        if isinstance(request, ops.SubscribeToTask):
            feed, record = yield from self._load(request.id, caller)
            if record.state.terminal and not seen:
                raise errors.UnsupportedOperationError(_ended(record.state))
            position = yield from self._resume(feed, seen, None)
            return None if record.state.terminal and position.after == record.last else position
        assert isinstance(request, ops.SendMessage)
        run = yield from self._start(request, caller)
        if isinstance(run, Feed):
            position = yield from self._resume(run, seen, request.configuration.history_length)
            return position._replace(complete=_waits(position))
        host, signal = self._engine.host, run.feed.signal
        if (yield from wait_until(host, signal, lambda: run.accepted or run.done, _HEAD_START)):
            with _ActedOn(run.feed):
                return (yield from self.opening(run))
        return run

    def _resume(self, feed: Feed, seen: str, history_length: int | None) -> Work[Position]:
        if not seen:
            task, fold = yield from feed.snapshot()
            return Position(feed, fold.count, trimmed(task, history_length))
        if not re.fullmatch("[0-9]{1,18}", seen) or int(seen) > feed.last:
            reason = f"{seen[:40]!r} is not the id of an event of this task, whose last is"
            raise errors.InvalidParamsError(f"Last-Event-ID: {reason} {feed.last}")
        return Position(feed, int(seen), None, feed.last)

    def _get(self, request: ops.GetTask, caller: Caller) -> Work[Task]:
        task = yield from get_task(self._engine, request.id, caller)
        return trimmed(task, request.history_length)

    def _cancel(self, request: ops.CancelTask, caller: Caller) -> Work[Task]:
        while True:
            feed, record = yield from self._load(request.id, caller)
            if record.state.terminal:
                raise errors.TaskNotCancelableError(f"The task is {record.state.label} already")
            if (yield from self._engine.end(record, TaskState.CANCELED)):
                break
        task, _ = yield from feed.snapshot()
        if (record.state.interrupted or deadline_of(record.worker)) and self._agent.on_cancel:
            try:
                yield Call(self._agent.on_cancel, (task,))
            except Exception as error:
                self._engine.host.report(f"on_cancel failed for task {task.id}", error)
        return task

    def _list(self, request: ops.ListTasks, caller: Caller) -> Work[TaskPage]:
        if not (request.context_id or self._agent.authenticate or self._settings.open_list):
            raise errors.InvalidParamsError(_CLOSED_LIST)
        return list_tasks(self._engine, request, caller)


class _ActedOn:
    """Once the handler has been called, no error may invite the caller to repeat the message."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, UnavailableError | StoreError):
            cause = error.message if isinstance(error, UnavailableError) else store_failed().message
            reason = (
                f"{cause}. The message was taken, as task {self._feed.id}: do not send it again"
            )
            raise errors.InternalError(reason) from error


def _waits(position: Position) -> bool:
    record = position.feed.record
    return record is not None and record.state.settled and position.after == record.last


def _ended(state: TaskState) -> str:
    return f"The task is in the terminal state {state.label}"


def _check_answer(message: Message, task: Task) -> None:
    if message.context_id not in ("", task.context_id):
        raise errors.InvalidParamsError("message.contextId: it is not that of the task")
    if task.state.terminal:
        raise errors.UnsupportedOperationError(_ended(task.state))
    if not task.state.interrupted:
        raise errors.UnsupportedOperationError(
            "The task is still running, and takes a message only when it has asked for one"
        )

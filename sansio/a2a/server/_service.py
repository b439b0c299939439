"""The operations, apart from how they are spelled on the wire."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs

from ... import _json
from ..._errors import LocalProtocolError
from ...http._url import parse_url
from ...jsonrpc import ValidationError
from .. import _errors as errors
from .. import _operations as ops
from .._models import Message, PushConfig, PushConfigPage, Role, Task, TaskPage, TaskState
from .._reducer import TaskReducer
from ._agent import Agent
from ._caller import Caller, deadline_of
from ._effects import Attend, Call, Wait, Work, query, wait_until
from ._engine import Engine
from ._errors import UnavailableError, shutting_down, store_failed
from ._events import check_depth, fold, microseconds, size_of
from ._feed import Feed
from ._push import config_of, headers_for
from ._run import Run
from ._settings import Settings
from .storage import (
    EXCHANGE,
    MAX_NAME_SIZE,
    Store,
    StoreError,
    TaskQuery,
    TaskRecord,
    Webhook,
    is_storable,
)

_HEAD_START = 1.0  # Seconds that a stream's HTTP head waits, in case the handler refuses.
_QUICK = 0.25
_MAX_CONFIG_SIZE = 64 * 1024
_PAGE_SIZE = 16 * 1024 * 1024  # Of the events in a list's page, unless its one task has more.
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


def trimmed(task: Task, history_length: int | None) -> Task:
    if history_length is None or history_length >= len(task.history):
        return task
    return attrs.evolve(task, history=task.history[len(task.history) - history_length :])


def _as_reply(task: Task, history_length: int | None) -> Task:
    """Unless more is asked for, a long task's every turn does not repeat all the others."""
    if history_length is None and len(task.history) > _EARLIER_MESSAGES:
        roles = (message.role for message in reversed(task.history))
        turn = next((count for count, role in enumerate(roles, 1) if role is Role.USER), None)
        history_length = turn and turn + _EARLIER_MESSAGES
    return trimmed(task, history_length)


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


def _check_name(field: str, value: str) -> None:
    if not is_storable(value):
        rule = f"it must be Unicode text of at most {MAX_NAME_SIZE} bytes, with no NUL"
        raise errors.InvalidParamsError(f"{field}: {rule}")


def _token(text: str) -> str:
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


def _from_token(token: str, pattern: str) -> re.Match[str]:
    try:
        text = base64.b64decode(token + "=" * (-len(token) % 4), "-_", validate=True).decode()
    except ValueError:
        text = ""
    if (found := re.fullmatch(pattern, text, re.DOTALL)) is None or "\0" in text:
        raise errors.InvalidParamsError("pageToken: it is not one that this server gave")
    return found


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
            ops.SetPushConfig: self._set_push,
            ops.GetPushConfig: self._get_push,
            ops.ListPushConfigs: self._list_push,
            ops.DeletePushConfig: self._delete_push,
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
            webhook = yield from self._webhook(config, feed.id, caller, new=not message.task_id)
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
        _check_name("message.contextId", request.message.context_id)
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
        _check_name("contextId", request.context_id)
        if not (request.context_id or self._agent.authenticate or self._settings.open_list):
            raise errors.InvalidParamsError(_CLOSED_LIST)
        size, since, before = request.page_size or 50, request.status_timestamp_after, None
        if request.page_token:
            found = _from_token(request.page_token, "t([0-9]{1,18}):(.+)")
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
            page, count = yield from query(self._store.list_tasks, wanted._replace(owner=owner))
            records, total = records + page, total + count
        records.sort(key=lambda record: (record.updated, record.id), reverse=True)
        tasks: list[Task] = []
        room, token = _PAGE_SIZE, ""
        for index, record in enumerate(records):
            task, used = None, 0
            if index < size:
                task, used = yield from self._listed(record, request.include_artifacts)
            if index == size or (tasks and used > room):
                token = _token(f"t{records[index - 1].updated}:{records[index - 1].id}")
                break
            room -= used
            tasks += [trimmed(task, request.history_length)] if task else []
        return TaskPage(tasks=tuple(tasks), next_page_token=token, page_size=size, total_size=total)

    def _listed(self, record: TaskRecord, with_artifacts: bool) -> Work[tuple[Task | None, int]]:
        """Return the task as it was when it matched, unless it has been deleted, and its size."""
        reducer = TaskReducer()
        if not with_artifacts:
            entries = yield from query(self._store.read_statuses, record.id, record.last)
            fold(reducer, entries)
            return reducer.task, size_of(entries)
        after = size = 0
        while after < record.last:
            if not (entries := (yield from query(self._store.read, record.id, after, record.last))):
                return None, 0
            fold(reducer, entries)
            after, size = after + len(entries), size + size_of(entries)
            yield Wait(self._engine.host.new_signal(), 0)  # The other tasks' turn.
        return reducer.task, size

    def _webhook(
        self, config: PushConfig, task_id: str, caller: Caller, *, new: bool = False
    ) -> Work[Webhook]:
        if (pusher := self._engine.pusher) is None:
            raise errors.PushNotSupportedError
        _check_name("id", config.id)
        if "/" in config.id:
            raise errors.InvalidParamsError("id: it cannot have a slash, since it goes in a path")
        try:
            parse_url(config.url)
            headers_for(config)
        except LocalProtocolError as error:
            raise errors.InvalidParamsError(f"The webhook cannot be called: {error}") from error
        if not pusher.policy.accept_refused and not pusher.policy.allows(config.url):
            raise errors.InvalidParamsError("url: this server does not push to that address")
        # In 0.3, the config that has no id of its own goes by the task's.
        id = config.id or (task_id if caller.version == "0.3" else self._engine.host.new_id())
        # Unknown members are not kept: on a second reading, one might be taken for a known one.
        login = config.authentication and attrs.evolve(config.authentication, extra={})
        config = attrs.evolve(config, id=id, task_id=task_id, authentication=login, extra={})
        data = _json.dumps(config.to_json())
        if len(data) > _MAX_CONFIG_SIZE:
            raise errors.InvalidParamsError(f"The config is over {_MAX_CONFIG_SIZE} bytes")
        others = [] if new else (yield from query(self._store.webhooks, task_id))
        if sum(each.id != id for each in others) >= (limit := self._engine.limits.max_webhooks):
            reason = f"The task is at its limit of {limit} webhooks (max_webhooks)"
            raise errors.InvalidParamsError(reason)
        return Webhook(task_id, id, caller.version, data)

    def _load_for_push(self, task_id: str, caller: Caller) -> Work[None]:
        if self._engine.pusher is None:
            raise errors.PushNotSupportedError
        yield from self._load(task_id, caller)

    def _set_push(self, request: ops.SetPushConfig, caller: Caller) -> Work[PushConfig]:
        yield from self._load_for_push(request.config.task_id, caller)
        webhook = yield from self._webhook(request.config, request.config.task_id, caller)
        if not (yield from query(self._store.set_webhook, webhook)):
            raise errors.TaskNotFoundError
        self._engine.changed([])  # On a task that has ended, the webhook is due at once.
        return config_of(webhook)

    def _get_push(self, request: ops.GetPushConfig, caller: Caller) -> Work[PushConfig]:
        yield from self._load_for_push(request.task_id, caller)
        if not request.id and caller.version != "0.3":
            raise errors.InvalidParamsError("id: it is missing or empty")
        webhooks = yield from query(self._store.webhooks, request.task_id)
        found = [each for each in webhooks if each.id == (request.id or request.task_id)]
        if not (found := found or ([] if request.id else webhooks)):
            raise errors.TaskNotFoundError("The task has no such push notification config")
        return config_of(found[0])

    def _list_push(self, request: ops.ListPushConfigs, caller: Caller) -> Work[PushConfigPage]:
        yield from self._load_for_push(request.task_id, caller)
        if (request.page_size or 0) < 0:
            raise errors.InvalidParamsError("pageSize: it must not be negative")
        after = _from_token(request.page_token, "w(.+)")[1] if request.page_token else ""
        webhooks = yield from query(self._store.webhooks, request.task_id)
        rest = [each for each in webhooks if each.id > after]
        page = rest[: request.page_size or None]
        token = _token(f"w{page[-1].id}") if len(page) < len(rest) else ""
        return PushConfigPage(configs=tuple(map(config_of, page)), next_page_token=token)

    def _delete_push(self, request: ops.DeletePushConfig, caller: Caller) -> Work[None]:
        yield from self._load_for_push(request.task_id, caller)
        if is_storable(request.id):
            yield from query(self._store.delete_webhook, request.task_id, request.id)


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

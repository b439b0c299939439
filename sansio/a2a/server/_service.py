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
from .._models import Message, PushConfig, PushConfigPage, Task, TaskPage, TaskState
from .._reducer import TaskReducer
from ._agent import Agent
from ._auth import Identity
from ._effects import Call, Wait, Work, query, wait_until
from ._engine import Engine, shutting_down
from ._feed import Feed, fold
from ._push import config_of, headers_for
from ._run import Run, check_depth, microseconds
from .storage import MAX_NAME_SIZE, TaskQuery, TaskRecord, Webhook, is_storable

_HEAD_START = 1.0  # Seconds that a stream's HTTP head waits, in case the handler refuses.
_MAX_CONFIG_SIZE = 64 * 1024


class Caller(NamedTuple):
    """What a request says outside its parameters."""

    identity: Identity
    version: str
    extensions: tuple[str, ...] = ()
    last_event_id: str = ""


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
    def __init__(self, engine: Engine, agent: Agent, *, deduplicate: bool) -> None:
        self._engine, self._store = engine, engine.store
        self._agent, self._deduplicate = agent, deduplicate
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
        if not task_id:
            raise errors.InvalidParamsError("The task's id is missing or empty")
        if is_storable(task_id):
            feed = self._engine.feed(task_id)  # First, so that no change falls in between.
            record = (yield from query(self._store.get, [task_id])).get(task_id)
            if record is not None and record.owner == caller.identity.name:
                self._engine.learn(feed, record)
                return feed, record
        raise errors.TaskNotFoundError

    def news(self, feed: Feed) -> Wait:
        if feed.gone:
            raise errors.TaskNotFoundError("The task has been deleted")
        return self._engine.wait(feed)

    def _start(self, request: ops.SendMessage, caller: Caller) -> Work[Run | Feed]:
        """Return the run for a message or, if it is a repeated one, its task's feed."""
        engine, message = self._engine, request.message
        self._check(request, caller)
        key = ""
        if self._deduplicate:
            key = hashlib.sha256(
                _json.dumps([caller.identity.name, message.message_id])
            ).hexdigest()
            if known := (yield from self._repeated(key, caller)):
                return known
        earlier = None
        if message.task_id:
            feed, _ = yield from self._load(message.task_id, caller)
            earlier = yield from feed.snapshot()
            # The twin of this message may have been stored since the look above.
            if known := (yield from self._repeated(key, caller)):
                return known
            _check_answer(message, earlier[0])
        else:
            feed = engine.feed(engine.host.new_id())
        webhook = None
        if config := request.configuration.task_push_notification_config:
            webhook = yield from self._webhook(config, feed.id, caller, new=earlier is None)
        if engine.closing:
            raise shutting_down()
        if len(engine.runs) >= (limit := engine.limits.max_running):
            raise errors.RateLimitError(f"The agent is at its limit of {limit} tasks (max_running)")
        run = Run(engine, feed, request, caller.identity, caller.extensions, earlier)
        run.message_key, run.webhook = key, webhook
        hurried = request.configuration.return_immediately and not request.STREAMS
        engine.admit(run, store_first=bool(earlier or key or webhook or hurried))
        if not run.started:
            while not run.accepted and not run.done:
                yield self.news(feed)
            if not run.accepted and run.error is None:  # Another request was quicker.
                if known := (yield from self._repeated(key, caller)):
                    return known
                raise errors.UnsupportedOperationError("The task no longer waits for a message")
        return run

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

    def _repeated(self, key: str, caller: Caller) -> Work[Feed | None]:
        if key and (task_id := (yield from query(self._store.find_message, key))):
            return (yield from self._load(task_id, caller))[0]
        return None

    def opening(self, run: Run) -> Work[Position]:
        """Wait for the first thing that a run's client is told."""
        while not run.accepted and not run.done:
            yield self.news(run.feed)
        if run.accepted:
            task = trimmed(run.task, run.request.configuration.history_length)
            return Position(run.feed, run.opening, task)
        if run.reply is None:
            raise run.error or errors.InternalError
        return Position(run.feed, 0, run.reply, complete=True)

    def _send(self, request: ops.SendMessage, caller: Caller) -> Work[Task | Message | None]:
        started = yield from self._start(request, caller)
        hurried = request.configuration.return_immediately
        if isinstance(started, Run):
            feed, first = started.feed, (yield from self.opening(started)).first
            if hurried or isinstance(first, Message):
                return first
        else:
            feed = started
        while not hurried and not (feed.record and feed.record.state.settled):
            yield self.news(feed)
        task, _ = yield from feed.snapshot()
        return trimmed(task, request.configuration.history_length)

    def stream(self, request: ops.Operation, caller: Caller) -> Work[Position | Run]:
        """Return where the stream starts or, if its handler is slow to say, the run."""
        if isinstance(request, ops.SubscribeToTask):
            feed, record = yield from self._load(request.id, caller)
            if record.state.terminal and not caller.last_event_id:
                raise errors.UnsupportedOperationError(_ended(record.state))
            return (yield from self._resume(feed, caller, None))
        assert isinstance(request, ops.SendMessage)
        run = yield from self._start(request, caller)
        if isinstance(run, Feed):
            position = yield from self._resume(run, caller, request.configuration.history_length)
            return position._replace(complete=_waits(position))
        host, signal = self._engine.host, run.feed.signal
        if (yield from wait_until(host, signal, lambda: run.accepted or run.done, _HEAD_START)):
            return (yield from self.opening(run))
        return run

    def _resume(self, feed: Feed, caller: Caller, history_length: int | None) -> Work[Position]:
        if not (seen := caller.last_event_id):
            task, after = yield from feed.snapshot()
            return Position(feed, after, trimmed(task, history_length))
        if not re.fullmatch("[0-9]{1,18}", seen) or int(seen) > feed.last:
            reason = f"{seen[:40]!r} is not the id of an event of this task, whose last is"
            raise errors.InvalidParamsError(f"Last-Event-ID: {reason} {feed.last}")
        return Position(feed, int(seen), None, feed.last)

    def _get(self, request: ops.GetTask, caller: Caller) -> Work[Task]:
        feed, _ = yield from self._load(request.id, caller)
        return trimmed((yield from feed.snapshot())[0], request.history_length)

    def _cancel(self, request: ops.CancelTask, caller: Caller) -> Work[Task]:
        while True:
            feed, record = yield from self._load(request.id, caller)
            if record.state.terminal:
                raise errors.TaskNotCancelableError(f"The task is {record.state.label} already")
            if (yield from self._engine.cancel(record)):
                break
        task, _ = yield from feed.snapshot()
        if record.state.interrupted and self._agent.on_cancel:
            try:
                yield Call(self._agent.on_cancel, (task,))
            except Exception as error:
                self._engine.host.report(f"on_cancel failed for task {task.id}", error)
        return task

    def _list(self, request: ops.ListTasks, caller: Caller) -> Work[TaskPage]:
        _check_name("contextId", request.context_id)
        size, since, before = request.page_size or 50, request.status_timestamp_after, None
        if request.page_token:
            found = _from_token(request.page_token, "t([0-9]{1,18}):(.+)")
            before = int(found[1]), found[2]
        wanted = TaskQuery(
            owner=caller.identity.name,
            limit=size + 1,
            context_id=request.context_id,
            state=None if request.status is TaskState.UNSPECIFIED else request.status,
            since=None if since is None else microseconds(since),
            before=before,
        )
        records, total = yield from query(self._store.list_tasks, wanted)
        tasks = []
        for record in records[:size]:
            if task := (yield from self._listed(record, request.include_artifacts)):
                tasks.append(trimmed(task, request.history_length))
        last = records[size - 1] if len(records) > size else None
        token = _token(f"t{last.updated}:{last.id}") if last else ""
        return TaskPage(tasks=tuple(tasks), next_page_token=token, page_size=size, total_size=total)

    def _listed(self, record: TaskRecord, with_artifacts: bool) -> Work[Task | None]:
        """Return the task as it was when it matched the query, unless it has been deleted since."""
        reducer = TaskReducer()
        if not with_artifacts:
            fold(reducer, (yield from query(self._store.read_statuses, record.id, record.last)))
            return reducer.task
        after = 0
        while after < record.last:
            if not (entries := (yield from query(self._store.read, record.id, after, record.last))):
                return None
            fold(reducer, entries)
            after += len(entries)
            yield Wait(self._engine.host.new_signal(), 0)  # The other tasks' turn.
        return reducer.task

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

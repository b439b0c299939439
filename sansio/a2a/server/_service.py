"""Sending, following and canceling, apart from how they are spelled on the wire."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable

from ... import _json
from .. import _errors as errors
from .. import _operations as ops
from .._models import Message, Task, TaskState
from ._agent import Settings
from ._caller import Caller, deadline_of
from ._effects import ATTEND, Call, Work, query, wait_until
from ._engine import Engine
from ._errors import UnavailableError, shutting_down, store_failed
from ._feed import Feed, Fold
from ._finding import as_reply, load
from ._push_configs import new_webhook
from ._run import Run
from ._stream import Position, opening, resuming
from .storage import EXCHANGE, Store, StoreError

_HEAD_START = 1.0  # Seconds that a stream's HTTP head waits, in case the handler refuses.
_RANDOM_UUID = re.compile(r"([0-9a-f]{4}-?){3}4[0-9a-f]{3}(-?[0-9a-f]{4}){4}", re.IGNORECASE)
_QUICK = 0.25  # Seconds after which a waiting send watches for its client's leaving.


class Service:
    def __init__(self, engine: Engine, settings: Settings, start: Callable[[Run], None]) -> None:
        self._engine, self._agent, self._start_handler = engine, settings.agent, start
        self._deduplicate = settings.deduplicate
        # A store that cannot look a context up by its tasks has to be told of new ones too.
        self._claims_all = type(engine.store).claim_context is Store.claim_context

    def send(self, request: ops.SendMessage, caller: Caller) -> Work[Task | Message | None]:
        engine, hurried = self._engine, request.configuration.return_immediately
        feed, run = yield from self._accept(request, caller)
        if run and not hurried:  # Most end soon, which spares the cost of watching the client.
            yield from wait_until(engine.host, run.finished, lambda: run.done, _QUICK)
        if not hurried and not (run and run.done and not run.away):
            yield ATTEND
        try:
            if run and (hurried or not run.accepted):
                first = (yield from opening(run)).first
                if hurried or isinstance(first, Message):
                    return first
            while not hurried and not (feed.record and feed.record.state.settled):
                yield engine.wait(feed)
            return as_reply((yield from feed.snapshot()).task, request)
        except (UnavailableError, StoreError) as error:
            raise _was_taken(feed, error) from error

    def stream(
        self, request: ops.SendMessage | ops.SubscribeToTask, caller: Caller
    ) -> Work[Position | Run | None]:
        """Return where the stream starts or, if its handler is slow to say, the run.

        None means that the caller has had every event of a task that has ended.
        """
        seen = caller.headers.get("last-event-id", "")
        if isinstance(request, ops.SubscribeToTask):
            feed, record = yield from load(self._engine, request.id, caller)
            if record.state.terminal and not seen:
                raise _has_ended(record.state)
            start = yield from resuming(feed, seen)
            return None if record.state.terminal and start.after == record.last else start
        feed, run = yield from self._accept(request, caller)
        if run is None:
            start = yield from resuming(feed, seen, request.configuration.history_length)
            settled = feed.record is not None and feed.record.state.settled
            start.complete = settled and start.after == feed.last
            return start
        yield from wait_until(
            self._engine.host, feed.signal, lambda: run.accepted or run.done, _HEAD_START
        )
        try:
            return (yield from opening(run)) if run.accepted or run.done else run
        except UnavailableError as error:
            raise _was_taken(feed, error) from error

    def cancel(self, task_id: str, caller: Caller) -> Work[Task]:
        while True:
            feed, record = yield from load(self._engine, task_id, caller)
            if record.state.terminal:
                raise errors.TaskNotCancelableError(f"The task is {record.state.label} already")
            if (yield from self._engine.set_status(record, TaskState.CANCELED)):
                break
        task = (yield from feed.snapshot()).task
        if (record.state.interrupted or deadline_of(record.worker)) and self._agent.on_cancel:
            try:
                yield Call(self._agent.on_cancel, (task,))
            except Exception as error:
                self._engine.host.report(f"on_cancel failed for task {task.id}", error)
        return task

    def _accept(self, request: ops.SendMessage, caller: Caller) -> Work[tuple[Feed, Run | None]]:
        """Return the feed of a message's task, and its run unless the message is a repeat."""
        if self._engine.failing and not (yield from self._engine.probe()):
            raise store_failed()
        keys = self._keys(request.message, caller) if self._deduplicate else []
        if keys and (feed := (yield from self._repeated(request.message, keys, caller))):
            return feed, None
        try:
            run = yield from self._start(request, caller, keys[0] if keys else "")
        except errors.UnsupportedOperationError:
            # The twin of this message may have been stored since the look above.
            if feed := (yield from self._repeated(request.message, keys, caller)):
                return feed, None
            raise
        return run.feed, run

    def _start(self, request: ops.SendMessage, caller: Caller, key: str) -> Work[Run]:
        engine, message, fold, webhook = self._engine, request.message, Fold(), None
        if message.task_id:
            feed, _ = yield from load(engine, message.task_id, caller)
        else:
            feed = engine.feed(engine.host.new_id())
        if config := request.configuration.task_push_notification_config:
            webhook = yield from new_webhook(engine, config, feed, caller)
        if message.task_id:
            fold = yield from feed.snapshot()
            _check_answer(message, fold.task)
        run = Run(engine, feed, request, caller, fold, self._agent.redact)
        needs_claim = not run.resumed and (message.context_id or self._claims_all)
        if self._agent.authenticate and needs_claim:
            yield from self._claim(run.context_id, caller)
        if engine.closing:
            raise shutting_down()
        if len(engine.runs) >= (limit := engine.limits.max_running):
            raise errors.RateLimitError(f"The agent is at its limit of {limit} tasks (max_running)")
        run.message_key, run.webhook = key, webhook
        hurried = request.configuration.return_immediately and not request.STREAMS
        engine.admit(run)
        if run.resumed or key or webhook or hurried:
            run.begin()  # The handler is called only if the store takes the message.
        else:
            run.started = True
        self._start_handler(run)
        try:
            while not (run.started or run.done):
                yield engine.wait(feed)
        except errors.A2AError as error:
            engine.drop(run, error)  # It is refused, so it must not run when the store is back.
        if run.started or run.accepted:
            return run
        raise run.error or errors.UnsupportedOperationError(
            "The task no longer waits for a message"
        )

    def _claim(self, context_id: str, caller: Caller) -> Work[None]:
        now = round(self._engine.host.wall_time() * 1e6)
        owner = yield from query(self._engine.store.claim_context, context_id, caller.owner, now)
        if owner.removeprefix(EXCHANGE) not in caller.owners:
            raise errors.InvalidParamsError("message.contextId: it belongs to another caller")

    def _keys(self, message: Message, caller: Caller) -> list[str]:
        """Return the keys that find a repeated message. A new one is stored under the first.

        Without authentication all callers are one, and some number their messages from 1. So unless
        the id is a random UUID, the key also covers the message's task, or its context and parts.
        """
        names: list[object] = [[owner, message.message_id] for owner in caller.owners]
        if self._is_guessable(message):
            names.insert(0, [names[0], message.task_id or [message.context_id, message.parts]])
        return [hashlib.sha256(_json.dumps(name)).hexdigest() for name in names]

    def _is_guessable(self, message: Message) -> bool:
        return not (self._agent.authenticate or _RANDOM_UUID.fullmatch(message.message_id))

    def _repeated(self, message: Message, keys: list[str], caller: Caller) -> Work[Feed | None]:
        for key in keys:
            if task_id := (yield from query(self._engine.store.find_message, key)):
                feed, _ = yield from load(self._engine, task_id, caller)
                if key == keys[0] or not self._is_guessable(message):
                    return feed
                # Stores may also hold anonymous keys that cover only the id, which proves nothing.
                if _holds((yield from feed.snapshot()).task, message):
                    return feed
        return None


def _holds(task: Task, message: Message) -> bool:
    same = [each for each in task.history if each.message_id == message.message_id]
    fits = message.context_id in ("", task.context_id) and message.task_id in ("", task.id)
    return fits and any(each.parts == message.parts for each in same)


def _was_taken(feed: Feed, error: Exception) -> errors.A2AError:
    """Once the handler has been called, no error may invite the caller to repeat the message."""
    cause = error if isinstance(error, UnavailableError) else store_failed()
    taken = f"The message was taken, as task {feed.id}: do not send it again"
    return errors.InternalError(f"{cause.message}. {taken}")


def _has_ended(state: TaskState) -> errors.A2AError:
    return errors.UnsupportedOperationError(f"The task is in the terminal state {state.label}")


def _check_answer(message: Message, task: Task) -> None:
    if message.context_id not in ("", task.context_id):
        raise errors.InvalidParamsError("message.contextId: it is not that of the task")
    if task.state.terminal:
        raise _has_ended(task.state)
    if not task.state.interrupted:
        raise errors.UnsupportedOperationError(
            "The task is still running, and takes a message only when it has asked for one"
        )

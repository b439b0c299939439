"""Push notifications: a webhook is one more reader of the log, whose position is in the store.

One worker at a time holds a webhook, so its events go out in order whoever wrote them, and another
goes on from the stored position when that worker dies.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ... import _json
from ..._errors import ProtocolError
from ...http import ConnectError, Headers, HTTPError, Request, flows
from .._card import JSONRPC
from .._dialect import Dialect
from .._errors import TaskNotFoundError
from .._models import PushConfig
from .._reducer import TaskReducer
from ._effects import Fetch, Wait, Work, query
from ._feed import Feed, encode, fold
from ._push_policy import PushPolicy
from .storage import StoreError, Webhook

if TYPE_CHECKING:
    from ._engine import Engine

_MAX_DELIVERIES = 256
_MAX_RETRY_AFTER = 300.0
_LEGACY = Dialect("0.3", JSONRPC)


class _Refused(Exception):
    pass


def config_of(webhook: Webhook) -> PushConfig:
    return PushConfig.from_json(_json.loads(webhook.config))


def headers_for(config: PushConfig) -> Headers:
    """Raises LocalProtocolError for a token or credentials that no header can hold."""
    fields = {"Content-Type": "application/json"}
    if config.token:
        fields["X-A2A-Notification-Token"] = config.token
    if (given := config.authentication) and given.scheme and given.credentials:
        fields["Authorization"] = f"{given.scheme} {given.credentials}"
    return Headers(fields)


def post(policy: PushPolicy, config: PushConfig, body: bytes) -> flows.Flow[None]:
    """Try once. Only the addresses that were judged are dialled, and no redirect is followed."""
    if not policy.allows(config.url):
        raise _Refused
    request = Request(config.url, headers=headers_for(config), body=body)
    addresses = yield flows.Resolve(request.host)
    if not addresses:
        raise ConnectError(f"{request.host} has no address")
    if not policy.allows(config.url, addresses):
        raise _Refused
    response = yield flows.Open(request, addresses)
    yield from flows.check(response)
    try:
        yield from flows.read_body(response, max_size=65_536)  # To use the connection again.
    except (OSError, ProtocolError):
        pass


class Pusher:
    def __init__(self, engine: Engine, policy: PushPolicy) -> None:
        self._engine, self.policy = engine, policy
        self._signal = engine.host.new_signal()
        self._due = True
        self._claiming = False
        self._active: set[tuple[str, str]] = set()

    @property
    def idle(self) -> bool:
        return not (self._due or self._claiming or self._active)

    def wake(self) -> None:
        self._due = True
        self._signal.notify_all()

    def dispatch(self) -> Work[None]:
        engine = self._engine
        while not engine.closed:
            if not self._due:
                engine.progress()
                yield Wait(self._signal)
                continue
            self._due, self._claiming = False, True
            claim = engine.store.claim_webhooks
            for webhook in (yield from engine.attempt(claim, engine.worker, _MAX_DELIVERIES)) or ():
                if (webhook.task_id, webhook.id) not in self._active and not engine.closed:
                    self._active.add((webhook.task_id, webhook.id))
                    engine.host.spawn(self._deliver(engine.feed(webhook.task_id), webhook))
            self._claiming = False

    def _deliver(self, feed: Feed, webhook: Webhook) -> Work[None]:
        try:
            yield from _Delivery(self._engine, self.policy, feed).run(webhook)
        except (StoreError, TaskNotFoundError):
            return  # The next beat brings it back, if it still exists.
        finally:
            self._active.discard((webhook.task_id, webhook.id))
        self.wake()


class _Delivery:
    def __init__(self, engine: Engine, policy: PushPolicy, feed: Feed) -> None:
        self._engine, self._policy, self._feed = engine, policy, feed
        self._reducer, self._folded = TaskReducer(), 0
        self._at_status = False

    def run(self, claimed: Webhook) -> Work[None]:
        engine, policy = self._engine, self._policy
        done, failures = 0, 0
        while not engine.closed:
            # This also notices a config that was changed or deleted between two tries.
            webhook = yield from query(engine.store.advance_webhook, engine.worker, claimed, done)
            if webhook is None:
                return
            number, body = yield from self._next(webhook)
            name = f"webhook {webhook.id!r} of task {webhook.task_id}"
            try:
                yield Fetch(post(policy, config_of(webhook), body))
            except _Refused:
                engine.host.report(f"{name} was not called: the PushPolicy does not allow it")
                done = webhook.target
            except (OSError, ProtocolError, HTTPError) as error:
                failures += 1
                if engine.closed:
                    return
                if policy.backoff.max_tries is None or failures <= policy.backoff.max_tries:
                    yield from engine.pause(self._delay(failures, error))
                    continue
                # A dead webhook would take for ever over each event. The newest matters most.
                done = max(number, webhook.target - 1)
                lost = f"events {webhook.delivered + 1} to {done}"
                why = error.status if isinstance(error, HTTPError) else type(error).__name__
                engine.host.report(f"{name} missed {lost} after {failures} tries: {why}")
            else:
                done = number
            failures = 0

    def _delay(self, failures: int, error: Exception) -> float:
        asked = (error.retry_after or 0) if isinstance(error, HTTPError) else 0
        delay = self._policy.backoff.delay(failures, self._engine.host.random())
        return max(delay, min(asked, _MAX_RETRY_AFTER))

    def _next(self, webhook: Webhook) -> Work[tuple[int, bytes]]:
        """Return the next body, and the number of the last entry that it tells of."""
        number = webhook.delivered + 1
        if webhook.version == "1.0":
            return number, (yield from self._feed.read(webhook.delivered, webhook.target))[0].data
        # 0.3 posts the whole task. So that this is not quadratic, waiting chunks go as one.
        while self._folded < webhook.target:
            for entry in (yield from self._feed.read(self._folded, webhook.target)):
                if self._folded >= number and (entry.state or self._at_status):
                    return self._task()
                fold(self._reducer, [entry])
                self._folded += 1
                self._at_status = entry.state is not None
        return self._task()

    def _task(self) -> tuple[int, bytes]:
        assert self._reducer.task is not None
        return self._folded, encode(self._reducer.task, _LEGACY)

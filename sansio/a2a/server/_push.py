"""Push notifications: a webhook is one more reader of the log, whose position is in the store.

One worker at a time holds a webhook, so its events go out in order whoever wrote them, and another
goes on from the stored position when that worker dies.
"""

from __future__ import annotations

import contextlib
import heapq
import itertools
from collections import Counter, deque
from typing import TYPE_CHECKING

from ... import _json
from ..._errors import ProtocolError
from ...http import ConnectError, Headers, HTTPError, Request, flows
from ...http._url import parse_url
from .._card import JSONRPC
from .._dialect import Dialect
from .._errors import A2AError
from .._models import PushConfig
from ._effects import Fetch, Wait, Work, query
from ._events import STORED, encode
from ._feed import Fold
from ._push_policy import PushPolicy
from .storage import Entry, StoreError, Webhook

if TYPE_CHECKING:
    from ._engine import Engine

_CLAIMED = 256  # New webhooks in one claim.
# Limits on the calls under way: to one receiver; in all, past which each receiver gets only one;
# and in all.
_PER_RECEIVER, _CROWDED, _MAX_CALLS = 32, 256, 1024
_SOON = 0.1  # Seconds between the claims that `wake_soon` asks for.
_CLAIM_COST = 50e-6  # Seconds of rest for each row of a claim, which lists all that are held.
_MAX_DELAY = 600.0
_MERGED_SIZE = 64 * 1024  # Many receivers refuse a body of 100 kB.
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


def post(policy: PushPolicy, config: PushConfig, body: bytes, events: str = "") -> flows.Flow[None]:
    """Try once. Only the addresses that were judged are dialled, and no redirect is followed."""
    if not policy.allows(config.url):
        raise _Refused
    headers = headers_for(config) | ({"X-A2A-Event-Range": events} if events else {})
    request = Request(config.url, headers=headers, body=body)
    addresses = yield flows.Resolve(request.host)
    if not addresses:
        raise ConnectError(f"{request.host} has no address")
    if not policy.allows(config.url, addresses):
        raise _Refused
    response = yield flows.Open(request, addresses)
    yield from flows.check(response)
    with contextlib.suppress(OSError, ProtocolError):
        yield from flows.read_body(response, max_size=65_536)  # To use the connection again.


class Pusher:
    """Claims the webhooks that have entries due, and calls them.

    Each receiver has a queue of its own, so that a slow one holds up no other. A webhook that waits
    for its next try is in no queue.
    """

    def __init__(self, engine: Engine, policy: PushPolicy) -> None:
        self._engine, self.policy = engine, policy
        self._signal = engine.host.new_signal()
        self._due = True  # Webhooks may have entries to send, so a claim is to be made.
        self._soon = self._claiming = False
        self._claimed_at = self._rested_at = engine.host.monotonic()
        self._held: set[tuple[str, str]] = set()
        self._lines: dict[str, deque[_Delivery]] = {}
        self._calls: Counter[str] = Counter()
        self._resting: list[tuple[float, int, _Delivery]] = []  # A heap, by the next try's time.
        self._order = itertools.count()

    @property
    def idle(self) -> bool:
        return not (self._due or self._claiming or self._calls)

    def wake(self) -> None:
        self._due = True
        self._signal.notify_all()

    def wake_soon(self) -> None:
        """Like `wake`, for news that comes often and seldom concerns a webhook."""
        if not self._soon:
            self._soon = True
            self._signal.notify_all()

    def dispatch(self) -> Work[None]:
        engine = self._engine
        while not engine.closed:
            now = engine.host.monotonic()
            while self._resting and self._resting[0][0] <= now:
                self._line_up(heapq.heappop(self._resting)[2])
            self._start_calls()
            times = [self._resting[0][0]] if self._resting else []
            if self._due or self._soon:
                times.append(max(self._rested_at, self._claimed_at + _SOON * (not self._due)))
                if times[-1] <= now:
                    yield from self._claim()
                    continue
            engine.progress()
            yield Wait(self._signal, min(times) - now if times else None)

    def _claim(self) -> Work[None]:
        engine, limit = self._engine, len(self._held) + _CLAIMED
        self._due, self._soon, self._claiming = False, False, True
        found = (yield from engine.attempt(engine.store.claim_webhooks, engine.worker, limit)) or ()
        for webhook in found:
            if (webhook.task_id, webhook.id) not in self._held:
                self._held.add((webhook.task_id, webhook.id))
                self._line_up(_Delivery(engine, self.policy, webhook))
        self._due, self._claiming = self._due or len(found) == limit, False
        self._claimed_at = engine.host.monotonic()
        self._rested_at = self._claimed_at + len(found) * _CLAIM_COST

    def _line_up(self, delivery: _Delivery) -> None:
        self._lines.setdefault(delivery.receiver, deque()).append(delivery)

    def _start_calls(self) -> None:
        total = self._calls.total()
        for receiver, line in list(self._lines.items()):
            most = _PER_RECEIVER if total < _CROWDED else 1
            while line and self._calls[receiver] < most and total < _MAX_CALLS:
                self._calls[receiver] += 1
                total += 1
                self._engine.host.spawn(self._deliver(line.popleft()))
            if not line:
                del self._lines[receiver]

    def _deliver(self, delivery: _Delivery) -> Work[None]:
        delay = None
        try:
            delay = yield from delivery.run()
            self._due |= delay is None  # More may have come since it let the webhook go.
        except (StoreError, A2AError):
            pass  # The next beat brings it back, if it still exists.
        finally:
            self._calls -= {delivery.receiver: 1}
            if delay is None:
                self._held.discard(delivery.key)
            else:
                next_try = self._engine.host.monotonic() + delay
                heapq.heappush(self._resting, (next_try, next(self._order), delivery))
            self._signal.notify_all()


class _Delivery:
    def __init__(self, engine: Engine, policy: PushPolicy, webhook: Webhook) -> None:
        self._engine, self._policy, self._webhook = engine, policy, webhook
        self.key = webhook.task_id, webhook.id
        self.receiver = parse_url(config_of(webhook).url).origin
        self._name = f"webhook {webhook.id!r} of task {webhook.task_id}"
        self._done = self._failures = 0
        self._failing_since = 0.0
        self._missed = False  # Events were skipped, so the next push has the whole task.
        self._tried = 0  # The last entry of the push that failed, so that its retry is the same.

    def run(self) -> Work[float | None]:
        """Send what is due. After a failure, return how long to wait before running again."""
        engine, fold = self._engine, Fold()
        feed, advance = engine.feed(self._webhook.task_id), engine.store.advance_webhook
        while not engine.closed:
            # This also notices a config that was changed or deleted between two tries.
            webhook = yield from query(advance, engine.worker, self._webhook, self._done)
            if webhook is None:
                break
            after = webhook.delivered
            until = self._tried if self._tried > after else webhook.target
            entries = yield from feed.read(after, until)
            if webhook.version == "1.0" and not self._missed:
                number, body = _merged(after, entries)
            else:  # The whole task, after one status or after all the chunks that are waiting.
                chunks = itertools.takewhile(lambda entry: entry.state is None, entries)
                number = after + max(1, len(list(chunks)))
                task = (yield from feed.advance(fold, number)).task
                body = encode(task, STORED if webhook.version == "1.0" else _LEGACY)
            events = f"{after + 1}-{number}"
            try:
                yield Fetch(post(self._policy, config_of(webhook), body, events), to_webhook=True)
            except _Refused as error:
                engine.host.note_failed_push(error)
                engine.host.report(f"{self._name} was not called: the PushPolicy does not allow it")
                self._done = webhook.target
            except (OSError, ProtocolError, HTTPError) as error:
                if engine.closed or (delay := self._failed(webhook, number, error)) is not None:
                    return None if engine.closed else delay
            else:
                self._done, self._missed = number, False
            self._failures = self._tried = 0
        return None

    def _failed(self, webhook: Webhook, number: int, error: Exception) -> float | None:
        """Return the time until the next try, or None after skipping this push."""
        host, backoff = self._engine.host, self._policy.backoff
        host.note_failed_push(error)
        if not self._failures:
            self._failing_since = host.monotonic()
        self._failures, self._tried = self._failures + 1, number
        self._missed &= getattr(error, "status", 0) != 413  # The whole task is too large for it.
        asked = (error.retry_after or 0) if isinstance(error, HTTPError) else 0
        delay = max(backoff.delay(self._failures, host.random()), min(asked, _MAX_DELAY))
        if backoff.max_tries is None or self._failures <= backoff.max_tries:
            return delay
        elapsed = host.monotonic() - self._failing_since
        if number == webhook.target and elapsed < self._policy.give_up_after:
            return max(delay, min(elapsed / 10, _MAX_DELAY))
        # A dead webhook would take for ever over each event. The newest matters most.
        self._done, self._missed = max(number, webhook.target - 1), True
        lost = f"events {webhook.delivered + 1} to {self._done}"
        why = error.status if isinstance(error, HTTPError) else type(error).__name__
        host.report(f"{self._name} missed {lost} after {self._failures} tries: {why}")
        return None


def _merged(after: int, entries: list[Entry]) -> tuple[int, bytes]:
    """Return the number of the next 1.0 push's last entry, and its body.

    The first entries go out as one for as long as each adds one part to the same artifact.
    """
    if len(entries) == 1 or entries[0].state:
        return after + 1, entries[0].data
    body, size = _json.loads(entries[0].data), len(entries[0].data)
    first, count = body["artifactUpdate"], 1
    id, parts = first["artifact"]["artifactId"], first["artifact"]["parts"]
    for entry in entries[1:] if len(parts) == 1 and not first.get("lastChunk") else ():
        if entry.state or (size := size + len(entry.data)) > _MERGED_SIZE:
            break
        update = _json.loads(entry.data)["artifactUpdate"]
        plain = {"artifactId": id, "parts": update["artifact"]["parts"][:1]}
        if update["artifact"] != plain or not update.get("append") or update.get("lastChunk"):
            break
        parts, count = parts + plain["parts"], count + 1
    first["artifact"]["parts"] = parts
    return after + count, _json.dumps(body)

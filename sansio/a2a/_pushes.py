"""The receiving end of push notifications."""

from __future__ import annotations

import hashlib
import hmac
import re

import attrs

from .. import _json
from ..http.server import RequestRejected, ServerRequest
from ..jsonrpc import ValidationError
from ._ledger import Ledger, is_older
from ._models import ArtifactUpdate, Event, Message, StatusUpdate, Task, TaskStatus
from ._reading import read_event
from ._reducer import TaskReducer

_RANGE = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")
_SDK_AGENTS = ("python-httpx", "node")  # The official SDKs, which never try a push again.
_OVERHEAD = 4096  # What a task costs to keep, however little has been pushed.


class PushReader:
    """Checks each push, and folds it into its task. The runtimes' `PushReceiver` is built on it.

    A2A 1.0 pushes one event at a time, and 0.3 the whole task. A sender may repeat a push, which
    adds nothing the second time. Our server numbers its pushes. From other senders, a chunk that
    is the same as the push before it counts as a repeat, unless the sender is the official SDK
    for Python or JavaScript, which never repeats one.

    `token` and `max_size` are those of `PushReceiver`.
    """

    MAX_SIZE = 256 * 1024 * 1024

    def __init__(self, *, token: str | None, max_size: int = MAX_SIZE) -> None:
        if token is not None and not token.strip():
            raise ValueError("the token is empty; to let anyone push, pass None")
        self._token, self._max_size = token, max_size
        self._tasks: dict[str, _Pushed] = {}
        self._ended: dict[str, None] = {}  # In the order in which they ended.
        self._size = 0

    def receive(self, request: ServerRequest) -> Task:
        """Take one push, and return its task so far. A push that is malformed, lacks the token or
        finds no room raises `RequestRejected`, which has the status to answer with."""
        self._check(request)
        try:
            event = read_event(_json.loads(request.body))
        except (ValueError, ValidationError) as error:
            raise RequestRejected(400, f"this is not an A2A push: {error}") from None
        if event is None or not (id := event.id if isinstance(event, Task) else event.task_id):
            raise RequestRejected(400, "this is not an A2A push: it names no task")
        if isinstance(event, Message):  # An agent's remark in a task is a status, by another name.
            known = self._tasks[id].reducer.status if id in self._tasks else TaskStatus()
            status = attrs.evolve(known, message=event)
            event = StatusUpdate(task_id=id, context_id=event.context_id, status=status)
        if id not in self._tasks:
            self._make_room()
            self._tasks[id] = _Pushed()
        pushed = self._tasks[id]
        self._size -= pushed.size
        task = pushed.take(event, request)
        self._size += pushed.size
        if task.state.terminal:
            self._ended[id] = None
        return task

    def _check(self, request: ServerRequest) -> None:
        if request.method != "POST":
            raise RequestRejected(405, "a push is a POST", headers={"Allow": "POST"})
        if self._token is None:
            if "origin" in request.headers:
                raise RequestRejected(403, "a web page may not push")
            return
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        given = [request.headers.get("x-a2a-notification-token", "")]
        given += [bearer.strip()] * (scheme.lower() == "bearer")
        if not any(hmac.compare_digest(each.encode(), self._token.encode()) for each in given):
            challenge = {"WWW-Authenticate": "Bearer"}
            raise RequestRejected(401, "the token is missing or wrong", headers=challenge)

    def _make_room(self) -> None:
        while self._size >= self._max_size and self._ended:
            del self._ended[id := next(iter(self._ended))]
            self._size -= self._tasks.pop(id).size
        if self._size >= self._max_size:
            reason = f"the tasks under way are over the limit of {self._max_size} bytes (max_size)"
            raise RequestRejected(503, reason)


class _Pushed:
    def __init__(self) -> None:
        self.size = 0
        self.reducer = TaskReducer()
        self._ledger = Ledger(self.reducer)
        self._number = 0  # Of the last event, if the sender numbers them.
        self._last = b""
        self._seen: set[bytes] = set()  # Digests of the pushes that cannot rightly come twice.

    def take(self, event: Event, request: ServerRequest) -> Task:
        reducer = self.reducer
        if numbers := _RANGE.fullmatch(request.headers.get("x-a2a-event-range", "")):
            new = self._by_number(event, int(numbers[1]), int(numbers[2]))
        else:
            new = None if self._repeats(event, request) else event
        if isinstance(new, Task):
            self._ledger.catch_up(new)  # An old snapshot takes nothing away.
            self.size = max(self.size, len(request.body) + _OVERHEAD)
        elif new is not None:
            if not (isinstance(new, StatusUpdate) and is_older(new.status, reducer.status)):
                reducer.apply(new)
            self.size = (self.size or _OVERHEAD) + len(request.body)
        assert reducer.task is not None
        return reducer.task

    def _by_number(self, event: Event, first: int, last: int) -> Event | None:
        seen, self._number = self._number - first + 1, max(self._number, last)
        if seen > last - first:
            return None
        if seen > 0 and isinstance(event, ArtifactUpdate):  # Merged chunks, a part for each.
            rest = attrs.evolve(event.artifact, parts=event.artifact.parts[seen:])
            return attrs.evolve(event, artifact=rest, append=True)
        return event

    def _repeats(self, event: Event, request: ServerRequest) -> bool:
        digest, last = hashlib.sha256(request.body).digest(), self._last
        self._last, ended = digest, self.reducer.status.state.terminal
        if (known := digest in self._seen) and ended:
            return True
        self._seen.add(digest)
        if isinstance(event, ArtifactUpdate) and event.append:
            by_sdk = request.headers.get("user-agent", "").startswith(_SDK_AGENTS)
            return digest == last and not by_sdk
        # A bare state, with no time or message, is the same each time that the task enters it.
        bare = isinstance(event, StatusUpdate) and event.status == TaskStatus(state=event.state)
        return known and not bare

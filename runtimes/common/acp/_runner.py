"""One adapter at work: it is told of each event, and its actions are carried out."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from sansio import ConnectionClosed, LocalProtocolError, RemoteProtocolError, acp
from sansio.acp._methods import AGENT_METHODS, OPENING
from sansio.jsonrpc import ErrorCode, Notification, Request, RPCError
from sansio.jsonrpc._jobs import cancelled_error

from ..._os.adapters import child_environment, read_files
from .._waits import outlast, until
from ..jsonrpc._crew import Handling
from ..transports import spawn
from ._child import Child
from ._handlers import LOGGER

if TYPE_CHECKING:
    from ._bridge import BridgeDriver

_MAX_CALLS = 1024


class Runner:
    def __init__(self, driver: BridgeDriver, session: acp.AgentSession) -> None:
        self._driver, self._rt, self._session = driver, driver.rt, session
        self._bridge = driver.bridge
        adapter = self._adapter = self._bridge._make_adapter(session)
        adapter.client = driver.acp.client or adapter.client
        adapter.child_env = self._environment()
        self._changed = self._rt.signal()
        self._open: dict[int, Handling] = {}  # The client's requests, by their identity.
        self._calls: dict[int, Request[Any]] = {}  # The adapter's requests, by their id.
        self._todo: deque[Callable[[], Iterable[acp.Action]]] = deque()
        self._child: Child | None = None
        self._last_exit = "the adapter has started no child"
        self._closing = self._closed = False
        self._unclean: Exception | None = None

    def receive(self, handling: Handling) -> None:
        """Pass a message of the client's to the adapter."""
        request, method, adapter = handling._job.params, handling.method, self._adapter
        if isinstance(request, Notification):
            self._ask(adapter.receive_notification, request)
            self._end(handling, None)
            return
        self._open[id(request)] = handling
        handling._interrupt = partial(self._cancel, request)
        if method == "session/prompt":
            self._ask(adapter.prompt, request)
            return
        self._ask(adapter.open if method in OPENING else adapter.receive_request, request)
        # A login waits for a person, and an extension may take any time.
        if method in AGENT_METHODS and method != "authenticate":
            self._limit(request, self._bridge._startup_timeout)

    async def close(self) -> Exception | None:
        """Have the child leave, or end it. Return the error if it would not end."""
        timeout = self._bridge._close_timeout
        if not self._closing:
            self._closing = True
            self._ask(self._adapter.close)
        if not await outlast(self._rt, self._changed, lambda: not self._child, timeout / 2):
            self._doom()
            await outlast(self._rt, self._changed, lambda: not self._child, 2 * timeout + 1)
        self._closed = True
        self._fail("the session was closed")
        self._abandon()
        self._changed.notify_all()
        if self._driver.runners.get(self._session) is self:
            del self._driver.runners[self._session]
        return self._unclean

    def kill(self) -> None:
        self._doom()
        if self._child and self._child.process:
            self._child.process.kill()

    def _ask(self, method: Callable[..., Iterable[acp.Action]], *args: Any) -> None:
        """Call one of the adapter's methods, and carry out its actions.

        An action may lead to another call, which then waits until this one's actions are done.
        """
        if self._closed:
            return
        self._todo.append(partial(method, *args))
        if len(self._todo) > 1:
            return
        while self._todo:
            try:
                for action in self._todo[0]():
                    self._obey(action)
            except Exception as error:
                LOGGER.exception("the adapter failed")
                self._doom()
                told = isinstance(error, RemoteProtocolError)
                self._fail(
                    f"the child broke its protocol: {error}" if told else "the adapter failed"
                )
            self._todo.popleft()

    def _obey(self, action: acp.Action) -> None:
        driver = self._driver
        match action:
            case acp.ContentChunk():  # It is by far the commonest action.
                self._update(action)
            case acp.Write() | acp.EndInput():
                if self._child:
                    self._child.write(getattr(action, "data", None))
                else:
                    self._fail(self._last_exit)
            case acp.Answer(request, outcome):
                self._answer(request, outcome)
            case acp.Spawn():
                self._spawn(action)
            case acp.Terminate():
                self._doom()
            case acp.Timer():
                driver.detach(self._time, action)
            case acp.ReadFiles():
                driver.detach(self._read_files, action)
            case acp.Withdraw(request):
                self._abandon(request)
            case Request():
                self._call(action)
            case Notification():
                driver.acp.send_notification(action)
            case _:
                self._update(action)

    def _update(self, update: Any) -> None:
        if not self._session.id:
            raise LocalProtocolError("an adapter that has no session cannot send updates")
        self._driver.updates += 1
        self._driver.acp.send_update(self._session, update)

    async def _time(self, timer: acp.Timer) -> None:
        await until(self._rt, self._changed, lambda: self._closed, timer.seconds)
        self._ask(self._adapter.receive_timer, timer)

    async def _read_files(self, order: acp.ReadFiles) -> None:
        self._ask(self._adapter.receive_files, order, await self._rt.threaded(read_files, order))

    # The client's requests

    def _answer(self, request: Request[Any], outcome: Any) -> None:
        if handling := self._open.pop(id(request), None):
            self._end(handling, outcome)
            self._changed.notify_all()

    def _end(self, handling: Handling, outcome: Any) -> None:
        handling._interrupt = None
        self._driver.crew.end(handling, outcome, None)
        # The session did not open or was deleted, or the request was about no session.
        if self._driver.acp.sessions.get(self._session.id) is not self._session:
            self._driver.detach(self.close)

    def _fail(self, reason: str, only: Iterable[Handling] | None = None) -> None:
        for handling in list(self._open.values() if only is None else only):
            self._answer(handling._job.params, RPCError(ErrorCode.INTERNAL_ERROR, reason))

    def _cancel(self, request: Request[Any]) -> None:
        """Give the adapter a while to stop a turn. Any other request ends at once."""
        if is_turn := isinstance(request, acp.PromptRequest):
            self._ask(self._adapter.cancel)
        if is_turn and not self._driver.stopped:
            self._limit(request, self._bridge._cancel_timeout)
        else:
            self._answer(request, cancelled_error())

    def _limit(self, request: Request[Any], seconds: float) -> None:
        """If the request is still open in `seconds`, end the child and fail the request."""
        if id(request) in self._open:
            self._driver.detach(self._enforce, request, seconds)

    async def _enforce(self, request: Request[Any], seconds: float) -> None:
        wait = partial(until, self._rt, self._changed)
        if not await wait(lambda: id(request) not in self._open, seconds):
            reason = (
                f"the child did not settle {request.METHOD} within {seconds:g} s, and was ended"
            )
            LOGGER.warning("%s", reason)
            if child := self._child:
                child.doom(reason)
                await wait(lambda: self._child is not child)
            self._answer(request, RPCError(ErrorCode.INTERNAL_ERROR, reason))

    # The adapter's requests

    def _call(self, request: Request[Any]) -> None:
        def settle(result: Any, error: Exception | None) -> None:
            del self._calls[call_id]
            self._ask(self._adapter.receive_response, request, error or result)

        try:
            call_id = self._driver.acp.send_request(request)
        except (LocalProtocolError, ConnectionClosed) as error:
            self._ask(self._adapter.receive_response, request, error)
        else:
            self._calls[call_id] = request
            self._driver.expect(call_id, settle)

    def _abandon(self, only: Request[Any] | None = None) -> None:
        for call_id, request in list(self._calls.items()):
            if only is None or request is only:
                del self._calls[call_id]
                self._driver.abandon(call_id)

    # The child

    def _environment(self) -> dict[str, str]:
        return child_environment(self._adapter, self._bridge._env, self._bridge._inherit_env)

    def _spawn(self, order: acp.Spawn) -> None:
        if self._child:
            raise LocalProtocolError("Spawn must wait for the last child's receive_exit")
        start = partial(
            spawn,
            self._rt,
            order.argv,
            cwd=order.cwd or self._session.cwd,
            env=self._environment(),
            inherit_env=False,
            stderr="inherit",
            close_timeout=self._bridge._close_timeout / 5,
        )
        on_data = partial(self._ask, self._adapter.receive_data)
        self._child = Child(self._driver, on_data, self._has_room)
        self._driver.detach(self._own, self._child, start)

    async def _own(self, child: Child, start: Callable[[], Any]) -> None:
        """Run the child. Open requests then fail, unless the adapter answers or starts another."""
        cause = ConnectionClosed("the bridge has ended")
        try:
            cause = await child.run(start)
        finally:
            if child.unclean:
                self._unclean = self._driver.unclean = child.unclean
            self._abandon()
            self._child, self._last_exit = None, child.reason or str(cause)
            waiting = list(self._open.values())
            self._ask(self._adapter.receive_exit, cause)
            if self._child is None:
                self._fail(self._last_exit, waiting)
            self._changed.notify_all()

    def _doom(self) -> None:
        if self._child:
            self._child.doom()

    def _has_room(self) -> bool:
        outbox = self._driver.outbox
        return (outbox.unsent <= outbox.limit or outbox.broken) and len(self._calls) < _MAX_CALLS

"""One adapter at work: its orders are carried out, and its child's bytes are moved."""

from __future__ import annotations

import logging
from functools import partial
from typing import TYPE_CHECKING, Any

from sansio import ConnectionClosed, LocalProtocolError, acp
from sansio.acp._link import Child, Failure, Limit, Link, Order, Orders
from sansio.jsonrpc import Notification, Request

from ..._os.adapters import child_environment, read_files
from .._waits import outlast, until
from ..jsonrpc._crew import Handling
from ..transports import ChildProcess, spawn

if TYPE_CHECKING:
    from ._bridge import BridgeDriver

LOGGER = logging.getLogger("sansio.acp")
_MAX_CALLS = 1024


class Runner:
    def __init__(self, driver: BridgeDriver, session: acp.AgentSession) -> None:
        self._driver, self._rt, self._session = driver, driver.rt, session
        bridge = self._bridge = driver.bridge
        adapter = self._adapter = bridge._make_adapter(session)
        adapter.client = driver.acp.client or adapter.client
        adapter.child_env = self._environment()
        self._link = Link(adapter, bridge._startup_timeout, bridge._cancel_timeout)
        self._changed = self._rt.signal()
        self._open: dict[int, Handling] = {}  # By the identity of the request.
        self._calls: dict[int, Request[Any]] = {}
        self._process: ChildProcess | None = None
        self._closed = False
        self._unclean: Exception | None = None

    def receive(self, handling: Handling) -> None:
        request, link = handling._job.params, self._link
        if isinstance(request, Notification):
            self._ask(self._adapter.receive_notification, request)
            self._end(handling, None)
            return
        self._open[id(request)] = handling
        handling._interrupt = lambda: self._run(link.cancel(request, at_once=self._driver.stopped))
        self._run(link.receive_request(request))

    async def close(self) -> Exception | None:
        """Have the child leave, or end it. Return the error if it would not end."""
        link, timeout = self._link, self._bridge._close_timeout
        self._run(link.close())
        if not await outlast(self._rt, self._changed, lambda: not link.child, timeout / 2):
            self.doom()
            await outlast(self._rt, self._changed, lambda: not link.child, 2 * timeout + 1)
        self._closed = True
        self._run(link.fail("the session was closed"))
        self._abandon()
        if self._driver.runners.get(self._session) is self:
            del self._driver.runners[self._session]
        return self._unclean

    def doom(self, reason: str = "") -> None:
        self._link.doom(reason)
        self._changed.notify_all()

    def kill(self) -> None:
        self.doom()  # Its child may be starting, and so have no process yet.
        if self._process:
            self._process.kill()

    # The orders

    def _ask(self, method: Any, *args: Any) -> None:
        if not self._closed:
            self._run(self._link.ask(method, *args))

    def _run(self, orders: Orders) -> None:
        try:
            order = next(orders)
            while True:
                try:
                    self._obey(order)
                except Exception as error:
                    order = orders.throw(error)
                else:
                    order = next(orders)
        except StopIteration:
            self._changed.notify_all()

    def _obey(self, order: Order) -> None:
        driver = self._driver
        if isinstance(order, acp.ContentChunk):
            self._update(order)
        elif isinstance(order, acp.Answer):
            self._end(self._open.pop(id(order.request)), order.outcome)
        elif isinstance(order, acp.Spawn):
            env, self._link.child = self._environment(), Child()
            driver.detach(self._own, self._link.child, order, env)
        elif isinstance(order, Limit):
            driver.detach(self._limit, order.request, order.seconds)
        elif isinstance(order, acp.Timer):
            driver.detach(self._time, order)
        elif isinstance(order, acp.ReadFiles):
            driver.detach(self._read_files, order)
        elif isinstance(order, acp.Withdraw):
            self._abandon(order.request)
        elif isinstance(order, Failure):
            LOGGER.error("the adapter failed", exc_info=order.error)
        elif isinstance(order, Request):
            self._call(order)
        elif isinstance(order, Notification):
            driver.acp.send_notification(order)
        else:
            self._update(order)

    def _update(self, update: acp.SessionUpdate) -> None:
        if not self._session.id:
            raise LocalProtocolError("an adapter that has no session cannot send updates")
        self._driver.updates += 1
        self._driver.acp.send_update(self._session, update)

    def _end(self, handling: Handling, outcome: Any) -> None:
        handling._interrupt = None
        self._driver.crew.end(handling, outcome, None)
        if self._driver.acp.sessions.get(self._session.id) is not self._session:
            self._driver.detach(self.close)  # It did not open, was deleted, or was an errand.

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

    async def _limit(self, request: Request[Any], seconds: float) -> None:
        wait = partial(until, self._rt, self._changed)
        if not await wait(lambda: id(request) not in self._open, seconds):
            reason = (
                f"the child did not settle {request.METHOD} within {seconds:g} s, and was ended"
            )
            LOGGER.warning("%s", reason)
            child = self._link.child
            self.doom(reason)
            await wait(lambda: not child or self._link.child is not child)
            self._run(self._link.fail(reason, [request]))

    async def _time(self, timer: acp.Timer) -> None:
        await until(self._rt, self._changed, lambda: self._closed, timer.seconds)
        self._ask(self._adapter.receive_timer, timer)

    async def _read_files(self, order: acp.ReadFiles) -> None:
        self._ask(self._adapter.receive_files, order, await self._rt.threaded(read_files, order))

    # The child

    def _environment(self) -> dict[str, str]:
        return child_environment(self._adapter, self._bridge._env, self._bridge._inherit_env)

    async def _own(self, child: Child, order: acp.Spawn, env: dict[str, str]) -> None:
        cause = ConnectionClosed("the bridge has ended")
        try:
            process = self._process = await spawn(
                self._rt,
                order.argv,
                cwd=order.cwd or self._session.cwd,
                env=env,
                inherit_env=False,
                stderr="inherit",
                close_timeout=self._bridge._close_timeout / 5,
            )
        except (OSError, ValueError, TypeError) as error:
            cause = ConnectionClosed(getattr(error, "strerror", None) or str(error))
        else:
            try:
                self._driver.detach(self._read, child, process)
                self._driver.detach(self._write, child, process)
                await until(self._rt, self._changed, lambda: child.doomed or child.drained)
            finally:
                await self._end_process(child, process)
            cause = await process._cause()
        finally:
            self._abandon()
            self._run(self._link.receive_exit(cause))

    async def _end_process(self, child: Child, process: ChildProcess) -> None:
        child.drained = True
        self._changed.notify_all()
        self._driver.changed.notify_all()
        process.terminate()  # Whatever it left running goes with it.
        try:
            await process.aclose()
        except OSError as error:
            self._unclean = self._driver.unclean = error
        self._process = None

    def _has_room(self) -> bool:
        outbox = self._driver.outbox
        return (outbox.unsent <= outbox.limit or outbox.broken) and len(self._calls) < _MAX_CALLS

    async def _read(self, child: Child, process: ChildProcess) -> None:
        driver = self._driver
        try:
            while (data := await process.receive()) and not child.doomed:
                self._ask(self._adapter.receive_data, data)
                driver.push()
                await until(self._rt, driver.changed, lambda: child.drained or self._has_room())
            await process.wait()
        except OSError:
            pass  # Its exit says more.
        finally:
            child.drained = True
            self._changed.notify_all()

    async def _write(self, child: Child, process: ChildProcess) -> None:
        while await until(self._rt, self._changed, lambda: child.writes or child.drained):
            if child.drained:
                return
            try:
                await (process.send_eof() if (data := child.take()) is None else process.send(data))
            except OSError:
                return  # A child need not read its input, and its exit says the rest.

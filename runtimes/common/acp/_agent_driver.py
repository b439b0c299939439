"""Runs an `AgentConnection` over a transport."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sansio import acp
from sansio.jsonrpc import Job

from .._waits import until
from ..jsonrpc._crew import Handling
from ..jsonrpc._driver import Callback, Driver
from ..jsonrpc._outbox import BURST, BURST_BYTES
from ..transports._stream import Stream

if TYPE_CHECKING:
    from ._agent import Servable

_LAST_TURNS_SECONDS = 1  # How long turns may go on after the client's last message.
_POURING = 1000  # Updates in that time.


class AgentDriver(Driver):
    """One client's connection. What the end of its input cancels has `cancel_seconds`."""

    def __init__(self, agent: Servable, transport: Stream, cancel_seconds: float = 4) -> None:
        self.acp = agent._make_connection(framed=not transport._messages)
        self._take_on = agent._take_on
        self.updates = 0  # Counted for `_wind_down`.
        super().__init__(
            transport,
            self.acp.dispatcher,
            self._route,
            settle=self._settle,
            grace_period=_LAST_TURNS_SECONDS + cancel_seconds,
            close_timeout=agent._close_timeout,
            on_problem=agent._on_problem,
            log=agent._log,
        )

    async def serve(self) -> None:
        """Wait until the client has left, and close."""
        try:
            await self.closing.wait()
        except BaseException as error:
            # A signal during the clean-up comes from a client that has lost its patience.
            if not self.stopped or isinstance(error, self.rt.cancelled):
                await self.closing.close(error)
            raise

    def update(self, session: acp.AgentSession, update: acp.SessionUpdate) -> None:
        """Send an update, with no regard for room."""
        self.updates += 1
        self.acp.send_update(session, update)
        if not self.outbox.gathering or self.connection._unsent > BURST_BYTES:
            self.flush()

    def post(self, notification: Any, params: Any = None) -> None:
        self.acp.send_notification(notification, params)
        self.flush()

    def start(self, request: Any, params: Any, callback: Callback) -> int:
        call_id = self.acp.send_request(request, params)
        self.expect(call_id, callback)
        self.outbox.burst_ends = 0.0  # Its caller is about to wait, so nothing more will join it.
        self.flush()
        return call_id

    def _route(self, job: Job) -> Handling | None:
        if (exchange := self.acp.route(job)) is None:
            return None
        if not (self.ended or self.crew.cancelled or self.outbox.broken):
            self.calm_until = self.rt.now() + BURST  # Others have just had their turn.
        try:
            return self._take_on(self, job, exchange)
        except Exception as error:
            self.crew.end(Handling(job), None, error)
            return None

    def _settle(self, context: Handling, result: Any, error: Exception | None) -> None:
        self.acp.settle(context._job, error or result)
        if not self.dispatcher._queue:
            self.outbox.burst_ends = 0.0

    def _end(self) -> None:
        if not (self.stopped or self.dispatcher.idle):
            self.rt.start(self._wind_down)
        super()._end()

    async def _wind_down(self) -> None:
        """ACP has no shutdown but the end of stdin, and an agent must not outlive it for long."""
        self.updates = 0
        while not await until(self.rt, self.changed, lambda: self.stopped, _LAST_TURNS_SECONDS):
            # An answer that is ready, and only being poured out, is let through.
            if not self.outbox.writing and self.updates < _POURING:
                self.acp.cancel_all()
                self.dispatch()
            self.updates = 0

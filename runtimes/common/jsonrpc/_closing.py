"""How a connection ends: the time that handlers get, the last writes, and what the owner hears."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sansio.jsonrpc import HandlerFailed

from .._runtime import Work
from .._waits import close_within, outlast
from ._problems import LOGGER

if TYPE_CHECKING:
    from ._driver import Driver

_GRACE_SECONDS = 5
_DELIVERY_STEP = 0.01  # The system has no event for "the peer has everything".


class Closing:
    def __init__(self, driver: Driver, grace_period: float | None, close_timeout: float) -> None:
        self._driver = driver
        self._rt = driver.rt
        self._grace_period = grace_period
        self._timeout = close_timeout
        self.lost = False  # The input ended with a fault, so nobody waits for answers.
        self.afterwards: Work | None = None
        self.ending = self._rt.ending(self.runtime_ended, self._run, driver.transport._abort)

    async def wait(self) -> None:
        """Wait for the end, and raise what went wrong, a fault of the framing included."""
        await self.ending.wait()
        self.raise_failure()
        if self._driver.fault:
            raise self._driver.fault

    async def close(self, error: BaseException | None = None) -> None:
        """Stop, and wait for the end unless in a handler. `error` is already on its way."""
        self._driver.stop()
        if self._driver.crew.own_job() is None:
            try:
                await self.ending.wait(shield=True)
            except self._rt.cancelled as cancel:
                self.raise_failure(cancel)
                raise
            self.raise_failure(error)

    def raise_failure(self, other: BaseException | None = None) -> None:
        """Report a failure once, without hiding an exception that is on its way.

        A handler's `SystemExit` does take the place of an error, such as that of a call it ended.
        """
        failure, self._driver.failure = self._driver.failure, None
        exits = not isinstance(failure, Exception) and isinstance(other, Exception)
        if failure and other and not exits:
            LOGGER.error("the clean-up failed: %r", failure)
        elif failure:
            raise failure

    def runtime_ended(self) -> None:
        self._driver.stop("the connection was dropped, or cancelled as its event loop ended")

    async def _run(self) -> None:
        driver, crew, half = self._driver, self._driver.crew, self._timeout / 2
        try:
            await self._wind_down()
            driver.stop()
        except self._rt.cancelled:
            self.runtime_ended()
        await self._flush(self._rt.now() + half)
        # A call that was never read has failed, so its caller has heard of that.
        driver.transport._warns_of_loss = driver.connection._unconfirmed is not None
        failure: Exception | None = None
        try:
            if not await close_within(self._rt, driver.transport.aclose, max(self._timeout, 1)):
                name = driver.transport._peer_name
                failure = TimeoutError(f"{name} did not close in time (close_timeout)")
        except Exception as error:
            failure = error
        for scope in driver.loops.values():
            scope.cancel()
        for job in list(crew.active):
            crew.cancel(job)
        # A thread may stay in a user's transport for good, and must not hold the close up.
        loops = driver.loops if self._rt.suspends else ()
        await outlast(self._rt, driver.changed, lambda: not (crew.active or loops), half)
        for action in driver.dispatcher._urgent:
            if isinstance(action, HandlerFailed):
                driver.report(action)
        if crew.active and not failure:
            reason = f"{crew.describe()} did not stop within {self._timeout} s (close_timeout)"
            failure = TimeoutError(reason)
        driver.failure = driver.failure or failure
        if driver.tap:
            driver.tap.close(str(driver.fault or failure or ""))
        if self.afterwards:
            await self.afterwards()

    async def _wind_down(self) -> None:
        """After the end of input, go on handling what had arrived, while that is of use."""
        driver, dispatcher, outbox = self._driver, self._driver.dispatcher, self._driver.outbox
        grace = _GRACE_SECONDS if self._grace_period is None else self._grace_period
        progress, moved = None, 0.0
        while not (driver.stopped or (dispatcher.idle and not outbox.unsent)):
            if progress != (dispatcher._moves, outbox.writes) or outbox.writing:
                progress, moved = (dispatcher._moves, outbox.writes), self._rt.now()
            quiet = self._rt.now() - moved
            # A socket takes a moment to find out, so the transport is asked early.
            heard = self._grace_period is None and not (self.lost or outbox.broken)
            heard = heard and (quiet < grace - 1 or driver.transport._output_open())
            if quiet >= min(grace, _GRACE_SECONDS):
                for outcome in dispatcher.take_outcomes():  # They are behind a stuck handler.
                    driver.deliver(outcome)
            if quiet >= grace and not heard:
                LOGGER.warning(
                    "the connection has ended, and nothing moved for %s s (grace_period): "
                    "cancelling %s, and dropping %d received messages",
                    grace,
                    driver.crew.describe(),
                    len(dispatcher._queue) + len(dispatcher._backlog),
                )
                return
            await driver.changed.wait(min(1, grace - quiet) if quiet < grace else 1)

    async def _flush(self, deadline: float) -> None:
        """Wait for the last replies, and until the peer's system has taken all that was sent."""
        driver, outbox, rt = self._driver, self._driver.outbox, self._rt

        def written() -> bool:
            return not (driver.crew.active or outbox.unsent)

        def undelivered() -> int:  # Closing a socket that is still being written to resets it.
            at_stake = driver.connection._unconfirmed is not None and not outbox.broken
            return outbox.unsent + (driver.transport._undelivered() if at_stake else 0)

        await outlast(rt, driver.changed, written, deadline - rt.now())
        while undelivered() and rt.now() < deadline:
            await outlast(rt, driver.changed, lambda: not undelivered(), _DELIVERY_STEP)
        if left := undelivered():
            LOGGER.warning("closing with up to %d bytes that the peer has not taken", left)
        outbox.shut()

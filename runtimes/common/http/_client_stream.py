"""One run of a flow: the interpreter of an HTTP session's steps."""

from __future__ import annotations

import random
import time
from math import inf
from typing import TYPE_CHECKING, Any, Self

from sansio import ConnectionClosed, LocalProtocolError
from sansio.http import Headers, Response
from sansio.http._session import Session
from sansio.http._steps import Clock, Disconnect, Instant, Pause, Probe, Receive, Relay, Send
from sansio.http.flows import Emit, Flow, Now

from .._batches import Batches, Item
from .._runtime import Scope

if TYPE_CHECKING:
    from ._client import Client


class ClientStream(Batches[Item]):
    """An iterator over what a reply holds. It sends its request when entered or first read.

    It reads from the network only as fast as you iterate. It lets go of its connection at its
    end, on an error, when you leave its `with` block, and when it is dropped. Inside
    `async with`, a read that is cancelled while it waits for the server may be tried again.
    """

    _ended = True  # Until __init__ has got far enough for __del__ to have work.

    def __init__(self, client: Client, flow: Flow[Any], total_timeout: float) -> None:
        self.result: Any = None
        """What the flow returned, once the stream has ended."""
        self._client, self._rt = client, client._rt
        self._session = Session(client._shared)
        self._steps = self._session.run(flow, total_timeout)
        # The step that is being waited for, which outlives a cancelled read, and its result.
        self._step: Any = None
        self._deadline = inf
        self._outcome: Any = None
        self._scope: Scope | None = None
        self._cleaning_up = False  # It was started by a handler that had been cancelled.
        self._error: BaseException | None = None
        self._started = self._entered = self._busy = self._advancing = self._ended = False

    @property
    def response(self) -> Response:
        """The `Response` that is being read, without its body. It changes after a reconnect. Until
        the stream has been entered or read, this raises `LocalProtocolError`.
        """
        if self._session.response is None:
            raise LocalProtocolError("there is no reply yet; enter the stream's `with` block first")
        return self._session.response

    @property
    def status(self) -> int:
        """The status code of the reply that is being read. It is short for `response.status`, so
        enter the stream first.
        """
        return self.response.status

    @property
    def headers(self) -> Headers:
        """The headers of the reply that is being read. It is short for `response.headers`, so enter
        the stream first.
        """
        return self.response.headers

    async def __aenter__(self) -> Self:
        if not self._started:
            await self._fill()
        self._entered = True
        return self

    async def aclose(self) -> None:
        """End the stream and let go of its connection. Any task or thread may call this, and the
        reader then sees a clean end.
        """
        self._close()

    def _close(self) -> None:
        self._items = iter(())
        self._finish(None)

    def __del__(self) -> None:
        if not self._ended:  # A `for` with no `with` was left early.
            self._finish(None)

    async def _fill(self) -> bool:
        if self._busy and not self._ended:
            raise LocalProtocolError("another task or thread is reading this stream")
        if not self._started:
            self._session.place = self._rt._place()
            self._cleaning_up = await self._rt.check_cancelled()
        self._started = self._busy = True
        spent = self._items
        try:
            while self._items is spent and not self._ended:
                if (step := self._step) is None:
                    await self._advance()
                    continue
                timeout = None if step.timeout == inf else max(0, self._deadline - self._rt.now())
                try:
                    if type(step) is Relay:
                        await step.transport._pump(self._relay, timeout=timeout)
                    else:
                        self._outcome, self._step = await self._wait(step, timeout), None
                except OSError as error:
                    # On threads a cancel may look like this, and is no reason to reconnect.
                    if not self._cleaning_up and await self._rt.check_cancelled():
                        raise
                    self._outcome, self._step = error, None
        except BaseException as error:
            if isinstance(error, Exception) or not (self._entered and self._step):
                self._finish(error)
            raise
        finally:
            self._busy = False
        if self._items is spent and self._error is not None:
            raise self._error
        return self._items is not spent

    def _relay(self, data: bytes) -> bool:
        """Decode a read where it lands. Return whether the reader has anything to wake for."""
        step = self._step
        try:
            items = step.take(data)
        except Exception as error:
            self._outcome, items = error, None
        if items is None:
            self._step = None
            return True
        if items:
            self._items = iter(items)
        if step.timeout == inf:
            return bool(items)
        self._deadline = self._rt.now() + step.timeout
        return True

    async def _advance(self) -> None:
        """Give the session the last step's result, and run it until it waits or emits."""
        rt, outcome, self._outcome = self._rt, self._outcome, None
        self._advancing = True
        try:
            while True:
                # A flow calls the user's plain functions, and where those may block, as one
                # that fetches a token does, they must not hold up the client's other streams.
                step = (
                    self._resume(outcome) if rt.suspends else await rt.call(self._resume, outcome)
                )
                if self._ended or not isinstance(step, Instant):
                    break
                outcome = self._do_at_once(step)
        finally:
            self._advancing = False
        if self._ended or step is None:
            self._finish(None)
        elif type(step) is Emit:
            self._items = iter(step.items)
        else:
            self._step = step
            self._deadline = inf if step.timeout == inf else rt.now() + step.timeout

    def _do_at_once(self, step: Instant) -> object:
        match step:
            case Clock():
                return self._rt.now()
            case Probe(transport):
                return transport._readable()
            case Disconnect(transport):
                self._session.transports.discard(transport)
                return transport._abort()
        return time.time() if isinstance(step, Now) else random.random()

    def _resume(self, outcome: Any) -> Any:
        try:
            if isinstance(outcome, Exception):
                return self._steps.throw(outcome)
            return self._steps.send(outcome)
        except StopIteration as end:
            self.result = end.value
            return None

    async def _wait(self, step: Any, timeout: float | None) -> Any:
        # Closing a transport ends the waits on it, which spares them the cost of a scope.
        if type(step) is Receive:
            return await step.transport.receive(timeout=timeout)
        if type(step) is Send:
            return await step.transport.send(step.data, timeout=timeout)
        try:
            with self._rt.scope() as self._scope:
                if type(step) is Pause:
                    return await self._rt.signal().wait(timeout)
                made = await self._client._dialler.perform(step, timeout)
                if not isinstance(made, list):
                    self._session.transports.add(made)
                return made
        finally:
            self._scope = None
            if self._ended:
                self._finish(None)

    def _finish(self, error: BaseException | None) -> None:
        """End the run, unless it has ended, and let go of all that it holds."""
        if not self._ended:
            if error is not None and not isinstance(error, Exception):
                error = ConnectionClosed(f"the stream was ended by {type(error).__name__}")
            self._ended, self._error = True, error
            if self._scope is not None:
                self._scope.cancel()
        if not self._advancing:  # Otherwise `_advance` comes back here.
            self._session.abandon(str(self._error or ""), self._rt.now())
            while self._session.transports:
                self._session.transports.pop()._abort()
            self._steps.close()

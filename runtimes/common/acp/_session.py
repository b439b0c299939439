"""A client's sessions, and the iterators over their turns and over notifications."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from sansio import acp
from sansio.acp._base import Meta
from sansio.acp._client import TextCollector
from sansio.acp._content import blocks
from sansio.acp._inbox import Inbox
from sansio.acp._lines import Line, Reader
from sansio.jsonrpc import NotificationReceived

from .._batches import Batches
from .._waits import time_left
from ..jsonrpc._turns import Item, TurnQueue, TurnStream
from ._client_driver import ClientDriver

if TYPE_CHECKING:
    from ._client import Client

TurnItem: TypeAlias = "acp.SessionUpdate | acp.RequestPermissionRequest"

_TRAILING_SECONDS = 5  # How long `on_update` may hold up the chunks that came with a response.


class PromptStream(TurnStream[Item, "acp.PromptResponse"]):
    """An iterator over a turn's updates, in order. At its end, `result` is the turn's response.

    The turn starts when the stream is entered or first read. Leaving its `with` block early
    cancels the turn, and so does dropping the stream. A stream that falls 1 MiB behind pauses the
    connection, and so the agent.
    """

    _driver: ClientDriver
    _closed = True  # Until it has been made, so that `__del__` has nothing to do.

    def __init__(
        self, session: Session, prompt: acp.Prompt, meta: Meta, timeout: float | None, asks: bool
    ) -> None:
        self._request = acp.PromptRequest(session.id, blocks(prompt), meta=meta)
        super().__init__(session._driver, timeout)
        self._line, self._asks, self._patience = session._line, asks, session._client._timeout
        self._reader: Reader | None = self._queue
        self._next_reader: Reader | None = None  # Of what follows the response.
        self._cancels: int | None = None

    def answer(
        self, request: acp.RequestPermissionRequest, response: acp.RequestPermissionResponse | bool
    ) -> bool:
        """Answer a request that this turn yielded. Return False if a cancel came first."""
        if not isinstance(response, acp.RequestPermissionResponse | bool):
            raise TypeError("answer with a bool, or a response such as request.allow()")
        with self._rt.lock:
            return self._driver.answer(request, response)

    async def _start(self, timeout: float | None) -> None:
        driver, line = self._driver, self._line
        cancels = line.cancels if self._cancels is None else self._cancels
        while True:
            if line.state.cancelled:  # Its response must not be taken for this turn's.
                await self._outwait_cancelled_turn()
            if not await driver.prepare_call(time_left(self._rt, self._deadline)):
                raise TimeoutError("the agent did not take the prompt in time")
            if not line.state.cancelled:
                break
        if line.cancels != cancels:
            self._queue.end(acp.PromptResponse("cancelled"), None)
            return
        driver.start(self._request, None, partial(_end, line, self._queue, self._next_reader))
        line.reader, line.asks = self._reader, self._asks

    async def _outwait_cancelled_turn(self) -> None:
        limits = time_left(self._rt, self._deadline), self._patience
        limit = min((each for each in limits if each is not None), default=None)
        if not await self._driver.wait_for(lambda: not self._line.state.cancelled, limit):
            raise TimeoutError(f"the agent did not end a cancelled turn in {limit:.3g} s")

    def _leave(self, unread: list[Any]) -> None:
        size, self._queue.size = self._queue.size, 0
        for item in unread:
            if not isinstance(item, acp.RequestPermissionRequest):
                self._driver.lines.keep(self._line, item, size // len(unread))
        if not self._queue.ended:
            self._line.reader = None
            self._driver.cancel_turn(self._line)

    async def _response(self) -> acp.PromptResponse:
        """Run the turn with no reader."""
        self._reader = None
        try:
            await self._fill()
        finally:
            self._close()
        return self.result

    async def _text(self, max_bytes: int) -> acp.PromptText:
        driver, line, collector = self._driver, self._line, TextCollector(max_bytes)
        self._next_reader = trailing = _Trailing(driver, line)
        try:
            while await self._fill():
                collector.add(list(self._items))  # type: ignore[arg-type]
            if driver.acp.update_is_next:
                await driver.wait_for(
                    lambda: driver.stopped or not driver.acp.update_is_next, _TRAILING_SECONDS
                )
        except BaseException:
            collector.add(trailing.finish())
            if text := collector.text:
                driver.lines.keep(line, acp.AgentMessageChunk(acp.TextContent(text)), len(text))
            raise
        finally:
            self._close()
        collector.add(trailing.finish())
        return acp.PromptText(collector.text, collector.truncated, self.result)


def _end(line: Line, queue: TurnQueue, next_reader: Reader | None, *outcome: Any) -> None:
    """It is no method, since a stream that the connection held could never be dropped."""
    line.reader, line.asks, line.cancelled_at = next_reader, False, None
    queue.end(*outcome)


class _Trailing:
    """Takes the text that comes with a turn's response but behind it, as real agents' has."""

    def __init__(self, driver: ClientDriver, line: Line) -> None:
        self._lines, self._line = driver.lines, line
        self._chunks: list[acp.SessionUpdate] | None = []

    def put(self, update: Any, size: int) -> None:
        if type(update) is acp.AgentMessageChunk and self._chunks is not None:
            self._chunks.append(update)
        else:
            self._lines.keep(self._line, update, size)

    def finish(self) -> list[acp.SessionUpdate]:
        chunks, self._chunks = self._chunks or [], None
        return chunks


class Session:
    """One conversation with an agent, which a `Client` opens.

    A session has one turn at a time. A second one raises `LocalProtocolError`, unless the first
    has been cancelled, whose end it then waits for. A prompt is a string, a content block, or a
    list of both. Each way to prompt takes `meta`, and a `timeout` in seconds, which cancels the
    turn and raises `TimeoutError`. A turn that fails raises `RPCError` or `ConnectionClosed`.
    """

    def __init__(self, client: Client, line: Line) -> None:
        self._client, self._line = client, line
        self._driver, self._rt = client._driver, client._rt

    @property
    def id(self) -> str:
        """The id by which the session can be resumed or loaded later."""
        return self._line.state.id

    @property
    def state(self) -> acp.SessionState:
        """Its modes, config options, commands, title, usage and unfinished tool calls."""
        return self._line.state

    @property
    def response(self) -> acp.NewSessionResponse | acp.LoadSessionResponse | None:
        """The response that opened it, unchanged. It is None for a subagent's session."""
        return self._line.response

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    @overload
    def stream(
        self,
        prompt: acp.Prompt,
        *,
        permissions: Literal[False] = False,
        timeout: float | None = None,
        meta: Meta = None,
    ) -> PromptStream[acp.SessionUpdate]: ...
    @overload
    def stream(
        self,
        prompt: acp.Prompt,
        *,
        permissions: bool,
        timeout: float | None = None,
        meta: Meta = None,
    ) -> PromptStream[TurnItem]: ...
    def stream(
        self,
        prompt: acp.Prompt,
        *,
        permissions: bool = False,
        timeout: float | None = None,
        meta: Meta = None,
    ) -> PromptStream[Any]:
        """Return an iterator over a turn's updates. Use it in a `with` block.

        With `permissions`, it also yields the turn's permission requests, each in its place among
        the updates. Pass those to the stream's `answer`.
        """
        return PromptStream(self, prompt, meta, timeout, permissions)

    async def prompt(
        self, prompt: acp.Prompt, *, timeout: float | None = None, meta: Meta = None
    ) -> acp.PromptResponse:
        """Run a turn, and return its response. Its updates go to `on_update` or `take_updates`."""
        return await PromptStream(self, prompt, meta, timeout, False)._response()

    async def prompt_text(
        self,
        prompt: acp.Prompt,
        *,
        max_bytes: int = 1024 * 1024,
        timeout: float | None = None,
        meta: Meta = None,
    ) -> acp.PromptText:
        """Run a turn, and return the agent's text, with each of its messages on a new line.

        Thoughts and other updates are left out. Past `max_bytes` of UTF-8 the result is marked as
        `truncated`. If the turn fails, `take_updates` has the text so far.
        """
        return await PromptStream(self, prompt, meta, timeout, False)._text(max_bytes)

    async def cancel(self) -> None:
        """Ask the agent to end the turn. Any task or thread may call this.

        Open permission requests are answered as cancelled. Updates go on until the response.
        """
        self._driver.has_room()  # It raises if the connection has ended.
        self._line.cancels += 1
        self._line.cancelled_at = self._rt.now() if self.state.prompting else None
        self._driver.post(acp.CancelNotification(self.id))

    async def take_updates(self, *, timeout: float | None = 0) -> list[acp.SessionUpdate]:
        """Return the updates that no stream has read, waiting up to `timeout` seconds for one.

        Past the client's `max_buffered_bytes` the oldest are dropped, and the next call raises
        `acp.Overflow` once. A wait raises `ConnectionClosed` if no more can come.
        """
        driver, backlog = self._driver, self._line.backlog
        if timeout != 0:
            await driver.wait_for(lambda: backlog.has_news or driver.drained(), timeout)
            if not backlog.has_news and driver.drained():
                raise driver.connection._closed_error()
        return backlog.take()

    async def configure(self, settings: acp.SessionSettings) -> None:
        """Apply `settings`, or raise `acp.SettingError` for one that the agent lacks."""
        for request in settings.requests(self._client.agent, self.state):
            await self._client._ask(request)

    async def set_mode(self, mode_id: str) -> None:
        """Choose one of the modes in `state.modes`."""
        await self._client._ask(acp.SetSessionModeRequest(self.id, mode_id))

    async def set_config_option(self, config_id: str, value: str | bool) -> None:
        """Set one of the options in `state.config_options`."""
        await self._client._ask(acp.SetSessionConfigOptionRequest(self.id, config_id, value))

    async def aclose(self) -> None:
        """Have the agent cancel the session's work and free it, if it has that capability."""
        await self._client._ask(acp.CloseSessionRequest(self.id))


class Subscription(Batches[NotificationReceived]):
    """An iterator over notifications, which ends with the connection.

    Where some were dropped it raises `acp.Overflow`, and can then be read on.
    """

    def __init__(self, driver: ClientDriver, methods: Iterable[str], max_items: int) -> None:
        if max_items < 1:
            raise ValueError("max_items must be at least 1")
        self._driver, self._rt = driver, driver.rt
        self._inbox: Inbox[NotificationReceived] = Inbox(driver.max_buffered, max_items)
        driver.subscriptions[self._inbox] = frozenset(methods)

    async def _fill(self) -> bool:
        driver, inbox = self._driver, self._inbox
        await driver.wait_for(
            lambda: inbox.has_news or driver.drained() or inbox not in driver.subscriptions
        )
        self._items = iter(items := inbox.take())
        return bool(items)

    async def aclose(self) -> None:
        """Take no more. What has arrived can still be read."""
        self._driver.subscriptions.pop(self._inbox, None)
        self._driver.changed.notify_all()

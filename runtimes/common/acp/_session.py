"""A client's sessions, and the iterator over a turn."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from sansio import acp
from sansio.acp._base import Meta
from sansio.acp._content import blocks
from sansio.acp._inbox import Inbox
from sansio.acp._joining import TextCollector
from sansio.jsonrpc import ErrorCode, RPCError

from .._waits import time_left
from ..jsonrpc._turns import Item, TurnQueue, TurnStream
from ._handlers import LOGGER

if TYPE_CHECKING:
    from ._client_driver import ClientDriver

TurnItem: TypeAlias = "acp.SessionUpdate | acp.RequestPermissionRequest"

_TRAILING_SECONDS = 5  # How long `on_update` may hold up the chunks that came with a response.


class Session:
    """One conversation with an agent. Get one from `Client.new_session`, and then prompt it.

    `stream`, `prompt_text` and `prompt` each run a turn. A prompt is a string, a content block, or
    a list of both. All three take `meta` for the request's `_meta` member, and a `timeout` in
    seconds, which cancels the turn and raises `TimeoutError`. A turn that fails raises `RPCError`
    or `ConnectionClosed`.

    A session has one turn at a time. Starting a second one raises `LocalProtocolError`, but if the
    first has been cancelled, the second waits for its end.
    """

    def __init__(self, driver: ClientDriver, state: acp.SessionState) -> None:
        self._driver, self._rt, self._state = driver, driver.rt, state
        self._response: acp.NewSessionResponse | acp.LoadSessionResponse | None = None
        self._backlog: Inbox[acp.SessionUpdate] = Inbox(driver.max_buffered)
        self._reader: TurnQueue | None = None  # Takes the updates in place of the backlog.
        self._asker: TurnQueue | None = None  # Takes the permission requests.
        self._cancels = 0  # Counts the calls of `cancel`, which stop a turn that waits to start.
        self._cancelled_at: float | None = None

    @property
    def id(self) -> str:
        """The id that the agent gave the session. Keep it, to resume or load the session later."""
        return self._state.id

    @property
    def state(self) -> acp.SessionState:
        """What the agent has said about the session so far, which is kept up to date.

        It has the modes, config options, commands, title, usage and unfinished tool calls.
        """
        return self._state

    @property
    def response(self) -> acp.NewSessionResponse | acp.LoadSessionResponse | None:
        """The response that opened the session, exactly as the agent sent it.

        Later changes show only in `state`. A subagent's session has no response, and gives None.
        """
        return self._response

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
        the updates, and `on_permission` is not called for them. Pass each one to the stream's
        `answer`.
        """
        return PromptStream(self, prompt, meta, timeout, permissions)

    async def prompt(
        self, prompt: acp.Prompt, *, timeout: float | None = None, meta: Meta = None
    ) -> acp.PromptResponse:
        """Run a turn, and return its response, which has the stop reason but no text.

        The turn's updates go to the client's `on_update`. Without that handler they are kept for
        `take_updates`.
        """
        return await PromptStream(self, prompt, meta, timeout)._response()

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
        `truncated`. A turn that the agent marks as failed raises `RPCError`, since its text is an
        error message. After any failure, `take_updates` has the text so far.
        """
        return await _TextTurn(self, prompt, meta, timeout).collect(TextCollector(max_bytes))

    async def cancel(self) -> None:
        """Ask the agent to end the running turn. Any task or thread may call this.

        The turn's open permission requests are answered as cancelled. Its updates go on until its
        response, whose stop reason is "cancelled". If the connection has ended, this raises
        `ConnectionClosed`.
        """
        self._driver.has_room()  # It raises if the connection has ended.
        self._cancels += 1
        self._send_cancel()

    async def take_updates(self, *, timeout: float | None = 0) -> list[acp.SessionUpdate]:
        """Return the updates that no stream has read, such as the history of a loaded session.

        If there are none, wait up to `timeout` seconds for one, or for ever if it is None. That
        wait raises `ConnectionClosed` once no more can come. Past the client's
        `max_buffered_bytes` the oldest updates are dropped. The next call then raises
        `acp.Overflow`, and the one after it returns the rest.
        """
        driver, backlog = self._driver, self._backlog
        if timeout != 0:
            await driver.wait_for(lambda: backlog.has_news or driver.drained(), timeout)
            if not backlog.has_news and driver.drained():
                raise driver.connection._closed_error()
        return backlog.take()

    async def configure(self, settings: acp.SessionSettings) -> None:
        """Set the mode, model and options that `settings` chooses, and make a known agent ask.

        Call it for each session that you open, before the first prompt. It raises
        `acp.SettingError` for a setting or a value that the agent lacks.
        """
        for request in settings.requests(self._driver.client.agent, self._state):
            await self._driver.request(request)

    async def set_mode(self, mode_id: str) -> None:
        """Put the session in one of the modes that `state.modes` lists.

        This raises `acp.CapabilityError` if the session has no modes, and `RPCError` if the agent
        refuses this one.
        """
        await self._driver.request(acp.SetSessionModeRequest(self.id, mode_id))

    async def set_config_option(self, config_id: str, value: str | bool) -> None:
        """Set one of the options in `state.config_options`, which then has all the new values.

        This raises `acp.CapabilityError` if the session has no options, and `RPCError` if the
        agent refuses the value.
        """
        await self._driver.request(acp.SetSessionConfigOptionRequest(self.id, config_id, value))

    async def aclose(self) -> None:
        """Have the agent cancel the session's work and free it. The client stays open.

        This raises `acp.CapabilityError` if the agent cannot close sessions.
        """
        await self._driver.request(acp.CloseSessionRequest(self.id))

    def _keep(self, updates: list[Any], size: int) -> None:
        """Keep updates of `size` bytes in all for `take_updates`, unless `on_update` had them."""
        for update in updates if self._driver.keeps_updates else ():
            if self._backlog.put(update, size // len(updates)):
                LOGGER.warning("the session %.80r drops its oldest unread updates", self.id)

    def _send_cancel(self) -> None:
        self._cancelled_at = self._rt.now() if self._state.prompting else None
        self._driver.post(acp.CancelNotification(self.id))

    def _cancel_turn(self) -> None:
        """Cancel the turn, if there is one that is not cancelled yet."""
        if self._state.prompting and not (self._state.cancelled or self._driver.ended):
            self._send_cancel()

    def _end_turn(self, queue: TurnQueue, trailing: TurnQueue | None, *outcome: Any) -> None:
        """Take a turn's outcome. If its reader is still there, `trailing` gets what follows."""
        self._reader = trailing if self._reader is queue else None
        self._asker = self._cancelled_at = None
        queue.end(*outcome)


class PromptStream(TurnStream[Item, "acp.PromptResponse"]):
    """An iterator over a turn's updates, which `Session.stream` returns.

    The turn starts when the stream is entered or first read. Once it has been read to its end,
    `result` is the turn's response. Leaving its `with` block early cancels the turn, and so does
    dropping the stream.

    A stream that falls 1 MiB behind pauses the connection, and so the agent. While another call on
    the same client waits for its response, that limit is the client's `max_buffered_bytes`.
    """

    _driver: ClientDriver
    _closed = True  # Until it has been made, so that `__del__` has nothing to do.
    _trailing: TurnQueue | None = None
    _cancels: int | None = None  # The session's count when the turn was asked for.

    def __init__(
        self,
        session: Session,
        prompt: acp.Prompt,
        meta: Meta,
        timeout: float | None,
        asks: bool = False,
    ) -> None:
        self._request = acp.PromptRequest(session._state.id, blocks(prompt), meta=meta)
        super().__init__(session._driver, timeout)
        self._session = session
        self._reader: TurnQueue | None = self._queue
        self._asker = self._queue if asks else None

    def answer(
        self, request: acp.RequestPermissionRequest, response: acp.RequestPermissionResponse | bool
    ) -> bool:
        """Answer a permission request that this stream yielded. It never waits.

        `response` is a bool, or a response such as `request.allow()`. Return False if the request
        needed no answer any more, because the turn was cancelled or the agent withdrew it.
        """
        if not isinstance(response, acp.RequestPermissionResponse | bool):
            raise TypeError("answer with a bool, or a response such as request.allow()")
        with self._rt.lock:
            return self._driver.answer(request, response)

    async def _start(self, timeout: float | None) -> None:
        driver, session = self._driver, self._session
        cancels = session._cancels if self._cancels is None else self._cancels
        while True:
            if session._state.cancelled:  # Its response must not be taken for this turn's.
                await self._outwait_cancelled_turn()
            if not await driver.prepare_call(time_left(self._rt, self._deadline)):
                raise TimeoutError("the agent did not take the prompt in time")
            if not session._state.cancelled:
                break
        if session._cancels != cancels:
            self._queue.end(acp.PromptResponse("cancelled"), None)
            return
        # The callback must not hold the stream, which could then never be dropped.
        driver.start(self._request, None, partial(session._end_turn, self._queue, self._trailing))
        session._reader, session._asker = self._reader, self._asker

    async def _outwait_cancelled_turn(self) -> None:
        limits = time_left(self._rt, self._deadline), self._driver.client._request_timeout
        limit = min((each for each in limits if each is not None), default=None)
        if not await self._driver.wait_for(lambda: not self._session.state.cancelled, limit):
            raise TimeoutError(f"the agent did not end a cancelled turn in {limit:.3g} s")

    def _leave(self, unread: list[Any]) -> None:
        if unread:
            updates = [each for each in unread if type(each) is not acp.RequestPermissionRequest]
            self._session._keep(updates, self._queue.size)
        if not self._queue.ended:
            self._session._reader = self._session._asker = None
            self._session._cancel_turn()

    async def _response(self) -> acp.PromptResponse:
        """Run the turn with no reader."""
        self._reader = None
        try:
            await self._fill()
        finally:
            self._close()
        return self.result


class _TextTurn(PromptStream[Any]):
    """The turn of `prompt_text`. Real agents send text just behind the response, which it takes."""

    async def collect(self, collector: TextCollector) -> acp.PromptText:
        session, self._collector = self._session, collector
        self._trailing = trailing = TurnQueue()
        failed = True
        try:
            while await self._fill():
                collector.add(self._items)
            await self._driver.deliver_arrived_updates(_TRAILING_SECONDS)
            if failed := session.state.failed:
                reason = f"the agent marked the turn as failed: {collector.text:.500}"
                raise RPCError(ErrorCode.INTERNAL_ERROR, reason)
        finally:
            self._close()
            if session._reader is trailing:
                session._reader = None
            collector.add(trailing.items)
            if failed and (text := collector.text):
                session._keep([acp.AgentMessageChunk(acp.TextContent(text))], len(text))
            others = [each for each in trailing.items if type(each) is not acp.AgentMessageChunk]
            session._keep(others, trailing.size)
        return acp.PromptText(collector.text, collector.truncated, self.result)

    def _leave(self, unread: list[Any]) -> None:
        self._collector.add(unread)
        super()._leave([])

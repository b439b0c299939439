"""One ACP agent, started again when it has died, and its sessions by A2A context."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Awaitable, Callable

import anyio

from sansio import ProtocolError, acp
from sansio.a2a import RateLimitError
from sansio.jsonrpc import RPCError

from ..aio.acp import Client, Session

_REMEMBERED = 10  # For each open session, how many contexts are remembered beside it.


class Conversation:
    """A context. `gate` is held from a turn's start to its end, through its questions."""

    def __init__(self) -> None:
        self.gate = anyio.Semaphore(1)
        self.turns = 0  # That run, wait for the gate, or wait for an answer.
        self.drop_question: Callable[[], Awaitable[None]] | None = None
        self.client: Client | None = None
        self.session: Session | None = None
        self.session_id: str | None = None  # It outlasts the session and the agent.
        self.settings: dict[str, str] = {}
        self.configured: Session | None = None  # The one that has those settings.
        self.mode_is_fixed = False
        self.last_used = 0.0
        self.expects_secret = False  # The agent has asked for a key as the next prompt.
        self.logins: deque[str] = deque(maxlen=100)  # The tasks that have said auth-required.


class Sessions:
    def __init__(
        self, make_client: Callable[[], Client], cwd: str, auth_method: str | None, limit: int
    ) -> None:
        self._make_client, self._cwd, self._limit = make_client, cwd, limit
        self._auth_method = auth_method
        self._client: Client | None = None
        self._starting = anyio.Lock()
        self._open: dict[str, Conversation] = {}  # The least recently used come first.
        self._aside: dict[str, Conversation] = {}
        self._to_close: list[tuple[Client, Session]] = []
        self._unclosed = 0  # Forgotten sessions, which the agent has no way to close.

    async def client(self) -> Client:
        """Return the running agent."""
        async with self._starting:
            if self._client and (self._client.closed or self._is_bloated()):
                await self.aclose()
            if self._client is None:
                self._client = client = await self._make_client().open()
                try:
                    if self._auth_method is not None:
                        await client.authenticate(self._auth_method)
                except BaseException:
                    await self.aclose()
                    raise
            return self._client

    async def aclose(self) -> None:
        client, self._client, self._unclosed = self._client, None, 0
        if client:
            with anyio.CancelScope(shield=True):
                await client.aclose()

    def find(self, context_id: str) -> Conversation | None:
        return self._open.get(context_id) or self._aside.get(context_id)

    async def enter(self, context_id: str) -> Conversation:
        """Count a new turn of the context, which takes the place of one that waits for an answer.

        At the limit, the context that was left longest is put aside, and its session closed.
        """
        displaced = conversation = self._open.pop(context_id, None)
        if conversation is None:
            conversation = self._aside.get(context_id) or Conversation()  # Before room is made.
            displaced = self._make_room() if len(self._open) >= self._limit else None
            self._aside.pop(context_id, None)
        conversation.turns += 1
        self._open[context_id] = conversation
        if displaced and displaced.drop_question:
            await displaced.drop_question()
        return conversation

    async def session(self, conversation: Conversation, client: Client) -> tuple[Session, bool]:
        """Return the context's session, and whether it had an earlier one that is lost."""
        while self._to_close:
            owner, session = self._to_close.pop()
            if owner is client:
                with contextlib.suppress(RPCError, ProtocolError, TimeoutError):
                    await session.aclose()
        if conversation.session and conversation.client is client:
            return conversation.session, False
        earlier, found = conversation.session_id, None
        meta = acp.SessionSettings().meta(client.agent)
        if earlier is not None and (reopen := _way_to_reopen(client)):
            try:
                found = await reopen(earlier, self._cwd, meta=meta)
            except RPCError as error:
                if isinstance(error, acp.AuthenticationRequired):
                    raise
        session = found or await client.new_session(self._cwd, meta=meta)
        conversation.client, conversation.session = client, session
        conversation.session_id = session.id
        return session, earlier is not None and found is None

    async def close_idle(self, seconds: float) -> None:
        """For ever, close the sessions that have had no turn for `seconds`.

        Some agents keep a process for each. One that the agent could not reopen is left open.
        """
        while True:
            await anyio.sleep(seconds / 4)
            for conversation in list(self._open.values()):
                client, session = conversation.client, conversation.session
                idle = 0 if conversation.turns else anyio.current_time() - conversation.last_used
                loses_nothing = client and _can_close(client) and _way_to_reopen(client)
                if session and idle >= seconds and loses_nothing:
                    conversation.gate.acquire_nowait()  # A new turn must not resume it yet.
                    conversation.client = conversation.session = conversation.configured = None
                    with contextlib.suppress(RPCError, ProtocolError, OSError):
                        await session.aclose()
                    conversation.gate.release()

    def _make_room(self) -> Conversation:
        idle = [key for key, each in self._open.items() if not each.turns]
        asking = (key for key, each in self._open.items() if each.drop_question and each.turns == 1)
        if (key := idle[0] if idle else next(asking, None)) is None:
            raise RateLimitError(f"All {self._limit} sessions are at work (max_sessions)")
        old = self._aside[key] = self._open.pop(key)
        client, session = old.client, old.session
        if client and session and _can_close(client):
            self._to_close.append((client, session))
            old.client = old.session = old.configured = None
        if len(self._aside) > _REMEMBERED * self._limit:
            forgotten = self._aside.pop(next(iter(self._aside)))
            self._unclosed += forgotten.session is not None and forgotten.client is self._client
        return old

    def _is_bloated(self) -> bool:
        """Whether to replace the agent, which is all that frees those sessions. No turn is cut."""
        if self._unclosed < _REMEMBERED * self._limit:
            return False
        return sum(each.turns for each in self._open.values()) <= 1


def _can_close(client: Client) -> bool:
    return client.agent.agent_capabilities.session_capabilities.close is not None


def _way_to_reopen(client: Client) -> Callable[..., Awaitable[Session]] | None:
    able = client.agent.agent_capabilities
    if able.session_capabilities.resume:
        return client.resume_session
    return client.load_session if able.load_session else None

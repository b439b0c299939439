"""ACP agents, on asyncio and trio."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from time import monotonic
from typing import Any, TypeVar, Unpack, overload

from sansio import acp
from sansio.acp._turn import ToolFields, plan_of, tool_call_update
from sansio.jsonrpc import Notification, Request

from ..._acp_agent import AgentPeer, BaseAgent, BaseAgentContext, BaseTurn
from ..._peer import BURST
from .._peer import Context
from .._stdio import stdio
from .._transport import Transport
from ._borrowing import BorrowingPeer

R = TypeVar("R")


class AgentContext(BaseAgentContext, Context):
    """A handler's way to the client. It stays usable after the handler has returned.

    A cancel ends the handler at its next `await`. Updates that it sends on its way out, from an
    `except` or `finally`, still precede the response.
    """

    peer: _Peer

    async def update(self, update: acp.SessionUpdate) -> None:
        """Send any update. This waits only while the client is behind."""
        peer = self.peer
        if self._post_update(update):
            if not self.cancelled or self._must_stop():
                await peer._tasks.checkpoint()
                await peer._drive(self._pausing())
        elif monotonic() > peer._next_checkpoint:
            # A turn of the loop for each update would cost more than the update.
            await peer._tasks.checkpoint()
            peer._next_checkpoint = monotonic() + BURST

    async def say(self, text: str) -> None:
        """Add to the agent's message."""
        await self.update(acp.AgentMessageChunk(acp.TextContent(text)))

    async def think(self, text: str) -> None:
        """Add to the agent's reasoning."""
        await self.update(acp.AgentThoughtChunk(acp.TextContent(text)))

    async def plan(self, entries: Iterable[str | acp.PlanEntry]) -> None:
        """Show the whole plan. A string is a pending entry."""
        await self.update(plan_of(entries))

    async def start_tool_call(self, title: str, **fields: Unpack[ToolFields]) -> str:
        """Report a tool call, and return its id."""
        call = self._tool_call(title, fields)
        await self.update(call)
        return call.tool_call_id

    async def update_tool_call(self, tool_call_id: str, **fields: Unpack[ToolFields]) -> None:
        """Report a tool call's progress or end."""
        await self.update(tool_call_update(tool_call_id, fields))

    async def request_permission(self, tool_call_id: str, **fields: Unpack[ToolFields]) -> bool:
        """Return whether the user allows a tool call. A cancelled outcome cancels the handler."""
        return await self.peer._drive(self._asking(tool_call_id, fields))

    async def read_text_file(
        self, path: str | os.PathLike[str], *, line: int | None = None, limit: int | None = None
    ) -> str:
        """Read a file as the client has it. A relative path starts at the session's `cwd`."""
        request = acp.ReadTextFileRequest(self.session.id, self._path(path), line, limit)
        return (await self.call(request)).content

    async def write_text_file(self, path: str | os.PathLike[str], content: str) -> None:
        """Have the client write a file."""
        await self.call(acp.WriteTextFileRequest(self.session.id, self._path(path), content))

    async def run_command(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        max_bytes: int | None = None,
        timeout: float | None = None,
        tool_call_id: str | None = None,
    ) -> acp.TerminalOutputResponse:
        """Run a command in a terminal of the client's, which is shown in `tool_call_id`.

        After `timeout` it is killed. The terminal is always released.
        """
        steps = self._running(argv, cwd, env, max_bytes, timeout, tool_call_id)
        return await self.peer._drive(steps)

    @overload
    async def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    async def call(
        self, method: str, /, params: Any = None, *, timeout: float | None = None
    ) -> Any: ...
    async def call(
        self, request: Any, /, params: Any = None, *, timeout: float | None = None
    ) -> Any:
        """Make any call. One that the client did not advertise raises `CapabilityError`."""
        return await self.peer._drive(self._calling(request, params, timeout))

    async def notify(self, notification: Notification | str, /, params: Any = None) -> None:
        """Send any notification."""
        await self.peer._drive(self._notifying(notification, params))


class Turn(BaseTurn, AgentContext):
    """What a prompt handler gets: the prompt, and an `AgentContext` to answer it with."""


class _Peer(AgentPeer, BorrowingPeer):
    _context_class = AgentContext
    _turn_class = Turn

    def _employ(self, *args: Any) -> Any:
        self._next_checkpoint = monotonic() + BURST  # The handler's start is a turn of the loop.
        return super()._employ(*args)


class Agent(BaseAgent[_Peer]):
    """An agent made of `async def prompt(turn)`, which may return a stop reason.

    Each other handler is `async def handler(request, context)`, and advertises its capability.
    """

    _peer_class = _Peer
    _blocking = False

    async def serve(self, transport: Transport | None = None) -> None:
        """Serve one client, on standard input and output by default, until it leaves."""
        async with self._connect(transport or await stdio()) as peer:
            await peer.wait_closed()

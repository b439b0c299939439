"""ACP agents, with threads."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar, Unpack, overload

from sansio import acp
from sansio.acp._turn import ToolFields, plan_of, tool_call_update
from sansio.jsonrpc import Notification, Request

from ..._acp_agent import AgentPeer, BaseAgent, BaseAgentContext, BaseTurn
from .._peer import Context
from .._stdio import stdio
from .._transport import Transport
from ._borrowing import BorrowingPeer

R = TypeVar("R")


class AgentContext(BaseAgentContext, Context):
    """A handler's way to the client. It stays usable after the handler has returned.

    After a cancel, its next update, call or `sleep` raises an `RPCError`, to be let through.
    Updates that it sends on its way out, from an `except` or `finally`, still precede the response.
    """

    peer: _Peer

    def update(self, update: acp.SessionUpdate) -> None:
        """Send any update. This waits only while the client is behind."""
        with self.peer._lock:
            must_pause = self._post_update(update)
        if must_pause:
            self.peer._drive(self._pausing())
        elif self.peer._writing:
            self.peer._let_writer_run()

    def say(self, text: str) -> None:
        """Add to the agent's message."""
        self.update(acp.AgentMessageChunk(acp.TextContent(text)))

    def think(self, text: str) -> None:
        """Add to the agent's reasoning."""
        self.update(acp.AgentThoughtChunk(acp.TextContent(text)))

    def plan(self, entries: Iterable[str | acp.PlanEntry]) -> None:
        """Show the whole plan. A string is a pending entry."""
        self.update(plan_of(entries))

    def start_tool_call(self, title: str, **fields: Unpack[ToolFields]) -> str:
        """Report a tool call, and return its id."""
        call = self._tool_call(title, fields)
        self.update(call)
        return call.tool_call_id

    def update_tool_call(self, tool_call_id: str, **fields: Unpack[ToolFields]) -> None:
        """Report a tool call's progress or end."""
        self.update(tool_call_update(tool_call_id, fields))

    def request_permission(self, tool_call_id: str, **fields: Unpack[ToolFields]) -> bool:
        """Return whether the user allows a tool call. A cancelled outcome cancels the handler."""
        return self.peer._drive(self._asking(tool_call_id, fields))

    def read_text_file(
        self, path: str | os.PathLike[str], *, line: int | None = None, limit: int | None = None
    ) -> str:
        """Read a file as the client has it. A relative path starts at the session's `cwd`."""
        request = acp.ReadTextFileRequest(self.session.id, self._path(path), line, limit)
        return self.call(request).content

    def write_text_file(self, path: str | os.PathLike[str], content: str) -> None:
        """Have the client write a file."""
        self.call(acp.WriteTextFileRequest(self.session.id, self._path(path), content))

    def run_command(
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
        return self.peer._drive(steps)

    @overload
    def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    def call(self, method: str, /, params: Any = None, *, timeout: float | None = None) -> Any: ...
    def call(self, request: Any, /, params: Any = None, *, timeout: float | None = None) -> Any:
        """Make any call. One that the client did not advertise raises `CapabilityError`."""
        return self.peer._drive(self._calling(request, params, timeout))

    def notify(self, notification: Notification | str, /, params: Any = None) -> None:
        """Send any notification."""
        self.peer._drive(self._notifying(notification, params))


class Turn(BaseTurn, AgentContext):
    """What a prompt handler gets: the prompt, and an `AgentContext` to answer it with."""


class _Peer(AgentPeer, BorrowingPeer):
    _context_class = AgentContext
    _turn_class = Turn


class Agent(BaseAgent[_Peer]):
    """An agent made of `def prompt(turn)`, which may return a stop reason.

    Each other handler is `def handler(request, context)`, and advertises its capability.
    """

    _peer_class = _Peer
    _blocking = True

    def serve(self, transport: Transport | None = None) -> None:
        """Serve one client, on standard input and output by default, until it leaves."""
        with self._connect(transport or stdio()) as peer:
            peer.wait_closed()

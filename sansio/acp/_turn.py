"""The messages behind an agent's conveniences: plans, tool calls, permissions and commands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from .. import acp


class ToolFields(TypedDict, total=False):
    name: str
    kind: acp.ToolKind
    status: acp.ToolCallStatus
    content: str | Sequence[acp.ToolCallContent]
    locations: Sequence[acp.ToolCallLocation]
    raw_input: Any
    raw_output: Any


def _converted(fields: ToolFields) -> dict[str, Any]:
    if isinstance(text := fields.get("content"), str):
        return {**fields, "content": [acp.ToolContent(acp.TextContent(text))]}
    return dict(fields)


def plan_of(entries: Iterable[str | acp.PlanEntry]) -> acp.Plan:
    return acp.Plan([acp.PlanEntry(e) if isinstance(e, str) else e for e in entries])


def tool_call(
    session: acp.AgentSession, title: str, fields: ToolFields, unique: Callable[[], str]
) -> acp.ToolCall:
    """Announce a call under a new id. `unique` gives a suffix that no earlier process used."""
    call_id = session.new_tool_call_id()
    if session.request.METHOD != "session/new":  # Its history has the plain numbers.
        call_id += f"-{unique()}"
    return acp.ToolCall(call_id, title, **_converted(fields))


def tool_call_update(tool_call_id: str, fields: ToolFields) -> acp.ToolCallUpdate:
    return acp.ToolCallUpdate(tool_call_id, **_converted(fields))


def permission_request(
    session_id: str, tool_call_id: str, fields: ToolFields
) -> acp.RequestPermissionRequest:
    """Ask for a yes or a no. The first option is the yes."""
    options = [
        acp.PermissionOption("allow", "Allow", "allow_once"),
        acp.PermissionOption("reject", "Reject", "reject_once"),
    ]
    call = acp.ToolCallPatch(tool_call_id, **_converted(fields))
    return acp.RequestPermissionRequest(session_id, call, options)


def terminal_request(
    session_id: str,
    argv: Sequence[str],
    cwd: str | None,
    env: Mapping[str, str] | None,
    max_bytes: int | None,
) -> acp.CreateTerminalRequest:
    if isinstance(argv, str) or not argv:
        raise TypeError("argv is a list of arguments, such as ['git', 'status']")
    variables = [acp.EnvVariable(*pair) for pair in (env or {}).items()]
    return acp.CreateTerminalRequest(session_id, argv[0], argv[1:], variables, cwd, max_bytes)

"""The items of a Codex thread as ACP's updates."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from .. import acp
from ._tools import hunks, tool_text

_STATUS = {"inProgress": "pending", "completed": "completed"}


def texts(item: dict[str, Any]) -> Iterator[acp.SessionUpdate]:
    """All that a finished message says."""
    match item:
        case {"type": "agentMessage" | "plan", "id": str(id), "text": str(text)} if text:
            yield acp.AgentMessageChunk(acp.TextContent(text), id)
        case {"type": "reasoning", "id": str(id), "summary": [_, *_] as summary}:
            yield acp.AgentThoughtChunk(acp.TextContent("\n\n".join(summary)), id)
        case {"type": "userMessage", "id": str(id), "content": [*content]}:
            for part in content:
                if part.get("type") == "text":
                    yield acp.UserMessageChunk(acp.TextContent(part["text"]), id)


def call_fields(item: dict[str, Any], cwd: str) -> dict[str, Any] | None:
    """The fields of the tool call that an item is, if it is one."""
    fields: dict[str, Any] = {"status": _STATUS.get(item.get("status", "completed"), "failed")}
    match item:
        case {"type": "commandExecution", "command": str(command)}:
            fields |= {"title": command, "kind": "execute"}
            fields["raw_input"] = {"command": command, "cwd": item.get("cwd")}
            if isinstance(code := item.get("exitCode"), int):
                fields["raw_output"] = {"exitCode": code}
            if isinstance(output := item.get("aggregatedOutput"), str):
                fields["content"] = [tool_text(output)]
        case {"type": "fileChange", "changes": [*changes]}:
            fields |= {"title": ", ".join(_change_title(each, cwd) for each in changes)}
            fields |= {"kind": "edit", "content": [d for each in changes for d in _diffs(each)]}
            fields["locations"] = [acp.ToolCallLocation(each["path"]) for each in changes]
        case {"type": "mcpToolCall", "server": server, "tool": tool}:
            fields |= {"title": f"{server}: {tool}", "raw_input": item.get("arguments")}
            blocks = (item.get("result") or {}).get("content") or ()
            said = [each.get("text") for each in blocks if isinstance(each, dict)]
            said.append((item.get("error") or {}).get("message"))
            fields["content"] = [tool_text(text) for text in said if isinstance(text, str)]
        case {"type": "webSearch"}:
            fields |= {"title": f"Search {item.get('query') or 'the web'}", "kind": "fetch"}
        case {"type": "imageView", "path": path}:
            fields |= {"title": f"View {path}", "kind": "read"}
        case {"type": "dynamicToolCall" | "collabAgentToolCall", "tool": str(tool)}:
            fields |= {"title": tool, "raw_input": item.get("arguments") or item.get("prompt")}
        case _:
            return None
    return fields


def _change_title(change: dict[str, Any], cwd: str) -> str:
    kind, root = change["kind"], os.path.join(cwd, "")
    path = change["path"].removeprefix(root)
    if target := kind.get("move_path"):
        return f"Move {path} to {target.removeprefix(root)}"
    return {"add": "Create", "delete": "Delete"}.get(kind["type"], "Edit") + f" {path}"


def _diffs(change: dict[str, Any]) -> list[acp.ToolCallContent]:
    path, kind, diff = change["path"], change["kind"]["type"], change.get("diff") or ""
    if kind == "add":  # Only an update has hunks. The others have the bare content.
        return [acp.Diff(path, new_text=diff)]
    if kind == "delete":
        return [acp.Diff(path, old_text=diff, new_text="")]
    return hunks(path, diff.partition("\n\nMoved to: ")[0])

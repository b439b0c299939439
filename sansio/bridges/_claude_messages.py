"""Claude Code's messages as ACP's updates. Its stream and its saved history have the same ones."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from .. import acp
from ._tools import tool_text
from ._vendor import objects, session_info

# Each tool's kind, and the argument that says what a call is about.
_TOOLS = {
    "Bash": ("execute", "command"),
    "PowerShell": ("execute", "command"),
    "Read": ("read", "file_path"),
    "Write": ("edit", "file_path"),
    "Edit": ("edit", "file_path"),
    "NotebookEdit": ("edit", "notebook_path"),
    "Glob": ("search", "pattern"),
    "Grep": ("search", "pattern"),
    "WebFetch": ("fetch", "url"),
    "WebSearch": ("fetch", "query"),
    "Agent": ("think", "description"),
    "Task": ("think", "description"),
    "ExitPlanMode": ("switch_mode", ""),
}
_ECHO = re.compile(r"<(local-)?command-|<task-notification>|<system-reminder>|\[Request interrupt")


def call_fields(name: str, arguments: Any, cwd: str, old_text: str | None = None) -> dict[str, Any]:
    """The fields of a tool call. `old_text` is what a `Write` replaces."""
    kind, key = _TOOLS.get(name, ("other", ""))
    subject = arguments.get(key) if isinstance(arguments, dict) else None
    fields: dict[str, Any] = {"title": name, "name": name, "kind": kind, "raw_input": arguments}
    if isinstance(subject, str):
        if key.endswith("_path"):
            fields["locations"] = [acp.ToolCallLocation(os.path.join(cwd, subject))]
            subject = subject.removeprefix(os.path.join(cwd, ""))
        fields["title"] = subject if kind == "execute" else f"{name} {subject}"
    match name, arguments:
        case "Edit", {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
            fields["content"] = [acp.Diff(os.path.join(cwd, path), old_text=old, new_text=new)]
        case "Write", {"file_path": str(path), "content": str(new)}:
            fields["content"] = [acp.Diff(os.path.join(cwd, path), old_text=old_text, new_text=new)]
        case "ExitPlanMode", {"plan": str(plan)}:
            fields["content"] = [tool_text(plan)]
    return fields


def updates(
    message: dict[str, Any], cwd: str, *, with_text: bool, with_user: bool = False
) -> Iterator[acp.SessionUpdate]:
    """Translate a whole message of the user's or the assistant's."""
    body = message.get("message")
    if not isinstance(body, dict):
        return
    said_by, message_id = message.get("type"), body.get("id") or message.get("uuid")
    for block in _blocks(body.get("content")):
        match said_by, block:
            case "assistant", {"type": "text", "text": str(text)} if with_text:
                yield acp.AgentMessageChunk(acp.TextContent(text), message_id)
            case "assistant", {"type": "thinking", "thinking": str(text)} if with_text and text:
                yield acp.AgentThoughtChunk(acp.TextContent(text), message_id)
            case "assistant", {"type": "tool_use", "id": str(id), "name": str(name)}:
                yield acp.ToolCall(id, **call_fields(name, block.get("input"), cwd))
                yield from _plan(name, block.get("input"))
            case "user", {"type": "tool_result", "tool_use_id": str(id)}:
                details = message.get("tool_use_result") or message.get("toolUseResult")
                status = "failed" if block.get("is_error") else "completed"
                yield acp.ToolCallUpdate(id, status=status, content=_output(block, details))
            case "user", {"type": "text", "text": str(text)} if with_user and not _ECHO.match(text):
                yield acp.UserMessageChunk(acp.TextContent(text), message_id)


def history(data: bytes, cwd: str) -> Iterator[acp.SessionUpdate]:
    for record in objects(data.split(b"\n")):
        if not any(map(record.get, ("isSidechain", "isMeta", "isCompactSummary"))):
            yield from updates(record, cwd, with_text=True, with_user=True)


def described(file: acp.File) -> acp.SessionInfo | None:
    """Describe a session by the start of its file. One in which nothing was said is left out."""
    for record in objects(file.data.split(b"\n")):
        if isinstance(cwd := record.get("cwd"), str) and not record.get("isMeta"):
            for update in updates(record, cwd, with_text=False, with_user=True):
                if isinstance(update, acp.UserMessageChunk):
                    name = os.path.basename(file.path).removesuffix(".jsonl")
                    return session_info(name, cwd, update.text, file.modified)
    return None


def form(questions: list[dict[str, Any]]) -> acp.ElicitationSchema:
    """The questions of `AskUserQuestion`, as fields that are named by their positions."""
    fields: dict[str, acp.ElicitationProperty] = {}
    for number, question in enumerate(questions):
        choices = [
            acp.EnumOption(each["label"], each["label"], each.get("description"))
            for each in question["options"]
        ]
        if question.get("multiSelect"):
            items = acp.TitledItems(choices)
            fields[str(number)] = acp.MultiSelectProperty(items=items, title=question["question"])
        else:
            fields[str(number)] = acp.StringProperty(one_of=choices, title=question["question"])
    return acp.ElicitationSchema(fields, list(fields))


def _blocks(content: Any) -> list[Any]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content if isinstance(content, list) else []


def _plan(name: str, arguments: Any) -> Iterator[acp.Plan]:
    match name, arguments:
        case "TodoWrite", {"todos": [*todos]} if all(isinstance(each, dict) for each in todos):
            steps = [(str(each.get("content")), str(each.get("status"))) for each in todos]
            yield acp.Plan([acp.PlanEntry(text, status=status) for text, status in steps])


def _output(result: dict[str, Any], details: Any) -> list[acp.ToolCallContent] | None:
    match details:
        case {"filePath": str(path), "originalFile": str(old), "content": str(new)}:
            return [acp.Diff(path, old_text=old, new_text=new)]
        case {"structuredPatch": _}:
            return None  # The call's own diff stays.
    content: list[acp.ToolCallContent] = []
    for block in _blocks(result.get("content")):
        match block:
            case {"type": "text", "text": str(text)}:
                content.append(tool_text(text))
            case {"type": "image", "source": {"data": str(data), "media_type": str(kind)}}:
                content.append(acp.ToolContent(acp.ImageContent(data, kind)))
    return content

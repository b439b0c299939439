"""The content of an ECA chat, as ACP's session updates."""

from __future__ import annotations

import os
import re
from typing import Any

from .. import acp, eca
from ._program import Actions
from ._tools import hunks, tool_text

_KINDS = {
    "read_file": "read",
    "directory_tree": "read",
    "editor_diagnostics": "read",
    "write_file": "edit",
    "edit_file": "edit",
    "preview_file_change": "read",
    "move_file": "move",
    "grep": "search",
    "shell_command": "execute",
    "git": "execute",
    "spawn_agent": "think",
    "task": "think",
}
_PLAN_STATUS = {"in-progress": "in_progress", "done": "completed"}
_MAX_CALLS = 4096
_MAX_HELD = 1024 * 1024


class Updates:
    """One session's translator.

    Only the assistant's text is the answer. System text is held back: in a turn with no answer
    it is the reply to a command, a login step or a failure, and so becomes the message.
    Beside an answer it becomes a thought, as a subagent's text does.
    """

    def __init__(self, session: acp.AgentSession) -> None:
        self._session = session
        self._open: dict[eca.Entry, str] = {}  # The unfinished calls, with their ids in ACP.
        self._ids: set[str] = set()
        self._held: str | None = None  # None when there is no turn, or it has an answer.
        self._in_turn = False
        self._context_size: int | None = None

    def begin_turn(self) -> None:
        self._held, self._in_turn = "", True

    def end_turn(self, error: str = "") -> Actions:
        held, self._held, self._in_turn = self._held, None, False
        if held and held.strip() not in error:
            yield acp.AgentMessageChunk(acp.TextContent(held))
        while self._open:
            yield acp.ToolCallUpdate(self._open.popitem()[1], status="failed")

    def receive(
        self, update: eca.ContentReceived, entry: eca.Entry | None, *, stopping: bool
    ) -> Actions:
        """Translate one piece of content. `entry` is what it has changed in the transcript."""
        if update.role == "user":
            return
        content, own = update.content, update.parent_chat_id is None
        match content:
            case eca.TextContent(text) if update.role == "assistant" or not own:
                yield from self._say(acp.TextContent(text), own)
            case eca.TextContent(text) if not stopping:  # Else it says that the turn was stopped.
                yield from self._system(text)
            case eca.URLContent(title, url):
                yield from self._say(acp.ResourceLink(url, title or url), own)
            case eca.ImageContent(media_type, data):
                yield from self._say(acp.ImageContent(data, media_type), own)
            case eca.ReasonText(_, text):
                yield acp.AgentThoughtChunk(acp.TextContent(text))
            case eca.ToolCallContent():
                if isinstance(entry, eca.ToolCall):
                    yield from self._tool_call(content, entry)
                if isinstance(content.details, eca.TaskDetails) and own:
                    yield acp.Plan([_plan_entry(task) for task in content.details.tasks])
            case eca.HookActionStarted() | eca.HookActionFinished() if entry:
                yield from self._hook(content, entry)
            case eca.UsageContent() if own:
                yield from self._usage(content)
            case eca.MetadataContent(str(title)) if own:
                yield acp.SessionInfoUpdate(title)

    def to_approve(self, update: eca.ContentReceived, call: Any) -> acp.ToolCallPatch | None:
        """The call that waits for approval, if `receive` has just been given one."""
        asks = isinstance(update.content, eca.ToolCallRun) and update.needs_approval
        if asks and call in self._open and call.status == "waiting":
            return acp.ToolCallPatch(self._open[call], **self._fields(update.content, call))
        return None

    def _say(self, block: acp.ContentBlock, own: bool) -> Actions:
        if not own:
            yield acp.AgentThoughtChunk(block)
            return
        if self._held:
            yield acp.AgentThoughtChunk(acp.TextContent(self._held))
        self._held = None
        yield acp.AgentMessageChunk(block)

    def _system(self, text: str) -> Actions:
        if self._held is None:
            kind = acp.AgentThoughtChunk if self._in_turn else acp.AgentMessageChunk
            yield kind(acp.TextContent(text))
        elif len(self._held) < _MAX_HELD:
            self._held += text
        else:
            held, self._held = self._held, text
            yield acp.AgentMessageChunk(acp.TextContent(held))

    def _tool_call(self, content: eca.ToolCallContent, call: eca.ToolCall) -> Actions:
        # The status comes from the content, since later content may be in `call` already.
        if isinstance(content, eca.ToolCallPrepare) and call in self._open:
            return
        fields = self._fields(content, call)
        if isinstance(content, eca.ToolCallRunning):
            fields["status"] = "in_progress"
        elif isinstance(content, eca.ToolCalled):
            fields["status"] = "failed" if content.error else "completed"
            texts = [each.text for each in content.outputs if isinstance(each, eca.TextContent)]
            fields["content"] += map(tool_text, texts)
        elif isinstance(content, eca.ToolCallRejected):
            fields["status"] = "failed"
            fields["content"] = [tool_text(f"Rejected: {content.reason or 'no reason given'}")]
        yield from self._report(call, content.id, fields)

    def _hook(
        self, content: eca.HookActionStarted | eca.HookActionFinished, entry: eca.Entry
    ) -> Actions:
        fields: dict[str, Any] = {"title": f"Hook: {content.name}", "kind": "execute"}
        fields["status"] = "in_progress"
        if isinstance(content, eca.HookActionFinished):
            fields["status"] = "failed" if content.status else "completed"
            fields["content"] = [
                tool_text(text) for text in (content.output, content.error) if text
            ]
        yield from self._report(entry, content.id, fields)

    def _report(self, entry: eca.Entry, its_id: str, fields: dict[str, Any]) -> Actions:
        if entry in self._open:
            yield acp.ToolCallUpdate(self._open[entry], **fields)
        else:
            if len(self._open) >= _MAX_CALLS:
                del self._open[next(iter(self._open))]
            # ACP wants an id to be unique in the session, and some models use theirs again.
            if its_id in self._ids or len(self._ids) >= _MAX_CALLS:
                its_id = f"{its_id}/{self._session.new_tool_call_id()}"
            else:
                self._ids.add(its_id)
            self._open[entry] = its_id
            yield acp.ToolCall(its_id, **fields)
        if fields["status"] in ("completed", "failed"):
            del self._open[entry]

    def _fields(self, content: Any, call: eca.ToolCall) -> dict[str, Any]:
        arguments, details = getattr(content, "arguments", None), content.details or call.details
        native = call.origin != "mcp"
        fields: dict[str, Any] = {
            "title": content.summary or call.summary or call.name or call.id,
            "name": call.name or None,
            "kind": _KINDS.get(call.name.removeprefix("eca_"), "other") if native else "other",
            "status": "pending",
            "raw_input": arguments,
            "content": [],
        }
        path = arguments.get("path") if native and isinstance(arguments, dict) else None
        if isinstance(details, eca.FileChangeDetails):
            path = os.path.join(self._session.cwd, details.path)
            fields["content"] = hunks(path, details.diff)
        if isinstance(path, str):
            fields["locations"] = [acp.ToolCallLocation(os.path.join(self._session.cwd, path))]
        return fields

    def _usage(self, usage: eca.UsageContent) -> Actions:
        self._context_size = (usage.limit and usage.limit.context) or self._context_size
        if self._context_size is not None:  # ACP has no usage without it.
            priced = re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", usage.session_cost or "")
            cost = acp.Cost(float(priced[0]), "USD") if priced else None
            yield acp.UsageUpdate(usage.session_tokens, self._context_size, cost)


def _plan_entry(task: eca.Task) -> acp.PlanEntry:
    priority = task.priority if task.priority in ("high", "low") else "medium"
    status = _PLAN_STATUS.get(task.status, "pending")
    return acp.PlanEntry(task.subject or task.description, priority, status)


def commands(result: eca.QueryCommandsResult) -> acp.AvailableCommandsUpdate:
    found = []
    for command in result.commands:
        hint = " ".join(each.name for each in command.arguments)
        given = acp.CommandInput(hint) if hint else None
        found.append(acp.AvailableCommand(command.name, command.description, given))
    return acp.AvailableCommandsUpdate(found)

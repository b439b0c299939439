"""Shows an ACP session's updates and permission requests."""

from __future__ import annotations

import itertools
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from sansio import acp

from ._backend import spelled
from ._diffs import diffs
from ._view import Question, Tool, ToolState, View, approval

_MAX_REMEMBERED = 1024
_MAX_OUTPUT = 1024 * 1024
_STATES: dict[str, ToolState] = {"completed": "done", "failed": "failed"}
_FENCED = re.compile(r"(`{3,})\w*\n(.*?)\n?\1\s*", re.S)
# Gemini CLI replays its own context and its tools' results as the user's words.
_NOT_THE_USERS = ("<session_context>", "[Function Response:")


@attrs.define
class _Call:
    call: acp.ToolCall
    output: str = ""  # What came in `_meta`.
    shown: Tool | None = None
    changes: tuple[list[Any], Any] = ([], ())  # The last diffs, as they came and as they are shown.


class Display:
    """Any thread may use it. `root` is where the agent's files are, or None if it is remote."""

    def __init__(self, view: View, root: str | None) -> None:
        self._view, self._root = view, root
        self._lock = threading.RLock()
        self._calls: dict[str, _Call] = {}
        self._terminals: dict[str, str] = {}  # The output of those that we run for the agent.
        self._message_id: str | None = None

    def begin_turn(self) -> None:
        self._calls, self._terminals = {}, {}

    def replay(self, history: Iterable[acp.SessionUpdate]) -> None:
        def speaker(update: Any) -> object:
            return isinstance(update, acp.UserMessageChunk) and (update.message_id,)

        for by_user, updates in itertools.groupby(history, speaker):
            if by_user:
                parts = [_described(u.content) for u in updates if isinstance(u, acp.ContentChunk)]
                if text := "".join(each for each in parts if not each.startswith(_NOT_THE_USERS)):
                    self._view.end_turn()
                    self._view.echo(text)
            else:
                for update in updates:
                    self.show(update)
        self._view.end_turn()

    def show(self, update: acp.SessionUpdate) -> None:
        view = self._view
        match update:
            case acp.AgentMessageChunk(acp.TextContent(text), message_id):
                if message_id and message_id != self._message_id:
                    self._message_id = message_id
                    view.end_text()
                view.text(text)
            case acp.AgentMessageChunk(content):
                view.note(_described(content))
            case acp.AgentThoughtChunk():
                view.thought(update.text)
            case acp.ToolCall() | acp.ToolCallUpdate():
                with self._lock:
                    self._show_call(self._track(update))
            case acp.Plan(entries):
                view.todos([(each.status, each.content) for each in entries])
            case acp.Notice(severity, title, description):
                view.note(f"{title}: {description}" if description else title, severity)

    def terminal_output(self, terminal_id: str, text: str) -> None:
        """Add to the output of a command that we run. The call that names it shows it."""
        so_far = self._terminals.get(terminal_id, "")
        self._terminals[terminal_id] = (so_far + text)[-_MAX_OUTPUT:]

    def refresh(self) -> None:
        """Show what `terminal_output` has brought, unless another thread is showing something."""
        if self._terminals and self._lock.acquire(blocking=False):
            try:
                for known in list(self._calls.values()):
                    if known.shown and known.shown.state == "running":
                        self._show_call(known)
            finally:
                self._lock.release()

    def ask(
        self,
        request: acp.RequestPermissionRequest,
        reply: Callable[[acp.RequestPermissionResponse], object],
    ) -> None:
        def answer(index: int | str | None) -> None:
            if not isinstance(index, int):
                reply(request.cancel())
                return
            option = request.options[index]
            with self._lock:  # The agent may not say what has become of the call.
                rejected = option.kind.startswith("reject")
                self._put(known, Tool(tool.key, tool.title, "rejected" if rejected else "running"))
            reply(request.select(option.option_id))

        with self._lock:
            known = self._track(request.tool_call)
            known.shown = tool = self._tool(known, "waiting")
        if not tool.diffs:
            tool = attrs.evolve(tool, arguments=self._arguments(known.call))
        options = [approval(option.kind, option.name) for option in request.options]
        self._view.ask(Question("Allow this call?", options, answer, tool))

    def _arguments(self, call: acp.ToolCall) -> str:
        """All that the title does not say already."""
        given = call.raw_input
        if isinstance(given, Mapping):
            told = [("cwd", self._root), ("command", call.title)]
            given = {name: value for name, value in given.items() if (name, value) not in told}
        return spelled(given)

    def _track(self, news: acp.ToolCall | acp.ToolCallPatch) -> _Call:
        key = news.tool_call_id
        known = self._calls.pop(key, None) or _Call(acp.ToolCall(key, key))
        self._calls[key] = known
        known.call = news if isinstance(news, acp.ToolCall) else known.call.patched(news)
        for name in ("terminal_output", "terminal_output_delta"):
            match (news.meta or {}).get(name):
                case {"data": str(data)}:
                    known.output = (known.output + data)[-_MAX_OUTPUT:]
        if len(self._calls) > _MAX_REMEMBERED:
            del self._calls[next(iter(self._calls))]
        return known

    def _show_call(self, known: _Call) -> None:
        state = _STATES.get(known.call.status, "running")
        match known.call.raw_output:  # To OpenCode, a command that has run is completed.
            case {"metadata": {"exit": int(status)}} if status and state == "done":
                state = "failed"
        before = known.shown and known.shown.state
        if (before, state) in [("rejected", "failed"), ("waiting", "running")]:
            return
        match known.call.raw_input:  # OpenCode's list is a call, and not a plan.
            case {"todos": [*todos]} if all(isinstance(each, Mapping) for each in todos):
                if state == "done":
                    self._put(known, Tool(known.call.tool_call_id, "Update the to-do list", state))
                    self._view.todos([(str(t.get("status")), str(t.get("content"))) for t in todos])
                    return
        self._put(known, self._tool(known, state))

    def _put(self, known: _Call, tool: Tool) -> None:
        if tool != known.shown:  # Some agents report one end twice.
            known.shown = tool
            self._view.tool(tool)

    def _tool(self, known: _Call, state: ToolState) -> Tool:
        call, texts = known.call, []
        for each in call.content:
            if isinstance(each, acp.ToolContent):
                text = _described(each.content)
                texts.append(fenced[2] if (fenced := _FENCED.fullmatch(text)) else text)
            elif isinstance(each, acp.TerminalReference):
                texts.append(self._terminals.get(each.terminal_id, ""))
        changes = [each for each in call.content if isinstance(each, acp.Diff)]
        if state != "running" and changes != known.changes[0]:
            known.changes = changes, diffs(call, self._root)
        output = known.output or "\n".join(filter(None, texts))
        if not (output or changes or texts):
            output = spelled(call.raw_output)
        title = call.title
        if self._root and call.kind in ("read", "edit"):
            title = title.replace(os.path.join(self._root, ""), "")
            title = title if " " in title else f"{call.kind.title()} {title}"  # It is a bare path.
        is_text = call.kind in ("read", "search", "fetch")
        return Tool(call.tool_call_id, title, state, "", known.changes[1], output, not is_text)


def _described(content: acp.ContentBlock) -> str:
    match content:
        case acp.TextContent(text) | acp.EmbeddedResource(acp.TextResourceContents(text=text)):
            return text
        case acp.ResourceLink(uri, name):
            return f"{name}: {uri}"
        case acp.EmbeddedResource(resource):
            return f"[{resource.uri}]"
    return f"[{content.to_json().get('type')}, not shown]"

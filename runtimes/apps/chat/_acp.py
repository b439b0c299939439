"""The chat's backend for an ACP agent."""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs

from sansio import acp
from sansio.jsonrpc import RPCError

from ...blocking.acp import Client, PromptStream, Session
from ._backend import Backend, ChatError, Selector, spelled, tokens
from ._files import existing, matching_paths
from ._view import Level, Option, Question, Tool, ToolState, View, approval

_MAX_REMEMBERED = 1024
_MAX_COMPARED = 5000  # Lines. difflib can take quadratic time.
_STATES: dict[str, ToolState] = {"completed": "done", "failed": "failed"}
_LEVELS: dict[str, Level] = {"error": "error", "warning": "warning"}
_PLAN_MARKS = {"completed": "[x]", "in_progress": "[>]"}
_STOPS = {
    "cancelled": "Stopped",
    "max_tokens": "Stopped at the limit of tokens",
    "max_turn_requests": "Stopped at the limit of requests",
    "refusal": "The agent refused",
}


class ACPBackend(Backend):
    """`open_session` logs in, and opens the session with this id, or a new one."""

    def __init__(
        self,
        view: View,
        make_client: Callable[[], Client],
        open_session: Callable[[Client, str | None], Session],
        *,
        root: str,
        session_id: str | None,
    ) -> None:
        super().__init__(view)
        self._make_client, self._open_session = make_client, open_session
        self._root, self._first_id = root, session_id
        self._client: Client | None = None
        self._session: Session
        self._ready = False
        self._calls: dict[str, acp.ToolCall] = {}
        self._ended: dict[str, Tool] = {}
        self._plan = ""
        self._message_id: str | None = None

    def start(self) -> None:
        again, self._ready = bool(self.name), False
        self._client = client = self._make_client().open()
        try:
            if again:
                self._reopen(client)
            else:
                self._session = self._open_session(client, self._first_id)
        except BaseException:
            client.close()
            raise
        info = client.agent.agent_info
        self.name = (info and (info.title or info.name)) or "agent"
        self._ready = True
        if not again:
            self.view.note(f"Connected to {self.name} over ACP, in session {self._session.id}")
            self._drain(replaying=True)
            self.view.end_turn()

    def _reopen(self, client: Client) -> None:
        try:
            self._session = self._open_session(client, self._session.id)
        except (acp.CapabilityError, RPCError):
            self._session = self._open_session(client, None)
            self.view.note("The agent has restarted, and does not remember the above.", "warning")
        else:
            with contextlib.suppress(acp.Overflow):
                self._session.take_updates()  # A replay of what is on the screen.
            self.view.note("The agent has restarted, in the same session.", "good")

    def close(self) -> None:
        if self._client:
            self._client.close()

    @property
    def alive(self) -> bool:
        return self._ready and self._client is not None and not self._client.closed

    def prompt(self, text: str, contexts: Sequence[Any]) -> bool:
        self.poll()
        self._calls, self._ended, self._plan = {}, {}, ""
        try:
            with self._session.stream([text, *contexts], permissions=True) as turn:
                if self.stopping.is_set():
                    self.stop()
                for item in turn:
                    if isinstance(item, acp.RequestPermissionRequest):
                        self._ask(turn, item)
                    else:
                        self._show(item)
        except acp.AuthenticationRequired as error:
            raise ChatError(f"{error}. Start the chat with --auth METHOD") from error
        except RPCError as error:
            raise ChatError(f"{error}\n{spelled(error.data)[:2000]}") from error
        self._drain()
        self.view.end_turn()
        if (reason := turn.result.stop_reason) != "end_turn":
            self.view.note(f"■ {_STOPS.get(reason, reason)}", "warning")
        return True

    def poll(self) -> None:
        if self.alive:
            self._drain()

    def _drain(self, *, replaying: bool = False) -> None:
        try:
            updates = self._session.take_updates()
        except acp.Overflow as error:
            self.view.note(str(error), "warning")
            updates = self._session.take_updates()
        for update in updates:
            if replaying and isinstance(update, acp.UserMessageChunk):
                self.view.note(f"> {update.text}")
            self._show(update)

    def stop(self) -> None:
        if self.alive:
            self._session.cancel()
        self.view.withdraw()

    def renew(self) -> None:
        assert self._client
        self._session = self._client.new_session(self._root)

    def status(self) -> list[str]:
        selectors = self.selectors()
        fields = [
            each.options[each.current].label
            for name in ("model", "mode")
            if (each := selectors.get(name)) and each.current is not None
        ]
        if usage := self._session.state.usage:
            fields.append(tokens(usage.used, usage.size))
            if cost := usage.cost:
                amount = f"{cost.amount:.{4 if 0 < cost.amount < 0.01 else 2}f}"
                fields.append(
                    f"${amount}" if cost.currency == "USD" else f"{amount} {cost.currency}"
                )
        return fields

    def selectors(self) -> dict[str, Selector]:
        session, found = self._session, dict[str, Selector]()
        for option in session.state.config_options:
            values: list[Any]
            if isinstance(option, acp.SelectConfigOption):
                values = [each.value for each in option.choices]
                options = [_option(c.value, c.name, c.description) for c in option.choices]
            elif isinstance(option, acp.BooleanConfigOption):
                values, options = [True, False], [Option("on"), Option("off")]
            else:
                continue
            name = option.category if option.category in ("model", "mode") else ""
            name = name if name and name not in found else re.sub(r"[^\w.-]", "-", option.id)
            setter = partial(session.set_config_option, option.id)
            found[name] = _selector(options, values, option.current_value, setter)
        if (modes := session.state.modes) and "mode" not in found:
            options = [_option(m.id, m.name, m.description) for m in modes.available_modes]
            ids = [mode.id for mode in modes.available_modes]
            found["mode"] = _selector(options, ids, modes.current_mode_id, session.set_mode)
        return found

    def commands(self) -> list[tuple[str, str]] | None:
        return [
            (each.name, (f"<{each.input.hint}> " if each.input else "") + each.description)
            for each in self._session.state.available_commands
        ] or None

    def contexts(self, query: str) -> list[tuple[str, str]]:
        return matching_paths(self._root, query)

    def context(self, mention: str) -> acp.ResourceLink | None:
        path = existing(self._root, mention)
        return acp.ResourceLink(path.as_uri(), path.name) if path else None

    def log(self) -> str:
        assert self._client
        log: str | None = getattr(self._client.transport, "stderr", None)
        return super().log() if log is None else log

    def _show(self, update: acp.SessionUpdate) -> None:
        view = self.view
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
                self._show_tool(self._track(update))
            case acp.Plan(entries):
                lines = [f"{_PLAN_MARKS.get(e.status, '[ ]')} {e.content}" for e in entries]
                if lines and (plan := "\n".join(["Plan", *lines])) != self._plan:
                    self._plan = plan
                    view.note(plan)
            case acp.Notice(severity, title, description):
                text = f"{title}: {description}" if description else title
                view.note(text, _LEVELS.get(severity, "info"))

    def _show_tool(self, tool: Tool) -> None:
        if self._ended.get(tool.key) != tool:  # Some agents report one end twice.
            self.view.tool(tool)
        if tool.over:
            self._ended[tool.key] = tool
        else:
            self._ended.pop(tool.key, None)

    def _track(self, news: acp.ToolCall | acp.ToolCallPatch) -> Tool:
        key = news.tool_call_id
        known = self._calls.pop(key, None) or acp.ToolCall(key, key)
        self._calls[key] = call = news if isinstance(news, acp.ToolCall) else known.patched(news)
        if len(self._calls) > _MAX_REMEMBERED:
            oldest = next(iter(self._calls))
            del self._calls[oldest]
            self._ended.pop(oldest, None)
        state = _STATES.get(call.status, "running")
        tool = Tool(key, call.title, state)
        if state == "failed" and key in self._ended and self._ended[key].state == "rejected":
            return self._ended[key]
        return _detailed(tool, call) if tool.over else tool

    def _ask(self, turn: PromptStream[Any], request: acp.RequestPermissionRequest) -> None:
        tool = self._track(request.tool_call)
        call = self._calls[tool.key]
        self._show_tool(tool := attrs.evolve(tool, state="running"))

        def answer(index: int | None) -> None:
            if index is None:
                turn.answer(request, request.cancel())
                return
            if request.options[index].kind.startswith("reject"):
                self._show_tool(Tool(tool.key, tool.title, "rejected"))  # The agent may not say.
            turn.answer(request, request.select(request.options[index].option_id))

        if self.stopping.is_set() or not request.options:
            answer(None)
            return
        shown = _detailed(attrs.evolve(tool, state="waiting"), call)
        if not shown.diffs:
            shown = attrs.evolve(shown, arguments=spelled(call.raw_input))
        options = [approval(option.kind, option.name) for option in request.options]
        self.view.ask(Question("Allow this call?", options, answer, shown))


def _option(value: str, name: str, description: str | None) -> Option:
    return Option(name, detail=description or "", alias=value)


def _selector(
    options: list[Option], values: list[Any], current: Any, setter: Callable[[Any], None]
) -> Selector:
    index = values.index(current) if current in values else None
    return Selector(options, index, lambda chosen: setter(values[chosen]))


def _detailed(tool: Tool, call: acp.ToolCall) -> Tool:
    diffs = tuple((each.path, _diff(each)) for each in call.content if isinstance(each, acp.Diff))
    texts = [_described(each.content) for each in call.content if isinstance(each, acp.ToolContent)]
    output = "\n".join(texts) if texts or diffs else spelled(call.raw_output)
    return attrs.evolve(tool, diffs=diffs, output=output)


def _diff(change: acp.Diff) -> str:
    old, new = (
        text.removesuffix("\n").split("\n") if text else []
        for text in (change.old_text, change.new_text)
    )
    # What both ends share is left out first, so that a small edit of a huge file is quick.
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    start, end = max(start - 3, 0), max(end - 3, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if min(len(old), len(new)) > _MAX_COMPARED:
        return "\n".join([*(f"-{line}" for line in old), *(f"+{line}" for line in new)])
    lines = list(difflib.unified_diff(old, new, lineterm=""))[2:]
    shift = partial(re.sub, r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start))
    return "\n".join(shift(line) if line.startswith("@@") else line for line in lines)


def _shared(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((n for n, (one, other) in pairs if one != other), min(len(old), len(new)))


def _described(content: acp.ContentBlock) -> str:
    match content:
        case acp.TextContent(text) | acp.EmbeddedResource(acp.TextResourceContents(text=text)):
            return text
        case acp.ResourceLink(uri, name):
            return f"{name}: {uri}"
        case acp.EmbeddedResource(resource):
            return f"[{resource.uri}]"
    return f"[{content.to_json().get('type')}, not shown]"

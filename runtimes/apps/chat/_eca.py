"""The chat's backend for an ECA server."""

from __future__ import annotations

import os
import re
import threading
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

import attrs

from sansio import eca

from ...blocking.eca import Client
from ._backend import Backend, Selector, spelled, tokens
from ._files import existing
from ._view import Option, Question, Tool, ToolState, View, approval

_QUERY_SECONDS = 3
_MAX_REMEMBERED = 1024
_LINES = re.compile(r"(.+):([1-9]\d{0,8})(?:-([1-9]\d{0,8}))?")
_TODOS = {"in-progress": "in_progress", "done": "completed"}
_READERS = ("read_file", "directory_tree", "grep")


class ECABackend(Backend):
    """`choices` may name a model and an agent. With `latest`, it goes on with the last chat."""

    def __init__(
        self, view: View, root: str, choices: dict[str, str], *, latest: bool, **options: Any
    ) -> None:
        super().__init__(view, os.path.abspath(root))
        self.name = "ECA"
        self._client = Client(
            on_update=self._on_update,
            handlers={"chat/askQuestion": self._ask},
            capabilities={"chatCapabilities": {"askQuestion": True}},
            **options,
        )
        self._choices, self._latest = choices, latest
        self._offered: dict[str, eca.ChatContext] = {}
        self._tools: dict[str, Tool] = {}
        self._lock = threading.Lock()
        # Content that follows the running turn is kept here, until all of the turn has been shown.
        self._later: deque[eca.ContentReceived] | None = None
        self._is_command = self._echo_due = False
        self._complaint = ""

    def start(self) -> None:
        again = self._client.pid is not None
        self._client.open()
        self.waiting = self.wants_secret = False
        if again:
            self.view.note("The server has restarted.", "good")
            return
        self._client.select(**self._choices)
        self.view.note((self._client.state.welcome_message or "Connected to ECA").strip())
        if self._latest:
            self._continue()

    def _continue(self) -> None:
        match self._client.call("chat/list", {"limit": 1, "sortBy": "updatedAt"}, timeout=30):
            case {"chats": [{"id": str(chat_id)}, *_]}:
                self._client.chat_id = chat_id
                self._client.call("chat/open", {"chatId": chat_id}, timeout=30)  # It replays it.
                self.view.end_turn()
            case _:
                self.view.note("There is no earlier chat in this workspace.", "warning")

    def _ask(self, params: Any, context: Any) -> dict[str, Any]:
        given = params.get("options") or ()
        options = [Option(each["label"], detail=each.get("description") or "") for each in given]
        answer = self.view.wait(
            params["question"],
            options,
            free=bool(params.get("allowFreeform")) or not options,
            gone=lambda: context.cancelled or self.stopping.is_set(),
        )
        answer = options[answer].label if isinstance(answer, int) else answer
        self.view.note(f"{params['question']} {answer or '(no answer)'}")
        return {"answer": answer or None, "cancelled": not answer}

    def close(self) -> None:
        self._client.close()

    @property
    def alive(self) -> bool:
        return not self._client.closed

    def prompt(self, text: str, contexts: Sequence[Any]) -> bool:
        self.poll()
        self._is_command, self._echo_due = text.startswith("/"), True
        self._complaint = ""
        if not (self._is_command or self.wants_secret):
            text, more = eca.verbatim(text)  # The chat has taken out the mentions that were meant.
            contexts = [*contexts, *more]
        with self._lock:
            self._later = deque(maxlen=64 * _MAX_REMEMBERED)
        try:
            with self._client.stream(text, contexts=contexts) as turn:
                if self.stopping.is_set():
                    self.stop()
                for update in turn:
                    self._show(update)
        finally:
            self.view.end_turn()
            self._tools.clear()
            self._is_command, self.wants_secret = False, self._client.chat.logging_in
        result = turn.result
        if result.status == "cancelled":
            self.view.note("■ Stopped", "warning")
        elif result.status == "failed":
            shown = self._complaint and self._complaint in result.reason
            self.view.note("■ Failed" if shown else f"■ Failed: {result.reason}", "error")
        return result.status != "failed"

    def poll(self) -> None:
        with self._lock:
            later, self._later = self._later or (), None
            for update in later:
                self._show(update)
        chat = self._client.chat  # Between turns, it runs when a hook sends a follow-up.
        self.waiting, self.wants_secret = chat.running and self.alive, chat.logging_in

    def stop(self) -> None:
        self._client.cancel()
        self.view.withdraw()

    def renew(self) -> None:
        self._client.new_chat()
        self.poll()

    def status(self) -> list[str]:
        if not (usage := self._client.chat.usage):
            return []
        cost = f"${usage.session_cost}" if usage.session_cost else ""
        return [tokens(usage.session_tokens, usage.limit.context if usage.limit else 0), cost]

    def selectors(self) -> dict[str, Selector]:
        client, now = self._client, self._client.chat.selection
        models = [Option(name, alias=name) for name in client.state.models]
        agents = [Option(name, alias=name) for name in client.state.agents]
        found = {
            "model": Selector(models, now.model, lambda name: client.select(model=name)),
            "mode": Selector(agents, now.agent, lambda name: client.select(agent=name)),
        }
        return {name: selector for name, selector in found.items() if selector.options}

    def commands(self) -> dict[str, str]:
        request = eca.QueryCommands(chat_id=self._client.chat_id)
        return {
            each.name: " ".join([*(f"<{a.name}>" for a in each.arguments), each.description])
            for each in self._client.call(request, timeout=_QUERY_SECONDS).commands
        }

    def contexts(self, query: str) -> list[tuple[str, str]]:
        if not self.alive:
            return super().contexts(query)
        request = eca.QueryContext(query, chat_id=self._client.chat_id)
        found = self._client.call(request, timeout=_QUERY_SECONDS).contexts[:_MAX_REMEMBERED]
        named = {name: context for context in found if (name := self._name(context))}
        self._offered = dict([*self._offered.items(), *named.items()][-4 * _MAX_REMEMBERED :])
        return [(name, str(context.to_json().get("type"))) for name, context in named.items()]

    def _name(self, context: eca.ChatContext) -> str:
        match context:
            case eca.FileContext(path) | eca.DirectoryContext(path):
                name = path.removeprefix(os.path.join(self.root, ""))
                return name + "/" * isinstance(context, eca.DirectoryContext)
            case eca.WebContext(url) | eca.McpResourceContext(uri=url):
                return url
            case eca.RepoMapContext():
                return "repoMap"
        return ""  # Such as the cursor, which only an editor has.

    def context(self, mention: str) -> eca.ChatContext | None:
        if offered := self._offered.get(mention):
            return offered
        if path := existing(self.root, mention):
            return (eca.DirectoryContext if path.is_dir() else eca.FileContext)(str(path))
        if (match := _LINES.fullmatch(mention)) and (path := existing(self.root, match[1])):
            start, end = sorted((int(match[2]), int(match[3] or match[2])))
            return eca.FileContext(str(path), eca.LinesRange(start, end))
        if mention.startswith(("http://", "https://")):
            return eca.WebContext(mention)
        return eca.RepoMapContext() if mention == "repoMap" else None

    def servers(self) -> list[tuple[str, ...]]:
        return [
            (each.name, each.type, each.status, ", ".join(tool.name for tool in each.tools))
            for each in self._client.state.servers.values()
        ]

    def log(self) -> str:
        return self._client.stderr

    def _on_update(self, update: eca.Update) -> None:
        match update:
            case eca.ShowMessage(message, kind):
                self.view.aside(message, kind)
            case eca.ToolServerUpdated(status="failed" | "requires-auth"):
                self.view.aside(f"MCP server {update.name}: {update.status}", "warning")
            case eca.ContentReceived():
                with self._lock:
                    if self._later is not None:
                        self._later.append(update)
                    else:
                        self._show(update)

    def _show(self, update: eca.ContentReceived) -> None:
        view = self.view
        match content := update.content:
            case eca.ToolCallContent():
                self._tool(update, content)
            case _ if update.parent_chat_id:
                view.activity = "A subagent is working"
            case eca.TextContent(text) if update.role == "assistant":
                view.text(text)
            case eca.TextContent(text) if update.role == "user":
                if not self._echo_due:  # The server replays a chat that it resumes.
                    view.end_text()
                    view.echo(text.strip())
                self._echo_due = False
            case eca.TextContent(text) if self._is_command:
                view.page(text)
            case eca.TextContent(text) if text.strip() and not self.stopping.is_set():
                self._complaint = text.strip()[-1000:]
                view.note(text.strip(), "warning")
            case eca.ReasonStarted():
                view.thought("")
            case eca.ReasonText(text=text):
                view.thought(text)
            case eca.ReasonFinished() | eca.ProgressContent("finished"):
                view.end_text()
            case eca.ProgressContent(text=text):
                view.activity = text or ""
            case eca.HookActionFinished():
                state: ToolState = "failed" if content.status else "done"
                output = "\n".join(filter(None, (content.output, content.error)))
                view.tool(Tool(f"hook {content.id}", f"Hook {content.name}", state, output=output))
            case eca.URLContent(title, url):
                view.note(f"{title}: {url}" if title else url)
            case eca.ImageContent(media_type):
                view.note(f"[an image, {media_type}]")
            case eca.FlagContent(text):
                view.note(f"⚑ {text}")

    def _tool(self, update: eca.ContentReceived, content: eca.ToolCallContent) -> None:
        if not content.id:
            return
        key = f"{update.chat_id} {content.id}"
        tool = self._tools.pop(key, None) or Tool(key, content.name or "tool", "running")
        tool = attrs.evolve(tool, title=content.summary or tool.title, state="running")
        if isinstance(details := content.details, eca.FileChangeDetails):
            tool = attrs.evolve(tool, diffs=((details.path, details.diff),))
        if isinstance(content, eca.ToolCalled):
            texts = [each.text for each in content.outputs if isinstance(each, eca.TextContent)]
            state: ToolState = "failed" if content.error else "done"
            tail = content.name not in _READERS
            tool = attrs.evolve(tool, state=state, output="\n".join(texts), tail=tail)
        elif isinstance(content, eca.ToolCallRejected):
            tool = attrs.evolve(tool, state="rejected")
        if not tool.over and len(self._tools) < _MAX_REMEMBERED:
            self._tools[key] = tool
        self.view.tool(tool)
        if isinstance(details, eca.TaskDetails) and not update.parent_chat_id:
            self.view.todos([(_TODOS.get(t.status, "pending"), t.subject) for t in details.tasks])
        if isinstance(content, eca.ToolCallRun) and content.manual_approval:
            arguments = "" if tool.diffs else spelled(content.arguments)
            tool = attrs.evolve(tool, state="waiting", arguments=arguments)
            options = [approval(kind) for kind in ("allow_once", "allow_always", "reject_once")]
            title = f"Allow {content.name or 'this call'}?"
            self.view.ask(Question(title, options, partial(self._decide, update), tool))

    def _decide(self, update: eca.ContentReceived, index: int | None) -> None:
        if index in (0, 1):
            self._client.approve(update, always=index == 1)
        elif index is not None:
            self._client.reject(update)

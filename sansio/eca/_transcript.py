"""One chat as an editor draws it: a list of entries, which its content adds to or changes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import attrs

from ..jsonrpc import Notification, Unknown
from ._content import (
    Content,
    Details,
    FlagContent,
    HookActionFinished,
    HookActionStarted,
    ImageContent,
    MetadataContent,
    ProgressContent,
    ReasonFinished,
    ReasonStarted,
    ReasonText,
    Task,
    TaskDetails,
    TextContent,
    ToolCallContent,
    ToolCalled,
    ToolCallPrepare,
    ToolCallRejected,
    ToolCallRun,
    URLContent,
    UsageContent,
)
from ._requests import ChatContext, DirectoryContext, FileContext, Prompt, RepoMapContext

ToolCallStatus: TypeAlias = Literal[
    "preparing", "waiting", "approved", "running", "done", "failed", "rejected", "interrupted"
]
_OPEN = ("preparing", "waiting", "approved", "running")
_OVERHEAD = 64  # What a chunk or an entry counts for, beside its characters.
_MAX_ATTACHED = 256


@attrs.define(eq=False)
class _Entry:
    # Joined when read: appending to one string would take quadratic time.
    _parts: list[str] = attrs.field(factory=list, init=False, repr=False)
    _size: int = attrs.field(default=0, init=False, repr=False)
    _key: tuple[type, str] | None = attrs.field(default=None, init=False, repr=False)


@attrs.define(eq=False)
class Message(_Entry):
    """A run of text from one `role`."""

    role: str
    content_id: str | None = None

    @property
    def text(self) -> str:
        text = "".join(self._parts)
        return text.removesuffix("\n") if self.role == "user" else text  # The server adds one.


@attrs.define(eq=False)
class Reasoning(_Entry):
    """A piece of the model's reasoning, in a transcript."""

    id: str
    finished: bool = False
    total_time_ms: float | None = None

    @property
    def text(self) -> str:
        return "".join(self._parts)


@attrs.define(eq=False)
class ToolCall(_Entry):
    """A call in the status "waiting" needs approval. "interrupted" means its turn ended first."""

    chat_id: str
    id: str
    name: str = ""
    server: str = ""
    origin: str = "unknown"
    status: ToolCallStatus = "preparing"
    summary: str | None = None
    details: Details | None = None
    arguments: Any = None
    output: str = ""
    reason: str | None = None
    total_time_ms: float | None = None
    _question: ToolCallRun | None = attrs.field(default=None, init=False, repr=False)
    _decision: Notification | None = attrs.field(default=None, init=False, repr=False)

    @property
    def arguments_text(self) -> str:
        """The arguments as far as the model has written them."""
        return "".join(self._parts)


@attrs.define(eq=False)
class Hook(_Entry):
    """A hook's action. `status` is its exit status."""

    id: str
    name: str = ""
    finished: bool = False
    status: int | None = None
    output: str | None = None
    error: str | None = None


@attrs.define(eq=False)
class Attachment(_Entry):
    """A link, an image, a flag, or content of a type that is not known."""

    role: str
    content: URLContent | ImageContent | FlagContent | Unknown


Entry: TypeAlias = Message | Reasoning | ToolCall | Hook | Attachment
E = TypeVar("E", bound=Entry)


@attrs.frozen(kw_only=True)
class Selection:
    """What a prompt uses. None leaves the choice to the server."""

    model: str | None = None
    agent: str | None = None
    variant: str | None = None
    trust: bool | None = None
    # Who chose the model: the "user", the "server", or the server for an "earlier agent".
    _chooser: str = attrs.field(default="server", eq=False, repr=False)


class Chat:
    """One conversation, as far as the client has seen it.

    `transcript` has its entries, and `dropped` counts those that left its start to keep it in
    bounds. While `logging_in`, the next prompt answers a step of a login, and may be a key.
    """

    def __init__(self, id: str, selection: Selection, max_size: int) -> None:
        self.id = id
        self.parent_id: str | None = None
        self.title: str | None = None
        self.selection = selection
        self.transcript: list[Entry] = []
        self.dropped = 0
        self.running = False
        self.logging_in = False
        self.progress: str | None = None
        self.usage: UsageContent | None = None
        self.tasks: tuple[Task, ...] = ()
        self._max_size = max_size
        self._size = 0
        self._message: Message | None = None  # The one that text would be added to.
        self._by_id: dict[tuple[type, str], Any] = {}
        self._waiting: tuple[ToolCall, ...] = ()
        self._asked: ToolCall | None = None  # The last call to ask, until the server waits for it.
        self._attached: Sequence[ChatContext] = []
        self._given_up = False  # Whether the last turn was ended without its "finished".

    def __repr__(self) -> str:
        return f"<Chat {self.id!r}, {len(self.transcript)} entries>"

    def tool_call(self, id: str) -> ToolCall | None:
        """The latest call with this id."""
        return self._by_id.get((ToolCall, id))

    def _complete(self, prompt: Prompt) -> Prompt:
        """Add the selection, and the files of earlier turns, which the server does not keep."""
        chosen, model, variant = self.selection, prompt.model, prompt.variant
        agent = prompt.agent or chosen.agent
        # An agent may have a model of its own, which naming the server's default would override.
        fits = chosen._chooser == "user" or (chosen._chooser == "server" and agent == chosen.agent)
        if model == chosen.model or (model is None and fits):
            model, variant = chosen.model, variant or chosen.variant
        earlier = [each for each in self._attached if each not in prompt.contexts]
        contexts = [*earlier, *prompt.contexts]
        return attrs.evolve(prompt, model=model, agent=agent, variant=variant, contexts=contexts)

    def _remember(self, contexts: Sequence[ChatContext]) -> None:
        kinds = FileContext | DirectoryContext | RepoMapContext
        self._attached = [each for each in contexts if isinstance(each, kinds)][-_MAX_ATTACHED:]

    def _apply(self, role: str, content: Content) -> Entry | None:
        entry: Entry
        match content:
            case TextContent():
                return self._append(self._message_for(role, content), content.text)
            case ReasonText():
                return self._append(self._reasoning(content.id), content.text)
            case ReasonStarted():
                entry = self._add(Reasoning(content.id), content.id)
            case ReasonFinished():
                entry = self._reasoning(content.id)
                entry.finished, entry.total_time_ms = True, content.total_time_ms
            case ToolCallContent():
                return self._tool_call(content)
            case HookActionStarted():
                entry = self._add(Hook(content.id, content.name), content.id)
            case HookActionFinished():
                entry = self._by_id.get((Hook, content.id)) or self._add(
                    Hook(content.id, content.name), content.id
                )
                entry.finished, entry.status = True, content.status
                entry.output, entry.error = content.output, content.error
            case ProgressContent(state="finished"):
                self._finish()
                return None
            case ProgressContent():
                self.running, self.progress = True, content.text
                return None
            case UsageContent():
                self.usage = content
                return None
            case MetadataContent():
                self.title = content.title or self.title
                return None
            case _:
                entry = self._add(Attachment(role, content))
        return self._grow(entry, len(str(content.to_json())))

    def _message_for(self, role: str, content: TextContent) -> Message:
        message = self._message
        if (
            message is None
            or message.role != role
            or content.content_id not in (None, message.content_id)
        ):
            self._add(message := Message(role, content.content_id))
            self._message = message
        return message

    def _reasoning(self, id: str) -> Reasoning:
        return self._by_id.get((Reasoning, id)) or self._add(Reasoning(id), id)

    def _tool_call(self, content: ToolCallContent) -> ToolCall | None:
        if isinstance(content.details, TaskDetails):
            self.tasks = content.details.tasks
        if not content.id:
            return None
        call = self.tool_call(content.id)
        starts = isinstance(content, ToolCallPrepare | ToolCallRun)
        if call is None or (starts and call.status not in _OPEN):  # Some models reuse ids.
            call = self._add(ToolCall(self.id, content.id), content.id)
        call.name, call.server = content.name or call.name, content.server or call.server
        call.origin = call.origin if content.origin == "unknown" else content.origin
        call.summary = content.summary or call.summary
        call.details = content.details or call.details
        if isinstance(content, ToolCallPrepare):
            return self._append(call, content.arguments_text)
        if (arguments := getattr(content, "arguments", None)) is not None:
            call.arguments = arguments
        status: ToolCallStatus = "running"
        if isinstance(content, ToolCallRun):
            status = "waiting" if content.manual_approval else "approved"
            call._question, call._decision, self._asked = content, None, call
        elif isinstance(content, ToolCalled):
            status = "failed" if content.error else "done"
            call.output = "\n".join(o.text for o in content.outputs if isinstance(o, TextContent))
            call.total_time_ms = content.total_time_ms
        elif isinstance(content, ToolCallRejected):
            status, call.reason = "rejected", content.reason
        self._set_status(call, status)
        return self._grow(call, len(str(content.to_json())))

    def _set_status(self, call: ToolCall, status: ToolCallStatus) -> None:
        call.status = status
        others = tuple(other for other in self._waiting if other is not call)
        self._waiting = (*others, call) if status == "waiting" else others

    def _finish(self) -> None:
        self.running, self.progress, self._message, self._waiting = False, None, None, ()
        for entry in self._by_id.values():
            if isinstance(entry, ToolCall):
                entry.status = "interrupted" if entry.status in _OPEN else entry.status
            else:
                entry.finished = True

    def _clear(self) -> None:
        self.transcript, self._by_id, self._size, self.dropped = [], {}, 0, 0
        self._message, self._waiting, self.usage, self.tasks = None, (), None, ()
        self._attached = []

    def _add(self, entry: E, id: str | None = None) -> E:
        if id is not None:
            entry._key = key = (type(entry), id)
            self._by_id[key] = entry
        self._message = None
        self.transcript.append(entry)
        return entry

    def _append(self, entry: E, text: str) -> E:
        entry._parts.append(text)
        return self._grow(entry, len(text))

    def _grow(self, entry: E, size: int) -> E:
        entry._size += size + _OVERHEAD
        self._size += size + _OVERHEAD
        if self._size > self._max_size:
            self._trim()
        return entry

    def _trim(self) -> None:
        """Drop the oldest quarter, but no call that still has to be answered."""
        kept = []
        for entry in self.transcript:
            if self._size <= self._max_size * 3 // 4 or entry in self._waiting:
                kept.append(entry)
                continue
            self._size -= entry._size
            self.dropped += 1
            if entry is self._message:
                self._message = None
            if entry._key and self._by_id.get(entry._key) is entry:
                del self._by_id[entry._key]
        self.transcript = kept

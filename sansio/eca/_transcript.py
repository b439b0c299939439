"""One chat as an editor draws it: a list of entries, which its content adds to or changes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import attrs

from .. import eca
from ..jsonrpc import Notification, Unknown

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


@attrs.define(eq=False)
class Message(_Entry):
    """An entry of a transcript that holds one unbroken run of text.

    `role` is "user", "assistant" or "system". A user's message has a `content_id`, by which
    `chat/rollback` and `chat/fork` name it.
    """

    role: str
    content_id: str | None = None

    @property
    def text(self) -> str:
        """The message in Markdown, as far as it has come. It grows while the turn runs."""
        text = "".join(self._parts)
        return text.removesuffix("\n") if self.role == "user" else text  # The server adds one.


@attrs.define(eq=False)
class Reasoning(_Entry):
    """An entry of a transcript that holds a piece of the model's reasoning.

    Its `text` grows until it is `finished`, and `total_time_ms` then says how long it took.
    """

    id: str
    finished: bool = False
    total_time_ms: float | None = None

    @property
    def text(self) -> str:
        """The reasoning as far as it has come. It grows until the entry is `finished`."""
        return "".join(self._parts)


@attrs.define(eq=False)
class ToolCall(_Entry):
    """An entry of a transcript that holds a tool call, and changes as the call goes on.

    `status` begins as "preparing", while the model writes the arguments. It is "waiting" if you
    have to approve or reject the call, then "approved" and "running". It ends as "done", "failed"
    or "rejected", or as "interrupted" if the turn ended first.

    `summary` is a title to show, and `details` has more, such as the diff of a change to a file.
    `output` is what the tool returned, and `reason` says why the call was rejected.
    """

    chat_id: str
    id: str
    name: str = ""
    server: str = ""
    origin: str = "unknown"
    status: ToolCallStatus = "preparing"
    summary: str | None = None
    details: eca.Details | None = None
    arguments: Any = None
    output: str = ""
    reason: str | None = None
    total_time_ms: float | None = None
    _question: eca.ToolCallRun | None = attrs.field(default=None, init=False, repr=False)
    _decision: Notification | None = attrs.field(default=None, init=False, repr=False)

    @property
    def arguments_text(self) -> str:
        """The JSON of the arguments as far as the model has written it. See also `arguments`."""
        return "".join(self._parts)


@attrs.define(eq=False)
class Hook(_Entry):
    """An entry of a transcript for one run of a hook, a command in the user's configuration.

    Once it is `finished`, `status` is its exit status, and `output` and `error` are what it
    printed.
    """

    id: str
    name: str = ""
    finished: bool = False
    status: int | None = None
    output: str | None = None
    error: str | None = None


@attrs.define(eq=False)
class Attachment(_Entry):
    """An entry of a transcript for a link, an image, a flag, or content of an unknown type."""

    role: str
    content: eca.URLContent | eca.ImageContent | eca.FlagContent | Unknown


Entry: TypeAlias = Message | Reasoning | ToolCall | Hook | Attachment
E = TypeVar("E", bound=Entry)


@attrs.frozen(kw_only=True)
class Selection:
    """The model, agent and variant that prompts use unless they name others.

    None leaves a choice to the server. `trust` says whether the server runs tools without asking.
    To change a selection, call the client's `select`.
    """

    model: str | None = None
    agent: str | None = None
    variant: str | None = None
    trust: bool | None = None
    # Who chose the model: the "user", the "server", or the server for an "earlier agent".
    _chooser: str = attrs.field(default="server", eq=False, repr=False)


class Chat:
    """One conversation, as far as the client has seen it. You get it from `State.chats`.

    Attributes:
        id: The id by which prompts and updates name the chat.
        parent_id: For a subagent's chat, the id of the chat that started it.
        title: The title that the server has given it, if any.
        selection: The model, agent and variant that its prompts use.
        transcript: Its entries in order: messages, reasoning, tool calls, hooks and attachments.
        dropped: How many entries have left the start of the transcript, to keep it within its
            limit.
        running: Whether a turn is under way.
        logging_in: Whether the next prompt answers a step of a login. It may be a key, so hide what
            the user types.
        progress: What the server says that it is doing, while the chat runs.
        usage: The latest count of tokens and cost, if there has been one.
        tasks: The agent's to-do list.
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
        self.usage: eca.UsageContent | None = None
        self.tasks: tuple[eca.Task, ...] = ()
        self._max_size = max_size
        self._size = 0
        self._message: Message | None = None  # The one that text would be added to.
        self._by_id: dict[tuple[type, str], Any] = {}
        self._waiting: tuple[ToolCall, ...] = ()
        self._asked: ToolCall | None = None  # The last call to ask, until the server waits for it.
        self._attached: Sequence[eca.ChatContext] = []
        self._given_up = False  # Whether the last turn was ended without its "finished".

    def __repr__(self) -> str:
        return f"<Chat {self.id!r}, {len(self.transcript)} entries>"

    def tool_call(self, id: str) -> ToolCall | None:
        """Return the tool call with this id, or None.

        If a model has used an id twice, you get the later call.
        """
        return self._by_id.get((ToolCall, id))

    def _complete(self, prompt: eca.Prompt) -> eca.Prompt:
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

    def _remember(self, contexts: Sequence[eca.ChatContext]) -> None:
        kinds = eca.FileContext | eca.DirectoryContext | eca.RepoMapContext
        self._attached = [each for each in contexts if isinstance(each, kinds)][-_MAX_ATTACHED:]

    def _apply(self, role: str, content: eca.Content) -> Entry | None:
        entry: Entry
        match content:
            case eca.TextContent():
                return self._append(self._message_for(role, content), content.text)
            case eca.ReasonText():
                return self._append(self._known(Reasoning, content.id), content.text)
            case eca.ReasonStarted():
                entry = self._add(Reasoning(content.id))
            case eca.ReasonFinished():
                entry = self._known(Reasoning, content.id)
                entry.finished, entry.total_time_ms = True, content.total_time_ms
            case eca.ToolCallContent():
                return self._tool_call(content)
            case eca.HookActionStarted():
                entry = self._add(Hook(content.id, content.name))
            case eca.HookActionFinished():
                entry = self._known(Hook, content.id, content.name)
                entry.finished, entry.status = True, content.status
                entry.output, entry.error = content.output, content.error
            case eca.ProgressContent(state="finished"):
                self._finish()
                return None
            case eca.ProgressContent():
                self.running, self.progress = True, content.text
                return None
            case eca.UsageContent():
                self.usage = content
                return None
            case eca.MetadataContent():
                self.title = content.title or self.title
                return None
            case _:
                entry = self._add(Attachment(role, content))
        return self._grow(entry, len(str(content.to_json())))

    def _message_for(self, role: str, content: eca.TextContent) -> Message:
        message = self._message
        if (
            message is None
            or message.role != role
            or content.content_id not in (None, message.content_id)
        ):
            self._add(message := Message(role, content.content_id))
            self._message = message
        return message

    def _known(self, kind: type[E], id: str, *more: Any) -> E:
        """The entry with this id, which is added now if its start never came."""
        return self._by_id.get((kind, id)) or self._add(kind(id, *more))

    def _tool_call(self, content: eca.ToolCallContent) -> ToolCall | None:
        if isinstance(content.details, eca.TaskDetails):
            self.tasks = content.details.tasks
        if not content.id:
            return None
        call = self.tool_call(content.id)
        starts = isinstance(content, eca.ToolCallPrepare | eca.ToolCallRun)
        if call is None or (starts and call.status not in _OPEN):  # Some models reuse ids.
            call = self._add(ToolCall(self.id, content.id))
        call.name, call.server = content.name or call.name, content.server or call.server
        call.origin = call.origin if content.origin == "unknown" else content.origin
        call.summary = content.summary or call.summary
        call.details = content.details or call.details
        if isinstance(content, eca.ToolCallPrepare):
            return self._append(call, content.arguments_text)
        if (arguments := getattr(content, "arguments", None)) is not None:
            call.arguments = arguments
        status: ToolCallStatus = "running"
        if isinstance(content, eca.ToolCallRun):
            status = "waiting" if content.manual_approval else "approved"
            call._question, call._decision, self._asked = content, None, call
        elif isinstance(content, eca.ToolCalled):
            status = "failed" if content.error else "done"
            call.output = "\n".join(
                o.text for o in content.outputs if isinstance(o, eca.TextContent)
            )
            call.total_time_ms = content.total_time_ms
        elif isinstance(content, eca.ToolCallRejected):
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

    def _add(self, entry: E) -> E:
        if isinstance(entry, Reasoning | ToolCall | Hook):
            self._by_id[type(entry), entry.id] = entry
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
            if self._by_id.get(key := (type(entry), getattr(entry, "id", ""))) is entry:
                del self._by_id[key]
        self.transcript = kept

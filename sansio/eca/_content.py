"""What `chat/contentReceived` carries.

ECA has no schema, and its server strays from its document. So enumerations are plain strings,
and a field that only decorates is `Lax`: a fault in it must not cost the message, which may be
the end of a turn or a call that waits for approval.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias, TypeVar

import attrs

from ..jsonrpc import Model, Unknown, Wire

T = TypeVar("T")
Lax: TypeAlias = Annotated[T, Wire(default_on_error=True)]
LaxItems: TypeAlias = Annotated[T, Wire(default_on_error=True, skip_invalid_items=True)]


@attrs.frozen
class TextContent(Model):
    """A chunk of Markdown from the user, the assistant or the server itself.

    The role of its `ContentReceived` says which, and chunks of one role add up to a message. A
    user's message has a `content_id`, by which `chat/rollback` and `chat/fork` name it.
    """

    TAG = ("type", "text")
    text: str
    content_id: Lax[str | None] = None


@attrs.frozen
class URLContent(Model):
    """A link that the server wants shown in the chat, with the `title` to show for it."""

    TAG = ("type", "url")
    title: Lax[str] = ""
    url: str = ""


@attrs.frozen
class ImageContent(Model):
    """An image that the server wants shown in the chat.

    `media_type` is a type such as "image/png", and `base64` holds the image's bytes.
    """

    TAG = ("type", "image")
    media_type: str
    base64: str = attrs.field(repr=False)


@attrs.frozen
class ProgressContent(Model):
    """Tells what a chat is doing, for a spinner.

    The server sends the state "running" any number of times, each with a `text` such as "Waiting
    model". It sends "finished" once the turn is over, however it went.
    """

    TAG = ("type", "progress")
    state: str
    text: Lax[str | None] = None


@attrs.frozen(kw_only=True)
class TokenLimit(Model):
    """The most tokens that a chat's model can take as its context, and can give as its output."""

    context: int | None = None
    output: int | None = None


@attrs.frozen(kw_only=True)
class UsageContent(Model):
    """What a chat has used so far. The server sends it after each call of the model.

    Each one replaces the last. `session_tokens` counts the tokens of the model's latest call, so it
    can fall. The costs are decimal numbers in strings, with no currency, and are None for a model
    that has no price.
    """

    TAG = ("type", "usage")
    session_tokens: int = 0
    last_message_cost: Lax[str | None] = None
    session_cost: Lax[str | None] = None
    limit: Lax[TokenLimit | None] = None
    auto_compact_percentage: Lax[float | None] = None
    context_breakdown: Lax[Mapping[str, Any] | None] = None


@attrs.frozen
class ReasonStarted(Model):
    """Begins a piece of the model's reasoning.

    Its text follows as `ReasonText` with the same `id`, and `ReasonFinished` ends it.
    """

    TAG = ("type", "reasonStarted")
    id: str


@attrs.frozen
class ReasonText(Model):
    """The next chunk of the piece of reasoning that `ReasonStarted` began with this `id`."""

    TAG = ("type", "reasonText")
    id: str
    text: str = ""


@attrs.frozen
class ReasonFinished(Model):
    """Ends the piece of reasoning that has this `id`, and says how many milliseconds it took."""

    TAG = ("type", "reasonFinished")
    id: str
    total_time_ms: Lax[float | None] = None


@attrs.frozen(kw_only=True)
class HookActionStarted(Model):
    """Says that a hook, which is a command in the user's configuration, has begun to run.

    A `HookActionFinished` with the same `id` follows.
    """

    TAG = ("type", "hookActionStarted")
    id: str
    name: Lax[str] = ""
    action_type: Lax[str] = "shell"


@attrs.frozen(kw_only=True)
class HookActionFinished(Model):
    """Says that a hook has ended.

    `status` is its exit status, and `output` and `error` are what it printed. If a tool call set it
    off, `tool_call_id` names that call.
    """

    TAG = ("type", "hookActionFinished")
    id: str
    name: Lax[str] = ""
    action_type: Lax[str] = "shell"
    status: Lax[int | None] = None
    output: Lax[str | None] = None
    error: Lax[str | None] = None
    tool_call_id: Lax[str | None] = None


@attrs.frozen(kw_only=True)
class FileChangeDetails(Model):
    """The details of a tool call that changes a file.

    `diff` is a unified diff. It comes before the call is approved, so you can show it to the user
    who decides.
    """

    TAG = ("type", "fileChange")
    path: str
    diff: str = ""
    lines_added: int = 0
    lines_removed: int = 0


@attrs.frozen(kw_only=True)
class JSONOutputsDetails(Model):
    """The details of a tool call whose outputs are JSON. Each of `jsons` is one text to show."""

    TAG = ("type", "jsonOutputs")
    jsons: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class SubagentDetails(Model):
    """The details of a tool call that has started a subagent.

    The subagent's content comes under `subagent_chat_id`. It is at `step`, of at most `max_steps`.
    """

    TAG = ("type", "subagent")
    subagent_chat_id: str | None = None
    model: str | None = None
    variant: str | None = None
    agent_name: str | None = None
    max_steps: int | None = None
    step: int | None = None


@attrs.frozen(kw_only=True)
class ShellCommand(Model):
    """One of the commands in a call of the shell tool.

    If you approve the call with `always`, the server remembers `approval_key`, such as "git
    checkout". `remembered` says that it has done so already. A command without a key always asks.
    """

    command: str
    args: tuple[str, ...] = ()
    approval_key: str | None = None
    remembered: bool | None = None


@attrs.frozen(kw_only=True)
class ShellCommandDetails(Model):
    """The details of a call of the shell tool: the commands that its command line is made of."""

    TAG = ("type", "shellCommand")
    commands: tuple[ShellCommand, ...] = ()
    background: Lax[bool | None] = None


@attrs.frozen(kw_only=True)
class Task(Model):
    """One item of the agent's to-do list.

    `status` is "pending", "in-progress" or "done", and `priority` is "high", "medium" or "low".
    `blocked_by` has the ids of the tasks that must be done first.
    """

    id: int | str
    subject: str = ""
    description: str = ""
    status: str = "pending"
    priority: str = "medium"
    is_blocked: bool = False
    blocked_by: tuple[int | str, ...] | None = None


@attrs.frozen(kw_only=True)
class TaskDetails(Model):
    """The details of a tool call that has changed the agent's to-do list.

    `tasks` is the whole list as it now stands, and `summary` counts them by status. The client
    keeps the latest list in `Chat.tasks`.
    """

    TAG = ("type", "task")
    tasks: tuple[Task, ...] = ()
    in_progress_task_ids: tuple[int | str, ...] = ()
    summary: Mapping[str, int] | None = None
    active_summary: str | None = None


Details: TypeAlias = (
    FileChangeDetails
    | JSONOutputsDetails
    | SubagentDetails
    | ShellCommandDetails
    | TaskDetails
    | Unknown
)


@attrs.frozen(kw_only=True)
class ToolCallContent(Model):
    """The base of the five kinds of content that tell of a tool call.

    A call is prepared and then announced by `ToolCallRun`. After that it is either rejected, or it
    runs and ends in `ToolCalled`. All of its steps have the same `id`, which is empty only for the
    call that clears the to-do list. `summary` is a title to show, and `origin` is "native" for
    ECA's own tools and "mcp" for those of an MCP `server`.
    """

    id: str = ""
    name: Lax[str] = ""
    server: Lax[str] = ""
    origin: Lax[str] = "unknown"
    summary: Lax[str | None] = None
    details: Lax[Details | None] = None


@attrs.frozen(kw_only=True)
class ToolCallPrepare(ToolCallContent):
    """Says that the model is writing the arguments of a tool call.

    It comes many times, and each `arguments_text` is the next fragment of their JSON.
    """

    TAG = ("type", "toolCallPrepare")
    arguments_text: Lax[str] = ""


@attrs.frozen(kw_only=True)
class ToolCallRun(ToolCallContent):
    """Announces a tool call whose `arguments` are complete.

    With `manual_approval`, the call and its turn wait until you pass this update to the client's
    `approve` or `reject`. Without it, the call goes on to run.
    """

    TAG = ("type", "toolCallRun")
    arguments: Any = None
    manual_approval: bool = False


@attrs.frozen(kw_only=True)
class ToolCallRunning(ToolCallContent):
    """Says that a tool call has been approved and has begun to run.

    `ToolCalled` follows at its end.
    """

    TAG = ("type", "toolCallRunning")
    arguments: Any = None


@attrs.frozen(kw_only=True)
class ToolCalled(ToolCallContent):
    """Says that a tool call has ended.

    `outputs` has what the tool returned. If `error` is true the call failed, and they say why.
    """

    TAG = ("type", "toolCalled")
    arguments: Any = None
    error: Lax[bool] = False
    outputs: LaxItems[tuple[TextContent | Unknown, ...]] = ()
    total_time_ms: Lax[float | None] = None


@attrs.frozen(kw_only=True)
class ToolCallRejected(ToolCallContent):
    """Says that a tool call will not run, which usually ends the turn.

    `reason` tells whether the user, a rule or a hook rejected it. Servers spell it in two ways,
    such as "userChoiceDeny" and "user-choice-deny".
    """

    TAG = ("type", "toolCallRejected")
    arguments: Any = None
    reason: Lax[str | None] = None


@attrs.frozen
class MetadataContent(Model):
    """Gives a chat the title that the server has made for it.

    The client keeps it in `Chat.title`.
    """

    TAG = ("type", "metadata")
    title: str | None = None


@attrs.frozen
class FlagContent(Model):
    """A named marker that the user has put at a place in the chat, by the method `chat/addFlag`."""

    TAG = ("type", "flag")
    text: str
    content_id: Lax[str | None] = None


Content: TypeAlias = (
    TextContent
    | URLContent
    | ImageContent
    | ProgressContent
    | UsageContent
    | ReasonStarted
    | ReasonText
    | ReasonFinished
    | HookActionStarted
    | HookActionFinished
    | ToolCallPrepare
    | ToolCallRun
    | ToolCallRunning
    | ToolCalled
    | ToolCallRejected
    | MetadataContent
    | FlagContent
    | Unknown
)

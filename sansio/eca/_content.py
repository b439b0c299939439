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
    """A chunk of Markdown. `content_id` marks a user's message, for rollback and fork."""

    TAG = ("type", "text")
    text: str
    content_id: Lax[str | None] = None


@attrs.frozen
class URLContent(Model):
    """A link in the chat."""

    TAG = ("type", "url")
    title: Lax[str] = ""
    url: str = ""


@attrs.frozen
class ImageContent(Model):
    """An image in the chat, in base64."""

    TAG = ("type", "image")
    media_type: str
    base64: str = attrs.field(repr=False)


@attrs.frozen
class ProgressContent(Model):
    """`state` is "running", any number of times, and then "finished"."""

    TAG = ("type", "progress")
    state: str
    text: Lax[str | None] = None


@attrs.frozen(kw_only=True)
class TokenLimit(Model):
    """The most tokens that the model takes as context, and gives as output."""

    context: int | None = None
    output: int | None = None


@attrs.frozen(kw_only=True)
class UsageContent(Model):
    """Each replaces the last, and `session_tokens` can fall. Costs are decimals in a string."""

    TAG = ("type", "usage")
    session_tokens: int = 0
    last_message_cost: Lax[str | None] = None
    session_cost: Lax[str | None] = None
    limit: Lax[TokenLimit | None] = None
    auto_compact_percentage: Lax[float | None] = None
    context_breakdown: Lax[Mapping[str, Any] | None] = None


@attrs.frozen
class ReasonStarted(Model):
    """Begins a piece of the model's reasoning, whose text follows as `ReasonText`."""

    TAG = ("type", "reasonStarted")
    id: str


@attrs.frozen
class ReasonText(Model):
    """More text of the piece of reasoning with this `id`."""

    TAG = ("type", "reasonText")
    id: str
    text: str = ""


@attrs.frozen
class ReasonFinished(Model):
    """Ends the piece of reasoning with this `id`."""

    TAG = ("type", "reasonFinished")
    id: str
    total_time_ms: Lax[float | None] = None


@attrs.frozen(kw_only=True)
class HookActionStarted(Model):
    """Says that one of the user's hooks has begun an action."""

    TAG = ("type", "hookActionStarted")
    id: str
    name: Lax[str] = ""
    action_type: Lax[str] = "shell"


@attrs.frozen(kw_only=True)
class HookActionFinished(Model):
    """Says that a hook's action has ended, with its status and output."""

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
    """The diff that a tool call makes to one file."""

    TAG = ("type", "fileChange")
    path: str
    diff: str = ""
    lines_added: int = 0
    lines_removed: int = 0


@attrs.frozen(kw_only=True)
class JSONOutputsDetails(Model):
    """A tool call's outputs, as JSON texts to show."""

    TAG = ("type", "jsonOutputs")
    jsons: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class SubagentDetails(Model):
    """The subagent that a tool call has started, and how far it is."""

    TAG = ("type", "subagent")
    subagent_chat_id: str | None = None
    model: str | None = None
    variant: str | None = None
    agent_name: str | None = None
    max_steps: int | None = None
    step: int | None = None


@attrs.frozen(kw_only=True)
class ShellCommand(Model):
    """Approving with `always` remembers `approval_key`. A command without one always asks."""

    command: str
    args: tuple[str, ...] = ()
    approval_key: str | None = None
    remembered: bool | None = None


@attrs.frozen(kw_only=True)
class ShellCommandDetails(Model):
    """The commands that a call of the shell tool runs."""

    TAG = ("type", "shellCommand")
    commands: tuple[ShellCommand, ...] = ()
    background: Lax[bool | None] = None


@attrs.frozen(kw_only=True)
class Task(Model):
    """`status` is "pending", "in-progress" or "done"; `priority` is "high", "medium" or "low"."""

    id: int | str
    subject: str = ""
    description: str = ""
    status: str = "pending"
    priority: str = "medium"
    is_blocked: bool = False
    blocked_by: tuple[int | str, ...] | None = None


@attrs.frozen(kw_only=True)
class TaskDetails(Model):
    """The agent's list of tasks, as a tool call has left it."""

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
    """What the five steps of a tool call share. The one that clears the task list has no `id`."""

    id: str = ""
    name: Lax[str] = ""
    server: Lax[str] = ""
    origin: Lax[str] = "unknown"
    summary: Lax[str | None] = None
    details: Lax[Details | None] = None


@attrs.frozen(kw_only=True)
class ToolCallPrepare(ToolCallContent):
    """The model is writing the arguments, of which `arguments_text` is the next fragment."""

    TAG = ("type", "toolCallPrepare")
    arguments_text: Lax[str] = ""


@attrs.frozen(kw_only=True)
class ToolCallRun(ToolCallContent):
    """With `manual_approval`, the call waits until it is approved or rejected."""

    TAG = ("type", "toolCallRun")
    arguments: Any = None
    manual_approval: bool = False


@attrs.frozen(kw_only=True)
class ToolCallRunning(ToolCallContent):
    """Says that a tool call has begun to run."""

    TAG = ("type", "toolCallRunning")
    arguments: Any = None


@attrs.frozen(kw_only=True)
class ToolCalled(ToolCallContent):
    """Says that a tool call has ended, with its outputs and whether it failed."""

    TAG = ("type", "toolCalled")
    arguments: Any = None
    error: Lax[bool] = False
    outputs: LaxItems[tuple[TextContent | Unknown, ...]] = ()
    total_time_ms: Lax[float | None] = None


@attrs.frozen(kw_only=True)
class ToolCallRejected(ToolCallContent):
    """`reason` comes in two spellings, such as "userChoiceDeny" and "user-choice-deny"."""

    TAG = ("type", "toolCallRejected")
    arguments: Any = None
    reason: Lax[str | None] = None


@attrs.frozen
class MetadataContent(Model):
    """The chat's title."""

    TAG = ("type", "metadata")
    title: str | None = None


@attrs.frozen
class FlagContent(Model):
    """A named marker at a place in the chat."""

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

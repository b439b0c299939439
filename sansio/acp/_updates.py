"""`session/update`, and every kind of update but the tool calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

import attrs

from ..jsonrpc import ABSENT, Absent, Notification, Unknown, Wire
from ..jsonrpc._deferred import frozen
from ._base import Base, Items, Maybe, Meta, Patch, PatchItems
from ._content import ContentBlock, TextContent
from ._handshake import Supported
from ._sessions import ConfigOption, StopReason
from ._tools import ToolCall, ToolCallUpdate


@frozen
class ContentChunk(Base):
    """A piece of a message. A changed `message_id` starts a new message."""

    content: ContentBlock
    message_id: Maybe[str] = None

    @property
    def text(self) -> str:
        """The content's text, or "" for any other kind of block."""
        return self.content.text if isinstance(self.content, TextContent) else ""


class UserMessageChunk(ContentChunk):
    """A piece of the user's own message, as when a loaded session is replayed."""

    __slots__ = ()
    TAG = ("sessionUpdate", "user_message_chunk")


class AgentMessageChunk(ContentChunk):
    """The next piece of the agent's answer."""

    __slots__ = ()
    TAG = ("sessionUpdate", "agent_message_chunk")


class AgentThoughtChunk(ContentChunk):
    """The next piece of the agent's reasoning."""

    __slots__ = ()
    TAG = ("sessionUpdate", "agent_thought_chunk")


@frozen
class PlanEntry(Base):
    """One step of a plan."""

    content: str
    priority: Literal["high", "medium", "low"] | str = "medium"
    status: Literal["pending", "in_progress", "completed"] | str = "pending"


@frozen
class Plan(Base):
    """The whole plan, which replaces the last."""

    TAG = ("sessionUpdate", "plan")
    entries: Items[PlanEntry] = ()


@frozen
class PlanItems(Base):
    """A plan that is a list of steps."""

    TAG = ("type", "items")
    plan_id: str
    entries: Items[PlanEntry] = ()


@frozen
class PlanMarkdown(Base):
    """A plan that is a Markdown text."""

    TAG = ("type", "markdown")
    plan_id: str
    content: str
    path: Maybe[str] = None


@frozen
class PlanUpdate(Base):
    """Adds a plan, or replaces the one with the same id."""

    TAG = ("sessionUpdate", "plan_update")
    plan: PlanItems | PlanMarkdown | Unknown


@frozen
class PlanRemoved(Base):
    """Says that a plan is no longer to be shown."""

    TAG = ("sessionUpdate", "plan_removed")
    plan_id: str


@frozen
class CommandInput(Base):
    """Says that a slash command takes text, with a hint to show for it."""

    hint: str


@frozen
class AvailableCommand(Base):
    """It runs as the prompt `/name arguments`."""

    name: str
    description: str
    input: Maybe[CommandInput] = None


@frozen
class AvailableCommandsUpdate(Base):
    """All the slash commands that the session now has."""

    TAG = ("sessionUpdate", "available_commands_update")
    available_commands: Items[AvailableCommand] = ()


@frozen
class CurrentModeUpdate(Base):
    """Says that the agent has changed the session's mode."""

    TAG = ("sessionUpdate", "current_mode_update")
    current_mode_id: str


@frozen
class ConfigOptionUpdate(Base):
    """All of the session's config options, after the agent has changed one."""

    TAG = ("sessionUpdate", "config_option_update")
    config_options: Items[ConfigOption] = ()


@frozen
class SessionInfoUpdate(Base):
    """A change of the session's title, or of the time of its last activity."""

    TAG = ("sessionUpdate", "session_info_update")
    title: Patch[str] = ABSENT
    updated_at: Patch[str] = ABSENT

    @property
    def marks_failure(self) -> bool:
        """Whether it says that the turn has failed, as codex-acp's does ahead of an `end_turn`."""
        match self.meta:
            case {"codex": {"threadStatus": {"type": "systemError"}}}:
                return True
        return False


@frozen
class Cost(Base):
    """An amount of money."""

    amount: float
    currency: str


@frozen
class UsageUpdate(Base):
    """`used` of `size` tokens of context, and the session's whole cost."""

    TAG = ("sessionUpdate", "usage_update")
    used: int
    size: int
    cost: Maybe[Cost] = None


@frozen
class Notice(Base):
    """Something for the user to see that is not part of the conversation."""

    TAG = ("sessionUpdate", "notice")
    severity: Literal["info", "warning", "error"] | str
    title: str
    description: Maybe[str] = None


@frozen(kw_only=True)
class _Patching(Base):
    """In these updates `_meta` is a patch too."""

    meta: Annotated[Meta | Absent, Wire("_meta", default_on_error=True)] = attrs.field(  # type: ignore[assignment]
        default=ABSENT, repr=False, hash=False
    )


@frozen
class CompactionUpdate(_Patching):
    """Says how far the agent is with shortening the conversation's context."""

    TAG = ("sessionUpdate", "compaction_update")
    compaction_id: str
    status: Literal["in_progress", "completed", "failed", "cancelled"] | str
    summary: PatchItems[ContentBlock] = ABSENT
    error: Patch[str] = ABSENT


@frozen
class CompactionSummaryChunk(Base):
    """The next piece of the summary that a compaction makes."""

    TAG = ("sessionUpdate", "compaction_summary_chunk")
    compaction_id: str
    content: ContentBlock


@frozen(kw_only=True)
class SubagentCapabilities(Base):
    """Whether the client may cancel a subagent."""

    cancel: Maybe[Supported] = None


@frozen
class SubagentState(Base):
    """Only an idle state has a `stop_reason`, and only the reason "error" has an `error`."""

    state: Literal["running", "idle", "requires_action", "unknown"] | str
    stop_reason: Maybe[StopReason | Literal["error"] | str] = None
    error: Maybe[dict[str, Any]] = None


@frozen
class SubagentUpdate(_Patching):
    """Sent on the parent's session, about the child `session_id`."""

    TAG = ("sessionUpdate", "subagent_update")
    session_id: str
    title: Patch[str] = ABSENT
    description: Patch[str] = ABSENT
    capabilities: Patch[SubagentCapabilities] = ABSENT
    state: Patch[SubagentState] = ABSENT
    cwd: str | Absent | None = ABSENT
    additional_directories: Sequence[str] | Absent | None = ABSENT


@frozen
class SessionMessage(_Patching):
    """A message from one session to another, as between an agent and its subagent."""

    TAG = ("sessionUpdate", "session_message")
    message_id: str
    sender_session_id: Patch[str] = ABSENT
    recipient_session_id: Patch[str] = ABSENT
    sender_message_id: Patch[str] = ABSENT
    recipient_message_id: Patch[str] = ABSENT
    content: PatchItems[ContentBlock] = ABSENT


@frozen
class SessionMessageChunk(Base):
    """The next piece of a `SessionMessage`."""

    TAG = ("sessionUpdate", "session_message_chunk")
    message_id: str
    content: ContentBlock


SessionUpdate: TypeAlias = (
    UserMessageChunk
    | AgentMessageChunk
    | AgentThoughtChunk
    | ToolCall
    | ToolCallUpdate
    | Plan
    | PlanUpdate
    | PlanRemoved
    | AvailableCommandsUpdate
    | CurrentModeUpdate
    | ConfigOptionUpdate
    | SessionInfoUpdate
    | UsageUpdate
    | Notice
    | CompactionUpdate
    | CompactionSummaryChunk
    | SubagentUpdate
    | SessionMessage
    | SessionMessageChunk
    | Unknown
)


@frozen
class SessionNotification(Base, Notification):
    """Carries one update of a session from the agent to the client."""

    METHOD = "session/update"
    session_id: str
    update: SessionUpdate

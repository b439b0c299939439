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
    __slots__ = ()
    TAG = ("sessionUpdate", "user_message_chunk")


class AgentMessageChunk(ContentChunk):
    __slots__ = ()
    TAG = ("sessionUpdate", "agent_message_chunk")


class AgentThoughtChunk(ContentChunk):
    __slots__ = ()
    TAG = ("sessionUpdate", "agent_thought_chunk")


@frozen
class PlanEntry(Base):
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
    TAG = ("type", "items")
    plan_id: str
    entries: Items[PlanEntry] = ()


@frozen
class PlanMarkdown(Base):
    TAG = ("type", "markdown")
    plan_id: str
    content: str
    path: Maybe[str] = None


@frozen
class PlanUpdate(Base):
    TAG = ("sessionUpdate", "plan_update")
    plan: PlanItems | PlanMarkdown | Unknown


@frozen
class PlanRemoved(Base):
    TAG = ("sessionUpdate", "plan_removed")
    plan_id: str


@frozen
class CommandInput(Base):
    hint: str


@frozen
class AvailableCommand(Base):
    """It runs as the prompt `/name arguments`."""

    name: str
    description: str
    input: Maybe[CommandInput] = None


@frozen
class AvailableCommandsUpdate(Base):
    TAG = ("sessionUpdate", "available_commands_update")
    available_commands: Items[AvailableCommand] = ()


@frozen
class CurrentModeUpdate(Base):
    TAG = ("sessionUpdate", "current_mode_update")
    current_mode_id: str


@frozen
class ConfigOptionUpdate(Base):
    TAG = ("sessionUpdate", "config_option_update")
    config_options: Items[ConfigOption] = ()


@frozen
class SessionInfoUpdate(Base):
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
    TAG = ("sessionUpdate", "compaction_update")
    compaction_id: str
    status: Literal["in_progress", "completed", "failed", "cancelled"] | str
    summary: PatchItems[ContentBlock] = ABSENT
    error: Patch[str] = ABSENT


@frozen
class CompactionSummaryChunk(Base):
    TAG = ("sessionUpdate", "compaction_summary_chunk")
    compaction_id: str
    content: ContentBlock


@frozen(kw_only=True)
class SubagentCapabilities(Base):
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
    TAG = ("sessionUpdate", "session_message")
    message_id: str
    sender_session_id: Patch[str] = ABSENT
    recipient_session_id: Patch[str] = ABSENT
    sender_message_id: Patch[str] = ABSENT
    recipient_message_id: Patch[str] = ABSENT
    content: PatchItems[ContentBlock] = ABSENT


@frozen
class SessionMessageChunk(Base):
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
    METHOD = "session/update"
    session_id: str
    update: SessionUpdate

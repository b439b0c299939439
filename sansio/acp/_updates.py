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
    """The base of the three updates that carry a piece of a message.

    Join the chunks in the order in which they arrive. If `message_id` differs from the last
    chunk's, a new message begins.
    """

    content: ContentBlock
    message_id: Maybe[str] = None

    @property
    def text(self) -> str:
        """The chunk's text, or "" if its content is another kind of block, such as an image."""
        return self.content.text if isinstance(self.content, TextContent) else ""


class UserMessageChunk(ContentChunk):
    """The update that carries a piece of the user's own message.

    An agent sends it when it replays the history of a loaded session.
    """

    __slots__ = ()
    TAG = ("sessionUpdate", "user_message_chunk")


class AgentMessageChunk(ContentChunk):
    """The update that carries the next piece of the agent's answer.

    An agent sends it with `turn.say`. A client can print its `text`, or pass it to a
    `MessageJoiner` to keep the turn's messages apart.
    """

    __slots__ = ()
    TAG = ("sessionUpdate", "agent_message_chunk")


class AgentThoughtChunk(ContentChunk):
    """The update that carries the next piece of the agent's reasoning.

    It is not part of the answer, so clients usually show it dimmed or folded. An agent sends it
    with `turn.think`.
    """

    __slots__ = ()
    TAG = ("sessionUpdate", "agent_thought_chunk")


@frozen
class PlanEntry(Base):
    """One step of a `Plan`. `content` says what is to be done, and `status` how far it is."""

    content: str
    priority: Literal["high", "medium", "low"] | str = "medium"
    status: Literal["pending", "in_progress", "completed"] | str = "pending"


@frozen
class Plan(Base):
    """The update by which an agent shows the steps that it means to take.

    It always has the whole plan, and replaces the one before. An agent sends it with `turn.plan`.
    """

    TAG = ("sessionUpdate", "plan")
    entries: Items[PlanEntry] = ()


@frozen
class PlanItems(Base):
    """A plan in a `PlanUpdate` that is a list of steps.

    `plan_id` tells it apart from the session's other plans.
    """

    TAG = ("type", "items")
    plan_id: str
    entries: Items[PlanEntry] = ()


@frozen
class PlanMarkdown(Base):
    """A plan in a `PlanUpdate` that is a Markdown text.

    `plan_id` tells it apart from the session's other plans, and `path` may name a file that holds
    it.
    """

    TAG = ("type", "markdown")
    plan_id: str
    content: str
    path: Maybe[str] = None


@frozen
class PlanUpdate(Base):
    """The update that adds a plan, or replaces the one with the same id.

    Unlike `Plan`, it lets a session have several. An agent sends it only to a client that
    advertises `plan`.
    """

    TAG = ("sessionUpdate", "plan_update")
    plan: PlanItems | PlanMarkdown | Unknown


@frozen
class PlanRemoved(Base):
    """The update which says that a plan from a `PlanUpdate` is no longer to be shown."""

    TAG = ("sessionUpdate", "plan_removed")
    plan_id: str


@frozen
class CommandInput(Base):
    """Says that a slash command takes text. Show `hint` until the user has typed some."""

    hint: str


@frozen
class AvailableCommand(Base):
    """A slash command that the agent offers in a session.

    `name` has no slash. To run the command, send an ordinary prompt such as `/name arguments`.
    """

    name: str
    description: str
    input: Maybe[CommandInput] = None


@frozen
class AvailableCommandsUpdate(Base):
    """The update that lists all the slash commands that a session now has.

    Agents usually send one soon after the session opens. A client finds the latest list in
    `session.state.available_commands`.
    """

    TAG = ("sessionUpdate", "available_commands_update")
    available_commands: Items[AvailableCommand] = ()


@frozen
class CurrentModeUpdate(Base):
    """The update which says that the agent has changed the session's mode by itself.

    An agent may do that when it leaves planning, for example. `session.state.modes` follows it.
    """

    TAG = ("sessionUpdate", "current_mode_update")
    current_mode_id: str


@frozen
class ConfigOptionUpdate(Base):
    """The update that an agent sends when it has changed a config option by itself.

    It has all of the session's options, and `session.state.config_options` follows it.
    """

    TAG = ("sessionUpdate", "config_option_update")
    config_options: Items[ConfigOption] = ()


@frozen
class SessionInfoUpdate(Base):
    """The update that changes a session's title, or the time of its last activity.

    A field that is `ABSENT` keeps its old value, and None clears it. `session.state.title` follows
    it.
    """

    TAG = ("sessionUpdate", "session_info_update")
    title: Patch[str] = ABSENT
    updated_at: Patch[str] = ABSENT

    @property
    def marks_failure(self) -> bool:
        """Whether the update says that the running turn has failed.

        codex-acp marks a failure of its provider in this way, and then ends the turn with
        "end_turn" all the same.
        """
        match self.meta:
            case {"codex": {"threadStatus": {"type": "systemError"}}}:
                return True
        return False


@frozen
class Cost(Base):
    """An amount of money in a `UsageUpdate`. `currency` is an ISO 4217 code, such as "USD"."""

    amount: float
    currency: str


@frozen
class UsageUpdate(Base):
    """The update which says how full the model's context is, and what the session has cost.

    The context holds `size` tokens, of which `used` are taken. A client finds the latest one in
    `session.state.usage`.
    """

    TAG = ("sessionUpdate", "usage_update")
    used: int
    size: int
    cost: Maybe[Cost] = None


@frozen
class Notice(Base):
    """The update for something that the user should see, but that is not part of the answer.

    An agent sends it only to a client that advertises `session.notices`.
    """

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
    """The update which says how far the agent is with shortening the conversation's context.

    Later ones with the same `compaction_id` change it, and a field that is `ABSENT` keeps its
    value. It needs the client's capability `session.compaction`.
    """

    TAG = ("sessionUpdate", "compaction_update")
    compaction_id: str
    status: Literal["in_progress", "completed", "failed", "cancelled"] | str
    summary: PatchItems[ContentBlock] = ABSENT
    error: Patch[str] = ABSENT


@frozen
class CompactionSummaryChunk(Base):
    """The update that adds a piece to the summary of the compaction `compaction_id`.

    It needs the client's capability `session.compaction`.
    """

    TAG = ("sessionUpdate", "compaction_summary_chunk")
    compaction_id: str
    content: ContentBlock


@frozen(kw_only=True)
class SubagentCapabilities(Base):
    """What a client may do with a subagent's session. With `cancel`, it may cancel its work."""

    cancel: Maybe[Supported] = None


@frozen
class SubagentState(Base):
    """What a subagent is doing, as a `SubagentUpdate` reports it.

    Only the state "idle" has a `stop_reason`, and only the stop reason "error" has an `error`.
    """

    state: Literal["running", "idle", "requires_action", "unknown"] | str
    stop_reason: Maybe[StopReason | Literal["error"] | str] = None
    error: Maybe[dict[str, Any]] = None


@frozen
class SubagentUpdate(_Patching):
    """The update that announces a subagent, or changes what is known of one.

    It is sent on the parent's session, and `session_id` names the subagent's own, which then gets
    updates too. A field that is `ABSENT` keeps its value. It needs the client's capability
    `subagents`.
    """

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
    """The update for a message from one session to another, as to or from a subagent.

    Later ones with the same `message_id` change it, and a field that is `ABSENT` keeps its value.
    It needs the client's capability `subagents`.
    """

    TAG = ("sessionUpdate", "session_message")
    message_id: str
    sender_session_id: Patch[str] = ABSENT
    recipient_session_id: Patch[str] = ABSENT
    sender_message_id: Patch[str] = ABSENT
    recipient_message_id: Patch[str] = ABSENT
    content: PatchItems[ContentBlock] = ABSENT


@frozen
class SessionMessageChunk(Base):
    """The update that adds a piece of content to the `SessionMessage` with this `message_id`."""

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
    """The notification that carries one update of a session from the agent to the client.

    A client's `on_update` handler gets it whole, and a turn's stream yields only its `update`. An
    update of a kind that this library does not know is a `sansio.jsonrpc.Unknown`.
    """

    METHOD = "session/update"
    session_id: str
    update: SessionUpdate

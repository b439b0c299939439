"""The notifications that a server sends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs

from ..jsonrpc import ABSENT, Absent, Model, Notification
from ._content import Content, Lax, LaxItems, TextContent, ToolCallRun


@attrs.frozen
class ContentReceived(Notification):
    """`role` is "user", "system" or "assistant". A subagent's content has a `parent_chat_id`."""

    METHOD = "chat/contentReceived"
    chat_id: str = ""
    role: str = "system"
    content: Content = attrs.field(kw_only=True)
    parent_chat_id: str | None = attrs.field(default=None, kw_only=True)

    @property
    def text(self) -> str:
        """The part of the answer that this holds: the assistant's text, but not a subagent's."""
        is_answer = self.role == "assistant" and self.parent_chat_id is None
        return self.content.text if is_answer and type(self.content) is TextContent else ""

    @property
    def needs_approval(self) -> bool:
        """Whether this is a tool call that asks to be approved or rejected."""
        return type(self.content) is ToolCallRun and self.content.manual_approval


@attrs.frozen(kw_only=True)
class ChatConfig(Model):
    """A patch. None keeps a value, except that it clears the variant."""

    models: LaxItems[tuple[str, ...] | None] = None
    agents: LaxItems[tuple[str, ...] | None] = None
    variants: LaxItems[tuple[str, ...] | None] = None
    select_model: str | None = None
    select_agent: str | None = None
    select_variant: str | Absent | None = ABSENT
    select_trust: bool | None = None
    welcome_message: Lax[str | None] = None


@attrs.frozen(kw_only=True)
class ConfigUpdated(Notification):
    """A change to the models, the agents or the choices that an editor shows."""

    METHOD = "config/updated"
    chat_id: str | None = None
    chat: ChatConfig | None = None


@attrs.frozen(kw_only=True)
class Tool(Model):
    """`parameters` is a JSON Schema."""

    name: str
    description: Lax[str] = ""
    parameters: Any = None
    disabled: Lax[bool] = False


@attrs.frozen(kw_only=True)
class ToolServerUpdated(Notification):
    """`type` is "mcp", or "native" for ECA's own tools.

    `status` is "starting", "running", "stopping", "stopped", "failed", "disabled" or
    "requires-auth".
    """

    METHOD = "tool/serverUpdated"
    name: str
    type: str = "mcp"
    status: str = "starting"
    disabled: Lax[bool] = False
    has_auth: Lax[bool] = False
    command: Lax[str | None] = None
    # These two often hold a key.
    args: LaxItems[tuple[str, ...]] = attrs.field(default=(), repr=False)
    url: Lax[str | None] = attrs.field(default=None, repr=False)
    tools: LaxItems[tuple[Tool, ...]] = ()
    prompts: LaxItems[tuple[Mapping[str, Any], ...]] = ()
    resources: LaxItems[tuple[Mapping[str, Any], ...]] = ()


@attrs.frozen
class ToolServerRemoved(Notification):
    """Says that an MCP server, with its tools, is gone."""

    METHOD = "tool/serverRemoved"
    name: str


@attrs.frozen
class ChatOpened(Notification):
    """Says that the server has opened a chat, which the editor is to show."""

    METHOD = "chat/opened"
    chat_id: str
    title: Lax[str | None] = None


@attrs.frozen
class ChatCleared(Notification):
    """Says that the server has cleared a chat."""

    METHOD = "chat/cleared"
    chat_id: str
    messages: bool = True


@attrs.frozen
class ChatDeleted(Notification):
    """Says that a chat has been deleted."""

    METHOD = "chat/deleted"
    chat_id: str


@attrs.frozen
class ShowMessage(Notification):
    """`type` is "error", "warning" or "info"."""

    METHOD = "$/showMessage"
    message: str
    type: Lax[str] = "info"


@attrs.frozen
class ChatStatusChanged(Notification):
    """`status` is "running", "idle", "stopping" or "login"."""

    METHOD = "chat/statusChanged"
    chat_id: str
    status: str


@attrs.frozen
class TaskProgress(Notification):
    """A part of the server's start, such as "models". `type` is "start" or "finish"."""

    METHOD = "$/progress"
    type: Lax[str] = ""
    task_id: Lax[str] = ""


Update: TypeAlias = (
    ContentReceived
    | ConfigUpdated
    | ToolServerUpdated
    | ToolServerRemoved
    | ChatOpened
    | ChatCleared
    | ChatDeleted
    | ShowMessage
)

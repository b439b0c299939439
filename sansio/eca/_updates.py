"""The notifications that a server sends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs

from ..jsonrpc import ABSENT, Absent, Model, Notification
from ._content import Content, Lax, LaxItems, TextContent, ToolCallRun


@attrs.frozen
class ContentReceived(Notification):
    """The notification that carries each piece of a chat: text, reasoning, tool calls and usage.

    A turn is a series of these. `role` is "user", "assistant", or "system" for the server itself. A
    subagent's content has a `chat_id` of its own, and names the chat that started it in
    `parent_chat_id`.
    """

    METHOD = "chat/contentReceived"
    chat_id: str = ""
    role: str = "system"
    content: Content = attrs.field(kw_only=True)
    parent_chat_id: str | None = attrs.field(default=None, kw_only=True)

    @property
    def text(self) -> str:
        """The next chunk of the answer, or "" if this is any other content.

        Only the assistant's text is the answer. That of the user, the server or a subagent is not.
        """
        is_answer = self.role == "assistant" and self.parent_chat_id is None
        return self.content.text if is_answer and type(self.content) is TextContent else ""

    @property
    def needs_approval(self) -> bool:
        """Whether this is a tool call that holds the turn until you `approve` or `reject` it."""
        return type(self.content) is ToolCallRun and self.content.manual_approval


@attrs.frozen(kw_only=True)
class ChatConfig(Model):
    """The changes that a `ConfigUpdated` brings.

    A field that is None keeps its value, except that None in `select_variant` clears the variant.
    The `select_` fields are the server's choices, which replace the client's.
    """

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
    """The notification that lists the models and agents, or changes which are chosen.

    The server sends it soon after it starts, and after a command such as `/model`. With a
    `chat_id`, the choices are for that chat alone. The client keeps the result in its `State`.
    """

    METHOD = "config/updated"
    chat_id: str | None = None
    chat: ChatConfig | None = None


@attrs.frozen(kw_only=True)
class Tool(Model):
    """A tool that the model can call, as `ToolServerUpdated` lists it.

    `parameters` is the JSON Schema of its arguments.
    """

    name: str
    description: Lax[str] = ""
    parameters: Any = None
    disabled: Lax[bool] = False


@attrs.frozen(kw_only=True)
class ToolServerUpdated(Notification):
    """The notification that describes a server of tools, sent whenever its status changes.

    `type` is "mcp", or "native" for ECA's own tools. `status` is "starting", "running", "stopping",
    "stopped", "failed", "disabled" or "requires-auth". The client keeps the latest one for each
    name in `State.servers`.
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
    """The notification that an MCP server is gone. The client drops it from `State.servers`."""

    METHOD = "tool/serverRemoved"
    name: str


@attrs.frozen
class ChatOpened(Notification):
    """The notification that the server has opened a chat, which the editor should show.

    It follows the first prompt with a new chat id, and a fork. It may come more than once.
    """

    METHOD = "chat/opened"
    chat_id: str
    title: Lax[str | None] = None


@attrs.frozen
class ChatCleared(Notification):
    """The notification that a chat has been cleared. With `messages`, its transcript is emptied."""

    METHOD = "chat/cleared"
    chat_id: str
    messages: bool = True


@attrs.frozen
class ChatDeleted(Notification):
    """The notification that a chat has been deleted.

    The client drops it, and ends any turn in it.
    """

    METHOD = "chat/deleted"
    chat_id: str


@attrs.frozen
class ShowMessage(Notification):
    """A notice from the server that the user should see, and that belongs to no chat.

    `type` is "error", "warning" or "info". The client keeps the last 100 in `State.messages`.
    """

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

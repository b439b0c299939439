"""What a client sends, and the results that it gets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from ..jsonrpc import Model, Notification, Request, Unknown
from ._content import Lax, LaxItems


@attrs.frozen
class LinesRange(Model):
    """Lines count from 1, and `end` is included."""

    start: int
    end: int


@attrs.frozen
class FileContext(Model):
    """The server reads the file, so `path` should be absolute."""

    TAG = ("type", "file")
    path: str
    lines_range: LinesRange | None = None


@attrs.frozen
class DirectoryContext(Model):
    """Attaches a folder to a prompt."""

    TAG = ("type", "directory")
    path: str


@attrs.frozen
class WebContext(Model):
    """Attaches a web page to a prompt."""

    TAG = ("type", "web")
    url: str


@attrs.frozen
class TextContext(Model):
    """Text that is in no file, such as an unsaved buffer."""

    TAG = ("type", "text")
    label: str
    content: str


@attrs.frozen
class ImageContext(Model):
    """Attaches an image, in base64, to a prompt."""

    TAG = ("type", "image")
    media_type: str
    base64: str = attrs.field(repr=False)


@attrs.frozen
class Position(Model):
    """A place in a file."""

    line: int
    character: int


@attrs.frozen
class Range(Model):
    """The part of a file between two positions."""

    start: Position
    end: Position


@attrs.frozen
class CursorContext(Model):
    """A query offers it empty, for the editor to fill in."""

    TAG = ("type", "cursor")
    path: str | None = None
    position: Range | None = None


@attrs.frozen(kw_only=True)
class McpResourceContext(Model):
    """Attaches a resource of an MCP server to a prompt."""

    TAG = ("type", "mcpResource")
    uri: str
    name: str | None = None
    description: str | None = None
    mime_type: str | None = None
    server: str | None = None


@attrs.frozen
class RepoMapContext(Model):
    """Attaches an outline of the workspace's files to a prompt."""

    TAG = ("type", "repoMap")


ChatContext: TypeAlias = (
    FileContext
    | DirectoryContext
    | WebContext
    | TextContext
    | ImageContext
    | CursorContext
    | McpResourceContext
    | RepoMapContext
    | Unknown
)


@attrs.frozen
class WorkspaceFolder(Model):
    """A folder in which the server may work, as a `file:` URI."""

    uri: str
    name: str


@attrs.frozen
class ClientInfo(Model):
    """The editor's name and version."""

    name: str
    version: str | None = None


@attrs.frozen(kw_only=True)
class InitializeResult(Model):
    """The server's answer to `initialize`."""

    chat_welcome_message: Lax[str | None] = None


@attrs.frozen(kw_only=True)
class Initialize(Request[InitializeResult]):
    """The server exits when the process `process_id` does."""

    METHOD = "initialize"
    workspace_folders: Sequence[WorkspaceFolder]
    capabilities: Mapping[str, Any] = attrs.Factory(lambda: {"codeAssistant": {"chat": True}})
    process_id: int | None = None
    client_info: ClientInfo | None = ClientInfo("sansio")
    # It is merged into the server's configuration, so it may hold keys.
    initialization_options: Mapping[str, Any] | None = attrs.field(default=None, repr=False)


@attrs.frozen(kw_only=True)
class PromptResult(Model):
    """It does not end the turn. `status` is "prompting", "login", "idle" or "error"."""

    chat_id: str | None = None
    model: Lax[str | None] = None
    status: str = "prompting"


@attrs.frozen
class Prompt(Request[PromptResult]):
    """The user's message, which begins a turn. The answer comes as `ContentReceived`."""

    METHOD = "chat/prompt"
    message: str
    chat_id: str | None = attrs.field(default=None, kw_only=True)
    contexts: Sequence[ChatContext] = attrs.field(default=(), kw_only=True)
    model: str | None = attrs.field(default=None, kw_only=True)
    agent: str | None = attrs.field(default=None, kw_only=True)
    variant: str | None = attrs.field(default=None, kw_only=True)
    trust: bool | None = attrs.field(default=None, kw_only=True)


@attrs.frozen(kw_only=True)
class QueryContextResult(Model):
    """The contexts that match."""

    chat_id: Lax[str | None] = None
    contexts: LaxItems[tuple[ChatContext, ...]] = ()


@attrs.frozen
class QueryContext(Request[QueryContextResult]):
    """`contexts` are those already chosen, which the result leaves out."""

    METHOD = "chat/queryContext"
    query: str = ""
    chat_id: str | None = attrs.field(default=None, kw_only=True)
    contexts: Sequence[ChatContext] = attrs.field(default=(), kw_only=True)


@attrs.frozen(kw_only=True)
class CommandArgument(Model):
    """One argument of a slash command."""

    name: str
    description: Lax[str | None] = None
    required: Lax[bool | None] = None


@attrs.frozen(kw_only=True)
class Command(Model):
    """It runs as the prompt "/name arguments"."""

    name: str
    description: Lax[str] = ""
    type: Lax[str] = "native"
    arguments: LaxItems[tuple[CommandArgument, ...]] = ()


@attrs.frozen(kw_only=True)
class QueryCommandsResult(Model):
    """The slash commands that match."""

    chat_id: Lax[str | None] = None
    commands: LaxItems[tuple[Command, ...]] = ()


@attrs.frozen
class QueryCommands(Request[QueryCommandsResult]):
    """Asks for the slash commands that match what the user has typed."""

    METHOD = "chat/queryCommands"
    query: str = ""
    chat_id: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class ToolCallApprove(Notification):
    """Lets a tool call run. With `save`, the server remembers that for the tool."""

    METHOD = "chat/toolCallApprove"
    chat_id: str
    tool_call_id: str
    save: str | None = None


@attrs.frozen
class ToolCallReject(Notification):
    """Refuses a tool call that waits for approval."""

    METHOD = "chat/toolCallReject"
    chat_id: str
    tool_call_id: str


@attrs.frozen
class PromptStop(Notification):
    """Asks the server to stop what a chat is doing."""

    METHOD = "chat/promptStop"
    chat_id: str


@attrs.frozen(kw_only=True)
class SelectedModelChanged(Notification):
    """Tells the server which model the user has chosen."""

    METHOD = "chat/selectedModelChanged"
    model: str
    variant: str | None = None
    chat_id: str | None = None


@attrs.frozen(kw_only=True)
class SelectedAgentChanged(Notification):
    """Tells the server which agent the user has chosen."""

    METHOD = "chat/selectedAgentChanged"
    agent: str
    chat_id: str | None = None

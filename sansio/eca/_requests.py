"""What a client sends, and the results that it gets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from ..jsonrpc import Model, Notification, Request, Unknown
from ._content import Lax, LaxItems


@attrs.frozen
class LinesRange(Model):
    """The lines of a file that a `FileContext` attaches.

    They count from 1, and `end` is included.
    """

    start: int
    end: int


@attrs.frozen
class FileContext(Model):
    """Attaches a file to a prompt, or with `lines_range` a part of one.

    The server reads the file itself, so give an absolute path, and save the file first. For text
    that is not saved, use `TextContext`.
    """

    TAG = ("type", "file")
    path: str
    lines_range: LinesRange | None = None


@attrs.frozen
class DirectoryContext(Model):
    """Attaches a folder to a prompt. The server reads it itself, so give an absolute path."""

    TAG = ("type", "directory")
    path: str


@attrs.frozen
class WebContext(Model):
    """Attaches a web page to a prompt, by its address. The client does not fetch it."""

    TAG = ("type", "web")
    url: str


@attrs.frozen
class TextContext(Model):
    """Attaches text that is in no file to a prompt, such as that of an unsaved buffer.

    The model gets `content` unchanged, under the name `label`.
    """

    TAG = ("type", "text")
    label: str
    content: str


@attrs.frozen
class ImageContext(Model):
    """Attaches an image to a prompt.

    `media_type` is a type such as "image/png", and `base64` holds the image's bytes.
    """

    TAG = ("type", "image")
    media_type: str
    base64: str = attrs.field(repr=False)


@attrs.frozen
class Position(Model):
    """A place in a file, by its line and its character in that line. Two of them make a `Range`."""

    line: int
    character: int


@attrs.frozen
class Range(Model):
    """The part of a file between two positions, such as the selection in a `CursorContext`."""

    start: Position
    end: Position


@attrs.frozen
class CursorContext(Model):
    """Tells the model where the user's cursor or selection is.

    `query_context` offers it with no fields. Fill in `path` and `position` before you attach it.
    """

    TAG = ("type", "cursor")
    path: str | None = None
    position: Range | None = None


@attrs.frozen(kw_only=True)
class McpResourceContext(Model):
    """Attaches a resource of an MCP server to a prompt.

    `query_context` lists the resources that there are, and you can attach them as they come.
    """

    TAG = ("type", "mcpResource")
    uri: str
    name: str | None = None
    description: str | None = None
    mime_type: str | None = None
    server: str | None = None


@attrs.frozen
class RepoMapContext(Model):
    """Attaches an outline of the workspace's files to a prompt. ECA has deprecated it."""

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
    """A folder in which the server may work. `uri` is a `file:` URI, and `name` is for showing."""

    uri: str
    name: str


@attrs.frozen
class ClientInfo(Model):
    """The name and version of the editor, which the client sends in `Initialize`."""

    name: str
    version: str | None = None


@attrs.frozen(kw_only=True)
class InitializeResult(Model):
    """The server's answer to `Initialize`.

    The client keeps its greeting in `State.welcome_message`.
    """

    chat_welcome_message: Lax[str | None] = None


@attrs.frozen(kw_only=True)
class Initialize(Request[InitializeResult]):
    """The client's first request, which tells the server where to work.

    If you give a `process_id`, the server exits when that process does. `initialization_options`
    are merged into the server's configuration. See `split_options` before you put names such as
    those of environment variables in them.
    """

    METHOD = "initialize"
    workspace_folders: Sequence[WorkspaceFolder]
    capabilities: Mapping[str, Any] = attrs.Factory(lambda: {"codeAssistant": {"chat": True}})
    process_id: int | None = None
    client_info: ClientInfo | None = ClientInfo("sansio")
    # It is merged into the server's configuration, so it may hold keys.
    initialization_options: Mapping[str, Any] | None = attrs.field(default=None, repr=False)


@attrs.frozen(kw_only=True)
class PromptResult(Model):
    """The server's answer to a `Prompt`, which does not end the turn.

    Content comes both before and after it. `status` is "prompting" for an ordinary turn, "login" or
    "idle" for a step of a login, and "error" if the prompt was refused.
    """

    chat_id: str | None = None
    model: Lax[str | None] = None
    status: str = "prompting"


@attrs.frozen
class Prompt(Request[PromptResult]):
    """The request that sends the user's message, and so begins a turn.

    The answer comes as `ContentReceived` notifications for `chat_id`, which the client makes up for
    a new chat. `model`, `agent` and `variant` override the chat's selection. With `trust`, the
    server runs tools without asking, from now on in this chat.
    """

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
    """The server's answer to `QueryContext`: the contexts that match, ready to attach."""

    chat_id: Lax[str | None] = None
    contexts: LaxItems[tuple[ChatContext, ...]] = ()


@attrs.frozen
class QueryContext(Request[QueryContextResult]):
    """Asks the server for the contexts that complete `@query`, such as files and MCP resources.

    `contexts` are those that the user has chosen already, which the result leaves out. An empty
    query lists everything.
    """

    METHOD = "chat/queryContext"
    query: str = ""
    chat_id: str | None = attrs.field(default=None, kw_only=True)
    contexts: Sequence[ChatContext] = attrs.field(default=(), kw_only=True)


@attrs.frozen(kw_only=True)
class CommandArgument(Model):
    """One argument of a slash command, as the server describes it for an editor's completion."""

    name: str
    description: Lax[str | None] = None
    required: Lax[bool | None] = None


@attrs.frozen(kw_only=True)
class Command(Model):
    """A slash command that the server offers. To run it, send the prompt "/name arguments".

    `type` tells where it comes from, such as "native", "mcpPrompt" or "skill".
    """

    name: str
    description: Lax[str] = ""
    type: Lax[str] = "native"
    arguments: LaxItems[tuple[CommandArgument, ...]] = ()


@attrs.frozen(kw_only=True)
class QueryCommandsResult(Model):
    """The server's answer to `QueryCommands`: the slash commands that match the query."""

    chat_id: Lax[str | None] = None
    commands: LaxItems[tuple[Command, ...]] = ()


@attrs.frozen
class QueryCommands(Request[QueryCommandsResult]):
    """Asks the server for the slash commands that complete `/query`.

    An empty query lists them all.
    """

    METHOD = "chat/queryCommands"
    query: str = ""
    chat_id: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class ToolCallApprove(Notification):
    """The notification by which a client lets a waiting tool call run. `approve` sends it for you.

    With `save="session"`, the server allows calls like it until it exits.
    """

    METHOD = "chat/toolCallApprove"
    chat_id: str
    tool_call_id: str
    save: str | None = None


@attrs.frozen
class ToolCallReject(Notification):
    """The notification by which a client refuses a waiting tool call. `reject` sends it for you."""

    METHOD = "chat/toolCallReject"
    chat_id: str
    tool_call_id: str


@attrs.frozen
class PromptStop(Notification):
    """The notification by which a client stops a chat's turn. `cancel` sends it for you.

    The server rejects the calls that wait, and ends the turn. It ignores this if the chat is idle.
    """

    METHOD = "chat/promptStop"
    chat_id: str


@attrs.frozen(kw_only=True)
class SelectedModelChanged(Notification):
    """The notification that tells the server which model and variant the user has chosen.

    `select` sends it for you. Without a `chat_id`, the choice is for all chats.
    """

    METHOD = "chat/selectedModelChanged"
    model: str
    variant: str | None = None
    chat_id: str | None = None


@attrs.frozen(kw_only=True)
class SelectedAgentChanged(Notification):
    """The notification that tells the server which agent, such as "plan", the user has chosen.

    `select` sends it for you. Without a `chat_id`, the choice is for all chats.
    """

    METHOD = "chat/selectedAgentChanged"
    agent: str
    chat_id: str | None = None

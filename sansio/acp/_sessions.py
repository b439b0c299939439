"""The methods that a client calls, after `initialize`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

import attrs

from ..jsonrpc import Notification, Request, Unknown
from ..jsonrpc._deferred import frozen
from ._base import Base, Few, FewItems, Items, Maybe, MaybeItems
from ._content import (
    ContentBlock,
    EmbeddedResource,
    ResourceLink,
    TextContent,
)

StopReason: TypeAlias = Literal[
    "end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"
]
ConfigCategory: TypeAlias = Literal["mode", "model", "model_config", "thought_level"]


@frozen
class EnvVariable(Base):
    """An environment variable for a command."""

    name: str
    value: str = attrs.field(repr=False)


@frozen
class HttpHeader(Base):
    """A header for the requests to an MCP server."""

    name: str
    value: str = attrs.field(repr=False)


@frozen
class McpServerStdio(Base):
    """An MCP server that the agent is to start as a child process."""

    name: str
    command: str
    args: Sequence[str] = attrs.field(default=(), repr=False)
    env: Sequence[EnvVariable] = ()


@frozen
class McpServerHttp(Base):
    """An MCP server that the agent is to reach by streamable HTTP."""

    TAG = ("type", "http")
    name: str
    url: str = attrs.field(repr=False)
    headers: Sequence[HttpHeader] = ()


@frozen
class McpServerSse(Base):
    """An MCP server that the agent is to reach by MCP's older SSE transport."""

    TAG = ("type", "sse")
    name: str
    url: str = attrs.field(repr=False)
    headers: Sequence[HttpHeader] = ()


McpServer: TypeAlias = McpServerStdio | McpServerHttp | McpServerSse | Unknown


@frozen
class SystemPrompt(Base):
    """Instructions for a new session, which add to the agent's own or replace them."""

    mode: Literal["append", "override"] | str
    content: Sequence[ContentBlock]


@frozen
class SessionMode(Base):
    """One way in which an agent can work, such as planning or asking first."""

    id: str
    name: str
    description: Maybe[str] = None


@frozen
class SessionModeState(Base):
    """The modes that a session has, and the one that it is in."""

    current_mode_id: str
    available_modes: Items[SessionMode] = ()


@frozen
class ConfigChoice(Base):
    """One value that a `SelectConfigOption` can have."""

    value: str
    name: str
    description: Maybe[str] = None


@frozen
class ConfigChoiceGroup(Base):
    """Some of the values of a `SelectConfigOption`, under a heading."""

    group: str
    name: str
    options: Items[ConfigChoice] = ()


@frozen
class SelectConfigOption(Base):
    """A setting of a session that has one value out of several, such as the model."""

    TAG = ("type", "select")
    id: str
    name: str
    current_value: str
    options: Sequence[ConfigChoice] | Sequence[ConfigChoiceGroup]
    description: Maybe[str] = None
    category: Maybe[ConfigCategory | str] = None

    @property
    def choices(self) -> list[ConfigChoice]:
        """The options, without their groups."""
        choices: list[ConfigChoice] = []
        for option in self.options:
            choices += option.options if isinstance(option, ConfigChoiceGroup) else [option]
        return choices


@frozen
class BooleanConfigOption(Base):
    """A setting of a session that is on or off."""

    TAG = ("type", "boolean")
    id: str
    name: str
    current_value: bool
    description: Maybe[str] = None
    category: Maybe[ConfigCategory | str] = None


ConfigOption: TypeAlias = SelectConfigOption | BooleanConfigOption | Unknown


class EmptyResponse(Base):
    """The result of every method that has nothing to return but `meta`."""

    __slots__ = ()


@frozen
class AuthenticateRequest(Base, Request[EmptyResponse]):
    """Logs in by one of the methods that the agent named in `initialize`."""

    METHOD = "authenticate"
    method_id: str


class LogoutRequest(Base, Request[EmptyResponse]):
    """Asks the agent to forget its login."""

    __slots__ = ()
    METHOD = "logout"


@frozen
class NewSessionResponse(Base):
    """The id of a new session, and its modes and config options."""

    session_id: str
    modes: Maybe[SessionModeState] = None
    config_options: MaybeItems[ConfigOption] = None


@frozen
class NewSessionRequest(Base, Request[NewSessionResponse]):
    """Begins a conversation that works in `cwd`, which is an absolute path."""

    METHOD = "session/new"
    cwd: str
    mcp_servers: Sequence[McpServer] = ()
    additional_directories: Few[str] = ()
    system_prompt: SystemPrompt | None = None


@frozen
class LoadSessionResponse(Base):
    """The result of `session/load` and of `session/resume`."""

    modes: Maybe[SessionModeState] = None
    config_options: MaybeItems[ConfigOption] = None


@frozen
class _Reopening(Base):
    session_id: str
    cwd: str
    mcp_servers: Sequence[McpServer] = ()
    additional_directories: Few[str] = ()
    system_prompt: SystemPrompt | None = None


class LoadSessionRequest(_Reopening, Request[LoadSessionResponse]):
    """The agent replays the session's history, as updates, before it answers."""

    __slots__ = ()
    METHOD = "session/load"


class ResumeSessionRequest(_Reopening, Request[LoadSessionResponse]):
    """As a load, with no replay."""

    __slots__ = ()
    METHOD = "session/resume"


@frozen
class SessionInfo(Base):
    """One session in the agent's list."""

    session_id: str
    cwd: str
    additional_directories: FewItems[str] = ()
    title: Maybe[str] = None
    updated_at: Maybe[str] = None


@frozen
class ListSessionsResponse(Base):
    """One page of sessions. Pass `next_cursor`, if there is one, for the next."""

    sessions: Items[SessionInfo] = ()
    next_cursor: Maybe[str] = None


@frozen
class ListSessionsRequest(Base, Request[ListSessionsResponse]):
    """Asks for one page of the agent's sessions, or of those in `cwd`."""

    METHOD = "session/list"
    cwd: str | None = None
    cursor: str | None = None


@frozen
class CloseSessionRequest(Base, Request[EmptyResponse]):
    """Asks the agent to cancel a session's work, and to free it."""

    METHOD = "session/close"
    session_id: str


@frozen
class DeleteSessionRequest(Base, Request[EmptyResponse]):
    """Asks the agent to drop a session from its list."""

    METHOD = "session/delete"
    session_id: str


@frozen
class SetSessionModeRequest(Base, Request[EmptyResponse]):
    """Puts a session into one of its modes."""

    METHOD = "session/set_mode"
    session_id: str
    mode_id: str


@frozen
class SetSessionModelRequest(Base, Request[EmptyResponse]):
    """Chooses one of a session's `models`. It is not standard, but many agents answer it."""

    METHOD = "session/set_model"
    session_id: str
    model_id: str


@frozen
class SetSessionConfigOptionResponse(Base):
    """All of the session's config options, since one may change others."""

    config_options: Items[ConfigOption] = ()


@frozen
class SetSessionConfigOptionRequest(Base, Request[SetSessionConfigOptionResponse]):
    """`type` is filled in for a boolean `value`."""

    METHOD = "session/set_config_option"
    session_id: str
    config_id: str
    value: str | bool
    type: str | None = None

    def __attrs_post_init__(self) -> None:
        if isinstance(self.value, bool):
            object.__setattr__(self, "type", "boolean")


@frozen
class PromptResponse(Base):
    """Ends a turn, and says why. The agent's text came earlier, in updates."""

    stop_reason: StopReason | str


@frozen
class PromptRequest(Base, Request[PromptResponse]):
    """The user's message, which begins a turn. The response comes when the turn ends."""

    METHOD = "session/prompt"
    session_id: str
    prompt: Sequence[ContentBlock]

    @property
    def text(self) -> str:
        """The text blocks, joined, with the URI of each mentioned file in its place."""
        text, after_mention = "", False
        for block in self.prompt:
            if isinstance(block, TextContent):
                part, is_mention = block.text, False
            elif isinstance(block, ResourceLink):
                part, is_mention = block.uri, True
            elif isinstance(block, EmbeddedResource):
                part, is_mention = block.resource.uri, True
            else:
                continue
            if (is_mention or after_mention) and text[-1:].strip() and part[:1].strip():
                text += " "
            text, after_mention = text + part, is_mention
        return text


@frozen
class CancelNotification(Base, Notification):
    """Asks the agent to end a session's turn, with the stop reason "cancelled"."""

    METHOD = "session/cancel"
    session_id: str

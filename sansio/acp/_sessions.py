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
    name: str
    value: str = attrs.field(repr=False)


@frozen
class HttpHeader(Base):
    name: str
    value: str = attrs.field(repr=False)


@frozen
class McpServerStdio(Base):
    name: str
    command: str
    args: Sequence[str] = attrs.field(default=(), repr=False)
    env: Sequence[EnvVariable] = ()


@frozen
class McpServerHttp(Base):
    TAG = ("type", "http")
    name: str
    url: str = attrs.field(repr=False)
    headers: Sequence[HttpHeader] = ()


@frozen
class McpServerSse(Base):
    TAG = ("type", "sse")
    name: str
    url: str = attrs.field(repr=False)
    headers: Sequence[HttpHeader] = ()


McpServer: TypeAlias = McpServerStdio | McpServerHttp | McpServerSse | Unknown


@frozen
class SystemPrompt(Base):
    mode: Literal["append", "override"] | str
    content: Sequence[ContentBlock]


@frozen
class SessionMode(Base):
    id: str
    name: str
    description: Maybe[str] = None


@frozen
class SessionModeState(Base):
    current_mode_id: str
    available_modes: Items[SessionMode] = ()


@frozen
class ConfigChoice(Base):
    value: str
    name: str
    description: Maybe[str] = None


@frozen
class ConfigChoiceGroup(Base):
    group: str
    name: str
    options: Items[ConfigChoice] = ()


@frozen
class SelectConfigOption(Base):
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
    METHOD = "authenticate"
    method_id: str


class LogoutRequest(Base, Request[EmptyResponse]):
    __slots__ = ()
    METHOD = "logout"


@frozen
class NewSessionResponse(Base):
    session_id: str
    modes: Maybe[SessionModeState] = None
    config_options: MaybeItems[ConfigOption] = None


@frozen
class NewSessionRequest(Base, Request[NewSessionResponse]):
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
    session_id: str
    cwd: str
    additional_directories: FewItems[str] = ()
    title: Maybe[str] = None
    updated_at: Maybe[str] = None


@frozen
class ListSessionsResponse(Base):
    sessions: Items[SessionInfo] = ()
    next_cursor: Maybe[str] = None


@frozen
class ListSessionsRequest(Base, Request[ListSessionsResponse]):
    METHOD = "session/list"
    cwd: str | None = None
    cursor: str | None = None


@frozen
class CloseSessionRequest(Base, Request[EmptyResponse]):
    METHOD = "session/close"
    session_id: str


@frozen
class DeleteSessionRequest(Base, Request[EmptyResponse]):
    METHOD = "session/delete"
    session_id: str


@frozen
class SetSessionModeRequest(Base, Request[EmptyResponse]):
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
    stop_reason: StopReason | str


@frozen
class PromptRequest(Base, Request[PromptResponse]):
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
    METHOD = "session/cancel"
    session_id: str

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
    """An environment variable for an MCP server or a terminal's command.

    Its value may be a secret, so the repr leaves it out.
    """

    name: str
    value: str = attrs.field(repr=False)


@frozen
class HttpHeader(Base):
    """A header that the agent is to send with its requests to an MCP server.

    Its value may be a secret, so the repr leaves it out.
    """

    name: str
    value: str = attrs.field(repr=False)


@frozen
class McpServerStdio(Base):
    """An MCP server that the agent is to start as a child process.

    The client lists it in `mcp_servers` when it opens a session. Every agent supports this kind.
    `command` should be an absolute path.
    """

    name: str
    command: str
    args: Sequence[str] = attrs.field(default=(), repr=False)
    env: Sequence[EnvVariable] = ()


@frozen
class McpServerHttp(Base):
    """An MCP server that the agent is to reach by streamable HTTP.

    The client lists it in `mcp_servers` when it opens a session, if the agent advertises
    `mcp_capabilities.http`.
    """

    TAG = ("type", "http")
    name: str
    url: str = attrs.field(repr=False)
    headers: Sequence[HttpHeader] = ()


@frozen
class McpServerSse(Base):
    """An MCP server that the agent is to reach by MCP's older SSE transport.

    The client lists it in `mcp_servers` when it opens a session, if the agent advertises
    `mcp_capabilities.sse`.
    """

    TAG = ("type", "sse")
    name: str
    url: str = attrs.field(repr=False)
    headers: Sequence[HttpHeader] = ()


McpServer: TypeAlias = McpServerStdio | McpServerHttp | McpServerSse | Unknown


@frozen
class SystemPrompt(Base):
    """Instructions that a client gives to the agent when it opens a session.

    With the mode "append" they are added to the agent's own, and with "override" they replace them.
    Each needs a capability of the agent's.
    """

    mode: Literal["append", "override"] | str
    content: Sequence[ContentBlock]


@frozen
class SessionMode(Base):
    """One way in which an agent can work, such as planning or asking before each edit.

    Show `name` to the user, and pass `id` to `Session.set_mode`.
    """

    id: str
    name: str
    description: Maybe[str] = None


@frozen
class SessionModeState(Base):
    """The modes that a session has, and the one that it is in.

    The agent sends it in the response that opens the session. A client finds the current one in
    `session.state.modes`.
    """

    current_mode_id: str
    available_modes: Items[SessionMode] = ()


@frozen
class ConfigChoice(Base):
    """One value that a `SelectConfigOption` can have.

    Show `name` to the user, and pass `value` to `Session.set_config_option`.
    """

    value: str
    name: str
    description: Maybe[str] = None


@frozen
class ConfigChoiceGroup(Base):
    """Some of the values of a `SelectConfigOption`, such as one provider's models.

    `name` is the heading to show above them, and `group` is its id.
    """

    group: str
    name: str
    options: Items[ConfigChoice] = ()


@frozen
class SelectConfigOption(Base):
    """A setting of a session that has one value out of several, such as the model.

    The agent lists its options when a session opens, and again whenever one changes. `category`
    says what a setting is for, since each agent picks its own `id`.
    """

    TAG = ("type", "select")
    id: str
    name: str
    current_value: str
    options: Sequence[ConfigChoice] | Sequence[ConfigChoiceGroup]
    description: Maybe[str] = None
    category: Maybe[ConfigCategory | str] = None

    @property
    def choices(self) -> list[ConfigChoice]:
        """All the values that the option can have, in one list, without their groups."""
        choices: list[ConfigChoice] = []
        for option in self.options:
            choices += option.options if isinstance(option, ConfigChoiceGroup) else [option]
        return choices


@frozen
class BooleanConfigOption(Base):
    """A setting of a session that is on or off.

    An agent lists it among the session's config options only if the client has advertised
    `session.config_options.boolean`.
    """

    TAG = ("type", "boolean")
    id: str
    name: str
    current_value: bool
    description: Maybe[str] = None
    category: Maybe[ConfigCategory | str] = None


ConfigOption: TypeAlias = SelectConfigOption | BooleanConfigOption | Unknown


class EmptyResponse(Base):
    """The result of every method that has nothing to return but `meta`.

    A handler can return None in its place.
    """

    __slots__ = ()


@frozen
class AuthenticateRequest(Base, Request[EmptyResponse]):
    """A client's request to log in, which `Client.authenticate` sends.

    `method_id` is the id of one of the methods that the agent listed in its answer to `initialize`.
    """

    METHOD = "authenticate"
    method_id: str


class LogoutRequest(Base, Request[EmptyResponse]):
    """A client's request that the agent forget its login, which `Client.logout` sends.

    It needs the agent's capability `auth.logout`.
    """

    __slots__ = ()
    METHOD = "logout"


@frozen
class NewSessionResponse(Base):
    """The agent's answer to a `NewSessionRequest`.

    The client names `session_id` in all that it later sends about the session. `modes` and
    `config_options` say what can be chosen in it.
    """

    session_id: str
    modes: Maybe[SessionModeState] = None
    config_options: MaybeItems[ConfigOption] = None


@frozen
class NewSessionRequest(Base, Request[NewSessionResponse]):
    """A client's request to begin a conversation, which `Client.new_session` sends.

    The agent is to work in `cwd` and `additional_directories`, which are absolute paths, and to
    connect to `mcp_servers`.
    """

    METHOD = "session/new"
    cwd: str
    mcp_servers: Sequence[McpServer] = ()
    additional_directories: Few[str] = ()
    system_prompt: SystemPrompt | None = None


@frozen
class LoadSessionResponse(Base):
    """The agent's answer to a `LoadSessionRequest` or a `ResumeSessionRequest`.

    `modes` and `config_options` say what can be chosen in the session, and what is chosen now.
    """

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
    """A client's request to reopen an earlier session, with its history.

    The agent replays the history as updates before it answers. The other fields are as in a
    `NewSessionRequest`. It needs the capability `load_session`.
    """

    __slots__ = ()
    METHOD = "session/load"


class ResumeSessionRequest(_Reopening, Request[LoadSessionResponse]):
    """A client's request to reopen an earlier session, with no replay of its history.

    The other fields are as in a `NewSessionRequest`. It needs the capability
    `session_capabilities.resume`.
    """

    __slots__ = ()
    METHOD = "session/resume"


@frozen
class SessionInfo(Base):
    """One session in the agent's list, as `Client.list_sessions` returns it.

    Pass its `session_id` and `cwd` to `load_session` or `resume_session`. `updated_at` is the time
    of its last activity, in ISO 8601.
    """

    session_id: str
    cwd: str
    additional_directories: FewItems[str] = ()
    title: Maybe[str] = None
    updated_at: Maybe[str] = None


@frozen
class ListSessionsResponse(Base):
    """The agent's answer to a `ListSessionsRequest`: one page of its sessions.

    If there are more, `next_cursor` is set, and the client sends it as the `cursor` of its next
    request.
    """

    sessions: Items[SessionInfo] = ()
    next_cursor: Maybe[str] = None


@frozen
class ListSessionsRequest(Base, Request[ListSessionsResponse]):
    """A client's request for one page of the sessions that the agent has stored.

    With `cwd`, only the sessions that work there are listed. `cursor` comes from the page before.
    `Client.list_sessions` fetches every page.
    """

    METHOD = "session/list"
    cwd: str | None = None
    cursor: str | None = None


@frozen
class CloseSessionRequest(Base, Request[EmptyResponse]):
    """A client's request that the agent cancel a session's work and free its resources.

    An agent that stores its sessions can still load or resume this one later.
    """

    METHOD = "session/close"
    session_id: str


@frozen
class DeleteSessionRequest(Base, Request[EmptyResponse]):
    """A client's request that the agent drop a session from its list.

    The session does not have to be open. It needs the capability `session_capabilities.delete`.
    """

    METHOD = "session/delete"
    session_id: str


@frozen
class SetSessionModeRequest(Base, Request[EmptyResponse]):
    """A client's request to put a session in another of its modes.

    `mode_id` is the id of one of the session's `available_modes`. `Session.set_mode` sends it.
    """

    METHOD = "session/set_mode"
    session_id: str
    mode_id: str


@frozen
class SetSessionModelRequest(Base, Request[EmptyResponse]):
    """A client's request to choose one of the models in `SessionState.models`.

    It is not standard, but the agents that list their models in that way answer it.
    `Session.configure` sends it where it is needed.
    """

    METHOD = "session/set_model"
    session_id: str
    model_id: str


@frozen
class SetSessionConfigOptionResponse(Base):
    """The agent's answer to a `SetSessionConfigOptionRequest`.

    It has all of the session's config options, since a change of one may change others.
    """

    config_options: Items[ConfigOption] = ()


@frozen
class SetSessionConfigOptionRequest(Base, Request[SetSessionConfigOptionResponse]):
    """A client's request to give one of a session's config options a new value.

    `config_id` is the option's `id`. Leave `type` out, since it is filled in for a boolean `value`.
    """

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
    """The agent's answer to a `PromptRequest`, which ends the turn.

    It has no text, since that came earlier in updates. `stop_reason` is "end_turn" if the agent
    finished, "max_tokens" or "max_turn_requests" if it reached a limit, "refusal", or "cancelled".
    """

    stop_reason: StopReason | str

    @property
    def expects_secret(self) -> bool:
        """Whether the agent says that the session's next prompt is a secret, such as an API key.

        This library's bridges say so in `meta`, during a login. A client should then neither show
        that prompt nor save it.
        """
        return (self.meta or {}).get("sansio") == {"secretInput": True}


@frozen
class PromptRequest(Base, Request[PromptResponse]):
    """The user's message, which the client sends to begin a turn.

    The agent then sends updates, and perhaps requests of its own. It answers this request only when
    the turn ends.
    """

    METHOD = "session/prompt"
    session_id: str
    prompt: Sequence[ContentBlock]

    @property
    def text(self) -> str:
        """The prompt as one string: its text blocks, and the URI of each file that it mentions.

        Images, audio and the contents of embedded files are left out. Those are in `prompt`.
        """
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
    """Sent by a client to ask the agent to end a session's turn.

    The agent may still send updates, and then answers the prompt with the stop reason "cancelled".
    `Session.cancel` sends it.
    """

    METHOD = "session/cancel"
    session_id: str

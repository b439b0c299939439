"""The models of `initialize`: all that an agent loads before its first reply."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, TypeAlias

import attrs

from ..jsonrpc import Request, Wire
from ..jsonrpc._deferred import frozen
from ._base import Base, Few, Items, Lenient, Maybe

PROTOCOL_VERSION = 1


class Supported(Base):
    """A capability that is on by being present."""

    __slots__ = ()


@frozen
class Implementation(Base):
    """The name and version of a client or an agent."""

    name: str
    version: str
    title: Maybe[str] = None


@frozen(kw_only=True)
class FileSystemCapabilities(Base):
    """Whether a client reads and writes text files for its agent."""

    read_text_file: Lenient[bool] = False
    write_text_file: Lenient[bool] = False


@frozen(kw_only=True)
class AuthCapabilities(Base):
    """Whether a client can run an agent's login in a terminal."""

    terminal: Lenient[bool] = False


@frozen(kw_only=True)
class ElicitationCapabilities(Base):
    """Whether a client can ask its user by a form, and by a URL."""

    form: Maybe[Supported] = None
    url: Maybe[Supported] = None


@frozen(kw_only=True)
class ConfigOptionCapabilities(Base):
    """Whether a client can show config options that are booleans."""

    boolean: Maybe[Supported] = None


@frozen(kw_only=True)
class ClientSessionCapabilities(Base):
    """The optional updates and settings of a session that a client understands."""

    compaction: Maybe[Supported] = None
    notices: Maybe[Supported] = None
    config_options: Maybe[ConfigOptionCapabilities] = None


@frozen(kw_only=True)
class ClientCapabilities(Base):
    """What a client offers to its agent, as it says in `initialize`."""

    fs: Lenient[FileSystemCapabilities] = FileSystemCapabilities()
    terminal: Lenient[bool] = False
    auth: Lenient[AuthCapabilities] = AuthCapabilities()
    elicitation: Maybe[ElicitationCapabilities] = None
    plan: Maybe[Supported] = None
    subagents: Maybe[Supported] = None
    session: Maybe[ClientSessionCapabilities] = None


@frozen(kw_only=True)
class PromptCapabilities(Base):
    """The content, besides text and links, that an agent accepts in a prompt."""

    image: Lenient[bool] = False
    audio: Lenient[bool] = False
    embedded_context: Lenient[bool] = False


@frozen(kw_only=True)
class McpCapabilities(Base):
    """The transports, besides stdio, by which an agent can reach MCP servers."""

    http: Lenient[bool] = False
    sse: Lenient[bool] = False


@frozen(kw_only=True)
class SystemPromptModeCapabilities(Base):
    """Whether a client's system prompt may replace the agent's own."""

    override: Maybe[Supported] = None


@frozen(kw_only=True)
class SystemPromptCapabilities(Base):
    """Says that an agent accepts a `SystemPrompt` for a new session."""

    mode: Maybe[SystemPromptModeCapabilities] = None


@frozen(kw_only=True)
class SessionCapabilities(Base):
    """The optional session methods and fields that an agent supports."""

    list: Maybe[Supported] = None
    delete: Maybe[Supported] = None
    resume: Maybe[Supported] = None
    close: Maybe[Supported] = None
    additional_directories: Maybe[Supported] = None
    system_prompt: Maybe[SystemPromptCapabilities] = None


@frozen(kw_only=True)
class AgentAuthCapabilities(Base):
    """Whether an agent can log out."""

    logout: Maybe[Supported] = None


@frozen(kw_only=True)
class AgentCapabilities(Base):
    """What an agent can do beyond the minimum, as it says in `initialize`."""

    load_session: Lenient[bool] = False
    prompt_capabilities: Lenient[PromptCapabilities] = PromptCapabilities()
    mcp_capabilities: Lenient[McpCapabilities] = McpCapabilities()
    session_capabilities: Lenient[SessionCapabilities] = SessionCapabilities()
    auth: Lenient[AgentAuthCapabilities] = AgentAuthCapabilities()


@frozen
class AuthMethodAgent(Base):
    """A method that goes through `authenticate`. One of an unknown `type` is read as this too."""

    id: str
    name: str
    description: Maybe[str] = None


@frozen
class AuthMethodTerminal(Base):
    """The user runs the agent's command in a terminal, with `args` and `env` added."""

    TAG = ("type", "terminal")
    id: str
    name: str
    description: Maybe[str] = None
    args: Few[str] = ()
    env: Annotated[Mapping[str, str], Wire(omit_default=True)] = attrs.field(
        factory=dict, repr=False, hash=False
    )


AuthMethod: TypeAlias = AuthMethodAgent | AuthMethodTerminal


@frozen
class InitializeResponse(Base):
    """The agent's version, its capabilities and its ways to log in."""

    protocol_version: int | str  # Some peers send a date.
    agent_capabilities: Lenient[AgentCapabilities] = AgentCapabilities()
    auth_methods: Items[AuthMethod] = ()
    agent_info: Maybe[Implementation] = None


@frozen
class InitializeRequest(Base, Request[InitializeResponse]):
    """The first request of a connection, with the client's version and capabilities."""

    METHOD = "initialize"
    protocol_version: int | str
    client_capabilities: Lenient[ClientCapabilities] = ClientCapabilities()
    client_info: Maybe[Implementation] = None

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
    name: str
    version: str
    title: Maybe[str] = None


@frozen(kw_only=True)
class FileSystemCapabilities(Base):
    read_text_file: Lenient[bool] = False
    write_text_file: Lenient[bool] = False


@frozen(kw_only=True)
class AuthCapabilities(Base):
    terminal: Lenient[bool] = False


@frozen(kw_only=True)
class ElicitationCapabilities(Base):
    form: Maybe[Supported] = None
    url: Maybe[Supported] = None


@frozen(kw_only=True)
class ConfigOptionCapabilities(Base):
    boolean: Maybe[Supported] = None


@frozen(kw_only=True)
class ClientSessionCapabilities(Base):
    compaction: Maybe[Supported] = None
    notices: Maybe[Supported] = None
    config_options: Maybe[ConfigOptionCapabilities] = None


@frozen(kw_only=True)
class ClientCapabilities(Base):
    fs: Lenient[FileSystemCapabilities] = FileSystemCapabilities()
    terminal: Lenient[bool] = False
    auth: Lenient[AuthCapabilities] = AuthCapabilities()
    elicitation: Maybe[ElicitationCapabilities] = None
    plan: Maybe[Supported] = None
    subagents: Maybe[Supported] = None
    session: Maybe[ClientSessionCapabilities] = None


@frozen(kw_only=True)
class PromptCapabilities(Base):
    image: Lenient[bool] = False
    audio: Lenient[bool] = False
    embedded_context: Lenient[bool] = False


@frozen(kw_only=True)
class McpCapabilities(Base):
    http: Lenient[bool] = False
    sse: Lenient[bool] = False


@frozen(kw_only=True)
class SystemPromptModeCapabilities(Base):
    override: Maybe[Supported] = None


@frozen(kw_only=True)
class SystemPromptCapabilities(Base):
    mode: Maybe[SystemPromptModeCapabilities] = None


@frozen(kw_only=True)
class SessionCapabilities(Base):
    list: Maybe[Supported] = None
    delete: Maybe[Supported] = None
    resume: Maybe[Supported] = None
    close: Maybe[Supported] = None
    additional_directories: Maybe[Supported] = None
    system_prompt: Maybe[SystemPromptCapabilities] = None


@frozen(kw_only=True)
class AgentAuthCapabilities(Base):
    logout: Maybe[Supported] = None


@frozen(kw_only=True)
class AgentCapabilities(Base):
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
    protocol_version: int | str  # Some peers send a date.
    agent_capabilities: Lenient[AgentCapabilities] = AgentCapabilities()
    auth_methods: Items[AuthMethod] = ()
    agent_info: Maybe[Implementation] = None


@frozen
class InitializeRequest(Base, Request[InitializeResponse]):
    METHOD = "initialize"
    protocol_version: int | str
    client_capabilities: Lenient[ClientCapabilities] = ClientCapabilities()
    client_info: Maybe[Implementation] = None

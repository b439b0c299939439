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
    """The value of a capability that has no options of its own.

    Give `Supported()` to turn such a capability on, and leave it None to keep it off. On the wire
    it is an empty object.
    """

    __slots__ = ()


@frozen
class Implementation(Base):
    """The name and version of a client or an agent, which each sends in `initialize`.

    `name` is for programs to recognize, and `title` is for showing to the user.
    """

    name: str
    version: str
    title: Maybe[str] = None


@frozen(kw_only=True)
class FileSystemCapabilities(Base):
    """Whether a client reads and writes text files for its agent.

    `Client` sets these for you when you give it `files=`, or handlers for the two methods.
    """

    read_text_file: Lenient[bool] = False
    write_text_file: Lenient[bool] = False


@frozen(kw_only=True)
class AuthCapabilities(Base):
    """The kinds of login that a client can help with.

    With `terminal`, it can run the agent's command in a terminal, so the agent may offer an
    `AuthMethodTerminal`.
    """

    terminal: Lenient[bool] = False


@frozen(kw_only=True)
class ElicitationCapabilities(Base):
    """Whether a client can put an agent's questions to its user as a form, and as a URL.

    A client with an `on_elicitation` handler advertises both, unless you name only one here.
    """

    form: Maybe[Supported] = None
    url: Maybe[Supported] = None


@frozen(kw_only=True)
class ConfigOptionCapabilities(Base):
    """The kinds of config option, besides selections, that a client can show.

    Without `boolean`, an agent leaves each `BooleanConfigOption` out of its lists.
    """

    boolean: Maybe[Supported] = None


@frozen(kw_only=True)
class ClientSessionCapabilities(Base):
    """The optional updates and settings of a session that a client understands.

    With `compaction` the agent may send a `CompactionUpdate`, and with `notices` a `Notice`.
    """

    compaction: Maybe[Supported] = None
    notices: Maybe[Supported] = None
    config_options: Maybe[ConfigOptionCapabilities] = None


@frozen(kw_only=True)
class ClientCapabilities(Base):
    """What a client offers to its agent, as it says in `initialize`.

    `Client` fills in `fs`, `terminal` and `elicitation` from its handlers. Set `plan` if you show a
    `PlanUpdate`, and `subagents` if you show a `SubagentUpdate`. An agent that sends what was not
    advertised gets a `CapabilityError`.
    """

    fs: Lenient[FileSystemCapabilities] = FileSystemCapabilities()
    terminal: Lenient[bool] = False
    auth: Lenient[AuthCapabilities] = AuthCapabilities()
    elicitation: Maybe[ElicitationCapabilities] = None
    plan: Maybe[Supported] = None
    subagents: Maybe[Supported] = None
    session: Maybe[ClientSessionCapabilities] = None


@frozen(kw_only=True)
class PromptCapabilities(Base):
    """The content, besides text and links, that an agent accepts in a prompt.

    `embedded_context` stands for `EmbeddedResource`. A client that tries to send any other block
    gets a `CapabilityError`.
    """

    image: Lenient[bool] = False
    audio: Lenient[bool] = False
    embedded_context: Lenient[bool] = False


@frozen(kw_only=True)
class McpCapabilities(Base):
    """The transports by which an agent can reach MCP servers, besides stdio.

    With `http` a session may be given an `McpServerHttp`, and with `sse` an `McpServerSse`.
    """

    http: Lenient[bool] = False
    sse: Lenient[bool] = False


@frozen(kw_only=True)
class SystemPromptModeCapabilities(Base):
    """The modes of a `SystemPrompt` that an agent accepts besides "append".

    With `override`, the client's instructions may take the place of the agent's own.
    """

    override: Maybe[Supported] = None


@frozen(kw_only=True)
class SystemPromptCapabilities(Base):
    """Says that an agent accepts a `SystemPrompt` when a session is opened.

    Such an agent can always append to its own instructions. `mode` lists what else it can do.
    """

    mode: Maybe[SystemPromptModeCapabilities] = None


@frozen(kw_only=True)
class SessionCapabilities(Base):
    """The optional session methods and fields that an agent supports.

    `Agent` sets `list`, `delete`, `resume` and `close` when you give it their handlers. Set the
    other two yourself if your handlers use those fields of the request.
    """

    list: Maybe[Supported] = None
    delete: Maybe[Supported] = None
    resume: Maybe[Supported] = None
    close: Maybe[Supported] = None
    additional_directories: Maybe[Supported] = None
    system_prompt: Maybe[SystemPromptCapabilities] = None


@frozen(kw_only=True)
class AgentAuthCapabilities(Base):
    """Whether an agent can log out. `Agent` sets it if it has a `logout` handler."""

    logout: Maybe[Supported] = None


@frozen(kw_only=True)
class AgentCapabilities(Base):
    """What an agent can do beyond the minimum, as it says in its answer to `initialize`.

    A client finds it in `client.agent.agent_capabilities`. A call that needs a missing capability
    raises `CapabilityError`, and nothing is sent.
    """

    load_session: Lenient[bool] = False
    prompt_capabilities: Lenient[PromptCapabilities] = PromptCapabilities()
    mcp_capabilities: Lenient[McpCapabilities] = McpCapabilities()
    session_capabilities: Lenient[SessionCapabilities] = SessionCapabilities()
    auth: Lenient[AgentAuthCapabilities] = AgentAuthCapabilities()


@frozen
class AuthMethodAgent(Base):
    """A way to log in that the agent carries out itself.

    The agent lists it in its answer to `initialize`, and the client passes its `id` to
    `authenticate`. A method of an unknown `type` is read as this class too.
    """

    id: str
    name: str
    description: Maybe[str] = None


@frozen
class AuthMethodTerminal(Base):
    """A way to log in for which the user runs the agent's command in a terminal.

    The client adds `args` and `env` to that command, waits for it to end, and then connects again.
    It does not call `authenticate`.
    """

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
    """The agent's answer to `initialize`, which a client keeps as `client.agent`.

    It has the version of ACP that the agent will speak, what it can do, its ways to log in, and its
    name.
    """

    protocol_version: int | str  # Some peers send a date.
    agent_capabilities: Lenient[AgentCapabilities] = AgentCapabilities()
    auth_methods: Items[AuthMethod] = ()
    agent_info: Maybe[Implementation] = None


@frozen
class InitializeRequest(Base, Request[InitializeResponse]):
    """The first request of a connection, which the client sends.

    It has the latest version of ACP that the client speaks, what it offers, and its name. An
    agent's handlers find it in `context.client`.
    """

    METHOD = "initialize"
    protocol_version: int | str
    client_capabilities: Lenient[ClientCapabilities] = ClientCapabilities()
    client_info: Maybe[Implementation] = None

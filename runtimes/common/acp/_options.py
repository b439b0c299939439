"""The options of clients, sessions and agents, and the types of their handlers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar

from sansio import acp

if TYPE_CHECKING:
    import ssl

    from sansio.acp._base import Meta
    from sansio.http import HeadersLike
    from sansio.jsonrpc import Problem

    from ..._os.child import Stderr
    from ..._os.command import Text
    from ..._os.traffic import TrafficLog
    from ..._os.workspace import LocalFiles, LocalTerminals
    from ._client import ClientContext
    from ._context import AgentContext, Turn

Params = TypeVar("Params")
Result = TypeVar("Result")

Permitting: TypeAlias = "acp.RequestPermissionResponse | bool"
"""What `on_permission` returns."""
Stopping: TypeAlias = "acp.StopReason | acp.PromptResponse | None"
"""What a prompt handler returns."""

OnUpdate: TypeAlias = Callable[["acp.SessionNotification", "ClientContext"], object]
OnPermission: TypeAlias = Callable[
    ["acp.RequestPermissionRequest", "ClientContext"], "Permitting | Awaitable[Permitting]"
]
OnElicitation: TypeAlias = Callable[
    ["acp.CreateElicitationRequest", "ClientContext"],
    "acp.CreateElicitationResponse | Awaitable[acp.CreateElicitationResponse]",
]
PromptHandler: TypeAlias = Callable[["Turn"], "Stopping | Awaitable[Stopping]"]
AgentHandler: TypeAlias = Callable[[Params, "AgentContext"], Result | Awaitable[Result]]


class SessionOptions(TypedDict, total=False):
    """What a session may be opened with. All but stdio MCP servers need a capability."""

    mcp_servers: Sequence[acp.McpServer]
    additional_directories: Sequence[Text]
    system_prompt: acp.SystemPrompt | None
    meta: Meta


class ConnectingOptions(TypedDict, total=False):
    """The options of `Client` that are the same on every runtime."""

    files: LocalFiles | None
    terminals: LocalTerminals | None
    capabilities: acp.ClientCapabilities | None
    info: acp.Implementation | None
    meta: Meta
    cwd: Text | None
    env: Mapping[str, str | None] | None
    inherit_env: bool
    stderr: Stderr
    headers: HeadersLike
    tls: ssl.SSLContext | None
    startup_timeout: float
    request_timeout: float | None
    close_timeout: float
    max_size: int
    max_buffered_bytes: int
    on_problem: Callable[[Problem], object] | None
    log: TrafficLog | None


class ClientOptions(ConnectingOptions, total=False):
    """The options of `Client`."""

    on_update: OnUpdate | None
    on_permission: OnPermission | None
    on_elicitation: OnElicitation | None
    handlers: Mapping[Any, Callable[[Any, ClientContext], object]] | None


class ServingOptions(TypedDict, total=False):
    """The options that `Agent` and `Bridge` share."""

    info: acp.Implementation | None
    capabilities: acp.AgentCapabilities | None
    auth_methods: Sequence[acp.AuthMethod]
    require_auth: bool | None
    new_session_id: Callable[[], str] | None
    max_sessions: int
    max_size: int
    close_timeout: float
    on_problem: Callable[[Problem], object] | None
    log: TrafficLog | None


class AgentOptions(ServingOptions, total=False):
    """The options of `Agent`."""

    authenticate: AgentHandler[acp.AuthenticateRequest, acp.EmptyResponse | None]
    logout: AgentHandler[acp.LogoutRequest, acp.EmptyResponse | None]
    new_session: AgentHandler[acp.NewSessionRequest, acp.NewSessionResponse | None]
    load_session: AgentHandler[acp.LoadSessionRequest, acp.LoadSessionResponse | None]
    resume_session: AgentHandler[acp.ResumeSessionRequest, acp.LoadSessionResponse | None]
    list_sessions: AgentHandler[acp.ListSessionsRequest, acp.ListSessionsResponse]
    close_session: AgentHandler[acp.CloseSessionRequest, acp.EmptyResponse | None]
    delete_session: AgentHandler[acp.DeleteSessionRequest, acp.EmptyResponse | None]
    set_mode: AgentHandler[acp.SetSessionModeRequest, acp.EmptyResponse | None]
    set_config_option: AgentHandler[
        acp.SetSessionConfigOptionRequest, acp.SetSessionConfigOptionResponse
    ]
    handlers: Mapping[Any, AgentHandler[Any, object]]

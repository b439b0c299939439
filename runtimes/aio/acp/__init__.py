"""Agent Client Protocol clients, agents and bridges, on asyncio and trio."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ..._os.opencode import asking_variables
    from ..._os.workspace import LocalFiles, LocalTerminals
    from ...common.acp._capture import Captured
    from ...common.acp._client import ClientContext, SessionOptions, Subscription
    from ...common.acp._context import AgentContext, Turn
    from ...common.acp._session import PromptStream, Session
    from ._agent import Agent
    from ._bridge import Bridge, capture
    from ._client import Client
    from ._endpoint import AgentEndpoint
    from ._registry import load_registry
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._endpoint": ["AgentEndpoint"],
            "..._os.opencode": ["asking_variables"],
            "..._os.workspace": ["LocalFiles", "LocalTerminals"],
            "...common.acp._capture": ["Captured"],
            "._bridge": ["Bridge", "capture"],
            "._registry": ["load_registry"],
            "...common.acp._client": ["ClientContext", "SessionOptions", "Subscription"],
            "...common.acp._context": ["AgentContext", "Turn"],
            "...common.acp._session": ["PromptStream", "Session"],
            "._agent": ["Agent"],
            "._client": ["Client"],
        },
    )

__all__ = [
    "Agent",
    "AgentContext",
    "AgentEndpoint",
    "Bridge",
    "Captured",
    "Client",
    "ClientContext",
    "LocalFiles",
    "LocalTerminals",
    "PromptStream",
    "Session",
    "SessionOptions",
    "Subscription",
    "Turn",
    "asking_variables",
    "capture",
    "load_registry",
]

"""Agent Client Protocol clients, agents and bridges, on threads."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ..._os.opencode import asking_variables
    from ..._os.workspace import LocalFiles, LocalTerminals
    from ...common.acp._capture import Captured
    from ...common.acp._client import SessionOptions
    from ._agent import Agent, AgentContext, Turn
    from ._bridge import Bridge, capture
    from ._client import Client, ClientContext, PromptStream, Session, Subscription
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
            "...common.acp._client": ["SessionOptions"],
            "._agent": ["Agent", "AgentContext", "Turn"],
            "._client": ["Client", "ClientContext", "PromptStream", "Session", "Subscription"],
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

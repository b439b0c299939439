"""Agent Client Protocol clients, agents and bridges, for any runtime."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ..._os.opencode import asking_variables
    from ..._os.workspace import LocalFiles, LocalTerminals
    from ._agent import Agent
    from ._bridge import Bridge
    from ._capture import Captured, capture
    from ._client import Client, ClientContext, SessionOptions, Subscription
    from ._context import AgentContext, Turn
    from ._endpoint import AgentEndpoint
    from ._registry import load_registry
    from ._session import PromptStream, Session
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._endpoint": ["AgentEndpoint"],
            "..._os.opencode": ["asking_variables"],
            "..._os.workspace": ["LocalFiles", "LocalTerminals"],
            "._agent": ["Agent"],
            "._bridge": ["Bridge"],
            "._capture": ["Captured", "capture"],
            "._client": ["Client", "ClientContext", "SessionOptions", "Subscription"],
            "._context": ["AgentContext", "Turn"],
            "._registry": ["load_registry"],
            "._session": ["PromptStream", "Session"],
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

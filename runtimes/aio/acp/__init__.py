"""Agent Client Protocol clients, agents and bridges, on asyncio and trio."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ..._acp_local import LocalFiles, LocalTerminals
    from ..._os.opencode import asking_variables
    from ...common.acp import BridgeOptions, Captured
    from ._agent import Agent, AgentContext, Turn
    from ._bridge import Bridge, capture
    from ._client import Client, PromptStream, Session, Subscription
    from ._http import load_registry
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "..._acp_local": ["LocalFiles", "LocalTerminals"],
            "..._os.opencode": ["asking_variables"],
            "._agent": ["Agent", "AgentContext", "Turn"],
            "._bridge": ["Bridge", "capture"],
            "...common.acp": ["BridgeOptions", "Captured"],
            "._client": ["Client", "PromptStream", "Session", "Subscription"],
            "._http": ["load_registry"],
        },
    )

__all__ = [
    "Agent",
    "AgentContext",
    "Bridge",
    "BridgeOptions",
    "Captured",
    "Client",
    "LocalFiles",
    "LocalTerminals",
    "PromptStream",
    "Session",
    "Subscription",
    "Turn",
    "asking_variables",
    "capture",
    "load_registry",
]

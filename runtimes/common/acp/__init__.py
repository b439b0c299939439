"""Agent Client Protocol clients, agents and bridges, on any runtime."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ._bridge import Bridge, BridgeOptions
    from ._capture import Captured, capture
else:
    __getattr__, __dir__ = lazy_exports(
        __name__, {"._bridge": ["Bridge", "BridgeOptions"], "._capture": ["Captured", "capture"]}
    )

__all__ = ["Bridge", "BridgeOptions", "Captured", "capture"]

"""A2A clients and servers, on asyncio and trio."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ..._os.card_cache import DiskCardCache
    from ...common.a2a import TaskContext, TaskStream
    from ._client import Client, PushReceiver
    from ._server import AgentApp, StoredTasks, serve
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._client": ["Client", "PushReceiver"],
            "...common.a2a": ["TaskContext", "TaskStream"],
            "._server": ["AgentApp", "StoredTasks", "serve"],
            "..._os.card_cache": ["DiskCardCache"],
        },
    )

__all__ = [
    "AgentApp",
    "Client",
    "DiskCardCache",
    "PushReceiver",
    "StoredTasks",
    "TaskContext",
    "TaskStream",
    "serve",
]

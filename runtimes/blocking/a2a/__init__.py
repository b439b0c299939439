"""A2A clients and servers, on blocking sockets."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ..._os.card_cache import DiskCardCache
    from ._client import Client, PushReceiver, TaskStream
    from ._context import TaskContext
    from ._server import AgentApp, StoredTasks, serve
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._client": ["Client", "PushReceiver", "TaskStream"],
            "._context": ["TaskContext"],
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

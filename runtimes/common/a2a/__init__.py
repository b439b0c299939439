"""A2A clients and servers, for any runtime."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from ..._os.new_file import SaveProgress
    from ._app import AgentApp, serve
    from ._client import Client
    from ._context import TaskContext
    from ._receiver import PushReceiver
    from ._task_stream import TaskStream
    from ._tasks import StoredTasks
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._app": ["AgentApp", "serve"],
            "._context": ["TaskContext"],
            "._tasks": ["StoredTasks"],
            "._client": ["Client"],
            "._receiver": ["PushReceiver"],
            "._task_stream": ["TaskStream"],
            "..._os.new_file": ["SaveProgress"],
        },
    )

__all__ = [
    "AgentApp",
    "Client",
    "PushReceiver",
    "SaveProgress",
    "StoredTasks",
    "TaskContext",
    "TaskStream",
    "serve",
]

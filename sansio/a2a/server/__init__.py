"""An A2A server without I/O: what an agent is, who may call it, and where it may push.

`AgentApp` and `serve`, in `sansio.runtimes.aio.a2a` and `sansio.runtimes.blocking.a2a`, run it.
"""

from ._agent import Agent, TaskLimits
from ._auth import Authenticator, Identity, api_key_auth, basic_auth, bearer_auth
from ._push_policy import PushPolicy
from ._run import TaskStopped

__all__ = [
    "Agent",
    "Authenticator",
    "Identity",
    "PushPolicy",
    "TaskLimits",
    "TaskStopped",
    "api_key_auth",
    "basic_auth",
    "bearer_auth",
]

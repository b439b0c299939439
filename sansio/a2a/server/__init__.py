"""An A2A server without I/O: what an agent is, who may call it, and where it may push.

`AgentApp` and `serve`, in `sansio.runtimes.aio.a2a` and `sansio.runtimes.blocking.a2a`, run it.
"""

from sansio._public import publish

from ._agent import Agent, Outcome, TaskLimits
from ._auth import Authenticator, Identity, Verdict, api_key_auth, basic_auth, bearer_auth
from ._errors import TaskGoneError, TaskStopped
from ._events import Content
from ._push_policy import PushPolicy

__all__ = [
    "Agent",
    "Authenticator",
    "Content",
    "Identity",
    "Outcome",
    "PushPolicy",
    "TaskGoneError",
    "TaskLimits",
    "TaskStopped",
    "Verdict",
    "api_key_auth",
    "basic_auth",
    "bearer_auth",
]

publish(globals())

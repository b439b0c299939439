"""JSON-RPC 2.0 without I/O: correlation, typed messages and dispatch order."""

from ._connection import Connection
from ._dialects import Framing
from ._dispatch import Dispatcher, HandlerFailed, Job, JobCancelled
from ._errors import ErrorCode, RPCError, ValidationError
from ._events import (
    CallFailed,
    CallSucceeded,
    CancelReceived,
    InvalidMessage,
    NotificationReceived,
    RequestReceived,
    StrayResponse,
)
from ._model import ABSENT, Absent, Model, Notification, Request, Unknown, Wire

__all__ = [
    "ABSENT",
    "Absent",
    "CallFailed",
    "CallSucceeded",
    "CancelReceived",
    "Connection",
    "Dispatcher",
    "ErrorCode",
    "Framing",
    "HandlerFailed",
    "InvalidMessage",
    "Job",
    "JobCancelled",
    "Model",
    "Notification",
    "NotificationReceived",
    "RPCError",
    "Request",
    "RequestReceived",
    "StrayResponse",
    "Unknown",
    "ValidationError",
    "Wire",
]

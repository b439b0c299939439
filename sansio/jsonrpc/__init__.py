"""JSON-RPC 2.0 without I/O: correlation, typed messages and dispatch order."""

from sansio._public import publish

from ._connection import Connection
from ._dialects import Framing
from ._dispatch import Dispatcher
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
from ._jobs import HandlerFailed, Job, JobCancelled, Problem
from ._method import Converter, Method, NotificationMethod, Router
from ._model import ABSENT, Absent, Model, Notification, Request, Unknown, Wire

__all__ = [
    "ABSENT",
    "Absent",
    "CallFailed",
    "CallSucceeded",
    "CancelReceived",
    "Connection",
    "Converter",
    "Dispatcher",
    "ErrorCode",
    "Framing",
    "HandlerFailed",
    "InvalidMessage",
    "Job",
    "JobCancelled",
    "Method",
    "Model",
    "Notification",
    "NotificationMethod",
    "NotificationReceived",
    "Problem",
    "RPCError",
    "Request",
    "RequestReceived",
    "Router",
    "StrayResponse",
    "Unknown",
    "ValidationError",
    "Wire",
]

publish(globals())

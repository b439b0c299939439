"""A2A on the wire: the operations, and the dialects that carry them in both directions."""

from sansio._public import publish

from ._card import JSONRPC, REST
from ._dialect import DIALECTS, Dialect, encode_card
from ._operations import (
    CancelTask,
    DeletePushConfig,
    GetExtendedCard,
    GetPushConfig,
    GetTask,
    ListPushConfigs,
    ListTasks,
    Operation,
    SendConfiguration,
    SendMessage,
    SendStreamingMessage,
    SetPushConfig,
    SubscribeToTask,
)
from ._routing import match_method, match_route

__all__ = [
    "DIALECTS",
    "JSONRPC",
    "REST",
    "CancelTask",
    "DeletePushConfig",
    "Dialect",
    "GetExtendedCard",
    "GetPushConfig",
    "GetTask",
    "ListPushConfigs",
    "ListTasks",
    "Operation",
    "SendConfiguration",
    "SendMessage",
    "SendStreamingMessage",
    "SetPushConfig",
    "SubscribeToTask",
    "encode_card",
    "match_method",
    "match_route",
]

publish(globals())

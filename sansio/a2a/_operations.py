"""The operations, as typed values: each holds the parameters that 1.0 gives it."""

from __future__ import annotations

from typing import Any, ClassVar

import attrs

from ..jsonrpc import Model
from ._models import Message, Metadata, PushConfig, Quiet, TaskState, Timestamp

_PUSH = "/tasks/{taskId}/pushNotificationConfigs"


@attrs.frozen(kw_only=True)
class Operation(Model):
    """`METHOD` and `METHOD_0_3` are its JSON-RPC names, and `ROUTE` its place in HTTP+JSON."""

    METHOD: ClassVar[str]
    METHOD_0_3: ClassVar[str]
    ROUTE: ClassVar[str]
    STREAMS: ClassVar[bool] = False

    tenant: Quiet[str] = ""


@attrs.frozen(kw_only=True)
class SendConfiguration(Model):
    accepted_output_modes: Quiet[tuple[str, ...]] = ()
    history_length: int | None = None
    return_immediately: Quiet[bool] = False
    task_push_notification_config: PushConfig | None = None


@attrs.frozen(kw_only=True)
class SendMessage(Operation):
    """Gives a Task or a Message."""

    METHOD = "SendMessage"
    METHOD_0_3 = "message/send"
    ROUTE = "POST /message:send"

    message: Message
    configuration: SendConfiguration = SendConfiguration()
    metadata: Metadata = None


@attrs.frozen(kw_only=True)
class SendStreamingMessage(SendMessage):
    """Gives a stream of events."""

    METHOD = "SendStreamingMessage"
    METHOD_0_3 = "message/stream"
    ROUTE = "POST /message:stream"
    STREAMS = True


@attrs.frozen(kw_only=True)
class SubscribeToTask(Operation):
    """Gives a stream of events."""

    METHOD = "SubscribeToTask"
    METHOD_0_3 = "tasks/resubscribe"
    ROUTE = "POST /tasks/{id}:subscribe"
    STREAMS = True

    id: str


@attrs.frozen(kw_only=True)
class CancelTask(Operation):
    """Gives the Task."""

    METHOD = "CancelTask"
    METHOD_0_3 = "tasks/cancel"
    ROUTE = "POST /tasks/{id}:cancel"

    id: str
    metadata: Metadata = None


@attrs.frozen(kw_only=True)
class GetTask(Operation):
    """Gives the Task."""

    METHOD = "GetTask"
    METHOD_0_3 = "tasks/get"
    ROUTE = "GET /tasks/{id}"

    id: str
    history_length: int | None = None


@attrs.frozen(kw_only=True)
class ListTasks(Operation):
    """Gives a TaskPage. The 0.3 method is not in that spec, but some servers add it."""

    METHOD = "ListTasks"
    METHOD_0_3 = "tasks/list"
    ROUTE = "GET /tasks"

    context_id: Quiet[str] = ""
    status: TaskState | None = None
    status_timestamp_after: Timestamp | None = None
    page_size: int | None = None
    page_token: Quiet[str] = ""
    history_length: int | None = None
    include_artifacts: Quiet[bool] = False


@attrs.frozen(kw_only=True)
class SetPushConfig(Operation):
    """Gives the PushConfig. On the wire, the members of `config` are the parameters."""

    METHOD = "CreateTaskPushNotificationConfig"
    METHOD_0_3 = "tasks/pushNotificationConfig/set"
    ROUTE = f"POST {_PUSH}"

    config: PushConfig


@attrs.frozen(kw_only=True)
class GetPushConfig(Operation):
    """Gives the PushConfig. Only in 0.3 may `id` be empty, for the task's default one."""

    METHOD = "GetTaskPushNotificationConfig"
    METHOD_0_3 = "tasks/pushNotificationConfig/get"
    ROUTE = f"GET {_PUSH}/{{id}}"

    task_id: str
    id: Quiet[str] = ""


@attrs.frozen(kw_only=True)
class ListPushConfigs(Operation):
    """Gives a PushConfigPage."""

    METHOD = "ListTaskPushNotificationConfigs"
    METHOD_0_3 = "tasks/pushNotificationConfig/list"
    ROUTE = f"GET {_PUSH}"

    task_id: str
    page_size: int | None = None
    page_token: Quiet[str] = ""


@attrs.frozen(kw_only=True)
class DeletePushConfig(Operation):
    """Gives None."""

    METHOD = "DeleteTaskPushNotificationConfig"
    METHOD_0_3 = "tasks/pushNotificationConfig/delete"
    ROUTE = f"DELETE {_PUSH}/{{id}}"

    task_id: str
    id: str


@attrs.frozen(kw_only=True)
class GetExtendedCard(Operation):
    """Gives an AgentCard."""

    METHOD = "GetExtendedAgentCard"
    METHOD_0_3 = "agent/getAuthenticatedExtendedCard"
    ROUTE = "GET /extendedAgentCard"


# In the order in which routes are matched: "/tasks/{id}" would take "/tasks/1:subscribe".
OPERATIONS: tuple[type[Any], ...] = (
    SendMessage,
    SendStreamingMessage,
    SubscribeToTask,
    CancelTask,
    GetTask,
    ListTasks,
    SetPushConfig,
    GetPushConfig,
    ListPushConfigs,
    DeletePushConfig,
    GetExtendedCard,
)

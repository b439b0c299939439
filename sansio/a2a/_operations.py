"""The operations, as typed values: each holds the parameters that 1.0 gives it."""

from __future__ import annotations

from typing import Any, ClassVar

import attrs

from ..jsonrpc import Model
from ._models import Message, Metadata, PushConfig, Quiet, TaskState, Timestamp

_PUSH = "/tasks/{taskId}/pushNotificationConfigs"


@attrs.frozen(kw_only=True)
class Operation(Model):
    """The base of the requests that a client sends to an agent. A `Dialect` encodes and decodes
    them.

    `METHOD` and `METHOD_0_3` are an operation's JSON-RPC names, and `ROUTE` is its place in
    HTTP+JSON. `STREAMS` says that the reply is a stream. `tenant` repeats that of the interface.
    """

    METHOD: ClassVar[str]
    METHOD_0_3: ClassVar[str]
    ROUTE: ClassVar[str]
    STREAMS: ClassVar[bool] = False

    tenant: Quiet[str] = ""


@attrs.frozen(kw_only=True)
class SendConfiguration(Model):
    """How a client wants its message to be answered.

    With `return_immediately`, the agent replies as soon as it has made a task, and otherwise when
    the task has settled. `history_length` limits the messages in the task that it returns.
    """

    accepted_output_modes: Quiet[tuple[str, ...]] = ()
    history_length: int | None = None
    return_immediately: Quiet[bool] = False
    task_push_notification_config: PushConfig | None = None


@attrs.frozen(kw_only=True)
class SendMessage(Operation):
    """A client sends this to start a task, or to answer one that its `message` names. The agent
    replies with the `Task`, or with a bare `Message` if it makes no task."""

    METHOD = "SendMessage"
    METHOD_0_3 = "message/send"
    ROUTE = "POST /message:send"

    message: Message
    configuration: SendConfiguration = SendConfiguration()
    metadata: Metadata = None


@attrs.frozen(kw_only=True)
class SendStreamingMessage(SendMessage):
    """A client sends this in place of `SendMessage`, to get the answer as a stream of events. The
    agent's card says whether it can stream, in `capabilities.streaming`."""

    METHOD = "SendStreamingMessage"
    METHOD_0_3 = "message/stream"
    ROUTE = "POST /message:stream"
    STREAMS = True


@attrs.frozen(kw_only=True)
class SubscribeToTask(Operation):
    """A client sends this to follow the task with this `id`, as after a broken connection. The
    agent replies with a stream of events, which in 1.0 opens with the task as it is."""

    METHOD = "SubscribeToTask"
    METHOD_0_3 = "tasks/resubscribe"
    ROUTE = "POST /tasks/{id}:subscribe"
    STREAMS = True

    id: str


@attrs.frozen(kw_only=True)
class CancelTask(Operation):
    """A client sends this to ask the agent to stop the task with this `id`. The agent replies with
    the `Task`, or refuses with `TaskNotCancelableError`."""

    METHOD = "CancelTask"
    METHOD_0_3 = "tasks/cancel"
    ROUTE = "POST /tasks/{id}:cancel"

    id: str
    metadata: Metadata = None


@attrs.frozen(kw_only=True)
class GetTask(Operation):
    """A client sends this to see the task with this `id` as it is now. The agent replies with the
    `Task`, which has at most its last `history_length` messages."""

    METHOD = "GetTask"
    METHOD_0_3 = "tasks/get"
    ROUTE = "GET /tasks/{id}"

    id: str
    history_length: int | None = None


@attrs.frozen(kw_only=True)
class ListTasks(Operation):
    """A client sends this to list its tasks, and the agent replies with a `TaskPage`. The fields
    that are set filter the list. A2A 0.3 has no such JSON-RPC method, but some servers add it."""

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
    """A client sends this to add a webhook to a task, and the agent replies with the `PushConfig`
    that it has stored. On the wire, the members of `config` are the parameters."""

    METHOD = "CreateTaskPushNotificationConfig"
    METHOD_0_3 = "tasks/pushNotificationConfig/set"
    ROUTE = f"POST {_PUSH}"

    config: PushConfig


@attrs.frozen(kw_only=True)
class GetPushConfig(Operation):
    """A client sends this to see one of a task's webhooks, and the agent replies with its
    `PushConfig`. Only in 0.3 may `id` be empty, which stands for the task's default webhook."""

    METHOD = "GetTaskPushNotificationConfig"
    METHOD_0_3 = "tasks/pushNotificationConfig/get"
    ROUTE = f"GET {_PUSH}/{{id}}"

    task_id: str
    id: Quiet[str] = ""


@attrs.frozen(kw_only=True)
class ListPushConfigs(Operation):
    """A client sends this to list a task's webhooks, and the agent replies with a `PushConfigPage`.
    For the next page, `page_token` is that page's `next_page_token`."""

    METHOD = "ListTaskPushNotificationConfigs"
    METHOD_0_3 = "tasks/pushNotificationConfig/list"
    ROUTE = f"GET {_PUSH}"

    task_id: str
    page_size: int | None = None
    page_token: Quiet[str] = ""


@attrs.frozen(kw_only=True)
class DeletePushConfig(Operation):
    """A client sends this to remove the webhook with this `id` from a task. The agent's reply is
    empty, and is read as None."""

    METHOD = "DeleteTaskPushNotificationConfig"
    METHOD_0_3 = "tasks/pushNotificationConfig/delete"
    ROUTE = f"DELETE {_PUSH}/{{id}}"

    task_id: str
    id: str


@attrs.frozen(kw_only=True)
class GetExtendedCard(Operation):
    """An authenticated client sends this to get the fuller card that the public one promises in
    `capabilities.extended_agent_card`. The agent replies with an `AgentCard`."""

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

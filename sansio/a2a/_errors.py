"""One hierarchy of errors, whichever dialect carried them."""

from __future__ import annotations

from typing import Any, ClassVar, TypeGuard

from .._errors import SansioError


class A2AError(SansioError):
    """A call to an agent failed. A client raises it, and a server raises it to refuse a call.

    `message` says what happened and `hint` what to do; `str` gives both. `code` is the
    JSON-RPC code, and `data` the error's details. On a client, `status` is the HTTP status of
    the reply, `www_authenticate` and `retry_after` (seconds) are its headers, and `task_id`
    names the task that was being followed.
    """

    code: int = -32000
    hint: str = "See the agent's documentation for this error."
    reason: ClassVar[str] = ""
    """The name of the error in a google.rpc.ErrorInfo."""
    http: ClassVar[tuple[int, str]] = (500, "INTERNAL")
    """The status and its name with which HTTP+JSON sends the error."""
    summary: ClassVar[str] = "The agent reported an error"

    status: int | None = None
    www_authenticate: str | None = None
    retry_after: float | None = None
    task_id: str = ""
    _refusal: Exception | None = None  # The HTTPError, which is what paces a retry.
    _local = False  # It is a client's own, whatever its class.

    def __init__(
        self, message: str = "", *, code: int | None = None, data: Any = None, hint: str = ""
    ) -> None:
        super().__init__(message)
        self.message = message or self.summary
        self.data = data
        if code is not None:
            self.code = code
        if hint:
            self.hint = hint

    def __str__(self) -> str:
        return f"{self.message.rstrip('.')}. {self.hint}"


_INVALID = (400, "INVALID_ARGUMENT")
_PRECONDITION = (400, "FAILED_PRECONDITION")


class ParseError(A2AError):
    """The agent could not read the request as JSON (JSON-RPC code -32700). The URL may not be an
    A2A endpoint, or a proxy may have changed the body."""

    code, reason, http = -32700, "INVALID_REQUEST", _INVALID
    summary = "The request is not valid JSON"
    hint = "Check that the URL is an A2A endpoint, and that no proxy changes the body."


class InvalidRequestError(A2AError):
    """The request is JSON, but not a call that the agent's binding allows (code -32600). The agent
    may speak another binding or version of A2A."""

    code, reason, http = -32600, "INVALID_REQUEST", _INVALID
    summary = "The request is not valid"
    hint = "Check that the agent speaks this binding and version of A2A."


class MethodNotFoundError(A2AError):
    """The agent has no such operation (code -32601). Before a client raises this, it tries the
    other version of A2A, unless its `version` option names one."""

    code, reason, http = -32601, "METHOD_NOT_FOUND", (404, "NOT_FOUND")
    summary = "The agent does not have this operation"
    hint = "Check the URL, and try another binding or version if the agent has one."


class InvalidParamsError(A2AError):
    """A value in the request is wrong (code -32602). The error's `message` names the field, and
    `data` may have the details as a google.rpc.BadRequest."""

    code, reason, http = -32602, "INVALID_PARAMS", _INVALID
    summary = "The parameters are not valid"
    hint = "Correct the value that the agent names."


class ServerError(A2AError):
    """The server, or a proxy in front of it, failed with an HTTP status from 500 up. A message may
    have reached the agent all the same, so look at its tasks before you send it again."""

    code, reason = -32603, "INTERNAL_ERROR"
    summary = "The server failed"
    hint = "Try again later; a message may have arrived all the same, so check the agent's tasks."


class InternalError(ServerError):
    """The agent's own code failed (code -32603). Agents seldom tell their callers why, so look for
    the cause in the agent's log."""

    summary = "The agent had an internal error"
    hint = "The cause is in the agent's own log."


class TaskNotFoundError(A2AError):
    """The agent has no task with this id (code -32001). The task may have expired, or it may belong
    to another caller, which an agent does not reveal."""

    code, reason, http = -32001, "TASK_NOT_FOUND", (404, "NOT_FOUND")
    summary = "Task not found"
    hint = "Check the id: the task may have expired, or belong to another caller."


class TaskNotCancelableError(A2AError):
    """The task has ended already, or the agent cannot stop it (code -32002). Call `get_task` to see
    which state it is in."""

    code, reason, http = -32002, "TASK_NOT_CANCELABLE", _PRECONDITION
    summary = "The task cannot be canceled"
    hint = "It has probably ended already; get the task to see its state."


class PushNotSupportedError(A2AError):
    """The agent calls no webhooks (code -32003). To hear how a task is going, follow it with
    `subscribe`, or call `get_task` from time to time."""

    code, reason, http = -32003, "PUSH_NOTIFICATION_NOT_SUPPORTED", _PRECONDITION
    summary = "Push notifications are not supported"
    hint = "Subscribe to the task, or get it from time to time."


class UnsupportedOperationError(A2AError):
    """The agent does not offer this operation, or not for this task (code -32004). It is the usual
    answer to a message for a task that has ended."""

    code, reason, http = -32004, "UNSUPPORTED_OPERATION", _PRECONDITION
    summary = "The operation is not supported"
    hint = "See the capabilities on the agent's card; if the task has ended, start another."


class ContentTypeNotSupportedError(A2AError):
    """The message has a part whose media type the agent does not take (code -32005). The agent's
    card lists those that it takes, in `default_input_modes`."""

    code, reason, http = -32005, "CONTENT_TYPE_NOT_SUPPORTED", _INVALID
    summary = "The content type is not supported"
    hint = "Use one of the input modes on the agent's card."


class InvalidResponseError(A2AError):
    """The agent's answer breaks the protocol (code -32006). Either its own server has said so, or
    this client could not read the reply. The traffic log shows what was sent."""

    code, reason = -32006, "INVALID_AGENT_RESPONSE"
    summary = "The agent's answer is not valid"
    hint = "Check that the URL is an A2A endpoint; the traffic log shows what it sent."


class ExtendedCardNotConfiguredError(A2AError):
    """The agent's card promises an extended card, but the agent has none to give (code -32007). Use
    the public card, which `card` returns."""

    code, reason, http = -32007, "EXTENDED_AGENT_CARD_NOT_CONFIGURED", _PRECONDITION
    summary = "The agent has no extended card"
    hint = "Use its public card."


class ExtensionRequiredError(A2AError):
    """The call did not ask for an extension that the agent's card marks as required (code -32008).
    Name the extension's URI in the client's `extensions`."""

    code, reason, http = -32008, "EXTENSION_SUPPORT_REQUIRED", _PRECONDITION
    summary = "The agent requires an extension"
    hint = "Ask for the extensions that the agent's card marks as required."


class VersionNotSupportedError(A2AError):
    """The agent does not speak the version of A2A that the call used (code -32009). The interfaces
    on its card name the versions that it does speak."""

    code, reason, http = -32009, "VERSION_NOT_SUPPORTED", _PRECONDITION
    summary = "This version of A2A is not supported"
    hint = "Choose a version that the agent's card lists."


class AuthenticationError(A2AError):
    """The credentials are missing or wrong (HTTP 401), or the client could not get them. The card's
    `security_schemes` and the error's `www_authenticate` say what the agent wants."""

    reason, http = "UNAUTHENTICATED", (401, "UNAUTHENTICATED")
    summary = "Authentication is required"
    hint = "Give valid credentials, of a kind that the agent's card lists."


class PermissionDeniedError(A2AError):
    """The agent knows who the caller is, but does not allow this call (HTTP 403). A token may lack
    one of the scopes that the card lists."""

    reason, http = "PERMISSION_DENIED", (403, "PERMISSION_DENIED")
    summary = "Permission denied"
    hint = "Use credentials that are allowed to do this."


class RateLimitError(A2AError):
    """The agent has refused the call because it is getting too many (HTTP 429). Try again later;
    `retry_after` has the seconds to wait, if the agent has said."""

    reason, http = "RESOURCE_EXHAUSTED", (429, "RESOURCE_EXHAUSTED")
    summary = "Too many requests"
    hint = "Wait, and then try again."


class CardError(A2AError):
    """The agent's card is missing, is not valid, or offers no interface that this client can use.
    With `use_card=False`, a client calls an endpoint without looking for a card."""

    hint = "Have the card corrected, or give the agent's endpoint to do without it."


class OutcomeUnknownError(A2AError):
    """The connection broke after a message went out, and before the agent acknowledged it. The
    agent may be working on it, so the client has not sent it again. Look with `list_tasks` before
    you do."""

    hint = "It was not sent again; check the agent's tasks before you repeat it."


class TaskLostError(A2AError):
    """The client has given up reconnecting, and so could not follow a task to its end. The task may
    well be running. To follow it again, pass the error's `task_id` to `subscribe`."""

    hint = "The task may still be running; subscribe to it, or get it."


class DownloadError(A2AError):
    """The file at an artifact's URL could not be fetched, or the client's `DownloadPolicy` does not
    allow its host or its size. No part of the file has been saved."""

    hint = "Nothing was saved."


# Those with a JSON-RPC code of their own. A ServerError shares its code with InternalError.
CODED = [
    InternalError if cls is ServerError else cls
    for cls in A2AError.__subclasses__()
    if cls.code != A2AError.code
]


def is_refusal(error: BaseException) -> TypeGuard[A2AError]:
    """Whether a server's caller may see the error, unlike one from a call to another agent."""
    if not isinstance(error, A2AError) or error.status is not None or error._local:
        return False
    findings = CardError, DownloadError, InvalidResponseError, OutcomeUnknownError, TaskLostError
    return not isinstance(error, findings)

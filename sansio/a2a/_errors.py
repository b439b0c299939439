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
    """The agent could not read the request as JSON."""

    code, reason, http = -32700, "INVALID_REQUEST", _INVALID
    summary = "The request is not valid JSON"
    hint = "Check that the URL is an A2A endpoint, and that no proxy changes the body."


class InvalidRequestError(A2AError):
    """The request is not one that the agent's binding allows."""

    code, reason, http = -32600, "INVALID_REQUEST", _INVALID
    summary = "The request is not valid"
    hint = "Check that the agent speaks this binding and version of A2A."


class MethodNotFoundError(A2AError):
    """The agent has no such operation, in any dialect that was tried."""

    code, reason, http = -32601, "METHOD_NOT_FOUND", (404, "NOT_FOUND")
    summary = "The agent does not have this operation"
    hint = "Check the URL, and try another binding or version if the agent has one."


class InvalidParamsError(A2AError):
    """A value in the request is wrong, and the message names it."""

    code, reason, http = -32602, "INVALID_PARAMS", _INVALID
    summary = "The parameters are not valid"
    hint = "Correct the value that the agent names."


class ServerError(A2AError):
    """The server, or something in front of it, failed: HTTP 5xx."""

    code, reason = -32603, "INTERNAL_ERROR"
    summary = "The server failed"
    hint = "Try again later; a message may have arrived all the same, so check the agent's tasks."


class InternalError(ServerError):
    """The agent's own code failed."""

    summary = "The agent had an internal error"
    hint = "The cause is in the agent's own log."


class TaskNotFoundError(A2AError):
    """There is no such task, or it is another caller's."""

    code, reason, http = -32001, "TASK_NOT_FOUND", (404, "NOT_FOUND")
    summary = "Task not found"
    hint = "Check the id: the task may have expired, or belong to another caller."


class TaskNotCancelableError(A2AError):
    """The task has ended, or the agent cannot stop it."""

    code, reason, http = -32002, "TASK_NOT_CANCELABLE", _PRECONDITION
    summary = "The task cannot be canceled"
    hint = "It has probably ended already; get the task to see its state."


class PushNotSupportedError(A2AError):
    """The agent calls no webhooks."""

    code, reason, http = -32003, "PUSH_NOTIFICATION_NOT_SUPPORTED", _PRECONDITION
    summary = "Push notifications are not supported"
    hint = "Subscribe to the task, or get it from time to time."


class UnsupportedOperationError(A2AError):
    """The agent does not do this, or not for a task that has ended."""

    code, reason, http = -32004, "UNSUPPORTED_OPERATION", _PRECONDITION
    summary = "The operation is not supported"
    hint = "See the capabilities on the agent's card; if the task has ended, start another."


class ContentTypeNotSupportedError(A2AError):
    """The agent does not take a part of this media type."""

    code, reason, http = -32005, "CONTENT_TYPE_NOT_SUPPORTED", _INVALID
    summary = "The content type is not supported"
    hint = "Use one of the input modes on the agent's card."


class InvalidResponseError(A2AError):
    """The agent's answer breaks the protocol, as its server or this client has found."""

    code, reason = -32006, "INVALID_AGENT_RESPONSE"
    summary = "The agent's answer is not valid"
    hint = "Check that the URL is an A2A endpoint; the traffic log shows what it sent."


class ExtendedCardNotConfiguredError(A2AError):
    """The card promises an extended card, but the agent has none."""

    code, reason, http = -32007, "EXTENDED_AGENT_CARD_NOT_CONFIGURED", _PRECONDITION
    summary = "The agent has no extended card"
    hint = "Use its public card."


class ExtensionRequiredError(A2AError):
    """The call did not ask for an extension that the card requires."""

    code, reason, http = -32008, "EXTENSION_SUPPORT_REQUIRED", _PRECONDITION
    summary = "The agent requires an extension"
    hint = "Ask for the extensions that the agent's card marks as required."


class VersionNotSupportedError(A2AError):
    """The agent does not speak this version of A2A."""

    code, reason, http = -32009, "VERSION_NOT_SUPPORTED", _PRECONDITION
    summary = "This version of A2A is not supported"
    hint = "Choose a version that the agent's card lists."


class AuthenticationError(A2AError):
    """The credentials are missing or wrong (HTTP 401), or could not be had."""

    reason, http = "UNAUTHENTICATED", (401, "UNAUTHENTICATED")
    summary = "Authentication is required"
    hint = "Give valid credentials, of a kind that the agent's card lists."


class PermissionDeniedError(A2AError):
    """The caller is known, but may not do this (HTTP 403)."""

    reason, http = "PERMISSION_DENIED", (403, "PERMISSION_DENIED")
    summary = "Permission denied"
    hint = "Use credentials that are allowed to do this."


class RateLimitError(A2AError):
    """The agent wants fewer calls (HTTP 429). `retry_after` may say how long to wait."""

    reason, http = "RESOURCE_EXHAUSTED", (429, "RESOURCE_EXHAUSTED")
    summary = "Too many requests"
    hint = "Wait, and then try again."


class CardError(A2AError):
    """The agent's card is not valid, or offers nothing that this client can use."""

    hint = "Have the card corrected, or give the agent's endpoint to do without it."


class OutcomeUnknownError(A2AError):
    """The connection broke after a message went out, and before the agent acknowledged it."""

    hint = "It was not sent again; check the agent's tasks before you repeat it."


class TaskLostError(A2AError):
    """A task could not be followed to its end. It may well be running: see `task_id`."""

    hint = "The task may still be running; subscribe to it, or get it."


class DownloadError(A2AError):
    """An artifact's URL was refused or could not be read."""

    hint = "Nothing was saved."


CODED: tuple[type[A2AError], ...] = (
    ParseError,
    InvalidRequestError,
    MethodNotFoundError,
    InvalidParamsError,
    InternalError,
    TaskNotFoundError,
    TaskNotCancelableError,
    PushNotSupportedError,
    UnsupportedOperationError,
    ContentTypeNotSupportedError,
    InvalidResponseError,
    ExtendedCardNotConfiguredError,
    ExtensionRequiredError,
    VersionNotSupportedError,
)


def is_refusal(error: BaseException) -> TypeGuard[A2AError]:
    """Whether a server's caller may see the error, unlike one from a call to another agent."""
    if not isinstance(error, A2AError) or error.status is not None or error._local:
        return False
    findings = CardError, DownloadError, InvalidResponseError, OutcomeUnknownError, TaskLostError
    return not isinstance(error, findings)

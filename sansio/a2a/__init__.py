"""The Agent2Agent protocol without I/O: its models, errors and reducer.

The wire dialects are in `sansio.a2a.codec`, and a client's work is in `sansio.a2a.flows`.
"""

from sansio._public import publish

from . import _reading as _reading  # Teaches the models their JSON.
from ._answer import Answer, AnswerPiece, AnswerReader
from ._artifacts import preview
from ._cache import CardCache
from ._card import (
    AgentCapabilities,
    AgentCard,
    AgentExtension,
    AgentInterface,
    AgentProvider,
    AgentSkill,
    SecurityRequirement,
    SecurityScheme,
)
from ._credentials import APIKey, Basic, Bearer, Credentials, Secret
from ._download import DownloadPolicy
from ._errors import (
    A2AError,
    AuthenticationError,
    CardError,
    ContentTypeNotSupportedError,
    DownloadError,
    ExtendedCardNotConfiguredError,
    ExtensionRequiredError,
    InternalError,
    InvalidParamsError,
    InvalidRequestError,
    InvalidResponseError,
    MethodNotFoundError,
    OutcomeUnknownError,
    ParseError,
    PermissionDeniedError,
    PushNotSupportedError,
    RateLimitError,
    ServerError,
    TaskLostError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
    VersionNotSupportedError,
)
from ._models import (
    Artifact,
    ArtifactUpdate,
    Content,
    Event,
    Message,
    Part,
    PushAuthentication,
    PushConfig,
    PushConfigPage,
    Role,
    StatusUpdate,
    Task,
    TaskPage,
    TaskState,
    TaskStatus,
)
from ._oauth import ClientCredentials
from ._reducer import TaskReducer

__all__ = [
    "A2AError",
    "APIKey",
    "AgentCapabilities",
    "AgentCard",
    "AgentExtension",
    "AgentInterface",
    "AgentProvider",
    "AgentSkill",
    "Answer",
    "AnswerPiece",
    "AnswerReader",
    "Artifact",
    "ArtifactUpdate",
    "AuthenticationError",
    "Basic",
    "Bearer",
    "CardCache",
    "CardError",
    "ClientCredentials",
    "Content",
    "ContentTypeNotSupportedError",
    "Credentials",
    "DownloadError",
    "DownloadPolicy",
    "Event",
    "ExtendedCardNotConfiguredError",
    "ExtensionRequiredError",
    "InternalError",
    "InvalidParamsError",
    "InvalidRequestError",
    "InvalidResponseError",
    "Message",
    "MethodNotFoundError",
    "OutcomeUnknownError",
    "ParseError",
    "Part",
    "PermissionDeniedError",
    "PushAuthentication",
    "PushConfig",
    "PushConfigPage",
    "PushNotSupportedError",
    "RateLimitError",
    "Role",
    "Secret",
    "SecurityRequirement",
    "SecurityScheme",
    "ServerError",
    "StatusUpdate",
    "Task",
    "TaskLostError",
    "TaskNotCancelableError",
    "TaskNotFoundError",
    "TaskPage",
    "TaskReducer",
    "TaskState",
    "TaskStatus",
    "UnsupportedOperationError",
    "VersionNotSupportedError",
    "preview",
]

publish(globals())

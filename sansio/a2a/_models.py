"""Messages, tasks and their events, in the shape of A2A 1.0."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import attrs

from .._surrogates import mended
from ..jsonrpc import ABSENT, Model, Wire
from ._progress import Progress

_T = TypeVar("_T")

# ProtoJSON leaves out a field that has its default value.
Quiet: TypeAlias = Annotated[_T, Wire(omit_default=True)]
Timestamp: TypeAlias = Annotated[datetime, "RFC 3339"]
Base64: TypeAlias = Annotated[bytes, "base64"]
Metadata: TypeAlias = Mapping[str, Any] | None


def _member(cls: Any, value: object, prefix: str) -> Any:
    """Find a member by its number in the proto, or by any dialect's name for it."""
    if type(value) is int:
        return dict(enumerate(cls)).get(value)
    name = str(value).upper().replace("-", "_").removeprefix(prefix)
    return cls.__members__.get({"CANCELLED": "CANCELED", "UNKNOWN": "UNSPECIFIED"}.get(name, name))


class Role(enum.Enum):
    """Who wrote a message: `USER` is the client, whether a person or a program, and `AGENT` is the
    server. Any dialect's spelling will do, as in `Role("user")`."""

    UNSPECIFIED = "ROLE_UNSPECIFIED"
    USER = "ROLE_USER"
    AGENT = "ROLE_AGENT"

    @classmethod
    def _missing_(cls, value: object) -> Any:
        return _member(cls, value, "ROLE_")


class TaskState(enum.Enum):
    """Where a task is in its life. Any dialect's spelling will do, as in `TaskState("working")`.

    A task is submitted and then working. It is *interrupted* while it waits for its caller's
    input or sign-in, and *terminal* once it is completed, failed, canceled or rejected.
    """

    UNSPECIFIED = "TASK_STATE_UNSPECIFIED"
    SUBMITTED = "TASK_STATE_SUBMITTED"
    WORKING = "TASK_STATE_WORKING"
    COMPLETED = "TASK_STATE_COMPLETED"
    FAILED = "TASK_STATE_FAILED"
    CANCELED = "TASK_STATE_CANCELED"
    INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
    REJECTED = "TASK_STATE_REJECTED"
    AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"

    def __init__(self, value: str) -> None:
        name = value.removeprefix("TASK_STATE_")
        self.label = "unknown" if name == "UNSPECIFIED" else name.lower().replace("_", "-")
        """The name for people, and in 0.3: "input-required"."""
        self.terminal = name in ("COMPLETED", "FAILED", "CANCELED", "REJECTED")
        """The task is over for good."""
        self.interrupted = name in ("INPUT_REQUIRED", "AUTH_REQUIRED")
        """The task waits for its caller."""
        self.settled = self.terminal or self.interrupted
        """Terminal or interrupted: a waiting send returns, and a stream ends."""

    @classmethod
    def _missing_(cls, value: object) -> Any:
        return _member(cls, value, "TASK_STATE_")


@attrs.frozen(kw_only=True)
class Part(Model):
    """One piece of a message or an artifact. Give exactly one of `text`, `raw`, `url` and `data`.

    A file is its bytes in `raw` or its address in `url`, with a `filename` and a `media_type`.
    `data` is any JSON value, null included, so a part without it has `ABSENT` there.
    """

    text: str | None = None
    raw: Base64 | None = attrs.field(
        default=None, repr=lambda raw: "None" if raw is None else f"<{len(raw)} bytes>"
    )
    url: str | None = None
    data: Any = ABSENT
    filename: Quiet[str] = ""
    media_type: Quiet[str] = ""
    metadata: Metadata = None

    @property
    def kind(self) -> Literal["text", "raw", "url", "data", "unknown"]:
        """The name of the field that holds the content. It is "unknown" for a kind of part that
        this version does not know, whose members are then in `extra`."""
        if self.text is not None:
            return "text"
        if self.raw is not None:
            return "raw"
        if self.url is not None:
            return "url"
        return "unknown" if self.data is ABSENT else "data"


def as_parts(content: str | Part | Iterable[str | Part]) -> tuple[Part, ...]:
    if type(content) is tuple and set(map(type, content)) == {Part}:
        return content
    items = (content,) if isinstance(content, (str, Part)) else content
    parts = tuple([Part(text=item) if isinstance(item, str) else item for item in items])
    if isinstance(content, Mapping) or not all(isinstance(part, Part) for part in parts):
        raise TypeError("content is text or Parts; wrap other values as Part(data=) or Part(raw=)")
    return parts


def strings(name: str, values: Iterable[str]) -> tuple[str, ...]:
    if isinstance(values, str):
        raise TypeError(f"{name} is a list of strings, not one string")
    return tuple(values)


def text_of(parts: Iterable[Part]) -> str:
    return "".join([part.text for part in parts if part.text])


def lines_of(parts: Iterable[Part]) -> str:
    return "\n".join([part.text for part in parts if part.text])


@attrs.frozen(kw_only=True)
class Message(Model):
    """Something that the user or the agent says. In `parts`, a string stands for a text part.

    A client sends one to start or continue a task, and gives it an id if it has none. An agent
    sends one in a task's status, or as a *bare message*, which is an answer without a task.
    `reference_task_ids` names earlier tasks that it is about.
    """

    message_id: str = ""
    context_id: Quiet[str] = ""
    task_id: Quiet[str] = ""
    role: Annotated[Role, Wire(default_on_error=True)] = Role.UNSPECIFIED
    parts: tuple[Part, ...] = attrs.field(default=(), converter=as_parts)
    reference_task_ids: Quiet[tuple[str, ...]] = ()
    extensions: Quiet[tuple[str, ...]] = ()
    metadata: Metadata = None

    @property
    def text(self) -> str:
        """The message's text parts, with a line break between one and the next. Files and data are
        left out, so look in `parts` for those."""
        return mended(lines_of(self.parts))


CLOSING_COPY = "closing-message-copy"
"""The id of an artifact that repeats the closing message, for callers that read only artifacts."""

Content: TypeAlias = str | Part | Iterable[str | Part] | Message
"""What a client sends: text, a part, a list of those, or a whole message."""


def progress_of(history: Sequence[Message]) -> Progress:
    """Return what the agent has said since its caller last spoke."""
    progress = Progress()
    for message in history:
        if message.role is Role.USER:
            progress = Progress()
        elif text := lines_of(message.parts):
            progress.add(text)
    return progress


@attrs.frozen(kw_only=True)
class Artifact(Model):
    """A result that an agent makes in a task, such as a text or a file. In an `ArtifactUpdate` it
    may be only one chunk, and the chunks of one artifact share its `artifact_id`."""

    artifact_id: str = ""
    name: Quiet[str] = ""
    description: Quiet[str] = ""
    parts: tuple[Part, ...] = attrs.field(default=(), converter=as_parts)
    extensions: Quiet[tuple[str, ...]] = ()
    metadata: Metadata = None

    @property
    def text(self) -> str:
        """The artifact's text parts, joined with nothing between them, since they are chunks of one
        text. Files and data are left out, so look in `parts` for those."""
        return mended(text_of(self.parts))


@attrs.frozen(kw_only=True)
class TaskStatus(Model):
    """A task's `state`, with the time at which it was set and what the agent had to say about it.
    A state that this version does not know is read as `UNSPECIFIED`."""

    state: Annotated[TaskState, Wire(default_on_error=True)] = TaskState.UNSPECIFIED
    message: Message | None = None
    timestamp: Annotated[Timestamp | None, Wire(default_on_error=True)] = None

    @property
    def text(self) -> str:
        """The text of the status's message, or "" if it has none. For an interrupted task it is the
        agent's question, and for a failed one the reason."""
        return self.message.text if self.message else ""


@attrs.frozen(kw_only=True)
class Task(Model):
    """A piece of work that an agent does in answer to a message.

    Read its answer from `text`, after looking at its `state`. Its results are in `artifacts`, and
    the messages of both sides in `history`. Tasks of one conversation share a `context_id`.
    """

    id: str
    context_id: Quiet[str] = ""
    status: TaskStatus
    artifacts: Quiet[tuple[Artifact, ...]] = ()
    history: Quiet[tuple[Message, ...]] = ()
    metadata: Metadata = None

    @property
    def state(self) -> TaskState:
        """Where the task is in its life, which is short for `status.state`. Its `terminal` says
        that the task is over, and its `interrupted` that it waits for you."""
        return self.status.state

    @property
    def closing_message(self) -> Message | None:
        """The message with which the agent ended or paused the task: a result, a question, or the
        reason for a failure. It is None if there is none, or while the task is running."""
        message = self.status.message
        return message if message and self.state.settled and message.role is not Role.USER else None

    @property
    def text(self) -> str:
        """The agent's answer, wherever the agent has put it.

        It is the text of the artifacts, with a line break between one and the next. Failing that,
        it is the text of the closing message. Failing that, if the task is completed, it is the
        working messages of the last turn, without their repeats.
        """
        if text := "\n".join(filter(None, [each.text for each in own_artifacts(self)])):
            return text
        if (closing := self.closing_message) and closing.text:
            return closing.text
        return progress_of(self.history).text if self.state is TaskState.COMPLETED else ""


def own_artifacts(task: Task) -> list[Artifact]:
    """Return the artifacts but for a copy of the closing message, to use beside that message."""
    return [each for each in task.artifacts if each.artifact_id != CLOSING_COPY]


@attrs.frozen(kw_only=True)
class StatusUpdate(Model):
    """An event that an agent sends in a stream or a push, when a task has a new state or the agent
    has something to say about its progress."""

    task_id: str = ""
    context_id: str = ""
    status: TaskStatus
    metadata: Metadata = None

    @property
    def state(self) -> TaskState:
        """The task's state from this event on, which is short for `status.state`. It may be the
        same as before, if the event only brings a message."""
        return self.status.state

    @property
    def text(self) -> str:
        """The text of what the agent says with this event, or "" if it says nothing. It is a note
        of progress, or with a settled state a result, a question or a reason."""
        return self.status.text


@attrs.frozen(kw_only=True)
class ArtifactUpdate(Model):
    """An event that an agent sends in a stream or a push, when it has written to an artifact.

    With `append`, it has more parts of the artifact, and without, the whole content so far.
    `last_chunk` says that the artifact is finished. `replaced` is not sent: our client sets it
    when the update takes the place of content that you have been given.
    """

    task_id: str = ""
    context_id: str = ""
    artifact: Artifact
    append: Quiet[bool] = False
    last_chunk: Quiet[bool] = False
    metadata: Metadata = None
    replaced: Quiet[bool] = False

    @property
    def text(self) -> str:
        """The text of this chunk, which is short for `artifact.text`. In a client's stream, it has
        only text that you have not been given before."""
        return self.artifact.text


Event: TypeAlias = Task | Message | StatusUpdate | ArtifactUpdate


@attrs.frozen(kw_only=True)
class PushAuthentication(Model):
    """How an agent is to sign in at a webhook. The client gives it in a `PushConfig`, and the agent
    sends it with each push as `Authorization: {scheme} {credentials}`."""

    scheme: str = ""
    credentials: Quiet[str] = attrs.field(default="", repr=False)


def _without_secrets(url: str) -> str:
    """A URL's login and its query may each hold a password."""
    scheme, slashes, rest = url.partition("//") if "//" in url else ("", "", url)
    login = r"^([^/:]*:(?!\d+/)[^@]*@)?([^/]*@)?"  # People leave a password's slashes unescaped.
    return repr(scheme + slashes + re.sub(login, "", rest).partition("?")[0])


@attrs.frozen(kw_only=True)
class PushConfig(Model):
    """A webhook to which an agent posts a task's events: the spec's TaskPushNotificationConfig.

    A client registers it with `set_push_config`, or with the message. The agent sends `token` back
    in `X-A2A-Notification-Token`, by which the receiver knows that a push is real.
    """

    id: Quiet[str] = ""
    task_id: Quiet[str] = ""
    url: str = attrs.field(repr=_without_secrets)
    token: Quiet[str] = attrs.field(default="", repr=False)
    authentication: PushAuthentication | None = None
    tenant: Quiet[str] = ""


@attrs.frozen(kw_only=True)
class TaskPage(Model):
    """One page of an agent's reply to `list_tasks`, with the newest task first. The last page has
    no `next_page_token`. `total_size` counts the matching tasks of all pages."""

    tasks: tuple[Task, ...] = ()
    next_page_token: str = ""
    page_size: int = 0
    total_size: int = 0


@attrs.frozen(kw_only=True)
class PushConfigPage(Model):
    """One page of an agent's list of a task's webhooks. The last page has no `next_page_token`. A
    client's `list_push_configs` joins the pages for you."""

    configs: tuple[PushConfig, ...] = ()
    next_page_token: Quiet[str] = ""

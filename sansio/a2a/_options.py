"""A client's options: their types and meanings, and then their defaults and checks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from ..http import Backoff, HeadersLike, Reconnect
from ..http._event_source import DEFAULT_BACKOFF
from ..http._messages import checked_timeout
from ._cache import CardCache
from ._credentials import Credentials
from ._download import DownloadPolicy
from ._interfaces import binding_of, version_of
from ._models import PushConfig, TaskState, strings

if TYPE_CHECKING:
    from .auth import Key


class AgentOptions(TypedDict, total=False):
    """The options of an A2A `Client` and of `RemoteAgent`. The defaults suit most agents.

    Attributes:
        card_url: The URL of the card, if it is not at a well-known path under the agent's URL.
        use_card: If false, the agent's URL is taken as its endpoint, and no card is fetched.
        binding: The binding to use, whatever the card says.
        version: The version of A2A to use, whatever the card says.
        credentials: A `Bearer`, `Basic`, `APIKey` or `ClientCredentials`.
        headers: More headers for each request. Like the credentials, they go only to the origin
            of the agent's URL and to `trusted_origins`.
        trusted_origins: Other origins that may have the credentials. An http origin that is
            named here may be called although the agent's URL is https.
        extensions: The URIs of the extensions to ask for.
        card_keys: Keys of which one must have signed the card, or else calls raise `CardError`.
            Only the members that the signature covers are used. It needs the `auth` extra.
        cache: Where cards are kept. By default each client has a `CardCache` of its own.
        downloads: Which of the URLs in an agent's artifacts may be fetched. By default, none.
        request_timeout: The longest silence, in seconds, in a call that sends no message and is
            not a stream. The default is 60.
        idle_timeout: The longest silence in a send or a stream, after which the connection
            counts as broken. By default there is no limit.
        reconnect: How to pace the tries after a connection breaks. With None, there are none.
        on_reconnect: A plain function that is called before the wait for each of those tries.
        poll_interval: The longest wait, in seconds, between two polls of a task. While the task
            is changing, the wait is an eighth of that. The default is 1.
        max_size: The limit in bytes for one reply or event. The default is 384 MiB, which is room
            for the largest task that our server keeps.
        double_base64: Whether the agent encodes a file's bytes in base64 twice over 0.3
            HTTP+JSON, as Python's SDKs do. By default the client finds out.
        on_secret: A function that is given each secret before it is sent, so that a log can hide
            it. A `Client` with a `log` sets this itself.
    """

    card_url: str | None
    use_card: bool
    binding: Literal["jsonrpc", "rest", "JSONRPC", "HTTP+JSON"] | None
    version: Literal["1.0", "0.3"] | None
    credentials: Credentials | None
    headers: HeadersLike
    trusted_origins: Iterable[str]
    extensions: Iterable[str]
    card_keys: Key | Iterable[Key] | None
    cache: CardCache | None
    downloads: DownloadPolicy | None
    request_timeout: float | None
    idle_timeout: float | None
    reconnect: Backoff | None
    on_reconnect: Callable[[Reconnect], object] | None
    poll_interval: float
    max_size: int
    double_base64: bool | None
    on_secret: Callable[[str], object] | None


@dataclass(repr=False)
class RemoteSettings:
    """The URL and the `AgentOptions` of one client, with their defaults, checked."""

    url: str
    _: KW_ONLY
    card_url: str | None = None
    use_card: bool = True
    binding: str | None = None
    version: str | None = None
    credentials: Credentials | None = None
    headers: HeadersLike = ()
    trusted_origins: Iterable[str] = ()
    extensions: Iterable[str] = ()
    card_keys: Key | Iterable[Key] | None = None
    cache: CardCache | None = None
    downloads: DownloadPolicy | None = None
    request_timeout: float | None = 60.0
    idle_timeout: float | None = None
    reconnect: Backoff | None = DEFAULT_BACKOFF
    on_reconnect: Callable[[Reconnect], object] | None = None
    poll_interval: float = 1.0
    max_size: int = 384 * 1024 * 1024
    double_base64: bool | None = None
    on_secret: Callable[[str], object] | None = None

    def __post_init__(self) -> None:
        binding, version = self.binding, self.version
        self.binding, self.version = binding_of(binding or ""), version_of(version or "")
        if binding is not None and self.binding is None:
            raise ValueError(f'binding is "jsonrpc" or "rest", not {binding!r}')
        if version is not None and self.version is None:
            raise ValueError(f'version is "1.0" or "0.3", not {version!r}')
        if not isinstance(self.credentials, Credentials | None):
            raise TypeError("credentials must be a Bearer, Basic, APIKey or ClientCredentials")
        if self.card_keys is not None and not self.use_card:
            raise ValueError("card_keys has no card to check, with use_card=False")
        for name in "request_timeout", "idle_timeout", "poll_interval":
            checked_timeout(name, getattr(self, name))
        self.trusted_origins = strings("trusted_origins", self.trusted_origins)


class SendOptions(TypedDict, total=False):
    """The options of a client's `ask`, `send` and `stream`.

    Attributes:
        task_id: The task that the message answers, which is input-required or auth-required.
        context_id: The conversation in which to start a new task.
        metadata: The request's metadata. For the message's own, send a `Message`.
        accepted_output_modes: The media types that you can use.
        history_length: The most messages that the returned task should have.
        push_config: A webhook to which the agent is to post the task's events.
    """

    task_id: str
    context_id: str
    metadata: Mapping[str, Any] | None
    accepted_output_modes: Iterable[str]
    history_length: int | None
    push_config: PushConfig | None


class ListOptions(TypedDict, total=False):
    """The options of a client's `list_tasks` and `iter_tasks`.

    Attributes:
        context_id: Only the tasks of this conversation. A server with no sign-in may require it.
        state: Only the tasks in this state.
        updated_after: Only the tasks whose status has changed since this time.
        page_size: The most tasks in a page, from 1 to 100.
        page_token: The `next_page_token` of the page before.
        history_length: The most messages that each task should have.
        include_artifacts: Whether the tasks should have their artifacts.
    """

    context_id: str
    state: TaskState | str | None
    updated_after: datetime | None
    page_size: int | None
    page_token: str
    history_length: int | None
    include_artifacts: bool

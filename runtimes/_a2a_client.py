"""What the A2A clients of both runtimes share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from sansio.a2a import CardCache, DownloadPolicy, Message, Task, TaskReducer, TaskState
from sansio.a2a._credentials import Credentials
from sansio.a2a.flows import RemoteAgent
from sansio.http import Backoff, Reconnect
from sansio.http._headers import HeadersLike

if TYPE_CHECKING:
    from ._http_client import BaseStream
    from ._os.traffic import TrafficLog


class AgentOptions(TypedDict, total=False):
    """The keywords of `RemoteAgent`."""

    card_url: str | None
    use_card: bool
    binding: Literal["jsonrpc", "rest", "JSONRPC", "HTTP+JSON"] | None
    version: Literal["1.0", "0.3"] | None
    credentials: Credentials | None
    headers: HeadersLike
    trusted_origins: Iterable[str]
    extensions: Iterable[str]
    cache: CardCache | None
    downloads: DownloadPolicy | None
    request_timeout: float | None
    idle_timeout: float | None
    reconnect: Backoff | None
    on_reconnect: Callable[[Reconnect], object] | None
    poll_interval: float
    max_size: int
    double_base64: bool | None


class BaseClient:
    def __init__(self, url: str, log: TrafficLog | None, options: AgentOptions) -> None:
        self._agent = RemoteAgent(url, on_secret=log.mask if log else None, **options)

    @property
    def cache(self) -> CardCache:
        return self._agent.cache

    @property
    def extensions(self) -> tuple[str, ...]:
        return self._agent.extensions

    @extensions.setter
    def extensions(self, uris: Iterable[str]) -> None:
        self._agent.extensions = uris

    @property
    def activated_extensions(self) -> tuple[str, ...]:
        """The extensions that the agent said it had activated, in its latest reply to say so."""
        return self._agent.activated_extensions


class BaseTaskStream:
    def __init__(self, stream: BaseStream[Any], reducer: TaskReducer) -> None:
        self._base = stream
        self._reducer = reducer

    @property
    def task(self) -> Task | None:
        """The task as far as it has been received, which may be past the last event read."""
        return self._reducer.task

    @property
    def task_id(self) -> str:
        """Empty until the first event, and if the agent answers with a message alone."""
        return self._reducer.task_id

    @property
    def context_id(self) -> str:
        return self._reducer.context_id or getattr(self.result, "context_id", "")

    @property
    def state(self) -> TaskState:
        return self._reducer.status.state

    @property
    def result(self) -> Task | Message | None:
        """What a waiting `send` would have returned, once the stream has been read to its end."""
        return self._base.result  # type: ignore[no-any-return]

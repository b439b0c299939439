"""The A2A client's options, for type checkers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal, TypedDict

from sansio.a2a import CardCache, Credentials, DownloadPolicy
from sansio.http import Backoff, HeadersLike, Reconnect

if TYPE_CHECKING:
    from sansio.a2a.auth import Key


class AgentOptions(TypedDict, total=False):
    """The options of a client, which `sansio.a2a.flows.RemoteAgent` describes."""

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

"""The keywords that the HTTP client's constructors and methods pass on."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypedDict

from sansio.http import Backoff, HeadersLike, Reconnect, RequestOptions

if TYPE_CHECKING:
    import ssl

    from ..._os.traffic import TrafficLog
    from ._dialling import Dial


class ClientOptions(TypedDict, total=False):
    """The keywords of `Client`."""

    base_url: str | None
    headers: HeadersLike
    retry: Backoff | None
    tls: ssl.SSLContext | None
    proxies: Mapping[str, str] | None
    unix_socket: str | os.PathLike[str] | None
    dial: Dial | None
    connect_timeout: float | None
    idle_timeout: float | None
    total_timeout: float | None
    max_header_size: int
    log: TrafficLog | None


class BodyOptions(RequestOptions, total=False):
    """The keywords of `Request`, and the limit for a body, an event or a line."""

    max_size: int


class EventOptions(BodyOptions, total=False):
    """The keywords of `Client.events`: those of `Request` and of `sansio.http.flows.events`."""

    last_event_id: str
    reconnect: Backoff | None
    resend: bool
    wait_for_server: bool
    on_reconnect: Callable[[Reconnect], object] | None


class NotifyOptions(TypedDict, total=False):
    """The keywords of `Client.notify`, which are those of `Request`."""

    headers: HeadersLike
    idle_timeout: float | None
    total_timeout: float | None
    retry: Backoff | None


class CallOptions(NotifyOptions, total=False):
    """The keywords of `Client.call`, with the limit for one message."""

    max_size: int

"""The keywords that the HTTP client's methods pass on."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypedDict

from sansio.http import Backoff, HeadersLike, Reconnect, RequestOptions
from sansio.jsonrpc import NotificationReceived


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
    on_notification: Callable[[NotificationReceived], object] | None

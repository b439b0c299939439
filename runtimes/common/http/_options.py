"""The keywords that the HTTP client's methods pass on."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypedDict

from sansio.http import Backoff, HeadersLike, Reconnect, RequestOptions
from sansio.jsonrpc import NotificationReceived


class BodyOptions(RequestOptions, total=False):
    """The keyword arguments of the client's `fetch`, `ndjson` and `chunks`, as a type. They are
    those of `sansio.http.Request`, and `max_size`.
    """

    max_size: int


class EventOptions(BodyOptions, total=False):
    """The keyword arguments of `Client.events`, as a type. `sansio.http.Request` and
    `sansio.http.flows.events` say what each one means.
    """

    last_event_id: str
    reconnect: Backoff | None
    resend: bool
    wait_for_server: bool
    on_reconnect: Callable[[Reconnect], object] | None


class NotifyOptions(TypedDict, total=False):
    """The keyword arguments of `Client.notify`, as a type. They mean the same as those of
    `sansio.http.Request`.
    """

    headers: HeadersLike
    idle_timeout: float | None
    total_timeout: float | None
    retry: Backoff | None


class CallOptions(NotifyOptions, total=False):
    """The keyword arguments of `Client.call`, as a type. Beside those of `notify`, there is a limit
    in bytes for one message, and a callback for notifications.
    """

    max_size: int
    on_notification: Callable[[NotificationReceived], object] | None

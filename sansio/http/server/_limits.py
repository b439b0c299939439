"""What a server allows a client, and the reply when a client goes past that."""

from __future__ import annotations

from typing import Any

import attrs

from ._messages import RequestRejected, ServerRequest


def _positive(_: object, field: attrs.Attribute[Any], value: float) -> None:
    if not value > 0:
        raise ValueError(f"{field.name} must be above 0, not {value!r}")


@attrs.frozen(kw_only=True)
class Limits:
    """What a server allows its clients. Pass it as `limits=` to `serve`, `ASGIApp` or `WSGIApp`.

    Sizes are in bytes and times in seconds, and `math.inf` turns a timeout off. The reply to a
    client that passes a limit names that limit.

    Attributes:
        max_header_size: For a request's line and headers. Past it the client gets a 431, or a 414
            if the URL alone is too long.
        max_body_size: For one body. Past it the client gets a 413, before the body is read if its
            length is declared.
        max_buffered_size: For the bodies of all the requests that are being read or handled. Past
            it, a request of over 64 KiB gets a 503. One body of `max_body_size` always fits.
        max_connections: Past it, an idle connection is closed to make room. If there is none, the
            new one gets a 503.
        request_timeout: For a request's head, and for any stall in its body. Past it the client
            gets a 408.
        min_body_rate: A body may take longer than `request_timeout` if it comes at this many bytes
            a second.
        idle_timeout: How long a connection is kept open for the client's next request.
        send_timeout: How long a client may leave a reply unread before it is dropped.
        close_timeout: How long running handlers get to reply when the server closes.
    """

    max_header_size: int = attrs.field(default=64 * 1024, validator=_positive)
    max_body_size: int = attrs.field(default=64 * 1024 * 1024, validator=attrs.validators.ge(0))
    max_buffered_size: int = attrs.field(default=512 * 1024 * 1024, validator=_positive)
    max_connections: int = attrs.field(default=10_000, validator=_positive)
    request_timeout: float = attrs.field(default=30, validator=_positive)
    min_body_rate: float = attrs.field(default=1024, validator=_positive)
    idle_timeout: float = attrs.field(default=75, validator=_positive)
    send_timeout: float = attrs.field(default=60, validator=_positive)
    close_timeout: float = attrs.field(default=5, validator=attrs.validators.ge(0))


def head_too_large(limits: Limits, *, in_url: bool = False) -> RequestRejected:
    status, part = (414, "URL") if in_url else (431, "head")
    limit = f"{limits.max_header_size} bytes (max_header_size)"
    return RequestRejected(status, f"the request's {part} is over the limit of {limit}")


def body_too_large(limits: Limits) -> RequestRejected:
    limit = f"{limits.max_body_size} bytes (max_body_size)"
    return RequestRejected(413, f"the request's body is over the limit of {limit}")


def too_slow(limits: Limits) -> RequestRejected:
    limit = f"{limits.request_timeout:g} s (request_timeout)"
    return RequestRejected(408, f"the request did not arrive within {limit}")


def too_busy(limits: Limits) -> RequestRejected:
    message = f"the server is at its limit of {limits.max_connections} (max_connections)"
    return RequestRejected(503, message, headers={"Retry-After": "1"})


def too_full(limits: Limits) -> RequestRejected:
    limit = f"{limits.max_buffered_size} bytes (max_buffered_size)"
    message = f"the server holds requests up to its limit of {limit}"
    return RequestRejected(503, message, headers={"Retry-After": "1"})


def cut_short() -> RequestRejected:
    return RequestRejected(400, "the connection ended inside the request")


def check_hosted(head: ServerRequest, limits: Limits, active: int) -> None:
    """Apply the limits to a head that another server has parsed.

    `active` counts the requests in progress, with this one.
    """
    if active > limits.max_connections:
        raise too_busy(limits)
    url_size = len(head.prefix) + len(head.path) + len(head.query)
    fields_size = sum(len(name) + len(value) + 4 for name, value in head.headers)
    if url_size + fields_size > limits.max_header_size:
        raise head_too_large(limits, in_url=url_size > limits.max_header_size)

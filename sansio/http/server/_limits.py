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
    """Sizes are in bytes, and times in seconds; `math.inf` turns a timeout off.

    `request_timeout` covers a request from its first byte to its last. `idle_timeout` is the wait
    for the next request on a connection. `send_timeout` is how long a client may leave a reply
    unread. `close_timeout` is what running handlers get when the server closes.
    """

    max_header_size: int = attrs.field(default=64 * 1024, validator=_positive)
    max_body_size: int = attrs.field(default=64 * 1024 * 1024, validator=attrs.validators.ge(0))
    max_connections: int = attrs.field(default=10_000, validator=_positive)
    request_timeout: float = attrs.field(default=30, validator=_positive)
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


def cut_short() -> RequestRejected:
    return RequestRejected(400, "the connection ended inside the request")


def declared_size(content_length: str, limits: Limits) -> int:
    """Read a Content-Length, and refuse it if it is over the limit."""
    if not (content_length.isascii() and content_length.isdigit()):
        raise RequestRejected(400, "the Content-Length is not a number")
    if len(content_length) > 20 or int(content_length) > limits.max_body_size:
        raise body_too_large(limits)
    return int(content_length)


def check_hosted(head: ServerRequest, limits: Limits, active: int) -> int | None:
    """Apply the limits to a head that another server has parsed. Return its Content-Length.

    `active` counts the requests in progress, with this one.
    """
    if active > limits.max_connections:
        raise too_busy(limits)
    url_size = len(head.prefix) + len(head.path) + len(head.query)
    fields_size = sum(len(name) + len(value) + 4 for name, value in head.headers)
    if url_size + fields_size > limits.max_header_size:
        raise head_too_large(limits, in_url=url_size > limits.max_header_size)
    length = head.headers.get("content-length")
    return declared_size(length, limits) if length else None

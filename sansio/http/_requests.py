"""The flows of a single request: redirects, error replies and bodies."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import quote, urljoin

import attrs

from .._errors import LocalProtocolError, RemoteProtocolError
from .._framing import MAX_SIZE
from .._whole_body import too_large
from ._effects import Close, Emit, Flow, Now, Open, Read
from ._headers import Headers
from ._messages import ContentTypeError, HTTPError, Request, Response
from ._retries import REFUSALS, Retries

_MAX_ERROR_BODY = 64 * 1024
_ERROR_BODY_TIME = 2.0
_BODY_FIELDS = ("content-type", "content-encoding", "content-language", "content-location")
# Any header might be a credential, so only those known not to be go to another origin.
_PUBLIC_FIELDS = frozenset(
    ("accept", "accept-encoding", "accept-language", "cache-control", "last-event-id", "range")
) | {"user-agent", *_BODY_FIELDS}


def follow(
    request: Request,
    *,
    max_redirects: int = 10,
    on_redirect: Callable[[Request], Request] | None = None,
) -> Flow[Response]:
    """Send the request, follow redirects, and return the last response, with its body unread.

    `on_redirect` sees each further request before it is sent, and returns the one to send or
    raises. With `max_redirects=0`, a redirect is returned like any other response.
    """
    for _ in range(max_redirects + 1):
        response = yield from _open(request)
        redirected = response.status in (301, 302, 303, 307, 308) and "location" in response.headers
        if not redirected or not max_redirects:
            return response
        yield Close(response)
        request = _redirect(response)
        if on_redirect is not None:
            request = on_redirect(request)
    raise RemoteProtocolError(
        f"there were more than {max_redirects} redirects (max_redirects), the last to {request}"
    )


def _open(request: Request) -> Flow[Response]:
    retries = Retries(request.retry) if request.retry else None
    while True:
        response: Response = yield Open(request)
        if retries is None or response.status not in REFUSALS:
            return response
        try:
            yield from check(response)
        except HTTPError as refusal:
            yield from retries.wait(refusal)


def public_fields(headers: Headers) -> Headers:
    """Return the fields that any origin may see."""
    return Headers([field for field in headers if field[0].lower() in _PUBLIC_FIELDS])


def _redirect(response: Response) -> Request:
    old, status = response.request, response.status
    location = response.headers.get_all("location")[0].encode("latin-1")
    try:
        new = old.replace(urljoin(old.url, quote(location, bytes(range(33, 127)))))
    except (LocalProtocolError, ValueError) as error:
        raise RemoteProtocolError(f"{old} was redirected to a bad place: {error}") from error
    if new.origin != old.origin:
        new = new.replace(headers=public_fields(old.headers), anonymous=True)
    # RFC 9110 §15.4, as the Fetch standard spells it out.
    if (status == 303 and old.method != "HEAD") or (status < 303 and old.method == "POST"):
        new = new.replace(method="GET", body=None, headers=new.headers.without(*_BODY_FIELDS))
    return new


def check(response: Response, *media_types: str) -> Flow[None]:
    """Raise `HTTPError` unless the status is 2xx. Call this between `follow` and reading the body.

    If any `media_types` are given and the reply has none of them, it raises `ContentTypeError`.
    Either error holds the start of the body, and closes the response.
    """
    if not 200 <= response.status < 300:
        wait = yield from _retry_after(response.headers)
        raise HTTPError((yield from _with_start_of_body(response)), wait)
    if media_types and response.media_type not in media_types:
        raise ContentTypeError((yield from _with_start_of_body(response)), media_types)


def _with_start_of_body(response: Response) -> Flow[Response]:
    body = bytearray()
    deadline = (yield Now()) + _ERROR_BODY_TIME
    try:
        # The body may be a stream that never ends, and the error must not wait for that.
        while len(body) < _MAX_ERROR_BODY and (data := (yield Read(response, _ERROR_BODY_TIME))):
            body += data
            if (yield Now()) > deadline:
                break
    except (OSError, RemoteProtocolError):
        pass  # The status is the news.
    yield Close(response)
    return attrs.evolve(response, body=bytes(body[:_MAX_ERROR_BODY]))


def _retry_after(headers: Headers) -> Flow[float | None]:
    text = next(iter(headers.get_all("retry-after")), "")
    if text.isascii() and text.replace(".", "", 1).isdigit():
        return float(text)
    if (when := _timestamp(text)) is None:
        return None
    # By the server's own clock if it shows one, since the two may differ.
    now: float = _timestamp(headers.get("date", "")) or (yield Now())
    return max(0.0, when - now)


def _timestamp(text: str) -> float | None:
    if not text:
        return None
    from email.utils import parsedate_to_datetime  # Slow to import, and seldom needed.

    try:
        date: datetime = parsedate_to_datetime(text)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def read_body(response: Response, *, max_size: int = MAX_SIZE) -> Flow[Response]:
    """Read a response to its end, and return a copy of it that has the whole `body`.

    A body of more than `max_size` bytes, once it is decompressed, raises `RemoteProtocolError`.
    """
    body = bytearray()
    try:
        while data := (yield Read(response)):
            body += data
            if len(body) > max_size:
                yield Close(response)
                raise too_large(f"the reply to {response.request}", max_size)
        return attrs.evolve(response, body=bytes(body))
    finally:
        body.clear()  # An error's traceback would keep it until the collector next runs.


def fetch(request: Request, *, max_size: int = MAX_SIZE) -> Flow[Response]:
    """Return a 2xx response with its whole body. This is the flow behind `Client.fetch`.

    It runs `follow`, `check` and `read_body` in turn, and raises what they do.
    """
    response = yield from follow(request)
    yield from check(response)
    return (yield from read_body(response, max_size=max_size))


def chunks(request: Request, *, max_size: int | None = None) -> Flow[None]:
    """Emit a 2xx reply's body in pieces, as they arrive. This is the flow behind `Client.chunks`.

    Past `max_size` bytes in all, once they are decompressed, it raises `RemoteProtocolError`.
    """
    response = yield from follow(request)
    yield from check(response)
    yield Emit()
    size = 0
    while data := (yield Read(response)):
        size += len(data)
        if max_size is not None and size > max_size:
            yield Close(response)
            raise too_large(f"the reply to {response.request}", max_size)
        yield Emit([data])

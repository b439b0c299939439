"""What a client sends, what it gets back, and the errors in between."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

import attrs

from .. import _json
from .._errors import LocalProtocolError, RemoteProtocolError, SansioError
from .._framing import BOM
from .._masking import Masker
from ._backoff import Backoff
from ._headers import TOKEN, Headers, HeadersLike, media_type
from ._url import parse_url

_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})  # RFC 9110 §9.2.2


class RequestOptions(TypedDict, total=False):
    """The keywords of `Request`, for the methods that pass them on."""

    method: str | None
    headers: HeadersLike
    body: bytes | None
    json: Any
    idle_timeout: float | None
    total_timeout: float | None
    retry: Backoff | None
    anonymous: bool


def checked_timeout(name: str, seconds: float | None) -> float | None:
    if seconds is not None and not seconds > 0:
        raise ValueError(f"{name} must be a positive number of seconds or None, not {seconds!r}")
    return seconds


@attrs.frozen(init=False, repr=False)
class Request:
    """A request, checked when it is made: a fault raises LocalProtocolError.

    `json`, unless None, is encoded as the body. The method is POST if there is a body, and
    otherwise GET. A user and password in the URL become an Authorization header.
    `idle_timeout` takes the place of the client's, and `math.inf` turns that off.
    `total_timeout` bounds the exchange, from connecting to the reply's last byte.

    With `retry`, a request that is refused with 429 or 503 is sent again, as that `Backoff` and
    the server's Retry-After say. It is never sent again after any other status.

    An `anonymous` request gets none of the credentials that its client adds by itself. Use it
    for a URL that a server named. A redirect to another origin is always anonymous.

    On a response's request, `via` is the address of the proxy that carried it, or "".
    """

    url: str
    method: str
    headers: Headers
    body: bytes | None
    idle_timeout: float | None
    total_timeout: float | None
    retry: Backoff | None
    anonymous: bool
    via: str = attrs.field(default="", eq=False)

    def __init__(
        self,
        url: str,
        *,
        method: str | None = None,
        headers: HeadersLike = (),
        body: bytes | None = None,
        json: Any = None,
        idle_timeout: float | None = None,
        total_timeout: float | None = None,
        retry: Backoff | None = None,
        anonymous: bool = False,
    ) -> None:
        parsed = parse_url(url)
        implied = {} if parsed.basic is None else {"Authorization": parsed.basic}
        if json is not None:
            if body is not None:
                raise LocalProtocolError("give a request either body or json, not both")
            try:
                body = _json.dumps(json)
            except _json.JSONError as error:
                raise LocalProtocolError(f"cannot send the request's json: {error}") from None
            implied["Content-Type"] = "application/json"
        elif body is not None and not isinstance(body, bytes):
            raise LocalProtocolError(f"a body must be bytes, not {type(body).__name__}")
        if method is None:
            method = "GET" if body is None else "POST"
        elif not TOKEN.fullmatch(method):
            raise LocalProtocolError(f"{method[:20]!r} is not an HTTP method")
        self.__attrs_init__(
            parsed.origin + parsed.target,
            method.upper(),
            Headers(implied) | headers,
            body,
            checked_timeout("idle_timeout", idle_timeout),
            checked_timeout("total_timeout", total_timeout),
            retry,
            anonymous,
        )

    @property
    def origin(self) -> str:
        """The scheme, host and port, in one spelling: the scope of a credential."""
        return parse_url(self.url).origin

    @property
    def host(self) -> str:
        """The host that is dialled, in lower-case ASCII."""
        return parse_url(self.url).host

    @property
    def idempotent(self) -> bool:
        """Whether the method says that sending this twice does no harm."""
        return self.method in _IDEMPOTENT

    def replace(self, url: str | None = None, **changes: Unpack[RequestOptions]) -> Request:
        """Return a copy with these changes."""
        kept: Any = {name: getattr(self, name, None) for name in RequestOptions.__annotations__}
        if "json" in changes:
            kept["body"] = None
        return Request(url or self.url, **(kept | changes))

    def __str__(self) -> str:
        # What goes wrong behind a proxy is often the proxy's doing.
        via = self.via and f" (through the proxy {self.via})"
        return f"{self.method} {parse_url(self.url)}{via}"

    def __repr__(self) -> str:
        return f"<Request {self}>"


def with_defaults(request: Request, defaults: Mapping[str, str]) -> Request:
    return request.replace(headers=Headers(defaults) | request.headers)


def through(request: Request, proxy: str) -> Request:
    copy = request.replace()
    object.__setattr__(copy, "via", proxy)
    return copy


@attrs.frozen(eq=False, repr=False)
class Response:
    """The head of the reply to `request`. It has a `body` only where that was read whole."""

    request: Request
    status: int
    headers: Headers
    reason: str = ""
    body: bytes = b""

    @property
    def media_type(self) -> str:
        """The Content-Type in lower case and without parameters, or "" if there is none."""
        return media_type(self.headers)

    def json(self) -> Any:
        """Parse the body, or raise RemoteProtocolError."""
        return parse_json(self.body.removeprefix(BOM), self)

    def __repr__(self) -> str:
        return f"<Response {self.status} to {self.request}>"


def parse_json(data: bytes, response: Response, what: str = "body") -> Any:
    try:
        return _json.loads(data)
    except ValueError as error:
        raise RemoteProtocolError(
            f"{response.request} answered with {_kind(response)}, "
            f"whose {what} is not JSON ({error}){excerpt(data, response.request)}"
        ) from error


def _kind(response: Response) -> str:
    return printable(response.media_type[:100]) or "no Content-Type"


def quoted(text: str, request: Request) -> str:
    """A server's text as part of a message: one short line, with nothing unprintable."""
    masker = Masker()  # Servers like to quote the credential that they refuse.
    masker.learn(request.url, request.headers)
    text = " ".join(masker.text(text).split())
    return printable(text[:300]) + "…" * (len(text) > 300)


def excerpt(body: bytes, request: Request) -> str:
    text = quoted(body[:65536].decode("utf-8", "replace"), request)
    return text and f": {text}"


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class HTTPError(SansioError):
    """The server answered with a status other than 2xx.

    `body` is the start of the reply's body. `retry_after` is that header in seconds from now,
    whether it was a number or a date, and like `www_authenticate` is None when absent.
    """

    def __init__(self, response: Response, retry_after: float | None = None) -> None:
        super().__init__(response, retry_after)
        self.response = response
        self.status = response.status
        self.headers = response.headers
        self.body = response.body
        self.www_authenticate = response.headers.get("www-authenticate")
        self.retry_after = retry_after

    def __str__(self) -> str:
        request = self.response.request
        status = quoted(f"{self.status} {self.response.reason}", request)
        if self.www_authenticate:
            status += f" (WWW-Authenticate: {quoted(self.www_authenticate, request)})"
        if self.retry_after is not None:
            status += f" (retry after {self.retry_after:.0f} s)"
        return f"{request} got HTTP {status}{excerpt(self.body, request)}"


class ContentTypeError(RemoteProtocolError):
    """A 2xx reply is not of the type that was asked for. `response.body` has its start."""

    def __init__(self, response: Response, expected: tuple[str, ...]) -> None:
        wanted = " or ".join(expected)
        message = f"{response.request} answered with {_kind(response)}, not {wanted}"
        super().__init__(message + excerpt(response.body, response.request))
        self.response = response
        self.expected = expected

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.response, self.expected)


class ConnectError(SansioError, ConnectionError):
    """No connection was made, so the request did not reach the server."""


class CertificateError(ConnectError):
    """The server's certificate was refused. Trying again will not help."""


class ConnectTimeout(ConnectError, TimeoutError):
    """Connecting took too long."""

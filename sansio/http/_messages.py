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
    """The keyword arguments of `Request`, as a type. The client's methods accept them too, and
    `Request` says what each one means.
    """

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
    """An HTTP request, as an immutable value. Give it to a client's method in place of a URL.

    It is checked when it is made, and anything that could not be sent raises `LocalProtocolError`.
    On the request of a response, `via` is the address of the proxy that carried it, or "".

    Args:
        url: An http or https URL. A user and password in it become an Authorization header.
        method: By default, POST if there is a body, and otherwise GET.
        headers: A mapping, a list of pairs, or `Headers`.
        body: The bytes to send.
        json: A value to send as JSON, in place of `body`.
        idle_timeout: Seconds for any one silence, in place of the client's. `math.inf` is no limit.
        total_timeout: Seconds for the whole exchange, from connecting to the reply's last byte.
        retry: Send the request again after a 429 or a 503, as this and the server's Retry-After
            say. No other status is tried again.
        anonymous: Add none of the client's own credentials. Use it for a URL that a server has
            named. A redirect to another origin is always anonymous.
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
        """The scheme, host and port, such as "https://example.com:8443". Equal origins are spelled
        alike, so compare these to decide where a credential may go.
        """
        return parse_url(self.url).origin

    @property
    def host(self) -> str:
        """The URL's host, in lower case and without a port or brackets. An international name is in
        its ASCII form.
        """
        return parse_url(self.url).host

    @property
    def idempotent(self) -> bool:
        """Whether the method is one that may safely be sent twice, as GET and PUT may, and POST may
        not.
        """
        return self.method in _IDEMPOTENT

    def replace(self, url: str | None = None, **changes: Unpack[RequestOptions]) -> Request:
        """Return a copy that has another URL, or other values for any of the keyword arguments of
        `Request`. New `headers` replace all of the old ones.
        """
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
    """A server's reply to `request`, which after a redirect is the last request that was sent.

    `status`, `reason` and `headers` are its head. `body` is filled in where it was read whole, as
    by `Client.fetch`. For a stream it is empty.
    """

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
        """Parse `body` as JSON, whatever the Content-Type says. If it is not JSON, this raises
        `RemoteProtocolError`, whose message quotes the start of the body.
        """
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

    Attributes:
        response: The whole `Response`, whose `status` and `headers` are attributes here too.
        body: Up to the first 64 KiB of the reply's body.
        www_authenticate: That header, or None.
        retry_after: The Retry-After header in seconds from now, be it a number or a date, or None.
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
    """A 2xx reply is not of the type that was asked for, as when a login page comes in place of
    events. `expected` lists the types that would have done, and `response.body` has the start of
    the body.
    """

    def __init__(self, response: Response, expected: tuple[str, ...]) -> None:
        wanted = " or ".join(expected)
        message = f"{response.request} answered with {_kind(response)}, not {wanted}"
        super().__init__(message + excerpt(response.body, response.request))
        self.response = response
        self.expected = expected

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.response, self.expected)


class ConnectError(SansioError, ConnectionError):
    """No connection was made, so the request did not reach the server, and is safe to send again.
    Any other `OSError` from a client means that the server may have received it.
    """


class CertificateError(ConnectError):
    """The server's TLS certificate was refused, so the client does not try again. To trust a
    private authority, give the client an `ssl.SSLContext` as `tls=`.
    """


class ConnectTimeout(ConnectError, TimeoutError):
    """The look-up, the connection and the TLS handshake together took longer than the client's
    `connect_timeout`. The request was not sent.
    """

"""What an application is given, and what it gives back."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar
from urllib.parse import parse_qsl, quote

import attrs

from ... import _json
from ..._errors import LocalProtocolError, SansioError
from .._headers import Headers, HeadersLike
from ._secrets import Secrets, WatchedHeaders

_NO_HEADERS = Headers()
_JSON = Headers({"Content-Type": "application/json"})
_TEXT = Headers({"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"})
# no-transform keeps a proxy from compressing, which would hold events back.
_STREAM = Headers({"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"})
_SSE = _STREAM | {"Content-Type": "text/event-stream; charset=utf-8"}
_NDJSON = _STREAM | {"Content-Type": "application/x-ndjson"}

NO_BODY = (204, 205, 304)  # RFC 9110 §15


def _headers(headers: HeadersLike) -> Headers:
    return headers if isinstance(headers, Headers) else Headers(headers)


def _over(defaults: Headers, headers: HeadersLike) -> Headers:
    return defaults | headers if headers else defaults


def _check_status(status: int, *, has_body: bool) -> None:
    if not isinstance(status, int) or not 200 <= status <= 599:
        raise LocalProtocolError(f"a status is a number from 200 to 599, not {status!r}")
    if has_body and status in NO_BODY:
        raise LocalProtocolError(f"a {status} response cannot have a body")


@attrs.frozen(repr=False)
class ServerRequest:
    """A request, with its whole body.

    `path` is percent-decoded and starts below `prefix`, the point where the application is
    mounted. `query` is as it was sent, without the "?". `peer` is the client's address.
    """

    method: str
    path: str
    query: str = attrs.field(default="", kw_only=True)
    headers: Headers = attrs.field(default=_NO_HEADERS, converter=_headers, kw_only=True)
    body: bytes = attrs.field(default=b"", kw_only=True)
    prefix: str = attrs.field(default="", kw_only=True)
    scheme: str = attrs.field(default="http", kw_only=True)
    peer: str = attrs.field(default="", kw_only=True)
    _watch: Callable[[Callable[[], object]], None] | None = attrs.field(
        default=None, kw_only=True, eq=False, alias="_watch"
    )
    _secrets: Secrets | None = attrs.field(default=None, kw_only=True, eq=False, alias="_secrets")

    @property
    def params(self) -> dict[str, str]:
        """The query, decoded. A repeated name has its last value."""
        return dict(parse_qsl(self.query, keep_blank_values=True))

    @property
    def base_url(self) -> str:
        """The URL of the mount point, without a last slash. Its host is the client's claim."""
        return f"{self.scheme}://{self.headers.get('host', 'localhost')}{quote(self.prefix)}"

    def json(self) -> Any:
        """Parse the body, or raise `RequestRejected` with status 400."""
        try:
            return _json.loads(self.body.removeprefix(b"\xef\xbb\xbf"))
        except ValueError as error:
            raise RequestRejected(400, f"the request's body is not JSON: {error}") from error

    def on_disconnect(self, callback: Callable[[], object]) -> None:
        """Have a plain function called if the client leaves while the handler still runs.

        A handler is never cancelled for that, so this is how one that waits can give up. A client
        that only closes its sending side counts as having left. The function must not block.
        """
        if self._watch is not None:
            self._watch(callback)

    def confidential(self) -> ServerRequest:
        """Return the request for an authenticator: a traffic log masks what is read from it.

        That is each header that is read, and the query's values if `query` or `params` is. If
        nothing is read, it is the query's values and every header but a few plain ones.
        """
        if self._secrets is None:
            return self
        self._secrets.expected = True
        fields = attrs.asdict(self, recurse=False)
        fields["headers"] = WatchedHeaders(self.headers, self._secrets.headers)
        return _Confidential(**fields)

    def under(self, prefix: str) -> ServerRequest | None:
        """Return the request as an application mounted at `prefix` sees it, or None if outside."""
        prefix = prefix.rstrip("/")
        if prefix[:1] not in ("", "/"):
            raise LocalProtocolError(f"a prefix starts with a slash, unlike {prefix!r}")
        if not (self.path + "/").startswith(prefix + "/"):
            return None
        return attrs.evolve(self, path=self.path[len(prefix) :] or "/", prefix=self.prefix + prefix)

    def __repr__(self) -> str:
        return f"<ServerRequest {self.method} {self.prefix + self.path!r}>"


class _Confidential(ServerRequest):
    def __getattribute__(self, name: str) -> Any:
        if name == "query" and self._secrets:
            self._secrets.query = True
        return super().__getattribute__(name)


@attrs.frozen(init=False, repr=False)
class ServerResponse:
    """A reply whose body is known. One value may answer many requests."""

    body: bytes
    status: int
    headers: Headers

    def __init__(self, body: bytes = b"", *, status: int = 200, headers: HeadersLike = ()) -> None:
        if not isinstance(body, bytes):
            raise LocalProtocolError(
                f"a body must be bytes, not {type(body).__name__}; "
                "use ServerResponse.text or ServerResponse.json"
            )
        _check_status(status, has_body=bool(body))
        self.__attrs_init__(body, status, _headers(headers))

    @classmethod
    def json(cls, value: Any, *, status: int = 200, headers: HeadersLike = ()) -> Self:
        """Reply with `value` as JSON."""
        return cls(_json.dumps(value), status=status, headers=_over(_JSON, headers))

    @classmethod
    def text(cls, text: str, *, status: int = 200, headers: HeadersLike = ()) -> Self:
        """Reply with plain text."""
        body = text.encode("utf-8", "backslashreplace")
        return cls(body, status=status, headers=_over(_TEXT, headers))

    def __repr__(self) -> str:
        return f"<ServerResponse {self.status}, {len(self.body)} bytes>"


# The stream's class comes from the runtime's `Application`, so that a producer can be checked.
if TYPE_CHECKING:
    import typing_extensions

    Stream = typing_extensions.TypeVar("Stream", contravariant=True, default=Any)
else:
    Stream = TypeVar("Stream", contravariant=True)
_Stream = TypeVar("_Stream")


@attrs.frozen(init=False)
class StreamResponse(Generic[Stream]):
    """A reply whose head goes out at once, and whose body `producer` then writes.

    The producer is called with the runtime's `ResponseStream`. The body ends when it returns,
    and is cut off, so that the client sees an error, if it raises. It is not called for HEAD.
    After `keep_alive` seconds of silence an SSE stream gets a comment, and an NDJSON stream a
    blank line.
    """

    producer: Callable[[Any], Any]
    status: int
    headers: Headers
    keep_alive: float | None

    def __init__(
        self,
        producer: Callable[[Stream], object],
        *,
        status: int = 200,
        headers: HeadersLike = (),
        keep_alive: float | None = None,
    ) -> None:
        generates = inspect.isgeneratorfunction(producer) or inspect.isasyncgenfunction(producer)
        if generates or not callable(producer):
            raise LocalProtocolError(
                "a producer is a function that takes the stream and calls its send methods, "
                "not a generator or an iterable"
            )
        if keep_alive is not None and not keep_alive > 0:
            raise LocalProtocolError(f"keep_alive must be above 0 or None, not {keep_alive!r}")
        _check_status(status, has_body=True)
        if headers is not _SSE and headers is not _NDJSON:
            headers = _over(_STREAM, headers)
        self.__attrs_init__(producer, status, headers, keep_alive)

    @classmethod
    def sse(
        cls,
        producer: Callable[[_Stream], object],
        *,
        status: int = 200,
        headers: HeadersLike = (),
        keep_alive: float | None = 15,
    ) -> StreamResponse[_Stream]:
        """Reply with server-sent events."""
        headers = _over(_SSE, headers)
        return StreamResponse(producer, status=status, headers=headers, keep_alive=keep_alive)

    @classmethod
    def ndjson(
        cls,
        producer: Callable[[_Stream], object],
        *,
        status: int = 200,
        headers: HeadersLike = (),
        keep_alive: float | None = None,
    ) -> StreamResponse[_Stream]:
        """Reply with NDJSON. Keep-alives are off, since many readers fail on a blank line."""
        headers = _over(_NDJSON, headers)
        return StreamResponse(producer, status=status, headers=headers, keep_alive=keep_alive)


class RequestRejected(SansioError):
    """Raised in an application, this sends `response`: the message as plain text."""

    def __init__(self, status: int, message: str, *, headers: HeadersLike = ()) -> None:
        super().__init__(status, message)
        self.status = status
        self.response = ServerResponse.text(message + "\n", status=status, headers=headers)

    def __str__(self) -> str:
        return f"{self.status}: {self.args[1]}"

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
    """A client's request, as an application is given it. Make one yourself to test an application.

    Attributes:
        method: The method, such as "GET".
        path: The path below `prefix`, percent-decoded.
        query: The query as it was sent, without the "?". `params` has it decoded.
        headers: The request's headers. `Forwarded` and its like change no other attribute.
        body: The whole body. No Content-Encoding is undone.
        prefix: The path at which the application is mounted, or "".
        scheme: "http" or "https".
        peer: The client's address and port.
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
        """The names and values of the query, percent-decoded, in a new dict. A name that is
        repeated has its last value.
        """
        return dict(parse_qsl(self.query, keep_blank_values=True))

    @property
    def base_url(self) -> str:
        """The URL at which the application is mounted, without a last slash. Its host comes from
        the Host header, which the client chooses, so do not trust it.
        """
        return f"{self.scheme}://{self.headers.get('host', 'localhost')}{quote(self.prefix)}"

    def json(self) -> Any:
        """Parse the body as JSON, whatever the Content-Type says. If it is not JSON, this raises
        `RequestRejected`, which gives the client a 400 unless you catch it.
        """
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
        """Return a view of the request from which to read credentials, so that they are not logged.

        The server's traffic log masks each header that you read from the view, whatever its name,
        and all of the query's values if you read `query` or `params`. If you read nothing, it masks
        the query's values and every header but a few harmless ones.
        """
        if self._secrets is None:
            return self
        self._secrets.expected = True
        fields = attrs.asdict(self, recurse=False)
        fields["headers"] = WatchedHeaders(self.headers, self._secrets.headers)
        return _Confidential(**fields)

    def under(self, prefix: str) -> ServerRequest | None:
        """Return the request as an application that is mounted at `prefix`, such as "/api", should
        see it. If its path is not under that prefix, return None.
        """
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
    """A reply whose whole body is known, for an application to return.

    `text` and `json` make one with the right Content-Type. The server sets Content-Length itself,
    and leaves the body out for HEAD. The value is immutable, so one may answer many requests. A
    status outside 200 to 599, or a body with a status that allows none, raises
    `LocalProtocolError`.
    """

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
        """Make a reply whose body is `value` as JSON, with the type `application/json`. A value
        that JSON cannot hold raises `ValueError`.
        """
        return cls(_json.dumps(value), status=status, headers=_over(_JSON, headers))

    @classmethod
    def text(cls, text: str, *, status: int = 200, headers: HeadersLike = ()) -> Self:
        """Make a reply whose body is `text` in UTF-8, with the type `text/plain`. A Content-Type in
        `headers` replaces that type.
        """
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
    """A reply whose head goes out at once, and whose body the function `producer` then writes.

    The producer is called with the runtime's `ResponseStream`, except for a HEAD request. The body
    ends when it returns. If it raises, the connection is cut, so that the client sees an error. Use
    `sse` or `ndjson` for those formats, and this constructor for any other bytes.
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
        """Make a reply of server-sent events, which the producer sends with `send_event` or
        `send_json`.

        After `keep_alive` seconds of silence the client gets a comment, so that proxies keep the
        connection open. None turns that off.
        """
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
        """Make a reply of JSON values, one on each line, which the producer sends with `send_json`.

        With `keep_alive`, the client gets a blank line after that many seconds of silence. That is
        off by default, since many readers fail on a blank line.
        """
        headers = _over(_NDJSON, headers)
        return StreamResponse(producer, status=status, headers=headers, keep_alive=keep_alive)


class RequestRejected(SansioError):
    """Raise this in an application to answer with an error status, and with `message` as plain
    text. The attribute `response` is the reply that the client gets.
    """

    def __init__(self, status: int, message: str, *, headers: HeadersLike = ()) -> None:
        super().__init__(status, message)
        self.status = status
        self.response = ServerResponse.text(message + "\n", status=status, headers=headers)

    def __str__(self) -> str:
        return f"{self.status}: {self.args[1]}"

"""The server's HTTP face: routes, versions, authentication, and errors in each dialect."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import attrs

from ... import _json
from ...http import Headers
from ...http._headers import media_type
from ...http.server import RequestRejected, ServerRequest, ServerResponse
from .. import _errors as errors
from .. import _operations as ops
from .._card import JSONRPC, REST
from .._dialect import DIALECTS, Dialect, match_method, match_route
from .._errors import A2AError
from .._link import SHOULD_RETRY
from . import _stream
from ._agent import Agent
from ._auth import ANONYMOUS, Identity, identify
from ._caller import Caller
from ._card import Cards
from ._effects import Wait, Work
from ._engine import Engine
from ._errors import UnavailableError, shutting_down, store_failed
from ._run import Run
from ._service import Position, Service
from ._settings import Settings
from ._width import check_parts, check_values
from .storage import MAX_NAME_SIZE, StoreError, is_name

_CARDS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_A2A_JSON = "application/a2a+json"
_JSON_HEADERS = Headers({"Content-Type": "application/json"})
_A2A_HEADERS = Headers({"Content-Type": _A2A_JSON})
_NO_STORE = {"Cache-Control": "no-store"}
_HEALTHY = ServerResponse.json({"status": "ok"}, headers=_NO_STORE)
_UNHEALTHY = ServerResponse.json({"status": "unavailable"}, status=503, headers=_NO_STORE)
_NO_MORE = ServerResponse(status=204)  # The one reply after which an EventSource stops.
_LARGE = 64 * 1024
_VERSION = re.compile(r"(1\.0|0\.3)(\.[0-9]+)?")
_DIALECTS = {(dialect.version, dialect.binding): dialect for dialect in DIALECTS}


class Streaming(NamedTuple):
    """A reply of server-sent events. Its work returns False if the stream is to be cut off."""

    work: Callable[[], Work[bool]]
    headers: dict[str, str]


class _BodyTypeError(errors.ContentTypeNotSupportedError):
    http = (415, "INVALID_ARGUMENT")  # It is HTTP's own complaint, not one about a part.


class _Exchange:
    """As much as is known yet of how to answer a request."""

    def __init__(self, request: ServerRequest) -> None:
        self.request = request
        self.id: Any = None
        self.headers: dict[str, str] = {}
        self.version = request.headers.get("a2a-version", "")
        if request.query and not self.version:
            given = {name.lower(): value for name, value in request.params.items()}
            self.version = given.get("a2a-version", "")
        rpc = request.path == "/"
        legacy = self.version[:3] in ("", "0.3") if rpc else request.path.startswith("/v1/")
        self.dialect = _DIALECTS["0.3" if legacy else "1.0", JSONRPC if rpc else REST]

    def reply(self, body: Any, status: int = 200) -> ServerResponse:
        headers = _JSON_HEADERS
        if self.dialect.binding == REST:
            # 1.0.1 prefers its own type, but clients of 1.0.0 and 0.3 insist on the plain one.
            given = self.request.headers
            if _A2A_JSON in given.get("accept", "") or media_type(given) == _A2A_JSON:
                headers = _A2A_HEADERS
        if self.headers:
            headers |= self.headers
        return ServerResponse(_json.dumps(body), status=status, headers=headers)

    def refuse(self, error: A2AError, status: int | None = None) -> ServerResponse:
        usual, body = self.dialect.encode_error(error, self.id)
        if error.http[0] == 503:
            status = 503  # In JSON-RPC too, so that a balancer sees it.
        if error.retry_after is not None:
            self.headers["Retry-After"] = str(max(0, round(error.retry_after)))
        return self.reply(body, status or usual)


class Endpoint:
    def __init__(
        self, engine: Engine, agent: Agent, settings: Settings, start: Callable[[Run], None]
    ) -> None:
        self._engine, self._agent, self._versions = engine, agent, settings.versions
        self._service = Service(engine, agent, settings, start)
        push = engine.pusher is not None
        self._cards = Cards(agent, settings, push=push, now=engine.host.wall_time())
        self._prefix = unquote(urlsplit(settings.public_url or "").path)
        self._double_base64 = settings.double_base64
        self._extensions = [extension.uri for extension in agent.card.capabilities.extensions]

    def handle(self, request: ServerRequest) -> Work[ServerResponse | Streaming]:
        # A proxy may strip the public URL's path, or pass it on.
        inner = request.under(self._prefix) if self._prefix and not request.prefix else None
        if inner and not (self._prefix == "/v1" and _is_0_3_route(request)):
            request = attrs.evolve(inner, prefix="")
        if request.path in _CARDS or request.path == "/healthz":
            if request.method not in ("GET", "HEAD"):
                raise _not_allowed("GET, HEAD")
            if request.path in _CARDS:
                return self._cards.respond(request)
            return _UNHEALTHY if self._engine.outage or self._engine.closing else _HEALTHY
        exchange = _Exchange(request)
        self._engine.count_request(1)
        try:
            caller = ANONYMOUS
            if self._agent.authenticate:
                known = yield from self._authenticate(exchange)
                if request._secrets:
                    request._secrets.settle()
                if isinstance(known, ServerResponse):
                    return known
                caller = known
            return (yield from self._answer(exchange, caller))
        except RequestRejected:
            raise
        except Exception as error:
            self._engine.host.note_refusal(refusal := self._public(error))
            if refusal.http[0] == 401:  # The caller was let in, so the handler has had its message.
                exchange.headers[SHOULD_RETRY] = "false"
            return exchange.refuse(refusal)
        finally:
            self._engine.count_request(-1)

    def _public(self, error: Exception) -> A2AError:
        """Return what the client may know of an error."""
        if errors.is_refusal(error):
            return error
        if self._engine.closed:
            return shutting_down()
        if isinstance(error, StoreError):
            self._engine.store_failed(error)
            return store_failed()
        self._engine.host.report("a request failed", error)
        return errors.InternalError()

    def _authenticate(self, exchange: _Exchange) -> Work[Identity | ServerResponse]:
        ways = self._agent.authenticate
        try:
            if caller := (yield from identify(ways, exchange.request)):
                return caller
            refusal: A2AError = errors.AuthenticationError("Credentials are missing or wrong")
        except RequestRejected:
            raise
        except Exception as error:
            refusal = self._public(error)
        self._engine.host.note_refusal(refusal)
        if refusal.www_authenticate:
            exchange.headers["WWW-Authenticate"] = refusal.www_authenticate
        elif refusal.http[0] == 401:
            challenges = dict.fromkeys(way.challenge for way in ways)
            exchange.headers["WWW-Authenticate"] = ", ".join(challenges)
        return exchange.refuse(refusal, refusal.http[0])

    def _answer(self, exchange: _Exchange, identity: Identity) -> Work[ServerResponse | Streaming]:
        request, limits = exchange.request, self._engine.limits
        read = _read_rpc if request.path == "/" else _read_rest
        kind, params = read(exchange, limits.max_values)
        self._engine.host.note_call(kind.METHOD)
        dialect, id = exchange.dialect, exchange.id
        if dialect.version not in self._versions:
            reason = f"A2A version {dialect.version} is not served; use {self._versions[0]}"
            raise errors.VersionNotSupportedError(reason)
        is_0_3_rest = dialect.version == "0.3" and dialect.binding == REST
        if is_0_3_rest and self._encodes_twice(request):
            dialect = exchange.dialect = attrs.evolve(dialect, double_base64=True)
        check_parts(params, limits.max_parts)
        yield from self._make_way(request)
        operation = dialect.decode_request(kind, params)
        del params
        yield from self._make_way(request)
        if operation.tenant and not is_name(operation.tenant):
            rule = f"it must be printable text of at most {MAX_NAME_SIZE} bytes"
            raise errors.InvalidParamsError(f"tenant: {rule}")
        extensions = self._activate(exchange) if self._extensions else ()
        if isinstance(operation, ops.GetExtendedCard):
            return self._extended_card(exchange, operation)
        if self._engine.outage:
            raise store_failed()
        caller = Caller(identity, operation.tenant, dialect.version, extensions, request.headers)
        if operation.STREAMS:
            if (position := (yield from self._service.stream(operation, caller))) is None:
                return _NO_MORE
            start = [position]
            return Streaming(lambda: self._events(start, dialect, id), exchange.headers)
        result = yield from self._service.unary[kind](operation, caller)
        yield from self._make_way(request)
        body: Any = dialect.encode_result(operation, result, id)
        if is_0_3_rest and isinstance(operation, ops.ListTasks):
            # Its spec has a bare array and no pages. An array is given only if it has them all.
            paged = operation.page_size or operation.page_token or body["nextPageToken"]
            body = body if paged else body["tasks"]
        return exchange.reply(body)

    def _make_way(self, request: ServerRequest) -> Work[None]:
        """A large request is handled in steps, between which the other tasks have their turn."""
        if len(request.body) > _LARGE:
            yield Wait(self._engine.host.new_signal(), 0)

    def _encodes_twice(self, request: ServerRequest) -> bool:
        """Over 0.3 HTTP+JSON, Python's SDKs encode a file twice, and everyone else once."""
        if self._double_base64 is not None:
            return self._double_base64
        return request.headers.get("user-agent", "").startswith("python-httpx")

    def _extended_card(self, exchange: _Exchange, operation: ops.Operation) -> ServerResponse:
        dialect = exchange.dialect
        if (card := self._agent.extended_card) is None:
            if dialect.version == "0.3":
                raise errors.ExtendedCardNotConfiguredError
            raise errors.UnsupportedOperationError("The agent has no extended card")
        exchange.headers |= _NO_STORE
        card = self._cards.completed(card, exchange.request)
        body = dialect.encode_result(operation, card, exchange.id)
        if dialect.binding == REST:
            return exchange.reply(self._cards.signed(body))
        return exchange.reply(body | {"result": self._cards.signed(body["result"])})

    def _activate(self, exchange: _Exchange) -> tuple[str, ...]:
        active: dict[str, None] = {}
        for header in ("A2A-Extensions", "X-A2A-Extensions"):
            asked = {uri.strip() for uri in exchange.request.headers.get(header, "").split(",")}
            if found := [uri for uri in self._extensions if uri in asked]:
                exchange.headers[header] = ", ".join(found)
                active |= dict.fromkeys(found)
        return tuple(active)

    def _events(self, start: list[Position | Run], dialect: Dialect, id: Any) -> Work[bool]:
        """`start` is emptied, or the reply would keep a snapshot for as long as it lasts."""
        self._engine.count_request(1)
        try:
            position = start.pop()
            if isinstance(position, Run):
                position = yield from self._service.opening(position)
            work = _stream.events(self._engine, position, dialect, id)
            del position
            yield from work
        except (A2AError, StoreError) as error:
            refusal = self._public(error)
            if isinstance(refusal, UnavailableError):
                return False  # A client takes a cut as its cue to resume, here or elsewhere.
            yield _stream.error_event(refusal, dialect, id)
        finally:
            self._engine.count_request(-1)
        return True


def _is_0_3_route(request: ServerRequest) -> bool:
    """Those start with /v1, as do the routes of 1.0 under that prefix, which name their version."""
    found = match_route(request.method, request.path)
    return bool(found and found[0].version == "0.3") and _Exchange(request).version[:2] != "1."


def _not_allowed(methods: str) -> RequestRejected:
    return RequestRejected(405, f"this path takes {methods}", headers={"Allow": methods})


def _check_version(exchange: _Exchange) -> None:
    """The method or the route says which version is meant, so a missing header does no harm."""
    if exchange.version and not _VERSION.fullmatch(exchange.version):
        exchange.dialect = _DIALECTS["1.0", exchange.dialect.binding]
        reason = f"A2A version {exchange.version[:20]!r} is not supported; use 1.0 or 0.3"
        raise errors.VersionNotSupportedError(reason)


def _body(request: ServerRequest, max_values: int) -> Any:
    # This also keeps web pages out, whose plain forms cannot claim to be JSON.
    kind = media_type(request.headers)
    if kind not in ("application/json", _A2A_JSON) and (kind or "origin" in request.headers):
        reason = f"The request's Content-Type must be application/json, not {kind[:60]!r}"
        raise _BodyTypeError(reason)
    check_values(request.body, max_values)
    try:
        return _json.loads(request.body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise errors.ParseError(f"The request is not valid JSON: {error}") from error


def _read_rpc(exchange: _Exchange, max_values: int) -> tuple[type[ops.Operation], Any]:
    if exchange.request.method != "POST":
        raise _not_allowed("POST")
    call = _body(exchange.request, max_values)
    if not isinstance(call, dict):
        raise errors.InvalidRequestError("A request is one JSON object; A2A has no batches")
    if type(call.get("id")) not in (str, int, float, type(None)):
        raise errors.InvalidRequestError("A request's id is a string or a number")
    exchange.id = call.get("id")
    if call.get("jsonrpc") != "2.0" or not isinstance(call.get("method"), str):
        raise errors.InvalidRequestError('A request has "jsonrpc": "2.0", and a method')
    _check_version(exchange)
    if (found := match_method(call["method"], call, exchange.version)) is None:
        raise errors.MethodNotFoundError(f"There is no method {call['method'][:60]!r}")
    exchange.dialect = found[0]
    return found[1], call.get("params")


def _read_rest(exchange: _Exchange, max_values: int) -> tuple[type[ops.Operation], Any]:
    request = exchange.request
    _check_version(exchange)
    if (found := match_route(request.method, request.path)) is None:
        if others := [
            verb for verb in ("GET", "POST", "DELETE") if match_route(verb, request.path)
        ]:
            raise _not_allowed(", ".join(others))
        raise errors.MethodNotFoundError(f"There is nothing at {request.path[:100]!r}")
    exchange.dialect, kind, in_path = found
    if request.method != "POST":
        given = {k: v for k, v in request.params.items() if v and k.lower() != "a2a-version"}
        return kind, given | in_path
    body = _body(request, max_values) if request.body.strip() else {}
    if not isinstance(body, dict):
        raise errors.InvalidRequestError("The request's body must be a JSON object")
    return kind, body | in_path

"""The server's HTTP application: which code answers a request, and what it shows of an error."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import attrs

from ...http.server import RequestRejected, ServerRequest, ServerResponse
from .. import _errors as errors
from .. import _operations as ops
from .._card import REST
from .._link import SHOULD_RETRY
from ..codec import Dialect, match_route
from . import _finding, _push_configs, _stream
from ._agent import Settings
from ._auth import Identity, identify
from ._caller import Caller
from ._card import Cards
from ._effects import Work, compute
from ._engine import Engine
from ._errors import UnavailableError, shutting_down, store_failed
from ._exchange import Exchange, not_allowed, version_of
from ._run import Run
from ._service import Service
from .storage import StoreError

_CARDS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
PUBLIC_PATHS = (*_CARDS, "/healthz")
_NO_STORE = {"Cache-Control": "no-store"}
_HEALTHY = ServerResponse.json({"status": "ok"}, headers=_NO_STORE)
_UNHEALTHY = ServerResponse.json({"status": "unavailable"}, status=503, headers=_NO_STORE)
_NO_MORE = ServerResponse(status=204)  # The one reply after which an EventSource stops.


class Streaming(NamedTuple):
    """A reply of server-sent events. Its work returns False if the stream is to be cut off."""

    work: Work[bool]
    headers: dict[str, str]


class Endpoint:
    def __init__(self, engine: Engine, settings: Settings, start: Callable[[Run], None]) -> None:
        """`start` calls the handler in the background, once the run has `started`."""
        self._engine, self._settings = engine, settings
        self._service = Service(engine, settings, start)
        self._cards = Cards(settings, push=engine.pusher is not None, now=engine.host.wall_time())
        self._prefix = unquote(urlsplit(settings.public_url or "").path)

    def handle(self, request: ServerRequest) -> Work[ServerResponse | Streaming]:
        # A proxy may strip the public URL's path, or pass it on.
        inner = request.under(self._prefix) if self._prefix and not request.prefix else None
        if inner and not (self._prefix == "/v1" and _is_0_3_route(request)):
            request = attrs.evolve(inner, prefix="")
        engine, ways = self._engine, self._settings.agent.authenticate
        if request.path in PUBLIC_PATHS:
            if request.method not in ("GET", "HEAD"):
                raise not_allowed("GET, HEAD")
            if request.path in _CARDS:
                return self._cards.respond(request)
            return _UNHEALTHY if engine.outage or engine.closing else _HEALTHY
        exchange, identity = Exchange(request, self._settings, engine.limits), None
        engine.count_request(1)
        try:
            identity = yield from identify(ways, request)
            return (yield from self._answer(exchange, identity))
        except RequestRejected:
            raise
        except Exception as error:
            return self._refuse(exchange, self._public(error), admitted=identity is not None)
        finally:
            engine.host.note_call(exchange.method, None)
            engine.count_request(-1)

    def _public(self, error: Exception) -> errors.A2AError:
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

    def _refuse(
        self, exchange: Exchange, error: errors.A2AError, *, admitted: bool
    ) -> ServerResponse:
        self._engine.host.note_call(exchange.method, error)
        status, ways = error.http[0], self._settings.agent.authenticate
        if admitted and status == 401:  # The handler raised it, so it has had the message.
            exchange.headers[SHOULD_RETRY] = "false"
        elif not admitted and (error.www_authenticate or status == 401):
            challenges = ", ".join(dict.fromkeys(way.challenge for way in ways))
            exchange.headers["WWW-Authenticate"] = error.www_authenticate or challenges
        return exchange.refuse(error, as_http=status == 503 or not admitted)  # For balancers.

    def _answer(self, exchange: Exchange, identity: Identity) -> Work[ServerResponse | Streaming]:
        engine, service, request = self._engine, self._service, exchange.request
        operation = yield from compute(len(request.body), exchange.read)
        dialect = exchange.dialect
        if isinstance(operation, ops.GetExtendedCard):
            return self._extended_card(exchange, operation)
        if engine.outage:
            raise store_failed()
        caller = Caller(
            identity, operation.tenant, dialect.version, exchange.extensions, request.headers
        )
        result: Any
        match operation:
            case ops.SendStreamingMessage() | ops.SubscribeToTask():
                if start := (yield from service.stream(operation, caller)):
                    return Streaming(self._events(start, dialect, exchange.id), exchange.headers)
                return _NO_MORE
            case ops.SendMessage():
                result = yield from service.send(operation, caller)
            case ops.CancelTask():
                result = yield from service.cancel(operation.id, caller)
            case ops.GetTask():
                task = yield from _finding.get_task(engine, operation.id, caller)
                result = _finding.trimmed(task, operation.history_length)
            case ops.ListTasks():
                result = yield from _finding.list_tasks(engine, operation, caller)
            case _:
                result = yield from _push_configs.perform(engine, operation, caller)
        body: Any = dialect.encode_result(operation, result, exchange.id)
        if exchange.is_0_3_rest and isinstance(operation, ops.ListTasks):
            # Its spec has a bare array and no pages. An array is given only if it has them all.
            paged = operation.page_size or operation.page_token or body["nextPageToken"]
            body = body if paged else body["tasks"]
        return exchange.reply(body)

    def _extended_card(self, exchange: Exchange, operation: ops.Operation) -> ServerResponse:
        dialect = exchange.dialect
        if (card := self._settings.agent.extended_card) is None:
            if dialect.version == "0.3":
                raise errors.ExtendedCardNotConfiguredError
            raise errors.UnsupportedOperationError("The agent has no extended card")
        exchange.headers |= _NO_STORE
        card = self._cards.completed(card, exchange.request)
        body = dialect.encode_result(operation, card, exchange.id)
        if dialect.binding == REST:
            return exchange.reply(self._cards.signed(body))
        return exchange.reply(body | {"result": self._cards.signed(body["result"])})

    def _events(self, start: _stream.Position | Run, dialect: Dialect, id: Any) -> Work[bool]:
        self._engine.count_request(1)
        try:
            if isinstance(start, Run):
                start = yield from _stream.opening(start)
            yield from _stream.events(self._engine, start, dialect, id)
        except (errors.A2AError, StoreError) as error:
            if isinstance(refusal := self._public(error), UnavailableError):
                return False  # A client takes a cut as its cue to resume, here or elsewhere.
            yield _stream.error_event(refusal, dialect, id)
        finally:
            self._engine.count_request(-1)
        return True


def _is_0_3_route(request: ServerRequest) -> bool:
    """Those start with /v1, as do the routes of 1.0 under that prefix, which name their version."""
    found = match_route(request.method, request.path)
    return bool(found and found[0].version == "0.3") and version_of(request)[:2] != "1."

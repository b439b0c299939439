"""One call to an agent: discovery first, then the dialect that the agent turns out to speak."""

from __future__ import annotations

from typing import Any, NamedTuple

import attrs

from .. import _json
from .._errors import RemoteProtocolError
from .._framing import Decoder
from ..http import ConnectError, Request, Response
from ..http._frames import SSE_TYPE, _is_ndjson
from ..http.flows import Close, Flow, FrameReader, Now, read_body
from ..sse import Event as Frame
from ..sse import SSEDecoder
from . import _errors as errors
from . import _legacy
from ._cache import CardCache
from ._card import REST, AgentInterface
from ._dialect import Dialect
from ._discovery import Discovery, candidates, discover, join
from ._frames import LineDecoder, body_of, decoder_for
from ._link import Link, listed
from ._operations import CancelTask, GetTask, Operation, SendMessage, SetPushConfig, SubscribeToTask

_EXTENSION_HEADERS = ("A2A-Extensions", "X-A2A-Extensions")
# The agent says that it did not understand, so another dialect may do better.
_NOT_UNDERSTOOD = (errors.MethodNotFoundError, errors.VersionNotSupportedError)
_BY_ID = (GetTask, CancelTask)
_NO_TASK = "00000000-0000-4000-8000-000000000000"
_OLD_REST = Dialect("0.3", REST)


class Reply(NamedTuple):
    """A stream and its `decoder`, or else `result`: for an operation that streams, its one event.

    A stream is unread, unless it was mislabelled: then all of it is the response's `body`.
    """

    to: AgentInterface
    dialect: Dialect
    response: Response
    decoder: type[SSEDecoder | LineDecoder] | None
    result: Any = None
    whole: bool = False


def outcome_unknown(cause: object) -> errors.OutcomeUnknownError:
    return errors.OutcomeUnknownError(
        f"The outcome is unknown: the agent may or may not have received the message ({cause})"
    )


@attrs.define(kw_only=True, repr=False)
class Caller:
    link: Link
    card_url: str | None
    use_card: bool
    binding: str | None
    version: str | None
    extensions: tuple[str, ...]
    cache: CardCache
    request_timeout: float | None
    idle_timeout: float | None
    max_size: int
    double_base64: bool | None

    activated: tuple[str, ...] = ()
    _found: Discovery | None = None
    _found_at: float = 0.0
    _offered: list[AgentInterface] = attrs.Factory(list)
    _proven: AgentInterface | None = None
    _probed: dict[str, bool] = attrs.Factory(dict)

    def discover(self, *, refresh: bool = False) -> Flow[Discovery]:
        url, found, now = self.card_url or self.link.url, self._found, (yield Now())
        if not self.use_card:
            found = Discovery(None, absence=errors.CardError("No card is used", hint="Allow one."))
        elif refresh or found is None or not self._holds(found, url, now):
            if refresh:
                self.cache.clear(url)
            exact = self.card_url is not None
            try:
                found = yield from discover(self.link, url, exact, self.cache, self.request_timeout)
            except RemoteProtocolError as error:
                raise errors.InvalidResponseError(str(error)) from error
            self._found_at = now
        elif found.card is not None:
            found = found._replace(from_cache=True)
        self._found, self.link.card = found, found.card
        return found

    def latest(self) -> Flow[Discovery]:
        return self._found or (yield from self.discover())

    def _holds(self, found: Discovery, url: str, now: float) -> bool:
        if found.entry is not None:
            return found.entry.fresh(now) and self.cache.get(url) == found.entry
        absent = isinstance(found.absence, errors.CardError)  # Rather than refused or failing.
        return absent and 0 <= now - self._found_at < self.cache.ttl

    def interfaces(self, found: Discovery) -> list[AgentInterface]:
        offered = candidates(found.card, self.link, self.binding, self.version)
        if offered != self._offered:
            self._offered, self._proven = offered, None
        return [self._proven] if self._proven else offered

    def call(self, operation: Operation) -> Flow[Any]:
        yield from self.discover()
        return (yield from self.open(operation)).result

    def open(self, operation: Operation, *, last_id: str = "", stay: bool = False) -> Flow[Reply]:
        """Make the call, after `discover`. Unless told to `stay`, allow for a card gone stale."""
        found = self._found
        assert found is not None
        try:
            return (yield from self._negotiate(operation, last_id, found))
        except (ConnectError, *_NOT_UNDERSTOOD) as error:
            if stay or not found.from_cache:
                raise
            tried = self.interfaces(found)[0]
            fresh = yield from self.discover(refresh=True)
            if fresh.card == found.card:
                raise
            if not isinstance(error, ConnectError) and (yield from self._heard(operation, tried)):
                raise
        return (yield from self._negotiate(operation, last_id, fresh))

    def _negotiate(self, operation: Operation, last_id: str, found: Discovery) -> Flow[Reply]:
        refusals: list[errors.A2AError] = []
        for interface in (interfaces := self.interfaces(found)):
            try:
                reply = yield from self._exchange(operation, interface, last_id)
            except _NOT_UNDERSTOOD as error:
                refusals.append(error)
            except errors.InvalidRequestError as error:
                # Older servers say this of a method that they do not know.
                if found.card is not None and not refusals:
                    raise
                refusals.append(error)
            else:
                self._proven = interface
                return reply
            if len(interfaces) > 1 and (yield from self._heard(operation, interface)):
                self._proven = interface
                raise refusals[-1]
        first = refusals[0]
        if found.card is not None:
            by_id = interfaces[0].protocol_binding == REST and isinstance(operation, _BY_ID)
            if by_id and first.status == 404:  # A bare 404, from a route that every agent has.
                first = errors.TaskNotFoundError(first.message)
                first.status = 404
        elif self.use_card and self._proven is None and found.absence is not None:
            if not isinstance(found.absence, errors.CardError):
                raise found.absence
            first.hint = f"{found.absence.message}, either; check the URL."
        raise first

    def _heard(self, refused: Operation, to: AgentInterface) -> Flow[bool]:
        """Whether a message reached the agent's own code, so that it must not be sent again.

        That code may refuse it with any error, including those that stand for a wrong dialect.
        """
        if not isinstance(refused, SendMessage):
            return False
        return (yield from self._understands(GetTask(id=_NO_TASK), to))

    def can_stream(self) -> Flow[bool]:
        """Whether the agent has streams, whatever it may have said of a message."""
        to = self.interfaces((yield from self.latest()))[0]
        return (yield from self._understands(SubscribeToTask(id=_NO_TASK), to))

    def _understands(self, probe: Operation, to: AgentInterface) -> Flow[bool]:
        """Ask about a task that does not exist, which is harmless."""
        try:
            reply = yield from self._exchange(probe, to, "")
            if reply.decoder is not None and not reply.whole:
                decoder: Decoder[Frame] = reply.decoder(max_size=self.max_size)
                frames = yield from FrameReader(reply.response, decoder).read()
                yield Close(reply.response)
                for body in filter(None, (body_of(frame, reply.dialect) for frame in frames)):
                    reply.dialect.decode_event(body)
        except (errors.A2AError, RemoteProtocolError) as error:
            return isinstance(error, errors.TaskNotFoundError)
        return False

    def with_files(self, dialect: Dialect, to: AgentInterface, body: Any) -> Flow[Dialect]:
        """Return the dialect for this body, finding out how the agent has files if it holds any."""
        if dialect != _OLD_REST or not any(_legacy.inline_files(body)):
            return dialect
        if (twice := self._probed.get(to.url, self.double_base64)) is None:
            twice = self._probed[to.url] = not (yield from self._encodes_once(to))
        return attrs.evolve(dialect, double_base64=twice)

    def _encodes_once(self, to: AgentInterface) -> Flow[bool]:
        """Nothing declares how a 0.3 server has bytes, and the wrong guess garbles a file.

        But those that encode once also have an error body of their own: a bare JSON-RPC error.
        """
        request = Request(join(to.url, "/v1/tasks/0"), idle_timeout=self.request_timeout)
        response = yield from self.link.open(request)
        if response.status in (401, 429, 502, 503, 504):  # This is not the agent's own answer.
            yield from self.link.check(response)
        try:
            body = yield from self.link.json(response, self.max_size)
        except (errors.A2AError, RemoteProtocolError):
            return False
        return isinstance(body, dict) and "code" in body and "details" not in body

    def _exchange(self, operation: Operation, to: AgentInterface, last_id: str) -> Flow[Reply]:
        dialect = Dialect(to.protocol_version, to.protocol_binding)
        sends = isinstance(operation, SendMessage)
        if to.tenant:
            operation = attrs.evolve(operation, tenant=to.tenant)
        if isinstance(operation, SetPushConfig):
            self.link.hide(operation.config.token)
        elif isinstance(operation, SendMessage):
            webhook = operation.configuration.task_push_notification_config
            self.link.hide(webhook.token if webhook else "")
        method, suffix, body = dialect.encode_request(operation)
        if (yield from self.with_files(dialect, to, body)).double_base64:
            _legacy.add_base64(body)
        headers = {"A2A-Version": dialect.version, "Accept": "application/json"}
        if body is not None:
            headers["Content-Type"] = "application/json"
        if operation.STREAMS:
            headers |= {"Accept": SSE_TYPE, "Cache-Control": "no-store"}
        if last_id:
            headers["Last-Event-ID"] = last_id.encode("utf-8", "replace").decode("latin-1")
        if self.extensions:
            names = _EXTENSION_HEADERS[: 1 if dialect.version == "1.0" else 2]
            headers |= dict.fromkeys(names, ", ".join(self.extensions))
        request = Request(
            join(to.url, suffix),
            method=method,
            headers=headers,
            body=None if body is None else _json.dumps(body),
            idle_timeout=self.idle_timeout if sends or operation.STREAMS else self.request_timeout,
        )
        try:
            response = yield from self.link.open(request)
            if (activated := listed(response.headers, *_EXTENSION_HEADERS)) or sends:
                self.activated = activated
            yield from self.link.check(response)
            if operation.STREAMS and response.media_type == SSE_TYPE:
                return Reply(to, dialect, response, SSEDecoder)
            if operation.STREAMS and _is_ndjson(response.media_type):
                return Reply(to, dialect, response, LineDecoder)
            response = yield from read_body(response, max_size=self.max_size)
            try:
                body = self.link.parse(response)
            except errors.InvalidResponseError:
                if not operation.STREAMS or not (decoder := decoder_for(response.body)):
                    raise
                return Reply(to, dialect, response, decoder, whole=True)
            reading = yield from self.with_files(dialect, to, body)
        except (OSError, RemoteProtocolError) as error:
            if sends and not isinstance(error, ConnectError):
                raise outcome_unknown(error) from error
            if isinstance(error, RemoteProtocolError):
                raise errors.InvalidResponseError(str(error)) from error
            raise
        try:
            if operation.STREAMS:
                return Reply(to, dialect, response, None, reading.decode_event(body))
            return Reply(to, dialect, response, None, reading.decode_result(operation, body))
        except errors.A2AError as error:
            raise self.link.annotate(error, response) from None

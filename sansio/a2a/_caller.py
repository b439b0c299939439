"""One call to an agent, in the dialect that the agent turns out to speak."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import attrs

from .. import _json
from .._errors import RemoteProtocolError
from ..http import ConnectError, Request, Response
from ..http._frames import SSE_TYPE, _is_ndjson
from ..http.flows import Close, Flow, read_body
from . import _errors as errors
from . import _legacy
from ._card import REST, AgentInterface
from ._dialect import Dialect
from ._discovery import Discovery, Found
from ._frames import TaskFrames, body_of, mislabelled
from ._interfaces import join
from ._link import AgentLink
from ._models import strings
from ._operations import CancelTask, GetTask, Operation, SendMessage, SetPushConfig, SubscribeToTask

_EXTENSION_HEADERS = ("A2A-Extensions", "X-A2A-Extensions")
# The agent says that it did not understand, so another dialect may do better.
_NOT_UNDERSTOOD = (errors.MethodNotFoundError, errors.VersionNotSupportedError)
_NO_TASK = "00000000-0000-4000-8000-000000000000"
OLD_REST = Dialect("0.3", REST)


class AgentReply(NamedTuple):
    """A stream's `frames`, or else a `result`: for an operation that streams, its one event."""

    to: AgentInterface
    dialect: Dialect
    response: Response
    frames: TaskFrames | None
    result: Any = None


def outcome_unknown(cause: object) -> errors.OutcomeUnknownError:
    return errors.OutcomeUnknownError(
        f"The outcome is unknown: the agent may or may not have received the message ({cause})"
    )


class AgentCaller:
    def __init__(self, link: AgentLink) -> None:
        self.link, self.settings, self.discovery = link, link.settings, Discovery(link)
        self.extensions = strings("extensions", link.settings.extensions)
        self.activated: tuple[str, ...] = ()
        self._encodes_twice: dict[str, bool] = {}  # By the interface's URL.

    def call(self, operation: Operation) -> Flow[Any]:
        yield from self.discovery.find()
        return (yield from self.open(operation)).result

    def open(
        self, operation: Operation, *, last_id: str = "", stay: bool = False
    ) -> Flow[AgentReply]:
        """Make the call. If it fails with a kept card, try a fresh one, unless told to `stay`."""
        found = yield from self.discovery.latest()
        try:
            return (yield from self._negotiate(operation, last_id, found))
        except (ConnectError, *_NOT_UNDERSTOOD) as error:
            if stay or not found.from_cache:
                raise
            tried = self.discovery.interfaces(found)[0]
            fresh = yield from self.discovery.find(refresh=True)
            if fresh.card == found.card:
                raise
            if not isinstance(error, ConnectError) and (yield from self._heard(operation, tried)):
                raise
        return (yield from self._negotiate(operation, last_id, fresh))

    def _negotiate(self, operation: Operation, last_id: str, found: Found) -> Flow[AgentReply]:
        refusals: list[errors.A2AError] = []
        for interface in (interfaces := self.discovery.interfaces(found)):
            try:
                reply = yield from self._exchange(operation, interface, last_id)
                self.discovery.proven = interface
                return reply
            except (*_NOT_UNDERSTOOD, errors.InvalidRequestError) as error:
                # Older servers say this of an unknown method. In the card's dialect it is meant.
                if isinstance(error, errors.InvalidRequestError) and found.card and not refusals:
                    raise
                refusals.append(error)
            if len(interfaces) > 1 and (yield from self._heard(operation, interface)):
                self.discovery.proven = interface
                raise refusals[-1]
        first, rest = refusals[0], interfaces[0].protocol_binding == REST
        if found.absence is None:
            # Every agent has these routes, so a bare 404 is about the task.
            if rest and first.status == 404 and isinstance(operation, GetTask | CancelTask):
                first = errors.TaskNotFoundError(first.message)
                first.status = 404
        elif self.settings.use_card and self.discovery.proven is None:
            if not isinstance(found.absence, errors.CardError):
                raise found.absence
            first.hint = f"{found.absence.message}, either; check the URL."
        raise first

    def _heard(self, refused: Operation, to: AgentInterface) -> Flow[bool]:
        """Whether a message reached the agent's own code, so that it must not be sent again.

        That code may refuse it with any error, including those that stand for a wrong dialect.
        """
        sent = isinstance(refused, SendMessage)
        return sent and (yield from self._understands(GetTask(id=_NO_TASK), to))

    def can_stream(self) -> Flow[bool]:
        """Whether the agent has streams, whatever it may have said of a message."""
        to = self.discovery.interfaces((yield from self.discovery.latest()))[0]
        return (yield from self._understands(SubscribeToTask(id=_NO_TASK), to))

    def _understands(self, probe: Operation, to: AgentInterface) -> Flow[bool]:
        """Ask about a task that does not exist, which is harmless."""
        try:
            reply = yield from self._exchange(probe, to, "")
            if stream := reply.frames:
                while not ((frames := (yield from stream.read())) or stream.ended or stream.fault):
                    pass
                yield Close(reply.response)
                for frame in frames:
                    reply.dialect.decode_event(body_of(frame, reply.dialect))
        except errors.A2AError as error:
            return isinstance(error, errors.TaskNotFoundError)
        return False

    def with_files(self, dialect: Dialect, to: AgentInterface, body: Any) -> Flow[Dialect]:
        """Return the dialect for this body. If it has files, that may take a probe of the agent.

        Nothing declares how a 0.3 HTTP+JSON server encodes bytes, and the wrong guess garbles a
        file. But those that encode once also have an error body of their own: a JSON-RPC error.
        """
        if dialect != OLD_REST or not any(_legacy.inline_files(body)):
            return dialect
        if (twice := self._encodes_twice.get(to.url, self.settings.double_base64)) is None:
            probe = Request(join(to.url, "/v1/tasks/0"), idle_timeout=self.settings.request_timeout)
            response, twice = (yield from self.link.open(probe)), True
            if response.status in (401, 429, 502, 503, 504):  # This is not the agent's own answer.
                yield from self.link.check(response)
            with contextlib.suppress(RemoteProtocolError):
                error = (yield from read_body(response)).json()
                twice = not isinstance(error, dict) or "code" not in error or "details" in error
            self._encodes_twice[to.url] = twice
        return attrs.evolve(dialect, double_base64=twice)

    def _request(
        self, operation: Operation, to: AgentInterface, dialect: Dialect, last_id: str
    ) -> Flow[Request]:
        timeout = self.settings.idle_timeout if operation.STREAMS else self.settings.request_timeout
        webhook = operation.config if isinstance(operation, SetPushConfig) else None
        if isinstance(operation, SendMessage):
            timeout = self.settings.idle_timeout
            webhook = operation.configuration.task_push_notification_config
        if webhook:
            self.link.hide(webhook.token)
        if to.tenant:
            operation = attrs.evolve(operation, tenant=to.tenant)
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
        url, data = join(to.url, suffix), None if body is None else _json.dumps(body)
        return Request(url, method=method, headers=headers, body=data, idle_timeout=timeout)

    def _exchange(self, operation: Operation, to: AgentInterface, last_id: str) -> Flow[AgentReply]:
        dialect = Dialect(to.protocol_version, to.protocol_binding)
        request = yield from self._request(operation, to, dialect, last_id)
        sends, max_size = isinstance(operation, SendMessage), self.settings.max_size
        try:
            response = yield from self.link.open(request)
            listed = ",".join(response.headers.get(name, "") for name in _EXTENSION_HEADERS)
            if (uris := listed.replace(",", " ").split()) or sends:
                self.activated = tuple(dict.fromkeys(uris))
            yield from self.link.check(response)
            lines = _is_ndjson(response.media_type)
            if operation.STREAMS and (lines or response.media_type == SSE_TYPE):
                return AgentReply(
                    to, dialect, response, TaskFrames(response, max_size, lines=lines)
                )
            response = yield from read_body(response, max_size=max_size)
            try:
                body = self.link.parse(response)
            except errors.InvalidResponseError:
                if operation.STREAMS and (frames := mislabelled(response, max_size)):
                    return AgentReply(to, dialect, response, frames)
                raise
            reading = yield from self.with_files(dialect, to, body)
        except (OSError, RemoteProtocolError) as error:
            if sends and not isinstance(error, ConnectError):
                raise outcome_unknown(error) from error
            if isinstance(error, RemoteProtocolError):
                raise errors.InvalidResponseError(str(error)) from error
            raise
        try:
            if operation.STREAMS:
                return AgentReply(to, dialect, response, None, reading.decode_event(body))
            return AgentReply(to, dialect, response, None, reading.decode_result(operation, body))
        except errors.A2AError as error:
            raise self.link.annotate(error, response) from None

"""One request to the server: reading it in its dialect, and answering it in the same."""

from __future__ import annotations

import re
from typing import Any

import attrs

from ... import _json
from ...http import Headers
from ...http._headers import media_type
from ...http.server import RequestRejected, ServerRequest, ServerResponse
from ...jsonrpc import ValidationError
from .. import _errors as errors
from .. import _operations as ops
from .._card import JSONRPC, REST
from .._dialect import DIALECTS
from .._models import Message
from ..codec import match_method, match_route
from ._agent import Settings, TaskLimits
from ._events import checked_json
from .storage import MAX_NAME_SIZE, is_name, is_storable

_JSON, _A2A_JSON = "application/json", "application/a2a+json"
_HEADERS = {kind: Headers({"Content-Type": kind}) for kind in (_JSON, _A2A_JSON)}
_VERSION = re.compile(r"(1\.0|0\.3)(\.[0-9]+)?")
_DIALECTS = {(dialect.version, dialect.binding): dialect for dialect in DIALECTS}
_SLICE = 1024 * 1024
_CLOSED_LIST = (
    "contextId: this agent has no authentication, so it lists only the tasks of a context; "
    "its operator can open the list with open_list=True (--open-list)"
)


class _BodyTypeError(errors.ContentTypeNotSupportedError):
    http = (415, "INVALID_ARGUMENT")  # It is HTTP's own complaint, not one about a part.


def not_allowed(methods: str) -> RequestRejected:
    return RequestRejected(405, f"this path takes {methods}", headers={"Allow": methods})


def version_of(request: ServerRequest) -> str:
    """Return the version that a request names in its header or its query, or ""."""
    given = {name.lower(): value for name, value in request.params.items()} if request.query else {}
    return request.headers.get("a2a-version") or given.get("a2a-version", "")


class Exchange:
    """Its attributes hold as much as is known yet, so that any error can be answered rightly."""

    def __init__(self, request: ServerRequest, settings: Settings, limits: TaskLimits) -> None:
        self.request, self._settings, self._limits = request, settings, limits
        self.id: Any = None
        self.method = ""
        self.extensions: tuple[str, ...] = ()
        self.headers: dict[str, str] = {}
        """Those of the reply."""
        self._version, rpc = version_of(request), request.path == "/"
        legacy = self._version[:3] in ("", "0.3") if rpc else request.path.startswith("/v1/")
        self.dialect = _DIALECTS["0.3" if legacy else "1.0", JSONRPC if rpc else REST]

    @property
    def is_0_3_rest(self) -> bool:
        return self.dialect.version == "0.3" and self.dialect.binding == REST

    def reply(self, body: Any, status: int = 200) -> ServerResponse:
        # 1.0.1 prefers its own type, but clients of 1.0.0 and 0.3 insist on the plain one.
        given, rest = self.request.headers, self.dialect.binding == REST
        knows = rest and (_A2A_JSON in given.get("accept", "") or media_type(given) == _A2A_JSON)
        headers = _HEADERS[_A2A_JSON if knows else _JSON]
        headers = headers | self.headers if self.headers else headers
        return ServerResponse(_json.dumps(body), status=status, headers=headers)

    def refuse(self, error: errors.A2AError, *, as_http: bool) -> ServerResponse:
        """With `as_http`, the reply has the error's HTTP status even in JSON-RPC."""
        status, body = self.dialect.encode_error(error, self.id)
        if error.retry_after is not None:
            self.headers["Retry-After"] = str(max(0, round(error.retry_after)))
        return self.reply(body, error.http[0] if as_http else status)

    def read(self) -> ops.Operation:
        """Return the operation that is asked for, after every check that needs no store."""
        kind, params = self._read_rpc() if self.request.path == "/" else self._read_rest()
        settings, self.method = self._settings, kind.METHOD
        if (version := self.dialect.version) not in settings.versions:
            reason = f"A2A version {version} is not served; use {settings.versions[0]}"
            raise errors.VersionNotSupportedError(reason)
        if self.is_0_3_rest:  # Python's SDKs encode a file twice there, and everyone else once.
            python = self.request.headers.get("user-agent", "").startswith("python-httpx")
            twice = python if settings.double_base64 is None else settings.double_base64
            self.dialect = attrs.evolve(self.dialect, double_base64=twice)
        _check_parts(params, self._limits.max_parts)
        operation = self.dialect.decode_request(kind, params)
        if operation.tenant and not is_name(operation.tenant):
            rule = f"it must be printable text of at most {MAX_NAME_SIZE} bytes"
            raise errors.InvalidParamsError(f"tenant: {rule}")
        self._activate_extensions()
        if isinstance(operation, ops.SendMessage):
            self._check_message(operation.message)
        elif isinstance(operation, ops.ListTasks):
            check_name("contextId", operation.context_id)
            if not (operation.context_id or settings.agent.authenticate or settings.open_list):
                raise errors.InvalidParamsError(_CLOSED_LIST)
        return operation

    def _read_rpc(self) -> tuple[type[ops.Operation], Any]:
        if self.request.method != "POST":
            raise not_allowed("POST")
        if not isinstance(call := self._body(), dict):
            raise errors.InvalidRequestError("A request is one JSON object; A2A has no batches")
        if type(call.get("id")) not in (str, int, float, type(None)):
            raise errors.InvalidRequestError("A request's id is a string or a number")
        self.id = call.get("id")
        if call.get("jsonrpc") != "2.0" or not isinstance(call.get("method"), str):
            raise errors.InvalidRequestError('A request has "jsonrpc": "2.0", and a method')
        self._check_version()
        if (found := match_method(call["method"], call, self._version)) is None:
            raise errors.MethodNotFoundError(f"There is no method {call['method'][:60]!r}")
        self.dialect, kind = found
        return kind, call.get("params")

    def _read_rest(self) -> tuple[type[ops.Operation], Any]:
        request, path = self.request, self.request.path
        self._check_version()
        if (found := match_route(request.method, path)) is None:
            if others := [verb for verb in ("GET", "POST", "DELETE") if match_route(verb, path)]:
                raise not_allowed(", ".join(others))
            raise errors.MethodNotFoundError(f"There is nothing at {path[:100]!r}")
        self.dialect, kind, in_path = found
        if request.method != "POST":
            given = {k: v for k, v in request.params.items() if v and k.lower() != "a2a-version"}
        elif not isinstance(given := self._body() if request.body.strip() else {}, dict):
            raise errors.InvalidRequestError("The request's body must be a JSON object")
        return kind, given | in_path

    def _check_version(self) -> None:
        """The method or the route says which version is meant, so a missing one does no harm."""
        if self._version and not _VERSION.fullmatch(self._version):
            self.dialect = _DIALECTS["1.0", self.dialect.binding]
            reason = f"A2A version {self._version[:20]!r} is not supported; use 1.0 or 0.3"
            raise errors.VersionNotSupportedError(reason)

    def _body(self) -> Any:
        # This also keeps web pages out, whose plain forms cannot claim to be JSON.
        request, limit = self.request, self._limits.max_values
        kind = media_type(request.headers)
        if kind not in _HEADERS and (kind or "origin" in request.headers):
            raise _BodyTypeError(f"The request's Content-Type must be {_JSON}, not {kind[:60]!r}")
        if len(request.body) > limit and _count_values(request.body) > limit:
            reason = f"The request has over {limit} JSON values (max_values)"
            raise errors.InvalidParamsError(f"{reason}; send bulk data as a file")
        try:
            return _json.loads(request.body.removeprefix(b"\xef\xbb\xbf"))
        except ValueError as error:
            raise errors.ParseError(f"The request is not valid JSON: {error}") from error

    def _activate_extensions(self) -> None:
        if offered := self._settings.agent.card.capabilities.extensions:
            for header in ("A2A-Extensions", "X-A2A-Extensions"):
                asked = {uri.strip() for uri in self.request.headers.get(header, "").split(",")}
                if found := [each.uri for each in offered if each.uri in asked]:
                    self.headers[header] = ", ".join(found)
                    self.extensions = tuple(dict.fromkeys([*self.extensions, *found]))

    def _check_message(self, message: Message) -> None:
        check_name("message.contextId", message.context_id)
        for extension in self._settings.agent.card.capabilities.extensions:
            if extension.required and extension.uri not in self.extensions:
                raise errors.ExtensionRequiredError(f"The extension {extension.uri} is required")
        try:
            data, unknown = checked_json(message), any(p.extra for p in (message, *message.parts))
            if unknown and Message.from_json(data) != message:  # The log must read as written.
                raise ValueError("an unknown member clashes with a known one")
        except (ValueError, ValidationError) as error:
            raise errors.InvalidParamsError(f"message: {error}") from error


def check_name(field: str, value: str) -> None:
    if not is_storable(value):
        rule = f"it must be Unicode text of at most {MAX_NAME_SIZE} bytes, with no NUL"
        raise errors.InvalidParamsError(f"{field}: {rule}")


def _count_values(body: bytes) -> int:
    """Count the values of a JSON text without making them.

    Each value but the outermost follows a comma or an opening bracket that is not in a string. The
    text is taken in slices, since no other thread runs during one operation on bytes.
    """
    count, in_string, escape = 0, False, b""
    for start in range(0, len(body), _SLICE):
        text = (escape + body[start : start + _SLICE]).replace(b"\\\\", b"").replace(b'\\"', b"")
        pieces, escape = text.split(b'"'), b"\\" * text.endswith(b"\\")
        count += sum(map(b"".join(pieces[in_string::2]).count, b",[{"))
        in_string ^= len(pieces) % 2 == 0
    return count


def _check_parts(params: Any, limit: int) -> None:
    """Count a message's parts before they are read, under whichever names its dialect has."""
    for message in params.values() if isinstance(params, dict) else ():
        for key in ("parts", "content") if isinstance(message, dict) else ():
            if isinstance(parts := message.get(key), list) and len(parts) > limit:
                reason = f"there are {len(parts)}, over the limit of {limit} (max_parts)"
                raise errors.InvalidParamsError(f"message.parts: {reason}")

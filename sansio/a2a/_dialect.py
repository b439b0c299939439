"""The four wire dialects: A2A 1.0 and 0.3, each over JSON-RPC and HTTP+JSON."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import quote, urlencode

import attrs

from .._errors import LocalProtocolError
from ..jsonrpc import ABSENT, ValidationError
from . import _error_codec, _legacy
from . import _operations as ops
from ._card import JSONRPC, REST, AgentCard
from ._errors import A2AError, InvalidParamsError, InvalidResponseError
from ._models import Event, Message, PushConfig, PushConfigPage, Role, Task, TaskPage
from ._operations import Operation
from ._reading import EVENT_KEYS, JSON, camel, read_event, rename

_BY_TASK_ID = (ops.GetPushConfig, ops.ListPushConfigs, ops.DeletePushConfig)


@attrs.frozen
class Dialect:
    """Turns operations, results, events and errors into one dialect's JSON, and back.

    A dialect is a `version`, "1.0" or "0.3", with a `binding`, `JSONRPC` or `REST`. `DIALECTS` has
    all four. A client uses `encode_request`, `decode_result`, `decode_event` and `decode_error`,
    and a server uses the other four methods. Over JSON-RPC, each body includes the envelope.

    Two options are for the habits of real peers. With `double_base64`, 0.3 over HTTP+JSON has a
    file's bytes in base64 twice, as Python's SDKs do. With `mixed`, 0.3 over JSON-RPC also has
    1.0's wrapper around each event and 1.0's members in each part, which is where fasta2a looks.
    """

    version: str = attrs.field(validator=attrs.validators.in_(("1.0", "0.3")))
    binding: str = attrs.field(validator=attrs.validators.in_((JSONRPC, REST)))
    double_base64: bool = attrs.field(default=False, kw_only=True)
    mixed: bool = attrs.field(default=False, kw_only=True)

    def encode_request(self, operation: Operation, id: Any = 1) -> tuple[str, str, JSON | None]:
        """Return a request's HTTP method, the path and query to add to the interface's URL, and its
        JSON body or None. Read the reply with `decode_result`, or a stream with `decode_event`."""
        params = self._params(operation)
        if self.binding == JSONRPC:
            method = operation.METHOD if self.version == "1.0" else operation.METHOD_0_3
            body = {"jsonrpc": "2.0", "id": id, "method": method}
            bare = not params and isinstance(operation, ops.GetExtendedCard)
            return "POST", "", body if bare and self.version == "0.3" else body | {"params": params}
        verb, route = route_of(type(operation), self.version)
        path = re.sub(r"{(\w+)}", lambda name: _segment(name[1], params.pop(name[1], "")), route)
        if tenant := params.pop("tenant", ""):
            path = f"/{_segment('tenant', tenant)}{path}"
        if verb == "POST":
            return verb, path, params
        pairs = {key: str(v).lower() if isinstance(v, bool) else v for key, v in params.items()}
        query = urlencode(pairs, errors="backslashreplace", quote_via=quote)
        return verb, f"{path}?{query}" if query else path, None

    def _params(self, operation: Operation) -> JSON:
        params, rest = operation.to_json(), self.binding == REST
        if isinstance(operation, ops.SetPushConfig):
            params = params.pop("config") | params
        if self.version == "1.0":
            return params
        params.pop("tenant", None)
        if isinstance(operation, ops.SendMessage):
            _legacy.send(params, rest)
            self._habits(params)
        elif isinstance(operation, ops.ListTasks) and "status" in params:
            params["status"] = _legacy.state(params["status"], rest)
        elif isinstance(operation, ops.SetPushConfig):
            task_id, config_id = operation.config.task_id, operation.config.id
            params = _legacy.push_config(params, rest)
            if rest:
                wrapper = {"parent": f"tasks/{task_id}", "configId": config_id, "config": params}
                return wrapper | {"taskId": task_id}
        elif isinstance(operation, ops.CancelTask) and rest:
            return {"id": operation.id, "name": f"tasks/{operation.id}"}
        elif isinstance(operation, _BY_TASK_ID) and not rest:
            rename(params, "id", "pushNotificationConfigId")
            rename(params, "taskId", "id")
        return params

    def decode_request(self, kind: type[Operation], params: Any) -> Operation:
        """Read a request's parameters as an operation of the class `kind`, and check them.

        A bad value raises `InvalidParamsError`, which names its field. For HTTP+JSON, `params` is
        the body or the query, updated with what `match_route` found.
        """
        try:
            if not isinstance(params, dict | None):
                raise ValidationError("expected an object")
            operation = kind.from_json(self._as_1_0(kind, dict(params or {})))
            _check(operation)
        except ValidationError as error:
            field = error.path.removeprefix("$").removeprefix(".") or "params"
            violation = {"field": field, "description": error.reason}
            detail = {"@type": "type.googleapis.com/google.rpc.BadRequest"}
            data = [detail | {"fieldViolations": [violation]}]
            raise InvalidParamsError(f"{field}: {error.reason}", data=data) from error
        return operation

    def _as_1_0(self, kind: type[Operation], params: JSON) -> JSON:
        legacy = self.version == "0.3"
        if self.binding == REST and not kind.ROUTE.startswith("POST"):
            params = {camel(key): _from_query(camel(key), value) for key, value in params.items()}
        if kind is ops.SetPushConfig:
            if legacy and isinstance(params.get("config"), dict):
                config = params["config"] | {"taskId": params.get("taskId")}
                params = config | ({"id": params["configId"]} if params.get("configId") else {})
            return {"tenant": params.pop("tenant", ""), "config": params}
        if not legacy:
            return params
        if self.binding == REST:
            self._unwrap(params)
            configuration = params.get("configuration")
            if issubclass(kind, ops.SendMessage) and isinstance(configuration, dict):
                # ProtoJSON leaves false out, so this is how a client says that it will not wait.
                params["configuration"] = {"blocking": False} | configuration
        elif kind in _BY_TASK_ID and "taskId" not in params:
            rename(params, "id", "taskId")
            rename(params, "pushNotificationConfigId", "id")
        return params

    def encode_result(self, operation: Operation, result: Any, id: Any = None) -> JSON:
        """Return the JSON body of the reply to an operation that does not stream. `result` is what
        the operation's class says that it gives, and `id` is the JSON-RPC request's."""
        if isinstance(operation, ops.SendMessage):
            return self.encode_event(result, id)
        rest = self.binding == REST
        data: Any = ({} if rest else None) if result is None else result.to_json()
        if isinstance(result, TaskPage) and getattr(operation, "include_artifacts", False):
            for task in data["tasks"]:
                task.setdefault("artifacts", [])
        if self.version == "0.3":
            if isinstance(result, Task | TaskPage):
                for task in [data] if isinstance(result, Task) else data["tasks"]:
                    _legacy.task(task, rest)
                self._habits(data)
            elif isinstance(result, PushConfig):
                data = _legacy.push_config(data, rest)
            elif isinstance(result, PushConfigPage):
                configs = [_legacy.push_config(config, rest) for config in data["configs"]]
                data = data | {"configs": configs} if rest else configs
            elif isinstance(result, AgentCard):
                _legacy.card(data)
        return data if rest else {"jsonrpc": "2.0", "id": id, "result": data}

    def decode_result(self, operation: Operation, body: Any) -> Any:
        """Return the result in the parsed reply to an operation that does not stream. An error
        reply raises its `A2AError`, and a malformed one `InvalidResponseError`."""
        try:
            return _result(operation, self._payload(body))
        except ValidationError as error:
            message = f"The answer to {operation.METHOD} is not valid: {error}"
            raise InvalidResponseError(message) from error

    def encode_event(self, event: Event, id: Any = None) -> JSON:
        """Return the JSON of one event of a stream, to send as the data of a server-sent event.
        Over JSON-RPC, `id` is that of the request which opened the stream."""
        data, rest = event.to_json(), self.binding == REST
        if self.version == "0.3":
            _legacy.EVENTS[type(event)](data, rest)
            self._habits(data)
        if rest or self.version == "1.0":
            data = {EVENT_KEYS[type(event)]: data}
        elif self.mixed:
            data = data | {EVENT_KEYS[type(event)]: data}
        return data if rest else {"jsonrpc": "2.0", "id": id, "result": data}

    def decode_event(self, body: Any) -> Event | None:
        """Read the parsed JSON of one event of a stream, or return None if its kind is unknown. An
        error raises its `A2AError`, and a malformed event `InvalidResponseError`."""
        try:
            data = self._payload(body)
            return None if data is None else read_event(data)
        except ValidationError as error:
            raise InvalidResponseError(f"An event is not valid: {error}") from error

    def _payload(self, body: Any) -> Any:
        if type(body) is dict:
            if body.get("error") is not None and "status" not in body:
                raise self.decode_error(body)
            if "jsonrpc" in body or ("result" in body and self.binding == JSONRPC):
                return body.get("result")
        if self.version == "0.3" and self.binding == REST:
            self._unwrap(body)
        return body

    def _habits(self, data: JSON) -> None:
        if self.double_base64:
            _legacy.add_base64(data)
        elif self.mixed:
            _legacy.add_flat_files(data)

    def _unwrap(self, body: Any) -> None:
        _legacy.unwrap_data(body)
        if self.double_base64:
            _legacy.remove_base64(body)

    def encode_error(self, error: A2AError, id: Any = None) -> tuple[int, JSON]:
        """Return the HTTP status and the JSON body with which a server refuses a call. In a stream
        that has begun, send the body as an event."""
        rest = self.binding == REST
        status, data = _error_codec.write(error, legacy=self.version == "0.3", rest=rest)
        if rest and self.version == "0.3" and not self.double_base64:
            rename(data, "details", "data")  # By this a client knows who encodes files once.
        return status, data if rest else {"jsonrpc": "2.0", "id": id, "error": data}

    def decode_error(self, body: Any, status: int = 200) -> A2AError:
        """Return the `A2AError` that an error reply stands for, without raising it. `body` is the
        reply's parsed JSON, or else its text, and `status` is its HTTP status."""
        return _error_codec.read(body, status)


DIALECTS = tuple(
    Dialect(version, binding) for binding in (JSONRPC, REST) for version in ("1.0", "0.3")
)


def route_of(kind: type[Operation], version: str) -> tuple[str, str]:
    verb, path = kind.ROUTE.split()
    if version == "1.0":
        return verb, path
    if kind is ops.GetExtendedCard:
        return verb, "/v1/card"
    return "GET" if kind is ops.SubscribeToTask else verb, f"/v1{path}"


def _segment(name: str, value: str) -> str:
    if value in ("", ".", ".."):
        raise LocalProtocolError(f"{value!r} cannot be the {name} in an HTTP+JSON path")
    return quote(value, safe="", errors="backslashreplace")


def _from_query(key: str, value: Any) -> Any:
    if key == "status" and re.fullmatch("[0-9]", str(value)):
        return int(value)
    if key == "includeArtifacts":
        return {"true": True, "false": False}.get(str(value).lower(), value)
    return value


def _check(operation: Operation) -> None:
    """Apply the rules that a server holds a request to, and that a client lets a reply break."""
    if isinstance(operation, ops.SendMessage):
        message = operation.message
        for name, given in (("messageId", message.message_id), ("parts", message.parts)):
            if not given:
                raise ValidationError("it is missing or empty", name, "message")
        if message.role is Role.UNSPECIFIED:
            raise ValidationError("it is missing or unknown; a caller's is user", "role", "message")
        for index, part in enumerate(message.parts):
            unset = (part.text, part.raw, part.url).count(None) + (part.data is ABSENT)
            if unset != 3:
                reason = "expected exactly one of text, raw, url and data"
                raise ValidationError(reason, index, "parts", "message")
        if (operation.configuration.history_length or 0) < 0:
            raise ValidationError("it must not be negative", "historyLength", "configuration")
    elif isinstance(operation, ops.SetPushConfig):
        for name, value in (("taskId", operation.config.task_id), ("url", operation.config.url)):
            if not value:
                raise ValidationError("it is missing or empty", name)
    elif (getattr(operation, "history_length", None) or 0) < 0:
        raise ValidationError("it must not be negative", "historyLength")
    elif isinstance(operation, ops.ListTasks) and operation.page_size not in (None, *range(1, 101)):
        raise ValidationError("it must be from 1 to 100", "pageSize")


def _result(operation: Operation, data: Any) -> Any:
    match operation:
        case ops.SendMessage():
            if not isinstance(result := read_event(data), Task | Message):
                raise ValidationError("expected a task or a message")
            return result
        case ops.GetTask() | ops.CancelTask():
            wrapped = isinstance(data, dict) and "task" in data and "id" not in data
            return Task.from_json(data["task"] if wrapped else data)
        case ops.ListTasks():
            if isinstance(data, list):
                data = {"tasks": data, "pageSize": len(data), "totalSize": len(data)}
            return TaskPage.from_json(data or {})
        case ops.SetPushConfig() | ops.GetPushConfig():
            return PushConfig.from_json(data)
        case ops.ListPushConfigs():
            return PushConfigPage.from_json(data if isinstance(data, dict) else {"configs": data})
        case ops.GetExtendedCard():
            return AgentCard.from_json(data)
    return None


def encode_card(card: AgentCard) -> JSON:
    """Return the JSON to serve for a card. If the card has an interface for 0.3, the JSON has that
    version's members too, so that one card serves the clients of both."""
    data = card.to_json()
    if any(each.protocol_version.startswith("0.") for each in card.supported_interfaces):
        _legacy.card(data)
    return data

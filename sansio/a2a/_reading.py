"""Reading the models from the JSON of any dialect, and writing them as 1.0.

Real peers mix their dialects, so there is one reader. An object whose members are all known
goes straight to its model; any other is first reshaped by the function here for its class.
What is lifted out of a wrapper is reshaped too, or it would pass as unknown now, and be refused
when the model is read back from a store.
"""

from __future__ import annotations

import binascii
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from sansio._public import defined_in

from ..jsonrpc import ValidationError
from ..jsonrpc._model import _model_writer, _writers, fields_of
from ..jsonrpc._structure import CONVERTER, _model
from . import _card as card
from . import _models as models
from . import _operations as operations
from ._models import Artifact, ArtifactUpdate, Event, Message, Part, StatusUpdate, Task

JSON = dict[str, Any]

SCHEME_KEYS = {
    "apiKey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
}
# 0.3 has only objects as data. This mark, which is a2a-sdk's, says that one wraps another value.
WRAPPED = "data_part_compat"
EVENT_KEYS: dict[Any, str] = {
    ArtifactUpdate: "artifactUpdate",
    StatusUpdate: "statusUpdate",
    Task: "task",
    Message: "message",
}
EVENT_KINDS: dict[Any, str] = {
    ArtifactUpdate: "artifact-update",
    StatusUpdate: "status-update",
    Task: "task",
    Message: "message",
}


def camel(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(word.capitalize() for word in others)


def rename(data: JSON, old: str, new: str) -> None:
    if old in data:
        value = data.pop(old)
        if data.get(new) is None:
            data[new] = value


def from_base64(text: Any, _: Any = None) -> bytes:
    """As ProtoJSON asks: either alphabet, padded or not."""
    if isinstance(text, str):
        text = "".join(text.split()).replace("-", "+").replace("_", "/").rstrip("=")
        try:
            return binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)
        except ValueError:
            pass
    raise ValidationError("expected base64")


def to_base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def _from_timestamp(text: Any, _: Any) -> datetime:
    try:
        time = datetime.fromisoformat(text.upper())
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (AttributeError, ValueError, OverflowError):
        raise ValidationError("expected a time such as 2030-01-31T12:00:00Z") from None


def _to_timestamp(time: datetime) -> str:
    return (time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time).isoformat() + "Z"


def _part(data: JSON) -> None:
    tagged = False
    for tag in ("kind", "type"):  # Before 0.2 it was "type".
        if data.get(tag) in ("text", "data", "file"):
            tagged = bool(data.pop(tag))
    while isinstance(data.get("file"), dict):
        file = {camel(key): value for key, value in data.pop("file").items()}
        for old, new in _FILE_MEMBERS:
            rename(file, old, new)
        data.update(file)
    metadata, value = data.get("metadata"), data.get("data")
    if tagged and isinstance(metadata, dict) and metadata.get(WRAPPED) is True:
        if isinstance(value, dict) and value.keys() == {"value"}:
            data["data"] = value["value"]
            data["metadata"] = {k: v for k, v in metadata.items() if k != WRAPPED} or None
    elif value is None and any(data.get(key) is not None for key in ("text", "raw", "url")):
        data.pop("data", None)  # A serializer that writes null for what is not set.


_FILE_MEMBERS = (
    ("bytes", "raw"),
    ("fileWithBytes", "raw"),
    ("uri", "url"),
    ("fileWithUri", "url"),
    ("name", "filename"),
    ("mimeType", "mediaType"),
)


def _tagged(data: JSON) -> None:
    data.pop("kind", None)


def _message(data: JSON) -> None:
    _tagged(data)
    rename(data, "content", "parts")


def _task(data: JSON) -> None:
    _tagged(data)
    rename(data, "sessionId", "contextId")


def _update(data: JSON) -> None:
    _tagged(data)
    data.pop("final", None)  # The state says as much.
    data.pop("replaced", None)
    if "taskId" not in data:
        rename(data, "id", "taskId")


def _status(data: JSON) -> None:
    rename(data, "update", "message")  # Its name in the 0.3 proto, if not in that proto's JSON.


def _authentication(data: JSON) -> None:
    if isinstance(data.get("schemes"), list):
        data.setdefault("scheme", next(iter(data.pop("schemes")), ""))


def _push_config(data: JSON) -> None:
    rename(data, "push_notification_config", "pushNotificationConfig")
    if isinstance(data.get("pushNotificationConfig"), dict):
        inner = dict(data.pop("pushNotificationConfig"))
        rename(inner, "task_id", "taskId")
        _push_config(inner)
        data.update(inner)
        match str(data.pop("name", "")).split("/"):
            case ["tasks", task_id, _, config_id]:
                data["taskId"] = data.get("taskId") or task_id
                data["id"] = data.get("id") or config_id


def _configuration(data: JSON) -> None:
    for old in ("pushNotificationConfig", "pushNotification"):
        rename(data, old, "taskPushNotificationConfig")
    if isinstance(blocking := data.pop("blocking", None), bool):
        data.setdefault("returnImmediately", not blocking)


def _send(data: JSON) -> None:
    rename(data, "request", "message")


def _scheme(data: JSON) -> None:
    for key in list(data):
        for kind, wrapper in SCHEME_KEYS.items():
            if camel(key) == wrapper and isinstance(data[key], dict):
                inner = {camel(name): value for name, value in data.pop(key).items()}
                _scheme(inner)
                data.update(inner, type=kind)
    rename(data, "in", "location")


def _requirement(data: JSON) -> None:
    schemes = data["schemes"] if isinstance(data.get("schemes"), dict) else dict(data)
    data.clear()
    data["schemes"] = {
        name: (scopes.get("list") if isinstance(scopes, dict) else scopes) or []
        for name, scopes in schemes.items()
    }


def _skill(data: JSON) -> None:
    rename(data, "security", "securityRequirements")


def _interface(data: JSON) -> None:
    rename(data, "transport", "protocolBinding")


def _card(data: JSON) -> None:
    _skill(data)
    old = {camel(key): data.pop(key) for key in list(data) if camel(key) in _OLD_CARD_MEMBERS}
    capabilities = data.get("capabilities") or {}
    if old.get("supportsAuthenticatedExtendedCard") is True and isinstance(capabilities, dict):
        data["capabilities"] = {"extendedAgentCard": True} | capabilities
    if data.get("supportedInterfaces"):
        return
    for key, kind in _OLD_CARD_MEMBERS.items():
        if old.get(key) is not None and not isinstance(old[key], kind):
            raise ValidationError(f"expected {'an array' if kind is list else 'a string'}", key)
    first = {"url": old.get("url"), "transport": old.get("preferredTransport") or card.JSONRPC}
    version = {"protocolVersion": old.get("protocolVersion") or "0.3"}
    interfaces = [first] if first["url"] else []
    for index, other in enumerate(old.get("additionalInterfaces") or ()):
        if not isinstance(other, dict) or not isinstance(other.get("url"), str):
            raise ValidationError("expected a string", "url", index, "additionalInterfaces")
        if other != first:
            interfaces.append(other)
    data["supportedInterfaces"] = [version | interface for interface in interfaces]


_OLD_CARD_MEMBERS: dict[str, type] = {
    "url": str,
    "preferredTransport": str,
    "protocolVersion": str,
    "additionalInterfaces": list,
    "supportsAuthenticatedExtendedCard": object,
}
_RESHAPE: dict[type, Callable[[JSON], None]] = {
    Part: _part,
    Message: _message,
    Task: _task,
    StatusUpdate: _update,
    ArtifactUpdate: _update,
    models.TaskStatus: _status,
    models.PushAuthentication: _authentication,
    models.PushConfig: _push_config,
    operations.SendConfiguration: _configuration,
    operations.SendMessage: _send,
    operations.SendStreamingMessage: _send,
    card.SecurityScheme: _scheme,
    card.SecurityRequirement: _requirement,
    card.AgentSkill: _skill,
    card.AgentInterface: _interface,
    card.AgentCard: _card,
}
_NUMBERS = {"historyLength", "pageSize", "totalSize"}  # ProtoJSON and queries may quote them.
_ALWAYS_RESHAPED = {"replaced", "schemes", "data", *_NUMBERS}


def _reader(cls: type) -> Callable[[Any, Any], Any]:
    reshape = _RESHAPE.get(cls)
    keys = {field.name: field.key for field in fields_of(cls)}
    plain, numbers = set(keys.values()) - _ALWAYS_RESHAPED, _NUMBERS.intersection(keys.values())

    def reshaped(data: JSON) -> JSON:
        data = {keys.get(key, key): value for key, value in data.items()}  # From snake_case.
        for key in numbers:
            if type(text := data.get(key)) is str and re.fullmatch("-?[0-9]{1,18}", text):
                data[key] = int(text)
        if reshape is not None:
            reshape(data)
        return data

    return _model(cls, reshaped, plain)


def _enum_reader(cls: Any) -> Callable[[Any, Any], Any]:
    def structure(value: Any, _: Any) -> Any:
        try:
            return cls(value)
        except ValueError:
            choices = ", ".join(member.value for member in list(cls)[1:])
            raise ValidationError(f"expected one of {choices}, got {value!r:.60}") from None

    return structure


def _is_ours(kind: Any) -> bool:
    modules = (models.__name__, card.__name__, operations.__name__)
    return isinstance(kind, type) and defined_in(kind) in modules and hasattr(kind, "from_json")


def _writer(cls: type, finish: Callable[[JSON], JSON | None]) -> None:
    write = _model_writer(cls)

    def unstructure(model: Any) -> JSON:
        data = write(model)
        return finish(data) or data

    _writers[cls] = unstructure


def _converting(key: str, convert: Callable[[Any], Any]) -> Callable[[JSON], None]:
    def finish(data: JSON) -> None:
        if key in data:
            data[key] = convert(data[key])

    return finish


def _nested_scheme(data: JSON) -> JSON:
    return {SCHEME_KEYS[data.pop("type")]: data} if data["type"] in SCHEME_KEYS else data


def _scope_lists(schemes: JSON) -> JSON:
    return {name: {"list": scopes} for name, scopes in schemes.items()}


def _without_replaced(data: JSON) -> None:
    data.pop("replaced", None)


CONVERTER.register_structure_hook_factory(_is_ours, _reader)
CONVERTER.register_structure_hook_func(lambda kind: kind == models.Base64, from_base64)
CONVERTER.register_structure_hook_func(lambda kind: kind == models.Timestamp, _from_timestamp)
for _enum in (models.Role, models.TaskState):
    CONVERTER.register_structure_hook(_enum, _enum_reader(_enum))
    _writers[_enum] = lambda member: member._value_
_writer(Part, _converting("raw", to_base64))
_writer(models.TaskStatus, _converting("timestamp", _to_timestamp))
_writer(operations.ListTasks, _converting("statusTimestampAfter", _to_timestamp))
_writer(card.SecurityScheme, _nested_scheme)
_writer(card.SecurityRequirement, _converting("schemes", _scope_lists))
_writer(ArtifactUpdate, _without_replaced)

_READERS = {cls: _reader(cls) for cls in EVENT_KEYS}
_BY_KEY = {key: cls for cls, key in EVENT_KEYS.items()} | {
    "artifact_update": ArtifactUpdate,
    "status_update": StatusUpdate,
    "msg": Message,
}
_BY_KIND = {kind: cls for cls, kind in EVENT_KINDS.items()}
_CHUNK_KEYS = frozenset({"taskId", "contextId", "artifact", "append", "lastChunk"})
_CHUNK_ARTIFACT_KEYS = frozenset({"artifactId", "name", "parts"})


def _text_chunk(update: Any) -> ArtifactUpdate | None:
    """A short cut for nearly all of a stream: one part of plain text, in 1.0.

    Anything else is left to the general reader, whose results this must equal.
    """
    try:
        task_id, context_id, artifact = update["taskId"], update["contextId"], update["artifact"]
        artifact_id, [part] = artifact["artifactId"], artifact["parts"]
        text, name = part["text"], artifact.get("name", "")
        append, last = update.get("append", False), update.get("lastChunk", False)
    except (KeyError, TypeError, ValueError):
        return None
    if not (
        type(text) is type(task_id) is type(context_id) is type(artifact_id) is type(name) is str
        and type(append) is type(last) is bool
        and len(part) == 1
        and _CHUNK_KEYS.issuperset(update)
        and _CHUNK_ARTIFACT_KEYS.issuperset(artifact)
    ):
        return None
    chunk = Artifact(artifact_id=artifact_id, name=name, parts=(Part(text=text),))
    return ArtifactUpdate(
        task_id=task_id, context_id=context_id, artifact=chunk, append=append, last_chunk=last
    )


def read_event(data: Any) -> Event | None:
    """Read a StreamResponse, or a bare object with or without `kind`. None is an unknown one."""
    if type(data) is not dict:
        raise ValidationError("expected an object")
    update = data.get("artifactUpdate")
    if update and len(data) == 1 and (chunk := _text_chunk(update)):
        return chunk
    cls: Any
    if isinstance(kind := data.get("kind"), str):
        cls = _BY_KIND.get(kind.replace("_", "-"))
    elif "artifact" in data:
        cls = ArtifactUpdate
    elif "status" in data:
        cls = StatusUpdate if {"taskId", "task_id", "final"} & data.keys() else Task
    elif "role" in data:
        cls = Message
    else:
        cls = None
    if cls is not None:
        return _READERS[cls](data, cls)  # type: ignore[no-any-return]
    for key, value in data.items():
        if value is not None and (cls := _BY_KEY.get(key)) is not None:
            try:
                return _READERS[cls](value, cls)  # type: ignore[no-any-return]
            except ValidationError as error:
                error._steps.append(key)
                raise
    return None

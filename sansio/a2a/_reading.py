"""Reading the models from the JSON of any dialect, and writing them as 1.0.

Real peers mix their dialects, so there is one reader. An object whose members are all known
goes straight to its model. Any other is first reshaped, by its class's row of `_ALIASES` and then
by its class's function.
What is lifted out of a wrapper is reshaped too, or it would pass as unknown now, and be refused
when the model is read back from a store.
"""

from __future__ import annotations

import binascii
import contextlib
import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from ..jsonrpc import Model, ValidationError
from ..jsonrpc._fields import fields_of
from ..jsonrpc._model import QUIRKS, READERS, Quirks, reader
from . import _card as card
from . import _models as models
from . import _operations as operations
from ._models import ArtifactUpdate, Event, Message, Part, StatusUpdate, Task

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


def camel(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(word.capitalize() for word in others)


def rename(data: JSON, old: str, new: str) -> None:
    if old in data:
        value = data.pop(old)
        if data.get(new) is None:
            data[new] = value


def from_base64(text: Any) -> bytes:
    """As ProtoJSON asks: either alphabet, padded or not."""
    if isinstance(text, str):
        text = "".join(text.split()).replace("-", "+").replace("_", "/").rstrip("=")
        with contextlib.suppress(ValueError):
            return binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)
    raise ValidationError("expected base64")


def to_base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def _from_timestamp(text: Any) -> datetime:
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
        for old, new in _ANY_FILE_KEYS.items():
            rename(file, old, new)
        data.update(file)
    metadata, value = data.get("metadata"), data.get("data")
    if tagged and isinstance(metadata, dict) and metadata.get(WRAPPED) is True:
        if isinstance(value, dict) and value.keys() == {"value"}:
            data["data"] = value["value"]
            data["metadata"] = {k: v for k, v in metadata.items() if k != WRAPPED} or None
    elif value is None and any(data.get(key) is not None for key in ("text", "raw", "url")):
        data.pop("data", None)  # A serializer that writes null for what is not set.


def _update(data: JSON) -> None:
    for key in "kind", "final", "replaced":  # The state says whether it is final.
        data.pop(key, None)
    if "taskId" not in data:
        rename(data, "id", "taskId")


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
    if isinstance(blocking := data.pop("blocking", None), bool):
        data.setdefault("returnImmediately", not blocking)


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


def _card(data: JSON) -> None:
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
FILE_KEYS = {"bytes": "raw", "uri": "url", "name": "filename", "mimeType": "mediaType"}
_ANY_FILE_KEYS = FILE_KEYS | {"fileWithBytes": "raw", "fileWithUri": "url"}
_HOOK = "taskPushNotificationConfig"
# Other dialects' names for members, each with its name in 1.0, or with None to drop it.
_ALIASES: dict[type, dict[str, str | None]] = {
    Message: {"kind": None, "content": "parts"},
    Task: {"kind": None, "sessionId": "contextId"},
    models.TaskStatus: {"update": "message"},  # Its name in the 0.3 proto.
    operations.SendConfiguration: {"pushNotificationConfig": _HOOK, "pushNotification": _HOOK},
    operations.SendMessage: {"request": "message"},
    card.AgentInterface: {"transport": "protocolBinding"},
    card.AgentSkill: {"security": "securityRequirements"},
    card.AgentCard: {"security": "securityRequirements"},
}
_RESHAPE: dict[type, Callable[[JSON], None]] = {
    Part: _part,
    StatusUpdate: _update,
    ArtifactUpdate: _update,
    models.PushAuthentication: _authentication,
    models.PushConfig: _push_config,
    operations.SendConfiguration: _configuration,
    card.SecurityScheme: _scheme,
    card.SecurityRequirement: _requirement,
    card.AgentCard: _card,
}
_NUMBERS = {"historyLength", "pageSize", "totalSize"}  # ProtoJSON and queries may quote them.
_ALWAYS_RESHAPED = frozenset({"replaced", "schemes", "data", *_NUMBERS})


@functools.cache
def _dialects_of(cls: type) -> tuple[dict[str, str], set[str], type]:
    """A class's keys by their snake_case, those of its numbers, and its class in the tables."""
    keys = {field.name: field.key for field in fields_of(cls)}
    listed = next((base for base in cls.__mro__ if base in _ALIASES or base in _RESHAPE), cls)
    return keys, _NUMBERS.intersection(keys.values()), listed


def _reshaped(cls: type, data: JSON) -> JSON:
    keys, numbers, listed = _dialects_of(cls)
    data = {keys.get(key, key): value for key, value in data.items()}
    for key in numbers:
        if type(text := data.get(key)) is str and re.fullmatch("-?[0-9]{1,18}", text):
            data[key] = int(text)
    for old, new in _ALIASES.get(listed, {}).items():
        if new is None:
            data.pop(old, None)
        else:
            rename(data, old, new)
    if listed in _RESHAPE:
        _RESHAPE[listed](data)
    return data


def _member_of(cls: Any, value: Any) -> Any:
    try:
        return cls(value)
    except ValueError:
        choices = ", ".join(member.value for member in list(cls)[1:])
        raise ValidationError(f"expected one of {choices}, got {value!r:.60}") from None


def _nested_scheme(data: JSON) -> JSON:
    return {SCHEME_KEYS[data.pop("type")]: data} if data["type"] in SCHEME_KEYS else data


def _scope_lists(schemes: JSON) -> JSON:
    return {name: {"list": scopes} for name, scopes in schemes.items()}


_WRITING: dict[type, dict[str, Any]] = {
    Part: {"convert": {"raw": to_base64}},
    models.TaskStatus: {"convert": {"timestamp": _to_timestamp}},
    operations.ListTasks: {"convert": {"statusTimestampAfter": _to_timestamp}},
    card.SecurityScheme: {"finish": _nested_scheme},
    card.SecurityRequirement: {"convert": {"schemes": _scope_lists}},
    ArtifactUpdate: {"convert": {"replaced": None}},
}
for _module in (models, card, operations):
    for _cls in vars(_module).values():
        if isinstance(_cls, type) and issubclass(_cls, Model) and "a2a" in _cls.__module__:
            QUIRKS[_cls] = Quirks(_reshaped, _ALWAYS_RESHAPED, **_WRITING.get(_cls, {}))
READERS[models.Base64] = from_base64
READERS[models.Timestamp] = _from_timestamp
for _enum in (models.Role, models.TaskState):
    READERS[_enum] = functools.partial(_member_of, _enum)

# By 1.0's key for an event, in either case, or by 0.3's kind, in snake_case.
_EVENTS = {key: cls for cls, key in EVENT_KEYS.items()}
_EVENTS |= {"artifact_update": ArtifactUpdate, "status_update": StatusUpdate, "msg": Message}


def read_event(data: Any) -> Event | None:
    """Read a StreamResponse, or a bare object with or without `kind`. None is an unknown one."""
    if type(data) is not dict:
        raise ValidationError("expected an object")
    cls: Any = None
    if isinstance(kind := data.get("kind"), str):
        cls = _EVENTS.get(kind.replace("-", "_"))
    elif "artifact" in data:
        cls = ArtifactUpdate
    elif "status" in data:
        cls = StatusUpdate if {"taskId", "task_id", "final"} & data.keys() else Task
    elif "role" in data:
        cls = Message
    if cls is not None:
        return reader(cls)(data)  # type: ignore[no-any-return]
    for key, value in data.items():
        if value is not None and (cls := _EVENTS.get(key)) is not None:
            try:
                return reader(cls)(value)  # type: ignore[no-any-return]
            except ValidationError as error:
                error._steps.append(key)
                raise
    return None

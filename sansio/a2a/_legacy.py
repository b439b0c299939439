"""Rewriting the JSON of 1.0 as that of 0.3, in its JSON-RPC and its HTTP+JSON form.

Each function takes what a model's `to_json` gave, and changes it in place.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ._card import JSONRPC, REST
from ._models import ArtifactUpdate, Message, StatusUpdate, Task, TaskState
from ._reading import FILE_KEYS, JSON, SCHEME_KEYS, WRAPPED, from_base64, rename, to_base64


def state(name: str, rest: bool) -> str:
    return name.replace("CANCELED", "CANCELLED") if rest else TaskState(name).label


def part(data: JSON, rest: bool) -> None:
    if "raw" in data or "url" in data:
        kind = "file"
        data["file"] = file = {old: data.pop(new) for old, new in FILE_KEYS.items() if new in data}
        if rest:
            rename(file, "bytes", "fileWithBytes")
            rename(file, "uri", "fileWithUri")
    elif "data" in data:
        kind = "data"
        if not isinstance(data["data"], dict):
            data["data"] = {"value": data["data"]}
            data["metadata"] = {**data.get("metadata", {}), WRAPPED: True}
        if rest:
            data["data"] = {"data": data["data"]}
    else:
        kind = "text"
    if rest:
        data.pop("filename", None)  # A proto parser refuses what it has no field for.
        data.pop("mediaType", None)
    else:
        data.setdefault("kind", kind)


def message(data: JSON, rest: bool) -> None:
    artifact(data, rest)
    if rest:
        rename(data, "parts", "content")
        data.pop("referenceTaskIds", None)
    else:
        data.update(kind="message", role="user" if data["role"] == "ROLE_USER" else "agent")


def artifact(data: JSON, rest: bool) -> None:
    for item in data["parts"]:
        part(item, rest)


def _status(data: JSON, rest: bool) -> None:
    data["state"] = state(data["state"], rest)
    if "message" in data:
        message(data["message"], rest)


def task(data: JSON, rest: bool) -> None:
    _status(data["status"], rest)
    for item in data.get("artifacts", ()):
        artifact(item, rest)
    for item in data.get("history", ()):
        message(item, rest)
    if not rest:
        data.update(kind="task", contextId=data.get("contextId", ""))


def status_update(data: JSON, rest: bool) -> None:
    data["final"] = TaskState(data["status"]["state"]).settled
    _status(data["status"], rest)
    if not rest:
        data["kind"] = "status-update"


def artifact_update(data: JSON, rest: bool) -> None:
    artifact(data["artifact"], rest)
    if not rest:
        data["kind"] = "artifact-update"


EVENTS = {
    Task: task,
    Message: message,
    StatusUpdate: status_update,
    ArtifactUpdate: artifact_update,
}


def webhook(data: JSON) -> JSON:
    """Return the inner object of a push config."""
    inner = {key: value for key, value in data.items() if key not in ("taskId", "tenant")}
    if authentication := inner.get("authentication"):
        authentication["schemes"] = [authentication.pop("scheme")]
    return inner


def push_config(data: JSON, rest: bool) -> JSON:
    task_id = data.get("taskId", "")
    if not rest:
        return {"taskId": task_id, "pushNotificationConfig": webhook(data)}
    name = f"tasks/{task_id}/pushNotificationConfigs/{data.get('id') or task_id}"
    return {"name": name, "pushNotificationConfig": webhook(data)}


def send(data: JSON, rest: bool) -> None:
    message(data["message"], rest)
    configuration = data["configuration"]
    # Always said, since servers disagree about what its absence means.
    configuration["blocking"] = not configuration.pop("returnImmediately", False)
    if not rest:
        configuration.setdefault("acceptedOutputModes", [])  # Required before 0.3.
    if config := configuration.pop("taskPushNotificationConfig", None):
        configuration["pushNotification" if rest else "pushNotificationConfig"] = webhook(config)


def _objects(holder: Any) -> Iterator[JSON]:
    """Yield every object of a body that is or holds a part, and none inside a part."""
    if isinstance(holder, list):
        for item in holder:
            yield from _objects(item)
    elif isinstance(holder, dict):
        yield holder
        for key in _CONTAINERS.intersection(holder):
            yield from _objects(holder[key])


def unwrap_data(body: Any) -> None:
    """Undo HTTP+JSON's `{"data": {"data": ...}}` in received JSON.

    Only the dialect tells this from 1.0 data that has a member called "data".
    """
    for holder in _objects(body):
        wrapper = holder.get("data")
        if isinstance(wrapper, dict) and wrapper.keys() <= {"data"} and "kind" not in holder:
            holder.update(kind="data", data=wrapper.get("data", {}))


def inline_files(body: Any) -> Iterator[tuple[JSON, str]]:
    """Yield each of HTTP+JSON's files that has bytes, with the key that they are under."""
    for holder in _objects(body):
        if isinstance(file := holder.get("file"), dict):
            for key in ("fileWithBytes", "file_with_bytes"):
                if file.get(key) and isinstance(file[key], str):
                    yield file, key


def add_base64(body: Any) -> None:
    for file, key in inline_files(body):
        file[key] = to_base64(file[key].encode())


def remove_base64(body: Any) -> None:
    """What is left is still to be decoded, which will refuse it if it is not base64."""
    for file, key in inline_files(body):
        file[key] = from_base64(file[key]).decode("latin-1")


def add_flat_files(body: Any) -> None:
    """Give each file part of JSON-RPC the members that it has in 1.0, too."""
    for holder in _objects(body):
        if holder.get("kind") == "file":
            holder.update({FILE_KEYS[key]: value for key, value in holder["file"].items()})


_CONTAINERS = frozenset(
    ("task", "tasks", "message", "msg", "request", "status", "update", "history", "content")
) | {"statusUpdate", "artifactUpdate", "artifact", "artifacts", "parts"}


def card(data: JSON) -> None:
    """Add the members that 0.3 clients need to a 1.0 card, so that it serves both."""
    interfaces = [
        interface
        for interface in data["supportedInterfaces"]
        if interface["protocolBinding"] in (JSONRPC, REST)
    ]
    old = [each for each in interfaces if each["protocolVersion"].startswith("0.")] or interfaces
    if old:
        data.update(url=old[0]["url"], preferredTransport=old[0]["protocolBinding"])
    data["protocolVersion"] = "0.3.0"
    data["additionalInterfaces"] = [
        {"url": each["url"], "transport": each["protocolBinding"]} for each in old
    ]
    if data["capabilities"].get("extendedAgentCard"):
        data["supportsAuthenticatedExtendedCard"] = True
    for scheme in data.get("securitySchemes", {}).values():
        for kind, key in SCHEME_KEYS.items():
            if isinstance(scheme.get(key), dict):  # Anything else is a member that is not known.
                scheme.update(scheme[key], type=kind)
                rename(scheme, "location", "in")
    for holder in (data, *data["skills"]):
        if requirements := holder.get("securityRequirements"):
            holder["security"] = [
                {name: scopes["list"] for name, scopes in requirement["schemes"].items()}
                for requirement in requirements
            ]

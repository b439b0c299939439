"""Which side handles each method, and which capability each message needs.

Capabilities are named by their path on the wire. The tables hold names rather than classes,
so that a model is loaded only when its method is used.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ..jsonrpc import Model
from ..jsonrpc._jobs import no_such_method as no_such_method
from ..jsonrpc._model import result_reader

M = TypeVar("M", bound=Model)

AGENT_METHODS = {
    "initialize": "InitializeRequest",
    "authenticate": "AuthenticateRequest",
    "logout": "LogoutRequest",
    "session/new": "NewSessionRequest",
    "session/load": "LoadSessionRequest",
    "session/resume": "ResumeSessionRequest",
    "session/list": "ListSessionsRequest",
    "session/close": "CloseSessionRequest",
    "session/delete": "DeleteSessionRequest",
    "session/set_mode": "SetSessionModeRequest",
    "session/set_config_option": "SetSessionConfigOptionRequest",
    "session/prompt": "PromptRequest",
    "session/cancel": "CancelNotification",
}
CLIENT_METHODS = {
    "session/update": "SessionNotification",
    "session/request_permission": "RequestPermissionRequest",
    "fs/read_text_file": "ReadTextFileRequest",
    "fs/write_text_file": "WriteTextFileRequest",
    "terminal/create": "CreateTerminalRequest",
    "terminal/output": "TerminalOutputRequest",
    "terminal/wait_for_exit": "WaitForTerminalExitRequest",
    "terminal/kill": "KillTerminalRequest",
    "terminal/release": "ReleaseTerminalRequest",
    "elicitation/create": "CreateElicitationRequest",
    "elicitation/complete": "CompleteElicitationNotification",
}
OPENING = ("session/new", "session/load", "session/resume")

AGENT_GATES = {
    "logout": "auth.logout",
    "session/load": "loadSession",
    "session/resume": "sessionCapabilities.resume",
    "session/list": "sessionCapabilities.list",
    "session/close": "sessionCapabilities.close",
    "session/delete": "sessionCapabilities.delete",
}
CLIENT_GATES = {
    "fs/read_text_file": "fs.readTextFile",
    "fs/write_text_file": "fs.writeTextFile",
    **{method: "terminal" for method in CLIENT_METHODS if method.startswith("terminal/")},
    "elicitation/complete": "elicitation.url",
}
# By the `TAG` of a content block, an MCP server, an update or a config option.
TAG_GATES = {
    ("type", "image"): "promptCapabilities.image",
    ("type", "audio"): "promptCapabilities.audio",
    ("type", "resource"): "promptCapabilities.embeddedContext",
    ("type", "http"): "mcpCapabilities.http",
    ("type", "sse"): "mcpCapabilities.sse",
    ("type", "boolean"): "session.configOptions.boolean",
    ("sessionUpdate", "plan_update"): "plan",
    ("sessionUpdate", "plan_removed"): "plan",
    ("sessionUpdate", "notice"): "session.notices",
    ("sessionUpdate", "compaction_update"): "session.compaction",
    ("sessionUpdate", "compaction_summary_chunk"): "session.compaction",
    ("sessionUpdate", "subagent_update"): "subagents",
    ("sessionUpdate", "session_message"): "subagents",
    ("sessionUpdate", "session_message_chunk"): "subagents",
}
_BOOLEANS = ("loadSession", "fs.readTextFile", "fs.writeTextFile", "terminal")


@functools.cache
def model_of(method: str) -> Any:
    """The class of a standard method's params."""
    return getattr(sys.modules[__package__], {**AGENT_METHODS, **CLIENT_METHODS}[method])


def advertised(capabilities: Model) -> frozenset[str]:
    """The paths of the capabilities that are on."""

    def walk(members: Mapping[str, Any], prefix: str) -> Iterator[str]:
        for key, value in members.items():
            if value is True or isinstance(value, dict):
                yield prefix + key
            if isinstance(value, dict):
                yield from walk(value, f"{prefix}{key}.")

    return frozenset(walk(capabilities.to_json(), ""))


def advertise(capabilities: M, paths: Iterable[str]) -> M:
    """Return `capabilities` with these turned on too."""
    data = capabilities.to_json()
    for path in paths:
        *parents, key = path.split(".")
        members = data
        for parent in parents:
            members = members.setdefault(parent, {})
        members[key] = members.get(key) or (True if path in _BOOLEANS else {})
    return capabilities.from_json(data)


def as_response(request: Any, result: Any) -> Any:
    """Check a handler's result, which may be the model, its JSON, or None for an empty one."""
    kind: Any = type(request)
    wanted = _result_class(kind)
    if isinstance(result, wanted):
        return result
    if result is None or isinstance(result, dict):
        return result_reader(kind)(result)
    raise TypeError(f"{request.METHOD} returns a {wanted.__name__}, not {result!r:.80}")


@functools.cache
def _result_class(kind: Any) -> Any:
    return kind.__orig_bases__[-1].__args__[0]

"""Tool calls, and the permission to run one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import attrs

from ..jsonrpc import Request, Unknown
from ..jsonrpc._deferred import frozen
from ._base import Base, FewItems, Lenient, Maybe, MaybeItems
from ._content import ContentBlock

ToolKind: TypeAlias = Literal[
    "read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"
]
ToolCallStatus: TypeAlias = Literal["pending", "in_progress", "completed", "failed"]
PermissionOptionKind: TypeAlias = Literal[
    "allow_once", "allow_always", "reject_once", "reject_always"
]


@frozen
class ToolContent(Base):
    """Content of a tool call that is an ordinary content block."""

    TAG = ("type", "content")
    content: ContentBlock


@frozen
class Diff(Base):
    """A new file has no `old_text`."""

    TAG = ("type", "diff")
    path: str
    new_text: str = attrs.field(kw_only=True)
    old_text: Maybe[str] = attrs.field(default=None, kw_only=True)


@frozen
class TerminalReference(Base):
    """Content of a tool call that shows the live output of a terminal."""

    TAG = ("type", "terminal")
    terminal_id: str


@frozen
class SessionReference(Base):
    """Content of a tool call that points to a session, such as a subagent's."""

    TAG = ("type", "session")
    session_id: str


ToolCallContent: TypeAlias = ToolContent | Diff | TerminalReference | SessionReference | Unknown


@frozen
class ToolCallLocation(Base):
    """A file, and perhaps a line, that a tool call works on."""

    path: str
    line: Maybe[int] = None


@frozen
class ToolCallPatch(Base):
    """Names a tool call, and changes the fields that are not None."""

    tool_call_id: str
    title: Maybe[str] = None
    name: Maybe[str] = None
    kind: Maybe[ToolKind | str] = None
    status: Maybe[ToolCallStatus | str] = None
    content: MaybeItems[ToolCallContent] = None
    locations: MaybeItems[ToolCallLocation] = None
    raw_input: Any = None
    raw_output: Any = None


class ToolCallUpdate(ToolCallPatch):
    """A `ToolCallPatch` as a session update."""

    __slots__ = ()
    TAG = ("sessionUpdate", "tool_call_update")


@frozen
class ToolCall(Base):
    """The update that announces a tool call. Each `ToolCallUpdate` then changes it."""

    TAG = ("sessionUpdate", "tool_call")
    tool_call_id: str
    title: str
    name: Maybe[str] = None
    kind: Lenient[ToolKind | str] = "other"
    status: Lenient[ToolCallStatus | str] = "pending"
    content: FewItems[ToolCallContent] = ()
    locations: FewItems[ToolCallLocation] = ()
    raw_input: Any = None
    raw_output: Any = None

    def patched(self, patch: ToolCallPatch) -> ToolCall:
        """Return the call as it stands after `patch`."""
        changes = attrs.asdict(patch, recurse=False)
        changes["extra"] = {**self.extra, **patch.extra}
        return attrs.evolve(self, **{k: v for k, v in changes.items() if v is not None})


@frozen
class PermissionOption(Base):
    """One answer that the user can give to a permission request."""

    option_id: str
    name: str
    kind: PermissionOptionKind | str


@frozen
class SelectedOutcome(Base):
    """The outcome of a permission request in which the user chose an option."""

    TAG = ("outcome", "selected")
    option_id: str


class CancelledOutcome(Base):
    """The outcome of a permission request whose turn was cancelled."""

    __slots__ = ()
    TAG = ("outcome", "cancelled")


@frozen
class RequestPermissionResponse(Base):
    """The user's answer. The request's `allow`, `reject` and `cancel` make one."""

    outcome: SelectedOutcome | CancelledOutcome | Unknown


@frozen
class RequestPermissionRequest(Base, Request[RequestPermissionResponse]):
    """The agent picks the options' ids, so `allow` and `reject` choose by kind."""

    METHOD = "session/request_permission"
    session_id: str
    tool_call: ToolCallPatch
    options: Sequence[PermissionOption]

    def allow(self, *, always: bool = False) -> RequestPermissionResponse:
        """Return the response that allows the call, or `reject()` if no option does."""
        return self._choose("allow", always) or self.reject()

    def reject(self, *, always: bool = False) -> RequestPermissionResponse:
        """Return the response that rejects the call, or `cancel()` if no option does."""
        return self._choose("reject", always) or self.cancel()

    def select(self, option_id: str) -> RequestPermissionResponse:
        """Return the response that picks this option."""
        return RequestPermissionResponse(SelectedOutcome(option_id))

    def cancel(self) -> RequestPermissionResponse:
        """Return the response that says the turn was cancelled."""
        return RequestPermissionResponse(CancelledOutcome())

    def chosen(self, response: RequestPermissionResponse) -> PermissionOption | None:
        """Return the option that `response` picks, if it picks one that was offered."""
        picked = getattr(response.outcome, "option_id", None)
        return next((option for option in self.options if option.option_id == picked), None)

    def _choose(self, verb: str, always: bool) -> RequestPermissionResponse | None:
        for span in ("always", "once") if always else ("once", "always"):
            for option in self.options:
                if option.kind == f"{verb}_{span}":
                    return self.select(option.option_id)
        return None

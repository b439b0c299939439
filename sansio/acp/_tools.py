"""Tool calls, and the permission to run one."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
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

# What a call and a patch both have, in the order of their constructors.
_call_fields = attrgetter(
    *("tool_call_id", "title", "name", "kind", "status", "content", "locations"),
    *("raw_input", "raw_output", "meta"),
)


@frozen
class ToolContent(Base):
    """Content of a tool call that is an ordinary content block, such as the tool's output."""

    TAG = ("type", "content")
    content: ContentBlock


@frozen
class Diff(Base):
    """Content of a tool call that shows a change to the file at the absolute `path`.

    `old_text` is the text before the change, or None for a new file, and `new_text` is the text
    after it.
    """

    TAG = ("type", "diff")
    path: str
    new_text: str = attrs.field(kw_only=True)
    old_text: Maybe[str] = attrs.field(default=None, kw_only=True)


@frozen
class TerminalReference(Base):
    """Content of a tool call that tells the client to show a terminal's live output.

    `terminal_id` comes from the client's answer to a `CreateTerminalRequest`.
    """

    TAG = ("type", "terminal")
    terminal_id: str


@frozen
class SessionReference(Base):
    """Content of a tool call that points to another session, such as a subagent's.

    A client gets that session by passing `session_id` to `Client.session`.
    """

    TAG = ("type", "session")
    session_id: str


ToolCallContent: TypeAlias = ToolContent | Diff | TerminalReference | SessionReference | Unknown


@frozen
class ToolCallLocation(Base):
    """A file, and perhaps a line, that a tool call works on.

    An editor can use it to follow the agent from file to file. `path` is absolute.
    """

    path: str
    line: Maybe[int] = None


@frozen
class ToolCallPatch(Base):
    """A change to the tool call that `tool_call_id` names.

    A field that is None keeps its old value, and any other replaces it. A permission request
    describes its call in this way. `ToolCall.patched` applies one.
    """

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
    """The update by which an agent reports a tool call's progress or its end.

    It has only the fields that have changed. A client finds each unfinished call, with all its
    updates applied, in `session.state.tool_calls`.
    """

    __slots__ = ()
    TAG = ("sessionUpdate", "tool_call_update")


@frozen
class ToolCall(Base):
    """The update by which an agent announces that it is going to use a tool.

    `title` is for the user, and `kind` helps a client to pick an icon. `raw_input` and `raw_output`
    are the tool's own arguments and result. Each later `ToolCallUpdate` with the same
    `tool_call_id` changes the call.
    """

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
        """Return the call as it stands after a `ToolCallUpdate` or another patch.

        Each field that the patch sets is replaced whole, so new `content` takes the place of the
        old.
        """
        pairs = zip(_call_fields(self), _call_fields(patch), strict=True)
        *fields, meta = [old if new is None else new for old, new in pairs]
        return ToolCall(*fields, meta=meta, extra={**self.extra, **patch.extra})


@frozen
class PermissionOption(Base):
    """One answer that the user can give to a permission request.

    The agent picks `option_id` and `name` freely, so only `kind` tells a program whether it allows
    or rejects, and for how long.
    """

    option_id: str
    name: str
    kind: PermissionOptionKind | str


@frozen
class SelectedOutcome(Base):
    """The outcome of a permission request in which one of its options was chosen.

    That may be an option that rejects the call. The request's `chosen` method finds it.
    """

    TAG = ("outcome", "selected")
    option_id: str


class CancelledOutcome(Base):
    """The outcome of a permission request whose turn was cancelled before an answer.

    The library's clients send it for you when you cancel a turn.
    """

    __slots__ = ()
    TAG = ("outcome", "cancelled")


@frozen
class RequestPermissionResponse(Base):
    """The client's answer to a `RequestPermissionRequest`.

    Make one with that request's `allow`, `reject`, `select` or `cancel`.
    """

    outcome: SelectedOutcome | CancelledOutcome | Unknown


@frozen
class RequestPermissionRequest(Base, Request[RequestPermissionResponse]):
    """An agent's request for the user's leave to run a tool call.

    The client answers with one of `options`. Their ids differ from agent to agent, so use `allow`
    and `reject`, which choose by kind. `tool_call` may have no more than the id of a call that was
    announced earlier.
    """

    METHOD = "session/request_permission"
    session_id: str
    tool_call: ToolCallPatch
    options: Sequence[PermissionOption]

    def allow(self, *, always: bool = False) -> RequestPermissionResponse:
        """Return the response that allows the call once, or with `always` from now on.

        If the agent offers only the other of those two, that one is picked. If no option allows the
        call, this returns `reject()`.
        """
        return self._choose("allow", always) or self.reject()

    def reject(self, *, always: bool = False) -> RequestPermissionResponse:
        """Return the response that rejects the call once, or with `always` from now on.

        If the agent offers only the other of those two, that one is picked. If no option rejects
        the call, this returns `cancel()`.
        """
        return self._choose("reject", always) or self.cancel()

    def select(self, option_id: str) -> RequestPermissionResponse:
        """Return the response that picks the option with this id, as after showing a menu."""
        return RequestPermissionResponse(SelectedOutcome(option_id))

    def cancel(self) -> RequestPermissionResponse:
        """Return the response that picks no option, and says that the turn was cancelled."""
        return RequestPermissionResponse(CancelledOutcome())

    def chosen(self, response: RequestPermissionResponse) -> PermissionOption | None:
        """Return the option that `response` picks, for the agent to look at its `kind`.

        This returns None if the outcome is cancelled, or names an option that was not offered.
        """
        picked = getattr(response.outcome, "option_id", None)
        return next((option for option in self.options if option.option_id == picked), None)

    def _choose(self, verb: str, always: bool) -> RequestPermissionResponse | None:
        for span in ("always", "once") if always else ("once", "always"):
            for option in self.options:
                if option.kind == f"{verb}_{span}":
                    return self.select(option.option_id)
        return None

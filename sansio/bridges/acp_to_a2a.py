"""An ACP agent as an A2A agent: a context is a session, and a task is a turn."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from .. import acp
from .._surrogates import is_cut, mended
from ..a2a import (
    AgentCard,
    AgentSkill,
    ContentTypeNotSupportedError,
    InvalidParamsError,
    Message,
    Part,
    Role,
    Task,
    TaskState,
)
from ..acp import _settings
from ..acp._content import quoted
from ..acp._joining import track
from ..jsonrpc import Request, RPCError
from ._content import SECRET_INPUT, block_of, json_text, part_of

__all__ = [
    "Chunk",
    "File",
    "Output",
    "Status",
    "TurnTranslator",
    "card_for",
    "fixed_mode",
    "login_of",
    "permission_response",
    "prompt_of",
    "setting_request",
    "settings_of",
]

_ENDINGS = {
    "end_turn": (TaskState.COMPLETED, ""),
    "max_tokens": (TaskState.COMPLETED, "The answer is cut short: it reached the token limit."),
    "max_turn_requests": (TaskState.COMPLETED, "The agent stopped at its limit of requests."),
    "refusal": (TaskState.REJECTED, "The agent refused to go on."),
    "cancelled": (TaskState.CANCELED, "The agent cancelled the turn."),
}
_MAX_INPUT = 2000  # Characters of a tool's input, or of its changes, in a question's text.
_THOUGHT_SIZE = 500  # Every status message stays in the task's history, so none is one token.


@attrs.frozen
class Chunk:
    """An output of `TurnTranslator`: add this text to the task's answer, which is one artifact."""

    text: str


@attrs.frozen
class File:
    """An output of `TurnTranslator`: give the task this part, as an artifact of its own."""

    part: Part


@attrs.frozen
class Status:
    """An output of `TurnTranslator`: put the task in this state.

    If there are `parts`, they are the status's message. `metadata` goes with the update.
    """

    state: TaskState
    parts: tuple[Part, ...] = ()
    metadata: Mapping[str, Any] | None = None


Output: TypeAlias = Chunk | File | Status


def card_for(agent: acp.InitializeResponse) -> AgentCard:
    """Return the A2A card for the ACP agent that gave this answer to `initialize`.

    It has the agent's name and version, one skill, and the kinds of input that the agent takes.
    """
    info = agent.agent_info or acp.Implementation("ACP agent", "")
    takes, name = agent.agent_capabilities.prompt_capabilities, info.title or info.name
    optional = {"image/*": takes.image, "audio/*": takes.audio, "*/*": takes.embedded_context}
    about = f"{name}, over the Agent Client Protocol. A context is one of its sessions."
    return AgentCard(
        name=name or "ACP agent",
        description=about,
        version=info.version,
        default_input_modes=("text/plain", "application/json", *filter(optional.get, optional)),
        skills=(AgentSkill(id="prompt", name="Prompt", description=about, tags=("acp",)),),
    )


def prompt_of(message: Message, agent: acp.InitializeResponse) -> list[acp.ContentBlock]:
    """Return a caller's message as the content blocks of a prompt for this agent.

    A text file that the agent cannot take as a resource is quoted in the prompt. Any other file
    that it cannot take raises `ContentTypeNotSupportedError`.
    """
    takes, blocks = agent.agent_capabilities.prompt_capabilities, list[acp.ContentBlock]()
    for part in message.parts:
        block = block_of(part)
        if (
            (isinstance(block, acp.ImageContent) and not takes.image)
            or (isinstance(block, acp.AudioContent) and not takes.audio)
            or (isinstance(block, acp.EmbeddedResource) and not takes.embedded_context)
        ):
            resource = getattr(block, "resource", None)
            if not isinstance(resource, acp.TextResourceContents):
                kind = part.media_type or "binary"
                raise ContentTypeNotSupportedError(f"The agent takes no {kind:.80} files")
            block = acp.TextContent(quoted(resource))
        blocks.append(block)
    return blocks


def settings_of(*metadata: Mapping[str, Any] | None) -> dict[str, str]:
    """Return the settings that a caller asks for, from a message's and a request's metadata.

    They are in the member `acpConfig`, and later arguments win. This raises `InvalidParamsError` if
    that member does not map names to strings.
    """
    settings: dict[str, str] = {}
    for each in metadata:
        given = (each or {}).get("acpConfig", {})
        if not isinstance(given, dict) or not all(type(v) is str for v in given.values()):
            raise InvalidParamsError('acpConfig maps names to strings, as in {"mode": "plan"}')
        settings |= given
    return settings


def setting_request(session: acp.SessionState, name: str, value: str) -> Request[Any]:
    """Return the call that sets a config option, named by id or category, or else the "mode".

    Raise `InvalidParamsError`, with the choices, if the session has no such thing.
    """
    try:
        return _settings.setting_request(session, name, value)
    except acp.SettingError as error:
        raise InvalidParamsError(str(error)) from None


def fixed_mode(
    session: acp.SessionState, operators: Mapping[str, str], callers: Mapping[str, str]
) -> dict[str, str]:
    """Return those of the operator's settings that choose the session's mode.

    Callers may not change that choice, so this raises `InvalidParamsError` if the caller's
    settings name another mode, whether as "mode" or by the id of a config option.
    """
    fixed = {name: value for name, value in operators.items() if _settings.is_mode(session, name)}
    for name, value in callers.items():
        if fixed and _settings.is_mode(session, name) and value not in fixed.values():
            mode = [*fixed.values()][-1]
            raise InvalidParamsError(f"The bridge's operator has fixed the mode as {mode}")
    return fixed


def permission_response(
    request: acp.RequestPermissionRequest, answer: Message
) -> acp.RequestPermissionResponse | None:
    """Return the response to a permission request that a caller's answer amounts to.

    The answer must be an option's id or name, or the data `{"optionId": ID}`. If it is neither,
    this returns None, and `TurnTranslator.ask_again` gives the question to repeat.
    """
    options = [(each.option_id, each.name) for each in request.options]
    if not options:
        return request.cancel()
    picked = _named(answer, "optionId", options)
    return None if picked is None else request.select(picked)


def login_of(
    task: Task, agent: acp.InitializeResponse, answer: Message | None = None
) -> tuple[Message, str | None] | None:
    """Return the prompt to try again, and the login to try first, if a task said auth-required.

    The login is the id of the method that `answer` names, or None if it names none. By default
    `answer` is the last message of the task's history. If the task asked for no login, this returns
    None.
    """
    asked = [each for each in task.history if each.role is Role.AGENT][-1:]
    if not any(
        isinstance(p.data, dict) and "authMethods" in p.data for m in asked for p in m.parts
    ):
        return None
    methods = [(m.id, m.name) for m in agent.auth_methods if isinstance(m, acp.AuthMethodAgent)]
    return task.history[0], _named(answer or task.history[-1], "methodId", methods)


def _named(answer: Message, key: str, choices: Sequence[tuple[str, str]]) -> str | None:
    """The id that the whole answer names: as `{key: id}`, or as text that is an id or a name."""
    data = [part.data for part in answer.parts if isinstance(part.data, dict) and key in part.data]
    given = data[0][key] if len(data) == 1 else answer.text.strip()
    if not isinstance(given, str) or not given:
        return None
    found = {its_id for its_id, _ in choices if its_id == given} or {
        choice[0] for choice in choices if given.casefold() in map(str.casefold, choice)
    }
    return found.pop() if len(found) == 1 else None


class TurnTranslator:
    """What one turn does to its task. Pass it each update, and then the turn's outcome.

    Only the agent's message goes in artifacts. Thoughts, tool calls and plans are messages of
    the working state, whose part has the update itself as the metadata `acp`.
    """

    def __init__(self) -> None:
        self._calls: dict[str, acp.ToolCall] = {}
        self._thought = ""
        self._text = acp.MessageJoiner()
        self._failed = False
        self._usage: acp.UsageUpdate | None = None

    def receive(self, item: acp.SessionUpdate | acp.RequestPermissionRequest) -> list[Output]:
        """Take the turn's next update or permission request, and return what to do to the task.

        A permission request gives the state input-required. Pass the caller's answer to
        `permission_response`.
        """
        if isinstance(item, acp.AgentThoughtChunk):
            self._thought += item.text
            whole = self._thought.endswith("\n") or len(self._thought) >= _THOUGHT_SIZE
            return self._thoughts() if whole and not is_cut(self._thought) else []
        outputs = self._thoughts()
        if not isinstance(item, acp.RequestPermissionRequest) and (text := self._text.add(item)):
            outputs.append(Chunk(text))
        match item:
            case acp.AgentMessageChunk(block) if not isinstance(block, acp.TextContent):
                try:
                    outputs.append(File(part_of(block)))
                except ValueError:
                    outputs.append(File(Part(data=block.to_json())))
            case acp.ToolCall() | acp.ToolCallUpdate():
                call = track(self._calls, item, item.tool_call_id)
                outputs.append(_working(f"{call.title}: {call.status}", item))
            case acp.Plan(entries):
                lines = [f"- {entry.content} ({entry.status})" for entry in entries]
                outputs.append(_working("\n".join(["Plan:", *lines]), item))
            case acp.UsageUpdate():
                self._usage = item
            case acp.SessionInfoUpdate():
                self._failed |= item.marks_failure
            case acp.RequestPermissionRequest():
                outputs.append(self._question(item))
        return outputs

    def ask_again(self, request: acp.RequestPermissionRequest) -> Status:
        """Return the status that repeats a question, after an answer that named no option."""
        return self._question(request, "That answer names none of the options.\n")

    def finish(self, outcome: acp.PromptResponse | Exception) -> list[Output]:
        """Take the turn's response or exception, and return the last things to do to the task.

        They are any text that was held back, and then the status that settles the task.
        """
        outputs = self._thoughts()
        if rest := self._text.finish():
            outputs.append(Chunk(rest))
        facts: dict[str, Any] = {"usage": self._usage.to_json()} if self._usage else {}
        metadata: dict[str, Any] = {}
        parts: tuple[Part, ...]
        if isinstance(outcome, acp.AuthenticationRequired):
            state, parts = TaskState.AUTH_REQUIRED, _login(outcome)
        elif isinstance(outcome, Exception):
            state, parts = TaskState.FAILED, (Part(text=mended(_reason(outcome))),)
        else:
            reason = facts["stopReason"] = outcome.stop_reason
            unknown = TaskState.COMPLETED, f"The agent stopped for the reason {reason!r:.80}."
            state, text = _ENDINGS.get(reason, unknown)
            if self._failed:
                state, text = TaskState.FAILED, "The agent marked the turn as failed."
            parts = (Part(text=text),) if text else ()
            metadata |= SECRET_INPUT if outcome.expects_secret else {}
        metadata |= {"acp": facts} if facts else {}
        return [*outputs, Status(state, parts, metadata or None)]

    def _thoughts(self) -> list[Output]:
        if not self._thought:
            return []
        text, self._thought = mended(self._thought), ""
        part = Part(text=text, metadata={"acp": {"sessionUpdate": "agent_thought_chunk"}})
        return [Status(TaskState.WORKING, (part,))]

    def _question(self, request: acp.RequestPermissionRequest, lead: str = "") -> Status:
        call = track(self._calls, request.tool_call, request.tool_call.tool_call_id)
        lines = [f"{lead}The agent asks for permission: {call.title}", *_effects(call)]
        if call.raw_input is not None:
            lines.append(f"Input: {_shortened(json_text(call.raw_input))}")
        lines.append("Answer with one of these.")
        lines += [f"- {each.option_id}: {each.name}" for each in request.options]
        shown = {key: value for key, value in call.to_json().items() if key != "sessionUpdate"}
        data = {"toolCall": shown, "options": [each.to_json() for each in request.options]}
        text = Part(text=mended("\n".join(lines)))
        return Status(TaskState.INPUT_REQUIRED, (text, Part(data=data)))


def _effects(call: acp.ToolCall) -> Iterator[str]:
    """What a call would do. Some agents say that only in its content, under a bare title."""
    diffs = [each for each in call.content if isinstance(each, acp.Diff)]
    for path in dict.fromkeys([each.path for each in (*diffs, *call.locations)]):  # type: ignore[attr-defined]
        yield f"File: {path}"
    details = [
        each.content.text
        for each in call.content
        if isinstance(each, acp.ToolContent) and isinstance(each.content, acp.TextContent)
    ]
    for diff in diffs:
        # The comparison can take quadratic time, and only its start is shown.
        old, new = ((text or "").splitlines()[:5000] for text in (diff.old_text, diff.new_text))
        details += difflib.unified_diff(old, new, diff.path, diff.path, n=1, lineterm="")
    if details:
        yield _shortened("\n".join(details))


def _shortened(text: str) -> str:
    more = len(text) - _MAX_INPUT
    return f"{text[:_MAX_INPUT]} (and {more} more characters)" if more > 0 else text


def _working(text: str, update: acp.SessionUpdate) -> Status:
    part = Part(text=mended(text) + "\n", metadata={"acp": update.to_json()})
    return Status(TaskState.WORKING, (part,))


def _login(error: acp.AuthenticationRequired) -> tuple[Part, ...]:
    # A terminal method's arguments and environment are for the agent's own machine.
    methods = [each for each in error.methods if isinstance(each, acp.AuthMethodAgent)]
    lines = [error.message, "Log the agent in on its machine, and answer to try again."]
    if methods:
        lines.append("Or answer with one of these methods.")
        lines += [f"- {each.id}: {each.description or each.name}" for each in methods]
    data = {"authMethods": [each.to_json() for each in methods]}
    return Part(text="\n".join(lines)), Part(data=data)


def _reason(error: Exception) -> str:
    reason: str = getattr(error, "message", None) or str(error)
    if isinstance(error, RPCError) and error.data is not None:
        return f"{reason}: {json_text(error.data):.2000}"  # The SDKs put the cause only there.
    return reason

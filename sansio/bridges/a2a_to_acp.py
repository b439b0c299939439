"""An A2A agent as an ACP agent: a session is a context, and a turn lasts until a task settles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs

from .. import a2a, acp
from ..a2a import Part, TaskState
from ..acp._content import quoted
from ..jsonrpc import ErrorCode, RPCError
from ._content import SECRET_INPUT, block_of, last_segment, part_of

__all__ = ["SessionTranslator"]

_GONE = (a2a.TaskNotFoundError, a2a.UnsupportedOperationError, a2a.InvalidParamsError)
_Updates = Iterator[acp.SessionUpdate]


class SessionTranslator:
    """Translates between one ACP session and one context of an A2A agent, with no I/O.

    For each turn, call `begin`, then `receive` with each event of the task's stream, and last
    `finish` or `fail`. The answer and any question become the agent's message, and working messages
    become thoughts.

    `waiting_task_id` names the task that has asked for input, which the next prompt answers. Set it
    to "" if you cancel that task. `meta` is for the turn's response, and says when the next prompt
    may be a secret.
    """

    CAPABILITIES = acp.AgentCapabilities(
        prompt_capabilities=acp.PromptCapabilities(image=True, audio=True, embedded_context=True)
    )

    def __init__(self) -> None:
        self.context_id = ""
        self.waiting_task_id = ""
        self._messages = 0
        self._artifacts: dict[str, list[Part]] = {}
        self._reset()

    def begin(self, request: acp.PromptRequest) -> a2a.Message:
        """Take a prompt, and return the A2A message to send for it.

        This raises the `RPCError` to answer the prompt with if one of its blocks has broken base64.
        """
        try:
            parts = [_part(block) for block in request.prompt] or [Part(text="")]
        except ValueError as error:
            raise RPCError(ErrorCode.INVALID_PARAMS, str(error)) from None
        if not self.waiting_task_id:
            self._artifacts = {}
        self._reset()
        return a2a.Message(
            role=a2a.Role.USER,
            parts=parts,
            context_id=self.context_id,
            task_id=self.waiting_task_id,
        )

    def receive(self, event: a2a.Event) -> list[acp.SessionUpdate]:
        """Take the next event of the task's stream, and return the updates to send to the editor.

        The stream must give each piece of content once, as the library's A2A client does.
        """
        self.context_id = event.context_id or self.context_id
        if isinstance(event, a2a.Task | a2a.StatusUpdate):
            return list(self._status_event(event))
        return [u for each in self._split(event) for u in self._updates(self._reader.receive(each))]

    def finish(self) -> acp.StopReason:
        """Return the turn's stop reason, once the task's stream has ended.

        If the task failed, this raises an `RPCError` with the agent's reason, which answers the
        prompt.
        """
        state = self._status.state
        if state is TaskState.FAILED:
            reason = self._status.text or "the task failed, and the agent gave no reason"
            raise RPCError(ErrorCode.INTERNAL_ERROR, reason)
        if state is TaskState.REJECTED:
            return "refusal"
        return "cancelled" if state is TaskState.CANCELED else "end_turn"

    def fail(self, error: Exception) -> RPCError:
        """Return the `RPCError` that answers the prompt, if the task's stream raised `error`.

        If the task that waited for input is gone, the next prompt starts a new one.
        """
        if isinstance(error, _GONE) and self.waiting_task_id:
            self.waiting_task_id = ""
            reason = f"{error.message.rstrip('.')}. The next prompt starts a new task."
            return RPCError(ErrorCode.INTERNAL_ERROR, reason)
        # Not -32000 for a 401: an editor would offer a login, and drop the text that says more.
        unfit = isinstance(error, a2a.ContentTypeNotSupportedError)
        return RPCError(ErrorCode.INVALID_PARAMS if unfit else ErrorCode.INTERNAL_ERROR, str(error))

    def _reset(self) -> None:
        self._status = a2a.TaskStatus()
        self.meta: dict[str, Any] | None = None
        self._last = ""  # The last character of the agent's message.
        self._thinking = False  # Whether a line of thought is open.
        shown = [a2a.Artifact(artifact_id=k, parts=parts) for k, parts in self._artifacts.items()]
        self._reader = a2a.AnswerReader(
            a2a.Task(id="", status=self._status, artifacts=tuple(shown))
        )

    def _split(self, event: a2a.Message | a2a.ArtifactUpdate) -> Iterator[a2a.Event]:
        """Give new parts one by one, since the reader puts an event's text ahead of its files."""
        if isinstance(event, a2a.Message) or (
            event.artifact.artifact_id in self._artifacts and not event.append
        ):
            yield event
            return
        for part in event.artifact.parts:
            yield attrs.evolve(
                event, artifact=attrs.evolve(event.artifact, parts=part), append=True
            )

    def _status_event(self, event: a2a.Task | a2a.StatusUpdate) -> _Updates:
        task_id = event.id if isinstance(event, a2a.Task) else event.task_id
        self.waiting_task_id = task_id if event.state.interrupted else ""
        self._status, state, message = event.status, event.state, event.status.message
        is_marked = (event.metadata or {}).get("sansio") == SECRET_INPUT["sansio"]
        self.meta = SECRET_INPUT if is_marked or state is TaskState.AUTH_REQUIRED else None
        parts = message.parts if message else ()
        if not state.settled and any("acp" in (part.metadata or {}) for part in parts):
            # An ACP agent's thought or tool call, by way of the other bridge, is never its answer.
            yield from (acp.AgentThoughtChunk(block_of(part)) for part in parts)
            return
        pieces = self._reader.receive(event) + (self._reader.finish() if state.settled else [])
        if state is TaskState.FAILED:  # The reason goes in the error.
            pieces = [each for each in pieces if each.kind != "message"]
        elif state.interrupted and event.status.text:
            # Data beside a question's text is the same question, for programs.
            pieces = [each for each in pieces if (each.kind, each.part.kind) != ("message", "data")]
        elif state.interrupted and not parts:
            needs = "input" if state is TaskState.INPUT_REQUIRED else "authentication"
            question = Part(text=f"The agent needs {needs} to go on.")
            pieces.append(a2a.AnswerPiece("message", question))
        yield from self._updates(pieces)

    def _updates(self, pieces: list[a2a.AnswerPiece]) -> _Updates:
        for piece in pieces:
            block = block_of(piece.part)
            if piece.kind == "progress":
                yield acp.AgentThoughtChunk(self._thought(piece, block))
                continue
            if piece.artifact:
                shown = self._artifacts.setdefault(piece.artifact.artifact_id, [])
                shown[0 if piece.replaces else len(shown) :] = [piece.part]
            self._messages += piece.starts
            if piece.part.text and piece.starts and self._last:
                # Editors join chunks, whatever their ids. What is no new artifact is a paragraph.
                breaks = 1 if piece.artifact and not piece.replaces else 2
                breaks -= (self._last + piece.part.text[0]).count("\n")
                block = acp.TextContent("\n" * breaks + piece.part.text)
            self._last = getattr(block, "text", " ")[-1:] or self._last
            # In the form of a UUID, which some clients insist on.
            yield acp.AgentMessageChunk(block, f"00000000-0000-4000-8000-{self._messages:012x}")

    def _thought(self, piece: a2a.AnswerPiece, block: acp.ContentBlock) -> acp.ContentBlock:
        if not piece.part.text:
            return block
        apart, self._thinking = piece.starts and self._thinking, not piece.part.text.endswith("\n")
        return acp.TextContent("\n" * apart + piece.part.text)


def _part(block: acp.ContentBlock) -> Part:
    if isinstance(resource := getattr(block, "resource", None), acp.TextResourceContents):
        # As text, since an agent that takes nothing else would pass over a file in silence.
        return Part(text=quoted(resource), filename=last_segment(resource.uri))
    return part_of(block)

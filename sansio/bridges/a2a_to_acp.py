"""An A2A agent as an ACP agent: a session is a context, and a turn lasts until a task settles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .. import a2a, acp
from ..a2a import Part, TaskState
from ..jsonrpc import ErrorCode, RPCError
from ._content import block_of, last_segment, part_of, quoted

__all__ = ["SessionTranslator"]

_GONE = (a2a.TaskNotFoundError, a2a.UnsupportedOperationError, a2a.InvalidParamsError)
_Updates = Iterator[acp.SessionUpdate]


class SessionTranslator:
    """One session. A turn is `begin`, `receive` for each event of the stream, and `finish`.

    Artifacts are the agent's message, and so is a question. Other status messages are thoughts,
    unless the agent says nothing else. `waiting_task_id` names the task that has asked for input,
    which the next prompt answers; set it to "" once that task is cancelled.
    """

    CAPABILITIES = acp.AgentCapabilities(
        prompt_capabilities=acp.PromptCapabilities(image=True, audio=True, embedded_context=True)
    )

    def __init__(self) -> None:
        self.context_id = ""
        self.waiting_task_id = ""
        self._messages = 0
        self._artifacts: dict[str, list[Part]] = {}
        self._asides: list[Part]
        self._reset()

    def begin(self, request: acp.PromptRequest) -> a2a.Message:
        """Return the message to send, or raise the `RPCError` that refuses the prompt."""
        try:
            parts = [_part(block) for block in request.prompt] or [Part(text="")]
        except ValueError as error:
            raise RPCError(ErrorCode.INVALID_PARAMS, str(error)) from None
        self._reset()
        if not self.waiting_task_id:
            self._artifacts = {}
        return a2a.Message(
            role=a2a.Role.USER,
            parts=parts,
            context_id=self.context_id,
            task_id=self.waiting_task_id,
        )

    def receive(self, event: a2a.Event) -> list[acp.SessionUpdate]:
        """Take an event of a client's stream, which gives each piece of content once."""
        self.context_id = event.context_id or self.context_id
        if isinstance(event, a2a.ArtifactUpdate):
            return list(self._artifact(event.artifact, event.append))
        if isinstance(event, a2a.Message):
            return list(self._say(event.parts, None))
        updates: list[acp.SessionUpdate] = []
        if isinstance(event, a2a.Task):
            for artifact in event.artifacts:
                updates += self._artifact(artifact, False)
            if event.history and event.history[-1].role is a2a.Role.AGENT:
                self._asides = list(event.history[-1].parts)
        task_id = event.id if isinstance(event, a2a.Task) else event.task_id
        self.waiting_task_id = task_id if event.state.interrupted else ""
        self._status = event.status
        return [*updates, *self._status_message(event.status)]

    def finish(self) -> acp.StopReason:
        """Return the stop reason of a stream that has ended. A failed task raises `RPCError`."""
        state = self._status.state
        if state is TaskState.FAILED:
            reason = self._status.text or "the task failed, and the agent gave no reason"
            raise RPCError(ErrorCode.INTERNAL_ERROR, reason)
        if state is TaskState.REJECTED:
            return "refusal"
        return "cancelled" if state is TaskState.CANCELED else "end_turn"

    def fail(self, error: Exception) -> RPCError:
        """Return the answer to a turn whose stream raised `error`."""
        if isinstance(error, _GONE) and self.waiting_task_id:
            self.waiting_task_id = ""
            reason = f"{error.message.rstrip('.')}. The next prompt starts a new task."
            return RPCError(ErrorCode.INTERNAL_ERROR, reason)
        # Not -32000 for a 401: an editor would offer a login, and drop the text that says more.
        unfit = isinstance(error, a2a.ContentTypeNotSupportedError)
        return RPCError(ErrorCode.INVALID_PARAMS if unfit else ErrorCode.INTERNAL_ERROR, str(error))

    def _reset(self) -> None:
        self._status = a2a.TaskStatus()
        self._said = False
        self._source: str | None = None  # The artifact that the current message is.
        self._asides = []

    def _artifact(self, artifact: a2a.Artifact, append: bool) -> _Updates:
        key, parts = artifact.artifact_id, artifact.parts
        if append or key not in self._artifacts:
            self._artifacts.setdefault(key, []).extend(parts)
            yield from self._say(parts, key)
            return
        # ACP cannot take text back, so only a replacement that goes on from it fits the message.
        old, self._artifacts[key] = self._artifacts[key], list(parts)
        before = "".join([part.text or "" for part in old])
        if artifact.text.startswith(before):
            rest = [Part(text=artifact.text[len(before) :])]
            yield from self._say(rest + [p for p in parts if p.text is None and p not in old], key)
        else:
            yield from self._say(parts, None)

    def _status_message(self, status: a2a.TaskStatus) -> _Updates:
        state, message = status.state, status.message
        parts = message.parts if message and message.role is not a2a.Role.USER else ()
        if state.interrupted:
            # Data beside a question's text is the same question, for programs.
            parts = tuple(part for part in parts if part.kind != "data" or not status.text)
            needs = "input" if state is TaskState.INPUT_REQUIRED else "authentication"
            yield from self._say(parts or [Part(text=f"The agent needs {needs} to go on.")], None)
        elif state is TaskState.REJECTED:
            yield from self._say(parts, None)
        elif state is TaskState.COMPLETED and not self._said:
            yield from self._say(parts or self._asides, None)
        elif state is not TaskState.FAILED:
            self._asides += [part for part in parts if "acp" not in (part.metadata or {})]
            yield from (acp.AgentThoughtChunk(block_of(part)) for part in parts)

    def _say(self, parts: Sequence[Part], source: str | None) -> _Updates:
        """Each artifact is a message. What is from no artifact starts a paragraph too."""
        if not (blocks := [block_of(part) for part in parts if part.text != ""]):
            return
        if self._said and source is None and isinstance(blocks[0], acp.TextContent):
            blocks[0] = acp.TextContent("\n\n" + blocks[0].text)
        if source is None or source != self._source:
            self._messages += 1
        self._said, self._source = True, source
        # In the form of a UUID, which some clients insist on.
        message_id = f"00000000-0000-4000-8000-{self._messages:012x}"
        yield from (acp.AgentMessageChunk(block, message_id) for block in blocks)


def _part(block: acp.ContentBlock) -> Part:
    if isinstance(resource := getattr(block, "resource", None), acp.TextResourceContents):
        # As text, since an agent that takes nothing else would pass over a file in silence.
        return Part(text=quoted(resource), filename=last_segment(resource.uri))
    return part_of(block)

"""The client's side of ECA, above JSON-RPC: the handshake, turns, approvals and stopping.

A turn ends once its prompt has been answered and its chat has said "finished", in either order.
An answer whose status is "login", "idle" or "error" ends it alone: nothing more need follow.

Content names a chat, not a prompt. So a prompt to a running chat stops that turn and is sent
when it has ended: the old turn's "finished" could not be told from the new one's.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeAlias

import attrs

from .._errors import LocalProtocolError
from ..jsonrpc import ErrorCode, Model, Notification, RPCError
from ._content import ProgressContent, TextContent, ToolCallRun
from ._requests import (
    Initialize,
    Prompt,
    PromptResult,
    PromptStop,
    SelectedAgentChanged,
    SelectedModelChanged,
    ToolCallApprove,
    ToolCallReject,
)
from ._state import State
from ._transcript import Entry, ToolCall
from ._updates import ChatDeleted, ContentReceived, Update

Callback: TypeAlias = Callable[[Any, Exception | None], object]
_MAX_STRAYS = 1024


@attrs.frozen(kw_only=True)
class TurnResult:
    """`status` is "finished", "cancelled", or "login" when the next prompt answers a login step."""

    chat_id: str
    status: str
    model: str | None = None


@attrs.frozen
class UpdateReceived:
    """`update` is in the state already, where it added or changed `entry`.

    `turn` is the number of the turn that it belongs to, as a subagent's content does too.
    """

    update: Update
    turn: int | None = None
    entry: Entry | None = None


@attrs.frozen
class TurnEnded:
    turn: int
    result: TurnResult


@attrs.frozen
class TurnFailed:
    """`error` is an `RPCError`, `ConnectionClosed` or `RemoteProtocolError`."""

    turn: int
    error: Exception


SessionEvent: TypeAlias = UpdateReceived | TurnEnded | TurnFailed


class Link(Protocol):
    """The JSON-RPC connection below a session. Callbacks run in wire order."""

    def start_call(self, request: Any, params: Any, callback: Callback) -> int: ...
    def post(self, notification: Notification | str, params: Any = None) -> None: ...
    def emit(self, event: SessionEvent) -> None: ...


@attrs.define(eq=False)
class _Turn:
    number: int
    chat_id: str
    prompt: Prompt
    answer: PromptResult | None = None
    finished: bool = False
    stopping: bool = False
    system_text: str = ""
    successor: _Turn | None = None


class Session:
    """Pass each notification to `receive`, and call `close` when the connection has ended."""

    def __init__(self, link: Link, state: State) -> None:
        self._link = link
        self._state = state
        self._last_turn = 0
        self._turns: dict[str, _Turn] = {}
        # Content that no turn claims, in case an answer names another chat than was asked for.
        self._strays: deque[UpdateReceived] = deque(maxlen=_MAX_STRAYS)
        state.servers = {}  # Those of an earlier process.

    def call(self, request: Any, params: Any, callback: Callback) -> int:
        """Send a request. An `error` inside its result fails it too."""

        def checked(result: Any, error: Exception | None) -> None:
            members = result.extra if isinstance(result, Model) else result
            if isinstance(members, dict) and isinstance(members.get("error"), dict):
                result, error = None, RPCError.from_json(members["error"])
            callback(result, error)

        return self._link.start_call(request, params, checked)

    def initialize(self, request: Initialize, callback: Callback) -> int:
        def answered(result: Any, error: Exception | None) -> None:
            if not error:
                state = self._state
                state.welcome_message = result.chat_welcome_message or state.welcome_message
                self._link.post("initialized", {})
            callback(result, error)

        return self.call(request, None, answered)

    def shutdown(self, callback: Callback) -> int:
        def answered(result: Any, error: Exception | None) -> None:
            if error is None or isinstance(error, RPCError):
                self._link.post("exit")
            callback(result, error)

        for turn in list(self._turns.values()):
            self._stop_chat(turn)
        return self.call("shutdown", None, answered)

    def prompt(self, prompt: Prompt) -> int:
        """Start a turn, and return its number."""
        if not isinstance(prompt.message, str) or not prompt.chat_id:
            raise LocalProtocolError(
                "a prompt needs its message as a str, and a chat_id, such as a new UUID"
            )
        if isinstance(prompt.contexts, str) or not all(
            isinstance(context, Model | dict) for context in prompt.contexts
        ):
            raise LocalProtocolError("contexts is a list of values such as FileContext(path)")
        self._last_turn += 1
        turn = _Turn(self._last_turn, prompt.chat_id, prompt)
        if current := self._turns.get(turn.chat_id):
            self._stop_chat(current)
            current.successor = turn
        else:
            self._send(turn)
        return turn.number

    def cancel(self, number: int) -> None:
        """Ask for a turn to end. It still ends by an event. Nothing happens if it is over."""
        for turn in list(self._turns.values()):
            if turn.number == number:
                self._stop(turn)
            elif turn.successor and turn.successor.number == number:
                self._drop_successor(turn)

    def cancel_chat(self, chat_id: str) -> None:
        """Stop whatever a chat does, even if it is a hook's follow-up and so no turn of ours."""
        if turn := self._turns.get(chat_id):
            self._stop_chat(turn)
        else:
            self._link.post(PromptStop(chat_id))

    def decide(self, call: ToolCall | ContentReceived, *, allow: bool, always: bool) -> bool:
        """Approve or reject a call. False, with nothing sent, if it is not waiting."""
        if isinstance(call, ContentReceived) and isinstance(call.content, ToolCallRun):
            call_id = call.content.id
        elif isinstance(call, ToolCall):
            call_id = call.id
        else:
            raise LocalProtocolError(
                f"expected a ToolCall, or the update that announced one, not {call!r:.80}"
            )
        chat = self._state.chats.get(call.chat_id)
        entry = chat.tool_call(call_id) if chat else None
        if not chat or not entry or entry.status != "waiting":
            return False
        if call is not entry and getattr(call, "content", None) is not entry._question:
            return False  # A later call has its id, and the user has not seen that one.
        if allow:
            self._link.post(ToolCallApprove(chat.id, call_id, "session" if always else None))
        else:
            self._link.post(ToolCallReject(chat.id, call_id))
        chat._set_status(entry, "approved" if allow else "rejected")
        return True

    def select(
        self, chat_id: str | None, model: str | None, agent: str | None, variant: str | None
    ) -> None:
        if variant is not None and model is None:
            raise LocalProtocolError("a variant belongs to a model; name the model too")
        if model is not None:
            self._link.post(SelectedModelChanged(model=model, variant=variant, chat_id=chat_id))
            self._state._select(chat_id, model=model, variant=variant)
        if agent is not None:
            self._link.post(SelectedAgentChanged(agent=agent, chat_id=chat_id))
            self._state._select(chat_id, agent=agent)

    def receive(self, update: Update) -> None:
        entry = self._state.apply(update)
        turn = self._turn_of(getattr(update, "chat_id", None))
        if not isinstance(update, ContentReceived):
            self._link.emit(UpdateReceived(update))
            if turn and isinstance(update, ChatDeleted) and update.chat_id == turn.chat_id:
                turn.finished = turn.stopping = True
        elif turn:
            self._deliver(turn, update, entry)
        else:
            self._link.emit(event := UpdateReceived(update, None, entry))
            if any(turn.answer is None for turn in self._turns.values()):
                self._strays.append(event)
        if turn:
            self._settle(turn)

    def close(self, error: Callable[[], Exception]) -> None:
        """Fail the turns, each with its own `error()`. Transcripts stay."""
        turns, self._turns = self._turns, {}
        for chat in self._state.chats.values():
            chat._finish()
        for first in turns.values():
            for turn in filter(None, (first, first.successor)):
                self._link.emit(TurnFailed(turn.number, error()))

    def _turn_of(self, chat_id: str | None) -> _Turn | None:
        if chat_id in self._turns:
            return self._turns[chat_id]
        return next(filter(None, map(self._turns.get, self._state._lineage(chat_id))), None)

    def _deliver(self, turn: _Turn, update: ContentReceived, entry: Entry | None) -> None:
        if turn.stopping and update.needs_approval and isinstance(entry, ToolCall):
            self.decide(entry, allow=False, always=False)  # It crossed the stop on the wire.
        content = update.content
        if update.chat_id == turn.chat_id:
            if type(content) is ProgressContent and content.state == "finished":
                turn.finished = True
            elif update.role == "system" and type(content) is TextContent:
                turn.system_text = (turn.system_text + content.text)[-2000:]
        self._link.emit(UpdateReceived(update, turn.number, entry))

    def _send(self, turn: _Turn) -> None:
        chat, prompt = self._state._chat(turn.chat_id), turn.prompt
        chosen = chat.selection
        same_model = prompt.model in (None, chosen.model)
        prompt = attrs.evolve(
            prompt,
            model=prompt.model or chosen.model,
            agent=prompt.agent or chosen.agent,
            variant=prompt.variant or (chosen.variant if same_model else None),
        )
        self.call(prompt, None, partial(self._answered, turn))
        self._turns[turn.chat_id] = turn
        chat.running = True

    def _answered(self, turn: _Turn, answer: Any, error: Exception | None) -> None:
        if self._turns.get(turn.chat_id) is not turn:
            return
        if error is None and answer.status == "error":
            reason = turn.system_text.strip() or "the server refused the prompt, with no reason"
            error = RPCError(ErrorCode.UNKNOWN, reason, answer.to_json())
        if error:
            self._end(turn, TurnFailed(turn.number, error))
            return
        turn.answer = answer
        if answer.chat_id and answer.chat_id not in self._turns:
            self._move(turn, answer.chat_id)
        if all(other.answer for other in self._turns.values()):
            self._strays.clear()
        self._settle(turn)
        if turn.stopping and self._turns.get(turn.chat_id) is turn:
            # The server ignores a stop for a chat that it has not yet marked as running.
            self._link.post(PromptStop(turn.chat_id))

    def _move(self, turn: _Turn, chat_id: str) -> None:
        self._state._chat(turn.chat_id)._finish()
        del self._turns[turn.chat_id]
        turn.chat_id, self._turns[chat_id] = chat_id, turn
        for event in self._strays:
            if isinstance(event.update, ContentReceived) and (
                self._turn_of(event.update.chat_id) is turn
            ):
                self._deliver(turn, event.update, event.entry)

    def _settle(self, turn: _Turn) -> None:
        answer = turn.answer
        if answer and (turn.finished or answer.status in ("login", "idle")):
            status = "login" if answer.status == "login" else "finished"
            status = "cancelled" if turn.stopping else status
            result = TurnResult(chat_id=turn.chat_id, status=status, model=answer.model)
            self._end(turn, TurnEnded(turn.number, result))

    def _end(self, turn: _Turn, event: TurnEnded | TurnFailed) -> None:
        del self._turns[turn.chat_id]
        if turn.stopping or not turn.finished:
            for chat in self._state._family(turn.chat_id):
                chat._finish()
        self._link.emit(event)
        if successor := turn.successor:
            successor.chat_id = turn.chat_id
            successor.prompt = attrs.evolve(successor.prompt, chat_id=turn.chat_id)
            try:
                self._send(successor)
            except (OSError, LocalProtocolError) as error:
                self._link.emit(TurnFailed(successor.number, error))

    def _stop(self, turn: _Turn) -> None:
        if not (turn.stopping or turn.finished):
            turn.stopping = True
            self._link.post(PromptStop(turn.chat_id))
            for chat in self._state._family(turn.chat_id):
                for call in chat._waiting:
                    if chat.id == turn.chat_id:  # The stop itself rejects these.
                        chat._set_status(call, "rejected")
                    else:
                        self.decide(call, allow=False, always=False)

    def _stop_chat(self, turn: _Turn) -> None:
        self._drop_successor(turn)
        self._stop(turn)

    def _drop_successor(self, turn: _Turn) -> None:
        successor, turn.successor = turn.successor, None
        if successor:
            result = TurnResult(chat_id=turn.chat_id, status="cancelled")
            self._link.emit(TurnEnded(successor.number, result))

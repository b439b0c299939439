"""The client's side of ECA, above JSON-RPC: the handshake, turns, approvals and stopping.

A turn ends once its prompt has been answered and its chat has said "finished", in either order.
An answer whose status is "login", "idle" or "error" ends it alone: nothing more need follow.
A chat that goes idle, or ignores a stop, has a few seconds to say "finished", and is then given up.

Content names a chat, not a prompt. So a prompt to a running chat stops that turn and is sent
when it has ended: the old turn's "finished" could not be told from the new one's.

Prompts are held while the server starts. Until it has its models, they would fail, or run
without tools.
"""

from __future__ import annotations

import typing
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeAlias

import attrs

from .. import eca
from .._errors import LocalProtocolError
from ..jsonrpc import ErrorCode, Model, Notification, RPCError
from ._config import merged
from ._state import State
from ._transcript import Entry, ToolCall
from ._turn import Timer, Turn, TurnResult
from ._updates import (
    ChatDeleted,
    ChatStatusChanged,
    ConfigUpdated,
    ContentReceived,
    ShowMessage,
    TaskProgress,
    Update,
)

Callback: TypeAlias = Callable[[Any, Exception | None], object]
NOTIFICATIONS = (*typing.get_args(Update), ChatStatusChanged, TaskProgress)

_MAX_STRAYS = 1024
_SILENT_START_SECONDS = 3  # For a server to say that it is fetching its models.
_START_SECONDS = 60  # For it to have them.
_IDLE_SECONDS = 2
_STOP_SECONDS = 3
# Files go into the system prompt, which the server would otherwise freeze at a chat's first turn.
_DEFAULT_OPTIONS = {"chat": {"autoSyncSystemPrompt": True}}


@attrs.frozen
class UpdateReceived:
    """The event for a notification from the server, which is in the client's state already.

    Attributes:
        update: The notification.
        turn: The number of the turn that it belongs to, or None. A subagent's content belongs to
            the turn that started the subagent.
        entry: The entry of the transcript that it added or changed, which you should draw again.
    """

    update: Update
    turn: int | None = None
    entry: Entry | None = None


@attrs.frozen
class TurnEnded:
    """The last event of a turn that the server ran or that you cancelled.

    `turn` is the number that `prompt` returned, and `result` says how the turn went.
    """

    turn: int
    result: TurnResult


@attrs.frozen
class TurnFailed:
    """The last event of a turn whose prompt the server refused, or whose connection ended.

    `turn` is the number that `prompt` returned. `error` is an `RPCError`, a `ConnectionClosed` or a
    `RemoteProtocolError`.
    """

    turn: int
    error: Exception


SessionEvent: TypeAlias = UpdateReceived | TurnEnded | TurnFailed


def checked(result: Any, error: Exception | None) -> tuple[Any, Exception | None]:
    """The outcome of a call, which an `error` inside its result fails too."""
    members = result.extra if isinstance(result, Model) else result
    if isinstance(members, dict) and isinstance(members.get("error"), dict):
        return None, RPCError.from_json(members["error"])
    return result, error


class Wire(Protocol):
    """The JSON-RPC connection below a session. Callbacks run in wire order."""

    def start_call(self, request: Any, params: Any, callback: Callback) -> int: ...
    def post(self, notification: Notification | str, params: Any = None) -> None: ...
    def emit(self, event: SessionEvent) -> None: ...
    def start_timer(self, timer: Timer) -> None: ...


class Session:
    """Pass each of `NOTIFICATIONS` to `receive`, and call `close` when the connection has ended.

    Without `timed`, no timer will expire, so a prompt is held only once the server has said why.
    """

    def __init__(self, wire: Wire, state: State, *, timed: bool = True) -> None:
        self.timers: set[Timer] = set()  # Those that have been neither replaced nor stopped.
        self._wire = wire
        self._state = state
        self._timed = timed
        self._last_turn = 0
        self._turns: dict[str, Turn] = {}
        self._starting: set[str] = set()  # What the server is yet to have: "models", "plugins".
        self._start_timer: Timer | None = None
        self._prompted = False
        # Content that no turn claims, in case an answer names another chat than was asked for.
        self._strays: deque[UpdateReceived] = deque(maxlen=_MAX_STRAYS)
        self._has_models = False
        state.servers = {}  # Any that it has belong to an earlier process.

    def call(self, request: Any, params: Any, callback: Callback) -> int:
        return self._wire.start_call(request, params, lambda *outcome: callback(*checked(*outcome)))

    def initialize(self, request: eca.Initialize, callback: Callback) -> int:
        def answered(result: Any, error: Exception | None) -> None:
            if error:
                self._started("models")
            else:
                state = self._state
                state.welcome_message = result.chat_welcome_message or state.welcome_message
                self._wire.post("initialized", {})
                self._await_start(_SILENT_START_SECONDS)
            callback(result, error)

        if self._timed:
            self._starting.add("models")
        options = merged(_DEFAULT_OPTIONS, request.initialization_options or {})
        return self.call(attrs.evolve(request, initialization_options=options), None, answered)

    def shutdown(self, callback: Callback) -> int:
        def answered(result: Any, error: Exception | None) -> None:
            if error is None or isinstance(error, RPCError):
                self._wire.post("exit")
            callback(result, error)

        for turn in list(self._turns.values()):
            self._stop_chat(turn)
        return self.call("shutdown", None, answered)

    def prompt(self, prompt: eca.Prompt) -> int:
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
        turn = Turn(self._last_turn, prompt.chat_id, prompt)
        if current := self._turns.get(turn.chat_id):
            self._stop_chat(current)
        if current := self._turns.get(turn.chat_id):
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
            self._wire.post(eca.PromptStop(chat_id))

    def decide(self, call: ToolCall | ContentReceived, *, allow: bool, always: bool) -> bool:
        """Approve or reject a call. False, with nothing sent, if it is not waiting."""
        if isinstance(call, ContentReceived) and isinstance(call.content, eca.ToolCallRun):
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
            entry._decision = eca.ToolCallApprove(chat.id, call_id, "session" if always else None)
        else:
            entry._decision = eca.ToolCallReject(chat.id, call_id)
        self._wire.post(entry._decision)
        chat._set_status(entry, "approved" if allow else "rejected")
        return True

    def select(
        self, chat_id: str | None, model: str | None, agent: str | None, variant: str | None
    ) -> None:
        if variant is not None and model is None:
            raise LocalProtocolError("a variant belongs to a model; name the model too")
        if not self._starting and (reason := self._unknown(agent)):
            raise LocalProtocolError(reason)
        if model is not None:
            self._wire.post(eca.SelectedModelChanged(model=model, variant=variant, chat_id=chat_id))
            self._state._choose(chat_id, model=model, variant=variant)
        if agent is not None:
            self._wire.post(eca.SelectedAgentChanged(agent=agent, chat_id=chat_id))
            self._state._choose(chat_id, agent=agent)

    def receive(self, update: Update | ChatStatusChanged | TaskProgress) -> None:
        if type(update) is ContentReceived and update.chat_id:
            self._content(update)
        elif isinstance(update, ContentReceived):  # The notice of a broken configuration.
            if isinstance(update.content, eca.TextContent):
                self.receive(ShowMessage(update.content.text.strip(), "error"))
        elif isinstance(update, ChatStatusChanged):
            self._status(update)
        elif isinstance(update, TaskProgress):
            self._progress(update)
        else:
            self._state.apply(update)
            if isinstance(update, ConfigUpdated) and not self._prompted:
                self._state._choose(None, **self._state._chosen)  # Defaults do not undo a choice.
            self._wire.emit(UpdateReceived(update))
            if isinstance(update, ConfigUpdated) and update.chat and update.chat.models:
                self._started("models")
            elif isinstance(update, ChatDeleted) and (turn := self._turns.get(update.chat_id)):
                turn.finished = turn.stopping = True
                self._settle(turn)

    def expire(self, timer: Timer) -> None:
        if timer in self.timers:
            self.timers.remove(timer)
            timer._expire()

    def close(self, error: Callable[[], Exception]) -> None:
        """Fail the turns, each with its own `error()`. Transcripts stay."""
        turns, self._turns = self._turns, {}
        self.timers.clear()
        self._starting.clear()
        for chat in self._state.chats.values():
            chat._finish()
            chat.logging_in = False
        for first in turns.values():
            for turn in filter(None, (first, first.successor)):
                self._wire.emit(TurnFailed(turn.number, error()))

    # The server's start

    def _progress(self, progress: TaskProgress) -> None:
        task = progress.task_id
        if progress.type == "finish":
            self._started(task)
        elif task == "plugins" or (task == "models" and not self._has_models):
            self._starting.add(task)
            self._await_start(_START_SECONDS)

    def _await_start(self, seconds: float) -> None:
        expire = partial(self._started, "models", "plugins")
        self._start_timer = self._reset(self._start_timer, seconds if self._starting else 0, expire)

    def _started(self, *tasks: str) -> None:
        self._has_models |= "models" in tasks
        self._starting.difference_update(tasks)
        if not self._starting:
            self._await_start(0)
        for turn in [turn for turn in self._turns.values() if not turn.sent]:
            self._send_later(turn)

    def _unknown(self, agent: str | None) -> str:
        """Why an agent cannot be used. The server would run it as "code", which may write."""
        agents = self._state.agents
        if agent is None or not agents or agent in agents:
            return ""
        return f"there is no agent {agent!r:.200}; choose from {', '.join(agents)}"

    def _reset(
        self, old: Timer | None, seconds: float, expire: Callable[[], object] = bool
    ) -> Timer | None:
        """Replace a timer by one of `seconds`, or by none for 0."""
        if old:
            self.timers.discard(old)
        if not seconds or not self._timed:
            return None
        self.timers.add(timer := Timer(seconds, expire))
        self._wire.start_timer(timer)
        return timer

    # What comes during a turn

    def _content(self, update: ContentReceived) -> None:
        entry = self._state.apply(update)
        if type(update.content) is eca.ProgressContent:
            # The server drops a decision that comes before it has said that it waits for one.
            chat = self._state._chat(update.chat_id)
            if chat._asked and update.content.text == "Waiting for tool call approval":
                decision, chat._asked = chat._asked._decision, None
                if decision:
                    self._wire.post(decision)
        if turn := self._turn_of(update.chat_id):
            self._deliver(turn, update, entry)
            self._settle(turn)
        else:
            self._wire.emit(event := UpdateReceived(update, None, entry))
            if any(turn.answer is None for turn in self._turns.values()):
                self._strays.append(event)

    def _status(self, update: ChatStatusChanged) -> None:
        chat = self._state._chat(update.chat_id)
        chat.logging_in = update.status == "login"
        turn = self._turns.get(chat.id)
        if not turn or not turn.sent:
            chat.running &= update.status == "running"
        elif update.status == "running":
            turn.wary = turn.went_idle = False
            if not turn.stopping:
                turn.timer = self._reset(turn.timer, 0)
        elif update.status == "idle" and not turn.wary:
            turn.went_idle = True
            if not (turn.finished or turn.stopping):
                turn.timer = self._reset(turn.timer, _IDLE_SECONDS, partial(self._give_up, turn))

    def _turn_of(self, chat_id: str) -> Turn | None:
        turn = self._turns.get(chat_id)
        if turn is None:
            turn = next(filter(None, map(self._turns.get, self._state._lineage(chat_id))), None)
        return turn if turn and turn.sent else None

    def _deliver(self, turn: Turn, update: ContentReceived, entry: Entry | None) -> None:
        if turn.stopping and update.needs_approval and isinstance(entry, ToolCall):
            self.decide(entry, allow=False, always=False)  # It asked before our stop came.
        if update.chat_id == turn.chat_id:
            turn.hear(update.role, update.content)
            if turn.timer and not turn.stopping and update.role == "assistant":
                turn.timer = self._reset(turn.timer, _IDLE_SECONDS, partial(self._give_up, turn))
        self._wire.emit(UpdateReceived(update, turn.number, entry))

    # A turn's life

    def _send(self, turn: Turn) -> None:
        chat = self._state._chat(turn.chat_id)
        prompt = chat._complete(turn.prompt)
        reason = self._unknown(prompt.agent)
        if "models" in self._starting or (reason and self._starting):  # Plugins add agents.
            self._turns[turn.chat_id] = turn
        elif reason:
            raise RPCError(ErrorCode.INVALID_PARAMS, reason)
        else:
            self.call(prompt, None, partial(self._answered, turn))
            chat._remember(prompt.contexts)
            self._turns[turn.chat_id] = turn
            turn.wary, chat._given_up = chat._given_up, False
            turn.sent = self._prompted = True
        chat.running = True

    def _send_later(self, turn: Turn) -> None:
        """Send a prompt whose caller has gone on, and so has to hear of a failure by an event."""
        try:
            self._send(turn)
        except (OSError, LocalProtocolError, RPCError) as error:
            self._turns[turn.chat_id] = turn
            self._end(turn, TurnFailed(turn.number, error))

    def _answered(self, turn: Turn, answer: Any, error: Exception | None) -> None:
        if self._turns.get(turn.chat_id) is not turn:
            return
        if error is None and answer.status == "error":
            reason = turn.system_text.strip() or "the server refused the prompt, with no reason"
            error = RPCError(ErrorCode.UNKNOWN, reason, answer.to_json())
        if error:
            self._end(turn, TurnFailed(turn.number, error))
            return
        turn.answer, turn.wary = answer, False
        if answer.chat_id and answer.chat_id not in self._turns:
            self._move(turn, answer.chat_id)
        if answer.status in ("login", "idle"):  # The step that succeeds is answered "login" too.
            chat = self._state._chat(turn.chat_id)
            chat.logging_in = answer.status == "login" and not turn.went_idle
        if all(other.answer for other in self._turns.values()):
            self._strays.clear()
        self._settle(turn)
        if turn.stopping and self._turns.get(turn.chat_id) is turn:
            # The server ignores a stop for a chat that it has not yet marked as running.
            self._wire.post(eca.PromptStop(turn.chat_id))

    def _move(self, turn: Turn, chat_id: str) -> None:
        self._state._chat(turn.chat_id)._finish()
        self._state._chat(chat_id)._remember(turn.prompt.contexts)
        del self._turns[turn.chat_id]
        turn.chat_id, self._turns[chat_id] = chat_id, turn
        for event in self._strays:
            if isinstance(event.update, ContentReceived) and (
                self._turn_of(event.update.chat_id) is turn
            ):
                self._deliver(turn, event.update, event.entry)

    def _settle(self, turn: Turn) -> None:
        if turn.answer and (turn.finished or turn.answer.status in ("login", "idle")):
            self._conclude(turn)

    def _give_up(self, turn: Turn) -> None:
        turn.cut_short = not turn.finished
        self._state._chat(turn.chat_id)._given_up = turn.cut_short
        self._conclude(turn)

    def _conclude(self, turn: Turn) -> None:
        chat = self._state.chats.get(turn.chat_id)
        result = turn.result(logging_in=bool(chat and chat.logging_in))
        self._end(turn, TurnEnded(turn.number, result))

    def _end(self, turn: Turn, event: TurnEnded | TurnFailed) -> None:
        del self._turns[turn.chat_id]
        turn.timer = self._reset(turn.timer, 0)
        if turn.stopping or not turn.finished:
            for chat in self._state._family(turn.chat_id):
                chat._finish()
        self._wire.emit(event)
        if successor := turn.successor:
            successor.chat_id = turn.chat_id
            successor.prompt = attrs.evolve(successor.prompt, chat_id=turn.chat_id)
            self._send_later(successor)

    def _stop(self, turn: Turn) -> None:
        if turn.stopping:
            return
        turn.stopping = not turn.finished
        if not turn.sent:
            self._conclude(turn)
            return
        turn.timer = self._reset(turn.timer, _STOP_SECONDS, partial(self._give_up, turn))
        if turn.stopping:
            self._wire.post(eca.PromptStop(turn.chat_id))
            for chat in self._state._family(turn.chat_id):
                for call in chat._waiting:
                    if chat.id == turn.chat_id:  # The stop itself rejects these.
                        chat._set_status(call, "rejected")
                    else:
                        self.decide(call, allow=False, always=False)

    def _stop_chat(self, turn: Turn) -> None:
        self._drop_successor(turn)
        self._stop(turn)

    def _drop_successor(self, turn: Turn) -> None:
        successor, turn.successor = turn.successor, None
        if successor:
            result = TurnResult(chat_id=turn.chat_id, status="cancelled")
            self._wire.emit(TurnEnded(successor.number, result))

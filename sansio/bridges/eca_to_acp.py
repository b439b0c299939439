"""An ECA server as an ACP agent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from .. import acp, eca
from .._errors import ConnectionClosed, RemoteProtocolError
from ..jsonrpc import CallFailed, CallSucceeded, RPCError
from . import _eca_prompt
from ._eca_updates import Updates, commands
from ._program import Actions, Choices, ProgramAdapter, Then, failure

__all__ = ["ECAAdapter"]

_BUILT_IN_AGENTS = ("code", "plan")
_LISTING_SECONDS = 10  # How long a new session waits for the models that a client may choose from.


class ECAAdapter(ProgramAdapter):
    """Makes an ACP session of one ECA chat, on a server of its own.

    The server's workspace is the session's directories. Its agents are the session's modes, and
    its models and variants are config options. If it dies, the turn fails, and the next prompt
    starts another server with the same chat and settings.

    Give a `Bridge` a function that makes one of these, with `CAPABILITIES` and `METHODS`.

    Args:
        session: The session, which the bridge passes.
        argv: The server's command line, such as `["eca", "server"]`.
        cwd: The server's working directory. The default is the session's.
        process_id: The id of a process, such as your own, at whose end the server exits.
        on_message: Gets each line that belongs in a log, such as the server's `$/showMessage`.
    """

    _LABELS: ClassVar = {"mode": "Agent"}
    _server: eca.ClientConnection

    def __init__(
        self,
        session: acp.AgentSession,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        process_id: int | None = None,
        on_message: Callable[[str], object] = bool,
    ) -> None:
        super().__init__(session, argv)
        self._cwd, self._process_id, self._log = cwd, process_id, on_message
        self._updates = Updates(session)
        # The client has its own transcript, so this one only has to hold the calls under way.
        self._state = eca.State(max_transcript_size=16 * 1024 * 1024)
        self._commands: set[str] = set()
        self._number = 0  # That of the latest turn.

    # The server's life

    def _open(self, request: acp.OpeningRequest) -> Actions:
        self._hello, self.env = _eca_prompt.initialize(
            request, self._servers, self._process_id, self.child_env.get("ECA_CONFIG")
        )
        return self._start()

    def _start(self) -> Actions:
        self._server = eca.ClientConnection(state=self._state, timers=True)
        self._calls[self._server.initialize(self._hello)] = self._initialized
        yield self._spawn(cwd=self._cwd)
        yield from self._flush()

    def _initialized(self, outcome: Any) -> Actions:
        if isinstance(outcome, Exception):
            yield from self._give_up(failure(outcome))
            return
        self._ready = True
        self._calls[self._server.send_request(eca.QueryCommands(chat_id=self._id))] = self._listed
        yield from [acp.Timer(_LISTING_SECONDS)] if self._pending else self._started()

    def _listed(self, outcome: Any) -> Actions:
        if isinstance(outcome, eca.QueryCommandsResult):
            self._commands = {each.name for each in outcome.commands}
            yield commands(outcome)

    def close(self) -> Actions:
        """Send `shutdown` and `exit`. A server that is still starting is ended instead."""
        self._closed = True
        if self._ready:
            self._calls[self._server.shutdown()] = self._shut_down
            yield from self._flush()
        else:
            yield acp.Terminate()

    def _shut_down(self, _: Any) -> Actions:
        yield from self._flush()
        self._ready, self._dying = False, True
        yield acp.EndInput()

    def receive_data(self, data: bytes) -> Actions:
        """Translate the server's output. A server that breaks its framing is ended."""
        try:
            yield from self._take(self._server.receive_data(data))
        except RemoteProtocolError as error:
            self._ready, self._dying = False, True
            yield from self._take(error.completed)
            yield from self._give_up(failure(error))

    def receive_exit(self, cause: ConnectionClosed) -> Actions:
        """Fail the running turn with `cause`. The next prompt starts another server."""
        with suppress(RemoteProtocolError):
            self._server.receive_eof(cause)  # It ends the chat's open calls, and any login.
        return super().receive_exit(cause)

    def receive_timer(self, timer: acp.Timer) -> Actions:
        """Stop waiting for the server: for its list of models, or for the end of a turn."""
        if timer.token:
            yield from self._take(self._server.handle_timer(timer.token))
        elif self._pending:
            yield from self._started()

    def _flush(self) -> Actions:
        if (data := self._server.data_to_send()) and not self._dying:
            yield acp.Write(data)
        for timer in self._server.take_timers():
            yield acp.Timer(timer.seconds, timer)

    def _take(self, events: Sequence[Any]) -> Actions:
        for event in events:
            if isinstance(event, eca.UpdateReceived):
                yield from self._update(event)
            elif isinstance(event, eca.TurnEnded):
                self._id = event.result.chat_id
                yield from self._end_turn(_outcome(event.result))
            elif isinstance(event, eca.TurnFailed):
                yield from self._end_turn(failure(event.error))
            elif isinstance(event, CallSucceeded):
                yield from self._settle(event.id, event.result)
            elif isinstance(event, CallFailed):
                yield from self._settle(event.id, event.error)
            else:
                self._log(f"ignored: {event}")
        if self._pending and self._ready and not self._server.starting:
            yield from self._started()
        yield from self._flush()

    # Turns

    def _send_prompt(self, request: acp.PromptRequest) -> Actions:
        text, chosen = request.text, self._settings
        # In ACP a mention is a block of its own, so none is meant in the text.
        message, more = (text, []) if self._is_for_server(text) else eca.verbatim(text)
        prompt = eca.Prompt(
            message,
            chat_id=self._id,
            contexts=[*_eca_prompt.contexts(request), *more],
            model=chosen.get("model"),
            agent=chosen.get("mode"),
            variant=chosen.get("variant") or None,
        )
        self._updates.begin_turn()
        self._number = self._server.prompt(prompt)
        return self._flush()

    def _is_for_server(self, text: str) -> bool:
        """Whether it is a command or the answer to a login, which only a message can be."""
        if self._state._chat(self._id).logging_in:
            return True
        return text.startswith("/") and text.split(maxsplit=1)[0][1:] in self._commands

    def _interrupt(self) -> Actions:
        self._server.cancel(self._number)
        return self._take(self._server.take_events())

    def _end_turn(self, outcome: str | acp.PromptResponse | RPCError) -> Actions:
        yield from self._updates.end_turn(getattr(outcome, "message", ""))
        yield from super()._end_turn(outcome)

    def _update(self, event: eca.UpdateReceived) -> Actions:
        update = event.update
        if isinstance(update, eca.ShowMessage):
            self._log(f"{update.type}: {update.message}")
        elif isinstance(update, eca.ConfigUpdated):
            if update.chat and update.chat_id == self._id:  # As after the command /model.
                chosen = {"model": update.chat.select_model, "mode": update.chat.select_agent}
                self._settings |= {name: value for name, value in chosen.items() if value}
            yield from self._show_options()
        elif isinstance(update, eca.ContentReceived):
            unclaimed = self._turn and event.turn is None
            if unclaimed and self._id not in (update.chat_id, update.parent_chat_id):
                return  # If the server then names that chat as the turn's, this comes again.
            yield from self._updates.receive(update, event.entry, stopping=self._cancelled)
            if call := self._updates.to_approve(update, event.entry):
                decided = partial(self._decided, update)
                yield from self._ask_permission(call.tool_call_id, call, "Always allow", decided)

    def _decided(self, call: eca.ContentReceived, choice: str) -> Actions:
        if choice:
            self._server.approve(call, always=choice == "always")
        else:
            self._server.reject(call)
        return self._flush()

    # Agents, models and variants

    def _choices(self) -> Choices:
        """The server names its agents and models at its own pace, so the lists can grow."""
        state, chosen = self._state, self._settings
        theirs = state._chat(self._id).selection
        agents, model = state.agents or _BUILT_IN_AGENTS, chosen.get("model", theirs.model)
        variant = chosen.get("variant", theirs.variant if model == theirs.model else None)
        rows = {
            "mode": (chosen.get("mode") or theirs.agent or agents[0], agents),
            "model": (model, state.models),
            "variant": (variant, state.variants and ("", *state.variants)),
        }
        return {
            name: (current or "", [acp.ConfigChoice(each, each or "default") for each in values])
            for name, (current, values) in rows.items()
            if values
        }

    def _apply(self, name: str, value: str, then: Then) -> Actions:
        if name == "model":
            self._settings.pop("variant", None)
        if self._ready:
            model = self._choices().get("model", [None])[0] or None
            if name == "mode":
                self._server.select(agent=value, chat_id=self._id)
            elif name == "model":
                self._server.select(model=value, chat_id=self._id)
            elif model:
                self._server.select(model=model, variant=value or None, chat_id=self._id)
            yield from self._flush()
        yield from then(None)


def _outcome(result: eca.TurnResult) -> str | acp.PromptResponse | RPCError:
    if result.status == "failed":
        return failure(result.reason)
    if result.status == "login":  # The next prompt may be a key, which a client should hide.
        return acp.PromptResponse("end_turn", meta={"sansio": {"secretInput": True}})
    return "cancelled" if result.status == "cancelled" else "end_turn"

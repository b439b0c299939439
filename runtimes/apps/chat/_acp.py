"""The chat's backend for an ACP agent."""

from __future__ import annotations

import contextlib
import os
import queue
import re
import shlex
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, Protocol

from sansio import acp
from sansio.jsonrpc import RPCError

from ...blocking.acp import Client, Session
from ._acp_display import Display
from ._acp_forms import fill_in
from ._backend import Backend, ChatError, Selector, spelled, tokens
from ._files import existing
from ._recent import RecentSessions
from ._view import Option, View

_MAX_LISTED = 50
_STOPS = {
    "cancelled": "Stopped",
    "max_tokens": "Stopped at the limit of tokens",
    "max_turn_requests": "Stopped at the limit of requests",
    "refusal": "The agent refused",
}


class Agent(Protocol):
    """What the command line has chosen. Each session that it opens gets `settings`."""

    settings: acp.SessionSettings
    launch: Any  # It has a `url` if the agent is remote.

    def client(self, **options: Any) -> Client: ...
    def log_in(self, client: Client) -> None: ...
    def open_session(self, client: Client, session_id: str | None, *, replay: bool) -> Session: ...


class ACPBackend(Backend):
    """It begins in `session_id`, or with `latest` in the last session here, or in a new one."""

    def __init__(
        self,
        view: View,
        agent: Agent,
        recent: RecentSessions,
        run_login: Callable[[acp.AuthMethodTerminal], int],
        *,
        root: str,
        session_id: str | None,
        latest: bool,
        **options: Any,
    ) -> None:
        super().__init__(view, root)
        self._agent, self._recent, self._run_login = agent, recent, run_login
        self._display = Display(view, None if agent.launch.url else root)
        self._id, self._latest = session_id, latest
        self._shown = False  # Whether the screen has the conversation of `_id`.
        self._spoken = False  # Whether there is anything in it to remember.
        self._client: Client
        self._session: Session | None = None
        self._opened = False
        self._hello = acp.InitializeResponse(acp.PROTOCOL_VERSION)
        supported = acp.Supported()
        capabilities = acp.ClientCapabilities(
            auth=acp.AuthCapabilities(terminal=not agent.launch.url),
            session=acp.ClientSessionCapabilities(
                notices=supported, config_options=acp.ConfigOptionCapabilities(boolean=supported)
            ),
        )
        self._make_client = partial(
            agent.client,
            capabilities=capabilities,
            on_permission=self._on_permission,
            on_elicitation=lambda request, context: fill_in(
                view, request, lambda: context.cancelled or self.stopping.is_set()
            ),
            on_terminal_output=self._display.terminal_output,
            **options,
        )

    # The agent's life

    def start(self) -> None:
        self._connect()
        try:
            self._agent.log_in(self._client)
            self._open()
        except acp.AuthenticationRequired as error:
            if not (self.view.interactive and self._hello.auth_methods):
                self._client.close()
                raise ChatError(self._how_to_log_in(error)) from None
            self.view.note(f"{self.name} wants a login: {error.message}", "warning")
            self.opening_line = "/login"
        except BaseException:
            self._client.close()
            raise

    def _connect(self) -> None:
        self._session = None
        self._client, self._opened = self._make_client(), True
        self._hello = self._client.open().agent
        info = self._hello.agent_info
        self.name = (info and (info.title or info.name)) or "agent"

    def close(self) -> None:
        if self._opened:
            self._client.close()

    @property
    def alive(self) -> bool:
        return self._opened and not self._client.closed

    # Sessions

    def _open(self) -> Session:
        """Return the session, which is opened now if a restart or a login has come between."""
        if self._session:
            return self._session
        if self._latest and (sessions := self._sessions()):
            self._id = sessions[0].session_id
        elif self._latest:
            self.view.note("There is no earlier session in this folder.", "warning")
        self._latest = False
        if not self._shown:
            return self._switch(self._id)
        try:
            self._session = self._agent.open_session(self._client, self._id, replay=False)
        except acp.AuthenticationRequired:
            raise
        except (acp.CapabilityError, RPCError):
            if self._spoken:
                news = "The agent has restarted, and does not remember the above."
                self.view.note(news, "warning")
            return self._switch(None)
        self._unread(self._session)  # It is a replay of what is on the screen.
        self.view.note("The agent has restarted, in the same session.", "good")
        return self._session

    def _switch(self, session_id: str | None) -> Session:
        old = self._session
        session = self._agent.open_session(self._client, session_id, replay=True)
        if not self._shown:
            self.view.note(f"Connected to {self.name} over ACP, in session {session.id}")
        self._display.begin_turn()
        self._display.replay(self._unread(session))
        self._session, self._id, self._shown = session, session.id, True
        self._spoken, self.wants_secret = session_id is not None, False
        able = self._hello.agent_capabilities.session_capabilities
        if old and old.id != session.id and able.close:  # Each may keep a large process.
            with contextlib.suppress(RPCError, TimeoutError):
                old.close()
        return session

    def renew(self) -> None:
        self._switch(None)

    def _sessions(self) -> list[acp.SessionInfo]:
        able = self._hello.agent_capabilities
        if not (able.load_session or able.session_capabilities.resume):
            raise ChatError(f"{self.name} cannot continue a session")
        if not able.session_capabilities.list:
            return self._recent.sessions()[:_MAX_LISTED]
        here = [
            each
            for each in self._client.list_sessions(self.root)
            if os.path.realpath(each.cwd) == os.path.realpath(self.root)
        ]
        return sorted(here, key=lambda each: _moment(each.updated_at), reverse=True)[:_MAX_LISTED]

    def _resume(self, session_id: str) -> None:
        if not session_id:
            if not (sessions := [each for each in self._sessions() if each.session_id != self._id]):
                raise ChatError("there is no other session in this folder")
            index = self.view.wait("Choose a session", list(map(_entry, sessions)), current=0)
            if not isinstance(index, int):
                return
            session_id = sessions[index].session_id
        self._switch(session_id)
        self.view.note(f"Continuing the session {session_id}", "good")

    def actions(self) -> dict[str, tuple[str, Callable[[str], object]]]:
        found: dict[str, Any] = {"resume": ("go on with an earlier session", self._resume)}
        if self._hello.auth_methods:
            found["login"] = ("log in to the agent", lambda _: self._log_in() and self._open())
        return found

    # Logins

    def _log_in(self) -> bool:
        methods = self._hello.auth_methods
        options = [Option(m.name, detail=_login_detail(m), alias=m.id) for m in methods]
        index = self.view.wait("Choose how to log in", options, current=0)
        if not isinstance(index, int):
            return False
        method, launch = methods[index], self._agent.launch
        if isinstance(method, acp.AuthMethodTerminal) and not launch.url:
            if status := self.view.hand_over(partial(self._run_login, method)):
                raise ChatError(f"the login ended with status {status}; /login tries again")
            self._client.close()  # It reads its credentials as it starts.
            self._connect()
        else:
            self.view.activity = "Logging in; /log may have an address to open"
            self._client.authenticate(method.id)
        self.view.note("Logged in.", "good")
        return True

    def _how_to_log_in(self, error: acp.AuthenticationRequired) -> str:
        ways = [
            f"for {m.name}, run the agent's command with {shlex.join(m.args)}"
            if isinstance(m, acp.AuthMethodTerminal)
            else f"for {m.name}, start the chat with --auth {m.id}"
            for m in self._hello.auth_methods
        ]
        return "; ".join([error.message, *(ways or ["the agent names no way to log in"])])

    # Turns

    def prompt(self, text: str, contexts: Sequence[Any]) -> bool:
        for may_log_in in (self.view.interactive, False):
            try:
                return self._turn(self._open(), text, contexts)
            except acp.AuthenticationRequired as error:
                self.view.end_turn()
                if not (may_log_in and self._hello.auth_methods):
                    raise ChatError(self._how_to_log_in(error)) from error
                self.view.note(f"{self.name} wants a login: {error.message}", "warning")
                if not self._log_in():
                    break
            except RPCError as error:
                self.poll()
                raise ChatError(f"{error.message}\n{spelled(error.data)[:2000]}") from error
        return False

    def _turn(self, session: Session, text: str, contexts: Sequence[Any]) -> bool:
        self.poll()
        self._display.begin_turn()
        if not self._hello.agent_capabilities.session_capabilities.list:
            self._recent.add(session.id, "" if self.wants_secret or text[0] == " " else text)
        self._spoken = True
        with session.stream([text, *contexts], permissions=True) as turn:
            if self.stopping.is_set():
                self.stop()
            for item in turn:
                if not isinstance(item, acp.RequestPermissionRequest):
                    self._display.show(item)
                elif self.stopping.is_set() or not item.options:
                    turn.answer(item, item.cancel())
                else:
                    self._display.ask(item, partial(turn.answer, item))
        self.poll()
        self.view.end_turn()
        self.wants_secret = turn.result.expects_secret
        if (reason := turn.result.stop_reason) != "end_turn":
            self.view.note(f"■ {_STOPS.get(reason, reason)}", "warning")
        elif session.state.failed:
            self.view.note("■ Failed", "error")
        return not session.state.failed

    def _on_permission(self, request: acp.RequestPermissionRequest, context: Any) -> Any:
        """For work that goes on between turns, which only a person who is there can approve."""
        if not (self.view.can_ask_unprompted and request.options):
            return False
        replies = queue.SimpleQueue[acp.RequestPermissionResponse]()
        self._display.ask(request, replies.put)
        while True:
            with contextlib.suppress(queue.Empty):
                return replies.get(timeout=0.2)
            if context.cancelled:
                self.view.withdraw(request.tool_call.tool_call_id)

    def poll(self) -> None:
        if self.alive and self._session:
            for update in self._unread(self._session):
                self._display.show(update)

    def refresh(self) -> None:
        self._display.refresh()

    def _unread(self, session: Session) -> list[acp.SessionUpdate]:
        try:
            return session.take_updates()
        except acp.Overflow as error:
            self.view.note(str(error), "warning")
            return session.take_updates()

    def stop(self) -> None:
        if self.alive and self._session:
            self._session.cancel()
        self.view.withdraw()

    # What the chat shows around a turn

    def status(self) -> list[str]:
        if not (usage := self._session and self._session.state.usage):
            return []
        fields = [tokens(usage.used, usage.size)]
        if cost := usage.cost:
            amount = f"{cost.amount:.{4 if 0 < cost.amount < 0.01 else 2}f}"
            fields.append(f"${amount}" if cost.currency == "USD" else f"{amount} {cost.currency}")
        return fields

    def selectors(self) -> dict[str, Selector]:
        if not (session := self._session):
            return {}
        found: dict[str, Selector] = {}
        for option in session.state.settings:
            if isinstance(option, acp.SelectConfigOption):
                options = [Option(c.name, (), c.description or "", c.value) for c in option.choices]
                current = option.current_value
            else:
                options = [Option("on", alias="true"), Option("off", alias="false")]
                current = str(option.current_value).lower()
            name = option.id
            if option.category in ("model", "mode") and option.category not in found:
                name = option.category
            selector = Selector(options, current, partial(self._choose, session, name))
            found.setdefault(re.sub(r"[^\w.-]", "-", name), selector)
        return found

    def _choose(self, session: Session, name: str, value: str) -> None:
        settings, before = self._agent.settings, self._agent.settings.choices
        try:
            self._client.call(settings.choose(session.state, name, value))
        except RPCError:
            settings.choices = before
            raise
        # Forget the earlier choices that a new model does not offer.
        for other, chosen in list(settings.choices.items()):
            try:
                settings.choose(session.state, other, chosen)
            except acp.SettingError:
                del settings.choices[other]

    def commands(self) -> dict[str, str]:
        return {
            each.name: (f"<{each.input.hint}> " if each.input else "") + each.description
            for each in (self._session.state.available_commands if self._session else ())
        }

    def context(self, mention: str) -> acp.ResourceLink | None:
        if not (path := existing(self.root, mention)):
            return None
        kind = "inode/directory" if path.is_dir() else None
        return acp.ResourceLink(path.as_uri(), path.name, mime_type=kind)

    def log(self) -> str:
        log: str | None = getattr(self._client.transport, "stderr", None)
        return super().log() if log is None else log


def _login_detail(method: acp.AuthMethod) -> str:
    if isinstance(method, acp.AuthMethodTerminal):
        return f"runs the agent with {shlex.join(method.args) or 'no further arguments'}"
    return method.description or ""


def _moment(text: str | None) -> datetime:
    try:
        return datetime.fromisoformat(text or "").astimezone()
    except (ValueError, OverflowError):
        return datetime.min.replace(tzinfo=UTC)


def _entry(session: acp.SessionInfo) -> Option:
    when = _moment(session.updated_at)
    detail = f"{when:%Y-%m-%d %H:%M}" if when.year > 1 else ""
    return Option((session.title or session.session_id)[:60], (), detail, session.session_id)

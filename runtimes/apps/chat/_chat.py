"""The conversation: prompts, commands and the peer's life, whatever the screen."""

from __future__ import annotations

import contextlib
import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from ...blocking import TrafficLog
from ._backend import Backend, ChatError, Selector
from ._files import MENTION, OPEN_MENTION, mention
from ._view import Question, uncoloured

_COMMANDS = {
    "help": "list the commands and keys",
    "mcp": "show the MCP servers",
    "log": "show the end of the server's log; /log N for N lines",
    "traffic": "show the last messages; /traffic N for N, /traffic full for bodies",
    "artifact": "show the last artifact or tool result; /artifact DIR saves it",
    "thoughts": "show the last turn's reasoning",
    "new": "begin a new conversation",
    "restart": "start the peer again, or reconnect",
    "quit": "leave",
}
_KEYS = [
    ("Enter", "send; during a turn, send after it"),
    ("Alt-Enter", "a new line; so is a \\ before Enter"),
    ("Up, Ctrl-R", "go back in the history, or search it"),
    ("@, /, Tab", "complete a context or a command; //name is sent as /name"),
    ("y, a, n", "allow a call, always allow it, or reject it"),
    ("Esc", "stop the turn, or close a menu"),
    ("Ctrl-C", "stop the turn, or clear the line"),
    ("Ctrl-D", "leave"),
]
_READERS = {"help", "mcp", "log", "traffic", "artifact", "thoughts"}
_COMMAND = re.compile(r"/([\w:.-]+)(?:\s+(.*))?", re.S)
_PASTE = re.compile(r"\[Paste \d+: [\d,]+ \w+\]")
_PATIENCE = 2.0  # Seconds that a peer has to obey a stop, so that a double press kills nothing.


class Secret(str):
    """A line that may be a password or a key. It is sent as it is, and never shown or saved."""


def parse_command(line: str) -> tuple[str, str]:
    """Return a command's name and its argument. The name is empty for a prompt."""
    match = _COMMAND.fullmatch(line.strip())
    name, argument = (match[1], match[2] or "") if match else ("", "")
    return "quit" if name == "exit" else name, argument


class Chat:
    """Call `handle` with one line at a time. A line that `only_reads` may run beside another."""

    def __init__(self, backend: Backend, traffic: TrafficLog) -> None:
        self.backend = backend
        self.view = backend.view
        self.failed = False
        self.held: dict[str, Any] = {}
        """The contexts that go with the next prompt."""
        self.pastes: dict[str, str] = {}
        """Long pasted texts, by the marks that stand for them in a line."""
        self._traffic_log = traffic
        self._life = threading.Lock()
        self._closed = self._aborted = False
        self._stopped_at = 0.0

    def only_reads(self, line: str) -> bool:
        return parse_command(line)[0] in _READERS

    def is_own_command(self, line: str) -> bool:
        """Whether the chat runs this line itself, so that it is no answer to a login."""
        return parse_command(line)[0] in (*_COMMANDS, *self.backend.actions())

    def handle(self, line: str) -> None:
        with self.reporting():
            name, argument = parse_command(line)
            if name in _COMMANDS:
                getattr(self, f"_{name}")(argument)
            elif isinstance(line, Secret) or (
                self.backend.wants_secret and not self.is_own_command(line)
            ):
                self._send_secret(line)
            elif name:
                self._other_command(line, name, argument)
            else:
                self._prompt(line[1:] if line[:1] == "/" and parse_command(line[1:])[0] else line)

    def poll(self) -> None:
        with self.reporting():
            self.backend.poll()

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Show a failure and go on: nothing that a peer does may end the chat."""
        try:
            yield
        except Exception as error:
            if isinstance(error, BrokenPipeError) and self.view.output_closed:
                raise
            if not (self._closed or self._aborted):
                self.failed = True
                self.view.note(uncoloured(str(error)).strip() or type(error).__name__, "error")
                if not self.backend.alive:
                    self.view.note("The next prompt, or /restart, starts it again.")

    @property
    def overdue(self) -> bool:
        """Whether a stop has been ignored for so long that another ends the peer."""
        return self.backend.stopping.is_set() and time.monotonic() > self._stopped_at + _PATIENCE

    def interrupt(self) -> None:
        """Stop the turn, without waiting."""
        if self.overdue:
            self.in_background(self.abort)
        elif not self.backend.stopping.is_set():
            self._stopped_at = time.monotonic()
            self.backend.stopping.set()
            self.in_background(self.backend.stop)

    def abort(self) -> None:
        """End the turn by ending the connection."""
        self._aborted = True
        with self._life:
            self.backend.close()

    def in_background(self, function: Callable[..., object], *args: Any) -> None:
        threading.Thread(target=self.reporting()(function), args=args, daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self.view.withdraw()
        self.abort()

    def status(self) -> list[str]:
        """Return the fields of the status bar, without waiting."""
        backend, selectors = self.backend, self.backend.selectors()
        fields = [backend.name, "" if backend.alive else "disconnected"]
        for each in filter(None, map(selectors.get, ("model", "mode"))):
            label = each.current if each.index is None else each.options[each.index].label
            fields.append(label or "")
        fields += [*backend.status(), *(f"@{name}" for name in [*self.held])]
        return [field for field in fields if field]

    def completions(self, text: str) -> list[tuple[str, int, str]]:
        """Return what may replace the end of `text`, how much of it, and a remark."""
        if match := OPEN_MENTION.search(text):
            found = self.backend.contexts(match[1] or match[2] or "")
            return [(mention(name), len(match[0]), remark) for name, remark in found]
        if not text.startswith("/") or "\n" in text:
            return []
        name, space, start = text[1:].partition(" ")
        if not space:
            commands = self._all_commands().items()
            return [(f"/{n}", len(text), remark) for n, remark in commands if n.startswith(name)]
        selector = self.backend.selectors().get(name)
        options = selector.options if selector else ()
        return [
            (o.label, len(start), o.detail) for o in options if start.lower() in o.label.lower()
        ]

    def _all_commands(self) -> dict[str, str]:
        commands = {name: f"choose the {name}" for name in self.backend.selectors()}
        commands |= {name: help for name, (help, _) in self.backend.actions().items()} | _COMMANDS
        for name, description in self._peer_commands().items():
            commands[f"/{name}" if name in commands else name] = description
        return commands

    def _peer_commands(self) -> dict[str, str]:
        with contextlib.suppress(Exception):  # Ours have to work while the peer does not answer.
            return self.backend.commands()
        return {}

    def _other_command(self, line: str, name: str, argument: str) -> None:
        self._revive()
        if action := self.backend.actions().get(name):
            action[1](argument.strip())
            return
        if selector := self.backend.selectors().get(name):
            self._select(name, selector, argument)
            return
        theirs = self._peer_commands()  # If it has listed none, the peer will judge the line.
        if name not in theirs and name in ("model", "mode"):
            raise ChatError(f"{self.backend.name} offers no choice of {name}")
        if theirs and name not in theirs:
            raise ChatError(f"there is no /{name}; see /help, or send it all the same as //{name}")
        self._prompt(line)

    def unfolded(self, line: str) -> str:
        return _PASTE.sub(lambda mark: self.pastes.get(mark[0], mark[0]), line)

    def _send_secret(self, text: str) -> None:
        if not (self.backend.alive and self.backend.wants_secret):
            raise ChatError("no login waits for an answer, so that line was not sent")
        # To mask "y" or "1" everywhere would blank out much of the log, so a short answer is
        # masked only where it is a whole JSON string.
        is_long = len(text.strip()) >= 6
        self._traffic_log.mask(text.strip() if is_long else json.dumps(text, ensure_ascii=False))
        self._send(text, [])

    def _prompt(self, text: str) -> None:
        self._revive()
        if not MENTION.sub(self._hold, text).strip():
            self.view.note(f"With the next prompt: {', '.join(self.held)}")
            return
        contexts, self.held = self.held, {}
        if contexts:
            self.view.note(f"With {', '.join(contexts)}")
        self._send(self.unfolded(text), list(contexts.values()))  # A paste holds no mentions.

    def _send(self, text: str, contexts: list[Any]) -> None:
        self.view.thoughts = ""
        try:
            if not self.backend.stopping.is_set():
                self.failed |= not self.backend.prompt(text, contexts)
        finally:
            self.view.end_turn()
            if self._aborted and not self._closed:
                self.view.note("■ Stopped, by ending the connection", "warning")

    def _hold(self, match: re.Match[str]) -> str:
        word = match[1] or match[2]
        for name in filter(None, (word, word.rstrip(".,;:!?)"))):
            # "@." at the end of a sentence is no mention of the whole folder.
            if name.strip(".") and (context := self.backend.context(name)) is not None:
                self.held[name] = context
                return ""
        return match[0]

    def _revive(self) -> None:
        if self._aborted or not self.backend.alive:
            self._restart("")

    def _select(self, name: str, selector: Selector, wanted: str) -> None:
        def choose(index: int | None) -> None:
            if index is not None:
                selector.choose(selector.options[index].alias)
                self.view.note(f"The {name} is now {selector.options[index].label}", "good")

        menu = Question(f"Choose the {name}", selector.options, choose, current=selector.index)
        if not wanted:
            self.view.ask(menu)
        elif (index := menu.match(wanted)) is None:
            raise ChatError(f"{wanted!r} does not name one {name}; /{name} lists them")
        else:
            choose(index)

    def _help(self, _: str) -> None:
        commands = [(f"/{name}", remark) for name, remark in self._all_commands().items()]
        self.view.table([("Command", ""), *commands])
        self.view.table([("Key", ""), *_KEYS])

    def _mcp(self, _: str) -> None:
        if not (rows := self.backend.servers()):
            raise ChatError(f"{self.backend.name} does not tell of MCP servers")
        self.view.table([("Server", "Type", "Status", "Tools"), *rows])

    def _artifact(self, folder: str) -> None:
        self.backend.show_artifact(folder)

    def _log(self, argument: str) -> None:
        lines = uncoloured(self.backend.log()).splitlines()[-_count(argument) :]
        self.view.page("\n".join(lines) or "The log is empty.")

    def _traffic(self, argument: str) -> None:
        full = "full" in argument.split()
        records = [each for each in self._traffic_log.records if full or each.level == "info"]
        last = records[-_count(argument.replace("full", "", full)) :]
        self.view.page("\n".join(map(str, last)) or "Nothing has been sent.")

    def _thoughts(self, _: str) -> None:
        self.view.page(self.view.thoughts.strip() or "The last turn showed no reasoning.")

    def _new(self, _: str) -> None:
        self._revive()
        self.backend.renew()
        self.held = {}
        self.view.note("A new conversation begins.", "good")

    def _restart(self, _: str) -> None:
        self.view.activity = "Starting"
        with self._life:
            if self._closed:
                raise ChatError("the chat is closed")
            self._aborted = False
            try:
                self.backend.close()
            except Exception as error:
                self.view.note(str(error), "warning")
            self.backend.start()
        self.view.activity = ""


def _count(argument: str) -> int:
    text = argument.strip() or "40"
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise ChatError(f"expected a number from 1 up, not {text!r}")
    return int(text)

"""The chat on a terminal.

It takes no full screen. What is finished is printed once, into the terminal's own scrollback,
and prompt_toolkit draws the few lines below it. The main thread only draws and reads keys.
"""

from __future__ import annotations

import asyncio
import contextlib
import io
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from prompt_toolkit import ANSI, Application
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions, is_searching
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    VSplit,
    Window,
)
from prompt_toolkit.layout.processors import ConditionalProcessor, PasswordProcessor
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar
from rich.cells import cell_len
from rich.text import Text

from . import _paint as paint
from ._chat import Chat, Secret, parse_command
from ._history import PrivateHistory
from ._transcript import Transcript
from ._view import Question, harmless, one_line
from ._worker import Worker, shown

_SPINNER = "◐◓◑◒"
_MENU_ROWS = 8
_FOLD_LINES, _FOLD_CHARACTERS = 8, 1000
_LONE_KEY_SECONDS = 0.35  # If another key follows sooner, the user is typing a word.
_STYLE = {
    "prompt": "bold ansicyan",
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:default reverse",
    "completion-menu.meta.completion": "bg:default fg:ansibrightblack",
    "completion-menu.meta.completion.current": "bg:default fg:default",
}


class _Completer(Completer):
    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        try:
            found = self._chat.completions(document.text_before_cursor)
        except Exception:  # A peer that is dead or slow offers nothing; a prompt will say why.
            return
        for text, length, remark in found:
            if text == harmless(text):
                yield Completion(text, -length, one_line(text), one_line(remark))


class Asides(io.TextIOBase):
    """Stands in for stderr, whose lines would otherwise land in the middle of the input."""

    def __init__(self, view: Transcript) -> None:
        self._view = view

    def write(self, text: str) -> int:
        if text.strip():
            self._view.aside(text.rstrip("\n"))
        return len(text)


class Terminal:
    def __init__(self, chat: Chat, view: Transcript, history: Path | None) -> None:
        self._chat, self._view = chat, view
        self._live = ANSI("")
        self._live_height = 0
        self._cursor: tuple[Question, int] | None = None
        self._hint = ""
        self._secret = Condition(self._wants_secret)
        self._buffer = Buffer(
            completer=ThreadedCompleter(_Completer(chat)),
            complete_while_typing=Condition(self._completes) & ~self._secret,
            history=PrivateHistory(history) if history else InMemoryHistory(),
            multiline=True,
            on_text_changed=self._watch_for_a_key,
        )
        output = create_output()
        if isinstance(output, Vt100_Output):
            output.enable_cpr = False  # The layout does not need the cursor's row.
        self._app: Application[None] = Application(
            self._layout(),
            style=Style.from_dict(_STYLE),
            key_bindings=self._bindings(),
            output=output,
            erase_when_done=True,
            min_redraw_interval=0.03,
            before_render=self._before_render,
        )
        self._app.ttimeoutlen, self._app.timeoutlen = 0.05, 0.3  # So that Esc answers at once.
        self._worker = Worker(chat, self._app.invalidate)
        view.on_change, view.hand_over = self._app.invalidate, self._suspended

    def run(self) -> None:
        def begin() -> None:
            self._view.attach(threading.get_ident())
            self._app.create_background_task(self._tick())
            if self._chat.backend.opening_line:
                self._worker.submit(self._chat.backend.opening_line)

        try:
            with contextlib.suppress(EOFError):  # The terminal has gone.
                self._app.run(pre_run=begin)
        finally:
            self._view.attach(None)
            self._worker.queue = []

    def _suspended(self, function: Callable[[], Any]) -> Any:
        async def outside() -> Any:
            self._app._redraw()  # What has been said so far goes above the program's output.
            return await run_in_terminal(function, in_executor=True)

        assert self._app.loop
        return asyncio.run_coroutine_threadsafe(outside(), self._app.loop).result()

    def _completes(self) -> bool:
        """Do not start the completer in vain: while it runs, Up does not reach the history."""
        text = self._buffer.text
        return not self._view.questions and ("@" in text or text.startswith("/"))

    def _wants_secret(self) -> bool:
        """A key may be typed ahead, before the peer has asked for it."""
        lines = [self._worker.running, *self._worker.queue]
        ahead = any(parse_command(line)[0] == "login" for line in lines)
        ahead = ahead and "login" not in self._chat.backend.actions()
        return not self._question() and (ahead or self._chat.backend.wants_secret)

    async def _tick(self) -> None:
        """Turn the spinner, and notice what changes unannounced, such as an idle peer's death."""
        status = ""
        while True:
            await asyncio.sleep(0.15)
            if not self._worker.running:  # Only this thread starts a worker.
                self._chat.poll()
            self._chat.backend.refresh()
            before, status = status, self._status().value
            if self._worker.running or self._view.stale or status != before:
                self._app.invalidate()

    def _layout(self) -> Layout:
        search = SearchToolbar()
        hidden = ConditionalProcessor(PasswordProcessor(), self._secret)
        entry = Window(
            BufferControl(self._buffer, [hidden], search_buffer_control=search.control),
            wrap_lines=True,
            dont_extend_height=True,
            height=lambda: Dimension(min=1, max=max(1, self._app.output.get_size().rows // 3)),
        )
        rows: list[AnyContainer] = [
            Window(
                FormattedTextControl(lambda: self._live),
                height=lambda: Dimension(max=self._live_height, preferred=self._live_height),
            ),
            VSplit([Window(FormattedTextControl(">"), width=2, style="class:prompt"), entry]),
            search,
            Window(FormattedTextControl(self._status), height=1),
            VSplit([Window(width=1), CompletionsMenu(_MENU_ROWS, z_index=0), Window()]),
        ]
        return Layout(HSplit(rows), focused_element=entry)

    def _before_render(self, app: Application[None]) -> None:
        size = app.output.get_size()
        self._view.width = width = max(size.columns - 1, 10)
        # These are made first, so that no question is drawn ahead of the diff that it is about.
        controls = self._question_lines(min(_MENU_ROWS, max(size.rows - 4, 1))) or self._activity()
        output, lines = self._view.take()
        if output:
            app.renderer.erase()
            app.output.write_raw(output)
        for line in self._worker.queue[:3]:
            controls.append(paint.styled(f"Queued: {one_line(shown(line))}", "dim"))
        lines += [Text(), *[paint.clipped(line, width) for line in controls]]
        lines += [Text()] * (bool(controls) and size.rows > 12)
        entry = min(self._buffer.document.line_count, size.rows // 3)
        menu = _MENU_ROWS if self._buffer.complete_state else 0
        lines = lines[-max(size.rows - entry - menu - 1, 1) :]
        self._live, self._live_height = ANSI(paint.ansi(lines).removesuffix("\n")), len(lines)

    def _activity(self) -> list[Text]:
        if not self._worker.running:
            return []
        now, view = time.monotonic(), self._view
        label, remark = one_line(view.activity) or "Working", "Esc or Ctrl-C stops"
        if self._chat.backend.stopping.is_set():
            label, remark = "Stopping", "Ctrl-C again ends the connection" * self._chat.overdue
        elif view.thinking_since is not None:
            label, remark = "Thinking", one_line(view.thoughts[-500:].strip().rpartition("\n")[2])
            remark = remark[-max(view.width - 22, 1) :]
        frame = _SPINNER[int(now / 0.15) % len(_SPINNER)]
        details = " · ".join(filter(None, (f" {now - self._worker.since:.0f} s", remark)))
        return [Text.assemble((f"{frame} {label}…", "cyan"), (details, "dim"))]

    def _question(self) -> Question | None:
        return next(iter(self._view.questions), None)

    def _position(self, question: Question) -> int | None:
        """An approval starts with nothing chosen, so that a stray Enter allows nothing."""
        return self._cursor[1] if self._cursor and self._cursor[0] is question else question.current

    def _question_lines(self, room: int) -> list[Text]:
        if (question := self._question()) is None:
            return []
        typed = question.match(self._buffer.text)
        position = self._position(question) if typed is None else typed
        first = max(min((position or 0) - room // 2, len(question.options) - room), 0)
        count = f" ({len(question.options)})" if len(question.options) > room else ""
        lines = paint.plain(one_line(question.title) + count, self._view.width, "bold yellow")
        hint = "a key, or ↑↓ and Enter" if question.tool else "↑↓ or a number, then Enter"
        lines[-1].append(f"  {hint if question.options else 'type, then Enter'}", "dim")
        rows = list(enumerate(zip(question.keys(), question.options, strict=True)))
        for index, (key, option) in rows[first : first + room]:
            mark, style = ("❯", "bold cyan") if index == position else (" ", "")
            label, detail = one_line(option.label), f"  {one_line(option.detail)}"
            lines.append(
                Text.assemble((f"{mark} {key}  ", "cyan"), (label, style), (detail, "dim"))
            )
        return lines

    def _status(self) -> ANSI:
        fields, width = list(map(one_line, self._chat.status())), self._view.width
        hint = self._hint or "/help"
        if cell_len(" · ".join(fields)) + 2 > width:
            del fields[0]
        bar = " " + " · ".join(fields)
        if (room := width - cell_len(bar) - cell_len(hint)) >= 2:
            bar += " " * room + hint
        elif self._hint:
            bar = f" {hint}"
        line = paint.clipped(paint.styled(bar, "reverse"), width)
        line.append(" " * (width + 1 - line.cell_len), "reverse")
        return ANSI(paint.ansi([line]).removesuffix("\n"))

    def _bindings(self) -> KeyBindings:
        keys = KeyBindings()
        typing = ~is_searching
        choosing = Condition(lambda: bool(self._question()) and not self._buffer.text) & typing
        keys.add("enter", filter=typing)(self._enter)
        keys.add("escape", "enter", filter=typing)(lambda _: self._buffer.insert_text("\n"))
        keys.add("c-c", filter=typing)(self._interrupt)
        keys.add("<sigint>")(self._interrupt)
        keys.add("c-d", filter=Condition(lambda: not self._buffer.text) & typing)(self._leave)
        keys.add("c-z")(lambda _: self._app.suspend_to_background())
        keys.add("up", filter=choosing)(lambda _: self._move(-1))
        keys.add("down", filter=choosing)(lambda _: self._move(1))
        keys.add("escape", filter=typing)(self._escape)
        keys.add("<bracketed-paste>", filter=typing)(self._paste)
        keys.add("backspace", filter=Condition(lambda: bool(self._mark())) & typing)(
            lambda _: self._buffer.delete_before_cursor(len(self._mark()))
        )
        keys.add("escape", filter=has_completions)(lambda _: self._buffer.cancel_completion())
        return keys

    def _leave(self, _: object = None) -> None:
        if not self._app.is_done:
            self._app.exit()

    def _move(self, step: int) -> None:
        if (question := self._question()) and question.options:
            self._hint, position = "", self._position(question)
            position = min(step, 0) if position is None else position + step
            self._cursor = question, position % len(question.options)

    def _close_menu(self) -> bool:
        question = self._question()
        if question is None or question.tool or not self._view.settle(question):
            return False
        question.answer(None)
        return True

    def _escape(self, event: KeyPressEvent) -> None:
        working = self._worker.running and not self._chat.backend.stopping.is_set()
        if working or self._question():  # Unlike Ctrl-C, it never ends the connection.
            self._interrupt(event)

    def _paste(self, event: KeyPressEvent) -> None:
        text = event.data.replace("\r\n", "\n").replace("\r", "\n")
        count, pastes = len(text.splitlines()), self._chat.pastes
        long = count > _FOLD_LINES or len(text) > _FOLD_CHARACTERS
        if long and not (self._secret() or self._question()):
            size = f"{count:,} lines" if count > 1 else f"{len(text):,} characters"
            pastes[mark := f"[Paste {len(pastes) + 1}: {size}]"], text = text, ""
            self._buffer.insert_text(mark)
        self._buffer.insert_text(text)

    def _mark(self) -> str:
        """The mark of a paste, if the cursor is just behind one."""
        before = self._buffer.document.text_before_cursor
        return next(filter(before.endswith, self._chat.pastes), "")

    def _watch_for_a_key(self, buffer: Buffer) -> None:
        def answer() -> None:
            if buffer.text == key and self._question() is question and self._answer(key):
                buffer.reset()

        key, question = buffer.text, self._question()
        if question and question.tool and len(key) == 1 and key.lower() in question.keys():  # noqa: SIM118
            asyncio.get_running_loop().call_later(_LONE_KEY_SECONDS, answer)

    def _enter(self, _: KeyPressEvent) -> None:
        buffer, self._hint = self._buffer, ""
        chosen = buffer.complete_state.current_completion if buffer.complete_state else None
        if chosen and chosen.text.startswith("@"):
            buffer.complete_state = None
            buffer.insert_text("" if chosen.text.endswith("/") else " ")
        elif buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif self._answer(buffer.text):
            buffer.reset()
        elif (line := buffer.text).strip():
            if self._secret() and not self._chat.is_own_command(line):
                line = Secret(line)
            elif not line.startswith(" "):
                buffer.history.append_string(self._chat.unfolded(line))
            buffer.reset()
            if parse_command(line)[0] == "quit":
                self._leave()
            else:
                self._worker.submit(line)

    def _answer(self, text: str) -> bool:
        if (question := self._question()) is None:
            return False
        index = question.match(text) if text.strip() else self._position(question)
        if index is not None or (question.free and parse_command(text)[0] != "quit"):
            if self._view.settle(question):
                self._chat.in_background(question.answer, text if index is None else index)
            return True
        if text.startswith("/"):
            self._close_menu()
            return False
        self._hint = f"answer with one of: {' '.join(question.keys()[:_MENU_ROWS])}"
        self._buffer.append_to_history()  # A prompt that was being typed is one Up away.
        return True

    def _interrupt(self, _: KeyPressEvent) -> None:
        self._hint = ""
        if self._close_menu():
            return
        with self._worker.lock:
            if self._worker.running:
                # What was queued returns to the input, to be sent or cleared.
                lines = [line for line in self._worker.queue if not isinstance(line, Secret)]
                lines.append("" if self._secret() else self._buffer.text)
                self._buffer.text = "\n".join(filter(None, lines))
                self._buffer.cursor_position = len(self._buffer.text)
                self._worker.queue = []
                self._chat.interrupt()
            elif self._buffer.text:
                self._buffer.reset()
            elif self._chat.held:
                self._chat.held = {}
            elif self._chat.backend.waiting or self._question():
                self._chat.in_background(self._chat.backend.stop)
            else:
                self._hint = "Ctrl-D or /quit leaves"


def flush(view: Transcript) -> None:
    """Print what is left, once nothing else draws."""
    view.end_turn()
    sys.stdout.write(view.take()[0])
    sys.stdout.flush()

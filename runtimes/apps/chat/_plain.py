"""The chat without a terminal: a prompt a line, answers on stdout, and all else on stderr."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
from typing import TextIO

from ._chat import Chat, parse_command
from ._view import Question, Tool, View, harmless, one_line, uncoloured

_OUTPUT_LINES = 20


class PlainView(View):
    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.RLock()
        # This is not sys.stdin, whose lock a thread that waits for an answer would hold at exit.
        self._stdin = open(0, "rb", closefd=False) if sys.stdin else io.BytesIO()  # noqa: SIM115
        self._unread: str | None = None
        self._in_line = False
        self._half = ""  # Of a surrogate pair, which an agent in JavaScript may cut in two.

    def read_line(self) -> str | None:
        """Return the next line of stdin, or None at its end."""
        line, self._unread = self._unread, None
        if line is None and (data := self._stdin.readline()):
            line = data.decode("utf-8-sig", "replace").removesuffix("\n").removesuffix("\r")
        return line

    def text(self, text: str) -> None:
        with self._lock:
            text, self._half = self._half + text, ""
            if "\ud800" <= text[-1:] <= "\udbff":
                text, self._half = text[:-1], text[-1]
            if text:
                self._write(sys.stdout, text)
                self._in_line = not text.endswith("\n")

    def end_text(self) -> None:
        if self._in_line or self._half:
            self.text("\n")

    def aside(self, text: str, level: str = "info") -> None:
        with self._lock:
            self._write(sys.stderr, harmless(text) + "\n")

    def tool(self, tool: Tool) -> None:
        super().tool(tool)
        if tool.over:
            self.note(f"tool: {one_line(tool.title)} ({tool.state})")
            if tool.tail and (lines := uncoloured(tool.output).splitlines()[-_OUTPUT_LINES:]):
                self.note("\n".join(f"  {line}" for line in lines))

    def ask(self, question: Question) -> None:
        if tool := question.tool:
            diffs = [f"{path}\n{diff}".rstrip() for path, diff in tool.diffs]
            self.note("\n".join(filter(None, [tool.title, tool.arguments, tool.output, *diffs])))
        keys = zip(question.keys(), question.options, strict=True)
        self.note(f"{question.title} " + ", ".join(f"[{key}] {each.label}" for key, each in keys))
        line = self.read_line()
        index = question.match(line or "")
        if index is None and question.free:
            question.answer(line)
            return
        if index is None:
            self._unread = line  # It is no answer, so it is the script's next prompt.
            refusals = (n for n, option in enumerate(question.options) if "n" in option.words)
            index = next(refusals, None)
        question.answer(index)

    def _write(self, file: TextIO, text: str) -> None:
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        try:
            file.buffer.write((harmless(text) if file.isatty() else text).encode())
            file.buffer.flush()
        except BrokenPipeError:
            self.output_closed = True
            raise


def run_plain(chat: Chat, view: PlainView) -> int:
    """Return 1 if a script's prompt or command failed. A person has seen it, and gone on."""
    by_hand = os.isatty(0)
    opening = chat.backend.opening_line
    while True:
        if by_hand and not opening:
            print("> ", end="", file=sys.stderr, flush=True)
        line, opening = opening or view.read_line(), ""
        if line is None or parse_command(line)[0] == "quit":
            return int(chat.failed and not by_hand)
        if line.strip():
            usual = signal.getsignal(signal.SIGINT)
            if by_hand:
                signal.signal(signal.SIGINT, lambda *_: chat.interrupt())
            try:
                chat.backend.stopping.clear()
                chat.handle(line)
                chat.poll()
            finally:
                signal.signal(signal.SIGINT, usual)

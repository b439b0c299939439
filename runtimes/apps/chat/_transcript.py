"""The view on a terminal: finished lines for its scrollback, and the end that still changes."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence

import attrs
from rich.text import Text

from . import _paint as paint
from ._blocks import Block, BlockSplitter
from ._view import Question, Tool, View, one_line, uncoloured

_STYLES = {"good": "green", "warning": "yellow", "error": "red"}
_MARKS = {
    "running": ("●", "cyan"),
    "waiting": ("?", "yellow"),
    "done": ("✓", "green"),
    "failed": ("✗", "red"),
    "rejected": ("✗", "yellow"),
    "unfinished": ("■", "yellow"),
}
_MAX_UNWRITTEN = 32 * 1024  # Past it, whoever adds text waits for the terminal.
_MAX_OPEN_TOOLS = 256
_SLICE = 4096  # A huge chunk is laid out in pieces, so that keys are heard meanwhile.
_DIFF_LINES = 40
_OUTPUT_LINES = 6
_FAILURE_LINES = 20
_ECHO_LINES = 20
_TODOS = {
    "completed": ("☑", "dim strike"),
    "in_progress": ("▶", "bold cyan"),
    "cancelled": ("☒", "dim strike"),
}


class Transcript(View):
    can_ask_unprompted = True

    def __init__(self) -> None:
        super().__init__()
        self.width = 80
        self.on_change: Callable[[], None] = lambda: None
        self.questions: list[Question] = []
        self.thinking_since: float | None = None
        self.stale = False
        """Whether there is text that `take` has yet to show."""
        self._next_layout = 0.0
        self._lock = threading.Condition()
        self._drawer: int | None = None  # The thread that calls `take`, and must never wait.
        self._unwritten: list[str] = []
        self._unwritten_size = 0
        self._kind = ""  # Of the last lines. A blank line separates two kinds.
        self._splitter: BlockSplitter | None = None
        self._rest: tuple[int, list[Text]] | None = None  # The text's end, laid out at a width.
        self._thought = ""
        self._tools: dict[str, Tool] = {}
        self._diffs_shown: dict[str, object] = {}

    def attach(self, drawer: int | None) -> None:
        """Say which thread calls `take`, or that none does."""
        with self._lock:
            self._drawer = drawer
            self._lock.notify_all()

    def take(self) -> tuple[str, list[Text]]:
        """Return the output that is final, once, and the lines that stand below it for now."""
        with self._lock:
            output, self._unwritten, self._unwritten_size = "".join(self._unwritten), [], 0
            self._lock.notify_all()
            now = time.monotonic()
            due = self.stale and now >= self._next_layout
            if due or self._rest is None or self._rest[0] != self.width:
                blocks = self._splitter.rest() if self._splitter else []
                self._rest, self.stale = (self.width, self._laid_out(blocks)), False
                # A costly end, such as a long table, is laid out less often.
                self._next_layout = now + 4 * (time.monotonic() - now)
            lines = list(self._rest[1])
            if self._tools and (lines or self._kind != "tool"):
                lines.append(Text())
            for tool in self._tools.values():
                lines.append(_tool_line(tool, self.width))
                if tool.tail and len(self._tools) <= 3:
                    lines += paint.prefixed(self._clipped(_rows(tool)[-_OUTPUT_LINES:]), "  ")
            return output, lines

    def echo(self, line: str) -> None:
        with self._lock:
            self._kind = self._kind and "other"
            rows = line.split("\n")
            lines = paint.plain("\n".join(rows[:_ECHO_LINES]), self.width - 2, "bold")
            if len(rows) > _ECHO_LINES:
                lines.append(paint.styled(f"… {len(rows):,} lines in all", "dim"))
            self._write("user", paint.prefixed(lines, paint.styled("> ", "bold cyan")))

    def _show_todos(self, items: Sequence[tuple[str, str]]) -> None:
        lines = []
        for status, text in items:
            mark, style = _TODOS.get(status, ("☐", ""))
            head = paint.styled(f"  {mark} ", style.removesuffix(" strike"))
            lines += paint.prefixed(paint.plain(text, self.width - 4, style), head)
        with self._lock:
            self.end_text()
            self._write("tool", lines, ends=True)

    def text(self, text: str) -> None:
        for start in range(0, len(text), _SLICE):
            self._make_room()
            with self._lock:
                self._end_thought()
                self._splitter, self.stale = self._splitter or BlockSplitter(), True
                self._write_blocks(self._splitter.feed(text[start : start + _SLICE]))
            self.on_change()

    def thought(self, text: str) -> None:
        with self._lock:
            if self.thinking_since is None:
                self.end_text()
                self.thinking_since = time.monotonic()
                super().thought("\n\n")
            super().thought(text)
            self._thought = (self._thought + text[:500]).lstrip()[:500]
        self.on_change()

    def end_text(self) -> None:
        with self._lock:
            self._end_thought()
            if splitter := self._splitter:
                self._write_blocks(splitter.rest())
                self._splitter = self._rest = None
                self._kind = "other" if self._kind == "text" else self._kind

    def end_turn(self) -> None:
        super().end_turn()
        for tool in list(self._tools.values()):
            self.tool(attrs.evolve(tool, state="unfinished"))

    def aside(self, text: str, level: str = "info") -> None:
        self._make_room()
        self._write("note", paint.remark(text, self.width, _STYLES.get(level, "dim")))

    def page(self, text: str, language: str = "") -> None:
        layout = paint.diff if language == "diff" else paint.remark
        self._write("page", layout(uncoloured(text).rstrip("\n"), self.width), ends=True)

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        cells = [[paint.styled(one_line(cell)) for cell in row] for row in rows]
        self._write("page", paint.table(cells, self.width), ends=True)

    def tool(self, tool: Tool) -> None:
        super().tool(tool)
        self._make_room()
        with self._lock:
            if tool.over or tool.key not in self._tools:
                self.end_text()
            if tool.over:
                self._tools.pop(tool.key, None)
                self._write("tool", self._finished(tool))
            elif tool.key in self._tools or len(self._tools) < _MAX_OPEN_TOOLS:
                self._tools[tool.key] = tool
        if tool.over:
            self.withdraw(tool.key)
        self.on_change()

    def ask(self, question: Question) -> None:
        with self._lock:
            self.questions = [*self.questions, question]
            if len(self.questions) == 1:
                self._present(question)
        self.on_change()

    def settle(self, question: Question) -> bool:
        with self._lock:
            if question not in self.questions:
                return False
            was_first = question is self.questions[0]
            self.questions = [each for each in self.questions if each is not question]
            if was_first and self.questions:
                self._present(self.questions[0])
        self.on_change()
        return True

    def withdraw(self, key: str | None = None) -> None:
        for question in reversed(self.questions):
            if question.tool and key in (None, question.tool.key) and self.settle(question):
                question.answer(None)

    def _present(self, question: Question) -> None:
        """Put all that is to be approved in the scrollback, where none of it is cut off."""
        if tool := question.tool:
            self.end_text()
            self._tools.pop(tool.key, None)
            self._diffs_shown[tool.key] = tool.diffs
            details = paint.plain(tool.arguments, self.width - 2) if tool.arguments else []
            if tool.output:
                details += paint.plain(tool.output, self.width - 2, "dim")
            details += self._diffs(tool, None)
            title = paint.plain(tool.title, self.width - 2, "bold")
            head = paint.prefixed(title, paint.styled("? ", "yellow"))
            self._write("tool", [*head, *paint.prefixed(details, "  ")])

    def _finished(self, tool: Tool) -> list[Text]:
        seen = self._diffs_shown.pop(tool.key, None) == tool.diffs
        details = [] if seen or tool.state != "done" else self._diffs(tool, _DIFF_LINES)
        rows, room = _rows(tool), _OUTPUT_LINES if tool.state == "done" else _FAILURE_LINES
        more = self._more(tool.output.strip("\r\n").count("\n") + 1 - room)
        if tool.tail:
            details += [*more, *self._clipped(rows[-room:])]
        else:
            details += [*self._clipped(rows[:room]), *more]
        return [_tool_line(tool, self.width), *paint.prefixed(details, "  ")]

    def _clipped(self, rows: list[str]) -> list[Text]:
        texts = (paint.styled(row[:1000].expandtabs(4), "dim") for row in rows)
        return [paint.clipped(text, self.width - 2) for text in texts]

    def _diffs(self, tool: Tool, limit: int | None) -> list[Text]:
        lines = []
        for path, diff in tool.diffs:
            rows = diff.rstrip("\n").split("\n")
            if len(tool.diffs) > 1 or not tool.title.endswith(f" {path}"):
                lines += paint.plain(path, self.width - 2, "underline")
            lines += paint.diff("\n".join(rows[:limit]), self.width - 2)
            lines += self._more(len(rows) - len(rows[:limit]))
        return lines

    def _more(self, count: int) -> list[Text]:
        remark = f"… {count:,} more line{'s' * (count > 1)}; /artifact shows all"
        return paint.plain(remark, self.width - 2, "dim") if count > 0 else []

    def _end_thought(self) -> None:
        if self.thinking_since is not None:
            seconds = time.monotonic() - self.thinking_since
            label = f"Thought for {seconds:.0f} s" if seconds >= 1 else "Thought"
            line = ": ".join(filter(None, (f"∴ {label}", one_line(self._thought))))
            self.thinking_since, self._thought = None, ""
            self._write("note", [paint.clipped(paint.styled(line, "dim italic"), self.width)])

    def _laid_out(self, blocks: list[Block]) -> list[Text]:
        lines = []
        for index, block in enumerate(blocks):
            if block.gap or (index == 0 and self._kind != "text"):
                lines.append(Text())
            lines += paint.block(block, self.width)
        return lines

    def _write_blocks(self, blocks: list[Block]) -> None:
        if lines := self._laid_out(blocks):
            self._kind = "text"
            self._write("text", lines)

    def _write(self, kind: str, lines: list[Text], *, ends: bool = False) -> None:
        output = paint.ansi(lines)
        with self._lock:
            self._unwritten.append("\n" * (self._kind not in ("", kind)) + output)
            self._unwritten_size += len(output)
            self._kind, self._rest = "other" if ends else kind, None
        self.on_change()

    def _make_room(self) -> None:
        with self._lock:
            while self._unwritten_size > _MAX_UNWRITTEN:
                if self._drawer in (None, threading.get_ident()):
                    return
                self._lock.wait()


def _rows(tool: Tool) -> list[str]:
    """The lines at the output's end or start. Of a progress bar, only its last state counts."""
    text = uncoloured(tool.output[-32_000:] if tool.tail else tool.output[:32_000]).strip("\r\n")
    return [row.rstrip().rpartition("\r")[2] for row in text.split("\n")] if text else []


def _tool_line(tool: Tool, width: int) -> Text:
    mark, style = _MARKS[tool.state]
    remark = "" if tool.state in ("running", "done") else f" ({tool.state})"
    title = paint.clipped(paint.styled(one_line(tool.title)), width - 2 - len(remark))
    return Text.assemble((f"{mark} ", style), title, (remark, style))

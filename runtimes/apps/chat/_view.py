"""What a backend shows and asks, in terms that belong to no protocol and no kind of screen."""

from __future__ import annotations

import abc
import os
import queue
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import attrs

ToolState: TypeAlias = Literal["running", "waiting", "done", "failed", "rejected", "unfinished"]

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_COLOURS = re.compile("\x1b\\[[0-9;]*m")
_TODO_MARKS = {"completed": "[x]", "in_progress": "[>]"}
_MAX_THOUGHTS = 64 * 1024


def harmless(text: str) -> str:
    """Spell out the characters that steer a terminal, and join or replace surrogates."""
    text = text.replace("\r\n", "\n").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str) -> str:
    return " ".join(harmless(text[:2000]).split())


def uncoloured(text: str) -> str:
    """Drop the colour codes of a program's output, which would be noise when spelled out."""
    return _COLOURS.sub("", text)


@attrs.frozen
class Tool:
    """A tool call as it now stands. `diffs` has pairs of a path and a unified diff.

    Of a long `output` the end is shown, as suits a command, or without `tail` the start.
    """

    key: str
    title: str
    state: ToolState
    arguments: str = ""
    diffs: Sequence[tuple[str, str]] = ()
    output: str = ""
    tail: bool = True

    @property
    def over(self) -> bool:
        return self.state not in ("running", "waiting")


@attrs.frozen
class Option:
    """Typing its label, its alias or one of `words` picks it. The first word is its key."""

    label: str
    words: Sequence[str] = ()
    detail: str = ""
    alias: str = ""


def approval(kind: str, label: str = "") -> Option:
    """Return the option for one of ACP's kinds of permission."""
    default, *words = {
        "allow_once": ("Allow", "y", "yes", "allow"),
        "allow_always": ("Always allow", "a", "always"),
        "reject_once": ("Reject", "n", "no", "r", "reject"),
        "reject_always": ("Always reject", "never"),
    }.get(kind, (kind,))
    # The peer picks the label, so one that does not say what it does is explained.
    clear = not label or label.lower().startswith(default.lower())
    return Option(label or default, words, "" if clear else default.lower())


@attrs.frozen(eq=False)
class Question:
    """`answer` is called once, with an option's index, or with None if there was no answer.

    With a `tool`, it is an approval. Else it is a menu, which opens at `current`. If it is `free`,
    any other text is an answer too.
    """

    title: str
    options: Sequence[Option]
    answer: Callable[[Any], None]
    tool: Tool | None = None
    current: int | None = None
    free: bool = False

    def keys(self) -> list[str]:
        """What to type for each option: its first word if that is unique, or else its number."""
        firsts = [option.words[0] if option.words else "" for option in self.options]
        return [w if w and firsts.count(w) == 1 else str(n) for n, w in enumerate(firsts, 1)]

    def match(self, text: str) -> int | None:
        """Return the one option that `text` names. Only a menu takes a part of a name."""
        text = text.strip().lower()
        options = list(enumerate(self.options))
        found = [n for n, each in options if text in (str(n + 1), *each.words)]
        found = found or [n for n, e in options if text in (e.label.lower(), e.alias.lower())]
        if not found and self.tool is None and not self.free:
            found = [n for n, each in options if text in each.label.lower()]
        return found[0] if text and len(found) == 1 else None


class View(abc.ABC):
    """Any thread may call it, and all text is untrusted. By default it shows plain lines."""

    can_ask_unprompted = False
    """Whether a question may come while the user is at the prompt."""

    def __init__(self) -> None:
        self.activity = ""
        """What the turn is doing, beside the spinner."""
        self.thoughts = ""
        """The end of the last turn's reasoning."""
        self.output_closed = False
        """Whether whoever read the output has left."""
        self.last_tool: Tool | None = None
        """The last finished call that had a diff or an output."""
        self.interactive = os.isatty(0)
        """Whether a person is typing."""
        self.hand_over: Callable[[Callable[[], int]], int] = lambda function: function()
        """Calls a function that needs the terminal for itself."""
        self._todos: Sequence[tuple[str, str]] = ()

    def todos(self, items: Sequence[tuple[str, str]]) -> None:
        """Show a to-do list, if it has changed. Each item is a status of ACP's and a text."""
        if items and items != self._todos:
            self._todos = items
            self._show_todos(items)

    def wait(
        self,
        title: str,
        options: Sequence[Option],
        *,
        current: int | None = None,
        free: bool = False,
        gone: Callable[[], bool] = bool,
    ) -> int | str | None:
        """Put a question, and wait for its answer. That is None if it is dismissed, or `gone`."""
        answers = queue.SimpleQueue[int | str | None]()
        self.ask(question := Question(title, options, answers.put, current=current, free=free))
        while True:
            try:
                return answers.get(timeout=0.2)
            except queue.Empty:
                if gone() and self.settle(question):
                    return None

    def settle(self, question: Question) -> bool:
        """Take a question down. Return whether it was up, and so is the caller's to answer."""
        return False

    def _show_todos(self, items: Sequence[tuple[str, str]]) -> None:
        lines = [f"{_TODO_MARKS.get(status, '[ ]')} {text}" for status, text in items]
        self.note("\n".join(["Plan", *lines]))

    def echo(self, line: str) -> None:
        """Show what the user has said."""
        self.note(f"> {line}")

    def thought(self, text: str) -> None:
        """Add to the reasoning."""
        self.thoughts = (self.thoughts + text)[-_MAX_THOUGHTS:]

    def tool(self, tool: Tool) -> None:
        """Show a call, or its new state."""
        if tool.over and (tool.diffs or tool.output):
            self.last_tool = tool

    @abc.abstractmethod
    def text(self, text: str) -> None:
        """Add to the answer, which is Markdown."""

    @abc.abstractmethod
    def end_text(self) -> None:
        """Make the next text a new message."""

    @abc.abstractmethod
    def aside(self, text: str, level: str = "info") -> None:
        """Show a remark, without ending the text. "good", "warning" and "error" have colours."""

    @abc.abstractmethod
    def ask(self, question: Question) -> None:
        """Put a question. The answer may come after this has returned."""

    def withdraw(self, key: str | None = None) -> None:  # noqa: B027
        """Answer None to the approval of this tool call, or to all approvals that are open."""

    def end_turn(self) -> None:
        """End the text, the open calls and the approvals."""
        self.withdraw()
        self.end_text()
        self.activity = ""

    def note(self, text: str, level: str = "info") -> None:
        """End the text, and show a remark after it."""
        self.end_text()
        self.aside(text, level)

    def page(self, text: str, language: str = "") -> None:
        """Show the result of a command, as it is."""
        self.end_text()
        self.text(text)
        self.end_text()

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        """Show the result of a command as a table, whose first row is its head."""
        self.page("\n".join("\t".join(map(one_line, row)).rstrip() for row in rows))

"""Cuts streaming Markdown into blocks that can be drawn once and for all.

Only the unfinished end is drawn again as text arrives, and its size has a bound. So a long
answer takes linear time. The blocks do not depend on how the text was cut into chunks.
"""

from __future__ import annotations

import copy
import functools
import re
from typing import Any

import attrs
from rich.syntax import Syntax

_MAX_LINE = 4000
_MAX_BLOCK = 6000
_CODE_LINES = 16  # How often a place is sought to cut code.

_ITEM = re.compile(r" *(?:[-+*]|(\d{1,9})[.)]) +(?=\S)")
_FENCE = re.compile(r" *(?:(?P<marker>`{3,})(?!.*`)|(?P<tildes>~{3,})) *(?P<language>[\w+#.-]*)")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[ |:-]+")


@attrs.frozen
class Block:
    """Markdown, or code if it has a `language`. `number` overrides that of a list's first item."""

    source: str
    indent: int = 0
    gap: bool = False
    language: str | None = None
    number: int | None = None


@functools.lru_cache(maxsize=64)  # An unknown name costs a search of all installed packages.
def lexer(language: str) -> Any:
    syntax = Syntax("", language or "text")
    return syntax.lexer or syntax.default_lexer


class BlockSplitter:
    def __init__(self) -> None:
        self._partial = ""
        self._lines: list[str] = []
        self._size = 0
        self._block = Block("")  # All but the source of the one that `_lines` belong to.
        self._fence = ""
        self._after_blank = self._in_list = False
        self._numbers: tuple[int, int] | None = None  # The last item's, as written and as shown.
        self._done: list[Block] = []

    def feed(self, text: str) -> list[Block]:
        """Return the blocks that this text finishes."""
        *lines, last = (self._partial + text).split("\n")
        for line in lines:
            self._line(self._shorten(line).removesuffix("\r"))
        self._partial = self._shorten(last)
        done, self._done = self._done, []
        return done

    def rest(self) -> list[Block]:
        """Return the blocks that would be left if the text ended here."""
        twin = copy.copy(self)
        twin._lines, twin._done = list(self._lines), []
        if twin._partial:
            twin._line(twin._partial.removesuffix("\r"))
        twin._cut()
        return twin._done

    def _shorten(self, line: str) -> str:
        start = 0
        while len(line) - start > _MAX_LINE:
            end = line.rfind(" ", start + _MAX_LINE // 2, start + _MAX_LINE) + 1
            self._line(line[start : (start := end or start + _MAX_LINE)])
        return line[start:]

    def _line(self, line: str) -> None:
        if self._fence:
            self._code_line(line)
            return
        if not line.strip():
            self._after_blank = True
            return
        body = line.lstrip(" \t")
        indent = len(line[: len(line) - len(body)].expandtabs(4))
        line, gap, self._after_blank = " " * indent + body, self._after_blank, False
        item = _ITEM.match(line)
        fence = _FENCE.match(line, item.end() if item else 0)
        if fence and (indent < 4 or self._in_list):
            self._cut()
            if item:
                self._done.append(Block(item[0].strip(), indent, gap))
                indent, gap = item.end(), False
            self._in_list = bool(item) or (self._in_list and indent > 0)
            self._fence = fence["marker"] or fence["tildes"]
            self._block = Block("", indent, gap, fence["language"].lower())
        elif item and not indent and (gap or self._in_list or item[1] in (None, "1")):
            self._begin(line, Block("", 0, gap, number=self._number(item[1])))
            self._in_list = True
        elif not self._lines or (gap and not indent) or indent < self._block.indent:
            self._in_list = self._in_list and indent > 0
            self._numbers = self._numbers if self._in_list else None
            self._begin(line, Block("", indent if self._in_list else 0, gap))
        elif self._size > _MAX_BLOCK:
            head = [] if gap else self._table_head()
            self._begin(line, Block("", indent if self._in_list else 0, gap))
            self._lines[:0] = head
        else:
            self._lines += [""] * gap
            self._add(line)

    def _number(self, written: str | None) -> int | None:
        if written is None:
            self._numbers = None
            return None
        number = shown = int(written)
        if self._numbers and self._numbers[0] == number:  # As in "1. 1. 1."
            shown = self._numbers[1] + 1
        self._numbers = number, shown
        return shown

    def _table_head(self) -> list[str]:
        for index in range(len(self._lines) - 1, 0, -1):
            if not self._lines[index]:
                break
            if _TABLE_RULE.fullmatch(self._lines[index]):
                head = self._lines[index - 1 : index + 1]
                return head if sum(map(len, head)) < _MAX_BLOCK // 2 else []
        return []

    def _code_line(self, line: str) -> None:
        body = line.strip()
        indent = len(line) - len(line.lstrip(" "))
        closes = body.startswith(self._fence) and not body.strip(self._fence[0])
        if closes and indent < self._block.indent + 4:
            self._cut()
            self._fence = ""
            return
        self._add(line)
        if self._size > _MAX_BLOCK:
            self._cut(self._whole_lines() or None)
        elif len(self._lines) % _CODE_LINES == 0:
            self._cut(self._whole_lines())

    def _whole_lines(self) -> int:
        """Count the lines up to the last one that does not end inside a string or a comment."""
        count = whole = 0
        for kind, text in lexer(self._block.language).get_tokens("\n".join(self._lines) + "\n"):
            if "\n" in text:
                count += text.count("\n")
                whole = count if kind[:1] in (("Text",), ("Generic",)) else whole
        return whole

    def _begin(self, line: str, block: Block) -> None:
        self._cut()
        self._block = block
        self._add(line)

    def _add(self, line: str) -> None:
        margin = line[: self._block.indent]
        self._lines.append(margin.lstrip(" ") + line[len(margin) :])
        self._size += len(line) + 1

    def _cut(self, count: int | None = None) -> None:
        if lines := self._lines[:count]:
            self._done.append(attrs.evolve(self._block, source="\n".join(lines)))
            self._block = attrs.evolve(self._block, gap=False)
            del self._lines[:count]
            self._size = sum(len(line) + 1 for line in self._lines)

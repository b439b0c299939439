"""Lays out Markdown, code, diffs and tables as lines of a given width.

No string reaches rich except as a `Text`, so a peer's "[red]" stays text. The colours are the
terminal's own sixteen, which suit a light background as well as a dark one.
"""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Iterable, Sequence

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node
from rich.color import ColorSystem
from rich.console import Console
from rich.syntax import Syntax
from rich.text import Text

from ._blocks import Block, lexer
from ._view import harmless, one_line

# HTML and link definitions would vanish from the page, so they are left as text.
_PARSER = MarkdownIt("js-default", {"maxNesting": 20}).disable("reference")
_MAX_NESTING = 17  # The parser drops what lies past its own limit.
_MAX_UNCLOSED = 32  # Each "[" with no "]" has the parser search to the end of the block.
_GUTTER = "   "
_INLINE = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_DIFF = {"+": "green", "-": "red"}
_HUNK = re.compile(r"@@ -(\d{1,9})\S* \+(\d{1,9})")

_console = Console(
    file=io.StringIO(), force_terminal=True, color_system="standard", legacy_windows=False
)


def ansi(lines: Iterable[Text]) -> str:
    """Return the lines with their colour codes, each with its line break."""
    parts = []
    for line in lines:
        for text, style, _ in line.render(_console):
            if style and _console.no_color:
                style = style.without_color
            parts.append(style.render(text, color_system=ColorSystem.STANDARD) if style else text)
        parts.append("\n")
    return "".join(parts)


def styled(text: str, style: str = "") -> Text:
    result = Text(end="")
    result.append(harmless(text), style)
    return result


def wrapped(text: Text, width: int, *, narrowest: int = 8) -> list[Text]:
    if text.cell_len <= width and "\n" not in text.plain and "\t" not in text.plain:
        return [text]
    lines = list(text.wrap(_console, max(width, narrowest), overflow="fold", tab_size=4))
    for line in lines:
        line.rstrip()
    return lines


def clipped(text: Text, width: int) -> Text:
    text.truncate(max(width, 1), overflow="ellipsis")
    return text


def prefixed(
    lines: Iterable[Text], first: Text | str, others: Text | str | None = None
) -> list[Text]:
    """Put `first` before the first line, and `others`, or spaces, before the rest."""
    others = " " * len(first) if others is None else others
    return [Text.assemble(others if n else first, line) for n, line in enumerate(lines)]


def plain(text: str, width: int, style: str = "") -> list[Text]:
    # Line by line, since rich takes quadratic time to wrap one long text.
    pieces = (
        line[start : start + 8000]
        for line in text.replace("\r\n", "\n").split("\n")
        for start in range(0, len(line) or 1, 8000)
    )
    return [line for piece in pieces for line in wrapped(styled(piece, style), width)]


def remark(text: str, width: int, style: str = "") -> list[Text]:
    """Like `plain`, but the terminal wraps a line with an address, so that it can be copied."""
    return [
        part
        for line in text.replace("\r\n", "\n").split("\n")
        for part in ([styled(line, style)] if "://" in line else plain(line, width, style))
    ]


def diff(text: str, width: int) -> list[Text]:
    """Number each line as in the new file, or a removed one as in the old."""
    rows: list[tuple[int | None, str]] = []
    old = new = None
    for line in text.replace("\r\n", "\n").rstrip("\n").split("\n"):
        if line.startswith("@@"):
            hunk = _HUNK.match(line)
            old, new = (int(hunk[1]), int(hunk[2])) if hunk else (None, None)
            rows += [(None, "⋮")] * bool(rows)
        elif old is None or new is None or line.startswith("\\"):
            rows.append((None, line))
        else:
            rows.append((old if line.startswith("-") else new, line))
            old, new = old + (line[:1] != "+"), new + (line[:1] != "-")
    digits = max((len(str(number)) + 1 for number, _ in rows if number), default=0)
    return [
        part
        for number, line in rows
        for part in prefixed(
            plain(line, width - digits, _DIFF.get(line[:1], "")),
            styled((f"{number} " if number else "").rjust(digits), "dim"),
        )
    ]


def code(source: str, language: str, width: int) -> list[Text]:
    source = harmless(source) + "\n"
    text = Syntax(source, lexer(language), theme="ansi_dark").highlight(source)
    text.justify, text.no_wrap = None, False
    lines = [part for line in text.split("\n") for part in wrapped(line, width - 2)]
    return prefixed(lines, "  ")


def table(rows: Sequence[Sequence[Text]], width: int, aligns: Sequence[str] = ()) -> list[Text]:
    head, *body = rows
    if width < 7 * len(head):  # Columns would be crushed, so each cell gets a line.
        pairs = [pair for row in body for pair in zip(head, row, strict=False)]
        cells = [Text.assemble(name, ": ", cell) for name, cell in pairs] or head
        return [line for cell in cells for line in wrapped(cell, width)]
    # Not rich's Table, which takes about a millisecond for each row.
    wanted = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
    widths, room = list(wanted), width - len(_GUTTER) * (len(head) - 1)
    for place, index in enumerate(sorted(range(len(head)), key=wanted.__getitem__)):
        widths[index] = min(wanted[index], room // (len(head) - place))
        room -= widths[index]
    lines = []
    for row in rows:
        columns = [wrapped(cell, each, narrowest=2) for cell, each in zip(row, widths, strict=True)]
        for cells in itertools.zip_longest(*columns, fillvalue=Text()):
            line = Text(style="bold" if row is head else "")
            for index, cell in enumerate(cells):
                spare = widths[index] - cell.cell_len
                align = aligns[index] if aligns else ""
                before = {"right": spare, "center": spare // 2}.get(align, 0)
                line.append(" " * before).append_text(cell).append(" " * (spare - before) + _GUTTER)
            line.rstrip()
            lines.append(Text.assemble(line))
        if row is head:
            lines.append(styled("─" * (sum(widths) + len(_GUTTER) * (len(head) - 1)), "dim"))
    return lines


def block(block: Block, width: int) -> list[Text]:
    indent = min(block.indent, width // 3)
    width -= indent
    if block.language is not None:
        lines = code(block.source, block.language, width)
    else:
        source = harmless(block.source)
        unclosed = source.count("[") - source.count("]")
        tokens = _PARSER.parse(source) if unclosed < _MAX_UNCLOSED else []
        inline = [child for token in tokens for child in token.children or ()]
        if not tokens or any(token.level > _MAX_NESTING for token in (*tokens, *inline)):
            lines = plain(source, width)
        else:
            if block.number is not None:
                tokens[0].attrs["start"] = block.number
            lines = _children(Node(tokens), width, source.split("\n"))
    return prefixed(lines, " " * indent) if indent else lines


def _children(parent: Node, width: int, source: list[str]) -> list[Text]:
    lines: list[Text] = []
    for index, node in enumerate(parent.children):
        if index and node.map and not source[node.map[0] - 1].strip("> "):
            lines.append(Text())
        if parent.type in ("bullet_list", "ordered_list"):
            number = int(parent.attrs.get("start", 1)) + index
            marker = "• " if parent.type == "bullet_list" else f"{number}. "
            item = _children(node, width - len(marker), source) or [Text()]
            lines += prefixed(item, styled(marker, "cyan"))
        else:
            lines += _node(node, width, source)
    return lines


def _node(node: Node, width: int, source: list[str]) -> list[Text]:
    match node.type:
        case "paragraph":
            return wrapped(_inline(node), width)
        case "heading":
            return wrapped(_inline(node, "bold magenta" if node.tag < "h3" else "bold"), width)
        case "fence" | "code_block":
            return code(node.content.removesuffix("\n"), node.info.partition(" ")[0], width)
        case "blockquote":
            bar = styled("▌ ", "dim")
            return prefixed(_children(node, width - 2, source) or [Text()], bar, bar)
        case "hr":
            return [styled("─" * width, "dim")]
        case "table":
            rows = [row.children for section in node.children for row in section.children]
            aligns = [str(cell.attrs.get("style", "")).partition(":")[2] for cell in rows[0]]
            return table([[_inline(cell) for cell in row] for row in rows], width, aligns)
    return _children(node, width, source)


def _inline(parent: Node, style: str = "", text: Text | None = None) -> Text:
    # Entities and percent signs have been decoded, so the text is made harmless once more.
    text = Text() if text is None else text
    for node in parent.children:
        if node.type in ("softbreak", "hardbreak"):
            text.append("\n")
        elif node.type == "code_inline":
            text.append(harmless(node.content), f"{style} cyan")
        elif node.type in ("text", "text_special"):
            text.append(harmless(node.content), style)
        else:
            _inline(node, f"{style} {_INLINE.get(node.type, '')}".strip(), text)
            # A link's target is shown, and is not left to hide behind its words.
            target = node.attrs.get("href") or node.attrs.get("src")
            if target and node.markup != "autolink":
                text.append(f" ({one_line(str(target))})", "dim")
    return text

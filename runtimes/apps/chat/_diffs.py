"""An ACP agent's changes as unified diffs, with the line numbers of the file itself.

Many agents send only the fragment that they replace, so its place is looked up in the file.
"""

from __future__ import annotations

import difflib
import itertools
import os
import re
from collections.abc import Sequence
from functools import partial

from sansio import acp

_MAX_COMPARED = 5000  # Lines. difflib can take quadratic time.
_MAX_FILE = 16 * 1024 * 1024
_FRAGMENT_CONTEXT = 10  # A text with more unchanged lines ahead of its change is a whole file.


def diffs(call: acp.ToolCall, root: str | None) -> tuple[tuple[str, str], ...]:
    """Return each changed path with its diff. `root` is None if the files are not here."""
    changes, found = [each for each in call.content if isinstance(each, acp.Diff)], []
    for path, group in itertools.groupby(changes, lambda change: change.path):
        pairs = [(_lf(each.old_text or ""), _lf(each.new_text)) for each in group]
        text = None if root is None else _read(os.path.join(root, path))
        if text and (whole := _placed(text, pairs, applied=call.status == "completed")):
            diff = unified(*whole, 1)
        else:
            lines = [each.line for each in call.locations if each.path == path]
            lines = lines if len(lines) == len(pairs) else [None] * len(pairs)
            diff = "\n".join(unified(*pair, line) for pair, line in zip(pairs, lines, strict=True))
        found.append((path.removeprefix(os.path.join(root, "")) if root else path, diff))
    return tuple(found)


def unified(before: str, after: str, first_line: int | None) -> str:
    """Compare two texts. If their `first_line` is not known, the hunks have no numbers."""
    old, new = (text.removesuffix("\n").split("\n") if text else [] for text in (before, after))
    # What both ends share is left out first, so that a small edit of a huge file is quick.
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    if first_line is None and (not old or start > _FRAGMENT_CONTEXT):
        first_line = 1
    start, end = max(start - 3, 0), max(end - 3, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if min(len(old), len(new)) > _MAX_COMPARED:
        lines = [f"@@ -1,{len(old)} +1,{len(new)} @@", *(f"-{n}" for n in old)]
        lines += (f"+{line}" for line in new)
    else:
        lines = list(difflib.unified_diff(old, new, lineterm=""))[2:]
    if first_line is None:
        return "\n".join("@@" if line.startswith("@@") else line for line in lines)
    offset = start + max(first_line, 1) - 1
    shift = partial(re.sub, r"(?<=[-+])\d+", lambda number: str(int(number[0]) + offset))
    return "\n".join(shift(line) if line.startswith("@@") else line for line in lines)


def _placed(text: str, pairs: Sequence[tuple[str, str]], applied: bool) -> tuple[str, str] | None:
    """The whole file before and after, whether or not the change has been made in it."""
    for backwards in (applied, not applied):
        other = text
        for pair in pairs:
            here, there = pair[::-1] if backwards else pair
            if not here or other.count(here) != 1:
                break
            other = other.replace(here, there)
        else:
            return (other, text) if backwards else (text, other)
    return None


def _read(path: str) -> str | None:
    try:
        if os.path.isfile(path) and os.path.getsize(path) <= _MAX_FILE:
            with open(path, "rb") as file:
                return _lf(file.read().decode("utf-8-sig", "replace"))
    except (OSError, ValueError):
        pass
    return None


def _lf(text: str) -> str:
    return text.replace("\r\n", "\n").removeprefix("\ufeff")


def _shared(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((n for n, (one, other) in pairs if one != other), min(len(old), len(new)))

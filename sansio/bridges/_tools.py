"""What adapters show of a tool call."""

from __future__ import annotations

import re

from .. import acp

_HUNK = re.compile(r"^@@ -([0-9]+)(?:,[0-9]+)? \+([0-9]{1,9})(?:,[0-9]+)? @@.*\n", re.M)


def tool_text(text: str) -> acp.ToolContent:
    return acp.ToolContent(acp.TextContent(text))


def hunks(path: str, diff: str) -> list[acp.ToolCallContent]:
    """ACP wants the text before and after, and a unified diff has that for each hunk."""
    pieces = _HUNK.split(diff)[1:]
    found: list[acp.ToolCallContent] = []
    for start, hunk in zip(pieces[::3], pieces[2::3], strict=True):
        old, new = [], []
        hunk = re.sub(r"\n\\[^\n]*\n?", "\0\n", hunk)  # "\ No newline at end of file"
        for line in hunk.removesuffix("\n").split("\n"):
            text = (line[1:] + "\n").removesuffix("\0\n")
            if not line.startswith("+"):
                old.append(text)
            if not line.startswith("-"):
                new.append(text)
        is_new = start == "0" and not old
        found.append(
            acp.Diff(path, new_text="".join(new), old_text=None if is_new else "".join(old))
        )
    return found or ([tool_text(diff)] if diff else [])

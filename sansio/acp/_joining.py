"""Putting together what an agent sends in pieces: text, and tool calls."""

from __future__ import annotations

from .._surrogates import TextJoiner as TextJoiner
from .._surrogates import is_cut as is_cut
from .._surrogates import mended as mended
from ._tools import ToolCall, ToolCallPatch

_MAX_CALLS = 1024


def track(calls: dict[str, ToolCall], news: ToolCall | ToolCallPatch, title: str = "") -> ToolCall:
    """Return a call as it now stands, and keep the latest unfinished ones in `calls`.

    `title` is for a call that was never announced.
    """
    name = news.tool_call_id
    if isinstance(news, ToolCallPatch):
        news = (calls.get(name) or ToolCall(name, title)).patched(news)
    calls[name] = news
    if news.status in ("completed", "failed"):
        del calls[name]
    elif len(calls) > _MAX_CALLS:
        del calls[next(iter(calls))]
    return news

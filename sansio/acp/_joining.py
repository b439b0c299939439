"""Putting together what an agent sends in pieces: text, and tool calls."""

from __future__ import annotations

from ._tools import ToolCall, ToolCallPatch

_MAX_CALLS = 1024


def is_cut(text: str) -> bool:
    """Whether it ends in half a surrogate pair, as a chunk from an agent in JavaScript may."""
    return "\ud800" <= text[-1:] <= "\udbff"


def mended(text: str) -> str:
    """Join the halves of surrogate pairs, and replace a lone one."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


class TextJoiner:
    """Turns a message's chunks into chunks of whole characters."""

    _half = ""

    def add(self, text: str) -> str:
        text = self._half + text
        text, self._half = (text[:-1], text[-1]) if is_cut(text) else (text, "")
        return mended(text)

    def finish(self) -> str:
        half, self._half = self._half, ""
        return mended(half)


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

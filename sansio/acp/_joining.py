"""Putting together what an agent sends in pieces: text, and tool calls."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from .._surrogates import TextJoiner
from ._sessions import PromptResponse
from ._tools import ToolCall, ToolCallPatch
from ._updates import AgentMessageChunk, SessionUpdate

_MAX_CALLS = 1024


class MessageJoiner:
    """Makes one text of a turn's messages. Pass it every update, and write out what it returns.

    A turn with a tool call has several messages, and agents put no line break between them. So a
    message starts on a line of its own here, when its id changes or it follows a new tool call.
    A character that was cut between two chunks comes out whole. `messages` counts those so far.
    """

    def __init__(self) -> None:
        self.messages = 0
        self._characters, self._last = TextJoiner(), ""
        self._message_id: str | None = None
        self._interrupted = True

    def add(self, update: SessionUpdate) -> str:
        """Take the turn's next update, and return the text that it adds.

        That is "" for every update but an `AgentMessageChunk` of text. Pass the others too, since a
        tool call tells where one message ends.
        """
        if type(update) is not AgentMessageChunk:
            self._interrupted |= type(update) is ToolCall
            return ""
        if not (text := update.text):
            return ""
        lead, message_id, last_id = "", update.message_id, self._message_id
        if message_id != last_id if message_id and last_id else self._interrupted:
            lead = self._characters.finish()
            if self.messages and (lead or self._last != "\n") and text[0] != "\n":
                lead += "\n"
            self.messages += 1
        self._message_id, self._interrupted, self._last = message_id or last_id, False, text[-1]
        return lead + self._characters.add(text)

    def finish(self) -> str:
        """Return what to write at the turn's end, which is "" unless half a character is left.

        That half is given as the replacement character, U+FFFD.
        """
        return self._characters.finish()


@attrs.frozen
class PromptText:
    """What `Session.prompt_text` returns: the agent's message, and the turn's `response`.

    `text` leaves out the agent's thoughts. If `truncated` is true, the message was longer than
    `max_bytes`, and `text` is only its start.
    """

    text: str
    truncated: bool
    response: PromptResponse


class TextCollector:
    """Gathers whole characters of the agent's message, up to `max_bytes` of UTF-8."""

    def __init__(self, max_bytes: int) -> None:
        if max_bytes < 0:
            raise ValueError("max_bytes cannot be negative")
        self._max_bytes = max_bytes
        self._data, self._joiner = bytearray(), MessageJoiner()
        self.truncated = False

    def add(self, updates: Iterable[SessionUpdate]) -> None:
        text = "".join(map(self._joiner.add, updates))
        if not self.truncated:
            self._data += text.encode()
            self.truncated = len(self._data) > self._max_bytes

    @property
    def text(self) -> str:
        self._data += self._joiner.finish().encode()
        # Of a character that the limit cuts, nothing is kept.
        return self._data[: self._max_bytes].decode(errors="ignore")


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

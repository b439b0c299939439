"""One turn, and what its end means. ECA says that a turn is over, but never how it went."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal, TypeAlias

import attrs

from ._content import (
    Content,
    ImageContent,
    ProgressContent,
    ReasonText,
    TextContent,
    ToolCallRejected,
    ToolCallRun,
)
from ._requests import Prompt, PromptResult

TurnStatus: TypeAlias = Literal["finished", "cancelled", "login", "rejected", "failed"]

_NOTICE = re.compile(r"\s*(Hook '|System prompt changed)")
_ERROR = re.compile(r"^(Error:|LLM response status)", re.M)
_MAX_REASON = 2000


@attrs.frozen(kw_only=True)
class TurnResult:
    """How a turn ended.

    `status` is "finished" for a whole answer, and "cancelled" for a turn that you stopped.
    "rejected" means that a rejected tool call ended the turn, "login" that the next prompt
    answers a step of a login, and "failed" that the provider failed, perhaps after a part of the
    answer. For a failure, `reason` has the server's words.
    """

    chat_id: str
    status: TurnStatus
    model: str | None = None
    reason: str = ""


@attrs.frozen(eq=False)
class Timer:
    """A wait that the client needs. Hand it to `handle_timer` once `seconds` have passed."""

    seconds: float
    _expire: Callable[[], object] = attrs.field(repr=False)


@attrs.define(eq=False)
class Turn:
    number: int
    chat_id: str
    prompt: Prompt
    sent: bool = False
    answer: PromptResult | None = None
    finished: bool = False
    stopping: bool = False
    successor: Turn | None = None
    timer: Timer | None = None
    # The turn before was given up, so a "finished" is that one's until this one has begun.
    wary: bool = False
    went_idle: bool = False
    cut_short: bool = False
    # What has come since the model last spoke.
    system_text: str = ""
    rejected: bool = False

    def hear(self, role: str, content: Content) -> None:
        """Take content of the turn's own chat."""
        if type(content) is TextContent and role == "system":
            if not _NOTICE.match(content.text):
                self.system_text = (self.system_text + content.text)[-_MAX_REASON:]
        elif type(content) is ProgressContent:
            self.finished |= content.state == "finished" and not self.wary
        elif type(content) is ToolCallRejected:
            self.rejected = True
        elif role == "user":
            self.wary = False
        elif isinstance(content, TextContent | ReasonText | ImageContent):
            self.system_text, self.rejected = "", False
        elif type(content) is ToolCallRun:
            self.system_text = ""

    def result(self, *, logging_in: bool) -> TurnResult:
        answer, reason = self.answer or PromptResult(), self.system_text.strip()
        # A command and a step of a login are answered by system text. A prompt is not.
        is_prompt = not self.prompt.message.lstrip().startswith("/")
        is_prompt &= answer.status not in ("login", "idle")
        status: TurnStatus = "finished"
        if self.stopping:
            status = "cancelled"
        elif logging_in:
            status = "login"
        elif self.rejected:
            status = "rejected"
        elif reason and (is_prompt or _ERROR.search(reason)):
            status = "failed"
        elif self.cut_short:
            status, reason = "failed", "the provider's answer stopped before its end"
        reason = reason if status == "failed" else ""
        return TurnResult(chat_id=self.chat_id, status=status, model=answer.model, reason=reason)

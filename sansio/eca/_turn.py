"""One turn, and what its end means. ECA says that a turn is over, but never how it went."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal, TypeAlias

import attrs

from .. import eca

TurnStatus: TypeAlias = Literal["finished", "cancelled", "login", "rejected", "failed"]

_NOTICE = re.compile(r"\s*(Hook '|System prompt changed)")
_ERROR = re.compile(r"^(Error:|LLM response status)", re.M)
_MAX_REASON = 2000


@attrs.frozen(kw_only=True)
class TurnResult:
    """How a turn ended. ECA does not say, so the client works it out from the turn's content.

    Attributes:
        chat_id: The chat in which the turn ran.
        status: "finished" means that the answer is whole, and "cancelled" that you stopped the
            turn. "rejected" means that a rejected tool call ended it. "login" means that the next
            prompt answers a step of a login. "failed" means that the provider failed, perhaps after
            a part of the answer.
        model: The model that answered, if the server named one.
        reason: Why the turn failed, in the server's words if it gave any. Otherwise it is empty.
    """

    chat_id: str
    status: TurnStatus
    model: str | None = None
    reason: str = ""


@attrs.frozen(eq=False)
class Timer:
    """A wait that a `ClientConnection` needs, as `take_timers` returns it.

    Pass it to `handle_timer` once `seconds` have passed. You never have to cancel one.
    """

    seconds: float
    _expire: Callable[[], object] = attrs.field(repr=False)


@attrs.define(eq=False)
class Turn:
    number: int
    chat_id: str
    prompt: eca.Prompt
    sent: bool = False
    answer: eca.PromptResult | None = None
    finished: bool = False
    stopping: bool = False
    successor: Turn | None = None
    timer: Timer | None = None
    # We gave up on the turn before, so its "finished" may still come. Until this turn has begun,
    # a "finished" is taken to be that one.
    wary: bool = False
    went_idle: bool = False
    cut_short: bool = False
    # What has come since the model last spoke.
    system_text: str = ""
    rejected: bool = False

    def hear(self, role: str, content: eca.Content) -> None:
        """Take content of the turn's own chat."""
        if type(content) is eca.TextContent and role == "system":
            if not _NOTICE.match(content.text):
                self.system_text = (self.system_text + content.text)[-_MAX_REASON:]
        elif type(content) is eca.ProgressContent:
            self.finished |= content.state == "finished" and not self.wary
        elif type(content) is eca.ToolCallRejected:
            self.rejected = True
        elif role == "user":
            self.wary = False
        elif isinstance(content, eca.TextContent | eca.ReasonText | eca.ImageContent):
            self.system_text, self.rejected = "", False
        elif type(content) is eca.ToolCallRun:
            self.system_text = ""

    def result(self, *, logging_in: bool) -> TurnResult:
        answer, reason = self.answer or eca.PromptResult(), self.system_text.strip()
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

"""The text of a task's working messages, which for some agents is the whole answer.

Nothing on the wire says how one such message relates to those before it. Real agents send
separate remarks, or the pieces of one text, or pieces and then their sum, or the text so far.
"""

from __future__ import annotations

from itertools import pairwise

from .._surrogates import is_cut, mended


class Progress:
    """Takes the text of each working message in turn."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._in_pieces = False  # Some message was plainly a piece of a longer text.
        self._joined: str | None = None

    def add(self, text: str) -> str:
        """Return as much of the text as is not a repeat."""
        self._joined = None
        count = self.repeated(text)
        # Among a model's tokens, one may well be the same as those before it, as in "1", "0", "0".
        is_token = (self._in_pieces or _is_piece(text)) and len(text.split()) == 1
        if count and (not is_token or 1 < count == len(self._texts)):
            self._texts[-count:] = [text]
            return ""
        if self._extends(text):
            last, self._texts[-1] = self._texts[-1], text
            return text[len(last) :]
        self._texts.append(text)
        self._in_pieces |= _is_piece(text)
        return text

    def continues(self, text: str) -> bool:
        """Whether this text, if it came next, would belong on the same line as the last."""
        if not self._texts:
            return False
        return self._extends(text) or _joins(self._texts[-1], text, self._in_pieces)

    def _extends(self, text: str) -> bool:
        """Whether the text is all of the last one, and then another word."""
        last = self._texts[-1] if self._texts else ""
        if not last[:1].isalnum() or not text.startswith(last) or len(text.split()) < 2:
            return False
        return len(text) > len(last) and not (last[-1].isalnum() and text[len(last)].isalnum())

    def repeated(self, text: str) -> int:
        """Return how many of the latest messages add up to this text, or 0 if none do."""
        wanted = "".join(text.split())
        end = len(wanted)
        for count, earlier in enumerate(reversed(self._texts) if wanted else (), 1):
            earlier = "".join(earlier.split())
            if not wanted.endswith(earlier, 0, end):
                break
            if not (end := end - len(earlier)):
                return count
        return 0

    @property
    def text(self) -> str:
        if self._joined is None:
            texts = self._texts if self._in_pieces else list(dict.fromkeys(self._texts))
            joined = texts[:1]
            for last, text in pairwise(texts):
                joined.append(text if _joins(last, text, self._in_pieces) else f"\n{text}")
            self._joined = mended("".join(joined))
        return self._joined


def _is_piece(text: str) -> bool:
    """A remark that stands alone neither starts nor ends with a space."""
    return text.startswith(" ") or text.endswith(" ") or is_cut(text)


def _joins(last: str, text: str, in_pieces: bool) -> bool:
    if last[-1].isspace() or text[0].isspace() or is_cut(last):
        return True
    # A model's tokens end inside words too, but a capital after a sentence starts afresh.
    ended = " " in last.strip() or (last[-1] in ".!?" and last[-2:-1].islower())
    return in_pieces and not (ended and text[0].isupper())

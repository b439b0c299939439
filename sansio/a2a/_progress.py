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

    def add(self, text: str) -> str:
        """Return as much of the text as is not a repeat."""
        last = self._texts[-1] if self._texts else ""
        count = self.repeated(text)
        # One piece may well equal the piece before it, as in "very ", "very ".
        if count > 1 or (count == 1 and not _is_piece(text)):
            self._texts[-count:] = [text]
            return ""
        if _goes_on_from(last, text):
            self._texts[-1] = text
            return text[len(last) :]
        self._texts.append(text)
        return text

    def continues(self, text: str) -> bool:
        """Whether this text, if it came next, would belong on the same line as the last."""
        last = self._texts[-1] if self._texts else ""
        in_pieces = any(map(_is_piece, self._texts[-8:]))
        return bool(last) and (_goes_on_from(last, text) or _joins(last, text, in_pieces))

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
        in_pieces = any(map(_is_piece, self._texts))
        texts = self._texts if in_pieces else list(dict.fromkeys(self._texts))
        joined = texts[:1]
        for last, text in pairwise(texts):
            joined.append(text if _joins(last, text, in_pieces) else f"\n{text}")
        return mended("".join(joined))


def _is_piece(text: str) -> bool:
    """A remark that stands alone neither starts nor ends with a space."""
    return text.startswith(" ") or text.endswith(" ") or is_cut(text)


def _joins(last: str, text: str, in_pieces: bool) -> bool:
    if last[-1].isspace() or text[0].isspace() or is_cut(last):
        return True
    # A model's tokens end inside words too, but a capital after a sentence starts afresh.
    ended = " " in last.strip() or (last[-1] in ".!?" and last[-2:-1].islower())
    return in_pieces and not (ended and text[0].isupper())


def _goes_on_from(last: str, text: str) -> bool:
    """Whether the text is all of the last one and some more words."""
    if not last[:1].isalnum() or len(text) <= len(last) or not text.startswith(last):
        return False
    return not (last[-1].isalnum() and text[len(last)].isalnum())

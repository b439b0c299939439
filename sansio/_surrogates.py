"""Text whose chunks are cut inside a character, as those of a peer in JavaScript may be."""

from __future__ import annotations


def is_cut(text: str) -> bool:
    """Whether it ends in the first half of a surrogate pair."""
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

"""Artifacts that are being written in chunks.

Some callers, Google's ADK among them, take a chunk for a preview and keep only the update that has
`lastChunk`. So an artifact that was written in chunks ends with one update that has all of it.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import Any

import attrs

from .._models import Artifact, Part, lines_of, text_of

_PART_COST = 256  # What one more part costs in each snapshot of a task, in bytes of text.


class ArtifactId(str):
    """What `write` returns. A handler that returns it in turn has not said anything by that."""

    __slots__ = ()


class Draft:
    """What has been written to an artifact, for as long as that is small enough to repeat."""

    ends_in_text = True

    def __init__(self, first: Artifact, limit: int, *, is_open: bool = True) -> None:
        """`first` is the first chunk, or all that earlier runs have written and perhaps ended."""
        self.id, self.plain_id = ArtifactId(first.artifact_id), str(first.artifact_id)
        self._head, self._limit, self._size = first, limit, 0
        self._pieces: list[str | Part] = []
        self._add_parts(first)
        self.is_open, self._sent = is_open, 0  # Roughly how much callers have had as a whole.
        if not is_open:
            chunks = [b for a, b in pairwise(self._pieces) if type(a) is str and type(b) is str]
            self._sent = self._size - sum(len(text) + _PART_COST for text in chunks)

    def add_text(self, text: str) -> None:
        self._size += len(text)
        self.is_open = self.ends_in_text = True
        if self._size <= self._limit:
            self._pieces.append(text)

    def add(self, chunk: Artifact) -> None:
        head = self._head
        self._head = attrs.evolve(
            head,
            name=chunk.name or head.name,
            description=chunk.description or head.description,
            metadata={**(head.metadata or {}), **(chunk.metadata or {})} or None,
        )
        self._add_parts(chunk)

    def _add_parts(self, chunk: Artifact) -> None:
        for part in chunk.parts:
            if part.text is not None and not (part.metadata or part.media_type or part.filename):
                self.add_text(part.text)
                continue
            self._size += len(part.text or part.raw or part.url or repr(part.data))
            self.ends_in_text = part.text is not None
            if self._size <= self._limit:
                self._pieces.append(part)

    def joined(self) -> Artifact:
        parts: list[str | Part] = []
        for is_text, group in groupby(self._pieces, lambda piece: isinstance(piece, str)):
            run: list[Any] = list(group)
            parts += ["".join(run)] if is_text else run
        return attrs.evolve(self._head, parts=parts)

    def whole(self, *, final: bool) -> Artifact | None:
        """Return the artifact with its text joined, or None if it is not to be repeated now.

        One that is ended again and again, as by each of many turns, is repeated only when it has
        doubled or that is `final`. The task would otherwise grow by the square of its turns.
        """
        if self._size > self._limit or (not final and 2 * self._sent > self._size):
            return None
        self._sent = self._size
        return self.joined()


def unwritten(parts: Iterable[Part], drafts: Iterable[Draft]) -> list[str | Part]:
    """Return what a message has that these artifacts lack, as the parts of one more artifact."""
    written = [draft.joined() for draft in drafts]
    others = [part for each in written for part in each.parts]
    texts = ["", text_of(others), *(each.text for each in written)]
    text = lines_of(parts)  # An artifact's text parts would be joined with no line break.
    is_new = "".join(text.split()) not in ["".join(each.split()) for each in texts]
    known = set(map(id, others))
    return [text] * is_new + [part for part in parts if part.text is None and id(part) not in known]

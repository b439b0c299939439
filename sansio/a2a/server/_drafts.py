"""Artifacts that are being written in chunks.

Some callers, Google's ADK among them, take a chunk for a preview and keep only the update that has
`lastChunk`. So an artifact that was written in chunks ends with one update that has all of it.
"""

from __future__ import annotations

from itertools import groupby
from typing import Any

import attrs

from .._models import Artifact, Part


class ArtifactId(str):
    """What `write` returns. A handler that returns it in turn has not said anything by that."""

    __slots__ = ()


class Draft:
    """What has been written to an artifact, for as long as that is small enough to repeat."""

    def __init__(self, id: str, limit: int, earlier: Artifact | None) -> None:
        self.id = ArtifactId(id)
        self.plain_id = str(id)
        self.is_text = True
        """The last chunk ended in text."""
        self._head = Artifact(artifact_id=self.plain_id)
        self._pieces: list[str | Part] = []
        self._limit, self._size = limit, 0
        if earlier:
            self.add(earlier)
        self._sent = self._size  # How much of it callers have had as a whole.

    def add_text(self, text: str) -> None:
        self._size += len(text)
        self.is_text = True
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
        for part in chunk.parts:
            if part.text is not None and not (part.metadata or part.media_type or part.filename):
                self.add_text(part.text)
                continue
            self._size += len(part.text or part.raw or part.url or repr(part.data))
            self.is_text = part.text is not None
            if self._size <= self._limit:
                self._pieces.append(part)

    def whole(self, *, final: bool) -> Artifact | None:
        """Return the artifact with its text joined, or None if it is not to be repeated.

        One that is ended again and again, as by each of many turns, is repeated only when it has
        doubled or that is `final`. The task would otherwise grow by the square of its turns.
        """
        if self._size > self._limit or (not final and 2 * self._sent > self._size):
            return None
        self._sent = self._size
        parts: list[str | Part] = []
        for is_text, group in groupby(self._pieces, lambda piece: isinstance(piece, str)):
            run: list[Any] = list(group)
            parts += ["".join(run)] if is_text else run
        return attrs.evolve(self._head, parts=parts)

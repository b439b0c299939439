"""Saving a part to a file that is new, whole, and inside its folder."""

from __future__ import annotations

import contextlib
import itertools
import os
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sansio.a2a import Artifact, Message, Part
from sansio.a2a.flows import Chunk, file_name, joined_parts


class SaveProgress(NamedTuple):
    """What a client's `save` passes to `on_progress`: `size` bytes of the file `name` have been
    written. `total` is the whole size, or None if the server has not said."""

    name: str
    size: int
    total: int | None


def named_parts(item: Artifact | Message | Part) -> list[tuple[Part, str]]:
    if not isinstance(item, Artifact):
        parts = [item] if isinstance(item, Part) else [p for p in item.parts if p.text is None]
        return [(part, file_name(part, "")) for part in parts]
    return [(part, file_name(part, item.name or item.artifact_id)) for part in joined_parts(item)]


class NewFile:
    """Grows under a temporary name. Unless it is committed, `discard` leaves nothing of it."""

    def __init__(self, folder: str | os.PathLike[str], name: str) -> None:
        self._folder = Path(folder)
        self._name = name
        self._temporary = self._folder / f".{os.urandom(8).hex()}.part"
        self._file: BinaryIO | None = None
        self._made: list[Path] = []

    def _open(self) -> BinaryIO:
        if self._file is None:
            self._made = [p for p in (self._folder, *self._folder.parents) if not p.exists()]
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file = self._temporary.open("xb")
        return self._file

    def write(self, chunk: Chunk) -> SaveProgress:
        file = self._open()
        file.write(chunk.data)
        return SaveProgress(self._name, file.tell(), chunk.total)

    def commit(self) -> Path:
        self._open().close()
        path = wanted = self._folder / self._name
        for number in itertools.count(1):
            try:
                path.open("xb").close()  # This claims the name, and follows no link.
                break
            except OSError:
                if not os.path.lexists(path):
                    raise
                path = wanted.with_stem(f"{wanted.stem}-{number}")
        try:
            self._temporary.replace(path)
        except OSError:
            path.unlink()
            raise
        self._file, self._made = None, []
        return path

    def discard(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):  # The flush fails again on a full disk.
                self._file.close()
            self._temporary.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for folder in self._made:
                folder.rmdir()

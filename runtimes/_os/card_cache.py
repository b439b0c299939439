"""Agent cards on disk, so that they outlast a process."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

from sansio import ProtocolError, _json
from sansio.a2a import CardCache
from sansio.a2a._cache import cache_key
from sansio.a2a.flows import CachedCard

from .folders import user_folder


class DiskCardCache(CardCache):
    """A `CardCache` that keeps each card in a file, so that it outlasts the process.

    Pass it to a client as `cache=`. `folder` is by default `sansio/cards` in the user's cache
    folder, and processes may share it. A damaged file counts as absent. If the folder cannot be
    written, cards are kept in memory only.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, *, ttl: float = 300.0) -> None:
        super().__init__(ttl=ttl)
        if folder is None:
            folder = user_folder("XDG_CACHE_HOME", "LOCALAPPDATA", ".cache") / "cards"
        self.folder = Path(folder)

    def _path(self, url: str) -> Path:
        return self.folder / f"{hashlib.sha256(cache_key(url).encode()).hexdigest()}.card"

    def get(self, url: str) -> CachedCard | None:
        try:
            return CachedCard.from_json(_json.loads(self._path(url).read_bytes()))
        except (OSError, ValueError, ProtocolError):
            return super().get(url)

    def put(self, url: str, card: CachedCard) -> None:
        path = self._path(url)
        temporary = path.with_suffix(f".{os.urandom(4).hex()}.card")
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            temporary.touch(0o600, exist_ok=False)
            temporary.write_bytes(_json.dumps(card.to_json()))
            temporary.replace(path)
        except OSError:
            super().put(url, card)
            with contextlib.suppress(OSError):
                temporary.unlink()

    def clear(self, url: str | None = None) -> None:
        super().clear(url)
        for path in self.folder.glob("*.card") if url is None else [self._path(url)]:
            with contextlib.suppress(OSError):
                path.unlink()

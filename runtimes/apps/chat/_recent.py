"""The chat's own note of its sessions, for agents that can load one but cannot list them."""

from __future__ import annotations

import hashlib
from datetime import UTC, datetime
from pathlib import Path

from sansio import acp

from ._history import PrivateHistory


class RecentSessions:
    """Those of one agent in one folder. Without `keep`, nothing is written."""

    def __init__(self, path: Path, agent: str, cwd: str, *, keep: bool) -> None:
        self._file, self._cwd, self._keep = PrivateHistory(path), cwd, keep
        # A command line or a URL may hold a key.
        self._key = hashlib.sha256(ascii((agent, cwd)).encode()).hexdigest()[:16]

    def add(self, session_id: str, prompt: str) -> None:
        if self._keep:
            now = datetime.now(UTC).isoformat(timespec="seconds")
            title = " ".join(prompt[:100].split())
            self._file.store_string("\n".join([self._key, now, title, session_id]))

    def sessions(self) -> list[acp.SessionInfo]:
        """The latest first, each named for its first prompt."""
        found: dict[str, acp.SessionInfo] = {}
        for record in self._file.load_history_strings():
            match record.split("\n", 3):
                case [self._key, when, title, name]:
                    latest = found[name].updated_at if name in found else when
                    found[name] = acp.SessionInfo(name, self._cwd, (), title, latest)
        return list(found.values())

"""The prompts of earlier chats, in a file that only their owner can read."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from prompt_toolkit.history import History

_MAX_BYTES = 1024 * 1024


class PrivateHistory(History):
    """One JSON string a line. If the file cannot be used, the history lasts for this chat."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def load_history_strings(self) -> Iterator[str]:
        lines: list[bytes] = []
        with contextlib.suppress(OSError):
            data = self._path.read_bytes()
            lines = data[-_MAX_BYTES:].splitlines()
            if len(data) > 2 * _MAX_BYTES:
                self._path.write_bytes(b"\n".join([*lines[1:], b""]))
        for line in reversed(lines):
            with contextlib.suppress(ValueError):
                if line.startswith(b'"'):
                    yield json.loads(line)

    def store_string(self, string: str) -> None:
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with open(self._path, "ab", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                file.write(json.dumps(string).encode() + b"\n")

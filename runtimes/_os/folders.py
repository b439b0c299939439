"""Where a user's files are kept."""

from __future__ import annotations

import os
import sys
from pathlib import Path


def user_folder(variable: str, on_windows: str, elsewhere: str) -> Path:
    """Return this library's folder in one of the user's, named by an XDG variable or by custom."""
    given = os.environ.get(variable) or (
        os.environ.get(on_windows) if sys.platform == "win32" else ""
    )
    return Path(given or os.path.expanduser(f"~/{elsewhere}"), "sansio")

"""Mentions of contexts in a prompt, and the local files that they can name."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
OPEN_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))\Z')

_MAX_LOOKED_AT = 20_000
_MAX_OFFERED = 200
_SKIPPED = {"node_modules", "__pycache__"}


def mention(name: str) -> str:
    return f'@"{name}"' if re.search(r"\s", name) else f"@{name}"


def existing(root: str, name: str) -> Path | None:
    """Return the absolute path of a file or a folder, if there is one of that name."""
    path = os.path.abspath(os.path.join(root, os.path.expanduser(name)))
    return Path(path) if os.path.isfile(path) or os.path.isdir(path) else None


def matching_paths(root: str, query: str) -> list[tuple[str, str]]:
    """Complete a path as a shell does, then add the deeper paths that contain `query`."""
    start = os.path.basename(query)
    folder = query.removesuffix(start)
    found = [
        folder + name
        for name in _names(os.path.join(root, os.path.expanduser(folder)))
        if name.lower().startswith(start.lower()) and (start or not name.startswith("."))
    ]
    if start and not folder:
        deeper = itertools.islice(_walk(root), _MAX_LOOKED_AT)
        found += [path for path in deeper if query.lower() in path.lower()]
    return [(path, "") for path in list(dict.fromkeys(found))[:_MAX_OFFERED]]


def _names(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            some = itertools.islice(entries, _MAX_LOOKED_AT)
            return sorted(entry.name + "/" * os.path.isdir(entry) for entry in some)
    except (OSError, ValueError):
        return []


def _walk(root: str) -> Iterator[str]:
    folders = [""]
    for folder in folders:  # It grows, so that the nearest paths come first.
        for name in _names(os.path.join(root, folder)):
            if not name.startswith(".") and name[:-1] not in _SKIPPED:
                path = folder + name
                yield path
                if name.endswith("/") and not os.path.islink(os.path.join(root, path[:-1])):
                    folders.append(path)

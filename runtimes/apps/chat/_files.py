"""Mentions of contexts in a prompt, and the local files that they can name."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
OPEN_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))\Z')

_Rules: TypeAlias = list[tuple[str, "GitIgnoreSpec"]]  # Each with its folder, the outermost first.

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
    """Complete a path as a shell does, then add the deeper paths that contain `query`.

    What git ignores is left out, except inside an ignored folder that the query names.
    """
    start = os.path.basename(query)
    folder = query.removesuffix(start)
    place = os.path.abspath(os.path.join(root, os.path.expanduser(folder)))
    rules = _rules_above(place, root)
    rules = [] if _is_ignored(rules, place + "/") else rules
    found = [
        folder + name
        for name in _names(place, rules)[0]
        if name.lower().startswith(start.lower()) and (start or not name.startswith("."))
    ]
    if start and not folder:
        deeper = itertools.islice(_walk(place, rules), _MAX_LOOKED_AT)
        found += [path for path in deeper if query.lower() in path.lower()]
    return [(path, "") for path in list(dict.fromkeys(found))[:_MAX_OFFERED]]


def _names(folder: str, rules: _Rules) -> tuple[list[str], _Rules]:
    """Return what a folder holds and does not ignore, and the rules that hold in it."""
    rules = rules + _rules_in(folder)
    try:
        with os.scandir(folder) as entries:
            some = itertools.islice(entries, _MAX_LOOKED_AT)
            names = sorted(entry.name + "/" * os.path.isdir(entry) for entry in some)
    except (OSError, ValueError):
        return [], rules
    return [name for name in names if not _is_ignored(rules, os.path.join(folder, name))], rules


def _walk(root: str, rules: _Rules) -> Iterator[str]:
    folders = [("", rules)]
    for folder, inherited in folders:  # It grows, so that the nearest paths come first.
        names, rules = _names(os.path.join(root, folder), inherited)
        for name in names:
            if not name.startswith(".") and name[:-1] not in _SKIPPED:
                path = folder + name
                yield path
                if name.endswith("/") and not os.path.islink(os.path.join(root, path[:-1])):
                    folders.append((path, rules))


def _rules_in(folder: str) -> _Rules:
    from pathspec import GitIgnoreSpec  # Only completion needs it.

    patterns: list[Any] = []
    for name in (".git/info/exclude", ".gitignore"):
        if os.path.isfile(path := os.path.join(folder, name)):
            with contextlib.suppress(OSError):
                for line in Path(path).read_text("utf-8-sig", "surrogateescape").split("\n"):
                    with contextlib.suppress(ValueError, re.error):  # Git passes over a bad one.
                        patterns += GitIgnoreSpec.from_lines([line]).patterns
    return [(os.path.join(folder, ""), GitIgnoreSpec(patterns))] if patterns else []


def _rules_above(folder: str, root: str) -> _Rules:
    """Those of the folders above, up to the top of the repository or else to `root`."""
    chain = [Path(folder), *Path(folder).parents]
    tops = [n for n, each in enumerate(chain) if os.path.exists(each / ".git")]
    tops += [n for n, each in enumerate(chain) if str(each) == os.path.abspath(root)]
    above = chain[1 : tops[0] + 1] if tops else []
    return [rule for each in reversed(above) for rule in _rules_in(str(each))]


def _is_ignored(rules: _Rules, path: str) -> bool:
    verdicts = (spec.check_file(path.removeprefix(base)).include for base, spec in reversed(rules))
    return next((each for each in verdicts if each is not None), False)

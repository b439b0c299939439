"""Finds what OpenCode's own configuration denies, so that making it ask loosens nothing."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from sansio import acp

# A string, which is kept, or what JSONC adds to JSON.
_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LAST_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|,(?=\s*[}\]])')


def asking_variables(cwd: str = ".", env: Mapping[str, str | None] | None = None) -> dict[str, str]:
    """Return the variables that make OpenCode ask before it edits a file or runs a command.

    Add them to the `env` of an agent that is to work in `cwd`. Other agents ignore them. What
    OpenCode's configuration denies stays denied. This raises `ValueError` if the variable
    `OPENCODE_PERMISSION` is set, and is not JSON.
    """
    environ = {**os.environ, **(env or {})}
    permissions = []
    for text in _configurations(Path(cwd).absolute(), environ):
        with suppress(ValueError, AttributeError):  # OpenCode itself reports a broken one.
            config = json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)))
            permissions.append(config.get("permission"))
    return acp.asking_environment(environ, permissions)


def _configurations(cwd: Path, environ: Mapping[str, str | None]) -> Iterator[str]:
    home = Path(environ.get("HOME") or os.path.expanduser("~"))
    mine = Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "opencode")
    folders = [mine, home / ".opencode", Path(environ.get("OPENCODE_CONFIG_DIR") or mine)]
    folders += [each / below for each in (cwd, *cwd.parents) for below in ("", ".opencode")]
    paths = [folder / f"opencode.{kind}" for folder in folders for kind in ("json", "jsonc")]
    for path in (*paths, mine / "config.json", Path(environ.get("OPENCODE_CONFIG") or mine)):
        with suppress(OSError):
            if path.is_file():
                yield path.read_text("utf-8-sig", "replace")
    yield environ.get("OPENCODE_CONFIG_CONTENT") or "{}"

"""Checks a child's command line and environment, and finds its program."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from .link import POSIX

Text: TypeAlias = str | os.PathLike[str]


def environment(changes: Mapping[str, str | None] | None, inherit: bool) -> dict[str, str]:
    """No error quotes a value, which may be a secret."""
    result = dict(os.environ) if inherit else {}
    for name, value in (changes or {}).items():
        if not isinstance(name, str):
            raise TypeError(f"a name in env must be a string, not {type(name).__name__}")
        if not name or "=" in name or "\0" in name:
            shown = "".join(name.partition("=")[:2])
            raise ValueError(f"{shown!r} cannot be the name of an environment variable")
        name = name if POSIX else name.upper()
        if value is None:
            result.pop(name, None)
        elif not isinstance(value, str):
            raise TypeError(f"env[{name!r}] must be a string or None, not {type(value).__name__}")
        elif "\0" in value:
            raise ValueError(f"env[{name!r}] holds a NUL character")
        else:
            result[name] = value
    return result


def arguments(argv: Sequence[Text]) -> list[str]:
    if isinstance(argv, str | bytes | os.PathLike):
        raise TypeError("argv is a list of arguments, such as ['ruff', 'server']; no shell is run")
    result = []
    for index, argument in enumerate(argv):
        if not isinstance(argument, str | os.PathLike):
            raise TypeError(f"argv[{index}] must be a string, not {type(argument).__name__}")
        result.append(os.fspath(argument))
        if "\0" in result[-1]:
            raise ValueError(f"argv[{index}] holds a NUL character")
    if not result or not result[0]:
        raise ValueError("argv must start with a command")
    return result


def locate(argv: list[str], cwd: Text | None, env: Mapping[str, str]) -> list[str]:
    """Find the program as a shell in `cwd` would, through PATH and, on Windows, PATHEXT."""
    command, base = argv[0], os.path.join(os.getcwd(), cwd) if cwd else ""
    if base and not os.path.isdir(base):
        raise NotADirectoryError(errno.ENOTDIR, f"there is no directory {base!r} to run it in")
    if os.path.dirname(command):
        folders = [os.path.dirname(command)]
    else:
        folders = os.get_exec_path(env if "PATH" in env else None)
    folders = [os.path.join(base, folder or os.curdir) for folder in folders]
    found = shutil.which(os.path.basename(command), path=os.pathsep.join(folders))
    if not found and not os.path.dirname(command):
        raise FileNotFoundError(errno.ENOENT, "no such command on PATH")
    # Windows runs these through cmd.exe, which no quoting keeps from acting on such text.
    is_batch = not POSIX and (found or command).lower().endswith((".bat", ".cmd"))
    if is_batch and set("".join(argv[1:])) & set('"%!^&|<>\r\n'):
        raise ValueError(f"{command!r} is a batch file, and cmd.exe would interpret an argument")
    return [found or command, *argv[1:]]

"""Checks a child's command line and environment, and finds its program."""

from __future__ import annotations

import errno
import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from .link import POSIX

Text: TypeAlias = str | os.PathLike[str]


def environment(changes: Mapping[str, str | None] | None, inherit: bool) -> dict[str, str]:
    """No error quotes a value, which may be a secret."""
    # Without SYSTEMROOT a program on Windows can hardly start, and has no sockets.
    result = {k: v for k, v in os.environ.items() if inherit or (k == "SYSTEMROOT" and not POSIX)}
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


def split(line: str) -> list[str]:
    """Split a command line into words, or raise ValueError.

    On Windows only double quotes group them, and a backslash is part of a path.
    """
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if not POSIX:
        lexer.quotes, lexer.escape = '"', ""
    return list(lexer)


def which(command: str, base: Text = "", env: Mapping[str, str] = os.environ) -> str | None:
    """Find a program through PATH and, on Windows, PATHEXT. Relative folders start at `base`."""
    folder, name = os.path.split(command)
    folders = [folder] if folder else os.get_exec_path(env if "PATH" in env else None)
    if POSIX:
        path = os.pathsep.join(os.path.join(base, each or os.curdir) for each in folders)
        return shutil.which(name, path=path)
    # shutil.which would look in the current folder first, where anyone's files may lie.
    endings = list(filter(None, env.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")))
    names = [name] if name.lower().endswith(tuple(endings)) else [name + each for each in endings]
    paths = (os.path.join(base, each.strip('"'), n) for each in folders if each for n in names)
    return next((os.path.abspath(path) for path in paths if os.path.isfile(path)), None)


def locate(argv: list[str], cwd: Text | None, env: Mapping[str, str]) -> list[str]:
    """Find the program as a shell in `cwd` would, or raise an `OSError`."""
    command, base = argv[0], os.path.join(os.getcwd(), cwd) if cwd else ""
    if base and not os.path.isdir(base):
        raise NotADirectoryError(errno.ENOTDIR, f"there is no directory {base!r} to run it in")
    found = which(command, base, env)
    if not found and not os.path.dirname(command):
        raise FileNotFoundError(errno.ENOENT, "no such command on PATH")
    if not found and not POSIX:  # Windows would take it as relative to our own folder.
        found = os.path.abspath(os.path.join(base, command))
    # Windows runs these through cmd.exe, which no quoting keeps from acting on such text.
    is_batch = not POSIX and (found or command).lower().endswith((".bat", ".cmd"))
    if is_batch and set("".join(argv[1:])) & set('"%!^&|<>\r\n'):
        raise ValueError(f"{command!r} is a batch file, and cmd.exe would interpret an argument")
    return [found or command, *argv[1:]]

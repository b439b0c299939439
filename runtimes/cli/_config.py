"""The user's TOML file, and the checking of its tables.

A table is checked against a description of what each key may hold: a type, a table of keys, a
set of choices, or a tuple of alternatives.
"""

from __future__ import annotations

import codecs
import difflib
import os
import tomllib
from pathlib import Path
from typing import Any

from .._os.folders import user_folder
from ._output import CommandError

_TOP_LEVEL = {"default_profile": str, "profiles": dict, "agents": dict}
_WANTED = {
    str: "a string in quotes",
    bool: "true or false",
    int: "a whole number from 0 up",
    float: "a number from 0 up",
    list: "an array of strings",
    dict: "a table of strings",
}


class ProfileError(CommandError):
    """The message names the file and the key. It never quotes a value, which may be a secret."""


def config_path() -> Path:
    if given := os.environ.get("SANSIO_CONFIG"):
        return Path(os.path.expanduser(given))
    return user_folder("XDG_CONFIG_HOME", "APPDATA", ".config") / "config.toml"


def read_config() -> dict[str, Any]:
    """Return the file's content. Each table is unchecked, so that its mistakes spare the others."""
    path = config_path()
    try:
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell saves.
        config = tomllib.loads(data.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n"))
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not os.environ.get("SANSIO_CONFIG"):
            return {}
        raise ProfileError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ProfileError(f"{path} is not UTF-8, as TOML must be; save it so") from None
    except ValueError as error:
        raise ProfileError(f"{path} is not valid TOML: {error}") from None
    for key, value in config.items():
        if not isinstance(value, _TOP_LEVEL.get(key, ())):
            known = 'default_profile = "NAME", and tables such as [profiles.NAME] or [agents.NAME]'
            raise mistake(key, f"expected only {known}")
    return config


def read_profiles(table: str = "profiles") -> dict[str, Any]:
    """Return the unchecked tables of the A2A agents, or with "agents" of the ACP agents."""
    return read_config().get(table, {})  # type: ignore[no-any-return]


def mistake(key: str, problem: object) -> ProfileError:
    return ProfileError(f"{config_path()}: {key}: {problem}")


def _fits(value: Any, kind: Any) -> bool:
    if isinstance(kind, dict):
        return isinstance(value, dict)
    if isinstance(kind, set):
        return isinstance(value, str) and value in kind
    if kind in (int, float):
        return type(value) in (int, kind) and value >= 0
    return type(value) is kind


def check(key: str, value: Any, expected: Any) -> None:
    kinds = expected if isinstance(expected, tuple) else (expected,)
    kind = next((kind for kind in kinds if _fits(value, kind)), None)
    if kind is None:
        raise mistake(key, f"expected {' or '.join(map(wanted, kinds))}")
    if kind is str and "\0" in value:
        raise mistake(key, "it has a NUL character")
    if kind is list:
        for index, item in enumerate(value):
            check(f"{key}[{index}]", item, str)
    elif isinstance(value, dict):
        for name, item in value.items():
            if isinstance(kind, dict) and name not in kind:
                close = difflib.get_close_matches(name.lower(), kind, 1)
                advice = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(kind)}"
                raise mistake(f"{key}.{name}", f"unknown key; {advice}")
            check(f"{key}.{name}", item, kind[name] if isinstance(kind, dict) else str)


def wanted(kind: Any) -> str:
    if isinstance(kind, set):
        return " or ".join(f'"{choice}"' for choice in sorted(kind))
    return "a table" if isinstance(kind, dict) else _WANTED[kind]

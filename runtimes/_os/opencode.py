"""Makes OpenCode ask before it acts, without loosening what its own configuration denies."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_TOOLS = ("edit", "bash")
# A string, which is kept, or what JSONC adds to JSON.
_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LAST_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|,(?=\s*[}\]])')


def asking_variables(cwd: str = ".", env: Mapping[str, str | None] | None = None) -> dict[str, str]:
    """Return the variables that make OpenCode ask before it edits a file or runs a command.

    Add them to the `env` of an agent that is to work in `cwd`. Other agents ignore them. They
    override what OpenCode's JSON configuration allows, for all of its agents or for one, and what
    it denies stays denied. This raises `ValueError` if the variable `OPENCODE_PERMISSION` is set,
    and is not JSON.
    """
    environ = {**os.environ, **(env or {})}
    try:
        given = json.loads(environ.get("OPENCODE_PERMISSION") or "{}")
    except ValueError:
        raise ValueError("the variable OPENCODE_PERMISSION is not JSON") from None
    configs = list(map(_parsed, _configurations(Path(cwd).absolute(), environ)))
    common = [*(config.get("permission") for config in configs), given]
    rules = {tool: rule for tool, rule in _table(given).items() if tool not in _TOOLS}
    rules |= {tool: _asking(_rules(common, tool)) for tool in _TOOLS}
    variables = {"OPENCODE_PERMISSION": json.dumps(rules, separators=(",", ":"))}
    # An agent's own rules win over that variable, so they are overridden where they stand.
    inline = configs[-1]
    for (section, name), own in _agents(configs).items():
        for tool in _TOOLS:
            its = _rules(own, tool)
            if allowed := [pattern for pattern, action in its if action == "allow"]:
                its += [rule for rule in _rules(common, tool) if rule[0] not in allowed]
                agent = inline.setdefault(section, {}).setdefault(name, {})
                agent["permission"] = _table(agent.get("permission", {})) | {tool: _asking(its)}
                variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(inline)
    return variables


def _table(value: Any) -> dict[str, Any]:
    """A bare action, such as "allow", stands for a table that gives it to everything."""
    return value if isinstance(value, dict) else {"*": value}


def _rules(permissions: list[Any], tool: str) -> list[tuple[str, Any]]:
    """Each pattern that these `permission` members have for a tool, with its action."""
    tables = map(_table, permissions)
    return [rule for each in tables for rule in _table(each.get(tool, each.get("*"))).items()]


def _asking(rules: list[tuple[str, Any]]) -> str | dict[str, str]:
    """One rule that denies all that `rules` deny, and asks for the rest."""
    denied = {pattern: "deny" for pattern, action in rules if action == "deny"}
    if not denied or "*" in denied:
        return "deny" if denied else "ask"
    # OpenCode merges this with the earlier table, and the last pattern that matches counts.
    return {
        "*": "ask",
        **{pattern: "ask" for pattern, _ in rules if pattern not in denied},
        **denied,
    }


def _agents(configs: list[dict[str, Any]]) -> dict[tuple[str, str], list[Any]]:
    """The permissions that are given to each agent, by its section and its name."""
    found: dict[tuple[str, str], list[Any]] = {}
    for config, section in itertools.product(configs, ("agent", "mode")):
        with suppress(AttributeError):  # OpenCode itself reports a broken file.
            for name, agent in config.get(section, {}).items():
                switches = [  # The older way to say it.
                    {"edit" if tool in ("write", "patch") else tool: "allow" if on else "deny"}
                    for tool, on in agent.get("tools", {}).items()
                ]
                found.setdefault((section, name), []).extend([*switches, agent.get("permission")])
    return found


def _parsed(text: str) -> dict[str, Any]:
    with suppress(ValueError, TypeError):  # OpenCode itself reports a broken file.
        return {**json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)))}
    return {}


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

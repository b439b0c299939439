"""Reading a call from a request's metadata or a message's text."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ._skills import ContractError, Skill, describe_arguments


class Call(NamedTuple):
    kind: str  # "skill" or "command"
    name: str
    skill: Skill
    arguments: Mapping[str, Any]


class Contract:
    def __init__(self, skills: Mapping[str, Skill], commands: Mapping[str, Skill]) -> None:
        self._tables = {"skill": dict(skills), "command": dict(commands)}

    def read(self, metadata: Mapping[str, Any], text: str) -> Call | None:
        """Return the call, or None for plain text. Raise `ContractError` if a rule is broken."""
        compass = metadata.get("compass")
        if compass is not None and not isinstance(compass, Mapping):
            raise ContractError("metadata.compass must be an object")
        if not compass:
            return self._from_text(text) if text.lstrip().startswith("/") else None
        kinds = [kind for kind in self._tables if kind in compass]
        if len(kinds) != 1:
            found = "both" if kinds else "neither"
            raise ContractError(
                f"metadata.compass must have exactly one of skill and command, and it has {found}"
            )
        kind, name, arguments = kinds[0], compass[kinds[0]], compass.get("arguments")
        if not isinstance(name, str) or not name.strip():
            raise ContractError(f"metadata.compass.{kind} must be a non-empty string")
        if arguments is not None and not isinstance(arguments, Mapping):
            raise ContractError("metadata.compass.arguments must be an object")
        return Call(kind, name.strip(), self._find(kind, name.strip()), arguments or {})

    def _from_text(self, text: str) -> Call:
        word, *rest = text.strip().split(maxsplit=1)
        skill = self._find("skill", word[1:])
        rule = f"the arguments after {word} must be a JSON object"
        try:
            arguments = json.loads(rest[0]) if rest else {}
        except (ValueError, RecursionError) as error:
            raise ContractError(f"{rule}: {error}") from None
        if not isinstance(arguments, dict):
            raise ContractError(rule)
        return Call("skill", word[1:], skill, arguments)

    def _find(self, kind: str, name: str) -> Skill:
        if name in self._tables[kind]:
            return self._tables[kind][name]
        if kind == "command":
            raise ContractError(f"the write command {name[:100]!r} is not enabled")
        raise ContractError(f"the skill {name[:100]!r} is unknown")

    def help(self) -> str:
        lines = [
            'To call a skill, send the text /SKILL {"argument": "value"}, or set the request\'s',
            'metadata.compass to {"skill": "SKILL", "arguments": {"argument": "value"}}.',
            'A write command is called by metadata only, with "command" in place of "skill".',
        ]
        for title, table in zip(("Skills", "Write commands"), self._tables.values(), strict=True):
            lines += ["", f"{title}:" if table else f"{title}: none is enabled."]
            for name, skill in table.items():
                lines.append(f"- {name}: {skill.description}")
                lines += [f"  - {line}" for line in describe_arguments(skill)]
        return "\n".join(lines)

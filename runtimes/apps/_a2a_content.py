"""What the A2A commands and the chat share: a file as a part, and a card or task as lines."""

from __future__ import annotations

import mimetypes
import re
from collections.abc import Iterator
from pathlib import Path

from sansio.a2a import AgentCard, AgentInterface, Part, SecurityScheme, Task

_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
# Formats that may be written in plain characters, and whose own name says more than "text".
_WELL_KNOWN = re.compile(
    r"text/(?!x-|vnd\.|prs\.)|message/|image/(png|jpeg|gif|webp|svg)|application/(json|xml|pdf)$"
)


def attachment(path: Path) -> Part:
    """Return a file's bytes as they are, with its name and its media type."""
    raw = path.read_bytes()
    kind, compression = mimetypes.guess_type(f"file{''.join(path.suffixes)}")
    if compression:
        kind = None
    elif path.suffix.lower() == ".md":
        kind = "text/markdown"
    elif not _WELL_KNOWN.match(kind or "") and _is_text(raw):
        # The system's table lacks most languages, and takes TypeScript for a video or a Qt file.
        kind = "text/plain"
    return Part(raw=raw, filename=path.name, media_type=kind or "application/octet-stream")


def _is_text(raw: bytes) -> bool:
    if raw.startswith((b"\xff\xfe", b"\xfe\xff")):
        raw = raw.decode("utf-16", "replace").encode()
    return not _BINARY.search(raw)


def one_line(text: str) -> str:
    return " ".join(text.split())


def task_row(task: Task) -> tuple[str, ...]:
    time = task.status.timestamp
    return task.id, task.state.label, f"{time:%Y-%m-%dT%H:%M:%SZ}" if time else "-", task.context_id


def interface_line(interface: AgentInterface) -> str:
    tenant = interface.tenant and f", tenant {interface.tenant}"
    dialect = f"{interface.protocol_binding} {interface.protocol_version}"
    return one_line(f"{interface.url} ({dialect}{tenant})")


def card_lines(card: AgentCard) -> Iterator[str]:
    can = card.capabilities
    flags = {
        "streaming": can.streaming,
        "push notifications": can.push_notifications,
        "extended card": can.extended_agent_card,
    }
    yield one_line(f"{card.name} {card.version}")
    yield from filter(None, [card.description])
    facts = {
        "provider": f"{card.provider.organization} {card.provider.url}" if card.provider else "",
        "documentation": card.documentation_url,
        "capabilities": ", ".join(name for name, flag in flags.items() if flag) or "none",
        "input": ", ".join(card.default_input_modes),
        "output": ", ".join(card.default_output_modes),
    }
    yield ""
    yield from (f"{name}: {one_line(text)}" for name, text in facts.items() if text)
    skills = [
        f"{skill.id}: {skill.name}. {skill.description}"
        + f" [{', '.join(skill.tags)}]" * bool(skill.tags)
        for skill in card.skills
    ]
    yield from _listed("skills", skills)
    yield from security_lines(card)
    extensions = [f"{e.uri}{' (required)' * e.required} {e.description}" for e in can.extensions]
    yield from _listed("extensions", extensions)
    yield from _listed("interfaces", list(map(interface_line, card.supported_interfaces)))


def security_lines(card: AgentCard) -> Iterator[str]:
    schemes = [f"{name}: {_scheme(scheme)}" for name, scheme in card.security_schemes.items()]
    yield from _listed("security schemes", schemes)
    choices = [
        " and ".join(
            name + f" ({', '.join(scopes)})" * bool(scopes) for name, scopes in each.schemes.items()
        )
        for each in card.security_requirements
    ]
    if choices:
        yield one_line(f"requires: {' or '.join(choice or 'nothing' for choice in choices)}")


def _scheme(scheme: SecurityScheme) -> str:
    where = scheme.name and f"{scheme.name} in the {scheme.location}"
    details = (scheme.scheme, where, *(scheme.flows or ()), scheme.open_id_connect_url)
    return ", ".join(filter(None, (scheme.type or "unknown", *details, scheme.description)))


def _listed(name: str, items: list[str]) -> Iterator[str]:
    yield f"{name}:" if items else f"{name}: none"
    yield from (f"  {one_line(item)}" for item in items)

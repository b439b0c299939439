"""`sansio acp registry`: list agents, and how to start them."""

from __future__ import annotations

import argparse
import platform
import shlex
import sys

from sansio import LocalProtocolError, acp
from sansio.http import HTTPError

from .._os.traffic import TrafficLog
from ..blocking.acp import load_registry
from ._output import CommandError, UsageError, json_line, note, write_text
from ._traffic import add_traffic_arguments, traffic_log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Nothing is installed or run."
    parser.add_argument("query", nargs="*", metavar="QUERY", help="words to look for")
    parser.add_argument(
        "--registry",
        default=acp.REGISTRY_URL,
        metavar="URL|FILE",
        help="where the registry is (%(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print each entry as a line of JSON")
    add_traffic_arguments(parser)
    parser.set_defaults(run=_run)


def this_platform() -> str:
    machine = platform.machine().lower()
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    return f"{'windows' if sys.platform == 'win32' else sys.platform}-{machine}"


def _describe(agent: acp.RegistryAgent) -> str:
    try:
        command = agent.command(platform=this_platform())
    except LookupError as error:
        how = str(error)
    else:
        settings = [f"{name}={value}" for name, value in command.env.items()]
        how = shlex.join([*(["env", "--", *settings] if settings else []), *command.argv])
    title = " ".join(f"{agent.id} {agent.version}: {agent.name}".split())
    return f"{title}\n  {' '.join(agent.description.split())}\n  {how}\n"


def read_registry(source: str, lead: str = "", log: TrafficLog | None = None) -> acp.Registry:
    try:
        return load_registry(source, log=log)
    except LocalProtocolError as error:
        raise UsageError(str(error)) from None
    except (HTTPError, OSError) as error:
        raise CommandError(f"{lead}cannot read the registry: {error}") from None


def _run(args: argparse.Namespace) -> int:
    with traffic_log(args) as log:
        registry = read_registry(args.registry, log=log)
    for reason in registry.skipped:
        note(f"skipped {reason}")
    query = " ".join(args.query)
    agents = registry.search(query)
    for agent in agents:
        write_text(json_line(agent.to_json()) if args.json else _describe(agent))
    if not agents:
        raise CommandError(f"no agent matches {query!r}" if query else "the registry has no agents")
    return 0

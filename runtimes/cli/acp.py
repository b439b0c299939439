"""`sansio acp`: drive or serve an Agent Client Protocol agent.

Each subcommand is a function `MODULE.FUNCTION(parser)` that adds its arguments and sets `run`.
Only the one that is asked for is imported.
"""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Sequence
from typing import Any

TAKES_CHILD = True

_COMMANDS = {
    "prompt": ("_acp_prompt.add_arguments", "send one prompt, and stream the agent's answer"),
    "chat": ("_chat.add_acp", "chat with an agent in the terminal"),
    "echo": ("_acp_echo.add_arguments", "be an agent that echoes, on stdin and stdout"),
    "wrap": ("_acp_serve.add_wrap", "be an agent that runs a command for each prompt"),
    "emulate": ("_acp_serve.add_emulate", "serve an agent over HTTP, for integration tests"),
    "registry": ("_acp_registry.add_arguments", "search the registry of agents"),
}


class _Subcommand(argparse.ArgumentParser):
    """A parser that gets its arguments when it is chosen."""

    home = ""

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        module, _, function = self.home.partition(".")
        getattr(importlib.import_module(f".{module}", __package__), function)(self)
        return super().parse_known_args(args, namespace)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", required=True, parser_class=_Subcommand)
    for name, (home, summary) in _COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        commands.add_parser(name, help=summary, description=description).home = home

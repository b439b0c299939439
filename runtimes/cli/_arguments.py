"""Subcommands that are imported only when they are chosen, and an optional last argument."""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Mapping
from typing import Any


class _Subcommand(argparse.ArgumentParser):
    """A parser that gets its arguments when it is chosen."""

    home = ""

    def load(self) -> None:
        module, _, function = self.home.partition(".")
        self.home = ""
        if module:
            getattr(importlib.import_module(f".{module}", __package__), function)(self)

    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        self.load()
        return super().parse_known_args(*args, **kwargs)


def add_subcommands(parser: argparse.ArgumentParser, table: Mapping[str, tuple[str, str]]) -> None:
    """Add subcommands, given each one's `MODULE.FUNCTION` and summary.

    The function takes the subcommand's parser, adds its arguments and sets `run`. Only the module
    that is asked for is imported.
    """
    commands = parser.add_subparsers(metavar="COMMAND", required=True, parser_class=_Subcommand)
    for name, (home, summary) in table.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        commands.add_parser(name, help=summary, description=description).home = home


def add_optional_positional(parser: argparse.ArgumentParser, name: str, **options: Any) -> None:
    """Add a last positional that may be left out, and may follow options.

    With `nargs="?"`, older Pythons take it as absent if an option comes just before it.
    """
    parser.add_argument(name, **options).required = False

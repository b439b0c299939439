"""`sansio a2a`: each command lives in a module that is imported only when it is asked for."""

from __future__ import annotations

import argparse
import importlib
from typing import Any

# A name, the function that adds its arguments and sets `run`, and a summary.
_COMMANDS = {
    "send": ("_a2a_tasks:add_send", "send a message and print the answer"),
    "stream": ("_a2a_tasks:add_stream", "send a message and print the answer as it comes"),
    "chat": ("_chat:add_a2a", "chat with an agent in the terminal"),
    "get": ("_a2a_tasks:add_get", "show a task"),
    "cancel": ("_a2a_tasks:add_cancel", "cancel a task"),
    "subscribe": ("_a2a_tasks:add_subscribe", "follow a task that is under way"),
    "list": ("_a2a_inspect:add_list", "list tasks"),
    "push": ("_a2a_inspect:add_push", "manage a task's webhooks"),
    "artifact": ("_a2a_inspect:add_artifact", "preview or save a task's artifacts"),
    "card": ("_a2a_inspect:add_card", "show an agent's card"),
    "profiles": ("_a2a_inspect:add_profiles", "list the configured agents"),
    "echo": ("_a2a_serve:add_echo", "serve an agent that sends the text back"),
    "serve": ("_a2a_serve:add_serve", "serve an agent of your own"),
    "gateway": ("_a2a_gateway:add_gateway", "serve the Compass API as an agent"),
}


class _LazyParser(argparse.ArgumentParser):
    setup = ""

    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        if self.setup:
            module, function = self.setup.split(":")
            self.setup = ""
            getattr(importlib.import_module(f".{module}", __package__), function)(self)
        return super().parse_known_args(*args, **kwargs)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", required=True, parser_class=_LazyParser)
    for name, (setup, summary) in _COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        commands.add_parser(name, help=summary, description=description).setup = setup

"""`sansio a2a`: talk to or serve an A2A agent."""

from __future__ import annotations

import argparse

from ._arguments import add_subcommands

_COMMANDS = {
    "send": ("_a2a_tasks.add_send", "send a message and print the answer"),
    "stream": ("_a2a_tasks.add_stream", "send a message and print the answer as it comes"),
    "chat": ("_a2a_chat.add_chat", "chat with an agent in the terminal"),
    "get": ("_a2a_tasks.add_get", "show a task"),
    "cancel": ("_a2a_tasks.add_cancel", "cancel a task"),
    "subscribe": ("_a2a_tasks.add_subscribe", "follow a task that is under way"),
    "list": ("_a2a_inspect.add_list", "list tasks"),
    "push": ("_a2a_inspect.add_push", "manage a task's webhooks"),
    "listen": ("_a2a_listen.add_listen", "receive push notifications, and print their tasks"),
    "artifact": ("_a2a_files.add_artifact", "preview or save a task's artifacts"),
    "download": ("_a2a_files.add_download", "save the file at an artifact's URL"),
    "card": ("_a2a_inspect.add_card", "show an agent's card"),
    "profiles": ("_a2a_inspect.add_profiles", "list the configured agents"),
    "echo": ("_a2a_serve.add_echo", "serve an agent that sends the text back"),
    "serve": ("_a2a_serve.add_serve", "serve an agent of your own"),
    "delete": ("_a2a_serve.add_delete", "delete tasks from an agent's store"),
    "gateway": ("_a2a_gateway.add_gateway", "serve the Compass API as an agent"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_subcommands(parser, _COMMANDS)

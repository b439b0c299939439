"""`sansio acp`: drive or serve an Agent Client Protocol agent."""

from __future__ import annotations

import argparse

from ._arguments import add_subcommands

TAKES_CHILD = True

_COMMANDS = {
    "prompt": ("_acp_prompt.add_arguments", "send one prompt, and stream the agent's answer"),
    "chat": ("_chat.add_acp", "chat with an agent in the terminal"),
    "echo": ("_acp_echo.add_arguments", "be an agent that echoes, on stdio or on a port"),
    "wrap": ("_acp_wrap.add_arguments", "make an agent of a command, Claude Code or Codex"),
    "serve": ("_acp_serve.add_serve", "serve an agent by streamable HTTP and WebSocket"),
    "emulate": ("_acp_serve.add_emulate", "serve an agent over HTTP, for integration tests"),
    "registry": ("_acp_registry.add_arguments", "search the registry of agents"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_subcommands(parser, _COMMANDS)

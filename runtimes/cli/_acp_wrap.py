"""`sansio acp wrap`: an agent made of a command, or of a vendor's own program."""

from __future__ import annotations

import argparse
import os
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from sansio import acp

from .._os.command import environment, locate
from ._output import UsageError
from ._serving import run_blocking
from ._traffic import add_traffic_arguments, traffic_log

_LOGINS = {"claude": ["auth", "login"], "codex": ["login"]}


def _variable(text: str) -> tuple[str, str | None]:
    name, equals, value = text.partition("=")
    if not name:
        raise argparse.ArgumentTypeError("a variable needs a name")
    return name, value if equals else os.environ.get(name)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (-- CMD... | --adapter NAME [-- CMD...])"
    parser.epilog = (
        "Without --adapter, CMD runs for each turn: it reads the prompt from stdin, and what it "
        "prints is the answer. With it, CMD is the vendor's program, by default its name."
    )
    parser.add_argument("--adapter", choices=_LOGINS, help="speak to Claude Code or to Codex")
    parser.add_argument("--login", action="store_true", help="only run that program's login")
    parser.add_argument(
        "--env",
        action="append",
        type=_variable,
        default=[],
        metavar="NAME[=VALUE]",
        help="set a variable for the command, or with no value pass ours on; may be repeated",
    )
    parser.add_argument(
        "--unset",
        action="append",
        type=lambda name: (name, None),
        dest="env",
        metavar="NAME",
        help="keep a variable from the command; may be repeated",
    )
    parser.add_argument(
        "--inherit-env",
        action="store_true",
        help="pass every variable on, not only PATH, HOME, the locale and the like",
    )
    add_traffic_arguments(parser)
    parser.set_defaults(run=_run)


def run_in_terminal(argv: Sequence[str], env: Mapping[str, str | None]) -> int:
    """Run a program, such as a login, on our own terminal, and return its exit status."""
    variables = environment(env, True)
    return subprocess.call(locate(list(argv), None, variables), env=variables)


def _run(args: argparse.Namespace) -> int:
    from ..blocking.acp import Bridge

    if args.adapter and args.child[-1:] == ["--login"]:  # A client adds it to the whole command.
        args.login, args.child = True, args.child[:-1]
    argv = args.child or [args.adapter]
    if not argv[0] or (args.login and not args.adapter):
        raise UsageError("name the command to wrap after --, or choose an --adapter")
    if args.login:
        program = [each for each in argv if each != "app-server"]
        return run_in_terminal([*program, *_LOGINS[args.adapter]], dict(args.env))
    adapter, options = _vendor(args.adapter, argv) if args.adapter else _command(argv)
    with traffic_log(args) as log:
        try:
            bridge = Bridge(
                adapter, env=dict(args.env), inherit_env=args.inherit_env, log=log, **options
            )
        except ValueError as error:
            raise UsageError(str(error)) from None
        return run_blocking(bridge.serve)


def _command(argv: list[str]) -> tuple[Any, dict[str, Any]]:
    prompts = acp.PromptCapabilities(embedded_context=True)
    return partial(acp.CommandAdapter, argv=argv), {
        "capabilities": acp.AgentCapabilities(prompt_capabilities=prompts),
        "info": acp.Implementation("sansio-wrap", "1.0.0", os.path.basename(argv[0])),
    }


def _vendor(name: str, argv: list[str]) -> tuple[Any, dict[str, Any]]:
    from sansio.bridges.claude_code import ClaudeCodeAdapter
    from sansio.bridges.codex import CodexAdapter

    adapter: Any
    if name == "claude":
        adapter = partial(ClaudeCodeAdapter, argv=argv, new_id=lambda: str(uuid.uuid4()))
        info = acp.Implementation("sansio-claude-code", "1.0.0", "Claude Code")
    else:
        adapter = partial(CodexAdapter, argv=argv)
        info = acp.Implementation("sansio-codex", "1.0.0", "Codex")
    login = acp.AuthMethodTerminal("login", f"Log in to {info.title}", args=["--login"])
    return adapter, {
        "info": info,
        "capabilities": adapter.func.CAPABILITIES,
        "methods": adapter.func.METHODS,
        "auth_methods": [login, *adapter.func.AUTH_METHODS],
        "startup_timeout": 120,  # They wait for the session's MCP servers.
    }

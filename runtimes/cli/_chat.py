"""`sansio acp chat`, `sansio a2a chat` and `sansio eca chat`."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._output import CommandError, UsageError
from ._serving import unwinding_signals
from ._traffic import traffic_log

if TYPE_CHECKING:
    from sansio import acp

    from .._os.traffic import TrafficLog
    from ..apps.chat._backend import Backend
    from ..apps.chat._view import View


def add_acp(parser: argparse.ArgumentParser) -> None:
    from ._acp_agent import add_agent_arguments

    parser.usage = "%(prog)s [options] (AGENT | --url URL | -- CMD...)"
    add_agent_arguments(parser)
    _add_continue(parser)
    _add_common(parser, _acp)


def add_eca(parser: argparse.ArgumentParser) -> None:
    _add_continue(parser)
    _add_common(parser, _eca)


def _add_continue(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-c",
        "--continue",
        action="store_true",
        dest="latest",
        help="go on with the last conversation in this folder",
    )


def _add_common(parser: argparse.ArgumentParser, backend: Callable[..., Iterator[Backend]]) -> None:
    parser.add_argument(
        "--plain", action="store_true", help="read and print plain lines, as without a terminal"
    )
    parser.add_argument("--no-history", action="store_true", help="keep no file of past prompts")
    parser.set_defaults(run=partial(_run, contextlib.contextmanager(backend)))


def _acp(args: argparse.Namespace, view: View, log: TrafficLog) -> Iterator[Backend]:
    from ..apps.chat._acp import ACPBackend
    from ..apps.chat._recent import RecentSessions
    from ._acp_agent import AgentChoice
    from ._acp_wrap import run_in_terminal

    if args.latest and args.session:
        raise UsageError("give --continue or --session, and not both")
    with contextlib.redirect_stderr(sys.__stderr__):  # It may ask for leave to download.
        agent = AgentChoice(args, warn=lambda text: view.note(text, "warning"))

    def run_login(method: acp.AuthMethodTerminal) -> int:
        env = {**agent.launch.env, **method.env}
        return run_in_terminal([*agent.launch.command, *method.args], env)

    root = args.cwd if agent.launch.url and args.cwd != "." else os.path.abspath(args.cwd)
    name = agent.launch.url or " ".join(agent.launch.command)
    recent = RecentSessions(_state_path("chat_sessions"), name, root, keep=not args.no_history)
    yield ACPBackend(
        view,
        agent,
        recent,
        run_login,
        root=root,
        session_id=args.session,
        latest=args.latest,
        log=log,
    )


def _eca(args: argparse.Namespace, view: View, log: TrafficLog) -> Iterator[Backend]:
    from ..apps.chat._eca import ECABackend

    folders, choices = args.workspace or ["."], {"model": args.model, "agent": args.agent}
    options = {"command": args.child or None, "workspace": folders, "log": log}
    yield ECABackend(view, folders[0], choices, latest=args.latest, **options)


def _state_path(name: str) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "sansio", name)


def _run(open_backend: Callable[..., Any], args: argparse.Namespace) -> int:
    try:
        from ..apps.chat._main import run
    except ImportError as error:
        raise CommandError(
            f"the chat needs prompt_toolkit, rich and pathspec ({error}); "
            "install them with: pip install 'sansio[chat]'"
        ) from None
    with unwinding_signals():
        return run(
            partial(open_backend, args),
            partial(traffic_log, args, always=True),
            history=None if args.no_history else _state_path("chat_history"),
            plain=args.plain,
        )

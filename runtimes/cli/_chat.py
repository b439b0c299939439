"""`sansio acp chat`, `sansio a2a chat` and `sansio eca chat`."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sansio.jsonrpc import RPCError

from ._output import CommandError
from ._traffic import traffic_log

if TYPE_CHECKING:
    from .._os.traffic import TrafficLog
    from ..apps.chat._backend import Backend
    from ..apps.chat._view import View


def add_acp(parser: argparse.ArgumentParser) -> None:
    from ._acp_agent import add_agent_arguments

    parser.usage = "%(prog)s [options] (AGENT | --url URL | -- CMD...)"
    add_agent_arguments(parser)
    _add_common(parser, _acp)


def add_eca(parser: argparse.ArgumentParser) -> None:
    _add_common(parser, _eca)


def _add_common(parser: argparse.ArgumentParser, backend: Callable[..., Iterator[Backend]]) -> None:
    parser.add_argument(
        "--plain", action="store_true", help="read and print plain lines, as without a terminal"
    )
    parser.add_argument("--no-history", action="store_true", help="keep no file of past prompts")
    parser.set_defaults(run=partial(_run, contextlib.contextmanager(backend)))


def _acp(args: argparse.Namespace, view: View, log: TrafficLog) -> Iterator[Backend]:
    from sansio.acp import AuthenticationRequired

    from ..apps.chat._acp import ACPBackend
    from ._acp_agent import AgentChoice

    agent = AgentChoice(args)

    def opener(client: Any, session_id: str | None) -> Any:
        agent.log_in(client)
        return agent.open_session(client, session_id)

    maker = partial(agent.client, log=log)
    try:
        yield ACPBackend(view, maker, opener, root=args.cwd, session_id=args.session)
    except AuthenticationRequired as error:
        advice = ". Choose one with --auth METHOD" if error.methods else ""
        raise CommandError(f"{error}{advice}") from None


def _eca(args: argparse.Namespace, view: View, log: TrafficLog) -> Iterator[Backend]:
    from ..apps.chat._eca import ECABackend
    from ..blocking.eca import Client

    workspace = args.workspace or ["."]
    maker = partial(Client, args.child or None, workspace=workspace, log=log)
    yield ECABackend(view, maker, root=workspace[0], model=args.model, agent=args.agent)


def _history_path() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "sansio", "chat_history")


def _run(open_backend: Callable[..., Any], args: argparse.Namespace) -> int:
    try:
        from ..apps.chat._main import run
    except ImportError as error:
        raise CommandError(
            f"the chat needs prompt_toolkit and rich ({error}); "
            "install them with: pip install 'sansio[chat]'"
        ) from None
    with contextlib.ExitStack() as stack:
        # A child has a process group of its own, so only our clean-up would end it.
        for number in filter(None, (signal.SIGTERM, getattr(signal, "SIGHUP", None))):
            usual = signal.signal(number, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, number, usual)
        try:
            return run(
                partial(open_backend, args),
                partial(traffic_log, args, always=True),
                history=None if args.no_history else _history_path(),
                plain=args.plain,
            )
        except RPCError as error:
            raise CommandError(f"the peer answered: {error}") from None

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
    from ._acp_prompt import add_agent_arguments

    parser.usage = "%(prog)s [options] (--url URL | -- CMD...)"
    add_agent_arguments(parser)
    _add_common(parser, _acp)


def add_a2a(parser: argparse.ArgumentParser) -> None:
    from ._a2a_agent import add_agent_arguments

    add_agent_arguments(parser, json=False)
    parser.add_argument("--task", default="", metavar="ID", help="first answer this task")
    parser.add_argument("--context", default="", metavar="ID", help="continue this conversation")
    _add_common(parser, _a2a)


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
    from ._acp_prompt import make_client, open_session

    def opener(client: Any, session_id: str | None) -> Any:
        return open_session(argparse.Namespace(**{**vars(args), "session": session_id}), client)

    maker = partial(make_client, args, log=log)
    try:
        yield ACPBackend(view, maker, opener, root=args.cwd, session_id=args.session)
    except AuthenticationRequired as error:
        advice = ". Choose one with --auth METHOD" if error.methods else ""
        raise CommandError(f"{error}{advice}") from None


def _a2a(args: argparse.Namespace, view: View, log: TrafficLog) -> Iterator[Backend]:
    from sansio.a2a import A2AError

    from ..apps.chat._a2a import A2ABackend
    from ..blocking.a2a import Client
    from ._a2a_agent import agent_options
    from ._http import http_client

    url, options = agent_options(args)
    with http_client(args, log) as http:
        maker = partial(Client, url, http=http, log=log, **options)
        try:
            yield A2ABackend(view, maker, task_id=args.task, context_id=args.context)
        except A2AError as error:
            raise CommandError(str(error)) from None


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

"""`sansio bridge`: serve an agent to the clients of another protocol."""

from __future__ import annotations

import argparse
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from sansio.jsonrpc import RPCError

from .._os.command import which
from ._arguments import add_subcommands
from ._output import CommandError, UsageError, note
from ._serving import add_serving_arguments, announce, run_async
from ._traffic import add_traffic_arguments, traffic_log

TAKES_CHILD = True

_COMMANDS = {
    "eca-to-acp": ("bridge.add_eca_to_acp", "be an ACP agent that runs an ECA server"),
    "acp-to-a2a": ("bridge.add_acp_to_a2a", "serve an ACP agent over A2A"),
    "a2a-to-acp": ("bridge.add_a2a_to_acp", "be an ACP agent that talks to a remote A2A agent"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_subcommands(parser, _COMMANDS)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record))


def _run(main: Callable[[], Awaitable[None]]) -> int:
    logging.getLogger("sansio").addHandler(_Stderr())  # A warning may quote a peer.
    return run_async(main, "asyncio", patient=True)


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return int(text)


def _add_max_sessions(parser: argparse.ArgumentParser, default: int) -> None:
    parser.add_argument(
        "--max-sessions",
        type=_count,
        default=default,
        metavar="N",
        help="how many may be open at once (%(default)s)",
    )


def add_eca_to_acp(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [-- CMD...]"
    parser.epilog = "CMD is `eca server` by default, and $SANSIO_ECA may give the program's path."
    _add_max_sessions(parser, 64)
    add_traffic_arguments(parser)
    parser.set_defaults(run=_eca_to_acp)


def _eca_to_acp(args: argparse.Namespace) -> int:
    from ..apps.eca_to_acp import serve
    from ..common.eca._client import _HOW_TO_GET_IT

    command = args.child or [os.path.expanduser(os.environ.get("SANSIO_ECA") or "eca"), "server"]
    if which(command[0]) is None:
        raise CommandError(f"there is no program {command[0]!r}. {_HOW_TO_GET_IT}")
    with traffic_log(args) as log:
        return _run(lambda: serve(command, max_sessions=args.max_sessions, log=log))


def add_acp_to_a2a(parser: argparse.ArgumentParser) -> None:
    from ._acp_options import add_name_arguments, add_setting_arguments, seconds
    from ._acp_serve import add_access_arguments

    parser.usage = "%(prog)s [options] (--token-file PATH | --no-auth) (AGENT | -- CMD...)"
    parser.epilog = "Whoever can call the bridge can do all that the agent can."
    add_serving_arguments(parser, runtime=None)
    add_access_arguments(parser)
    add = parser.add_argument
    add("--cwd", default=".", metavar="DIR", help="the sessions' working directory")
    add("--agent-auth", metavar="METHOD", help="log the agent in, by one of its own methods")
    add_name_arguments(parser)
    add_setting_arguments(parser)
    add(
        "--idle-timeout",
        type=seconds,
        default=600,
        metavar="SECONDS",
        help="close a session that has had no turn for this long (%(default)s)",
    )
    _add_max_sessions(parser, 256)
    add_traffic_arguments(parser)
    parser.set_defaults(run=_acp_to_a2a)


def _acp_to_a2a(args: argparse.Namespace) -> int:
    import anyio

    from ..apps.acp_to_a2a import serve
    from ._acp_options import launch_of

    launch = launch_of(args)
    if not launch.command:
        raise UsageError("the bridge runs its agent itself, so it needs a command, not a URL")

    async def main() -> None:
        serving = serve(
            launch.command,
            token_file=args.token_file,
            host=args.host,
            port=args.port,
            public_url=args.public_url,
            cwd=args.cwd,
            auth_method=args.agent_auth or launch.auth or None,
            config=launch.choices,
            env=launch.env,
            idle_timeout=args.idle_timeout,
            max_sessions=args.max_sessions,
            log=log,
        )
        async with AsyncExitStack() as stack:
            try:
                server = await stack.enter_async_context(serving)
            except ValueError as error:
                raise UsageError(str(error)) from None
            except RPCError as error:
                raise CommandError(f"the agent refused to start: {error}") from None
            announce(server.url)
            if args.token_file is not None:
                note(f"the token is in {args.token_file}")
            await anyio.sleep_forever()

    with traffic_log(args) as log:
        return _run(main)


def add_a2a_to_acp(parser: argparse.ArgumentParser) -> None:
    from ._a2a_agent import add_agent_arguments

    add_agent_arguments(parser, json=False)
    _add_max_sessions(parser, 1024)
    parser.set_defaults(run=_a2a_to_acp)


def _a2a_to_acp(args: argparse.Namespace) -> int:
    from sansio.http import Backoff

    from ..aio import a2a, http
    from ..apps.a2a_to_acp import serve
    from ._a2a_agent import agent_options
    from ._http import tls_context

    if args.child:
        raise UsageError("a2a-to-acp runs no command; name the agent by its URL or profile")
    # Someone is waiting at an editor, which cannot show the tries: give up after about 10 s.
    url, options = agent_options(args, Backoff(initial=0.25, maximum=4, max_tries=5))
    tls = tls_context(args)

    async def main() -> None:
        async with http.Client(tls=tls, log=log) as connections:
            client = a2a.Client(url, http=connections, log=log, **options)
            await serve(client, max_sessions=args.max_sessions, log=log)

    with traffic_log(args) as log:
        return _run(main)

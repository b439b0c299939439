"""Serving an agent over HTTP: `sansio acp serve`, `emulate`, and `echo --port`."""

from __future__ import annotations

import argparse
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .._os.command import which
from ._output import CommandError, UsageError, note
from ._serving import add_serving_arguments, announce, run_async, run_blocking, sleep_forever
from ._traffic import add_traffic_arguments, traffic_log

if TYPE_CHECKING:
    from .._os.traffic import TrafficLog
    from ..common.http import Guard

_PATH = "/acp"


def add_access_arguments(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    """Add the flags that say who may reach a served agent."""
    access = parser.add_mutually_exclusive_group(required=required)
    access.add_argument("--token-file", metavar="PATH", help="where the callers' token goes")
    access.add_argument("--no-auth", action="store_true", help="ask for no token; loopback only")
    parser.add_argument(
        "--public-url", metavar="URL", help="the address that callers use, if it is another"
    )


def _guard_of(args: argparse.Namespace, log: TrafficLog | None) -> Guard:
    from ..common.http import Guard

    named = (urlsplit(args.public_url).hostname or "") if args.public_url else args.host
    try:
        guard = Guard(auth=args.token_file is not None, hosts=[args.host, named])
    except ValueError as error:
        raise UsageError(f"{error}; give --token-file") from None
    if log and guard.token:
        log.mask(guard.token)
    return guard


def _announce(stack: ExitStack, url: str, guard: Guard | None, path: str | None) -> None:
    if guard and path is not None:
        stack.enter_context(guard.token_file(path))
    announce(url)
    if path is not None:
        note(f"the token is in {path}")


def add_serve(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (--token-file PATH | --no-auth) -- CMD..."
    parser.epilog = (
        f"Each client gets a process of its own, at {_PATH}, by streamable HTTP or WebSocket. "
        "Whoever can reach it can do all that the agent can."
    )
    add_serving_arguments(parser)
    add_access_arguments(parser)
    add_traffic_arguments(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    if not any(args.child[:1]):
        raise UsageError("name the agent's command after --")
    if which(args.child[0]) is None:
        raise CommandError(f"there is no program {args.child[0]!r}")
    with traffic_log(args) as log:
        return serve(args, args.child, _guard_of(args, log), log)


def serve(args: argparse.Namespace, agent: Any, guard: Guard | None, log: TrafficLog | None) -> int:
    """Serve a command, or an agent of the runtime that the arguments name, until a signal."""
    where = {"host": args.host, "port": args.port, "log": log}
    token_file = getattr(args, "token_file", None)

    def on_threads() -> None:
        from ..blocking import acp, http

        with (
            acp.AgentEndpoint(agent, guard=guard) as endpoint,
            http.serve(endpoint, **where) as server,
            ExitStack() as stack,
        ):
            _announce(stack, server.url + _PATH, guard, token_file)
            sleep_forever()

    async def on_a_loop() -> None:
        import anyio

        from ..aio import acp, http

        async with (
            acp.AgentEndpoint(agent, guard=guard) as endpoint,
            http.serve(endpoint, **where) as server,
        ):
            with ExitStack() as stack:
                _announce(stack, server.url + _PATH, guard, token_file)
                await anyio.sleep_forever()

    if args.runtime == "blocking":
        return run_blocking(on_threads)
    return run_async(on_a_loop, args.runtime, patient=True)


def _delay(text: str) -> float:
    if not 0 <= float(text) <= 86400:
        raise argparse.ArgumentTypeError(f"a delay is from 0 to 86400 seconds, not {text!r}")
    return float(text)


def add_emulate(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [-- CMD...]"
    parser.epilog = "It sends a plan and then echoes, unless CMD names an agent to serve."
    add_serving_arguments(parser, runtime=None)
    add_access_arguments(parser, required=False)
    parser.add_argument(
        "--update-delay", type=_delay, default=0, metavar="SECONDS", help="pause after each update"
    )
    add_traffic_arguments(parser)
    parser.set_defaults(run=_emulate)


def _emulate(args: argparse.Namespace) -> int:
    from ..testing.acp import Emulator

    if args.child[:1] == [""]:
        raise UsageError("the command after -- is empty")

    def main() -> None:
        with traffic_log(args) as log, ExitStack() as stack:
            guard = _guard_of(args, log) if args.child or args.token_file else None
            options = {"host": args.host, "port": args.port, "update_delay": args.update_delay}
            emulator = Emulator(args.child or None, guard=guard, log=log, **options)
            _announce(stack, stack.enter_context(emulator).url, guard, args.token_file)
            sleep_forever()

    return run_blocking(main)

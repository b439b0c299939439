"""`sansio acp emulate`, and the flags for a bridged child's environment."""

from __future__ import annotations

import argparse
import os
from contextlib import ExitStack

from ._acp_remote import add_access_arguments, announce_guarded, guard_of
from ._output import UsageError
from ._serving import add_serving_arguments, run_blocking, sleep_forever
from ._traffic import add_traffic_arguments, traffic_log


def _setting(text: str) -> tuple[str, str | None]:
    name, equals, value = text.partition("=")
    if not name:
        raise argparse.ArgumentTypeError("a variable needs a name")
    return name, value if equals else os.environ.get(name)


def add_environment_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags for a bridge's `env=dict(args.env)` and `inherit_env=args.inherit_env`."""
    parser.add_argument(
        "--env",
        action="append",
        type=_setting,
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
            guard = guard_of(args, log) if args.child or args.token_file else None
            options = {"host": args.host, "port": args.port, "update_delay": args.update_delay}
            server = stack.enter_context(
                Emulator(args.child or None, guard=guard, log=log, **options)
            )
            announce_guarded(stack, server.url, guard, args.token_file)
            sleep_forever()

    return run_blocking(main)

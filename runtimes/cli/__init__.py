"""The `sansio` command.

Each command is a module with `add_arguments(parser)`, which sets the default `run` to a
function from the parsed arguments to an exit status. A module that sets `TAKES_CHILD` gets
whatever follows `--` as `args.child`. Only the module that is asked for is imported.
"""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from sansio import ProtocolError

from ._output import CommandError, UsageError, note

__all__ = ["main"]

_COMMANDS = {
    "demo": "drive real processes and sockets on every runtime",
    "decode": "turn a captured stream into JSON Lines",
    "rpc": "call or serve JSON-RPC",
    "sse": "follow an event stream over HTTP",
    "ndjson": "read an NDJSON stream over HTTP",
    "fuzz": "search for bytes that break a function or a decoder",
    "bench": "time the decoding of a captured stream, beside other libraries",
    "log": "show a saved traffic log",
    "acp": "drive or serve an Agent Client Protocol agent",
    "a2a": "talk to or serve an A2A agent",
    "eca": "talk to an Editor Code Assistant server",
    "bridge": "serve an agent to the clients of another protocol",
    "peer": "let an agent look into a running Python process",
}


class _Version(argparse.Action):
    """Looks the version up only when it is asked for, since that takes longer than a command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("sansio", version("sansio"))
        parser.exit()


def _parser(chosen: str) -> argparse.ArgumentParser:
    """Make a parser that lists every command, and knows the arguments of the chosen one."""
    parser = argparse.ArgumentParser(
        prog="sansio", description="Streaming protocols from the command line."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:
            module = importlib.import_module(f".{name}", __name__)
            module.add_arguments(command)
            parser.set_defaults(takes_child=getattr(module, "TAKES_CHILD", False))
    return parser


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _parser(argv[0] if argv else "")
    child: list[str] = []
    if parser.get_default("takes_child") and "--" in argv:
        cut = argv.index("--")
        argv, child = argv[:cut], argv[cut + 1 :]
    args = parser.parse_args(argv)
    args.child = child
    return args


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if sys.platform == "win32":
        from .._os.windows import prepare_output

        prepare_output()
    try:
        args = _parse(list(sys.argv[1:] if argv is None else argv))
        status: int = args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Whoever read stdout has had enough. Without this, the flush at exit fails again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except UsageError as error:
        note(f"sansio: {error}")
        return 2
    except (CommandError, ProtocolError, OSError) as error:
        note(f"sansio: {error}")
        return 1
    return status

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

from sansio import SansioError

from ._arguments import add_subcommands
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sansio", description="Streaming protocols from the command line."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    add_subcommands(parser, {n: (f"{n}.add_arguments", text) for n, text in _COMMANDS.items()})
    return parser


def _parse(argv: list[str]) -> argparse.Namespace:
    child: list[str] = []
    if "--" in argv and argv[0] in _COMMANDS:
        module = importlib.import_module(f".{argv[0]}", __name__)
        if getattr(module, "TAKES_CHILD", False):
            cut = argv.index("--")
            argv, child = argv[:cut], argv[cut + 1 :]
    return _parser().parse_args(argv, argparse.Namespace(child=child))


def main(argv: Sequence[str] | None = None) -> int:
    """Run one `sansio` command in this process, and return its exit status.

    The status is 0 on success, 1 if the peer or the input is at fault, 2 for a mistake in the
    arguments, and 130 after Ctrl-C. As in any program that uses argparse, `--help`, `--version` and
    arguments that cannot be parsed raise `SystemExit` instead.

    Args:
        argv: The arguments, without the program's name. The default is `sys.argv[1:]`.
    """
    if sys.platform == "win32":
        from .._os.windows import prepare_output

        prepare_output()
    try:
        args = _parse(list(sys.argv[1:] if argv is None else argv))
        status: int = args.run(args)
        if sys.stdout:  # It is None if it was closed before the program started.
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Whoever read stdout has had enough. Without this, the flush at exit fails again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UsageError, CommandError, SansioError, OSError) as error:
        note(f"sansio: {error}")
        return 2 if isinstance(error, UsageError) else 1
    return status

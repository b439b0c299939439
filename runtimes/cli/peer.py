"""`sansio peer`: run a peer server, or print the ECA tools that reach one."""

from __future__ import annotations

import argparse
import json
import os
import sys

from ..apps.peer import DEFAULT_PORT, DENYLIST, eca_tools, serve
from ._output import UsageError, note, write_text
from ._serving import add_serving_arguments, announce, run_blocking, sleep_forever
from ._traffic import add_traffic_arguments, traffic_log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=["tools"],
        help="do not serve; print ECA's custom tools for this port and token file",
    )
    add_serving_arguments(parser, port=DEFAULT_PORT, runtime=None)
    parser.add_argument(
        "--token-file", metavar="PATH", help="where the token goes (~/.sansio/peer-PORT.token)"
    )
    parser.add_argument(
        "--timeout", type=float, default=5, metavar="SECONDS", help="for each call (%(default)s)"
    )
    parser.add_argument(
        "--deny",
        action="append",
        default=[],
        metavar="NAME",
        help="add a dotted name, such as shutil.rmtree, to the denylist",
    )
    parser.add_argument(
        "--allow", action="append", default=[], metavar="NAME", help="take one off the denylist"
    )
    add_traffic_arguments(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    try:
        if args.action != "tools":
            return run_blocking(lambda: _serve(args))
        tools = eca_tools(port=args.port, token_file=args.token_file, host=args.host)
    except ValueError as error:
        raise UsageError(str(error)) from None
    write_text(json.dumps(tools, indent=2) + "\n")
    return 0


def _serve(args: argparse.Namespace) -> None:
    for name in args.allow:
        if name not in DENYLIST:
            raise UsageError(f"--allow {name}: the denylist has {', '.join(DENYLIST)}")
    with (
        traffic_log(args) as log,
        serve(
            host=args.host,
            port=args.port,
            token_file=args.token_file,
            denylist=[name for name in DENYLIST if name not in args.allow] + args.deny,
            timeout=args.timeout,
            log=log,
        ) as server,
    ):
        sys.path.insert(0, os.getcwd())  # As `python -m unittest` has it.
        announce(server.url)
        note(f"the token is in {server.token_file}")
        sleep_forever()

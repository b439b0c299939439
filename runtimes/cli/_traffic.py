"""The `-v`, `-vv` and `--log FILE` flags of every command that talks to a peer."""

from __future__ import annotations

import argparse
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._os.traffic import TrafficLog


def add_traffic_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-v",
        "--verbose",
        action="count",
        default=0,
        help="show the traffic on stderr; -vv adds headers and bodies, with secrets masked",
    )
    parser.add_argument("--log", metavar="FILE", help="save the traffic, for `sansio log`")


@contextmanager
def traffic_log(
    args: argparse.Namespace, *, secrets: Iterable[str] = (), always: bool = False
) -> Iterator[TrafficLog | None]:
    """Give the log that the flags ask for, or None if they ask for none and it is not `always`."""
    if not (always or args.verbose) and args.log is None:
        yield None
        return
    from .._os.traffic import TrafficLog  # Commands start faster without it.

    # A logger outside the hierarchy, so that a hosted program's configuration is left alone.
    level = (logging.WARNING, logging.INFO, logging.DEBUG)[min(args.verbose, 2)]
    logger = logging.Logger("sansio.traffic", level)
    logger.addHandler(logging.StreamHandler())
    with TrafficLog(file=args.log, secrets=secrets, logger=logger) as log:
        yield log

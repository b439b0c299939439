"""`sansio a2a listen`: receive push notifications, and print their tasks."""

from __future__ import annotations

import argparse

from sansio.a2a import Task

from ..blocking import http
from ..blocking.a2a import PushReceiver
from ._output import UsageError, json_line, write_text
from ._serving import add_serving_arguments, announce, run_blocking, sleep_forever
from ._traffic import add_traffic_arguments, traffic_log


def add_listen(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "After each push, the task so far is printed as a line of JSON."
    add_serving_arguments(parser, runtime=None)
    parser.add_argument("--token", metavar="T", help="refuse a push that does not have this token")
    add_traffic_arguments(parser)
    parser.set_defaults(run=_listen)


def _print(task: Task) -> None:
    write_text(json_line(task.to_json()))


def _listen(args: argparse.Namespace) -> int:
    if args.token is not None and not args.token.strip():
        raise UsageError("--token is empty; to let anyone push, leave it out")
    receiver = PushReceiver(_print, token=args.token)

    def serve() -> None:
        with (
            traffic_log(args, secrets=filter(None, [args.token])) as log,
            http.serve(receiver, host=args.host, port=args.port, log=log) as server,
        ):
            announce(server.url)
            sleep_forever()

    return run_blocking(serve)

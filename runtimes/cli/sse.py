"""`sansio sse`: follow an event stream over HTTP."""

from __future__ import annotations

import argparse

from sansio.http import Backoff, Reconnect, flows
from sansio.http._event_source import DEFAULT_BACKOFF

from ._http import add_stream_arguments, http_client, stream_request
from ._output import UsageError, note, write_text
from ._traffic import add_traffic_arguments, traffic_log
from .decode import event_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stream_arguments(parser)
    parser.add_argument("--last-event-id", default="", metavar="ID", help="start after this event")
    parser.add_argument("--no-reconnect", action="store_true", help="stop when the stream ends")
    parser.add_argument(
        "--resend", action="store_true", help="reconnect with --data too, by sending it again"
    )
    parser.add_argument(
        "--wait-for-server", action="store_true", help="keep trying if the server is not up yet"
    )
    parser.add_argument(
        "--max-tries",
        type=int,
        metavar="N",
        help=f"give up after this many fruitless reconnects in a row ({Backoff().max_tries}); "
        "with --data, also try again that often after a 429 or 503",
    )
    add_traffic_arguments(parser)
    parser.set_defaults(run=_run)


def _report(reconnect: Reconnect) -> None:
    note(f"sansio: {reconnect.error}; reconnecting in {reconnect.delay:.1f} s")


def _run(args: argparse.Namespace) -> int:
    if (args.max_tries or 0) < 0:
        raise UsageError("--max-tries cannot be negative")
    backoff = DEFAULT_BACKOFF if args.max_tries is None else Backoff(max_tries=args.max_tries)
    flow = flows.events(
        stream_request(args),
        last_event_id=args.last_event_id,
        reconnect=None if args.no_reconnect else backoff,
        resend=args.resend,
        wait_for_server=args.wait_for_server,
        on_reconnect=_report,
    )
    with (
        traffic_log(args) as log,
        http_client(args, log) as client,
        client.stream(flow, total_timeout=args.timeout) as stream,
    ):
        for event in stream:
            # The events of one read go out in one write.
            write_text("".join(map(event_line, [event, *stream._inner._items])))
    return 0

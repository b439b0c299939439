"""`sansio rpc`: make one JSON-RPC call, or serve `echo`."""

from __future__ import annotations

import argparse
import os
import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TYPE_CHECKING, Any

from sansio import _json
from sansio.jsonrpc import RPCError, StrayResponse
from sansio.jsonrpc._dispatch import Problem

from .. import aio, blocking
from .._peer import Inline, timeout_error
from .._peer_options import PeerOptions, ProblemLog
from ._arguments import add_optional_positional
from ._http import add_http_arguments, http_client, http_headers, refuse_http_arguments, seconds
from ._output import CommandError, UsageError, json_line, write_text
from ._serving import (
    add_serving_arguments,
    announce,
    run_async,
    run_blocking,
    sleep_forever,
    unwinding_signals,
)
from ._traffic import add_traffic_arguments, traffic_log

if TYPE_CHECKING:
    from .._os.traffic import TrafficLog

TAKES_CHILD = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    echo = commands.add_parser("echo", help="serve the method echo, on stdio or with --port on TCP")
    add_serving_arguments(echo, port=None)
    echo.set_defaults(run=_echo)

    call = commands.add_parser(
        "call",
        help="make one call, and print its result",
        usage="%(prog)s METHOD [PARAMS_JSON] [options] (--connect HOST:PORT | --url URL | -- CMD…)",
    )
    call.add_argument("method", metavar="METHOD")
    add_optional_positional(
        call, "params", metavar="PARAMS_JSON", type=_params, help="an object or an array"
    )
    call.add_argument("--connect", metavar="HOST:PORT", type=_address, help="call over TCP")
    call.add_argument("--url", help="call over HTTP")
    call.add_argument("--timeout", metavar="SECONDS", type=seconds, help="the longest wait")
    call.add_argument("--lenient", action="store_true", help="skip output that is not JSON-RPC")
    add_http_arguments(call)
    call.set_defaults(run=_call)

    for command in (echo, call):
        command.add_argument(
            "--framing",
            choices=("ndjson", "content-length"),
            default="ndjson",
            help="how messages are delimited (%(default)s)",
        )
        add_traffic_arguments(command)


def _params(text: str) -> Any:
    try:
        params = _json.loads(os.fsencode(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"not JSON: {error}") from None
    if not isinstance(params, dict | list | None):
        raise argparse.ArgumentTypeError("params must be a JSON object or array")
    return params


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise argparse.ArgumentTypeError(f"expected HOST:PORT, not {text!r}")
    return host.removeprefix("[").removesuffix("]"), int(port)


def _echo(args: argparse.Namespace) -> int:
    if args.child:
        raise UsageError("rpc echo takes no command")
    options: PeerOptions = {
        "framing": args.framing,
        "handlers": {"echo": Inline(lambda params, _: params)},
    }

    def serve() -> None:
        if args.port is None:
            with blocking.Peer(blocking.stdio(), **options) as peer:
                peer.wait_closed()
        else:
            with blocking.Server(blocking.listen_tcp(args.host, args.port), **options) as server:
                announce(server.address)
                sleep_forever()

    async def serve_async() -> None:
        import anyio

        if args.port is None:
            async with aio.Peer(await aio.stdio(), **options) as peer:
                await peer.wait_closed()
        else:
            async with aio.Server(await aio.listen_tcp(args.host, args.port), **options) as server:
                announce(server.address)
                await anyio.sleep_forever()

    with traffic_log(args) as options["log"]:
        if args.runtime == "blocking":
            return run_blocking(serve)
        return run_async(serve_async, args.runtime)


def _call(args: argparse.Namespace) -> int:
    if sum(map(bool, (args.connect, args.url, args.child))) != 1:
        raise UsageError("give one of --connect HOST:PORT, --url URL, or a command after --")
    if args.child[:1] == [""]:
        raise UsageError("the command after -- is empty")
    if not args.url:
        refuse_http_arguments(args)
    try:
        with unwinding_signals(), traffic_log(args) as log:
            (_call_over_http if args.url else _call_over_stream)(args, log)
    except RPCError as error:
        data = "" if error.data is None else f": {json_line(error.data).rstrip()}"
        raise CommandError(f"{error}{data}") from None
    return 0


def _call_over_http(args: argparse.Namespace, log: TrafficLog | None) -> None:
    with http_client(args, log) as client:
        result = client.call(
            args.url,
            args.method,
            args.params,
            headers=http_headers(args),
            total_timeout=args.timeout,
        )
        write_text(json_line(result))


def _call_over_stream(args: argparse.Namespace, log: TrafficLog | None) -> None:
    refusal: Future[Any] = Future()
    log_problem = ProblemLog()

    def on_problem(problem: Problem) -> None:
        message = problem.message if isinstance(problem, StrayResponse) else {}
        if message.get("id") is None and message.get("error") and not refusal.done():
            # An error without an id can only be about the one call that was made.
            refusal.set_exception(RPCError.from_json(message["error"]))
        else:
            log_problem(problem)

    transport = blocking.spawn(args.child) if args.child else blocking.connect_tcp(*args.connect)
    with blocking.Peer(
        transport, framing=args.framing, lenient=args.lenient, on_problem=on_problem, log=log
    ) as peer:
        call = peer.submit(args.method, args.params)
        timeout = args.timeout and min(args.timeout, threading.TIMEOUT_MAX)
        if not wait([call, refusal], timeout, FIRST_COMPLETED).done:
            raise timeout_error(args.method, args.timeout)
        write_text(json_line((refusal if refusal.done() else call).result()))

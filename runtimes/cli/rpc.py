"""`sansio rpc`: make one JSON-RPC call, or serve `echo`."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING, Any

from sansio import LocalProtocolError, _json
from sansio.http import HTTPError
from sansio.jsonrpc import RPCError

from .. import aio, blocking
from ._arguments import add_optional_positional
from ._http import (
    add_http_arguments,
    http_client,
    http_headers,
    refuse_http_arguments,
    seconds,
    tls_context,
)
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
    from sansio.http.server import ServerRequest

    from .._os.traffic import TrafficLog

TAKES_CHILD = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    echo = commands.add_parser("echo", help="serve the method echo, on stdio, TCP or HTTP")
    echo.add_argument("--http", action="store_true", help="serve POST and WebSocket at /")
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
    call.add_argument("--url", help="call over HTTP, or with ws:// or wss:// over WebSocket")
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
    options: dict[str, Any] = {"handlers": {"echo": lambda params, _: params}}
    where = {"host": args.host, "port": args.port or 0}

    def serve() -> None:
        if args.http:
            from ..blocking import http

            app = http.RPCApp(**options)
            with http.serve(lambda request: app(_at_root(request)), log=log, **where) as site:
                announce(site.url)
                sleep_forever()
        elif args.port is None:
            with blocking.Peer(blocking.stdio(), **options) as peer:
                peer.wait_closed()
        else:
            with blocking.Server(blocking.listen_tcp(**where), **options) as server:
                announce(server.address)
                sleep_forever()

    async def serve_async() -> None:
        import anyio

        if args.http:
            from ..aio import http

            app = http.RPCApp(**options)
            async with http.serve(lambda request: app(_at_root(request)), log=log, **where) as site:
                announce(site.url)
                await anyio.sleep_forever()
        elif args.port is None:
            async with aio.Peer(await aio.stdio(), **options) as peer:
                await peer.wait_closed()
        else:
            async with aio.Server(await aio.listen_tcp(**where), **options) as server:
                announce(server.address)
                await anyio.sleep_forever()

    with traffic_log(args) as log:
        if not args.http:
            options.update(framing=args.framing, log=log)
        if args.runtime == "blocking":
            return run_blocking(serve)
        return run_async(serve_async, args.runtime)


def _at_root(request: ServerRequest) -> ServerRequest:
    from sansio.http.server import RequestRejected

    if request.path != "/":
        raise RequestRejected(404, "this server answers at /")
    return request


def _call(args: argparse.Namespace) -> int:
    if sum(map(bool, (args.connect, args.url, args.child))) != 1:
        raise UsageError("give one of --connect HOST:PORT, --url URL, or a command after --")
    if args.child[:1] == [""]:
        raise UsageError("the command after -- is empty")
    if not args.url:
        refuse_http_arguments(args)
    try:
        with unwinding_signals(), traffic_log(args) as log:
            posts = args.url and not args.url.strip().lower().startswith(("ws://", "wss://"))
            (_call_over_http if posts else _call_over_stream)(args, log)
    except RPCError as error:
        data = "" if error.data is None else f": {json_line(error.data).rstrip()}"
        raise CommandError(f"{RPCError(error.code, error.message)}{data}") from None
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
    transport: blocking.Stream
    if args.url:
        transport = _websocket(args)
    else:
        transport = (
            blocking.spawn(args.child) if args.child else blocking.connect_tcp(*args.connect)
        )
    with blocking.Peer(transport, framing=args.framing, lenient=args.lenient, log=log) as peer:
        write_text(json_line(peer.call(args.method, args.params, timeout=args.timeout)))


def _websocket(args: argparse.Namespace) -> blocking.Stream:
    from ..blocking.websocket import connect

    try:
        headers, tls = http_headers(args), tls_context(args)
        return connect(args.url, headers=headers, tls=tls, timeout=args.timeout or 30)
    except HTTPError as error:
        raise CommandError(str(error)) from error
    except (LocalProtocolError, ImportError) as error:
        raise UsageError(str(error)) from error

"""The options of every command that is an HTTP client, and the client that they describe."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sansio import LocalProtocolError, _json
from sansio.http import Headers, HTTPError, Request

from ..blocking.http import Client
from ._output import CommandError, UsageError, stdin

if TYPE_CHECKING:
    import ssl

    from .._os.traffic import TrafficLog


def seconds(text: str) -> float:
    """The argparse type of a timeout."""
    if not float(text) > 0:
        raise ValueError(text)
    return float(text)


def add_http_arguments(parser: argparse.ArgumentParser) -> None:
    """Add -H and the TLS options, for `http_headers` and `http_client`."""
    parser.add_argument(
        "-H",
        "--header",
        action="append",
        default=[],
        metavar="HEADER",
        help="a request header, as 'Name: value'; may be repeated",
    )
    parser.add_argument("--cacert", metavar="FILE", help="trust only the authorities in this PEM")
    parser.add_argument("--cert", metavar="FILE", help="a client certificate, as PEM")
    parser.add_argument("--key", metavar="FILE", help="its private key, if that is a separate file")


def refuse_http_arguments(args: argparse.Namespace) -> None:
    """For a command that has those options, and whose peer is not a URL."""
    if args.header or args.cacert or args.cert or args.key:
        raise UsageError("-H, --cacert, --cert and --key go with --url")


def add_stream_arguments(parser: argparse.ArgumentParser) -> None:
    """Add all that `stream_request` reads."""
    parser.add_argument("url", metavar="URL")
    parser.add_argument(
        "--data", metavar="JSON", help="POST this body; @FILE reads it from a file, @- from stdin"
    )
    add_http_arguments(parser)
    parser.add_argument(
        "--idle-timeout", type=seconds, metavar="SECONDS", help="the longest silence to put up with"
    )
    parser.add_argument(
        "--timeout", type=seconds, metavar="SECONDS", help="the longest time to run in all"
    )


def http_headers(args: argparse.Namespace) -> Headers:
    fields = []
    for number, text in enumerate(args.header, 1):
        # Sent as typed, byte for byte.
        name, colon, value = os.fsencode(text).decode("latin-1").partition(":")
        if not colon:  # Not quoted, since it may be a bare credential.
            raise UsageError(f"header {number} has no colon; write it as 'Name: value'")
        fields.append((name.strip(), value))
    try:
        return Headers(fields)
    except LocalProtocolError as error:
        raise UsageError(str(error)) from None


def stream_request(args: argparse.Namespace) -> Request:
    headers, body = http_headers(args), None
    if args.data is not None:
        body = _body(args.data)
        headers = Headers({"Content-Type": "application/json"}) | headers
    try:
        return Request(args.url, headers=headers, body=body, idle_timeout=args.idle_timeout)
    except LocalProtocolError as error:
        raise UsageError(str(error)) from None


def _body(data: str) -> bytes:
    body = os.fsencode(data)
    try:
        if data.startswith("@"):
            body = stdin().read() if data == "@-" else Path(data[1:]).read_bytes()
        body = body.decode(json.detect_encoding(body)).encode()  # A file may be in UTF-16.
        _json.loads(body)
    except OSError as error:
        raise UsageError(f"cannot read --data {data}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"--data is not JSON: {error}") from None
    return body


def tls_context(args: argparse.Namespace) -> ssl.SSLContext | None:
    if args.key and not args.cert:
        raise UsageError("--key needs --cert")
    if not args.cacert and not args.cert:
        return None
    import ssl

    try:
        context = ssl.create_default_context(cafile=args.cacert)
    except OSError as error:
        raise UsageError(f"cannot load --cacert {args.cacert}: {error}") from None
    try:
        if args.cert:
            context.load_cert_chain(args.cert, args.key)
    except OSError as error:
        raise UsageError(f"cannot load --cert {args.cert} and its key: {error}") from None
    return context


@contextmanager
def http_client(args: argparse.Namespace, log: TrafficLog | None) -> Iterator[Client]:
    """Give a client. An HTTPError in the block is the peer's fault, and misuse is the user's."""
    try:
        with Client(tls=tls_context(args), log=log) as client:
            yield client
    except HTTPError as error:
        raise CommandError(str(error)) from error
    except LocalProtocolError as error:
        raise UsageError(str(error)) from error

"""`sansio ndjson`: read an NDJSON stream over HTTP."""

from __future__ import annotations

import argparse

from sansio.http import Request
from sansio.http._frames import open_lines
from sansio.http._messages import quoted
from sansio.http.flows import Emit, Flow, FrameReader
from sansio.ndjson import NDJSONDecoder

from ._http import add_stream_arguments, http_client, stream_request
from ._output import CommandError, write_text
from ._traffic import add_traffic_arguments, traffic_log
from .decode import message_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stream_arguments(parser)
    add_traffic_arguments(parser)
    parser.set_defaults(run=_run)


def _output(request: Request) -> Flow[None]:
    """Emit the text to print for each read. Lines are not parsed, so numbers stay as written."""
    response = yield from open_lines(request)
    reader, number = FrameReader(response, NDJSONDecoder()), 0
    while frames := (yield from reader.read()):
        lines = []
        try:
            for frame in frames:
                number += 1
                lines.append(message_line(frame, f"message {number} ({response.media_type})"))
        except CommandError as error:
            yield Emit(["".join(lines)])
            raise CommandError(quoted(str(error), request)) from None
        yield Emit(["".join(lines)])


def _run(args: argparse.Namespace) -> int:
    request = stream_request(args)
    with traffic_log(args) as log, http_client(args, log) as client:
        client.run(_output(request), on_item=write_text, total_timeout=args.timeout)
    return 0

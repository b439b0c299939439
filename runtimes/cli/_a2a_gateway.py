"""`sansio a2a gateway`: serve the Compass API as an A2A agent."""

from __future__ import annotations

import argparse
import os

import attrs

from ..apps.gateway import Settings, serve
from ._a2a_serve import add_store_arguments, store_of
from ._output import UsageError, note
from ._serving import add_serving_arguments, announce, run_async, until_terminated
from ._traffic import add_traffic_arguments, traffic_log


def add_gateway(parser: argparse.ArgumentParser) -> None:
    variables = ", ".join(f"A2A_{field.name.upper()}" for field in attrs.fields(Settings))
    parser.epilog = f"It is set up by {variables}. --host and --port win over the first two."
    add_serving_arguments(parser, port=None, runtime=None)
    add_store_arguments(parser)
    add_traffic_arguments(parser)
    parser.set_defaults(run=_run, host=os.environ.get("A2A_HOST", "").strip() or "127.0.0.1")


def _run(args: argparse.Namespace) -> int:
    flags = {"A2A_HOST": args.host} | ({} if args.port is None else {"A2A_PORT": str(args.port)})
    try:
        settings = Settings.from_environ({**os.environ, **flags})
        return run_async(lambda: _serve(settings, args), "asyncio")
    except ValueError as error:
        raise UsageError(str(error)) from None


async def _serve(settings: Settings, args: argparse.Namespace) -> None:
    with store_of(args) as store, traffic_log(args) as log:
        async with serve(settings, store=store, renamed_from=args.renamed_from, log=log) as server:
            announce(server.url)
            if f"{settings.compass_api_base_url}/".startswith(f"{server.url}/"):
                note("nobody can sign in: A2A_COMPASS_API_BASE_URL is this gateway's own address")
            await until_terminated()

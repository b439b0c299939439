"""The AGENT argument and the options of every A2A client command, and the client they describe."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from sansio import LocalProtocolError
from sansio.a2a import A2AError, APIKey
from sansio.http import Headers, Reconnect, Request

from .._a2a_cache import DiskCardCache
from .._a2a_client import AgentOptions
from .._a2a_profiles import Profile, ProfileError, config_path, read_profiles
from ..blocking.a2a import Client
from ._http import add_http_arguments, http_client, http_headers, seconds
from ._output import CommandError, UsageError, note
from ._traffic import add_traffic_arguments, traffic_log


def add_agent_arguments(
    parser: argparse.ArgumentParser, *, optional: bool = False, json: bool = True
) -> None:
    """Add all that `agent_options` and `connect` read."""
    parser.add_argument(
        "agent", metavar="AGENT", nargs="?" if optional else None, help="a URL or a profile's name"
    )
    if json:
        parser.add_argument(
            "--json", action="store_true", help="print JSON, in the shapes of A2A 1.0"
        )
    parser.add_argument("--binding", choices=("jsonrpc", "rest"), help="overrides the card")
    parser.add_argument("--a2a-version", choices=("1.0", "0.3"), help="overrides the card")
    parser.add_argument("--no-card", action="store_true", help="take the URL as the endpoint")
    parser.add_argument(
        "--extension",
        action="append",
        default=[],
        metavar="URI",
        help="ask for this extension; may be repeated",
    )
    parser.add_argument(
        "--trust-origin",
        action="append",
        default=[],
        metavar="URL",
        help="send credentials and headers to this origin too; may be repeated",
    )
    parser.add_argument(
        "--idle-timeout", type=seconds, metavar="SECONDS", help="the longest silence to put up with"
    )
    add_http_arguments(parser)
    add_traffic_arguments(parser)


def find_profile(name: str) -> Profile:
    try:
        tables = read_profiles()
        if name in tables:
            return Profile(name, tables[name])
    except ProfileError as error:
        raise CommandError(str(error)) from None
    known = f" (it has {', '.join(tables)})" if tables else ""
    raise UsageError(
        f"{name.rpartition('@')[2]!r} is neither a URL with http:// or https:// "
        f"nor a profile in {config_path()}{known}"
    )


def agent_options(args: argparse.Namespace) -> tuple[str, AgentOptions]:
    """Return the URL and the keywords for a client of either runtime."""
    url, headers = args.agent, http_headers(args)
    options: Any = {"cache": DiskCardCache()}
    if "://" not in url:
        profile = find_profile(url)
        url, options = profile.url, options | profile.options
        try:
            credentials = profile.credentials()
        except ProfileError as error:
            raise CommandError(str(error)) from None
        if "authorization" not in headers or isinstance(credentials, APIKey):
            options["credentials"] = credentials
    try:
        for text in (url, *args.trust_origin):
            Request(text)
    except LocalProtocolError as error:
        raise UsageError(str(error)) from None
    options["headers"] = Headers(options.get("headers", ())) | headers
    options["extensions"] = list(dict.fromkeys([*options.get("extensions", ()), *args.extension]))
    options["trusted_origins"] = [*options.get("trusted_origins", ()), *args.trust_origin]
    flags = {"binding": args.binding, "version": args.a2a_version}
    flags |= {"idle_timeout": args.idle_timeout, "request_timeout": args.idle_timeout}
    options |= {name: value for name, value in flags.items() if value is not None}
    if args.no_card:
        options["use_card"] = False
    return url, options


def _on_reconnect(reconnect: Reconnect) -> None:
    note(f"{reconnect.error}; trying again in {reconnect.delay:.1f} s")


@contextmanager
def connect(
    args: argparse.Namespace,
    settings: tuple[str, AgentOptions] | None = None,
    *,
    secrets: Iterable[str] = (),
    before_note: Callable[[], object] = lambda: None,
) -> Iterator[Client]:
    """Give a blocking client. An A2AError in the block becomes the command's failure."""
    url, options = settings or agent_options(args)

    def on_reconnect(reconnect: Reconnect) -> None:
        before_note()
        _on_reconnect(reconnect)

    options["on_reconnect"] = on_reconnect
    try:
        with traffic_log(args, secrets=secrets) as log, http_client(args, log) as http:
            client = Client(url, http=http, log=log, **options)
            yield client
    except A2AError as error:
        coded = -32768 <= error.code < -32000 or type(error) is A2AError
        code = f" (error {error.code})" if coded and error.status == 200 else ""
        hint = error.hint.replace("trusted origins", "trusted origins (--trust-origin)")
        raise CommandError(f"{error.message.rstrip('.')}{code}\nhint: {hint}") from error
    except ProfileError as error:
        raise CommandError(str(error)) from None
    if client.activated_extensions:
        note(f"extensions: {', '.join(client.activated_extensions)}")

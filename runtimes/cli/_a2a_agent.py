"""The AGENT argument and the options of every A2A client command, and the client they describe."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from json import JSONDecodeError, detect_encoding, loads
from pathlib import Path
from typing import Any

import attrs

from sansio import LocalProtocolError
from sansio.a2a import A2AError, APIKey, DownloadPolicy
from sansio.a2a.flows import AgentOptions
from sansio.http import Backoff, Headers, Request

from .._os.card_cache import DiskCardCache
from ..blocking.a2a import Client
from ._a2a_profiles import Profile
from ._arguments import add_optional_positional
from ._config import config_path, mistake, read_config, read_profiles
from ._http import add_http_arguments, http_client, http_headers, seconds
from ._output import CommandError, UsageError, note
from ._traffic import add_traffic_arguments, traffic_log

Operand = tuple[str, str, str]  # A name, a metavar that is in brackets if optional, and the help.
TASK = ("task", "TASK", "the task's id")
# Only a name in the DNS is likely to be across a network, and to have a certificate.
_NEARBY = r"([\w.-]+\.)?localhost|[0-9]+(\.[0-9]+){3}|\[[0-9a-f:.]+\]|[\w-]+(?=:)"
_ADDRESS = re.compile(rf"(({_NEARBY})(:[0-9]+)?|(?P<far>[\w.-]+:[0-9]+))([/?]\S*)?", re.I)


def count(text: str) -> int:
    """The argparse type of a number from 0 up."""
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def add_command(
    parser: argparse.ArgumentParser, run: Callable[[argparse.Namespace], int], *operands: Operand
) -> None:
    """Add AGENT, which may be left out for the default profile, and the operands after it."""
    add_agent_arguments(parser)
    for name, metavar, summary in operands:
        add_optional_positional(parser, name, metavar=metavar, help=summary)
    parser.set_defaults(run=partial(_run, run, operands))


def _run(
    run: Callable[[argparse.Namespace], int], operands: Sequence[Operand], args: argparse.Namespace
) -> int:
    names = ["agent", *(name for name, _, _ in operands)]
    given = [getattr(args, name) for name in names]
    if names == ["agent", "url"] and args.url is None:  # A download needs no agent.
        given = [default_profile() or args.agent, args.agent]
    elif operands and given[-1] is None and default_profile() and not _is_agent(args.agent or ""):
        given = [None, *given[:-1]]  # The first word is an operand, for the default profile.
    vars(args).update(zip(names, given, strict=True))
    for name, metavar, _ in operands:
        if getattr(args, name) is None and not metavar.startswith("["):
            raise UsageError(f"expected AGENT {' '.join(each[1] for each in operands)}")
    return run(args)


def add_repeated(parser: argparse.ArgumentParser, flag: str, metavar: str, summary: str) -> None:
    summary += "; may be repeated"
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=summary)


def add_agent_arguments(parser: argparse.ArgumentParser, *, json: bool = True) -> None:
    """Add all that `agent_options` and `connect` read."""
    summary = "a URL, HOST:PORT or a profile's name; else the default profile"
    add_optional_positional(parser, "agent", metavar="[AGENT]", help=summary)
    parser.set_defaults(allow_host=[], max_size=None)
    add = parser.add_argument
    if json:
        add("--json", action="store_true", help="print JSON, in the shapes of A2A 1.0")
    add("--binding", choices=("jsonrpc", "rest"), help="overrides the card")
    add("--a2a-version", choices=("1.0", "0.3"), help="overrides the card")
    add("--no-card", action="store_true", help="take the URL as the endpoint")
    add("--card-keys", metavar="FILE", help="refuse a card that no key in this JWKS or PEM signed")
    add_repeated(parser, "--extension", "URI", "ask for this extension")
    add_repeated(parser, "--trust-origin", "URL", "send credentials and headers to this origin too")
    add("--idle-timeout", type=seconds, metavar="SECONDS", help="the longest silence to wait out")
    add = parser.add_argument_group("after a broken connection").add_argument
    add("--no-reconnect", action="store_true", help="fail at once")
    add("--reconnect-tries", type=count, metavar="N", help="give up after N tries in a row")
    add("--reconnect-delay", type=seconds, metavar="SECONDS", help="the first wait")
    add("--reconnect-max-delay", type=seconds, metavar="SECONDS", help="the longest wait")
    add("--reconnect-growth", choices=("exponential", "linear"), help="how the wait grows")
    add_http_arguments(parser)
    add_traffic_arguments(parser)


def add_download_arguments(parser: argparse.ArgumentParser) -> None:
    add_repeated(parser, "--allow-host", "HOST", "download URLs from this host")
    parser.add_argument("--max-size", type=count, metavar="BYTES", help="the limit for a download")


def default_profile() -> str | None:
    name: str | None = read_config().get("default_profile")
    if name is not None and name not in read_profiles():
        raise mistake("default_profile", f"there is no [profiles.{name}]")
    return name


def _is_agent(text: str) -> bool:
    return bool(re.match("https?://", text) or _ADDRESS.fullmatch(text) or text in read_profiles())


def _find(agent: str | None) -> Profile | str:
    """Return the profile or the URL that AGENT stands for."""
    if agent is not None and "://" in agent:
        return agent
    if (agent := default_profile() if agent is None else agent) is None:
        raise UsageError(f"give an AGENT, or set default_profile in {config_path()}")
    if agent in (tables := read_profiles()):
        return Profile(agent, tables[agent])
    if address := _ADDRESS.fullmatch(agent):
        return f"{'https' if address['far'] else 'http'}://{agent}"
    known = f" (it has {', '.join(tables)})" if tables else ""
    raise UsageError(
        f"{agent.rpartition('@')[2]!r} is neither a URL with http:// or https:// "
        f"nor a profile in {config_path()}{known}"
    )


def agent_options(
    args: argparse.Namespace, reconnect: Backoff | None = None, say: Callable[[str], None] = note
) -> tuple[str, AgentOptions]:
    """Return the URL and the keywords for a client of either runtime.

    `reconnect` holds where neither the profile nor a flag says otherwise. `say` prints the note
    before each new try.
    """
    found, headers = _find(args.agent), http_headers(args)
    options: Any = {"cache": DiskCardCache(), "reconnect": reconnect or Backoff()}
    options["on_reconnect"] = lambda it: say(f"{it.error}; trying again in {it.delay:.1f} s")
    url = found if isinstance(found, str) else found.url
    if isinstance(found, Profile):
        options |= found.options
        credentials = found.credentials()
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
    options |= _given(binding=args.binding, version=args.a2a_version)
    options |= _given(idle_timeout=args.idle_timeout, request_timeout=args.idle_timeout)
    options["use_card"] = options.get("use_card", True) and not args.no_card
    if path := args.card_keys or options.get("card_keys"):
        if not options["use_card"]:
            raise UsageError("there are keys for the card, but the card is not used")
        options["card_keys"] = _keys(Path(path))
    options["reconnect"] = _backoff(args, options["reconnect"])
    options["downloads"] = _downloads(args, options.get("downloads"))
    return url, options


def _given(**flags: object) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _keys(path: Path) -> Any:
    from sansio.a2a.auth._keys import load_all

    try:
        data = path.read_bytes()
        text = data.decode(detect_encoding(data))
        pems = re.findall(r"-----BEGIN.*?-----END[^-]*-----", text, re.S)
        load_all(keys := pems or loads(text))
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    except ImportError as error:
        raise CommandError(str(error)) from None
    except (ValueError, TypeError, AttributeError) as error:
        why = f" (as JSON: {error})" if isinstance(error, JSONDecodeError) else ""
        raise CommandError(f"{path} is not a JWK, a JWK set or a public key as PEM{why}") from None
    return keys


def _backoff(args: argparse.Namespace, usual: Backoff | None) -> Backoff | None:
    given = _given(max_tries=args.reconnect_tries, growth=args.reconnect_growth)
    given |= _given(initial=args.reconnect_delay, maximum=args.reconnect_max_delay)
    if args.no_reconnect:
        return None
    return attrs.evolve(usual or Backoff(), **given) if given else usual


def _downloads(args: argparse.Namespace, usual: DownloadPolicy | None) -> DownloadPolicy | None:
    hosts = (*(usual.hosts if usual else ()), *args.allow_host)
    limit = _given(max_size=usual and usual.max_size) | _given(max_size=args.max_size)
    try:
        return DownloadPolicy(hosts=hosts, **limit) if hosts else None
    except ValueError as error:
        raise UsageError(f"--allow-host: {error}") from None


@contextmanager
def connect(
    args: argparse.Namespace, *, secrets: Iterable[str] = (), say: Callable[[str], None] = note
) -> Iterator[Client]:
    """Give a blocking client. An A2AError in the block becomes the command's failure."""
    url, options = agent_options(args, say=say)
    try:
        with traffic_log(args, secrets=secrets) as log, http_client(args, log) as http:
            client = Client(url, http=http, log=log, **options)
            yield client
    except A2AError as error:
        coded = -32768 <= error.code < -32000 or type(error) is A2AError
        code = f" (error {error.code})" if coded and error.status == 200 else ""
        hint = error.hint.replace("trusted origins", "trusted origins (--trust-origin)")
        raise CommandError(f"{error.message.rstrip('.')}{code}\nhint: {hint}") from error
    if client.activated_extensions:
        note(f"extensions: {', '.join(client.activated_extensions)}")

"""`sansio a2a chat`."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from sansio.http import Reconnect

from ..blocking.a2a import Client
from ._a2a_agent import add_agent_arguments, add_download_arguments, agent_options
from ._chat import _add_common
from ._http import http_client

if TYPE_CHECKING:
    from .._os.traffic import TrafficLog
    from ..apps.chat._backend import Backend
    from ..apps.chat._view import View

# What was given for the first agent, its secrets above all, is not for the next.
_FOR_ONE_AGENT: dict[str, object] = {"header": [], "trust_origin": [], "extension": []}
_FOR_ONE_AGENT |= {"binding": None, "a2a_version": None, "no_card": False, "card_keys": None}


def add_chat(parser: argparse.ArgumentParser) -> None:
    add_agent_arguments(parser, json=False)
    parser.add_argument("--task", default="", metavar="ID", help="first answer this task")
    parser.add_argument("--context", default="", metavar="ID", help="continue this conversation")
    add_download_arguments(parser)
    _add_common(parser, _backend)


def _backend(args: argparse.Namespace, view: View, log: TrafficLog) -> Iterator[Backend]:
    from ..apps.chat._a2a import RECONNECT, A2ABackend

    def make_client(agent: str | None, on_reconnect: Callable[[Reconnect], None]) -> Client:
        changes = {} if agent is None else _FOR_ONE_AGENT | {"agent": agent}
        url, options = agent_options(argparse.Namespace(**vars(args) | changes), RECONNECT)
        options["on_reconnect"] = on_reconnect
        return Client(url, http=http, log=log, **options)

    with http_client(args, log) as http:
        yield A2ABackend(view, make_client, task_id=args.task, context_id=args.context)

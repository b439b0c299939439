"""`sansio acp echo`: an agent for testing clients against."""

from __future__ import annotations

import argparse
import itertools
import re
from typing import TYPE_CHECKING, Any

from sansio import acp

from ._serving import add_serving_arguments, run_async, run_blocking
from ._traffic import add_traffic_arguments, traffic_log

if TYPE_CHECKING:
    from ..aio.acp import Turn as AsyncTurn
    from ..blocking.acp import Turn

_WORD = re.compile(r"\s*\S+\s*|\s+")
_SLOW_SECONDS = 0.5
_SLOW = ("slow", "ask slow")
_TITLE = "Echo the prompt"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        'The prompt comes back one word at a time. If it starts with "slow", each word takes '
        'half a second. If it starts with "ask", a tool call asks for permission first. '
        "With --port it is served at /acp, by streamable HTTP and WebSocket, and to anyone."
    )
    add_serving_arguments(parser, port=None)
    add_traffic_arguments(parser)
    parser.set_defaults(run=_run)


async def _echo_async(turn: AsyncTurn) -> None:
    text = turn.text
    if text.startswith("ask"):
        call = await turn.start_tool_call(_TITLE, kind="execute")
        allowed = await turn.request_permission(call)
        await turn.update_tool_call(call, status="completed" if allowed else "failed")
    slow = text.startswith(_SLOW)
    for word in _WORD.finditer(text):
        if slow:
            await turn.sleep(_SLOW_SECONDS)
        await turn.say(word[0])


def _echo(turn: Turn) -> None:
    text = turn.text
    if text.startswith("ask"):
        call = turn.start_tool_call(_TITLE, kind="execute")
        allowed = turn.request_permission(call)
        turn.update_tool_call(call, status="completed" if allowed else "failed")
    slow = text.startswith(_SLOW)
    for word in _WORD.finditer(text):
        if slow:
            turn.sleep(_SLOW_SECONDS)
        turn.say(word[0])


def _run(args: argparse.Namespace) -> int:
    numbers = itertools.count(1)
    with traffic_log(args) as log:
        options: dict[str, Any] = {
            "info": acp.Implementation("sansio-echo", "1.0.0"),
            "new_session_id": lambda: f"echo-{next(numbers)}",
            "log": log if args.port is None else None,
        }
        agent: Any
        if args.runtime == "blocking":
            from ..blocking.acp import Agent

            agent = Agent(_echo, **options)
        else:
            from ..aio.acp import Agent as AsyncAgent

            agent = AsyncAgent(_echo_async, **options)
        if args.port is not None:
            from ._acp_serve import serve

            return serve(args, agent, None, log)
        if args.runtime == "blocking":
            return run_blocking(agent.serve)
        return run_async(agent.serve, args.runtime)

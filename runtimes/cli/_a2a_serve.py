"""`sansio a2a echo`, `serve` and `delete`."""

from __future__ import annotations

import argparse
import importlib
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from sansio.a2a import AgentCard, AgentSkill
from sansio.a2a.server import Agent, PushPolicy, TaskLimits
from sansio.http.server._origins import Origins

from ..common.a2a._app import is_async
from ..stores import Store, open_store
from ._output import CommandError, UsageError, note
from ._serving import (
    add_serving_arguments,
    announce,
    run_async,
    run_blocking,
    until_terminated,
    wait_until_terminated,
)
from ._traffic import add_traffic_arguments, traffic_log

_ECHO_CARD = AgentCard(
    name="echo",
    description="Sends the text back.",
    version="1.0.0",
    skills=(AgentSkill(id="echo", name="Echo", description="Echoes.", tags=("echo",)),),
)
_STORE_HELP = "where tasks are kept: sqlite:///PATH or postgresql://...[?schema=NAME]"
_LOOPBACK = ("127.0.0.0/8", "::1")


def _echo_calls(ctx: Any) -> Iterator[Any]:
    """Make the echo agent's calls one by one, and yield each result for an event loop to await."""
    text = ctx.text
    yield ctx.ask("Echo what?") if text.startswith("ask") else ctx.working()
    words = re.findall(r"(?:\A\s*)?\S+\s*", text) or [text]  # They join up to the text.
    for number, word in enumerate(words, 1):
        if text.startswith("slow"):
            yield ctx.sleep(0.5)
        yield ctx.write(word, artifact_id="echo", last=number == len(words))


async def _echo_async(ctx: Any) -> None:
    for call in _echo_calls(ctx):
        await call


def _echo(ctx: Any) -> None:
    list(_echo_calls(ctx))


def add_store_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--store` and its retention, which `store_of` reads."""
    add = parser.add_argument
    add("--store", default="memory:", metavar="URL", help=_STORE_HELP)
    add("--max-age", type=float, metavar="SECONDS", help="delete tasks that are older")
    add("--max-tasks", type=int, metavar="N", help="delete all but the newest tasks")
    add("--renamed-from", metavar="NAME", help="take over the store of the agent of this name")


def store_of(args: argparse.Namespace, *, create: bool = True) -> Store:
    try:
        return open_store(args.store, max_age=args.max_age, max_tasks=args.max_tasks, create=create)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _add_common(parser: argparse.ArgumentParser) -> None:
    add_serving_arguments(parser)
    add_store_arguments(parser)
    add = parser.add_argument
    add("--public-url", metavar="URL", help="the address that the card gives")
    for flag, metavar, text in (
        ("--cors", "ORIGIN", "let web pages of this origin call the agent"),
        ("--allow-webhook", "HOST", "also push to this host, address or network"),
    ):
        add(flag, action="append", default=[], metavar=metavar, help=f"{text}; may be repeated")
    add("--no-push", action="store_true", help="offer no push notifications")
    add("--deduplicate", action="store_true", help="answer a repeated message id with its task")
    grace, text = TaskLimits().grace_period, "what running tasks get to finish after SIGTERM"
    add("--grace-period", type=float, default=grace, metavar="SECONDS", help=f"{text} ({grace:g})")
    text = "encode files twice over 0.3 HTTP+JSON (only for Python's SDKs)"
    add("--double-base64", action=argparse.BooleanOptionalAction, help=text)
    add_traffic_arguments(parser)


def add_echo(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        'Each word is a chunk. A text that starts with "slow" takes 0.5 s a word, and one that '
        'starts with "ask" waits for input. Pushes go to loopback and --allow-webhook only. '
        "Anyone can list its tasks."
    )
    _add_common(parser)
    parser.set_defaults(run=_run_echo, open_list=True, auth_in_front=False, no_access_log=True)


def add_serve(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="MODULE:AGENT", help="where to find an Agent")
    _add_common(parser)
    for flag, text in (
        ("--open-list", "without authentication, let anyone list everyone's tasks"),
        ("--auth-in-front", "a gateway checks the credentials that the card requires"),
        ("--no-access-log", "write no line to stderr for each request"),
    ):
        parser.add_argument(flag, action="store_true", help=text)
    for action in parser._actions:
        if action.dest == "runtime":
            action.help = "runtime to serve on (asyncio, or blocking for a plain handler)"
    parser.set_defaults(run=_run_serve, runtime=None)


def add_delete(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A running task's handler is stopped. Its events and webhooks go with it."
    parser.add_argument("tasks", nargs="+", metavar="TASK_ID", help="the tasks to delete")
    parser.add_argument("--store", required=True, metavar="URL", help=_STORE_HELP)
    parser.set_defaults(run=_run_delete, max_age=None, max_tasks=None)


def _run_delete(args: argparse.Namespace) -> int:
    with store_of(args, create=False) as store:
        if missing := [id for id in args.tasks if not store.delete(id)]:
            raise CommandError(f"the store has no task {', '.join(missing)}")
    return 0


def _run_echo(args: argparse.Namespace) -> int:
    agent = Agent(_ECHO_CARD, _echo if args.runtime == "blocking" else _echo_async)
    allow = (*_LOOPBACK, *args.allow_webhook)
    return _serve(agent, args, allow=allow, public=False, accept_refused=True)


def _run_serve(args: argparse.Namespace) -> int:
    agent = _load(args.agent)
    awaits = is_async(agent.handler)
    args.runtime = args.runtime or ("asyncio" if awaits else "blocking")
    if awaits == (args.runtime == "blocking"):
        kind, runtime = ("async", "asyncio or trio") if awaits else ("a plain function", "blocking")
        raise UsageError(f"the handler is {kind}, so its --runtime is {runtime}")
    return _serve(agent, args, allow=args.allow_webhook)


def _load(target: str) -> Agent:
    name, _, attribute = target.rpartition(":")
    if not attribute or not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"expected MODULE:AGENT, such as my_agent:agent, not {target!r}")
    sys.path.insert(0, os.getcwd())
    try:
        found: Any = importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"there is no module {name!r} here or on the path") from None
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if isinstance(error, SyntaxError) else f" ({place.filename}:{place.lineno})"
        raise CommandError(f"importing {name} failed: {error!r}{where}") from None
    for part in attribute.split("."):
        if (found := getattr(found, part, None)) is None:
            raise UsageError(f"the module {name} has no {attribute!r}")
    if not isinstance(found, Agent):
        raise UsageError(f"{target} must be an Agent(card, handler), not {type(found).__name__}")
    return found


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record))


def _serve(agent: Agent, args: argparse.Namespace, **policy: Any) -> int:
    if not logging.getLogger().handlers:  # A handler's error may quote what a caller sent.
        logging.getLogger("sansio").addHandler(_Stderr())
    if not args.no_access_log:
        logging.getLogger("sansio.http.access").setLevel(logging.INFO)
    package = "blocking" if args.runtime == "blocking" else "aio"
    runtime = importlib.import_module(f"..{package}.a2a", __package__)
    named = ("public_url", "deduplicate", "open_list", "auth_in_front", "renamed_from")
    options = {name: getattr(args, name) for name in (*named, "double_base64")}
    try:
        options["push"] = None if args.no_push else PushPolicy(**policy)
        options["limits"] = TaskLimits(grace_period=args.grace_period)
        runtime.AgentApp(agent, **options)  # No file is made for a command that is wrong.
        Origins(None, args.cors)
    except ValueError as error:
        raise UsageError(str(error)) from None
    with store_of(args) as store, traffic_log(args) as log:
        app = runtime.AgentApp(agent, store=store, **options)
        serving = runtime.serve(app, host=args.host, port=args.port, cors=args.cors, log=log)

        def main() -> None:
            with serving as server:
                announce(server.url)
                wait_until_terminated()

        async def main_async() -> None:
            async with serving as server:
                announce(server.url)
                await until_terminated()

        return run_blocking(main) if package == "blocking" else run_async(main_async, args.runtime)

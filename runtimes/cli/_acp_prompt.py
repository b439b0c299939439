"""`sansio acp prompt`: one turn, with the agent's text on stdout and all else on stderr."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from sansio import acp
from sansio.acp._joining import TextJoiner, track
from sansio.jsonrpc import RPCError

from ..blocking.acp import Client, LocalFiles, LocalTerminals, Session
from ._http import add_http_arguments, http_headers, refuse_http_arguments, tls_context
from ._output import CommandError, UsageError, note, stdin, write_text
from ._serving import unwinding_signals
from ._traffic import add_traffic_arguments, traffic_log

_CANCEL_SECONDS = 3  # How long a cancelled turn is waited for.


def _seconds(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")
    return float(text)


def add_agent_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `make_client` and `open_session` read."""
    add = parser.add_argument
    add("--url", help="reach the agent over HTTP, as `sansio acp emulate` serves it")
    add("--auth", metavar="METHOD", help="authenticate first, by one of the agent's methods")
    add("--cwd", default=".", metavar="DIR", help="the session's working directory")
    add("--session", metavar="ID", help="continue this session")
    add("--files", choices=("read", "write"), help="let the agent use the files under --cwd")
    add("--terminals", action="store_true", help="let the agent run commands through us")
    add_http_arguments(parser)
    add_traffic_arguments(parser)


def make_client(args: argparse.Namespace, **options: Any) -> Client:
    """Return a client that is not yet open."""
    if (args.url is None) == (not any(args.child[:1])):
        raise UsageError("name the agent by --url URL or by -- CMD..., and only one of them")
    if args.url is not None and not args.url.lower().startswith(("http://", "https://")):
        raise UsageError("--url must start with http:// or https://")
    if args.url is None and not os.path.isdir(args.cwd):
        raise UsageError(f"--cwd {args.cwd} is not a directory")
    if args.url is None:
        refuse_http_arguments(args)
    else:
        options |= {"headers": http_headers(args), "tls": tls_context(args)}
    return Client(
        args.url or args.child,
        files=LocalFiles(read_only=args.files == "read") if args.files else None,
        terminals=LocalTerminals() if args.terminals else None,
        info=acp.Implementation("sansio", "1.0.0"),
        **options,
    )


def open_session(args: argparse.Namespace, client: Client, timeout: float | None = None) -> Session:
    """Authenticate if asked to, and create the session or continue it."""
    if args.auth is not None:
        client.call(acp.AuthenticateRequest(args.auth), timeout=timeout)
    if args.session is None:
        return client.new_session(args.cwd)
    can_resume = client.agent.agent_capabilities.session_capabilities.resume
    return (client.resume_session if can_resume else client.load_session)(args.session, args.cwd)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s TEXT [options] (--url URL | -- CMD...)"
    parser.epilog = "Ctrl-C cancels the turn."
    parser.add_argument("text", metavar="TEXT", help="the prompt, or - to read it from stdin")
    parser.add_argument("--allow", action="store_true", help="grant permission requests")
    add_agent_arguments(parser)
    parser.add_argument(
        "--timeout", type=_seconds, metavar="SECONDS", help="the longest wait for any response"
    )
    parser.set_defaults(run=_run)


class _Printer:
    def __init__(self) -> None:
        self._calls: dict[str, acp.ToolCall] = {}
        self._text = TextJoiner()
        self._line_open = False

    def note(self, text: str) -> None:
        if self._line_open and sys.stdout.isatty() and sys.stderr.isatty():
            text, self._line_open = "\n" + text, False
        note(text)

    def show(self, updates: Iterable[Any]) -> None:
        for update in updates:
            match update:
                case acp.AgentMessageChunk(acp.TextContent(text)):
                    self._write(self._text.add(text))
                case acp.AgentMessageChunk(content):
                    self.note(f"[content] {content.to_json().get('type')}, not shown")
                case acp.ToolCall() | acp.ToolCallUpdate(status=str()):
                    call = self.track(update)
                    self.note(f"[tool] {call.title}: {call.status}")
                case acp.ToolCallUpdate():
                    self.track(update)
                case acp.Plan(entries):
                    for entry in entries:
                        self.note(f"[plan] {entry.content}: {entry.status}")

    def track(self, news: acp.ToolCall | acp.ToolCallPatch) -> acp.ToolCall:
        return track(self._calls, news, news.tool_call_id)

    def show_answer(self, request: acp.RequestPermissionRequest, allow: bool) -> None:
        """Say how a request was answered."""
        allowed = allow and request.allow() != request.reject()
        hint = "" if allow else " (--allow grants it)"
        title = self.track(request.tool_call).title
        self.note(f"[permission] {title}: {'allowed' if allowed else 'rejected'}{hint}")

    def _write(self, text: str) -> None:
        if text:
            write_text(text)
            self._line_open = not text.endswith("\n")

    def finish(self) -> None:
        self._write(self._text.finish())
        if self._line_open and sys.stdout.isatty():  # A pipe gets the text exactly.
            self._write("\n")


@contextlib.contextmanager
def _cancel_on_interrupt(client: Client, session: Session) -> Iterator[threading.Event]:
    """The first Ctrl-C cancels the turn, from a thread, so that no update is cut in half."""
    interrupted, over = threading.Event(), threading.Event()

    def cancel() -> None:
        with contextlib.suppress(OSError):
            session.cancel()
            if not over.wait(_CANCEL_SECONDS):
                note(f"the agent did not end the turn within {_CANCEL_SECONDS} s")
                client.close()

    def on_interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupted.set()
        threading.Thread(target=cancel, daemon=True).start()

    previous = signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield interrupted
    except (OSError, RPCError):
        if interrupted.is_set():
            raise KeyboardInterrupt from None
        raise
    finally:
        over.set()
        signal.signal(signal.SIGINT, previous)


def _unread(session: Session) -> list[acp.SessionUpdate]:
    with contextlib.suppress(acp.Overflow):  # The client has warned of it.
        return session.take_updates()
    return session.take_updates()


def _converse(args: argparse.Namespace, text: str, client: Client, printer: _Printer) -> int:
    with contextlib.ExitStack() as afterwards, client:
        session = open_session(args, client, args.timeout)
        note(f"[session] {session.id}")
        earlier = _unread(session)

        @afterwards.push
        def show_the_rest(_: object, error: BaseException | None, __: object) -> None:
            """Some agents go on behind their response, and a turn that fails leaves some unread."""
            if error is None or isinstance(error, Exception):  # A signal waits for no reader.
                printer.show(_unread(session))

        printer.show(earlier if args.session is None else ())  # A history is not the answer.
        with (
            _cancel_on_interrupt(client, session) as interrupted,
            session.stream(text, permissions=True, timeout=args.timeout) as turn,
        ):
            for item in turn:
                if not isinstance(item, acp.RequestPermissionRequest):
                    printer.show([item])
                elif turn.answer(item, args.allow):
                    printer.show_answer(item, args.allow)
    printer.finish()
    note(f"[stop] {turn.result.stop_reason}")
    return 130 if interrupted.is_set() else 0


def _run(args: argparse.Namespace) -> int:
    printer = _Printer()
    limit = args.timeout
    limits = {} if limit is None else {"startup_timeout": limit, "request_timeout": limit}

    def on_permission(request: acp.RequestPermissionRequest, _: object) -> bool:
        """For a request outside the turn, as while the session opens."""
        printer.show_answer(request, args.allow)
        return bool(args.allow)

    try:
        with unwinding_signals(), traffic_log(args) as log:
            stderr = "inherit" if args.verbose else "keep"
            client = make_client(
                args, log=log, stderr=stderr, on_permission=on_permission, **limits
            )
            text = stdin().read().decode(errors="replace") if args.text == "-" else args.text
            return _converse(args, text, client, printer)
    except acp.AuthenticationRequired as error:
        raise CommandError(
            f"{error}" + ". Choose one with --auth METHOD" * bool(error.methods)
        ) from None
    except RPCError as error:
        details = "" if error.data is None else f": {error.data!r:.500}"
        raise CommandError(f"the agent answered: {error}{details}") from None
    finally:
        printer.finish()

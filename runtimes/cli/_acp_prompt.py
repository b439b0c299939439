"""`sansio acp prompt`: one turn, with the agent's text on stdout and all else on stderr."""

from __future__ import annotations

import argparse
import contextlib
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from sansio import ProtocolError, acp
from sansio.acp._joining import track
from sansio.jsonrpc import RPCError

from ..blocking.acp import Client, Session
from ._acp_agent import AgentChoice, add_agent_arguments
from ._acp_attachments import Attachment
from ._acp_options import seconds
from ._arguments import add_optional_positional
from ._output import CommandError, UsageError, json_line, note, stdin, write_text
from ._serving import unwinding_signals
from ._traffic import traffic_log

_CANCEL_SECONDS = 3  # How long a cancelled turn is waited for.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (AGENT TEXT | TEXT --url URL | TEXT -- CMD...)"
    parser.epilog = (
        "The status is 0 only if the turn ended with end_turn, and the agent marked no failure. "
        "Ctrl-C cancels the turn."
    )
    add_agent_arguments(parser)
    add_optional_positional(parser, "text", metavar="TEXT", help="the prompt, or - for stdin")
    add = parser.add_argument
    add(
        "--allow",
        action="store_true",
        help="grant permission requests, and leave the agent in its own default mode",
    )
    add(
        "--file",
        "--attach",
        action="append",
        default=[],
        metavar="PATH",
        help="attach a file to the prompt; may be repeated",
    )
    output = parser.add_mutually_exclusive_group().add_argument
    output("--json", action="store_true", help="print each update as JSON, and then the result")
    output("--final", action="store_true", help="print only the turn's last message, at its end")
    add("--timeout", type=seconds, metavar="SECONDS", help="the longest wait for any response")
    parser.set_defaults(run=_run)


class _Printer:
    """Prints the agent's text or its updates to stdout, and says on stderr what else it does."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._calls: dict[str, acp.ToolCall] = {}
        self._text = acp.MessageJoiner()
        self._last_message: list[str] = []  # Those before a tool call are not the answer.
        self._line_open = False

    def show(self, updates: Iterable[acp.SessionUpdate]) -> None:
        for update in updates:
            messages, text = self._text.messages, self._text.add(update)
            if self._args.json:
                write_text(json_line(update.to_json()))
            elif not self._args.final:
                self._write(text)
            elif self._text.messages == messages:
                self._last_message.append(text)
            else:  # Leave out the line break that parts it from the message before.
                is_parted = messages and "\n" in text[:2]
                self._last_message = [text.partition("\n")[2] if is_parted else text]
            match update:
                case acp.AgentMessageChunk(content) if type(content) is not acp.TextContent:
                    self._note(f"[content] {content.to_json().get('type')}, not shown as text")
                case acp.ToolCall() | acp.ToolCallUpdate():
                    call = track(self._calls, update, update.tool_call_id)
                    if update.status:
                        self._note(f"[tool] {call.title}: {call.status}")
                case acp.Plan(entries):
                    for entry in entries:
                        self._note(f"[plan] {entry.content}: {entry.status}")

    def show_answer(self, request: acp.RequestPermissionRequest, _: object = None) -> bool:
        """Say how a permission request is answered, and return that answer."""
        allow: bool = self._args.allow
        allowed = allow and request.allow() != request.reject()
        hint = "" if allow else " (--allow grants it)"
        title = track(self._calls, request.tool_call, request.tool_call.tool_call_id).title
        self._note(f"[permission] {title}: {'allowed' if allowed else 'rejected'}{hint}")
        return allow

    def finish(self, result: dict[str, Any]) -> None:
        if not self._args.json:
            self._write("".join(self._last_message) + self._text.finish())
        elif result:
            write_text(json_line(result))
        if self._line_open and sys.stdout.isatty():  # A pipe gets the text exactly.
            self._write("\n")
        if "stopReason" in result:
            note(f"[stop] {result['stopReason']}")

    def _write(self, text: str) -> None:
        if text:
            write_text(text)
            self._line_open = not text.endswith("\n")

    def _note(self, text: str) -> None:
        if self._line_open and sys.stdout.isatty() and sys.stderr.isatty():
            text, self._line_open = "\n" + text, False
        note(text)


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


def _prompt(args: argparse.Namespace, printer: _Printer, result: dict[str, Any]) -> int:
    """Run the turn, and fill in `result`, the last line of `--json`, as it becomes known."""
    agent = AgentChoice(args, ask=not args.allow)
    attachments = [Attachment(name) for name in args.file]
    text = stdin().read().decode("utf-8-sig", "replace") if args.text == "-" else args.text
    limits = dict.fromkeys(["startup_timeout", "request_timeout"], args.timeout)
    with (
        traffic_log(args) as log,
        contextlib.ExitStack() as afterwards,
        agent.client(
            log=log,
            stderr="inherit" if args.verbose else "keep",
            on_permission=printer.show_answer,  # For a request outside the turn.
            **(limits if args.timeout else {}),
        ) as client,
    ):
        agent.log_in(client, args.timeout)
        session = agent.open_session(client, args.session)
        result["sessionId"] = session.id
        note(f"[session] {session.id}")
        earlier = _unread(session)

        @afterwards.push
        def show_the_rest(_: object, error: BaseException | None, __: object) -> None:
            """Some agents go on behind their response, and a failure leaves some unread."""
            if error is None or isinstance(error, Exception):  # A signal waits for no reader.
                printer.show(_unread(session))

        printer.show(() if args.session else earlier)  # A history is not the answer.
        takes = client.agent.agent_capabilities.prompt_capabilities
        files = [each.block(takes, local=not agent.launch.url) for each in attachments]
        with (
            _cancel_on_interrupt(client, session) as interrupted,
            session.stream([text, *files], permissions=True, timeout=args.timeout) as turn,
        ):
            for item in turn:
                if not isinstance(item, acp.RequestPermissionRequest):
                    printer.show([item])
                elif turn.answer(item, args.allow):
                    printer.show_answer(item)
    result |= turn.result.to_json()
    if session.state.failed:
        raise CommandError("the agent marked the turn as failed")
    return 130 if interrupted.is_set() else int(turn.result.stop_reason != "end_turn")


def _run(args: argparse.Namespace) -> int:
    if args.text is None:  # With one positional, it is the prompt.
        args.agent, args.text = None, args.agent
    if args.text is None:
        raise UsageError("give the prompt as TEXT, or - to read it from stdin")
    printer, result = _Printer(args), dict[str, Any]()
    with unwinding_signals():
        try:
            return _prompt(args, printer, result)
        except RPCError as error:
            result["error"] = error.to_json()
            if isinstance(error, acp.AuthenticationRequired):
                hint = ". Choose one with --auth METHOD" if error.methods else ""
                raise CommandError(f"{error}{hint}") from None
            raise CommandError(f"the agent answered: {error}") from None
        except (ProtocolError, CommandError, OSError) as error:
            result["error"] = {"message": str(error)}
            raise
        finally:
            printer.finish(result)

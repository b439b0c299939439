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
    """Streams the agent's text to stdout, and says on stderr what else it does."""

    def __init__(self) -> None:
        self._calls: dict[str, acp.ToolCall] = {}
        self._text = acp.MessageJoiner()
        self._line_open = False

    def note(self, text: str) -> None:
        if self._line_open and sys.stdout.isatty() and sys.stderr.isatty():
            text, self._line_open = "\n" + text, False
        note(text)

    def show(self, updates: Iterable[acp.SessionUpdate]) -> None:
        for update in updates:
            self._output(update)
            match update:
                case acp.AgentMessageChunk(content) if type(content) is not acp.TextContent:
                    self.note(f"[content] {content.to_json().get('type')}, not shown as text")
                case acp.ToolCall() | acp.ToolCallUpdate():
                    call = track(self._calls, update, update.tool_call_id)
                    if update.status:
                        self.note(f"[tool] {call.title}: {call.status}")
                case acp.Plan(entries):
                    for entry in entries:
                        self.note(f"[plan] {entry.content}: {entry.status}")

    def show_answer(self, request: acp.RequestPermissionRequest, allow: bool) -> None:
        """Say how a request was answered."""
        allowed = allow and request.allow() != request.reject()
        hint = "" if allow else " (--allow grants it)"
        title = track(self._calls, request.tool_call, request.tool_call.tool_call_id).title
        self.note(f"[permission] {title}: {'allowed' if allowed else 'rejected'}{hint}")

    def finish(self, result: dict[str, Any]) -> None:
        self._write(self._text.rest)
        if self._line_open and sys.stdout.isatty():  # A pipe gets the text exactly.
            self._write("\n")

    def _output(self, update: acp.SessionUpdate) -> None:
        self._write(self._text.add(update))

    def _write(self, text: str) -> None:
        if text:
            write_text(text)
            self._line_open = not text.endswith("\n")


class _FinalPrinter(_Printer):
    """Keeps only the latest message, since those before a tool call are not the answer."""

    def __init__(self) -> None:
        super().__init__()
        self._pieces: list[str] = []

    def _output(self, update: Any) -> None:
        before, text = self._text.messages, self._text.add(update)
        if self._text.messages == before:
            self._pieces.append(text)
        else:
            self._pieces = [text.partition("\n")[2] if before and "\n" in text[:2] else text]

    def finish(self, result: dict[str, Any]) -> None:
        self._write("".join(self._pieces))
        super().finish(result)


class _JSONPrinter(_Printer):
    def _output(self, update: acp.SessionUpdate) -> None:
        write_text(json_line(update.to_json()))

    def finish(self, result: dict[str, Any]) -> None:
        if result:
            write_text(json_line(result))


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


class _Prompting:
    """One run of the command. `result` is the last line of `--json`, as far as it is known."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._agent = args, AgentChoice(args, ask=not args.allow)
        self.printer = (_JSONPrinter if args.json else _FinalPrinter if args.final else _Printer)()
        self.result: dict[str, Any] = {}
        self._attachments: list[Any] = []
        if args.file:
            from ._acp_attachments import Attachment

            self._attachments = [Attachment(name) for name in args.file]

    def run(self) -> int:
        args = self._args
        text = stdin().read().decode("utf-8-sig", "replace") if args.text == "-" else args.text
        limits = dict.fromkeys(["startup_timeout", "request_timeout"], args.timeout)
        with (
            traffic_log(args) as log,
            contextlib.ExitStack() as afterwards,
            self._agent.client(
                log=log,
                stderr="inherit" if args.verbose else "keep",
                on_permission=self._on_permission,
                **(limits if args.timeout else {}),
            ) as client,
        ):
            self._agent.log_in(client, args.timeout)
            session = self._agent.open_session(client, args.session)
            self.result["sessionId"] = session.id
            note(f"[session] {session.id}")
            earlier = _unread(session)

            @afterwards.push
            def show_the_rest(_: object, error: BaseException | None, __: object) -> None:
                """Some agents go on behind their response, and a failure leaves some unread."""
                if error is None or isinstance(error, Exception):  # A signal waits for no reader.
                    self.printer.show(_unread(session))

            self.printer.show(() if args.session else earlier)  # A history is not the answer.
            with _cancel_on_interrupt(client, session) as interrupted:
                response = self._turn(client, session, text)
        self.result |= response.to_json()
        if session.state.failed:
            raise CommandError("the agent marked the turn as failed")
        return 130 if interrupted.is_set() else int(response.stop_reason != "end_turn")

    def _turn(self, client: Client, session: Session, text: str) -> acp.PromptResponse:
        args, takes = self._args, client.agent.agent_capabilities.prompt_capabilities
        files = [each.block(takes, local=not self._agent.launch.url) for each in self._attachments]
        with session.stream([text, *files], permissions=True, timeout=args.timeout) as turn:
            for item in turn:
                if not isinstance(item, acp.RequestPermissionRequest):
                    self.printer.show([item])
                elif turn.answer(item, args.allow):
                    self.printer.show_answer(item, args.allow)
        return turn.result

    def _on_permission(self, request: acp.RequestPermissionRequest, _: object) -> bool:
        """For a request outside the turn, as while the session opens."""
        self.printer.show_answer(request, self._args.allow)
        return bool(self._args.allow)


def _run(args: argparse.Namespace) -> int:
    if args.text is None:  # With one positional, it is the prompt.
        args.agent, args.text = None, args.agent
    if args.text is None:
        raise UsageError("give the prompt as TEXT, or - to read it from stdin")
    with unwinding_signals():
        prompting = _Prompting(args)
        try:
            return prompting.run()
        except (RPCError, ProtocolError, CommandError, OSError) as error:
            own = error.to_json() if isinstance(error, RPCError) else {"message": str(error)}
            prompting.result["error"] = own
            if isinstance(error, RPCError):
                raise CommandError(_explained(error)) from None
            raise
        finally:
            prompting.printer.finish(prompting.result)
            if "stopReason" in prompting.result:
                note(f"[stop] {prompting.result['stopReason']}")


def _explained(error: RPCError) -> str:
    if isinstance(error, acp.AuthenticationRequired):
        return f"{error}" + ". Choose one with --auth METHOD" * bool(error.methods)
    details = "" if error.data is None else f": {error.data!r:.500}"
    return f"the agent answered: {error}{details}"

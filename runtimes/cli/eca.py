"""`sansio eca`: talk to an ECA (Editor Code Assistant) server."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import sys
from typing import Any

from sansio import eca

from ..blocking.eca import Client
from ._chat import add_eca
from ._output import CommandError, UsageError, note, stdin, write_text
from ._serving import unwinding_signals
from ._traffic import add_traffic_arguments, traffic_log

TAKES_CHILD = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    prompt = _add_command(commands, "prompt", "ask once, and print the answer")
    prompt.add_argument("text", metavar="TEXT", help="the prompt; - reads it from stdin")
    prompt.add_argument(
        "--allow", action="store_true", help="approve the tool calls that ask; else reject them"
    )
    prompt.add_argument(
        "--context",
        action="append",
        default=[],
        metavar="FILE[:FROM-TO]",
        help="a file, some of its lines (the first is 1), or a directory; may be repeated",
    )
    prompt.set_defaults(run=_prompt)
    add_eca(_add_command(commands, "chat", "chat in the terminal"))


def _add_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    """Add a subcommand with the flags that choose the server, the model and the agent."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=summary.capitalize() + ".",
        epilog="The server's command may follow --. It is `eca server` by default, "
        "and $SANSIO_ECA may give the program's path.",
    )
    parser.add_argument(
        "--workspace",
        action="append",
        metavar="DIR",
        help="a workspace folder (the current one); may be repeated",
    )
    parser.add_argument("--model", metavar="PROVIDER/NAME", help="instead of the server's choice")
    parser.add_argument("--agent", metavar="NAME", help="such as code or plan")
    add_traffic_arguments(parser)
    return parser


def _context(text: str) -> eca.ChatContext:
    path, lines = os.path.expanduser(text), None
    # A file's name may itself end in what looks like a range.
    if not os.path.exists(path) and (match := re.fullmatch(r"(.+):(\d+)(?:-(\d+))?", path, re.S)):
        path, lines = match[1], eca.LinesRange(int(match[2]), int(match[3] or match[2]))
        if not 1 <= lines.start <= lines.end:
            raise UsageError(f"--context {text}: lines count from 1, and FROM cannot be above TO")
    if not os.path.exists(path) and os.path.isfile(path.rpartition(":")[0]):
        raise UsageError(f"--context {text}: write the lines as FROM-TO, such as 10-20")
    if os.path.isdir(path) and lines is None:
        return eca.DirectoryContext(os.path.abspath(path))
    if os.path.exists(path) and not os.path.isfile(path):
        raise CommandError(f"--context {text}: that is not a regular file")
    try:
        # The server passes over a file that it cannot read, and the model would answer without it.
        with open(path, "rb") as file:
            count = sum(1 for _ in file) if lines else 0
    except OSError as error:
        raise CommandError(f"--context {text}: {error.strerror}") from None
    if lines and lines.start > count:
        note(f"warning: --context {text}: the file has only {count} lines")
    return eca.FileContext(os.path.abspath(path), lines)


def _prompt(args: argparse.Namespace) -> int:
    contexts = [_context(text) for text in args.context]
    text = args.text
    if text == "-":
        text, piped = eca.verbatim(stdin().read().decode("utf-8-sig", "replace"))
        contexts += piped
    if not text.strip():
        raise UsageError("the prompt is empty")
    printer, folders = _Printer(), args.workspace or "."
    with (
        unwinding_signals(),
        traffic_log(args) as log,
        Client(args.child or None, workspace=folders, log=log, on_update=_show_aside) as client,
        client.stream(text, contexts=contexts, model=args.model, agent=args.agent) as turn,
        contextlib.closing(printer),
    ):
        for update in turn:
            printer.show(update)
            if update.needs_approval and args.allow:
                client.approve(update)
            elif update.needs_approval:
                printer.note("rejecting it; --allow approves tool calls")
                client.reject(update)
    if turn.result.status == "login":
        raise CommandError("the server wants a login, which takes several prompts in one chat")
    if turn.result.status == "failed":
        raise CommandError(f"the turn failed: {turn.result.reason}")
    if turn.result.status != "finished":
        why = "a rejected tool call" if turn.result.status == "rejected" else "the server"
        raise CommandError(f"{why} ended the turn before its answer")
    return 0


class _Printer:
    def __init__(self) -> None:
        self._in_line = False
        self._thoughts: list[str] = []
        self._usage: eca.UsageContent | None = None

    def note(self, text: str) -> None:
        if self._in_line and sys.stdout.isatty():
            write_text("\n")
            self._in_line = False
        note(text)

    def show(self, update: eca.ContentReceived) -> None:
        content = update.content
        if isinstance(content, eca.ReasonText):
            self._thoughts.append(content.text)
            if "\n" not in content.text:
                return
        self._show_thoughts()
        if update.text:
            write_text(update.text)
            self._in_line = not update.text.endswith("\n")
        elif isinstance(content, eca.TextContent):
            if update.role == "system" and content.text.strip():
                self.note(content.text.strip("\n"))
        elif isinstance(content, eca.UsageContent):
            self._usage = self._usage if update.parent_chat_id else content
        elif line := _describe(content):
            self.note(line)

    def close(self) -> None:
        self._show_thoughts()
        if self._in_line:
            write_text("\n")
        if usage := self._usage:
            cost = f", cost {usage.session_cost}" if usage.session_cost else ""
            note(f"{usage.session_tokens} tokens{cost}")

    def _show_thoughts(self) -> None:
        if text := "".join(self._thoughts).strip():
            self.note(f"thinking: {text}")
        self._thoughts.clear()


def _show_aside(update: eca.Update) -> None:
    if isinstance(update, eca.ShowMessage):
        note(f"{update.type}: {update.message}")
    elif isinstance(update, eca.ToolServerUpdated) and update.status == "failed":
        note(f"warning: the MCP server {update.name} failed")


def _describe(content: eca.Content) -> str:
    match content:
        case eca.ToolCallRun():
            diff = (
                content.details.diff if isinstance(content.details, eca.FileChangeDetails) else ""
            )
            return f"tool {content.name}: {content.summary or content.arguments}\n{diff}".rstrip()
        case eca.ToolCalled(error=True):
            outputs = [each.text for each in content.outputs if isinstance(each, eca.TextContent)]
            return f"tool {content.name} failed\n{''.join(outputs)[:2000]}".rstrip()
        case eca.ToolCalled() if content.id:
            return f"tool {content.name} done"
        case eca.ToolCallRejected():
            return f"tool {content.name} rejected ({content.reason})"
        case eca.HookActionFinished():
            return f"hook {content.name} exited with status {content.status}"
        case eca.URLContent():
            return f"link: {content.title} {content.url}"
        case eca.ImageContent():
            return f"image: {content.media_type}, not shown"
    return ""

"""`sansio a2a send`, `stream`, `subscribe`, `get` and `cancel`."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sansio import _json
from sansio.a2a import A2AError, Message, Part, Task
from sansio.a2a.flows import SendOptions

from ..apps._a2a_content import attachment
from ..blocking.a2a import TaskStream
from ._a2a_agent import TASK, add_command, add_download_arguments, add_repeated, connect, count
from ._a2a_files import save_files
from ._a2a_show import Printer
from ._output import CommandError, UsageError, json_line, note, stdin, write_text


def _add_message(parser: argparse.ArgumentParser, run: Callable[[argparse.Namespace], int]) -> None:
    add_command(parser, run, ("text", "TEXT", "the message; - reads it from stdin"))
    add_repeated(parser, "--file", "PATH", "attach a file")
    add_repeated(parser, "--data", "JSON", "add a data part")
    parser.add_argument("--metadata", metavar="JSON", help="the request's metadata, an object")
    parser.add_argument("--task", default="", metavar="ID", help="continue this task")
    parser.add_argument("--context", default="", metavar="ID", help="continue this conversation")
    parser.add_argument("--save", metavar="FOLDER", help="write the answer's files there")
    add_download_arguments(parser)


def add_send(parser: argparse.ArgumentParser) -> None:
    _add_message(parser, _send)
    parser.add_argument("--no-wait", action="store_true", help="return as soon as there is a task")


def add_stream(parser: argparse.ArgumentParser) -> None:
    _add_message(parser, _stream)


def add_subscribe(parser: argparse.ArgumentParser) -> None:
    add_command(parser, _subscribe, TASK)
    parser.add_argument("--until-terminal", action="store_true", help="go on when the task asks")


def add_get(parser: argparse.ArgumentParser) -> None:
    add_command(parser, _get, TASK)
    parser.add_argument("--history", type=count, metavar="N", help="show the last N messages too")


def add_cancel(parser: argparse.ArgumentParser) -> None:
    add_command(parser, _cancel, TASK)


def _parsed(flag: str, text: str) -> Any:
    try:
        return _json.loads(text)
    except ValueError as error:
        raise UsageError(f"{flag} is not JSON: {error}") from None


def _message(args: argparse.Namespace) -> tuple[list[Part], SendOptions]:
    metadata = None if args.metadata is None else _parsed("--metadata", args.metadata)
    if args.metadata is not None and not isinstance(metadata, dict):
        raise UsageError("--metadata must be a JSON object")
    parts = [Part(data=_parsed("--data", text)) for text in args.data]
    for name in args.file:
        try:
            parts.append(attachment(Path(name)))
        except OSError as error:
            raise CommandError(f"cannot read {name}: {error.strerror}") from None
    try:
        text = stdin().read().decode("utf-8-sig") if args.text == "-" else args.text
        text.encode()
    except UnicodeError:
        raise CommandError("the text is not UTF-8; to send it as it is, use --file") from None
    if text or not parts:
        parts.insert(0, Part(text=text))
    return parts, {"task_id": args.task, "context_id": args.context, "metadata": metadata}


def _send(args: argparse.Namespace) -> int:
    parts, options = _message(args)
    with connect(args) as client:
        earlier = None
        if args.task and not args.json:
            with contextlib.suppress(A2AError):  # The send will say what is wrong.
                earlier = client.get_task(args.task)
        try:
            result = client.send(parts, wait=not args.no_wait, **options)
        except A2AError as error:
            Printer(json=False).announce(error.task_id, "")
            raise
        printer = Printer(json=args.json, earlier=earlier)
        printer.show(result)
        printer.end_line()
        saved = save_files(client, result, args)
    return printer.finish(result) or int(not saved)


def _stream(args: argparse.Namespace) -> int:
    parts, options = _message(args)
    printer = Printer(json=args.json)
    with connect(args, say=printer.note) as client:
        result = _follow(client.stream(parts, **options), printer)
        saved = save_files(client, result, args)
    return printer.finish(result) or int(not saved)


def _subscribe(args: argparse.Namespace) -> int:
    printer = Printer(json=args.json)
    with connect(args, say=printer.note) as client:
        stream = client.subscribe(args.task, until_terminal=args.until_terminal)
        result = _follow(stream, printer)
    return printer.finish(result)


def _follow(stream: TaskStream, printer: Printer) -> Task | Message | None:
    try:
        with stream:
            for event in stream:
                printer.show(event)
    except KeyboardInterrupt:
        printer.end_line()
        if stream.task_id and not stream.state.settled:
            note("the task goes on; `sansio a2a subscribe` follows it, and `cancel` stops it")
        raise
    finally:
        printer.end_line()
    return stream.result


def _get(args: argparse.Namespace) -> int:
    with connect(args) as client:
        task = client.get_task(args.task, history_length=args.history)
    if args.history and not args.json:
        for message in task.history:
            write_text(f"{message.role.name.lower()}: {message.text}\n")
    return _show_task(task, args)


def _cancel(args: argparse.Namespace) -> int:
    with connect(args) as client:
        task = client.cancel_task(args.task)
    return _show_task(task, args)


def _show_task(task: Task, args: argparse.Namespace) -> int:
    printer = Printer(json=args.json)
    if args.json:
        write_text(json_line(task.to_json()))
    else:
        printer.show(task)
    printer.finish(task)
    return 0  # The command has worked, however the task has fared.

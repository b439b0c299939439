"""`sansio a2a send`, `stream`, `subscribe`, `get` and `cancel`."""

from __future__ import annotations

import argparse
import contextlib
import mimetypes
from pathlib import Path
from typing import Any

from sansio import _json
from sansio.a2a import A2AError, Message, Part, Task
from sansio.a2a._remote import SendOptions

from ..blocking.a2a import TaskStream
from ._a2a_agent import add_agent_arguments, connect
from ._a2a_show import Printer
from ._output import CommandError, UsageError, json_line, note, stdin, write_text


def count(text: str) -> int:
    """The argparse type of a number from 0 up."""
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def _add_message(parser: argparse.ArgumentParser) -> None:
    add_agent_arguments(parser)
    parser.add_argument("text", metavar="TEXT", help="the message; - reads it from stdin")
    parser.add_argument(
        "--file", action="append", default=[], metavar="PATH", help="attach a file; may be repeated"
    )
    parser.add_argument(
        "--data", action="append", default=[], metavar="JSON", help="add a data part; likewise"
    )
    parser.add_argument("--metadata", metavar="JSON", help="the request's metadata, an object")
    parser.add_argument("--task", default="", metavar="ID", help="continue this task")
    parser.add_argument("--context", default="", metavar="ID", help="continue this conversation")


def add_send(parser: argparse.ArgumentParser) -> None:
    _add_message(parser)
    parser.add_argument("--no-wait", action="store_true", help="return as soon as there is a task")
    parser.set_defaults(run=_send)


def add_stream(parser: argparse.ArgumentParser) -> None:
    _add_message(parser)
    parser.set_defaults(run=_stream)


def add_task_argument(parser: argparse.ArgumentParser) -> None:
    add_agent_arguments(parser)
    parser.add_argument("task", metavar="TASK", help="the task's id")


def add_subscribe(parser: argparse.ArgumentParser) -> None:
    add_task_argument(parser)
    parser.add_argument(
        "--until-terminal", action="store_true", help="go on past input-required and auth-required"
    )
    parser.set_defaults(run=_subscribe)


def add_get(parser: argparse.ArgumentParser) -> None:
    add_task_argument(parser)
    parser.add_argument("--history", type=count, metavar="N", help="show the last N messages too")
    parser.set_defaults(run=_get)


def add_cancel(parser: argparse.ArgumentParser) -> None:
    add_task_argument(parser)
    parser.set_defaults(run=_cancel)


def _parsed(flag: str, text: str) -> Any:
    try:
        return _json.loads(text)
    except ValueError as error:
        raise UsageError(f"{flag} is not JSON: {error}") from None


def attachment(name: str) -> Part:
    """Return a file's bytes as they are, with its name and the type that the name suggests."""
    path = Path(name)
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise CommandError(f"cannot read {name}: {error.strerror}") from None
    kind, compression = mimetypes.guess_type(f"file{''.join(path.suffixes)}")
    kind = kind or {".md": "text/markdown", ".toml": "application/toml"}.get(path.suffix.lower())
    media_type = kind if kind and not compression else "application/octet-stream"
    return Part(raw=raw, filename=path.name, media_type=media_type)


def _message(args: argparse.Namespace) -> tuple[list[Part], SendOptions]:
    metadata = None if args.metadata is None else _parsed("--metadata", args.metadata)
    if args.metadata is not None and not isinstance(metadata, dict):
        raise UsageError("--metadata must be a JSON object")
    parts = [Part(data=_parsed("--data", text)) for text in args.data]
    parts += map(attachment, args.file)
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
    return printer.finish(result)


def _stream(args: argparse.Namespace) -> int:
    parts, options = _message(args)
    printer = Printer(json=args.json)
    with connect(args, before_note=printer.make_room) as client:
        result = _follow(client.stream(parts, **options), printer)
    return printer.finish(result)


def _subscribe(args: argparse.Namespace) -> int:
    printer = Printer(json=args.json)
    with connect(args, before_note=printer.make_room) as client:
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

"""How the A2A commands print an agent's answer."""

from __future__ import annotations

import sys

from sansio.a2a import (
    Artifact,
    ArtifactUpdate,
    Event,
    Message,
    Part,
    Role,
    Task,
    TaskState,
    preview,
)
from sansio.a2a.codec import REST, Dialect

from ._output import json_line, note, write_text

_JSON = Dialect("1.0", REST)


def one_line(text: str) -> str:
    return " ".join(text.split())


class Printer:
    """The agent's text goes to stdout, once, and all else to stderr.

    `earlier` is the task before this turn, whose text is not printed again.
    """

    def __init__(self, *, json: bool, earlier: Task | None = None) -> None:
        self._json = json
        self._texts = {a.artifact_id: [a.text] for a in earlier.artifacts} if earlier else {}
        self._source: tuple[str, str] | None = None  # Of the last text.
        self._last = "\n"  # The last character.
        self._said: list[str] = []  # The latest run of status messages.
        self._announced = False

    def show(self, event: Event) -> None:
        self.announce(event.id if isinstance(event, Task) else event.task_id, event.context_id)
        if self._json:
            write_text(json_line(_JSON.encode_event(event)))
        elif isinstance(event, ArtifactUpdate):
            self._artifact(event.artifact, event.append, event.replaced)
        elif isinstance(event, Message):
            self._message(event)
        else:
            for artifact in event.artifacts if isinstance(event, Task) else ():
                self._artifact(artifact, False, False)
            self._message(event.status.message, last=event.state.settled)

    def announce(self, task_id: str, context_id: str) -> None:
        if not self._announced:
            self._announced = True
            for name, value in (("task", task_id), ("context", context_id)):
                if value:
                    note(f"{name} {one_line(value)}")

    def _artifact(self, artifact: Artifact, append: bool, replaced: bool) -> None:
        key, text = artifact.artifact_id, artifact.text
        pieces = self._texts.setdefault(key, [])
        if not pieces and self._has_said(text):
            pieces.append(text)
            self._source, text = ("artifact", key), ""
        elif not append:
            # What is printed cannot be taken back, and a replacement often only adds to it.
            if text.startswith(printed := "".join(pieces)):
                text = text[len(printed) :]
            else:
                pieces.clear()
                self.end_line()
                if replaced:
                    note(f"[artifact {one_line(artifact.name or key)} was replaced]")
        pieces.append(text)
        self._said.clear()
        self._write(("artifact", key), text)
        self._others(artifact.parts, f"artifact {one_line(key)}")

    def _message(self, message: Message | None, *, last: bool = True) -> None:
        if message is None or message.role is Role.USER:
            return
        text, artifacts = message.text, map("".join, self._texts.values())
        # Some agents end by saying their artifact again.
        if text and not (last and (text in artifacts or self._has_said(text))):
            self._write(("message", message.message_id), text)
            self._said.append(text)
        if last:
            self._said.clear()
        self._others(message.parts, "message")

    def _has_said(self, text: str) -> bool:
        """Some agents give their result as status messages first, whole or in pieces."""
        return bool(self._said) and text in (self._said[-1], "".join(self._said))

    def _others(self, parts: tuple[Part, ...], owner: str) -> None:
        for part in parts:
            if part.kind == "data":
                self.end_line()
                self._write(("data", ""), json_line(part.data))
            elif part.kind != "text":
                about = ", ".join(filter(None, (part.filename, part.media_type)))
                size = f"{len(part.raw)} bytes" if part.raw is not None else ""
                line = (
                    f"[{one_line(about) or 'a file'}, {size}]" if size else preview(part, limit=200)
                )
                self.make_room()
                note(f"{owner}: {line}")

    def make_room(self) -> None:
        """On a terminal, a note needs a line of its own."""
        if self._last != "\n" and sys.stdout.isatty():
            self.end_line()

    def _write(self, source: tuple[str, str], text: str) -> None:
        if not text:
            return
        if source != self._source:
            # Some agents stream one text as a run of status messages.
            run = self._source is not None and self._source[0] == source[0] == "message"
            if not (run and (self._last.isspace() or text[0].isspace())):
                self.end_line()
        write_text(text)
        self._source, self._last = source, text[-1]

    def end_line(self) -> None:
        if self._last != "\n":
            self._last = "\n"
            write_text("\n")

    def finish(self, result: Task | Message | None) -> int:
        """Print the marker, and return the exit status of a send."""
        if isinstance(result, Task) and not self._json and self._source is None:
            # Some agents answer in the history alone. A canceled task's has an old question.
            self._texts.clear()
            answered = result.state.settled and result.state is not TaskState.CANCELED
            for message in result.history[-1:] if answered else ():
                self._message(message)
        self.end_line()
        if not isinstance(result, Task):
            return 0
        self.announce(result.id, result.context_id)
        note(f"[{result.state.label}]")
        return int(result.state.terminal and result.state is not TaskState.COMPLETED)

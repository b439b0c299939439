"""How the A2A commands print an agent's answer."""

from __future__ import annotations

import sys

from sansio.a2a import AnswerPiece, AnswerReader, Event, Message, Task, TaskState, preview
from sansio.a2a.codec import REST, Dialect

from ..apps._a2a_content import one_line
from ._output import harmless, json_line, note, write_text

_JSON = Dialect("1.0", REST)
_FAILURES = (TaskState.FAILED, TaskState.REJECTED, TaskState.CANCELED, TaskState.AUTH_REQUIRED)


class Printer:
    """The agent's answer goes to stdout, once, and all else to stderr.

    `earlier` is the task before this turn, whose text is not printed again.
    """

    def __init__(self, *, json: bool, earlier: Task | None = None) -> None:
        self._json = json
        self._reader = AnswerReader(earlier)
        self._announced = False
        self._in_answer = self._in_progress = False  # The stream's last line has not been ended.

    def show(self, event: Event) -> None:
        self.announce(event.id if isinstance(event, Task) else event.task_id, event.context_id)
        if self._json:
            write_text(json_line(_JSON.encode_event(event)))
        else:
            for piece in self._reader.receive(event):
                self._piece(piece)

    def announce(self, task_id: str, context_id: str) -> None:
        if not self._announced:
            self._announced = True
            for name, value in (("task", task_id), ("context", context_id)):
                if value:
                    note(f"{name} {one_line(value)}")

    def _piece(self, piece: AnswerPiece) -> None:
        part, artifact = piece.part, piece.artifact
        if part.text is None and part.kind != "data":
            about = one_line(", ".join(filter(None, (part.filename, part.media_type)))) or "a file"
            line = f"[{about}, {len(part.raw)} bytes]" if part.raw else preview(part, limit=200)
            owner = f"artifact {one_line(artifact.artifact_id)}" if artifact else "message"
            self.note(f"{owner}: {line}")
            return
        text = json_line(part.data) if part.text is None else part.text
        if piece.kind == "progress":
            if piece.starts or not self._in_progress:
                self._make_room()
            self._write_progress(text)
            return
        self._end_progress()
        if piece.starts:
            self._end_answer()
        if piece.replaces and artifact:
            note(f"[artifact {one_line(artifact.name or artifact.artifact_id)} was replaced]")
        self._in_answer = not text.endswith("\n")
        write_text(text)

    def _write_progress(self, text: str) -> None:
        self._in_progress = not text.endswith("\n")
        if sys.stderr:
            print(harmless(text), end="", file=sys.stderr, flush=True)

    def _end_progress(self) -> None:
        if self._in_progress:
            self._write_progress("\n")

    def _end_answer(self) -> None:
        if self._in_answer:
            self._in_answer = False
            write_text("\n")

    def note(self, text: str) -> None:
        self._make_room()
        note(text)

    def _make_room(self) -> None:
        """A note needs a line of its own, and on a terminal the answer is in its way."""
        self._end_progress()
        if self._in_answer and sys.stdout.isatty():
            self._end_answer()

    def end_line(self) -> None:
        self._end_progress()
        self._end_answer()

    def finish(self, result: Task | Message | None) -> int:
        """Print what is left and the marker, and return the exit status of a send."""
        for piece in self._reader.finish(result):
            self._piece(piece)
        self.end_line()
        if not isinstance(result, Task):
            return 0
        self.announce(result.id, result.context_id)
        note(f"[{result.state.label}]")
        return int(result.state in _FAILURES)

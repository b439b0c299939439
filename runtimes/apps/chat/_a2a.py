"""The chat's backend for an A2A agent."""

from __future__ import annotations

import contextlib
import io
import mimetypes
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from sansio import a2a
from sansio.a2a import TaskState
from sansio.http import Backoff, Reconnect

from ...blocking.a2a import Client, TaskStream
from ._backend import Backend, ChatError
from ._files import existing
from ._view import Level, View

# About ten seconds in all: someone is watching, and would rather hear of a dead agent.
_RECONNECT = Backoff(initial=0.5, maximum=4, max_tries=5)
_GRACE_SECONDS = 2
_MAX_ATTACHMENT = 32 * 1024 * 1024
_MARKERS: dict[TaskState, tuple[str, Level]] = {
    TaskState.COMPLETED: ("", "good"),
    TaskState.INPUT_REQUIRED: (" Your next message answers it; Ctrl-C cancels it.", "warning"),
    TaskState.AUTH_REQUIRED: (" Authenticate, then send a message; Ctrl-C cancels it.", "warning"),
    TaskState.CANCELED: ("", "warning"),
}


class A2ABackend(Backend):
    """`make_client` takes `reconnect` and `on_reconnect`."""

    def __init__(
        self, view: View, make_client: Callable[..., Client], *, task_id: str, context_id: str
    ) -> None:
        super().__init__(view)
        self._client = make_client(reconnect=_RECONNECT, on_reconnect=self._on_reconnect)
        self._task_id, self._context_id = task_id, context_id
        self.waiting = bool(task_id)
        self._state = ""
        self._dialect = ""
        self._stream: TaskStream | None = None
        self._begun, self._over = threading.Event(), threading.Event()
        self._cancelled: a2a.Task | None = None  # As the call to cancel returned it.
        self._artifact: a2a.Artifact | None = None
        self._shown: dict[str, io.StringIO] = {}  # The text of each artifact of the task.
        self._source: tuple[str, str] | None = None
        self._last = ""  # The last character shown.

    def start(self) -> None:
        try:
            name = self._client.card(refresh=bool(self.name)).name
        except a2a.CardError:
            name = ""  # The client finds out whether the URL is an endpoint all the same.
        interface = self._client.interface()
        self.name = name or "agent"
        self._dialect = f"A2A {interface.protocol_version}"
        self.view.note(
            f"Connected to {self.name}, over {self._dialect} {interface.protocol_binding}"
        )

    def close(self) -> None:
        if stream := self._stream:
            stream.close()
            if stream.task_id and not stream.state.settled and not self.stopping.is_set():
                self.view.note(f"The task {stream.task_id} goes on.")

    @property
    def alive(self) -> bool:
        return True  # Each prompt makes its own connection.

    def prompt(self, text: str, contexts: Sequence[Any]) -> bool:
        task_id = self._task_id if self.waiting else ""
        self._shown = self._shown if task_id else {}
        self._source, self._state = None, "sending"
        self._begun, self._over = threading.Event(), threading.Event()
        stream = self._client.stream(
            [text, *contexts], task_id=task_id, context_id=self._context_id
        )
        self._stream, self._cancelled = stream, None
        try:
            if self.stopping.is_set():
                return True
            with stream:
                for event in stream:
                    self._begun.set()
                    self._show(event)
        except Exception as error:
            self._state = ""
            if isinstance(error, a2a.TaskNotFoundError | a2a.UnsupportedOperationError):
                self.waiting = False  # Or every later prompt would go to a task that is gone.
            if stream.task_id not in str(error) and self._begun.is_set():
                raise ChatError(
                    f"Contact with task {stream.task_id!r} was lost: {error}"
                ) from error
            raise
        finally:
            self._stream = None
            self._context_id = stream.context_id or self._context_id
            if self._begun.is_set():
                self._task_id, self.waiting = stream.task_id, stream.state.interrupted
            if (task := stream.task) and task.artifacts:
                self._artifact = task.artifacts[-1]
            self._over.set()
            self._begun.set()
        return self._finish(stream)

    def _finish(self, stream: TaskStream) -> bool:
        self._state = ""
        if isinstance(stream.result, a2a.Message):
            return True
        task = stream.task if stream.state.settled else self._cancelled or stream.task
        if task is None or not task.state.settled:
            goes_on = f"the task {task.id}" if task else "the agent"
            self.view.note(f"■ Stopped listening; {goes_on} may go on", "warning")
            return True
        if self._source is None and task.history:  # Some agents answer in the history alone.
            self._shown = {}
            self._message(task.history[-1])
        self._mark(task.state)
        return task.state not in (TaskState.FAILED, TaskState.REJECTED)

    def _mark(self, state: TaskState) -> None:
        self._state = state.label
        advice, level = _MARKERS.get(state, ("", "error"))
        self.view.note(f"[{state.label}]{advice}", level)

    def stop(self) -> None:
        stream, begun, over = self._stream, self._begun, self._over
        if stream is None:
            if self.waiting:
                self.waiting, self._state = False, ""
                self._mark(self._client.cancel_task(self._task_id).state)
            return
        begun.wait(_GRACE_SECONDS)  # A task cannot be cancelled until it has an id.
        # The stream is given up in time, even if the call to cancel hangs.
        deadline = threading.Timer(2 * _GRACE_SECONDS if stream.task_id else 0, stream.close)
        deadline.daemon = True
        deadline.start()
        try:
            if stream.task_id and not over.is_set():
                self._cancelled = self._client.cancel_task(stream.task_id)
            over.wait()
        except (a2a.A2AError, OSError) as error:
            if not stream.state.terminal:
                self.view.aside(f"The task was not cancelled: {error}", "warning")
                stream.close()
        finally:
            deadline.cancel()

    def renew(self) -> None:
        with contextlib.suppress(a2a.A2AError, OSError):
            self.stop()
        self._task_id = self._context_id = self._state = ""

    def status(self) -> list[str]:
        return [self._dialect, self._state or ("input-required" if self.waiting else "")]

    def context(self, mention: str) -> a2a.Part | None:
        if (path := existing(".", mention)) is None:
            return None
        if path.is_dir():
            raise ChatError(f"{mention} is a folder, and only files can be sent to an A2A agent")
        if path.stat().st_size > _MAX_ATTACHMENT:
            raise ChatError(f"{mention} is over {_MAX_ATTACHMENT >> 20} MiB, too much to attach")
        kind, compression = mimetypes.guess_type(f"file{''.join(path.suffixes)}")
        media_type = kind if kind and not compression else "application/octet-stream"
        return a2a.Part(raw=path.read_bytes(), filename=path.name, media_type=media_type)

    def show_artifact(self, folder: str) -> None:
        if (artifact := self._artifact) is None:
            raise ChatError("the agent has made no artifact yet")
        if folder:
            for path in self._client.save(artifact, os.path.expanduser(folder)):
                self.view.aside(f"Saved {path}", "good")
        else:
            self.view.aside(f"Artifact {artifact.name or artifact.artifact_id}")
            self.view.page(a2a.preview(artifact, limit=100_000))

    def _on_reconnect(self, reconnect: Reconnect) -> None:
        self._state = "reconnecting"
        self.view.activity = f"Reconnecting, try {reconnect.attempt} of {_RECONNECT.max_tries}"

    def _show(self, event: a2a.Event) -> None:
        if isinstance(event, a2a.Message):
            self._message(event)
            return
        if isinstance(event, a2a.ArtifactUpdate):
            self._state = TaskState.WORKING.label
            self._chunk(event.artifact, append=event.append)
        else:
            self._state = event.state.label
            for artifact in event.artifacts if isinstance(event, a2a.Task) else ():
                self._chunk(artifact, append=False)
            self._message(event.status.message)
        self.view.activity = ""

    def _chunk(self, artifact: a2a.Artifact, *, append: bool) -> None:
        key, text = artifact.artifact_id, artifact.text
        shown = self._shown.setdefault(key, io.StringIO())
        if not append:  # A replacement often only adds to what has been shown.
            if text.startswith(shown.getvalue()):
                text = text[shown.tell() :]
            else:
                shown = self._shown[key] = io.StringIO()
                self.view.note(f"[{artifact.name or 'the artifact'} was replaced]")
        shown.write(text)
        self._write(("artifact", key), text)
        self._others(artifact.parts, "; /artifact shows it")

    def _message(self, message: a2a.Message | None) -> None:
        if message is None or message.role is a2a.Role.USER:
            return
        text = message.text
        shown = self._shown.values()  # Some agents repeat an artifact as their last status.
        if not any(each.tell() == len(text) and each.getvalue() == text for each in shown):
            self._write(("message", message.message_id), text)
        self._others(message.parts, "")

    def _write(self, source: tuple[str, str], text: str) -> None:
        if text:
            # Some agents stream one text as a run of status messages.
            run = self._source is not None and self._source[0] == source[0] == "message"
            if source != self._source and not (run and (self._last.isspace() or text[0].isspace())):
                self.view.end_text()
            self.view.text(text)
            self._source, self._last = source, text[-1]

    def _others(self, parts: Sequence[a2a.Part], advice: str) -> None:
        for part in parts:
            if part.kind == "text":
                continue
            line = a2a.preview(part)
            if part.raw is not None and advice:
                line = f"[{part.filename or 'a file'}, {len(part.raw):,} bytes{advice}]"
            if self._source != ("part", line) or part.kind == "data":
                self.view.note(line)
            self._source = ("part", line)

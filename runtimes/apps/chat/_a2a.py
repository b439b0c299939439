"""The chat's backend for an A2A agent."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from sansio import a2a
from sansio.a2a import TaskState
from sansio.http import Backoff, Reconnect

from ...blocking.a2a import Client, TaskStream
from .._a2a_content import attachment, card_lines, security_lines, task_row
from ._backend import Backend, ChatError
from ._files import existing
from ._view import View

# About ten seconds in all: someone is watching, and would rather hear of a dead agent.
RECONNECT = Backoff(initial=0.5, maximum=4, max_tries=5)
_GRACE_SECONDS = 2
_MAX_ATTACHMENT = 32 * 1024 * 1024
_MARKERS: dict[TaskState, tuple[str, str]] = {
    TaskState.COMPLETED: ("", "good"),
    TaskState.INPUT_REQUIRED: (" Your next message answers it; Ctrl-C cancels it.", "warning"),
    TaskState.AUTH_REQUIRED: (" Authenticate, then send a message; Ctrl-C cancels it.", "warning"),
    TaskState.CANCELED: ("", "warning"),
}


class A2ABackend(Backend):
    """`make_client` takes a profile's name, or None for the first agent, and `on_reconnect`."""

    def __init__(
        self,
        view: View,
        make_client: Callable[[str | None, Callable[[Reconnect], None]], Client],
        *,
        task_id: str,
        context_id: str,
    ) -> None:
        super().__init__(view)
        self._make_client = make_client
        self._client = make_client(None, self._on_reconnect)
        self._task_id, self._context_id = task_id, context_id
        self.waiting = bool(task_id)
        self._state = ""
        self._dialect = ""
        self._stream: TaskStream | None = None
        self._begun, self._over = threading.Event(), threading.Event()
        self._cancelled: a2a.Task | None = None  # As the call to cancel returned it.
        self._earlier: a2a.Task | None = None  # The task that waits, as far as it has been shown.
        self._artifact: a2a.Artifact | a2a.Message | None = None
        self._last_note = ""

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
        stream = self._client.stream(
            [text, *contexts], task_id=task_id, context_id=self._context_id
        )
        return self._follow(stream, self._earlier if task_id else None)

    def _follow(self, stream: TaskStream, earlier: a2a.Task | None) -> bool:
        reader = a2a.AnswerReader(earlier, inline=True)
        self._state, self._last_note = "sending", ""
        self._begun, self._over = threading.Event(), threading.Event()
        self._stream, self._cancelled, is_marked = stream, None, False
        try:
            if self.stopping.is_set():
                return True
            with stream:
                for event in stream:
                    self._begun.set()
                    self._state = stream.state.label if stream.task_id else ""
                    self.view.activity = ""
                    # This is how the bridge acp-to-a2a says that a key comes next.
                    is_marked = (event.metadata or {}).get("sansio") == {"secretInput": True}
                    self._show(reader.receive(event))
            self._show(reader.finish(stream.result))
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
                self._earlier = stream.task
            self._keep(stream.result or stream.task)
            self._over.set()
            self._begun.set()
        return self._finish(stream, is_marked)

    def _finish(self, stream: TaskStream, is_marked: bool) -> bool:
        self._state, self.wants_secret = "", False
        if isinstance(stream.result, a2a.Message):
            return True
        task = stream.task if stream.state.settled else self._cancelled or stream.task
        if task is None or not task.state.settled:
            goes_on = f"the task {task.id}" if task else "the agent"
            self.view.note(f"■ Stopped listening; {goes_on} may go on", "warning")
            return True
        self._mark(task.state)
        self.wants_secret = is_marked or task.state == TaskState.AUTH_REQUIRED
        return task.state not in (TaskState.FAILED, TaskState.REJECTED)

    def _mark(self, state: TaskState) -> None:
        self._state, self.wants_secret = state.label, False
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
        self.wants_secret = False

    def status(self) -> list[str]:
        return [self._dialect, self._state or ("input-required" if self.waiting else "")]

    def context(self, mention: str) -> a2a.Part | None:
        if (path := existing(self.root, mention)) is None:
            return None
        if path.is_dir():
            raise ChatError(f"{mention} is a folder, and only files can be sent to an A2A agent")
        if path.stat().st_size > _MAX_ATTACHMENT:
            raise ChatError(f"{mention} is over {_MAX_ATTACHMENT >> 20} MiB, too much to attach")
        return attachment(path)

    def show_artifact(self, folder: str) -> None:
        if (artifact := self._artifact) is None:
            raise ChatError("the agent has made no artifact yet")
        if folder:
            self._save(artifact, folder)
        elif isinstance(artifact, a2a.Message):
            self.view.page("\n".join(a2a.preview(part, limit=100_000) for part in artifact.parts))
        else:
            self.view.aside(f"Artifact {artifact.name or artifact.artifact_id}")
            self.view.page(a2a.preview(artifact, limit=100_000))

    def _save(self, item: a2a.Artifact | a2a.Message | a2a.Part, folder: str) -> None:
        for path in self._client.save(item, os.path.expanduser(folder)):
            self.view.aside(f"Saved {path}", "good")

    def _keep(self, result: a2a.Task | a2a.Message | None) -> None:
        """Keep for /artifact the last artifact, or a closing message that has a file."""
        if isinstance(result, a2a.Task):
            self._artifact = result.artifacts[-1] if result.artifacts else self._artifact
            result = result.closing_message
        if result and any(part.kind in ("raw", "url") for part in result.parts):
            self._artifact = result

    def _on_reconnect(self, reconnect: Reconnect) -> None:
        self._state = "reconnecting"
        self.view.activity = f"Reconnecting, try {reconnect.attempt}"

    def _show(self, pieces: list[a2a.AnswerPiece]) -> None:
        for piece in pieces:
            part, line = piece.part, ""
            if piece.replaces and piece.artifact:
                self.view.note(f"[{piece.artifact.name or 'the artifact'} was replaced]")
            if part.text is not None:
                if piece.starts:
                    self.view.end_text()
                self.view.text(part.text)
            elif part.raw is not None and piece.kind != "progress":
                line = f"[{part.filename or 'a file'}, {len(part.raw):,} bytes; /artifact shows it]"
            else:
                line = a2a.preview(part)
            if line and (line != self._last_note or part.kind == "data"):  # A file has many chunks.
                self.view.note(line)
            self._last_note = line

    def actions(self) -> dict[str, tuple[str, Callable[[str], object]]]:
        return {
            "get": ("show a task; /get ID for another than the last", self._get),
            "list": ("list this conversation's tasks; /list all for all", self._list),
            "subscribe": ("follow the last task again, or /subscribe ID", self._subscribe),
            "cancel": ("cancel the last task, or /cancel ID", self._cancel),
            "card": ("show the agent's card", self._card),
            "security": ("show how the agent wants callers to sign in", self._security),
            "extension": ("list extensions; /extension URI turns one on or off", self._toggle),
            "profile": ("/profile NAME goes on with another agent", self._profile),
            "download": ("/download URL [DIR] saves an artifact's file", self._download),
        }

    def _task(self, given: str) -> str:
        if not (task_id := given or self._task_id):
            raise ChatError("there has been no task yet; give a task's id")
        return task_id

    def _get(self, task_id: str) -> None:
        task = self._client.get_task(self._task(task_id))
        self._show(a2a.AnswerReader(inline=True).receive(task))
        self._keep(task)
        self.view.end_text()
        self.view.note(f"[{task.state.label}] task {task.id}")

    def _list(self, scope: str) -> None:
        page = self._client.list_tasks(context_id="" if scope == "all" else self._context_id)
        self.view.table([("Task", "State", "Updated", "Context"), *map(task_row, page.tasks)])
        if page.next_page_token:
            self.view.note("There are more; `sansio a2a list --all` shows them.")

    def _subscribe(self, task_id: str) -> None:
        try:
            self._follow(self._client.subscribe(self._task(task_id)), None)
        finally:
            self.view.end_turn()

    def _cancel(self, task_id: str) -> None:
        task = self._client.cancel_task(task_id := self._task(task_id))
        self.waiting &= task_id != self._task_id
        self._mark(task.state)

    def _card(self, _: str) -> None:
        self.view.page("\n".join(card_lines(self._client.card())))

    def _security(self, _: str) -> None:
        self.view.page("\n".join(security_lines(self._client.card())))

    def _toggle(self, uri: str) -> None:
        asked = self._client.extensions
        if uri:
            others = [each for each in asked if each != uri]
            self._client.use_extensions(others if uri in asked else [*asked, uri])
            self.view.note(f"{uri} is now {'off' if uri in asked else 'on'}", "good")
            return
        offered = [each.uri for each in self._client.card().capabilities.extensions]
        rows = [
            (each, "on" if each in asked else "off") for each in dict.fromkeys([*offered, *asked])
        ]
        self.view.table([("Extension", ""), *rows])

    def _profile(self, name: str) -> None:
        if not name:
            raise ChatError("give a profile's name; `sansio a2a profiles` lists them")
        client = self._make_client(name, self._on_reconnect)
        client.interface()  # If that agent is away, the chat stays with this one.
        self._client, self.name, self.waiting = client, "", False
        self.renew()
        self.start()

    def _download(self, argument: str) -> None:
        url, _, folder = argument.partition(" ")
        if not url:
            raise ChatError("give the artifact's URL")
        self._save(a2a.Part(url=url), folder.strip() or ".")

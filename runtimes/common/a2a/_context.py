"""What a handler is given."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from sansio.a2a import Message, Task, TaskNotFoundError, TaskState
from sansio.a2a._models import Metadata
from sansio.a2a.server import Content, Identity, TaskStopped
from sansio.a2a.server._conversation import conversation
from sansio.a2a.server._finding import get_task
from sansio.a2a.server._run import Run
from sansio.a2a.server._taking import DEFAULT_TIMEOUT
from sansio.http import Headers

from .._waits import check_callback
from ._host import Host

_TURN = 0.002  # Seconds for which a handler that never has to wait may keep an event loop.


class _CallerHeaders(Headers):
    """An authenticator may take its secret from a field of any name, so no value is shown."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"Headers({[(name, '***') for name, _ in self]!r})"


class ContextState:
    """The part of a `TaskContext` that is the same whether its methods are awaited or not."""

    def __init__(self, run: Run, host: Host) -> None:
        self._call, self._host, self._rt = run, host, host._rt
        self._turn = _TURN if self._rt.suspends else math.inf
        self._turn_ends = self._rt.now() + self._turn

    @property
    def message(self) -> Message:
        """The caller's message that this call of the handler answers, with all its parts."""
        return self._call.message

    @property
    def text(self) -> str:
        """The text parts of the message, with a line break between one and the next."""
        return self._call.message.text

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The metadata of the request, which is not that in `message.metadata`. It may be empty."""
        return self._call.request.metadata or {}

    @property
    def headers(self) -> Headers:
        """The request's HTTP headers. They are never stored, so a taken task has none."""
        return _CallerHeaders(self._call.caller.headers)

    @property
    def accepted_output_modes(self) -> tuple[str, ...]:
        """The media types in which the caller wants its answer. It is empty if any will do."""
        return self._call.request.configuration.accepted_output_modes

    @property
    def extensions(self) -> tuple[str, ...]:
        """The URIs of those extensions of the card that the caller asked for."""
        return self._call.caller.extensions

    @property
    def caller(self) -> Identity:
        """Who sent the message. The name is "" if the agent has no authentication."""
        return self._call.caller.identity

    @property
    def tenant(self) -> str:
        """The tenant that the request names, or "". Whether the caller may use it is up to you."""
        return self._call.caller.tenant

    @property
    def task(self) -> Task:
        """The task as it was when this call began, with its history and artifacts."""
        return self._call.task

    @property
    def task_id(self) -> str:
        """The id that the task has, or gets with its first event."""
        return self._call.feed.id

    @property
    def context_id(self) -> str:
        """The id of the conversation, which the caller gave or the server made."""
        return self._call.context_id

    @property
    def resumed(self) -> bool:
        """Whether the message answers an earlier `ask`. If so, `task` has the earlier turns."""
        return self._call.resumed

    @property
    def cancelled(self) -> bool:
        """Whether the work was stopped from outside: by the caller, a limit, or a shutdown."""
        return self._call.cancelled

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Have a function called in the background once `cancelled` is true.

        Use it to end a wait of your own, such as one for a child process.
        """
        rt = self._rt
        check_callback(rt, "an on_cancel callback", callback)
        with rt.lock:
            self._call.when_cancelled(lambda: self._host.start(rt.scope(), rt.handle, callback))

    def __repr__(self) -> str:
        return f"<TaskContext of task {self.task_id}>"

    async def _pace(self) -> None:
        if self._call.congested:
            await self._host.drive(self._call.drain())
        else:
            await self._rt.give_way(False)
        self._turn_ends = self._rt.now() + self._turn


class TaskContext(ContextState):
    """What a handler is given: one message to the agent, and the ways to answer it.

    Content is a string, a `Part`, or a list of them. The task begins with the first event that you
    send. `reply`, `ask`, `ask_auth`, `complete`, `fail`, `reject` and `cancel` end the handler, by
    raising `TaskStopped`. Once the task has been canceled, every method that sends raises it too.
    Content that cannot be sent raises `LocalProtocolError`.

    A write may have a `key` of your choice. If the task already has a write with that key, nothing
    is written, so a step that is retried doubles nothing.
    """

    async def working(
        self, content: Content | None = None, *, metadata: Metadata = None, key: str | None = None
    ) -> None:
        """Tell the caller that the task is under way. The content is a message about its progress.

        Call it before anything slow, since a caller learns the task's id only from its first event.
        """
        self._call.status(TaskState.WORKING, content, metadata, key)
        if self._call.congested or self._rt.now() > self._turn_ends:
            await self._pace()

    async def write(
        self,
        content: Content,
        *,
        artifact_id: str | None = None,
        name: str = "",
        description: str = "",
        last: bool = False,
        replace: bool = False,
        metadata: Metadata = None,
        key: str | None = None,
    ) -> str:
        """Add a chunk to an artifact, which the first one creates. Return the artifact's id.

        Without an id, chunks go to the same artifact until one is `last`. With `replace`, the
        artifact starts again from this chunk. When the artifact ends, by `last` or because the task
        completes or asks, callers get it once more as a whole.
        """
        run = self._call
        id = run.chunk(content, artifact_id, name, description, metadata, last, replace, key)
        if run.congested or self._rt.now() > self._turn_ends:
            await self._pace()
        return id

    async def artifact(
        self,
        content: Content,
        *,
        artifact_id: str | None = None,
        name: str = "",
        description: str = "",
        metadata: Metadata = None,
        key: str | None = None,
    ) -> str:
        """Send a whole artifact at once, in place of any that has this id. Return its id.

        Without an `artifact_id`, each call makes a new artifact. For chunks, use `write`.
        """
        id = artifact_id or self._host.new_id()
        id = self._call.chunk(content, id, name, description, metadata, True, True, key)
        if self._call.congested or self._rt.now() > self._turn_ends:
            await self._pace()
        return id

    async def reply(self, content: Content, *, metadata: Metadata = None) -> NoReturn:
        """Answer with a bare `Message` or, if a task has begun, complete it with that message.

        Returning the content from the handler does the same. Some callers read only a task's
        artifacts, so a task also gets the content as an artifact, unless one has it already.
        """
        self._call.answer(content, metadata)
        raise TaskStopped

    async def ask(self, content: Content, *, metadata: Metadata = None) -> NoReturn:
        """Ask the caller a question, and end the handler. The task waits in input-required.

        The caller's answer calls the handler again, with `resumed` true.
        """
        self._call.end(TaskState.INPUT_REQUIRED, content, metadata)

    async def ask_auth(self, content: Content, *, metadata: Metadata = None) -> NoReturn:
        """Ask the caller to sign in somewhere, and end the handler. The task is in auth-required.

        A message from the caller calls the handler again. If you hear of the sign-in in another
        way, go on with `take`.
        """
        self._call.end(TaskState.AUTH_REQUIRED, content, metadata)

    async def complete(
        self, content: Content | None = None, *, metadata: Metadata = None
    ) -> NoReturn:
        """End the task as completed, and the handler with it. Content is its closing message."""
        self._call.end(TaskState.COMPLETED, content, metadata)

    async def fail(self, content: Content | None = None, *, metadata: Metadata = None) -> NoReturn:
        """End the task as failed, and the handler with it. The content tells the caller why."""
        self._call.end(TaskState.FAILED, content, metadata)

    async def reject(
        self, content: Content | None = None, *, metadata: Metadata = None
    ) -> NoReturn:
        """End the task as rejected, because the agent will not do it. The content says why."""
        self._call.end(TaskState.REJECTED, content, metadata)

    async def cancel(
        self, content: Content | None = None, *, metadata: Metadata = None
    ) -> NoReturn:
        """End the task as canceled, when the work that it stands for was canceled elsewhere."""
        self._call.end(TaskState.CANCELED, content, metadata)

    async def hand_off(self, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Let the task go on after this handler has returned, and after this server has stopped.

        When this returns, any process with the store can `take` the task by its id, so start your
        workflow or job next. Unless the task ends or asks within `timeout` seconds, any server
        fails it. Whoever has taken a task can call this again, for a new deadline.
        """
        self._call.hand_off(timeout)
        await self._pace()

    async def conversation(self, *, limit: int = 100) -> list[Message]:
        """Return what this caller and the agent have said earlier in this context, oldest first.

        Each of the caller's messages is followed by one with the agent's answer or question,
        wherever the agent had put that. `message` itself is left out. You get the last `limit`
        messages, or fewer if they took over 16 MiB of events.
        """
        return await self._host.drive(conversation(self._call, limit))

    async def referenced_tasks(self) -> list[Task]:
        """Return the tasks in the message's `reference_task_ids` that this caller can reach."""
        run, tasks = self._call, []
        for id in filter(None, dict.fromkeys(run.message.reference_task_ids)):
            try:
                tasks.append(await self._host.drive(get_task(run.engine, id, run.caller)))
            except TaskNotFoundError:
                await self._rt.give_way(False)
        return tasks

    async def sleep(self, seconds: float) -> None:
        """Wait for that many seconds. If the task is canceled meanwhile, the handler is stopped."""
        await self._host.drive(self._call.sleep(seconds))

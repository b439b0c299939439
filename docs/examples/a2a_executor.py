"""Serve an a2a-sdk 1.x `AgentExecutor`, such as an agent framework ships, on asyncio.

    agent = Agent(AgentCard(name="mine"), handler_for(MyExecutor()))

The executor's events become writes to the task, so its streams resume and its tasks are stored.
"""

import asyncio
import contextlib

import anyio
from a2a import types
from a2a.auth.user import User
from a2a.server.agent_execution import RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import EventQueue
from google.protobuf.json_format import MessageToDict, ParseDict

from sansio.a2a import ArtifactUpdate, Message, StatusUpdate, Task, TaskState

MODELS = {
    types.Message: Message,
    types.Task: Task,
    types.TaskStatusUpdateEvent: StatusUpdate,
    types.TaskArtifactUpdateEvent: ArtifactUpdate,
}
ENDINGS = {
    TaskState.COMPLETED: "complete",
    TaskState.FAILED: "fail",
    TaskState.REJECTED: "reject",
    TaskState.CANCELED: "cancel",
    TaskState.INPUT_REQUIRED: "ask",
    TaskState.AUTH_REQUIRED: "ask_auth",
}


class Caller(User):
    def __init__(self, name):
        self._name = name

    is_authenticated = property(lambda self: bool(self._name))
    user_name = property(lambda self: self._name)


class Writer(EventQueue):
    """Writes each event to the task. The last word is kept until the executor has returned."""

    def __init__(self, ctx):
        self.ctx = ctx
        self.begun = {artifact.artifact_id for artifact in ctx.task.artifacts}
        self.ending = None

    async def enqueue_event(self, event):
        if self.ctx.cancelled:
            return
        event = MODELS[type(event)].from_json(MessageToDict(event))
        if isinstance(event, Message):
            self.ending = "reply", event.parts, event.metadata
        elif isinstance(event, ArtifactUpdate):
            await self.write(event.artifact, event.append, event.last_chunk)
        else:
            for artifact in event.artifacts if isinstance(event, Task) else ():
                if artifact.artifact_id not in self.begun:
                    await self.write(artifact, False, True)
            parts = event.status.message.parts if event.status.message else ()
            if event.state.settled:
                question = "The agent needs an answer." if event.state.interrupted else None
                self.ending = ENDINGS[event.state], parts or question, event.metadata
            else:
                is_ours = event.state is TaskState.SUBMITTED  # That repeats the caller's message.
                await self.ctx.working(None if is_ours else parts or None, metadata=event.metadata)

    async def write(self, artifact, append, last):
        names = "artifact_id", "name", "description", "metadata"
        about = {name: getattr(artifact, name) for name in names}
        if not artifact.parts:
            return
        if append or not (last or artifact.artifact_id in self.begun):
            await self.ctx.write(artifact.parts, last=last, **about)
        else:
            await self.ctx.artifact(artifact.parts, **about)
        self.begun.add(artifact.artifact_id)


def handler_for(executor):
    async def handler(ctx):
        request = {"message": ctx.message.to_json(), "metadata": dict(ctx.metadata)}
        call = ServerCallContext(
            user=Caller(ctx.caller.name),
            tenant=ctx.tenant,
            requested_extensions=set(ctx.extensions),
        )
        context = RequestContext(
            call,
            ParseDict(request, types.SendMessageRequest(), ignore_unknown_fields=True),
            task_id=ctx.task_id,
            context_id=ctx.context_id,
            task=ParseDict(ctx.task.to_json(), types.Task(), True) if ctx.resumed else None,
        )
        writer = Writer(ctx)
        try:
            await executor.execute(context, writer)
        except asyncio.CancelledError:
            # The task has ended either way, and many executors cannot be told.
            with anyio.move_on_after(5, shield=True), contextlib.suppress(Exception):
                await executor.cancel(context, writer)
            raise
        if writer.ending:
            method, content, metadata = writer.ending
            await getattr(ctx, method)(content, metadata=metadata)

    return handler

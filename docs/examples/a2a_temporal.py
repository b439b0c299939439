"""An agent whose tasks run in Temporal, and so outlive its servers and its workers.

    temporal server start-dev
    export STORE=sqlite:///tasks.db
    python a2a_temporal.py                                        # A worker.
    sansio a2a serve a2a_temporal:agent --store $STORE --port 8000
    sansio a2a stream http://127.0.0.1:8000 200

The agent counts to the number that it is sent. Temporal retries, and sansio keeps the task.
"""

import asyncio
import os
from contextlib import suppress
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from sansio.a2a import AgentCard, Task, TaskState
from sansio.a2a.server import Agent, TaskGoneError
from sansio.runtimes.aio.a2a import StoredTasks, TaskContext

HOUR = timedelta(hours=1)
QUEUE = "counting"


async def temporal() -> Client:
    return await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))


async def start(ctx: TaskContext) -> None:
    """The handler, which runs on a server for a moment. The workflow has the task's id."""
    if not ctx.text.isdecimal():
        await ctx.reject("Send me a number.")
    await ctx.hand_off(timeout=HOUR.total_seconds())
    client = await temporal()
    await client.start_workflow(Counting.run, ctx.task_id, id=ctx.task_id, task_queue=QUEUE)


async def cancel_workflow(task_id: str) -> None:
    with suppress(RPCError):  # It may have ended.
        await (await temporal()).get_workflow_handle(task_id).cancel()


async def on_cancel(task: Task) -> None:
    await cancel_workflow(task.id)


agent = Agent(AgentCard(name="Counter"), start, on_cancel=on_cancel)


class Steps:
    def __init__(self, tasks: StoredTasks) -> None:
        self.tasks = tasks

    @activity.defn
    async def count(self, task_id: str) -> None:
        # A retry starts from the last heartbeat, which may be behind. The keys make up for that.
        (done,) = activity.info().heartbeat_details or [0]
        try:
            async with self.tasks.take(task_id) as ctx:
                for number in range(done + 1, int(ctx.text) + 1):
                    await ctx.write(f"{number} ", key=str(number))
                    activity.heartbeat(number)
                    await ctx.sleep(0.05)
                await ctx.complete()
        except TaskGoneError as gone:
            if gone.state in (TaskState.CANCELED, TaskState.FAILED):
                await cancel_workflow(task_id)


@workflow.defn
class Counting:
    @workflow.run
    async def run(self, task_id: str) -> None:
        await workflow.execute_activity_method(
            Steps.count,
            task_id,
            schedule_to_close_timeout=HOUR,
            heartbeat_timeout=timedelta(seconds=3),
        )


async def work() -> None:
    async with StoredTasks(os.environ["STORE"]) as tasks:
        await Worker(
            await temporal(),
            task_queue=QUEUE,
            workflows=[Counting],
            activities=[Steps(tasks).count],
            workflow_runner=UnsandboxedWorkflowRunner(),  # The workflow shares this file.
        ).run()


if __name__ == "__main__":
    asyncio.run(work())

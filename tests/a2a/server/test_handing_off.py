"""Tasks that outlive the handler and the server that began them."""

import pytest

from sansio.a2a import ServerError, TaskState
from sansio.a2a.server import PushPolicy, TaskGoneError, TaskLimits, TaskStopped, bearer_auth
from sansio.runtimes.stores import open_store
from tests.a2a.server.support import (
    Refused,
    chunks,
    each_store,
    echo,
    message,
    served,
    state,
    status_text,
    text,
    updates,
)
from tests.a2a.server.test_push import receiving
from tests.harness import only

QUICK = TaskLimits(lease=0.5)


def handing_off(rt, **options):
    async def handler(ctx):
        await rt(ctx.hand_off(**options))

    return handler


def worker(rt, url):
    return rt.enter(rt.module("a2a").StoredTasks(url))


async def test_a_task_goes_on_without_its_server(rt, shared_url):
    agent = {"authenticate": bearer_auth({"a": "ann"})}
    push = PushPolicy(allow=["127.0.0.1"], public=False)
    options = {"store": shared_url, "agent": agent, "push": push, "limits": QUICK}
    with receiving(rt) as receiver:
        async with worker(rt, shared_url) as tasks:
            async with served(rt, handing_off(rt), **options) as wire:
                sent = {
                    "returnImmediately": True,
                    "taskPushNotificationConfig": {"url": receiver.url},
                }
                ann = wire.with_headers({"Authorization": "Bearer a"})
                reply = await ann.call(
                    "SendMessage", message=message(), configuration=sent, tenant="t"
                )
                id = reply["task"]["id"]
                async with rt.enter(tasks.take(id)) as ctx:
                    assert (ctx.text, ctx.caller.name, ctx.tenant) == ("hi", "ann", "t")
                    assert not ctx.resumed and await rt(ctx.conversation()) == []
                    await rt(ctx.write("a"))
            async with rt.enter(tasks.take(id)) as ctx:  # No server runs now.
                await rt(ctx.write("b"))
            async with served(rt, echo(rt), **options) as wire:
                await rt.sleep(2 * QUICK.lease)
                async with rt.enter(tasks.take(id)) as ctx:
                    await rt(ctx.complete("done"))
                task = await wire.with_headers(ann.headers).get(id, tenant="t")
                assert (state(task), text(task), len(task["artifacts"])) == ("COMPLETED", "ab", 1)
                pushes = await receiver.until("COMPLETED")
                assert pushes[-2].json()["artifactUpdate"]["artifact"]["parts"] == [{"text": "ab"}]


@each_store
async def test_a_retried_step_doubles_nothing(rt, store_url):
    async def step(count):
        async with rt.enter(wire.app.take(id)) as ctx:
            await rt(ctx.working("busy", key="status"))
            ids = {await rt(ctx.write(str(n), key=str(n), last=n == 1)) for n in range(count)}
            await rt(ctx.write("x", artifact_id="again", replace=True))
            if count < 5:
                raise KeyError
            assert len(ids) == 2
            await rt(ctx.complete())

    async with served(rt, handing_off(rt), store=store_url) as wire:
        id = await wire.start()
        for count in (1, 3):
            with pytest.raises(KeyError):
                await step(count)
        await step(5)
        task, events = await wire.get(id), await wire.replay(id, 0)
    assert sorted(each["parts"][0]["text"] for each in task["artifacts"]) == ["01", "234", "x"]
    assert [each for each in chunks(events) if each != "x"] == list("01234")
    assert [each["parts"][0]["text"] for each in task["history"]] == ["hi", "busy"]


@only("asyncio", "blocking")
async def test_taking_fences_a_holder_that_has_not_heard_of_it(rt, shared_url):
    with open_store(shared_url) as deaf:
        deaf.watch = lambda callback: None
        limits = TaskLimits(lease=600)
        async with (
            served(rt, handing_off(rt), store=shared_url) as wire,
            rt.enter(rt.module("a2a").StoredTasks(deaf, limits=limits)) as tasks,
        ):
            id = await wire.start()
            async with rt.enter(wire.app.take(id)):
                pass
            with pytest.raises(TaskGoneError, match="taken by another"):
                async with rt.enter(tasks.take(id)) as old:
                    await rt(old.write("a", artifact_id="x"))
                    async with rt.enter(wire.app.take(id)) as new:
                        await rt(new.write("b", artifact_id="x"))
                    await rt(old.write("stale", artifact_id="x"))
                    pytest.fail("the write returned")
            assert chunks_of(await wire.get(id)) == ["a", "b"]


def chunks_of(task):
    return [part["text"] for part in task["artifacts"][0]["parts"]]


async def test_a_cancel_reaches_the_holder_and_the_agent(rt, shared_url):
    canceled, called_back = [], rt.event()
    options = {"store": shared_url, "agent": {"on_cancel": canceled.append}}
    async with served(rt, handing_off(rt), **options) as wire, worker(rt, shared_url) as tasks:
        id = await wire.start()
        with pytest.raises(TaskGoneError, match="is canceled") as caught:
            async with rt.enter(tasks.take(id)) as ctx:
                ctx.on_cancel(called_back.set)
                cancel = rt.spawn(wire.call, "CancelTask", id=id)
                await rt(ctx.sleep(600))
        await cancel
        await called_back.wait()
        assert caught.value.state is TaskState.CANCELED and ctx.cancelled
        assert [task.id for task in canceled] == [id]
        for gone in (id, "missing", "\0"):
            with pytest.raises(TaskGoneError):
                async with rt.enter(tasks.take(gone)):
                    pass


@each_store
async def test_a_holder_asks_and_hears_the_answer(rt, store_url):
    async def go_on():
        async with rt.enter(wire.app.take(id)) as ctx:
            said = [each.text for each in await rt(ctx.conversation())]
            await rt(ctx.complete(f"{said} {ctx.resumed} {ctx.text}"))

    async with served(rt, handing_off(rt), store=store_url) as wire:
        id = await wire.start()
        async with rt.enter(wire.app.take(id)) as ctx:
            await rt(ctx.ask("Which?"))
        with pytest.raises(TimeoutError, match="input-required"):
            async with rt.enter(wire.app.take(id, wait=0.01)):
                pass
        waiting = rt.spawn(go_on)
        assert status_text(await wire.send("this", taskId=id)) == "['hi', 'Which?'] True this"
        await waiting


@each_store
async def test_a_task_goes_on_after_a_sign_in_elsewhere(rt, store_url):
    async def handler(ctx):
        await rt(ctx.ask_auth("Sign in at the usual place"))

    async with served(rt, handler, store=store_url) as wire:
        id = (await wire.send())["id"]
        async with wire.subscribe(id) as stream:
            async with rt.enter(wire.app.take(id)) as ctx:
                await rt(ctx.artifact("secret"))
                await rt(ctx.complete())
            events = await stream.rest()
    assert [state(event) for _, event in events] == ["AUTH_REQUIRED", "WORKING", None, "COMPLETED"]
    assert updates(events)[0]["artifact"]["parts"] == [{"text": "secret"}]


@each_store
async def test_any_server_enforces_the_deadline(rt, store_url):
    with open_store(store_url) as store:
        async with served(rt, handing_off(rt, timeout=600), store=store) as wire:
            ids = [await wire.start() for _ in range(2)]
            for id, timeout in zip(ids, (0.3, None), strict=True):
                async with rt.enter(wire.app.take(id, timeout=timeout)):
                    pass
        async with served(rt, echo(rt), store=store, limits=QUICK) as wire:
            assert (
                status_text(await wire.settled(ids[0])) == "The task was not done by its deadline."
            )
            assert state(await wire.get(ids[1])) == "WORKING"


async def test_a_step_that_a_shutdown_stops_can_be_retried(rt, tmp_path):
    url = f"sqlite:///{tmp_path}/tasks.db"
    async with served(rt, handing_off(rt), store=url) as wire, worker(rt, url) as tasks:
        id = await wire.start()
        with pytest.raises(ServerError, match="shutting down"):
            async with rt.enter(tasks.take(id)) as ctx:
                closing = rt.spawn(tasks.close if rt.blocking else tasks.aclose, graceful=False)
                await rt(ctx.sleep(600))
        await closing
        async with rt.enter(wire.app.take(id)) as ctx:
            await rt(ctx.complete())
        assert state(await wire.get(id)) == "COMPLETED"


async def test_a_handler_that_fails_after_handing_off_fails_its_task(rt):
    async def handler(ctx):
        await rt(ctx.hand_off())
        raise ConnectionError("the workflow engine is away")

    async with served(rt, handler) as wire:
        assert state(await wire.send()) == "FAILED"


async def test_being_taken_does_not_cancel_the_handler(rt):
    taken, outcome = rt.event(), []

    async def handler(ctx):
        await rt(ctx.hand_off())
        await taken.wait()
        with pytest.raises(TaskStopped):
            await rt(ctx.write("late"))
        outcome.append(ctx.cancelled)

    async with served(rt, handler) as wire:
        async with rt.enter(wire.app.take(await wire.start())):
            taken.set()
        await rt.until(lambda: outcome)
    assert outcome == [False]


@each_store
async def test_an_operator_deletes_a_task(rt, store_url):
    stopped = rt.event()

    async def handler(ctx):
        ctx.on_cancel(stopped.set)
        await echo(rt)(ctx)

    push = PushPolicy(public=False, accept_refused=True)
    with open_store(store_url) as store:
        async with (
            served(rt, handler, store=store, push=push) as wire,
            wire.stream("hang") as stream,
        ):
            id = (await stream.take(3))[0][1]["task"]["id"]
            await wire.call("CreateTaskPushNotificationConfig", taskId=id, url="http://127.0.0.1/")
            assert await rt(wire.app.delete_task(id))
            with pytest.raises(Refused, match=r"-32001.*deleted"):
                await stream.rest()
            await stopped.wait()
            assert not await rt(wire.app.delete_task(id))
            assert store.read(id, 0, 9) == store.webhooks(id) == [] and not store.get([id])

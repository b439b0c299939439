"""The event log: nothing is lost, repeated or held up."""

import gc
import json

import pytest

from sansio import ConnectionClosed
from sansio.a2a import ArtifactUpdate, InvalidParamsError, TaskState
from sansio.a2a.server import TaskLimits
from sansio.http import Backoff
from sansio.runtimes.stores import open_store
from tests.a2a.server.support import (
    Refused,
    chunks,
    connected,
    each_store,
    echo,
    make_app,
    message,
    served,
    state,
    status_text,
    text,
)
from tests.cutting_proxy import CuttingProxy
from tests.harness import only


@each_store
async def test_a_replay_is_exactly_what_was_missed(rt, store_url):
    async with served(rt, echo(rt), store=store_url) as wire:
        async with wire.stream("a b c") as stream:
            events = await stream.rest()
        assert [n for n, _ in events] == [1, 2, 3, 4, 5, 6, 7]
        id = events[0][1]["task"]["id"]
        for last in range(8):
            assert await wire.replay(id, last) == events[last:]
        with pytest.raises(Refused, match="-32004"):
            await wire.call("SubscribeToTask", id=id)
        for bad in ("8", "-1", "x", "9" * 5000):
            with pytest.raises(Refused, match="-32602 Last-Event-ID"):
                await wire.with_headers({"Last-Event-ID": bad}).call("SubscribeToTask", id=id)


@each_store
async def test_a_task_outlives_its_client_and_a_snapshot_joins_the_log(rt, store_url):
    go = rt.event()

    async def handler(ctx):
        await rt(ctx.write("a"))
        await go.wait()
        await rt(ctx.write("b"))

    async with served(rt, handler, store=store_url) as wire:
        async with wire.stream() as events:
            id = (await events.take(3))[0][1]["task"]["id"]
        async with wire.subscribe(id) as fresh, wire.subscribe(id, 3) as resumed:
            ((number, snapshot),) = await fresh.take(1)
            assert (number, text(snapshot["task"]), state(snapshot)) == (3, "a", "WORKING")
            go.set()
            rest = await fresh.rest()
            assert rest == await resumed.rest()
            assert ([n for n, _ in rest], chunks(rest)) == ([4, 5, 6], ["b"])


async def test_a_subscriber_of_a_waiting_task_sees_the_next_turn(rt):
    async with served(rt, echo(rt)) as wire:
        id = (await wire.send("ask"))["id"]
        assert state((await wire.replay(id, 0))[-1][1]) == "INPUT_REQUIRED"
        async with wire.subscribe(id) as events:
            await wire.send("a", taskId=id)
            states = [state(event) for _, event in await events.rest()]
        assert states == ["INPUT_REQUIRED", "WORKING", None, None, "COMPLETED"]
        assert [n for n, _ in await wire.replay(id, 0)] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("rt", "store_url"),
    [("asyncio", "memory"), ("trio", "sqlite"), ("blocking", "postgresql")],
    indirect=True,
)
async def test_a_reader_that_stalls_loses_nothing_and_holds_nobody_up(rt, store_url):
    words = [f"{n:02000}" for n in range(10_000)]  # More than any socket's buffers hold.

    async def handler(ctx):
        for word in words if ctx.text == "many" else ():
            await rt(ctx.write(word))

    with open_store(store_url, max_tasks=1) as store:
        async with served(rt, handler, store=store) as wire, wire.stream("many") as stalled:
            id = (await stalled.take(1))[0][1]["task"]["id"]
            quick = await wire.replay(id, 1)
            assert chunks(quick) == words and state(quick[-1][1]) == "COMPLETED"
            for _ in range(3):
                await wire.send()  # Retention leaves a task alone while it is read.
            assert await stalled.rest() == quick


@each_store
async def test_a_message_of_several_megabytes(rt, store_url):
    big = "é" * 3_000_000
    async with served(rt, echo(rt), store=store_url) as wire:
        assert text(await wire.get((await wire.send(big))["id"])) == big


async def test_an_event_stays_on_one_line(rt):
    tricky = "a\r\n\ndata: x\u2028\u2029\x85\x0b\x1cz"

    async def handler(ctx):
        await rt(ctx.write(tricky))

    async with served(rt, handler) as wire:
        body = (await wire.fetch("/message:stream", json={"message": message()})).body.decode()
    events = [json.loads(line[6:]) for line in body.splitlines() if line.startswith("data: ")]
    assert chunks(enumerate(events)) == [tricky]


@only("asyncio", "blocking")
async def test_a_late_refusal_is_an_event(rt):
    opened = rt.event()

    async def handler(ctx):
        await opened.wait()
        raise InvalidParamsError("No")

    async with served(rt, handler) as wire, wire.stream() as events:
        opened.set()
        with pytest.raises(Refused, match="-32602 No"):
            await events.rest()


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
async def test_our_client_follows_a_task_through_cuts(rt, version, binding):
    words = [f"w{n}" for n in range(60)]
    async with served(rt, echo(rt)) as wire:
        port = int(wire.url.rpartition(":")[2])
        with CuttingProxy(port, seed=1, cuts=4, span=(2500, 3500)) as proxy:
            options = {"version": version, "binding": binding, "reconnect": Backoff(initial=0.001)}
            url = f"http://127.0.0.1:{proxy.port}"
            client = rt.module("a2a").Client(url, use_card=False, **options)
            async with rt.enter(client), rt.enter(client.stream(" ".join(words))) as stream:
                events = await rt.collect(stream)
        assert proxy.cuts_made >= 2
    assert "".join(e.text for e in events if isinstance(e, ArtifactUpdate)) == "".join(words)
    assert events[-1].state is TaskState.COMPLETED


async def test_a_shutdown_tells_everyone(rt):
    app = make_app(rt, echo(rt), open_list=True, limits=TaskLimits(grace_period=0))
    async with rt.enter(rt.module("a2a").serve(app)) as server, connected(rt, server.url) as wire:
        waiting = (await wire.send("ask"))["id"]
        sender = rt.spawn(wire.send, "hang")
        while (await wire.call("ListTasks"))["totalSize"] < 2:
            pass
        async with wire.stream("hang") as running, wire.subscribe(waiting) as idle:
            await running.take(3)
            await idle.take(1)
            await rt.close(app)
            ((_, last),) = await running.rest()
            for task in (last["statusUpdate"], await sender):
                assert state(task) == "FAILED" and "shut down" in status_text(task)
            with pytest.raises(ConnectionClosed):
                await idle.rest()


async def test_nothing_is_kept_of_finished_requests(rt):
    gc.disable()  # Or a cycle would go unnoticed.
    try:
        app = make_app(rt, echo(rt))
        async with rt.enter(rt.module("a2a").serve(app)) as server:
            async with connected(rt, server.url) as wire:
                await wire.settled(await wire.start())
                await wire.call("CancelTask", id=await wire.start("hang"))
                async with wire.subscribe((await wire.send("ask"))["id"]) as abandoned:
                    await abandoned.take(1)
            engine = getattr(app, "_inner", app)._open[1]
            await rt.until(lambda: not engine.runs and not engine._requests)
            gc.collect()  # A cancellation leaves cycles of the runtime's own.
            await rt.until(lambda: not engine.feeds)
            async with connected(rt, server.url) as wire:
                await wire.settled((await wire.send())["id"])
            await rt.until(lambda: not engine.feeds)
    finally:
        gc.enable()

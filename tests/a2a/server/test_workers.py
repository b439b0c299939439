"""Several servers on one store, servers that die, and stores that fail."""

import signal

import pytest

from sansio import ConnectionClosed
from sansio.a2a.server import PushPolicy, TaskLimits
from sansio.runtimes.stores import StoreError, open_store
from tests.a2a.server.support import (
    Refused,
    chunks,
    connected,
    echo,
    message,
    process,
    served,
    state,
    status_text,
    text,
)
from tests.a2a.server.test_push import receiving
from tests.harness import only

COUNTER = """
import sys, itertools, time
from sansio.a2a import AgentCard
from sansio.a2a.server import Agent, TaskLimits
from sansio.runtimes.blocking.a2a import AgentApp, serve

def count(ctx):
    if ctx.text == "ask":
        ctx.ask("What?")
    for number in itertools.count():
        ctx.write(f"{number} ")
        ctx.sleep(0.002)

agent = Agent(AgentCard(name="test"), count)
app = AgentApp(agent, store=sys.argv[1], limits=TaskLimits(lease=1))
with serve(app) as server:
    print("listening on", server.url, file=sys.stderr, flush=True)
    time.sleep(600)
"""
QUICK = TaskLimits(lease=0.5)
UNHURRIED = TaskLimits(lease=600)  # So that only a notification can wake a worker in time.


async def test_a_stream_that_is_cut_resumes_on_another_worker(rt, shared_url):
    steps = [rt.event(), rt.event()]

    async def handler(ctx):
        for n in range(300):
            if n in (100, 200):
                await steps[n // 100 - 1].wait()
            await rt(ctx.write(str(n)))

    options = {"store": shared_url, "limits": UNHURRIED}
    async with served(rt, handler, **options) as one:
        async with one.stream() as stream:
            events = await stream.take(50)
        id = events[0][1]["task"]["id"]
        async with served(rt, handler, **options) as other, other.subscribe(id, 50) as stream:
            events += await stream.take(52)
            steps[0].set()
            events += await stream.take(100)
            assert state(await other.get(id)) == "WORKING"
            steps[1].set()
            events += await stream.rest()
            assert (await other.call("ListTasks", includeArtifacts=True))["tasks"] == [
                await one.get(id)
            ]
    assert [n for n, _ in events] == list(range(1, 305))
    assert chunks(events) == [str(n) for n in range(300)]
    assert state(events[-1][1]) == "COMPLETED"


async def test_any_worker_cancels_and_answers(rt, shared_url):
    stopped = rt.event()

    async def handler(ctx):
        ctx.on_cancel(stopped.set)
        await echo(rt)(ctx)

    push = PushPolicy(allow=["127.0.0.1"], public=False)
    options = {"store": shared_url, "limits": UNHURRIED, "push": push}
    with receiving(rt) as receiver:
        async with served(rt, handler, **options) as one, served(rt, handler, **options) as other:
            webhook = {"taskPushNotificationConfig": {"url": receiver.url}}
            id = (await one.send("ask", webhook))["id"]
            async with other.stream("hang", taskId=id) as stream:
                await stream.take(2)
                assert state(await one.call("CancelTask", id=id)) == "CANCELED"
                await stopped.wait()
                assert [state(event) for _, event in await stream.rest()] == ["CANCELED"]
            log = [event for _, event in await one.replay(id, 0)]
            assert [each.json() for each in await receiver.take(5)] == log
        assert receiver.requests.empty()


@only("blocking")
async def test_after_a_kill_all_that_was_seen_is_there(rt, shared_url):
    with process("-c", COUNTER, shared_url) as (child, url):
        async with connected(rt, url) as wire, wire.stream() as stream:
            waiting = (await wire.send("ask"))["id"]
            seen = await stream.take(100)
            child.kill()
            with pytest.raises(ConnectionClosed):
                while True:
                    seen += await stream.take(1)
    async with served(rt, echo(rt), store=shared_url, limits=QUICK) as wire:
        events = await wire.replay(seen[0][1]["task"]["id"], 0)
        assert events[: len(seen)] == seen
        assert chunks(events) == [f"{n} " for n in range(len(events) - 3)]
        last = events[-1][1]["statusUpdate"]
        assert state(last) == "FAILED" and "stopped before the task was done" in status_text(last)
        assert text(await wire.send("done", taskId=waiting)) == "done"


@pytest.mark.posix("SIGSTOP")
@only("asyncio")
async def test_a_frozen_worker_cannot_add_to_a_task_that_has_failed(rt, postgres):
    url = postgres.new_url()
    with process("-c", COUNTER, url) as (child, frozen_url):
        async with connected(rt, frozen_url) as frozen, frozen.stream() as stream:
            seen = await stream.take(5)
            child.send_signal(signal.SIGSTOP)
            async with served(rt, echo(rt), store=url, limits=QUICK) as wire:
                id = seen[0][1]["task"]["id"]
                events = await wire.replay(id, 0)
                child.send_signal(signal.SIGCONT)
                assert seen + await stream.rest() == events == await wire.replay(id, 0)
    assert state(events[-1][1]) == "FAILED"


@only("asyncio")
async def test_a_task_that_is_locked_holds_no_other_up(rt, postgres):
    import psycopg

    url = postgres.new_url()
    async with served(rt, echo(rt), store=url) as wire:
        id = (await wire.send("ask"))["id"]
        with psycopg.connect(url) as db:
            db.execute("SELECT * FROM a2a_tasks FOR UPDATE")
            cancel = rt.spawn(wire.call, "CancelTask", id=id)
            await rt.until(
                db_waits := lambda: db.execute(
                    "SELECT 1 FROM pg_locks WHERE NOT granted"
                ).fetchall()
            )
            assert text(await wire.send()) == "hi" and db_waits()
        assert state(await cancel) == "CANCELED"


@only("asyncio", "blocking")
async def test_a_lost_database_is_an_error_and_heals(rt, postgres):
    lost = rt.event()

    async def handler(ctx):
        await rt(ctx.write("a"))
        if ctx.text == "long":
            await lost.wait()
            await rt(ctx.write("b"))

    options = {"store": postgres.new_url(), "limits": UNHURRIED}
    async with served(rt, handler, **options) as wire, served(rt, handler, **options) as other:
        id = await wire.start("long")
        async with other.subscribe(id, 0) as stream:
            await stream.take(3)
            await rt.in_thread(postgres.stop)
            try:
                lost.set()
                assert (await wire.fetch(f"/tasks/{id}")).status == 503
                with pytest.raises(Refused, match="-32603 The task store is not available"):
                    await wire.send()
            finally:
                await rt.in_thread(postgres.start)
            rest = await stream.rest()
        assert (chunks(rest), state(rest[-1][1])) == (["b"], "COMPLETED")
        assert text(await wire.send()) == "a"


async def test_a_commit_whose_reply_is_lost(rt, monkeypatch):
    store, lose = open_store(), [False, True]

    def commit(writes, commit=store.commit):
        records = commit(writes)
        if lose and lose.pop(0):
            raise StoreError("lost")
        return records

    monkeypatch.setattr(store, "commit", commit)
    async with served(rt, echo(rt), store=store, limits=QUICK) as wire:
        task = await wire.settled(await wire.start("a b c"))
        assert (state(task), text(task), lose) == ("COMPLETED", "abc", [])
        lose.append(True)
        assert text(await wire.settled(await wire.start("again"))) == "again"
        lose += [True, True]
        with pytest.raises(Refused, match="not available"):
            await wire.start(contextId="orphan")
        (orphan,) = (await wire.call("ListTasks", contextId="orphan"))["tasks"]
        assert "lost its connection" in status_text(await wire.settled(orphan["id"]))


async def test_nobody_waits_for_ever_on_a_store_that_stays_away(rt, monkeypatch):
    def fail(*args):
        raise StoreError("away")

    async with served(rt, echo(rt), store=(store := open_store()), limits=QUICK) as wire:
        async with wire.stream("hang") as stream:
            id = (await stream.take(3))[0][1]["task"]["id"]
            monkeypatch.setattr(store, "renew", fail)
            with pytest.raises(ConnectionClosed):
                await stream.rest()
        assert (await wire.fetch("/healthz")).status == 503
        monkeypatch.undo()
        while (await wire.fetch("/healthz")).status != 200:
            await rt.sleep(0.02)
        assert state(await wire.get(id)) == "WORKING"
        assert (await wire.fetch("/message:send", json={"message": message()})).status == 200


@only("trio")
async def test_retention_runs_by_itself(rt, store_url):
    with open_store(store_url, max_tasks=2) as store:
        async with served(rt, echo(rt), store=store, limits=QUICK) as wire:
            ids = [(await wire.send())["id"] for _ in range(5)]
            await rt.until(lambda: store.get(ids).keys() == set(ids[3:]))
            with pytest.raises(Refused, match="-32001"):
                await wire.get(ids[0])

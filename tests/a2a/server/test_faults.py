"""Shutdowns, stores that fail in part, and callers that misbehave."""

import json
import socket
import sqlite3
import threading
from contextlib import closing, nullcontext, suppress
from unittest.mock import patch

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sansio import _json
from sansio.a2a import Part
from sansio.a2a.server import TaskLimits, _exchange, _finding, _writer
from sansio.a2a.server.storage import size_of
from sansio.http.server import Limits
from sansio.runtimes.stores import StoreError, open_store
from tests.a2a.server.support import (
    Refused,
    chunks,
    connected,
    echo,
    make_app,
    message,
    served,
    state,
    status_text,
    text,
)
from tests.harness import PATIENCE, only

QUICK = TaskLimits(lease=0.5)


async def health_becomes(rt, wire, status):
    for _ in range(PATIENCE * 50):
        if (await wire.fetch("/healthz")).status == status:
            return
        await rt.sleep(0.02)
    pytest.fail(f"/healthz never said {status}")


async def test_an_orderly_stop_lets_tasks_and_streams_finish(rt):
    began, go = rt.event(), rt.event()

    async def handler(ctx):
        await rt(ctx.write("a"))
        await go.wait()
        await rt(ctx.write("b"))

    async def call(url):
        async with connected(rt, url) as wire, wire.stream() as stream:
            events = await stream.take(3)
            began.set()
            await health_becomes(rt, wire, 503)
            with pytest.raises(Refused, match="shutting down"):
                await wire.send()
            go.set()
            return events + await stream.rest()

    async with rt.enter(rt.module("a2a").serve(make_app(rt, handler))) as server:
        calling = rt.spawn(call, server.url)
        await began.wait()
    events = await calling
    assert (chunks(events), state(events[-1][1])) == (["a", "b"], "COMPLETED")


@pytest.mark.parametrize("way", ["exception", "time is up", "cancel", "cancel while draining"])
async def test_other_stops_fail_running_tasks(rt, way):
    if rt.blocking and "cancel" in way:
        way = "exception"
    store = open_store()
    limits = TaskLimits(grace_period=0.05 if way == "time is up" else 3600)
    app = make_app(rt, echo(rt), store=store, limits=limits)
    with suppress(KeyError), nullcontext() if rt.blocking else anyio.CancelScope() as scope:
        async with rt.enter(rt.module("a2a").serve(app)) as server:
            async with connected(rt, server.url) as wire:
                id = await wire.start("hang")
            if way == "exception":
                raise KeyError
            if "cancel" in way:
                scope.deadline = anyio.current_time() + 0.05
                await anyio.sleep(600 if way == "cancel" else 0)
    async with served(rt, echo(rt), store=store) as wire:
        assert "shut down" in status_text(await wire.get(id))


async def test_a_write_that_the_store_refuses_fails_only_its_task(rt, monkeypatch):
    monkeypatch.setattr(_writer, "RETRY", 0.01)
    store, go = open_store(), rt.event()

    def commit(writes, commit=store.commit):
        if any(size_of(write.entries) > 50_000 for write in writes):
            raise StoreError("disk full")
        return commit(writes)

    async def handler(ctx):
        await go.wait()
        await rt(ctx.write("small"))
        if ctx.text == "big":
            await rt(ctx.write("x" * 60_000))

    monkeypatch.setattr(store, "commit", commit)
    async with served(rt, handler, store=store) as wire:
        ids = [await wire.start(size) for size in ("small", "big", "small")]
        go.set()
        tasks = [await wire.settled(id) for id in ids]
        assert [state(task) for task in tasks] == ["COMPLETED", "FAILED", "COMPLETED"]
        assert text(tasks[1]) == "small" and "could not take" in status_text(tasks[1])
        assert state(await wire.send("small")) == "COMPLETED"


@only("asyncio")
async def test_writes_are_batched_by_size(rt, monkeypatch):
    monkeypatch.setattr(_writer, "_BATCH_SIZE", 25_000)
    store, go, sizes = open_store(), rt.event(), []

    def commit(writes, commit=store.commit):
        sizes.append(sum(size_of(write.entries) for write in writes))
        return commit(writes)

    async def handler(ctx):
        await go.wait()
        await ctx.artifact("x" * 10_000)

    monkeypatch.setattr(store, "commit", commit)
    async with served(rt, handler, store=store) as wire:
        ids = [await wire.start() for _ in range(8)]
        go.set()
        assert [len(text(await wire.settled(id))) for id in ids] == [10_000] * 8
    assert 10_000 < max(sizes) <= 25_000


async def test_a_frozen_store_is_an_outage(rt, tmp_path):
    awake, calls = threading.Event(), []

    def slowed(method):
        return lambda *args: awake.wait(PATIENCE) and method(*args)

    async def handler(ctx):
        calls.append(ctx.text)
        await rt(ctx.complete())

    awake.set()
    with open_store(f"sqlite:///{tmp_path}/tasks.db") as store:
        for name in ("commit", "renew", "get"):
            setattr(store, name, slowed(getattr(store, name)))
        async with served(rt, handler, store=store, limits=QUICK) as wire:
            awake.clear()
            # A 503 invites a repeat, so it is only for a message that nothing has been done about.
            reply = await wire.fetch("/message:send", json={"message": message("first")})
            assert reply.status == 500 and b"do not send it again" in reply.body
            assert (await wire.fetch("/healthz")).status == 503
            assert (await wire.fetch("/message:send", json={"message": message()})).status == 503
            awake.set()
            await health_becomes(rt, wire, 200)
            (task,) = (await wire.call("ListTasks"))["tasks"]
            assert (state(await wire.settled(task["id"])), calls) == ("COMPLETED", ["first"])


@only("asyncio", "blocking")
async def test_a_store_that_is_rolled_back_is_noticed(rt, tmp_path, caplog):
    path, go = tmp_path / "tasks.db", rt.event()

    async def handler(ctx):
        await rt(ctx.write("kept"))
        await go.wait()
        await rt(ctx.write("lost"))
        await rt(ctx.sleep(600))

    async with served(rt, handler, store=f"sqlite:///{path}", limits=QUICK) as wire:
        with (
            closing(sqlite3.connect(path)) as live,
            closing(sqlite3.connect(":memory:")) as standby,
        ):
            async with wire.stream() as stream:
                id = (await stream.take(3))[0][1]["task"]["id"]
                live.backup(standby)
                go.set()
                await stream.take(1)
                standby.backup(live)
                with pytest.raises(Refused, match="has lost events"):
                    await stream.rest()
        task = await wire.settled(id)
    assert (state(task), text(task)) == ("FAILED", "kept") and "lost events" in caplog.text


async def test_a_caller_that_leaves_frees_its_connection_and_its_task_runs_on(rt):
    ids, go = [], rt.event()

    async def handler(ctx):
        ids.append(ctx.task_id)
        await go.wait()
        await rt(ctx.write("done"))

    body = json.dumps({"message": message()}).encode()
    head = b"POST /message:send HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body)
    serving = rt.module("a2a").serve(make_app(rt, handler), limits=Limits(max_connections=2))
    async with rt.enter(serving) as server, connected(rt, server.url) as wire:
        for count in (1, 2):
            with socket.create_connection(server.address) as caller:
                caller.sendall(head + body)
                await rt.until(lambda: len(ids) == count)  # noqa: B023
        await health_becomes(rt, wire, 200)
        go.set()
    assert len(ids) == 2


@only("trio")
async def test_a_wide_request_is_refused_unread(rt):
    async with served(rt, echo(rt), limits=TaskLimits(max_parts=3, max_values=100)) as wire:
        with pytest.raises(Refused, match=r"-32602.*4, over the limit of 3 \(max_parts\)"):
            await wire.send(parts=[{"text": ""}] * 4)
        for wide in ([0] * 100, [[]] * 100, ["\\"] * 100, {str(n): '"' for n in range(300)}):
            with pytest.raises(Refused, match=r"-32602.*max_values"):
                await wire.send(parts=[{"data": wide}])
        assert state(await wire.send('a,[{"\\' * 1000)) == "COMPLETED"


@given(
    st.recursive(st.text('\\",[{a'), lambda inner: st.lists(inner, min_size=1)), st.integers(1, 9)
)
def test_values_are_counted_wherever_the_text_is_sliced(value, size):
    def count(value):
        return sum(1 + count(item) for item in value) if isinstance(value, list) else 0

    with patch.object(_exchange, "_SLICE", size):
        assert _exchange._count_values(json.dumps(value).encode()) == count(value)


@only("asyncio", "trio")
async def test_a_large_request_is_read_off_the_event_loop(rt, monkeypatch):
    def loads(data, loads=_json.loads):
        if len(data) > 500_000:
            threads.add(threading.current_thread())
        return loads(data)

    threads = set()
    monkeypatch.setattr(_json, "loads", loads)
    async with served(rt, echo(rt)) as wire:
        wide = [{"data": [[]] * 99_000}, {"raw": "AAAA" * 99_000}]
        task = await wire.send(configuration={"historyLength": 0}, parts=wide)
    assert state(task) == "COMPLETED" and threads and threading.current_thread() not in threads


@only("blocking")
async def test_the_default_client_reads_back_the_largest_request(rt):
    async def handler(ctx):
        await rt(ctx.artifact(ctx.message.parts))

    deep = json.loads("[" * 490 + "]" * 490)
    parts = [Part(text="x" * (Limits().max_body_size - 10_000)), Part(data=deep)]
    async with served(rt, handler) as wire, rt.enter(rt.module("a2a").Client(wire.url)) as client:
        client.send(parts, history_length=0)
        (listed,) = client.list_tasks(include_artifacts=True).tasks
    assert listed.artifacts[0].parts == listed.history[0].parts == tuple(parts)


@only("blocking")
async def test_a_list_pages_by_size_too(rt, monkeypatch):
    monkeypatch.setattr(_finding, "_PAGE_SIZE", 25_000)
    async with served(rt, echo(rt)) as wire:
        sizes = [10_000, 10_000, 10_000, 40_000, 10]
        ids = [(await wire.send("x" * size))["id"] for size in sizes]
        pages, token = [], ""
        while token or not pages:
            page = await wire.call("ListTasks", pageToken=token)
            pages.append([ids.index(task["id"]) for task in page["tasks"]])
            token = page["nextPageToken"]
    assert pages == [[4], [3], [2, 1], [0]]

"""What a handler knows of its caller and of earlier turns, and what stays apart."""

import contextvars
import uuid

import pytest

from sansio.a2a import AgentCard, Part, Role
from sansio.a2a.server import bearer_auth
from sansio.a2a.server.storage import Store
from sansio.http.server import StreamResponse
from sansio.runtimes.stores import StoreError, open_store
from tests.a2a.server.support import (
    Refused,
    chunks,
    connected,
    each_store,
    echo,
    make_app,
    message,
    served,
    status_text,
)
from tests.harness import only

CALLERS = {"authenticate": bearer_auth({"a": "ann", "b": "bob"})}


def callers(wire):
    return [wire.with_headers({"Authorization": f"Bearer {key}"}) for key in "ab"]


async def send(wire, text="hi", tenant="", **more):
    result = await wire.call("SendMessage", message=message(text, **more), tenant=tenant)
    return result.get("task") or result["message"]


def remembering(rt, heard, **options):
    async def handler(ctx):
        heard[:] = await rt(ctx.conversation(**options))
        if ctx.text.startswith("bare"):
            await rt(ctx.reply(ctx.text.upper()))
        if ctx.text == "ask":
            await rt(ctx.ask("Which?"))
        if ctx.text == "file":
            await rt(ctx.artifact(Part(raw=b"x", filename="x")))
        await rt(ctx.working("thinking"))
        for letter in ctx.text.upper():
            await rt(ctx.write(letter))

    return handler


@each_store
async def test_a_conversation_has_every_kind_of_turn_in_order(rt, store_url):
    heard = []
    async with served(rt, remembering(rt, heard), store=store_url) as wire:
        context = (await send(wire, "bare"))["contextId"]
        assert heard == [] and uuid.UUID(context).version == 4
        asked = await send(wire, "ask", contextId=context)
        await send(wire, "one" * 100, contextId=context)
        await send(wire, "elsewhere")
        await send(wire, "file", taskId=asked["id"])
        expected = ["bare", "BARE", "ask", "Which?", "one" * 100, "ONE" * 100]
        assert [each.text for each in heard] == expected
        await wire.settled(await wire.start("last", contextId=context))
        assert [each.text for each in heard] == [*expected, "file", "FILE"]
        assert [each.role for each in heard] == [Role.USER, Role.AGENT] * 4
        assert heard[-1].parts[-1].raw == b"x"
        assert (await wire.call("ListTasks", contextId=context))["totalSize"] == 3


@only("asyncio")
async def test_a_conversation_is_bounded(rt):
    heard = []
    async with served(rt, remembering(rt, heard, limit=4)) as wire:
        for number in range(10):
            await send(wire, f"bare{number}" if number % 2 else f"t{number}", contextId="c")
    assert [each.text for each in heard] == ["bare7", "BARE7", "t8", "T8"]


@only("blocking")
async def test_bare_messages_push_no_task_out(rt, store_url):
    with open_store(store_url, max_tasks=2) as store:
        heard = []
        async with served(rt, remembering(rt, heard), store=store) as wire:
            id = (await send(wire, "ask"))["id"]
            for _ in range(5):
                await send(wire, "bare", contextId="c")
            store.prune(())
            await send(wire, "bare", contextId="c")
            assert len(heard) < 10 and await wire.get(id)


@each_store
async def test_a_context_is_its_first_callers(rt, store_url):
    heard = []
    async with served(rt, remembering(rt, heard), store=store_url, agent=CALLERS) as wire:
        ann, bob = callers(wire)
        contexts = [(await send(ann, text))["contextId"] for text in ("bare", "task")]
        for context in [*contexts, (await send(ann, contextId="chosen"))["contextId"]]:
            for stranger, tenant in ((bob, ""), (ann, "other")):
                with pytest.raises(Refused, match=r"-32602.*another caller"):
                    await send(stranger, tenant=tenant, contextId=context)
            await send(ann, contextId=context)
            assert len(heard) == 2


@each_store
async def test_a_context_is_claimed_before_its_first_event(rt, store_url):
    began, go = rt.event(), rt.event()

    async def handler(ctx):
        began.set()
        await go.wait()

    async with served(rt, handler, store=store_url, agent=CALLERS) as wire:
        ann, bob = callers(wire)
        first = rt.spawn(send, ann, contextId="c")
        await began.wait()
        with pytest.raises(Refused, match="another caller"):
            await send(bob, contextId="c")
        go.set()
        await first


@each_store
async def test_tenants_are_kept_apart(rt, store_url):
    seen = []

    async def handler(ctx):
        tasks = await rt(ctx.referenced_tasks())
        assert "('X-Mark', '***')" in repr(ctx.headers)  # Any field may be a credential.
        seen[:] = ctx.tenant, ctx.headers["x-mark"], [task.id for task in tasks]
        await rt(ctx.ask("What?"))

    async with served(rt, handler, store=store_url, deduplicate=True) as wire:
        wire = wire.with_headers({"X-Mark": "m"})
        ids = {
            each: (await send(wire, tenant=each, messageId="m"))["id"] for each in ("a", "b", "")
        }
        for tenant, id in ids.items():
            (listed,) = (await wire.call("ListTasks", tenant=tenant))["tasks"]
            assert listed["id"] == id
            for other in set(ids.values()) - {id}:
                with pytest.raises(Refused, match="-32001"):
                    await wire.get(other, tenant=tenant)
        await send(wire, tenant="a", referenceTaskIds=[*ids.values(), "missing", ""])
        assert seen == ["a", "m", [ids["a"]]]
        assert (await wire.fetch(f"/b/tasks/{ids['b']}")).status == 200
        with pytest.raises(Refused, match=r"-32602 tenant"):
            await send(wire, tenant="a\x1fb")


@only("trio")
async def test_without_authentication_only_a_context_is_listed(rt):
    async with served(rt, echo(rt), open_list=False) as wire:
        task = await wire.send()
        for method in ("ListTasks", "tasks/list"):
            with pytest.raises(Refused, match=r"-32602.*open_list=True \(--open-list\)"):
                await wire.call(method)
        assert (await wire.fetch("/v1/tasks")).status == 400
        assert (await wire.call("ListTasks", contextId=task["contextId"]))["totalSize"] == 1


async def test_a_handler_has_its_requests_context_variables(rt):
    mark = contextvars.ContextVar("mark")

    async def handler(ctx):
        await rt(ctx.ask(mark.get()))

    async def middleware(request):
        mark.set(request.headers["x-mark"])
        return await rt(app(request))

    app = make_app(rt, handler)
    serving = rt.module("http").serve(rt.handler(middleware))
    async with rt.enter(serving) as server, rt.enter(app), connected(rt, server.url) as wire:
        task = await wire.with_headers({"X-Mark": "one"}).send()
        again = await wire.with_headers({"X-Mark": "two"}).send(taskId=task["id"])
    assert (status_text(task), status_text(again)) == ("one", "two")


async def test_middleware_can_wrap_a_streams_producer(rt):
    ended = rt.event()

    async def middleware(request):
        reply = await rt(app(request))

        async def produce(stream):
            await rt(reply.producer(stream))
            ended.set()

        return StreamResponse.sse(rt.handler(produce))

    app = make_app(rt, echo(rt))
    serving = rt.module("http").serve(rt.handler(middleware))
    async with rt.enter(serving) as server, rt.enter(app), connected(rt, server.url) as wire:
        async with wire.stream() as stream:
            assert chunks(await stream.rest()) == ["hi"]
        await ended.wait()


@only("blocking")
async def test_a_store_is_one_agents(rt, store_url):
    async def start(name, **options):
        app = make_app(rt, echo(rt), card=AgentCard(name=name), **options)
        async with rt.enter(app):
            pass

    with open_store(store_url) as opened:
        store = opened if store_url == "memory:" else store_url
        await start("payments", store=store)
        for options in ({}, {"renamed_from": "another"}):
            with pytest.raises(StoreError, match="belongs to the agent 'payments'"):
                await start("weather", store=store, **options)
        for _ in range(2):
            await start("billing", store=store, renamed_from="payments")
        with pytest.raises(StoreError, match="renamed_from='billing'"):
            await start("payments", store=store)


@only("asyncio")
async def test_a_store_with_only_the_abstract_methods_is_enough(rt):
    inner, heard = open_store(), []
    methods = {name: staticmethod(getattr(inner, name)) for name in Store.__abstractmethods__}
    store = type("Own", (Store,), methods)()
    async with served(rt, remembering(rt, heard), store=store, agent=CALLERS) as wire:
        ann, bob = callers(wire)
        for given in ("", "chosen"):
            context = (await send(ann, "bare", contextId=given))["contextId"]
            with pytest.raises(Refused, match="another caller"):
                await send(bob, contextId=context)
            await send(ann, contextId=context)
            assert len(heard) == 2


@only("blocking")
async def test_a_turn_costs_the_same_however_many_came_before(rt, tmp_path):
    async def handler(ctx):
        await rt(ctx.conversation(limit=4))
        await rt(ctx.ask("And?"))

    def read(*args):
        counts[-1] += len(entries := real(*args))
        return entries

    counts, id = [], ""
    with open_store(f"sqlite:///{tmp_path}/tasks.db") as store:
        real, store.read = store.read, read
        async with served(rt, handler, store=store) as wire:
            for _ in range(160):
                counts.append(0)
                task = await wire.send(taskId=id)
                id = task["id"]
            assert max(counts[-10:]) <= max(counts[:110]) and len(task["history"]) == 21
            assert len((await wire.get(id))["history"]) == 319
            folds = wire.app._inner._open[1]._folds
            assert folds._size
            await wire.call("CancelTask", id=id)
            assert not folds._size

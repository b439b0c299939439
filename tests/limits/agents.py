"""The limits of ACP and A2A."""

import contextlib
import itertools
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from sansio import ConnectionClosed, RemoteProtocolError
from tests.http.scripted import Scripted, head

from .http import JSON, chunked, client_of, exchange, post
from .peers import stalled
from .support import FRAME, KIB, MIB, case, endless, pieces, refused


@contextlib.asynccontextmanager
async def acp_pair(rt, prompt, agent_options=None, **options):
    module, (ours, theirs) = rt.module("acp"), rt.api.memory_pair()
    serving = rt.spawn(module.Agent(rt.handler(prompt), **agent_options or {}).serve, theirs)
    async with rt.enter(module.Client(ours, **options)) as client:
        yield client
    await serving


async def say(rt, turn):
    for size in map(int, turn.text.split()):
        await rt(turn.say("x" * size))


@case()
async def acp_text_sessions_and_subscriptions(rt):
    from sansio import acp
    from sansio.jsonrpc import RPCError

    # max_sessions is lowered: 100,000 round trips take too long.
    async with acp_pair(rt, partial(say, rt), {"max_sessions": 3}) as client:
        session, _, _ = [await rt(client.new_session()) for _ in range(3)]
        with refused(RPCError, "max_sessions"):
            await rt(client.new_session())
        for prompt, truncated in (f"{MIB}", False), (f"{MIB} 1", True), (f"{MIB} " * 60, True):
            result = await rt(session.prompt_text(prompt))
            assert (len(result.text), result.truncated) == (MIB, truncated)

        subscription = client.subscribe()
        await rt(session.prompt_text("1 " * 1024))
        updates = rt.iterate(subscription)
        assert len([await anext(updates) for _ in range(1024)]) == 1024
        await rt(session.prompt_text("1 " * 1025))
        with refused(acp.Overflow, "max_items"):
            for _ in range(1025):
                await anext(updates)


@case(200, on=["asyncio", "blocking"])
async def acp_unread_updates(rt):
    from sansio import acp

    sent, release = [], rt.event()

    async def flood(turn):
        if turn.text == "wait":
            await release.wait()
        elif turn.text != "flood":
            for _ in range(int(turn.text)):
                await rt(turn.say("x" * MIB))
        while turn.text == "flood":
            await rt(turn.say("x" * 64 * KIB))
            sent.append(64 * KIB)

    async with acp_pair(rt, flood) as client:
        session, other = await rt(client.new_session()), await rt(client.new_session())
        async with rt.enter(session.stream("flood")):
            # The client's 1 MiB, and the agent's max_unsent_bytes.
            assert await stalled(rt, lambda: sum(sent), MIB) < 2.5 * MIB
            # Waiting for another turn lets reading go on, up to max_buffered_bytes.
            waiting = rt.spawn(other.prompt, "wait")
            assert await stalled(rt, lambda: sum(sent), FRAME - MIB) < FRAME + 2 * MIB
            assert not waiting.done
            release.set()
        assert (await waiting).stop_reason == "end_turn"

        # Where nobody reads, the oldest go.
        for count, lost in (60, False), (66, True):
            await rt(other.prompt(str(count)))
            with refused(acp.Overflow, "max_buffered_bytes") if lost else contextlib.nullcontext():
                assert len(await rt(other.take_updates())) == count


@case(280, on=["blocking"])
async def acp_message_size(rt):
    async with acp_pair(rt, partial(say, rt), {"max_size": 2 * FRAME}) as client:
        session = client.new_session()
        sizes = [len(update.text) for update in session.stream(str(FRAME - 300))]
        assert sizes == [FRAME - 300]
        with refused(ConnectionClosed, "max_size"):
            list(session.stream(str(FRAME)))


@case(200, on=["trio"])
async def acp_files_and_terminals(rt):
    from sansio import acp
    from sansio.jsonrpc import RPCError

    module, finished = rt.module("acp"), []

    async def work(turn):
        await rt(turn.write_text_file("file", "x" * 16 * MIB))
        assert len(await rt(turn.read_text_file("file"))) == 16 * MIB
        with refused(RPCError, "max_bytes"):
            await rt(turn.write_text_file("file", "x" * (16 * MIB + 1)))
        for size in 16 * MIB + 1, 1 << 34:
            with Path(folder, "file").open("ab") as file:
                file.truncate(size)
            with refused(RPCError, "max_bytes"):
                await rt(turn.read_text_file("file"))

        for size, truncated in (MIB, False), (MIB + 1, True):
            result = await rt(turn.run_command(["head", "-c", str(size), "/dev/zero"]))
            assert (len(result.output), result.truncated) == (MIB, truncated)
        request = acp.CreateTerminalRequest(turn.session.id, "true")
        for _ in range(32):
            await rt(turn.call(request))
        with refused(RPCError, "max_terminals"):
            await rt(turn.call(request))
        finished.append(True)

    options = {"files": module.LocalFiles(), "terminals": module.LocalTerminals()}
    with tempfile.TemporaryDirectory() as folder:
        async with acp_pair(rt, work, **options) as client:
            await rt((await rt(client.new_session(folder))).prompt("work"))
    assert finished


@case()
async def acp_capture_and_startup(rt):
    module = rt.module("acp")
    assert len((await rt(module.capture(["head", "-c", str(MIB), "/dev/zero"]))).output) == MIB
    for command in ["head", "-c", str(MIB + 1), "/dev/zero"], ["yes"]:
        with refused(RemoteProtocolError, "max_bytes"):
            await rt(module.capture(command))
    # The deadlines are lowered, since each takes its time.
    with refused(TimeoutError, "timeout"):
        await rt(module.capture(["sleep", "60"], timeout=0.05))
    silent = [sys.executable, "-I", "-c", "import sys; sys.stdin.read()"]
    with refused(TimeoutError, "startup_timeout"):
        await rt(module.Client(silent, startup_timeout=0.05).open())


@case(100)
def acp_emulator_body():
    from urllib.parse import urlsplit

    from sansio.runtimes.testing.acp import Emulator

    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
    body = json.dumps(request).encode()
    with Emulator() as emulator:
        url, kind = urlsplit(emulator.url), b"Content-Type: application/json\r\n"
        for size, status, text in (10 * MIB, 200, "result"), (10 * MIB + 1, 400, "10485760"):
            start = post(size, kind).replace(b"/eval", url.path.encode() or b"/") + body
            got = exchange((url.hostname, url.port), pieces(size - len(body), start, byte=b" "))
            assert got[0] == status and text in got[1], got


@case(280, on=["blocking"])
async def a2a_reply_and_download(rt):
    from sansio import a2a

    start = b'{"message":{"messageId":"1","role":"ROLE_AGENT","parts":[{"text":"'
    end = b'"}]}}'
    most, module = FRAME - len(start) - len(end), rt.module("a2a")
    options = {"use_card": False, "binding": "HTTP+JSON", "version": "1.0"}
    async with client_of(rt) as http:
        with Scripted(*[chunked(pieces(size, start, end)) for size in (most, most + 1)]) as server:
            # Lowered from 384 MiB, which the server's tests read back.
            client = module.Client(server.url, http=http, max_size=FRAME, **options)
            assert len(client.send("hello").text) == most
            with refused(a2a.A2AError, "max_size"):
                client.send("hello")

        bodies = iter([pieces(FRAME), pieces(FRAME + 1), endless()])

        def file(request):
            return head(200, JSON) if request.method == "HEAD" else chunked(next(bodies))

        with Scripted(file) as server:
            policy = a2a.DownloadPolicy(hosts=[f"127.0.0.1:{server.port}"])
            client = module.Client(server.url, http=http, downloads=policy, **options)
            assert len(client.read(a2a.Part(url=server.url))) == FRAME
            for _ in range(2):
                with refused(a2a.DownloadError, "max_size"):
                    client.read(a2a.Part(url=server.url))


@contextlib.asynccontextmanager
async def a2a_pair(rt, handler, **options):
    from sansio import a2a
    from sansio.a2a.server import Agent

    module, card = rt.module("a2a"), a2a.AgentCard(name="Limits", description="Has some.")
    app = module.AgentApp(Agent(card, rt.handler(handler)), **options)
    async with rt.enter(module.serve(app)) as server, client_of(rt) as http:
        yield module.Client(server.url, http=http)


@case()
async def a2a_tasks_webhooks_and_names(rt):
    from sansio import a2a
    from sansio.a2a.server import PushPolicy, TaskLimits

    async def handle(context):
        await rt(context.working())
        await rt(context.sleep(3600))

    # max_running is lowered: 10,000 requests take too long. The policy lets no webhook be called.
    push = PushPolicy(public=False, accept_refused=True)
    limits = TaskLimits(max_running=20, grace_period=0)
    async with a2a_pair(rt, handle, push=push, limits=limits) as client:
        with refused(a2a.InvalidParamsError, "512"):
            await rt(client.send("go", wait=False, context_id="c" * 513))
        tasks = [await rt(client.send("go", wait=False, context_id="c" * 512)) for _ in range(20)]
        with refused(a2a.RateLimitError, "max_running"):
            await rt(client.send("go", wait=False))

        def add(name):
            config = a2a.PushConfig(id=name, url="http://127.0.0.1/never")
            return rt(client.set_push_config(tasks[0].id, config))

        with refused(a2a.InvalidParamsError, "512"):
            await add("w" * 513)
        for number in range(20):
            await add(str(number).ljust(512, "w"))
        with refused(a2a.InvalidParamsError, "max_webhooks"):
            await add("another")


# msgspec reserves half as much again as it writes, and crashes where it is refused that.
@case(480, on=["asyncio"])
async def a2a_task_size(rt):
    from sansio import a2a

    written = []

    async def handle(context):
        for number in itertools.count():
            await context.artifact("x" * (MIB - KIB), artifact_id="only")
            written.append(number)

    async with a2a_pair(rt, handle) as client:
        task = await client.send("go")
    assert len(written) == 256
    assert task.state is a2a.TaskState.FAILED
    assert "max_task_size" in task.status.message.text


@case(on=["asyncio"])
async def a2a_retention(rt):
    """max_tasks is lowered: 10,000 requests take too long."""
    from sansio import a2a
    from sansio.a2a.server import TaskLimits
    from sansio.runtimes.stores import open_store

    async def handle(context):
        await context.write("done")

    with open_store(max_tasks=5) as store:
        async with a2a_pair(rt, handle, store=store, limits=TaskLimits(lease=1)) as client:
            first, *_ = [await client.send("go") for _ in range(5)]
            await rt.sleep(0.5)
            assert (await client.get_task(first.id)).text == "done"
            await client.send("go")
            await rt.until(lambda: not store.get([first.id]))
            with refused(a2a.TaskNotFoundError, None):
                await client.get_task(first.id)


@case()
def memory_store_retention():
    """The tasks of each store share one event's bytes, so that 1 GiB of them takes 1 MiB."""
    from sansio.a2a import TaskState
    from sansio.a2a.server.storage import Entry, Write
    from sansio.runtimes.stores import open_store

    def add(store, id, data=b"x", age=0):
        entries, updated = [Entry(data, TaskState.COMPLETED)], round((time.time() - age) * 1e6)
        assert store.commit([Write(id, 0, entries, updated, "worker", "owner", "context")])[0]

    for count, data in (10_000, b"x"), (1024, b"x" * MIB):
        with open_store() as store:
            ids = list(map(str, range(count)))
            for id in ids:
                add(store, id, data)
            store.prune(())
            assert list(store.get(ids)) == ids
            add(store, "another")
            store.prune(())
            assert list(store.get([*ids, "another"])) == [*ids[1:], "another"]

    with open_store() as store:
        add(store, "past", age=86_400 + 1)
        add(store, "below", age=86_400 - 120)  # The watchdog ends a case sooner.
        store.prune(())
        assert list(store.get(["past", "below"])) == ["below"]


@case(on=["asyncio"])
async def a2a_lease(rt):
    """The store's clock is set by hand, and the server cannot renew between two awaits."""
    from sansio.runtimes.stores import _memory, open_store

    async def handle(context):
        await context.working()
        await context.sleep(3600)

    clock = SimpleNamespace(time=time.time, monotonic=lambda: 1)
    with mock.patch.object(_memory, "time", clock), open_store() as store:
        async with a2a_pair(rt, handle, store=store) as client:
            task = await client.send("go", wait=False)
            for seconds, orphans in (9.99, []), (10.01, [task.id]):
                clock.monotonic = partial(float, 1 + seconds)
                assert [record.id for record in store.renew("another", 10)] == orphans

"""The limits of the peer server, the chat and the bridges."""

import contextlib
import inspect
import logging
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

from .http import client_of, exchange, post
from .support import MIB, case, refused

ECA = [sys.executable, str(Path(__file__).parents[1] / "eca" / "scripted_server.py")]


def default(function, name):
    return inspect.signature(function).parameters[name].default


@case(100)
def peer_server_calls_and_classes():
    from sansio.runtimes.apps.peer import serve

    arrived, release = threading.Semaphore(0), threading.Event()
    names = {"arrived": arrived, "release": release}
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(port=0, token_file=Path(folder, "token"), namespace=names, timeout=60) as server,
        ThreadPoolExecutor(16) as pool,
    ):
        login = b"Authorization: Bearer %b\r\n" % server.token_file.read_bytes().strip()

        def evaluate(source):
            return exchange(server.address, [post(len(source), login), source])

        calls = [pool.submit(evaluate, b"arrived.release()\nrelease.wait(60)") for _ in range(16)]
        assert all(arrived.acquire(timeout=30) for _ in calls)
        status, text = evaluate(b"1")
        release.set()
        assert status == 503 and "16 calls" in text
        assert [call.result() for call in calls] == [(200, "True")] * 16

        request = post(0, login).replace(b"POST /eval", b"GET /classes?q=Quokka")
        for count, rest in (500, []), (501, ["... and 1 more; narrow the query"]):
            kept = [type(f"Quokka{number:03}", (), {}) for number in range(count)]
            lines = exchange(server.address, [request])[1].splitlines()
            assert lines == [f"{__name__}.{each.__name__}" for each in kept[:500]] + rest


@case(100)
def chat_attachment():
    from sansio.runtimes.apps.chat._a2a import A2ABackend, ChatError

    backend = A2ABackend(None, lambda *_: None, task_id="", context_id="")
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(32 * MIB)
        assert len(backend.context(file.name).raw) == 32 * MIB
        for size in 32 * MIB + 1, 1 << 34:
            file.truncate(size)
            with refused(ChatError, "32 MiB"):
                backend.context(file.name)


@case()
def chat_lines_and_blocks():
    from sansio.runtimes.apps.chat._blocks import BlockSplitter

    def blocks(text):
        splitter = BlockSplitter()
        return [block.source.splitlines() for block in splitter.feed(text) + splitter.rest()]

    assert blocks("x" * 4000) == [["x" * 4000]]
    assert blocks("x" * 4001) == [["x" * 4000, "x"]]
    for head in [], ["| a |", "|---|"]:
        row = "|".ljust(98, "x") + "|"
        below, past = [*head, *[row] * 59], [*head, *[row] * 62]
        assert blocks("\n".join(below)) == [below]
        first, second = blocks("\n".join(past))
        assert second[: len(head)] == head and first + second[len(head) :] == past


@contextlib.asynccontextmanager
async def editor_of(rt, serve):
    ours, theirs = rt.api.memory_pair()
    serving = rt.spawn(serve, transport=theirs)
    async with rt.module("acp").Client(ours) as editor:
        yield editor
    await serving


async def fill(editor, sessions):
    from sansio.jsonrpc import RPCError

    for _ in range(sessions):
        await editor.new_session()
    with refused(RPCError, "max_sessions"):
        await editor.new_session()


@case(on=["asyncio"])
async def eca_to_acp_sessions(rt):
    """It is lowered, since each session is a process."""
    from sansio.runtimes.apps.eca_to_acp import serve

    assert default(serve, "max_sessions") == 64
    async with editor_of(rt, partial(serve, ECA, max_sessions=2)) as editor:
        await fill(editor, 2)


@case(on=["asyncio"])
async def a2a_to_acp_sessions_and_naming(rt):
    """The wait for a task's name is lowered. The bridge's own tests name one in time."""
    from sansio.http.server import StreamResponse
    from sansio.runtimes.apps import a2a_to_acp

    arrived, left, warnings = rt.event(), rt.event(), []
    logging.getLogger("sansio").handlers = [handler := logging.Handler()]
    handler.emit = lambda record: warnings.append(record.getMessage())

    async def silent(stream):
        stream.on_close(left.set)
        arrived.set()
        await stream.sleep()

    async def app(_):
        return StreamResponse.sse(silent)

    assert a2a_to_acp._NAMING_SECONDS == 60
    options = {"use_card": False, "binding": "jsonrpc", "version": "1.0"}
    async with (
        rt.module("http").serve(app) as server,
        client_of(rt) as http,
        rt.module("a2a").Client(server.url, http=http, **options) as caller,
        editor_of(rt, partial(a2a_to_acp.serve, caller)) as editor,
    ):
        session = await editor.new_session()
        await fill(editor, 1023)
        with mock.patch.object(a2a_to_acp, "_NAMING_SECONDS", 0.05):
            turn = rt.spawn(session.prompt, "go")
            await arrived.wait()
            await session.cancel()
            assert (await turn).stop_reason == "cancelled"
            await left.wait()
        await rt.until(lambda: any("may still be running" in each for each in warnings))


@case(on=["asyncio"])
async def acp_to_a2a_contexts(rt):
    """This tries the table of sessions alone, since 2,817 turns take too long."""
    from sansio.a2a import RateLimitError
    from sansio.runtimes.apps._acp_sessions import Sessions
    from sansio.runtimes.apps.acp_to_a2a import serve

    limit = default(serve, "max_sessions")
    busy = Sessions(None, ".", None, limit)
    for number in range(256):
        await busy.enter(str(number))
    with refused(RateLimitError, "max_sessions"):
        await busy.enter("another")

    for count, remembered in (11 * 256 - 1, True), (11 * 256, False):
        sessions = Sessions(None, ".", None, limit)
        first = await sessions.enter("first")
        first.turns = 0
        for number in range(count):
            (await sessions.enter(str(number))).turns = 0
        assert (await sessions.enter("first") is first) is remembered

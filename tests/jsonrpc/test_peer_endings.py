"""Peers whose owner, event loop, transport or options misbehave."""

import asyncio
import math
import os
import signal
import subprocess
import sys
import threading
from collections import UserDict
from concurrent.futures import Executor, Future

import anyio
import attrs
import pytest

from sansio import ConnectionClosed
from sansio.jsonrpc import Framing, HandlerFailed, Model, Request, RPCError
from sansio.ndjson import NDJSONDecoder, encode
from sansio.runtimes import aio, blocking
from tests.harness import PATIENCE, RUNTIMES, only
from tests.jsonrpc.test_peer import adapted, echo, inner, line, pair, raw, read

posix = pytest.mark.posix("signals")

# It answers with its pid, says when its stdin has ended, and stays.
STUBBORN = [
    sys.executable,
    "-c",
    "import json, os, sys, time\n"
    "print(json.dumps({'id': json.loads(input())['id'], 'result': os.getpid()}), flush=True)\n"
    "print('read', len(sys.stdin.readlines()), file=sys.stderr, flush=True)\n"
    "time.sleep(30)",
]


def gone(pid):
    try:
        os.kill(pid, signal.SIGKILL)
    except ProcessLookupError:
        return True
    return False


async def connect(rt, address):
    return rt.enter(rt.api.Peer(await rt(rt.api.connect_tcp(*address))))


class Silent:
    """A user's transport on which nothing arrives."""

    def __init__(self, rt):
        self.closed = rt.event()
        self.receive, self.send = rt.handler(self.receive), rt.handler(self.send)
        self.aclose = self.close = rt.handler(self.close)

    async def receive(self, max_bytes=0):
        await self.closed.wait()
        return b""

    async def send(self, data):
        pass

    async def close(self):
        self.closed.set()


@pytest.mark.parametrize(
    "option",
    [
        {"close_timeout": None},
        {"close_timeout": math.nan},
        {"grace_period": -1},
        {"max_unsent_bytes": -1},
        {"max_queued_bytes": None},
        {"max_requests": 0},
        {"max_depth": -1},
        {"handlers": {"m": None}},
        {"fallback": "echo"},
    ],
    ids=str,
)
async def test_a_bad_option_is_refused_at_once(rt, option):
    name = next(iter(option)).removesuffix("s")
    with pytest.raises((TypeError, ValueError), match=name):
        rt.api.Peer(Silent(rt), **option)
    async with rt.enter(rt.api.listen_tcp()) as listener:
        with pytest.raises((TypeError, ValueError), match=name):
            rt.api.Server(listener, **option)
        with pytest.raises(ValueError, match="max_connections"):
            rt.api.Server(listener, max_connections=0)


async def test_endless_budgets_are_taken(rt):
    started = rt.event()

    async def wait(params, context):
        started.set()
        await context.sleep(math.inf)

    async with pair(rt, {"wait": wait}, close_timeout=math.inf, grace_period=math.inf) as peers:
        await rt(peers[0].notify("wait"))
        await started.wait()
        await rt.close(peers[1])


@only("blocking")
async def test_an_async_handler_on_threads_is_an_error(rt):
    with pytest.raises(TypeError, match="plain function"):
        blocking.Peer(Silent(rt), handlers={"echo": echo})


@attrs.frozen
class Ratio(Request["Ratio"]):
    METHOD = "ratio"
    n: int

    def __attrs_post_init__(self):
        assert self.n, "a check of the model's own"


class Unwritable(UserDict):
    def __getitem__(self, key):
        raise OSError("a lazy mapping")


async def test_a_fault_in_a_users_model_fails_only_its_call(rt):
    async def ratio(params, context):
        return {1: {"n": 0}, 2: Unwritable(a=1), 3: params}[params.n]

    problems = []
    async with pair(rt, {Ratio: ratio}, on_problem=problems.append) as (client, _):
        for n in (0, 2):
            with pytest.raises(RPCError, match="internal error"):
                await rt(client.call("ratio", {"n": n}, timeout=PATIENCE))
        with pytest.raises(AssertionError, match="model's own"):
            await rt(client.call(Ratio(1)))
        assert await rt(client.call(Ratio(3))) == Ratio(3)
    assert [(type(p), type(p.error)) for p in problems] == [
        (HandlerFailed, AssertionError),
        (HandlerFailed, OSError),
    ]


async def test_a_request_whose_result_type_is_unknown_is_not_sent(rt):
    class Local(Model):
        pass

    @attrs.frozen
    class Ask(Request["Local"]):
        METHOD = "ask"

    async with raw(rt) as (peer, wire):
        with pytest.raises(NameError):
            await rt(peer.call(Ask()))
        await rt.close(peer)
        assert await read(rt, wire) == []


@pytest.mark.parametrize("limit", [200, 0])
async def test_a_users_framing_refuses_a_reply(rt, limit):
    def frame(body):
        if len(body) > limit:
            raise OverflowError("too long for this framing")
        return encode(body)

    options = {"framing": Framing(NDJSONDecoder, frame), "on_problem": bool}
    async with raw(rt, {"echo": echo}, **options) as (peer, wire):
        await rt(wire.send(line(id=1, method="echo", params=["x" * 200])))
        replies = await read(rt, wire, 1)
        assert [reply["error"]["code"] for reply in replies] == ([-32603] if limit else [])
        if not limit:  # Not even the error can be sent.
            with pytest.raises(OverflowError):
                await rt(peer.wait_closed())


@pytest.mark.parametrize("kind", [KeyError, SystemExit])
async def test_a_transports_own_fault_is_the_cause_of_the_calls_end(rt, kind):
    class Faulty(Silent):
        async def send(self, data):
            raise kind("its own fault")

    peer = rt.api.Peer(Faulty(rt))
    with pytest.raises(ConnectionClosed, match="its own fault"):
        await rt(peer.call("hello", timeout=PATIENCE))
    with pytest.raises(kind):
        await rt.close(peer)


@only("asyncio")
async def test_a_transport_awaits_a_cancelled_future(rt):
    class Faulty(Silent):
        async def receive(self, max_bytes=0):
            raise asyncio.CancelledError

    async with aio.Peer(Faulty(rt)) as peer:
        with pytest.raises(ConnectionClosed, match="cancelled"):
            await peer.call("hello", timeout=PATIENCE)


async def test_a_transport_that_will_not_close_is_reported(rt):
    release = rt.event()

    class Stuck(Silent):
        async def close(self):
            self.closed.set()
            await release.wait()

    with pytest.raises(TimeoutError, match=r"Stuck did not close.*close_timeout"):
        await rt.close(rt.api.Peer(Stuck(rt), close_timeout=0.1))
    release.set()


async def test_a_handler_closes_its_own_server_and_still_answers(rt, caplog):
    async def stop(params, context):
        await rt.close(server)
        return "bye"

    server = rt.api.Server(await rt(rt.api.listen_tcp()), handlers=adapted(rt, {"stop": stop}))
    async with rt.enter(server), await connect(rt, server.address) as client:
        assert await rt(client.call("stop")) == "bye"
    assert not caplog.records


async def test_a_server_outlives_a_connection_that_cannot_be_set_up(rt, caplog):
    decoders = [NDJSONDecoder, lambda: 1 / 0, NDJSONDecoder]  # The first checks the options.
    options = {"framing": Framing(lambda: decoders.pop(0)(), encode)}
    listener = await rt(rt.api.listen_tcp())
    async with (
        rt.enter(rt.api.Server(listener, handlers=adapted(rt, {"echo": echo}), **options)),
        rt.enter(rt.api.connect_tcp(*listener.address)) as first,
        await connect(rt, listener.address) as second,
    ):
        assert await rt(second.call("echo", [1], timeout=PATIENCE)) == [1]
        assert await rt(first.receive()) == b""
    assert "ZeroDivisionError" in caplog.text


@only("asyncio")
async def test_messages_leave_in_the_order_of_their_tasks(rt):
    async with raw(rt) as (peer, wire):
        sending = asyncio.gather(peer.notify("open"), peer.call("hover"), return_exceptions=True)
        assert [message["method"] for message in await read(rt, wire, 2)] == ["open", "hover"]
    await sending


@posix
@only("asyncio")
async def test_a_native_cancel_does_not_cut_closing_short(rt):
    peer = aio.Peer(await aio.spawn(STUBBORN, close_timeout=0.5))
    pid = await peer.call("pid")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(peer.aclose(), 0.01)
    assert gone(pid)


@only("asyncio")
@pytest.mark.parametrize("turns", range(6))
async def test_all_tasks_are_cancelled_at_any_moment(rt, turns):
    """As a program's own shutdown does. Nothing hangs, and the harness finds nothing open."""

    async def own():
        async with aio.Server(await aio.listen_tcp()), aio.Peer(Silent(rt)) as peer:
            await peer.notify("hello")

    before = asyncio.all_tasks()
    owner = asyncio.create_task(own())
    for _ in range(turns):
        await asyncio.sleep(0)
    while not owner.done():
        for task in asyncio.all_tasks() - before:
            task.cancel()
        await asyncio.sleep(0)
    await rt.until(lambda: asyncio.all_tasks() == before)


def program(runtime, body):
    """A script that opens a peer on a stubborn child, prints its pid, and runs `body`."""
    source = f"""
from sansio.runtimes import {"blocking" if runtime == "blocking" else "aio"} as api
async def main():
    peer = api.Peer(await api.spawn({STUBBORN!r}, stderr="inherit", close_timeout=BUDGET))
    print(await peer.call("pid"), flush=True)
    {body}
"""
    if runtime == "blocking":
        return source.replace("async ", "").replace("await ", "") + "main()"
    return source + f"import anyio; anyio.run(main, backend={runtime!r})"


@posix
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_peer_left_open_is_closed_at_the_end(runtime):
    source = program(runtime, "for n in range(50): await peer.notify('n')").replace("BUDGET", "2")
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert gone(int(done.stdout))
    assert (done.returncode, done.stderr) == (0, "read 50\n")


@posix
def test_ctrl_c_while_closing_leaves_no_child():
    source = program("blocking", "peer.close()").replace("BUDGET", "60")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", source], **pipes) as owner:
        pid = int(owner.stdout.readline())
        assert owner.stderr.readline() == b"read 0\n"
        owner.send_signal(signal.SIGINT)
        owner.wait(20)
    assert gone(pid)


@only("blocking")
async def test_ctrl_c_in_a_write_leaves_no_half_frame_on_a_live_connection(rt, monkeypatch):
    left, right = blocking.memory_pair()
    write = left._inner._try_send

    def interrupted(data):
        monkeypatch.undo()
        write(data[:10])
        raise KeyboardInterrupt

    monkeypatch.setattr(left._inner, "_try_send", interrupted)
    with right, blocking.Peer(left) as peer:
        with pytest.raises(KeyboardInterrupt):
            peer.notify("first")
        with pytest.raises(ConnectionClosed, match="interrupted"):
            peer.notify("second")


async def test_on_problem_may_close_the_peer(rt):
    def give_up(problem):
        peer.close() if rt.blocking else rt.spawn(peer.aclose)

    left, right = rt.api.memory_pair()
    peer = rt.api.Peer(right, on_problem=give_up)
    async with rt.enter(left):
        await rt(left.send(b"oops\n"))
        await rt.until(lambda: inner(peer).closing.ending.done)


@only("blocking")
async def test_the_hosts_thread_closes_with_handlers_still_in_its_queue(rt):
    queued, seen = [], []

    class MainLoop(Executor):
        def submit(self, function, *args):
            queued.append((function, args))
            return Future()

    handlers = {"m": lambda params, context: seen.append(params)}
    left, right = blocking.memory_pair()
    with left, blocking.Peer(right, handlers=handlers, executor=MainLoop()) as peer:
        left.send(line(id=1, method="m") + line(method="m"))
        await rt.until(lambda: len(queued) == 2)
        peer.close()
        assert [reply["error"]["code"] for reply in await read(rt, left)] == [-32800]
    for function, args in queued:
        function(*args)
    assert seen == []


@only("blocking")
async def test_closing_needs_no_new_thread(rt, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    left, right = blocking.memory_pair()
    with left, blocking.Peer(right) as peer:
        future = peer.submit("never")
        monkeypatch.setattr(threading.Thread, "start", refuse)
    assert isinstance(future.exception(0), ConnectionClosed)


@only("asyncio", "trio")
async def test_a_cancelled_notify_sends_nothing(rt):
    async with raw(rt) as (peer, wire):
        with anyio.CancelScope() as scope:
            scope.cancel()
            await peer.notify("no")
        await peer.aclose()
        assert await read(rt, wire) == []

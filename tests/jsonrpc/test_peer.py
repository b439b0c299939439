"""Two peers, or a peer and raw bytes, on every runtime."""

import contextlib
import json
import logging
import math
import sys

import anyio
import attrs
import pytest

from sansio import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from sansio.jsonrpc import (
    ErrorCode,
    Framing,
    HandlerFailed,
    Model,
    Notification,
    Request,
    RPCError,
    ValidationError,
)
from sansio.ndjson import NDJSONDecoder
from tests.harness import only


@attrs.frozen
class Sum(Model):
    total: int


@attrs.frozen
class Add(Request[Sum]):
    METHOD = "add"
    terms: tuple[int, ...]


@attrs.frozen
class Note(Notification):
    METHOD = "note"
    text: str


async def echo(params, context):
    return params


async def hang(params, context):
    await context.sleep(math.inf)  # On the blocking runtime, the call itself ends by raising.


def inner(peer):
    return getattr(peer, "_inner", peer)._driver


def adapted(rt, handlers):
    return {key: rt.handler(handler) for key, handler in (handlers or {}).items()}


@contextlib.asynccontextmanager
async def pair(rt, served=None, own=None, **options):
    left, right = rt.api.memory_pair()
    async with (
        rt.enter(rt.api.Peer(right, handlers=adapted(rt, served), **options)) as server,
        rt.enter(rt.api.Peer(left, handlers=adapted(rt, own), **options)) as client,
    ):
        yield client, server


@contextlib.asynccontextmanager
async def raw(rt, handlers=None, **options):
    """A peer, and the other end of its transport."""
    left, right = rt.api.memory_pair()
    peer = rt.api.Peer(right, handlers=adapted(rt, handlers), **options)
    async with rt.enter(peer), rt.enter(left):
        yield peer, left


def line(**members):
    return json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n"


async def read(rt, transport, count=math.inf):
    decoder, messages = NDJSONDecoder(), []
    while len(messages) < count and (data := await rt(transport.receive())):
        messages += map(json.loads, decoder.receive_data(data))
    return messages


@pytest.mark.parametrize("framing", ["ndjson", "content-length"])
async def test_plain_typed_and_batched_calls(rt, framing):
    notes = []

    async def add(request, context):
        return Sum(sum(request.terms))

    async def note(params, context):
        notes.append(params)

    async with pair(rt, {"echo": echo, Add: add, Note: note}, framing=framing) as (client, _):
        assert await rt(client.call("echo", {"k": [2**70]})) == {"k": [2**70]}
        assert await rt(client.call(Add((1, 2)))) == Sum(3)
        results = await rt(client.call_batch([Add((4,)), Note("n"), ("gone", None), ("echo", [])]))
        assert (results[0], results[1].code, results[2]) == (Sum(4), -32601, [])
        assert await rt(client.call_batch([Note("m")])) == []
        with pytest.raises(RPCError, match=r"\$\.terms\[1\]: expected an integer") as caught:
            await rt(client.call("add", {"terms": [1, "2"]}))
        assert (caught.value.code, caught.value.data) == (-32602, {"path": "$.terms[1]"})
        assert notes == [Note("n"), Note("m")]


async def test_a_malformed_result_fails_only_its_call(rt):
    async with pair(rt, {"add": echo, "echo": echo}) as (client, _):
        with pytest.raises(ValidationError, match=r"\$\.total: it is missing, in the result"):
            await rt(client.call(Add((1,))))
        assert await rt(client.call("echo", [1])) == [1]


async def test_a_framing_of_the_users_own(rt):
    class NulDecoder:
        tail = b""

        def receive_data(self, data):
            *frames, self.tail = (self.tail + data).split(b"\0")
            return frames

        def receive_eof(self):
            return []

    framing = Framing(NulDecoder, lambda frame: frame + b"\0")
    async with pair(rt, {"echo": echo}, framing=framing) as (client, _):
        assert await rt(client.call("echo", ["x"])) == ["x"]


@pytest.mark.parametrize("outcome", [ZeroDivisionError("secret"), math.nan, {1}, b"secret"])
async def test_a_failed_handler_is_logged_and_shows_the_peer_nothing(rt, caplog, outcome):
    async def bad(params, context):
        if isinstance(outcome, Exception):
            raise outcome
        return [outcome]

    async with pair(rt, {"bad": bad, "echo": echo}) as (client, _):
        with pytest.raises(RPCError) as caught:
            await rt(client.call("bad"))
        assert caught.value.to_json() == {"code": -32603, "message": "internal error"}
        with pytest.raises(LocalProtocolError, match="params of 'echo'"):
            await rt(client.call("echo", [math.nan]))
        assert await rt(client.call("echo", [])) == []
    (record,) = caplog.records
    assert (record.levelno, record.name) == (logging.ERROR, "sansio.jsonrpc")
    assert record.exc_info


async def test_on_problem_replaces_the_log_and_a_fallback_takes_the_rest(rt, caplog):
    async def fallback(params, context):
        raise KeyError(context.method, context.is_request, context.id)

    problems = []
    async with pair(rt, fallback=rt.handler(fallback), on_problem=problems.append) as (client, _):
        await rt(client.notify("a"))
        with pytest.raises(RPCError):
            await rt(client.call("b"))
    assert [type(problem) for problem in problems] == [HandlerFailed] * 2
    assert [problem.error.args for problem in problems] == [("a", False, None), ("b", True, 1)]
    assert not caplog.records


async def test_a_response_follows_the_notifications_before_it(rt):
    seen = []

    async def stream(params, context):
        for n in range(300):
            await rt(context.peer.notify("item", [n]))

    async def item(params, context):
        await rt.sleep(0.002 if params[0] % 100 == 99 else 0)
        seen.append(params[0])

    async with pair(rt, {"stream": stream}, {"item": item}) as (client, _):
        await rt(client.call("stream"))
        assert seen == list(range(300))


async def test_a_request_has_started_before_the_notification_after_it(rt):
    order = []

    async def record(params, context):
        order.append(params[0])
        await rt.sleep(0)

    async with raw(rt, {"m": record}) as (_, wire):
        lines = [line(method="m", params=[n], **({"id": n} if n % 3 else {})) for n in range(90)]
        await rt(wire.send(b"".join(lines)))
        await read(rt, wire, 60)
    assert order == list(range(90))


async def test_handlers_call_back(rt):
    answers = []

    async def ask(params, context):
        return await rt(context.peer.call("echo", params))

    async def note(params, context):
        answers.append(await ask(params, context))

    async with pair(rt, {"ask": ask, "note": note}, {"echo": echo}) as (client, _):
        for n in range(20):
            await rt(client.notify("note", [n]))
        assert await rt(client.call("ask", [7])) == [7]
        await rt.until(lambda: len(answers) == 20)
        assert sorted(answers) == [[n] for n in range(20)]


async def test_responses_and_cancels_pass_at_the_request_limit(rt):
    async def ask(params, context):
        return await rt(context.peer.call("question"))

    options = {"max_requests": 2, "cancellation": "lsp"}
    async with raw(rt, {"ask": ask, "hang": hang, "echo": echo}, **options) as (_, wire):
        await rt(wire.send(line(id="a", method="ask") + line(id="h", method="hang")))
        (question,) = await read(rt, wire, 1)
        await rt(wire.send(line(id="gone", method="hang") + line(id="over", method="echo")))
        await rt(wire.send(line(method="$/cancelRequest", params={"id": "gone"})))
        (cancelled,) = await read(rt, wire, 1)
        assert (cancelled["id"], cancelled["error"]["code"]) == (
            "gone",
            ErrorCode.REQUEST_CANCELLED,
        )
        await rt(wire.send(line(id=question["id"], result=42)))
        replies = await read(rt, wire, 2)
        assert [(reply["id"], reply["result"]) for reply in replies] == [("a", 42), ("over", None)]
        await rt(wire.send(line(method="$/cancelRequest", params={"id": "h"}) * 2))
        await rt(wire.send_eof())
        assert [(m["id"], m["error"]["code"]) for m in await read(rt, wire)] == [("h", -32800)]


async def test_a_flood_of_quick_requests_is_all_answered(rt):
    async with raw(rt, {"echo": echo}) as (_, wire):
        replies = rt.spawn(read, rt, wire)
        await rt(wire.send(b"".join(line(id=n, method="echo", params=[n]) for n in range(5000))))
        await rt(wire.send_eof())
        assert sorted(reply["result"][0] for reply in await replies) == list(range(5000))


@pytest.mark.parametrize("spelling", ["lsp", "acp", "mcp"])
async def test_a_timeout_stops_the_peers_handler(rt, spelling, caplog):
    started, stopped = [], rt.event()

    async def slow(params, context):
        try:
            started.append(context)
            await hang(params, context)
        finally:
            stopped.set()

    async with pair(rt, {"slow": slow, "echo": echo}, cancellation=spelling) as (client, _):
        while not started:  # On a busy machine, the cancel can come before the handler starts.
            with pytest.raises(TimeoutError, match=r"'slow' within 0\.05 s"):
                await rt(client.call("slow", timeout=0.05))
            assert await rt(client.call("echo", [1])) == [1]
        await stopped.wait()
        assert started[0].cancelled
        assert not inner(client)._callbacks
    assert not caplog.records


@only("asyncio", "trio")
async def test_cancelling_a_call_leaves_whole_frames(rt):
    async with raw(rt, cancellation="acp") as (peer, wire):
        with anyio.move_on_after(0.01):
            await peer.call("big", ["x" * 900_000])
        big, cancel = await read(rt, wire, 2)
        assert len(big["params"][0]) == 900_000
        assert cancel["params"] == {"requestId": big["id"]}


async def test_large_calls_both_ways_at_once_neither_mix_nor_block(rt):
    async def work(peer, n):
        params = [str(n) * 1_000_000]
        assert await rt(peer.call("echo", params)) == params

    async with pair(rt, {"echo": echo}, {"echo": echo}, framing="content-length") as peers:
        for task in [rt.spawn(work, peer, n) for peer in peers for n in range(14)]:
            await task


async def test_a_timeout_covers_the_send_and_unsent_bytes_are_reported(rt, caplog):
    left, right = rt.api.memory_pair()
    async with rt.enter(left), rt.enter(rt.api.Peer(right, close_timeout=0.2)) as peer:
        for _ in range(2):  # The first is in the buffer, and the second waits for room.
            with pytest.raises(TimeoutError):
                await rt(peer.call("big", ["x" * 3_000_000], timeout=0.05))
        assert inner(peer).connection._unsent == 0
    assert "bytes that the peer has not taken" in caplog.text


async def test_a_slow_handler_pauses_the_sender_and_loses_nothing(rt):
    go, sent, seen = rt.event(), [], []

    async def item(params, context):
        await go.wait()
        seen.append(params[0])

    async def produce(peer):
        for n in range(400):
            await rt(peer.notify("item", [n, "x" * 10_000]))
            sent.append(n)

    limits = {"max_queued_bytes": 50_000, "max_unsent_bytes": 50_000}
    async with pair(rt, {"item": item, "echo": echo}, **limits) as (client, server):
        producer = rt.spawn(produce, client)
        await rt.until(lambda: not inner(server).wants_input() and not inner(client).has_room())
        await rt.sleep(0.05)
        assert len(sent) < 100
        go.set()
        await producer
        await rt(client.call("echo"))
        assert seen == list(range(400))


async def test_a_client_that_never_reads_is_no_longer_read(rt):
    async with raw(rt, {"echo": echo}, max_queued_bytes=10_000) as (peer, wire):
        request = line(id=1, method="echo", params=["x" * 10_000])
        sender = rt.spawn(wire.send, request * 1000)
        await rt.until(lambda: inner(peer).outbox.unsent > 80_000)
        await rt.sleep(0.05)
        assert inner(peer).outbox.unsent < 500_000
        assert len(await read(rt, wire, 1000)) == 1000
        await sender


async def test_bad_json_is_answered_and_a_framing_fault_ends_the_connection(rt):
    async with raw(rt, {"echo": echo}, max_size=100) as (peer, wire):
        call = rt.spawn(peer.call, "pending")
        await read(rt, wire, 1)
        await rt(wire.send(b"{oops\n" + line(id=1, method="echo") + b"x" * 101))
        error, result = await read(rt, wire)
        assert (error["error"]["code"], result["result"]) == (-32700, None)
        with pytest.raises(ConnectionClosed, match="limit of 100 bytes"):
            await call
        with pytest.raises(RemoteProtocolError, match="max_size"):
            await rt(peer.wait_closed())


async def test_handlers_get_a_grace_period_after_the_end_of_input(rt, caplog):
    async def late(params, context):
        await rt.until(lambda: context.peer.closed)
        await rt(context.peer.notify("still/here"))
        return "done"

    async with raw(rt, {"late": late, "hang": hang}, grace_period=1) as (peer, wire):
        await rt(wire.send(line(id=1, method="late") + line(id=2, method="hang").rstrip()))
        await rt(wire.send_eof())
        note, done, cancelled = await read(rt, wire)
        await rt(peer.wait_closed())
    assert (note["method"], done["result"]) == ("still/here", "done")
    assert cancelled["error"]["code"] == -32800
    assert "cancelling the handlers of 'hang'" in caplog.text


async def test_closing_fails_calls_and_is_safe_from_anywhere(rt):
    async with raw(rt) as (peer, wire):
        call = rt.spawn(peer.call, "never")
        await read(rt, wire, 1)
        for task in [rt.spawn(rt.close, peer) for _ in range(3)]:
            await task
        with pytest.raises(ConnectionClosed, match="closed by this side"):
            await call
        with pytest.raises(ConnectionClosed):
            await rt(peer.notify("later"))


@only("asyncio", "trio")
async def test_a_block_is_left_in_another_task_or_under_cancellation(rt):
    left, right = rt.api.memory_pair()
    stack = contextlib.AsyncExitStack()
    await rt.spawn(stack.enter_async_context, rt.api.Peer(left))
    await stack.aclose()
    assert await right.receive() == b""
    left, right = rt.api.memory_pair()
    with anyio.CancelScope() as scope:
        async with rt.api.Peer(left) as peer:
            await peer.notify("first")
            await peer.notify("last")
            scope.cancel()
    assert [message["method"] for message in await read(rt, right)] == ["first", "last"]


async def test_a_handler_closes_its_own_peer_and_still_answers(rt):
    async def stop(params, context):
        await rt.close(context.peer)
        return "bye"

    async with pair(rt, {"stop": stop}) as (client, server):
        assert await rt(client.call("stop")) == "bye"
        await rt(server.wait_closed())


async def test_sys_exit_in_a_handler_reaches_the_owner(rt):
    async def leave(params, context):
        sys.exit(3)

    async with pair(rt, {"exit": leave}) as (client, server):
        await rt(client.notify("exit"))
        with pytest.raises(SystemExit, match="3"):
            await rt(server.wait_closed())


async def test_a_handler_that_will_not_stop_is_reported(rt):
    started, release, ended = rt.event(), rt.event(), rt.event()

    async def stubborn(params, context):
        with contextlib.nullcontext() if rt.blocking else anyio.CancelScope(shield=True):
            started.set()
            await release.wait()
        ended.set()

    with pytest.raises(TimeoutError, match=r"'stubborn' did not stop within 0\.1 s"):
        async with raw(rt, {"stubborn": stubborn}, close_timeout=0.1) as (_, wire):
            await rt(wire.send(line(method="stubborn")))
            await started.wait()
    release.set()
    await ended.wait()


async def test_a_peer_that_stops_reading_for_good_fails_the_calls(rt):
    class Deaf:
        def __init__(self):
            self.closed = rt.event()

        @rt.handler
        async def receive(self, max_bytes=0):
            await self.closed.wait()
            return b""

        @rt.handler
        async def send(self, data):
            raise BrokenPipeError("nobody listens")

        @rt.handler
        async def close(self):
            self.closed.set()

        aclose = close

    async with rt.enter(rt.api.Peer(Deaf())) as peer:
        with pytest.raises(ConnectionClosed, match="nobody listens"):
            await rt(peer.call("hello"))


@pytest.mark.parametrize(
    "kind", ["tcp", pytest.param("unix", marks=pytest.mark.posix("Unix sockets"))]
)
async def test_a_server_outlives_its_clients(rt, kind, tmp_path_factory, caplog):
    path = str(tmp_path_factory.mktemp("s") / "s")
    listener = await rt(rt.api.listen_tcp() if kind == "tcp" else rt.api.listen_unix(path))
    handlers = adapted(rt, {"echo": echo, "hang": hang})

    async def connect():
        if kind == "tcp":
            return await rt(rt.api.connect_tcp(*server.address))
        return await rt(rt.api.connect_unix(path))

    options = {"handlers": handlers, "framing": "content-length", "max_connections": 1}
    async with rt.enter(rt.api.Server(listener, **options)) as server:
        async with rt.enter(rt.api.Peer(await connect())) as wrong:
            with pytest.raises(ConnectionClosed):
                await rt(wrong.call("echo"))
        async with rt.enter(rt.api.Peer(await connect(), framing="content-length")) as client:
            call = rt.spawn(client.call, "hang")
            assert await rt(client.call("echo", [1])) == [1]
            assert len(server.peers) == 1
            await rt.close(server)
            with pytest.raises((RPCError, ConnectionClosed)):
                await call
    assert "looks like NDJSON" in caplog.text

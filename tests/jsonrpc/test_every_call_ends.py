"""Whatever comes back, or fails to, a call ends, and nothing is lost in silence."""

import gc
import json
import os
import socket
import threading

import pytest

from sansio import ConnectionClosed, LocalProtocolError, RemoteProtocolError, ndjson
from sansio.jsonrpc import CallFailed, Connection, Dispatcher, Framing, InvalidMessage, RPCError
from sansio.runtimes import blocking
from sansio.runtimes.common.jsonrpc import _closing, _server
from tests.harness import PATIENCE, only
from tests.jsonrpc.test_peer import adapted, echo, hang, inner, line, pair, raw, read

NULL_ERROR = line(id=None, error={"code": -32600, "message": "no"})


@pytest.fixture
def brief_grace(monkeypatch):
    monkeypatch.setattr(_closing, "_GRACE_SECONDS", 0.2)


def failed(events):
    return [event.id for event in events if type(event) is CallFailed]


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        b'{"jsonrpc":"2.0","id":2,"result":%b}' % (b"[" * 900 + b"]" * 900),
        b'{"result": {"id": 1, "a": "\\"}", "b": NaN}, "id" : 2 }',
        b'{"id":2,"result":"\xff"}',
        b'{"id":2,"result":1e999}',
        b'{"id":2,"error":{"message":"cut sho',
        b'{"id":2,"result":"%b"}' % (b"x" * 5000),
    ],
    ids=["deep", "nan", "not UTF-8", "overflow", "cut", "large"],
)
def test_an_unreadable_response_fails_its_own_call(body, lenient):
    connection = Connection(None, lenient=lenient, max_size=4000)
    for _ in range(3):
        connection.send_request("m")
    connection.messages_to_send()
    (event,) = connection.receive_message(body)
    assert (event.id, type(event.error)) == (2, RemoteProtocolError)
    assert connection.messages_to_send() == []


def test_an_unreadable_batch_of_responses_fails_each_call():
    connection = Connection(None)
    for _ in range(3):
        connection.send_request("m")
    events = connection.receive_message(b'[{"id":1,"result":[[NaN]]},{"result":{},"id":3}]')
    assert failed(events) == [1, 3]


def test_a_reply_of_300_levels_is_read():
    connection = Connection(None)
    connection.send_request("selectionRange")
    (event,) = connection.receive_message(
        '{"id":1,"result":%s}' % ('{"parent":' * 300 + "null" + "}" * 300)
    )
    assert "parent" in event.result


def test_an_error_with_a_null_id_ends_a_call_once_nothing_else_can_have_caused_it():
    connection = Connection()
    connection.send_request("only")
    assert failed(connection.receive_data(NULL_ERROR)) == [1]
    connection.send_request("refused"), connection.send_request("taken")
    assert failed(connection.receive_data(NULL_ERROR)) == []
    connection.send_request("later")
    assert failed(connection.receive_data(line(id=3, result=0))) == [2]
    with connection.batch():
        connection.send_request("a"), connection.send_request("b")
    assert failed(connection.receive_data(line(id=4, result=0) + NULL_ERROR)) == [5, 6]


def test_an_error_with_a_null_id_may_be_about_a_notification():
    connection = Connection()
    connection.send_notification("note")
    connection.send_request("slow")
    assert failed(connection.receive_data(NULL_ERROR + line(id=1, result=0))) == []
    connection.send_request("next")  # The notification is known to have been read.
    assert failed(connection.receive_data(NULL_ERROR)) == [2]


def test_the_next_deadline_follows_calls_as_they_end():
    connection = Connection()
    for deadline in range(1000, 0, -1):
        connection.cancel(connection.send_request("m", deadline=deadline))
    late, early = (connection.send_request("m", deadline=when) for when in (7, 5))
    assert len(connection._deadlines._heap) < 100
    assert connection.next_deadline() == 5
    connection.receive_data(line(id=early, result=0))
    assert (connection.next_deadline(), connection.handle_timeout(6)) == (7, [])
    assert (failed(connection.handle_timeout(7)), connection.next_deadline()) == ([late], None)


def test_max_size_holds_under_a_users_framing():
    connection = Connection(Framing(ndjson.NDJSONDecoder, ndjson.encode), max_size=1000)
    (event,) = connection.receive_data(line(id=7, method="m", params=["x" * 1000]))
    assert type(event) is InvalidMessage and "max_size" in event.reason
    assert json.loads(connection.data_to_send())["id"] == 7


def test_run_jobs_gives_an_outcome_before_it_runs_the_jobs_after_it():
    seen, connection = [], Connection()
    dispatcher = Dispatcher(connection, {"note": seen.append})
    note = line(method="note", params=[])
    dispatcher.receive_data(note + line(id=connection.send_request("m"), result="result") + note)
    for outcome in dispatcher.run_jobs():
        seen.append(outcome.result)
    assert seen == [[], "result", []]


async def test_what_is_too_large_to_send_fails_only_its_own_call(rt):
    async def repeat(params, context):
        return "x" * params[0]

    async with pair(rt, {"repeat": repeat}, max_size=10_000, on_problem=bool) as (client, _):
        with pytest.raises(RPCError, match="max_size"):
            await rt(client.call("repeat", [10_000]))
        with pytest.raises(LocalProtocolError, match="max_size"):
            await rt(client.call("repeat", [1, "x" * 10_000]))
        results = await rt(client.call_batch([("repeat", [4000])] * 3))
        assert sorted(type(result).__name__ for result in results) == ["RPCError", "str", "str"]
        assert await rt(client.call("repeat", [2])) == "xx"


async def test_a_dead_peer_behind_a_stuck_handler_ends_the_calls(rt, brief_grace):
    async with raw(rt, {"hang": hang}, max_queued_bytes=1000) as (peer, wire):
        call = rt.spawn(peer.call, "never")
        await read(rt, wire, 1)
        await rt(wire.send(line(method="hang", params=["x" * 1000]) * 100))
        await rt.close(wire)
        with pytest.raises(ConnectionClosed):
            await call


@pytest.mark.parametrize("kind", ["memory", "tcp"])
@pytest.mark.parametrize("listening", [True, False])
async def test_a_request_is_answered_however_late_if_anyone_listens(
    rt, brief_grace, kind, listening
):
    async def slow(params, context):
        await rt(context.sleep(1.5 if listening else PATIENCE * 2))
        return "late"

    if kind == "tcp":
        async with rt.enter(rt.api.listen_tcp()) as listener:
            wire, ours = (
                await rt(rt.api.connect_tcp(*listener.address)),
                await rt(listener.accept()),
            )
    else:
        wire, ours = rt.api.memory_pair()
    async with rt.enter(rt.api.Peer(ours, handlers=adapted(rt, {"slow": slow}))) as peer:
        async with rt.enter(wire):
            await rt(wire.send(line(id=1, method="slow")))
            await rt(wire.send_eof())
            if listening:
                assert [reply["result"] for reply in await read(rt, wire)] == ["late"]
        await rt.spawn(peer.wait_closed)


async def test_notifications_arrive_though_the_receiver_is_behind_and_still_sends(rt, caplog):
    handled, go = [], rt.event()

    async def record(params, context):
        await go.wait()
        handled.append(params[0])
        if not context.peer.closed:
            await rt(context.peer.notify("progress"))

    listener = await rt(rt.api.listen_tcp())
    options = {"handlers": adapted(rt, {"record": record}), "on_problem": bool}
    async with rt.enter(rt.api.Server(listener, **options)):
        transport = await rt(rt.api.connect_tcp(*listener.address))
        # Off Linux, the close lasts until the receiver has handled them all.
        async with rt.enter(rt.api.Peer(transport, close_timeout=6 * PATIENCE)) as peer:
            for n in range(2000):
                await rt(peer.notify("record", [n, "x" * 1000]))
            go.set()
        await rt.until(lambda: len(handled) == 2000)
    assert not caplog.records


async def test_a_cancel_is_raised_once_and_last_words_go_out(rt):
    async def chatter(params, context):
        try:
            raise OSError("an error of the handler's own")
        except OSError:
            try:
                while True:
                    await rt(context.peer.notify("word"))
            finally:
                await rt(context.peer.notify("good"))
                await rt(context.peer.notify("bye"))

    async with raw(rt, {"chatter": chatter}, cancellation="lsp") as (_, wire):
        await rt(wire.send(line(id=1, method="chatter")))
        frames = rt.iterate(rt.api.read_frames(wire, ndjson.NDJSONDecoder()))
        await anext(frames)
        await rt(wire.send(line(method="$/cancelRequest", params={"id": 1})))
        await rt(wire.send_eof())
        *_, good, bye, reply = [json.loads(frame) async for frame in frames]
    assert (good["method"], bye["method"], reply["error"]["code"]) == ("good", "bye", -32800)


async def test_a_cancel_ends_a_handlers_own_call(rt):
    async def ask(params, context):
        await rt(context.peer.call("question"))

    async with raw(rt, {"ask": ask}, cancellation="lsp") as (_, wire):
        await rt(wire.send(line(id="a", method="ask")))
        (question,) = await read(rt, wire, 1)
        await rt(wire.send(line(method="$/cancelRequest", params={"id": "a"})))
        withdrawn, reply = await read(rt, wire, 2)
    assert (withdrawn["params"]["id"], reply["error"]["code"]) == (question["id"], -32800)


@pytest.mark.parametrize("greeting", [b"", b'{"jsonrpc', line(id=1, method="echo")])
async def test_idle_sockets_do_not_lock_others_out(rt, monkeypatch, greeting):
    monkeypatch.setattr(_server, "_MUTE_SECONDS", 0.1)
    monkeypatch.setattr(_server, "_IDLE_SECONDS", 0.3)
    listener, handlers = await rt(rt.api.listen_tcp()), adapted(rt, {"echo": echo, "hang": hang})

    async def connect():
        return rt.enter(rt.api.Peer(await rt(rt.api.connect_tcp(*listener.address))))

    server = rt.api.Server(listener, handlers=handlers, max_connections=2)
    async with rt.enter(server), await connect() as busy:
        await rt(busy.notify("hang"))
        await rt.until(lambda: server.peers and inner(server.peers[0]).crew.active)
        with socket.create_connection(listener.address) as idle:
            idle.sendall(greeting)
            await rt.until(lambda: len(server.peers) == 2)
            async with await connect() as newcomer:
                assert await rt(newcomer.call("echo", [1], timeout=PATIENCE)) == [1]
        assert not busy.closed


@only("blocking")
async def test_a_dropped_peer_is_closed_once_its_futures_have_ended(rt):
    ours, wire = blocking.memory_pair()
    future = blocking.Peer(ours).submit("question")
    del ours
    gc.collect()
    with wire:
        (question,) = await read(rt, wire, 1)
        wire.send(line(id=question["id"], result=42))
        assert future.result(PATIENCE) == 42
        assert wire.receive(timeout=PATIENCE) == b""


@only("blocking")
@pytest.mark.posix("fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
async def test_a_forked_process_cannot_use_its_parents_peer(rt):
    with (
        blocking.Server(blocking.listen_tcp(), handlers=adapted(rt, {"echo": echo})) as server,
        blocking.Peer(blocking.connect_tcp(*server.address)) as peer,
    ):
        if (pid := os.fork()) == 0:
            try:
                peer.call("echo", ["child"], timeout=PATIENCE)
            except ConnectionClosed:
                peer.close()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(pid, 0)[1] == 0
        assert peer.call("echo", ["parent"]) == ["parent"]


@only("blocking")
async def test_threads_that_share_a_busy_peer_each_get_their_own_reply(rt):
    """By now callers and handlers' threads are reading for themselves."""

    def work(peer, name):
        for n in range(300):
            assert peer.call("echo", [name, n], timeout=PATIENCE) == [name, n]

    with (
        blocking.Server(blocking.listen_tcp(), handlers={"echo": lambda p, _: p}) as server,
        blocking.Peer(blocking.connect_tcp(*server.address)) as peer,
    ):
        work(peer, threading.current_thread().name)
        for task in [rt.spawn(work, peer, name) for name in "abcd"]:
            await task

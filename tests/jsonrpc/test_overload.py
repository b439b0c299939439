"""A limit slows the sender before it fails any work, and two peers never wait for each other."""

import asyncio
import json

import pytest

from sansio.jsonrpc import (
    CallFailed,
    CallSucceeded,
    Connection,
    Dispatcher,
    ErrorCode,
    RPCError,
)
from tests.harness import PATIENCE, only
from tests.jsonrpc.test_peer import echo, hang, inner, line, pair, raw, read


def replies(dispatcher):
    return [json.loads(reply) for reply in dispatcher.connection.messages_to_send()]


def start_all(dispatcher):
    """Start every job that may start, and return the jobs and the other actions."""
    actions = []
    while action := dispatcher.next_action():
        actions.append(action)
        if getattr(action, "request", None):
            dispatcher.release(action)
    return actions


def stall(dispatcher, seconds):
    actions = []
    for _ in range(seconds + 1):
        dispatcher.handle_stall()
        actions += start_all(dispatcher)
    return actions


def crowded(**options):
    """A dispatcher with one place, and the job that has it."""
    dispatcher = Dispatcher(Connection(), fallback=print, max_requests=1, **options)
    dispatcher.receive_data(line(id="first", method="first"))
    return dispatcher, *start_all(dispatcher)


def test_messages_keep_their_order_behind_a_waiting_request():
    dispatcher, first = crowded(urgent=["stop"])
    ahead, behind = (dispatcher.connection.send_request("mine") for _ in range(2))
    dispatcher.receive_data(
        line(id="second", method="second")
        + line(id=ahead, result=0)
        + line(method="note")
        + line(id=behind, result=0)
        + line(method="stop")
    )
    outcome, stop = start_all(dispatcher)
    assert (outcome, stop.method) == (CallSucceeded(ahead, 0), "stop")
    dispatcher.finish(stop)
    dispatcher.finish(first)
    second, note = start_all(dispatcher)
    assert (second.method, note.method) == ("second", "note")
    dispatcher.finish(note)
    assert start_all(dispatcher) == [CallSucceeded(behind, 0)]


def test_a_notification_passes_in_the_end_since_a_handler_may_wait_for_it():
    dispatcher, _ = crowded()
    dispatcher.receive_data(line(id="second", method="second") + line(method="go"))
    assert start_all(dispatcher) + stall(dispatcher, 4) == []
    assert [job.method for job in stall(dispatcher, 0)] == ["go"]
    assert replies(dispatcher) == []


def test_only_a_request_that_the_peer_may_need_is_refused_in_a_deadlock():
    dispatcher, first = crowded()
    dispatcher.receive_data(line(id="earlier", method="m"))
    start_all(dispatcher)
    dispatcher.waits_for(first, dispatcher.connection.send_request("question"))
    replies(dispatcher)
    dispatcher.receive_data(line(id="later", method="m"))
    assert start_all(dispatcher) + stall(dispatcher, 1) == replies(dispatcher) == []
    stall(dispatcher, 9)
    (refusal,) = replies(dispatcher)
    assert (refusal["id"], refusal["error"]["code"]) == ("later", ErrorCode.TOO_MANY_REQUESTS)


def test_a_backlog_pauses_reading_and_sheds_only_when_it_is_full_and_stuck():
    dispatcher, _ = crowded(max_queued_bytes=10_000)
    taken, refused_at = [], None
    for second in range(30):
        while dispatcher.wants_input:
            dispatcher.receive_data(line(id=len(taken), method="m", params=["x" * 1000]))
            taken.append(second)
            start_all(dispatcher)
        stall(dispatcher, 0)
        assert dispatcher._backlog.size < 65 * 10_000
        if (refusals := replies(dispatcher)) and refused_at is None:
            refused_at = second
            assert refusals[0]["id"] == len(taken) - 1
    assert taken.count(0) < 10
    assert refused_at >= 5


def test_a_handlers_call_fails_if_its_answer_is_behind_too_many_notifications():
    dispatcher = Dispatcher(Connection(), fallback=print, max_requests=1, max_queued_bytes=100)
    dispatcher.receive_data(line(method="note") * 100)
    dispatcher.waits_for(dispatcher.next_action(), dispatcher.connection.send_request("question"))
    assert (start_all(dispatcher), dispatcher.wants_input) == ([], False)
    (failed,) = stall(dispatcher, 5)
    assert type(failed) is CallFailed and "max_queued_bytes" in str(failed.error)


async def test_a_batch_past_the_limit_gets_all_its_results(rt):
    running, most = set(), 0

    async def ask(params, context):
        nonlocal most
        running.add(params[0])
        most = max(most, len(running))
        result = await rt(context.peer.call("echo", params))
        running.remove(params[0])
        return result

    async with pair(rt, {"ask": ask}, {"echo": echo}, max_requests=8) as (client, _):
        results = await rt(client.call_batch([("ask", [n]) for n in range(500)], timeout=PATIENCE))
    assert results == [[n] for n in range(500)]
    assert most <= 8


@only("asyncio")
async def test_gathered_calls_past_every_limit_get_their_results_in_order(rt):
    order = []

    async def store(params, context):
        order.append(params[0])
        await rt.sleep(0)
        return params[0]

    async with pair(rt, {"store": store}, max_requests=16) as (client, _):
        calls = [client.call("store", [n, "x" * 2000]) for n in range(3000)]
        assert await asyncio.gather(*calls) == order == list(range(3000))


async def test_a_burst_of_notifications_that_call_back_is_handled_in_full(rt):
    handled = []

    async def changed(params, context):
        handled.extend(await rt(context.peer.call("echo", params)))

    async with pair(rt, {"changed": changed}, {"echo": echo}, max_requests=4) as (client, _):
        for n in range(500):
            await rt(client.notify("changed", [n]))
        await rt.until(lambda: len(handled) == 500)
    assert sorted(handled) == list(range(500))


async def test_handlers_that_call_each_other_past_the_limit_are_refused(rt):
    async def down(params, context):
        return params[0] and await rt(context.peer.call("down", [params[0] - 1]))

    async with pair(rt, {"down": down}, {"down": down}, max_requests=2) as (client, _):
        assert await rt(client.call("down", [3])) == 0
        with pytest.raises(RPCError, match="max_requests"):
            await rt(client.call("down", [9], timeout=PATIENCE))


async def test_a_cancel_is_found_behind_a_backlog_that_has_paused_reading(rt):
    options = {"max_requests": 1, "max_queued_bytes": 100_000, "cancellation": "lsp"}
    async with raw(rt, {"hang": hang, "echo": echo}, **options) as (_, wire):
        flood = line(id=1, method="echo", params=["x" * 10_000]) * 50
        cancel = line(method="$/cancelRequest", params={"id": 0})
        sender = rt.spawn(wire.send, line(id=0, method="hang") + flood + cancel)
        assert ["result" in reply for reply in await read(rt, wire, 51)] == [False] + [True] * 50
        await sender


async def test_no_handler_runs_for_a_client_that_leaves_its_replies_unread(rt):
    served = []

    async def big(params, context):
        served.append(context.id)
        return "x" * 100_000

    async with raw(rt, {"big": big}, max_queued_bytes=10_000, max_requests=2) as (peer, wire):
        await rt(wire.send(b"".join(line(id=n, method="big") for n in range(40))))
        await rt.until(lambda: inner(peer).dispatcher.congested and not inner(peer).crew.active)
        assert len(served) < 10
        assert len(await read(rt, wire, 40)) == 40

"""What holds for every transport, on every runtime."""

import asyncio
import itertools
import random
from functools import partial

import anyio
import pytest

from sansio import ConnectionClosed, LocalProtocolError
from sansio.runtimes.common import transports
from tests.harness import only
from tests.runtimes.pairs import FLOOD, KINDS, inner, open_pair, read_all, read_exactly, try_send

aio_only = only("asyncio", "trio")


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


async def test_half_close_leaves_the_other_direction_open(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        await rt(right.send(b"early, "))
        await rt(left.send(bytearray(b"question")))
        await rt(left.send_eof())
        await rt(left.send_eof())
        with pytest.raises(ConnectionClosed, match="send_eof"):
            await rt(left.send(b"more"))
        assert await read_all(rt, right) == b"question"
        assert await rt(right.receive()) == b""
        await rt(right.send(b"answer"))
        await rt.close(right)
        assert await read_all(rt, left) == b"early, answer"


async def test_closing_on_unread_input_loses_no_output(rt, kind):
    data = random.Random(0).randbytes(1_000_000)
    async with open_pair(rt, kind) as (left, right):
        await rt(right.send(b"never read"))
        reading = rt.spawn(read_all, rt, right)
        await rt(left.send(data))
        await rt.close(left)
        assert await reading == data


async def test_close_from_another_task_wakes_both_directions(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        calls = rt.spawn(left.receive), rt.spawn(left.send, bytes(FLOOD))
        await rt(right.receive(1))
        await rt.spawn(rt.close, left)
        for call, error in zip(calls, (ConnectionClosed, OSError), strict=True):
            with pytest.raises(error):
                await call
        for later in left.receive, lambda: left.send(b"x"):
            with pytest.raises(ConnectionClosed, match="is closed"):
                await rt(later())
        assert try_send(left, b"x") == 0


async def test_sending_to_a_closed_peer_fails(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        await rt.close(right)
        with pytest.raises(ConnectionError):
            await rt(left.send(bytes(FLOOD)))


@pytest.mark.parametrize("kind", ["tcp", "unix"])
@pytest.mark.parametrize("ending", ["close", "abort"])
async def test_a_peer_blocked_on_a_full_window_learns_of_the_close(rt, kind, ending):
    async with open_pair(rt, kind) as (left, right):
        while sum(iter(lambda: try_send(left, bytes(100_000)), 0)):
            await rt.sleep(0.05)
        sending = rt.spawn(left.send, bytes(FLOOD))
        await rt(rt.close(right) if ending == "close" else inner(right)._abort())
        with pytest.raises(ConnectionError):
            await sending


async def test_concurrent_sends_stay_whole(rt, kind):
    size = 1_500_000
    async with open_pair(rt, kind) as (left, right):
        senders = [rt.spawn(left.send, bytes([n]) * size) for n in range(6)]
        blocks = [await read_exactly(rt, right, size) for _ in senders]
        assert sorted(blocks) == [bytes([n]) * size for n in range(6)]
        for sender in senders:
            await sender


async def test_reading_goes_on_while_a_write_is_blocked(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        sending = rt.spawn(left.send, bytes(FLOOD))
        await rt(right.receive(1))
        assert try_send(left, b"must not cut in") == 0
        await rt(right.send(b"hello"))
        assert await read_exactly(rt, left, 5) == b"hello"
        assert not sending.done
        assert await read_exactly(rt, right, FLOOD - 1) == bytes(FLOOD - 1)
        await sending


@pytest.mark.parametrize("kind", ["memory", "tcp", "unix"])
async def test_try_send_takes_what_fits(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        taken = sum(iter(lambda: try_send(left, bytes(100_000)), 0))
        await rt(left.send_eof())
        assert len(await read_all(rt, right)) == taken > 0


async def test_nothing_follows_an_interrupted_send(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        if rt.blocking:
            with pytest.raises(TimeoutError):
                left.send(bytes(FLOOD), timeout=0.02)
        else:
            sending = rt.spawn(left.send, bytes(FLOOD))
            await right.receive(1)
            sending.cancel()
            await sending
        with pytest.raises(ConnectionClosed, match="interrupted"):
            await rt(left.send(b"next"))
        assert set(await read_all(rt, right)) == {0}


async def test_a_receive_that_timed_out_can_be_repeated(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        with pytest.raises(TimeoutError):
            if rt.blocking:
                left.receive(timeout=0.02)
            with anyio.fail_after(0.02):
                await left.receive()
        await rt(right.send(b"late"))
        assert await rt(left.receive(3)) == b"lat"
        with pytest.raises(ValueError, match="max_bytes"):
            await rt(left.receive(0))


@only("asyncio")
async def test_task_cancel_at_any_step_loses_no_bytes(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        for steps in range(8):
            task = asyncio.create_task(left.receive())
            await right.send(b"ab")
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            data = await read_exactly(rt, left, 2) if task.cancelled() else task.result()
            assert data == b"ab"


@aio_only
async def test_a_busy_transport_yields_and_can_be_cancelled(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        await right.send(bytes(1000))
        for call in (lambda: left.receive(1)), (lambda: left.send(b"x")):
            with anyio.CancelScope() as scope:
                rt.spawn(scope.cancel)
                for count in itertools.count():
                    assert count < 100
                    await call()


@aio_only
async def test_close_works_in_a_cancelled_scope(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        with anyio.CancelScope() as scope:
            scope.cancel()
            await left.aclose()
        assert await right.receive() == b""


@aio_only
@pytest.mark.parametrize("kind", ["tcp", "tls"])
async def test_a_second_receiver_is_refused(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        first = rt.spawn(left.receive)
        await anyio.wait_all_tasks_blocked()
        with pytest.raises(LocalProtocolError, match="already receiving"):
            await left.receive()
        await right.send(b"x")
        assert await first == b"x"


@pytest.mark.parametrize("kind", ["tcp", "tls"])
async def test_an_idle_connection_can_be_probed_and_aborted(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        await rt(right.send(b"x"))
        await rt(left.receive())
        assert not inner(left)._readable()
        inner(right)._abort()
        await rt.until(inner(left)._readable)
        assert await rt(left.receive()) == b""


@aio_only
async def test_anyio_streams_are_adapted(rt):
    adapt = partial(transports.adapt, rt.api.EventLoop())
    async with await rt.api.listen_tcp() as listener:
        stream = adapt(await anyio.connect_tcp(*listener.address))
        async with stream, await listener.accept() as peer:
            assert adapt(peer) is peer
            await stream.send(b"out")
            await stream.send_eof()
            assert await read_all(rt, peer) == b"out"
            await peer.aclose()
            assert await stream.receive() == b""
            assert await stream._cause() is None
        with pytest.raises(ConnectionClosed):
            await stream.send(b"x")


async def test_what_is_no_transport_is_named(rt):
    with pytest.raises(TypeError, match=r"str is not .* it has no receive"):
        rt.api.read_frames("localhost:80", None)

"""What editors and GUIs need of a blocking peer: futures, and their own executor."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

from tests.harness import only
from tests.jsonrpc.test_peer import echo, hang, line, pair, raw, read


@only("blocking")
async def test_futures_can_be_cancelled_and_their_callbacks_can_call(rt):
    started, stopped, chained = rt.event(), rt.event(), []

    async def slow(params, context):
        try:
            started.set()
            await hang(params, context)
        finally:
            stopped.set()

    async with pair(rt, {"slow": slow, "echo": echo}, cancellation="lsp") as (client, _):
        future = client.submit("slow")
        await started.wait()
        assert future.cancel()
        assert wait([future], timeout=30).done == {future}
        await stopped.wait()
        client.submit("echo", [1]).add_done_callback(
            lambda done: chained.append(client.call("echo", [*done.result(), 2]))
        )
        await rt.until(lambda: chained == [[1, 2]])
        assert client.submit("gone").exception(30).code == -32601


@only("blocking")
async def test_requests_reach_the_executor_in_order_though_its_submit_is_slow(rt):
    class Slow(ThreadPoolExecutor):
        def submit(self, *args):
            time.sleep(delays.pop())  # So that a later request would overtake this one.
            return super().submit(*args)

    seen, delays = [], [n / 1000 for n in range(20)]

    async def record(params, context):
        seen.append(params[0])

    with Slow(1) as executor:
        async with raw(rt, {"m": record}, executor=executor) as (_, wire):
            wire.send(b"".join(line(id=n, method="m", params=[n]) for n in range(20)))
            await read(rt, wire, 20)
    assert seen == list(range(20))


@only("blocking")
async def test_handlers_run_in_order_on_the_hosts_executor(rt):
    seen = []

    async def record(params, context):
        seen.append((params[0], threading.current_thread().name))

    with ThreadPoolExecutor(1, thread_name_prefix="gui") as executor:
        async with raw(rt, {"m": record}, executor=executor) as (_, wire):
            lines = [
                line(method="m", params=[n], **({"id": n} if n % 2 else {})) for n in range(50)
            ]
            wire.send(b"".join(lines))
            await read(rt, wire, 25)
            assert seen == [(n, "gui_0") for n in range(50)]
            executor.shutdown()
            wire.send(line(id=1, method="m"))
            assert (await read(rt, wire, 1))[0]["error"]["code"] == -32603

"""Joins stdio to a local TCP port, until either one's input ends. Usage: RUNTIME PORT"""

import contextlib
import sys
import threading

runtime, port = sys.argv[1], int(sys.argv[2])


def relay():
    from sansio.runtimes import blocking

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.receive():
                sink.send(data)
        done.set()

    done = threading.Event()
    with blocking.stdio() as inner, blocking.connect_tcp("127.0.0.1", port) as outer:
        for ends in (inner, outer), (outer, inner):
            threading.Thread(target=copy, args=ends).start()
        done.wait()


async def relay_async():
    from sansio.runtimes import aio

    async def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := await source.receive():
                await sink.send(data)
        group.cancel_scope.cancel()

    async with (
        await aio.stdio() as inner,
        await aio.connect_tcp("127.0.0.1", port) as outer,
        anyio.create_task_group() as group,
    ):
        group.start_soon(copy, inner, outer)
        group.start_soon(copy, outer, inner)


if runtime == "blocking":
    relay()
else:
    import anyio

    anyio.run(relay_async, backend=runtime)

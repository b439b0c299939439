"""Echoes on stdio, and meanwhile misbehaves as handlers do. Usage: RUNTIME [OPTION...]"""

import os
import subprocess
import sys

runtime, *options = sys.argv[1:]
if "portable" in options:
    from sansio.runtimes._os import stdio

    stdio._writer = stdio._SharedPipe


def misbehave():
    if "tidy" in options:
        return
    print("stray print")
    os.write(1, f"stray write{os.linesep}".encode())
    code = "import sys; print('stray child', sys.stdin.read(), sep='')"
    subprocess.run([sys.executable, "-Sc", code], close_fds=False, check=True)


def serve():
    from sansio.runtimes import blocking

    with blocking.stdio() as stream:
        misbehave()
        while data := stream.receive():
            stream.send(data)


async def serve_async():
    from sansio.runtimes import aio

    async with await aio.stdio() as stream:
        misbehave()
        while data := await stream.receive():
            await stream.send(data[stream._try_send(data) :])


if "tidy" not in options:
    print("stray banner", end="")
try:
    if runtime == "blocking":
        serve()
    elif runtime == "trio":
        __import__("trio").run(serve_async)
    else:
        __import__("asyncio").run(serve_async())
except KeyboardInterrupt:
    sys.exit(130)
except ConnectionError:
    sys.exit(3)
if "restored" in options:
    print("restored")

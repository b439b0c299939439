"""Every kind of transport, joined to another that the test holds too."""

import contextlib
import functools
import socket
import ssl
import sys
import tempfile

import pytest
import trustme

from sansio.runtimes.blocking._face import show
from sansio.runtimes.blocking._face import unwrap as inner
from sansio.runtimes.common.transports import _tls

KINDS = ["memory", "tcp", "unix", "tls", "tls-memory"]
FLOOD = 16 * 1024 * 1024  # More than any of them buffers.
CAT = [
    sys.executable,
    "-Suc",
    """import sys
while data := sys.stdin.buffer.read1():
    sys.stdout.buffer.write(data)""",
]


@functools.cache
def contexts():
    """A server's context for localhost, and a client's that trusts it."""
    authority = trustme.CA()
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost", "127.0.0.1").configure_cert(server)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(client)
    return server, client


async def drive(runtime, coroutine):
    """Run a coroutine of `common`, and return its result as a user of that runtime sees it."""
    return await coroutine if runtime.suspends else show(runtime.run(coroutine))


def try_send(transport, data):
    with inner(transport)._rt.lock:
        return inner(transport)._try_send(data)


async def make_pair(rt, kind):
    if kind == "memory":
        return rt.api.memory_pair()
    if kind == "tls-memory":
        left, right = rt.api.memory_pair()
        wire = inner(left)
        handshake = _tls.start_tls(wire._rt, wire, contexts()[1], server_hostname="localhost")
        dialling = rt.spawn(drive, wire._rt, handshake)
        right = (
            show(_tls.TLSStream(inner(right), contexts()[0], None))
            if rt.blocking
            else _tls.TLSStream(right, contexts()[0], None)
        )
        await rt(right.send(b""))
        return await dialling, right
    if kind == "unix":
        if not hasattr(socket, "AF_UNIX"):
            pytest.skip("this platform has no Unix sockets")
        with tempfile.TemporaryDirectory() as folder:
            async with rt.enter(rt.api.listen_unix(f"{folder}/socket")) as listener:
                return await rt(rt.api.connect_unix(listener.address)), await rt(listener.accept())
    server, client = contexts() if kind == "tls" else (None, None)
    async with rt.enter(rt.api.listen_tcp(tls=server)) as listener:
        dialling = rt.spawn(rt.api.connect_tcp, *listener.address, tls=client)
        right = await rt(listener.accept())
        await rt(right.send(b""))
        return await dialling, right


@contextlib.asynccontextmanager
async def open_pair(rt, kind):
    left, right = await make_pair(rt, kind)
    async with rt.enter(left), rt.enter(right):
        yield left, right


def python(rt, code, *args, **options):
    """A child that runs Python code, for an `async with` block."""
    return rt.enter(rt.api.spawn([sys.executable, "-Sc", code, *args], **options))


async def read_all(rt, transport):
    chunks = []
    while chunk := await rt(transport.receive()):
        chunks.append(chunk)
    return b"".join(chunks)


async def read_exactly(rt, transport, size):
    data = bytearray()
    while len(data) < size:
        chunk = await rt(transport.receive(min(size - len(data), 65536)))
        assert chunk, f"the stream ended after {len(data)} of {size} bytes"
        data += chunk
    return bytes(data)


async def read_line(rt, transport):
    line = b""
    while not line.endswith(b"\n"):
        line += await read_exactly(rt, transport, 1)
    return line

"""The limits of the HTTP client and servers."""

import contextlib
import http.client
import itertools
import socket
import tempfile
import threading
import zlib
from pathlib import Path

from sansio import ConnectionClosed, RemoteProtocolError
from tests.http.scripted import HANG, Scripted, chunk, head, whole

from .support import FRAME, KIB, MIB, case, endless, pieces, refused

JSON = "application/json"


def chunked(chunks, kind=JSON, **headers):
    """A reply for `Scripted` that is made as it is sent."""
    return itertools.chain(
        [head(200, kind, **headers)], map(chunk, filter(None, chunks)), [chunk(b"")]
    )


def gzipped(chunks):
    packer = zlib.compressobj(1, wbits=31)
    return chunked(
        itertools.chain(map(packer.compress, chunks), (packer.flush() for _ in "1")),
        Content_Encoding="gzip",
    )


def client_of(rt, **options):
    return rt.enter(rt.module("http").Client(proxies={}, **options))


@case()
async def client_head(rt):
    most = 64 * KIB - len(whole(b"", Padding=""))
    replies = [whole(b"", Padding="x" * size) for size in (most, most + 1)]
    with Scripted(*replies, endless(b"HTTP/1.1 200 OK\r\nPadding: ")) as server:
        async with client_of(rt) as client:
            assert len((await rt(client.fetch(server.url))).headers["padding"]) == most
            for _ in range(2):
                with refused(RemoteProtocolError, "65536.*max_header_size"):
                    await rt(client.fetch(server.url))
    with Scripted(replies[1]) as server:
        async with client_of(rt, max_header_size=64 * KIB + 1) as client:
            assert len((await rt(client.fetch(server.url))).headers["padding"]) == most + 1


@case(180, on=["trio"])
async def client_body(rt):
    with Scripted(
        chunked(pieces(FRAME)),
        chunked(pieces(FRAME + 1)),
        chunked(endless()),
        [head(200, JSON, chunked=False, Content_Length=FRAME + 1), pieces(FRAME + 1)],
    ) as server:
        async with client_of(rt) as client:
            assert len((await rt(client.fetch(server.url))).body) == FRAME
            errors = []  # None of them may keep what had been read.
            for _ in range(3):
                with refused(RemoteProtocolError, "max_size") as caught:
                    await rt(client.fetch(server.url))
                errors.append(caught.value)


@case(180, on=["blocking"])
async def client_compressed_body(rt):
    with Scripted(*map(gzipped, (pieces(FRAME), pieces(FRAME + 1), endless()))) as server:
        async with client_of(rt) as client:
            assert len(client.fetch(server.url).body) == FRAME
            for _ in range(2):
                with refused(RemoteProtocolError, "max_size"):
                    client.fetch(server.url)


@case(240, on=["asyncio"])
async def client_frames(rt):
    for method, kind, start, end, most in (
        ("events", "text/event-stream", b"data: ", b"\n\n", FRAME - 6),
        ("ndjson", "application/x-ndjson", b'"', b'"\n', FRAME - 2),
    ):
        body = itertools.chain(pieces(most, start, end), pieces(most + 1, start, end))
        with Scripted(chunked(body, kind)) as server:
            async with client_of(rt) as client, getattr(client, method)(server.url) as stream:
                item = await anext(stream)
                assert len(getattr(item, "data", item)) == most
                del item
                with refused(RemoteProtocolError, "max_size"):
                    await anext(stream)
            assert len(server.requests) == 1


@case()
async def client_counts(rt):
    from sansio.http import Backoff, HTTPError

    redirect, busy = whole(status=307, Location="/"), whole(status=503)
    async with client_of(rt) as client:
        with Scripted(*[redirect] * 10, whole(b"here"), redirect) as server:
            assert (await rt(client.fetch(server.url))).body == b"here"
            with refused(RemoteProtocolError, "10 (redirects|times)"):
                await rt(client.fetch(server.url))
            assert len(server.requests) == 22

        event, pace = whole(b"data: x\n\n", kind="text/event-stream"), Backoff(initial=0, maximum=0)
        with Scripted(*[busy] * 10, event, busy) as server:
            stream = rt.iterate(client.events(server.url, reconnect=pace))
            assert (await anext(stream)).data == "x"
            with refused(HTTPError, "503"):
                await anext(stream)
            assert len(server.requests) == 21

        error = head(500, "text/plain", chunked=False)
        with Scripted(whole(b"x" * 64 * KIB, 500), [error, endless()]) as server:
            for _ in range(2):
                with refused(HTTPError, "500") as caught:
                    await rt(client.fetch(server.url))
                assert caught.value.body == b"x" * 64 * KIB

        # Of 17 connections that were in use at once, 16 are kept.
        gate = threading.Event()
        with Scripted([head(200, JSON), gate, chunk(b"x"), chunk(b"")]) as server:
            for connections in 17, 18:
                gate.clear()
                async with contextlib.AsyncExitStack() as stack:
                    streams = [client.chunks(server.url) for _ in range(17)]
                    for stream in streams:
                        await stack.enter_async_context(rt.enter(stream))
                    gate.set()
                    for stream in streams:
                        assert await rt.collect(stream) == [b"x"]
                assert server.connections == connections


@case()
async def client_timeouts(rt):
    """They are lowered, or have no default."""
    for option in "idle_timeout", "total_timeout":
        with Scripted(whole(b"in time"), HANG) as server:
            async with client_of(rt) as client:
                assert (await rt(client.fetch(server.url, **{option: 30}))).body == b"in time"
                with refused(TimeoutError, option):
                    await rt(client.fetch(server.url, **{option: 0.05}))
    with socket.create_server(("127.0.0.1", 0)) as silent:  # It never answers the handshake.
        async with client_of(rt, connect_timeout=0.05) as client:
            with refused(TimeoutError, "connect_timeout"):
                await rt(client.fetch(f"https://127.0.0.1:{silent.getsockname()[1]}"))


def exchange(address, chunks):
    """Send a request for as long as the server takes it. Return the status and the body."""
    with socket.create_connection(address, timeout=30) as sock:
        with contextlib.suppress(ConnectionError):
            for data in chunks:
                sock.sendall(data)
        with http.client.HTTPResponse(sock) as response:
            response.begin()
            return response.status, response.read().decode()


def post(size, headers=b""):
    start = b"POST /eval HTTP/1.1\r\nHost: 127.0.0.1\r\n%bContent-Length: %d\r\n\r\n"
    return start % (headers, size)


def serving(rt, **limits):
    from sansio.http.server import Limits, ServerResponse, StreamResponse

    async def forever(stream):
        while True:
            await rt(stream.send(b"x" * 64 * KIB))

    async def app(request):
        if request.path == "/stream":
            return StreamResponse(rt.handler(forever))
        return ServerResponse.text(str(len(request.body)))

    return rt.enter(rt.module("http").serve(rt.handler(app), limits=Limits(**limits)))


@case()
async def server_head(rt):
    start, end = b"GET / HTTP/1.1\r\nHost: 127.0.0.1\r\nPadding: ", b"\r\n\r\n"
    most = 64 * KIB - len(start) - len(end)
    async with serving(rt) as server:
        for chunks, status, text in (
            (pieces(most, start, end), 200, "0"),
            (pieces(most + 1, start, end), 431, "max_header_size"),
            (pieces(100 * MIB, start), 431, "max_header_size"),
            (pieces(100 * MIB, b"GET /"), 414, "max_header_size"),
        ):
            got = await rt.in_thread(exchange, server.address, chunks)
            assert got[0] == status and text in got[1], got


@case(180, on=["asyncio", "blocking"])
async def server_body(rt):
    start = b"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nTransfer-Encoding: chunked\r\n\r\n"

    def in_chunks(size):
        return itertools.chain([start], map(chunk, filter(None, pieces(size))), [chunk(b"")])

    async with serving(rt) as server:
        for chunks, status, text in (
            (pieces(FRAME, post(FRAME)), 200, str(FRAME)),
            ([post(FRAME + 1)], 413, "max_body_size"),
            (in_chunks(FRAME), 200, str(FRAME)),
            (in_chunks(FRAME + 1), 413, "max_body_size"),
        ):
            got = await rt.in_thread(exchange, server.address, chunks)
            assert got[0] == status and text in got[1], got


@case(100)
async def server_connections(rt):
    """It is lowered: both ends of 10,000 connections are more than many systems let one open."""

    def connect(address):
        with contextlib.ExitStack() as stack:
            for _ in range(100):
                sock = stack.enter_context(socket.create_connection(address, timeout=30))
                sock.sendall(post(0))
                assert sock.recv(1000).startswith(b"HTTP/1.1 200")
            status, text = exchange(address, [post(0)])
            assert status == 503 and "max_connections" in text

    async with serving(rt, max_connections=100) as server:
        await rt.in_thread(connect, server.address)


@case()
async def server_send_timeout(rt):
    """It is lowered, since it takes its time."""
    async with (
        serving(rt, send_timeout=0.1) as server,
        client_of(rt) as client,
        rt.enter(client.chunks(f"{server.url}/stream")) as stream,
    ):
        with refused(ConnectionClosed, "cut short"):
            for pause in range(1, 10):
                await rt.sleep(pause / 3)
                size = 0
                while size < 32 * MIB:  # More than the sockets hold.
                    size += len(await anext(rt.iterate(stream)))


@case(100)
def peer_server():
    from sansio.runtimes.apps.peer import serve

    with tempfile.TemporaryDirectory() as folder:
        server = serve(port=0, token_file=Path(folder, "token"), timeout=60)
        login = b"Authorization: Bearer %b\r\n" % server.token_file.read_bytes().strip()

        def evaluate(source, size=100):
            return exchange(server.address, pieces(size - len(source), post(size, login) + source))

        assert evaluate(b"6 * 7 #", 8 * MIB) == (200, "42")
        status, text = exchange(server.address, [post(8 * MIB + 1, login)])
        assert status == 413 and "max_body_size" in text
        assert len(evaluate(b"'y' * (2**20 - 2) #")[1]) == MIB
        assert evaluate(b"'y' * (2**20 - 1) #")[1][MIB:] == "\n... and 1 more characters"
        server.close()

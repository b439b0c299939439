"""What ends a wait on a transport, and what is left to whom after a fork or a drop."""

import gc
import socket
import subprocess
import sys
import threading
import time

import pytest

from sansio import ConnectionClosed
from sansio.runtimes import blocking
from sansio.runtimes._os import network
from sansio.runtimes.common.transports import adapt
from tests.harness import only
from tests.runtimes.pairs import CAT, FLOOD, KINDS, drive, inner, open_pair, read_exactly


@pytest.mark.parametrize("kind", KINDS)
async def test_timeouts_hold_on_every_runtime(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        with pytest.raises(TimeoutError, match="receiving from"):
            await rt(left.receive(timeout=0.01))
        await rt(right.send(b"late"))
        assert await rt(left.receive(timeout=30)) == b"late"
        with pytest.raises(TimeoutError):
            await rt(left.send(bytes(FLOOD), timeout=0.05))


@pytest.mark.parametrize("kind", KINDS)
async def test_pump_feeds_a_sink_until_it_has_enough(rt, kind):
    async with open_pair(rt, kind) as (left, right):
        stream, seen = inner(left), []

        def pump(sink, timeout=None):
            return drive(stream._rt, stream._pump(sink, timeout))

        await rt(right.send(b"one"))
        await pump(lambda data: seen.append(data) or True)
        with pytest.raises(TimeoutError):
            await pump(seen.append, 0.01)
        await rt(right.send(b"two"))
        with pytest.raises(ZeroDivisionError):
            await pump(lambda data: seen.append(data) or 1 / 0)
        await rt(right.send(b"three"))
        await rt(right.send_eof())
        await pump(seen.append)
        assert seen == [b"one", b"two", b"three", b""]


@only("blocking")
@pytest.mark.parametrize("wait", ["receive", "send", "accept", "look-up"])
async def test_a_cancel_ends_a_threads_wait(rt, wait, monkeypatch):
    release = threading.Event()
    async with open_pair(rt, "tcp") as (left, right), rt.enter(rt.api.listen_tcp()) as listener:
        monkeypatch.setattr(network, "resolve", stuck_look_up(release))
        call = {
            "receive": left.receive,
            "send": lambda: left.send(bytes(FLOOD)),
            "accept": listener.accept,
            "look-up": lambda: blocking.connect_tcp("stuck.test", 1, timeout=None),
        }[wait]
        scope = left._rt.scope(error=LookupError)
        threading.Timer(0.05, scope.cancel).start()
        with pytest.raises(LookupError), scope:
            call()
        release.set()
        right.send(b"x")
        assert left.receive() == b"x"


def stuck_look_up(release):
    def resolve(host, port, flags=0):
        if not flags & socket.AI_NUMERICHOST:
            release.wait(60)
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    return resolve


async def test_the_timeout_holds_through_a_look_up(rt, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(network, "resolve", stuck_look_up(release))
    with pytest.raises(TimeoutError, match=r"stuck\.test:1"):
        await rt(rt.api.connect_tcp("stuck.test", 1, timeout=0.05))
    release.set()


def test_address_families_take_turns():
    targets = [(6, "a"), (6, "b"), (6, "b"), (6, "c"), (4, "d"), (4, "e")]
    assert [name for _, name in network.interleave(targets)] == list("adbec")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a full backlog to drop connections")
@pytest.mark.parametrize("winner", ["a later one", "the slow one"])
async def test_addresses_are_raced(rt, monkeypatch, winner):
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as slow,
        socket.create_connection(slow.getsockname()),
        socket.create_server(("127.0.0.1", 0), backlog=0) as other,
        socket.socket() as filler,
    ):
        if winner == "the slow one":
            filler.connect(other.getsockname())
            threading.Timer(0.4, lambda: slow.accept()[0].close()).start()
        found = [(socket.AF_INET, each.getsockname()) for each in (slow, other)]
        monkeypatch.setattr(network, "resolve", lambda *_: found)
        async with rt.enter(rt.api.connect_tcp("two.test", 1, timeout=None)) as stream:
            expected = slow if winner == "the slow one" else other
            assert str(expected.getsockname()[1]) in repr(stream)


class Remote:
    """A user's transport, which knows no timeouts."""

    def __init__(self, rt, stream):
        async def receive(max_bytes):
            if data := await rt(stream.receive(max_bytes)):
                return data
            raise ConnectionClosed("the command failed", returncode=3, stderr="no key")

        self.receive, self.send = rt.handler(receive), stream.send
        self.close = self.aclose = stream.close if rt.blocking else stream.aclose


async def test_a_users_transport_gets_timeouts_and_can_say_why_it_ended(rt):
    async with open_pair(rt, "memory") as (left, right):
        runtime = inner(left)._rt.new()
        stream = adapt(runtime, Remote(rt, left))
        with pytest.raises(TimeoutError):
            await drive(runtime, stream.receive(timeout=0.01))
        await rt(right.send(b"late"))
        assert [await drive(runtime, stream.receive(3)) for _ in range(2)] == [b"lat", b"e"]
        await rt(right.send_eof())
        with pytest.raises(ConnectionClosed):
            await drive(runtime, stream.receive())
        cause = await drive(runtime, stream._cause())
        assert (cause.returncode, cause.stderr) == (3, "no key")


@only("blocking")
async def test_a_dropped_child_is_cleaned_up(rt):
    child = blocking.spawn([sys.executable, "-Sc", "import time; time.sleep(600)"], close_timeout=1)
    process = inner(child)._child._process
    del child
    gc.collect()
    await rt.until(lambda: process.returncode is not None)


@only("asyncio", "trio")
def test_a_child_ends_with_its_event_loop(rt):
    assert rt.run(rt.api.spawn, CAT).returncode == 0


FORKING = f"""
import os, sys
from sansio import ConnectionClosed
from sansio.runtimes import blocking

listener = blocking.listen_unix(sys.argv[1])
client, server = blocking.connect_unix(sys.argv[1]), listener.accept()
server.send(b"used")
child = blocking.spawn({CAT!r})
if os.fork() == 0:
    for stream in client, server, child:
        for call in stream.receive, lambda: stream.send(b"stolen"):
            try:
                call()
            except ConnectionClosed as error:
                print("forked from" in str(error))
    child.kill()
    for each in client, server, child, listener:
        each.close()
    sys.exit()
os.wait()
with listener, client, server, child:
    client.send(b"socket")
    child.send(b"child")
    print(server.receive(), child.receive(), os.path.exists(sys.argv[1]))
"""


@pytest.mark.posix("fork")
def test_a_forked_process_neither_uses_nor_ends_what_is_its_parents(tmp_path):
    command = [sys.executable, "-W", "ignore", "-c", FORKING, "socket"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.stdout.split(), done.stderr) == (
        [*["True"] * 6, "b'socket'", "b'child'", "True"],
        "",
    )


ACCEPT_THEN_FORK = """
import os, socket, sys
from sansio import ConnectionClosed
from sansio.runtimes import blocking

def use(stream):
    try:
        with stream:
            stream.send(stream.receive().upper())
    except ConnectionClosed as error:
        print("first to use" in str(error), flush=True)

with blocking.listen_tcp() as listener:
    client = socket.create_connection(listener.address, timeout=30)
    client.send(b"hello")
    accepted = listener.accept()
    wait, go = os.pipe()
    parent, child = sys.argv[1:]
    if os.fork() == 0:
        if child == "late":
            os.read(wait, 1)
        use(accepted)
        sys.exit()
    if parent == "closes":
        accepted.close()
        os.write(go, b".")
    elif parent == "first":
        use(accepted)
    print(client.makefile("rb").read(), flush=True)  # It ends, though both may hold the socket.
    os.write(go, b".")
    os.wait()
    if parent == "late":
        use(accepted)
"""


@pytest.mark.posix("fork")
@pytest.mark.parametrize("roles", [("closes", "late"), ("first", "late"), ("late", "first")])
def test_an_accepted_connection_goes_to_the_process_that_first_uses_it(roles):
    command = [sys.executable, "-W", "ignore", "-c", ACCEPT_THEN_FORK, *roles]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    refusals = [] if "closes" in roles else ["True"]
    assert (done.stdout.split(), done.stderr) == (["b'HELLO'", *refusals], "")


@only("blocking")
async def test_threads_that_receive_take_turns(rt):
    async with open_pair(rt, "tcp") as (left, right):
        readers = [rt.spawn(read_exactly, rt, left, 1) for _ in range(3)]
        time.sleep(0.02)
        right.send(b"abc")
        assert sorted([await reader for reader in readers]) == [b"a", b"b", b"c"]

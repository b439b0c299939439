"""Dialling, listening and TLS."""

import errno
import os
import socket
import ssl
import struct

import pytest

from sansio import ConnectionClosed
from tests.harness import only
from tests.runtimes.pairs import contexts, inner, open_pair, read_all, read_exactly

unix_only = pytest.mark.posix("Unix sockets")


async def test_small_messages_are_not_delayed(rt):
    async with open_pair(rt, "tcp") as pair:
        for stream in map(inner, pair):
            assert stream._link.reader.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            assert stream._link.reader.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


async def test_errors_name_the_address(rt):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host, port = deaf.getsockname()
        with pytest.raises(ConnectionRefusedError, match=f"connect to {host}:{port}"):
            await rt(rt.api.connect_tcp(host, port))
        with pytest.raises(OSError, match=f"listen on {host}:{port}") as caught:
            await rt(rt.api.listen_tcp(host, port))
        assert caught.value.errno == errno.EADDRINUSE
    with pytest.raises(ValueError, match="65535"):
        await rt(rt.api.listen_tcp(port=65536))
    with pytest.raises(socket.gaierror, match="not a valid host name"):
        await rt(rt.api.listen_tcp("a..b"))


async def test_the_next_address_is_tried(rt, monkeypatch):
    async with rt.enter(rt.api.listen_tcp()) as listener:
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            found = [(socket.AF_INET, deaf.getsockname()), (socket.AF_INET, listener.address)]
            monkeypatch.setattr("sansio.runtimes._os.network.resolve", lambda *_: found)
            async with rt.enter(rt.api.connect_tcp("localhost", listener.address[1])) as stream:
                assert str(listener.address[1]) in repr(stream)


async def test_closing_a_listener_wakes_accept(rt):
    async with rt.enter(rt.api.listen_tcp("localhost")) as listener:
        accepting = rt.spawn(listener.accept)
        await rt.sleep(0.01)
        await rt.close(listener)
        with pytest.raises(ConnectionClosed):
            await accepting


async def test_accept_outlasts_passing_faults(rt, monkeypatch, caplog):
    faults, accept = [errno.EMFILE, errno.ECONNABORTED, errno.EMFILE], socket.socket.accept

    def failing(self):
        if faults:
            raise OSError(faults.pop(), "passing")
        return accept(self)

    monkeypatch.setattr(socket.socket, "accept", failing)
    async with open_pair(rt, "tcp"):
        assert not faults
    assert caplog.text.count("cannot accept on") == 1


@pytest.mark.not_under_wine("a reset reads as a plain end")
async def test_a_reset_is_an_error_after_the_data(rt):
    async with rt.enter(rt.api.listen_tcp()) as listener:
        with socket.create_connection(listener.address) as rude:
            stream = await rt(listener.accept())
            rude.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            rude.send(b"x")
            assert await rt(stream.receive()) == b"x"
        async with rt.enter(stream):
            with pytest.raises(ConnectionResetError):
                await rt(stream.receive())


@only("asyncio", "trio")
async def test_descriptors_past_the_limit_of_select(rt):
    resource = pytest.importorskip("resource")
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2000:
        pytest.skip("needs 2,000 descriptors")
    async with await rt.api.listen_tcp() as listener:
        clients = [await rt.api.connect_tcp(*listener.address) for _ in range(600)]
        servers = [await listener.accept() for _ in clients]
    readers = [rt.spawn(read_all, rt, server) for server in servers]
    for client in clients:
        async with client:
            await client.send(b"x")
    assert [await reader for reader in readers] == [b"x"] * 600
    for server in servers:
        await server.aclose()


@unix_only
async def test_only_a_dead_servers_socket_file_is_replaced(rt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("socket")
    (tmp_path / "file").write_text("precious")
    async with rt.enter(rt.api.listen_unix("socket")):
        for taken in "socket", "file":
            with pytest.raises(OSError, match=f"listen on {taken}"):
                await rt(rt.api.listen_unix(taken))
        assert sorted(os.listdir()) == ["file", "socket"]
    assert os.listdir() == ["file"]
    with pytest.raises(FileNotFoundError, match="connect to socket"):
        await rt(rt.api.connect_unix("socket"))


@pytest.mark.parametrize("fault", ["unknown authority", "wrong name"])
async def test_a_bad_certificate_is_refused(rt, fault):
    server, client = contexts()
    options = {"tls": client, "server_hostname": "other.test"}
    async with rt.enter(rt.api.listen_tcp(tls=server)) as listener:
        options = options if fault == "wrong name" else {"tls": True}
        dialling = rt.spawn(rt.api.connect_tcp, *listener.address, **options)
        async with rt.enter(listener.accept()) as stream:
            with pytest.raises(ssl.SSLError, match="ALERT"):
                await rt(stream.receive())
        with pytest.raises(ssl.SSLCertVerificationError):
            await dialling


async def test_a_silent_client_does_not_hold_up_a_tls_listener(rt):
    server, client = contexts()

    def stdlib_client(address):
        with client.wrap_socket(
            socket.create_connection(address), server_hostname="localhost"
        ) as s:
            s.sendall(b"ping")
            return s.recv(4)

    async with rt.enter(rt.api.listen_tcp(tls=server)) as listener:
        with socket.create_connection(listener.address):
            silent = await rt(listener.accept())
            talking = rt.spawn(rt.in_thread, stdlib_client, listener.address)
            async with rt.enter(listener.accept()) as stream:
                await rt(stream.send((await read_exactly(rt, stream, 4)).upper()))
                assert await talking == b"PING"
        async with rt.enter(silent):
            with pytest.raises(ConnectionError, match="handshake"):
                await rt(silent.receive())


async def test_the_timeout_covers_the_handshake(rt):
    async with rt.enter(rt.api.listen_tcp()) as listener:
        with pytest.raises(TimeoutError, match=str(listener.address[1])):
            await rt(rt.api.connect_tcp(*listener.address, tls=contexts()[1], timeout=0.1))


async def test_a_client_context_cannot_serve(rt):
    with pytest.raises(TypeError, match="load_cert_chain"):
        await rt(rt.api.listen_tcp(tls=contexts()[1]))

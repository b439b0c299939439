"""What is particular to Windows: the proactor, batch files and the console."""

import asyncio
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import only
from tests.runtimes.pairs import open_pair, read_all

pytestmark = pytest.mark.windows


@only("asyncio")
async def test_the_proactor_serves_more_sockets_than_select_takes(rt):
    assert isinstance(asyncio.get_running_loop(), asyncio.ProactorEventLoop)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        pairs = [(await rt.api.connect_tcp(*address), listener.accept()[0]) for _ in range(2100)]
    readers = [rt.spawn(ours.receive) for ours, _ in pairs]
    await rt.sleep(0.1)
    for _, theirs in pairs:
        theirs.send(b"x")
    assert [await reader for reader in readers] == [b"x"] * len(pairs)
    for ours, theirs in pairs:
        await ours.aclose()
        theirs.close()


async def test_closing_under_a_wait_spares_the_other_connections(rt):
    async with open_pair(rt, "tcp") as (left, right):
        reading = rt.spawn(right.receive)
        for _ in range(30):
            async with open_pair(rt, "tcp") as (doomed, _):
                waiting = rt.spawn(doomed.receive)
                await rt.sleep(0.001)
                await rt.close(doomed)  # Before the far end, whose close would be a plain end.
            with pytest.raises(ConnectionError):
                await waiting
        await rt(left.send(b"x"))
        assert await reading == b"x"


async def test_a_socket_error_has_its_words(rt):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionRefusedError, match=r": .*refused"):
            await rt(rt.api.connect_tcp(*deaf.getsockname()))


@only("blocking")
async def test_the_batch_file_that_was_named_runs(rt, tmp_path, monkeypatch):
    for name in "installed here", "project":
        (tmp_path / name).mkdir()
        (tmp_path / name / "agent.cmd").write_text(f"@echo {name} %1\n")
    monkeypatch.chdir(tmp_path / "project")
    async with rt.enter(rt.api.spawn([tmp_path / "installed here" / "agent", "a b"])) as child:
        assert await read_all(rt, child) == b'installed here "a b"\r\n'


@pytest.mark.parametrize("scene", ["interrupted_waits", "sheltered_child", "typed_text"])
def test_at_a_console(scene):
    argv = [sys.executable, Path(__file__).with_name("windows_console.py"), scene]
    flags = subprocess.CREATE_NO_WINDOW  # A console of its own, so that the keys reach no other.
    done = subprocess.run(argv, input=b"", capture_output=True, creationflags=flags)
    assert (done.returncode, done.stdout) == (0, b"done"), done.stderr.decode()

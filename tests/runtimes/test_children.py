"""What holds for children and stdio on every system."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from sansio import ConnectionClosed
from sansio.runtimes._os import command
from tests.harness import PATIENCE
from tests.runtimes.pairs import FLOOD, python, read_all, read_exactly

SANSIO = [sys.executable, "-m", "sansio.runtimes.cli"]


async def test_a_slow_reader_gets_all_of_the_output(rt):
    size = 3_000_000
    async with python(rt, f"import sys; sys.stdout.buffer.write(bytes({size}))") as child:
        await read_exactly(rt, child, size - 4000)
        await rt(child.wait())
        await rt.sleep(1)  # Past the time for which a grandchild's output is waited for.
        assert await read_all(rt, child) == bytes(4000)


async def test_a_death_is_explained_to_a_sender(rt):
    async with python(rt, "import sys; sys.exit('no key')", inherit_env=False) as child:
        with pytest.raises(ConnectionClosed, match=r"status 1.*\nno key"):
            for _ in range(4):
                await rt(child.send(bytes(FLOOD)))


WORKER = "import socket, sys; socket.create_connection(('127.0.0.1', int(sys.argv[1]))).recv(1)"
LAUNCHER = """import subprocess, sys
subprocess.Popen([sys.executable, "-Sc", *sys.argv[1:]], stdout=sys.stdout)
print("started", end="")"""


async def test_what_a_child_started_holds_up_nothing_and_ends_with_it(rt):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        async with python(rt, LAUNCHER, WORKER, str(listener.getsockname()[1])) as child:
            worker, _ = await rt.in_thread(listener.accept)
            assert await read_all(rt, child) == b"started"
        with worker:
            worker.settimeout(PATIENCE)
            try:
                assert worker.recv(1) == b""
            except ConnectionResetError:
                pass


def test_stdio_is_binary(rt):
    data = bytes(range(256)) * 999
    argv = [sys.executable, Path(__file__).with_name("stdio_echo.py"), rt.name, "tidy"]
    assert subprocess.run(argv, input=data, capture_output=True, check=True).stdout == data


def test_a_closed_stdout_ends_a_command_quietly(tmp_path):
    (tmp_path / "long").write_text('{"a":1}\n' * 100_000)
    argv = [*SANSIO, "decode", "ndjson", tmp_path / "long"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_windows_rules_for_finding_a_program(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "POSIX", False)
    for folder in "installed", "project":
        (tmp_path / folder).mkdir()
        for name in "agent", "agent.cmd":
            (tmp_path / folder / name).touch(0o755)
    monkeypatch.chdir(tmp_path / "project")
    wanted = str(tmp_path / "installed" / "agent.cmd")
    env = {"PATH": os.pathsep.join(["", f'"{tmp_path / "installed"}"', ""])}
    for name in "agent", "agent.cmd", wanted, wanted[:-4]:
        assert command.locate([name], None, env) == [wanted]
    with pytest.raises(FileNotFoundError):
        command.locate(["agent"], None, {"PATH": ""})
    line = r'"C:\Program Files\O' + r"""'Neil\key.exe" C:\a#b --for="x y" """
    assert command.split(line) == [r"C:\Program Files\O'Neil\key.exe", r"C:\a#b", "--for=x y"]

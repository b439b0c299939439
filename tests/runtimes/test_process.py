"""Child processes: their start, their stderr, their death and their end."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import anyio
import pytest

from sansio import ConnectionClosed
from tests.harness import is_running, only
from tests.runtimes.pairs import (
    CAT,
    FLOOD,
    drive,
    inner,
    python,
    read_all,
    read_exactly,
    read_line,
    try_send,
)

posix = pytest.mark.posix("sh and signals")

DEAF = "trap '' TERM; "
KILLED = 1 if sys.platform == "win32" else -9
STUBBORN = """import signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(flush=True)
time.sleep(600)"""


def sh(rt, script, **options):
    return rt.enter(rt.api.spawn(["sh", "-c", script], **options))


async def test_both_pipes_full_at_once(rt):
    async with rt.enter(rt.api.spawn(CAT)) as child:
        assert try_send(child, b"first") == 5
        sending = rt.spawn(child.send, bytes(FLOOD))
        assert await read_exactly(rt, child, FLOOD + 5) == b"first" + bytes(FLOOD)
        await sending
        assert child.returncode is None
        await rt(child.send_eof())
        with pytest.raises(ConnectionClosed, match="send_eof"):
            await rt(child.send(b"x"))
        assert await rt(child.receive()) == b""
        assert await rt(child.wait()) == 0


async def test_arguments_directory_and_environment(rt, tmp_path, monkeypatch):
    for name in "KEPT", "UNSET":
        monkeypatch.setenv(name, "inherited")
    code = "import os, sys, json; print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]))"
    argv = [Path(sys.executable), "-Sc", code, "a b", "$HOME; é", ""]
    for inherit in True, False:
        options = {"cwd": tmp_path, "env": {"SET": "x=y", "UNSET": None}, "inherit_env": inherit}
        async with rt.enter(rt.api.spawn(argv, **options)) as child:
            args, cwd, env = json.loads(await read_all(rt, child))
        assert (args, cwd) == (argv[3:], str(tmp_path))
        assert (env["SET"], "UNSET" in env, "KEPT" in env) == ("x=y", False, inherit)


@pytest.mark.posix("a script that can be executed")
async def test_the_command_is_found_as_the_child_would_find_it(rt, tmp_path):
    (tmp_path / "bin").mkdir()
    tool = tmp_path / "bin/tool"
    tool.write_text("#!/bin/sh\necho found")
    tool.chmod(0o755)
    for command, env in ("tool", {"PATH": "bin"}), ("./bin/tool", None), (tool, None):
        async with rt.enter(rt.api.spawn([command], cwd=tmp_path, env=env)) as child:
            assert await read_all(rt, child) == b"found\n"


async def test_a_failed_start_names_the_command(rt, tmp_path):
    (tmp_path / "text").touch()
    for command, cwd, error, words in [
        ("no-such-tool", None, FileNotFoundError, "'no-such-tool': no such command on PATH"),
        ("./cat", tmp_path, FileNotFoundError, "'./cat'"),
        ("./text", tmp_path, PermissionError if os.name == "posix" else OSError, "'./text'"),
        ("cat", tmp_path / "gone", NotADirectoryError, "'cat': there is no directory .*gone"),
    ]:
        with pytest.raises(error, match=words) as caught:
            await rt(rt.api.spawn([command, "--key=hunter2"], cwd=cwd))
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("argv", "options", "words"),
    [
        ("cat -u", {}, "list of arguments"),
        ([], {}, "start with a command"),
        (["cat", 1], {}, r"argv\[1\]"),
        (["cat", "hunter2\0"], {}, "NUL"),
        (["cat"], {"env": {"KEY=hunter2": ""}}, "'KEY='"),
        (["cat"], {"env": {"KEY": "hunter2\0"}}, "'KEY'.*NUL"),
        (["cat"], {"env": {"PORT": 80}}, "'PORT'.*int"),
        (["cat"], {"stderr": "null"}, "stderr must be"),
    ],
)
async def test_bad_arguments(rt, argv, options, words):
    with pytest.raises((TypeError, ValueError), match=words) as caught:
        await rt(rt.api.spawn(argv, **options))
    assert "hunter2" not in str(caught.value)


async def test_stderr_is_drained_and_its_tail_kept(rt):
    code = r"import sys; sys.stderr.buffer.write('é\n'.encode() * 500_000 + b'last')"
    code += "; print(end='done')"
    async with python(rt, code) as child:
        assert await read_all(rt, child) == b"done"
        await rt(child.wait())
    assert child.stderr.endswith("é\nlast")
    assert 65_530 < len(child.stderr.encode()) <= 65_536
    assert "\ufffd" not in child.stderr


async def test_stderr_can_be_passed_on(rt, capfd, caplog):
    seen, script = [], "import os; os.write(1, b'out '); os.write(2, b'err')"
    for stderr in seen.append, "inherit", lambda _: 1 / 0:
        async with python(rt, script, stderr=stderr) as child:
            assert await read_all(rt, child) == b"out "
        assert child.stderr == "err"
    assert seen == [b"err"]
    assert capfd.readouterr().err == "err"
    assert "ZeroDivisionError" in caplog.text
    async with python(rt, script, stderr="stdout") as child:
        assert await read_all(rt, child) == b"out err"


@pytest.mark.parametrize(
    ("death", "status", "words"), [("exit 3", 3, "status 3"), ("kill -9 $$", -9, "SIGKILL")]
)
@posix
async def test_a_death_is_explained(rt, death, status, words):
    async with sh(rt, f"echo boom >&2; {death}") as child:
        with pytest.raises(ConnectionClosed, match=f"'sh' .*{words}.*\nboom") as caught:
            await rt(child.send(bytes(FLOOD)))
        assert await rt(child.receive()) == b""
        for error in caught.value, await drive(inner(child)._rt, inner(child)._cause()):
            assert (error.returncode, error.stderr) == (status, "boom\n")


@pytest.mark.parametrize("grandchild", ["sleep 600", "yes"])
@posix
async def test_a_grandchild_that_holds_the_pipes_holds_up_nothing(rt, grandchild):
    async with sh(rt, f"echo written; exec 3<&0; {grandchild} <&3 & exit 4") as child:
        sending = rt.spawn(child.send, bytes(FLOOD))
        assert await rt(child.wait()) == 4
        with pytest.raises(ConnectionClosed, match="status 4"):
            await sending
        assert (await read_all(rt, child)).startswith(b"written\n")


@pytest.mark.parametrize(
    ("script", "budget", "status"),
    [
        ("echo $$; cat; head -c 1000000 /dev/zero", 30, 0),
        ("sleep 600 & echo $!; cat", 30, 0),
        ("sleep 600 & echo $!; wait", 1.5, -signal.SIGTERM),
        (DEAF + "sleep 600 & echo $!; wait", 0.1, -9),
        (DEAF + "sleep 600 & echo $!; cat", 1.5, 0),
    ],
)
@posix
async def test_close_goes_stdin_terminate_kill_for_the_whole_group(rt, script, budget, status):
    async with sh(rt, script, close_timeout=budget) as child:
        descendant = int(await read_line(rt, child))
        reading = rt.spawn(child.receive)
    assert (child.returncode, is_running(descendant)) == (status, False)
    with pytest.raises(ConnectionClosed, match="is closed"):
        await reading


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tell")
async def test_ending_a_child_that_has_unread_input_is_told(rt, caplog):
    async with sh(rt, "read line; echo; exec sleep 600", close_timeout=0.1) as child:
        await rt(child.send(b"read\n"))
        await read_line(rt, child)
        await rt(child.send(b"unread"))
    assert "6 bytes of its stdin unread" in caplog.text


async def test_signals_reach_the_group(rt):
    code = """import subprocess, sys
descendant = subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(600)"])
print(descendant.pid, flush=True)
descendant.wait()"""
    terminated = KILLED if sys.platform == "win32" else -signal.SIGTERM
    for method, status in ("terminate", terminated), ("kill", KILLED):
        async with python(rt, code) as child:
            descendant = int(await read_line(rt, child))
            getattr(child, method)()
            assert await rt(child.wait()) == status
            await rt.until(lambda pid=descendant: not is_running(pid))
        child.kill()


@only("asyncio", "trio")
async def test_close_finishes_under_cancellation(rt):
    with anyio.CancelScope() as scope:
        async with python(rt, STUBBORN, close_timeout=0.1) as child:
            await child.receive()
            scope.cancel()
    assert child.returncode == KILLED


@only("asyncio")
async def test_close_finishes_when_its_task_is_cancelled(rt):
    async with python(rt, STUBBORN, close_timeout=0.1) as child:
        await child.receive()
        closing = asyncio.create_task(child.aclose())
        await asyncio.sleep(0)
        closing.cancel()
        await asyncio.wait([closing])
        assert (closing.cancelled(), child.returncode) == (True, KILLED)


@posix
async def test_a_failed_clean_up_is_reported(rt, monkeypatch):
    child = await rt(rt.api.spawn(["sleep", "600"], close_timeout=0))
    try:
        monkeypatch.setattr(os, "killpg", lambda *_: None)
        with pytest.raises(TimeoutError, match=f"pid {child.pid}.*still runs"):
            await rt.close(child)
    finally:
        os.kill(child.pid, signal.SIGKILL)
    assert await rt(child.wait()) == -9


@posix
async def test_a_process_that_left_the_group_leaks_nothing_here(rt):
    code = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)"
    async with sh(rt, f"'{sys.executable}' -Sc '{code}' & cat") as child:
        daemon = int(await read_line(rt, child))
    try:
        assert child.returncode == 0
        assert not any(thread.is_alive() for thread in inner(child)._child._threads)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(daemon, signal.SIGKILL)


@posix
async def test_the_pumps_that_windows_needs_for_pipes(rt, monkeypatch):
    monkeypatch.setattr("sansio.runtimes._os.child.POSIX", False)
    async with sh(rt, "cat; echo bye >&2") as child:
        await rt(child.send(b"through threads"))
        await rt(child.send_eof())
        assert await read_all(rt, child) == b"through threads"
    assert (child.returncode, child.stderr) == (0, "bye\n")


def test_a_batch_file_gets_no_argument_that_cmd_would_interpret(monkeypatch):
    from sansio.runtimes._os import command as _command

    monkeypatch.setattr(_command, "POSIX", False)
    assert _command.locate(["./npx.CMD", "a b"], None, {}) == [os.path.abspath("npx.CMD"), "a b"]
    with pytest.raises(ValueError, match="batch file"):
        _command.locate(["./npx.CMD", "a&b"], None, {})

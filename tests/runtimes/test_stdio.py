"""Serving on stdio, as the parent process sees it."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pytest

from sansio import LocalProtocolError
from tests.harness import wait_until_asleep
from tests.runtimes.pairs import try_send

posix = pytest.mark.posix("signals, terminals, and sockets as standard streams")

LINE_END = os.linesep.encode()
DATA = bytes(range(256)) * 4096  # CR, LF, Ctrl-Z and bad UTF-8 among them.
STRAY = b"stray bannerstray print\nstray write\nstray child\n".replace(b"\n", LINE_END)


@contextlib.contextmanager
def server(rt, *options, stdin=PIPE, stdout=PIPE, launcher=()):
    argv = [*launcher, sys.executable, Path(__file__).with_name("stdio_echo.py"), rt.name, *options]
    env = os.environ | {"LC_ALL": "C", "PYTHONUNBUFFERED": "", "PYTHONWARNINGS": "error"}
    with subprocess.Popen(argv, stdin=stdin, stdout=stdout, stderr=PIPE, env=env) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    "writer", ["native", pytest.param("portable", marks=pytest.mark.posix("PIPE_BUF"))]
)
def test_strays_go_to_stderr_and_stdout_comes_back(rt, writer):
    with server(rt, "restored", writer) as process:
        assert process.communicate(DATA) == (DATA + b"restored" + LINE_END, STRAY)
        assert process.returncode == 0


def test_files(rt, tmp_path):
    source, sink = tmp_path / "in", tmp_path / "out"
    source.write_bytes(DATA)
    sink.write_bytes(b"kept")
    with source.open() as stdin, sink.open("a") as stdout:
        with server(rt, stdin=stdin, stdout=stdout) as process:
            assert (process.wait(), process.stderr.read()) == (0, STRAY)
        assert sink.read_bytes() == b"kept" + DATA


def test_the_null_device(rt):
    with server(rt, stdin=DEVNULL, stdout=DEVNULL) as process:
        assert (process.wait(), process.stderr.read()) == (0, STRAY)


@pytest.mark.posix("sh")
def test_a_closed_stderr(rt):
    with server(rt, launcher=["sh", "-c", 'exec "$@" 2>&-', "-"]) as process:
        assert process.communicate(b"data") == (b"data", b"")


@contextlib.contextmanager
def plumbing(kind):
    """Give the server's stdin and stdout, then our ends for writing and reading."""
    if kind == "pipes":
        (stdin, to_server), (from_server, stdout) = os.pipe(), os.pipe()
    elif kind == "socket":
        to_server, stdin = from_server, stdout = [end.detach() for end in socket.socketpair()]
    else:
        to_server, stdin = from_server, stdout = os.openpty()
        __import__("tty").setraw(stdin)
    try:
        yield stdin, stdout, to_server, from_server
    finally:
        for fd in {stdin, stdout, to_server, from_server}:
            os.close(fd)


@pytest.mark.parametrize("kind", ["pipes", "socket", "terminal"])
@posix
def test_nothing_shared_is_non_blocking_and_one_interrupt_ends_it(rt, kind):
    with (
        plumbing(kind) as (stdin, stdout, to_server, from_server),
        server(rt, stdin=stdin, stdout=stdout) as process,
    ):
        os.write(to_server, b"\n")
        assert os.read(from_server, 9) == b"\n"
        assert os.get_blocking(stdin) and os.get_blocking(stdout)
        wait_until_asleep(process.pid)
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, STRAY)


def test_a_broken_stdout_is_an_error_of_the_send(rt):
    with server(rt) as process:
        process.stdout.close()
        os.write(process.stdin.fileno(), b"x")
        while sys.platform == "win32" and process.poll() is None:  # There, it is of a later send.
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.write(process.stdin.fileno(), b"x")
                process.wait(0.1)
        assert (process.wait(), process.stderr.read()) == (3, STRAY)


@pytest.mark.parametrize("kind", ["pipes", pytest.param("terminal", marks=posix)])
def test_a_blocked_read_does_not_hold_up_the_exit(kind):
    code = (
        "import threading; from sansio.runtimes import blocking;"
        "threading.Thread(target=blocking.stdio().receive, daemon=True).start()"
    )
    with plumbing(kind) as (stdin, *_):
        done = subprocess.run([sys.executable, "-c", code], stdin=stdin, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@contextlib.contextmanager
def standard_descriptors(stdin, stdout):
    saved = os.dup(0), os.dup(1)
    os.dup2(stdin, 0)
    os.dup2(stdout, 1)
    try:
        yield
    finally:
        for fd, copy in enumerate(saved):
            os.dup2(copy, fd)
            os.close(copy)


@pytest.mark.parametrize("kind", ["pipes", "socket", "terminal"])
@posix
async def test_a_full_stdout_blocks_neither_reading_nor_closing(rt, kind):
    with plumbing(kind) as (stdin, stdout, to_server, _), standard_descriptors(stdin, stdout):
        async with rt.enter(rt.api.stdio()) as stream:
            with pytest.raises(LocalProtocolError, match="in use"):
                await rt(rt.api.stdio())
            assert sum(iter(lambda: try_send(stream, DATA), 0)) > 0
            sending = rt.spawn(stream.send, DATA)
            os.write(to_server, b"x")
            assert await rt(stream.receive()) == b"x"
        with pytest.raises(ConnectionError):
            await sending
        assert os.path.sameopenfile(0, stdin) and os.path.sameopenfile(1, stdout)


@posix
async def test_send_eof_reaches_a_socket(rt):
    with plumbing("socket") as (stdin, stdout, ours, _), standard_descriptors(stdin, stdout):
        async with rt.enter(rt.api.stdio()) as stream:
            await rt(stream.send_eof())
            assert os.read(ours, 1) == b""
            os.write(ours, b"x")
            assert await rt(stream.receive()) == b"x"

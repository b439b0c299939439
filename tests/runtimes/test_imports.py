"""What importing the runtimes needs, and what it loads."""

import subprocess
import sys

from sansio.runtimes import aio, blocking

WITHOUT_POSIX = """
import importlib, pkgutil, sys
import anyio, asyncio, os, select, shutil, signal, socket, ssl, subprocess, trio
for name in "fcntl termios tty pty pwd grp resource".split():
    sys.modules[name] = None
for module, names in [
    (os, "killpg setsid fork O_NONBLOCK O_NOCTTY get_blocking set_blocking"),
    (select, "poll epoll POLLIN POLLOUT PIPE_BUF"),
    (signal, "SIGKILL SIGCONT SIGPIPE SIGHUP"),
    (socket, "AF_UNIX MSG_DONTWAIT TCP_KEEPIDLE"),
]:
    for name in names.split():
        vars(module).pop(name, None)
for name in "", ".aio", ".blocking", ".testing":
    package = importlib.import_module("sansio.runtimes" + name)
    for module in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
        if not module.name.endswith("proactor"):
            importlib.import_module(module.name)

from sansio.runtimes import blocking
with blocking.listen_tcp() as listener, blocking.connect_tcp(*listener.address) as client:
    with listener.accept() as server:
        client.send(b"works")
        print(server.receive().decode())
"""


def run(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_everything_imports_without_posix_only_modules():
    assert run(WITHOUT_POSIX) == ["works"]


def test_a_stdio_server_loads_only_what_it_needs():
    code = "from sansio.runtimes import blocking; blocking.stdio().close(); import sys"
    loaded = set(run(code + "; print(*sys.modules)"))
    assert "sansio.runtimes._os.stdio" in loaded
    assert not loaded & {"ssl", "subprocess", "anyio", "asyncio", "h11", "logging"}


def test_both_runtimes_export_the_same_names():
    assert set(aio.__all__) ^ set(blocking.__all__) == {"EventLoop", "Threads"}
    for runtime in aio, blocking:
        assert all(getattr(runtime, name) and name in dir(runtime) for name in runtime.__all__)
        assert not hasattr(runtime, "missing")

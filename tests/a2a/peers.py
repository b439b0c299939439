"""Real A2A peers: the official SDKs, each installed on first use under the ignored `.cache/`.

    python("1.0")                        the interpreter that has a2a-sdk 1.x; also "0.3"
    with sdk_server("0.3") as url: ...   its echo agent, on a free port
    PROGRAMS / "a2a_client_v1.py"        its client, to run with that interpreter

Several processes may ask at once, as under pytest-xdist: one installs, and the others wait.
"""

import contextlib
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
CACHE = Path(__file__).parents[2] / ".cache" / "a2a-peers"
PYTHON_SDKS = {"1.0": "1.4.1", "0.3": "0.3.26"}
JS_SDKS = {"1.0": "1.3.0", "0.3": "0.3.14"}


def _installed(name, install):
    if "WINEPREFIX" in os.environ and sys.platform == "win32":
        import pytest  # The benchmarks use this module too.

        pytest.skip("under Wine, peers are not installed")
    folder = CACHE / name
    if not (folder / "ready").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # SQLite's lock is the same on every platform, and ends with its process.
        with contextlib.closing(sqlite3.connect(CACHE / f"{name}.lock", timeout=900)) as lock:
            lock.execute("BEGIN EXCLUSIVE")
            if not (folder / "ready").exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                install(folder)
                (folder / "ready").touch()
    return folder


def _run(*argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{argv} failed:\n{done.stdout}{done.stderr}")


def python(version):
    """Return the path of an interpreter that has the Python SDK for this protocol version."""
    release = PYTHON_SDKS[version]
    interpreter = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"

    def install(folder):
        _run(sys.executable, "-m", "venv", folder)
        wanted = f"a2a-sdk[http-server,signing]=={release}"
        _run(folder / interpreter, "-m", "pip", "install", "--quiet", wanted, "uvicorn")

    name = f"a2a-sdk-signing-{release}-{sys.implementation.cache_tag}"
    return str(_installed(name, install) / interpreter)


def node_modules(version):
    """Return the folder that has the JavaScript SDK for this protocol version. It needs npm."""
    release = JS_SDKS[version]

    def install(folder):
        wanted = (f"@a2a-js/sdk@{release}", "express@5", "@bufbuild/protobuf@2")
        _run(shutil.which("npm"), "install", "--ignore-scripts", "--prefix", folder, *wanted)

    return _installed(f"a2a-js-{release}", install) / "node_modules"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def listening(argv, port):
    """Run a server until the block ends, and give its URL once it listens on `port`."""
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 90
            while True:
                try:
                    socket.create_connection(("127.0.0.1", port), timeout=5).close()
                    break
                except OSError:
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"{argv} did not start listening") from None
                    time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def sdk_server(version, *options):
    """Run the echo agent of the Python SDK. The option "compat" adds 0.3 to the one for 1.0."""
    program = PROGRAMS / {"1.0": "a2a_server_v1.py", "0.3": "a2a_server_v03.py"}[version]
    interpreter, port = python(version), free_port()
    return listening([interpreter, program, str(port), *options], port)


def js_server(version):
    """Run the same agent on the JavaScript SDK."""
    modules, port = node_modules(version), free_port()
    return listening(["node", PROGRAMS / "a2a_server.cjs", modules, version, str(port)], port)


if __name__ == "__main__":
    for wanted_version in PYTHON_SDKS:
        print(python(wanted_version))

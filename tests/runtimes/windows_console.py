"""Presses keys at this process's own Windows console. Usage: SCENE"""

import contextlib
import ctypes
import msvcrt
import signal
import socket
import struct
import subprocess
import sys
import threading
import time

from sansio.runtimes import blocking
from sansio.runtimes.blocking import http

kernel = ctypes.windll.kernel32
PYTHON = [sys.executable, "-Suc"]
SANSIO = [sys.executable, "-m", "sansio.runtimes.cli"]


def press_ctrl_c():
    kernel.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)


def interrupted_waits():
    """None of these has a timeout, so one that is deaf hangs."""
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        blocking.listen_tcp() as listener,
        blocking.connect_tcp(*silent.getsockname()) as stream,
        blocking.Peer(blocking.connect_tcp(*silent.getsockname()), close_timeout=0.1) as peer,
        blocking.spawn([*PYTHON, "import sys; sys.stdin.read()"]) as child,
        http.Client(proxies={}) as client,
    ):
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        peer.notify("hello")  # The key must meet a wait, and not the import of something lazy.
        with contextlib.suppress(TimeoutError):
            client.fetch(url, total_timeout=0.1)
        for wait in [
            *(stream.receive, listener.accept, child.receive, child.wait),
            lambda: peer.call("ping"),
            lambda: peer.submit("ping").result(),
            lambda: stream.send(bytes(100_000_000)),
            lambda: client.fetch(url),
        ]:
            with contextlib.suppress(KeyboardInterrupt):
                threading.Timer(0.3, press_ctrl_c).start()
                wait()
                sys.exit(f"{wait} returned")


def sheltered_child():
    heard = []
    signal.signal(signal.SIGINT, lambda *_: heard.append(True))
    with blocking.spawn([*PYTHON, "print(end='!'); input()"]) as child:
        child.receive()
        press_ctrl_c()
        while not heard:
            time.sleep(0.2)
        child.send(b"\n")
        assert child.wait() == 0, child.stderr


def typed_text():
    text = "café 日本"
    with open("CONIN$", "r+b", buffering=0) as console:
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(console.fileno()))
        for key in f"{text}\r/quit\r":
            # An INPUT_RECORD of a key that goes down once.
            record = struct.pack("HxxiHHHHI", 1, True, 1, 13 if key == "\r" else 0, 0, ord(key), 0)
            kernel.WriteConsoleInputW(handle, record, 1, ctypes.byref(ctypes.c_ulong()))
        argv = [*SANSIO, "acp", "chat", "--plain", "--no-history", "--", *SANSIO, "acp", "echo"]
        done = subprocess.run(argv, stdin=console, capture_output=True)
    assert text in done.stdout.decode(), done


kernel.SetConsoleCtrlHandler(None, False)  # A parent may have told it to ignore Ctrl-C.
globals()[sys.argv[1]]()
print(end="done")

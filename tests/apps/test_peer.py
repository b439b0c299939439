"""The peer server, through the standard library's HTTP client."""

import http.client
import json
import os
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sansio.runtimes.apps.peer import DENYLIST, serve

SANSIO = [sys.executable, "-m", "sansio.runtimes.cli"]


def ask(server, path, body=None, method=None, **headers):
    token = server.token_file.read_text()
    headers = {"Authorization": f"Bearer {token}", **headers}
    connection = http.client.HTTPConnection(*server.address, timeout=30)
    try:
        connection.request(
            method or ("GET" if body is None else "POST"),
            path,
            body.encode() if isinstance(body, str) else body,
            {name: value for name, value in headers.items() if value is not None},
        )
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def jobs():
    return [thread for thread in threading.enumerate() if thread.name == "sansio-peer-job"]


def assert_no_job_runs():
    for job in jobs():
        job.join(20)
    assert jobs() == []


@pytest.fixture
def start(tmp_path):
    servers = []

    def start(**options):
        servers.append(serve(**{"port": 0, "token_file": tmp_path / "token", **options}))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def peer(start):
    return start(timeout=30)


def test_describe(start):
    status, text = ask(start(), "/describe")
    description = json.loads(text)
    assert status == 200
    assert description["process"]["pid"] == os.getpid()
    paths = [operation["path"] for operation in description["operations"]]
    assert paths == ["/describe", "/classes", "/eval", "/test"]
    assert description["sandbox"]["timeout_seconds"] == 5
    assert description["sandbox"]["denylist"] == list(DENYLIST)


def test_classes(peer):
    ask(peer, "/eval", "class QuokkaFarm: pass\nclass BabyQuokka(QuokkaFarm): pass")
    assert ask(peer, "/classes?q=quokka") == (200, "__main__.BabyQuokka\n__main__.QuokkaFarm\n")
    assert "json.decoder.JSONDecoder" in ask(peer, "/classes?q=json.decoder.")[1].split()
    assert ask(peer, "/classes?q=NoSuchThingAnywhere") == (200, "")
    assert ask(peer, "/classes")[1].endswith(" more; narrow the query\n")


def test_names_persist_and_the_host_shares_them(start):
    namespace = {"orders": [1, 2]}
    peer = start(namespace=namespace)
    assert ask(peer, "/eval", "total = sum(orders)") == (200, "None")
    assert ask(peer, "/eval", "def double():\n    return 2 * total\ndouble()") == (200, "6")
    assert namespace["total"] == 3


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("'é😀' + \"'\"", '"é😀\'"'),
        (b"\xef\xbb\xbf1 + 1\r\n", "2"),
        (b"# coding: latin-1\n'\xe9'", "'é'"),
        ("", "None"),
        ("a=1&2; a", "0"),
        ("def f(x: int): pass\nf.__annotations__", "{'x': <class 'int'>}"),
        ("import dataclasses as d\n@d.dataclass\nclass P:\n x: 'int'\nP(1)", "P(x=1)"),
    ],
)
def test_eval(peer, source, result):
    assert ask(peer, "/eval", source) == (200, result)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("x = 1\n1 / 0", "line 2, in <module>\nZeroDivisionError: division by zero\n"),
        ("ran = 1\n1 +", "SyntaxError"),
        ("ran = 1\n(yield)", "SyntaxError"),
        (b"'\xff'", "SyntaxError"),
        ("raise SystemExit(4)", "SystemExit: 4"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("class C:\n def __repr__(self): raise ValueError('no repr')\nC()", "ValueError: no repr"),
        ("def f(): f()\nf()", "RecursionError"),
    ],
)
def test_an_error_is_returned(peer, source, error):
    status, text = ask(peer, "/eval", source)
    assert (status, error in text, "runtimes" in text) == (500, True, False)
    assert ask(peer, "/eval", "'ran' in globals()") == (200, "False")


def test_a_long_result_is_cut_and_says_so(peer):
    text = ask(peer, "/eval", "'x' * (1024 * 1024 + 8)")[1]
    assert text.endswith("x\n... and 10 more characters")


# Each sits behind `if 0`, so that a miss fails the test and does nothing more.
DENIED = [
    "import subprocess",
    "from subprocess import run",
    "import os; os.system('true')",
    "import os as o; o.execv('a', [])",
    "from os import fork as f",
    "from os import *; _exit(0)",
    "o = os; o.kill(0, 0)",
    "__import__('os').popen('true')",
    "import importlib; importlib.import_module('ctypes')",
    "import sys; sys.modules['ctypes'].CDLL",
    "getattr(os, 'system')",
    "import ctypes.util",
    "exit()",
    "import sys; sys.exit(1)",
    "import builtins; builtins.quit()",
    "exec('import subprocess')",
    "from concurrent.futures import ProcessPoolExecutor",
    "from sansio.runtimes import apps",
    "earlier.system('true')",
    "shell('true')",
    "server.close()",
]


def test_the_denylist(start):
    namespace = {"earlier": os, "shell": os.system}
    namespace["server"] = peer = start(namespace=namespace)
    for source in DENIED:
        status, text = ask(peer, "/eval", f"ran = 1\nif 0: {source}")
        assert (source, status) == (source, 403)
        assert "denylist" in text
    assert "ran" not in namespace


def test_the_denylist_leaves_lookalikes_alone(peer):
    source = "import os, sys\nexit_code = 'subprocess'  # os.system\nsys.executable and os.getpid()"
    assert ask(peer, "/eval", source) == (200, str(os.getpid()))


def test_the_denylist_can_be_set(start):
    peer = start(denylist=["math.sqrt", "*.drop_*"])
    assert ask(peer, "/eval", "import subprocess; subprocess.PIPE") == (200, "-1")
    assert ask(peer, "/eval", "from math import sqrt")[0] == 403
    assert ask(peer, "/eval", "connect().drop_all()")[0] == 403


@pytest.mark.parametrize(
    "source",
    [
        "while True: pass",
        "while True:\n try:\n  while True: pass\n except BaseException: pass",
        "while 1:\n try:\n  while 1:\n   try:\n    while 1: pass\n   except: pass\n except: pass",
        "import contextlib\nwhile 1:\n with contextlib.suppress(BaseException):\n  while 1: pass",
        "try:\n while True: pass\nfinally:\n while True: pass",
        "class C:\n def __repr__(self):\n  while True: pass\nC()",
    ],
)
def test_a_loop_is_stopped(start, source):
    peer = start(timeout=0.3)
    status, text = ask(peer, "/eval", source)
    assert (status, "timed out after 0.3 s" in text) == (500, True)
    assert_no_job_runs()
    assert ask(peer, "/eval", "1 + 1") == (200, "2")


def test_a_stopped_call_releases_its_locks(start):
    lock = threading.Lock()
    peer = start(timeout=0.3, namespace={"lock": lock})
    assert ask(peer, "/eval", "with lock:\n while True: pass")[0] == 500
    assert_no_job_runs()
    assert not lock.locked()


def test_a_c_call_escapes_until_it_returns(start):
    lock = threading.Lock()
    peer = start(timeout=0.3, namespace={"lock": lock})
    with lock:
        status, text = ask(peer, "/eval", "lock.acquire()\nwhile True: pass")
        assert (status, "C call" in text) == (500, True)
        assert ask(peer, "/eval", "1 + 1") == (200, "2")
    assert_no_job_runs()


def test_closing_stops_what_runs_and_removes_the_token(start):
    began = threading.Event()
    peer = start(timeout=60, namespace={"began": began})
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(ask, peer, "/eval", "began.set()\nwhile True: pass")
        assert began.wait(30)
        peer.close()
        assert reply.result() == (503, "the server is stopping")
    assert_no_job_runs()
    assert not peer.token_file.exists()


CASES = """
import unittest
class WombatCase(unittest.TestCase):
    def test_good(self): pass
    def test_bad(self): self.assertEqual(1, 2)
    def test_broken(self): raise KeyError("k")
    @unittest.skip("later")
    def test_skipped(self): pass
"""


def test_a_class_from_eval_is_run(peer):
    ask(peer, "/eval", CASES)
    status, text = ask(peer, "/test", "WombatCase\n")
    report = json.loads(text)
    assert (status, report["ok"], report["run"], report["passed"]) == (200, False, 4, 1)
    assert "1 != 2" in report["failures"][0]["traceback"]
    assert report["errors"][0]["test"] == "__main__.WombatCase.test_broken"
    assert report["skipped"][0]["reason"] == "later"
    report = json.loads(ask(peer, "/test", "__main__.WombatCase.test_good")[1])
    assert (report["ok"], report["run"]) == (True, 1)


def test_the_ways_to_name_tests(peer, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "burrow").mkdir()
    (tmp_path / "burrow" / "cases.py").write_text(CASES.replace("Wombat", "Numbat"))
    (tmp_path / "burrow" / "unsound.py").write_text("import not_installed")
    for path, body in [
        ("/test", "burrow.cases"),
        ("/test", '{"name": "burrow.cases.NumbatCase"}'),
        ("/test?class=NumbatCase", ""),
    ]:
        assert json.loads(ask(peer, path, body)[1])["run"] == 4
    names = ["", "nowhere", "burrow.nothing", "os.getcwd", "json", "a b", "burrow.unsound", "pty"]
    statuses = [ask(peer, "/test", name)[0] for name in names]
    assert statuses == [400, 404, 404, 404, 404, 404, 500, 403]


def test_a_test_that_spins_is_stopped(start):
    peer = start(timeout=0.5)
    spin = "".join(f" def test_{n}(self):\n  while True: pass\n" for n in range(5))
    ask(peer, "/eval", f"import unittest\nclass Spin(unittest.TestCase):\n{spin}")
    status, text = ask(peer, "/test", "Spin")
    assert (status, "timed out" in json.loads(text)["error"]) == (500, True)
    assert_no_job_runs()


def test_who_is_refused(start):
    namespace = {}
    peer = start(namespace=namespace)
    token, port = peer.token_file.read_text(), peer.address[1]
    for headers, status in [
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer "}, 401),
        ({"Authorization": "Bearer é"}, 401),
        ({"Authorization": f"Bearer {token[:-1]}"}, 401),
        ({"Authorization": f"Basic {token}"}, 401),
        ({"Origin": f"http://127.0.0.1:{port}"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": ""}, 403),
        ({"Host": f"example.org:{port}"}, 403),
        ({"Host": "localhost.example.org"}, 403),
        ({"Host": "127.0.0.1.example.org"}, 403),
        ({"Host": "localhost:80@example.org"}, 403),
    ]:
        assert ask(peer, "/eval", "ran = 1", **headers)[0] == status, headers
        assert ask(peer, "/nothing", **headers)[0] == status, headers
    assert "ran" not in namespace
    for host in (f"localhost:{port}", "LOCALHOST", f"[::1]:{port}"):
        assert ask(peer, "/eval", "1", Host=host, Authorization=f"bearer {token}") == (200, "1")
    assert ask(peer, "/nothing")[0] == 404
    assert ask(peer, "/eval")[0] == 405


@pytest.mark.posix("file modes and symbolic links")
def test_the_token_file(start, tmp_path):
    path = tmp_path / "token"
    path.write_text("old")
    path.chmod(0o644)
    first = start()
    token = path.read_text()
    assert (stat.S_IMODE(path.stat().st_mode), len(token)) == (0o600, 64)
    with pytest.raises(OSError, match="in use"):
        start(port=first.address[1])
    assert path.read_text() == token
    second = start()
    first.close()
    assert path.read_text() != token
    assert ask(second, "/eval", "1") == (200, "1")
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(OSError, match="not a regular file"):
        start(token_file=tmp_path / "link")


@pytest.mark.parametrize("options", [{"host": "0.0.0.0"}, {"host": ""}, {"timeout": 0}])
def test_bad_options(start, options):
    with pytest.raises(ValueError, match=r"loopback|timeout"):
        start(**options)


@pytest.mark.posix("signals")
def test_the_command(tmp_path):
    (tmp_path / "local_cases.py").write_text(CASES)
    flags = ["--port", "0", "--token-file", "token", "--allow", "ctypes", "--deny", "math", "-vv"]
    with subprocess.Popen(
        [*SANSIO, "peer", *flags], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as process:
        try:

            class Server:
                address = ("127.0.0.1", int(process.stderr.readline().rpartition(":")[2]))
                token_file = tmp_path / "token"

            token = Server.token_file.read_text()
            assert ask(Server, "/eval", "import ctypes, os; os.getpid()") == (200, str(process.pid))
            assert ask(Server, "/eval", "import math")[0] == 403
            assert json.loads(ask(Server, "/test", "local_cases")[1])["run"] == 4
        finally:
            process.send_signal(signal.SIGTERM)
        log = process.stderr.read()
    assert process.returncode == 0
    assert "/eval" in log and token not in log
    assert not Server.token_file.exists()

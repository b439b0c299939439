"""`sansio acp`, as a user runs it."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import time

import pytest

from sansio import acp
from sansio.http.server import ServerResponse
from sansio.runtimes.blocking import http
from sansio.runtimes.cli import main
from tests.acp.support import HERE, SANSIO, client, is_running, program, python, text_of

ECHO = [*SANSIO, "acp", "echo", "--runtime", "blocking"]


@pytest.fixture
def run(capfd):
    def run(*args):
        return main(["acp", *args]), *capfd.readouterr()

    return run


@contextlib.contextmanager
def started(*args, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*SANSIO, "acp", *args], **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def conversation(text):
    """All of it at once, as from a file."""
    calls = {
        "initialize": {"protocolVersion": 1},
        "session/new": {"cwd": "/", "mcpServers": []},
        "session/prompt": {"sessionId": "echo-1", "prompt": [{"type": "text", "text": text}]},
    }
    messages = [{"jsonrpc": "2.0", "id": m, "method": m, "params": p} for m, p in calls.items()]
    return "".join(json.dumps(message) + "\n" for message in messages).encode()


async def test_echo(rt):
    async with client(rt, [*ECHO[:-1], rt.name], on_permission=lambda *_: True) as connected:
        session = await rt(connected.new_session())
        chunks = [update.text for update in await rt.collect(session.stream(" a  é\nb "))]
        assert (session.id, chunks) == ("echo-1", [" a  ", "é\n", "b "])
        call, end, *echo = await rt.collect(session.stream("ask me"))
        assert call == acp.ToolCall("call-1", "Echo the prompt", kind="execute")
        assert (end.status, text_of(echo)) == ("completed", "ask me")
        async with rt.enter(session.stream("slow " * 100)) as turn:
            await rt(session.cancel())
            assert len(await rt.collect(turn)) < 100 and turn.result.stop_reason == "cancelled"
    assert connected.transport.returncode == 0


def test_echo_answers_junk_and_does_not_outlive_its_input():
    with started("echo") as echo:
        output, _ = echo.communicate(b"junk\n[]\n" + conversation("slow " * 1000), timeout=60)
    messages = [json.loads(line) for line in output.splitlines()]
    assert [message["error"]["code"] for message in messages[:2]] == [-32700, -32600]
    assert (messages[-1]["result"], echo.returncode) == ({"stopReason": "cancelled"}, 0)


@pytest.mark.parametrize(("flags", "ending"), [([], "failed"), (["--allow"], "completed")])
def test_prompt(run, flags, ending):
    status, out, err = run("prompt", "ask é\x1b", *flags, "--", *ECHO)
    assert (status, out) == (0, "ask é\x1b")
    assert err.endswith(f"[tool] Echo the prompt: {ending}\n[stop] end_turn\n")


@pytest.mark.parametrize(
    ("how", "flags", "status", "out", "err"),
    [
        ("untimely", [], 0, "before during after", "end_turn"),
        ("late failure", [], 1, "last words", "too late"),
        ("wary", ["--allow"], 0, "selected", "trust: allowed"),
        ("slow login", ["--auth", "oauth", "--timeout", "2"], 1, "", "within 2"),
        ("junk", [], 0, "😀", "end_turn"),
        ("locked", [], 1, "", "oauth (Log in). Choose one with --auth"),
        ("locked", ["--auth", "oauth"], 0, "unset", "end_turn"),
        ("locked", ["--auth", "other"], 1, "", "authMethods are: oauth"),
        ("plain", ["--session", "s"], 1, "", "loadSession"),
        ("future", [], 1, "", "version 2"),
        ("plain", ["--url", "http://127.0.0.1:1"], 2, "", "only one way"),
        ("plain", ["--cwd", "no/such"], 2, "", "not a directory"),
    ],
)
def test_prompt_with_odd_agents(run, how, flags, status, out, err):
    result = run("prompt", "hi", *flags, "--", *program("rogue_agent", how))
    assert result[:2] == (status, out) and err in result[2]


def test_prompt_with_an_agent_that_crashes(run):
    status, out, err = run("prompt", "hi", "--", *program("rogue_agent", "crash"))
    assert (status, is_running(int(out))) == (1, False)
    assert "exited with status 3" in err and "out of cheese" in err


@pytest.mark.posix("signals")
def test_ctrl_c_cancels_the_turn():
    with started("prompt", "slow " * 100, "--", *ECHO) as process:
        assert process.stdout.read(5) == b"slow "
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert process.stderr.read().endswith(b"[stop] cancelled\n")


@pytest.mark.posix("signals")
@pytest.mark.parametrize(("ending", "status"), [("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_to_prompt_leaves_no_agent(ending, status):
    with started("prompt", "hi", "--", *program("rogue_agent", "stubborn")) as process:
        pid = int(process.stdout.read1())
        process.send_signal(getattr(signal, ending))
        assert (process.wait(60), is_running(pid)) == (status, False)


@pytest.mark.posix("signals")
def test_a_hangup_to_wrap_leaves_no_child():
    with started("wrap", "--", "sh", "-c", "echo $$ >&2; exec sleep 60") as wrap:
        *opening, prompt = conversation("").splitlines(keepends=True)
        wrap.stdin.writelines(opening), wrap.stdin.flush()
        *_, opened = (json.loads(wrap.stdout.readline()) for _ in opening)
        wrap.stdin.write(prompt.replace(b"echo-1", opened["result"]["sessionId"].encode()))
        wrap.stdin.flush()
        pid = int(wrap.stderr.readline())
        wrap.send_signal(signal.SIGHUP)
        assert (wrap.wait(60), is_running(pid)) == (0, False)


@pytest.mark.posix("signals")
def test_emulate(run, monkeypatch):
    with started("emulate", "--port", "0", "--update-delay", "0.01") as emulator:
        url = emulator.stderr.readline().split()[-1].decode()
        assert run("prompt", "one", "--url", url)[:2] == (0, "one")
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"two")))
        assert run("prompt", "-", "--session", "sess_ref_1", "--url", url)[:2] == (0, "two")
        emulator.terminate()
        assert (emulator.wait(60), emulator.stderr.read()) == (0, b"")
    status, _, err = run("prompt", "three", "--url", url)
    assert status == 1 and "refused" in err


def test_wrap(run, monkeypatch):
    monkeypatch.setenv("PASSED", "on"), monkeypatch.setenv("HIDDEN", "secret")
    code = "import os; print(input().upper(), *map(os.getenv, ['SET', 'PASSED', 'HIDDEN', 'HOME']))"
    flags = ["--env", "SET=a=b", "--env", "PASSED", "--unset", "HOME"]
    wrap = [*SANSIO, "acp", "wrap", *flags, "--", *python(code)]
    assert run("prompt", "hé", "--", *wrap)[:2] == (0, f"HÉ a=b on None None{os.linesep}")
    for args in [("wrap",), ("wrap", "--", ""), ("prompt", "a", "--", ""), ("emulate", "--", "")]:
        assert run(*args)[0] == 2


@pytest.mark.posix("signals")
def test_a_signal_during_the_clean_up_leaves_no_child():
    agent = """
import sys
from sansio import acp
from sansio.runtimes.blocking.acp import Bridge

class Patient(acp.Adapter):
    def open(self, request):
        return [acp.Spawn(["sh", "-c", "echo $$ >&2; exec sleep 600"]), acp.Answer(request)]

    def close(self):
        print("closing", file=sys.stderr, flush=True)
        return []

Bridge(Patient, close_timeout=1000).serve()
"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", agent], **pipes) as bridge:
        bridge.stdin.writelines(conversation("").splitlines(keepends=True)[:2])
        bridge.stdin.flush()
        pid = int(bridge.stderr.readline())
        bridge.stdin.close()
        assert bridge.stderr.readline() == b"closing\n"
        bridge.send_signal(signal.SIGINT)
        bridge.wait(30)
    deadline = time.monotonic() + 10
    while is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not is_running(pid)


def test_registry(run):
    source = ["--registry", str(HERE / "registry.json")]
    assert run("registry", "javascript", *source)[1] == (
        "echo-pro 2.0.0: Écho Pro\n"
        "  An echo in JavaScript\n"
        "  env -- 'MODE=a b' npx @example/echo@2.0.0 --acp\n"
    )
    entries = [json.loads(line) for line in run("registry", "--json", *source)[1].splitlines()]
    assert entries == json.loads((HERE / "registry.json").read_bytes())["agents"]
    assert run("registry", "nothing", *source) == (1, "", "sansio: no agent matches 'nothing'\n")
    assert "cannot read the registry" in run("registry", "--registry", "no/such.json")[2]


def test_registry_traffic_is_logged(run):
    with http.serve(lambda _: ServerResponse((HERE / "registry.json").read_bytes())) as server:
        status, out, err = run("registry", "-v", "--registry", f"{server.url}/agents")
    assert status == 0 and "echo-pro" in out and f"GET {server.url}/agents" in err


def test_headers_go_to_an_agent_at_a_url(run):
    keys = []

    def refuse(request):
        keys.append(request.headers.get("x-key"))
        return ServerResponse(status=403)

    with http.serve(refuse) as server:
        assert run("prompt", "hi", "-H", "X-Key: k", "--url", server.url)[0] == 1
    assert keys == ["k"]
    status, _, err = run("prompt", "hi", "-H", "X-Key: k", "--", *ECHO)
    assert status == 2 and "go with --url" in err


@pytest.mark.posix("a pty")
def test_an_agents_stderr_cannot_steer_a_terminal():
    import pty

    ours, theirs = pty.openpty()
    agent = python("import sys; print('\\x1b]0;title\\x07', file=sys.stderr)")
    subprocess.run([*SANSIO, "acp", "prompt", "hi", "-v", "--", *agent], stderr=theirs, timeout=60)
    shown = os.read(ours, 65536)
    os.close(ours), os.close(theirs)
    assert shown.count(b"\\u001b]0;title\\u0007") == 2 and b"\x1b]" not in shown

"""`sansio a2a echo` and `serve`, the official SDKs' clients, and the conformance agent."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sansio.runtimes.cli import main
from tests.a2a import peers
from tests.a2a.server.support import command, connected, process, state, status_text, text, updates
from tests.harness import only

AGENTS = """
from sansio.a2a import AgentCard
from sansio.a2a.server import Agent

async def shout(ctx):
    await ctx.artifact(ctx.text.upper())

plain = Agent(AgentCard(name="plain"), lambda ctx: ctx.complete(ctx.text.upper()))
asynchronous = Agent(AgentCard(name="async"), shout)
"""


@pytest.mark.timeout(600)  # The SDKs are installed on first use.
@pytest.mark.parametrize(
    ("version", "program", "binding", "runtime"),
    [
        ("1.0", "v1", "jsonrpc", "asyncio"),
        ("1.0", "v1", "rest", "blocking"),
        ("0.3", "v03", "jsonrpc", "trio"),
        ("0.3", "v03", "rest", "asyncio"),
    ],
)
def test_the_official_clients(runtime, binding, version, program):
    argv = [peers.python(version), peers.PROGRAMS / f"a2a_client_{program}.py"]
    with command("echo", "--runtime", runtime) as (_, url):
        done = subprocess.run([*argv, url, binding], capture_output=True, text=True)
    assert done.stdout.startswith("OK"), done.stdout + done.stderr


@pytest.mark.posix("signals")
@only("blocking")
@pytest.mark.parametrize("runtime", ["asyncio", "blocking"])
async def test_echo(rt, runtime, tmp_path):
    arguments = ("echo", "--runtime", runtime, "--store", "sqlite:///tasks.db")
    arguments += ("--grace-period", "0")
    with command(*arguments, cwd=tmp_path) as (child, url):
        async with connected(rt, url) as wire:
            for sent, expected in [
                (" a  b\n", [" a  ", "b\n", " a  b\n"]),
                ("", [""]),
                (" ", [" "]),
            ]:
                async with wire.stream(sent) as stream:
                    written = [each["artifact"]["parts"] for each in updates(await stream.rest())]
                assert written == [[{"text": each}] for each in expected]
            assert (await wire.call("ListTasks"))["totalSize"] == 3
            asked = await wire.send("ask me")
            assert (state(asked), status_text(asked)) == ("INPUT_REQUIRED", "Echo what?")
            slow = await wire.start("slow " * 100)
        child.terminate()
        assert (child.wait(), child.stderr.read()) == (0, "")
    with command(*arguments, cwd=tmp_path) as (child, url):
        async with connected(rt, url) as wire:
            assert "shut down" in status_text(await wire.get(slow))
            assert text(await wire.send("this", taskId=asked["id"])) == "this"
        child.send_signal(signal.SIGINT)
        assert (child.wait(), child.stderr.read()) == (130, "")


@only("blocking")
@pytest.mark.parametrize("name", ["plain", "asynchronous"])
async def test_serve(rt, name, tmp_path):
    (tmp_path / "my_agents.py").write_text(AGENTS)
    arguments = ("serve", f"my_agents:{name}", "--cors", "https://a.test")
    with command(*arguments, cwd=tmp_path) as (child, url):
        async with connected(rt, url) as wire:
            task = await wire.with_headers({"Origin": "https://a.test"}).send()
            assert (await wire.fetch("/tasks?key=hunter2")).status == 400
        lines = [child.stderr.readline() for _ in range(2)]
    assert (text(task) or status_text(task)) == "HI"
    assert '"POST /" 200' in lines[0] and '"GET /tasks" 400' in lines[1]


@pytest.mark.posix("SIGTERM")
@only("blocking")
@pytest.mark.parametrize("runtime", ["asyncio", "trio", "blocking"])
async def test_sigterm_drains_and_a_second_signal_does_not_wait(rt, runtime):
    with command("echo", "--runtime", runtime, "--grace-period", "600") as (child, url):
        async with connected(rt, url) as wire, wire.stream("slow " * 1000) as long:
            async with wire.stream("slow a b") as short:
                child.terminate()
                assert state((await short.rest())[-1][1]) == "COMPLETED"
            assert (await wire.fetch("/healthz")).status == 503
            child.terminate()
            assert "shut down" in status_text((await long.rest())[-1][1]["statusUpdate"])
        assert (child.wait(), child.stderr.read()) == (0, "")


@only("blocking")
async def test_delete(rt, tmp_path, capsys):
    store = f"sqlite:///{tmp_path}/tasks.db"
    with command("echo", "--store", store) as (_, url):
        async with connected(rt, url) as wire:
            id = (await wire.send())["id"]
            assert main(["a2a", "delete", "--store", store, id]) == 0
            assert (await wire.fetch(f"/tasks/{id}")).status == 404
    assert main(["a2a", "delete", "--store", f"{store}?timeout=1", id]) == 1
    assert f"no task {id}" in capsys.readouterr().err


@pytest.mark.parametrize("options", ["", "?timeout=1"])
def test_delete_makes_no_store(tmp_path, capsys, options):
    assert main(["a2a", "delete", "--store", f"sqlite:///{tmp_path}/typo.db{options}", "t"]) == 1
    assert "no store at" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("serve agents_here", 2, "expected MODULE:AGENT"),
        ("serve no.such:agent", 2, "no module 'no.such'"),
        ("serve agents_here:other", 2, "has no 'other'"),
        ("serve agents_here:shout", 2, "must be an Agent(card, handler), not function"),
        ("serve agents_here:plain --runtime trio", 2, "--runtime is blocking"),
        ("serve broken_here:agent", 1, "broken_here.py:1"),
        ("echo --store redis://x", 2, "sqlite:///PATH"),
        ("echo --store sqlite:///no/folder", 1, "cannot create"),
        ("echo --public-url nowhere", 2, "public URL"),
        ("echo --allow-webhook a/b", 2, "addresses and networks"),
        ("echo --cors *", 2, "not an origin"),
        ("echo --max-age 0", 2, "above 0"),
    ],
)
def test_mistakes(arguments, status, words, tmp_path, monkeypatch, capsys):
    (tmp_path / "agents_here.py").write_text(AGENTS)
    (tmp_path / "broken_here.py").write_text("import something_missing")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    assert main(["a2a", *arguments.split()]) == status
    assert words in capsys.readouterr().err


@only("blocking")
async def test_the_conformance_agent(rt):
    example = Path(__file__).parents[3] / "docs" / "examples" / "a2a_tck_agent.py"
    with process(example, 0) as (_, url):
        async with connected(rt, url) as wire:
            assert status_text(await wire.send(messageId="tck-complete-task-1")) == "Hello from TCK"
            assert state(await wire.send(messageId="tck-input-required")) == "INPUT_REQUIRED"
            assert "message" in await wire.send(messageId="tck-message-response")
            (artifact,) = (await wire.send(messageId="tck-artifact-file-url-1"))["artifacts"]
            assert artifact["parts"][0].keys() == {"url", "filename", "mediaType"}

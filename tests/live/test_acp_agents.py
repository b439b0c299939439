"""The ACP client and `sansio acp prompt`, with four real agents, each with its own defaults.

With SANSIO_RECORD set, they write the traffic that tests/acp/test_recordings.py replays.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sansio.runtimes.aio import a2a
from sansio.runtimes.apps.acp_to_a2a import serve
from tests.acp import scenes
from tests.acp.support import SANSIO, is_running

every = pytest.mark.parametrize("name", scenes.AGENTS)


@pytest.fixture
def prompt(launch, work, name):
    argv = launch(name)

    def prompt(*arguments, start=subprocess.run):
        command = [*SANSIO, "acp", "prompt", "--startup-timeout", "120", *arguments, "--", *argv]
        return start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return prompt


@every
def test_the_scenes(launch, work, name):
    def check_file(text):
        assert (work / "a.txt").read_text() == text

    first = again = launch(name)
    if os.environ.get("SANSIO_RECORD"):
        first, again = (scenes.taped("record", each, *first) for each in (name, f"{name}-again"))
    scenes.play_again(again, work, scenes.play(first, work, check_file))
    assert os.listdir(work) == ["a.txt"]


@every
def test_nothing_changes_without_allow(prompt, work):
    orders = f"DO:write {work}/new.txt;", "DO:shell touch made;", "DO:shell echo more >> a.txt;"
    for order in orders:
        done = prompt(order)
        assert "Let me do that." in done.stdout and "warning" not in done.stderr
    assert (os.listdir(work), (work / "a.txt").read_text()) == (["a.txt"], "alpha\nbeta\ngamma\n")
    done = prompt("DO:shell touch made;", "--allow", "--final")
    assert (done.returncode, done.stdout[:5], (work / "made").exists()) == (0, "Done:", True)


@every
def test_a_failure_is_status_1(prompt):
    done = prompt("DO:fail;", "--json")
    assert done.returncode == 1 and "error" in json.loads(done.stdout.splitlines()[-1])


@every
def test_a_model_is_chosen_or_refused(prompt):
    refused = prompt("DO:model;", "--model", "none")
    assert (refused.returncode, refused.stdout) == (1, "")
    model = refused.stderr.strip().rpartition(", ")[2]
    assert model.rpartition("/")[2] in prompt("DO:model;", "--model", model).stdout


@every
def test_a_signal_leaves_no_command_running(prompt, work):
    order = "DO:shell touch begun && tail -f a.txt;"
    with prompt(order, "--allow", start=subprocess.Popen) as process:
        while not (work / "begun").exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    sleeping = [each for each in Path("/proc").glob("[0-9]*") if _works_in(each, work)]
    assert [each.name for each in sleeping if is_running(each.name)] == [str(os.getpid())]


def _works_in(process, folder):
    try:
        return (process / "cwd").readlink() == folder
    except OSError:
        return False


@pytest.mark.parametrize("name", ["gemini"])
def test_gemini_creates_a_file_through_us(prompt, work):
    done = prompt(f"DO:write {work}/new.txt;", "--allow", "--files", "write", "-v")
    assert "fs/write_text_file" in done.stderr and (work / "new.txt").read_text() == "hello\n"


@pytest.mark.parametrize("name", ["opencode"])
def test_opencodes_own_rules_are_not_loosened_and_do_not_loosen(prompt, work):
    rules = {"edit": "allow", "bash": {"*": "allow", "touch *": "deny"}}
    (work / "opencode.json").write_text(json.dumps({"permission": rules}))
    denied = prompt("DO:shell touch made;")
    assert "Done:" in denied.stdout and "[permission]" not in denied.stderr
    assert "[permission]" in prompt("DO:shell mkdir made;").stderr
    assert "[permission]" in prompt(f"DO:write {work}/made;").stderr
    assert not (work / "made").exists()


@pytest.mark.parametrize("name", ["opencode"])
@pytest.mark.parametrize(
    "config",
    [
        {"permission": {"bash": {"*": "ask", "touch *": "allow", "rm *": "deny"}}},
        {"agent": {"build": {"permission": {"bash": {"touch *": "allow", "rm *": "deny"}}}}},
        {"agent": {"build": {"permission": {"*": "allow"}}}},
        {"agent": {"build": {"tools": {"bash": True}}}},
        {"mode": {"build": {"permission": {"bash": "allow"}}}},
    ],
)
def test_no_rule_in_opencodes_configuration_spares_it_the_question(prompt, work, config):
    (work / "opencode.json").write_text(json.dumps(config))
    assert "[permission]" in prompt("DO:shell touch made;").stderr
    assert not (work / "made").exists()


@pytest.mark.parametrize("name", ["claude-agent-acp"])
def test_claude_asks_in_its_own_plan_mode_too(prompt, work):
    (settings := Path(os.environ["HOME"], ".claude")).mkdir()
    (settings / "settings.json").write_text('{"permissions": {"defaultMode": "plan"}}')
    for order in f"DO:write {work}/new.txt;", "DO:shell touch made;":
        assert "rejected" in prompt(order).stderr
    assert os.listdir(work) == ["a.txt"]


@pytest.mark.parametrize("name", ["opencode", "gemini", "claude-agent-acp"])
def test_an_mcp_server(prompt, work, name):
    server = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}
    config = {"mcpServers": {"magic": server | {"env": {"MAGIC": "42"}}}}
    (work / "mcp.json").write_text(json.dumps(config))
    # Claude's own default has a model judge each call, which the scripted one cannot do.
    mode = ["--mode", "default"] if name == "claude-agent-acp" else []
    assert "42" in prompt("DO:tool magic;", "--allow", *mode, "--mcp-config", "mcp.json").stdout


@pytest.mark.parametrize("name", ["opencode", "codex-acp"])
def test_the_a2a_bridge_asks_its_caller(launch, work, name):
    async def converse():
        async with serve(launch(name), token_file=None) as server, a2a.Client(server.url) as caller:
            question = await caller.ask(f"DO:write {work}/new.txt;")
            assert "new.txt" in question.task.status.text and not (work / "new.txt").exists()
            options = question.parts[-1].data["options"]
            [name_of_yes] = [each["name"] for each in options if each["kind"] == "allow_once"]
            return await caller.ask(name_of_yes, task_id=question.task_id)

    assert "\nDone:" in asyncio.run(converse()).text and (work / "new.txt").exists()

"""`sansio acp wrap --adapter`, with the real Claude Code and the real Codex.

With SANSIO_RECORD set, they write the traffic that tests/bridges/test_vendors.py replays.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from sansio import acp
from sansio.jsonrpc import RPCError
from sansio.runtimes.blocking.acp import Client
from tests.bridges import vendor_scenes as scenes
from tests.live import model

SANSIO = [sys.executable, "-m", "sansio.runtimes.cli"]
both = pytest.mark.parametrize("name", ["claude", "codex"])


def wrapped(name, argv):
    return [*SANSIO, "acp", "wrap", "--adapter", name, "--", *argv]


@pytest.fixture
def connect(launch, work, name):
    command = wrapped(name, launch(name))
    return lambda **options: Client(command, startup_timeout=60, request_timeout=120, **options)


@both
def test_the_scenes(launch, work, name):
    argv = launch(name)
    if os.environ.get("SANSIO_RECORD"):
        argv = scenes.recording(name, argv)
    scenes.play(wrapped(name, argv), work)
    assert (work / "a.txt").read_text() == "alpha\nBETA\ngamma\n"
    assert sorted(os.listdir(work)) == ["a.txt", "made"]


@both
def test_a_session_is_listed_loaded_and_resumed(connect, work):
    with connect() as client:
        session = client.new_session(work)
        scenes.turn(session, "DO:shell echo one && touch made;", allow=True)
    with connect() as client:
        [info] = client.list_sessions(work)
        assert (info.session_id, info.title) == (session.id, "DO:shell echo one && touch made;")
        assert list(client.list_sessions(work.parent)) == []
        history = client.load_session(session.id, work).take_updates()
        said = [u.text for u in history if isinstance(u, acp.ContentChunk)]
        assert said[:2] == [info.title, "Let me do that."] and said[2].startswith("Done:")
        assert scenes.calls(history)[0].status == "completed"
        again = client.load_session(session.id, work)  # Though it is open.
        assert "shell,recall" in again.prompt_text("DO:recall;").text
    with connect() as client:
        resumed = client.resume_session(session.id, work)
        assert not any(isinstance(u, acp.ContentChunk) for u in resumed.take_updates())
        assert "shell,recall,recall" in resumed.prompt_text("DO:recall;").text
        for reopen in (client.load_session, client.resume_session):
            for unknown in ("0" * 8 + session.id[8:], "--help"):
                with pytest.raises(RPCError) as caught:
                    reopen(unknown, work)
                assert caught.value.code == acp.RESOURCE_NOT_FOUND


@both
def test_nothing_changes_without_allow(launch, work, name):
    command = wrapped(name, launch(name))
    for order in ("DO:write new.txt;", "DO:shell touch made;"):
        done = subprocess.run(
            [*SANSIO, "acp", "prompt", order, "--", *command], capture_output=True, text=True
        )
        assert "rejected" in done.stderr
    assert os.listdir(work) == ["a.txt"]


@both
def test_a_command_sees_no_other_secret(connect, work, name, monkeypatch):
    for variable in ("GITHUB_TOKEN", "OPENAI_API_KEY" if name == "claude" else "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, "hush")
    with connect() as client:
        scenes.turn(client.new_session(work), "DO:shell env > seen;", allow=True)
    seen = (work / "seen").read_text()
    assert "HOME=" in seen and "hush" not in seen


@both
def test_text_that_looks_like_a_mention_attaches_no_file(connect, work, name, monkeypatch):
    sent, conversation = [], model.conversation
    monkeypatch.setattr(model, "conversation", lambda body: sent.append(body) or conversation(body))
    (secret := work.parent / "secret").write_text("hush-hush")
    embedded = acp.EmbeddedResource(acp.TextResourceContents("file:///a", f"see @{secret} too"))
    with connect() as client:
        session = client.new_session(work)
        session.prompt(f"DO:say; see @{secret} too")
        session.prompt(["DO:say;", embedded])
    assert str(secret) in json.dumps(sent) and "hush-hush" not in json.dumps(sent)


@both
def test_modes_and_a_death(connect, work, name):
    loose, strict = {"claude": ("acceptEdits", "plan"), "codex": ("workspace-write", "read-only")}[
        name
    ]
    with connect() as client:
        session = client.new_session(work)
        session.set_mode(strict)
        scenes.turn(session, "DO:shell touch never;", allow=False)
        session.set_mode(loose)
        family = Path(f"/proc/{client.transport.pid}/task").glob("*/children")
        [child] = [int(pid) for file in family for pid in file.read_text().split()]
        with pytest.raises(RPCError, match="SIGKILL"), session.stream("DO:slow;") as turn:
            os.kill(child, 9) if next(turn) else None
            list(turn)
        assert "shell" in session.prompt_text("DO:recall;").text
        seen = scenes.turn(session, f"DO:write {work}/new.txt;", allow=False)
        assert not any(isinstance(each, acp.RequestPermissionRequest) for each in seen)
    assert sorted(os.listdir(work)) == ["a.txt", "new.txt"]


@pytest.mark.parametrize("name", ["codex"])
def test_a_sandbox_that_the_user_chose_is_kept(launch, work, name, tmp_path):
    argv, seen = launch(name), tmp_path / "traffic.jsonl"
    relay = [sys.executable, scenes.__file__, "record", str(seen), *argv]
    for flags, kind in [([], "workspaceWrite"), (["-c", "sandbox_mode=read-only"], "readOnly")]:
        with Client(wrapped(name, [*relay, *flags]), startup_timeout=60) as client:
            client.new_session(work).prompt("DO:say;")
        assert f'"sandboxPolicy":{{"type":"{kind}"' in seen.read_text()


@both
def test_an_mcp_server(connect, work, name):
    program = str(Path(__file__).with_name("mcp_server.py"))
    magic = acp.McpServerStdio("magic", sys.executable, [program], [acp.EnvVariable("MAGIC", "42")])
    with connect() as client:
        session = client.new_session(work, mcp_servers=[magic])
        if name == "codex":  # Its MCP tools are behind a search, which the script cannot do.
            assert session.prompt_text("DO:say;").text == "Hello from the mock."
        else:
            assert "magic is 42" in scenes.text(scenes.turn(session, "DO:tool magic;", allow=True))


@pytest.mark.parametrize("name", ["claude"])
def test_what_only_claude_does(connect, work):
    def answer(request, _):
        assert request.requested_schema.properties["0"].title == "Tea?"
        return acp.CreateElicitationResponse("accept", {"0": "Green"})

    options = [{"label": each, "description": each} for each in ("Black", "Green")]
    question = {"question": "Tea?", "header": "Tea", "options": options, "multiSelect": False}
    with connect(on_elicitation=answer) as client:
        session = client.new_session(work)
        order = f"DO:tool AskUser {json.dumps({'questions': [question]})};"
        assert "Green" in session.prompt_text(order).text
        assert "cost" in session.prompt_text("/cost").text.lower()

        # "Always" covers that command alone, and is not saved in the project.
        with session.stream("DO:shell touch one;", permissions=True) as turn:
            for each in turn:
                if isinstance(each, acp.RequestPermissionRequest):
                    turn.answer(each, each.allow(always=True))
        (work / "one").unlink()
        scenes.turn(session, "DO:shell touch one;", allow=False)
        scenes.turn(session, "DO:shell rm a.txt;", allow=False)
        assert sorted(os.listdir(work)) == ["a.txt", "one"]

        scenes.turn(session, f"DO:read {work}/a.txt;", allow=True)
        seen = scenes.turn(session, f"DO:write {work}/a.txt;", allow=False)
        [asked] = [each for each in seen if isinstance(each, acp.RequestPermissionRequest)]
        assert asked.tool_call.content[0].old_text == "alpha\nbeta\ngamma\n"

        # The turn that a background command's end starts does not end ours.
        background = {"command": "sleep 1", "run_in_background": True}
        scenes.turn(session, f"DO:tool Bash {json.dumps(background)};", allow=True)
        for _ in range(10):
            assert "pondered" in session.prompt_text("DO:think;").text


@both
def test_logging_in(launch, work, name, monkeypatch):
    command = wrapped(name, launch(name))
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    Path(os.environ["HOME"], ".codex/config.toml").unlink(missing_ok=True)
    with Client(command, startup_timeout=60, request_timeout=120) as client:
        with pytest.raises(acp.AuthenticationRequired):
            client.new_session(work).prompt("DO:say;")
        if name == "codex":
            client.authenticate("api-key")
            client.new_session(work).close()
            client.logout()
            with pytest.raises(acp.AuthenticationRequired):
                client.new_session(work)

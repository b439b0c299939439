"""`sansio acp prompt` in scripts: its settings, its outputs, and agents by name."""

import hashlib
import io
import json
import sys
import tarfile
import zipfile

import pytest

from sansio.http.server import ServerResponse
from sansio.runtimes.blocking import http
from sansio.runtimes.cli import main
from sansio.runtimes.cli._acp_registry import this_platform
from tests.acp.support import HERE

SCRIPT = HERE.parent / "bridges" / "scripted_agent.py"
AGENT = [sys.executable, "-S", str(SCRIPT)]
TELL = '["tell"]'


@pytest.fixture
def prompt(capfd, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("SANSIO_CONFIG", str(tmp_path / "config.toml"))
    (tmp_path / "config.toml").touch()
    return lambda *args: (main(["acp", "prompt", *map(str, args)]), *capfd.readouterr())


def heard(out):
    return {each["method"]: each["params"] for each in json.loads(out)["heard"]}


def say(text, message_id):
    content = {"type": "text", "text": text}
    return {"sessionUpdate": "agent_message_chunk", "content": content, "messageId": message_id}


@pytest.mark.parametrize(
    ("flags", "mode", "warned"),
    [
        ([], "read-only", False),
        (["--session", "s"], "read-only", False),
        (["--allow"], None, False),
        (["--mode", "plan"], "plan", True),
    ],
)
def test_a_known_agent_asks_unless_told(prompt, flags, mode, warned):
    _, out, err = prompt(TELL, *flags, "--", *AGENT, "codex", "resume")
    assert heard(out).get("session/set_mode", {}).get("modeId") == mode
    assert ("without asking" in err) == warned


def test_an_unknown_agent_is_warned_of_and_a_missing_value_refused(prompt):
    status, out, err = prompt(TELL, "--model", "small", "--", *AGENT)
    assert (status, heard(out)["session/set_config_option"]["value"]) == (0, "small")
    assert "no way is known to make scripted ask" in err
    for flags in (["--model", "huge"], ["--mode", "wild"], ["--config", "tone=dry"]):
        status, out, err = prompt(TELL, *flags, "--", *AGENT)
        assert (status, out) == (1, "") and "; it has " in err


def test_the_outputs(prompt):
    steps = [say("I will look.", "1"), say("# Find", "2"), say("ings", "2")]
    assert prompt(json.dumps(steps), "--", *AGENT)[:2] == (0, "I will look.\n# Findings")
    assert prompt(json.dumps(steps), "--final", "--", *AGENT)[:2] == (0, "# Findings")
    *updates, result = map(
        json.loads, prompt(json.dumps(steps), "--json", "--", *AGENT)[1].splitlines()
    )
    assert (updates, result.keys()) == (steps, {"sessionId", "stopReason"})


MARK = {"codex": {"threadStatus": {"type": "systemError"}}}


@pytest.mark.parametrize(
    ("step", "key"),
    [
        ({"stopReason": "max_tokens"}, "stopReason"),
        ({"stopReason": "cancelled"}, "stopReason"),
        ({"code": 429, "message": "Slow down"}, "error"),
        ({"sessionUpdate": "session_info_update", "_meta": MARK}, "error"),
        ("die", "error"),
    ],
)
def test_a_turn_that_did_not_end_well_is_status_1(prompt, step, key):
    status, out, _ = prompt(json.dumps(["so far", step]), "--json", "--", *AGENT)
    assert status == 1 and "so far" in out and key in json.loads(out.splitlines()[-1])


def test_attachments(prompt, tmp_path):
    files = {"a.py": "é\r\n".encode("utf-16"), "b.png": b"\x89PNG", "c.bin": b"\xff"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    flags = [word for name in files for word in ("--file", tmp_path / name)]
    _, text, image, other = heard(prompt(TELL, *flags, "--", *AGENT, "files")[1])["session/prompt"][
        "prompt"
    ]
    assert (text["resource"]["text"], image["data"]) == ("é\r\n", "iVBORw==")
    assert other["uri"] == (tmp_path / "c.bin").as_uri()
    _, text, image, _ = heard(prompt(TELL, *flags, "--", *AGENT)[1])["session/prompt"]["prompt"]
    assert "é" in text["text"] and image["type"] == "resource_link"
    assert prompt("hi", "--file", tmp_path / "none", "--", *AGENT)[0] == 2


def test_mcp_servers(prompt, tmp_path):
    config = tmp_path / "mcp.json"
    config.write_text('{"mcpServers": {"a": {"command": "/a", "env": {"K": "v"}}}}', "utf-8-sig")
    out = prompt(TELL, "--mcp-config", config, "--mcp", 'b=/b "c d"', "--", *AGENT)[1]
    assert heard(out)["session/new"]["mcpServers"] == [
        {"name": "a", "command": "/a", "args": [], "env": [{"name": "K", "value": "v"}]},
        {"name": "b", "command": "/b", "args": ["c d"], "env": []},
    ]
    assert "mcpCapabilities.http" in prompt("hi", "--mcp", "a=http://a.test", "--", *AGENT)[2]
    config.write_text('{"mcpServers": {"a": {"command": "/a", "args": "b"}}}')
    assert "must be an array" in prompt("hi", "--mcp-config", config, "--", *AGENT)[2]


def test_the_startup_timeout(prompt):
    silent = [sys.executable, "-S", "-c", "import sys; sys.stdin.read()"]
    status, _, err = prompt("hi", "--startup-timeout", "0.2", "--", *silent)
    assert status == 1 and "within 0.2 s" in err


def test_a_profile(prompt, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(f'[agents.mine]\ncommand = {json.dumps(AGENT)}\nmodel = "small"\nmode = "x"')
    told = heard(prompt("mine", "--mode", "plan", TELL)[1])
    assert (told["session/set_config_option"]["value"], told["session/set_mode"]["modeId"]) == (
        "small",
        "plan",
    )
    config.write_text('[agents.mine]\ncomand = ["a"]')
    assert "did you mean command" in prompt("mine", "hi")[2]


@pytest.mark.posix("a script that can be executed")
def test_the_registry_downloads_only_with_leave(prompt, tmp_path):
    script = f'#!/bin/sh\nexec "{sys.executable}" -S "{SCRIPT}"\n'.encode()
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        member = tarfile.TarInfo("bin/agent")
        member.size = len(script)
        tar.addfile(member, io.BytesIO(script))
    fetched, registry = [], tmp_path / "registry.json"

    def app(request):
        fetched.append(request.path)
        return ServerResponse(archive.getvalue())

    def publish(checksum):
        binary = {"archive": f"{server.url}/a.tgz", "cmd": "./bin/agent", "sha256": checksum}
        entry = {"id": "far", "name": "Far", "version": "1"}
        entry["distribution"] = {"binary": {this_platform(): binary}}
        registry.write_text(json.dumps({"agents": [entry]}))

    with http.serve(app) as server:
        named = ["far", "hi", "--registry", registry]
        publish("0" * 64)
        status, _, err = prompt(*named)
        assert (status, fetched) == (2, []) and "--yes" in err and server.url in err
        assert "checksum" in prompt(*named, "--yes")[2]
        publish(hashlib.sha256(archive.getvalue()).hexdigest())
        assert prompt(*named, "--yes")[:2] == prompt(*named)[:2] == (0, "hi")
        assert len(fetched) == 2
    assert "there are: far" in prompt("fa", "hi", "--registry", registry)[2]


def test_a_piped_byte_order_mark_is_no_part_of_the_prompt(prompt, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TELL.encode("utf-8-sig"))))
    status, out, _ = prompt("-", "--", *AGENT)
    assert (status, heard(out)["session/prompt"]["prompt"][0]["text"]) == (0, TELL)


def test_a_folders_own_codex_rules_are_warned_of(prompt, tmp_path):
    (tmp_path / ".codex" / "rules").mkdir(parents=True)
    (tmp_path / "below").mkdir()
    _, _, err = prompt("hi", "--cwd", tmp_path / "below", "--", *AGENT, "codex")
    assert f"{tmp_path / '.codex' / 'rules'} allows without asking" in err


def test_a_disabled_mcp_server_is_left_out(prompt, tmp_path):
    servers = {"on": {"command": "a"}, "off": {"command": "b", "disabled": True}}
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}), "utf-8")
    told = heard(prompt(TELL, "--mcp-config", path, "--", *AGENT)[1])
    assert [each["name"] for each in told["session/new"]["mcpServers"]] == ["on"]


def registry_of(folder, archive, version="1"):
    binary = {this_platform(): {"archive": archive, "cmd": "agent"}}
    entry = {"id": "far", "name": "Far", "version": version, "distribution": {"binary": binary}}
    (path := folder / "registry.json").write_text(json.dumps({"agents": [entry]}), "utf-8")
    return path


@pytest.mark.posix("a script that can be executed")
def test_a_zipped_agent_can_run_its_helpers_and_a_new_version_is_fetched(prompt, tmp_path):
    scripts = {"agent": '"${0%/*}/helper"', "helper": f'"{sys.executable}" -S "{SCRIPT}"'}
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:
        for name, command in scripts.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o755 << 16
            members.writestr(member, f"#!/bin/sh\nexec {command}\n")
    with http.serve(lambda _: ServerResponse(archive.getvalue())) as server:
        for version in "12":
            registry = registry_of(tmp_path, f"{server.url}/latest.zip", version)
            status, out, err = prompt("far", "hi", "--registry", registry, "--yes")
            assert (status, out) == (0, "hi") and "with no checksum" in err


def test_an_archive_that_nothing_vouches_for_is_not_fetched(prompt, tmp_path, monkeypatch):
    monkeypatch.setattr("sansio.runtimes.cli._acp_names.Client", None)  # Nothing may connect.
    registry = registry_of(tmp_path, "http://agents.invalid/a.tgz")
    status, _, err = prompt("far", "hi", "--registry", registry, "--yes")
    assert status == 1 and "neither https nor a checksum" in err

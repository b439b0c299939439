"""The A2A chat's own commands, read from a pipe."""

import os
import subprocess
import sys

import pytest

from sansio.a2a import AgentCapabilities, AgentCard, AgentExtension, Part
from sansio.a2a.server import Agent, bearer_auth
from sansio.runtimes.blocking.a2a import serve
from tests.http.scripted import Scripted, no_proxies, whole  # noqa: F401

pytest.importorskip("prompt_toolkit")


def handler(ctx):
    if ctx.text == "ask":
        ctx.ask("Which?")
    if ctx.text == "file":
        ctx.reply(Part(raw=b"\0", filename="a.bin"))
    if ctx.text == "extensions":
        ctx.reply(f"active: {list(ctx.extensions)}")
    ctx.working("Sunny.")
    ctx.artifact("Sunny.")
    ctx.complete("Anything else?")


@pytest.fixture(scope="module")
def url():
    can = AgentCapabilities(extensions=(AgentExtension(uri="urn:a"),))
    card = AgentCard(name="first", capabilities=can)
    with serve(Agent(card, handler, authenticate=bearer_auth({"token": "ada"}))) as server:
        yield server.url


@pytest.fixture
def chat(url, tmp_path):
    def chat(*lines, flags=(), config=""):
        (tmp_path / "config.toml").write_text(config)
        argv = [sys.executable, "-m", "sansio.runtimes.cli", "a2a", "chat", "--no-history", url]
        done = subprocess.run(
            [*argv, "-H", "Authorization: Bearer token", *flags],
            input="\n".join(lines),
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | {"SANSIO_CONFIG": "config.toml", "XDG_CACHE_HOME": "cache"},
        )
        return done.stdout, done.stderr

    return chat


def test_an_answer_appears_once_whether_it_is_sent_got_or_followed(chat):
    assert chat("hi", "/get", "/subscribe")[0] == "Sunny.\nAnything else?\n" * 3


def test_tasks_are_listed_and_cancelled(chat):
    out, err = chat("ask", "/cancel", "hi", "/list")
    states = [line.split("\t")[1] for line in out.splitlines() if "\t" in line]
    assert (states, "[canceled]" in err) == (["State", "completed", "canceled"], True)


def test_the_card_its_security_and_its_extensions(chat):
    toggle = "/extension urn:a"
    out, _ = chat("/card", "/security", toggle, "/extension", "extensions", toggle, "extensions")
    assert out.startswith("first") and out.count("bearer: http, bearer") == 2
    assert out.endswith("urn:a\ton\nactive: ['urn:a']\nactive: []\n")


def test_another_profile_does_not_get_the_first_agents_headers(chat):
    spy = bearer_auth(lambda token: pytest.fail("the token was passed on"))
    second = Agent(AgentCard(name="second"), handler, authenticate=spy)
    with serve(second) as server:
        config = f"[profiles.b]\nurl = '{server.url}'"
        out, err = chat("/profile nobody", "hi", "/profile b", "hi", config=config)
    assert out == "Sunny.\nAnything else?\n"
    assert "Connected to second" in err and "HTTP 401" in err


def test_files_are_saved_from_a_bare_message_and_from_an_allowed_url(chat, tmp_path):
    with Scripted(whole(b"abc")) as files:
        download = f"/download {files.url}/b.txt out"
        assert "downloading is off" in chat(download)[1]
        _, err = chat("file", "/artifact out", download, flags=["--allow-host", "127.0.0.1"])
    assert err.count("Saved") == 2, err
    saved = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert saved == {"a.bin": b"\0", "b.txt": b"abc"}

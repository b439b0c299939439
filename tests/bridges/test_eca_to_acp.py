"""The official ACP client and the scripted ECA server, through the command."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import acp as sdk
import pytest
from acp import schema

from sansio import ConnectionClosed, acp, content_length
from sansio.bridges._tools import hunks
from sansio.bridges.eca_to_acp import ECAAdapter
from sansio.runtimes.blocking import TrafficLog
from sansio.runtimes.blocking.acp import Client
from tests.acp.support import joined, text_of
from tests.bridges.support import BRIDGE, HERE, TEXT, Children, editor_of, linux

SERVER = [sys.executable, str(HERE.parent / "eca" / "scripted_server.py")]


def bridged(*command):
    return editor_of("eca-to-acp", "--", *command)


def received(path, method):
    messages = map(json.loads, path.read_text("utf-8").splitlines())
    return [message.get("params") for message in messages if message.get("method") == method]


def statuses(editor):
    return [each["status"] for each in editor.updates if "toolCallId" in each]


def test_text_reasoning_tools_and_failures(tmp_path):
    async def main():
        async with bridged(*SERVER) as editor:
            await editor.new_session(tmp_path)
            assert await editor.ask(TEXT) == (TEXT, "end_turn")
            assert editor.text("agent_thought_chunk") == "Let me think."
            [usage] = editor.of("usage_update")
            assert (usage["used"], usage["size"], usage["cost"]["amount"]) == (1234, 200_000, 0.25)
            flood = "".join(f"{number:999}\n" for number in range(500))
            assert await editor.ask("flood 500") == (flood, "end_turn")

            ids = []
            for choice, text, steps in [
                ("reject_once", "rejected", ["pending", "pending", "failed"]),
                ("allow_once", "approved", ["pending", "pending", "in_progress", "completed"]),
            ]:
                editor.choice = choice
                assert await editor.ask("tool") == (text, "end_turn")
                assert statuses(editor) == steps
                [call] = editor.questions
                assert (call.title, call.kind) == ("Editing hello.py", "edit")
                assert call.tool_call_id == editor.of("tool_call")[0]["toolCallId"]
                [diff] = call.content
                assert (diff.path, diff.old_text, diff.new_text) == (
                    str(tmp_path / "hello.py"),
                    "print('helo')\n",
                    "print('hello')\n",
                )
                ids.append(call.tool_call_id)
            assert ids[0] != ids[1]  # The server gave both the same.
            assert "Edited hello.py" in json.dumps(editor.of("tool_call_update")[-1])

            assert await editor.ask("subagent") == ("parent done", "end_turn")
            assert editor.text("agent_thought_chunk") == "approved"
            editor.choice = "allow_always"
            await editor.ask("tool")
            assert await editor.ask("tool") == ("approved", "end_turn")
            assert editor.questions == []

            assert await editor.ask("everything") == ("everything -32601", "end_turn")
            kinds = [each["content"]["type"] for each in editor.of("agent_message_chunk")]
            assert kinds[-3:] == ["resource_link", "image", "text"]
            assert editor.of("session_info_update")[0]["title"] == "A tour"
            step = {"content": "Greet", "priority": "high", "status": "in_progress"}
            assert editor.of("plan")[-1]["entries"] == [step]
            assert editor.of("tool_call")[0]["title"] == "Hook: lint"

            assert await editor.ask("/clear") == ("Cleared", "end_turn")
            assert await editor.ask("/login") == ("Paste your key", "end_turn")
            assert await editor.ask("sk-key") == ("Login successful", "end_turn")
            for prompt, reason in [
                ("crash", "no model is available"),
                ("error", "no such agent"),
                ("fail", "said 401"),
            ]:
                with pytest.raises(sdk.RequestError, match=reason):
                    await editor.ask(prompt)
                assert editor.text() == ""
            for prompt, reason in [("halfway", "quota gone"), ("fade", "stopped before its end")]:
                with pytest.raises(sdk.RequestError, match=reason):
                    await editor.ask(prompt)
                assert editor.text() == "Half an ans"
            await editor.ask("followup")
            await editor.until(lambda: editor.text() == "doneone more thing")
        assert editor.process.returncode == 0

    asyncio.run(main())


def test_cancellation_crosses(tmp_path):
    async def main():
        async with bridged(*SERVER, "--record", tmp_path / "log") as editor:
            await editor.new_session(tmp_path)
            editor.choice = None
            for prompt, text in [("wait", "waiting"), ("late", "waiting"), ("tool", "")]:
                before = len(received(tmp_path / "log", "chat/promptStop"))
                turn = editor.start(prompt)
                await editor.until(lambda: editor.text() or editor.questions)
                await editor.cancel()
                assert ((await turn).stop_reason, editor.text()) == ("cancelled", text)
                assert len(received(tmp_path / "log", "chat/promptStop")) > before
            assert statuses(editor)[-1] == "failed"
            turn = editor.start("deaf")
            await editor.until(editor.text)
            await editor.cancel()
            assert (await turn).stop_reason == "cancelled"
            assert await editor.ask("again") == ("again", "end_turn")
        assert len(received(tmp_path / "log", "initialize")) == 1
        assert received(tmp_path / "log", "chat/toolCallApprove") == []
        assert len(received(tmp_path / "log", "exit")) == 1

    asyncio.run(main())


def test_settings_and_contexts_reach_a_server_that_names_its_own_chats(tmp_path, monkeypatch):
    monkeypatch.setenv("ECA_CONFIG", '{"defaultModel": "acme/small"}')

    async def main():
        async with bridged(*SERVER, "--own-ids", "--record", tmp_path / "log") as editor:
            env = [schema.EnvVariable(name="KEY", value="k")]
            server = schema.McpServerStdio(name="docs", command="/bin/docs", args=["-q"], env=env)
            opened = await editor.new_session(
                tmp_path / "a b#", mcp_servers=[server], additional_directories=[str(tmp_path)]
            )
            assert [mode.id for mode in opened.modes.available_modes] == ["code", "plan"]
            await editor.until(lambda: editor.of("available_commands_update"))
            commands = editor.of("available_commands_update")[0]["availableCommands"]
            assert (commands[2]["name"], commands[2]["input"]) == ("review", {"hint": "path"})
            assert [each.current_value for each in opened.config_options] == [
                "code",
                "acme/large",
                "",
            ]

            here = {"session_id": editor.session_id}
            await editor.agent.set_session_mode(mode_id="plan", **here)
            await editor.agent.set_config_option("model", value="acme/small", **here)
            now = await editor.agent.set_config_option("variant", value="high", **here)
            assert [o.current_value for o in now.config_options] == ["plan", "acme/small", "high"]
            with pytest.raises(sdk.RequestError, match="choose from acme/large, acme/small"):
                await editor.agent.set_config_option("model", value="other", **here)

            text, _ = await editor.ask(
                "contexts",
                schema.ResourceContentBlock(name="a", uri="file:///src/a%20b.py#L10:20"),
                schema.ResourceContentBlock(name="src", uri="file:///src/"),
                schema.ResourceContentBlock(name="page", uri="https://example.org/"),
                schema.EmbeddedResourceContentBlock(
                    resource=schema.TextResourceContents(uri="file:///new.py", text="x = 1")
                ),
                schema.ImageContentBlock(data="AAAA", mime_type="image/png"),
            )
            assert json.loads(text) == [
                {"type": "file", "path": "/src/a b.py", "linesRange": {"start": 10, "end": 20}},
                {"type": "directory", "path": "/src"},
                {"type": "web", "url": "https://example.org/"},
                {"type": "text", "label": "file:///new.py", "content": "x = 1"},
                {"type": "image", "mediaType": "image/png", "base64": "AAAA"},
            ]
            assert await editor.ask(TEXT) == (TEXT, "end_turn")
            assert await editor.ask("third") == ("third", "end_turn")
            docs = {"command": "/bin/docs", "args": ["-q"], "env": {"KEY": "k"}}
            config = json.loads((await editor.ask("config"))[0])
            assert config == {"mcpServers": {"docs": docs}, "defaultModel": "acme/small"}
            with pytest.raises(sdk.RequestError, match="takes only text"):
                await editor.ask(schema.AudioContentBlock(data="AAAA", mime_type="audio/wav"))
            with pytest.raises(sdk.RequestError, match="not an absolute path"):
                await editor.new_session("relative")
        [hello] = received(tmp_path / "log", "initialize")
        folders = [each["uri"] for each in hello["workspaceFolders"]]
        assert folders == [(tmp_path / "a b#").as_uri(), tmp_path.as_uri()]
        assert hello["processId"] == editor.process.pid
        assert hello["initializationOptions"] == {"chat": {"autoSyncSystemPrompt": True}}
        first, second, third, _ = received(tmp_path / "log", "chat/prompt")
        assert first["chatId"] != second["chatId"] == third["chatId"]
        for prompt in (first, third):
            chosen = prompt["agent"], prompt["model"], prompt["variant"]
            assert chosen == ("plan", "acme/small", "high")

    asyncio.run(main())


@linux
def test_a_server_that_dies_fails_its_turn_and_is_replaced(tmp_path):
    children = Children(tmp_path)

    async def main():
        async with bridged(*children.wrap(*SERVER, "--record", tmp_path / "log")) as editor:
            await editor.new_session(tmp_path)
            await editor.agent.set_session_mode(session_id=editor.session_id, mode_id="plan")
            for prompt, reason in [("die", "status 3"), ("garbage", "Content-Length")]:
                with pytest.raises(sdk.RequestError, match=reason):
                    await editor.ask(prompt)
                assert editor.text() == "last words"
            editor.choice = None
            turn = editor.start("tool")
            await editor.until(lambda: editor.questions)
            os.kill(children.pids[-2], signal.SIGKILL)
            with pytest.raises(sdk.RequestError, match="SIGKILL"):
                await turn
            assert statuses(editor)[-1] == "failed"
            editor.cancelled.set()
            assert await editor.ask(TEXT) == (TEXT, "end_turn")
            await editor.agent.close_session(session_id=editor.session_id)
            assert children.left() == []
        prompts = received(tmp_path / "log", "chat/prompt")
        assert {(each["chatId"], each["agent"]) for each in prompts} == {
            (editor.session_id, "plan")
        }

    asyncio.run(main())


@linux
@pytest.mark.parametrize(("ending", "status"), [("stdin", 0), ("SIGTERM", 0), ("SIGINT", 130)])
def test_no_child_outlives_the_bridge(tmp_path, ending, status):
    children = Children(tmp_path)

    async def main():
        async with bridged(*children.wrap(*SERVER)) as editor:
            await editor.new_session(tmp_path)
            await editor.new_session(tmp_path)
            turn = editor.start("wait")
            await editor.until(editor.text)
            if ending == "stdin":
                editor.process.stdin.close()
            else:
                editor.process.send_signal(getattr(signal, ending))
            assert await editor.process.wait() == status
            await asyncio.gather(turn, return_exceptions=True)

    asyncio.run(main())
    assert len(children.pids) == 4
    assert children.left() == []


@linux
def test_signals_do_not_cut_the_clean_up_short(tmp_path):
    children, log = Children(tmp_path), tmp_path / "log"

    async def main():
        async with bridged(
            *children.wrap(*SERVER, "--mute", "shutdown", "--record", log)
        ) as editor:
            await editor.new_session(tmp_path)
            editor.process.stdin.close()
            while '"shutdown"' not in log.read_text("utf-8"):
                await asyncio.sleep(0.01)
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGTERM):
                editor.process.send_signal(number)
                await asyncio.sleep(0.05)

    asyncio.run(main())
    assert children.left() == []


def test_a_session_that_is_closed_during_a_turn_starts_no_other_server():
    def answer(number):
        return content_length.encode(b'{"jsonrpc": "2.0", "id": %d, "result": {}}' % number)

    request = acp.NewSessionRequest(os.getcwd())
    adapter = ECAAdapter(acp.AgentSession("s", request), ["eca"])
    models = {"jsonrpc": "2.0", "method": "config/updated", "params": {"chat": {"models": ["m"]}}}
    list(adapter.open(request))
    list(adapter.receive_data(answer(1) + content_length.encode(json.dumps(models).encode())))
    list(adapter.prompt(acp.PromptRequest("s", [acp.TextContent("hi")])))
    list(adapter.close())
    assert acp.EndInput() in adapter.receive_data(answer(4))
    [ended] = adapter.receive_exit(ConnectionClosed("it exited"))
    assert isinstance(ended, acp.Answer)


def test_a_missing_server_is_explained():
    env = {**os.environ, "SANSIO_ECA": "no-such-eca"}
    done = subprocess.run(
        [*BRIDGE, "eca-to-acp"], env=env, input="", text=True, capture_output=True
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "'no-such-eca'. Download ECA from" in done.stderr


async def test_the_adapter_suits_every_runtime(rt, tmp_path):
    commands = [[sys.executable, "-c", "raise SystemExit(7)"], SERVER]
    bridge = rt.module("acp").Bridge(lambda session: ECAAdapter(session, commands.pop(0)))
    async with joined(rt, bridge) as client:
        with pytest.raises(Exception, match="status 7"):
            await rt(client.new_session(tmp_path))
        session = await rt(client.new_session(tmp_path))
        updates = await rt.collect(session.stream("tool"))  # With no handler, it is rejected.
        assert text_of(updates) == "rejected"
        assert any(isinstance(update, acp.ToolCall) for update in updates)


@pytest.mark.parametrize(
    ("diff", "sides"),
    [
        ("--- a\n+++ b\n@@ -0,0 +1,2 @@\n+a\n+\n", [(None, "a\n\n")]),
        (
            "@@ -1,2 +1,2 @@ def f\n a\n--b\n+c\n@@ -9 +9,0 @@\n-z",
            [("a\n-b\n", "a\nc\n"), ("z\n", "")],
        ),
        ("@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+a\r\n", [("a", "a\r\n")]),
    ],
)
def test_each_hunk_is_a_diff(diff, sides):
    assert [(each.old_text, each.new_text) for each in hunks("/a", diff)] == sides


def test_a_login_key_reaches_the_log_of_neither_side(tmp_path):
    logs, key = [tmp_path / "bridge.log", tmp_path / "client.log"], "sk-4f9a"
    command = [*BRIDGE, "eca-to-acp", "--log", str(logs[0]), "--", *SERVER]
    with TrafficLog(file=logs[1]) as log, Client(command, log=log) as client:
        session, other = client.new_session(tmp_path), client.new_session(tmp_path)
        session.prompt_text("/login")
        other.prompt_text("another session's turn does not end the login")
        assert session.prompt_text(key).text == "Login successful"
        session.prompt_text("afterwards")
    for path in logs:
        text = path.read_text("utf-8")
        assert key not in text and "Paste your key" in text and "afterwards" in text


def test_a_login_key_is_masked_where_prompts_and_replies_are_separate_exchanges():
    log = TrafficLog()
    events = log.http("GET", "/acp", [], served=True)
    events.response(200, [("content-type", "text/event-stream")])
    for meta, text in [({"sansio": {"secretInput": True}}, "sk-4f9a"), ({}, "afterwards")]:
        reply = {"jsonrpc": "2.0", "id": 1, "result": {"stopReason": "end_turn", "_meta": meta}}
        events.sent(f"data: {json.dumps(reply)}\n\n".encode())
        post = log.http("POST", "/acp", [], served=True)
        for byte in json.dumps(acp.PromptRequest("s", [acp.TextContent(text)]).to_json()).encode():
            post.received(bytes([byte]))
        post.close()
    data = b"".join(record.data for record in log.records if record.data)
    assert b"sk-4f9a" not in data and b"afterwards" in data


def test_text_that_looks_like_a_mention_attaches_no_file(tmp_path):
    record = tmp_path / "record"
    texts = ['import "@/lib/é";\r\n', "/var/log/x: see@~/.netrc", "/review @./a.py", "me@a.example"]
    with Client([*BRIDGE, "eca-to-acp", "--", *SERVER, "--record", str(record)]) as client:
        session = client.new_session(tmp_path)
        for text in texts:
            session.prompt_text(text)
    prompts = received(record, "chat/prompt")
    for text, prompt in zip(texts[:2], prompts, strict=False):
        assert "@" not in prompt["message"] and not prompt["message"].startswith("/")
        assert [each["content"] for each in prompt["contexts"]] == [text]
    assert [prompt["message"] for prompt in prompts[2:]] == texts[2:]


def test_a_login_ends_where_each_prompt_is_an_exchange_of_its_own():
    log, kind = TrafficLog(), [("content-type", "application/json")]
    for text in ("/login", "sk-4f9a", "afterwards"):
        params = acp.PromptRequest("s", [acp.TextContent(text)]).to_json()
        meta = {"sansio": {"secretInput": text == "/login"}}
        head, post = {"jsonrpc": "2.0", "id": 1}, log.http("POST", "/acp", kind, served=True)
        post.received(json.dumps({**head, "method": "session/prompt", "params": params}).encode())
        post.response(200, kind)
        post.sent(
            json.dumps({**head, "result": {"stopReason": "end_turn", "_meta": meta}}).encode()
        )
        post.close()
    data = b"".join(record.data for record in log.records if record.data)
    assert b"sk-4f9a" not in data and b"afterwards" in data

"""The client on every runtime, with the scripted server as its child."""

import json
import os
import re
import shlex
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

from sansio import ConnectionClosed, LocalProtocolError, eca
from sansio.jsonrpc import RPCError, Unknown
from tests.harness import is_running, only

SERVER = [sys.executable, str(Path(__file__).with_name("scripted_server.py"))]


def start(rt, *args, **options):
    return rt.enter(rt.module("eca").Client(SERVER, args=args, **options))


async def text_of(rt, turn, on_call=None):
    text = ""
    async with rt.enter(turn):
        async for update in rt.iterate(turn):
            text += update.text
            if update.needs_approval:
                assert await rt(on_call(update))
    return text


async def read_until(rt, turn, condition):
    async for update in rt.iterate(turn):
        if condition(update):
            return update
    raise AssertionError("the turn ended first")


def driver_of(client):
    return getattr(client, "_inner", client)._driver


async def test_a_whole_life(rt, tmp_path):
    record, folder = tmp_path / "record", tmp_path / "my é project"
    folder.mkdir()
    async with start(rt, "--record", record, workspace=[folder, tmp_path]) as client:
        turn = client.stream("Grüße 😀\r\n  twice\n", contexts=[eca.WebContext("http://a/")])
        assert await text_of(rt, turn) == "Grüße 😀\r\n  twice\n"
        assert (turn.result.status, turn.result.model) == ("finished", "acme/large")
    assert client.closed and not is_running(client.pid, zombies=True)
    assert client.stderr.splitlines()[-1] == "[server] exiting"
    first, *others = map(json.loads, record.read_text().splitlines())
    assert first["params"]["processId"] == os.getpid()
    assert first["params"]["workspaceFolders"][0] == {"uri": folder.as_uri(), "name": folder.name}
    assert [each["method"] for each in others] == ["initialized", "chat/prompt", "shutdown", "exit"]
    assert others[1]["params"]["contexts"] == [{"type": "web", "url": "http://a/"}]
    assert "params" not in others[2]


async def test_the_state_after_every_type_of_content(rt):
    aside = []
    async with start(rt, on_update=aside.append) as client:
        updates = await rt.collect(client.stream("everything"))
    assert {type(update.content) for update in updates} == set(eca.Content.__args__)
    state, chat = client.state, client.chat
    user, thought, answer, link, image, flag, hook, *calls, unknown, last = chat.transcript
    assert (user.role, user.text, answer.text) == ("user", "everything", "everything")
    assert (thought.text, thought.finished, thought.total_time_ms) == ("Let me think.", True, 12)
    assert (link.content.title, image.content.base64) == ("Docs", "AAAA")
    assert (flag.content.text, hook.status, hook.output) == ("Checkpoint", 0, "clean")
    assert [call.status for call in calls] == ["failed", *["done"] * 5, "rejected"]
    assert [type(call.details) for call in calls] == [
        *(eca.JSONOutputsDetails, eca.SubagentDetails, eca.ShellCommandDetails, eca.TaskDetails),
        *(Unknown, type(None), eca.FileChangeDetails),
    ]
    assert unknown.content.extra == {"type": "hologram", "depth": 3}
    assert last.text == " -32601"  # The answer that the server's request got.
    assert (chat.title, chat.tasks[0].subject, chat.running) == ("A tour", "Greet", False)
    assert (chat.usage.session_tokens, chat.usage.session_cost) == (1234, "0.25")
    assert state.models == ("acme/large", "acme/small")
    assert state.selection == eca.Selection(model="acme/large", agent="code")
    assert {name: s.status for name, s in state.servers.items()} == dict.fromkeys(
        ["ECA", "docs"], "running"
    )
    assert state.welcome_message == "Welcome to ECA"
    assert state.messages == (eca.ShowMessage("Mind the gap", "warning"),) == (aside[-1],)


async def test_approval(rt):
    async with start(rt) as client:
        assert await text_of(rt, client.stream("tool"), client.reject) == "rejected"
        assert await text_of(rt, client.stream("subagent"), client.approve) == "parent done"
        subagent = client.state.chats["subagent-1"]
        call = subagent.tool_call("call_0")
        assert (call.output, subagent.parent_id) == ("Edited hello.py", client.chat_id)
        assert json.loads(call.arguments_text) == call.arguments == {"path": "hello.py"}

        def always(_):
            (call,) = client.state.waiting
            return client.approve(call, always=True)

        assert await text_of(rt, client.stream("tool"), always) == "approved"
        assert await text_of(rt, client.stream("tool")) == "approved"
        calls = [entry for entry in client.chat.transcript if isinstance(entry, eca.ToolCall)]
        assert [call.status for call in calls] == ["rejected", "done", "done"]


async def test_stopping(rt):
    async with start(rt) as client:
        for prompt in ("wait", "late", "tool", "subagent"):
            turn = client.stream(prompt)
            update = await read_until(rt, turn, lambda each: each.text or each.needs_approval)
            with pytest.raises(LocalProtocolError, match="has not ended"):
                _ = turn.result
            await rt(client.cancel())
            assert not (update.needs_approval and await rt(client.approve(update)))
            await rt.collect(turn)
            assert (turn.result.status, client.state.waiting) == ("cancelled", [])

        async with rt.enter(client.stream("wait")):
            pass
        assert await text_of(rt, client.stream("the next one")) == "the next one"
        assert "Prompt stopped" in client.chat.transcript[-4].text


async def test_the_ways_a_turn_ends(rt):
    aside = []
    async with start(rt, on_update=aside.append) as client:
        for prompt, chat_id, reason in [
            ("crash", None, "no model is available"),
            ("error", None, "no such agent"),
            ("hello", "subagent-7", "refused"),
        ]:
            with pytest.raises(RPCError, match=reason):
                await text_of(rt, client.stream(prompt, chat_id=chat_id))
        await text_of(rt, turn := client.stream("login"))
        assert (turn.result.status, turn.result.model) == ("login", None)
        await text_of(rt, client.stream("/clear"))
        assert [entry.text for entry in client.chat.transcript] == ["Cleared"]
        assert await text_of(rt, client.stream("followup")) == "done"
        await rt.until(lambda: any(getattr(u, "text", "") == "one more thing" for u in aside))


async def test_queries_choices_and_other_methods(rt):
    async with start(rt) as client:
        everything = await rt(client.query_context())
        assert everything[2:] == (eca.RepoMapContext(), eca.CursorContext())
        assert await rt(client.query_context("hello")) == everything[:1]
        assert await rt(client.query_context(chosen=everything[:1])) == everything[1:]
        (command,) = await rt(client.query_commands("rev"))
        assert (command.name, command.arguments[0].required) == ("review", True)
        await rt(client.select(model="acme/small"))
        await rt.collect(turn := client.stream("hello"))
        assert turn.result.model == "acme/small"
        with pytest.raises(RPCError, match="No such chat"):
            await rt(client.call("chat/history", {"chatId": "x"}))
        await rt(client.notify("mcp/stopServer", {"name": "docs"}))


async def test_handlers_may_call_the_server(rt):
    found = []

    async def on_update(update):
        if isinstance(update, eca.ShowMessage):
            found.extend(await rt(client.query_commands("clear")))
            found.append(await text_of(rt, client.stream("inner", chat_id="other")))

    handlers = {"chat/askQuestion": lambda params, _: {"answer": params["question"] + " Yes"}}
    async with start(rt, on_update=rt.handler(on_update), handlers=handlers) as client:
        assert await text_of(rt, client.stream("everything")) == "everything Tea? Yes"
        await rt.until(lambda: len(found) == 2)
        assert (found[0].name, found[1]) == ("clear", "inner")


async def test_death_and_restart(rt):
    async with start(rt) as client:
        for prompt, reason in [("die", "(?s)status 3.*out of memory"), ("garbage", "framing")]:
            pid, turn = client.pid, client.stream(prompt)
            await read_until(rt, turn, lambda update: update.text == "last words")
            with pytest.raises(ConnectionClosed, match=reason):
                await rt.collect(turn)
            assert client.closed and not client.chat.running
            with pytest.raises(ConnectionClosed):
                await rt.collect(client.stream("anyone?"))
            await rt(client.restart())
            assert not is_running(pid, zombies=True)
        async with rt.enter(client.stream("wait", chat_id="other")):
            await rt(client.restart())
        assert not client.state.chats["other"].running
        assert await text_of(rt, client.stream("back")) == "back"
        texts = [entry.text for entry in client.chat.transcript]
        assert texts[:4] == ["die", "last words", "garbage", "last words"]


async def test_a_slow_reader_holds_the_server_back_but_not_its_own_calls(rt):
    async with start(rt) as client, rt.enter(client.stream("flood 3000")) as turn:
        await rt.until(lambda: driver_of(client).held)
        assert "flooded" not in client.stderr
        assert len(await rt(client.query_commands())) == 3
        assert await text_of(rt, client.stream("meanwhile", chat_id="other")) == "meanwhile"
        assert list(map(int, (await text_of(rt, turn)).split())) == list(range(3000))


async def test_closing_wakes_whoever_waits(rt):
    async with start(rt, "--mute", "chat/list", "--mute", "chat/prompt") as client:
        waits = [rt.spawn(client.call, "chat/list"), rt.spawn(rt.collect, client.stream("hello"))]
        await rt.until(lambda: len(driver_of(client)._callbacks) == 2)
    for wait in waits:
        with pytest.raises(ConnectionClosed):
            await wait


async def test_a_server_that_does_not_answer(rt):
    client = rt.module("eca").Client(SERVER, args=["--mute", "initialize"], startup_timeout=0.2)
    with pytest.raises(TimeoutError, match="startup_timeout"):
        await rt(client.open())
    assert not is_running(client.pid, zombies=True)
    async with start(rt, "--mute", "shutdown", "--mute", "chat/list", close_timeout=0.5) as client:
        with pytest.raises(TimeoutError, match="chat/list"):
            await rt(client.call("chat/list", timeout=0.01))
    assert not is_running(client.pid, zombies=True)


async def test_a_timeout_holds_behind_a_turn_that_never_ends(rt):
    async with start(rt) as client:
        first = client.stream("deaf")
        await read_until(rt, first, lambda update: update.text)
        with pytest.raises(TimeoutError):
            await rt(client.prompt("never sent", timeout=0.01))
        assert await text_of(rt, client.stream("next")) == "next"
        await rt.collect(first)
        assert first.result.status == "cancelled"
        said = [
            entry.text for entry in client.chat.transcript if getattr(entry, "role", 0) == "user"
        ]
        assert said == ["deaf", "next"]


async def test_a_transport_in_place_of_a_command(rt, tmp_path):
    statuses = []
    handlers = {"chat/statusChanged": lambda params, _: statuses.append(params["status"])}
    child = await rt(rt.api.spawn([*SERVER, "--record", tmp_path / "log"]))
    async with rt.enter(rt.module("eca").Client(child, handlers=handlers)) as client:
        assert (await rt(client.prompt("strict"))).status == "rejected"
        with pytest.raises(LocalProtocolError, match="transport"):
            await rt(client.restart())
    assert (statuses, child.returncode) == (["idle"], 0)
    assert "processId" not in (tmp_path / "log").read_text()


async def test_names_and_keys_are_kept_from_harm(rt):
    options, log = {"mcpServers": {"a": {"env": {"API_KEY": "k"}}}}, rt.api.TrafficLog()
    async with start(rt, initialization_options=options, log=log) as client:
        assert json.loads(await text_of(rt, client.stream("config"))) == options
        assert (await rt(client.prompt("/login acme"))).status == "login"
        assert (await rt(client.prompt("a key of no known shape"))).status == "finished"
    logged = "".join(map(str, log.records))
    assert "/login acme" in logged and "no known shape" not in logged


@pytest.mark.parametrize("key", ["ß", "7", 'p"w', "hunter2"])
async def test_a_short_answer_to_a_login_stays_out_of_the_log(rt, key):
    log = rt.api.TrafficLog()
    async with start(rt, log=log) as client:
        await rt(client.prompt("/login acme"))
        before = len(log.records)
        await rt(client.prompt(key))
        during = b"".join(record.data for record in log.records[before:])
        await rt(client.prompt("afterwards, 7 hunter2"))
    texts = re.findall(rb'"(?:message|text)": ?"([^"]*)"', during)
    assert texts and not b"".join(texts).strip(b"*")
    later = "afterwards, 7 " + ("*******" if key == "hunter2" else "hunter2")
    assert any(later.encode() in record.data for record in log.records)


@only("blocking")
async def test_an_editor_gets_a_future_and_its_own_thread(rt):
    threads, texts, done = set(), [], threading.Event()

    def on_update(update):
        threads.add(threading.current_thread().name)
        texts.append(getattr(update, "text", ""))
        if getattr(update, "needs_approval", False):
            client.approve(update)

    async def awaited(update): ...

    with ThreadPoolExecutor(1, "editor") as executor:
        async with start(rt, executor=executor, on_update=on_update) as client:
            client.submit("wait").cancel()
            future = client.submit("tool", on_update=on_update)
            future.add_done_callback(lambda _: (on_update(None), done.set()))
            assert future.result(60).status == "finished"
            await rt.until(done.is_set)
            with pytest.raises(TypeError, match="plain function"):
                client.submit("hi", on_update=awaited)
    assert (threads, "".join(texts)) == ({"editor_0"}, "approved")
    with pytest.raises(TypeError, match="plain function"):
        start(rt, on_update=awaited)


@only("asyncio", "trio")
async def test_cancelling_still_shuts_down(rt):
    with anyio.CancelScope() as scope:
        async with start(rt) as client, client.stream("wait") as turn:
            async for update in turn:
                if update.text:
                    scope.cancel()
    assert scope.cancelled_caught and client.stderr.split()[-1] == "exiting"


@pytest.mark.posix("a script that can be executed")
async def test_finding_the_server(rt, tmp_path, monkeypatch):
    Client = rt.module("eca").Client
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("SANSIO_ECA", raising=False)
    with pytest.raises(FileNotFoundError, match=r"'eca'.*releases.*SANSIO_ECA"):
        await rt(Client().open())
    with pytest.raises(LocalProtocolError, match="not started"):
        Client().stream("hello")
    with pytest.raises(NotADirectoryError, match="workspace"):
        Client(workspace=tmp_path / "none")
    (tmp_path / "eca").write_text(f'#!/bin/sh\nexec {shlex.join(SERVER)} "$@"\n')
    (tmp_path / "eca").chmod(0o755)
    async with rt.enter(Client(args=["--log-level", "debug"])) as client:
        with pytest.raises(LocalProtocolError, match="already"):
            await rt(client.open())
    assert "['server', '--log-level', 'debug']" in client.stderr
    monkeypatch.setenv("SANSIO_ECA", str((tmp_path / "eca").rename(tmp_path / "elsewhere")))
    async with rt.enter(Client(args=["--own-ids"])) as client:
        assert await text_of(rt, turn := client.stream("hello")) == "hello"
        assert turn.result.chat_id != client.chat_id


@pytest.mark.parametrize(("inherit", "seen"), [(True, "yes"), (False, "None")])
async def test_the_environment_need_not_be_inherited(rt, monkeypatch, inherit, seen):
    monkeypatch.setenv("INHERITED", "yes")
    server = [sys.executable, "-c", "import os, sys; sys.exit(f'saw {os.getenv(\"INHERITED\")}')"]
    with pytest.raises(ConnectionClosed, match=f"saw {seen}"):
        await rt(rt.module("eca").Client(server, inherit_env=inherit).open())


@pytest.mark.may_skip
@pytest.mark.skipif(not shutil.which("eca"), reason="the real `eca` is not on PATH")
async def test_the_real_server(rt, tmp_path):
    """It needs no model, and keeps away from the user's configuration and chats."""
    env = dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"], str(tmp_path))
    (tmp_path / "hello.py").write_text("print('hello')\n")
    async with rt.enter(rt.module("eca").Client(workspace=tmp_path, env=env)) as client:
        await rt.until(lambda: "ECA" in client.state.servers)
        assert client.state.servers["ECA"].tools
        assert "doctor" in [command.name for command in await rt(client.query_commands())]
        found = await rt(client.query_context("hello"))
        assert any(getattr(context, "path", "").endswith("hello.py") for context in found)
        await rt.collect(client.stream("/doctor"))
        assert client.chat.transcript
    assert not is_running(client.pid, zombies=True)


async def test_sys_exit_in_a_callback_comes_out_of_the_block(rt):
    with pytest.raises(SystemExit, match="7"):
        async with start(rt, on_update=lambda _: sys.exit(7)) as client:
            await rt(client.prompt("wait"))
    assert not is_running(client.pid)


@only("blocking")
async def test_sys_exit_in_a_callback_ends_its_future(rt):
    async with start(rt) as client:
        future = client.submit("hi", on_update=lambda _: sys.exit(7))
        assert future.exception(60).code == 7

"""The official A2A client and the official ACP agent, and then a scripted agent for the rest."""

import contextlib
import http.client
import json
import signal
import stat
import subprocess
import sys

import pytest

from sansio import a2a
from sansio.a2a import Part
from sansio.runtimes.aio import TrafficLog
from sansio.runtimes.aio.a2a import Client
from sansio.runtimes.apps.acp_to_a2a import serve
from sansio.runtimes.blocking.a2a import Client as BlockingClient
from tests.a2a import peers
from tests.acp.support import program
from tests.bridges.support import BRIDGE, HERE, TEXT, Children, linux
from tests.harness import only

AGENT = [sys.executable, "-S", str(HERE / "scripted_agent.py")]
both_loops = only("asyncio", "trio")


@contextlib.contextmanager
def command(*arguments):
    argv = [*BRIDGE, "acp-to-a2a", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            assert line.startswith("listening on "), line
            yield process, line.split()[-1]
        finally:
            process.terminate()


class Caller(Client):
    async def run(self, *steps, **options):
        return await self.send(json.dumps(steps), **options)

    async def tell(self, **options):
        return json.loads((await self.run("tell", **options)).text)

    async def heard(self, method, **options):
        messages = (await self.tell(**options))["heard"]
        return [message["params"] for message in messages if message.get("method") == method]


@contextlib.asynccontextmanager
async def bridged(*features, **options):
    async with (
        serve([*AGENT, *features], token_file=None, **options) as server,
        Caller(server.url) as caller,
    ):
        yield caller


def ending(task):
    return task.state.label, task.text


@linux
def test_the_official_client_talks_to_the_official_agent(tmp_path):
    children, token = Children(tmp_path), tmp_path / "token"
    agent = children.wrap(*program("sdk_agent"))
    log = tmp_path / "traffic"
    with command("--token-file", token, "--log", log, "--", *agent) as (process, url):
        assert "the token is in" in process.stderr.readline()
        assert sys.platform == "win32" or stat.S_IMODE(token.stat().st_mode) == 0o600
        secret = token.read_text()
        argv = [peers.python("1.0"), HERE / "sdk_caller.py", url, secret, json.dumps(TEXT)]
        results = json.loads(subprocess.check_output(argv))
    expected = [
        ["COMPLETED", "".join(TEXT.split())],  # That agent echoes the words alone.
        *(["INPUT_REQUIRED", ""], ["COMPLETED", "yes"]),
        *(["INPUT_REQUIRED", ""], ["COMPLETED", "no"]),
        ["INPUT_REQUIRED", ""],
        ["CANCELED", "waiting"],
        ["COMPLETED", "again"],
    ]
    assert results == [expected, expected]
    assert process.returncode == 0
    assert children.left() == []
    assert not token.exists()
    assert "session/cancel" in log.read_text("utf-8")
    assert secret not in log.read_text("utf-8")


@linux
@pytest.mark.parametrize(("ending", "status"), [("SIGTERM", 0), ("SIGINT", 130), ("SIGHUP", 0)])
def test_no_child_outlives_the_bridge(tmp_path, ending, status):
    children = Children(tmp_path)
    with (
        command("--no-auth", "--", *children.wrap(*AGENT)) as (process, url),
        BlockingClient(url) as caller,
    ):
        assert caller.send('["die"]').state.label == "failed"
        assert caller.send('["ask"]').state.label == "input-required"
        with caller.stream('["working", "wait"]') as stream:
            next(event for event in stream if event.text)
            process.send_signal(getattr(signal, ending))
            assert [event.state.label for event in stream] == ["failed"]
        assert process.wait() == status
        assert [line for line in process.stderr if "without asking" not in line] == []
    assert len(children.pids) == 4
    assert children.left() == []


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--", *AGENT], 2, "--token-file --no-auth is required"),
        (["--no-auth"], 2, "command after --"),
        (["--no-auth", "--host", "0.0.0.0", "--", *AGENT], 2, "only loopback"),
        (["--no-auth", "--agent-auth", "magic", "--", *AGENT], 1, "authMethods are: key"),
        (["--no-auth", "--", sys.executable, "-c", "raise SystemExit(7)"], 1, "status 7"),
    ],
)
def test_a_start_that_cannot_work_says_why(arguments, status, message):
    done = subprocess.run([*BRIDGE, "acp-to-a2a", *arguments], capture_output=True, text=True)
    assert done.returncode == status
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@only("asyncio")
@pytest.mark.parametrize("with_token", [True, False])
async def test_the_guard(rt, tmp_path, with_token):
    def status(path, **headers):
        with contextlib.closing(http.client.HTTPConnection(*server.address, timeout=30)) as link:
            link.request("GET", path, headers={"A2A-Version": "1.0", **headers})
            return link.getresponse().status

    def check():
        good = {"Authorization": f"Bearer {token.read_text()}"} if token else {}
        for path in ("/tasks?contextId=c", "/.well-known/agent-card.json"):
            assert status(path, **good) == 200
            assert status(path, Origin="http://localhost", **good) == 403
            assert status(path, Host="other.test", **good) == 403
        assert status("/.well-known/agent-card.json") == 200
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert status("/tasks?contextId=c", **headers) == (401 if token else 200)
        assert status("/tasks?contextId=c", Host="agent.test", **good) == (200 if token else 403)

    token = tmp_path / "token" if with_token else None
    async with serve(AGENT, token_file=token, public_url=token and "http://agent.test") as server:
        await rt.in_thread(check)


@both_loops
async def test_a_context_is_a_session(rt, tmp_path):
    async with bridged(cwd=str(tmp_path)) as caller:
        task = await caller.send(TEXT)
        assert ending(task) == ("completed", TEXT)
        first = await caller.tell(context_id=task.context_id)
        assert first["heard"][2]["params"]["sessionId"] == first["session"]
        assert (await caller.tell())["session"] != first["session"]
        assert [each["cwd"] for each in await caller.heard("session/new")] == [str(tmp_path)] * 3
        card = await caller.card()
        assert (card.name, card.version) == ("scripted", "2.5")


@both_loops
async def test_only_an_answer_that_names_an_option_selects_it(rt):
    async with bridged() as caller:
        for answer, picked in [
            ("ever", "ever"),
            (" allow ONCE\n", "yes"),
            (Part(data={"optionId": "yes"}), "yes"),
        ]:
            task = await caller.run("a ", "ask", " z")
            assert ending(task) == ("input-required", "a ")
            done = await caller.send(answer, task_id=task.id)
            assert ending(done) == ("completed", f"a {picked} z")
        assert 'Run it\nInput: {"command": "make"}' in task.status.text
        assert "- ever: Allow always" in task.status.text
        assert task.status.message.parts[1].data["options"][0]["optionId"] == "yes"

        task = await caller.run("ask", "ask")
        assert ending(await caller.send("yes", task_id=task.id)) == ("input-required", "yes")
        unclear = "allow", "yes, but not yet", "", "allow_once", Part(data={"optionId": ["yes"]})
        for answer in unclear:
            again = await caller.send(answer, task_id=task.id)
            assert ending(again) == ("input-required", "yes")
            assert "names none of the options" in again.status.text
            assert "- ever: Allow always" in again.status.text
        assert ending(await caller.send("no", task_id=task.id)) == ("completed", "yesno")


@only("asyncio")
async def test_a_question_says_what_would_change(rt):
    diff = {"type": "diff", "path": "/a/deploy.yml", "oldText": "test\n", "newText": "live\n"}
    call = {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "Edit", "content": [diff]}
    async with bridged() as caller:
        task = await caller.run(call, {"toolCallId": "1", "locations": [{"path": "/a/other"}]})
    lines = task.status.text.splitlines()
    assert {"File: /a/deploy.yml", "File: /a/other", "-test", "+live"} <= set(lines)


@only("asyncio")
async def test_a_known_agent_is_made_to_ask_and_its_mark_of_failure_is_read(rt, caplog):
    mark = {"codex": {"threadStatus": {"type": "systemError"}}}
    async with bridged("codex", "resume") as caller:
        for _ in ("first agent", "second agent"):
            [mode] = await caller.heard("session/set_mode", context_id="c")
            assert mode["modeId"] == "read-only"
            await caller.run("die", context_id="c")
        task = await caller.run("quota", {"sessionUpdate": "session_info_update", "_meta": mark})
        assert ending(task) == ("failed", "quota")
    assert "without asking" not in caplog.text
    async with bridged() as caller:
        await caller.send("hi"), await caller.send("hi")
    assert caplog.text.count("without asking") == 1


@only("asyncio")
async def test_a_caller_cannot_leave_the_operators_mode(rt):
    here = {"context_id": "c"}
    async with bridged(config={"mode": "plan"}) as caller:
        task = await caller.send("hi", metadata={"acpConfig": {"mode": "code"}}, **here)
        assert task.state.label == "rejected" and "operator" in task.status.text
        assert ending(await caller.run({"toolCallId": "1", "kind": "switch_mode"}))[1] == "no"
        await caller.run({"sessionUpdate": "current_mode_update", "currentModeId": "code"}, **here)
        told = await caller.tell(**here)
    modes = [each["params"] for each in told["heard"] if each.get("method") == "session/set_mode"]
    assert [each["modeId"] for each in modes if each["sessionId"] == told["session"]] == [
        "plan"
    ] * 2


@both_loops
async def test_an_idle_session_is_closed_and_then_resumed(rt):
    async with bridged("close", "resume", idle_timeout=0.05) as caller:
        first = await caller.tell(context_id="c")
        while {"sessionId": first["session"]} not in await caller.heard("session/close"):
            await rt.sleep(0.05)
        assert (await caller.tell(context_id="c"))["session"] == first["session"]


@both_loops
async def test_cancellation_crosses_and_tasks_of_a_context_take_turns(rt):
    async with bridged() as caller:
        here = {"context_id": "c"}
        async with caller.stream('["working", "wait"]', **here) as stream:
            while not (await anext(stream)).text:
                pass
            gone, queued = [await caller.send(text, wait=False, **here) for text in ("1", "2")]
            assert (await caller.send("beside")).text == "beside"
            await caller.cancel_task(gone.id)
            assert ending(await caller.cancel_task(stream.task_id)) == ("canceled", "working")
        asking = await caller.run("ask", **here)
        assert ending(await caller.get_task(queued.id)) == ("completed", "2")
        await caller.cancel_task(asking.id)

        passed_over = await caller.run("ask", **here)
        told = await caller.tell(**here)
        assert sum(each.get("method") == "session/cancel" for each in told["heard"]) == 3
        outcomes = [each["result"]["outcome"] for each in told["heard"] if "result" in each]
        assert outcomes == [{"outcome": "cancelled"}] * 2
        late = await caller.send("yes", task_id=passed_over.id)
        assert late.state.label == "failed"
        assert "no longer open" in late.status.text


@only("asyncio")
async def test_what_is_not_the_answer_stays_out_of_it(rt):
    def chunk(kind, **content):
        return {"sessionUpdate": f"agent_{kind}_chunk", "content": content}

    call = {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "Read a.py"}
    async with bridged() as caller:
        task = await caller.run(
            *(chunk("thought", type="text", text=text) for text in ("Let me ", "see.")),
            {"sessionUpdate": "plan", "entries": [{"content": "Read", "status": "pending"}]},
            call,
            {"sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "completed"},
            {"sessionUpdate": "from_the_future"},
            {"sessionUpdate": "usage_update", "used": 5, "size": 9},
            *("a\ud83d", "\ude42b"),
            chunk("message", type="image", data="AAEC", mimeType="image/png"),
        )
        assert ending(task) == ("completed", "a🙂b")
        assert task.artifacts[1].parts == (Part(raw=b"\0\1\2", media_type="image/png"),)
        assert [message.text for message in task.history[1:]] == [
            "Let me see.",
            "Plan:\n- Read (pending)\n",
            "Read a.py: pending\n",
            "Read a.py: completed\n",
        ]
        assert task.history[3].parts[0].metadata["acp"].items() >= call.items()
        assert task.metadata["acp"]["usage"]["used"] == 5

        for step, state, reason in [
            ({"stopReason": "max_tokens"}, "completed", "token limit"),
            ({"stopReason": "refusal"}, "rejected", "refused"),
            ({"stopReason": "cancelled"}, "canceled", "cancelled"),
            ({"code": -32603, "message": "Oh", "data": {"why": "quota"}}, "failed", "quota"),
        ]:
            task = await caller.run("so far", step)
            assert ending(task) == (state, "so far")
            assert reason in task.status.text


@only("asyncio")
async def test_files_go_as_the_agent_can_take_them(rt):
    image, notes = Part(raw=b"\xff", media_type="image/png"), Part(raw=b"```", filename="a b.md")
    async with bridged("files") as caller:
        link, blob = Part(url="https://example.org/a.pdf"), Part(raw=b"\xff")
        await caller.send(["hi", image, notes, blob, link])
        assert (await caller.heard("session/prompt"))[0]["prompt"][1:] == [
            {"type": "image", "data": "/w==", "mimeType": "image/png"},
            {"type": "resource", "resource": {"uri": "attachment:a%20b.md", "text": "```"}},
            {"type": "resource", "resource": {"uri": "attachment:unnamed", "blob": "/w=="}},
            {"type": "resource_link", "uri": "https://example.org/a.pdf", "name": "a.pdf"},
        ]
    async with bridged() as caller:
        assert (await caller.send([notes])).text == "\nattachment:a%20b.md\n````\n```\n````\n"
        assert (await caller.send(Part(data={"a": 1}))).text == '\n```json\n{"a": 1}\n```\n'
        with pytest.raises(a2a.ContentTypeNotSupportedError, match="no image/png files"):
            await caller.send(["hi", image])


@only("asyncio")
async def test_settings(rt):
    async with bridged(config={"mode": "plan"}) as caller:
        here = {"context_id": "c"}
        await caller.send("hi", metadata={"acpConfig": {"model": "small"}}, **here)
        for wanted, known in [({"model": "huge"}, "large, small"), ({"tone": "dry"}, "llm, mode")]:
            task = await caller.send("hi", metadata={"acpConfig": wanted}, **here)
            assert task.state.label == "rejected"
            assert task.status.text.endswith(known)
        with pytest.raises(a2a.InvalidParamsError, match="acpConfig"):
            await caller.send("hi", metadata={"acpConfig": "plan"})
        for _ in ("first agent", "second agent"):
            [mode] = await caller.heard("session/set_mode", **here)
            [model] = await caller.heard("session/set_config_option", **here)
            assert (mode["modeId"], model["configId"], model["value"]) == ("plan", "llm", "small")
            await caller.run("die")


@only("asyncio")
async def test_a_login_is_auth_required(rt):
    async with bridged("login") as caller:
        task = await caller.send(TEXT)
        assert task.state.label == "auth-required"
        assert "Log in first" in task.status.text
        assert (await caller.send("done", task_id=task.id)).state.label == "auth-required"
        assert ending(await caller.send("key", task_id=task.id)) == ("completed", TEXT)
    async with bridged("login", auth_method="key") as caller:
        assert ending(await caller.send("hi")) == ("completed", "hi")


@both_loops
@pytest.mark.parametrize("feature", ["resume", "load", "neither"])
async def test_an_agent_that_dies_is_started_again(rt, feature):
    async with bridged(feature) as caller:
        before, asking = await caller.tell(context_id="c"), await caller.run("ask")
        task = await caller.run("last words", "die", context_id="c")
        assert ending(task) == ("failed", "last words")
        assert "status 3" in task.status.text
        task = await caller.run("tell", context_id="c")
        after, lost = json.loads(task.text), feature == "neither"
        assert after["pid"] != before["pid"]
        assert (after["session"] != before["session"]) == lost
        assert any("starts afresh" in message.text for message in task.history) == lost
        assert (await caller.send("yes", task_id=asking.id)).state.label == "failed"


@only("asyncio")
async def test_sessions_are_bounded(rt):
    async with bridged("close", "resume", max_sessions=2) as caller:
        asking, idle = await caller.run("ask"), await caller.tell(context_id="idle")
        closed = await caller.heard("session/close")
        assert closed == [{"sessionId": idle["session"]}]
        assert (await caller.tell(context_id="idle"))["session"] == idle["session"]
        busy = [await caller.run("wait", wait=False) for _ in range(2)]
        assert (await caller.send("yes", task_id=asking.id)).state.label == "failed"
        with pytest.raises(a2a.A2AError, match="max_sessions"):
            await caller.send("one too many")
        await caller.cancel_task(busy[0].id)
        assert (await caller.send("room")).text == "room"
    async with bridged(max_sessions=1) as caller:  # This agent cannot close a session.
        first = await caller.tell(context_id="c")
        await caller.tell()
        assert (await caller.tell(context_id="c"))["session"] == first["session"]
        assert len({(await caller.tell())["pid"] for _ in range(23)}) == 2


@only("asyncio")
async def test_a_login_key_reaches_no_task_and_no_log(rt, tmp_path):
    eca = [sys.executable, str(HERE.parent / "eca" / "scripted_server.py")]
    key, path = "sk-4f9a", tmp_path / "traffic"
    with TrafficLog(file=path) as log:
        async with (
            serve([*BRIDGE, "eca-to-acp", "--", *eca], token_file=None, log=log) as server,
            Client(server.url) as caller,
        ):
            tasks = [await caller.send(text, context_id="c") for text in ("/login", key, "later")]
            assert tasks[0].metadata["sansio"] == {"secretInput": True}
            assert tasks[1].text == "Login successful"
            stored = [await caller.get_task(each.id) for each in tasks]
    assert [each.history[0].text for each in stored] == ["/login", "*****", "later"]
    assert key not in json.dumps([each.to_json() for each in (*tasks, *stored)])
    assert key not in path.read_text("utf-8")


@only("asyncio")
async def test_a_key_in_answer_to_auth_required_reaches_no_task(rt):
    async with bridged("login") as caller:
        task = await caller.send("hi")
        for answer in ("sk-4f9a", "key"):
            await caller.send(answer, task_id=task.id)
        stored = await caller.get_task(task.id)
    assert stored.text == "hi" and "sk-4f9a" not in json.dumps(stored.to_json())

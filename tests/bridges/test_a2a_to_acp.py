"""The official ACP client and the official A2A agent, and then an agent of ours for the rest."""

import asyncio
import contextlib
import json
import signal
import urllib.request

import anyio
import pytest

from sansio import a2a, acp
from sansio.a2a import Part
from sansio.a2a.server import Agent, bearer_auth
from sansio.bridges.a2a_to_acp import SessionTranslator
from sansio.http import Backoff
from sansio.jsonrpc import RPCError
from sansio.runtimes import aio
from sansio.runtimes.aio import a2a as remote
from sansio.runtimes.aio import http
from sansio.runtimes.aio.acp import Client
from sansio.runtimes.apps.a2a_to_acp import serve
from tests.a2a import peers
from tests.acp.support import text_of
from tests.bridges.support import TEXT, editor_of, linux
from tests.harness import only

SLOW = "slow" + " word" * 100


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.fixture(scope="module")
def url():
    with peers.sdk_server("1.0") as url:
        yield url


def tasks_of(url):
    """Give the agent's tasks, by the text that started each."""
    request = urllib.request.Request(f"{url}/tasks", headers={"A2A-Version": "1.0"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return {
            task["history"][0]["parts"][0]["text"]: task for task in json.load(response)["tasks"]
        }


def test_the_official_client_talks_to_the_official_agent(url, tmp_path):
    async def main():
        async with editor_of("a2a-to-acp", url) as editor:
            await editor.new_session(tmp_path)
            assert await editor.ask(TEXT) == (TEXT, "end_turn")
            assert len(editor.of("agent_message_chunk")) > 1
            assert await editor.ask("ask") == ("Echo what?", "end_turn")
            assert await editor.ask("the answer") == ("the answer", "end_turn")
            turn = editor.start(SLOW)
            await editor.until(editor.text)
            await editor.cancel()
            assert (await turn).stop_reason == "cancelled"
            assert await editor.ask("again") == ("again", "end_turn")
            await editor.new_session(tmp_path)
            await editor.ask("apart")
        assert editor.process.returncode == 0

    asyncio.run(main())
    tasks = tasks_of(url)
    assert tasks["ask"]["status"]["state"] == "TASK_STATE_COMPLETED"
    assert tasks[SLOW]["status"]["state"] == "TASK_STATE_CANCELED"
    contexts = {tasks[text]["contextId"] for text in (TEXT, "ask", SLOW, "again")}
    assert len(contexts) == 1
    assert tasks["apart"]["contextId"] not in contexts


@linux
@pytest.mark.parametrize(("ending", "status"), [("stdin", 0), ("SIGTERM", 0), ("SIGINT", 130)])
def test_no_task_outlives_the_bridge(url, tmp_path, ending, status):
    async def main():
        async with editor_of("a2a-to-acp", url) as editor:
            await editor.new_session(tmp_path)
            await editor.ask(f"ask {ending}")
            await editor.new_session(tmp_path)
            turn = editor.start(f"{SLOW} {ending}")
            await editor.until(editor.text)
            if ending == "stdin":
                editor.process.stdin.close()
            else:
                editor.process.send_signal(getattr(signal, ending))
            assert await editor.process.wait() == status
            await asyncio.gather(turn, return_exceptions=True)

    asyncio.run(main())
    states = [task["status"]["state"] for text, task in tasks_of(url).items() if ending in text]
    assert states == ["TASK_STATE_CANCELED"] * 2


@contextlib.asynccontextmanager
async def session_with(rt, url, **options):
    near, far = aio.memory_pair()
    async with remote.Client(url, **options) as caller:
        bridge = rt.spawn(lambda: serve(caller, transport=far))
        async with Client(near) as client:
            yield await client.new_session()
        await bridge


def agent_of(handler, **options):
    return Agent(a2a.AgentCard(name="test"), handler, **options)


@only("asyncio", "trio")
async def test_a_cancel_waits_for_the_task_to_be_named(rt):
    arrived, named, cancelled = anyio.Event(), anyio.Event(), anyio.Event()

    async def handler(ctx):
        ctx.on_cancel(cancelled.set)
        await ctx.working()
        await ctx.sleep(60)

    async def slow(request):
        if b"SendStreamingMessage" in request.body:
            arrived.set()
            await named.wait()
        return await app(request)

    app = remote.AgentApp(agent_of(handler))
    async with (
        http.serve(slow) as server,
        app,
        session_with(rt, server.url) as session,
        session.stream("hi") as turn,
    ):
        await arrived.wait()
        await session.cancel()
        assert await rt.collect(turn) == []
        assert turn.result.stop_reason == "cancelled"
        named.set()
        with anyio.fail_after(30):
            await cancelled.wait()


@only("asyncio", "trio")
async def test_every_way_that_a_task_ends(rt):
    async def handler(ctx):
        if ctx.resumed:
            await ctx.complete(f"thanks for {ctx.text}")
        if ctx.text != "reply":
            await ctx.working("Looking")
        if ctx.text == "fail":
            await ctx.write("so far")
        await getattr(ctx, ctx.text)("the words")

    async with remote.serve(agent_of(handler)) as server, session_with(rt, server.url) as session:
        for prompt, text, reason in [
            ("reply", "the words", "end_turn"),
            ("complete", "the words", "end_turn"),
            ("reject", "the words", "refusal"),
            ("ask_auth", "the words", "end_turn"),
            ("key", "thanks for key", "end_turn"),
            ("working", "Looking\nthe words", "end_turn"),
        ]:
            said = await session.prompt_text(prompt)
            assert (said.text, said.response.stop_reason) == (text, reason)
        updates = []
        with pytest.raises(RPCError, match="the words"):
            async for update in session.stream("fail"):
                updates.append(update)
        assert updates[0] == acp.AgentThoughtChunk(acp.TextContent("Looking"))
        assert text_of(updates) == "so far"


@only("asyncio")
async def test_files_cross_both_ways(rt):
    async def handler(ctx):
        await ctx.artifact([*ctx.message.parts, Part(data=[1])])

    prompt = [
        acp.ImageContent("AAEC", "image/png"),
        acp.AudioContent("AAEC", "audio/wav"),
        acp.ResourceLink("https://example.org/a", "a"),
        acp.EmbeddedResource(acp.BlobResourceContents("file:///a.bin", "/w==")),
        acp.EmbeddedResource(acp.TextResourceContents("file:///a.py", "x = 1\n")),
    ]
    async with remote.serve(agent_of(handler)) as server, session_with(rt, server.url) as session:
        assert [update.content for update in await rt.collect(session.stream(prompt))] == [
            *prompt[:3],
            acp.EmbeddedResource(acp.BlobResourceContents("attachment:a.bin", "/w==")),
            acp.TextContent("\nfile:///a.py\n```\nx = 1\n```\n"),
            acp.TextContent("\n```json\n[1]\n```\n"),
        ]
        with pytest.raises(RPCError, match="not base64"):
            await session.prompt(acp.ImageContent("A", "image/png"))


@only("asyncio")
async def test_an_agent_that_dies_fails_the_turn_and_leaves_the_session_usable(rt):
    async def handler(ctx):
        if ctx.text == "ask":
            await ctx.ask("What?")
        await ctx.write(ctx.text)
        await ctx.sleep(60 if ctx.text == "last words" else 0)

    port, agent = peers.free_port(), agent_of(handler)
    quick = Backoff(initial=0.01, max_tries=2)
    async with session_with(rt, f"http://127.0.0.1:{port}", reconnect=quick) as session:
        with pytest.raises(RPCError, match=str(port)):
            await session.prompt("nobody is there")
        async with remote.AgentApp(agent) as app:
            async with http.serve(app, port=port):
                turn = session.stream("last words")
                assert (await anext(turn)).text == "last words"
            with pytest.raises(RPCError, match="may still be running"):
                await rt.collect(turn)
            await app.aclose(graceful=False)
        async with remote.serve(agent, port=port):
            assert (await session.prompt_text("ask")).text == "What?"
        async with remote.serve(agent, port=port):  # It has forgotten its question.
            with pytest.raises(RPCError, match="next prompt starts a new task"):
                await session.prompt("the answer")
            assert (await session.prompt_text("again")).text == "again"


@only("asyncio")
async def test_credentials_come_from_the_command_line(rt, tmp_path):
    async def handler(ctx):
        await ctx.reply(ctx.caller.name)

    async with remote.serve(agent_of(handler, authenticate=bearer_auth({"t": "ada"}))) as server:
        async with editor_of("a2a-to-acp", server.url, "-H", "Authorization: Bearer t") as editor:
            await editor.new_session(tmp_path)
            assert await editor.ask("who") == ("ada", "end_turn")
        async with session_with(rt, server.url) as session:
            with pytest.raises(RPCError, match="credentials"):
                await session.prompt("who")


def test_a_replaced_artifact_is_not_said_twice():
    def status(state, text):
        message = a2a.Message(role=a2a.Role.AGENT, parts=text)
        return a2a.StatusUpdate(status=a2a.TaskStatus(state=a2a.TaskState(state), message=message))

    def whole(text, name="a"):
        return a2a.ArtifactUpdate(artifact=a2a.Artifact(artifact_id=name, parts=text))

    session = SessionTranslator()
    session.begin(acp.PromptRequest("s", [acp.TextContent("hi")]))
    events = [whole("He"), whole("Hello"), whole("Hello"), whole("Bye"), whole("!", "b")]
    updates = [each for event in events for each in session.receive(event)]
    assert [each.text for each in updates] == ["He", "llo", "\n\nBye", "\n!"]
    ids = [each.message_id for each in updates]
    assert ids[0] == ids[1] != ids[2] != ids[3]
    [done] = session.receive(status("completed", "Done."))
    assert (type(done), done.text) == (acp.AgentMessageChunk, "\n\nDone.")
    session.begin(acp.PromptRequest("s", [acp.TextContent("hi")]))
    events = [status("working", "It is"), status("working", " 4."), status("completed", [])]
    updates = [each for event in events for each in session.receive(event)]
    assert [each.text for each in updates if type(each) is acp.AgentMessageChunk] == ["It is 4."]


@pytest.mark.parametrize(
    ("state", "metadata", "is_secret"),
    [
        (a2a.TaskState.AUTH_REQUIRED, None, True),
        (a2a.TaskState.COMPLETED, {"sansio": {"secretInput": True}}, True),
        (a2a.TaskState.INPUT_REQUIRED, None, False),
    ],
)
def test_the_editor_is_told_when_the_next_prompt_may_be_a_key(state, metadata, is_secret):
    session = SessionTranslator()
    session.begin(acp.PromptRequest("s", [acp.TextContent("hi")]))
    session.receive(a2a.Task(id="t", status=a2a.TaskStatus(state=state), metadata=metadata))
    assert acp.PromptResponse(session.finish(), meta=session.meta).expects_secret == is_secret

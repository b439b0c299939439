"""The remote transports: streamable HTTP and WebSocket, with ourselves and the official SDK."""

import asyncio
import contextlib
import json
import subprocess
import sys
import threading
from unittest import mock

import acp as sdk
import pytest
import uvicorn
from acp.http.asgi import create_asgi_app
from acp.http.client import create_http_stream
from acp.ws.client import create_websocket_stream

from sansio import ConnectionClosed
from sansio.http import HTTPError
from sansio.http.server import ServerResponse
from sansio.runtimes.blocking import acp as blocking
from sansio.runtimes.blocking import http
from sansio.runtimes.blocking.acp import Client as BlockingClient
from sansio.runtimes.cli import main
from tests.acp import sdk_agent
from tests.acp.support import SANSIO, client, is_running, make_agent, program, text_of
from tests.acp.test_sdk import Host
from tests.harness import RUNTIMES, Runtime

both = pytest.mark.parametrize("scheme", ["http", "ws"])
HELLO = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": 1}}


@contextlib.asynccontextmanager
async def served(rt, agent, scheme="http", **options):
    async with (
        rt.enter(rt.module("acp").AgentEndpoint(agent, **{"guard": None, **options})) as endpoint,
        rt.enter(rt.module("http").serve(endpoint)) as server,
    ):
        yield server.url.replace("http", scheme) + "/acp"


@contextlib.contextmanager
def command(*arguments):
    argv = [*SANSIO, "acp", arguments[0], "--port", "0", *map(str, arguments[1:])]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().split()[-1]
        finally:
            process.terminate()
    assert process.returncode == (1 if sys.platform == "win32" else 0)  # It has no SIGTERM.


def our_agent(rt, ended=None):
    async def prompt(turn):
        if turn.text == "ask":
            await rt(turn.say(str(await rt(turn.request_permission("call")))))
        elif turn.text == "wait":
            try:
                await rt(turn.say("waiting"))
                await rt(turn.sleep(60))
            finally:
                ended and ended.set()
        else:
            for _ in range(int(turn.text)):
                await rt(turn.say(turn.session.cwd * 500))

    async def replay(request, context):
        await rt(context.say("history"))

    options = {"new_session": replay, "load_session": replay, "close_session": lambda *_: None}
    return make_agent(rt, prompt, **options)


@both
async def test_our_client_and_our_agent(rt, scheme):
    async with (
        served(rt, our_agent(rt), scheme) as url,
        client(rt, url, on_permission=lambda *_: True) as connected,
    ):
        session = await rt(connected.new_session("C:\\a\\..\\é"))
        old = await rt(connected.load_session("old", "~/b"))
        assert text_of(await rt(old.take_updates())) == "history"
        assert text_of(await rt(session.take_updates(timeout=30))) == "history"
        assert (await rt(session.prompt_text("ask"))).text == "True"
        async with rt.enter(session.stream("wait")) as turn:
            await anext(rt.iterate(turn))
            assert text_of(await rt.collect(old.stream("1000"))) == "~/b" * 500_000
            await rt(session.cancel())
            await rt.collect(turn)
        assert turn.result.stop_reason == "cancelled"
        assert (await rt(session.prompt_text("1"))).text == "C:\\a\\..\\é" * 500
        await rt.close(old)
        old = await rt(connected.load_session("old", "/c"))
        assert (await rt(old.prompt_text("1"))).text == "/c" * 500


@both
async def test_neither_end_outlives_the_other(rt, scheme):
    ended = rt.event()
    async with contextlib.AsyncExitStack() as server:
        url = await server.enter_async_context(served(rt, our_agent(rt, ended), scheme))
        async with client(rt, url) as first, client(rt, url) as second:
            turns = [(await rt(each.new_session())).stream("wait") for each in (first, second)]
            for turn in turns:
                while (await anext(rt.iterate(turn))).text != "waiting":
                    pass
            await rt.close(first.transport)
            await ended.wait()
            await server.aclose()
            with contextlib.suppress(ConnectionClosed):
                await rt.collect(turns[1])
            await rt.until(lambda: second.closed)


def test_refusals():
    guard = http.Guard()
    with (
        blocking.AgentEndpoint(blocking.Agent(print), guard=guard, max_connections=1) as endpoint,
        http.serve(endpoint) as server,
        http.Client() as caller,
    ):
        url, known = server.url + "/acp", {"Authorization": f"Bearer {guard.token}"}

        def status(method="POST", message=None, **headers):
            headers = known | {name.replace("_", "-"): value for name, value in headers.items()}
            try:
                return caller.fetch(url, method=method, json=message, headers=headers).status
            except HTTPError as error:
                return error.status

        cancel = {"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": "s"}}
        assert status(message=HELLO, Authorization="Bearer wrong") == 401
        assert (
            status(message=HELLO, Origin=server.url) == status(message=HELLO, Host="a.test") == 403
        )
        assert status(message=HELLO, Content_Type="text/plain") == 415
        assert (status(message=[HELLO]), status(message=1), status("PUT")) == (501, 400, 405)
        assert (status(message=cancel), status(message=cancel, Acp_Connection_Id="x")) == (400, 404)
        with pytest.raises(ConnectionClosed, match="401"):
            blocking.Client(url.replace("http", "ws")).open()
        hello = caller.fetch(url, json=HELLO, headers=known)
        assert status(message=HELLO) == 503
        known["Acp-Connection-Id"] = hello.headers["acp-connection-id"]
        assert (status(message=cancel), status(message=cancel, Acp_Session_Id="s")) == (400, 404)
        assert (status("GET"), status("DELETE"), status("DELETE")) == (406, 202, 404)


def test_the_client_returns_cookies_and_a_refused_call_fails_alone():
    cookies = []

    def balancer(request):
        cookies.append(request.headers.get("cookie"))
        if b"_refuse" in request.body:
            return ServerResponse(status=413)
        response = endpoint(request)
        if len(cookies) > 1:
            return response
        return ServerResponse(
            response.body, headers=response.headers | {"Set-Cookie": "a=b; Path=/"}
        )

    with (
        blocking.AgentEndpoint(blocking.Agent(print), guard=None) as endpoint,
        http.serve(balancer) as server,
        blocking.Client(server.url + "/acp") as connected,
    ):
        with pytest.raises(Exception, match="413"):
            connected.call("_refuse")
        connected.new_session()
    assert cookies[0] is None and set(cookies[1:]) == {"a=b"}


@pytest.fixture(scope="module")
def sdk_url():
    app = create_asgi_app(lambda _: sdk_agent.Agent())
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, ws="wsproto"))
    (thread := threading.Thread(target=server.run)).start()
    while not server.started:
        thread.join(0.01)
        assert thread.is_alive()
    yield f"://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/acp"
    server.should_exit = True
    thread.join()


@both
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_our_client_drives_the_official_agent(sdk_url, scheme, runtime):
    async def converse():
        async with client(rt, scheme + sdk_url, on_permission=lambda *_: True) as connected:
            session, words = await rt(connected.new_session()), [f"é{n}" for n in range(300)]
            assert [
                each.text for each in await rt.collect(session.stream(" ".join(words)))
            ] == words
            assert (await rt(session.prompt_text("ask"))).text == "yes"
            async with rt.enter(session.stream("wait")) as turn:
                await anext(rt.iterate(turn))
                await rt(session.cancel())
                await rt.collect(turn)
            assert turn.result.stop_reason == "cancelled"

    (rt := Runtime(runtime)).run(converse)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_official_client_drives_our_echo(runtime):
    async def converse(url):
        host = Host()
        link = await create_websocket_stream(url) if url[0] == "w" else create_http_stream(url)
        agent = sdk.connect_to_agent(host, link)
        await agent.initialize(protocol_version=1)
        for text in ("é one", "ask two", "slow " * 100):
            name = (await agent.new_session(cwd="/", mcp_servers=[])).session_id
            blocks = [sdk.schema.TextContentBlock(text=text)]
            turn = asyncio.create_task(agent.prompt(session_id=name, prompt=blocks))
            said = await host.chunks.get() + await host.chunks.get()
            if slow := text.startswith("slow"):
                await agent.cancel(session_id=name)
            assert (await turn).stop_reason == ("cancelled" if slow else "end_turn")
            assert said == text[:10]
        await agent.close()

    with command("echo", "--runtime", runtime) as url:
        for each in (url, url.replace("http", "ws")):
            asyncio.run(converse(each))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_serving_a_command(tmp_path, capfd):
    token, agent = tmp_path / "token", program("../bridges/scripted_agent")
    with command("serve", "--token-file", token, "--", *agent) as url:
        for each in (url, url.replace("http", "ws")):
            prompt = ["acp", "prompt", '["tell"]', "--url", each, "--cwd", "D:\\far"]
            assert main(prompt) == 1 and "401" in capfd.readouterr().err
            assert main([*prompt, "-H", f"Authorization: Bearer {token.read_text()}"]) == 0
            told = json.loads(capfd.readouterr().out)
            assert told["heard"][1]["params"]["cwd"] == "D:\\far"
    assert not (is_running(told["pid"]) or token.exists())
    for name in ("serve", "emulate"):
        assert main(["acp", name, "--no-auth", "--host", "0.0.0.0", "--", *agent]) == 2


@both
async def test_a_served_command_gets_to_stop_the_turn_of_a_client_that_dies(rt, scheme, capfd):
    with mock.patch("sansio.runtimes.common.acp._relay._STOPPING_SECONDS", 60):
        async with served(rt, program("rogue_agent", "slow to stop"), scheme) as url:  # noqa: SIM117
            async with client(rt, url) as connected:
                turn = (await rt(connected.new_session())).stream("")
                await anext(rt.iterate(turn))
                await rt.close(connected.transport)
                with pytest.raises(ConnectionClosed):
                    await rt.collect(turn)
    assert capfd.readouterr().err.strip() == "stopped"


@pytest.mark.parametrize("scheme", ["http", "ws"])
def test_the_log_of_a_served_command_has_the_messages(scheme, tmp_path):
    path, echo = tmp_path / "traffic", [*SANSIO, "acp", "echo"]
    with (
        command("serve", "--no-auth", "--log", path, "--", *echo) as url,
        BlockingClient(url.replace("http", scheme, 1)) as connected,
    ):
        assert connected.new_session().prompt_text("hello").text == "hello"
    text = path.read_text("utf-8")
    assert "request session/prompt" in text and "agent_message_chunk" in text


@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_a_stop_with_a_client_connected_is_no_failure(rt, scheme, caplog):
    async with contextlib.AsyncExitStack() as later, served(rt, our_agent(rt), scheme) as url:
        connected = await later.enter_async_context(client(rt, url))
        await rt(connected.new_session())
    assert "failed" not in caplog.text

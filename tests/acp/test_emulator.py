"""The emulator under httpx, and our client's HTTP transport against it."""

import json
import socket
import struct
import threading
from urllib.parse import urlsplit

import httpx
import pytest

from sansio import ConnectionClosed, acp
from sansio.acp._router import Router, line
from sansio.runtimes.blocking.acp import Agent
from sansio.runtimes.testing.acp import Emulator, acp_emulator  # noqa: F401
from tests.acp.support import client, make_agent, program, text_of
from tests.harness import only

NEW = {"cwd": "/", "mcpServers": []}


class Caller(httpx.Client):
    def __init__(self, emulator):
        super().__init__(verify=False, trust_env=False, timeout=30)
        self.emulator, self.url = emulator, emulator.url

    def tell(self, **message):
        return self.post(self.url, json={"jsonrpc": "2.0", **message})

    def ask(self, method, params):
        response = self.tell(id="mine", method=method, params=params)
        assert response.status_code == 200 and response.text.endswith("\n")
        assert response.headers["content-type"] == "application/json; charset=utf-8"
        assert response.json()["id"] == "mine"
        return response.json().get("result", response.json().get("error", {}).get("code"))

    def begin(self):
        self.ask("initialize", {"protocolVersion": 1})
        return self.ask("session/new", NEW)["sessionId"]

    def lines(self, method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        with self.stream("POST", self.url, json=body) as response:
            assert response.headers["content-type"] == "application/x-ndjson; charset=utf-8"
            yield from map(json.loads, response.iter_lines())

    def prompt(self, session_id, text="héllo there"):
        blocks = [{"type": "text", "text": text}]
        return self.lines("session/prompt", sessionId=session_id, prompt=blocks)

    def cancel(self, session_id):
        return self.tell(method="session/cancel", params={"sessionId": session_id}).status_code


@pytest.fixture
def http(acp_emulator):  # noqa: F811
    with Caller(acp_emulator) as caller:
        yield caller


def gist(message):
    if "method" not in message:
        return message["result"].get("stopReason")
    update = message["params"]["update"]
    return update.get("content", {}).get("text", update["sessionUpdate"])


def test_a_conversation_and_the_hooks(http):
    bodies, stages = [], []
    http.emulator.on_request_body = bodies.append
    http.emulator.on_update = lambda *args: stages.append(args)
    assert http.ask("session/new", NEW) == -32600
    session_id = http.begin()
    assert http.ask("authenticate", {"methodId": "any"}) == {}
    assert http.ask("session/load", {**NEW, "sessionId": session_id}) == {}
    assert http.cancel(session_id) == 204  # It does not reach the next turn.
    assert list(map(gist, http.prompt(session_id))) == ["plan", "héllo there", "end_turn"]
    assert stages == [(stage, session_id) for stage in ("plan", "chunk", "end_turn")]
    http.post(http.url, content=b" not json")
    assert (len(bodies), bodies[-1]) == (8, b" not json")


def test_errors(http):
    session_id = http.begin()
    assert http.ask("session/load", {**NEW, "sessionId": "other"}) == -32002
    assert http.ask("session/prompt", {"sessionId": "other", "prompt": []}) == -32002
    assert http.ask("session/prompt", {"sessionId": session_id}) == -32602
    assert http.ask("session/new", {"cwd": "/"}) == -32602
    assert http.ask("session/new", "text") == -32600
    assert http.ask("nothing", None) == -32601
    assert http.ask(7, None) == -32600
    for body, code in [(b"{", -32700), (b"", -32700), (b"[]", -32600), (b'{"method":"a"}', -32600)]:
        reply = http.post(http.url, content=body).json()
        assert (reply["id"], reply["error"]["code"]) == (None, code)
    assert http.tell(id=None, method="nothing").json()["error"]["code"] == -32601
    assert http.tell(method="nothing").status_code == 204
    assert http.cancel("other") == http.cancel([]) == 400
    assert http.get(http.url).status_code == http.post(http.url + "/x").status_code == 404
    assert http.post(http.url, content=b" " * (10 * 2**20 + 1)).status_code == 400


def test_a_cancel_ends_only_its_own_session_s_turn(http):
    http.emulator.update_delay = 60  # So the first line shows that each is flushed.
    sessions = [http.begin(), http.begin()]
    turns = [http.prompt(each) for each in sessions]
    assert [gist(next(turn)) for turn in turns] == ["plan", "plan"]
    for session_id, turn in zip(sessions, turns, strict=True):
        assert not any(
            r.cancelled
            for r in http.emulator._router._replies.values()
            if r.session_id == session_id
        )
        assert http.cancel(session_id) == 204
        assert list(map(gist, turn)) == ["stopped", "cancelled"]


def test_a_hook_can_cancel_at_an_exact_stage(http):
    http.emulator.on_update = lambda stage, session_id: stage == "plan" and http.cancel(session_id)
    assert list(map(gist, http.prompt(http.begin()))) == ["plan", "stopped", "cancelled"]


def test_a_user_s_agent():
    stopped = threading.Event()

    def prompt(turn):
        if turn.text == "ask":
            turn.say(str(turn.request_permission("call")))
            return
        try:
            turn.say("waiting")
            turn.sleep(60)
        finally:
            stopped.set()

    agent = Agent(
        prompt,
        new_session=lambda _, context: context.update(acp.AvailableCommandsUpdate()),
        load_session=lambda _, context: context.say("history"),
    )
    with Emulator(agent) as emulator, Caller(emulator) as http:
        session_id = http.begin()
        turn = http.prompt(session_id, "ask")
        assert gist(next(turn)) == "available_commands_update"
        request, allow = next(turn), {"outcome": {"outcome": "selected", "optionId": "allow"}}
        assert request["method"] == "session/request_permission"
        assert http.tell(id=request["id"], result=allow).status_code == 204
        assert list(map(gist, turn)) == ["True", "end_turn"]
        replay = http.lines("session/load", sessionId="old", **NEW)
        assert list(map(gist, replay)) == ["history", None]
        turn = http.prompt("old")
        next(turn), turn.close()  # A client that leaves cancels its turn.
        assert stopped.wait(30)


def test_no_web_page_drives_a_user_s_agent():
    with Emulator(Agent(lambda turn: None)) as emulator, Caller(emulator) as caller:
        caller.headers["Origin"] = "https://example.com"
        assert caller.tell(id=1, method="initialize").status_code == 403


def test_a_turn_that_was_left_is_wound_up_before_the_next():
    router, about = Router(), {"params": {"sessionId": "s"}}
    prompt = line({"id": 1, "method": "session/prompt", **about})

    def agent_says(*messages):
        for message in messages:
            router.receive_line(line(message))
        sent = map(json.loads, router.data_to_send().splitlines())
        return [each.get("method") or each.get("result") or each["error"]["code"] for each in sent]

    _, first = router.receive_post(prompt)
    agent_says(*({"id": n, "method": "session/request_permission", **about} for n in (7, 8)))
    router.receive_post(line({"id": 7, "result": {}}))
    router.close(first)
    assert agent_says() == ["session/cancel", {"outcome": {"outcome": "cancelled"}}]
    data, second = router.receive_post(prompt)
    late = {"method": "session/update", **about}, {"id": 9, "method": "fs/read_text_file", **about}
    assert (data, agent_says(*late)) == (b"", [-32800])
    assert agent_says({"id": first.number, "result": {}}) == ["session/prompt"]
    agent_says({"id": second.number, "result": {}})
    assert ["result" in message for message, _ in second.messages] == [True]


def test_a_slow_stream_pauses_the_agent_unless_another_request_waits():
    router, about = Router(), {"params": {"sessionId": "s"}}
    router.receive_post(line({"id": 1, "method": "session/prompt", **about}))
    router.receive_line(line({"method": "session/update", "filler": "x" * 2**20, **about}))
    assert not router.wants_input
    _, other = router.receive_post(line({"id": 1, "method": "session/new"}))
    assert router.wants_input
    router.receive_line(line({"id": other.number, "result": {}}))
    assert not router.wants_input


def test_a_client_that_leaves_before_its_stream_begins_cancels_its_turn():
    begun, gone, stopped = (threading.Event() for _ in range(3))

    def prompt(turn):
        try:
            turn.sleep(60)
        finally:
            stopped.set()

    with Emulator(Agent(prompt)) as emulator, Caller(emulator) as http:
        params = {"sessionId": http.begin(), "prompt": []}
        emulator.on_request_body = lambda _: (begun.set(), gone.wait(30))
        body = line({"id": 1, "method": "session/prompt", "params": params})
        with socket.create_connection(("127.0.0.1", urlsplit(http.url).port)) as raw:
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            head = b"POST /v1/acp HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(
                body
            )
            raw.sendall(head + body)
            assert begun.wait(30)
        gone.set()
        assert stopped.wait(30)


def test_a_command_that_dies_fails_its_requests():
    with Emulator(program("rogue_agent", "crash")) as emulator, Caller(emulator) as http:
        *_, last = http.prompt(http.begin())
        assert "status 3" in last["error"]["message"]
        assert http.ask("session/new", NEW) == -32603


async def test_our_client_and_our_agent_over_http(rt, tmp_path):
    async def prompt(turn):
        if turn.text == "wait":
            await rt(turn.sleep(60))
        elif await rt(turn.request_permission("call")):
            for character in await rt(turn.read_text_file("file")):
                await rt(turn.say(character))

    (tmp_path / "file").write_text("é\n" * 500, "utf-8", newline="")
    options = {"files": rt.module("acp").LocalFiles(), "on_permission": lambda *_: True}
    runtime = "asyncio" if rt.blocking else rt.name
    with Emulator(make_agent(rt, prompt), runtime=runtime) as emulator:
        async with client(rt, emulator.url.removesuffix("/v1/acp"), **options) as connected:
            session = await rt(connected.new_session(tmp_path))
            async with rt.enter(session.stream("wait")) as turn:
                await rt(session.cancel())
                assert (await rt.collect(turn), turn.result.stop_reason) == ([], "cancelled")
            assert (await rt(session.prompt_text("read"))).text == "é\n" * 500


async def test_a_server_that_goes_away_or_is_not_an_agent(rt):
    with Emulator(update_delay=60) as emulator:
        with pytest.raises(ConnectionClosed, match="404"):
            async with client(rt, emulator.url + "/wrong"):
                pass
        async with client(rt, emulator.url) as connected:
            turn = (await rt(connected.new_session())).stream("hi")
            assert isinstance(await anext(rt.iterate(turn)), acp.Plan)
            await rt.in_thread(emulator.__exit__)
            with pytest.raises(ConnectionClosed):
                await rt.collect(turn)


@only("blocking")
async def test_leaving_the_client_cancels_its_turns(rt, acp_emulator):  # noqa: F811
    acp_emulator.update_delay = 60
    async with client(rt, acp_emulator.url) as connected:
        turn = connected.new_session().stream("hi")
        assert text_of([next(turn)]) == ""
    await rt.until(lambda: not acp_emulator._router._replies)

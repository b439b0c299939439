"""The pure machines, wired back to back."""

import itertools
import pickle
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sansio import LocalProtocolError, RemoteProtocolError, acp
from sansio._json import loads
from sansio.acp._joining import TextCollector
from sansio.acp._methods import AGENT_GATES
from sansio.jsonrpc import ABSENT, RPCError, Unknown


class Pair:
    def __init__(self, handled=(), *, client=None, **options):
        ids = map("s{}".format, itertools.count(1))
        self.client = client or acp.ClientMachine()
        self.agent = acp.AgentMachine(handled, new_session_id=ids.__next__, **options)
        self.call(self.client.initialize_request())

    def start(self, request):
        self.client.send(request)
        return self.agent.receive_request(self.agent.read(request.METHOD, request.to_json()))

    def finish(self, exchange, outcome=None):
        response = self.agent.finish(exchange, outcome)
        self.held, self.following = self.agent.follow_up(exchange)
        if isinstance(response, Exception):
            raise self.client.receive_error(exchange.request, response)
        self.client.receive_result(exchange.request, response)
        return response

    def call(self, request, outcome=None):
        return self.finish(self.start(request), outcome)


NEW = acp.NewSessionRequest("/work")
PROMPT = acp.PromptRequest("s1", [acp.TextContent("hi")])
OPTIONS = [acp.PermissionOption(kind, kind, kind) for kind in ("reject_always", "allow_once")]
GATED = [
    acp.LogoutRequest(),
    acp.LoadSessionRequest("s1", "/"),
    acp.ResumeSessionRequest("s1", "/"),
    acp.ListSessionsRequest(),
    acp.CloseSessionRequest("s1"),
    acp.DeleteSessionRequest("s1"),
]


def asking(session_id="s1"):
    return acp.RequestPermissionRequest(session_id, acp.ToolCallPatch("c"), OPTIONS)


@pytest.mark.parametrize("request_", GATED, ids=lambda request: request.METHOD)
def test_a_method_works_exactly_when_its_handler_exists(request_):
    without = Pair(set(AGENT_GATES) - {request_.METHOD})
    with pytest.raises(acp.CapabilityError, match=AGENT_GATES[request_.METHOD]) as caught:
        without.client.send(request_)
    assert pickle.loads(pickle.dumps(caught.value)).capability == caught.value.capability
    with pytest.raises(RPCError, match="method not found"):
        without.agent.read(request_.METHOD, request_.to_json())
    pair = Pair([request_.METHOD])
    pair.call(NEW)
    pair.call(request_, {})


@pytest.mark.parametrize(
    ("request_", "capability"),
    [
        (acp.PromptRequest("s1", [acp.ImageContent("", "a/b")]), "promptCapabilities.image"),
        (acp.PromptRequest("s1", [acp.AudioContent("", "a/b")]), "promptCapabilities.audio"),
        (acp.NewSessionRequest("/", [acp.McpServerHttp("a", "b")]), "mcpCapabilities.http"),
        (acp.NewSessionRequest("/", [], ["/b"]), "additionalDirectories"),
        (acp.NewSessionRequest("/", [], [], acp.SystemPrompt("append", [])), "systemPrompt"),
        (acp.SetSessionModeRequest("s1", "plan"), "modes"),
        (acp.SetSessionConfigOptionRequest("s1", "a", True), "configOptions"),
    ],
)
def test_params_that_were_not_advertised_fail_locally(request_, capability):
    pair = Pair()
    pair.call(NEW)
    with pytest.raises(acp.CapabilityError, match=capability):
        pair.client.send(request_)
    assert pair.call(PROMPT).stop_reason == "end_turn"


def test_the_agent_sends_only_what_the_client_advertised():
    pair = Pair(client=acp.ClientMachine(["fs/read_text_file", "terminal/create"]))
    pair.agent.send(acp.ReadTextFileRequest("s1", "/a"))
    for message, capability in [
        (acp.WriteTextFileRequest("s1", "/a", ""), "fs.writeTextFile"),
        (acp.CreateTerminalRequest("s1", "ls"), "terminal"),  # It takes all five handlers.
        (acp.SessionNotification("s1", acp.Notice("info", "a")), "session.notices"),
        (acp.CreateElicitationRequest("?", "url", "s1", elicitation_id="e", url="u"), "url"),
    ]:
        with pytest.raises(acp.CapabilityError, match=f"clientCapabilities.*{capability}"):
            pair.agent.send(message)
    switch = acp.BooleanConfigOption("fast", "Fast", False)
    assert not pair.call(NEW, acp.NewSessionResponse("s", None, [switch])).config_options


def test_versions():
    agent = Pair().agent
    for version in (0, 2, "2025-01-01"):
        exchange = agent.receive_request(acp.InitializeRequest(version))
        assert agent.finish(exchange, None).protocol_version == 1
    client = acp.ClientMachine()
    with pytest.raises(RemoteProtocolError, match="version 2"):
        client.receive_result(client.initialize_request(), acp.InitializeResponse(2))
    with pytest.raises(LocalProtocolError, match="must follow initialize"):
        client.send(NEW)


def test_authentication():
    methods = [acp.AuthMethodAgent("key", "API key"), acp.AuthMethodTerminal("tui", "Log in")]
    pair = Pair(["authenticate", "logout"], auth_methods=methods, require_auth=True)
    assert [method.id for method in pair.client.agent.auth_methods] == ["key"]
    with pytest.raises(LocalProtocolError, match="authMethods are: key"):
        pair.client.send(acp.AuthenticateRequest("other"))
    with pytest.raises(acp.AuthenticationRequired, match=r"key \(API key\)"):
        pair.call(acp.AuthenticateRequest("key"), RPCError(-32000, "wrong key"))
    with pytest.raises(acp.AuthenticationRequired):
        pair.start(NEW)
    pair.call(acp.AuthenticateRequest("key"))
    pair.call(NEW)
    pair.call(acp.LogoutRequest())
    with pytest.raises(acp.AuthenticationRequired):
        pair.start(NEW)
    with_terminal = acp.ClientCapabilities(auth=acp.AuthCapabilities(terminal=True))
    pair = Pair(client=acp.ClientMachine(capabilities=with_terminal), auth_methods=methods)
    with pytest.raises(LocalProtocolError, match="needs a terminal"):
        pair.client.send(acp.AuthenticateRequest("tui"))


@pytest.mark.parametrize(
    ("require_auth", "terminal", "handled", "opens"),
    [
        (None, True, ["session/new"], True),
        (None, False, ["session/new"], False),
        (None, True, [], False),  # Nothing could see the login.
        (True, True, ["session/new"], False),
    ],
)
def test_a_terminal_login_is_left_to_the_handler(require_auth, terminal, handled, opens):
    methods = [acp.AuthMethodAgent("key", "API key"), acp.AuthMethodTerminal("tui", "Log in")]
    client = acp.ClientMachine(
        capabilities=acp.ClientCapabilities(auth=acp.AuthCapabilities(terminal=terminal))
    )
    options = {"client": client, "auth_methods": methods, "require_auth": require_auth}
    pair = Pair(["authenticate", *handled], **options)
    if not opens:
        with pytest.raises(acp.AuthenticationRequired):
            pair.start(NEW)
        pair.call(acp.AuthenticateRequest("key"))
    assert pair.call(NEW).session_id == "s1"


@pytest.mark.parametrize("outcome", [None, "end_turn", ValueError(), RPCError(-32800, "")])
def test_a_cancelled_turn_ends_with_cancelled_and_the_next_does_not(outcome):
    pair = Pair()
    pair.call(NEW)
    turn, open_request = pair.start(PROMPT), asking()
    with pytest.raises(LocalProtocolError, match="is in a turn"):
        pair.client.send(PROMPT)
    assert pair.client.receive_request(open_request) is None
    assert pair.client.send(acp.CancelNotification("s1")) == [open_request]
    assert pair.client.receive_request(asking()) == asking().cancel()
    assert pair.agent.cancel("s1") == [turn]
    assert pair.finish(turn, outcome).stop_reason == "cancelled"
    assert pair.client.send(acp.CancelNotification("s1")) == pair.agent.cancel("s1") == []
    turn = pair.start(PROMPT)
    assert pair.client.receive_request(asking()) is None
    assert pair.finish(turn).stop_reason == "end_turn"


def test_a_cancel_reaches_the_requests_of_subagents_only_of_its_own_session():
    pair = Pair()
    pair.call(NEW), pair.call(NEW), pair.start(PROMPT)
    child = acp.SubagentUpdate("child", cwd="/elsewhere")
    pair.client.receive_update(acp.SessionNotification("s1", child))
    assert pair.client.sessions["child"].roots == ("/work",)
    of_child, of_other = asking("child"), asking("s2")
    pair.client.receive_request(of_child), pair.client.receive_request(of_other)
    assert pair.client.send(acp.CancelNotification("s1")) == [of_child]


def test_turns_and_a_close_wait_in_line():
    pair = Pair(["session/close"])
    pair.call(NEW)
    first, second = pair.start(PROMPT), pair.agent.receive_request(PROMPT)
    close = pair.start(acp.CloseSessionRequest("s1"))
    assert [first.ready, second.ready, close.ready] == [True, False, False]
    with pytest.raises(RPCError, match="no session"):
        pair.agent.receive_request(PROMPT)
    for exchange, following in [(first, second), (second, close), (close, None)]:
        pair.finish(exchange)
        assert pair.following is following
    assert pair.agent.sessions == pair.client.sessions == {}


def test_updates_wait_for_the_response_that_names_their_session():
    pair, update = Pair(max_sessions=1), acp.CurrentModeUpdate("plan")
    exchange = pair.start(NEW)
    assert pair.agent.update(exchange.session, update) is None
    pair.finish(exchange, acp.NewSessionResponse("mine"))
    assert pair.held == [acp.SessionNotification("mine", update)]
    with pytest.raises(RPCError, match="max_sessions"):
        pair.start(NEW)


def test_choosing_an_option_by_its_kind():
    request = asking()
    assert request.chosen(request.allow(always=True)).kind == "allow_once"
    assert request.chosen(request.reject()).kind == "reject_always"
    only_allow = acp.RequestPermissionRequest("s", request.tool_call, OPTIONS[1:])
    assert only_allow.reject() == request.cancel()


def test_what_is_unknown_is_kept_and_null_is_not_absence():
    blocks = [{"type": "hologram", "depth": 3}, {"type": "text", "text": "a", "new": 1}]
    params = {"sessionId": "s", "prompt": blocks, "_meta": {"traceparent": "t"}, "more": [1]}
    request = acp.PromptRequest.from_json(params)
    assert (request.to_json(), request.meta, request.text) == (params, {"traceparent": "t"}, "a")
    assert isinstance(request.prompt[0], Unknown)
    method = {"type": "env_var", "id": "k", "name": "K", "vars": []}
    hello = acp.InitializeResponse.from_json({"protocolVersion": 1, "authMethods": [method]})
    assert hello.auth_methods[0].to_json() == method
    info = acp.SessionInfoUpdate.from_json({"title": None})
    assert (info.title, info.updated_at, info.to_json()["title"]) == (None, ABSENT, None)
    server = acp.McpServerHttp("a", "https://a/?hunter2", [acp.HttpHeader("b", "hunter2")])
    assert "hunter2" not in repr([server, acp.EnvVariable("c", "hunter2")])
    assert "hunter2" not in repr(acp.CreateElicitationResponse("accept", {"pin": "hunter2"}))


@given(st.lists(st.text()), st.integers(0, 40))
def test_collected_text_is_the_longest_prefix_that_fits(chunks, limit):
    collector, whole = TextCollector(limit), "".join(chunks)
    for chunk in chunks:
        text = acp.TextContent(chunk)
        collector.add([acp.AgentThoughtChunk(text), acp.AgentMessageChunk(text)])
    assert collector.text == whole.encode()[:limit].decode(errors="ignore")
    assert collector.truncated == (collector.text != whole)


def test_an_agent_answers_initialize_without_the_other_models():
    code = """
import sys
from sansio.runtimes.cli import main
main(["acp", "echo", "--runtime", "blocking"])
sys.exit(" ".join(sys.modules))
"""
    line = '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":1}}'
    done = subprocess.run([sys.executable, "-c", code], input=line, capture_output=True, text=True)
    assert loads(done.stdout)["result"]["protocolVersion"] == 1
    unwanted = {"sansio.acp._sessions", "sansio.acp._updates", "anyio", "h11"}
    assert not unwanted & set(done.stderr.split())

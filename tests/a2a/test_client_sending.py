"""One message, sent once, and its answer read back whole, whatever form that takes."""

import base64
import json
import urllib.request

import attrs
import pytest

from sansio import a2a
from sansio.a2a import AgentCard, Artifact, Message, Part, Role, TaskReducer
from sansio.a2a.codec import DIALECTS, REST, Dialect, SendMessage
from sansio.a2a.flows import RemoteAgent
from sansio.a2a.server import Agent, bearer_auth
from sansio.runtimes.blocking.a2a import Client, serve
from sansio.runtimes.blocking.http import Client as HTTPClient
from tests.a2a.scripted import (
    CUT,
    URL,
    Network,
    agent,
    card,
    chunk,
    events,
    frame,
    reply,
    status,
    task,
    update,
)
from tests.http.scripted import Scripted, no_proxies, whole  # noqa: F401

V1 = DIALECTS[0]
LOOKS_ENCODED = b"aGVsbG8="


def streamed(*log):
    network = Network(agent(lambda dialect, *_: events([frame(dialect, each) for each in log])))
    network.result = network.run(RemoteAgent(URL).stream("hi"))
    return network


def closing(content, **members):
    artifact = Artifact(artifact_id="a", parts=content, **members)
    return attrs.evolve(chunk("", False), artifact=artifact, last_chunk=True)


@pytest.mark.parametrize(
    ("whole", "texts"),
    [(closing("ab"), []), (closing("abc"), ["c"]), (closing("ab", name="n"), [""])],
)
def test_only_what_a_closing_whole_adds_is_reported(whole, texts):
    network = streamed(task(), chunk("a", False), chunk("b"), whole, update("completed"))
    assert [event.text for event in network.items[1:-1]] == ["a", "b", *texts]
    reducer = TaskReducer()
    for event in network.items:
        reducer.apply(event)
    (folded,), (given,) = reducer.task.artifacts, network.result.artifacts
    assert (folded.text, folded.name) == (given.text, given.name)


def test_a_closing_whole_that_differs_replaces():
    network = streamed(task(), chunk("a", False), closing("b"), update("completed"))
    assert (network.items[2].replaced, network.result.text) == (True, "b")


def test_a_character_that_is_cut_in_two_arrives_whole():
    network = streamed(task(), chunk("a \ud83c", False), chunk("\udf89!"), update("completed"))
    assert [event.text for event in network.items[1:3]] == ["a ", "🎉!"]
    assert network.result.text == "a 🎉!"


@pytest.mark.parametrize("kind", ["application/x-ndjson", "application/json", "text/plain", None])
@pytest.mark.parametrize("form", ["{}\n", "{}\r\n", "data: {}\n\n"])
def test_a_stream_is_read_whatever_it_is_labelled(kind, form):
    if kind == "application/x-ndjson" and form.startswith("data"):
        kind = "application/octet-stream"
    log = task(), chunk("a"), chunk("b"), update("completed")
    body = "".join(form.format(json.dumps(V1.encode_event(each))) for each in log).strip().encode()
    headers = {"Content-Type": kind} if kind else {}
    network = Network(agent(lambda *_: (200, headers, [body[:50], body[50:]])))
    assert network.run(RemoteAgent(URL).stream("hi")).text == network.text == "ab"


def test_a_waiting_send_survives_a_cut():
    def handle(dialect, operation, request):
        if isinstance(operation, SendMessage):
            return events([frame(dialect, task()), CUT])
        return events([frame(dialect, task("completed", "done"))])

    assert Network(agent(handle)).run(RemoteAgent(URL).ask("hi")).text == "done"


@pytest.mark.parametrize("method", ["send", "stream"])
def test_an_agent_that_cannot_stream_is_asked_to_answer_early_only_for_a_stream(method):
    def handle(dialect, operation, request):
        if isinstance(operation, SendMessage) and not operation.configuration.return_immediately:
            return 504, {}, []  # A proxy has given up.
        now = task() if isinstance(operation, SendMessage) else task("completed", "done")
        return reply(dialect.encode_result(operation, now))

    network = Network(agent(handle, card(capabilities={})))
    if method == "send":
        with pytest.raises(a2a.ServerError, match="wait=False"):
            network.run(RemoteAgent(URL).send("hi"))
    else:
        assert network.run(RemoteAgent(URL).stream("hi")).text == "done"


def test_an_answer_to_a_question_survives_a_proxy_that_gives_up():
    sent = []

    def handle(dialect, operation, request):
        if isinstance(operation, SendMessage):
            sent.append(operation)
            return 504, {}, []
        now = task("completed", "done") if sent else task("input-required")
        return reply(dialect.encode_result(operation, now))

    result = Network(agent(handle)).run(RemoteAgent(URL).send("hi", task_id="t"))
    assert (result.text, len(sent)) == ("done", 1)


def test_a_streamed_turn_is_not_mixed_with_the_one_before():
    def handle(dialect, operation, request):
        if isinstance(operation, SendMessage):
            return events([frame(dialect, update(*s)) for s in (("working", "B"), ("completed",))])
        asked = task(status=status("input-required", "Which?"))
        return reply(dialect.encode_result(operation, asked))

    result = Network(agent(handle)).run(RemoteAgent(URL).send("this", task_id="t"))
    assert (result.text, [each.text for each in result.history]) == ("B", ["Which?", "this", "B"])


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("ending", ["snapshot", "cut", "lost"])
def test_a_turn_gets_only_the_end_of_a_long_history_and_repeats_none_of_it(ending, ids):
    def said(number):
        role = Role.AGENT if number % 30 else Role.USER
        return Message(message_id=f"m{number}" * ids, role=role, parts=f"old {number % 2}")

    history, lengths, sent = tuple(map(said, range(300))), [], []

    def now():
        if not sent:
            return task(status=status("input-required", "Which?"), history=history)
        turn = status("input-required", "Which?").message, *sent, status("working", "A").message
        return task(status=status("completed", "B"), history=(*history, *turn))

    def handle(dialect, operation, request):
        if isinstance(operation, SendMessage):
            sent.append(operation.message)
            cut = [frame(dialect, update("working")), CUT]
            return events({"snapshot": [frame(dialect, now())], "cut": cut, "lost": [CUT]}[ending])
        if operation.STREAMS:
            return events([frame(dialect, now())])
        if not sent:
            lengths.append(operation.history_length)
        kept = now().history[-(operation.history_length or 0) :]
        return reply(dialect.encode_result(operation, attrs.evolve(now(), history=kept)))

    network = Network(agent(handle))
    network.run(RemoteAgent(URL).stream("this", task_id="t"))
    assert network.text == ("B" if ending == "snapshot" else "AB")
    assert lengths == ([20] if ids else [20, None])


@pytest.mark.parametrize("use_card", [True, False])
@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda each: each.binding + each.version)
def test_a_refused_message_is_not_sent_again(dialect, use_card):
    runs = []

    def refuse(ctx):
        runs.append(ctx.text)
        raise getattr(a2a, ctx.text)("Streaming is not supported")

    names = "UnsupportedOperation", "MethodNotFound", "VersionNotSupported", "InvalidRequest"
    options = {} if dialect is V1 else {"binding": dialect.binding, "version": dialect.version}
    with serve(Agent(AgentCard(name="a"), refuse)) as server:
        for name in names:
            with Client(server.url, use_card=use_card, **options) as client:
                with pytest.raises(a2a.A2AError):
                    list(client.stream(f"{name}Error"))
                with pytest.raises(a2a.A2AError):
                    client.send(f"{name}Error")
    assert runs == [f"{name}Error" for name in names for _ in range(2)]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda each: each.binding + each.version)
def test_a_new_token_repeats_a_message_only_if_no_handler_has_had_it(dialect, streams):
    runs, tokens = [], iter(["expired", "first", "second", "third"])

    def handler(ctx):
        runs.append(ctx.caller.name)
        raise a2a.AuthenticationError("Sign in again")

    known = bearer_auth({"first": "first", "second": "second"})
    options = {"binding": dialect.binding, "version": dialect.version, "use_card": False}
    with (
        serve(Agent(AgentCard(name="a"), handler, authenticate=known)) as server,
        Client(server.url, credentials=a2a.Bearer(tokens.__next__, cache=True), **options) as c,
    ):
        for _ in range(3):
            with pytest.raises(a2a.AuthenticationError, match="Sign in again"):
                list(c.stream("hi")) if streams else c.send("hi")
    assert runs == ["first", "first", "second"]  # One for each message, and the token is renewed.


@pytest.mark.parametrize("told", [False, True])
@pytest.mark.parametrize("twice", [False, True])
@pytest.mark.parametrize("streams", [False, True])
def test_a_file_on_0_3_http_json_is_read_as_the_server_writes_it(streams, twice, told):
    theirs = Dialect("0.3", REST, double_base64=twice)

    def answer(request):
        if ".well-known" in request.url:
            return reply(card(URL, "0.3", REST, capabilities={"streaming": streams}))
        if request.method == "GET":
            assert not told
            return reply({"message": "No"} if twice else {"code": -32001, "message": "No"}, 404)
        (part,) = theirs.decode_request(SendMessage, json.loads(request.body)).message.parts
        assert part.raw == LOOKS_ENCODED
        back = Message(message_id="m", role=Role.AGENT, parts=part)
        return events([frame(theirs, back)]) if streams else reply(theirs.encode_event(back))

    remote = RemoteAgent(URL, double_base64=twice if told else None)
    assert Network(answer).run(remote.ask(Part(raw=LOOKS_ENCODED))).parts[0].raw == LOOKS_ENCODED


@pytest.fixture(scope="module")
def mirror():
    with serve(
        Agent(AgentCard(name="a"), lambda ctx: ctx.artifact(ctx.message.parts) and None)
    ) as s:
        yield s.url


@pytest.mark.parametrize("headers", [{}, {"User-Agent": "python-httpx/0.29"}])
def test_our_client_and_server_agree_on_files(mirror, headers):
    with Client(mirror, binding="rest", version="0.3", headers=headers) as client:
        (artifact,) = client.send(Part(raw=LOOKS_ENCODED)).artifacts
    assert artifact.parts[0].raw == LOOKS_ENCODED


def call(url, method, params, id=1):
    body = json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode()
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)["result"]


def test_old_method_names_with_new_bodies_are_answered_in_kind(mirror):
    part = {"raw": base64.b64encode(b"x").decode(), "filename": "x"}
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [part]}
    made = call(mirror, "message/send", {"message": message})["task"]
    assert made["status"]["state"] == "TASK_STATE_COMPLETED"
    # As fasta2a 2.1 sends and reads it. A 0.3 caller that only leaves out `kind` looks the same.
    both = call(mirror, "message/send", {"message": message | {"role": "user"}})
    for each in both, both["task"], call(mirror, "tasks/get", {"id": both["id"]}, None):
        assert each["status"]["state"] == "completed"
        (got,) = each["artifacts"][0]["parts"]
        assert got == part | {"kind": "file", "file": {"bytes": part["raw"], "name": "x"}}


def test_a_shared_http_clients_headers_do_not_follow_a_card_to_another_origin():
    with (
        Scripted(whole(b"{}", 401)) as other,
        Scripted(whole(json.dumps(card(other.url)).encode())) as home,
        HTTPClient(headers={"X-Key": "hush"}) as http,
        pytest.raises(a2a.AuthenticationError),
    ):
        Client(home.url, http=http).send("hi")
    assert (home.header("x-key"), other.header("x-key")) == (["hush"], [None])

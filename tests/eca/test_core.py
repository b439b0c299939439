"""The pure client and its state, against messages written by hand."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sansio import ConnectionClosed, LocalProtocolError, RemoteProtocolError, content_length, eca
from sansio.jsonrpc import CallFailed, CallSucceeded, InvalidMessage, Unknown


def frame(**message):
    return content_length.encode(json.dumps({"jsonrpc": "2.0", **message}).encode())


def content(type, chat="c", role="assistant", parent=None, **fields):
    params = {"chatId": chat, "role": role, "content": {"type": type, **fields}}
    return frame(method="chat/contentReceived", params={**params, "parentChatId": parent})


def answer(id=1, chat="c", status="prompting"):
    return frame(id=id, result={"chatId": chat, "model": "m", "status": status})


def asks(id="t", **where):
    return content("toolCallRun", id=id, name="edit", manualApproval=True, **where)


FINISHED = content("progress", role="system", state="finished")


def sent(client):
    frames = content_length.ContentLengthDecoder().receive_data(client.data_to_send())
    return [(m.get("method"), m.get("params", m.get("error"))) for m in map(json.loads, frames)]


def endings(events):
    return [
        (event.turn, event.result.status if type(event) is eca.TurnEnded else str(event.error))
        for event in events
        if isinstance(event, eca.TurnEnded | eca.TurnFailed)
    ]


@pytest.fixture
def client():
    """In its first turn, in the chat "c"."""
    client = eca.ClientConnection()
    assert client.prompt(eca.Prompt("hi", chat_id="c")) == 1
    assert sent(client) == [("chat/prompt", {"message": "hi", "chatId": "c", "contexts": []})]
    return client


def test_the_lifecycle():
    client = eca.ClientConnection()
    call = client.initialize(eca.Initialize(workspace_folders=[]))
    assert [method for method, _ in sent(client)] == ["initialize"]
    events = client.receive_data(frame(id=call, result={"chatWelcomeMessage": "Hello"}))
    assert events == [CallSucceeded(call, eca.InitializeResult(chat_welcome_message="Hello"))]
    call = client.shutdown()
    assert sent(client) == [("initialized", {}), ("shutdown", None)]
    assert client.receive_data(frame(id=call, result=None)) == [CallSucceeded(call, None)]
    assert sent(client) == [("exit", None)]


@pytest.mark.parametrize(
    ("first", "last"),
    [(answer(), FINISHED), (FINISHED, answer()), (answer(status="unheard of"), FINISHED)],
)
def test_a_turn_needs_both_its_answer_and_its_finish(client, first, last):
    assert endings(client.receive_data(first)) == []
    assert endings(client.receive_data(last)) == [(1, "finished")]


@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        (answer(status="login"), "login"),
        (answer(status="idle"), "finished"),
        (answer(status="error"), "the server refused the prompt"),
        (frame(id=1, error={"code": "invalid_request", "message": "bad"}), "bad"),
        (frame(id=1, result={"error": {"code": "chat_not_found", "message": "gone"}}), "gone"),
        (frame(id=1, result={"status": 7}), "$.status"),
    ],
)
def test_an_answer_that_leaves_nothing_to_wait_for(client, reply, ending):
    ((_, found),) = endings(client.receive_data(reply))
    assert found.startswith(ending)
    assert not client.state.chats["c"].running


def test_the_finish_of_another_chat_is_not_ours(client):
    data = answer() + content("text", "s", parent="c", text="inner")
    data += content("text", "ss", parent="s", text="innermost") + content("text", "x", text="other")
    data += b"".join(content("progress", chat, state="finished") for chat in ("s", "x"))
    events = client.receive_data(data)
    assert [(event.turn, event.update.text) for event in events] == [
        *[(1, ""), (1, ""), (None, "other")],
        *[(1, ""), (None, "")],
    ]


def test_calls_with_one_id_in_two_chats(client):
    ours, theirs = client.receive_data(asks() + asks(chat="s", parent="c"))
    assert client.state.waiting == [ours.entry, theirs.entry]
    assert client.approve(theirs.update, always=True)
    assert not client.reject(theirs.entry)
    assert client.reject(ours.entry)
    assert sent(client) == [
        ("chat/toolCallApprove", {"chatId": "s", "toolCallId": "t", "save": "session"}),
        ("chat/toolCallReject", {"chatId": "c", "toolCallId": "t"}),
    ]
    assert client.state.waiting == []


def test_a_stale_approval_does_not_reach_a_later_call_with_its_id(client):
    (old,) = client.receive_data(asks())
    client.receive_data(content("toolCallRejected", id="t") + asks())
    assert not client.approve(old.entry)
    assert not client.approve(old.update)
    assert sent(client) == []


def test_a_stop_is_repeated_after_the_answer_and_rejects_what_crosses_it(client):
    client.cancel(1)
    client.cancel(1)
    client.receive_data(answer() + asks())
    methods = [method for method, _ in sent(client)]
    assert methods == ["chat/promptStop", "chat/promptStop", "chat/toolCallReject"]
    assert endings(client.receive_data(FINISHED)) == [(1, "cancelled")]
    client.cancel(1)
    assert sent(client) == []


def test_a_new_prompt_waits_for_the_end_of_the_turn_that_it_replaces(client):
    client.receive_data(answer())
    for text in ("second", "third"):
        client.prompt(eca.Prompt(text, chat_id="c"))
    assert endings(client.take_events()) == [(2, "cancelled")]
    assert sent(client) == [("chat/promptStop", {"chatId": "c"})]
    assert endings(client.receive_data(FINISHED)) == [(1, "cancelled")]
    assert [params["message"] for _, params in sent(client)] == ["third"]
    assert endings(client.receive_data(answer(2) + FINISHED)) == [(3, "finished")]


def test_a_server_that_mints_its_own_id(client):
    data = content("text", "own", text="early") + content("progress", "own", state="finished")
    *events, end = client.receive_data(data + answer(chat="own"))
    assert [event.update.text for event in events if event.turn] == ["early", ""]
    assert end.result.chat_id == "own"


def test_the_end_of_the_stream_fails_all_and_keeps_the_transcript(client):
    client.receive_data(answer() + content("text", text="so far") + asks())
    call = client.send_request(eca.QueryCommands())
    failed, *turns = client.receive_eof(ConnectionClosed("it died"))
    assert (type(failed), failed.id, endings(turns)) == (CallFailed, call, [(1, "it died")])
    message, tool = client.state.chats["c"].transcript
    assert (message.text, tool.status, client.state.waiting) == ("so far", "interrupted", [])
    with pytest.raises(ConnectionClosed):
        client.prompt(eca.Prompt("again", chat_id="c"))


def test_a_framing_fault_keeps_what_came_before(client):
    with pytest.raises(RemoteProtocolError) as caught:
        client.receive_data(answer() + content("text", text="a") + b"Content-Length: x\r\n\r\n")
    assert [type(event) for event in caught.value.completed] == [eca.UpdateReceived, eca.TurnFailed]


def test_what_is_unknown_or_malformed_is_survived(client):
    data = frame(method="new/thing", params={}) + frame(id="r", method="editor/getDiagnostics")
    data += content("hologram", depth=3) + content("text", text=None)
    data += content("toolCallRun", id="t", manualApproval=True, summary=7, details="none")
    unknown, invalid, call = client.receive_data(data)
    assert unknown.update.content == Unknown(extra={"type": "hologram", "depth": 3})
    assert type(invalid) is InvalidMessage
    assert call.update.needs_approval
    assert [error["code"] for _, error in sent(client)] == [-32601]


def test_misuse(client):
    with pytest.raises(LocalProtocolError, match="chat_id"):
        client.prompt(eca.Prompt("hi"))
    with pytest.raises(LocalProtocolError, match="ToolCall"):
        client.approve("t")
    with pytest.raises(LocalProtocolError, match="contexts"):
        client.prompt(eca.Prompt("hi", chat_id="c", contexts=["main.py"]))
    assert sent(client) == []


def configure(client, chat_id=None, **chat):
    client.receive_data(frame(method="config/updated", params={"chatId": chat_id, "chat": chat}))


def test_configuration_is_a_patch(client):
    state = client.state
    configure(client, models=["a", "b"], selectModel="a", selectVariant="high")
    configure(client, models=None, selectModel=None, selectAgent="plan")
    assert state.models == ("a", "b")
    assert state.selection == eca.Selection(model="a", agent="plan", variant="high")
    configure(client, "c", selectModel="b", selectVariant=None)
    assert state.chats["c"].selection == eca.Selection(model="b", agent="plan")
    assert state.selection.model == "a"


def test_a_prompt_takes_the_selection_and_no_other_models_variant(client):
    client.select(model="a", variant="high")
    client.prompt(eca.Prompt("", chat_id="d"))
    client.prompt(eca.Prompt("", chat_id="e", model="b"))
    chosen = [(params["model"], params.get("variant")) for _, params in sent(client)]
    assert chosen == [("a", "high"), ("a", "high"), ("b", None)]


def test_clearing_deleting_and_removing(client):
    state = client.state
    client.receive_data(content("text", text="a") + content("usage", sessionTokens=5))
    for messages, left in ((False, 1), (True, 0)):
        params = {"chatId": "c", "messages": messages}
        client.receive_data(frame(method="chat/cleared", params=params))
        assert len(state.chats["c"].transcript) == left
    assert state.chats["c"].usage is None
    for method in ("tool/serverUpdated", "tool/serverRemoved"):
        client.receive_data(frame(method=method, params={"name": "docs"}))
    events = client.receive_data(answer() + frame(method="chat/deleted", params={"chatId": "c"}))
    assert (state.servers, state.chats, endings(events)) == ({}, {}, [(1, "cancelled")])


def test_the_state_has_bounds():
    client = eca.ClientConnection(state=eca.State(max_transcript_size=10_000, max_chats=3))
    client.receive_data(content("progress", state="running") + asks())
    for number in range(100):
        client.receive_data(
            content("text", text="x" * 1000) + content("text", str(number), text="")
        )
    chat = client.state.chats["c"]
    assert list(client.state.chats) == ["c", "98", "99"]
    assert chat.transcript[0].status == "waiting"
    assert chat.dropped > 0
    assert sum(len(message.text) for message in chat.transcript[1:]) <= 10_000


def test_no_repr_shows_what_may_hold_a_key():
    server = eca.ToolServerUpdated(name="x", url="http://h/?key=hush", args=("hush",))
    start = eca.Initialize(workspace_folders=[], initialization_options={"key": "hush"})
    assert "hush" not in repr((server, start))


TYPES = ["text", "reasonStarted", "reasonText", "reasonFinished", "toolCallPrepare", "toolCallRun"]
TYPES += ["toolCallRunning", "toolCalled", "toolCallRejected", "hookActionFinished", "progress"]
CHATS = st.sampled_from(["c", "s", "x"])
CONTENTS = st.builds(
    content,
    st.sampled_from(TYPES),
    CHATS,
    parent=st.none() | CHATS,
    id=st.sampled_from(["1", "2"]),
    text=st.text(max_size=3),
    state=st.sampled_from(["running", "finished"]),
    manualApproval=st.booleans(),
)


@given(st.lists(CONTENTS | st.sampled_from(["prompt", "stop", "answer"]), max_size=20))
def test_every_turn_ends_once_in_any_order_of_messages(steps):
    client, events, turns, ids = eca.ClientConnection(), [], [], itertools.count(1)
    for step in steps:
        if step == "prompt":
            turns.append(client.prompt(eca.Prompt("hi", chat_id="c")))
        elif step == "stop":
            client.cancel(len(turns))
        else:
            events += client.receive_data(answer(next(ids)) if step == "answer" else step)
    events += client.receive_eof()
    assert sorted(turn for turn, _ in endings(events)) == turns
    assert client.state.waiting == []

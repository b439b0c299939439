"""The two pure connections, from bytes to events."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sansio import LocalProtocolError, RemoteProtocolError, acp
from sansio.jsonrpc import (
    CallFailed,
    CallSucceeded,
    InvalidMessage,
    NotificationReceived,
    RequestReceived,
    Unknown,
)

PROMPT = acp.PromptRequest("session-1", [acp.TextContent("hi")])
OPTIONS = [acp.PermissionOption(kind, kind, kind) for kind in ("allow_once", "reject_once")]
ASKING = acp.RequestPermissionRequest("session-1", acp.ToolCallPatch("c"), OPTIONS)


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


def update(session_id="session-1", **fields):
    return line(method="session/update", params={"sessionId": session_id, "update": fields})


def chunk(text):
    return acp.AgentMessageChunk(acp.TextContent(text))


class Pair:
    def __init__(self, served=(), handled=()):
        self.agent, self.client = acp.AgentConnection(served), acp.ClientConnection(handled)
        self.client.initialize()
        assert self.up() == [] and type(*self.down()) is CallSucceeded
        self.client.send_request(acp.NewSessionRequest("/work"))
        if "session/new" not in served:
            assert self.up() == [] and self.down()[0].result.session_id == "session-1"

    def up(self):
        return self.agent.receive_data(self.client.data_to_send())

    def down(self):
        return self.client.receive_data(self.agent.data_to_send())

    def prompt(self):
        self.client.send_request(PROMPT)
        [turn] = self.up()
        return turn


def test_a_turn_with_a_permission():
    pair = Pair()
    turn = pair.prompt()
    pair.agent.send_update(turn.session, chunk("a"))
    call_id = pair.agent.send_request(ASKING)
    said, asked = pair.down()
    assert (said.update, asked.options[0].kind) == (chunk("a"), "allow_once")
    with pytest.raises(TypeError, match="RequestPermissionResponse"):
        pair.client.answer(asked, "yes")
    assert pair.client.answer(asked, True) and not pair.client.answer(asked, False)
    assert pair.up() == [CallSucceeded(call_id, ASKING.allow())]
    assert pair.agent.answer(turn) == []
    assert pair.down()[0].result.stop_reason == "end_turn"
    with pytest.raises(LocalProtocolError, match="has been answered"):
        pair.agent.answer(turn)


def test_a_cancel_answers_the_open_question_and_the_one_that_crossed_it():
    pair = Pair()
    turn = pair.prompt()
    pair.agent.send_request(ASKING)
    [asked] = pair.down()
    pair.agent.send_request(ASKING)
    assert pair.client.cancel("session-1") == [acp.RequestWithdrawn(asked)]
    assert pair.down() == [] and not pair.client.answer(asked, True)
    cancelled, *answers = pair.up()
    assert cancelled == acp.ExchangeCancelled(turn) and turn.cancelled
    assert [each.result for each in answers] == [ASKING.cancel()] * 2
    pair.agent.answer(turn, "end_turn")
    assert pair.down()[0].result.stop_reason == "cancelled"
    pair.agent.answer(pair.prompt())
    assert pair.down()[0].result.stop_reason == "end_turn"


def test_the_agent_can_withdraw_its_question():
    pair = Pair()
    call_id = pair.agent.send_request(ASKING, deadline=5)
    [asked] = pair.down()
    [failed] = pair.agent.handle_timeout(pair.agent.next_deadline())
    assert (failed.id, type(failed.error)) == (call_id, TimeoutError)
    assert pair.down() == [acp.RequestWithdrawn(asked)]
    assert json.loads(pair.client.data_to_send())["result"] == ASKING.cancel().to_json()


def test_prompts_of_one_session_take_turns_and_a_cancel_ends_those_that_wait():
    pair = Pair()
    first = pair.prompt()
    with pytest.raises(LocalProtocolError, match="is in a turn"):
        pair.client.send_request(PROMPT)
    prompts = [line(id=n, method="session/prompt", params=PROMPT.to_json()) for n in range(7, 1007)]
    assert pair.agent.receive_data(b"".join(prompts)) == []
    [second] = pair.agent.answer(first)
    pair.client.cancel("session-1")
    assert pair.up() == [acp.ExchangeCancelled(second)]
    assert pair.agent.answer(second) == []
    reasons = [json.loads(each)["result"]["stopReason"] for each in pair.agent.messages_to_send()]
    assert reasons == ["end_turn"] + ["cancelled"] * 1000


def test_an_update_that_precedes_its_sessions_name_follows_it():
    pair = Pair(["session/new"])
    [opening] = pair.up()
    pair.agent.send_update(opening.session, chunk("held by the agent"))
    early = update(sessionUpdate="session_info_update", title="held by the client")
    assert pair.client.receive_data(early) == []
    pair.agent.answer(opening)
    opened, first, second = pair.down()
    assert (opened.result.session_id, second.update) == ("session-1", chunk("held by the agent"))
    assert first.update.title == pair.client.session("session-1").title == "held by the client"


@given(st.lists(st.integers(0, 700)))
def test_odd_output_is_put_up_with_however_it_is_cut(cuts):
    wire = b"".join(
        [
            b"Loading...\n",
            update(sessionUpdate="usage_update", used=None, size=1),
            update(sessionUpdate="current_mode_update", modeId="plan"),
            update(sessionUpdate="hologram"),
            line(method="session/update", params=[]),
            line(method="_vendor/news", params=[1]),
        ]
    )
    client, edges = Pair().client, [0, *sorted(cuts), len(wire)]
    events = [e for a, b in itertools.pairwise(edges) for e in client.receive_data(wire[a:b])]
    noise, salvaged, report, mode, _, unknown, invalid, news = events
    assert (noise.data, type(report), type(invalid)) == (b"Loading...", *[InvalidMessage] * 2)
    assert (type(salvaged.update), type(unknown.update)) == (Unknown, Unknown)
    assert mode.update.current_mode_id == "plan"
    assert news == NotificationReceived("_vendor/news", [1])


def test_only_what_is_handled_is_reported():
    pair = Pair(["_vendor/up"], [acp.ReadTextFileRequest, "_vendor/down"])
    with pytest.raises(acp.CapabilityError):
        pair.agent.send_request(acp.WriteTextFileRequest("session-1", "/a", ""))
    for request in (acp.ReadTextFileRequest("session-1", "/a"), "_vendor/down", "_vendor/other"):
        pair.agent.send_request(request)
    read, extension = pair.down()
    assert type(extension) is RequestReceived
    pair.client.answer(read, {"content": "text"}), pair.client.answer(extension, [1])
    pair.client.send_request("_vendor/up", {"sessionId": "session-1"})
    refused, text, numbers, exchange = pair.up()
    assert (refused.error.code, text.result.content, numbers.result) == (-32601, "text", [1])
    assert (exchange.method, exchange.session.cwd) == ("_vendor/up", "/work")


def test_a_prompt_that_cannot_be_sent_leaves_its_session_usable():
    pair = Pair()
    with pytest.raises(LocalProtocolError, match="cannot send"):
        pair.client.send_request(acp.PromptRequest("session-1", [], meta={"a": object()}))
    assert pair.prompt().request.text == "hi"


def test_the_end_fails_what_is_pending():
    pair = Pair()
    pair.prompt()
    [failed] = pair.client.receive_eof()
    assert type(failed) is CallFailed and not pair.client.session("session-1").prompting
    client = acp.ClientConnection(max_size=500)
    call_id = client.initialize()
    with pytest.raises(RemoteProtocolError, match="max_size") as caught:
        client.receive_data(b"x" * 600)
    assert [each.id for each in caught.value.completed] == [call_id]


def test_a_prompts_text_names_the_files_that_it_mentions():
    link = acp.ResourceLink("file:///a.py", "a.py")
    embedded = acp.EmbeddedResource(acp.TextResourceContents("file:///b.py", "pass"))
    blocks = [
        acp.TextContent("Compare "),
        link,
        embedded,
        acp.TextContent("now"),
        acp.TextContent("!"),
    ]
    assert acp.PromptRequest("s", blocks).text == "Compare file:///a.py file:///b.py now!"


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        ([("a", "1"), ("b", "1"), ("c", "2")], "ab\nc"),
        ([("a", None), "tool", ("b", None), ("c", None)], "a\nbc"),
        ([("a\n", "1"), "tool", ("b", "2"), ("\nc", "3")], "a\nb\nc"),
        (["tool", ("a", None), ("b", "1"), ("", "2"), ("c", None)], "abc"),
        ([("\ud83d", "1"), ("\ude00\ud83d", "1"), ("b", "2")], "😀\ufffd\nb"),
    ],
)
def test_each_message_starts_a_line(pieces, text):
    updates = [
        acp.ToolCall("c", "t")
        if each == "tool"
        else acp.AgentMessageChunk(acp.TextContent(each[0]), each[1])
        for each in pieces
    ]
    assert "".join(map(acp.MessageJoiner().add, updates)) == text

"""The ECA client, from a server's messages to its state, with a user who acts in between."""

from collections import Counter
from functools import cache
from typing import get_args

import sansio.eca
from sansio import _json, content_length
from sansio.eca import (
    ClientConnection,
    Content,
    ContentReceived,
    Initialize,
    ProgressContent,
    Prompt,
    PromptResult,
    QueryCommands,
    QueryCommandsResult,
    QueryContext,
    QueryContextResult,
    State,
    TurnEnded,
    TurnFailed,
    Update,
    UpdateReceived,
)
from sansio.jsonrpc import CallFailed, CallSucceeded, Connection, Unknown

from .mutate import JSONMutator
from .samples import lines_of, samples
from .support import Target, check_model, json_lines, same

ACTS = ["prompt", "cancel", "approve", "reject", "shutdown"]


def act(client, what, chat_id, begun):
    if what == "prompt":
        begun["turn", client.prompt(Prompt("hello", chat_id=chat_id))] += 1
    elif what == "cancel":
        client.cancel(len(chat_id))
    elif what == "shutdown":
        begun["call", client.shutdown()] += 1
    else:
        for call in client.state.waiting:
            assert getattr(client, what)(call), "a waiting call cannot be decided"


def check(knobs, wire):
    """A line is a server's message, or `[act, chat id]`. Calls 1 to 4 are under way."""
    small = {"max_transcript_size": knobs[1] * 4 + 1, "max_chats": 2} if knobs[0] & 1 else {}
    client = ClientConnection(state=State(**small))
    calls = [client.initialize(Initialize(workspace_folders=[]))]
    calls += map(client.send_request, [QueryContext(), QueryCommands()])
    begun, ended, events = Counter(("call", call) for call in calls), Counter(), []
    for line in [["prompt", "a"], *json_lines(wire, 16)]:
        match line:
            case [str(what), str(chat_id)] if what in ACTS and chat_id:
                act(client, what, chat_id, begun)
                events += client.take_events()
            case _:
                events += client.receive_data(content_length.encode(_json.dumps(line)))
    for chat in client.state.chats.values():
        for entry in chat.transcript:
            repr((entry, getattr(entry, "text", "")))
    for event in events + client.receive_eof():
        match event:
            case UpdateReceived(update, turn):
                check_model(update)
                assert not ended["turn", turn], "an update follows the end of its turn"
            case TurnEnded(turn) | TurnFailed(turn):
                ended["turn", turn] += 1
            case CallSucceeded(call) | CallFailed(call):
                ended["call", call] += 1
    same(ended, begun, "a turn or a call does not end exactly once")
    assert not client.state.waiting, "an approval outlives the connection"


@cache
def wires():
    def notified(update):
        connection = Connection(None)
        connection.send_notification(update)
        return _json.loads(*connection.messages_to_send())

    def answer(call, result):
        return {"jsonrpc": "2.0", "id": call, "result": result.to_json()}

    def said(content, chat_id="a", **more):
        return notified(ContentReceived(chat_id, "assistant", content=content, **more))

    found = [[notified(update)] for kind in get_args(Update) for update in samples(kind)]
    kinds = [kind for kind in get_args(Content) if kind is not Unknown]
    found += [[said(content)] for kind in kinds for content in samples(kind, bare=True)]
    for call, kind in (2, QueryContextResult), (3, QueryCommandsResult), (4, PromptResult):
        found += [[answer(call, result)] for result in samples(kind)]
    asking = sansio.eca.ToolCallRun(id="a", manual_approval=True)
    for what in ACTS:
        for chat_id in "ab":
            found.append(
                [
                    said(asking, "sub", parent_chat_id=chat_id),
                    [what, "a"],
                    answer(4, PromptResult(chat_id=chat_id)),
                    said(ProgressContent("finished"), chat_id),
                    answer(5, PromptResult(status="error")),
                ]
            )
    return [*dict.fromkeys(map(lines_of, found))]


eca = Target(check, wires, mutate=JSONMutator(wires, sansio.eca), max_size=4096)

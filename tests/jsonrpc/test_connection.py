import json
from pathlib import Path

import pytest

from sansio import ConnectionClosed, LocalProtocolError, Noise, RemoteProtocolError, content_length
from sansio.jsonrpc import (
    CallFailed,
    CallSucceeded,
    CancelReceived,
    Connection,
    Dispatcher,
    ErrorCode,
    InvalidMessage,
    Job,
    JobCancelled,
    NotificationReceived,
    RPCError,
    StrayResponse,
)
from tests.jsonrpc.test_json import backend  # noqa: F401

# Model-labelled. `wire` holds bytes as latin-1.
VECTORS = [
    json.loads(line) for line in Path(__file__).with_name("vectors.jsonl").read_bytes().splitlines()
]


def line(**members):
    return json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n"


def sent(connection):
    return [json.loads(message) for message in connection.messages_to_send()]


def serve(dispatcher):
    while action := dispatcher.next_action():
        if isinstance(action, Job):
            dispatcher.finish(action, action.handler(action.params))


def summary(reply):
    if isinstance(reply, list):
        return sorted(map(summary, reply))
    if reply is None:
        return None
    error = reply.get("error")
    return repr(
        (
            reply["id"],
            reply.get("result", "none"),
            error["code"] if isinstance(error, dict) else error,
        )
    )


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
def test_vector_at_every_split(vector):
    wire = content_length.encode(vector["wire"].encode("latin-1"))
    for cut in range(len(wire)):
        connection = Connection("content-length")
        dispatcher = Dispatcher(connection, {"echo": lambda params: params})
        dispatcher.receive_data(wire[:cut])
        dispatcher.receive_data(wire[cut:])
        serve(dispatcher)
        replies = content_length.ContentLengthDecoder().receive_data(connection.data_to_send())
        (reply,) = map(json.loads, replies or [b"null"])
        assert summary(reply) == summary(vector["reply"])
        assert dispatcher.idle


def test_late_duplicate_and_unknown_responses_are_events():
    connection = Connection()
    first, second = connection.send_request("a"), connection.send_request("b")
    assert connection.cancel(second) and not connection.cancel(second)
    ids = ["1", True, [1], None, first, first, second]
    events = connection.receive_data(b"".join(line(id=each, result=0) for each in ids))
    assert events.pop(4) == CallSucceeded(first, 0)
    assert [type(event) for event in events] == [StrayResponse] * 6
    assert [message["method"] for message in sent(connection)] == ["a", "b"]


@pytest.mark.parametrize(
    ("members", "error"),
    [
        ({"error": {"code": 5, "message": "m", "data": 0}}, RPCError(5, "m", 0)),
        ({"error": {"code": 5}, "result": None}, RPCError(5, "the peer gave no message")),
        (
            {"error": {"code": "x", "message": "m"}},
            RPCError(-32001, "m", {"code": "x", "message": "m"}),
        ),
        ({"error": "m"}, RPCError(-32001, "m", "m")),
        ({}, RemoteProtocolError("the response to 'a' must have either a result or an error")),
        (
            {"error": {}, "result": 1},
            RemoteProtocolError("the response to 'a' must have either a result or an error"),
        ),
    ],
)
def test_a_failed_or_malformed_response_fails_its_call(members, error):
    connection = Connection()
    (event,) = connection.receive_data(line(id=connection.send_request("a"), **members))
    assert (type(event.error), event.error.args) == (type(error), error.args)


def test_deadlines():
    connection = Connection(cancellation="mcp")
    soon = connection.send_request("soon", deadline=1)
    later = connection.send_request("later", deadline=2)
    sent(connection)
    assert (connection.next_deadline(), connection.handle_timeout(0.9)) == (1, [])
    (event,) = connection.handle_timeout(1)
    assert (event.id, type(event.error)) == (soon, TimeoutError)
    assert sent(connection) == [
        {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": soon}}
    ]
    connection.receive_data(line(id=later, result=None))
    assert connection.next_deadline() is None


@pytest.mark.parametrize(
    ("spelling", "method", "key", "answers"),
    [
        ("lsp", "$/cancelRequest", "id", 1),
        ("acp", "$/cancel_request", "requestId", 1),
        ("mcp", "notifications/cancelled", "requestId", 0),
    ],
)
def test_a_cancelled_request_gets_at_most_one_answer(spelling, method, key, answers):
    connection = Connection(cancellation=spelling)
    (request,) = connection.receive_data(line(id=1, method="m"))
    cancel = line(method=method, params={key: 1})
    assert connection.receive_data(line(method=method, params={key: "1"})) == []
    for params in ({key: True}, {key: []}, [1], {}):
        (event,) = connection.receive_data(line(method=method, params=params))
        assert isinstance(event, InvalidMessage)
    assert connection.receive_data(cancel * 2) == [CancelReceived(request)]
    connection.send_result(request, "anyway")
    with pytest.raises(LocalProtocolError, match="has been answered"):
        connection.send_result(request, "again")
    assert connection.receive_data(cancel) == []
    assert len(sent(connection)) == answers


def test_requests_that_share_an_id_are_each_answered():
    connection = Connection()
    for number, request in enumerate(connection.receive_data(line(id=None, method="m") * 2)):
        connection.send_result(request, number)
    assert [message["result"] for message in sent(connection)] == [0, 1]


def test_a_batch_is_sent_whole_or_not_at_all():
    connection = Connection()
    with pytest.raises(LocalProtocolError, match="set is not JSON"), connection.batch():
        connection.send_request("good")
        connection.send_request("bad", [{1}])
    with connection.batch():
        call_id = connection.send_request("call")
        connection.send_notification("note")
    assert [[m["method"] for m in batch] for batch in sent(connection)] == [["call", "note"]]
    assert [event.id for event in connection.receive_eof()] == [call_id]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batches": False}, b"[%b]" % line(method="m")),
        ({}, b"[%b1]" % (b"1," * 2000)),
        ({"max_size": 9}, b" " * 10),
    ],
    ids=["batch", "batch of junk", "size"],
)
def test_one_error_refuses_a_whole_message(options, message):
    connection = Connection(None, **options)
    (event,) = connection.receive_message(message)
    assert sent(connection) == [
        {"jsonrpc": "2.0", "id": None, "error": {"code": -32600, "message": event.reason}}
    ]


@pytest.mark.parametrize("params", ["text", 1, b"bytes"])
def test_scalar_params_are_not_sent(params):
    connection = Connection()
    with pytest.raises(LocalProtocolError, match="params must be"):
        connection.send_request("m", params)
    assert (connection.data_to_send(), connection.receive_eof()) == (b"", [])


def test_a_framing_fault_keeps_what_came_before_and_fails_the_calls():
    connection = Connection("content-length")
    call_id = connection.send_request("m")
    with pytest.raises(RemoteProtocolError) as caught:
        connection.receive_data(content_length.encode(line(method="note")) + b"debug!\n")
    note, failed = caught.value.completed
    assert (note, failed.id) == (NotificationReceived("note", None), call_id)
    assert "debug!" in str(failed.error)
    with pytest.raises(ConnectionClosed, match="debug!"):
        connection.send_request("m")


def test_the_end_names_a_framing_mismatch_and_keeps_the_cause():
    connection = Connection()
    connection.send_request("m")
    connection.receive_data(b"Content-Length: 2\r\n\r\n")
    (failed,) = connection.receive_eof(ConnectionClosed("it died", returncode=3, stderr="why"))
    assert (failed.error.returncode, failed.error.stderr) == (3, "why")
    assert "it died" in str(failed.error) and "looks like Content-Length" in str(failed.error)


def test_lenient_mode_reports_noise_and_answers_none_of_it():
    connection = Connection(lenient=True)
    noise = [b"Starting v1.2", b'{"level":"info","id":1}', b"[INFO]", b"[]", b"42", b"\xff"]
    events = connection.receive_data(b"\n".join([*noise, b"ready> " + line(method="note")]))
    assert events == [*map(Noise, noise), Noise(b"ready> "), NotificationReceived("note", None)]
    assert connection.data_to_send() == b""


def test_dispatch_order():
    connection = Connection(cancellation="lsp")
    dispatcher = Dispatcher(connection, fallback=print, max_queued_bytes=100)
    call_id = connection.send_request("mine")
    dispatcher.receive_data(
        line(method="first")
        + line(id=call_id, result=1)
        + line(id="a", method="runs")
        + line(id="b", method="never runs")
        + line(method="$/cancelRequest", params={"id": "b"})
        + line(method="last")
    )
    first = dispatcher.next_action()
    assert (first.method, dispatcher.next_action(), dispatcher.wants_input) == (
        "first",
        None,
        False,
    )
    dispatcher.release(first)
    assert dispatcher.next_action() == CallSucceeded(call_id, 1)
    runs = dispatcher.next_action()
    assert (runs.method, dispatcher.next_action()) == ("runs", None)
    dispatcher.release(runs)
    last = dispatcher.next_action()
    assert (last.method, dispatcher.wants_input) == ("last", True)
    dispatcher.receive_data(line(method="$/cancelRequest", params={"id": "a"}))
    assert dispatcher.next_action() == JobCancelled(runs)
    for job in (first, runs, last):
        assert not dispatcher.idle
        dispatcher.finish(job)
    assert dispatcher.idle
    _, refused, answered = sent(connection)
    assert (refused["id"], refused["error"]["code"]) == ("b", ErrorCode.REQUEST_CANCELLED)
    assert answered["id"] == "a"


def test_notification_handlers_that_wait_for_the_peer_are_bounded():
    connection = Connection()
    dispatcher = Dispatcher(connection, fallback=print, max_requests=1)
    dispatcher.receive_data(line(method="note") * 2)
    first, call_id = dispatcher.next_action(), connection.send_request("question")
    dispatcher.waits_for(first, call_id)
    assert dispatcher.next_action() is None
    dispatcher.receive_data(line(id=call_id, result=1))
    assert dispatcher.next_action() == CallSucceeded(call_id, 1)
    dispatcher.finish(first)
    assert dispatcher.next_action().method == "note"


def test_a_timeout_does_not_wait_behind_a_notification():
    connection = Connection()
    dispatcher = Dispatcher(connection, fallback=print)
    connection.send_request("m", deadline=1)
    dispatcher.receive_data(line(method="note"))
    dispatcher.next_action()
    dispatcher.handle_timeout(1)
    assert isinstance(dispatcher.next_action(), CallFailed)


def test_a_batch_of_members_that_only_name_jsonrpc_earns_one_error():
    connection = Connection(None)
    assert len(connection.receive_message(json.dumps([{"jsonrpc": 0}] * 2000))) == 1
    (reply,) = connection.messages_to_send()
    assert json.loads(reply)["error"]["code"] == -32600


def test_two_sides_that_gave_up_on_large_calls_do_not_both_stop_reading():
    connection = Connection()
    dispatcher = Dispatcher(connection, {"big": lambda _: "x" * 100}, max_queued_bytes=10)
    call_id = connection.send_request("big")
    dispatcher.receive_data(line(id="theirs", method="big"))
    dispatcher.run_jobs()
    connection.cancel(call_id)
    assert dispatcher.wants_input  # The other side is in the same state, with our answer unsent.
    dispatcher.receive_data(line(id=call_id, result="late"))
    dispatcher.run_jobs()
    assert not dispatcher.wants_input


def test_a_response_that_the_end_cuts_short_fails_its_call_with_the_cause_of_the_end():
    connection = Connection("ndjson")
    connection.send_request("a")
    connection.receive_data(b'{"jsonrpc":"2.0","id":1,"result":"hal')
    [failed] = connection.receive_eof(ConnectionClosed("the child died", returncode=3))
    assert (type(failed.error), failed.error.returncode) == (ConnectionClosed, 3)

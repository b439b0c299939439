"""JSON-RPC over HTTP."""

import json

import attrs
import pytest

from sansio import ConnectionClosed, RemoteProtocolError, jsonrpc
from sansio.http import ContentTypeError, HTTPError
from tests.http.scripted import (
    CLOSE,
    HANG,
    NO_CONTENT,
    Scripted,
    chunk,
    head,
    new_client,
    no_proxies,  # noqa: F401
    streamed,
    whole,
)

NDJSON = "application/x-ndjson"


def message(**members):
    return json.dumps({"jsonrpc": "2.0", **members}).encode()


TICKS = [message(method="tick", params=[n]) for n in range(2)]
RESULT = message(id=1, result=3)
ERROR = {"code": -32601, "message": "no such thing"}


@pytest.mark.parametrize(
    "reply",
    [
        whole(b"[%b]" % b",\n".join([*TICKS, RESULT])),
        streamed(*[line + b"\n" for line in [*TICKS, RESULT]], kind=NDJSON),
        [
            head(),
            chunk(b"data:\n\nevent: ping\ndata: {}\n\nevent: beat\ndata: 12:00\n\n"),
            *[chunk(b"data: %b\n\n" % m) for m in [*TICKS, RESULT]],
            HANG,
        ],
    ],
    ids=["json", "ndjson", "sse that stays open"],
)
async def test_notifications_come_ahead_of_the_result(rt, reply):
    seen = []

    async def on_notification(notification):
        seen.append((notification.method, notification.params))

    with Scripted(reply) as server:
        async with new_client(rt) as client:
            handler = rt.handler(on_notification)
            assert await rt(client.call(server.url, "add", [1, 2], on_notification=handler)) == 3
    assert seen == [("tick", [0]), ("tick", [1])]
    assert json.loads(server.requests[0].body) == json.loads(
        message(id=1, method="add", params=[1, 2])
    )


@attrs.frozen
class Count(jsonrpc.Request[int]):
    METHOD = "count"
    word_list: str


async def test_typed_calls_and_notifications(rt):
    with Scripted(whole(RESULT), whole(message(id=2, result="3")), NO_CONTENT) as server:
        async with new_client(rt) as client:
            assert await rt(client.call(server.url, Count(word_list="a"))) == 3
            with pytest.raises(jsonrpc.ValidationError):
                await rt(client.call(server.url, Count(word_list="a")))
            await rt(client.notify(server.url, "bye", headers={"X-A": "b"}))
    assert json.loads(server.requests[0].body)["params"] == {"wordList": "a"}
    assert json.loads(server.requests[2].body) == {"jsonrpc": "2.0", "method": "bye"}
    assert server.connections == 1


@pytest.mark.parametrize(
    ("reply", "error", "text"),
    [
        (whole(message(id=1, error=ERROR)), jsonrpc.RPCError, "no such thing"),
        (whole(message(id=None, error=ERROR)), jsonrpc.RPCError, "no such thing"),
        (whole(message(id=1, error=ERROR), 404), jsonrpc.RPCError, "no such thing"),
        (whole(message(id=1, error=ERROR), 401), HTTPError, "HTTP 401"),
        (whole(b"down", 502), HTTPError, "HTTP 502 Reason: down"),
        (whole(b"<p>", kind="text/html"), ContentTypeError, "text/html"),
        (whole(b"{oops"), RemoteProtocolError, "not JSON"),
        (whole(message(id=9, result=1)), ConnectionClosed, "the id 9, not 1"),
        (NO_CONTENT, ConnectionClosed, "204 .* no result"),
        (streamed(TICKS[0], kind=NDJSON), ConnectionClosed, "no result"),
        (streamed(b"data: " + RESULT), ConnectionClosed, "inside an event"),
        ([head(kind=NDJSON), chunk(RESULT), CLOSE], ConnectionClosed, "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_call_that_gets_no_result(rt, reply, error, text):
    with Scripted(reply) as server:
        async with new_client(rt) as client:
            with pytest.raises(error, match=text):
                await rt(client.call(server.url, "add"))
    assert len(server.requests) == 1


async def test_requests_from_the_server_are_not_left_waiting(rt):
    one, two, three = (message(id=name, method="ask") for name in "abc")
    asking = streamed(b"%b\n[%b,%b]\n" % (one, two, three), RESULT, kind=NDJSON)
    with Scripted(asking, whole(status=202)) as server:
        async with new_client(rt) as client:
            assert await rt(client.call(server.url, "add")) == 3
    single, batch = (json.loads(request.body) for request in server.requests[1:])
    answers = {answer["id"]: answer["error"]["code"] for answer in [single, *batch]}
    assert answers == dict.fromkeys("abc", -32601)


async def test_a_declared_method_is_called_and_max_size_bounds_only_its_reply(rt):
    length = jsonrpc.Method[list[str], int]("length")
    with Scripted(whole(RESULT)) as server:
        async with new_client(rt) as client:
            assert await rt(client.call(server.url, length, ["x" * 5000], max_size=100)) == 3
            with pytest.raises(RemoteProtocolError, match="max_size"):
                await rt(client.call(server.url, length, [], max_size=10))

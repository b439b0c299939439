"""Declared methods with other people's types, middleware, and a server's hooks."""

import dataclasses
import datetime
import json

import pydantic
import pytest
from lsprotocol import converters, types

from sansio import ConnectionClosed
from sansio.jsonrpc import (
    Connection,
    Method,
    NotificationMethod,
    Router,
    RPCError,
    ValidationError,
)
from tests.jsonrpc.test_peer import adapted, echo, line, pair, raw, read


@dataclasses.dataclass
class Span:
    first_line: int


class Meeting(pydantic.BaseModel, strict=True):
    day: datetime.date = pydantic.Field(alias="when")


CASES = {
    "dataclass": (
        Method[Span, list[Span]]("m"),
        Span(3),
        {"firstLine": 3},
        {"firstLine": "s3cret"},
    ),
    "pydantic": (
        Method[Meeting, list[Meeting] | None]("m"),
        Meeting(when=datetime.date(2030, 1, 2)),
        {"when": "2030-01-02"},
        {"when": "s3cret"},
    ),
    "lsprotocol": (
        Method[types.DocumentSymbolParams, list[types.DocumentSymbolParams]](
            "m", converter=converters.get_converter()
        ),
        types.DocumentSymbolParams(types.TextDocumentIdentifier("file:///a")),
        {"textDocument": {"uri": "file:///a"}},
        {"textDocument": {"url": "s3cret"}},
    ),
}


@pytest.mark.parametrize("kind", CASES)
async def test_a_declared_method_converts_both_ways(rt, kind):
    (method, value, wire, wrong), router = CASES[kind], Router()

    @router.on(method)
    async def twice(params, context):
        assert params == value
        return [params] * 2

    async def garbage(params, context):
        return [wrong]

    async with pair(rt, router, {"m": garbage}) as (client, server):
        assert await rt(client.call(method, value)) == [value] * 2
        assert await rt(client.call("m", wire)) == [wire] * 2
        with pytest.raises(RPCError, match="invalid params") as caught:
            await rt(client.call("m", wrong))
        assert caught.value.code == -32602
        with pytest.raises(ValidationError, match="in the result of 'm'"):
            await rt(server.call(method, value))


async def test_a_method_may_have_no_params_and_a_notification_no_answer(rt):
    stop, moved, seen = Method[None, None]("shutdown"), NotificationMethod[Span]("moved"), []

    async def note(params, context):
        seen.append(params)

    async with raw(rt, {moved: note}) as (peer, wire):
        call = rt.spawn(peer.call, stop)
        assert await read(rt, wire, 1) == [{"jsonrpc": "2.0", "id": 1, "method": "shutdown"}]
        await rt(peer.notify(moved, Span(1)))
        (sent,) = await read(rt, wire, 1)
        await rt(wire.send(line(**sent) + line(**sent, id=9) + line(id=1, result=None)))
        assert (await call, seen) == (None, [Span(1)])
        assert (await read(rt, wire, 1))[0]["error"]["code"] == -32601


async def test_middleware_wraps_each_handler_outermost_first(rt):
    def layer(name):
        async def wrap(params, context, call_next):
            if params[0] == name:
                raise RPCError(403, f"{name} refuses {context.method}")
            return [*await rt(call_next([*params, name], context)), name]

        return rt.handler(wrap)

    async with pair(rt, {"echo": echo}, middleware=[layer("a"), layer("b")]) as (client, _):
        assert await rt(client.call("echo", [0])) == [0, "a", "b", "b", "a"]
        with pytest.raises(RPCError, match="b refuses echo"):
            await rt(client.call("echo", ["b"]))


async def test_each_connection_of_a_server_has_its_state_and_hooks(rt, caplog):
    names, left = iter(["first", "second"]), []

    async def greet(peer):
        await rt.sleep(0.02)  # The first call has arrived by now, and waits.
        peer.state["name"] = next(names)

    async def who(params, context):
        return context.peer.state["name"]

    listener = await rt(rt.api.listen_tcp())
    hooks = {"on_connect": rt.handler(greet), "on_disconnect": lambda p: left.append(p.state)}

    async def ask():
        async with rt.enter(rt.api.Peer(await rt(rt.api.connect_tcp(*listener.address)))) as peer:
            return await rt(peer.call("who"))

    async with rt.enter(rt.api.Server(listener, handlers=adapted(rt, {"who": who}), **hooks)):
        assert [await ask(), await ask()] == ["first", "second"]
        with pytest.raises(ConnectionClosed):
            await ask()
    assert sorted(state.get("name", "") for state in left) == ["", "first", "second"]
    assert "on_connect" in caplog.text


@pytest.mark.parametrize("lenient", [False, True])
def test_a_connection_can_leave_out_the_jsonrpc_member(lenient):
    left, right = (Connection(jsonrpc_member=False, lenient=lenient) for _ in range(2))
    left.send_request("m")
    data = left.data_to_send()
    assert json.loads(data) == {"id": 1, "method": "m"}
    right.send_result(*right.receive_data(data), 5)
    data = right.data_to_send()
    assert json.loads(data) == {"id": 1, "result": 5}
    assert left.receive_data(data)[0].result == 5


def test_an_error_shows_the_start_of_its_data():
    assert str(RPCError(1, "no")) == "no (error 1)"
    assert str(RPCError(1, "no", {"why": "\x1b"})) == "no (error 1): {'why': '\\x1b'}"
    assert len(str(RPCError(1, "no", "x" * 10_000))) < 300

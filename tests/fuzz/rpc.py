"""A JSON-RPC connection with its dispatcher: msgspec against the standard library."""

import json
import math
from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import attrs

import sansio.jsonrpc
from sansio import RemoteProtocolError, _json, content_length
from sansio.jsonrpc import (
    ABSENT,
    Absent,
    CallFailed,
    CallSucceeded,
    Connection,
    Dispatcher,
    HandlerFailed,
    Job,
    Model,
    Notification,
    Request,
    RPCError,
    Unknown,
    Wire,
)

from .mutate import JSONMutator
from .support import Target, cut, same


@attrs.frozen
class Leaf(Model):
    TAG = ("type", "leaf")
    size: float = 0
    colour: Annotated[Literal["red", "green"], Wire(default_on_error=True)] = "red"


@attrs.frozen
class Tree(Model):
    TAG = ("type", "tree")
    name: str | Absent | None = ABSENT
    children: "tuple[Tree | Leaf | Unknown, ...]" = ()
    counts: Annotated[list[int] | None, Wire(skip_invalid_items=True)] = None
    notes: dict[str, bool] | None = None


@attrs.frozen
class Grow(Request[Tree]):
    METHOD = "grow"
    tree: Tree


@attrs.frozen
class Grown(Notification):
    METHOD = "grown"
    detail: Any
    height: int = 0


TREE = Tree("oak", (Leaf(1.5), Tree(None)), [1, 2], {"old": True})
HANDLERS = {"echo": lambda params: params, Grow: lambda grow: grow.tree, Grown: repr}


@contextmanager
def standard_library():
    _json.choose_parser(fast=False)
    try:
        yield
    finally:
        _json.choose_parser()


def depth(value):
    if isinstance(value, dict | list):
        return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


def plain_loads(text, max_depth):
    """The repr() of strict JSON, or None. It tells 1 from 1.0, and 0.0 from -0.0."""
    depths = []

    def finite(number):
        if not math.isfinite(float(number)):
            raise ValueError
        return float(number)

    def members(pairs):  # A repeated name hides its earlier value, which was nested all the same.
        return {str(index): value for index, (_, value) in enumerate(pairs)}

    try:
        for hook in members, dict:
            value = json.loads(
                text.decode(), parse_float=finite, parse_constant=finite, object_pairs_hook=hook
            )
            depths.append(depth(value))
    except (ValueError, RecursionError):
        return None
    return repr(value) if depths[0] <= max_depth else None


def check_json(text, max_depth):
    try:
        value = _json.loads(text, max_depth)
    except _json.JSONError:
        same(None, plain_loads(text, max_depth), "good JSON is refused")
    else:
        same(repr(value), plain_loads(text, max_depth), "JSON is misread")
        same(repr(_json.loads(_json.dumps(value))), repr(value), "a value changes when it is sent")


def converse(framing, options, chunks):
    """Make four calls, take the chunks, answer all that asks, and return what happened."""
    connection = Connection(framing, **options)
    dispatcher = Dispatcher(connection, HANDLERS)
    calls = [connection.send_request(call) for call in ("a", "b", Grow(Tree()), Grow(Tree()))]
    connection.messages_to_send()
    seen, endings = [], Counter()
    try:
        for chunk in chunks:
            (dispatcher.receive_data if framing else dispatcher.receive_message)(chunk)
        dispatcher.receive_eof()
    except RemoteProtocolError as error:
        seen.append(str(error))
    while action := dispatcher.next_action():
        assert not isinstance(action, HandlerFailed) or "max_size" in str(action.error), action
        if isinstance(action, Job):
            seen.append(repr((action.method, action.params)))
            dispatcher.finish(action, action.handler(action.params))
        else:
            seen.append(repr(action))
        if isinstance(action, CallFailed):
            assert isinstance(action.error, RPCError | ConnectionError | RemoteProtocolError)
            seen.append(str(action.error))
        if isinstance(action, CallSucceeded | CallFailed):
            endings[action.id] += 1
    same(endings, Counter(calls), "a call does not end exactly once")
    assert dispatcher.idle and not connection._serving, "a request is left unanswered"
    for frame in connection.messages_to_send():
        reply = json.loads(frame.partition(b"\r\n\r\n")[2] or frame)
        for response in reply if isinstance(reply, list) else [reply]:
            assert set(response) in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"})
        seen.append(repr(reply))
    return seen


def check(knobs, wire):
    flags, limit, splitting, style = knobs
    options = {
        "cancellation": ("lsp", "acp", "mcp", None)[flags & 3],
        "lenient": bool(flags & 4),
        "batches": not flags & 8,
        "max_depth": 4 + limit % 8 if flags & 16 else 256,
        "max_size": limit + 200 if flags > 224 else 2**20,
    }
    lines = wire.split(b"\n")
    for line in lines[:4]:
        check_json(line, options["max_depth"])
    framing = ("ndjson", "content-length", None)[style % 3]
    if framing == "content-length" and style < 200:
        wire = b"".join(map(content_length.encode, lines))
    whole, split = ([wire], cut(wire, splitting)) if framing else (lines, lines)
    first = converse(framing, options, whole)
    with standard_library():
        same(first, converse(framing, options, split), "the back ends, or whole and split, differ")


@cache
def wires():
    messages = []
    for cancellation in "lsp", "acp", "mcp":
        client, server = Connection(cancellation=cancellation), Connection()
        client.send_request("echo", {"text": "é\n\ud800", "numbers": [1, -0.0, 1e300, 2**70]})
        with client.batch():
            client.send_request("echo", [[[None]]])
            client.send_request(Grow(TREE))
            client.send_notification(Grown({"a": []}, 3))
        client.cancel(1)
        asked = client.data_to_send()
        first, second, third, *_ = server.receive_data(asked)
        server.send_error(first, RPCError(7, "no", {"why": 1}))
        server.send_result(second, "yes")
        server.send_result(third, TREE)
        messages += [asked, server.data_to_send()]
    vectors = (Path(__file__).parents[1] / "jsonrpc" / "vectors.jsonl").read_bytes().splitlines()
    known = [json.loads(line)["wire"].encode("utf-8", "surrogatepass") for line in vectors]
    return [*messages, *(wire for wire in known if len(wire) < 500)]


jsonrpc = Target(
    check,
    wires,
    (b"\\u", b"\\ud83d", b"\\ude00", b'\\"', b"\\\\", b"e+", b"NaN", b"[[[[", b"]]]]", b"9" * 20),
    JSONMutator(wires, sansio.jsonrpc),
)

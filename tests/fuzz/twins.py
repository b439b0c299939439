"""The C for JSON, typed models, JSON-RPC envelopes and HTTP chunks, each against its twin."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import attrs

import sansio
from sansio import _json, a2a, acp, content_length
from sansio.http import _body
from sansio.jsonrpc import (
    ABSENT,
    Absent,
    Connection,
    Model,
    RequestReceived,
    Unknown,
    ValidationError,
    Wire,
    _tables,
    _usual,
)
from sansio.jsonrpc._model import pure_unstructure, unstructure
from sansio.jsonrpc._structure import general_reader

from .mutate import JSONMutator
from .samples import lines_of, samples
from .support import Target, json_lines, same


def outcome(function, *args):
    """repr() tells 1 from 1.0, and 0.0 from -0.0."""
    try:
        return repr(function(*args))
    except sansio.JSONError as error:
        return f"refused: {error}"


def check_json(knobs, wire):
    depth = knobs[1] % 8 if knobs[0] & 1 else _json.MAX_DEPTH
    text = wire.decode("utf-8", "surrogateescape")
    values = [text, {text: [wire.decode("latin-1") * (knobs[2] % 8)]}, *json_lines(wire, 2)]
    jobs = [("loads", wire), ("loads", text), *(("dumps", value) for value in values)]
    try:
        _json.choose_parser(fast=False)
        wanted = [outcome(getattr(_json, f"pure_{name}"), data, depth) for name, data in jobs]
    finally:
        _json.choose_parser(fast=not knobs[0] & 2)
    try:
        for (name, data), expected in zip(jobs, wanted, strict=True):
            if name == "loads" or sansio.ACCELERATED:  # msgspec spells exponents in its own way.
                same(outcome(getattr(sansio, name), data, depth), expected, f"{name} differs")
    finally:
        _json.choose_parser()


def json_seeds():
    long = "[{" + "long text " * 12 + '\\" é \N{SNOWMAN}\n\x01'
    values = [{"a": [1, -2.5e-7, 2**63, True, None], "b": {}}, [long, [[long], {long: 0.1}]]]
    return [*map(sansio.dumps, values), b" [1.0, 1e3]\r\n"]


json = Target(
    check_json,
    json_seeds,
    (b"[", b"]", b"{", b"}", b'"', b"\\", b'\\"', b"\\ud800", b"1e999", b"NaN", b"x" * 70),
    has_c=True,
)


class Colour(enum.Enum):
    RED = "red"
    TWO = 2


@dataclasses.dataclass
class Spot:
    at_x: int
    label: str | None = None


@attrs.frozen
class Leaf(Model):
    TAG = ("type", "leaf")
    size: int = attrs.field(default=0, validator=attrs.validators.ge(0))


@attrs.frozen
class Mixed(Model):
    """Has each kind of field that the protocols' own models lack."""

    TAG = ("type", "mixed")
    name: str
    child: Mixed | Leaf | Unknown | None = None
    either: Spot | Leaf | tuple[int, ...] | float | Absent = ABSENT
    colour: Annotated[Colour, Wire(omit_default=True)] = Colour.RED
    level: Literal["low", 1] | bool | None = None
    counts: Mapping[str, list[int]] = attrs.field(factory=dict, converter=dict)
    spots: Annotated[list[Spot | str], Wire(skip_invalid_items=True, omit_default=True)] = (
        attrs.Factory(list)
    )
    used: Annotated[int, Wire("_used", default_on_error=True)] = 0
    anything: Any = None


KINDS = (Mixed, acp.SessionNotification, acp.NewSessionRequest, a2a.Task, a2a.AgentCard)


@functools.cache
def c_reader(kind):
    """C alone: NotImplemented where it would have left the data to its twin."""
    if not sansio.ACCELERATED:
        return lambda data: NotImplemented
    from sansio._speedups import read_json

    return functools.partial(read_json, _tables._shape(kind), lambda data: NotImplemented, False)


def check_models(knobs, wire):
    for data in json_lines(wire, 3):
        for kind in KINDS:
            got = c_reader(kind)(data)
            try:
                model = general_reader(kind)(data)
            except ValidationError:
                same(got, NotImplemented, "C reads what does not fit")
                continue
            if got is not NotImplemented:
                same((got, repr(got)), (model, repr(model)), "C reads another model")
            plain = pure_unstructure(model)
            same(repr(unstructure(model)), repr(plain), "C makes other dicts")
            depth = knobs[1] % 8 if knobs[0] & 1 else _json.MAX_DEPTH
            written = [outcome(sansio.dumps, value, depth) for value in (model, plain)]
            same(*written, "C writes a model unlike its dicts")


def model_seeds():
    special = {datetime: datetime(2030, 1, 31, tzinfo=UTC), bytes: b"raw", Spot: Spot(1, "a")}
    return [lines_of([each]) for kind in KINDS for each in samples(kind, special, bare=True)]


models = Target(
    check_models, model_seeds, mutate=JSONMutator(model_seeds, acp), max_size=4096, has_c=True
)


def converse(connection, lines, framing):
    """Take each line as a message, send its value back in each way, and say what came of it."""
    seen = [connection.send_request("a"), connection.send_request("b", [])]

    def attempt(send, *args):
        try:
            seen.append(send(*args))
        except sansio.ProtocolError as error:
            seen.append(error)

    for line in lines:
        if framing is None:
            events = connection.receive_message(line)
        else:
            events = connection.receive_data(FRAMINGS[framing](line))
        seen += events
        for value in json_lines(line, 1):
            attempt(connection.send_notification, "é\n", value)
            attempt(connection.send_request, "c", value)
            for event in events:
                if isinstance(event, RequestReceived):
                    attempt(connection.send_result, event, value)
    return repr(seen), connection.messages_to_send()


FRAMINGS = {
    None: None,
    "ndjson": lambda line: line + b"\n",
    "content-length": content_length.encode,
}


def check_envelopes(knobs, wire):
    framing, lines = list(FRAMINGS)[knobs[0] % 3], wire.split(b"\n")[:8]
    options = {"cancellation": "lsp", "lenient": bool(knobs[1] & 1)}
    if knobs[1] & 2:  # Limits that the frames fit, and that what is sent back may not.
        options |= {"max_depth": 2 + knobs[2] % 4, "max_size": max(60, *map(len, lines))}
    quick, careful = Connection(framing, **options), Connection(framing, **options)
    careful._read_usual = careful._write_usual = _usual.never
    same(converse(quick, lines, framing), converse(careful, lines, framing), "an envelope differs")


def envelope_seeds():
    messages = [
        {"id": "x", "method": "m", "params": {"a": [[1]]}},
        {"method": "$/cancelRequest", "params": {"id": "x"}},
        {"method": "n", "params": []},
        {"id": 1, "result": None},
        {"id": 2, "error": {"code": 1, "message": "no"}},
    ]
    return [lines_of({"jsonrpc": "2.0", **m} for m in messages[start:]) for start in range(4)]


envelopes = Target(
    check_envelopes, envelope_seeds, mutate=JSONMutator(envelope_seeds, sansio.jsonrpc), has_c=True
)


def check_chunks(knobs, wire):
    """Where C stops is its own choice, but up to there it must agree with the careful path."""
    start = knobs[0] % 4
    body, end = _body.whole_chunks(wire, min(start, len(wire)))
    careful = _body.Dechunker()
    pieces = [careful.receive_data(wire[at : at + 1]) for at in range(start, end)]
    state = careful.error, careful.rest, careful._left, bytes(careful._line)
    same((b"".join(pieces), state), (body, (None, None, 0, b"")), "C takes other chunks")


whole_chunks = Target(
    check_chunks,
    lambda: [b"3\r\nabc\r\n0A\r\n0123456789\r\n" + end for end in (b"", b"1;x\r\n", b"0\r\n\r\n")],
    (b"1\r\nx\r\n", b"fffffff", b"0\r\n"),
    max_size=256,
    has_c=True,
)

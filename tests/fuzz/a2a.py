"""The A2A codec: any JSON is read as a request, a result, an event and an error."""

from datetime import UTC, datetime
from functools import cache
from urllib.parse import parse_qsl, unquote

import sansio.a2a
from sansio import LocalProtocolError
from sansio.a2a import A2AError, AgentCard, InvalidParamsError, PushConfig, TaskReducer, codec
from sansio.a2a._operations import OPERATIONS

from .mutate import JSONMutator
from .samples import lines_of, samples
from .support import Target, json_lines, same, sent

SPECIAL = {datetime: datetime(2030, 1, 2, tzinfo=UTC), bytes: b"\xff\x00"}
EVENTS = (sansio.a2a.Task, sansio.a2a.Message, sansio.a2a.StatusUpdate, sansio.a2a.ArtifactUpdate)
RESULTS = {
    codec.SendMessage: sansio.a2a.Message,
    codec.GetTask: sansio.a2a.Task,
    codec.ListTasks: sansio.a2a.TaskPage,
    codec.GetPushConfig: PushConfig,
    codec.ListPushConfigs: sansio.a2a.PushConfigPage,
    codec.GetExtendedCard: AgentCard,
}


@cache
def example(kind):
    return samples(kind, SPECIAL)[0]


def check_request(dialect, kind, params):
    try:
        operation = dialect.decode_request(kind, params)
    except InvalidParamsError as error:
        check_error(error)
        return
    repr(operation)
    for other in codec.DIALECTS:  # A gateway passes it on.
        try:
            sent(other.encode_request(operation))
        except LocalProtocolError:
            assert other.binding == codec.REST


def check_error(error):
    str(error)
    for dialect in codec.DIALECTS:
        status, body = dialect.encode_error(error, 1)
        assert isinstance(dialect.decode_error(sent(body), status), A2AError)


def check_event(dialect, body, reducer):
    try:
        event = dialect.decode_event(body)
    except A2AError as error:
        check_error(error)
        return
    if event is None:
        return
    reducer.apply(event)
    repr((event.text, reducer.task))
    for other in codec.DIALECTS:  # A server stores it, and sends it to clients of any dialect.
        again = other.decode_event(sent(other.encode_event(event, 1)))
        same((type(again), again.text), (type(event), event.text), f"{other} changes an event")


def check_result(dialect, operation, body):
    try:
        result = dialect.decode_result(operation, body)
    except A2AError as error:
        str(error)
        return
    repr(result)
    if isinstance(result, AgentCard):
        sent(codec.encode_card(result))
    if result.extra.keys() & {"error", "jsonrpc"}:
        return  # HTTP+JSON has no envelope, so an unknown member with such a name reads as one.
    for other in codec.DIALECTS:
        again = other.decode_result(operation, sent(other.encode_result(operation, result, 1)))
        same(type(again), type(result), f"{other} changes a result")


def check(knobs, wire):
    """A line is `[what, dialect, body]`, where `what` names a method, route, result or status."""
    reducer = TaskReducer()
    for line in json_lines(wire, 6):
        try:
            what, number, body = line
            dialect = codec.DIALECTS[(number + knobs[0]) % 4]
        except (ValueError, TypeError):
            continue
        if type(what) is int:
            check_error(dialect.decode_error(body, what))
        elif type(what) is not str or what == "event":
            check_event(dialect, body, reducer)
        elif found := codec.match_method(what):
            check_request(*found, body)
        elif kind := next((kind for kind in RESULTS if what == f"{kind.METHOD} result"), None):
            check_result(dialect, example(kind), body)
        else:
            verb, _, target = what.partition(" ")
            path, _, query = target.partition("?")
            if found := codec.match_route(verb, unquote(path)):
                given = body if isinstance(body, dict) else dict(parse_qsl(query))
                check_request(*found[:2], given | found[2])


@cache
def wires():
    found = []
    for number, dialect in enumerate(codec.DIALECTS):
        for kind in OPERATIONS:
            for operation in samples(kind, SPECIAL):
                verb, target, body = dialect.encode_request(operation)
                asked = (
                    [f"{verb} {target}", body] if target else [body["method"], body.get("params")]
                )
                found.append([[asked[0], number, asked[1]]])
        for kind, result in RESULTS.items():
            for value in samples(result, SPECIAL):
                body = dialect.encode_result(example(kind), value, 1)
                found.append([[f"{kind.METHOD} result", number, body]])
        for kind in EVENTS:
            for event in samples(kind, SPECIAL):
                found.append([["event", number, dialect.encode_event(event, 1)]])
        try:
            dialect.decode_request(codec.GetTask, {})
        except InvalidParamsError as error:
            status, body = dialect.encode_error(error, 1)
            found.append([[status, number, body], ["event", number, body]])
    return [*dict.fromkeys(map(lines_of, found))]


a2a = Target(check, wires, mutate=JSONMutator(wires, sansio.a2a), max_size=4096)

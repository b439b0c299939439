"""ACP's models, and both machines with whatever the models let through."""

import json
from functools import cache
from typing import get_args

import sansio.acp
from sansio import LocalProtocolError, RemoteProtocolError
from sansio.acp import AgentMachine, ClientMachine, SessionNotification, _methods
from sansio.acp._client import salvage_update
from sansio.acp._joining import TextCollector
from sansio.jsonrpc import HandlerFailed, Model, Request, RPCError, Unknown, ValidationError
from sansio.jsonrpc._model import message_reader, result_reader

from .mutate import JSONMutator
from .samples import lines_of, samples
from .support import Target, check_model, json_lines, sent

METHODS = {**_methods.AGENT_METHODS, **_methods.CLIENT_METHODS}


def read_result(request, data):
    try:
        result = result_reader(type(request))(data)
    except ValidationError as error:
        str(error)
        return None
    check_model(result)
    return result


def to_agent(agent, method, params):
    try:
        request = agent.read(method, params)
        if method == "session/cancel":
            agent.cancel(request.session_id)
            return
        exchange = agent.receive_request(request)
    except (ValidationError, RPCError) as error:
        str(error)
        return
    if method != "session/prompt" or not request.text:  # Some turns are left running.
        answer = agent.finish(exchange, None)
        if isinstance(answer, Model):
            sent(answer.to_json())
        agent.follow_up(exchange)


def from_agent(client, request, data):
    try:
        client.send(request)
    except LocalProtocolError as error:
        str(error)
        return
    if not isinstance(request, Request) or data == "later":
        return
    if (result := read_result(request, data)) is None:
        str(client.receive_error(request, RPCError.from_json(data)))
        return
    try:
        client.receive_result(request, result)
    except RemoteProtocolError:
        assert request.METHOD == "initialize"


def to_client(client, message, data, collector):
    if isinstance(message, SessionNotification):
        repr(client.receive_update(message))
        collector.add([message.update])
        collector.text.encode()
    elif isinstance(message, Request):
        try:
            client.receive_request(message)
        except RPCError:
            assert message.METHOD == "elicitation/create"
        response = read_result(message, data)
        if isinstance(message, sansio.acp.RequestPermissionRequest):
            message.chosen(response or message.allow())


def check_connections(lines):
    """Whatever either end hears, it raises nothing, fails no handler, and answers each request."""
    agent = sansio.acp.AgentConnection(_methods.AGENT_METHODS, new_session_id=lambda: "a")
    client, asked, owed = sansio.acp.ClientConnection(_methods.CLIENT_METHODS), 0, []
    for number, (method, params, _) in enumerate(lines):
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        if not isinstance(params, dict):
            continue
        if issubclass(_methods.model_of(method), Request):
            message["id"], asked = number, asked + 2
        data = json.dumps(message).encode() + b"\n"
        for event in agent.receive_data(data) + client.receive_data(data):
            assert not isinstance(event, HandlerFailed), event
            if isinstance(event, Request):
                client.answer(event, RPCError(1, "no"))
            elif isinstance(event, sansio.acp.Exchange):
                is_turn = event.method == "session/prompt"
                owed += [event] if is_turn else agent.answer(event, _plainest(event))
    while owed:
        if isinstance(event := owed.pop(), sansio.acp.Exchange):
            owed += agent.answer(event, _plainest(event))
    assert len(agent.messages_to_send() + client.messages_to_send()) == asked


def _plainest(exchange):
    return {} if exchange.method in ("session/list", "session/set_config_option") else None


def check(knobs, wire):
    """A line is `[method, params, result]`. Most runs begin inside a turn of the session "a"."""
    agent = AgentMachine(_methods.AGENT_METHODS, new_session_id=lambda: "a", max_sessions=2)
    client, collector = ClientMachine(_methods.CLIENT_METHODS), TextCollector(knobs[1])
    lines = []
    for line in [*opening()[: 3 - knobs[0] // 64], *json_lines(wire, 8)]:
        match line:
            case [str(method), params, data] if method in METHODS:
                lines.append(line)
                if method in _methods.AGENT_METHODS:
                    to_agent(agent, method, params)
                try:
                    message = read(method, params)
                except ValidationError as error:
                    str(error)
                    continue
                if method in _methods.AGENT_METHODS:
                    from_agent(client, message, data)
                else:
                    to_client(client, message, data, collector)
    check_connections(lines)


def read(method, params):
    try:
        message = message_reader(_methods.model_of(method))(params)
    except ValidationError as error:
        if method != "session/update":
            raise
        return salvage_update(params, error)
    check_model(message)
    return message


@cache
def opening():
    everything = _methods.advertise(sansio.acp.AgentCapabilities(), _methods.AGENT_GATES.values())
    hello = sansio.acp.InitializeResponse(1, everything)
    return [
        ["initialize", ClientMachine().initialize_request().to_json(), hello.to_json()],
        ["session/new", sansio.acp.NewSessionRequest("/").to_json(), {"sessionId": "a"}],
        ["session/prompt", {"sessionId": "a", "prompt": [{"type": "text", "text": "a"}]}, "later"],
    ]


@cache
def wires():
    found = []
    for method in METHODS:
        kind = _methods.model_of(method)
        results = [None] * 3
        if issubclass(kind, Request):
            results = [result.to_json() for result in samples(_methods._result_class(kind))]
        found += [[method, m.to_json(), r] for m, r in zip(samples(kind), results, strict=True)]
    for kind in get_args(sansio.acp.SessionUpdate):
        for update in samples(kind, bare=True) if kind is not Unknown else ():
            found.append(["session/update", SessionNotification("a", update).to_json(), None])
    return [*dict.fromkeys(lines_of([line]) for line in found), lines_of(opening())]


acp = Target(check, wires, mutate=JSONMutator(wires, sansio.acp), max_size=4096)

"""JSON-RPC over HTTP: one POST for each call."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from .. import _json, jsonrpc
from .._errors import ConnectionClosed, LocalProtocolError, ProtocolError, RemoteProtocolError
from .._framing import MAX_SIZE
from ._effects import Close, Emit, Flow, Random, Read
from ._frames import JSON_TYPE, NDJSON_TYPE, SSE_TYPE, MessageReader
from ._messages import HTTPError, Request, Response, parse_json, quoted, with_defaults
from ._pool import LAST_CHUNK
from ._requests import check, follow

_HEADERS = {"Content-Type": JSON_TYPE, "Accept": f"{JSON_TYPE}, {NDJSON_TYPE}, {SSE_TYPE}"}
# What to do about these is in their headers, whatever the body says.
_ABOUT_HTTP = (401, 403, 407, 429, 503)


def call(
    request: Request,
    method: jsonrpc.Request[Any] | jsonrpc.Method[Any, Any] | str,
    params: Any = None,
    *,
    max_size: int = MAX_SIZE,
    id: int | None = None,
) -> Flow[Any]:
    """POST a JSON-RPC call, and return its result or raise its `RPCError`.

    `request` gives the URL, headers and timeouts. The reply may be JSON, NDJSON or an event
    stream. Each `NotificationReceived` ahead of the result is emitted, and a request of the
    server's is answered, by another POST, with "method not found".

    A server with sessions routes a response by its `id`, so by default that is drawn at random.
    """
    if id is None:
        id = 1 + int((yield Random()) * (2**31 - 1))
    connection = jsonrpc.Connection(None, max_size=sys.maxsize, first_id=id)  # The reader limits.
    call_id = connection.send_request(method, params)
    response = yield from _post(request, *connection.messages_to_send())
    yield Emit()
    try:
        result = yield from _result(request, response, connection, call_id, max_size)
    except Exception:
        yield Close(response)  # The flow that called this one may go on.
        raise
    yield Close(response)
    return result


def _result(
    request: Request,
    response: Response,
    connection: jsonrpc.Connection,
    call_id: int,
    max_size: int,
) -> Flow[Any]:
    reader, stray = MessageReader(response, max_size=max_size), ""
    while response.status not in (202, 204) and (messages := (yield from reader.read())):
        notifications = []
        for event in [event for text in messages for event in connection.receive_message(text)]:
            if isinstance(event, jsonrpc.NotificationReceived):
                notifications.append(event)
                continue
            yield Emit(notifications)
            notifications = []
            match event:
                case jsonrpc.CallSucceeded():
                    return event.result
                case jsonrpc.CallFailed():
                    raise event.error
                case jsonrpc.InvalidMessage():
                    reason = quoted(event.reason, request)
                    raise RemoteProtocolError(f"{response.request} got a bad message: {reason}")
                case jsonrpc.StrayResponse(message):
                    if (its_id := message.get("id")) is None and (error := _error_in(message)):
                        raise error
                    stray = f"; it answers the id {quoted(repr(its_id), request)}, not {call_id}"
                case jsonrpc.RequestReceived():
                    refusal = jsonrpc.RPCError(jsonrpc.ErrorCode.METHOD_NOT_FOUND, "no such method")
                    connection.send_error(event, refusal)
                    for answer in connection.messages_to_send():
                        yield Close((yield from _post(request, answer)))
        yield Emit(notifications)
    raise _no_result(response, stray)


def _no_result(response: Response, detail: str = "") -> ConnectionClosed:
    return ConnectionClosed(
        f"the {response.status} reply to {response.request} ended with no result{detail}"
    )


def notify(
    request: Request,
    method: jsonrpc.Notification | jsonrpc.NotificationMethod[Any] | str,
    params: Any = None,
) -> Flow[None]:
    """POST a JSON-RPC notification. This is the flow behind `Client.notify`.

    Any 2xx reply is a success. Another status raises `HTTPError`, or `RPCError` if its body is a
    JSON-RPC error.
    """
    connection = jsonrpc.Connection(None, max_size=sys.maxsize)
    connection.send_notification(method, params)
    yield Close((yield from _post(request, *connection.messages_to_send())))


def members(message: Any) -> list[dict[str, Any]]:
    """Return the objects of a parsed message or batch."""
    return [
        each for each in (message if type(message) is list else [message]) if type(each) is dict
    ]


def ids_of_calls(message: Any) -> list[Any]:
    return [each["id"] for each in members(message) if "method" in each and "id" in each]


def response_to(call_id: Any, error: jsonrpc.RPCError) -> bytes:
    return _json.dumps({"jsonrpc": "2.0", "id": call_id, "error": error.to_json()})


def post_message(request: Request, body: bytes, owed: set[Any], max_size: int) -> Flow[None]:
    """POST a message of a `Peer`'s. Emit the `Response`, and then each message of the reply.

    It takes the id of each response out of `owed`, and raises if any is left at the end.
    """
    response = yield from _post(request, body)
    yield Emit([response])
    reader = MessageReader(response, max_size=max_size)
    while owed and response.status not in (202, 204) and (texts := (yield from reader.read())):
        for text in texts:
            for member in members(parse_json(text, response, "next message")):
                if "method" in member:
                    continue
                if isinstance(member.get("id"), int | float | str):
                    owed.discard(member["id"])
                elif error := _error_in(member):
                    raise error  # With no id, it can only be about this POST.
            yield Emit([text])
    if owed:
        raise _no_result(response)
    # A connection can be used again only once its reply has been read to the end.
    with suppress(OSError, ProtocolError):
        if (yield Read(response, LAST_CHUNK)):
            yield Read(response, LAST_CHUNK)


def _post(request: Request, body: bytes) -> Flow[Response]:
    if request.body is not None:
        raise LocalProtocolError("a JSON-RPC request takes params, not a body or json")
    response = yield from follow(with_defaults(request.replace(method="POST", body=body), _HEADERS))
    try:
        yield from check(response)
    except HTTPError as failure:
        # Some servers give an error response a status of 400, 404 or 500 as well.
        try:
            error = None if failure.status in _ABOUT_HTTP else _error_in(failure.response.json())
        except RemoteProtocolError:
            error = None
        if error is None:
            raise
        raise error from failure
    return response


def _error_in(message: Any) -> jsonrpc.RPCError | None:
    if isinstance(message, dict) and "jsonrpc" in message and message.get("error") is not None:
        return jsonrpc.RPCError.from_json(message["error"])
    return None

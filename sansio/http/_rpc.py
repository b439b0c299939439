"""JSON-RPC over HTTP: one POST for each call."""

from __future__ import annotations

from typing import Any

from .. import jsonrpc
from .._errors import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from .._framing import MAX_SIZE
from ._effects import Close, Emit, Flow, Random
from ._frames import JSON_TYPE, NDJSON_TYPE, SSE_TYPE, MessageReader
from ._messages import HTTPError, Request, Response, quoted, with_defaults
from ._requests import check, follow

_HEADERS = {"Content-Type": JSON_TYPE, "Accept": f"{JSON_TYPE}, {NDJSON_TYPE}, {SSE_TYPE}"}
# What to do about these is in their headers, whatever the body says.
_ABOUT_HTTP = (401, 403, 407, 429, 503)


def call(
    request: Request,
    method: jsonrpc.Request[Any] | str,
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
    connection = jsonrpc.Connection(None, max_size=max_size)
    connection._last_id = id - 1
    call_id = connection.send_request(method, params)
    response = yield from _post(request, *connection.messages_to_send())
    yield Emit()
    reader = MessageReader(response, max_size=max_size)
    stray = ""
    while response.status not in (202, 204) and (messages := (yield from reader.read())):
        events = [event for message in messages for event in connection.receive_message(message)]
        notifications: list[jsonrpc.NotificationReceived] = []
        for event in events:
            if isinstance(event, jsonrpc.NotificationReceived):
                notifications.append(event)
                continue
            yield Emit(notifications)
            notifications = []
            error: Exception | None = None
            match event:
                case jsonrpc.CallSucceeded():
                    yield Close(response)
                    return event.result
                case jsonrpc.CallFailed():
                    error = event.error
                case jsonrpc.InvalidMessage():
                    reason = quoted(event.reason, request)
                    error = RemoteProtocolError(f"{response.request} got a bad message: {reason}")
                case jsonrpc.StrayResponse(message):
                    its_id = message.get("id")
                    stray = f"; it answers the id {quoted(repr(its_id), request)}, not {call_id}"
                    error = _error_in(message) if its_id is None else None
                case jsonrpc.RequestReceived():
                    refusal = jsonrpc.RPCError(jsonrpc.ErrorCode.METHOD_NOT_FOUND, "no such method")
                    connection.send_error(event, refusal)
                    for answer in connection.messages_to_send():
                        yield Close((yield from _post(request, answer)))
            if error is not None:
                yield Close(response)
                raise error
        yield Emit(notifications)
    yield Close(response)
    raise ConnectionClosed(
        f"the {response.status} reply to {response.request} ended with no result{stray}"
    )


def notify(request: Request, method: jsonrpc.Notification | str, params: Any = None) -> Flow[None]:
    """POST a JSON-RPC notification. Any 2xx reply is a success."""
    connection = jsonrpc.Connection(None)
    connection.send_notification(method, params)
    yield Close((yield from _post(request, *connection.messages_to_send())))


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

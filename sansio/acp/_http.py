"""ACP over HTTP, from the client's end: one POST for each message."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from .._errors import ConnectionClosed
from .._json import JSONError, loads
from ..http import HTTPError, Request, flows
from ..http._headers import Headers, HeadersLike

ROUTE = "/v1/acp"
_HEADERS = Headers(
    {"Content-Type": "application/json", "Accept": "application/json, application/x-ndjson"}
)


def endpoint(url: str, headers: HeadersLike) -> Request:
    """A URL with no path stands for the emulator's route."""
    parts = urlsplit(url)
    if parts.path in ("", "/"):
        url = parts._replace(path=ROUTE).geturl()
    return Request(url, method="POST", headers=_HEADERS | headers)


def post(request: Request, message: bytes, max_size: int) -> flows.Flow[HTTPError | None]:
    """Send one message. Emit b"" once the server has it, and then the reply, as NDJSON.

    Return the error if a notification was refused, which need not end the conversation.
    """
    sent = loads(message)
    response = yield from flows.follow(request.replace(body=message))
    try:
        yield from flows.check(response)
    except HTTPError as error:
        if "id" in sent:
            raise
        return error
    yield flows.Emit([b""])
    reader, last = flows.MessageReader(response, max_size=max_size), b""
    while response.status not in (202, 204) and (texts := (yield from reader.read())):
        last = texts[-1]
        yield flows.Emit([b"\n".join([text.replace(b"\n", b" ") for text in texts]) + b"\n"])
    if "id" in sent and "method" in sent and not _answers(last, sent["id"]):
        raise ConnectionClosed(f"the reply to {sent['method']} ended without its response")
    return None


def _answers(text: bytes, call_id: Any) -> bool:
    try:
        message = loads(text)
    except JSONError:
        return False
    return isinstance(message, dict) and "method" not in message and message.get("id") == call_id

"""ACP over HTTP, from the server's end: many POSTs share one connection to an agent."""

from __future__ import annotations

from collections import deque
from itertools import starmap
from typing import Any

from .._json import JSONError, dumps, loads
from ..http.server import ServerResponse
from ..jsonrpc import ErrorCode
from ._inbox import Inbox
from ._methods import OPENING
from ._streamable import member

JSON = {"Content-Type": "application/json; charset=utf-8"}
NDJSON = {"Content-Type": "application/x-ndjson; charset=utf-8"}
_NO_CONTENT = ServerResponse(status=204)
_PROMPT = "session/prompt"
_STREAMING = (_PROMPT, "session/load")
_HIGH_WATER = 1024 * 1024
_MAX_BUFFERED = 64 * _HIGH_WATER

Message = dict[str, Any]


def line(message: Message) -> bytes:
    return dumps({"jsonrpc": "2.0", **message}) + b"\n"


def _error(its_id: Any, code: int, reason: str) -> Message:
    return {"id": its_id, "error": {"code": int(code), "message": reason}}


def stage_of(message: Message) -> str | None:
    """What a hook is told: "chunk", another update's kind, or a stop reason."""
    kind = member(message, "params", "update", "sessionUpdate")
    stage: str | None = kind or member(message, "result", "stopReason")
    return "chunk" if kind == "agent_message_chunk" else stage


class Reply:
    """What is to be written in answer to one request."""

    def __init__(self, request: Message, number: int) -> None:
        self.method: str = request["method"]
        self.its_id, self.number = request["id"], number
        self.session_id = member(request, "params", "sessionId")
        self.messages: deque[tuple[Message, int]] = deque()
        self.size = 0
        self.answered = self.cancelled = False
        self.left = False  # Its client has gone, and the agent has yet to answer.
        self.asked: dict[Any, str] = {}  # The methods of the agent's open requests, by id.
        self.unsent = b""  # A prompt that waits for the end of a turn that was left.

    @property
    def is_single(self) -> bool:
        """Whether it is one JSON text, and no stream."""
        whole = self.answered and len(self.messages) == 1
        return whole and (self.method != _PROMPT or "error" in self.messages[0][0])

    def add(self, message: Message, size: int) -> None:
        self.messages.append((message, size))
        self.size += size

    def pop(self) -> Message:
        """Return the next message. The agent may run ahead of the stream, and of a cancel."""
        message, size = self.messages.popleft()
        self.size -= size
        if self.cancelled and isinstance(message.get("result"), dict):
            message["result"]["stopReason"] = "cancelled"
        return message


class Router:
    """Gives each request an id of its own, and each of the agent's messages a reply to go in.

    A message for a session that has no open stream waits for that session's next one. For a
    client that has left, the router cancels the work, answers the agent, and drops its updates.
    """

    def __init__(self) -> None:
        self.ended = ""
        self._replies: dict[int, Reply] = {}
        self._last_id = 0
        self._unsent = b""
        self._sessions: set[str] = set()
        self._waiting: Inbox[tuple[Message, int]] = Inbox(16 * _HIGH_WATER)

    @property
    def wants_input(self) -> bool:
        """A slow stream pauses the agent, but late if another reply may be stuck behind it."""
        sizes = [reply.size for reply in self._replies.values() if not reply.answered]
        return max(sizes, default=0) <= (_MAX_BUFFERED if 0 in sizes else _HIGH_WATER)

    def receive_post(self, body: bytes) -> tuple[bytes, ServerResponse | Reply]:
        """Return what to write to the agent, and how to answer the POST."""
        try:
            message = loads(body)
        except JSONError as error:
            return b"", _refusal(None, ErrorCode.PARSE_ERROR, f"parse error: {error}")
        if reason := _fault(message):
            return b"", _refusal(member(message, "id"), ErrorCode.INVALID_REQUEST, reason)
        method = message.get("method")
        if method == "session/cancel":
            return self._cancel(member(message, "params", "sessionId"), message)
        if method == "$/cancel_request":
            named = member(message, "params", "requestId")
            found = [each for each in self._replies.values() if each.its_id == named]
            if not found:
                return b"", _NO_CONTENT
            message["params"] = {"requestId": found[-1].number}
        if method is None:
            for each in self._replies.values():
                each.asked.pop(message.get("id"), None)
        if method is None or "id" not in message:
            return line(message), _NO_CONTENT
        if self.ended:
            return b"", _refusal(message["id"], ErrorCode.INTERNAL_ERROR, self.ended)
        self._last_id += 1
        reply = self._replies[self._last_id] = Reply(message, self._last_id)
        data = line({**message, "id": reply.number})
        if method == _PROMPT and any(turn.left for turn in self._turns(reply.session_id)):
            data, reply.unsent = b"", data  # Or the two turns' updates could not be told apart.
        return data, reply

    def receive_line(self, data: bytes) -> bool:
        """Take a message of the agent's. Return True if older ones have begun to be dropped."""
        try:
            message = loads(data)
        except JSONError:
            return False
        if _fault(message):
            return False
        if "method" in message:
            return self._place(message, len(data))
        if (reply := self._replies.get(message.get("id"))) and not reply.answered:
            self._release(reply, "result" in message and not reply.left)
            reply.add({**message, "id": reply.its_id}, len(data))
            reply.answered = True
            if reply.left:
                del self._replies[reply.number]
                self._send_held(reply.session_id)
            if "result" in message and reply.method in OPENING:
                self._sessions.add(reply.session_id or member(message, "result", "sessionId"))
            elif "result" in message and reply.method in ("session/close", "session/delete"):
                self._sessions.discard(reply.session_id)
        return False

    def data_to_send(self) -> bytes:
        """Return what `receive_line` and `close` have for the agent."""
        data, self._unsent = self._unsent, b""
        return data

    def receive_eof(self, reason: str) -> None:
        """The agent is gone: fail every request, now and later."""
        self.ended = reason
        for reply in self._replies.values():
            if not reply.answered:
                reply.add(_error(reply.its_id, ErrorCode.INTERNAL_ERROR, reason), 0)
                reply.answered = True

    def close(self, reply: Reply) -> None:
        """A reply is over. If its client left early, stop the agent's work."""
        if reply.answered or reply.unsent:
            self._replies.pop(reply.number, None)
            return
        reply.left, reply.size = True, 0
        reply.messages.clear()
        self._unsent += _cancellation(reply) + b"".join(starmap(_declining, reply.asked.items()))

    def _turns(self, session_id: Any) -> list[Reply]:
        replies = self._replies.values()
        return [each for each in replies if (each.method, each.session_id) == (_PROMPT, session_id)]

    def _send_held(self, session_id: Any) -> None:
        if not any(turn.left for turn in self._turns(session_id)):
            for turn in self._turns(session_id):
                if turn.unsent:
                    self._unsent += turn.unsent + _cancellation(turn) * turn.cancelled
                    turn.unsent = b""

    def _cancel(self, session_id: Any, message: Message) -> tuple[bytes, ServerResponse]:
        if session_id not in self._sessions:
            return b"", ServerResponse.text("bad request: no such session\n", status=400)
        for turn in self._turns(session_id):
            turn.cancelled = True
        message.pop("id", None)
        return line(message), _NO_CONTENT

    def _place(self, message: Message, size: int) -> bool:
        params = message.get("params")
        session_id = member(params, "sessionId")
        replies = [each for each in self._replies.values() if not each.answered]
        if (asking := self._replies.get(member(params, "requestId"))) and "id" in message:
            params["requestId"], replies = asking.its_id, [asking]  # type: ignore[index]
        streams = [each for each in replies if each.method in _STREAMING]
        fitting = [each for each in streams if each.session_id == session_id]
        if session_id not in self._sessions:
            fitting = fitting or streams[::-1]
            if any(each.method == "session/new" for each in replies):
                fitting = [each for each in fitting if each.session_id == session_id]
        if "id" in message:  # It cannot wait, since the agent does.
            fitting += [each for each in replies[::-1] if each.session_id in (session_id, None)]
        if not fitting:
            return self._waiting.put((message, size), size)
        reply, is_request = fitting[0], "id" in message
        if not reply.left:
            self._release(reply, True)
            reply.add(message, size)
            if is_request:
                reply.asked[message["id"]] = message["method"]
        elif is_request:
            self._unsent += _declining(message["id"], message["method"])
        return False

    def _release(self, reply: Reply, accepted: bool) -> None:
        """Put the session's waiting messages in a stream that is beginning."""
        if accepted and reply.method == _PROMPT and self._waiting.items:
            self._waiting.dropped = 0
            for message, size in self._waiting.take():
                if member(message, "params", "sessionId") in (reply.session_id, None):
                    reply.add(message, size)
                else:
                    self._waiting.put((message, size), size)


def _cancellation(reply: Reply) -> bytes:
    if reply.method == _PROMPT:
        return line({"method": "session/cancel", "params": {"sessionId": reply.session_id}})
    return line({"method": "$/cancel_request", "params": {"requestId": reply.number}})


def _declining(its_id: Any, method: str) -> bytes:
    if method == "session/request_permission":
        return line({"id": its_id, "result": {"outcome": {"outcome": "cancelled"}}})
    return line(_error(its_id, ErrorCode.REQUEST_CANCELLED, "the client has left"))


def _fault(message: Any) -> str:
    if not isinstance(message, dict):
        return "a message must be one JSON object"
    if message.get("jsonrpc") != "2.0":
        return 'jsonrpc must be "2.0"'
    if message.get("id") is not None and member(message, "id") is None:
        return "id must be a string, a number or null"
    is_response = "method" not in message and ("result" in message or "error" in message)
    is_valid = is_response or isinstance(message.get("method"), str)
    return "" if is_valid else "method must be a string"


def _refusal(its_id: Any, code: int, reason: str) -> ServerResponse:
    return ServerResponse(line(_error(its_id, code, reason)), headers=JSON)

"""Streamable HTTP, from the server's end: what is refused, and what goes on which stream."""

from __future__ import annotations

from ..http._headers import media_type
from ..http.server import RequestRejected, ServerRequest
from ._streamable import ATTACHING, CONNECTION_ID, SCOPED, SESSION_ID, Envelope

_HIGH_WATER = 1024 * 1024


def read_post(request: ServerRequest) -> Envelope:
    """Return the message in a POST, or raise `RequestRejected`."""
    if media_type(request.headers) != "application/json":
        raise RequestRejected(415, "the Content-Type must be application/json")
    message = request.json()
    if isinstance(message, list):
        raise RequestRejected(501, "batches are not supported")
    if not isinstance(message, dict):
        raise RequestRejected(400, "a message must be a JSON object")
    return Envelope(message)


def connection_id(request: ServerRequest) -> str:
    if (name := request.headers.get(CONNECTION_ID)) is None:
        raise RequestRejected(400, f"send the {CONNECTION_ID} that the reply to initialize had")
    return name


class Outlet:
    """The messages for one stream, which wait here until it is open and has room."""

    def __init__(self) -> None:
        self.messages: list[bytes] = []
        self.size = 0
        self.is_open = self.ended = False

    @property
    def is_full(self) -> bool:
        return self.size > _HIGH_WATER

    def put(self, message: bytes) -> None:
        self.messages.append(message)
        self.size += len(message)

    def take(self) -> list[bytes]:
        messages, self.messages, self.size = self.messages, [], 0
        return messages


class Switchboard:
    """One connection, which the request `initialize` opens.

    A session's stream has its updates, the agent's requests, and the responses to requests that
    name it. The connection's stream, `main`, has the rest, and a load's replay. The response to
    `initialize` goes to `greeting`, for the reply to its POST.
    """

    def __init__(self, initialize: Envelope) -> None:
        self.greeting, self.main = Outlet(), Outlet()
        self._sessions: dict[str, Outlet] = {}
        self._calls = {initialize.id: initialize}  # The client's open requests, by id.
        self._attaching: list[str | None] = []

    def receive(self, request: ServerRequest, message: Envelope) -> None:
        """Note a later POST, or raise `RequestRejected`."""
        if message.method in SCOPED and SESSION_ID not in request.headers:
            raise RequestRejected(400, f"{message.method} needs the header {SESSION_ID}")
        if message.method not in ATTACHING:
            self._outlet(request)
        is_new = message.is_request and self._calls.setdefault(message.id, message) is message
        if is_new and message.method in ATTACHING and message.session_id:
            self._attaching.append(message.session_id)

    def open(self, request: ServerRequest) -> Outlet:
        """Return what a GET is to carry, or raise `RequestRejected`."""
        if "text/event-stream" not in request.headers.get("accept", "").lower():
            raise RequestRejected(406, "a GET must accept text/event-stream")
        if (outlet := self._outlet(request)).is_open:
            raise RequestRejected(409, "that stream is open already")
        return outlet

    def route(self, text: bytes) -> Outlet:
        """Put a message of the agent's in its outlet, and return that."""
        message = Envelope.of(text)
        call = None if message.method else self._calls.pop(message.id, None)
        name = (call or message).session_id
        outlet = self.main if name in self._attaching else self._sessions.get(name or "", self.main)
        if call and call.method == "initialize":
            outlet = self.greeting
        elif call and call.method in ATTACHING and name:
            self._attaching.remove(name)
            if message.is_result:
                self._sessions.setdefault(name, Outlet())
        elif call and message.session_id:  # The client must have the id to open the stream.
            self._sessions.setdefault(message.session_id, Outlet())
            outlet = self.main
        elif call and call.method in ("session/close", "session/delete") and message.is_result:
            closed = self._sessions.pop(name or "", None)
            if closed and closed.is_open:
                closed.ended = True
            else:
                outlet = self.main
        outlet.put(text)
        return outlet

    def _outlet(self, request: ServerRequest) -> Outlet:
        if (name := request.headers.get(SESSION_ID)) is None:
            return self.main
        if name not in self._sessions:
            raise RequestRejected(404, f"the {SESSION_ID} names no open session")
        return self._sessions[name]

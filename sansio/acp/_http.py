"""ACP over HTTP, from the client's end: streamable HTTP, or else the emulator's dialect.

Both take a POST for each message. An emulator sends no `Acp-Connection-Id`, and answers in the
reply to the POST.
"""

from __future__ import annotations

from urllib.parse import urlsplit

from .._errors import ConnectionClosed
from .._json import dumps
from ..http import Headers, HeadersLike, HTTPError, Request, Response, flows
from ..jsonrpc import ErrorCode
from ._streamable import ATTACHING, CONNECTION_ID, SCOPED, SESSION_ID, Envelope

ROUTE = "/v1/acp"
_POSTING = Headers(
    {"Content-Type": "application/json", "Accept": "application/json, application/x-ndjson"}
)
_MAX_COOKIES = 50


class Correspondence:
    """One client's exchanges with a server. Its flows emit the agent's messages.

    Pass each of those to `receive`. After that, and after `post`, run the flows of `due`.
    """

    def __init__(self, url: str, headers: HeadersLike, max_size: int) -> None:
        parts = urlsplit(url)
        if parts.path in ("", "/"):  # It stands for the emulator's route.
            url = parts._replace(path=ROUTE).geturl()
        self.request, self._max_size = Request(url, headers=headers), max_size
        self.connection_id: str | None = None
        self._cookies: dict[str, str] = {}
        self._calls: dict[object, Envelope] = {}  # Those that await their response, by id.
        self._streams: set[str | None] = set()  # By session. None is the connection's.
        self._lost: set[str | None] = set()  # Those that ended early, and have not been missed.
        self._due: list[str | None] = []

    def post(self, message: bytes) -> flows.Flow[HTTPError | None]:
        """Return the flow that sends a message. It emits b"" once the server has that.

        Its result is the error if a notification was refused, which need not end the conversation.
        """
        sent, headers = Envelope.of(message), _POSTING
        if sent.is_request:
            self._calls[sent.id] = sent
        if self.connection_id and sent.method in SCOPED and sent.session_id:
            headers |= {SESSION_ID: sent.session_id}
        if sent.is_request and sent.session_id in self._lost:
            self._want(sent.session_id)
        return self._post(sent, self._request("POST", headers).replace(body=message))

    def receive(self, message: bytes, stream: str | None = None) -> bool:
        """Note a message on a session's `stream`, or elsewhere. Return whether it ends that."""
        got = Envelope.of(message)
        call = None if got.method else self._calls.pop(got.id, None)
        if call is None or not got.is_result:
            return False
        if call.method == "initialize":
            self._want(None)
        elif name := (call.session_id if call.method in ATTACHING else got.session_id):
            self._want(name)
        if stream is None or call.method not in ("session/close", "session/delete"):
            return False
        self._streams.remove(stream)
        return True

    def due(self) -> list[tuple[str | None, flows.Flow[None]]]:
        """Return the streams to open: each one's session, and the flow that reads it."""
        due, self._due = self._due, []
        return [(each, self._listen(each)) for each in due]

    def stream_ended(self, session_id: str | None) -> bool:
        """Return whether that ends the conversation, since nothing resumes a stream."""
        self._streams.discard(session_id)
        self._lost.add(session_id)
        return not session_id or any(each.session_id == session_id for each in self._calls.values())

    def goodbye(self) -> flows.Flow[None]:
        """Have the server end the connection."""
        yield flows.Close((yield from flows.follow(self._request("DELETE", Headers()))))

    def _want(self, session_id: str | None) -> None:
        self._lost.discard(session_id)
        if self.connection_id and session_id not in self._streams:
            self._streams.add(session_id)
            self._due.append(session_id)

    def _request(self, method: str, headers: Headers) -> Request:
        headers |= self.request.headers
        if self.connection_id:
            headers |= {CONNECTION_ID: self.connection_id}
        if self._cookies:  # A load balancer may know the connection's server by one.
            headers |= {"Cookie": "; ".join([*headers.get_all("cookie"), *self._cookies.values()])}
        return self.request.replace(method=method, headers=headers)

    def _open(self, request: Request) -> flows.Flow[Response]:
        response = yield from flows.follow(request)
        yield from flows.check(response)
        if response.request.origin == request.origin:
            for text in response.headers.get_all("set-cookie"):
                name, is_pair, _ = (pair := text.partition(";")[0].strip()).partition("=")
                if is_pair and (name in self._cookies or len(self._cookies) < _MAX_COOKIES):
                    self._cookies[name] = pair
        return response

    def _post(self, sent: Envelope, request: Request) -> flows.Flow[HTTPError | None]:
        try:
            response = yield from self._open(request)
        except HTTPError as error:
            if sent.id is None:
                return error
            if not (self.connection_id and sent.is_request):
                raise
            # The connection's own stream tells if it has ended, so this fails only the call.
            refusal = {"code": int(ErrorCode.INTERNAL_ERROR), "message": str(error)}
            yield flows.Emit([dumps({"jsonrpc": "2.0", "id": sent.id, "error": refusal})])
            return None
        if sent.method == "initialize":
            self.connection_id = response.headers.get(CONNECTION_ID)
        yield flows.Emit([b""])
        if response.status not in (202, 204):
            yield from self._emit(response)
        # Over streamable HTTP the response comes on a stream, but an emulator's was due by now.
        if sent.is_request and sent.id in self._calls and not self._streams:
            raise ConnectionClosed(f"the reply to {sent.method} ended without its response")
        return None

    def _listen(self, session_id: str | None) -> flows.Flow[None]:
        headers = Headers({"Accept": "text/event-stream"})
        if session_id is not None:
            headers |= {SESSION_ID: session_id}
        yield from self._emit((yield from self._open(self._request("GET", headers))))

    def _emit(self, response: Response) -> flows.Flow[None]:
        reader = flows.MessageReader(response, max_size=self._max_size)
        while texts := (yield from reader.read()):
            yield flows.Emit(texts)

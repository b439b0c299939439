"""JSON-RPC over HTTP, from the server's end: an application with a `Peer` for each POST."""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Unpack

from sansio import ConnectionClosed, _json, sse
from sansio.http import Headers
from sansio.http._rpc import members
from sansio.http.server import RequestRejected, ServerRequest, ServerResponse, StreamResponse
from sansio.http.server._origins import Origins, preflight
from sansio.http.server._rpc import Posted
from sansio.jsonrpc._dialects import choose_cancellation

from .. import _telemetry as telemetry
from .. import websocket
from .._binding import options_of
from .._runtime import Runtime
from .._waits import until
from ..jsonrpc._peer import ONLY_CHECK, Peer, PeerOptions
from ..jsonrpc._problems import LOGGER
from ..transports._stream import CLOSED
from ._mailbox import ROOM, Mailbox
from ._service import Upgrade

if TYPE_CHECKING:
    from ._response_stream import ResponseStream

_QUICK = 0.25  # Seconds for which a call is not watched, as its client may only have half-closed.
_SILENCE = 15  # Seconds after which a reply becomes a stream, for the sake of its keep-alives.
_NEVER_PRODUCED = 60
_NO_STREAM = (
    "a handler's notifications cannot reach %s, starting with %r: "
    "only a call whose Accept header allows text/event-stream has a stream for them"
)
_JSON = Headers({"Content-Type": "application/json"})


class _HasPeer(Protocol):
    @property
    def peer(self) -> Any: ...


class Post:
    """The HTTP request that a JSON-RPC handler is answering, which `Post.of(context)` gives.

    Attributes:
        request: The POST, or the request that opened the WebSocket.
        headers: Headers for the reply. Add them before the handler sends anything, and within
            15 seconds, after which the head of a reply may have gone.
    """

    def __init__(self, request: ServerRequest) -> None:
        self.request = request
        self.headers: dict[str, str] = {}

    @classmethod
    def of(cls, context: _HasPeer) -> Post | None:
        """Return the request behind a handler's context, or None if it did not come by HTTP."""
        post: Post | None = context.peer.state.get(Post)
        return post


class RPCApp:
    """An HTTP application that serves JSON-RPC handlers, over POST and over WebSocket.

    Each POST is a connection of its own, with the `options` of a `Peer`. Its reply is JSON, unless
    a handler notifies or calls `context.peer` first. Then it is an event stream of those messages,
    which ends with the result. The client answers such a call in a later POST, which has to reach
    the same process. A handler is cancelled when its client leaves. A POST of notifications gets
    a 202 once they have been handled. It has no stream, and nor has a call that accepts only JSON,
    so there a handler's calls fail, and its notifications are logged as undeliverable.

    It answers on every path, so put your routing and authentication in a function around it.

    Args:
        session_header: The name of a header that identifies a client, such as "Mcp-Session-Id".
            With it, a cancel notification finds the call of the same session, and an answer must
            come from the session that was asked. Handlers give it out, through `Post.of`.
        origins: The sites whose pages may call it, such as "https://app.example". Any other
            POST that has an `Origin` gets a 403. A WebSocket is checked as `websocket.accept` does.
    """

    _peer_class: type[Any] = Peer

    @options_of(Peer)
    def __init__(
        self,
        rt: Runtime,
        *,
        session_header: str | None = None,
        origins: Collection[str] = (),
        **options: Unpack[PeerOptions[Any]],
    ) -> None:
        Peer(rt, ONLY_CHECK, **options)  # Raises now what the first request would.
        self._rt, self._options, self._session_header = rt, options, session_header
        self._sites = [origins] if isinstance(origins, str) else origins
        self._origins = Origins(None, origins, session_header or "", "origins=")
        cancellation = options.get("cancellation")
        self._cancellation = choose_cancellation(cancellation) if cancellation else None
        # The POSTs in progress, by ("call", session, the client's id) and by ("asked", session, the
        # id of a handler's request). Each use is one atomic operation, so threads need no lock.
        self._posts: dict[tuple[str, str, Any], _Reply] = {}

    async def __call__(self, request: ServerRequest) -> ServerResponse | StreamResponse | Upgrade:
        """Answer one HTTP request. Call this from an application of your own, once that has routed
        and authenticated the request.
        """
        if websocket.requested(request):
            limit: Any = {k: v for k, v in self._options.items() if k == "max_size"}
            return websocket.accept(request, self._speaker(request), origins=self._sites, **limit)
        cors = self._origins.admit(request)
        if asking := preflight(request):
            return ServerResponse(status=asking.status, headers=asking.headers | cors)
        if request.method != "POST":
            raise RequestRejected(405, "JSON-RPC is sent by POST", headers={"Allow": "POST"})
        return await self._rt.call(_answer, self._rt.new(), self, request, cors)  # type: ignore[no-any-return]

    def _speaker(self, request: ServerRequest) -> Callable[[Any], Awaitable[object]]:
        return partial(self._speak, request)

    async def _speak(self, request: ServerRequest, socket: websocket.WebSocket) -> None:
        async with self._peer(socket._rt, socket, Post(request)) as peer:
            await peer.wait_closed()

    def _peer(self, rt: Runtime, transport: object, post: Post) -> Peer:
        peer: Peer = object.__new__(self._peer_class)
        with telemetry.continuing(post.request.headers):
            Peer.__init__(peer, rt, transport, **self._options)
        peer.state[Post] = post
        return peer


async def _answer(
    rt: Runtime, app: RPCApp, request: ServerRequest, cors: dict[str, str]
) -> ServerResponse | StreamResponse:
    posted = Posted(request, app._cancellation)
    session = request.headers.get(app._session_header, "") if app._session_header else ""
    for answer in posted.answers:
        asker = app._posts.get(("asked", session, str(answer.get("id"))))
        if not (asker and await rt.call(asker.answer, answer)):
            raise RequestRejected(400, "no call waits for that response", headers=cors)
    for call_id, cancel in posted.cancels:
        if target := app._posts.get(("call", session, call_id)):
            await rt.call(target.cancel, _json.dumps(cancel))
    if posted.answers:
        return ServerResponse(status=202, headers=cors)
    return await _Reply(rt, app, request, posted, session).respond(cors)


class _Reply(Mailbox):
    """The transport of one POST's peer. What the peer sends becomes the reply."""

    def __init__(
        self, rt: Runtime, app: RPCApp, request: ServerRequest, posted: Posted, session: str
    ) -> None:
        super().__init__(rt, request.peer or "a POST")
        self._posts, self._posted, self._session = app._posts, posted, session
        self._post = Post(request)
        self._keys: set[tuple[str, str, Any]] = set()
        self._outbox: list[bytes] = []
        self._unsent = 0
        self._complete = self._producing = self._warned = False
        self._changed = rt.signal()
        self._put(posted.body)
        if not posted.call_ids:
            self._hang_up()  # The peer closes once it has handled what there is.
        self._peer = app._peer(rt, self, self._post)
        self._peer._driver.closing.afterwards = self._report
        # Clients number their calls alike, so without a session an id tells nothing.
        for call_id in posted.call_ids if session else ():
            if isinstance(call_id, int | float | str):
                self._enrol("call", call_id)

    async def respond(self, cors: dict[str, str]) -> ServerResponse | StreamResponse:
        rt, posted = self._rt, self._posted
        try:
            if not await until(rt, self._changed, self._has_news, _QUICK):
                if posted.call_ids:
                    self._post.request.on_disconnect(rt.from_thread(self._peer._driver.stop))
                patience = _SILENCE if posted.expects_stream else None
                await until(rt, self._changed, self._has_news, patience)
            headers = Headers(cors) | self._post.headers
        except BaseException:
            await self._peer.aclose()
            raise
        if self._complete and len(self._outbox) == 1:
            return ServerResponse(self._outbox[0], headers=_JSON | headers)
        if self._closed and not self._outbox:
            return ServerResponse(status=202, headers=headers)
        rt.start(self._give_up_if_unused)
        return StreamResponse.sse(self._produce, headers=headers)

    async def answer(self, message: dict[str, Any]) -> bool:
        self._keys.discard(key := ("asked", self._session, message["id"]))
        self._posts.pop(key, None)
        if data := self._posted.answer(message):
            self._put(data)
        return data is not None

    async def cancel(self, message: bytes) -> None:
        self._put(message)
        if len(self._posted.call_ids) == 1:  # It may get no response, which would have ended it.
            self._hang_up()

    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        await until(self._rt, self._changed, lambda: self._unsent < ROOM or self._closed)
        if not self._try_send(data):
            raise ConnectionClosed(CLOSED)

    def _try_send(self, data: bytes) -> int:
        if self._closed or self._unsent >= ROOM:
            return 0
        if not self._complete:
            message, self._complete, refusals = self._posted.outgoing(data, self._new_id)
            if not (message or refusals or self._warned):
                self._warned = True
                LOGGER.warning(_NO_STREAM, self._peer_name, members(_json.loads(data))[0]["method"])
            for refusal in refusals:
                self._put(refusal)
            if message:
                self._outbox.append(message)
                self._unsent += len(message)
                self._changed.notify_all()
            if self._complete:
                self._hang_up()
        return len(data)

    def _output_open(self) -> bool:
        return not self._posted.call_ids  # A notification's handler may take as long as it needs.

    def _abort(self) -> None:
        with self._rt.lock:
            super()._abort()
            self._changed.notify_all()
            for key in self._keys:
                if self._posts.get(key) is self:
                    self._posts.pop(key, None)

    def _enrol(self, kind: str, its_id: Any) -> None:
        self._keys.add(key := (kind, self._session, its_id))
        self._posts[key] = self

    def _new_id(self) -> str:
        self._enrol("asked", token := secrets.token_urlsafe(16))
        return token

    def _has_news(self) -> bool:
        return bool(self._outbox) or self._closed

    async def _produce(self, stream: ResponseStream) -> None:
        self._producing = True
        self._changed.notify_all()
        try:
            while self._outbox or not (self._complete or self._closed):
                await until(self._rt, self._changed, self._has_news)
                messages, self._outbox, self._unsent = self._outbox, [], 0
                self._changed.notify_all()
                await self._rt.call(
                    stream.send, b"".join([sse.encode(m.decode()) for m in messages])
                )
        finally:
            if not self._complete:
                self._abort()  # Nothing more can reach the client, so no close need wait for it.
                await self._peer.aclose()

    async def _give_up_if_unused(self) -> None:
        """A producer is not called if the client has gone before the head of the reply."""
        if not await until(self._rt, self._changed, lambda: self._producing, _NEVER_PRODUCED):
            self._peer._driver.stop()

    async def _report(self) -> None:
        driver = self._peer._driver
        failure, driver.failure = driver.failure, None
        if failure:  # There is no caller to raise it to.
            LOGGER.warning("the POST of %s failed: %r", self._peer_name, failure)

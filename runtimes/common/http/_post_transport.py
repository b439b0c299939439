"""JSON-RPC over HTTP, from the client's end: a transport that makes a POST of each message."""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import Any, TypedDict

from sansio import ConnectionClosed, _json
from sansio._framing import MAX_SIZE, checked_limit
from sansio.http import Headers, HeadersLike, Response, flows
from sansio.http._rpc import ids_of_calls, members, post_message, response_to
from sansio.jsonrpc import ErrorCode, RPCError

from .._runtime import Runtime, Scope
from .._waits import check_callback, outlast, until
from ..transports._stream import CLOSED
from ._client import Client
from ._mailbox import Mailbox

LOGGER = logging.getLogger("sansio.jsonrpc")

_PACE = 1.0  # Seconds for which `send` waits for a notification, and so holds up an answer.
_LAST_POSTS = 0.9  # Seconds that closing gives to notifications and answers on their way.


class PostOptions(TypedDict, total=False):
    """The keyword arguments of `PostTransport` other than `client`, as a type. That class says what
    each one means.
    """

    headers: HeadersLike
    headers_for: Callable[[Any], HeadersLike] | None
    keep: Collection[str]
    max_posts: int
    max_size: int


class _Post:
    def __init__(self, body: bytes, message: Any, scope: Scope) -> None:
        self.body, self.message, self.scope = body, message, scope
        self.call_ids = ids_of_calls(message)
        self.wanted = set(self.call_ids)  # Those that have had no response, and are waited for.
        self.after: _Post | None = None  # The notification that the server must handle first.


class PostTransport(Mailbox):
    """A transport for a `Peer`, which sends each message as a POST to `url`.

    The reply to a call may be JSON, or a stream in which the server's notifications and requests
    come ahead of the result. The peer's answer to such a request is another POST.

    A POST that fails ends only its own call, which raises the `HTTPError` or `OSError`. A call
    that is cancelled or times out closes its POST. Later calls and notifications wait until the
    server has answered a notification. If it refuses one, that is logged to `sansio.jsonrpc`.

    Args:
        headers: Sent with every POST.
        headers_for: Is given each message, parsed, and returns more headers for that POST.
        keep: The names of headers to send back from then on, when a reply has them, as is done
            with a session's id.
        client: An HTTP client to use and leave open, as for TLS settings, a proxy or a log.
        max_posts: The most calls that are open at once. Further ones wait their turn.
        max_size: The most bytes in a message of the server's.
    """

    # Each notification takes a round trip, so a close could not work off a long queue of them.
    _max_unsent = 256

    def __init__(
        self,
        rt: Runtime,
        url: str,
        *,
        client: Client | None = None,
        headers: HeadersLike = (),
        headers_for: Callable[[Any], HeadersLike] | None = None,
        keep: Collection[str] = (),
        max_posts: int = 256,
        max_size: int = MAX_SIZE,
    ) -> None:
        check_callback(rt, "headers_for", headers_for)
        self._client, self._owns_client = client or Client(rt), client is None
        self._request = self._client._request(url, {"method": "POST", "headers": headers})
        super().__init__(rt, self._request.origin)
        self.headers: Headers = self._request.headers
        """What is sent with every POST, the kept headers included. It may be replaced."""
        self.response: Response | None = None
        """The head of the latest successful reply. It is set before that reply's calls return."""
        self._headers_for, self._keep = headers_for, [keep] if isinstance(keep, str) else keep
        self._max_posts = checked_limit("max_posts", max_posts)
        self._max_size = checked_limit("max_size", max_size)
        self._by_id: dict[Any, _Post] = {}
        self._waiting: OrderedDict[_Post, None] = OrderedDict()
        self._open: set[_Post] = set()
        self._last_notification: _Post | None = None
        self._callers = 0  # Tasks that post calls.
        self._failures: dict[Any, Exception] = {}
        self._headers_of_calls: dict[Any, dict[str, str]] = {}  # Their traces, if there are any.
        self._posted = rt.signal()

    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        """Start to POST one whole JSON-RPC message, without waiting for the reply to a call. The
        `Peer` calls this, and gets the replies from `receive`.
        """
        if self._closed:
            raise ConnectionClosed(CLOSED)
        post = _Post(data, _json.loads(data), self._rt.scope())
        if any("method" in member for member in members(post.message)):  # It is not an answer.
            post.after = self._last_notification
            if not post.call_ids:
                self._last_notification = post
        if post.call_ids:
            self._by_id.update(dict.fromkeys(post.call_ids, post))
            self._waiting[post] = None
            if self._callers < self._max_posts:
                self._rt.start(self._post_calls)
                self._callers += 1
        else:  # It overtakes the queued calls, since an open call may be waiting for this message.
            self._rt.start(self._post, post)
            self._open.add(post)
            await until(self._rt, self._posted, lambda: post not in self._open, _PACE)

    async def aclose(self) -> None:
        """Close the POSTs that are open, after a moment for notifications to arrive."""
        for post in self._open:
            if post.call_ids:
                post.scope.cancel()
        self._waiting.clear()
        if not await outlast(self._rt, self._posted, lambda: not self._open, _LAST_POSTS):
            LOGGER.warning(
                "closing with %d messages that the server has not taken", len(self._open)
            )
        self._abort()
        if self._owns_client:
            await self._client.aclose()

    def _abort(self) -> None:
        with self._rt.lock:
            super()._abort()
            self._waiting.clear()
            for post in self._open:
                post.scope.cancel()

    def _failure_of(self, call_id: int) -> Exception | None:
        return self._failures.pop(call_id, None)

    def _gave_up(self, call_id: int) -> None:
        self._failures.pop(call_id, None)
        if post := self._by_id.pop(call_id, None):
            post.wanted.discard(call_id)
            if not post.wanted:
                self._waiting.pop(post, None)
                post.scope.cancel()

    async def _post_calls(self) -> None:
        try:
            while self._waiting:
                self._open.add(post := self._waiting.popitem(last=False)[0])
                await self._post(post)
        finally:
            self._callers -= 1

    async def _post(self, post: _Post) -> None:
        try:
            with post.scope:
                await until(self._rt, self._posted, lambda: post.after not in self._open)
                post.after, headers = None, self.headers
                if trace := self._headers_of_calls.get(next(iter(post.call_ids), None)):
                    headers |= trace
                if self._headers_for:
                    headers |= await self._rt.handle(self._headers_for, post.message)
                request = self._request.replace(headers=headers)
                await self._relay(post_message(request, post.body, post.wanted, self._max_size))
        except Exception as error:
            if not post.call_ids:
                LOGGER.warning("a notification or an answer did not reach the server: %s", error)
            # The peer is told by a response, so that what came before the failure stays ahead.
            for call_id in post.wanted:
                self._failures[call_id] = error
                self._put(response_to(call_id, RPCError(ErrorCode.INTERNAL_ERROR, str(error))))
        finally:
            for call_id in post.call_ids:
                self._by_id.pop(call_id, None)
            self._open.discard(post)
            self._posted.notify_all()

    async def _relay(self, flow: flows.Flow[None]) -> None:
        stream = self._client.stream(flow)
        try:
            while await self._rt.call(stream._fill):
                for item in stream._items:
                    if isinstance(item, Response):
                        self.response, given = item, item.headers
                        self.headers |= {name: given[name] for name in self._keep if name in given}
                    else:
                        await self._deliver(item)
        finally:
            await self._rt.call(stream.aclose)

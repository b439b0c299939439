"""The client's transports to an agent at a URL."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from sansio import ConnectionClosed, SansioError
from sansio.acp._http import Correspondence
from sansio.http import HTTPError

from .._runtime import Runtime
from .._waits import until
from ..http._client import Client
from ..http._mailbox import Mailbox
from ..transports._stream import CLOSED, Stream
from ._handlers import LOGGER

if TYPE_CHECKING:
    from ssl import SSLContext

    from sansio.http import HeadersLike, flows

# A message waits this long for the server to have the last, so a cancel cannot overtake a prompt.
_ORDER_SECONDS = 1
_GOODBYE_SECONDS = 1


async def connect(
    rt: Runtime,
    url: str,
    headers: HeadersLike,
    tls: SSLContext | None,
    max_size: int,
    timeout: float,
) -> Stream:
    if url.lower().startswith("ws"):
        from .. import websocket

        try:
            return await websocket.connect(
                rt, url, headers=headers, tls=tls, max_size=max_size, timeout=timeout
            )
        except HTTPError as error:
            raise ConnectionClosed(str(error)) from error
    return HTTPTransport(rt, Client(rt, tls=tls), Correspondence(url, headers, max_size))


class HTTPTransport(Mailbox):
    """Runs the flows of a `Correspondence`, each in a task of its own."""

    def __init__(self, rt: Runtime, client: Client, correspondence: Correspondence) -> None:
        super().__init__(rt, str(correspondence.request.origin))
        self._client, self._correspondence = client, correspondence
        self._accepted = rt.signal()
        self._over: ConnectionClosed | None = None

    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        if self._over:
            raise self._over
        accepted: list[bool] = []
        self._rt.start(self._post, self._correspondence.post(data), accepted)
        self._open_streams()
        await until(self._rt, self._accepted, lambda: accepted, _ORDER_SECONDS)

    async def aclose(self) -> None:
        said, self._over = self._over, self._over or ConnectionClosed(CLOSED)
        try:
            if self._correspondence.connection_id and not (said and str(said) == CLOSED):
                with self._rt.scope(shield=True), suppress(OSError, SansioError):
                    goodbye = self._correspondence.goodbye()
                    await self._client.run(goodbye, total_timeout=_GOODBYE_SECONDS)
        finally:
            await self._client.aclose()
            await super().aclose()

    async def _post(self, flow: flows.Flow[object], accepted: list[bool]) -> None:
        try:
            async with self._client.stream(flow) as reply:
                async for message in reply:
                    accepted[:] = [True]
                    self._accepted.notify_all()
                    if message:
                        await self._take(message)
            if reply.result:
                LOGGER.warning("a notification was refused: %s", reply.result)
        except Exception as error:
            self._fail(error)
        finally:
            accepted[:] = [True]
            self._accepted.notify_all()

    async def _listen(self, session_id: str | None, flow: flows.Flow[None]) -> None:
        cause: Exception = ConnectionClosed(f"{self._peer_name} has ended the stream")
        try:
            async with self._client.stream(flow) as messages:
                async for message in messages:
                    if await self._take(message, session_id):
                        return
        except Exception as error:
            cause = error
        if self._correspondence.stream_ended(session_id):
            self._fail(cause)

    async def _take(self, message: bytes, session_id: str | None = None) -> bool:
        """Deliver a message. Return True if it is the last on the stream of `session_id`."""
        is_last = self._correspondence.receive(message, session_id)
        await self._deliver(message)
        self._open_streams()  # Only now, or a session's updates could overtake its response.
        return is_last

    def _open_streams(self) -> None:
        for session_id, flow in self._correspondence.due():
            self._rt.start(self._listen, session_id, flow)

    def _fail(self, error: Exception) -> None:
        if not self._over:
            self._over = ConnectionClosed(str(error))
            self._over.__cause__ = error
            self._hang_up(self._over)

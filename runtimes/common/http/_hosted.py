"""What ASGI and WSGI share: another server keeps the connections, and parses the requests."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import attrs

from sansio import LocalProtocolError
from sansio.http.server import RequestRejected, ServerRequest
from sansio.http.server._limits import check_hosted
from sansio.http.server._upload import Upload

from .._runtime import Runtime
from .._waits import until
from ._response_stream import ResponseStream
from ._service import UNSENT, AnyResponse, Exchange, Service, Upgrade


class Hosted:
    """The requests that are in progress under a host, and their open streams."""

    def __init__(self, rt: Runtime, service: Service) -> None:
        self._rt, self.service = rt, service
        self.active = 0
        self._streams: set[ResponseStream] = set()
        self._changed = rt.signal()

    def count(self, change: int) -> None:
        with self._rt.lock:
            self.active += change

    async def produce(self, stream: ResponseStream) -> str:
        """Run on the stream's own runtime."""
        await stream._rt.call(self._enrol, stream, True)
        try:
            return await stream._produce()
        finally:
            await stream._rt.call(self._enrol, stream, False)

    async def _enrol(self, stream: ResponseStream, is_open: bool) -> None:
        (self._streams.add if is_open else self._streams.discard)(stream)
        self._changed.notify_all()

    async def end_streams(self) -> int:
        """Cut the open streams off. Return how many producers outlast `close_timeout`."""
        streams = set(self._streams)
        for stream in streams:
            await self._rt.call(stream._shut_down)
        budget = self.service.limits.close_timeout
        await until(self._rt, self._changed, lambda: streams.isdisjoint(self._streams), budget)
        return len(streams & self._streams)

    async def answer(
        self,
        rt: Runtime,
        head: Callable[[], ServerRequest],
        read: Callable[[Upload, int | None], Awaitable[None]],
        departure: Callable[[], Awaitable[bool]],
    ) -> tuple[Exchange, ServerRequest | None, AnyResponse]:
        """Read a request within the limits, and answer it. The caller closes the exchange.

        `read` fills the upload, and is given the Content-Length.
        """
        limits, request = self.service.limits, None
        upload = Upload(limits, self.service.budget, rt.now() + limits.request_timeout)
        try:
            try:
                request = head()
            except LocalProtocolError as error:
                raise RequestRejected(400, f"bad request: {error}") from error
            check_hosted(request, limits, self.active)
            length = request.headers.get("content-length")
            await read(upload, upload.expect(length) if length else None)
            request = attrs.evolve(request, body=upload.finish())
        except RequestRejected as rejection:
            return Exchange(rt, self.service, request), None, rejection.response
        else:
            exchange = Exchange(rt, self.service, request)
            try:
                response = await exchange.answer(request, departure)
            except BaseException:
                exchange.close(UNSENT)
                raise
            # A stream may last for days, and need not keep the body for that long.
            return exchange, request if isinstance(response, Upgrade) else None, response
        finally:
            upload.release()

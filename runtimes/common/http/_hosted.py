"""What ASGI and WSGI share: another server keeps the connections, and parses the requests."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import attrs

from sansio import LocalProtocolError
from sansio.http.server import RequestRejected, ServerRequest
from sansio.http.server._limits import check_hosted
from sansio.http.server._upload import Upload

from .._runtime import Runtime
from ._service import UNSENT, AnyResponse, Departure, Exchange, Service


class Hosted(Service):
    """An application under a host. The host's adapter counts the requests in progress."""

    _active = 0

    def count(self, change: int) -> None:
        with self._rt.lock:
            self._active += change

    async def answer(
        self,
        rt: Runtime,
        head: Callable[[], ServerRequest],
        read: Callable[[Upload], Awaitable[None]],
        departure: Departure,
    ) -> tuple[Exchange, AnyResponse]:
        """Read a request within the limits, and answer it. The caller closes the exchange."""
        upload = Upload(self.limits, self.budget, rt.now() + self.limits.request_timeout)
        request = None
        try:
            request = head()
            check_hosted(request, self.limits, self._active)
            if length := request.headers.get("content-length"):
                upload.expect(length)
            await read(upload)
        except LocalProtocolError as error:  # The host has let a malformed header through.
            return Exchange(rt, self, None), RequestRejected(400, f"bad request: {error}").response
        except RequestRejected as rejection:
            return Exchange(rt, self, request), rejection.response
        else:
            request = attrs.evolve(request, body=upload.finish())
            exchange = Exchange(rt, self, request)
            try:
                return exchange, await exchange.answer(request, departure)
            except BaseException:
                exchange.close(UNSENT)
                raise
        finally:
            upload.release()

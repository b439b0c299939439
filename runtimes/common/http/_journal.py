"""What a server writes about one request, to the access log and to the traffic log."""

from __future__ import annotations

import logging
import time
from typing import TYPE_CHECKING
from urllib.parse import quote

from sansio.http.server import ServerRequest
from sansio.http.server._secrets import Secrets

from .._runtime import Runtime
from .._waits import until

if TYPE_CHECKING:
    from ..._os.traffic import Tap, TrafficLog

access_log = logging.getLogger("sansio.http.access")

_AUTHENTICATION = 1.0  # Seconds for which the traffic log waits to hear what is secret.


class Journal:
    """The traffic log gets the request only once it is known which parts of it are credentials.

    That is when the application has authenticated or answered it, or else after a second.
    """

    def __init__(self, rt: Runtime, log: TrafficLog | None, request: ServerRequest | None) -> None:
        request = request or ServerRequest("?", "")
        path = quote(request.prefix + request.path, safe="/:@!$&'()*+,;=", errors="replace")
        self._rt, self._log, self._path = rt, log, path or "(unreadable request)"
        # It has no query and no header, which is where credentials are.
        self._line = f'{request.peer or "-"} "{request.method} {self._path}"'
        self._began, self._recorded = time.monotonic(), rt.signal()
        self._unrecorded = request if log else None
        self._secrets = Secrets(self.record)
        self.tap: Tap | None = None

    def watch(self, request: ServerRequest) -> None:
        """Notice what an authenticator reads of a request that the application is about to get."""
        if self._log:
            self._secrets.expected = False
            object.__setattr__(request, "_secrets", self._secrets)
            self._rt.start(self._record_late)

    async def _record_late(self) -> None:
        await until(self._rt, self._recorded, lambda: not self._unrecorded, _AUTHENTICATION)
        self.record(settled=False)

    def record(self, settled: bool = True) -> None:
        """Give the request to the traffic log, unless that has been done."""
        with self._rt.lock:
            request, self._unrecorded = self._unrecorded, None
            if request and self._log:
                target = self._path + (request.query and f"?{request.query}")
                secrets = self._secrets.find(request.headers, request.query, settled)
                self.tap = self._log._served(self._began, request, target, secrets)
                self._recorded.notify_all()

    def close(self, status: int, reason: str) -> None:
        if self.tap:
            self.tap.close(reason)
        took, note = time.monotonic() - self._began, reason and f" ({reason})"
        access_log.info("%s %s %.3f s%s", self._line, status or "-", took, note)

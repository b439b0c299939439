"""What ACP does over HTTP, with threads: the emulator's transport, and the registry."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from sansio import ConnectionClosed, acp
from sansio._framing import MAX_SIZE
from sansio.http._headers import HeadersLike

from ..._acp_http import MAX_REGISTRY_BYTES, BaseHTTPTransport, is_url, read_registry
from ..._command import Text
from ..._link import CHUNK
from .._peer import _Condition
from .._tasks import Tasks
from .._turns import Driver
from ..http import Client

if TYPE_CHECKING:
    import ssl

    from ..._os.traffic import TrafficLog


class HTTPTransport(BaseHTTPTransport, Driver):
    def __init__(
        self,
        url: str,
        *,
        headers: HeadersLike = (),
        tls: ssl.SSLContext | None = None,
        max_size: int = MAX_SIZE,
    ) -> None:
        super().__init__(Client(tls=tls), url, headers, max_size)
        self._tasks = Tasks()
        self._lock = threading.RLock()
        self._changed = _Condition(self._lock)

    def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        return self._drive(self._receiving(max_bytes))

    def send(self, data: bytes, *, timeout: float | None = None) -> None:
        self._drive(self._sending(data))

    def send_eof(self) -> None:
        """HTTP has no way to say it."""

    def _cause(self) -> ConnectionClosed | None:
        return self._ending

    def close(self) -> None:
        self._drive(self._closing())
        self._tasks.close()


def load_registry(
    source: Text = acp.REGISTRY_URL, *, timeout: float = 30, log: TrafficLog | None = None
) -> acp.Registry:
    """Read the registry of agents from a URL or a file. Nothing is installed or run."""
    if not is_url(source):
        return acp.Registry.parse(read_registry(source))
    with Client(total_timeout=timeout, log=log) as client:
        response = client.fetch(str(source), max_size=MAX_REGISTRY_BYTES)
    return acp.Registry.parse(response.body)

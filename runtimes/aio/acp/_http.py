"""What ACP does over HTTP, on asyncio and trio: the emulator's transport, and the registry."""

from __future__ import annotations

from typing import TYPE_CHECKING

import anyio.to_thread

from sansio import ConnectionClosed, acp
from sansio._framing import MAX_SIZE
from sansio.http._headers import HeadersLike

from ..._acp_http import MAX_REGISTRY_BYTES, BaseHTTPTransport, is_url, read_registry
from ..._command import Text
from ..._link import CHUNK
from .._runtime import EventLoop
from .._tasks import Signal, Tasks
from .._transport import Stream
from .._turns import Driver
from ..http import Client

if TYPE_CHECKING:
    import ssl

    from ..._os.traffic import TrafficLog


class HTTPTransport(BaseHTTPTransport, Driver, Stream):
    def __init__(
        self,
        url: str,
        *,
        headers: HeadersLike = (),
        tls: ssl.SSLContext | None = None,
        max_size: int = MAX_SIZE,
    ) -> None:
        super().__init__(Client(tls=tls), url, headers, max_size)
        self._rt, self._tasks = EventLoop(), Tasks()
        self._changed = Signal(self._tasks)

    async def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        return await self._drive(self._receiving(max_bytes))

    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        await self._drive(self._sending(data))

    async def send_eof(self) -> None:
        """HTTP has no way to say it."""

    async def _cause(self) -> ConnectionClosed | None:
        return self._ending

    async def aclose(self) -> None:
        await self._drive(self._closing())


async def load_registry(
    source: Text = acp.REGISTRY_URL, *, timeout: float = 30, log: TrafficLog | None = None
) -> acp.Registry:
    """Read the registry of agents from a URL or a file. Nothing is installed or run."""
    if not is_url(source):
        return acp.Registry.parse(await anyio.to_thread.run_sync(read_registry, source))
    async with Client(total_timeout=timeout, log=log) as client:
        response = await client.fetch(str(source), max_size=MAX_REGISTRY_BYTES)
    return acp.Registry.parse(response.body)

"""A transport that carries a client's messages as POSTs, for both runtimes."""

from __future__ import annotations

from typing import Any

from sansio import ConnectionClosed
from sansio.acp._http import endpoint, post
from sansio.http._headers import HeadersLike

from ._acp_peer import LOGGER
from ._link import CHUNK, CLOSED
from ._steps import BaseDriver, Steps, until

MAX_REGISTRY_BYTES = 16 * 1024 * 1024
# A message waits this long for the server to have the last, so a cancel cannot overtake a prompt.
_ORDER_SECONDS = 1


class BaseHTTPTransport(BaseDriver):
    def __init__(self, client: Any, url: str, headers: HeadersLike, max_size: int) -> None:
        self._client, self._request, self._max_size = client, endpoint(url, headers), max_size
        self._peer_name = str(self._request.origin)
        self._arrived = bytearray()
        self._posts = 0
        self._ending: ConnectionClosed | None = None

    def _receiving(self, max_bytes: int) -> Steps[bytes]:
        yield from until(lambda: self._arrived or self._ending)
        data = bytes(self._arrived[:max_bytes])
        del self._arrived[:max_bytes]
        self._changed.notify_all()
        return data

    def _sending(self, data: bytes) -> Steps[None]:
        """`data` is whole lines."""
        for message in data.splitlines():
            if self._ending:
                raise self._ending
            delivered: list[bool] = []
            self._posts += 1
            self._detach(self._posting(message, delivered))
            yield from until(delivered.__len__, _ORDER_SECONDS)

    def _posting(self, message: bytes, delivered: list[bool]) -> Steps[None]:
        try:
            stream = self._client.stream(post(self._request, message, self._max_size))
            while (lines := (yield self._next_of(stream))) is not None:
                delivered[:] = [True]
                self._arrived += lines
                self._changed.notify_all()
                yield from until(lambda: len(self._arrived) < CHUNK or self._ending)
            if stream.result:
                LOGGER.warning("a notification was refused: %s", stream.result)
        except Exception as error:
            if not self._ending:
                self._ending = ConnectionClosed(str(error))
                self._ending.__cause__ = error
        finally:
            self._posts -= 1
            delivered.append(True)

    def _closing(self) -> Steps[None]:
        self._ending = self._ending or ConnectionClosed(CLOSED)
        self._changed.notify_all()
        yield self._closing_of(self._client)
        yield from until(lambda: not self._posts, _ORDER_SECONDS)


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def read_registry(path: Any) -> bytes:
    with open(path, "rb") as file:
        data = file.read(MAX_REGISTRY_BYTES + 1)
    if len(data) > MAX_REGISTRY_BYTES:
        raise OSError(f"the registry is over the limit of {MAX_REGISTRY_BYTES} bytes")
    return data

"""TLS over any transport."""

from __future__ import annotations

import contextlib
from ssl import SSLContext, SSLError

import anyio
from anyio.lowlevel import checkpoint

from sansio import ConnectionClosed, LocalProtocolError

from .._link import CHUNK, CLOSED, CUT, ENDED, check_max_bytes
from .._tls import HANDSHAKE_TIMEOUT, Session, client_context
from ._transport import BUSY, Stream, Transport, adapt


async def start_tls(
    transport: Transport, context: SSLContext | bool, *, server_hostname: str
) -> Stream:
    """Shake hands as the client. The result owns `transport`, which a failure closes."""
    wire = adapt(transport)
    try:
        stream = TLSStream(wire, client_context(context), server_hostname)
        await stream._handshake(None)
    except BaseException:
        await wire.aclose()
        raise
    return stream


class TLSStream(Stream):
    def __init__(self, wire: Stream, context: SSLContext, server_hostname: str | None) -> None:
        self._wire = wire
        self._peer_name = wire._peer_name
        self._session = Session(context, server_hostname)
        self._send_lock = anyio.Lock()  # Held for the handshake too.
        self._ready = False
        self._receiving = False
        self._refusal = ""
        self._closed = False

    async def _handshake(self, timeout: float | None = HANDSHAKE_TIMEOUT) -> None:
        with anyio.move_on_after(timeout):
            async with self._send_lock:
                try:
                    while not self._session.established and not self._session.handshake():
                        await self._flush()
                        self._session.receive_data(await self._wire.receive())
                except SSLError:
                    self._wire._try_send(self._session.data_to_send())  # The alert says why.
                    raise
                with contextlib.suppress(OSError):  # A peer that has left may have sent data.
                    await self._flush()
                self._ready = True
                return
        raise TimeoutError(f"the TLS handshake with {self._peer_name} took over {timeout} s")

    async def _flush(self) -> None:
        while data := self._session.data_to_send():
            if (sent := self._wire._try_send(data)) < len(data):
                try:
                    await self._wire.send(data[sent:])
                except anyio.get_cancelled_exc_class():
                    await self._cut()
                    raise

    async def _cut(self) -> None:
        # A record that is encrypted cannot be skipped.
        self._refusal = self._refusal or CUT
        with anyio.move_on_after(1, shield=True), contextlib.suppress(OSError):
            await self._wire.send_eof()

    async def receive(self, max_bytes: int = CHUNK) -> bytes:
        if self._receiving:
            raise LocalProtocolError(BUSY)
        check_max_bytes(max_bytes)
        self._receiving = True
        try:
            await (checkpoint() if self._ready or self._closed else self._handshake())
            while not self._closed:
                if (data := self._session.read(max_bytes)) is not None:
                    return data
                # TLS has messages of its own. A send that is under way takes them along.
                if self._session.wants_to_send and not (self._send_lock.locked() or self._refusal):
                    async with self._send_lock:
                        with contextlib.suppress(OSError):
                            await self._flush()
                self._session.receive_data(await self._wire.receive())
            raise ConnectionClosed(CLOSED)
        finally:
            self._receiving = False

    async def send(self, data: bytes) -> None:
        view = memoryview(data).cast("B")
        if not self._ready and not self._refusal:
            await self._handshake()
        async with self._send_lock:
            for start in range(0, len(view) or 1, 4 * CHUNK):
                if self._refusal:
                    raise ConnectionClosed(self._refusal)
                self._session.write(view[start : start + 4 * CHUNK])
                await self._flush()

    async def send_eof(self) -> None:
        if not self._ready and not self._refusal:
            await self._handshake()
        async with self._send_lock:
            if not self._refusal:
                self._refusal = ENDED
                self._session.write_eof()
                with contextlib.suppress(OSError):
                    await self._flush()

    async def aclose(self) -> None:
        if self._ready and not self._refusal and not self._send_lock.locked():
            self._session.write_eof()
            self._wire._try_send(self._session.data_to_send())
        self._closed, self._refusal = True, CLOSED
        await self._wire.aclose()

    def _readable(self) -> bool:
        return self._session.readable or self._wire._readable()

    def _abort(self) -> None:
        self._closed, self._refusal = True, CLOSED
        self._wire._abort()

    async def _cause(self) -> ConnectionClosed | None:
        return await self._wire._cause()

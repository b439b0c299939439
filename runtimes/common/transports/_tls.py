"""TLS over any stream."""

from __future__ import annotations

import contextlib
from ssl import SSLContext, SSLError

from sansio import ConnectionClosed

from ..._os.link import CHUNK
from ..._os.tls import HANDSHAKE_TIMEOUT, TLSSession, client_context
from .._runtime import Runtime
from .._waits import deadline_after, time_left
from ._adapters import adapt
from ._stream import BUSY, CLOSED, CUT, ENDED, Stream, Transport, Turns, check_max_bytes


async def start_tls(
    rt: Runtime,
    transport: Transport,
    context: SSLContext | bool,
    *,
    server_hostname: str,
    timeout: float | None = HANDSHAKE_TIMEOUT,
) -> Stream:
    """Begin TLS as the client, over a transport that is open, and return the encrypted stream.

    `context` is an `ssl.SSLContext`, or True to trust the system's authorities, and the certificate
    must be for `server_hostname`. Closing the result closes `transport`, and so does a handshake
    that fails.
    """
    wire = adapt(rt, transport)
    try:
        stream = TLSStream(wire, client_context(context), server_hostname)
        await stream._handshake(deadline_after(rt, timeout))
    except BaseException:
        await wire.aclose()
        raise
    return stream


class TLSStream(Stream):
    """The server's side if there is no `server_hostname`. It shakes hands at its first use."""

    def __init__(self, wire: Stream, context: SSLContext, server_hostname: str | None) -> None:
        self._rt = wire._rt
        self._wire = wire
        self._peer_name = wire._peer_name
        self._session = TLSSession(context, server_hostname)
        self._senders = Turns(self._rt)  # The handshake takes a turn here too.
        self._receivers = Turns(self._rt, BUSY)
        self._ready = False
        self._refusal = ""
        self._closed = False

    async def _prepare(self, deadline: float | None) -> None:
        """Shake hands if that is still to do."""
        if not self._ready and not self._closed:
            limit = self._rt.now() + HANDSHAKE_TIMEOUT
            await self._handshake(limit if deadline is None else min(deadline, limit))

    async def _handshake(self, deadline: float | None) -> None:
        session = self._session
        try:
            with await self._senders.take(deadline):
                while not session.established and not session.handshake():
                    await self._flush(deadline)
                    await self._fill(deadline)
                with contextlib.suppress(ConnectionError):  # It may have sent data, and left.
                    await self._flush(deadline)
                self._ready = True
        except SSLError:
            self._wire._try_send(session.data_to_send())  # The alert says why.
            raise
        except TimeoutError:
            raise self._timed_out("in the TLS handshake with") from None

    async def _fill(self, deadline: float | None) -> None:
        self._session.receive_data(await self._wire.receive(timeout=time_left(self._rt, deadline)))

    async def _flush(self, deadline: float | None) -> None:
        while data := self._session.data_to_send():
            if (sent := self._wire._try_send(data)) < len(data):
                try:
                    await self._wire.send(data[sent:], timeout=time_left(self._rt, deadline))
                except BaseException as error:
                    # A record that is encrypted cannot be skipped.
                    broke = isinstance(error, ConnectionError)
                    self._refusal = self._refusal or (str(error) if broke else CUT)
                    with self._rt.scope(shield=True), contextlib.suppress(OSError):
                        await self._wire.send_eof()
                    raise

    async def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        check_max_bytes(max_bytes)
        session, deadline = self._session, deadline_after(self._rt, timeout)
        with await self._receivers.take(deadline):
            await self._prepare(deadline)
            if session.readable:
                await self._checkpoint()
            while not self._closed:
                if (data := session.read(max_bytes)) is not None:
                    return data
                # TLS has messages of its own. A send that is under way takes them along.
                if session.wants_to_send and not (self._senders or self._refusal):
                    with contextlib.suppress(OSError):
                        await self.send(b"", timeout=time_left(self._rt, deadline))
                await self._fill(deadline)
            raise ConnectionClosed(CLOSED)

    async def send(self, data: bytes, *, timeout: float | None = None) -> None:
        view, deadline = memoryview(data).cast("B"), deadline_after(self._rt, timeout)
        await self._prepare(deadline)
        with await self._senders.take(deadline):
            await self._checkpoint()
            for start in range(0, len(view) or 1, 4 * CHUNK):
                if self._refusal:
                    raise ConnectionClosed(self._refusal)
                self._session.write(view[start : start + 4 * CHUNK])
                await self._flush(deadline)

    async def send_eof(self) -> None:
        await self._prepare(None)
        with await self._senders.take():
            if not self._refusal:
                self._refusal = ENDED
                self._session.write_eof()
                with contextlib.suppress(OSError):
                    await self._flush(None)

    async def aclose(self) -> None:
        if self._ready and not self._refusal and not self._senders:
            self._session.write_eof()
            self._wire._try_send(self._session.data_to_send())
        self._closed, self._refusal = True, CLOSED
        await self._wire.aclose()

    def _readable(self) -> bool:
        return self._session.readable or self._wire._readable()

    def _output_open(self) -> bool:
        return self._wire._output_open()

    def _undelivered(self) -> int:
        return self._wire._undelivered()

    def _abort(self) -> None:
        self._closed, self._refusal = True, CLOSED
        self._wire._abort()

    async def _cause(self) -> ConnectionClosed | None:
        return await self._wire._cause()

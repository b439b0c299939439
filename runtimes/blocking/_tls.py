"""TLS over any transport."""

from __future__ import annotations

import contextlib
import threading
from ssl import SSLContext, SSLError

from sansio import ConnectionClosed

from .._link import CHUNK, CLOSED, CUT, ENDED, check_max_bytes, deadline_after, time_left
from .._tls import HANDSHAKE_TIMEOUT, Session, client_context
from ._transport import Stream, Transport, adapt, turn


def start_tls(
    transport: Transport,
    context: SSLContext | bool,
    *,
    server_hostname: str,
    timeout: float | None = HANDSHAKE_TIMEOUT,
) -> Stream:
    """Shake hands as the client. The result owns `transport`, which a failure closes."""
    wire = adapt(transport)
    try:
        stream = TLSStream(wire, client_context(context), server_hostname)
        stream._handshake(deadline_after(timeout))
    except BaseException:
        wire.close()
        raise
    return stream


class TLSStream(Stream):
    def __init__(self, wire: Stream, context: SSLContext, server_hostname: str | None) -> None:
        self._wire = wire
        self._peer_name = wire._peer_name
        self._session = Session(context, server_hostname)
        self._send_lock = threading.RLock()
        self._receive_lock = threading.RLock()
        self._handshake_lock = threading.RLock()
        self._ready = False
        self._refusal = ""
        self._closed = False

    def _prepare(self, timeout: float | None) -> float | None:
        """Shake hands if that is still to do, and return the call's deadline."""
        deadline = deadline_after(timeout)
        if not self._ready and not self._closed:
            limit = HANDSHAKE_TIMEOUT if timeout is None else min(timeout, HANDSHAKE_TIMEOUT)
            self._handshake(deadline_after(limit))
        return deadline

    def _handshake(self, deadline: float | None) -> None:
        with turn(self._handshake_lock, deadline):
            if self._ready:
                return
            try:
                while not self._session.established and not self._session.handshake():
                    self._flush(deadline)
                    self._session.receive_data(self._wire.receive(timeout=time_left(deadline)))
            except SSLError:
                self._wire._try_send(self._session.data_to_send())  # The alert says why.
                raise
            except TimeoutError:
                raise self._timed_out("in the TLS handshake with") from None
            with contextlib.suppress(ConnectionError):  # A peer that has left may have sent data.
                self._flush(deadline)
            self._ready = True

    def _flush(self, deadline: float | None) -> None:
        while data := self._session.data_to_send():
            try:
                self._wire.send(data, timeout=time_left(deadline))
            except BaseException as error:
                if not isinstance(error, ConnectionError):
                    self._cut()
                raise

    def _cut(self) -> None:
        # A record that is encrypted cannot be skipped.
        self._refusal = self._refusal or CUT
        with contextlib.suppress(OSError):
            self._wire.send_eof()

    def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        check_max_bytes(max_bytes)
        deadline = self._prepare(timeout)
        with turn(self._receive_lock, deadline):
            while not self._closed:
                if (data := self._session.read(max_bytes)) is not None:
                    return data
                # TLS has messages of its own. A send that is under way takes them along.
                if self._session.wants_to_send and not self._refusal:
                    with contextlib.suppress(OSError), turn(self._send_lock, 0):
                        self._flush(deadline)
                self._session.receive_data(self._wire.receive(timeout=time_left(deadline)))
            raise ConnectionClosed(CLOSED)

    def send(self, data: bytes, *, timeout: float | None = None) -> None:
        view, deadline = memoryview(data).cast("B"), self._prepare(timeout)
        with turn(self._send_lock, deadline):
            for start in range(0, len(view) or 1, 4 * CHUNK):
                if self._refusal:
                    raise ConnectionClosed(self._refusal)
                self._session.write(view[start : start + 4 * CHUNK])
                self._flush(deadline)

    def send_eof(self) -> None:
        self._prepare(None)
        with self._send_lock:
            if not self._refusal:
                self._refusal = ENDED
                self._session.write_eof()
                with contextlib.suppress(OSError):
                    self._flush(None)

    def close(self) -> None:
        with contextlib.suppress(TimeoutError), turn(self._send_lock, 0):
            if self._ready and not self._refusal:
                self._refusal = CLOSED
                self._session.write_eof()
                self._wire._try_send(self._session.data_to_send())
        self._closed, self._refusal = True, CLOSED
        self._wire.close()

    def _readable(self) -> bool:
        return self._session.readable or self._wire._readable()

    def _abort(self) -> None:
        self._closed, self._refusal = True, CLOSED
        self._wire._abort()

    def _cause(self) -> ConnectionClosed | None:
        return self._wire._cause()

"""TLS between two buffers, so that it runs over any transport and in both directions at once."""

from __future__ import annotations

import contextlib
import ssl

from .link import CHUNK

HANDSHAKE_TIMEOUT = 30


def client_context(tls: ssl.SSLContext | bool) -> ssl.SSLContext:
    if tls is True:
        return ssl.create_default_context()
    if not isinstance(tls, ssl.SSLContext):
        raise TypeError(f"tls must be True or an ssl.SSLContext, not {type(tls).__name__}")
    return tls


def check_server_context(tls: ssl.SSLContext) -> None:
    if not isinstance(tls, ssl.SSLContext) or tls.protocol == ssl.PROTOCOL_TLS_CLIENT:
        raise TypeError(
            "a listener's tls must be a server's context with a certificate loaded, such as "
            "ssl.create_default_context(ssl.Purpose.CLIENT_AUTH) after load_cert_chain()"
        )


class TLSSession:
    """One side of a TLS connection, the server's if there is no `server_hostname`."""

    def __init__(self, context: ssl.SSLContext, server_hostname: str | None) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(
            self._incoming, self._outgoing, server_hostname is None, server_hostname
        )
        self._plain = bytearray()
        self._ended = False
        self._failure: OSError | None = None
        self.established = False

    def handshake(self) -> bool:
        """Return whether it is done. Send `data_to_send()` afterwards, even after an error."""
        if self._failure:
            raise self._failure
        try:
            self._ssl.do_handshake()
        except ssl.SSLWantReadError:
            if self._ended:
                raise ConnectionResetError("the peer left during the TLS handshake") from None
            return False
        except ssl.SSLError as error:
            self._failure = error
            raise
        self._decrypt()
        self.established = True
        return True

    def receive_data(self, data: bytes) -> None:
        """Take bytes from the wire, or b"" at its end."""
        # Many peers leave without a close_notify, so a bare end counts as one, as it does
        # in the ssl module. The framings notice a message that was cut.
        self._ended |= not data
        self._incoming.write(data)
        if self.established:
            self._decrypt()

    def _decrypt(self) -> None:
        # All at once, because OpenSSL fails a shutdown that finds records unread.
        try:
            while data := self._ssl.read(CHUNK):
                self._plain += data
            self._ended = True
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self._ended = True
        except ssl.SSLError as error:
            self._failure = error

    def read(self, size: int) -> bytes | None:
        """Return plain text, b"" at the end, or None if more must come from the wire."""
        if data := bytes(self._plain[:size]):
            del self._plain[:size]
            return data
        if self._failure:
            raise self._failure
        return b"" if self._ended else None

    def write(self, data: memoryview) -> None:
        while data:
            data = data[self._ssl.write(data) :]

    def write_eof(self) -> None:
        with contextlib.suppress(ssl.SSLError):  # It would wait for the peer's.
            self._ssl.unwrap()

    @property
    def readable(self) -> bool:
        return bool(self._plain or self._ended or self._failure)

    @property
    def wants_to_send(self) -> bool:
        return self._outgoing.pending > 0

    def data_to_send(self) -> bytes:
        return self._outgoing.read()

"""What a transport is, and what the shipped ones share."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from typing import Protocol, Self

from sansio import ConnectionClosed

from .._link import CHUNK, CUT, ENDED, deadline_after, time_left


class Transport(Protocol):
    """A byte stream in both directions, which one thread reads while another writes.

    Its errors are `OSError`.
    """

    def receive(self, max_bytes: int = CHUNK, /) -> bytes:
        """Wait for 1 to `max_bytes` bytes, or return b"" at the end."""

    def send(self, data: bytes, /) -> None:
        """Send all of `data`, waiting while the peer is behind."""

    def close(self) -> None:
        """Close, and wake the calls that wait. Any thread may call it, any number of times."""


class Stream(ABC):
    """A shipped transport, which any thread may use. Leaving its `with` block closes it."""

    _peer_name: str

    @abstractmethod
    def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        """Wait for 1 to `max_bytes` bytes, or return b"" at the end. A timeout loses none."""

    @abstractmethod
    def send(self, data: bytes, *, timeout: float | None = None) -> None:
        """Send all of `data`, in one piece even if other threads send too.

        A send that times out part-way ends the output, so nothing follows half a message.
        """

    @abstractmethod
    def send_eof(self) -> None:
        """Tell the peer that nothing more will come. Receiving goes on."""

    @abstractmethod
    def close(self) -> None:
        """Close. Waiting and later calls raise `ConnectionClosed`."""

    def _try_send(self, data: bytes) -> int:
        """Send what can go at once, and return its size. An error is left for `send` to find."""
        return 0

    def _readable(self) -> bool:
        """Whether bytes or the end are known to have arrived."""
        return False

    def _abort(self) -> None:
        """Close, with no care for unsent bytes."""
        self.close()

    def _cause(self) -> ConnectionClosed | None:
        """Say why the stream ended, if more is known than that it did."""
        return None

    def _timed_out(self, doing: str) -> TimeoutError:
        return TimeoutError(f"timed out {doing} {self._peer_name}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._peer_name}>"


class Turn:
    """Holds a lock for a `with` block, or raises `TimeoutError` at the deadline.

    The locks are reentrant, so that a signal handler can close what it interrupted.
    """

    def __init__(self, lock: threading.RLock, deadline: float | None) -> None:
        self._lock = lock
        self._timeout = time_left(deadline)

    def __enter__(self) -> None:
        if not self._lock.acquire(timeout=-1 if self._timeout is None else self._timeout):
            raise TimeoutError("timed out behind another thread's call")

    def __exit__(self, *exc_info: object) -> None:
        self._lock.release()


def turn(lock: threading.RLock, deadline: float | None) -> threading.RLock | Turn:
    # Ctrl-C cannot come between the lock's own __enter__ and its block.
    return lock if deadline is None else Turn(lock, deadline)


class OrderedStream(Stream):
    """Makes whole, ordered sends out of writes that take only what fits."""

    def __init__(self, peer_name: str) -> None:
        self._peer_name = peer_name
        self._refusal = ""  # Why nothing more can be sent.
        self._send_lock = threading.RLock()

    @abstractmethod
    def _write(self, data: bytes | memoryview) -> int:
        """Return how much was taken, or raise BlockingIOError."""

    @abstractmethod
    def _wait_writable(self, timeout: float | None) -> bool: ...

    @abstractmethod
    def _end_output(self) -> None: ...

    def _try_send(self, data: bytes) -> int:
        if not self._send_lock.acquire(False):
            return 0
        try:
            return 0 if self._refusal else self._write(data)
        except OSError:
            return 0
        finally:
            self._send_lock.release()

    def send(self, data: bytes, *, timeout: float | None = None) -> None:
        view, sent, deadline = memoryview(data).cast("B"), 0, deadline_after(timeout)
        with turn(self._send_lock, deadline):
            try:
                while not self._refusal:
                    try:
                        sent += self._write(view[sent:]) if view else 0
                    except BlockingIOError:
                        if not self._wait_writable(time_left(deadline)):
                            raise self._timed_out("sending to") from None
                    if sent == len(view):
                        return
                raise ConnectionClosed(self._refusal)
            except BaseException as error:
                if sent and not isinstance(error, ConnectionError):
                    self._stop_sending(CUT)
                raise

    def send_eof(self) -> None:
        with self._send_lock:
            self._stop_sending(ENDED)

    def _stop_sending(self, reason: str) -> None:
        if not self._refusal:
            self._refusal = reason
            self._end_output()


class _Adapter(Stream):
    """A user's transport keeps its own time, so `timeout` has no effect here."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._peer_name = type(transport).__name__
        self._first_close = threading.Lock()

    def receive(self, max_bytes: int = CHUNK, *, timeout: float | None = None) -> bytes:
        return self._transport.receive(max_bytes)

    def send(self, data: bytes, *, timeout: float | None = None) -> None:
        self._transport.send(data)

    def send_eof(self) -> None:
        """Do nothing if the transport cannot."""
        if send_eof := getattr(self._transport, "send_eof", None):
            send_eof()

    def close(self) -> None:
        if self._first_close.acquire(False):
            self._transport.close()


def adapt(transport: Transport) -> Stream:
    """Give a user's transport the private methods of the shipped ones."""
    if isinstance(transport, Stream):
        return transport
    if missing := [name for name in ("receive", "send", "close") if not hasattr(transport, name)]:
        raise TypeError(
            f"{type(transport).__name__} is not a blocking transport: it has no {missing[0]}()"
        )
    return _Adapter(transport)

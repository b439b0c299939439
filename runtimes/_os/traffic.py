"""The traffic log: the clock, the buffer, `logging` and the file."""

from __future__ import annotations

import itertools
import logging
import os
import stat
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Self

from sansio._masking import Masker
from sansio._recorder import Direction, Recorder
from sansio.traffic import FILE_HEADER, Record, dump_record

if TYPE_CHECKING:
    from sansio.http.server import ServerRequest

_HeaderItems = Mapping[str, str] | Iterable[tuple[str, str]]
_LEVELS = {"info": logging.INFO, "debug": logging.DEBUG}


def _pairs(headers: _HeaderItems) -> list[tuple[str, str]]:
    return list(headers.items() if hasattr(headers, "items") else headers)


def _size(record: Record) -> int:
    headers = sum(len(name) + len(value) for name, value in record.headers)
    return 200 + len(record.text) + len(record.data) + headers


def _create_private(path: str | os.PathLike[str]) -> BinaryIO:
    file = open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    try:
        # A file that existed keeps its old mode, and a device's mode is not ours to change.
        if hasattr(os, "fchmod") and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            os.fchmod(file.fileno(), 0o600)
    except OSError:
        file.close()
        raise
    return file


class TrafficLog:
    """Records what goes each way, with secrets masked. Pass it as `log=` to a client or a server.

    One log may serve many connections, tasks and threads. Use it in a `with` block if it has a
    file.

    Args:
        level: "info" keeps connections, requests, replies and messages. "debug" adds headers and
            bodies.
        file: A path to which each record is written at once, by the caller's own thread. The file
            is replaced, and only its owner can read it.
        secrets: Texts to mask wherever they appear, beside the credentials that are recognized.
        max_bytes: About how much `records` keeps. The oldest records go first.
        logger: Gets each record at INFO or DEBUG, with the `Record` as the attribute `traffic`. By
            default it is "sansio.traffic".
    """

    def __init__(
        self,
        *,
        level: Literal["info", "debug"] = "debug",
        file: str | os.PathLike[str] | None = None,
        secrets: Iterable[str] = (),
        max_bytes: int = 1024 * 1024,
        logger: logging.Logger | None = None,
    ) -> None:
        if level not in _LEVELS:
            raise ValueError(f"level must be 'info' or 'debug', not {level!r}")
        self._level = _LEVELS[level]
        self._logger = logger or logging.getLogger("sansio.traffic")
        self._lock = threading.RLock()
        self._masker = Masker()
        for secret in [secrets] if isinstance(secrets, str) else secrets:
            self._masker.add(secret)
        self._buffer: deque[Record] = deque()
        self._room = max_bytes
        self._numbers = itertools.count(1)
        self._epoch = time.time() - time.monotonic()
        self._failure: OSError | None = None
        self._file = None if file is None else _create_private(file)
        self._write(FILE_HEADER)

    @property
    def records(self) -> list[Record]:
        """A list of the latest records, oldest first, up to about `max_bytes` of them. It is a
        copy, which later traffic does not change.
        """
        with self._lock:
            return list(self._buffer)

    def mask(self, secret: str) -> None:
        """Hide the text `secret` from now on, on open connections too, also where JSON or a URL
        escapes it. Earlier records do not change.
        """
        with self._lock:
            self._masker.add(secret)

    def stream(self, peer: str, framing: str) -> Tap:
        """Start to record a byte stream of your own, and return the `Tap` to give its bytes to.

        `peer` names the other end. If `framing` is "sse", "ndjson" or "content-length", each
        message gets a record too.
        """
        tap = Tap(self)
        self._record(tap._recorder, Recorder.open, peer, framing)
        return tap

    def http(self, method: str, url: str, headers: _HeaderItems, *, served: bool = False) -> Tap:
        """Start to record an HTTP exchange of your own, and return the `Tap` to give the rest of it
        to.

        The arguments are the head of the request. It counts as sent, unless `served` says that this
        side is the server.
        """
        tap = Tap(self)
        self._record(tap._recorder, Recorder.request, method, url, _pairs(headers), served)
        return tap

    def _served(
        self, when: float, request: ServerRequest, target: str, secrets: tuple[set[str], list[str]]
    ) -> Tap:
        """Record a request that came at `when` by the monotonic clock, and its body."""
        tap, head = Tap(self), (request.method, target, list(request.headers), True)
        tap._recorder._masker.suspect(*secrets)
        self._record(tap._recorder, Recorder.request, *head, when=when)
        self._record(tap._recorder, Recorder.data, "received", request.body, when=when)
        return tap

    def close(self) -> None:
        """Close the file, if there is one. A failed write does not disturb the connection that is
        logged, so its `OSError` is raised here.
        """
        with self._lock:
            self._close_file()
            failure, self._failure = self._failure, None
        if failure:
            raise OSError(f"the traffic log is incomplete: {failure}") from failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _record(
        self, recorder: Recorder, step: Callable[..., None], *args: Any, when: float = 0
    ) -> None:
        with self._lock:
            step(recorder, round(self._epoch + (when or time.monotonic()), 6), *args)
            records = [r for r in recorder.take() if _LEVELS[r.level] >= self._level]
            if self._file:
                self._write(b"".join(map(dump_record, records)))
            for record in records:
                self._buffer.append(record)
                self._room -= _size(record)
                self._logger.log(_LEVELS[record.level], "%s", record, extra={"traffic": record})
            while self._room < 0 and self._buffer:
                self._room += _size(self._buffer.popleft())

    def _write(self, data: bytes) -> None:
        if self._file:
            try:
                self._file.write(data)
                self._file.flush()
            except OSError as error:
                # A full disk must not break the connection that is being logged.
                self._logger.warning("the traffic log's file gets no more records: %s", error)
                self._failure = error
                self._close_file()

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file:
            try:
                file.close()
            except OSError as error:
                self._failure = error


class Tap:
    """Records one byte stream or one HTTP exchange. `TrafficLog.stream` and `TrafficLog.http` make
    one. Call `close` at the end, since the last bytes may be held back until then.
    """

    def __init__(self, log: TrafficLog) -> None:
        self._log = log
        self._recorder = Recorder(next(log._numbers), log._masker)

    def sent(self, data: bytes) -> None:
        """Record bytes that go out. For a stream, pass them as they are. For HTTP, pass the body
        without its chunks or compression.
        """
        self._log._record(self._recorder, Recorder.data, "sent", bytes(data))

    def received(self, data: bytes) -> None:
        """Record bytes that came in. For a stream, pass them as they are. For HTTP, pass the body
        without its chunks or compression.
        """
        self._log._record(self._recorder, Recorder.data, "received", bytes(data))

    def _message(self, direction: Direction, message: str | bytes) -> None:
        """Record a whole message of the WebSocket that this exchange has opened."""
        data = message.encode(errors="replace") if isinstance(message, str) else bytes(message)
        self._log._record(self._recorder, Recorder.message, direction, data)

    def _hide_text(self, conversation: str, hidden: bool) -> None:
        """Hide all prompts and answers while a conversation takes a key, or stop hiding them."""
        logins, login = self._log._masker.logins, (self._recorder._connection, conversation)
        with self._log._lock:
            (logins.add if hidden else logins.discard)(login)

    def response(self, status: int, headers: _HeaderItems) -> None:
        """Record the status and headers of the HTTP response. Call it after the request's body, and
        before the body of the response.
        """
        self._log._record(self._recorder, Recorder.response, status, _pairs(headers))

    def close(self, reason: str = "") -> None:
        """Record the end, with the reason if it was not a clean one. Only the first call counts."""
        self._log._record(self._recorder, Recorder.close, reason)

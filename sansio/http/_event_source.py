"""An event stream that resumes (WHATWG HTML §9.2.3), and the backoff that paces it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import attrs

from .._errors import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from .._framing import MAX_SIZE
from ..sse import SSEDecoder
from ._effects import Close, Emit, Flow, Now, Random, Sleep
from ._frames import SSE_TYPE, FrameReader
from ._messages import CertificateError, ConnectError, HTTPError, Request, with_defaults
from ._requests import check, follow

_TRANSIENT = frozenset({408, 425, 429, 500, 502, 503, 504, *range(520, 525), 529})
_LONGEST_WAIT = 86400.0
_STEADY = 30.0  # A stream that lived this long was working, even if it had nothing to say.


@attrs.frozen(kw_only=True)
class Backoff:
    """How long to wait before each try in a row of failures, and how many to make.

    The wait starts at `initial`, or at the server's `retry:`, and doubles each time or, if
    `growth` is "linear", gains its first value. `jitter` adds up to that fraction at random.
    Only a server's own demand takes a wait past `maximum`. With `max_tries=None` it never ends.
    """

    initial: float = attrs.field(default=1.0, validator=attrs.validators.ge(0))
    maximum: float = attrs.field(default=30.0, validator=attrs.validators.ge(0))
    growth: Literal["exponential", "linear"] = attrs.field(
        default="exponential", validator=attrs.validators.in_(("exponential", "linear"))
    )
    jitter: float = attrs.field(default=0.5, validator=attrs.validators.ge(0))
    max_tries: int | None = 10

    def delay(self, attempt: int, random: float, *, retry: float | None = None) -> float:
        """Return the wait before try number `attempt`, from 1, given a number from 0 up to 1."""
        start = self.initial if retry is None else retry
        if attempt > 1:
            start = max(start, min(self.initial, 0.01))  # Or "retry: 0" would never grow.
        factor = attempt if self.growth == "linear" else 2 ** min(attempt - 1, 64)
        # Capping the top of the range keeps clients apart even when all have reached the cap.
        longest = min(start * factor * (1 + self.jitter), max(self.maximum, retry or 0))
        return max(longest * (1 + self.jitter * random) / (1 + self.jitter), retry or 0)


DEFAULT_BACKOFF = Backoff()


@attrs.frozen
class Reconnect:
    """Try number `attempt` since the last progress comes in `delay` seconds, because of `error`."""

    attempt: int
    delay: float
    error: Exception


class Retries:
    """Counts the failures since the last progress, and waits as the backoff and server say."""

    def __init__(
        self, backoff: Backoff, *, on_reconnect: Callable[[Reconnect], object] | None = None
    ) -> None:
        self._backoff = backoff
        self._on_reconnect = on_reconnect
        self._attempt = 0

    def progress(self) -> None:
        """Start the count afresh."""
        self._attempt = 0

    def wait(self, error: Exception, *, retry: float | None = None) -> Flow[None]:
        """Wait until the next try, or raise `error` if it will not heal or the tries are spent.

        `retry` is the stream's last `retry:` field, in seconds.
        """
        if isinstance(error, HTTPError):
            heals, retry_after = error.status in _TRANSIENT, error.retry_after
        else:
            heals = isinstance(error, OSError) and not isinstance(error, CertificateError)
            retry_after = None
        if not heals:
            raise error
        if self._backoff.max_tries is not None and self._attempt >= self._backoff.max_tries:
            note = f"gave up at the limit of {self._attempt} more tries (max_tries)"
            if len(error.args) == 1:
                error.args = (f"{error}; {note}",)
            else:
                error.add_note(note)
            raise error
        self._attempt += 1
        delay = self._backoff.delay(self._attempt, (yield Random()), retry=retry)
        delay = min(max(delay, retry_after or 0), _LONGEST_WAIT)
        if self._on_reconnect is not None:
            self._on_reconnect(Reconnect(self._attempt, delay, error))
        yield Sleep(delay)


def _resuming(request: Request, last_event_id: str) -> Request:
    """Return the request with the headers that ask for an event stream, from after this id."""
    headers = request.headers.without("last-event-id")
    if last_event_id:
        headers |= {"Last-Event-ID": last_event_id.encode("utf-8", "replace").decode("latin-1")}
    defaults = {"Accept": SSE_TYPE, "Cache-Control": "no-cache"}
    return with_defaults(request.replace(headers=headers), defaults)


def events(
    request: Request,
    *,
    last_event_id: str = "",
    reconnect: Backoff | None = DEFAULT_BACKOFF,
    resend: bool = False,
    wait_for_server: bool = False,
    on_reconnect: Callable[[Reconnect], object] | None = None,
    max_size: int = MAX_SIZE,
) -> Flow[None]:
    """Emit a stream's events, reconnecting whenever it ends or breaks, until a 204.

    With `reconnect=None`, and for a POST unless `resend` allows it, there is one request, and
    the stream's clean end is the end. A server that cannot be reached at the first try is an
    error at once, unless `wait_for_server` is set. `max_size` is the limit for one event.
    """
    if not last_event_id:
        given = request.headers.get("last-event-id", "")
        last_event_id = given.encode("latin-1").decode("utf-8", "replace")
    retries = None
    if reconnect and (resend or request.idempotent):
        retries = Retries(reconnect, on_reconnect=on_reconnect)
    request = _resuming(request, last_event_id)
    retry = None
    while True:
        # A decoder for each connection, so that half an event goes with it, id and all.
        decoder = SSEDecoder(last_event_id=last_event_id, max_size=max_size)
        opened, delivered = None, False
        try:
            response = yield from follow(request)
            if response.status == 204:
                yield Close(response)
                return
            yield from check(response, SSE_TYPE)
            opened = yield Now()
            yield Emit()
            reader = FrameReader(response, decoder)
            while batch := (yield from reader.read()):
                delivered = True
                yield Emit(batch)
            if decoder.truncated:
                raise ConnectionClosed(f"the stream of {request} ended inside an event")
            if retries is None:
                return
            failure: Exception = ConnectionClosed(f"the stream of {request} ended")
        except (OSError, HTTPError) as error:
            if retries is None or (isinstance(error, ConnectError) and not wait_for_server):
                raise
            failure = error
        wait_for_server = True
        steady = opened is not None and (yield Now()) - opened >= _STEADY
        moved = decoder.last_event_id != last_event_id
        if delivered or moved or steady:
            retries.progress()
        if decoder.retry is not None:
            retry = min(decoder.retry, _LONGEST_WAIT * 1000) / 1000
        last_event_id = decoder.last_event_id
        try:
            request = _resuming(request, last_event_id)
        except LocalProtocolError:
            message = f"cannot resume: no header can hold the event id {last_event_id[:40]!r}"
            raise RemoteProtocolError(message) from failure
        yield from retries.wait(failure, retry=retry)

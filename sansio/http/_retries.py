"""Which failures are worth another try, and the wait before it."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from ._backoff import Backoff, Reconnect
from ._effects import Flow, Random, Sleep
from ._messages import CertificateError, HTTPError

REFUSALS = (429, 503)  # The server says that it did no work, so even a POST may go again.
LONGEST_WAIT = 86400.0

_TRANSIENT = frozenset({*REFUSALS, 408, 425, 500, 502, 504, *range(520, 525), 529})


class Retries:
    """Paces the tries of a flow that reconnects, by counting its failures in a row.

    After each failure, call `yield from retries.wait(error)`, and call `progress()` when something
    has worked. `on_reconnect` is a plain function that is given a `Reconnect` before each wait.
    """

    def __init__(
        self, backoff: Backoff, *, on_reconnect: Callable[[Reconnect], object] | None = None
    ) -> None:
        if inspect.iscoroutinefunction(on_reconnect):
            raise TypeError("on_reconnect must be a plain function, since nothing awaits it")
        self._backoff = backoff
        self._on_reconnect = on_reconnect
        self._attempt = 0

    def progress(self) -> None:
        """Note that the work has moved on, so that the next failure counts as the first, and has
        the shortest wait.
        """
        self._attempt = 0

    def wait(self, error: Exception, *, retry: float | None = None) -> Flow[None]:
        """Wait until the next try is due, or raise `error` if there is to be no other.

        Network faults, timeouts and the statuses 408, 425, 429, 500, 502 to 504, 520 to 524 and 529
        are tried again, up to the backoff's `max_tries`. `retry` is the stream's last `retry:`
        field, in seconds. The wait is never shorter than that or Retry-After asks, up to a day.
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
        delay = min(max(delay, retry_after or 0), LONGEST_WAIT)
        if self._on_reconnect is not None:
            self._on_reconnect(Reconnect(self._attempt, delay, error))
        yield Sleep(delay)

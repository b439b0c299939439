"""How long to wait before trying again."""

from __future__ import annotations

from typing import Literal

import attrs


@attrs.frozen(kw_only=True)
class Backoff:
    """A policy for trying again: how long to wait before each try, and how many tries to make.

    Pass one as `reconnect=` to `Client.events`, or as `retry=` to a client or a request.

    Attributes:
        initial: The first wait, in seconds. An event stream's `retry:` field takes its place.
        maximum: The longest wait. Only the server's `retry:` or Retry-After can make one longer.
        growth: "exponential" doubles the wait each time, and "linear" adds the first wait to it.
        jitter: Up to this fraction is added at random, so that clients do not all return at once.
        max_tries: After this many failed tries in a row, the last error is raised. None means no
            limit.
    """

    initial: float = attrs.field(default=1.0, validator=attrs.validators.ge(0))
    maximum: float = attrs.field(default=30.0, validator=attrs.validators.ge(0))
    growth: Literal["exponential", "linear"] = attrs.field(
        default="exponential", validator=attrs.validators.in_(("exponential", "linear"))
    )
    jitter: float = attrs.field(default=0.5, validator=attrs.validators.ge(0))
    max_tries: int | None = 10

    def delay(self, attempt: int, random: float, *, retry: float | None = None) -> float:
        """Return the seconds to wait before try number `attempt`, which counts from 1.

        `random` is a number from 0 up to 1 that you have drawn. `retry` is the server's `retry:`
        field in seconds, if it has sent one.
        """
        start = self.initial if retry is None else retry
        if attempt > 1:
            start = max(start, min(self.initial, 0.01))  # Or "retry: 0" would never grow.
        factor = attempt if self.growth == "linear" else 2 ** min(attempt - 1, 64)
        # Capping the top of the range keeps clients apart even when all have reached the cap.
        longest = min(start * factor * (1 + self.jitter), max(self.maximum, retry or 0))
        return max(longest * (1 + self.jitter * random) / (1 + self.jitter), retry or 0)


@attrs.frozen
class Reconnect:
    """What an `on_reconnect` callback is told, just before the client waits to try again.

    Attributes:
        attempt: The number of the coming try. It counts from 1, and starts afresh after progress.
        delay: The seconds that the client is about to wait.
        error: Why the last connection ended or failed.
    """

    attempt: int
    delay: float
    error: Exception

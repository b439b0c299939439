"""How long to wait before trying again."""

from __future__ import annotations

from typing import Literal

import attrs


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


@attrs.frozen
class Reconnect:
    """Try number `attempt` since the last progress comes in `delay` seconds, because of `error`."""

    attempt: int
    delay: float
    error: Exception

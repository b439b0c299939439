"""What a flow may ask of its driver."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs

from ._messages import Request, Response


@attrs.frozen
class Open:
    """The effect that sends a request. Its result is the `Response`, whatever the status.

    The body is still unread, so yield `Read` or `Close` next. No redirect is followed. The flow
    gets `ConnectError` if the server was not reached, and another `OSError` if it may have been.

    If there are `addresses`, they are dialled with no look-up and no proxy. So a flow can check
    what `Resolve` gave it, and be sure that nothing else is reached.
    """

    request: Request
    addresses: Sequence[str] = ()


@attrs.frozen
class Read:
    """The effect that waits for more of a body. Its result is some bytes, or b"" at the end.

    The bytes are already decompressed. A body that is cut short raises an `OSError`. The end and
    any error close the response. `timeout` shortens the idle timeout for this one read.

    `relay` is an optimization that a driver may ignore. The driver may pass each piece to that
    function, emit the items that it returns, and read on, without resuming the flow. Whatever the
    function raises is then thrown into the flow.
    """

    response: Response
    timeout: float | None = None
    relay: Callable[[bytes], Sequence[Any]] | None = None


@attrs.frozen
class Close:
    """The effect that lets go of a response whose body is no longer wanted.

    It has no result, and does nothing if the response is already closed. When a flow ends, its
    driver closes all that is still open.
    """

    response: Response


@attrs.frozen
class Resolve:
    """The effect that looks a host name up. Its result is a list of IP addresses, as strings, which
    `Open` can be given. A failed look-up raises `ConnectError` in the flow.
    """

    host: str


@attrs.frozen
class Sleep:
    """The effect that waits for a number of seconds, as before a reconnect. It has no result. The
    time counts towards the `total_timeout` of the flow.
    """

    seconds: float


@attrs.frozen
class Now:
    """The effect that reads the clock, which a flow may not do by itself. Its result is the time in
    seconds since 1970, as `time.time()` gives it.
    """


@attrs.frozen
class Random:
    """The effect that draws a random number, which a flow may not do by itself. Its result is at
    least 0 and below 1, and is not fit for secrets.
    """


@attrs.frozen
class Emit:
    """The effect that hands items to whoever iterates over the flow. It has no result.

    The flow goes on when that reader wants more. Entering a stream runs its flow up to the first
    `Emit`, so yield an empty one to say that the stream is open.
    """

    items: Sequence[Any] = ()


_Result = TypeVar("_Result")
Effect: TypeAlias = Open | Read | Close | Resolve | Sleep | Now | Random | Emit
Flow: TypeAlias = Generator[Effect, Any, _Result]

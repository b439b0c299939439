"""What a flow may ask of its driver."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs

from ._messages import Request, Response


@attrs.frozen
class Open:
    """Send the request. The result is its `Response`, whatever the status, with the body unread.

    Raises ConnectError if the server was not reached, and another OSError if it may have been.
    With `addresses`, those are dialled in turn, with no look-up and no proxy, so that a flow
    can vet what `Resolve` gave and know that nothing else is reached.
    """

    request: Request
    addresses: Sequence[str] = ()


@attrs.frozen
class Read:
    """Wait for more of the body. The result is some bytes, decompressed, or b"" at its end.

    A body that is cut short raises an OSError. The end and any error close the response.
    A `timeout` shortens the idle timeout, for this one read.

    `relay` offers a short cut, which a driver may ignore: it may give the bytes to that function,
    emit what comes back, and read on, with no return to the flow. What the function raises is
    then thrown into the flow.
    """

    response: Response
    timeout: float | None = None
    relay: Callable[[bytes], Sequence[Any]] | None = None


@attrs.frozen
class Close:
    """Let go of the response, if it is still open."""

    response: Response


@attrs.frozen
class Resolve:
    """Look the host up. The result is a list of its IP addresses. Raises ConnectError."""

    host: str


@attrs.frozen
class Sleep:
    """Wait this long."""

    seconds: float


@attrs.frozen
class Now:
    """The result is the time, in seconds since 1970."""


@attrs.frozen
class Random:
    """The result is a random number from 0 up to 1."""


@attrs.frozen
class Emit:
    """Hand these items to the user. The flow goes on when the user wants more.

    Entering a stream runs its flow to the first `Emit`, so an empty one says "it is open".
    """

    items: Sequence[Any] = ()


_Result = TypeVar("_Result")
Effect: TypeAlias = Open | Read | Close | Resolve | Sleep | Now | Random | Emit
Flow: TypeAlias = Generator[Effect, Any, _Result]

"""What a session asks of a runtime. Transports are opaque, and a timeout may be infinite."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ._effects import Emit, Now, Random
from ._messages import Request


class Lookup(NamedTuple):
    """Gives the host's addresses."""

    host: str
    timeout: float


class Connect(NamedTuple):
    """Gives a transport. `addresses`, if there are any, are dialled in place of a look-up."""

    host: str
    port: int
    addresses: tuple[str, ...]
    request: Request
    timeout: float


class StartTLS(NamedTuple):
    """Gives a transport that has taken over the first.

    An OSError that is also a ValueError is a refused certificate, as in the ssl module.
    """

    transport: Any
    tls_name: str
    timeout: float


class Send(NamedTuple):
    transport: Any
    data: bytes
    timeout: float


class Receive(NamedTuple):
    transport: Any
    timeout: float


class Relay(NamedTuple):
    """Give each read to `take`, b"" included, and emit what that returns, until it is None.

    The timeout is for each silence.
    """

    transport: Any
    take: Callable[[bytes], Sequence[Any] | None]
    timeout: float


class Pause(NamedTuple):
    timeout: float


class Probe(NamedTuple):
    """Gives whether anything has arrived, the end included."""

    transport: Any


class Disconnect(NamedTuple):
    """Closes the transport, and takes it out of the session's `transports`."""

    transport: Any


class Clock(NamedTuple):
    """Gives the seconds on a clock that is never set."""


_T = TypeVar("_T")
Wait: TypeAlias = Lookup | Connect | StartTLS | Send | Receive | Relay | Pause
Instant: TypeAlias = Probe | Disconnect | Clock | Now | Random
Steps: TypeAlias = Generator[Wait | Instant | Emit, Any, _T]

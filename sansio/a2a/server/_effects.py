"""What the server asks of a runtime.

Its work is written as generators, which yield an effect and are sent the result, or have the error
thrown in. Only one of them runs at a time, so between two yields nothing else changes any state.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from ...http.flows import Flow

_LARGE = 256 * 1024  # Bytes of JSON. Reading fewer does not hold an event loop up.


class Signal(Protocol):
    def notify_all(self) -> None:
        """End the `Wait` of whoever waits now."""


class Wait(NamedTuple):
    """Wait for the signal, or for that long. It may end early, so wait in a loop."""

    signal: Signal
    timeout: float | None = None


class Query(NamedTuple):
    """Call a method of the store. Unless `patient`, one that hangs ends in a `StoreError`."""

    method: Callable[..., Any]
    args: tuple[Any, ...]
    patient: bool = False


class Compute(NamedTuple):
    """Call a slow function in a thread. It must not use anything that other work can change."""

    function: Callable[..., Any]
    args: tuple[Any, ...]


class Call(NamedTuple):
    """Call a function of the user's, which may be async."""

    function: Callable[..., Any]
    args: tuple[Any, ...]


class Send(NamedTuple):
    """Write to the stream of the reply."""

    data: bytes


class Fetch(NamedTuple):
    """Run a flow of the HTTP client."""

    flow: Flow[Any]
    to_webhook: bool = False


GIVE_WAY = "give way"
"""The effect that lets other work run."""
ATTEND = "attend"
"""The effect after which the rest of a request's work is dropped if its client leaves."""

_T = TypeVar("_T")
Work: TypeAlias = Generator[Wait | Query | Compute | Call | Send | Fetch | str, Any, _T]


class Host(Protocol):
    """The services of a runtime that never wait."""

    wall_time: Callable[[], float]
    """Gives the seconds since 1970."""
    monotonic: Callable[[], float]
    random: Callable[[], float]
    new_signal: Callable[[], Signal]

    def note_call(self, method: str, refusal: Exception | None) -> None:
        """Tell the traces which method the present request called, and why it was refused."""

    def note_failed_push(self, error: Exception) -> None:
        """Tell the metrics that one try at a webhook has failed."""

    def new_id(self) -> str:
        """Return an id that nobody can guess."""

    def spawn(self, work: Work[None]) -> None:
        """Do the work in the background, starting later."""

    def report(self, message: str, error: BaseException | None = None) -> None:
        """Tell the operator."""


def query(method: Callable[..., _T], *args: Any) -> Work[_T]:
    return (yield Query(method, args))  # type: ignore[no-any-return]


def compute(size: int, function: Callable[..., _T], *args: Any) -> Work[_T]:
    """Call a function that reads `size` bytes of JSON, in a thread if that would take long."""
    return (yield Compute(function, args)) if size > _LARGE else function(*args)


def wait_until(
    host: Host, signal: Signal, condition: Callable[[], object], timeout: float
) -> Work[bool]:
    deadline = host.monotonic() + timeout
    while not condition():
        if (left := deadline - host.monotonic()) <= 0:
            return False
        yield Wait(signal, min(left, 86_400))  # A thread cannot wait for any length of time.
    return True

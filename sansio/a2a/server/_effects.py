"""What the server asks of a runtime.

Its work is written as generators, which yield an effect and are sent the result, or have the error
thrown in. Only one of them runs at a time, so between two yields nothing else changes any state.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from ...http.flows import Flow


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


class Attend(NamedTuple):
    """Drop the rest of this request's work if its client leaves."""


_T = TypeVar("_T")
Effect: TypeAlias = Wait | Query | Call | Send | Fetch | Attend
Work: TypeAlias = Generator[Effect, Any, _T]


def query(method: Callable[..., _T], *args: Any) -> Work[_T]:
    result: _T = yield Query(method, args)
    return result


class Host(Protocol):
    """The services of a runtime that never wait."""

    def wall_time(self) -> float:
        """Seconds since 1970."""

    def monotonic(self) -> float: ...

    def random(self) -> float: ...

    def new_id(self) -> str: ...

    def new_signal(self) -> Signal: ...

    def spawn(self, work: Work[None]) -> None:
        """Do the work in the background, starting later."""

    def report(self, message: str, error: BaseException | None = None) -> None:
        """Tell the operator."""

    def note_call(self, method: str) -> None:
        """For traces: name the request that is being answered."""

    def note_refusal(self, error: Exception) -> None:
        """For traces: that request is answered with an error."""

    def note_failed_push(self, error: Exception) -> None:
        """For metrics: one try at a webhook has failed."""


def wait_until(
    host: Host, signal: Signal, condition: Callable[[], object], timeout: float
) -> Work[bool]:
    deadline = host.monotonic() + timeout
    while not condition():
        if (left := deadline - host.monotonic()) <= 0:
            return False
        yield Wait(signal, left)
    return True

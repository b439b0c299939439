"""What every server command shares: its flags, its first line, and how it is stopped."""

from __future__ import annotations

import argparse
import importlib.util
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn

from ._output import UsageError, note

_DRAINING: list[Any] = []  # The event on which `until_terminated` waits.


class _Terminated(BaseException):
    """SIGTERM or SIGHUP, raised in the main thread so that `with` blocks clean up."""


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"a port is a number from 0 to 65535, not {text!r}")
    return int(text)


def add_serving_arguments(
    parser: argparse.ArgumentParser, *, port: int | None = 0, runtime: str | None = "asyncio"
) -> None:
    """Add `--host`, `--port` and `--runtime` with these defaults; `runtime=None` leaves it out."""
    parser.add_argument("--host", default="127.0.0.1", help="address to bind (%(default)s)")
    parser.add_argument(
        "--port", type=_port, default=port, metavar="N", help="port to bind; 0 picks a free one"
    )
    if runtime is not None:
        parser.add_argument(
            "--runtime",
            choices=("asyncio", "trio", "blocking"),
            default=runtime,
            help="runtime to serve on (%(default)s)",
        )


def announce(address: str | tuple[str, int]) -> None:
    """Say where the server listens, given its URL or its host and port."""
    if not isinstance(address, str):
        host, port = address[:2]
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    note(f"listening on {address}")


def _ending_signals() -> list[signal.Signals]:
    """SIGTERM, and the SIGHUP of a closed terminal, unless that is ignored, as under nohup."""
    hangs_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL
    return [signal.SIGTERM, signal.SIGHUP] if hangs_up else [signal.SIGTERM]


@contextmanager
def unwinding_signals(
    leave: Callable[[int], NoReturn] = lambda number: sys.exit(128 + number),
) -> Iterator[None]:
    """Let SIGTERM and SIGHUP leave by the `with` blocks: only they end a child's process group."""
    with ExitStack() as stack:
        for number in _ending_signals():
            previous = signal.signal(number, lambda number, _: leave(number))
            stack.callback(signal.signal, number, previous)
        yield


def run_blocking(main: Callable[[], object]) -> int:
    """Call `main` until it returns, or a signal unwinds it. Return the exit status."""

    def terminate(*_: object) -> NoReturn:
        raise _Terminated

    with suppress(_Terminated), unwinding_signals(terminate):
        main()
    return 0


def sleep_forever() -> NoReturn:
    """Wait for a signal inside `run_blocking`, while other threads serve."""
    while True:
        time.sleep(0.5)  # A signal that lands on another thread does not end a sleep.


def wait_until_terminated() -> None:
    """Like `sleep_forever`, but SIGTERM makes it return, so that blocks end normally and drain."""
    with suppress(_Terminated):
        sleep_forever()


async def until_terminated() -> None:
    """Inside `run_async`, return at SIGTERM in place of being cancelled, until a second signal."""
    import anyio

    _DRAINING.append(terminated := anyio.Event())
    await terminated.wait()


def run_async(main: Callable[[], Awaitable[object]], runtime: str, *, patient: bool = False) -> int:
    """Run `main` on "asyncio" or "trio" until it returns, or a signal cancels it.

    With `patient`, a second signal does not cut the clean-up short, so that must have a bound.
    """
    import anyio.abc

    if runtime == "trio" and importlib.util.find_spec("trio") is None:
        raise UsageError('--runtime trio needs trio: pip install "sansio[trio]"')
    status = 0
    failure: Exception | None = None

    async def watch(
        scope: anyio.CancelScope, ended: anyio.Event, *, task_status: anyio.abc.TaskStatus[None]
    ) -> None:
        nonlocal status
        try:
            with anyio.open_signal_receiver(signal.SIGINT, *_ending_signals()) as signals:
                task_status.started()
                number = await anext(signals)
                if number != signal.SIGINT and _DRAINING:
                    _DRAINING.pop().set()
                    number = await anext(signals)
                status = 130 if number == signal.SIGINT else 0
                scope.cancel()
                with anyio.CancelScope(shield=patient):
                    await ended.wait()
        except NotImplementedError:  # asyncio on Windows, where Ctrl-C cancels by itself
            task_status.started()

    async def supervise() -> None:
        nonlocal failure
        async with anyio.create_task_group() as tasks:
            await tasks.start(watch, tasks.cancel_scope, ended := anyio.Event())
            try:
                await main()
            except Exception as error:  # Kept apart, or it would come out in a group.
                failure = error
            finally:
                ended.set()
            tasks.cancel_scope.cancel()

    anyio.run(supervise, backend=runtime)
    if failure:
        raise failure
    return status

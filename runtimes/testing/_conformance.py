"""The conformance checks. They are async, and call a blocking transport in threads."""

from __future__ import annotations

import contextlib
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeAlias

import anyio
import anyio.to_thread

from .._os.link import CHUNK
from ..aio._runtime import EventLoop
from ..blocking import _transport as blocking
from ..blocking._runtime import Threads
from ..common.transports._adapters import UserStream, stream_of
from ..common.transports._stream import AnyTransport
from ._transport_rules import RULES, expect

_Pair: TypeAlias = tuple[AnyTransport, AnyTransport]
_BlockingPair: TypeAlias = tuple[blocking.AnyTransport, blocking.AnyTransport]

_MESSAGE = 4 * CHUNK  # Spelled in hex, this stays under the megabyte that many media allow.


def check_transport(
    make_pair: Callable[[], _BlockingPair], *, skip: Collection[str] = (), timeout: float = 10
) -> None:
    """Check that a blocking transport of bytes keeps each rule on which the library relies.

    Call it from your tests. It takes a few seconds, and it may be called inside a running event
    loop, which it then holds up.

    Args:
        make_pair: Returns two new transports that are joined to each other. It is called for
            each rule and direction.
        skip: The names of rules that the medium cannot keep, as the error gives them.
        timeout: The seconds allowed for each rule in each direction.

    Raises:
        AssertionError: A rule was broken. The message says which, and a note on the error has the
            rule's name for `skip`.
        TypeError: The transports are async, or carry whole messages. Each kind has its own check.
        ValueError: `skip` has a name that is no rule's.
    """
    _check_in_threads(make_pair, False, skip, timeout)


def check_message_transport(
    make_pair: Callable[[], _BlockingPair], *, skip: Collection[str] = (), timeout: float = 10
) -> None:
    """Check a blocking transport of whole messages, which has `receive_message` and `send_message`.

    The arguments and the errors are those of `check_transport`.
    """
    _check_in_threads(make_pair, True, skip, timeout)


async def check_async_transport(
    make_pair: Callable[[], _Pair | Awaitable[_Pair]],
    *,
    skip: Collection[str] = (),
    timeout: float = 10,
) -> None:
    """Check an async transport of bytes, on asyncio or trio, including how it takes a cancel.

    The arguments and the errors are those of `check_transport`, but `make_pair` may be async.
    """
    await _check(make_pair, False, skip, timeout, threads=False)


async def check_async_message_transport(
    make_pair: Callable[[], _Pair | Awaitable[_Pair]],
    *,
    skip: Collection[str] = (),
    timeout: float = 10,
) -> None:
    """Check an async transport of whole messages, which has `receive_message` and `send_message`.

    The arguments and the errors are those of `check_transport`, but `make_pair` may be async.
    """
    await _check(make_pair, True, skip, timeout, threads=False)


def _check_in_threads(
    make_pair: Callable[[], object], messages: bool, skip: Collection[str], timeout: float
) -> None:
    check = partial(_check, partial(_in_thread, make_pair), messages, skip, timeout, threads=True)
    with ThreadPoolExecutor(1) as pool:  # The caller's thread may have a loop already.
        pool.submit(anyio.run, check).result()


async def _check(
    make_pair: Callable[[], Any],
    messages: bool,
    skip: Collection[str],
    timeout: float,
    *,
    threads: bool,
) -> None:
    if unknown := {skip} if isinstance(skip, str) else set(skip) - set(RULES):
        raise ValueError(f"skip is a list of these names, unlike {unknown}: {', '.join(RULES)}")
    foreign = {"max-bytes" if messages else "boundaries"}
    for name, (words, check) in RULES.items():
        if name in skip or name in foreign or (threads and name.startswith("cancel-")):
            continue
        for order, direction in (1, "first to second"), (-1, "second to first"):
            made = make_pair()
            pair = (await made if inspect.isawaitable(made) else made)[::order]
            sender, receiver = (_End(each, messages, threads) for each in pair)
            sender.sent, receiver.sent = receiver.due, sender.due
            try:
                with anyio.move_on_after(timeout) as limit:
                    await check(sender, receiver)
                expect(not limit.cancelled_caught, f"still waiting after {timeout} s")
            except Exception as error:
                while isinstance(error, ExceptionGroup):
                    error = error.exceptions[0]
                detail = error if isinstance(error, AssertionError) else repr(error)
                failure = AssertionError(f"{words} ({direction}): {detail}")
                failure.add_note(f"That is the rule {name!r}.")
                raise failure from error
            finally:
                with anyio.move_on_after(timeout, shield=True):
                    async with anyio.create_task_group() as group:  # Each may wait for the other.
                        group.start_soon(_close_quietly, sender)
                        group.start_soon(_close_quietly, receiver)


async def _close_quietly(end: _End) -> None:
    with contextlib.suppress(Exception):
        await end.aclose()


async def _in_thread(function: Callable[..., Any], *args: object) -> Any:
    return await anyio.to_thread.run_sync(function, *args, abandon_on_cancel=True)


class _End:
    """A transport as the library sees it, with every result checked.

    The rules send and receive bytes. A transport of messages gets them as hex in JSON texts.
    """

    def __init__(self, transport: object, messages: bool, threads: bool) -> None:
        self._stream = stream = stream_of(Threads() if threads else EventLoop(), transport)
        self._transport = transport  # Keeps it alive, since a blocking one closes when dropped.
        if stream._messages != messages:
            kind, word = ("bytes", "") if messages else ("whole messages", "message_")
            check = f"check_{'' if threads else 'async_'}{word}transport"
            raise TypeError(f"{type(transport).__name__} carries {kind}; use {check}")
        # The adapter would hide a second close.
        self._close = stream._close if isinstance(stream, UserStream) else stream.aclose
        self._surplus = b""
        self.due: deque[bytes] = deque()
        self.sent: deque[bytes] = deque()

    async def _run(self, method: Callable[..., Any], *args: object) -> Any:
        if isinstance(rt := self._stream._rt, Threads):
            return await _in_thread(lambda: rt.run(method(*args)))
        return await method(*args)

    async def send(self, data: bytes) -> None:
        if not self._stream._messages:
            await self._run(self._stream.send, data)
            return
        for start in range(0, len(data), _MESSAGE):
            self.sent.append(data[start : start + _MESSAGE])
            await self._run(self._stream.send, _spell(self.sent[-1]))

    async def receive(self, max_bytes: int = CHUNK) -> bytes:
        data: bytes = self._surplus or await self._run(self._stream.receive, max_bytes)
        expect(isinstance(data, bytes), f"it gave {type(data).__name__}, not bytes")
        if not self._stream._messages:
            expect(len(data) <= max_bytes, f"receive({max_bytes}) gave {len(data)} bytes")
            return data
        if data and not self._surplus:
            due = self.due.popleft() if self.due else b""
            expect(data == _spell(due), f"a message of {len(data)} bytes is not what was sent")
            data = due
        self._surplus = data[max_bytes:]
        return data[:max_bytes]

    async def aclose(self) -> None:
        await self._run(self._close)


def _spell(data: bytes) -> bytes:
    return f'[\n"é{data.hex()}"]'.encode()

"""The conformance check. It is written once, async; a blocking transport is called in threads."""

from __future__ import annotations

import contextlib
import inspect
import random
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

import anyio
import anyio.to_thread
from anyio.lowlevel import checkpoint

from .._link import CHUNK
from ..aio._transport import Transport, adapt
from ..blocking import _transport as blocking

_Pair: TypeAlias = tuple[Transport, Transport]
_Check: TypeAlias = Callable[[Transport, Transport], Awaitable[None]]

_MAX_BUFFERED = 64 * 1024 * 1024
_PAUSE = 0.05  # Long enough for a call to get stuck. If it is not, a check is only weaker.
_DATA = random.Random(0).randbytes(2 * 1024 * 1024 + 1)


def check_transport(
    make_pair: Callable[[], tuple[blocking.Transport, blocking.Transport]], *, timeout: float = 10
) -> None:
    """Raise an `AssertionError` that names the first rule a blocking transport breaks.

    `make_pair` returns two new transports that are joined to each other. It is called for each
    rule and direction, and each of those must be done in `timeout` seconds.
    """

    async def make_threaded_pair() -> _Pair:
        left, right = await _in_thread(make_pair)
        return _Threaded(left), _Threaded(right)

    anyio.run(_run_all, make_threaded_pair, _RULES, timeout)


async def check_async_transport(
    make_pair: Callable[[], _Pair | Awaitable[_Pair]], *, timeout: float = 10
) -> None:
    """Do as `check_transport` does, on asyncio or trio, and check cancellation too."""
    await _run_all(make_pair, _RULES | _ASYNC_RULES, timeout)


async def _run_all(
    make_pair: Callable[[], _Pair | Awaitable[_Pair]], rules: dict[str, _Check], timeout: float
) -> None:
    for rule, check in rules.items():
        for order, direction in (1, "first to second"), (-1, "second to first"):
            made = make_pair()
            sender, receiver = (await made if inspect.isawaitable(made) else made)[::order]
            try:
                with anyio.move_on_after(timeout) as limit:
                    await check(_Strict(sender), _Strict(receiver))
                _expect(not limit.cancelled_caught, f"still waiting after {timeout} s")
            except Exception as error:
                while isinstance(error, ExceptionGroup):
                    error = error.exceptions[0]
                detail = error if isinstance(error, AssertionError) else repr(error)
                raise AssertionError(f"{rule} ({direction}): {detail}") from error
            finally:
                for transport in sender, receiver:
                    with anyio.move_on_after(timeout, shield=True), contextlib.suppress(Exception):
                        await transport.aclose()


async def _in_thread(function: Callable[..., Any], *args: object) -> Any:
    return await anyio.to_thread.run_sync(function, *args, abandon_on_cancel=True)


class _Threaded:
    def __init__(self, transport: blocking.Transport) -> None:
        blocking.adapt(transport)  # Names a missing method.
        self.receive = partial(_in_thread, transport.receive)
        self.send = partial(_in_thread, transport.send)
        self.aclose = partial(_in_thread, transport.close)


class _Strict:
    """Takes anyio's errors as the library does, and checks every result."""

    def __init__(self, transport: Transport) -> None:
        self._stream = adapt(transport)
        self.send = self._stream.send
        self.aclose = transport.aclose

    async def receive(self, max_bytes: int = CHUNK) -> bytes:
        data = await self._stream.receive(max_bytes)
        _expect(isinstance(data, bytes), f"receive() gave {type(data).__name__}, not bytes")
        _expect(len(data) <= max_bytes, f"receive({max_bytes}) gave {len(data)} bytes")
        return data


def _expect(holds: bool, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


def _compare(data: bytes, expected: bytes, offset: int) -> None:
    if data != expected:
        offset += next(i for i in range(len(data) + 1) if data[i : i + 1] != expected[i : i + 1])
        raise AssertionError(f"from byte {offset} on, what arrived is not what was sent")


async def _receive_all(
    receiver: Transport, expected: bytes, max_bytes: int = CHUNK, *, start: int = 0, stop: int = 0
) -> None:
    offset = start
    while offset < (stop or len(expected)):
        data = await receiver.receive(min(max_bytes, stop - offset) if stop else max_bytes)
        _expect(bool(data), f"the stream ended after {offset} of {len(expected)} bytes")
        _compare(data, expected[offset : offset + len(data)], offset)
        offset += len(data)


async def _receive_end(receiver: Transport) -> None:
    _expect(await receiver.receive(CHUNK) == b"", "more arrived than was sent")


async def _receive_prefix(receiver: Transport) -> None:
    """Read what is left of a `_Flood`, which may end anywhere and in an error."""
    offset, twice = 0, _DATA * 2
    with contextlib.suppress(OSError):
        while data := await receiver.receive(CHUNK):
            start = offset % len(_DATA)
            _compare(data, twice[start : start + len(data)], offset)
            offset += len(data)


class _Flood:
    """Sends to a peer that does not read."""

    def __init__(self, sender: Transport) -> None:
        self._sender = sender
        self._sent = 0

    async def run(self) -> None:
        with contextlib.suppress(OSError):
            while self._sent <= _MAX_BUFFERED:
                await self._sender.send(_DATA)
                self._sent += len(_DATA)
            raise AssertionError(f"{self._sent} bytes were taken, and none was read")

    async def stuck(self) -> None:
        before = -1
        while before != self._sent:
            before = self._sent
            await anyio.sleep(_PAUSE)


async def _prompt(sender: Transport, receiver: Transport) -> None:
    for max_bytes in CHUNK, 1, 7:
        async with anyio.create_task_group() as group:
            group.start_soon(sender.send, _DATA[:20])
            await _receive_all(receiver, _DATA[:20], max_bytes)


async def _whole(sender: Transport, receiver: Transport) -> None:
    parts = [_DATA[:1], b"", _DATA[1:5000], _DATA, _DATA[: CHUNK + 1], _DATA[-9:]]
    async with anyio.create_task_group() as group:
        group.start_soon(_receive_all, receiver, b"".join(parts))
        for part in parts:
            await sender.send(part)


async def _end(sender: Transport, receiver: Transport) -> None:
    async with anyio.create_task_group() as group:
        group.start_soon(_receive_end, receiver)
        await anyio.sleep(_PAUSE / 5)
        await sender.aclose()
    await _receive_end(receiver)


async def _last_bytes(sender: Transport, receiver: Transport) -> None:
    async def send_and_close() -> None:
        await sender.send(_DATA[:-100])
        await sender.send(_DATA[-100:])
        await sender.aclose()
        closed.set()

    closed = anyio.Event()
    async with anyio.create_task_group() as group:
        group.start_soon(send_and_close)
        await _receive_all(receiver, _DATA, stop=len(_DATA) - 100)
        with anyio.move_on_after(1):  # Without a buffer, the last send waits for its reader.
            await closed.wait()
        await _receive_all(receiver, _DATA, start=len(_DATA) - 100)
        await _receive_end(receiver)


async def _close(sender: Transport, receiver: Transport) -> None:
    async def wait_for_nothing() -> None:
        with contextlib.suppress(OSError):
            await _receive_end(sender)

    async with anyio.create_task_group() as group:
        group.start_soon(wait_for_nothing)
        await anyio.sleep(_PAUSE / 5)
        await sender.aclose()
    await sender.aclose()
    with contextlib.suppress(OSError):
        await sender.send(b"x")
        raise AssertionError("a send after the close raised no OSError")


async def _blocked_send(sender: Transport, receiver: Transport) -> None:
    flood = _Flood(sender)
    async with anyio.create_task_group() as outer:
        async with anyio.create_task_group() as group:
            group.start_soon(flood.run)
            await flood.stuck()
            group.start_soon(receiver.send, b"x")
            await _receive_all(sender, b"x")
            outer.start_soon(sender.aclose)
        await _receive_prefix(receiver)


async def _cancelled_receive(sender: Transport, receiver: Transport) -> None:
    arrived = bytearray()

    async def receive_once() -> None:
        arrived.extend(await receiver.receive(CHUNK))

    async with anyio.create_task_group() as outer:
        for step in range(40):
            part = _DATA[step * 10 : step * 10 + 10]
            async with anyio.create_task_group() as group:
                group.start_soon(receive_once)
                sent = anyio.Event()
                outer.start_soon(_send_then, sender, part, sent.set)
                # The cancel lands on each step of the delivery in turn.
                await (anyio.sleep(0.002) if step % 10 == 9 else checkpoint())
                for _ in range(step // 4):
                    await checkpoint()
                group.cancel_scope.cancel()
            while not sent.is_set():
                with anyio.move_on_after(0.002):
                    await receive_once()
        outer.start_soon(_send_then, sender, _DATA[400:1000], lambda: None)
        _compare(bytes(arrived), _DATA[: len(arrived)], 0)
        await _receive_all(receiver, _DATA[:1000], start=len(arrived))


async def _send_then(sender: Transport, data: bytes, then: Callable[[], None]) -> None:
    await sender.send(data)
    then()


async def _cancelled_send(sender: Transport, receiver: Transport) -> None:
    flood = _Flood(sender)
    async with anyio.create_task_group() as group:
        group.start_soon(flood.run)
        await flood.stuck()
        group.cancel_scope.cancel()
    async with anyio.create_task_group() as group:
        group.start_soon(_receive_prefix, receiver)
        await anyio.sleep(_PAUSE / 5)
        await sender.aclose()


_RULES: dict[str, _Check] = {
    "the peer's close must end the stream": _end,
    "receive must give what has arrived, at once": _prompt,
    "send must deliver every byte, in order": _whole,
    "what was sent before a close must arrive": _last_bytes,
    "close must wake a receive, be repeatable, and stop sends": _close,
    "a send must wait for a slow peer, let receive go on, and end at close": _blocked_send,
}
_ASYNC_RULES: dict[str, _Check] = {
    "a cancelled receive must lose nothing": _cancelled_receive,
    "a cancelled send must leave only the start of its data": _cancelled_send,
}

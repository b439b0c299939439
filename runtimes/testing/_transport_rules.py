"""What a transport must do. Each rule tries one thing, and works if any other is skipped."""

from __future__ import annotations

import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable

import anyio
from anyio.lowlevel import checkpoint

from .._os.link import CHUNK
from ..common.transports._stream import Transport

_MAX_BUFFERED = 64 * 1024 * 1024
_PAUSE = 0.05  # Long enough for a call to get stuck. If it is not, a check is only weaker.
_DATA = random.Random(0).randbytes(2 * 1024 * 1024 + 1)


def expect(holds: bool, complaint: str) -> None:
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
        expect(bool(data), f"the stream ended after {offset} of {len(expected)} bytes")
        _compare(data, expected[offset : offset + len(data)], offset)
        offset += len(data)


async def _receive_end(receiver: Transport) -> None:
    expect(await receiver.receive(CHUNK) == b"", "more arrived than was sent")


class _Flood:
    """Sends to a peer that does not read."""

    sent = 0

    async def run(self, sender: Transport) -> None:
        with contextlib.suppress(OSError):
            while self.sent <= _MAX_BUFFERED:
                await sender.send(_DATA)
                self.sent += len(_DATA)

    async def stuck(self) -> None:
        before = -1
        while before != self.sent:
            before = self.sent
            await anyio.sleep(_PAUSE)


@contextlib.asynccontextmanager
async def _flooded(sender: Transport, *, cancel: bool = True) -> AsyncIterator[_Flood]:
    """Run the block while a send is stuck. Then cancel that send, or else wait for it to end."""
    flood = _Flood()
    async with anyio.create_task_group() as group:
        group.start_soon(flood.run, sender)
        await flood.stuck()
        yield flood
        if cancel:
            group.cancel_scope.cancel()


async def _prompt(sender: Transport, receiver: Transport, max_bytes: int = CHUNK) -> None:
    async with anyio.create_task_group() as group:
        group.start_soon(sender.send, _DATA[:20])
        await _receive_all(receiver, _DATA[:20], max_bytes)


async def _max_bytes(sender: Transport, receiver: Transport) -> None:
    for max_bytes in 1, 7:
        await _prompt(sender, receiver, max_bytes)


async def _deliver(sender: Transport, receiver: Transport, parts: list[bytes]) -> None:
    async with anyio.create_task_group() as group:
        group.start_soon(_receive_late, receiver, b"".join(parts))
        for part in parts:
            await sender.send(part)


async def _receive_late(receiver: Transport, expected: bytes) -> None:
    await anyio.sleep(_PAUSE / 5)  # What has piled up by now must not be run together.
    await _receive_all(receiver, expected)


async def _boundaries(sender: Transport, receiver: Transport) -> None:
    await _deliver(sender, receiver, [_DATA[:size] for size in (1, 2, 3, CHUNK, 4)])


async def _whole(sender: Transport, receiver: Transport) -> None:
    parts = [_DATA[:1], b"", _DATA[1:5000], _DATA, _DATA[: CHUNK + 1], _DATA[-9:]]
    await _deliver(sender, receiver, parts)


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


async def _close_wakes_receive(sender: Transport, receiver: Transport) -> None:
    async def wait_for_nothing() -> None:
        with contextlib.suppress(OSError):
            await _receive_end(sender)

    async with anyio.create_task_group() as group:
        group.start_soon(wait_for_nothing)
        await anyio.sleep(_PAUSE / 5)
        await sender.aclose()


async def _close_twice(sender: Transport, receiver: Transport) -> None:
    await sender.aclose()
    await sender.aclose()


async def _send_after_close(sender: Transport, receiver: Transport) -> None:
    await sender.aclose()
    with contextlib.suppress(OSError):
        await sender.send(b"x")
        raise AssertionError("it raised no OSError")


async def _back_pressure(sender: Transport, receiver: Transport) -> None:
    async with _flooded(sender) as flood:
        await anyio.sleep(_PAUSE)
        await flood.stuck()
    expect(flood.sent <= _MAX_BUFFERED, f"{flood.sent} bytes were taken, and none was read")


async def _duplex(sender: Transport, receiver: Transport) -> None:
    async with _flooded(sender):
        await _prompt(receiver, sender)


async def _close_wakes_send(sender: Transport, receiver: Transport) -> None:
    async with anyio.create_task_group() as group:
        async with _flooded(sender, cancel=False):
            group.start_soon(sender.aclose)
        await _receive_prefix(receiver)


async def _receive_prefix(receiver: Transport) -> None:
    """Read what is left of a `_Flood`, which may end anywhere, in an error or in silence."""
    offset, twice = 0, _DATA * 2
    with contextlib.suppress(OSError), anyio.move_on_after(1) as silence:
        while data := await receiver.receive(CHUNK):
            start = offset % len(_DATA)
            _compare(data, twice[start : start + len(data)], offset)
            offset, silence.deadline = offset + len(data), anyio.current_time() + 1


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
    async with _flooded(sender):
        pass
    async with anyio.create_task_group() as group:
        group.start_soon(_receive_prefix, receiver)
        await anyio.sleep(_PAUSE / 5)
        await sender.aclose()


RULES: dict[str, tuple[str, Callable[[Transport, Transport], Awaitable[None]]]] = {
    "boundaries": ("each message must arrive whole, and by itself", _boundaries),
    "prompt": ("receive must give what has arrived, at once", _prompt),
    "max-bytes": ("receive must give no more than max_bytes", _max_bytes),
    "order": ("send must deliver every byte, in order", _whole),
    "end": ("the peer's close must end the stream", _end),
    "flush": ("what was sent before a close must arrive", _last_bytes),
    "close-wakes-receive": ("close must wake a receive", _close_wakes_receive),
    "close-twice": ("close must be repeatable", _close_twice),
    "send-after-close": ("a send after the close must fail", _send_after_close),
    "back-pressure": ("a send must wait for a slow peer", _back_pressure),
    "duplex": ("receive must work while a send waits", _duplex),
    "close-wakes-send": ("close must wake a send", _close_wakes_send),
    "cancel-receive": ("a cancelled receive must lose nothing", _cancelled_receive),
    "cancel-send": ("a cancelled send must leave only the start of its data", _cancelled_send),
}

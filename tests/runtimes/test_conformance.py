"""Every shipped transport passes the public check, and one with any single fault fails it."""

import asyncio
import os
import sys
from pathlib import Path

import anyio
import pytest

from sansio.runtimes import testing
from sansio.runtimes.blocking._face import unwrap
from tests.harness import only
from tests.runtimes.pairs import KINDS, make_pair


async def check(rt, make, timeout=60, kind="", **options):
    checker = getattr(testing, f"check_{'' if rt.blocking else 'async_'}{kind}transport")
    await rt(checker(rt.handler(make), timeout=timeout, **options))


@pytest.mark.parametrize("kind", KINDS)
async def test_sockets_and_memory(rt, kind):
    await check(rt, lambda: make_pair(rt, kind))


async def test_a_child_and_its_stdio(rt):
    relay = [sys.executable, Path(__file__).with_name("stdio_relay.py"), rt.name]

    async def make():
        child = await rt(rt.api.spawn([*relay, str(listener.address[1])], close_timeout=60))
        return child, await rt(listener.accept())

    async with rt.enter(rt.api.listen_tcp()) as listener:
        await check(rt, make)


async def test_a_faulty_transport_that_is_not_cut(rt):
    faulty = testing.FaultyTransport if rt.blocking else testing.AsyncFaultyTransport

    async def make():
        left, right = rt.api.memory_pair()
        return faulty(left, seed=1, max_fragment=65536), right

    await check(rt, make)


class Sound:
    """A user's transport, for the faults below to spoil."""

    def __init__(self, rt, inner):
        self.rt, self.inner = rt, inner
        self.held = b""
        for name in "receive", "send", "aclose":
            setattr(self, name, rt.handler(getattr(self, name)))
        self.close = self.aclose

    async def receive(self, max_bytes):
        return await self.rt(self.inner.receive(max_bytes))

    async def send(self, data):
        await self.rt(self.inner.send(data))

    async def aclose(self):
        await self.rt.close(self.inner)


class ShortWrite(Sound):
    async def send(self, data):
        await super().send(data[:100_000])


class IgnoresMaxBytes(Sound):
    async def receive(self, max_bytes):
        return await super().receive(65536)


class DropsTheTailAtClose(Sound):
    async def aclose(self):
        unwrap(self.inner)._outgoing.data.clear()
        await super().aclose()


class WaitsForAFullBuffer(Sound):
    async def receive(self, max_bytes):
        data = b""
        while len(data) < max_bytes and (more := await super().receive(max_bytes - len(data))):
            data += more
        return data


class MissesTheEnd(Sound):
    async def receive(self, max_bytes):
        while not (data := await super().receive(max_bytes)):
            await self.rt.sleep(0.01)
        return data


class FailsAtTheEnd(Sound):
    async def receive(self, max_bytes):
        return await super().receive(max_bytes) or os.read(-1, 1)  # As a pty does.


class ClosesOnlyOnce(Sound):
    async def aclose(self):
        del self.held
        await super().aclose()


class BuffersWithoutBound(Sound):
    def __init__(self, rt, inner):
        super().__init__(rt, inner)
        unwrap(inner)._outgoing.capacity = 2**40


class LosesBytesOnCancel(Sound):
    async def receive(self, max_bytes):
        data = await super().receive(max_bytes)
        await anyio.sleep(0)
        return data


class RepeatsBytesOnCancel(Sound):
    async def send(self, data):
        try:
            await super().send(data)
        except anyio.get_cancelled_exc_class():
            unwrap(self.inner)._outgoing.data += data[:100]
            raise


async def check_class(rt, kind, timeout=60, **options):
    async def make():
        left, right = rt.api.memory_pair()
        return kind(rt, left), right

    await check(rt, make, timeout, **options)


async def test_a_users_transport(rt):
    await check_class(rt, Sound)


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        (ShortWrite, "every byte.*from byte 105000 on"),
        (IgnoresMaxBytes, r"receive\(1\) gave 20 bytes\n.*'max-bytes'"),
        (DropsTheTailAtClose, "before a close must arrive"),
        (MissesTheEnd, "must end the stream.*still waiting"),
        (WaitsForAFullBuffer, "at once.*still waiting"),
        (FailsAtTheEnd, "must end the stream.*OSError"),
        (ClosesOnlyOnce, "be repeatable.*AttributeError"),
        (BuffersWithoutBound, "slow peer.*none was read"),
    ],
)
async def test_a_fault_is_named(rt, kind, complaint, monkeypatch):
    if kind is BuffersWithoutBound:  # On a loaded machine, a slow send would pass for a stuck one.
        monkeypatch.setattr("sansio.runtimes.testing._transport_rules._PAUSE", 0.5)
    with pytest.raises(AssertionError, match=complaint):
        await check_class(rt, kind, 1 if "still waiting" in complaint else 60)


@only("asyncio", "trio")
@pytest.mark.parametrize(
    ("kind", "complaint"),
    [(LosesBytesOnCancel, "cancelled receive"), (RepeatsBytesOnCancel, "cancelled send")],
)
async def test_corruption_on_cancel_is_named(rt, kind, complaint):
    with pytest.raises(AssertionError, match=f"{complaint}.*not what was sent"):
        await check_class(rt, kind)


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        (FailsAtTheEnd, "end"),
        (ClosesOnlyOnce, "close-twice"),
        (BuffersWithoutBound, "back-pressure"),
    ],
)
async def test_one_fault_breaks_one_rule_which_can_be_skipped(rt, kind, rule):
    with pytest.raises(AssertionError, match=f"rule '{rule}'"):
        await check_class(rt, kind)
    await check_class(rt, kind, skip=[rule])


async def test_a_wrong_name_or_check_is_refused(rt):
    with pytest.raises(ValueError, match=r"unlike \{'ned'\}: boundaries"):
        await check_class(rt, Sound, skip=["ned"])
    with pytest.raises(TypeError, match="carries bytes"):
        await check(rt, lambda: make_pair(rt, "memory"), kind="message_")


def test_the_blocking_check_runs_inside_a_loop():
    from sansio.runtimes import blocking

    async def main():
        testing.check_transport(blocking.memory_pair, timeout=60)
        with pytest.raises(TypeError, match="no receive"):
            testing.check_transport(lambda: (1, 2))

    asyncio.run(main())


class Messages:
    """A user's transport of whole messages, each behind its length."""

    def __init__(self, rt, inner):
        self.rt, self.inner, self.held = rt, inner, b""
        for name in "receive_message", "send_message", "aclose":
            setattr(self, name, rt.handler(getattr(self, name)))
        self.close = self.aclose

    async def receive_message(self):
        while len(self.held) < (end := 4 + int.from_bytes(self.held[:4])):
            if not (data := await self.rt(self.inner.receive())):
                return None
            self.held += data
        message, self.held = self.held[4:end], self.held[end:]
        return message.decode()

    async def send_message(self, data):
        await self.rt(self.inner.send(len(data).to_bytes(4) + data))

    async def aclose(self):
        await self.rt.close(self.inner)


class SplitsAtLineEnds(Messages):
    async def send_message(self, data):
        for line in data.splitlines(keepends=True):
            await super().send_message(line)


async def test_a_users_transport_of_messages(rt):
    async def make(kind=Messages):
        return tuple(kind(rt, end) for end in rt.api.memory_pair())

    await check(rt, make, kind="message_")
    with pytest.raises(AssertionError, match="rule 'boundaries'"):
        await check(rt, lambda: make(SplitsAtLineEnds), kind="message_")

"""Transports that fragment, stall and are cut, and a listener that accepts them."""

from collections import deque
from math import inf

from sansio import ConnectionClosed
from sansio.http.server import Limits
from sansio.runtimes.common import http
from sansio.runtimes.common.transports._stream import CLOSED, OrderedStream


def link(world, *, cut_within, window=inf, silent=False):
    """Return two ends. If it is cut, that is at some byte below `cut_within`.

    A `silent` cut tells neither end. A sender waits while `window` bytes are unread.
    """
    first, second = End(world, window), End(world, window)
    first.other, second.other = second, first
    if world.cuts and world.chance(0.7):
        doomed = world.rng.choice([first, second, second])
        doomed.budget, doomed.silent = world.rng.randrange(cut_within), silent
    return first, second


class End(OrderedStream):
    def __init__(self, world, window):
        super().__init__(world, "a simulated link")
        self._window = window
        self.other = None
        self.budget, self.silent = inf, False  # The bytes that this end sends before the cut.
        self.cut = self.closed = self.ended = self.reset = False
        self._changed = world.signal()
        self._arrived = deque()
        self._unread = 0
        self._last_arrival = 0.0

    async def receive(self, max_bytes=65536, *, timeout=None):
        await self._checkpoint()
        if not await self._changed.until(self._readable, inf if timeout is None else timeout):
            raise self._timed_out("receiving from")
        if self.closed:
            raise ConnectionClosed(CLOSED)
        if self.reset and not self._arrived:
            raise ConnectionResetError("reset")
        data = self._arrived.popleft() if self._arrived else b""
        while self._arrived and self._rt.chance(0.5):
            data += self._arrived.popleft()
        if len(data) > max_bytes:
            self._arrived.appendleft(data[max_bytes:])
        self._unread -= min(len(data), max_bytes)
        self.other._changed.notify_all()
        return data[:max_bytes]

    def _readable(self):
        return bool(self._arrived) or self.ended or self.closed

    def _output_open(self):
        return not (self.cut or self.other.closed)

    def _write(self, data):
        world = self._rt
        if (self.cut or self.other.closed) and self.ended:
            raise BrokenPipeError("the other end has gone")
        if self.cut or self.other.closed:
            return len(data)
        if self.other._unread >= self._window:
            world.tally["full links"] += 1
            raise BlockingIOError
        data = sent = bytes(data[: min(len(data), max(self._window, 64))])
        if fatal := len(data) > self.budget:
            # A cut just before a message is a case of its own, which chance seldom finds.
            sent = data[: world.rng.choice([0, self.budget, self.budget])]
        self.budget -= len(sent)
        self.other._unread += len(sent)
        while len(sent) > 1 and world.chance(world.fragmenting):
            size = world.rng.choice([1, len(sent) - 1, world.rng.randrange(1, len(sent))])
            world.tally["fragments"] += 1
            self.other._deliver(sent[:size])
            sent = sent[size:]
        if sent:
            self.other._deliver(sent)
        if fatal:
            self._cut()
        return len(data)

    def _cut(self):
        self._rt.tally["cuts"] += 1
        for end in self, self.other:
            end.cut = True
            end._changed.notify_all()
            if not self.silent:
                end._deliver(b"", reset=self._rt.chance(0.5))

    def _writable(self, timeout):
        return self._changed.wait(timeout)

    def _end_output(self):
        if not self.cut:
            self.other._deliver(b"")
        self._changed.notify_all()

    async def aclose(self):
        self._abort()

    def _abort(self):
        self.closed = True
        self._stop_sending(CLOSED)
        self._changed.notify_all()
        self.other._changed.notify_all()

    def _deliver(self, data, *, reset=False):
        def arrive():
            self._arrived += [data] if data else []
            self.ended, self.reset = self.ended or not data, reset
            self._changed.notify_all()

        world = self._rt
        delay = world.rng.choice([0, 0, 0.001, 0.02])
        if world.chance(world.stalling):
            world.tally["stalls"] += 1
            delay = world.rng.uniform(0.05, 1) * world.longest_stall
        self._last_arrival = max(self._last_arrival, world.time + delay)
        world.at(self._last_arrival, arrive)


class Network:
    """The listener of a server, and the way for its clients to dial it."""

    address = ("server.test", 80)

    def __init__(self, world, *, cut_within):
        self._world, self._cut_within = world, cut_within
        self._waiting, self._changed, self._closed = deque(), world.signal(), False
        self._ends = []

    async def dial(self, host, port, *, timeout):
        world = self._world
        await world.dawdle()
        if self._closed or (world.cuts and world.chance(0.05)):
            raise ConnectionRefusedError("refused")
        ours, theirs = link(world, cut_within=self._cut_within, silent=world.chance(0.15))
        self._ends += ours, theirs
        self._waiting.append(theirs)
        self._changed.notify_all()
        return ours

    async def accept(self):
        await self._changed.until(lambda: self._waiting or self._closed)
        if not self._waiting:
            raise ConnectionClosed("the listener is closed")
        return self._waiting.popleft()

    async def aclose(self):
        self._closed = True
        self._changed.notify_all()

    def server(self, app):
        world = self._world
        idle = world.rng.choice([0.5, 75]) if world.cuts else inf
        limits = Limits(idle_timeout=idle, request_timeout=inf, close_timeout=600)
        return http.Server(world, app, self, limits=limits)

    def client(self):
        # A silence that is longer than any stall means a dead link.
        return http.Client(self._world, dial=self.dial, idle_timeout=60)

    def check_closed(self):
        assert all(end.closed for end in self._ends), "a connection leaks"

"""Waiting for a socket on the proactor, which is asyncio's default loop on Windows.

That loop tells when an operation has ended, and not when a socket is ready. So the wait for input
is a receive of no bytes, which loses nothing if it is cancelled. The rarer waits, to send, connect
or accept, have Winsock set an event, for which the proactor can wait too.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import socket
import sys
from collections.abc import Callable
from typing import Any

assert sys.platform == "win32"

from .._os.link import Poller  # noqa: E402
from .._os.windows import DWORD, HANDLE, checked, close_handle, function  # noqa: E402
from ..common._runtime import File  # noqa: E402

_FD_WRITE, _FD_ACCEPT, _FD_CONNECT, _FD_CLOSE = 0x2, 0x8, 0x10, 0x20

_create_event = function("ws2_32", "WSACreateEvent", result=HANDLE)
_select_events = function("ws2_32", "WSAEventSelect", HANDLE, HANDLE, DWORD)


class ProactorWatch:
    def __init__(self, loop: Any, file: File) -> None:
        self._loop, self._proactor = loop, loop._proactor
        self._file, self._fd = file, file.fileno()
        self._operations: set[asyncio.Future[Any]] = set()
        self._selected = self._closed = False

    async def read(self, attempt: Callable[[], object], timeout: float | None = None) -> bool:
        deadline = math.inf if timeout is None else self._loop.time() + timeout
        connected = isinstance(self._file, socket.socket)
        while not self._closed:
            left = None if timeout is None else max(0, deadline - self._loop.time())
            ready = await (self._input(left) if connected else self._event(_FD_ACCEPT, left))
            if self._closed or (ready and attempt()):
                break
            if not ready or self._loop.time() >= deadline:
                return False
        return True

    async def writable(self, timeout: float | None = None) -> bool:
        return await self._event(_FD_WRITE | _FD_CONNECT | _FD_CLOSE, timeout)

    async def _input(self, timeout: float | None) -> bool:
        try:
            operation = self._proactor.recv(self._file, 0)
        except OSError:  # The attempt meets the error too.
            await asyncio.sleep(0)
            return True
        return await self._wait(operation, timeout)

    async def _event(self, kinds: int, timeout: float | None) -> bool:
        event = checked(_create_event())
        try:
            checked(_select_events(self._fd, event, kinds) == 0)
            self._selected = True
            # Winsock reports a close, and room to write, only once.
            if Poller(self._fd, writing=kinds != _FD_ACCEPT).wait(0):
                await asyncio.sleep(0)
                return True
            return await self._wait(self._proactor.wait_for_handle(event), timeout)
        finally:
            self._deselect()
            close_handle(event)

    def _deselect(self) -> None:
        if self._selected:
            self._selected = False
            _select_events(self._fd, None, 0)

    async def _wait(self, operation: asyncio.Future[Any], timeout: float | None) -> bool:
        self._operations.add(operation)
        try:
            return bool((await asyncio.wait([operation], timeout=timeout))[0])
        finally:
            self._operations.remove(operation)
            if not operation.cancel() and not operation.cancelled():
                operation.exception()  # Seen, or asyncio would log it.

    def close(self) -> None:
        self._closed = True
        self._deselect()
        for operation in self._operations:
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                operation.cancel()

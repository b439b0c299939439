"""Serves an agent's requests for this machine's files and terminals."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import signal
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from sansio import acp
from sansio.acp._errors import not_found
from sansio.acp._settings import needs_empty_reads
from sansio.jsonrpc import ErrorCode, RPCError
from sansio.jsonrpc._jobs import cancelled_error

from ..._os.workspace import LocalFiles, LocalTerminals, reporting
from .._runtime import Runtime
from .._waits import check_callback, outlast, until
from ..jsonrpc._driver import Driver
from ..transports._process import ChildProcess, spawn
from ._handlers import LOGGER

if TYPE_CHECKING:
    from ._client import Client

_CONTINUATIONS = bytes(range(0x80, 0xC0))  # The bytes that start no character in UTF-8.
_CLOSE_SECONDS = 10


class Workspace:
    """The files and terminals of one client. `handlers` has the methods that it serves."""

    def __init__(
        self, client: Client[Any], files: LocalFiles | None, terminals: LocalTerminals | None
    ) -> None:
        self._client, self._rt = client, client._rt
        self._files, self._terminals = files or LocalFiles(), terminals or LocalTerminals()
        check_callback(self._rt, "on_output", self._terminals.on_output, awaited=False)
        self._open: dict[str, _Terminal] = {}
        self._closing: set[_Terminal] = set()
        self._numbers = itertools.count(1)
        self._changed = self._rt.signal()
        self._failure: Exception | None = None
        self._closed = False
        self.handlers: dict[str, Any] = {}
        if files:
            self.handlers["fs/read_text_file"] = self._read
        if files and not files.read_only:
            self.handlers["fs/write_text_file"] = self._write
        if terminals:
            for name in ("create", "output", "wait_for_exit", "kill", "release"):
                self.handlers[f"terminal/{name}"] = getattr(self, f"_{name}")

    def end_orphans(self) -> None:
        """End the terminals of the sessions that have ended."""
        for name in [name for name, each in self._open.items() if not self._roots(each)]:
            self._end(name)

    async def close(self, driver: Driver) -> None:
        """End every terminal. One that will not end is the driver's failure."""
        self._closed = True
        self.end_orphans()
        await outlast(self._rt, self._changed, lambda: not self._closing, _CLOSE_SECONDS)
        driver.failure = driver.failure or self._failure

    def _roots(self, about: Any) -> tuple[str, ...]:
        """Return the directories of a request's or a terminal's session, or none if it is over."""
        state = self._client._connection.sessions.get(about.session_id)
        return state.roots if state and not self._closed else ()

    # Files

    async def _read(self, request: acp.ReadTextFileRequest) -> acp.ReadTextFileResponse:
        try:
            return await self._rt.threaded(self._files._read, request, self._roots(request))
        except RPCError as error:
            may_create = error.code == acp.RESOURCE_NOT_FOUND and not self._files.read_only
            if may_create and self._roots(request) and needs_empty_reads(self._client.agent):
                return acp.ReadTextFileResponse("")
            raise

    async def _write(self, request: acp.WriteTextFileRequest) -> None:
        await self._rt.threaded(self._files._write, request, self._roots(request))

    # Terminals

    async def _create(self, request: acp.CreateTerminalRequest) -> acp.CreateTerminalResponse:
        settings, limit = self._terminals, request.output_byte_limit
        limit = settings.max_bytes if limit is None else max(0, min(limit, settings.max_bytes))
        with reporting(request.command):
            argv, options = await self._rt.threaded(settings._plan, request, self._roots(request))
            if not self._roots(request):
                raise cancelled_error()
            if len(self._open) >= settings.max_terminals:
                reason = f"{len(self._open)} terminals are open, which is the limit (max_terminals)"
                raise RPCError(ErrorCode.TOO_MANY_REQUESTS, reason)
            process = await spawn(self._rt, argv, stderr="stdout", **options)
        name = f"terminal-{next(self._numbers)}"
        show = settings.on_output and partial(settings.on_output, name)
        self._open[name] = _Terminal(self._rt, request.session_id, process, limit, show)
        self.end_orphans()  # Its session may have ended while it started.
        return acp.CreateTerminalResponse(name)

    async def _output(self, request: Any) -> acp.TerminalOutputResponse:
        terminal = self._find(request)
        text = terminal.output.decode()
        return acp.TerminalOutputResponse(text, terminal.truncated, terminal.status)

    async def _wait_for_exit(self, request: Any) -> acp.TerminalExitStatus | None:
        terminal = self._find(request)
        await until(self._rt, terminal.exited, lambda: terminal.status)
        return terminal.status

    async def _kill(self, request: Any) -> None:
        self._find(request).process.kill()

    async def _release(self, request: Any) -> None:
        terminal = self._find(request)
        self._end(request.terminal_id)
        await until(self._rt, self._changed, lambda: terminal not in self._closing)

    def _find(self, request: Any) -> _Terminal:
        terminal = self._open.get(request.terminal_id)
        if terminal is None or terminal.session_id != request.session_id:
            raise not_found("terminal", request.terminal_id)
        return terminal

    def _end(self, name: str) -> None:
        self._closing.add(terminal := self._open.pop(name))
        terminal.process.kill()
        self._rt.start(self._reap, terminal)

    async def _reap(self, terminal: _Terminal) -> None:
        try:
            await terminal.process.aclose()
        except OSError as error:
            self._failure = error
        finally:
            self._closing.remove(terminal)
            self._changed.notify_all()


class _Terminal:
    """A command, and the last `max_bytes` of its output. `status` comes with the whole output."""

    def __init__(
        self,
        rt: Runtime,
        session_id: str,
        process: ChildProcess,
        max_bytes: int,
        show: Callable[[str], object] | None,
    ) -> None:
        self.session_id, self.process, self.exited = session_id, process, rt.signal()
        self.output, self.truncated = bytearray(), False
        self.status: acp.TerminalExitStatus | None = None
        self._max_bytes, self._show = max_bytes, show
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        rt.start(self._collect)

    async def _collect(self) -> None:
        with contextlib.suppress(OSError):
            await self.process.send_eof()
            await self.process._pump(self._add)
        if (code := await self.process.wait()) >= 0:
            self.status = acp.TerminalExitStatus(code)
        else:
            names = {member.value: member.name for member in signal.Signals}
            self.status = acp.TerminalExitStatus(signal=names.get(-code, str(-code)))
        self.exited.notify_all()

    def _add(self, chunk: bytes) -> None:
        self.output += (text := self._decoder.decode(chunk, final=not chunk)).encode()
        if text and self._show:
            try:
                self._show(text)
            except Exception:
                LOGGER.exception("on_output raised")
        if (excess := len(self.output) - self._max_bytes) > 0:
            edge = self.output[excess : excess + 3]
            del self.output[: excess + len(edge) - len(edge.lstrip(_CONTINUATIONS))]
            self.truncated = True

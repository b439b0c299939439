"""Ready-made handlers that give an agent the files and terminals of this machine.

They block, so the async runtime calls them in threads.
"""

from __future__ import annotations

import codecs
import contextlib
import errno
import itertools
import os
import signal
import stat
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from sansio import acp
from sansio.acp._errors import not_found
from sansio.jsonrpc import ErrorCode, RPCError
from sansio.jsonrpc._dispatch import cancelled_error

from ._acp_peer import Handler
from .blocking._process import ChildProcess, spawn

# A link that appears after the check is refused, and a FIFO does not block the open.
_CAREFULLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def _refusal(reason: str) -> RPCError:
    return RPCError(ErrorCode.INVALID_PARAMS, reason)


def _authorize(path: str, roots: Sequence[str]) -> Path:
    """Return where `path` leads, with `..` and links resolved, if that is under a root."""
    if not roots:
        raise RPCError(acp.RESOURCE_NOT_FOUND, "the session is not open")
    if not os.path.isabs(path):
        raise _refusal(f"the path {path!r:.200} is not absolute")
    real = Path(os.path.realpath(path))
    # At a loop of links, or a name that is too long, realpath gives up and leaves links in.
    resolved = Path(os.path.realpath(real)) == real
    if not (resolved and any(real.is_relative_to(os.path.realpath(root)) for root in roots)):
        raise _refusal(f"the path {path!r:.200} is outside the session's workspace")
    return real


@contextlib.contextmanager
def _reporting(name: str) -> Iterator[None]:
    """Tell the agent what went wrong, where it would hear only of an internal error."""
    try:
        yield
    except OSError as error:
        missing = error.errno in (errno.ENOENT, errno.ENOTDIR)
        code = acp.RESOURCE_NOT_FOUND if missing else ErrorCode.INTERNAL_ERROR
        raise RPCError(code, f"{name!r:.200}: {error.strerror or error}") from None
    except UnicodeError as error:
        raise _refusal(f"{name!r:.200} is not UTF-8 text: {error!s:.100}") from None
    except ValueError as error:
        raise _refusal(f"{name!r:.200}: {error}") from None


def _open_regular(path: str, flags: int) -> int:
    descriptor = os.open(path, flags | _CAREFULLY, 0o666)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ValueError("it is not a regular file")
    return descriptor


@attrs.frozen(kw_only=True)
class LocalFiles:
    """Serves the UTF-8 files under a session's directories, `max_bytes` at a time."""

    read_only: bool = False
    max_bytes: int = 16 * 1024 * 1024

    def _handlers(self) -> dict[str, Handler]:
        writing = {} if self.read_only else {"fs/write_text_file": self._write}
        return {"fs/read_text_file": self._read, **writing}

    def _too_large(self) -> ValueError:
        return ValueError(f"the text is over the limit of {self.max_bytes} bytes (max_bytes)")

    def _read(self, request: acp.ReadTextFileRequest, roots: Sequence[str], _: Any) -> Any:
        if min(request.line or 0, request.limit or 0) < 0:
            raise _refusal("line and limit cannot be negative")
        first = request.line or 1
        end = None if request.limit is None else first + request.limit
        data, number = bytearray(), 1
        with (
            _reporting(request.path),
            open(_authorize(request.path, roots), "rb", opener=_open_regular) as file,
        ):
            while number != end and (piece := file.readline(65536)):
                if number >= first:
                    data += piece
                if len(data) > self.max_bytes:
                    raise self._too_large()
                number += piece.endswith(b"\n")
            return acp.ReadTextFileResponse(data.decode())

    def _write(self, request: acp.WriteTextFileRequest, roots: Sequence[str], _: Any) -> None:
        with _reporting(request.path):
            path, data = _authorize(request.path, roots), request.content.encode()
            if len(data) > self.max_bytes:
                raise self._too_large()
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "wb", opener=_open_regular) as file:
                file.write(data)


@attrs.frozen(kw_only=True)
class LocalTerminals:
    """Runs an agent's commands, with no shell, starting in a session's directories.

    That is no sandbox: a command can do whatever this process can. Each keeps the last
    `max_bytes` of its output. `env` and `inherit_env` are as for `spawn`.
    """

    max_bytes: int = 1024 * 1024
    max_terminals: int = 32
    env: Mapping[str, str | None] | None = attrs.field(default=None, repr=False)
    inherit_env: bool = True

    def _open(self) -> Terminals:
        return Terminals(self)


class _Terminal:
    def __init__(self, session_id: str, process: ChildProcess, max_bytes: int) -> None:
        self.session_id, self.process = session_id, process
        self.exited = threading.Event()
        self._max_bytes = max_bytes
        self._output = (b"", False)  # With whether it is truncated, so both change at once.
        self._thread = threading.Thread(target=self._collect, name="sansio terminal", daemon=True)
        self._thread.start()

    def _collect(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with contextlib.suppress(OSError):
            self.process.send_eof()
            while True:
                chunk = self.process.receive()
                data, truncated = self._output
                data += decoder.decode(chunk, final=not chunk).encode()
                if (excess := len(data) - self._max_bytes) > 0:
                    data, truncated = data[excess:].lstrip(bytes(range(0x80, 0xC0))), True
                self._output = data, truncated
                if not chunk:
                    break
        self.process.wait()
        self.exited.set()

    def status(self) -> acp.TerminalExitStatus | None:
        code = self.process.returncode
        if code is None or not self.exited.is_set():
            return None
        if code >= 0:
            return acp.TerminalExitStatus(code)
        names = {member.value: member.name for member in signal.Signals}
        return acp.TerminalExitStatus(signal=names.get(-code, str(-code)))

    def report(self) -> acp.TerminalOutputResponse:
        status = self.status()  # First, so that a status comes with the whole output.
        data, truncated = self._output
        return acp.TerminalOutputResponse(data.decode(), truncated, status)

    def close(self) -> None:
        self.process.kill()
        self.process.close()
        self._thread.join(1)


class Terminals:
    """The terminals of one client."""

    def __init__(self, settings: LocalTerminals) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._open: dict[str, _Terminal] = {}
        self._orphans: list[_Terminal] = []  # Killed with their session, and not yet closed.
        self._numbers = itertools.count(1)
        self._closed = False

    def handlers(self) -> dict[str, Handler]:
        return {
            "terminal/create": self._create,
            "terminal/output": lambda request, *_: self._find(request).report(),
            "terminal/wait_for_exit": self._wait,
            "terminal/kill": lambda request, *_: self._find(request).process.kill(),
            "terminal/release": self._release,
        }

    def end_session(self, session_id: str) -> None:
        with self._lock:
            for name, terminal in list(self._open.items()):
                if terminal.session_id == session_id:
                    terminal.process.kill()
                    self._orphans.append(self._open.pop(name))

    def kill(self) -> None:
        """Start no more, and end those that run, without waiting."""
        with self._lock:
            self._closed = True
            self._orphans += self._open.values()
            self._open.clear()
            for terminal in self._orphans:
                terminal.process.kill()

    def close(self) -> None:
        """Wait for the killed ones to be gone."""
        with self._lock:
            orphans, self._orphans = self._orphans, []
        with contextlib.ExitStack() as stack:
            for terminal in orphans:
                stack.callback(terminal.close)

    def _find(self, request: Any) -> _Terminal:
        terminal = self._open.get(request.terminal_id)
        if terminal is None or terminal.session_id != request.session_id:
            raise not_found("terminal", request.terminal_id)
        return terminal

    def _create(
        self, request: acp.CreateTerminalRequest, roots: Sequence[str], context: Any
    ) -> Any:
        settings, limit = self._settings, request.output_byte_limit
        limit = settings.max_bytes if limit is None else max(0, min(limit, settings.max_bytes))
        env = {**(settings.env or {}), **{each.name: each.value for each in request.env}}
        self.close()
        with self._lock, _reporting(request.command):
            cwd = _authorize(request.cwd or "".join(roots[:1]), roots)
            if self._closed or context.cancelled:
                raise cancelled_error()
            if len(self._open) >= settings.max_terminals:
                reason = f"{len(self._open)} terminals are open, which is the limit (max_terminals)"
                raise RPCError(ErrorCode.TOO_MANY_REQUESTS, reason)
            argv = [request.command, *request.args]
            process = spawn(
                argv, cwd=cwd, env=env, inherit_env=settings.inherit_env, stderr="stdout"
            )
            name = f"terminal-{next(self._numbers)}"
            self._open[name] = _Terminal(request.session_id, process, limit)
        return acp.CreateTerminalResponse(name)

    def _wait(self, request: Any, _: Any, context: Any) -> Any:
        terminal = self._find(request)
        while not terminal.exited.wait(0.1):
            if context.cancelled:
                raise cancelled_error()
        return terminal.status()

    def _release(self, request: Any, *_: Any) -> None:
        with self._lock:
            terminal = self._find(request)
            del self._open[request.terminal_id]
        terminal.close()

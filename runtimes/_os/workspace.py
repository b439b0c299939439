"""The files and commands of this machine, as an ACP client offers them. These functions block."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import attrs

from sansio import acp
from sansio.jsonrpc import ErrorCode, RPCError

from .command import environment, which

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
def reporting(name: str) -> Iterator[None]:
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
    """Offers an agent the regular UTF-8 files under its session's directories.

    A path must lie there once `..` and symbolic links are resolved. Line ends are kept. A write
    makes missing folders, and if it fails the file keeps what it had. `max_bytes` is the limit
    for one read or write.
    """

    read_only: bool = False
    max_bytes: int = 16 * 1024 * 1024

    def _too_large(self) -> ValueError:
        return ValueError(f"the text is over the limit of {self.max_bytes} bytes (max_bytes)")

    def _read(
        self, request: acp.ReadTextFileRequest, roots: Sequence[str]
    ) -> acp.ReadTextFileResponse:
        if min(request.line or 0, request.limit or 0) < 0:
            raise _refusal("line and limit cannot be negative")
        first = request.line or 1
        end = None if request.limit is None else first + request.limit
        data, number = bytearray(), 1
        with (
            reporting(request.path),
            open(_authorize(request.path, roots), "rb", opener=_open_regular) as file,
        ):
            while number != end and (piece := file.readline(65536)):
                if number >= first:
                    data += piece
                if len(data) > self.max_bytes:
                    raise self._too_large()
                number += piece.endswith(b"\n")
            return acp.ReadTextFileResponse(data.decode())

    def _write(self, request: acp.WriteTextFileRequest, roots: Sequence[str]) -> None:
        with reporting(request.path):
            path, data = _authorize(request.path, roots), request.content.encode()
            if len(data) > self.max_bytes:
                raise self._too_large()
            path.parent.mkdir(parents=True, exist_ok=True)
            _save(path, data)


def _save(path: Path, data: bytes) -> None:
    """Write a file, or leave it as it was."""
    if not path.exists():
        _replace(path, data, None)
        return
    with open(path, "r+b", buffering=0, opener=_open_regular) as file:  # So it may be written.
        status = os.fstat(file.fileno())
        if status.st_nlink == 1:  # Otherwise its other names would keep the old text.
            with contextlib.suppress(PermissionError):  # The folder, or the owner, is not ours.
                _replace(path, data, status)
                return
        old = file.read()
        try:
            _overwrite(file, data, len(data))
        except OSError:
            _overwrite(file, old[: file.tell()], len(old))
            raise


def _replace(path: Path, data: bytes, old: os.stat_result | None) -> None:
    scratch = path.with_name(f".sansio-{os.urandom(6).hex()}")
    try:
        with open(scratch, "xb", opener=partial(os.open, mode=0o600 if old else 0o666)) as file:
            if old:
                if sys.platform != "win32":
                    os.chown(scratch, old.st_uid, old.st_gid)
                shutil.copystat(path, scratch)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.utime(scratch)
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def _overwrite(file: BinaryIO, data: bytes, size: int) -> None:
    file.seek(0)
    while (written := file.tell()) < len(data):
        file.write(data[written:])
    file.truncate(size)


@attrs.frozen(kw_only=True)
class LocalTerminals:
    """Runs an agent's commands on this machine, starting in its session's directories.

    That is no sandbox: a command can do whatever this process can. A whole command line with no
    `args` is run by a shell, as editors do, and `args` never pass through one. Each terminal keeps
    the last `max_bytes` of its output, and its process group ends with its release, its session
    or the client. `env` and `inherit_env` are as for `spawn`. `on_output(terminal_id, text)` is
    given the output as it comes, and must not block.
    """

    max_bytes: int = 1024 * 1024
    max_terminals: int = 32
    env: Mapping[str, str | None] | None = attrs.field(default=None, repr=False)
    inherit_env: bool = True
    on_output: Callable[[str, str], object] | None = None

    def _plan(
        self, request: acp.CreateTerminalRequest, roots: Sequence[str]
    ) -> tuple[list[str], dict[str, Any]]:
        """Return the arguments and the options for `spawn`."""
        cwd, command = _authorize(request.cwd or "".join(roots[:1]), roots), request.command
        env = {**(self.env or {}), **{each.name: each.value for each in request.env}}
        options = {"cwd": cwd, "env": env, "inherit_env": self.inherit_env}
        if request.args or not re.search(r"[\s|&;<>()$`*?=]", command):
            return [command, *request.args], options
        if which(command, cwd, environment(env, self.inherit_env)):
            return [command], options  # It is a program with an odd name.
        if sys.platform == "win32":  # A variable passes the line on with its quotes as they are.
            env["SANSIO_COMMAND"] = command
            return [os.environ.get("COMSPEC", "cmd"), "/d", "/c", "%SANSIO_COMMAND%"], options
        return [which("bash") or "/bin/sh", "-c", command], options

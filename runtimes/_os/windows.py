"""The calls of Windows that Python does not wrap. Only Windows may import this."""

from __future__ import annotations

import ctypes
import errno
import io
import sys
from ctypes import wintypes
from typing import Any

assert sys.platform == "win32"

import msvcrt  # noqa: E402

HANDLE, DWORD, POINTER = wintypes.HANDLE, wintypes.DWORD, ctypes.c_void_p

_PIPE_LOCAL_INFORMATION, _PIPE_CONNECTED = 24, 3


def function(library: str, name: str, *arguments: Any, result: Any = ctypes.c_int) -> Any:
    """Declare a function on a private copy of its library, so that nobody else's is changed."""
    found = getattr(ctypes.WinDLL(library, use_last_error=True), name)
    found.argtypes, found.restype = arguments, result
    return found


def checked(result: int | None) -> int:
    """Raise the system's error if a call has returned zero."""
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


close_handle = function("kernel32", "CloseHandle", HANDLE)
_query_file = function("ntdll", "NtQueryInformationFile", HANDLE, POINTER, POINTER, DWORD, DWORD)


def pipe_has_reader(fd: int) -> bool:
    """Whether a pipe's other end is open. Of what is no pipe, it says yes."""
    status, facts = (POINTER * 2)(), (DWORD * 10)()
    handle = msvcrt.get_osfhandle(fd)
    failed = _query_file(handle, status, facts, ctypes.sizeof(facts), _PIPE_LOCAL_INFORMATION)
    return bool(failed) or facts[8] == _PIPE_CONNECTED


class _Output(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL:  # What the C library makes of a pipe with no reader.
                raise BrokenPipeError(errno.EPIPE, "Broken pipe") from None
            raise


def prepare_output() -> None:
    """Make a redirected stdout and stderr behave as they do elsewhere.

    They then take any text, in UTF-8, and raise BrokenPipeError when their reader has left.
    """
    for name in "stdout", "stderr":
        old = getattr(sys, name)
        if old and old is getattr(sys, f"__{name}__") and not old.isatty():
            old.flush()
            buffer = io.BufferedWriter(_Output(old.fileno(), "w", closefd=False))
            at_once = old.line_buffering or old.write_through
            setattr(sys, name, io.TextIOWrapper(buffer, "utf-8", "backslashreplace", "\n", at_once))

"""A child and all that it starts, on Windows: a job object. `group.py` has the POSIX form."""

from __future__ import annotations

import ctypes
import subprocess
import sys
import threading
from typing import Any

assert sys.platform == "win32"

from .windows import DWORD, HANDLE, POINTER, checked, close_handle, function  # noqa: E402

_SUSPENDED = 0x4
_KILL_ON_CLOSE, _BREAKAWAY_OK = 0x2000, 0x800
_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
_TO_ASSIGN_AND_RESUME = 0x1 | 0x100 | 0x800  # TERMINATE, SET_QUOTA and SUSPEND_RESUME

_create = function("kernel32", "CreateJobObjectW", POINTER, POINTER, result=HANDLE)
_set = function("kernel32", "SetInformationJobObject", HANDLE, DWORD, POINTER, DWORD)
_query = function("kernel32", "QueryInformationJobObject", HANDLE, DWORD, POINTER, DWORD, POINTER)
_assign = function("kernel32", "AssignProcessToJobObject", HANDLE, HANDLE)
_terminate = function("kernel32", "TerminateJobObject", HANDLE, DWORD)
_open_process = function("kernel32", "OpenProcess", DWORD, DWORD, DWORD, result=HANDLE)
_resume = function("ntdll", "NtResumeProcess", HANDLE)


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("most_processes", DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class Group:
    """Starts a process in a job, which also ends if this program dies."""

    can_be_asked = False  # Windows has no SIGTERM.

    def __init__(self, argv: list[str], **options: Any) -> None:
        self._lock = threading.RLock()
        self._job: int | None = checked(_create(None, None))
        try:
            limits = _Limits(flags=_KILL_ON_CLOSE | _BREAKAWAY_OK)
            checked(_set(self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)))
            # Always in quotes, or cmd.exe would split a batch file's path at a "&".
            line = f'"{argv[0]}" {subprocess.list2cmdline(argv[1:])}'.rstrip()
            # A console of its own, with no window, keeps Ctrl-C from it. It starts suspended, so
            # that it is in the job before it can start anything.
            flags = subprocess.CREATE_NO_WINDOW | _SUSPENDED
            self.process = subprocess.Popen(line, creationflags=flags, **options)
            self._enrol()
        except BaseException:
            self.close()
            raise

    def _enrol(self) -> None:
        handle = None
        try:
            handle = checked(_open_process(_TO_ASSIGN_AND_RESUME, False, self.process.pid))
            checked(_assign(self._job, handle))
            if _resume(handle):
                raise OSError("the new process could not be resumed")
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        finally:
            close_handle(handle)

    def runs(self) -> bool:
        """Whether any of its processes lives."""
        counts = (DWORD * 12)()  # JOBOBJECT_BASIC_ACCOUNTING_INFORMATION
        with self._lock:
            known = self._job and _query(self._job, _ACCOUNTING, counts, len(counts) * 4, None)
        return bool(known and counts[10])

    def signal(self, *, force: bool) -> None:
        with self._lock:
            if self._job:
                _terminate(self._job, 1)

    def close(self) -> None:
        with self._lock:
            job, self._job = self._job, None
            if job:
                close_handle(job)

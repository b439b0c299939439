"""A child and all that it starts, on POSIX: a process group. `windows_job.py` has Windows' form."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from typing import Any


class Group:
    """Starts a process in a session of its own, which Ctrl-C at the terminal does not reach."""

    can_be_asked = True  # By SIGTERM, to end.

    def __init__(self, argv: list[str], **options: Any) -> None:
        self.process = subprocess.Popen(argv, start_new_session=True, **options)
        self._gone = False

    def _exists(self) -> bool:
        # A group's number is not reused while it has members. So if a process has the number of
        # our dead child, the group is gone.
        pid = self.process.pid
        if self.process.returncode is not None and (_exists(pid) or not _exists(-pid)):
            self._gone = True
        return not self._gone

    def runs(self) -> bool:
        """Whether any of its processes lives. Ask at the exit, before the number is reused."""
        return self._exists() and _has_live_member(self.process.pid)

    def signal(self, *, force: bool) -> None:
        if self._exists():
            # What cannot be signalled outlasts the budget, and is reported then.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL if force else signal.SIGTERM)
                os.killpg(self.process.pid, signal.SIGCONT)  # A stopped one would not act on it.

    def close(self) -> None:
        """Send no more signals."""
        self._gone = True


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _has_live_member(group: int) -> bool:
    """In a container without an init process, dead orphans stay in their group for ever."""
    if not os.path.exists("/proc/self/stat"):
        return True
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as file:
            state, _, its_group = file.read().rpartition(b")")[2].split()[:3]
            if int(its_group) == group and state not in b"ZX":
                return True
    return False

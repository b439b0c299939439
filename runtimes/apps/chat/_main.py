"""Picks the kind of screen, and runs a chat on it."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from ...blocking import TrafficLog
from ._backend import Backend
from ._chat import Chat
from ._plain import PlainView, run_plain
from ._terminal import Asides, Terminal, flush
from ._transcript import Transcript
from ._view import View


def run(
    open_backend: Callable[[View, TrafficLog], AbstractContextManager[Backend]],
    open_log: Callable[[], AbstractContextManager[TrafficLog | None]],
    *,
    history: Path | None,
    plain: bool,
) -> int:
    """Chat until the user leaves, and return the exit status. A failure to start is raised."""
    plain |= not (os.isatty(0) and os.isatty(1)) or os.environ.get("TERM") in ("dumb", "unknown")
    view = PlainView() if plain else Transcript()
    with contextlib.ExitStack() as stack:
        if isinstance(view, Transcript):
            view.width = shutil.get_terminal_size().columns - 1
            stack.callback(flush, view)
            if sys.stderr.isatty():
                stack.enter_context(contextlib.redirect_stderr(Asides(view)))
        log = stack.enter_context(open_log())
        assert log
        chat = Chat(stack.enter_context(open_backend(view, log)), log)
        stack.callback(chat.close)
        if isinstance(view, PlainView):
            chat.backend.start()
            return run_plain(chat, view)
        print("Starting…", end="", flush=True)
        try:
            chat.backend.start()
        finally:
            print("\r" + " " * 12, end="\r", flush=True)
        Terminal(chat, view, history).run()
    return 0

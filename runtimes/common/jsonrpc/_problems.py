"""What a connection does with its problems, unless it has an `on_problem`."""

from __future__ import annotations

import logging

from sansio import Noise
from sansio._framing import describe
from sansio.jsonrpc import HandlerFailed, InvalidMessage, Problem

from ..._os.link import POSIX

LOGGER = logging.getLogger("sansio.jsonrpc")

_MAX_WARNINGS = 50 if POSIX else 10  # They must fit in an unread pipe: 4 kB on Windows.


class ProblemLog:
    """Logs one connection's problems. A peer that floods cannot fill the log, or a pipe to it."""

    def __init__(self) -> None:
        self._warnings = 0

    def __call__(self, problem: Problem) -> None:
        if isinstance(problem, HandlerFailed):
            LOGGER.error("the handler of %.80r failed", problem.method, exc_info=problem.error)
        elif isinstance(problem, InvalidMessage):
            self._warn("the peer sent an invalid message: %s", problem.reason)
        elif isinstance(problem, Noise):
            self._warn("the peer printed %s", describe(problem.data))
        elif problem.message.get("id") is None and problem.message.get("error") is not None:
            self._warn("the peer could not read a message: %.300r", problem.message["error"])
        else:
            LOGGER.debug("nobody waits for the response with id %.80r", problem.message.get("id"))

    def _warn(self, text: str, detail: object) -> None:
        self._warnings += 1
        if self._warnings == _MAX_WARNINGS:
            text += "; further faults of this peer are logged at the debug level"
        LOGGER.log(
            logging.DEBUG if self._warnings > _MAX_WARNINGS else logging.WARNING, text, detail
        )

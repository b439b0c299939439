"""The options of a JSON-RPC peer, and what it does with problems by default."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, TypedDict

from sansio import Noise
from sansio._framing import describe
from sansio.jsonrpc import HandlerFailed, InvalidMessage
from sansio.jsonrpc._dialects import CancellationChoice, FramingChoice
from sansio.jsonrpc._dispatch import Handler, Handlers, Problem

if TYPE_CHECKING:
    from ._os.traffic import TrafficLog

LOGGER = logging.getLogger("sansio.jsonrpc")

_MAX_WARNINGS = 50


class PeerOptions(TypedDict, total=False):
    framing: FramingChoice
    handlers: Handlers | None
    fallback: Handler | None
    cancellation: CancellationChoice | None
    lenient: bool
    batches: bool
    on_problem: Callable[[Problem], object] | None
    log: TrafficLog | None
    max_size: int
    max_depth: int
    max_requests: int
    max_queued_bytes: int
    max_unsent_bytes: int
    grace_period: float
    close_timeout: float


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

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
    from ._traffic import TrafficLog

LOGGER = logging.getLogger("sansio.jsonrpc")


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


def log_problem(problem: Problem) -> None:
    if isinstance(problem, HandlerFailed):
        LOGGER.error("the handler of %.80r failed", problem.method, exc_info=problem.error)
    elif isinstance(problem, InvalidMessage):
        LOGGER.warning("the peer sent an invalid message: %s", problem.reason)
    elif isinstance(problem, Noise):
        LOGGER.warning("the peer printed %s", describe(problem.data))
    elif problem.message.get("id") is None and problem.message.get("error") is not None:
        LOGGER.warning("the peer could not read a message: %.300r", problem.message["error"])
    else:
        LOGGER.debug("nobody waits for the response with id %.80r", problem.message.get("id"))

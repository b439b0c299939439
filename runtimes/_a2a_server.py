"""What the A2A servers of both runtimes share: all but the waits."""

from __future__ import annotations

import inspect
import logging
import os
import random
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from sansio import LocalProtocolError
from sansio.a2a import Message, Task
from sansio.a2a.server import Agent, Identity, PushPolicy, TaskLimits
from sansio.a2a.server._effects import Host
from sansio.a2a.server._endpoint import Endpoint, checked_public_url, checked_versions
from sansio.a2a.server._engine import Engine
from sansio.a2a.server._run import Run
from sansio.http.server import RequestRejected

from .stores import Store, open_store

if TYPE_CHECKING:
    import ssl

logger = logging.getLogger("sansio.a2a.server")

_PUBLIC_ONLY = PushPolicy()


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


class BaseHost:
    """The clock, chance and the log, for the core."""

    wall_time = staticmethod(time.time)
    monotonic = staticmethod(time.monotonic)
    random = staticmethod(random.random)

    def new_id(self) -> str:
        return str(uuid.uuid4())

    def report(self, message: str, error: BaseException | None = None) -> None:
        logger.log(logging.ERROR if error else logging.WARNING, "%s", message, exc_info=error)


class BaseApp:
    _BLOCK: str

    def __init__(
        self,
        agent: Agent,
        *,
        store: Store | str = "memory:",
        public_url: str | None = None,
        versions: Iterable[str] = ("1.0", "0.3"),
        push: PushPolicy | None = _PUBLIC_ONLY,
        push_tls: ssl.SSLContext | None = None,
        deduplicate: bool = False,
        limits: TaskLimits | None = None,
    ) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"expected an Agent(card, handler), not {type(agent).__name__}")
        self.agent = agent
        self._store, self._public_url = store, checked_public_url(public_url)
        self._versions = checked_versions(versions)
        self._push, self._push_tls = push, push_tls
        self._deduplicate, self._limits = deduplicate, limits or TaskLimits()
        self._entered = False
        self._process = 0

    def _claim(self) -> None:
        if self._entered:
            raise LocalProtocolError("this AgentApp is running already")
        self._entered, self._process = True, os.getpid()

    def _open_store(self) -> Store:
        return open_store(self._store) if isinstance(self._store, str) else self._store

    def _assemble(self, host: Host, store: Store) -> tuple[Engine, Endpoint]:
        engine = Engine(host, store, self._limits, self._push)
        return engine, Endpoint(
            engine,
            self.agent,
            public_url=self._public_url,
            versions=self._versions,
            deduplicate=self._deduplicate,
        )

    def _not_running(self) -> RequestRejected:
        message = f"the agent is not running: its host must serve it inside `{self._BLOCK} app:`"
        if self._process not in (0, os.getpid()):
            message += ", entered after the process has forked"
        logger.warning("%s", message)
        return RequestRejected(503, message)


class BaseContext:
    """The part of a `TaskContext` that never waits."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def message(self) -> Message:
        """The message that this call is for."""
        return self._run.message

    @property
    def text(self) -> str:
        """Its text parts, joined."""
        return self._run.message.text

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The request's metadata. The message has its own."""
        return self._run.request.metadata or {}

    @property
    def accepted_output_modes(self) -> tuple[str, ...]:
        """The media types that the caller asked for, if any."""
        return self._run.request.configuration.accepted_output_modes

    @property
    def extensions(self) -> tuple[str, ...]:
        """The URIs of those extensions of the card that the caller asked for."""
        return self._run.extensions

    @property
    def caller(self) -> Identity:
        return self._run.caller

    @property
    def task(self) -> Task:
        """The task as it was when this call began. Its history ends with `message`."""
        return self._run.task

    @property
    def task_id(self) -> str:
        return self._run.feed.id

    @property
    def context_id(self) -> str:
        return self._run.context_id

    @property
    def resumed(self) -> bool:
        """Whether the message answers an earlier `ask`."""
        return self._run.resumed

    @property
    def cancelled(self) -> bool:
        """Whether the task was ended from outside: by its caller, a limit, or a shutdown."""
        return self._run.cancelled

    def __repr__(self) -> str:
        return f"<TaskContext of task {self.task_id}>"


def call_back(callback: Callable[[], object]) -> None:
    try:
        if inspect.iscoroutine(result := callback()):
            result.close()
            raise TypeError("on_cancel takes a plain function")
    except Exception:
        logger.exception("an on_cancel callback failed")

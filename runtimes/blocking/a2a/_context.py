"""What a plain handler is given."""

from __future__ import annotations

from typing import Self

from ...common import a2a as common
from ...common.a2a._context import ContextState
from .._face import blocks
from .._runtime import Threads


class TaskContext(ContextState):
    # It is made as its own face, and any thread may call it.
    __doc__ = common.TaskContext.__doc__
    _rt: Threads

    @property
    def _inner(self) -> Self:
        return self

    @property
    def _run(self) -> object:
        return self._rt.run

    write = blocks(common.TaskContext.write)
    working = blocks(common.TaskContext.working)
    artifact = blocks(common.TaskContext.artifact)
    reply = blocks(common.TaskContext.reply)
    ask = blocks(common.TaskContext.ask)
    ask_auth = blocks(common.TaskContext.ask_auth)
    complete = blocks(common.TaskContext.complete)
    fail = blocks(common.TaskContext.fail)
    reject = blocks(common.TaskContext.reject)
    cancel = blocks(common.TaskContext.cancel)
    hand_off = blocks(common.TaskContext.hand_off)
    conversation = blocks(common.TaskContext.conversation)
    referenced_tasks = blocks(common.TaskContext.referenced_tasks)
    sleep = blocks(common.TaskContext.sleep)

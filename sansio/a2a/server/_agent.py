"""An agent, and what a server allows its tasks."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Generic, TypeAlias

import attrs
from attrs.validators import ge, gt, instance_of, is_callable, optional

from .._card import AgentCard
from .._models import Task
from ._auth import Authenticator
from ._events import Content

if TYPE_CHECKING:
    from typing import Any

    from typing_extensions import TypeVar

    ContextT = TypeVar("ContextT", contravariant=True, default=Any)
else:
    from typing import TypeVar

    ContextT = TypeVar("ContextT", contravariant=True)

Outcome: TypeAlias = Content | Awaitable[Content | None] | None
"""What a handler returns: its answer, or None if it has written that."""


def _authenticators(
    given: Authenticator | Iterable[Authenticator] | None,
) -> tuple[Authenticator, ...]:
    found = tuple(given) if isinstance(given, Iterable) else () if given is None else (given,)
    if not all(isinstance(each, Authenticator) for each in found):
        raise TypeError(
            "authenticate takes what basic_auth, bearer_auth and api_key_auth return; "
            "wrap a function of your own as Authenticator(function)"
        )
    return found


@attrs.frozen
class Agent(Generic[ContextT]):
    """A card, and the handler that is called with a `TaskContext` for each message.

    The server fills in the card's interfaces, capabilities and security. With several
    authenticators, any one admits a caller. `on_cancel` is called with a task that was canceled
    while it waited for input or had been handed off, since no handler runs then that could notice.
    """

    card: AgentCard = attrs.field(validator=instance_of(AgentCard))
    handler: Callable[[ContextT], Outcome] = attrs.field(validator=is_callable())
    authenticate: tuple[Authenticator, ...] = attrs.field(
        default=None, converter=_authenticators, kw_only=True
    )
    extended_card: AgentCard | None = attrs.field(
        default=None, validator=optional(instance_of(AgentCard)), kw_only=True
    )
    on_cancel: Callable[[Task], object] | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.extended_card is not None and not self.authenticate:
            raise ValueError("an extended card is for known callers, so it needs authenticate=")
        if inspect.isgeneratorfunction(self.handler) or inspect.isasyncgenfunction(self.handler):
            raise TypeError("a handler does not yield; it calls its context's write method")


@attrs.frozen(kw_only=True)
class TaskLimits:
    """What a server allows its tasks. Sizes are in bytes, and times in seconds.

    Args:
        max_running: The handlers of one process. Past it, a new message gets a 429.
        max_task_size: The JSON of one task's events. Past it, the task fails.
        max_parts: The parts of a caller's message. One with more is refused unread.
        max_values: The JSON values in a request, which is what reading it costs.
        max_repeat_size: The largest artifact that is sent again whole after its chunks.
        max_webhooks: The push configs of one task.
        lease: A process that has not been heard from for this long is taken for dead, and its
            tasks fail. A store that has not answered for this long is taken to be away.
        grace_period: What running tasks and their streams get to finish at an orderly shutdown.
    """

    max_running: int = attrs.field(default=10_000, validator=gt(0))
    max_task_size: int = attrs.field(default=256 * 1024 * 1024, validator=gt(0))
    max_parts: int = attrs.field(default=10_000, validator=gt(0))
    max_values: int = attrs.field(default=200_000, validator=gt(0))
    max_repeat_size: int = attrs.field(default=4 * 1024 * 1024, validator=ge(0))
    max_webhooks: int = attrs.field(default=20, validator=gt(0))
    lease: float = attrs.field(default=10.0, validator=[gt(0), attrs.validators.le(86_400)])
    grace_period: float = attrs.field(default=25.0, validator=[ge(0), attrs.validators.le(86_400)])

"""An agent, and what a server allows its tasks."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import attrs
from attrs.validators import ge, gt, instance_of, is_callable, optional

from .._card import AgentCard
from .._models import Task
from ._auth import Authenticator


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
class Agent:
    """A card, and the handler that is called with a `TaskContext` for each message.

    The server fills in the card's interfaces, capabilities and security. With several
    authenticators, any one admits a caller. `on_cancel` is called with a task that was canceled
    while it waited for input, since no handler runs then that could notice.
    """

    card: AgentCard = attrs.field(validator=instance_of(AgentCard))
    handler: Callable[[Any], Any] = attrs.field(validator=is_callable())
    authenticate: tuple[Authenticator, ...] = attrs.field(
        default=None, converter=_authenticators, kw_only=True
    )
    extended_card: AgentCard | None = attrs.field(
        default=None, validator=optional(instance_of(AgentCard)), kw_only=True
    )
    on_cancel: Callable[[Task], Any] | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.extended_card is not None and not self.authenticate:
            raise ValueError("an extended card is for known callers, so it needs authenticate=")
        if inspect.isgeneratorfunction(self.handler) or inspect.isasyncgenfunction(self.handler):
            raise TypeError("a handler does not yield; it calls its context's write method")


@attrs.frozen(kw_only=True)
class TaskLimits:
    """Sizes are in bytes, and times in seconds.

    `max_running` counts one process's handlers, `max_task_size` the JSON of one task's events,
    and `max_webhooks` one task's push configs. A process that has not been heard from for `lease`
    is taken for dead, and its tasks fail. `grace_period` is what handlers get at shutdown.
    """

    max_running: int = attrs.field(default=10_000, validator=gt(0))
    max_task_size: int = attrs.field(default=256 * 1024 * 1024, validator=gt(0))
    max_webhooks: int = attrs.field(default=20, validator=gt(0))
    lease: float = attrs.field(default=10.0, validator=[gt(0), attrs.validators.le(86_400)])
    grace_period: float = attrs.field(default=0.0, validator=[ge(0), attrs.validators.le(86_400)])

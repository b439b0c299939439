"""An agent, and what its operator decides about how it is served."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

import attrs
from attrs.validators import ge, gt, instance_of, is_callable, le, optional

from ..._errors import LocalProtocolError
from ...http._url import parse_url
from .._card import AgentCard
from .._models import Message, Task
from ._auth import Authenticator
from ._events import Content

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    ContextT = TypeVar("ContextT", contravariant=True, default=Any)
else:
    from typing import TypeVar

    ContextT = TypeVar("ContextT", contravariant=True)

Outcome: TypeAlias = Content | Awaitable[Content | None] | None
"""What a handler returns: its answer, or None if it has already written that through `ctx`."""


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
    """An A2A agent: a card that describes it, and a handler that answers its messages.

    Pass it to a runtime's `serve`, or to `AgentApp` if you need other settings than the defaults.

    Args:
        card: The agent's name, description and skills. The server fills in the interfaces, the
            capabilities and the security schemes.
        handler: Called with a `TaskContext` for each message. It is an `async def` on asyncio and
            trio, and a plain function on the blocking runtime.
        authenticate: One `Authenticator`, or a list of which any one admits a caller.
        extended_card: A fuller card that only known callers can get. It needs `authenticate`.
        on_cancel: Called with a task that was canceled while it waited for input or had been
            handed off. No handler is running then, so none could notice.
        redact: A plain function that is given each caller's message, and returns it without its
            secrets. Only the result is stored, and shown in histories, streams and pushes. The
            handler still finds the original in `ctx.message`.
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
    redact: Callable[[Message], Message] | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.extended_card is not None and not self.authenticate:
            raise ValueError("an extended card is for known callers, so it needs authenticate=")
        if inspect.isgeneratorfunction(self.handler) or inspect.isasyncgenfunction(self.handler):
            raise TypeError("a handler does not yield; it calls its context's write method")


@attrs.frozen(kw_only=True)
class TaskLimits:
    """What a server allows its tasks. Pass it to `AgentApp` as `limits`.

    Sizes are in bytes, and times are in seconds. The size of a request is limited by the HTTP
    server's own `Limits`.

    Args:
        max_running: How many handlers one process runs at a time. Past it, a new message is
            refused with a 429.
        max_task_size: How much JSON the events of one task may take. Past it, the task fails.
        max_parts: How many parts a caller's message may have.
        max_values: How many JSON values a request may have. One with more is refused before it
            is parsed.
        max_repeat_size: The largest artifact that is sent again whole after its chunks, and the
            largest returned answer that is also sent as an artifact.
        max_webhooks: How many push configs one task may have.
        lease: A server that has not been heard from for this long is taken for dead, and its
            tasks fail. A store that has not answered for this long is taken to be away.
        grace_period: How long running tasks and their streams get to finish at an orderly
            shutdown.
    """

    max_running: int = attrs.field(default=10_000, validator=gt(0))
    max_task_size: int = attrs.field(default=256 * 1024 * 1024, validator=gt(0))
    max_parts: int = attrs.field(default=10_000, validator=gt(0))
    max_values: int = attrs.field(default=200_000, validator=gt(0))
    max_repeat_size: int = attrs.field(default=4 * 1024 * 1024, validator=ge(0))
    max_webhooks: int = attrs.field(default=20, validator=gt(0))
    lease: float = attrs.field(default=10.0, validator=[gt(0), le(86_400)])
    grace_period: float = attrs.field(default=25.0, validator=[ge(0), le(86_400)])


def _public_url(url: str | None) -> str | None:
    if url is None:
        return None
    try:
        parsed = parse_url(url)
    except LocalProtocolError as error:
        raise ValueError(f"the public URL is not valid: {error}") from None
    if parsed.basic or "?" in url or "#" in url:
        raise ValueError("the public URL cannot have a password, a query or a fragment")
    return (parsed.origin + parsed.target).rstrip("/")


def _versions(versions: Iterable[str]) -> list[str]:
    given = set(versions)
    if not given or not given <= {"1.0", "0.3"}:
        raise ValueError('versions is a list of "1.0", "0.3" or both')
    return sorted(given, reverse=True)


@attrs.frozen
class Settings:
    """The arguments of `AgentApp` that concern its endpoint, checked."""

    agent: Agent
    public_url: str | None = attrs.field(converter=_public_url)
    versions: list[str] = attrs.field(converter=_versions)
    deduplicate: bool
    open_list: bool
    double_base64: bool | None
    sign_card: Callable[[dict[str, Any]], dict[str, Any]] | None

    def __attrs_post_init__(self) -> None:
        if self.sign_card and not self.public_url:
            raise ValueError("signing the card needs public_url, or any Host would get signed")

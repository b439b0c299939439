"""Every operation of a client, as a flow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack

import attrs

from .._errors import LocalProtocolError
from ..http import Backoff, Reconnect, Request
from ..http._event_source import DEFAULT_BACKOFF
from ..http._headers import HeadersLike
from ..http._messages import checked_timeout
from ..http.flows import Emit, Flow, Random
from . import _artifacts
from . import _operations as ops
from ._answer import Answer
from ._artifacts import DownloadPolicy
from ._cache import CardCache
from ._caller import Caller
from ._card import AgentCard, AgentInterface
from ._credentials import Credentials
from ._discovery import binding_of, located, omissions, version_of
from ._errors import InvalidResponseError
from ._following import Following, Pacing
from ._link import Link
from ._models import Content, Message, Part, PushConfig, Role, Task, TaskPage, TaskState, as_parts
from ._reducer import TaskReducer

if TYPE_CHECKING:
    from .auth import Key

# Room for the largest task that our server keeps, with its files in base64 twice.
_MAX_SIZE = 384 * 1024 * 1024
_Send = TypeVar("_Send", bound=ops.SendMessage)
_Result = TypeVar("_Result", Task, Task | Message)


class SendOptions(TypedDict, total=False):
    """`task_id` continues a task, and `context_id` starts one in a conversation. `metadata`
    is the request's; for the message's own, send a `Message`."""

    task_id: str
    context_id: str
    metadata: Mapping[str, Any] | None
    accepted_output_modes: Iterable[str]
    history_length: int | None
    push_config: PushConfig | None


class ListOptions(TypedDict, total=False):
    context_id: str
    state: TaskState | str | None
    updated_after: datetime | None
    page_size: int | None
    page_token: str
    history_length: int | None
    include_artifacts: bool


class RemoteAgent:
    """What a client knows of one agent. Each method returns a flow, and does nothing itself.

    `url` is the agent's base URL or its card's; `card_url` is for a card that lives elsewhere,
    and with `use_card=False` the URL is the endpoint. `binding` and `version` override the card.

    With `card_keys`, which needs the `auth` extra, the card must be signed by one of those keys,
    and only the members that the signature covers are used.

    `credentials` and `headers` go to the origin of `url` and to `trusted_origins`, and to no
    other. `on_secret` hears of each secret before it is sent, so that a log can hide it.

    `request_timeout` bounds a silence in calls that need no work of the agent. Sends and streams
    wait as long as it takes, unless there is an `idle_timeout`. `reconnect` paces the tries after
    a cut, and None turns them off. `poll_interval` is the longest wait between two polls.
    `max_size` is the limit for one reply or event.

    Over 0.3 HTTP+JSON, Python's SDKs put a file's bytes in base64 twice, and other servers once.
    The client tells which from the agent's error replies, unless `double_base64` says.
    """

    def __init__(
        self,
        url: str,
        *,
        card_url: str | None = None,
        use_card: bool = True,
        binding: Literal["jsonrpc", "rest", "JSONRPC", "HTTP+JSON"] | None = None,
        version: Literal["1.0", "0.3"] | None = None,
        credentials: Credentials | None = None,
        headers: HeadersLike = (),
        trusted_origins: Iterable[str] = (),
        extensions: Iterable[str] = (),
        card_keys: Key | Iterable[Key] | None = None,
        cache: CardCache | None = None,
        downloads: DownloadPolicy | None = None,
        request_timeout: float | None = 60.0,
        idle_timeout: float | None = None,
        reconnect: Backoff | None = DEFAULT_BACKOFF,
        on_reconnect: Callable[[Reconnect], object] | None = None,
        poll_interval: float = 1.0,
        max_size: int = _MAX_SIZE,
        double_base64: bool | None = None,
        on_secret: Callable[[str], object] | None = None,
    ) -> None:
        if binding is not None and binding_of(binding) is None:
            raise ValueError(f'binding is "jsonrpc" or "rest", not {binding!r}')
        if version is not None and version_of(version) is None:
            raise ValueError(f'version is "1.0" or "0.3", not {version!r}')
        trusted = _strings("trusted_origins", trusted_origins)
        self.cache = CardCache() if cache is None else cache
        self._caller = Caller(
            link=Link(url, credentials, headers, trusted, on_secret),
            card_url=None if card_url is None else Request(card_url).url,
            use_card=use_card,
            binding=binding and binding_of(binding),
            version=version and version_of(version),
            extensions=_strings("extensions", extensions),
            cache=self.cache,
            request_timeout=checked_timeout("request_timeout", request_timeout),
            idle_timeout=checked_timeout("idle_timeout", idle_timeout),
            max_size=max_size,
            double_base64=double_base64,
        )
        if card_keys is not None:
            from .auth._signing import card_verifier

            if not use_card:
                raise ValueError("card_keys has no card to check, with use_card=False")
            self._caller.link.verify = card_verifier(card_keys)
        checked_timeout("poll_interval", poll_interval)
        self._pacing = Pacing(
            reconnect=reconnect, on_reconnect=on_reconnect, poll_interval=poll_interval
        )
        self._downloads = downloads
        self._extended: tuple[object, AgentCard] | None = None

    @property
    def activated_extensions(self) -> tuple[str, ...]:
        """The extensions that the agent said it had activated, in its latest reply to say so."""
        return self._caller.activated

    @property
    def extensions(self) -> tuple[str, ...]:
        """The extensions that calls ask for. It may be set."""
        return self._caller.extensions

    @extensions.setter
    def extensions(self, uris: Iterable[str]) -> None:
        self._caller.extensions = _strings("extensions", uris)

    def card(self, *, refresh: bool = False) -> Flow[AgentCard]:
        """Return the card, or raise CardError if there is none."""
        found = yield from self._caller.discover(refresh=refresh)
        if found.card is None:
            assert found.absence is not None
            raise found.absence
        if self._extended is not None and self._extended[0] is found.entry:
            return self._extended[1]
        return found.card

    def card_omissions(self) -> Flow[list[str]]:
        """Return the paths of the required fields that the card lacks and is usable without."""
        entry = (yield from self._caller.latest()).entry
        return [] if entry is None else omissions(entry.body)

    def extended_card(self) -> Flow[AgentCard]:
        """Return the card for authenticated callers. It takes the public one's place for this
        client until that expires, and never enters the cache."""
        found = yield from self._caller.discover()
        reply = yield from self._caller.open(ops.GetExtendedCard())
        card = reply.result
        if verify := self._caller.link.verify:
            card = AgentCard.from_json(verify(reply.dialect._payload(reply.response.json())))
        card = located(card, reply.response.request.url)
        self._extended = found.entry, card
        return card

    def interface(self) -> Flow[AgentInterface]:
        """Return the URL, binding and version that calls use, by the card as last seen."""
        return self._caller.interfaces((yield from self._caller.latest()))[0]

    def send(
        self, content: Content, *, wait: bool = True, **options: Unpack[SendOptions]
    ) -> Flow[Task | Message]:
        """Send a message once. With `wait`, a task is returned when it has settled."""
        operation = yield from _sending(ops.SendMessage, content, wait, **options)
        if wait:
            result = yield from Following(self._caller, self._pacing, None).send(operation)
        else:
            result = yield from self._caller.call(operation)
        return _trimmed(result, operation.configuration.history_length)

    def ask(self, content: Content, **options: Unpack[SendOptions]) -> Flow[Answer]:
        """Send a message once and wait, like `send`, but return an `Answer` in either case."""
        return Answer.of((yield from self.send(content, **options)))

    def stream(
        self,
        content: Content,
        *,
        reducer: TaskReducer | None = None,
        **options: Unpack[SendOptions],
    ) -> Flow[Task | Message]:
        """Send a message once, and emit what follows until the task settles, through any cuts.

        A new `reducer`, if given, holds the task as far as it has been received.
        """
        operation = yield from _sending(ops.SendStreamingMessage, content, True, **options)
        return (yield from Following(self._caller, self._pacing, reducer).stream(operation))

    def subscribe(
        self, task_id: str, *, until_terminal: bool = False, reducer: TaskReducer | None = None
    ) -> Flow[Task | Message]:
        """Emit the task as it is, and then what follows until it settles, through any cuts.

        With `until_terminal`, go on past input-required and auth-required.
        """
        following = Following(self._caller, self._pacing, reducer)
        return (yield from following.subscribe(task_id, until_terminal))

    def get_task(self, task_id: str, *, history_length: int | None = None) -> Flow[Task]:
        operation = ops.GetTask(id=task_id, history_length=history_length)
        task: Task = yield from self._caller.call(operation)
        return _trimmed(task, history_length)

    def cancel_task(self, task_id: str, *, metadata: Mapping[str, Any] | None = None) -> Flow[Task]:
        return self._caller.call(ops.CancelTask(id=task_id, metadata=metadata))

    def list_tasks(self, **options: Unpack[ListOptions]) -> Flow[TaskPage]:
        """Return one page of the caller's tasks."""
        rest: dict[str, Any] = dict(options)
        state, after = rest.pop("state", None), rest.pop("updated_after", None)
        status = None if state is None else TaskState(state)
        return self._caller.call(ops.ListTasks(status=status, status_timestamp_after=after, **rest))

    def iter_tasks(self, **options: Unpack[ListOptions]) -> Flow[None]:
        """Emit the tasks of every page."""
        tokens: set[str] = set()
        while True:
            page = yield from self.list_tasks(**options)
            yield Emit(page.tasks)
            if not _is_more(page.next_page_token, tokens):
                return
            options["page_token"] = page.next_page_token

    def set_push_config(self, task_id: str, config: PushConfig) -> Flow[PushConfig]:
        return self._caller.call(ops.SetPushConfig(config=attrs.evolve(config, task_id=task_id)))

    def get_push_config(self, task_id: str, config_id: str) -> Flow[PushConfig]:
        return self._caller.call(ops.GetPushConfig(task_id=task_id, id=config_id))

    def list_push_configs(self, task_id: str) -> Flow[list[PushConfig]]:
        configs: list[PushConfig] = []
        tokens: set[str] = set()
        operation = ops.ListPushConfigs(task_id=task_id)
        while True:
            page = yield from self._caller.call(operation)
            configs += page.configs
            if not _is_more(page.next_page_token, tokens):
                return configs
            operation = attrs.evolve(operation, page_token=page.next_page_token)

    def delete_push_config(self, task_id: str, config_id: str) -> Flow[None]:
        return self._caller.call(ops.DeletePushConfig(task_id=task_id, id=config_id))

    def read(self, part: Part) -> Flow[None]:
        """Emit a part's content as `Chunk`s. A URL is fetched only as `downloads` allows."""
        return _artifacts.read(
            self._caller.link, part, self._downloads, self._caller.request_timeout
        )


def _strings(name: str, values: Iterable[str]) -> tuple[str, ...]:
    if isinstance(values, str):
        raise TypeError(f"{name} is a list of strings, not one string")
    return tuple(values)


def _is_more(token: str, seen: set[str]) -> bool:
    if token in seen:
        raise InvalidResponseError("The agent's pages go round in a circle")
    seen.add(token)
    return bool(token)


def _trimmed(result: _Result, length: int | None) -> _Result:
    """Some servers read a length of 0 as "all"."""
    if isinstance(result, Task) and length is not None and len(result.history) > length:
        return attrs.evolve(result, history=result.history[len(result.history) - length :])
    return result


def _sending(
    kind: type[_Send],
    content: Content,
    wait: bool,
    *,
    task_id: str = "",
    context_id: str = "",
    metadata: Mapping[str, Any] | None = None,
    accepted_output_modes: Iterable[str] = (),
    history_length: int | None = None,
    push_config: PushConfig | None = None,
) -> Flow[_Send]:
    message = content if isinstance(content, Message) else Message(parts=as_parts(content))
    if not message.parts:
        raise LocalProtocolError("a message needs at least one part")
    message = attrs.evolve(
        message,
        message_id=message.message_id or (yield from _uuid()),
        role=Role.USER if message.role is Role.UNSPECIFIED else message.role,
        task_id=task_id or message.task_id,
        context_id=context_id or message.context_id,
    )
    configuration = ops.SendConfiguration(
        accepted_output_modes=_strings("accepted_output_modes", accepted_output_modes),
        history_length=history_length,
        return_immediately=not wait,
        task_push_notification_config=push_config,
    )
    return kind(message=message, configuration=configuration, metadata=metadata)


def _uuid() -> Flow[str]:
    digits = ""
    for _ in range(3):
        digits += f"{int((yield Random()) * 2**40):010x}"
    return f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"

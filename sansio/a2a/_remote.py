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
    """The options of `ask`, `send` and `stream`.

    Attributes:
        task_id: The task that the message answers, which is input-required or auth-required.
        context_id: The conversation in which to start a new task.
        metadata: The request's metadata. For the message's own, send a `Message`.
        accepted_output_modes: The media types that you can use.
        history_length: The most messages that the returned task should have.
        push_config: A webhook that is to hear of the task.
    """

    task_id: str
    context_id: str
    metadata: Mapping[str, Any] | None
    accepted_output_modes: Iterable[str]
    history_length: int | None
    push_config: PushConfig | None


class ListOptions(TypedDict, total=False):
    """The options of `list_tasks` and `iter_tasks`.

    Attributes:
        context_id: Only the tasks of this conversation. A server with no sign-in may insist on it.
        state: Only those in this state.
        updated_after: Only those whose status has changed since this time.
        page_size: The most tasks in a page, from 1 to 100.
        page_token: The `next_page_token` of the page before.
        history_length: The most messages that each task should have.
        include_artifacts: Whether the tasks should have their artifacts.
    """

    context_id: str
    state: TaskState | str | None
    updated_after: datetime | None
    page_size: int | None
    page_token: str
    history_length: int | None
    include_artifacts: bool


class RemoteAgent:
    """What a client knows of one agent. Each method returns a flow, and does nothing itself.

    The runtimes' `Client` runs these flows, takes these options, and describes each method.

    Args:
        url: The agent's base URL, or the URL of its card.
        card_url: The card, if it lives somewhere else.
        use_card: If false, `url` is the endpoint, and no card is fetched.
        binding: The binding to use, whatever the card says.
        version: The version of A2A to use, whatever the card says.
        credentials: A `Bearer`, `Basic`, `APIKey` or `ClientCredentials`.
        headers: More headers for each request. Like the credentials, they go only to the origin
            of `url` and to `trusted_origins`.
        trusted_origins: Other origins that may have the credentials. An http origin that is
            named here may be called although `url` is https.
        extensions: The URIs of the extensions to ask for.
        card_keys: Keys of which one must have signed the card, or else calls raise `CardError`.
            Only the members that the signature covers are used. It needs the `auth` extra.
        cache: Where cards are kept, if clients are to share them.
        downloads: Which of the URLs in an agent's artifacts may be fetched. By default, none.
        request_timeout: The longest silence, in seconds, in a call that needs no work of the agent.
        idle_timeout: The longest silence in a send or a stream, where it counts as a cut.
        reconnect: How to pace the tries after a cut. None fails at the first.
        on_reconnect: A plain function that is called before each of those waits.
        poll_interval: The longest wait between two polls. It is an eighth of that while the task
            is changing.
        max_size: The limit in bytes for one reply or event.
        double_base64: Whether the agent has a file's bytes in base64 twice over 0.3 HTTP+JSON, as
            Python's SDKs do. By default the client tells from the agent's error replies.
        on_secret: Hears of each secret before it is sent, so that a log can hide it.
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

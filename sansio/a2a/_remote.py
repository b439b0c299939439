"""Every operation of a client, as a flow."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, Unpack

import attrs

from .._errors import LocalProtocolError
from ..http.flows import Emit, Flow, Random
from . import _operations as ops
from ._answer import Answer
from ._artifacts import content
from ._caller import AgentCaller
from ._card import AgentCard, AgentInterface
from ._discovery import omissions
from ._download import Chunk, download
from ._errors import InvalidResponseError
from ._following import Following
from ._interfaces import located
from ._link import AgentLink
from ._models import Content, Message, Part, PushConfig, Role, Task, TaskPage, TaskState, strings
from ._options import AgentOptions, ListOptions, RemoteSettings, SendOptions
from ._reducer import TaskReducer
from ._sending import send
from ._turn import TaskTurn

_Paged = TypeVar("_Paged", ops.ListTasks, ops.ListPushConfigs)
_Result = TypeVar("_Result", Task, Task | Message)


class RemoteAgent:
    """An A2A client without I/O, for you to drive with an HTTP client of your own.

    Most programs use a runtime's `Client` instead, which runs this class. Each method here returns
    a flow (see `sansio.http.flows`), and nothing happens until the flow is driven. What a method is
    said to return or raise is the outcome of its flow.

    Args:
        url: The agent's base URL, or the URL of its card.
        **options: Credentials, timeouts and the rest, which `AgentOptions` describes.
    """

    def __init__(self, url: str, **options: Unpack[AgentOptions]) -> None:
        self._caller = AgentCaller(AgentLink(RemoteSettings(url, **options)))
        self._discovery = self._caller.discovery
        self._extended: tuple[object, AgentCard] | None = None
        self.cache = self._discovery.cache
        """The `CardCache` in which the agent's card is kept between calls."""

    __init__.__signature__ = inspect.signature(RemoteSettings.__init__)  # type: ignore[attr-defined]

    @property
    def activated_extensions(self) -> tuple[str, ...]:
        """The URIs of the extensions that the agent has confirmed. They are those of its reply to
        the last message, or of a later reply that named any."""
        return self._caller.activated

    @property
    def extensions(self) -> tuple[str, ...]:
        """The URIs of the extensions that each call asks for. Assign a list to change them for the
        flows that run from then on."""
        return self._caller.extensions

    @extensions.setter
    def extensions(self, uris: Iterable[str]) -> None:
        self._caller.extensions = strings("extensions", uris)

    def card(self, *, refresh: bool = False) -> Flow[AgentCard]:
        """Return the agent's card, from the cache unless it is stale or you ask to `refresh` it.

        It raises `CardError` if the agent has no card, or one that is not valid.
        """
        found = yield from self._discovery.find(refresh=refresh)
        if found.card is None:
            raise found.absence or AssertionError
        if self._extended is not None and self._extended[0] is found.entry:
            return self._extended[1]
        return found.card

    def card_omissions(self) -> Flow[list[str]]:
        """Return the JSON paths, such as `$.version`, of the fields that A2A requires and the
        agent's card lacks. The client can use the card without them."""
        entry = (yield from self._discovery.latest()).entry
        return [] if entry is None else omissions(entry.body)

    def extended_card(self) -> Flow[AgentCard]:
        """Return the fuller card that the agent shows to an authenticated caller.

        From then on `card` returns it too, until the public card expires. An agent that has none
        raises `ExtendedCardNotConfiguredError` or `UnsupportedOperationError`.
        """
        found = yield from self._discovery.find()
        reply = yield from self._caller.open(ops.GetExtendedCard())
        signed = self._discovery.signed_part(reply.dialect._payload(reply.response.json()))
        self._extended = (
            found.entry,
            located(AgentCard.from_json(signed), reply.response.request.url),
        )
        return self._extended[1]

    def interface(self) -> Flow[AgentInterface]:
        """Return the URL, binding and version that calls use. It fetches the card only if no call
        has done so yet, and raises `CardError` if that offers nothing usable."""
        return self._discovery.interfaces((yield from self._discovery.latest()))[0]

    def send(
        self, content: Content, *, wait: bool = True, **options: Unpack[SendOptions]
    ) -> Flow[Task | Message]:
        """Send a message once, and return the agent's task or its bare message.

        With `wait`, a task is returned when it is terminal or interrupted, however long that
        takes and even if connections break. Without, it is returned as soon as the agent has made
        it. To answer an interrupted task, send again with its `task_id`.

        `content` is a string, a `Part`, a list of those, or a whole `Message`. The options are
        described in `sansio.a2a.flows.SendOptions`.

        Raises:
            OutcomeUnknownError: The connection broke before the agent had acknowledged the
                message, so it may or may not have it.
            TaskLostError: The task could not be followed to its end. The error has its id.
        """
        operation = yield from _sending(content, wait, **options)
        work = (
            self._follow(operation, TaskReducer(), False) if wait else self._caller.call(operation)
        )
        return _trimmed((yield from work), operation.configuration.history_length)

    def ask(self, content: Content, **options: Unpack[SendOptions]) -> Flow[Answer]:
        """Send a message, wait, and return the `Answer`, whether it came in a task or a message.

        It takes the options of `send`, and raises the same errors. A task that has failed or asks a
        question is returned too, so look at the answer's `state`.
        """
        return Answer.of((yield from self.send(content, **options)))

    def stream(
        self,
        content: Content,
        *,
        reducer: TaskReducer | None = None,
        **options: Unpack[SendOptions],
    ) -> Flow[Task | Message]:
        """Return a flow that sends a message once, and emits the events of the answer.

        It resumes after a broken connection, and ends by giving what `send` would. To see the task
        while it runs, pass a new `reducer`, which then holds as much as has been received.
        """
        operation = yield from _sending(content, True, **options)
        return (yield from self._follow(operation, reducer or TaskReducer(), True))

    def _follow(
        self, operation: ops.SendMessage, reducer: TaskReducer, live: bool
    ) -> Flow[Task | Message]:
        turn = TaskTurn(reducer, operation.message.task_id, operation.message)
        following = Following(self._caller, turn, quiet=not live)
        return following.run(send(following, operation))

    def subscribe(
        self, task_id: str, *, until_terminal: bool = False, reducer: TaskReducer | None = None
    ) -> Flow[Task | Message]:
        """Return a flow that emits a task as it is now, and then its events, as `stream` does.

        With `until_terminal`, it goes on past input-required and auth-required.
        """
        turn = TaskTurn(reducer or TaskReducer(), task_id, None, until_terminal)
        following = Following(self._caller, turn)
        return following.run(following.subscribe())

    def get_task(self, task_id: str, *, history_length: int | None = None) -> Flow[Task]:
        """Return a task as it is now, with at most its last `history_length` messages. It raises
        `TaskNotFoundError` if the agent has no such task for this caller."""
        operation = ops.GetTask(id=task_id, history_length=history_length)
        task: Task = yield from self._caller.call(operation)
        return _trimmed(task, history_length)

    def cancel_task(self, task_id: str, *, metadata: Mapping[str, Any] | None = None) -> Flow[Task]:
        """Ask the agent to stop a task, and return the task. It raises `TaskNotCancelableError` if
        the task has ended already. `metadata` is sent with the request."""
        return self._caller.call(ops.CancelTask(id=task_id, metadata=metadata))

    def list_tasks(self, **options: Unpack[ListOptions]) -> Flow[TaskPage]:
        """Return one page of the caller's tasks, filtered as `sansio.a2a.flows.ListOptions` says.

        For all pages, use `iter_tasks`. Most servers of A2A 0.3 cannot list tasks, and raise an
        error.
        """
        return self._caller.call(_listing(**options))

    def iter_tasks(self, **options: Unpack[ListOptions]) -> Flow[None]:
        """Return a flow that emits the caller's tasks, a page at a time, to the last page. It
        raises `InvalidResponseError` if the agent gives the same page token twice."""
        return self._pages(_listing(**options), lambda page: page.tasks)

    def _pages(self, operation: _Paged, take: Callable[[Any], Sequence[Any] | None]) -> Flow[None]:
        """Give each page to `take`, and emit what that returns."""
        seen: set[str] = set()
        while True:
            page = yield from self._caller.call(operation)
            if items := take(page):
                yield Emit(items)
            if not (token := page.next_page_token):
                return
            if token in seen:
                raise InvalidResponseError("The agent's pages go round in a circle")
            seen.add(token)
            operation = attrs.evolve(operation, page_token=token)

    def set_push_config(self, task_id: str, config: PushConfig) -> Flow[PushConfig]:
        """Add a webhook to a task, or change the one with the same id, and return it with its id.

        It raises `PushNotSupportedError` if the agent calls no webhooks. To hear of a task from
        its first event, pass `push_config` to `send` instead.
        """
        return self._caller.call(ops.SetPushConfig(config=attrs.evolve(config, task_id=task_id)))

    def get_push_config(self, task_id: str, config_id: str) -> Flow[PushConfig]:
        """Return one of a task's webhooks, by the id that `set_push_config` or `list_push_configs`
        gave. Most agents raise `TaskNotFoundError` if there is none with that id."""
        return self._caller.call(ops.GetPushConfig(task_id=task_id, id=config_id))

    def list_push_configs(self, task_id: str) -> Flow[list[PushConfig]]:
        """Return all of a task's webhooks as one list, however many pages the agent sends them in.
        It raises `TaskNotFoundError` if there is no such task."""
        configs: list[PushConfig] = []
        operation = ops.ListPushConfigs(task_id=task_id)
        yield from self._pages(operation, lambda page: configs.extend(page.configs))
        return configs

    def delete_push_config(self, task_id: str, config_id: str) -> Flow[None]:
        """Remove one of a task's webhooks, so that the agent posts no more of the task's events to
        it. The task itself runs on."""
        return self._caller.call(ops.DeletePushConfig(task_id=task_id, id=config_id))

    def read(self, part: Part) -> Flow[None]:
        """Return a flow that emits a part's content as `Chunk`s. For a URL that the `downloads`
        option does not allow, or that cannot be fetched, it raises `DownloadError`."""
        if part.url is not None:
            yield from download(self._caller.link, part.url)
        else:
            yield Emit([Chunk(data := content(part), len(data))])


def _listing(state: Any = None, updated_after: Any = None, **others: Any) -> ops.ListTasks:
    status = None if state is None else TaskState(state)
    return ops.ListTasks(status=status, status_timestamp_after=updated_after, **others)


def _trimmed(result: _Result, length: int | None) -> _Result:
    """Some servers read a length of 0 as "all"."""
    if isinstance(result, Task) and length is not None and len(result.history) > length:
        return attrs.evolve(result, history=result.history[len(result.history) - length :])
    return result


def _sending(
    content: Content,
    wait: bool,
    *,
    task_id: str = "",
    context_id: str = "",
    metadata: Mapping[str, Any] | None = None,
    accepted_output_modes: Iterable[str] = (),
    history_length: int | None = None,
    push_config: PushConfig | None = None,
) -> Flow[ops.SendMessage]:
    message = content if isinstance(content, Message) else Message(parts=content)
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
        accepted_output_modes=strings("accepted_output_modes", accepted_output_modes),
        history_length=history_length,
        return_immediately=not wait,
        task_push_notification_config=push_config,
    )
    return ops.SendMessage(message=message, configuration=configuration, metadata=metadata)


def _uuid() -> Flow[str]:
    digits = ""
    for _ in range(3):
        digits += f"{int((yield Random()) * 2**40):010x}"
    return f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"

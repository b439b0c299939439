"""The A2A client."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from sansio import a2a
from sansio.a2a import Content, Message, Part, PushConfig, Task, TaskReducer
from sansio.a2a import codec as ops
from sansio.a2a.flows import AgentOptions, Chunk, ListOptions, RemoteAgent, SendOptions
from sansio.http.flows import Flow

from ..._os.new_file import NewFile, SaveProgress, named_parts
from .. import _telemetry as telemetry
from .. import http as _http
from .._binding import options_of
from .._runtime import Runtime
from .._waits import check_callback
from ._task_stream import Emitted, TaskStream

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog

T = TypeVar("T")


class Client:
    """A client of one A2A agent. It finds the agent's card, version and binding by itself.

    Start with `ask`, which returns the agent's answer, or with `stream`, which gives it as it
    comes. The client connects at its first call, and leaving its `with` block closes it. Tasks or
    threads may share it.

    A call raises a subclass of `A2AError` if the agent refuses it. It raises
    `sansio.http.ConnectError` if the agent was never reached, so that it is safe to repeat. A call
    that sends no message raises `OSError` for any other fault of the network.

    Args:
        url: The agent's base URL, or the URL of its card.
        http: An HTTP client to use and leave open, as for TLS settings or a proxy.
        log: Records the traffic, with the secrets masked.
        **options: Credentials, timeouts and the rest, which `sansio.a2a.flows.AgentOptions`
            describes.
    """

    @options_of(RemoteAgent)
    def __init__(
        self,
        rt: Runtime,
        url: str,
        *,
        http: _http.Client | None = None,
        log: TrafficLog | None = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        check_callback(rt, "on_reconnect", options.get("on_reconnect"), awaited=False)
        if log is not None:
            options.setdefault("on_secret", log.mask)
        self._agent = RemoteAgent(url, **options)
        self._http, self._owns_http = http or _http.Client(rt, log=log), http is None
        self._rt = self._http._rt  # The two make up one connection.

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the client's connections, as leaving its `with` block does. Calls and streams in
        progress raise `ConnectionClosed`, and the agent's tasks run on. An `http` client that
        you passed stays open."""
        if self._owns_http:
            await self._http.aclose()

    @property
    def cache(self) -> a2a.CardCache:
        """The `CardCache` in which the agent's card is kept between calls. After its `clear`, the
        next call fetches the card again."""
        return self._agent.cache

    @property
    def extensions(self) -> tuple[str, ...]:
        """The URIs of the extensions that each call asks for. `use_extensions` changes them, and
        `activated_extensions` has those that the agent has confirmed."""
        return self._agent.extensions

    @property
    def activated_extensions(self) -> tuple[str, ...]:
        """The URIs of the extensions that the agent has confirmed. They are those of its reply to
        the last message, or of a later reply that named any."""
        return self._agent.activated_extensions

    def use_extensions(self, uris: Iterable[str]) -> None:
        """Ask for the extensions with these URIs, and no others, in the calls from now on. The
        agent's card lists those that it offers, in `capabilities.extensions`."""
        self._agent.extensions = uris

    def _start(self, flow: Flow[Any], operation: type | None) -> _http.ClientStream[Any]:
        return self._http.stream(telemetry.traced(flow, "a2a", operation))

    async def _run(self, flow: Flow[T], operation: type | None = None) -> T:
        stream = self._start(flow, operation)
        async with Emitted[Any](stream):  # The flow emits nothing, so entering runs it to its end.
            return stream.result  # type: ignore[no-any-return]

    async def card(self, *, refresh: bool = False) -> a2a.AgentCard:
        """Return the agent's card, from the cache unless it is stale or you ask to `refresh` it.

        It raises `CardError` if the agent has no card, or one that is not valid.
        """
        return await self._run(self._agent.card(refresh=refresh))

    async def card_omissions(self) -> list[str]:
        """Return the JSON paths, such as `$.version`, of the fields that A2A requires and the
        agent's card lacks. The client can use the card without them."""
        return await self._run(self._agent.card_omissions())

    async def extended_card(self) -> a2a.AgentCard:
        """Return the fuller card that the agent shows to an authenticated caller.

        From then on `card` returns it too, until the public card expires. An agent that has none
        raises `ExtendedCardNotConfiguredError` or `UnsupportedOperationError`.
        """
        return await self._run(self._agent.extended_card(), ops.GetExtendedCard)

    async def interface(self) -> a2a.AgentInterface:
        """Return the URL, binding and version that calls use. It fetches the card only if no call
        has done so yet, and raises `CardError` if that offers nothing usable."""
        return await self._run(self._agent.interface())

    async def ask(self, content: Content, **options: Unpack[SendOptions]) -> a2a.Answer:
        """Send a message, wait, and return the `Answer`, whether it came in a task or a message.

        It takes the options of `send`, and raises the same errors. A task that has failed or asks a
        question is returned too, so look at the answer's `state`.
        """
        return await self._run(self._agent.ask(content, **options), ops.SendMessage)

    async def send(
        self, content: Content, *, wait: bool = True, **options: Unpack[SendOptions]
    ) -> Task | Message:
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
        return await self._run(self._agent.send(content, wait=wait, **options), ops.SendMessage)

    def stream(self, content: Content, **options: Unpack[SendOptions]) -> TaskStream:
        """Return a `TaskStream` of the events with which the agent answers a message.

        The message is sent once, when you enter the stream or first read it. If the agent cannot
        stream, its task is polled. The options and errors are those of `send`.
        """
        flow = self._agent.stream(content, reducer=(reducer := TaskReducer()), **options)
        return TaskStream(self._start(flow, ops.SendStreamingMessage), reducer)

    def subscribe(self, task_id: str, *, until_terminal: bool = False) -> TaskStream:
        """Return a `TaskStream` that follows a task which is already there.

        Its first event is the task as it is now, even if that has ended. With `until_terminal`,
        the stream goes on past input-required and auth-required.
        """
        reducer = TaskReducer()
        flow = self._agent.subscribe(task_id, until_terminal=until_terminal, reducer=reducer)
        return TaskStream(self._start(flow, ops.SubscribeToTask), reducer)

    async def get_task(self, task_id: str, *, history_length: int | None = None) -> Task:
        """Return a task as it is now, with at most its last `history_length` messages. It raises
        `TaskNotFoundError` if the agent has no such task for this caller."""
        flow = self._agent.get_task(task_id, history_length=history_length)
        return await self._run(flow, ops.GetTask)

    async def cancel_task(self, task_id: str, *, metadata: Mapping[str, Any] | None = None) -> Task:
        """Ask the agent to stop a task, and return the task. It raises `TaskNotCancelableError` if
        the task has ended already. `metadata` is sent with the request."""
        return await self._run(self._agent.cancel_task(task_id, metadata=metadata), ops.CancelTask)

    async def list_tasks(self, **options: Unpack[ListOptions]) -> a2a.TaskPage:
        """Return one page of the caller's tasks, filtered as `sansio.a2a.flows.ListOptions` says.

        For all pages, use `iter_tasks`. Most servers of A2A 0.3 cannot list tasks, and raise an
        error.
        """
        return await self._run(self._agent.list_tasks(**options), ops.ListTasks)

    def iter_tasks(self, **options: Unpack[ListOptions]) -> AsyncIterator[Task]:
        """Iterate over all of the caller's tasks. It takes the options of `list_tasks`, and fetches
        each page when you reach it."""
        return Emitted(self._start(self._agent.iter_tasks(**options), ops.ListTasks))

    async def set_push_config(self, task_id: str, config: PushConfig) -> PushConfig:
        """Add a webhook to a task, or change the one with the same id, and return it with its id.

        It raises `PushNotSupportedError` if the agent calls no webhooks. To hear of a task from
        its first event, pass `push_config` to `send` instead.
        """
        return await self._run(self._agent.set_push_config(task_id, config), ops.SetPushConfig)

    async def get_push_config(self, task_id: str, config_id: str) -> PushConfig:
        """Return one of a task's webhooks, by the id that `set_push_config` or `list_push_configs`
        gave. Most agents raise `TaskNotFoundError` if there is none with that id."""
        return await self._run(self._agent.get_push_config(task_id, config_id), ops.GetPushConfig)

    async def list_push_configs(self, task_id: str) -> list[PushConfig]:
        """Return all of a task's webhooks as one list, however many pages the agent sends them in.
        It raises `TaskNotFoundError` if there is no such task."""
        return await self._run(self._agent.list_push_configs(task_id), ops.ListPushConfigs)

    async def delete_push_config(self, task_id: str, config_id: str) -> None:
        """Remove one of a task's webhooks, so that the agent posts no more of the task's events to
        it. The task itself runs on."""
        await self._run(self._agent.delete_push_config(task_id, config_id), ops.DeletePushConfig)

    def _chunks(self, part: Part) -> Emitted[Chunk]:
        return Emitted(self._http.stream(self._agent.read(part)))

    async def read(self, part: Part) -> bytes:
        """Return a part's content as bytes: a file as it is, text as UTF-8, and data as JSON.

        A part that is a URL is fetched. That raises `DownloadError` if it fails, or if the
        client's `downloads` policy does not allow it.
        """
        async with self._chunks(part) as chunks:
            return b"".join([chunk.data async for chunk in chunks])

    async def save(
        self,
        item: a2a.Artifact | Message | Part,
        folder: str | os.PathLike[str],
        *,
        on_progress: Callable[[SaveProgress], object] | None = None,
    ) -> list[Path]:
        """Write an artifact, a part, or a message's files and data into a folder. Return the paths.

        A name from the agent is reduced to one plain file name, and gets a number if it is taken.
        A file appears only when it is whole. URLs are fetched as in `read`. As a file grows,
        `on_progress` is called with its `name`, its `size` so far and its `total`.
        """
        check_callback(self._rt, "on_progress", on_progress)
        paths = []
        for part, name in named_parts(item):
            file = NewFile(folder, name)
            try:
                async with self._chunks(part) as chunks:
                    async for chunk in chunks:
                        progress = await self._rt.threaded(file.write, chunk)
                        if on_progress is not None:
                            await self._rt.handle(on_progress, progress)
                paths.append(await self._rt.threaded(file.commit))
            finally:
                file.discard()
        return paths

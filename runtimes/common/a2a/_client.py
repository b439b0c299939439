"""The A2A client."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from sansio.a2a import (
    AgentCard,
    AgentInterface,
    Answer,
    Artifact,
    CardCache,
    Content,
    Message,
    Part,
    PushConfig,
    Task,
    TaskPage,
    TaskReducer,
)
from sansio.a2a import codec as ops
from sansio.a2a.flows import Chunk, ListOptions, RemoteAgent, SendOptions
from sansio.http.flows import Flow

from ..._os.new_file import NewFile, SaveProgress, named_parts
from .. import _telemetry as telemetry
from .. import http as _http
from .._binding import options_of
from .._runtime import Runtime
from .._waits import check_callback
from ._client_options import AgentOptions
from ._task_stream import Emitted, TaskStream

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog

T = TypeVar("T")


class Client:
    """A client of the agent at `url`, in whichever dialect that speaks.

    Tasks or threads may share it. It connects at its first call, and its `with` block closes it.
    A call raises an `A2AError` if the agent refuses it, and `sansio.http.ConnectError` if the
    agent was never reached.

    Args:
        url: The agent's base URL, or the URL of its card.
        http: An HTTP client to use and leave open, as for TLS settings or a proxy.
        log: Records the traffic, with the secrets masked.
        **options: Credentials, timeouts and the rest, which `sansio.a2a.flows.RemoteAgent`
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
        """Close the connections. Calls and streams in progress raise `ConnectionClosed`."""
        if self._owns_http:
            await self._http.aclose()

    @property
    def cache(self) -> CardCache:
        """Where the agent's card is kept between calls."""
        return self._agent.cache

    @property
    def extensions(self) -> tuple[str, ...]:
        """The extensions that calls ask for. `use_extensions` changes them."""
        return self._agent.extensions

    @property
    def activated_extensions(self) -> tuple[str, ...]:
        """The extensions that the agent said it had activated, in its latest reply to say so."""
        return self._agent.activated_extensions

    def use_extensions(self, uris: Iterable[str]) -> None:
        """Ask for these extensions, and no others, in the calls from now on."""
        self._agent.extensions = uris

    def _start(self, flow: Flow[Any], operation: type | None) -> _http.ClientStream[Any]:
        return self._http.stream(telemetry.traced(flow, "a2a", operation))

    async def _run(self, flow: Flow[T], operation: type | None = None) -> T:
        stream = self._start(flow, operation)
        async with Emitted[Any](stream):  # The flow emits nothing, so entering runs it to its end.
            return stream.result  # type: ignore[no-any-return]

    async def card(self, *, refresh: bool = False) -> AgentCard:
        """Return the agent's card, or raise `CardError`. With `refresh`, fetch it anew."""
        return await self._run(self._agent.card(refresh=refresh))

    async def card_omissions(self) -> list[str]:
        """Return the paths of the required fields that the card lacks and is usable without."""
        return await self._run(self._agent.card_omissions())

    async def extended_card(self) -> AgentCard:
        """Return the card that the agent shows to an authenticated caller."""
        return await self._run(self._agent.extended_card(), ops.GetExtendedCard)

    async def interface(self) -> AgentInterface:
        """Return the URL, binding and version that calls use, by the card as last seen."""
        return await self._run(self._agent.interface())

    async def ask(self, content: Content, **options: Unpack[SendOptions]) -> Answer:
        """Send a message, wait, and return the `Answer`, whether it came in a task or a message.

        It is `send` with one type of result. A task that failed is returned too, so look at the
        answer's `state`.
        """
        return await self._run(self._agent.ask(content, **options), ops.SendMessage)

    async def send(
        self, content: Content, *, wait: bool = True, **options: Unpack[SendOptions]
    ) -> Task | Message:
        """Send a message once, and return the agent's task or its bare message.

        With `wait`, a task is returned when it is terminal or interrupted, however long that
        takes and through any cuts. Without, it is returned as soon as the agent has made it. To
        answer an interrupted task, send again with its `task_id`.

        Raises:
            OutcomeUnknownError: The connection broke before the agent had acknowledged the
                message, so it may or may not have it.
            TaskLostError: The task could not be followed to its end. The error has its id.
        """
        return await self._run(self._agent.send(content, wait=wait, **options), ops.SendMessage)

    def stream(self, content: Content, **options: Unpack[SendOptions]) -> TaskStream:
        """Send a message once, and iterate over the answer's events. It raises as `send` does."""
        flow = self._agent.stream(content, reducer=(reducer := TaskReducer()), **options)
        return TaskStream(self._start(flow, ops.SendStreamingMessage), reducer)

    def subscribe(self, task_id: str, *, until_terminal: bool = False) -> TaskStream:
        """Follow a task, starting with the task as it is, even if it has ended.

        With `until_terminal`, the stream goes on past input-required and auth-required.
        """
        reducer = TaskReducer()
        flow = self._agent.subscribe(task_id, until_terminal=until_terminal, reducer=reducer)
        return TaskStream(self._start(flow, ops.SubscribeToTask), reducer)

    async def get_task(self, task_id: str, *, history_length: int | None = None) -> Task:
        """Return a task with at most so many of its messages, or raise `TaskNotFoundError`."""
        return await self._run(
            self._agent.get_task(task_id, history_length=history_length), ops.GetTask
        )

    async def cancel_task(self, task_id: str, *, metadata: Mapping[str, Any] | None = None) -> Task:
        """Cancel a task and return it. If it has ended, raise `TaskNotCancelableError`."""
        return await self._run(self._agent.cancel_task(task_id, metadata=metadata), ops.CancelTask)

    async def list_tasks(self, **options: Unpack[ListOptions]) -> TaskPage:
        """Return one page of the caller's tasks. Few servers of 0.3 can do this."""
        return await self._run(self._agent.list_tasks(**options), ops.ListTasks)

    def iter_tasks(self, **options: Unpack[ListOptions]) -> AsyncIterator[Task]:
        """Iterate over the tasks of every page."""
        return Emitted(self._start(self._agent.iter_tasks(**options), ops.ListTasks))

    async def set_push_config(self, task_id: str, config: PushConfig) -> PushConfig:
        """Add a webhook to a task, or change the one with the same id. Return it, with its id."""
        return await self._run(self._agent.set_push_config(task_id, config), ops.SetPushConfig)

    async def get_push_config(self, task_id: str, config_id: str) -> PushConfig:
        """Return one of a task's webhooks."""
        return await self._run(self._agent.get_push_config(task_id, config_id), ops.GetPushConfig)

    async def list_push_configs(self, task_id: str) -> list[PushConfig]:
        """Return all of a task's webhooks."""
        return await self._run(self._agent.list_push_configs(task_id), ops.ListPushConfigs)

    async def delete_push_config(self, task_id: str, config_id: str) -> None:
        """Remove one of a task's webhooks."""
        await self._run(self._agent.delete_push_config(task_id, config_id), ops.DeletePushConfig)

    def _chunks(self, part: Part) -> Emitted[Chunk]:
        return Emitted(self._http.stream(self._agent.read(part)))

    async def read(self, part: Part) -> bytes:
        """Return a part's content. A URL that `downloads` does not allow raises `DownloadError`."""
        async with self._chunks(part) as chunks:
            return b"".join([chunk.data async for chunk in chunks])

    async def save(
        self,
        item: Artifact | Message | Part,
        folder: str | os.PathLike[str],
        *,
        on_progress: Callable[[SaveProgress], object] | None = None,
    ) -> list[Path]:
        """Write an artifact, a part, or a message's files and data into a folder. Return the paths.

        A name from the agent is reduced to one plain file name, and gets a number if it is taken.
        A file appears only when it is whole. URLs are fetched as in `read`.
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

"""The A2A client, on asyncio and trio."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack

import anyio.to_thread

from sansio.a2a import (
    AgentCard,
    AgentInterface,
    Artifact,
    Event,
    Message,
    Part,
    PushConfig,
    Task,
    TaskPage,
    TaskReducer,
)
from sansio.a2a._remote import Content, ListOptions, SendOptions
from sansio.a2a.flows import PendingSecret
from sansio.http.flows import Flow

from ..._a2a_client import AgentOptions, BaseClient, BaseTaskStream
from ..._os.new_file import NewFile, OnProgress, named_parts
from .. import http as _http

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog

_T = TypeVar("_T")


class _Items(Generic[_T]):
    """What a flow emits, but for its requests to await a credential, which are met here."""

    def __init__(self, stream: _http.ClientStream[Any]) -> None:
        self._stream = stream
        self._first: list[_T] = []

    async def __aenter__(self) -> Self:
        await self._stream.__aenter__()
        try:
            self._first = self._first or [await anext(self)]
        except StopAsyncIteration:
            pass
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _T:
        if self._first:
            return self._first.pop()
        while type(item := await self._stream.__anext__()) is PendingSecret:
            try:
                item.value = await item.awaitable
            except BaseException:
                await self.aclose()
                raise
        return item  # type: ignore[no-any-return]

    async def aclose(self) -> None:
        """Stop, from any task. To the reader, that is a clean end."""
        self._first.clear()
        await self._stream.aclose()


class TaskStream(BaseTaskStream, _Items[Event]):
    """The events of a task, each once, until it settles. It starts when entered or first read.

    Only the first event can be a `Task`. Leaving the `async with` block lets the task run on.
    """

    def __init__(self, stream: _http.ClientStream[Any], reducer: TaskReducer) -> None:
        BaseTaskStream.__init__(self, stream, reducer)
        _Items.__init__(self, stream)


class Client(BaseClient):
    """A client of the agent at `url`, in whichever dialect that speaks. Tasks may share it.

    The options, and the methods' own, are those of `sansio.a2a.flows.RemoteAgent`. `http` is
    an HTTP client to use and leave open, as for TLS settings or a proxy.
    """

    def __init__(
        self,
        url: str,
        *,
        http: _http.Client | None = None,
        log: TrafficLog | None = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        super().__init__(url, log, options)
        self._http, self._owns_http = http or _http.Client(log=log), http is None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the connections. Calls and streams in progress raise ConnectionClosed."""
        if self._owns_http:
            await self._http.aclose()

    async def _run(self, flow: Flow[_T]) -> _T:
        stream = self._http.stream(flow)
        async with _Items(stream):  # The flow emits nothing, so entering runs it to its end.
            return stream.result  # type: ignore[no-any-return]

    def _items(self, flow: Flow[None]) -> _Items[Any]:
        return _Items(self._http.stream(flow))

    async def card(self, *, refresh: bool = False) -> AgentCard:
        """Return the agent's card, or raise CardError if it has none."""
        return await self._run(self._agent.card(refresh=refresh))

    async def card_omissions(self) -> list[str]:
        """Return the paths of the required fields that the card lacks and is usable without."""
        return await self._run(self._agent.card_omissions())

    async def extended_card(self) -> AgentCard:
        """Return the card that the agent shows to an authenticated caller."""
        return await self._run(self._agent.extended_card())

    async def interface(self) -> AgentInterface:
        """Return the URL, binding and version that calls use, by the card as last seen."""
        return await self._run(self._agent.interface())

    async def send(
        self, content: Content, *, wait: bool = True, **options: Unpack[SendOptions]
    ) -> Task | Message:
        """Send a message once. With `wait`, a task is returned when terminal or interrupted."""
        return await self._run(self._agent.send(content, wait=wait, **options))

    def stream(self, content: Content, **options: Unpack[SendOptions]) -> TaskStream:
        """Send a message once, and follow the answer through any cuts."""
        flow = self._agent.stream(content, reducer=(reducer := TaskReducer()), **options)
        return TaskStream(self._http.stream(flow), reducer)

    def subscribe(self, task_id: str, *, until_terminal: bool = False) -> TaskStream:
        """Follow a task, from a snapshot of it. With `until_terminal`, past interruptions too."""
        reducer = TaskReducer()
        flow = self._agent.subscribe(task_id, until_terminal=until_terminal, reducer=reducer)
        return TaskStream(self._http.stream(flow), reducer)

    async def get_task(self, task_id: str, *, history_length: int | None = None) -> Task:
        return await self._run(self._agent.get_task(task_id, history_length=history_length))

    async def cancel_task(self, task_id: str, *, metadata: Mapping[str, Any] | None = None) -> Task:
        return await self._run(self._agent.cancel_task(task_id, metadata=metadata))

    async def list_tasks(self, **options: Unpack[ListOptions]) -> TaskPage:
        """Return one page of the caller's tasks."""
        return await self._run(self._agent.list_tasks(**options))

    def iter_tasks(self, **options: Unpack[ListOptions]) -> AsyncIterator[Task]:
        """Iterate over the tasks of every page."""
        return self._items(self._agent.iter_tasks(**options))

    async def set_push_config(self, task_id: str, config: PushConfig) -> PushConfig:
        return await self._run(self._agent.set_push_config(task_id, config))

    async def get_push_config(self, task_id: str, config_id: str) -> PushConfig:
        return await self._run(self._agent.get_push_config(task_id, config_id))

    async def list_push_configs(self, task_id: str) -> list[PushConfig]:
        return await self._run(self._agent.list_push_configs(task_id))

    async def delete_push_config(self, task_id: str, config_id: str) -> None:
        await self._run(self._agent.delete_push_config(task_id, config_id))

    async def read(self, part: Part) -> bytes:
        """Return a part's content. A URL is fetched only as `downloads` allows."""
        async with self._items(self._agent.read(part)) as chunks:
            return b"".join([chunk.data async for chunk in chunks])

    async def save(
        self,
        item: Artifact | Message | Part,
        folder: str | os.PathLike[str],
        *,
        on_progress: OnProgress = None,
    ) -> list[Path]:
        """Write each file of an artifact into the folder, under a name that is not yet taken."""
        paths = []
        for part, name in named_parts(item):
            file = NewFile(folder, name)
            try:
                async with self._items(self._agent.read(part)) as chunks:
                    async for chunk in chunks:
                        progress = await anyio.to_thread.run_sync(file.write, chunk)
                        if on_progress is not None:
                            on_progress(progress)
                paths.append(await anyio.to_thread.run_sync(file.commit))
            finally:
                file.discard()
        return paths

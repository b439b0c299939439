"""The A2A client, on blocking sockets."""

from __future__ import annotations

import os
from collections.abc import Coroutine, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from sansio import LocalProtocolError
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


def _refuse(pending: PendingSecret) -> None:
    if isinstance(pending.awaitable, Coroutine):
        pending.awaitable.close()
    raise LocalProtocolError("on the blocking runtime, a credential's callable cannot be async")


class TaskStream(BaseTaskStream):
    """The events of a task, each once, until it settles. It starts when entered or first read.

    Only the first event can be a `Task`. Leaving the `with` block lets the task run on.
    """

    def __init__(self, stream: _http.ClientStream[Any], reducer: TaskReducer) -> None:
        super().__init__(stream, reducer)
        self._stream = stream

    def __enter__(self) -> Self:
        self._stream.__enter__()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        event = next(self._stream)
        if type(event) is PendingSecret:
            _refuse(event)
        return event  # type: ignore[no-any-return]

    def close(self) -> None:
        """Stop following the task, from any thread. To the reader, that is a clean end."""
        self._stream.close()


class Client(BaseClient):
    """A client of the agent at `url`, in whichever dialect that speaks. Threads may share it.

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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections. Calls and streams in progress raise ConnectionClosed."""
        if self._owns_http:
            self._http.close()

    def _run(self, flow: Flow[_T]) -> _T:
        return self._http.run(flow, on_item=_refuse)

    def _items(self, flow: Flow[None]) -> Iterator[Any]:
        with self._http.stream(flow) as items:
            for item in items:
                if type(item) is PendingSecret:
                    _refuse(item)
                yield item

    def card(self, *, refresh: bool = False) -> AgentCard:
        """Return the agent's card, or raise CardError if it has none."""
        return self._run(self._agent.card(refresh=refresh))

    def card_omissions(self) -> list[str]:
        """Return the paths of the required fields that the card lacks and is usable without."""
        return self._run(self._agent.card_omissions())

    def extended_card(self) -> AgentCard:
        """Return the card that the agent shows to an authenticated caller."""
        return self._run(self._agent.extended_card())

    def interface(self) -> AgentInterface:
        """Return the URL, binding and version that calls use, by the card as last seen."""
        return self._run(self._agent.interface())

    def send(
        self, content: Content, *, wait: bool = True, **options: Unpack[SendOptions]
    ) -> Task | Message:
        """Send a message once. With `wait`, a task is returned when terminal or interrupted."""
        return self._run(self._agent.send(content, wait=wait, **options))

    def stream(self, content: Content, **options: Unpack[SendOptions]) -> TaskStream:
        """Send a message once, and follow the answer through any cuts."""
        flow = self._agent.stream(content, reducer=(reducer := TaskReducer()), **options)
        return TaskStream(self._http.stream(flow), reducer)

    def subscribe(self, task_id: str, *, until_terminal: bool = False) -> TaskStream:
        """Follow a task, from a snapshot of it. With `until_terminal`, past interruptions too."""
        reducer = TaskReducer()
        flow = self._agent.subscribe(task_id, until_terminal=until_terminal, reducer=reducer)
        return TaskStream(self._http.stream(flow), reducer)

    def get_task(self, task_id: str, *, history_length: int | None = None) -> Task:
        return self._run(self._agent.get_task(task_id, history_length=history_length))

    def cancel_task(self, task_id: str, *, metadata: Mapping[str, Any] | None = None) -> Task:
        return self._run(self._agent.cancel_task(task_id, metadata=metadata))

    def list_tasks(self, **options: Unpack[ListOptions]) -> TaskPage:
        """Return one page of the caller's tasks."""
        return self._run(self._agent.list_tasks(**options))

    def iter_tasks(self, **options: Unpack[ListOptions]) -> Iterator[Task]:
        """Iterate over the tasks of every page."""
        return self._items(self._agent.iter_tasks(**options))

    def set_push_config(self, task_id: str, config: PushConfig) -> PushConfig:
        return self._run(self._agent.set_push_config(task_id, config))

    def get_push_config(self, task_id: str, config_id: str) -> PushConfig:
        return self._run(self._agent.get_push_config(task_id, config_id))

    def list_push_configs(self, task_id: str) -> list[PushConfig]:
        return self._run(self._agent.list_push_configs(task_id))

    def delete_push_config(self, task_id: str, config_id: str) -> None:
        self._run(self._agent.delete_push_config(task_id, config_id))

    def read(self, part: Part) -> bytes:
        """Return a part's content. A URL is fetched only as `downloads` allows."""
        return b"".join([chunk.data for chunk in self._items(self._agent.read(part))])

    def save(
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
                for chunk in self._items(self._agent.read(part)):
                    progress = file.write(chunk)
                    if on_progress is not None:
                        on_progress(progress)
                paths.append(file.commit())
            finally:
                file.discard()
        return paths

"""The A2A client."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from sansio.a2a import Artifact, CardCache, Content, Message, Part, Task, TaskReducer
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

P = ParamSpec("P")
T = TypeVar("T")


def _runs(
    method: Callable[Concatenate[RemoteAgent, P], Flow[T]], operation: type | None = None
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """Make a method that runs a flow which emits nothing. `operation` names its trace's span."""

    @functools.wraps(method)
    async def run(self: Client, /, *args: Any, **options: Any) -> Any:
        stream = self._start(method(self._agent, *args, **options), operation)
        async with Emitted[Any](stream):  # Entering waits for the first item, and so for the end.
            return stream.result

    result = method.__annotations__["return"].removeprefix("Flow[").removesuffix("]")
    run.__annotations__ = method.__annotations__ | {"return": result}
    vars(run)["__signature__"] = inspect.signature(method).replace(return_annotation=result)
    run.__qualname__ = f"Client.{method.__name__}"
    return run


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
    def cache(self) -> CardCache:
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

    card = _runs(RemoteAgent.card)
    card_omissions = _runs(RemoteAgent.card_omissions)
    extended_card = _runs(RemoteAgent.extended_card, ops.GetExtendedCard)
    interface = _runs(RemoteAgent.interface)
    ask = _runs(RemoteAgent.ask, ops.SendMessage)
    send = _runs(RemoteAgent.send, ops.SendMessage)
    get_task = _runs(RemoteAgent.get_task, ops.GetTask)
    cancel_task = _runs(RemoteAgent.cancel_task, ops.CancelTask)
    list_tasks = _runs(RemoteAgent.list_tasks, ops.ListTasks)
    set_push_config = _runs(RemoteAgent.set_push_config, ops.SetPushConfig)
    get_push_config = _runs(RemoteAgent.get_push_config, ops.GetPushConfig)
    list_push_configs = _runs(RemoteAgent.list_push_configs, ops.ListPushConfigs)
    delete_push_config = _runs(RemoteAgent.delete_push_config, ops.DeletePushConfig)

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

    def iter_tasks(self, **options: Unpack[ListOptions]) -> AsyncIterator[Task]:
        """Iterate over all of the caller's tasks. It takes the options of `list_tasks`, and fetches
        each page when you reach it."""
        return Emitted(self._start(self._agent.iter_tasks(**options), ops.ListTasks))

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
        item: Artifact | Message | Part,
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

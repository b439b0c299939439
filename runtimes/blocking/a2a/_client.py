"""The A2A client and the push receiver, for threads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from sansio.a2a import CardCache, Event, Message, Task, TaskState
from sansio.a2a.flows import AgentOptions

from ...common import a2a as common
from ...common._binding import options_of, parameters_of
from ...common.a2a._task_stream import Emitted
from .._face import Closes, Face, Items, Shown, blocks, plain, unwrap
from .._runtime import Threads

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog
    from ..http import Client as HTTPClient

T = TypeVar("T")


class _Emitted(Items[T], of=Emitted):
    pass


class TaskStream(Items[Event], of=common.TaskStream):
    task = Shown[Task | None]()
    task_id = Shown[str]()
    context_id = Shown[str]()
    state = Shown[TaskState]()
    result = Shown[Task | Message | None]()


class Client(Closes, of=common.Client):
    @options_of(common.Client)
    def __init__(
        self,
        url: str,
        *,
        http: HTTPClient | None = None,
        log: TrafficLog | None = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        self._wrap(common.Client(Threads(), url, http=unwrap(http), log=log, **options))

    cache = Shown[CardCache]()
    extensions = Shown[tuple[str, ...]]()
    activated_extensions = Shown[tuple[str, ...]]()

    close = blocks(common.Client.aclose)
    use_extensions = plain(common.Client.use_extensions)
    card = blocks(common.Client.card)
    card_omissions = blocks(common.Client.card_omissions)
    extended_card = blocks(common.Client.extended_card)
    interface = blocks(common.Client.interface)
    ask = blocks(common.Client.ask)
    send = blocks(common.Client.send)
    stream = plain(common.Client.stream, TaskStream)
    subscribe = plain(common.Client.subscribe, TaskStream)
    get_task = blocks(common.Client.get_task)
    cancel_task = blocks(common.Client.cancel_task)
    list_tasks = blocks(common.Client.list_tasks)
    iter_tasks = plain(common.Client.iter_tasks, Iterator[Task])  # type: ignore[type-abstract]
    set_push_config = blocks(common.Client.set_push_config)
    get_push_config = blocks(common.Client.get_push_config)
    list_push_configs = blocks(common.Client.list_push_configs)
    delete_push_config = blocks(common.Client.delete_push_config)
    read = blocks(common.Client.read)
    save = blocks(common.Client.save)


class PushReceiver(Face, of=common.PushReceiver):
    @parameters_of(common.PushReceiver)
    def __init__(self, *args: Any, **options: Any) -> None:
        self._wrap(common.PushReceiver(Threads(), *args, **options))

    __call__ = blocks(common.PushReceiver.__call__)

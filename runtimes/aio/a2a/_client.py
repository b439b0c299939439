"""The A2A client and the push receiver, on asyncio and trio."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Unpack

from sansio.a2a import Task
from sansio.a2a.flows import PushReader

from ...common import a2a as common
from ...common._binding import options_of
from .._runtime import AnyLoop

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog
    from ..http import Client as HTTPClient


class Client(common.Client):
    __doc__ = common.Client.__doc__

    @options_of(common.Client)
    def __init__(
        self,
        url: str,
        *,
        http: HTTPClient | None = None,
        log: TrafficLog | None = None,
        **options: Unpack[common.AgentOptions],
    ) -> None:
        super().__init__(AnyLoop(), url, http=http, log=log, **options)


class PushReceiver(common.PushReceiver):
    __doc__ = common.PushReceiver.__doc__

    def __init__(
        self,
        on_task: Callable[[Task], object],
        *,
        token: str | None,
        max_size: int = PushReader.MAX_SIZE,
    ) -> None:
        super().__init__(AnyLoop(), on_task, token=token, max_size=max_size)

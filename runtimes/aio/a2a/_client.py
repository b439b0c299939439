"""The A2A client and the push receiver, on asyncio and trio."""

from __future__ import annotations

from typing import Any

from ...common import a2a as common
from ...common._binding import parameters_of
from .._runtime import AnyLoop


class Client(common.Client):
    __doc__ = common.Client.__doc__

    @parameters_of(common.Client)
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(AnyLoop(), *args, **options)


class PushReceiver(common.PushReceiver):
    __doc__ = common.PushReceiver.__doc__

    @parameters_of(common.PushReceiver)
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(AnyLoop(), *args, **options)

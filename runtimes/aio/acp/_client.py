"""The ACP client, on asyncio and trio."""

from typing import Any

from ...common._binding import parameters_of
from ...common.acp import _client as common
from .._runtime import EventLoop


class Client(common.Client):
    __doc__ = common.Client.__doc__

    @parameters_of(common.Client[common.ClientContext])
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(EventLoop(), *args, **options)

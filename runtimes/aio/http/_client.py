"""The HTTP client, on asyncio and trio."""

from __future__ import annotations

from typing import Unpack

from ...common import http as common
from ...common._binding import options_of
from .._runtime import AnyLoop


class Client(common.Client):
    __doc__ = common.Client.__doc__

    @options_of(common.Client)
    def __init__(self, **options: Unpack[common.ClientOptions]) -> None:
        super().__init__(AnyLoop(), **options)

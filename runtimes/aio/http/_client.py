"""The HTTP client, on asyncio and trio."""

from __future__ import annotations

from typing import Any

from ...common import http as common
from ...common._binding import parameters_of
from .._runtime import AnyLoop


class Client(common.Client):
    __doc__ = common.Client.__doc__

    @parameters_of(common.Client)
    def __init__(self, **options: Any) -> None:
        super().__init__(AnyLoop(), **options)

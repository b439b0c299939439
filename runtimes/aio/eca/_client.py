"""The ECA client, bound to asyncio and trio."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

from ..._os.command import Text
from ...common import eca as common
from ...common._binding import options_of
from ...common.transports import Transport
from .._jsonrpc import Context
from .._runtime import EventLoop


class Client(common.Client):
    __doc__ = common.Client.__doc__
    _context = Context

    @options_of(common.Client)
    def __init__(
        self,
        command: Sequence[Text] | Transport | None = None,
        **options: Unpack[common.ClientOptions[Context]],
    ) -> None:
        super().__init__(EventLoop(), command, **options)  # type: ignore[arg-type]

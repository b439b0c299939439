"""The ACP client, on asyncio and trio."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from ...common._binding import options_of
from ...common.acp import _client as common
from ...common.acp._options import ClientOptions
from .._runtime import EventLoop

if TYPE_CHECKING:
    from ..._os.command import Text
    from ...common.transports import AnyTransport


class Client(common.Client):
    __doc__ = common.Client.__doc__

    @options_of(common.Client)
    def __init__(
        self, agent: Sequence[Text] | str | AnyTransport, **options: Unpack[ClientOptions]
    ) -> None:
        super().__init__(EventLoop(), agent, **options)

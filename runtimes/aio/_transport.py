"""Memory pairs and frames on asyncio and trio."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, TypeVar

from sansio import Decoder

from ..common._binding import bind
from ..common.transports import _frames, _memory
from ..common.transports._stream import AnyTransport as AnyTransport
from ..common.transports._stream import MessageTransport as MessageTransport
from ..common.transports._stream import Stream as Stream
from ..common.transports._stream import Transport as Transport
from ._runtime import EventLoop

if TYPE_CHECKING:
    from .._os.traffic import TrafficLog

T = TypeVar("T")

memory_pair = bind(_memory.memory_pair, EventLoop)


def read_frames(
    transport: Transport, decoder: Decoder[T], *, log: TrafficLog | None = None
) -> AsyncIterator[T]:
    return _frames.read_frames(EventLoop(), transport, decoder, log=log)


read_frames.__doc__ = _frames.read_frames.__doc__

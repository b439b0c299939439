"""Streaming protocols as pure state machines: bytes go in, events come out."""

from ._errors import (
    ConnectionClosed,
    LocalProtocolError,
    ProtocolError,
    RemoteProtocolError,
    SansioError,
)
from ._framing import ACCELERATED, Decoder, Noise, iter_frames
from ._public import publish

__all__ = [
    "ACCELERATED",
    "ConnectionClosed",
    "Decoder",
    "LocalProtocolError",
    "Noise",
    "ProtocolError",
    "RemoteProtocolError",
    "SansioError",
    "iter_frames",
]

publish(globals())

"""Streaming protocols as pure state machines: bytes go in, events come out."""

from ._errors import (
    ConnectionClosed,
    JSONError,
    LocalProtocolError,
    ProtocolError,
    RemoteProtocolError,
    SansioError,
)
from ._framing import ACCELERATED, Decoder, Noise, iter_frames
from ._json import dumps, loads
from ._public import publish

__all__ = [
    "ACCELERATED",
    "ConnectionClosed",
    "Decoder",
    "JSONError",
    "LocalProtocolError",
    "Noise",
    "ProtocolError",
    "RemoteProtocolError",
    "SansioError",
    "dumps",
    "iter_frames",
    "loads",
]

publish(globals())

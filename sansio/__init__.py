"""Streaming protocols as pure state machines: bytes go in, events come out."""

from ._errors import ConnectionClosed, LocalProtocolError, ProtocolError, RemoteProtocolError
from ._framing import ACCELERATED, Decoder, Noise, iter_frames

__all__ = [
    "ACCELERATED",
    "ConnectionClosed",
    "Decoder",
    "LocalProtocolError",
    "Noise",
    "ProtocolError",
    "RemoteProtocolError",
    "iter_frames",
]

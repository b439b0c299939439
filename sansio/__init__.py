"""Streaming protocols as pure state machines: bytes go in, events come out."""

from ._errors import ConnectionClosed, LocalProtocolError, ProtocolError, RemoteProtocolError

__all__ = ["ConnectionClosed", "LocalProtocolError", "ProtocolError", "RemoteProtocolError"]

"""HTTP/1.1 for streams and RPC."""

from ._headers import Headers

__all__ = ["Headers"]

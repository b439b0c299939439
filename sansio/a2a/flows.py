"""An A2A client's work, as the flows of `sansio.http.flows`, for any HTTP client to drive."""

from sansio._public import publish

from ._artifacts import file_name, joined_parts
from ._cache import CachedCard
from ._credentials import PendingSecret
from ._download import Chunk
from ._options import AgentOptions, ListOptions, SendOptions
from ._pushes import PushReader
from ._remote import RemoteAgent

__all__ = [
    "AgentOptions",
    "CachedCard",
    "Chunk",
    "ListOptions",
    "PendingSecret",
    "PushReader",
    "RemoteAgent",
    "SendOptions",
    "file_name",
    "joined_parts",
]

publish(globals())

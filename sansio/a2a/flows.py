"""An A2A client's work, as the flows of `sansio.http.flows`, for any HTTP client to drive."""

from sansio._public import publish

from ._artifacts import Chunk, file_name, joined_parts
from ._cache import CachedCard
from ._credentials import PendingSecret
from ._remote import RemoteAgent

__all__ = ["CachedCard", "Chunk", "PendingSecret", "RemoteAgent", "file_name", "joined_parts"]

publish(globals())

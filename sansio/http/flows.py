"""HTTP work of several steps, written once for every runtime.

A flow is a generator. It yields an effect and is sent the result, or has the error thrown into
it, and it runs another flow with `yield from`. `Client.run` and `Client.stream` drive flows, and
so can a loop of your own over another HTTP client. When a flow ends, in any way, its driver
closes the responses that are still open, so a flow never yields from a `finally`.
"""

from sansio._public import publish

from ._effects import Close, Effect, Emit, Flow, Now, Open, Random, Read, Resolve, Sleep
from ._event_source import events
from ._frames import FrameReader, MessageReader, ndjson
from ._requests import check, chunks, fetch, follow, read_body
from ._retries import Retries
from ._rpc import call, notify

__all__ = [
    "Close",
    "Effect",
    "Emit",
    "Flow",
    "FrameReader",
    "MessageReader",
    "Now",
    "Open",
    "Random",
    "Read",
    "Resolve",
    "Retries",
    "Sleep",
    "call",
    "check",
    "chunks",
    "events",
    "fetch",
    "follow",
    "ndjson",
    "notify",
    "read_body",
]

publish(globals())

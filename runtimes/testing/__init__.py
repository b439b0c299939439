"""Tools for your tests: checks for decoders, transports and runtimes, and a faulty link.

`sansio.runtimes.testing.strategies` has Hypothesis strategies, and needs that package.
"""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from ._conformance import (
        check_async_message_transport,
        check_async_transport,
        check_message_transport,
        check_transport,
    )
    from ._faulty import AsyncFaultyTransport, FaultyTransport
    from ._fuzzing import FuzzTarget, check_decoder
    from ._runtime_check import check_runtime
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._conformance": [
                "check_async_message_transport",
                "check_async_transport",
                "check_message_transport",
                "check_transport",
            ],
            "._faulty": ["AsyncFaultyTransport", "FaultyTransport"],
            "._fuzzing": ["FuzzTarget", "check_decoder"],
            "._runtime_check": ["check_runtime"],
        },
    )

__all__ = [
    "AsyncFaultyTransport",
    "FaultyTransport",
    "FuzzTarget",
    "check_async_message_transport",
    "check_async_transport",
    "check_decoder",
    "check_message_transport",
    "check_runtime",
    "check_transport",
]

"""For users' tests: a check for transports, and transports that misbehave by a seed.

`sansio.runtimes.testing.strategies` has Hypothesis strategies, and needs that package.
"""

from ._conformance import check_async_transport, check_transport
from ._faulty import AsyncFaultyTransport, FaultyTransport

__all__ = ["AsyncFaultyTransport", "FaultyTransport", "check_async_transport", "check_transport"]

"""All I/O: `aio` for asyncio and trio, `blocking` for threads, and `common` for any `Runtime`."""

from sansio._public import publish

from .common._runtime import Ending, File, Runtime, Scope, Signal, Watch

__all__ = ["Ending", "File", "Runtime", "Scope", "Signal", "Watch"]

publish(globals())

"""All I/O: `aio` for asyncio and trio, `blocking` for threads, and `common` for any `Runtime`."""

from .common._runtime import Ending, Runtime, Scope, Signal

__all__ = ["Ending", "Runtime", "Scope", "Signal"]

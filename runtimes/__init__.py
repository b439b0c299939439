"""All I/O: `aio` for asyncio and trio, `blocking` for threads, and `common` for any `Runtime`."""

from .common._runtime import Ending, File, Runtime, Scope, Signal, Watch

__all__ = ["Ending", "File", "Runtime", "Scope", "Signal", "Watch"]

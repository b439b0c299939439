"""This library inside other people's. Each module imports its library, and nothing imports it.

- `starlette` has a response of server-sent events for FastAPI and Starlette.
- `broadcast` sends events to many subscribers who can resume, under any web framework.
- `asgi` keeps the event streams of Django or another framework from holding up a shutdown.
- `httpx` has this library's HTTP client on top of a client of httpx or httpx2.
"""

import importlib

__all__: list[str] = []


def __getattr__(name: str) -> object:
    if name not in ("asgi", "broadcast", "httpx", "starlette"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)

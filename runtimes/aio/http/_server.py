"""The built-in HTTP server, on asyncio and trio."""

from __future__ import annotations

from ...common import http as common
from ...common._binding import bind
from .._runtime import EventLoop

serve = bind(common.serve, EventLoop)

"""Serving an adapter's child as an agent, on asyncio and trio."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

import anyio

from ..._acp_bridge import BaseBridge, BridgePeer, Capture, Captured, CaptureOptions
from ..._command import Text
from .._process import spawn
from .._stdio import stdio
from .._transport import Transport
from ._agent import _Peer as _AgentPeer


class _Peer(BridgePeer, _AgentPeer):
    _spawn = staticmethod(spawn)


class Bridge(BaseBridge[_Peer]):
    """An agent that gives each session a translator, `adapter(session)`, and a child."""

    _peer_class = _Peer
    _blocking = False

    async def serve(self, transport: Transport | None = None) -> None:
        """Serve one client until it leaves, then end the children. Raise if one will not end."""
        peer = self._connect(transport or await stdio(), settings=self._settings)
        try:
            async with peer:
                await peer.wait_closed()
        finally:
            with anyio.CancelScope(shield=True):
                await peer._drive(peer._cleaning_up())


async def capture(
    argv: Sequence[Text],
    *,
    timeout: float = 5,
    max_bytes: int = 1024 * 1024,
    **options: Unpack[CaptureOptions],
) -> Captured:
    """Run a finite command in the environment of a bridge's child, and return what it printed.

    Past `timeout` this raises `TimeoutError`, and past `max_bytes` `RemoteProtocolError`.
    """
    bounds = Capture(argv, timeout, max_bytes, options)
    async with await spawn(argv, **bounds.spawn_options) as child:
        try:
            with anyio.move_on_after(timeout):
                await child.send_eof()
                while data := await child.receive():
                    bounds.add(data)
                return Captured(bytes(bounds.output), await child.wait(), child.stderr)
            raise bounds.timed_out()
        finally:
            child.kill()

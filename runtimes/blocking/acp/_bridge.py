"""Serving an adapter's child as an agent, with threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

from ..._acp_bridge import BaseBridge, BridgePeer, Capture, Captured, CaptureOptions
from ..._command import Text
from ..._link import deadline_after, time_left
from .._process import spawn
from .._stdio import stdio
from .._transport import Transport
from ._agent import _Peer as _AgentPeer


class _Peer(BridgePeer, _AgentPeer):
    _spawn = staticmethod(spawn)


class Bridge(BaseBridge[_Peer]):
    """An agent that gives each session a translator, `adapter(session)`, and a child."""

    _peer_class = _Peer
    _blocking = True

    def serve(self, transport: Transport | None = None) -> None:
        """Serve one client until it leaves, then end the children. Raise if one will not end."""
        with self._connect(transport or stdio(), settings=self._settings) as peer:
            try:
                peer.wait_closed()
            finally:  # Inside the block, whose end waits for the threads that own the children.
                with peer._lock:
                    peer._stop()
                peer._drive(peer._cleaning_up())


def capture(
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
    deadline = deadline_after(timeout)
    with spawn(argv, **bounds.spawn_options) as child:
        try:
            child.send_eof()
            while data := child.receive(timeout=time_left(deadline)):
                bounds.add(data)
            status = child.wait(timeout=time_left(deadline))
            return Captured(bytes(bounds.output), status, child.stderr)
        except TimeoutError:
            raise bounds.timed_out() from None
        finally:
            child.kill()

"""The host that serves an ECA server as an ACP agent, on asyncio or trio."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from functools import partial

from sansio import acp
from sansio.bridges.eca_to_acp import ECAAdapter

from ..aio import TrafficLog, Transport
from ..aio.acp import Bridge

__all__ = ["serve"]

_logger = logging.getLogger("sansio.bridges")


async def serve(
    command: Sequence[str],
    *,
    transport: Transport | None = None,
    max_sessions: int = 64,
    log: TrafficLog | None = None,
) -> None:
    """Be an ACP agent for one client until it leaves, and run an ECA server for each session.

    Args:
        command: The server's command line, such as `["eca", "server"]`. It runs in this process's
            directory, and with its whole environment, which has the providers' keys.
        transport: The connection to the client. The default is standard input and output.
        max_sessions: The most sessions, and so servers, that the client may have open.
        log: A traffic log, which records the ACP side.
    """
    adapter = partial(
        ECAAdapter,
        argv=command,
        cwd=os.getcwd(),
        process_id=os.getpid(),
        on_message=partial(_logger.warning, "%s"),
    )
    bridge = Bridge(
        adapter,
        capabilities=ECAAdapter.CAPABILITIES,
        methods=ECAAdapter.METHODS,
        info=acp.Implementation("sansio-eca-to-acp", "1.0.0", "ECA"),
        inherit_env=True,
        max_sessions=max_sessions,
        log=log,
    )
    await bridge.serve(transport)

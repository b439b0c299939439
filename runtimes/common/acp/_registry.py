"""Reading the registry of agents."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sansio import acp

from .._runtime import Runtime

if TYPE_CHECKING:
    from ..._os.command import Text
    from ..._os.traffic import TrafficLog

_MAX_BYTES = 16 * 1024 * 1024


async def load_registry(
    rt: Runtime,
    source: Text = acp.REGISTRY_URL,
    *,
    timeout: float = 30,
    log: TrafficLog | None = None,
) -> acp.Registry:
    """Read the registry of agents from a URL or a file. Nothing is installed or run.

    It raises `OSError` or `HTTPError` if it cannot be read within `timeout` seconds, and
    `RemoteProtocolError` if it is no registry. `log` records the traffic.
    """
    if not (isinstance(source, str) and source.lower().startswith(("http://", "https://"))):
        return acp.Registry.parse(await rt.threaded(_read, source))
    from ..http import Client

    async with Client(rt, total_timeout=timeout, log=log) as client:
        response = await client.fetch(source, max_size=_MAX_BYTES)
    return acp.Registry.parse(response.body)


def _read(path: Text) -> bytes:
    with open(path, "rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise OSError(f"the registry is over the limit of {_MAX_BYTES} bytes")
    return data

"""How an HTTP client gets its connections."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Protocol

import attrs

from sansio.http._steps import Connect, Lookup, StartTLS

from .. import transports
from .._runtime import Runtime

if TYPE_CHECKING:
    import ssl


class Dial(Protocol):
    """A way of your own to reach a host, in place of `connect_tcp`. It is async on an event loop.

    It gives a transport, or raises an `OSError`. For https, the client adds TLS on top.
    """

    def __call__(self, host: str, port: int, /, *, timeout: float | None) -> Any: ...


@attrs.define
class Dialler:
    """Carries out the steps that make a connection."""

    _rt: Runtime
    _tls: ssl.SSLContext | None = None
    _unix_socket: str | os.PathLike[str] | None = None
    _dial: Dial | None = None

    async def perform(self, step: Lookup | Connect | StartTLS, timeout: float | None) -> Any:
        if isinstance(step, Lookup):
            return await transports.look_up(self._rt, step.host, timeout=timeout)
        if isinstance(step, Connect):
            return await self._connect(step, timeout)
        import ssl  # It is slow to load, as the system's certificates are, so both wait for https.

        self._tls = self._tls or ssl.create_default_context()
        return await transports.start_tls(
            self._rt, step.transport, self._tls, server_hostname=step.tls_name, timeout=timeout
        )

    async def _connect(self, step: Connect, timeout: float | None) -> transports.Stream:
        rt = self._rt
        if self._unix_socket is not None:
            return await transports.connect_unix(rt, self._unix_socket, timeout=timeout)
        if self._dial is not None:
            host = step.addresses[0] if step.addresses else step.host
            return transports.adapt(rt, await rt.call(self._dial, host, step.port, timeout=timeout))
        return await transports.connect_tcp(
            rt, step.host, step.port, addresses=step.addresses, timeout=timeout
        )

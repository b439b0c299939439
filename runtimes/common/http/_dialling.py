"""How an HTTP client gets its connections."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Protocol

from sansio.http._steps import Connect, Lookup, StartTLS

from .. import transports
from .._runtime import Runtime
from .._waits import deadline_after, time_left

if TYPE_CHECKING:
    import ssl


class Dial(Protocol):
    """A way of your own to reach a host, in place of `connect_tcp`. It is async on an event loop.

    It gives a transport, or raises an `OSError`. For https, the client adds TLS on top.
    """

    def __call__(self, host: str, port: int, /, *, timeout: float | None) -> Any: ...


class Dialler:
    def __init__(
        self,
        rt: Runtime,
        tls: ssl.SSLContext | None,
        unix_socket: str | os.PathLike[str] | None,
        dial: Dial | None,
    ) -> None:
        self._rt, self._tls, self._unix_socket, self._dial = rt, tls, unix_socket, dial

    async def perform(self, step: object, timeout: float | None) -> Any:
        deadline = deadline_after(self._rt, timeout)
        if isinstance(step, Lookup):
            return await transports.look_up(self._rt, step.host, timeout=timeout)
        assert isinstance(step, Connect | StartTLS)
        plain = await self._connect(step, timeout) if isinstance(step, Connect) else step.transport
        if step.tls_name is None:
            return plain
        try:
            left = time_left(self._rt, deadline)
            return await transports.start_tls(
                self._rt, plain, self._context(), server_hostname=step.tls_name, timeout=left
            )
        except BaseException:
            plain._abort()
            raise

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

    def _context(self) -> ssl.SSLContext:
        if self._tls is None:
            import ssl  # Loading it and the system's certificates is slow, so it waits for https.

            self._tls = ssl.create_default_context()
        return self._tls

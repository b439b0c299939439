"""A helper command of an adapter's, such as one that asks a program for its version."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from sansio import RemoteProtocolError, acp

from ..._os.adapters import child_environment
from ..._os.command import Text
from .._runtime import Runtime
from .._waits import time_left
from ..transports import spawn


@attrs.frozen
class Captured:
    """What `capture` returns: a helper command's `output` and its exit status.

    If stderr was not merged into the output, `stderr` has the end of it. A status other than 0 is
    not an error here, so check `returncode`.
    """

    output: bytes
    returncode: int
    stderr: str = ""


async def capture(
    rt: Runtime,
    argv: Sequence[Text],
    *,
    timeout: float = 5,
    max_bytes: int = 1024 * 1024,
    adapter: acp.Adapter | None = None,
    cwd: Text | None = None,
    env: Mapping[str, str | None] | None = None,
    inherit_env: bool = False,
    merge_stderr: bool = True,
) -> Captured:
    """Run a finite command, and return what it printed.

    It has the environment that a `Bridge` with this `env` and `inherit_env` gives the child of
    `adapter`. After `timeout` seconds this raises `TimeoutError`, and after `max_bytes` of output
    `RemoteProtocolError`. Either way the command is killed.
    """
    if not 0 < timeout < 1e9 or max_bytes < 0:
        raise ValueError("timeout must be finite and above 0, and max_bytes not negative")
    env, output = child_environment(adapter, env, inherit_env), bytearray()
    deadline = rt.now() + timeout
    async with await spawn(
        rt, argv, cwd=cwd, env=env, inherit_env=False, stderr="stdout" if merge_stderr else "keep"
    ) as child:
        try:
            await child.send_eof()
            while data := await child.receive(timeout=time_left(rt, deadline)):
                output += data
                if len(output) > max_bytes:
                    raise RemoteProtocolError(
                        f"{argv[0]!r} printed over the limit of {max_bytes} bytes (max_bytes)",
                        completed=[bytes(output[:max_bytes])],
                    )
            status = await child.wait(timeout=time_left(rt, deadline))
            return Captured(bytes(output), status, child.stderr)
        except TimeoutError:
            reason = f"{argv[0]!r} did not finish within {timeout:g} s (timeout)"
            raise TimeoutError(reason) from None
        finally:
            child.kill()

"""Whose a task is, and who holds it.

A store knows an owner and a worker as plain text, so all that is said in them is said here.

| Owner | Of |
|---|---|
| `NAME␟TENANT` | a task |
| `NAME␟TENANT␟ISSUER` | a task of a caller whose name is from an issuer |
| either, after `␞` | an exchange that ended in a bare message, which no caller can get or list |
| `NAME` | a task from before tenants were kept, which its caller reaches under any tenant |

The worker of a task that has been handed off is `away:DEADLINE:TOKEN`, and has no lease. The
deadline is in microseconds since 1970, and the token tells one holder from the next.
"""

from __future__ import annotations

from typing import NamedTuple

from ...http import Headers
from ._auth import Identity
from ._effects import Host
from .storage import EXCHANGE, TENANT


class Caller(NamedTuple):
    """What a request says of itself, apart from its operation."""

    identity: Identity
    tenant: str = ""
    version: str = "1.0"
    extensions: tuple[str, ...] = ()
    headers: Headers = Headers()

    @classmethod
    def of(cls, owner: str) -> Caller:
        name, tenant, issuer, *_ = *owner.split(TENANT), "", ""
        return cls(Identity(name, issuer=issuer), tenant)

    @property
    def owner(self) -> str:
        """The owner of this caller's new tasks."""
        issuer = self.identity.issuer
        return self.identity.name + TENANT + self.tenant + (issuer and TENANT + issuer)

    @property
    def owners(self) -> tuple[str, str]:
        """The owners whose tasks this caller can reach."""
        return self.owner, self.identity.name

    @property
    def exchanges(self) -> str:
        """The owner of this caller's exchanges."""
        return EXCHANGE + self.owner


def away_worker(host: Host, timeout: float) -> str:
    """Return a new holder's name, for a task that is to be done within that many seconds."""
    if not 0 < timeout <= 1e9:
        raise ValueError(f"timeout is a number of seconds above 0, and finite, not {timeout!r}")
    return f"away:{round((host.wall_time() + timeout) * 1e6)}:{host.new_id()}"


def is_overdue(host: Host, worker: str) -> bool:
    deadline = deadline_of(worker)
    return deadline is not None and deadline <= host.wall_time() * 1e6


def deadline_of(worker: str) -> int | None:
    """Return the deadline of a task that has been handed off, and None for any other."""
    return int(worker.split(":")[1]) if worker.startswith("away:") else None

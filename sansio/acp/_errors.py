"""The errors that ACP adds to those of JSON-RPC."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .._errors import LocalProtocolError, SansioError
from ..jsonrpc import RPCError

if TYPE_CHECKING:
    from ._handshake import AuthMethod

AUTH_REQUIRED = -32000
RESOURCE_NOT_FOUND = -32002


class CapabilityError(LocalProtocolError):
    """Raised for a message that needs a capability which the peer did not advertise.

    Nothing was sent, and the connection goes on. `capability` has the path of what is missing, such
    as "agentCapabilities.loadSession". Trying again will not help.
    """

    def __init__(self, capability: str, needed_by: str) -> None:
        super().__init__(capability, needed_by)
        self.capability = capability

    def __str__(self) -> str:
        return f"{self.args[1]} needs {self.capability}, which the peer did not advertise"


class AuthenticationRequired(RPCError):
    """The error -32000, by which an agent says that the client must log in first.

    An agent's handler raises it. At the client, `methods` has the ways to log in that the agent
    offers: pass the id of one to `Client.authenticate`, and try again.
    """

    def __init__(
        self,
        message: str = "Authentication required",
        data: Any = None,
        methods: Iterable[AuthMethod] = (),
    ) -> None:
        super().__init__(AUTH_REQUIRED, message, data)
        self.methods = tuple(methods)
        self.args = (message, data, self.methods)

    def __str__(self) -> str:
        offers = "; ".join(
            f"{method.id} ({': '.join(filter(None, [method.name, method.description]))})"
            for method in self.methods
        )
        return f"{super().__str__()}. The agent's authentication methods: {offers or 'none'}"


class Overflow(SansioError):
    """Raised by a reader that fell so far behind that its oldest notifications were dropped.

    `dropped` says how many are gone. Read again to get the rest.
    """

    def __init__(self, dropped: int, limit: str) -> None:
        super().__init__(dropped, limit)
        self.dropped = dropped

    def __str__(self) -> str:
        return f"{self.dropped} unread notifications were dropped, at the limit of {self.args[1]}"


def not_found(what: str, name: str) -> RPCError:
    return RPCError(RESOURCE_NOT_FOUND, f"there is no {what} {name!r:.200}")

"""The decoder of a body that is one message."""

from __future__ import annotations

from ._errors import RemoteProtocolError
from ._framing import BOM


def too_large(what: str, max_size: int) -> RemoteProtocolError:
    return RemoteProtocolError(
        f"{what} is over the limit of {max_size} bytes; "
        "raise max_size if bodies this large are expected"
    )


class WholeBody:
    """Gives the body at its end, unless it is blank. `what` names it in an error."""

    def __init__(self, what: str, max_size: int) -> None:
        self._what, self._max_size = what, max_size
        self._body = bytearray()

    def receive_data(self, data: bytes) -> list[bytes]:
        self._body += data
        if len(self._body) > self._max_size:
            self._body.clear()
            raise too_large(self._what, self._max_size)
        return []

    def receive_eof(self) -> list[bytes]:
        body = bytes(self._body).removeprefix(BOM)
        self._body.clear()
        return [body] if body.strip() else []

"""What the built-in servers decide around each exchange, whichever runtime they are on.

    while goes_on:
        while awaits_input:  send what is queued, and receive
        if begin:            answer, send, produce any stream, and `finish` if all of it went out
    if lingers:              shut the sending side down, and discard input

An exchange that has begun and does not finish was cut off, which ends the connection at once.
"""

from __future__ import annotations

from ._connection import ServerConnection, _State
from ._limits import Limits, too_busy
from ._messages import RequestRejected, ServerRequest, ServerResponse, StreamResponse
from ._upload import Budget

LINGER = 2.0  # Seconds for a refused client to stop sending and read its reply.


class Conversation(ServerConnection):
    """A connection that is `admitted`, or else is told that the server is full.

    `stopping` is whether the server has begun to shut down.
    """

    def __init__(
        self, *, now: float, limits: Limits, scheme: str, budget: Budget, peer: str, admitted: bool
    ) -> None:
        super().__init__(now=now, limits=limits, scheme=scheme, peer=peer)
        self._admitted, self._budget = admitted, budget
        self.send_timeout = limits.send_timeout if admitted else LINGER
        self.busy = False  # Between `begin` and `finish`, when a shutdown waits for the reply.
        self.request: ServerRequest | None = None  # None if not even its head could be read.
        self.rejection: ServerResponse | None = None  # The reply, in place of the application's.

    @property
    def has_request(self) -> bool:
        """Whether a request has got as far as its body, or further."""
        return self.busy or self._head is not None

    def goes_on(self, stopping: bool) -> bool:
        return not (self.busy or stopping or self._state is _State.CLOSED)

    def lingers(self, stopping: bool) -> bool:
        return not (self.busy or stopping) and self.should_linger

    def awaits_input(self, now: float) -> bool:
        """False once there is a `request` or a `rejection`, or the connection has closed."""
        try:
            if not self._admitted:
                self.refuse()
                raise too_busy(self._limits)
            self.request = self.next_request(now)
        except RequestRejected as rejected:
            self.request, self.rejection = self.pending, rejected.response
            return False
        return self.request is None and self._state is not _State.CLOSED

    def begin(self, stopping: bool) -> bool:
        """Whether to answer. A request that came with the shutdown gets no reply."""
        self.busy = not stopping and self._state is not _State.CLOSED
        return self.busy

    def answer(
        self, response: ServerResponse | StreamResponse, date: float
    ) -> StreamResponse | None:
        """Queue the reply. Return it if it has a body that is still to be produced."""
        self.respond(response, date=date)
        self.request = None  # A stream may last for days.
        return response if isinstance(response, StreamResponse) and self.streaming else None

    def hand_over(self) -> bytes:
        """Leave HTTP for another protocol. Return the bytes that came behind the request."""
        self.close()
        rest, self._input = self._input, b""
        return rest

    def close(self) -> None:
        self._state = _State.CLOSED
        self._release()

    def finish(self, now: float) -> None:
        """The last byte of the reply has been written."""
        self.busy = False
        self.reply_sent(now)

"""The half of a connection that turns calls and answers into bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._errors import ConnectionClosed, LocalProtocolError
from .._json import JSONError, dumps
from ._calls import Deadlines, PendingCall, Suspects
from ._dialects import Cancellation, Framing
from ._errors import RPCError
from ._events import Id, RequestReceived
from ._method import Declared, Method, NotificationMethod
from ._model import Model, Notification, Request, result_reader, unstructure
from ._usual import Writer

_ERROR_ROOM = 4096  # However low `max_size` is, an error of this size can be sent.
_BATCH_ROOM = 200  # What a batch keeps free for each answer that it still owes, to be an error.


class TooLarge(LocalProtocolError):
    """A message would be over `max_size`, at which a peer with the same limit would hang up."""


class OwedBatch:
    """The responses to a received batch, which go out together once none is owed."""

    def __init__(self) -> None:
        self.responses: list[bytes] = []
        self.size = 1
        self.owed = 1  # For the batch itself, while it is being read.


class SendingHalf:
    """Queues messages, and remembers the open calls and requests, which `Connection` matches."""

    def __init__(
        self,
        framing: Framing | None,
        cancellation: Cancellation | None,
        write_usual: Writer,
        envelope: dict[str, str],
        batches: bool,
        first_id: int,
        max_size: int,
        max_depth: int,
    ) -> None:
        self._frame: Callable[[bytes], bytes] = framing.encode if framing else bytes
        self._cancellation, self._write_usual = cancellation, write_usual
        self._envelope, self._batches = envelope, batches
        self._max_size, self._max_depth = max_size, max_depth
        self._last_id = first_id - 1
        self._calls: dict[int, PendingCall] = {}
        self._deadlines = Deadlines(self._calls)
        self._suspects = Suspects()
        # The peer reads in order. So once it has answered a call with this id or a later one, it
        # has read every notification and response that was sent. None if it has.
        self._unconfirmed: int | None = None
        self._abandoned = 0  # Cancelled calls whose response may still be on its way.
        # By identity, since a peer may use one id, or null, for several requests at once.
        self._serving: dict[int, tuple[RequestReceived, OwedBatch | None]] = {}
        self._cancellable: dict[Id, RequestReceived] = {}
        self._cancelled: set[int] = set()
        self._group: list[bytes] | None = None
        self._group_id = 0
        self._outgoing: list[bytes] = []
        self._unsent = 0
        self._unsent_responses = 0
        self._closed: ConnectionClosed | None = None
        self._suspicion = ""

    def send_request(
        self,
        request: Request[Any] | Method[Any, Any] | str,
        params: Any = None,
        *,
        deadline: float | None = None,
    ) -> int:
        """Queue a call, and return its id. Without `params`, it has no such member.

        Unless it is cancelled, it ends in exactly one `CallSucceeded` or `CallFailed`.
        `deadline` is a time on the clock that you pass to `handle_timeout`. This raises
        `LocalProtocolError` if the params are not JSON or too large, and `ConnectionClosed` after
        the end.
        """
        if self._closed:
            raise self._closed_error()
        call_id, read = self._last_id + 1, None
        if type(request) is not str:
            if isinstance(request, Request):
                read = result_reader(type(request))  # type: ignore[arg-type]
            elif isinstance(request, Method):
                read = request._codecs[1].read
            request, params = _named(request, params, Request, Method)
        method: Any = request
        if self._group is None and (frame := self._write_usual(call_id, method, params)):
            self._outgoing.append(frame)
            self._unsent += len(frame)
        else:
            self._send({**self._envelope, "id": call_id}, method, params)
        self._calls[call_id] = (method, read, call_id if self._group is None else self._group_id)
        self._last_id = call_id
        if deadline is not None:
            self._deadlines.add(call_id, deadline)
        return call_id

    def send_notification(
        self, notification: Notification | NotificationMethod[Any] | str, params: Any = None
    ) -> None:
        """Queue a notification, which gets no answer. Write what `data_to_send` returns next.

        Like an answer, it may follow the end of the peer's stream. This raises
        `LocalProtocolError` if the params are not JSON, or are too large.
        """
        method: Any = notification
        if type(method) is not str:
            method, params = _named(method, params, Notification, NotificationMethod)
        if self._group is None and (frame := self._write_usual(None, method, params)):
            self._outgoing.append(frame)
            self._unsent += len(frame)
        else:
            self._send({**self._envelope}, method, params)
        if self._group is None:
            self._unconfirmed = self._last_id + 1

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Return a `with` block whose requests and notifications are queued as one batch.

        If the block raises, none of them is sent. Each call still ends in an event of its own.
        """
        if self._group is not None or not self._batches:
            raise LocalProtocolError("a batch cannot be nested, or sent when batches=False")
        group = self._group = list[bytes]()
        first = self._group_id = self._last_id + 1
        try:
            yield
            if len(body := b"[%b]" % b",".join(group)) > self._max_size:
                raise self._too_large("the batch", len(body))
            if group:
                self._outgoing.append(frame := self._frame(body))
                self._unsent += len(frame)
                if self._last_id < first:
                    self._unconfirmed = first
        except BaseException:
            for call_id in range(first, self._last_id + 1):
                self._calls.pop(call_id, None)
            raise
        finally:
            self._group = None

    def send_result(self, request: RequestReceived, result: Any = None) -> None:
        """Queue the answer to `request`, which must be the very event that was received.

        This raises `LocalProtocolError` if the request has been answered, or if `result` is not
        JSON or is too large. In the last two cases the answer is still owed, so send an error.
        """
        self._answer(request, "result", result)

    def send_error(self, request: RequestReceived, error: RPCError) -> None:
        """Queue an error response to `request`, in place of a result. See `send_result`."""
        self._answer(request, "error", error.to_json())

    def cancel(self, call_id: int) -> bool:
        """Give up on a call. Return False if it had already ended.

        No event ends the call after this, and a late response is a `StrayResponse`. If the
        connection has a `cancellation`, its notification is queued for the peer.
        """
        if self._calls.pop(call_id, None) is None:
            return False
        self._abandoned += 1
        self._suspects.errors.clear()
        if self._cancellation:
            self.send_notification(self._cancellation.method, {self._cancellation.key: call_id})
        return True

    def data_to_send(self) -> bytes:
        """Return the bytes of all queued messages, and forget them. Write them to the peer.

        Call it after each `send_` method and after each input. It returns empty bytes if nothing
        is queued.
        """
        if self._frame is bytes:
            raise LocalProtocolError("a connection with no framing has messages_to_send()")
        data = b"".join(self._outgoing)
        self._outgoing.clear()
        self._unsent = self._unsent_responses = 0
        return data

    def messages_to_send(self) -> list[bytes]:
        """Return the queued messages one by one, and forget them.

        This takes the place of `data_to_send` on a connection with no framing, as over WebSocket.
        """
        messages, self._outgoing = self._outgoing, []
        self._unsent = self._unsent_responses = 0
        return messages

    def _send(self, message: dict[str, Any], method: str, params: Any) -> None:
        message["method"] = method
        if params is not None:
            if type(params) is not dict and not isinstance(params, (Model, dict, list, tuple)):
                kind = type(params).__name__
                raise LocalProtocolError(f"params must be a dict, a list or None, not {kind}")
            message["params"] = params
        try:
            body = dumps(message, self._max_depth)
        except JSONError as error:
            raise LocalProtocolError(f"cannot send the params of {method!r:.80}: {error}") from None
        if len(body) > self._max_size:
            raise self._too_large(f"the message {method!r:.80}", len(body))
        if self._group is None:
            self._outgoing.append(frame := self._frame(body))
            self._unsent += len(frame)
        else:
            self._group.append(body)

    def _too_large(self, what: str, size: int) -> TooLarge:
        return TooLarge(f"{what} has {size} bytes, over the limit of {self._max_size} (max_size)")

    def _answer(self, request: RequestReceived, key: str, value: Any, typed: bool = False) -> None:
        token = id(request)
        if token not in self._serving:
            raise LocalProtocolError("the request has been answered, or is another connection's")
        batch = self._serving[token][1]
        if token in self._cancelled and not (self._cancellation and self._cancellation.answered):
            self._respond(None, batch)
        elif (
            key == "result" and not batch and (frame := self._write_usual(request.id, None, value))
        ):
            self._outgoing.append(frame)
            self._unsent += len(frame)
            self._unsent_responses += len(frame)
            self._unconfirmed = self._last_id + 1
        else:
            self._respond(self._response(request, key, value, typed, batch), batch)
        del self._serving[token]
        if self._cancelled:
            self._cancelled.discard(token)
        if self._cancellable.get(request.id) is request:
            del self._cancellable[request.id]

    def _response(
        self, request: RequestReceived, key: str, value: Any, typed: bool, batch: OwedBatch | None
    ) -> bytes:
        try:
            value = unstructure(value) if typed and not isinstance(value, Model) else value
            body = dumps({**self._envelope, "id": request.id, key: value}, self._max_depth)
        except (JSONError, RecursionError) as error:
            what = f"the {key} of {request.method!r:.80}"
            raise LocalProtocolError(f"cannot send {what}: {error}") from None
        size = len(body) + (batch.size + _BATCH_ROOM * (batch.owed - 1) + 1 if batch else 0)
        if size > self._max_size and (key == "result" or len(body) > _ERROR_ROOM):
            raise self._too_large(f"the response to {request.method!r:.80}", size)
        return body

    def _respond(self, body: bytes | None, batch: OwedBatch | None) -> None:
        if batch:
            if body:
                batch.responses.append(body)
                batch.size += len(body) + 1
            batch.owed -= 1
            if batch.owed or not batch.responses:
                return
            body = b"[%b]" % b",".join(batch.responses)
        if body:
            self._outgoing.append(frame := self._frame(body))
            self._unsent += len(frame)
            self._unsent_responses += len(frame)
            self._unconfirmed = self._last_id + 1

    def _closed_error(self) -> ConnectionClosed:
        """A copy for each caller, since an exception gathers the traceback of every raise."""
        assert self._closed
        return reworded(self._closed, f"{self._closed}{self._suspicion}")


def _named(what: Any, params: Any, typed: type, declared: type[Declared]) -> tuple[str, Any]:
    """Return the method's name and the params, however a message has been given."""
    if isinstance(what, str):
        return what, params
    if isinstance(what, typed) and hasattr(what, "METHOD") and params is None:
        return what.METHOD, what
    if isinstance(what, declared):
        return what.name, what._codecs[0].write(params)
    raise LocalProtocolError(
        f"expected a method name or a {declared.__name__} and its params, or a "
        f"{typed.__name__} with a METHOD, not {type(what).__name__}"
    )


def reworded(error: ConnectionClosed, message: str) -> ConnectionClosed:
    copy = ConnectionClosed(message, returncode=error.returncode, stderr=error.stderr)
    copy.__cause__ = error.__cause__
    return copy

"""One end of a JSON-RPC 2.0 conversation. Both ends are alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._errors import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from .._framing import MAX_SIZE, Noise, describe
from .._json import MAX_DEPTH, JSONError, dumps, loads
from ._calls import outline
from ._dialects import (
    CancellationChoice,
    FramingChoice,
    check_limits,
    choose_cancellation,
    choose_framing,
    find_message,
    looks_like_header,
)
from ._errors import ErrorCode, RPCError, ValidationError
from ._events import (
    CallFailed,
    CallSucceeded,
    CancelReceived,
    Event,
    Id,
    InvalidMessage,
    NotificationReceived,
    RequestReceived,
    StrayResponse,
)
from ._sending import OwedBatch, SendingHalf, reworded
from ._usual import short_ways

_ID_TYPES = (int, str, float, type(None))  # Compared with type(), since True is an int too.
_PARAMS_TYPES = (dict, list, type(None))  # The spec has no null, but real peers send it.


class Connection(SendingHalf):
    """Turns bytes into events, and calls and answers into bytes.

    Feed it with `receive_data`, queue messages with the `send_` methods, and after either write
    what `data_to_send` returns.

    Args:
        framing: `"ndjson"`, `"content-length"` or a `Framing` of your own. With `None`, whole
            messages go in by `receive_message` and out by `messages_to_send`.
        cancellation: The protocol whose cancel notification is sent and understood: `"lsp"`,
            `"acp"` or `"mcp"`. By default there is none.
        lenient: Report whatever is not JSON-RPC, such as a banner, as `Noise`, and do not
            answer it.
        batches: False refuses batches, as ACP and MCP do.
        jsonrpc_member: False leaves out the member `"jsonrpc": "2.0"` and does not ask for it,
            as Codex does.
        first_id: The id of the first call. Later ones count up from it.
        max_size: The most bytes in a message, in either direction.
        max_depth: The most levels of nesting in a message.
    """

    def __init__(
        self,
        framing: FramingChoice | None = "ndjson",
        *,
        cancellation: CancellationChoice | None = None,
        lenient: bool = False,
        batches: bool = True,
        jsonrpc_member: bool = True,
        first_id: int = 1,
        max_size: int = MAX_SIZE,
        max_depth: int = MAX_DEPTH,
    ) -> None:
        check_limits(1, max_size=max_size, max_depth=max_depth)
        chosen = None if framing is None else choose_framing(framing, max_size, lenient)
        self._decoder = chosen.decoder() if chosen else None
        cancel = None if cancellation is None else choose_cancellation(cancellation)
        self._cancel_method = cancel.method if cancel else None
        self._lenient = lenient
        self._version = None if jsonrpc_member else "2.0"  # What a missing member stands for.
        ways = short_ways(framing, jsonrpc_member, max_size, max_depth, self._cancel_method)
        self._read_usual, write_usual = ways
        envelope = {"jsonrpc": "2.0"} if jsonrpc_member else {}
        super().__init__(
            chosen, cancel, write_usual, envelope, batches, first_id, max_size, max_depth
        )

    def next_deadline(self) -> float | None:
        """Return the earliest deadline of the pending calls, or None if none has one.

        Wait for input no longer than that, and then call `handle_timeout`.
        """
        return self._deadlines.next()

    def handle_timeout(self, now: float) -> list[Event]:
        """Cancel the calls whose deadline is at or before `now`, a time on your own clock.

        Return a `CallFailed` with a `TimeoutError` for each. Call `data_to_send` afterwards.
        """
        events: list[Event] = []
        for call_id in self._deadlines.due(now):
            error = TimeoutError(f"the peer did not answer {self._calls[call_id][0]!r} in time")
            self.cancel(call_id)
            events.append(CallFailed(call_id, error))
        return events

    def receive_data(self, data: bytes) -> list[Event]:
        """Return the events that `data` completes. Call `data_to_send` afterwards.

        A framing fault closes the connection and raises `RemoteProtocolError`. Its `completed`
        has the events before the fault, then a `CallFailed` for each pending call.
        """
        if self._decoder is None:
            raise LocalProtocolError("a connection with no framing has receive_message()")
        if self._closed:
            raise self._too_late()
        try:
            return self._read(self._decoder.receive_data(data))
        except RemoteProtocolError as error:
            self._break(error, ConnectionClosed(f"the peer broke the framing: {error}"))
            raise

    def receive_message(self, message: bytes | str) -> list[Event]:
        """Return the events of one whole message, on a connection with no framing.

        Call `messages_to_send` afterwards, since an invalid message is answered with an error.
        """
        if self._closed:
            raise self._too_late()
        data = message.encode("utf-8", "surrogatepass") if isinstance(message, str) else message
        return self._read([bytes(data)])

    def receive_eof(self, cause: ConnectionClosed | None = None) -> list[Event]:
        """End the peer's stream, and fail every pending call, with `cause` if you know one.

        Requests can still be answered. An end inside a frame raises as `receive_data` does.
        """
        if self._closed:
            return []
        cause = cause or ConnectionClosed("the peer closed the connection")
        try:
            last = self._decoder.receive_eof() if self._decoder else []
        except RemoteProtocolError as error:
            self._break(error, reworded(cause, f"{error}; {cause}"))
            raise
        self._closed = cause
        return self._read(last) + self.close(cause)

    def close(self, cause: ConnectionClosed | None = None) -> list[Event]:
        """Stop receiving, though the peer's stream has not ended.

        Return a `CallFailed` for each pending call, whose error is a copy of `cause`. Requests
        that have arrived can still be answered.
        """
        if not self._closed:
            self._closed = cause or ConnectionClosed("the connection was closed by this side")
        calls = list(self._calls)
        self._calls.clear()
        return [CallFailed(call_id, self._closed_error()) for call_id in calls]

    def _too_late(self) -> LocalProtocolError:
        return LocalProtocolError(f"nothing more can be received: {self._closed}")

    def _break(self, error: RemoteProtocolError, cause: ConnectionClosed) -> None:
        cause.__cause__ = error
        error.completed = self._read(error.completed) + self.close(cause)

    def _read(self, frames: list[Any]) -> list[Event]:
        events: list[Event] = []
        read_usual = self._read_usual
        for frame in frames:
            event = read_usual(frame)
            if type(event) is NotificationReceived:
                events.append(event)
            elif type(event) is RequestReceived:
                self._cancellable[event.id], self._serving[id(event)] = event, (event, None)
                events.append(event)
            elif event and event.id in self._calls and not self._suspects.errors:
                method, read = self._end_call(event.id)
                events.append(_typed(event.id, event.result, method, read) if read else event)
            else:
                self._read_frame(frame, events)
        return events

    def _read_frame(self, frame: Any, events: list[Event]) -> None:
        if type(frame) is Noise:
            return events.append(frame)
        if len(frame) > self._max_size:  # With no framing, or a user's.
            return self._read_oversized(frame, events)
        try:
            message = loads(frame, self._max_depth)
        except JSONError as error:
            return self._read_unparsed(frame, error, events)
        marked = type(message) is dict and "jsonrpc" in message
        if self._lenient and not (marked or self._is_jsonrpc(message)):
            return events.append(Noise(frame))
        if type(message) is not list:
            return self._read_message(message, None, events)
        if message and self._batches:
            return self._read_batch(message, events)
        reason = "a batch cannot be empty" if self._batches else "batches are not supported"
        return events.append(self._refuse(ErrorCode.INVALID_REQUEST, reason))

    def _read_unparsed(self, frame: bytes, error: JSONError, events: list[Event]) -> None:
        reason = f"not JSON: {error}, in {describe(frame, 'ndjson')}"
        if self._decoder and looks_like_header(frame):
            self._suspicion = f"; the peer had sent {describe(frame, 'ndjson')}"
        start = find_message(frame) if self._lenient else 0
        try:
            message = loads(frame[start:], self._max_depth) if start > 0 else None
        except JSONError:
            message = None
        if self._is_jsonrpc(message):
            events.append(Noise(frame[:start]))
            self._read_message(message, None, events)
        elif start >= 0 and self._fail_unread(frame[start:], reason, events):
            pass
        elif self._lenient:
            events.append(Noise(frame))
        else:
            events.append(self._refuse(ErrorCode.PARSE_ERROR, reason))

    def _read_oversized(self, frame: bytes, events: list[Event]) -> None:
        reason = f"a message is over the limit of {self._max_size} bytes (max_size)"
        if not self._fail_unread(frame, reason, events):
            found = outline(frame)  # With its own id, a request's call ends at the peer.
            its_id = found[0].id if len(found) == 1 and not found[0].is_response else None
            events.append(self._refuse(ErrorCode.INVALID_REQUEST, reason, its_id))

    def _fail_unread(self, frame: bytes, reason: str, events: list[Event]) -> bool:
        """Fail the calls that an unreadable frame answers. Return whether there were any."""
        before = len(events)
        for its_id, is_response in outline(frame) if self._calls else ():
            if its_id is None and len(self._calls) == 1 and not (self._abandoned or self._lenient):
                (its_id,) = self._calls
            if is_response and its_id in self._calls:
                method = self._calls.pop(its_id)[0]
                error = RemoteProtocolError(f"cannot read the response to {method!r}: {reason}")
                # A last line with no newline was cut short, and why the peer left says more.
                failure = self._closed_error() if self._closed else error
                events.append(CallFailed(int(its_id), failure))
        return len(events) > before

    def _is_jsonrpc(self, message: Any) -> bool:
        if type(message) is list and message:
            message = message[0]
        if self._version:
            return self._is_plausible(message)
        return type(message) is dict and "jsonrpc" in message

    def _is_plausible(self, member: Any) -> bool:
        if type(member) is not dict:
            return False
        if "method" in member:
            return member.get("jsonrpc", self._version) == "2.0"
        return "id" in member and ("result" in member or "error" in member)

    def _read_batch(self, messages: list[Any], events: list[Event]) -> None:
        # Each bad member earns an error some fifty times its size, so their number is bounded.
        if len(messages) - sum(map(self._is_plausible, messages)) > 1024:
            reason = "a batch has more than 1024 members that are not JSON-RPC"
            events.append(self._refuse(ErrorCode.INVALID_REQUEST, reason))
            return
        batch = OwedBatch()
        for message in messages:
            self._read_message(message, batch, events)
        self._respond(None, batch)

    def _read_message(self, message: Any, batch: OwedBatch | None, events: list[Event]) -> None:
        its_id = None
        if type(message) is not dict:
            reason = "a message must be an object"
        elif "method" not in message:
            outcome = self._read_response(message)
            if outcome:
                events.append(outcome)
                if self._suspects.errors:
                    self._fail_suspects(events)
                return
            reason = "a message must have a method, a result or an error"
        else:
            method, params, its_id = message["method"], message.get("params"), message.get("id")
            if type(its_id) not in _ID_TYPES:
                reason, its_id = "id must be a string, a number or null", None
            elif message.get("jsonrpc", self._version) != "2.0":
                reason = 'jsonrpc must be "2.0"'
            elif type(method) is not str:
                reason = "method must be a string"
            elif type(params) not in _PARAMS_TYPES:
                reason = "params must be an object or an array"
            else:
                if "id" in message:
                    request = self._cancellable[its_id] = RequestReceived(its_id, method, params)
                    self._serving[id(request)] = (request, batch)
                    if batch:
                        batch.owed += 1
                    events.append(request)
                elif method != self._cancel_method:
                    events.append(NotificationReceived(method, params))
                else:
                    self._read_cancel(params, events)
                return
        events.append(self._refuse(ErrorCode.INVALID_REQUEST, reason, its_id, batch))

    def _read_response(self, message: dict[str, Any]) -> Event | None:
        call_id: Any = message.get("id")
        if type(call_id) not in (int, float) or call_id not in self._calls:
            if call_id is not None:
                self._abandoned = max(0, self._abandoned - 1)
            elif message.get("error") and self._unconfirmed is None and not self._abandoned:
                self._suspects.add(message["error"], self._last_id)
            return StrayResponse(message) if "result" in message or "error" in message else None
        method, read = self._end_call(call_id := int(call_id))
        result, error = message.get("result"), message.get("error")
        if error is not None and result is None:
            return CallFailed(call_id, RPCError.from_json(error))
        fault: RemoteProtocolError
        if error is not None or "result" not in message:
            fault = RemoteProtocolError(
                f"the response to {method!r} must have either a result or an error"
            )
            return CallFailed(call_id, fault)
        return _typed(call_id, result, method, read) if read else CallSucceeded(call_id, result)

    def _end_call(self, call_id: int) -> tuple[str, Any]:
        """Note that a call has been answered. Return its method, and its result's reader."""
        if self._unconfirmed is not None and call_id >= self._unconfirmed:
            self._unconfirmed = None
        return self._calls.pop(call_id)[:2]

    def _fail_suspects(self, events: list[Event]) -> None:
        for call_id, error in self._suspects.convict(self._calls):
            del self._calls[call_id]
            events.append(CallFailed(call_id, RPCError.from_json(error)))

    def _read_cancel(self, params: Any, events: list[Event]) -> None:
        assert self._cancellation
        its_id = params.get(self._cancellation.key, ()) if type(params) is dict else ()
        if type(its_id) not in _ID_TYPES:
            events.append(InvalidMessage(f"{self._cancellation.method} names no request"))
        elif request := self._cancellable.pop(its_id, None):  # type: ignore[arg-type]
            self._cancelled.add(id(request))
            events.append(CancelReceived(request))

    def _refuse(
        self, code: int, reason: str, its_id: Id = None, batch: OwedBatch | None = None
    ) -> InvalidMessage:
        if batch:
            batch.owed += 1
        error = RPCError(code, reason).to_json()
        self._respond(dumps({**self._envelope, "id": its_id, "error": error}), batch)
        return InvalidMessage(reason)


def _typed(call_id: int, result: Any, method: str, read: Callable[[Any], Any]) -> Event:
    try:
        return CallSucceeded(call_id, read(result))
    except ValidationError as invalid:
        invalid.reason += f", in the result of {method!r}"
        return CallFailed(call_id, invalid)
    except Exception as failure:  # The result type's own code has raised.
        return CallFailed(call_id, failure)

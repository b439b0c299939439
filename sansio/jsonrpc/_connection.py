"""One end of a JSON-RPC 2.0 conversation. Both ends are alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._errors import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from .._framing import MAX_SIZE, Noise, describe
from .._json import MAX_DEPTH, JSONError, dumps, loads
from ._calls import Deadlines, PendingCall, Suspects, outline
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
from ._method import Declared, Method, NotificationMethod
from ._model import Model, Notification, Request, result_reader, unstructure
from ._usual import short_ways

_ID_TYPES = (int, str, float, type(None))  # Compared with type(), since True is an int too.
_PARAMS_TYPES = (dict, list, type(None))  # The spec has no null, but real peers send it.
_ERROR_ROOM = 4096  # However low `max_size` is, an error of this size can be sent.
_BATCH_ROOM = 200  # What a batch keeps free for each answer that it still owes, to be an error.


class TooLarge(LocalProtocolError):
    """A message would be over `max_size`, at which a peer with the same limit would hang up."""


class _Batch:
    """The responses to a received batch, which go out together once none is owed."""

    def __init__(self) -> None:
        self.responses: list[bytes] = []
        self.size = 1
        self.owed = 1  # For the batch itself, while it is being read.


class Connection:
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
        self._frame: Callable[[bytes], bytes] = chosen.encode if chosen else bytes
        self._cancellation = None if cancellation is None else choose_cancellation(cancellation)
        self._cancel_method = self._cancellation.method if self._cancellation else None
        self._lenient = lenient
        self._batches = batches
        self._envelope = {"jsonrpc": "2.0"} if jsonrpc_member else {}
        self._version = None if jsonrpc_member else "2.0"  # What a missing member stands for.
        self._max_size = max_size
        self._max_depth = max_depth
        ways = short_ways(framing, jsonrpc_member, max_size, max_depth, self._cancel_method)
        self._read_usual, self._write_usual = ways

        self._last_id = first_id - 1
        self._calls: dict[int, PendingCall] = {}
        self._deadlines = Deadlines(self._calls)
        self._suspects = Suspects()
        # The peer reads in order. So once it has answered a call with this id or a later one, it
        # has read every notification and response that was sent. None if it has.
        self._unconfirmed: int | None = None
        self._abandoned = 0  # Cancelled calls whose response may still be on its way.
        # By identity, since a peer may use one id, or null, for several requests at once.
        self._serving: dict[int, tuple[RequestReceived, _Batch | None]] = {}
        self._cancellable: dict[Id, RequestReceived] = {}
        self._cancelled: set[int] = set()
        self._group: list[bytes] | None = None
        self._group_id = 0
        self._outgoing: list[bytes] = []
        self._unsent = 0
        self._unsent_responses = 0
        self._closed: ConnectionClosed | None = None
        self._suspicion = ""

    # Sending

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
        """Queue a notification. Like an answer, it may follow the end of the peer's stream."""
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
        """Send the block's requests and notifications as one batch, or none if it raises."""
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
        """Answer a request. If `result` is not JSON, this raises and the answer is still owed."""
        self._answer(request, "result", result)

    def send_error(self, request: RequestReceived, error: RPCError) -> None:
        """Answer a request with an error."""
        self._answer(request, "error", error.to_json())

    def cancel(self, call_id: int) -> bool:
        """Give up on a call, and tell the peer if there is a way to. False if it had ended."""
        if self._calls.pop(call_id, None) is None:
            return False
        self._abandoned += 1
        self._suspects.errors.clear()
        if self._cancellation:
            self.send_notification(self._cancellation.method, {self._cancellation.key: call_id})
        return True

    def data_to_send(self) -> bytes:
        """Return all that is queued, as one write."""
        if self._decoder is None:
            raise LocalProtocolError("a connection with no framing has messages_to_send()")
        data = b"".join(self._outgoing)
        self._outgoing.clear()
        self._unsent = self._unsent_responses = 0
        return data

    def messages_to_send(self) -> list[bytes]:
        """Return all that is queued, message by message."""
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
        self, request: RequestReceived, key: str, value: Any, typed: bool, batch: _Batch | None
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

    def _respond(self, body: bytes | None, batch: _Batch | None) -> None:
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

    # Time

    def next_deadline(self) -> float | None:
        """When to call `handle_timeout`, if any call has a deadline."""
        return self._deadlines.next()

    def handle_timeout(self, now: float) -> list[Event]:
        """Cancel the calls whose deadline has come, and fail them with `TimeoutError`."""
        events: list[Event] = []
        for call_id in self._deadlines.due(now):
            error = TimeoutError(f"the peer did not answer {self._calls[call_id][0]!r} in time")
            self.cancel(call_id)
            events.append(CallFailed(call_id, error))
        return events

    # Receiving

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
        """Return the events of one whole message, which came with no framing."""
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
            self._break(error, _reworded(cause, f"{error}; {cause}"))
            raise
        self._closed = cause
        return self._read(last) + self.close(cause)

    def close(self, cause: ConnectionClosed | None = None) -> list[Event]:
        """Stop receiving, though the stream has not ended, and fail every pending call."""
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

    def _closed_error(self) -> ConnectionClosed:
        """A copy for each caller, since an exception gathers the traceback of every raise."""
        assert self._closed
        return _reworded(self._closed, f"{self._closed}{self._suspicion}")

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
        batch = _Batch()
        for message in messages:
            self._read_message(message, batch, events)
        self._respond(None, batch)

    def _read_message(self, message: Any, batch: _Batch | None, events: list[Event]) -> None:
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
        self, code: int, reason: str, its_id: Id = None, batch: _Batch | None = None
    ) -> InvalidMessage:
        if batch:
            batch.owed += 1
        error = RPCError(code, reason).to_json()
        self._respond(dumps({**self._envelope, "id": its_id, "error": error}), batch)
        return InvalidMessage(reason)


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


def _typed(call_id: int, result: Any, method: str, read: Callable[[Any], Any]) -> Event:
    try:
        return CallSucceeded(call_id, read(result))
    except ValidationError as invalid:
        invalid.reason += f", in the result of {method!r}"
        return CallFailed(call_id, invalid)
    except Exception as failure:  # The result type's own code has raised.
        return CallFailed(call_id, failure)


def _reworded(error: ConnectionClosed, message: str) -> ConnectionClosed:
    copy = ConnectionClosed(message, returncode=error.returncode, stderr=error.stderr)
    copy.__cause__ = error.__cause__
    return copy

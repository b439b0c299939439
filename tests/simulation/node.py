"""The least runtime for a JSON-RPC connection and its dispatcher."""

from inspect import isgenerator

from sansio import ConnectionClosed, RemoteProtocolError
from sansio.jsonrpc import (
    CallFailed,
    CallSucceeded,
    Dispatcher,
    HandlerFailed,
    InvalidMessage,
    Job,
    JobCancelled,
    RPCError,
    StrayResponse,
)


class Crash(Exception):
    """A handler's bug, on purpose."""


class Node:
    """A handler takes its `Job`, in wire order, and returns a result or a process that does."""

    def __init__(self, world, end, connection, handlers, **limits):
        self.world, self.end, self.connection = world, end, connection
        self.dispatcher = Dispatcher(connection, handlers, **limits)
        self.changed = world.signal()
        self.closed = False
        self.pending = {}
        self._abandoned = set()
        self._pumping = False
        self._reader = world.spawn(self._read())
        world.spawn(self._write())

    def call(self, request, params, callback, *, patience=None):
        """`callback(result, error)` runs in wire order. Return the call's id."""
        deadline = patience and self.world.now + patience
        try:
            call = self.connection.send_request(request, params, deadline=deadline)
        except ConnectionClosed as error:
            callback(None, error)
            return None
        self.pending[call] = callback
        if deadline:
            self.world.at(deadline, self._time_out)
        self.changed.notify_all()
        return call

    def ask(self, request, params=None):
        """Wait for a call's result or error, and return either."""
        outcome = []
        self.call(request, params, lambda result, error: outcome.append(error or result))
        yield from self.changed.until(lambda: outcome)
        return outcome[0]

    def notify(self, notification, params=None):
        self.connection.send_notification(notification, params)
        self.changed.notify_all()

    def cancel(self, call):
        if self.connection.cancel(call):
            self._abandoned.add(call)
            self.pending.pop(call)(None, InterruptedError())
            self.changed.notify_all()

    def release(self, job):
        self.dispatcher.release(job)
        self.pump()

    def finish(self, job, outcome):
        settle = self.dispatcher.fail if isinstance(outcome, Exception) else self.dispatcher.finish
        settle(job, outcome)

    def hang_up(self):
        self.end.write(self.connection.data_to_send())
        self.end.close()

    def wind_down(self):
        """Wait for the end of the peer's stream. Nothing may outlive it for long."""
        yield from self._reader.join()
        yield from self.changed.until(lambda: self.dispatcher.idle)
        assert not self.pending, "a call has not ended"

    def pump(self):
        if self._pumping:
            return
        self._pumping = True
        while action := self.dispatcher.next_action():
            match action:
                case Job():
                    self._start(action)
                case CallSucceeded(call) | CallFailed(call):
                    assert call in self.pending, "a call ends twice"
                    error = getattr(action, "error", None)
                    if isinstance(error, TimeoutError):
                        self._abandoned.add(call)
                    assert self.closed or not isinstance(error, ConnectionClosed)
                    self.pending.pop(call)(getattr(action, "result", None), error)
                case StrayResponse(message):
                    assert message["id"] in self._abandoned, f"a response is doubled: {message}"
                    self._abandoned.remove(message["id"])
                case InvalidMessage():
                    assert self.end.cut and self.closed, action  # Half a line.
                case HandlerFailed(_, error):
                    assert isinstance(error, Crash), action
                case _:
                    assert isinstance(action, JobCancelled) or self.end.cut, action
        self._pumping = False
        self.changed.notify_all()

    def _start(self, job):
        try:
            outcome = job.handler(job)
        except RPCError as error:
            outcome = error
        if isgenerator(outcome):
            self.world.spawn(self._run(job, outcome))
            if job.request:
                self.dispatcher.release(job)
        else:
            self.finish(job, outcome)

    def _run(self, job, steps):
        outcome = yield from steps
        if outcome is not NotImplemented:  # Which says that the handler has answered.
            self.finish(job, outcome)
        self.pump()

    def _time_out(self):
        self.dispatcher.handle_timeout(self.world.now)
        self.pump()

    def _read(self):
        while not self.closed:
            if not self.dispatcher.wants_input:
                self.world.tally["pauses"] += 1
                yield from self.changed.until(lambda: self.dispatcher.wants_input)
            data = yield from self.end.receive()
            self.closed = not data
            try:
                self.dispatcher.receive_data(data) if data else self.dispatcher.receive_eof()
            except RemoteProtocolError:
                assert self.end.cut and self.closed, "a framing fault on a sound link"
            self.pump()

    def _write(self):
        while True:
            if data := self.connection.data_to_send():
                self.end.write(data)
                self.changed.notify_all()
                yield from self.end.drain()
            else:
                yield self.changed, None

"""The least runtime for the HTTP client's sessions and the HTTP server's connections."""

from math import inf

from sansio.http import _steps, flows
from sansio.http._session import Session, Shared
from sansio.http.server import Limits, RequestRejected, ServerConnection, StreamResponse
from sansio.http.server._stream import StreamBody

EPOCH = 1.9e9
PATIENCE = 60  # Seconds of silence that mean a dead link: longer than any stall.


class Gone(Exception):
    """The client of a stream has left."""


class Stream:
    def __init__(self, world, end, connection, response):
        self._world, self._end, self._connection = world, end, connection
        self.body = StreamBody(response, world.now)
        self.open = True
        world.spawn(self._keep_alive())

    def send(self, data):
        if self._end.ended:
            raise Gone
        self._connection.send_chunk(data)
        self.body.sent(data, self._world.now)
        self._end.write(self._connection.data_to_send())

    def _keep_alive(self):
        while self.open and not self._end.ended:
            self.send(self.body.keep_alive(self._world.now))
            yield None, self.body.deadline - self._world.now


class Network:
    """`app(request)` is a process that returns a response.

    A stream's producer is a process too, and returns False to cut its stream off.
    """

    def __init__(self, world, app, *, cut_within):
        self._world, self._app, self._cut_within = world, app, cut_within
        self._shared = Shared({}, 30, PATIENCE, None, {})
        self._limits = Limits(idle_timeout=world.rng.choice([0.5, 75]) if world.cuts else inf)
        self._dialled = []

    def run(self, flow, on_item=None):
        """Return what the flow returns, or raise what it raises."""
        world, session = self._world, Session(self._shared)
        steps = session.run(flow, inf)
        resume, outcome = steps.send, None
        try:
            while True:
                try:
                    step = resume(outcome)
                except StopIteration as end:
                    return end.value
                if isinstance(step, flows.Emit):
                    for item in step.items:
                        on_item(item)
                    yield from world.dawdle(0.1)  # A slow reader.
                    resume, outcome = steps.send, None
                    continue
                outcome = yield from self._perform(step, session, on_item)
                resume = steps.throw if isinstance(outcome, Exception) else steps.send
        finally:
            session.abandon("", world.now)
            for end in self._dialled:  # In an order that the seed alone decides.
                if end in session.transports:
                    end.close()

    def check_closed(self):
        pool = self._shared.pool
        assert all(end.closed or end in pool for end in self._dialled), "a connection leaks"

    def _perform(self, step, session, on_item):
        world = self._world
        match step:
            case _steps.Connect():
                yield from world.dawdle()
                if world.cuts and world.chance(0.05):
                    return ConnectionRefusedError("refused")
                ours, theirs = world.link(cut_within=self._cut_within, silent=world.chance(0.15))
                self._dialled.append(ours)
                session.transports.add(ours)
                world.spawn(self._serve(theirs))
                return ours
            case _steps.Send(end, data):
                end.write(data)
            case _steps.Receive(end, timeout):
                data = yield from end.receive(timeout)
                if data == b"" and end.cut and world.chance(0.5):
                    return ConnectionResetError("reset")
                return TimeoutError() if data is None else data
            case _steps.Relay(end, take, timeout):
                while True:
                    data = yield from self._perform(_steps.Receive(end, timeout), session, None)
                    try:
                        if isinstance(data, OSError) or (items := take(data)) is None:
                            return data if isinstance(data, OSError) else None
                    except Exception as error:
                        return error
                    for item in items:
                        on_item(item)
                    yield from world.dawdle(0.1)
            case _steps.Pause(seconds):
                yield None, seconds
            case _steps.Probe(end):
                return end.readable
            case _steps.Disconnect(end):
                end.close()
            case _steps.Clock():
                return world.now
            case flows.Now():
                return EPOCH + world.now
            case flows.Random():
                return world.rng.random()
            case _:
                raise AssertionError(step)

    def _serve(self, end):
        world = self._world
        connection = ServerConnection(now=world.now, limits=self._limits)
        while not connection.closed:
            try:
                request = connection.next_request(world.now)
            except RequestRejected as rejection:
                assert end.cut, rejection
                connection.respond(rejection.response)
            else:
                if request is not None:
                    if not (yield from self._answer(end, connection, request)):
                        break
                    connection.reply_sent(world.now)
                elif not connection.closed:
                    data = yield from end.receive(connection.next_deadline() - world.now)
                    if data is not None:
                        connection.receive_data(data) if data else connection.receive_eof()
            end.write(connection.data_to_send())
        end.close()

    def _answer(self, end, connection, request):
        response = yield from self._app(request)
        connection.respond(response)
        if isinstance(response, StreamResponse):
            end.write(connection.data_to_send())
            stream = Stream(self._world, end, connection, response)
            try:
                if (yield from response.producer(stream)) is False:
                    return False
            except Gone:
                return False
            finally:
                stream.open = False
            connection.end_stream()
        return True

"""Event streams that resume, beside JSON-RPC calls that share their client's pool."""

from collections import Counter

from sansio import sse
from sansio.http import Backoff, ConnectError, HTTPError, Request, flows
from sansio.http.server import ServerResponse, StreamResponse

from .http import Network

URL = "http://server.test"
TEXTS = ["", "plain", "two\nlines", " é水🙂", "data: x\n\nid: 99", "x" * 200]


class Server:
    def __init__(self, world):
        self.world, rng = world, world.rng
        prefix = rng.choice(["", "é-"])
        self.log = [
            sse.Event(rng.choice(["message", "tick"]), rng.choice(TEXTS), f"{prefix}{number}")
            for number in range(rng.randint(0, 12))
        ]
        self.calls = Counter()

    def __call__(self, request):
        world = self.world
        yield from world.dawdle()
        if request.method == "POST":
            call = request.json()
            self.calls[call["params"][0]] += 1
            return ServerResponse.json({"jsonrpc": "2.0", "id": 1, "result": call["params"]})
        if world.chance(0.1):
            world.tally["refusals"] += 1
            return ServerResponse(status=503, headers={"Retry-After": "2"})
        if request.path == "/old":
            return ServerResponse(status=307, headers={"Location": "/events"})
        seen = request.headers.get("last-event-id", "").encode("latin-1").decode()
        position = ["", *(event.id for event in self.log)].index(seen)
        world.tally["resumptions"] += position > 0
        if position == len(self.log):
            return ServerResponse(status=204)
        return StreamResponse.sse(lambda stream: self.produce(stream, position))

    def produce(self, stream, position):
        world = self.world
        for event in self.log[position:]:
            if world.chance(0.1):
                return world.chance(0.5)  # The stream ends early, cleanly or not.
            yield from world.dawdle(world.rng.choice([1, 1, 100]))
            retry = world.rng.choice([None, None, 0, 3000])
            data = stream.body.encode_event(event.data, event=event.event, id=event.id, retry=retry)
            data = data.replace(b"\n", world.rng.choice([b"\n", b"\n", b"\r\n", b"\r"]))
            middle = world.rng.randrange(len(data)) if world.chance(0.2) else 0
            if middle:  # A keep-alive must not land here.
                stream.send(data[:middle])
                yield None, 16
            stream.send(data[middle:])
        return True


def listen(world, network, log):
    tries = world.rng.choice([None, None, 2])
    request = Request(URL + world.rng.choice(["/events", "/old"]))
    received = []
    flow = flows.events(request, reconnect=Backoff(max_tries=tries), wait_for_server=True)
    try:
        yield from network.run(flow, received.append)
    except (OSError, HTTPError) as error:
        assert tries and "max_tries" in f"{error} {getattr(error, '__notes__', '')}", error
        world.tally["streams given up"] += 1
        log = log[: len(received)]
    else:
        world.tally["streams completed"] += 1
    assert received == log, "an event is lost, doubled, changed or out of order"


def call(world, network, server):
    for number in range(world.rng.randint(0, 3)):
        yield from world.dawdle()
        try:
            result = yield from network.run(flows.call(Request(URL), "echo", [number], id=1))
        except OSError as error:
            assert world.cuts, error
            assert not (isinstance(error, ConnectError) and server.calls[number])
            world.tally["calls failed"] += 1
        else:
            assert result == [number], "a call gets another's result"
            world.tally["calls answered"] += 1


def scenario(world):
    server = Server(world)
    network = Network(world, server, cut_within=900)
    yield from world.all([listen(world, network, server.log), call(world, network, server)])
    network.check_closed()
    assert set(server.calls.values()) <= {1}, "a POST is doubled"

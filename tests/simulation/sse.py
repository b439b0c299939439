"""Event streams that resume, beside JSON-RPC calls that share their client's pool."""

from collections import Counter
from functools import partial

from sansio import sse
from sansio.http import Backoff, ConnectError, HTTPError
from sansio.http.server import ServerResponse, StreamResponse

from .links import Network
from .world import Crash

URL = "http://server.test"
TEXTS = ["", "plain", "two\nlines", " é水🙂", "data: x\n\nid: 99", "x" * 200]


class Application:
    def __init__(self, world):
        self.world, rng = world, world.rng
        prefix = rng.choice(["", "é-"])
        self.log = [
            sse.Event(rng.choice(["message", "tick"]), rng.choice(TEXTS), f"{prefix}{number}")
            for number in range(rng.randint(0, 12))
        ]
        self.calls = Counter()

    async def __call__(self, request):
        world = self.world
        await world.dawdle()
        if request.method == "POST":
            call = request.json()
            self.calls[call["params"][0]] += 1
            reply = {"jsonrpc": "2.0", "id": call["id"], "result": call["params"]}
            return ServerResponse.json(reply)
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
        return StreamResponse.sse(partial(self.produce, position))

    async def produce(self, position, stream):
        world = self.world
        for event in self.log[position:]:
            if world.chance(0.1):  # The stream ends early, cleanly or not.
                if world.chance(0.5):
                    raise Crash
                return
            await world.dawdle(world.rng.choice([1, 1, 100]))
            retry = world.rng.choice([None, None, 0, 3000])
            data = sse.encode(event.data, event=event.event, id=event.id, retry=retry)
            data = data.replace(b"\n", world.rng.choice([b"\n", b"\n", b"\r\n", b"\r"]))
            middle = world.rng.randrange(len(data)) if world.chance(0.2) else 0
            if middle:  # A keep-alive must not land here.
                await stream.send(data[:middle])
                await stream.sleep(16)
            await stream.send(data[middle:])


async def listen(world, client, log):
    tries, received = world.rng.choice([None, None, 2]), []
    url = URL + world.rng.choice(["/events", "/old"])
    try:
        async with client.events(
            url, reconnect=Backoff(max_tries=tries), wait_for_server=True
        ) as s:
            async for event in s:
                received.append(event)
                await world.dawdle(0.1)  # A slow reader.
    except (OSError, HTTPError) as error:
        assert tries and "max_tries" in f"{error} {getattr(error, '__notes__', '')}", error
        world.tally["streams given up"] += 1
        log = log[: len(received)]
    else:
        world.tally["streams completed"] += 1
    assert received == log, "an event is lost, doubled, changed or out of order"


async def call(world, client, app):
    for number in range(world.rng.randint(0, 3)):
        await world.dawdle()
        try:
            result = await client.call(URL, "echo", [number])
        except OSError as error:
            assert world.cuts, error
            assert not (isinstance(error, ConnectError) and app.calls[number])
            world.tally["calls failed"] += 1
        else:
            assert result == [number], "a call gets another's result"
            world.tally["calls answered"] += 1


async def scenario(world):
    app, network = Application(world), Network(world, cut_within=900)
    async with network.server(app), network.client() as client:
        await world.all([listen(world, client, app.log), call(world, client, app)])
    network.check_closed()
    assert set(app.calls.values()) <= {1}, "a POST is doubled"

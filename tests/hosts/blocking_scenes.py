"""Blocking code, for a host that might upset it. `sansio` is imported only when it is called."""

import sys

SANSIO = [sys.executable, "-m", "sansio.runtimes.cli"]


def run_all(map_concurrently):
    from sansio.a2a import AgentCard
    from sansio.a2a.server import Agent
    from sansio.http.server import StreamResponse
    from sansio.runtimes import blocking
    from sansio.runtimes.blocking import a2a, acp, http
    from sansio.runtimes.testing import check_runtime

    blocking.Threads().run(check_runtime(blocking.Threads))

    with blocking.Peer(blocking.spawn([*SANSIO, "rpc", "echo"])) as peer:
        results = map_concurrently(lambda number: peer.call("echo", [number]), range(50))
        assert list(results) == [[number] for number in range(50)]

    def app(request):
        return StreamResponse.sse(lambda stream: stream.send_event(request.path))

    with http.serve(app) as server, http.Client(proxies={}) as client:

        def first(number):
            return "".join(e.data for e in client.events(f"{server.url}/{number}", reconnect=None))

        assert list(map_concurrently(first, range(20))) == [f"/{number}" for number in range(20)]

    with acp.Client([*SANSIO, "acp", "echo"]) as client:
        assert client.new_session().prompt_text("hello").text == "hello"

    agent = Agent(AgentCard(name="upper"), lambda context: context.write(context.text.upper()))
    with a2a.serve(agent) as server, a2a.Client(server.url) as client:
        assert client.send("hello").text == "HELLO"

"""The event source: its decisions with no I/O, and then over real sockets."""

import contextlib
import socket
import threading

import pytest
import uvicorn
from hypothesis import given
from hypothesis import strategies as st
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.routing import Route

from sansio import ConnectionClosed, RemoteProtocolError, sse
from sansio.http import Backoff, ConnectError, Headers, HTTPError, Request, Response, flows
from tests.cutting_proxy import CuttingProxy
from tests.http.scripted import (
    HANG,
    NO_CONTENT,
    SSE,
    Authority,
    Scripted,
    chunk,
    head,
    new_client,
    no_proxies,  # noqa: F401
    streamed,
)

GET = Request("http://events.invalid/")
POST = GET.replace(method="POST", json={})
CUT = ConnectionClosed("cut")
END = 204, {}


def ok(*reads):
    """A reply. Each read is bytes, an error, or a number of seconds that pass."""
    return 200, {"Content-Type": SSE}, *reads


class Run:
    """Drives the flow by hand, over made-up replies and a made-up clock."""

    def __init__(self, *replies, request=GET, **options):
        self.ids, self.sleeps, self.data, self.error, self._now = [], [], [], None, 0
        self._replies = list(replies)
        flow = flows.events(request, **options)
        outcome = None
        try:
            while True:
                step = flow.throw if isinstance(outcome, Exception) else flow.send
                outcome = self._perform(step(outcome))
        except StopIteration:
            pass
        except (OSError, HTTPError, RemoteProtocolError) as error:
            self.error = error

    def _perform(self, effect):
        match effect:
            case flows.Open(request):
                self.ids.append(request.headers.get("last-event-id"))
                if isinstance(reply := self._replies.pop(0), Exception):
                    return reply
                status, headers, *self._reads = reply
                return Response(request, status, Headers(headers))
            case flows.Read():
                while self._reads and isinstance(self._reads[0], int):
                    self._now += self._reads.pop(0)
                return self._reads.pop(0) if self._reads else b""
            case flows.Sleep(seconds):
                self.sleeps.append(round(seconds, 6))
            case flows.Emit(events):
                self.data += [event.data for event in events]
            case flows.Now():
                return self._now
            case flows.Random():
                return 0.0
        return None


def test_a_server_that_accepts_and_closes_is_not_redialled_forever():
    run = Run(*[ok(b": hello\n\n")] * 7, reconnect=Backoff(maximum=10, jitter=0, max_tries=6))
    assert run.sleeps == [1, 2, 4, 8, 10, 10]
    assert isinstance(run.error, ConnectionClosed)
    assert "max_tries" in str(run.error)


def test_linear_backoff_starts_from_retry_and_afresh_after_progress():
    replies = ok(b"retry: 200\n\n"), CUT, CUT, ok(b"data: a\n\n"), CUT, ok(b"id: 1\n\n"), END
    run = Run(*replies, reconnect=Backoff(growth="linear", jitter=0))
    assert (run.sleeps, run.error) == ([0.2, 0.4, 0.6, 0.2, 0.4, 0.2], None)


def test_a_quiet_stream_that_lasted_is_progress():
    run = Run(*[ok(60, TimeoutError())] * 3, END, reconnect=Backoff(jitter=0, max_tries=1))
    assert (run.sleeps, run.error) == ([1, 1, 1], None)


def test_retry_zero_still_backs_off_and_a_huge_one_is_bounded():
    assert Run(ok(b"retry: 0\n\n"), CUT, CUT, END).sleeps == [0, 0.02, 0.04]
    assert Run(ok(b"retry: " + b"9" * 400 + b"\n\n"), END).sleeps == [86400]


@given(st.integers(1, 10**6), st.floats(0, 1), st.none() | st.floats(0, 1000))
def test_a_delay_obeys_the_cap_and_the_server(attempt, random, retry):
    delay = Backoff().delay(attempt, random, retry=retry)
    assert (retry or 0) <= delay <= max(30, retry or 0) + 1e-9


def test_jitter_spreads_clients_even_at_the_cap():
    assert [Backoff().delay(attempt, r) for attempt in (1, 20) for r in (0, 1)] == [1, 1.5, 20, 30]


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"Retry-After": "120"}, 120),
        ({"Retry-After": "Thu, 01 Jan 1970 00:01:00 GMT"}, 60),
        ({"Retry-After": "Fri, 2 Jan 2026 00:00:45 GMT", "Date": "2 Jan 2026 00:00:00 GMT"}, 45),
        ({"Retry-After": "soon"}, 1),
        ({"Retry-After": "-5"}, 1),
    ],
)
def test_retry_after(headers, wait):
    assert Run((429, headers), END).sleeps == [wait]


@pytest.mark.parametrize("status", [304, 400, 401, 403, 404, 410, 501])
def test_statuses_that_will_not_heal(status):
    run = Run(ok(b"data: a\n\n"), (status, {}))
    assert (run.data, run.error.status, len(run.ids)) == (["a"], status, 2)


def test_each_reconnect_sends_the_last_committed_id():
    run = Run(
        ok(b"data: a\n\nid: 1\ndata: b\n\nid: 2\ndata: half", CUT),
        ok(b"id: 3\n"),
        ok("id: é\n\n".encode()),
        ok(b"id\ndata: c\n\n"),
        END,
        request=GET.replace(headers={"Last-Event-ID": "0"}),
    )
    assert (run.ids, run.data) == (["0", "1", "1", "Ã©", None], ["a", "b", "c"])


def test_a_post_is_sent_again_only_on_request():
    assert Run(ok(b"data: a\n\n"), request=POST).error is None
    assert Run(ok(b"data: a\n\n", CUT), request=POST).error is CUT
    assert Run((503, {}), request=POST).error.status == 503
    assert "inside an event" in str(Run(ok(b"data: a"), request=POST).error)
    assert Run(ok(b"id: 1\n\n", CUT), END, request=POST, resend=True).ids == [None, "1"]


def test_reconnects_can_be_observed_or_turned_off():
    seen = []
    Run(ok(CUT), (503, {}), END, on_reconnect=seen.append)
    assert [(r.attempt, r.delay, type(r.error)) for r in seen] == [
        (1, 1, ConnectionClosed),
        (2, 2, HTTPError),
    ]
    assert Run(ok(CUT), reconnect=None).error is CUT


def test_a_server_that_was_never_up_is_waited_for_only_on_request():
    refused = ConnectError("refused")
    assert Run(refused).error is refused
    assert Run(refused, END, wait_for_server=True).error is None
    assert Run(ok(), refused, END).error is None


def test_events_ahead_of_a_framing_fault_are_delivered_and_it_is_final():
    run = Run(ok(b"data: a\n\ndata: " + b"x" * 200), max_size=100)
    assert (run.data, type(run.error)) == (["a"], RemoteProtocolError)


async def test_ten_thousand_events_through_two_hundred_cuts(rt):
    wire = [chunk(sse.encode(f"é {n}\nline", id=str(n))) for n in range(10_000)]

    def reply(request):
        start = int(request.headers.get("last-event-id", -1)) + 1
        if start == len(wire):
            return NO_CONTENT
        return head() + b"".join(wire[start : start + 1000]) + chunk(b"")

    reconnects = []
    with (
        Scripted(reply) as server,
        CuttingProxy(server.port, seed=3, cuts=200, span=(1, 3500)) as proxy,
    ):
        async with new_client(rt) as client:
            options = {"reconnect": Backoff(initial=0), "on_reconnect": reconnects.append}
            events = await rt.collect(client.events(proxy.url, **options))
    assert events == [sse.Event("message", f"é {n}\nline", str(n)) for n in range(10_000)]
    assert proxy.cuts_made == sum("closed" in str(r.error) for r in reconnects) == 200


async def test_a_silent_connection_is_replaced(rt):
    silent = [head(), chunk(b"retry: 1\nid: 1\ndata: a\n\n"), HANG]
    with Scripted(silent, streamed(b"data: b\n\n"), NO_CONTENT) as server:
        async with new_client(rt) as client:
            events = await rt.collect(client.events(server.url, idle_timeout=0.4))
    assert [event.data for event in events] == ["a", "b"]
    assert server.header("last-event-id") == [None, "1", "1"]


async def test_a_reconnect_callback_may_close_the_stream(rt):
    with Scripted(streamed(b"data: a\n\n")) as server:
        async with new_client(rt) as client:
            stream = client.events(
                server.url, on_reconnect=lambda _: getattr(stream, "_inner", stream)._close()
            )
            assert len(await rt.collect(stream)) == 1


@contextlib.contextmanager
def sse_starlette(**options):
    async def endpoint(request):
        body = await request.body()

        async def events():
            yield {"comment": "hello"}
            yield {"event": "echo", "data": body.decode(), "id": "1"}
            yield {"data": "two\nlines ✓", "retry": 5}

        return EventSourceResponse(events())

    app = Starlette(routes=[Route("/", endpoint, methods=["POST"])])
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_reads_sse_starlette(rt, scheme, tmp_path):
    authority, pem = Authority(), tmp_path / "server.pem"
    authority.ca.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
    with sse_starlette(ssl_certfile=pem if scheme == "https" else None) as port:
        async with new_client(rt, tls=authority.client()) as client:
            url = f"{scheme}://localhost:{port}/"
            assert await rt.collect(client.events(url, json=[1])) == [
                ("echo", "[1]", "1"),
                ("message", "two\nlines ✓", "1"),
            ]

"""HTTP/1.1: the de-chunker against h11, the server's machine, and the client's flows."""

import gzip
import math
import zlib
from functools import cache

import h11

from sansio import RemoteProtocolError, ndjson, sse
from sansio.http import Backoff, HTTPError, Request, _steps, flows
from sansio.http._exchange import Exchange, wire_headers
from sansio.http._pool import Pool
from sansio.http._session import Session, Shared
from sansio.http.server import (
    Limits,
    RequestRejected,
    ServerConnection,
    ServerResponse,
    StreamResponse,
)
from sansio.jsonrpc import RPCError
from tests.http.test_client_body import by_h11, by_us

from .support import Target, cut, same

URL = "http://a.test/x"
WORDS = (b"\r\n", b"\r\n\r\n", b"0\r\n\r\n", b";a=b", b"f" * 16, b" ", b"\t", b"A: b\r\n")
HEAD_WORDS = (
    *(b"Content-Length: 1\r\n", b"Transfer-Encoding: chunked\r\n", b"Connection: close\r\n"),
    *(b"HTTP/1.0", b"http://", b"%ff", b"[", b"@", b"9" * 20),
)


def reply(response, *chunks):
    """What the server's machine sends for a response, and for a stream's chunks."""
    connection = ServerConnection(now=0)
    connection.receive_data(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    connection.next_request(0)
    connection.respond(response)
    for chunk in chunks:
        connection.send_chunk(chunk)
    if connection.streaming:
        connection.end_stream()
    return connection.data_to_send()


# The de-chunker


def check_chunked(knobs, wire):
    ours, theirs = by_us([wire]), by_h11(wire)
    same(ours, by_us(cut(wire, knobs[0])), "whole and split differ")
    if ours[1] == "error" and theirs[1] is None:
        # A size line with a bare LF: h11 waits for a CRLF, and only then refuses the line.
        theirs = by_h11(wire + b"\r\n")
    same(ours, theirs, "the de-chunker and h11 differ")


def chunked_wires():
    cases = [[], [b"a"], [b"one", b"two", b"\r\n" * 9]]
    bodies = [reply(StreamResponse(print), *chunks).partition(b"\r\n\r\n")[2] for chunks in cases]
    return [*bodies, bodies[1][:-2] + b"Trailer: yes\r\n\r\nnext"]


chunked = Target(check_chunked, chunked_wires, WORDS, max_size=256)


# The server


def answer(connection, request, streams):
    """Use all that a request offers, echo some of it, and return the body that was sent."""
    try:
        request.json()
    except RequestRejected as rejection:
        assert rejection.status == 400
    request.under("/api")
    body = ascii((request, request.params, request.base_url, request.headers)).encode()
    if streams:
        connection.respond(StreamResponse(print))
        if connection.streaming:
            connection.send_chunk(body)
            connection.end_stream()
    else:
        connection.respond(ServerResponse(body, headers=request.headers), date=0)
    return b"" if request.method == "HEAD" else body


def read_reply(wire, method):
    """Return the status and body that h11 finds in the bytes of one reply."""
    parser = h11.Connection(h11.CLIENT)
    parser.send(h11.Request(method=method, target="/", headers=[("Host", "a")]))
    parser.receive_data(wire)
    parser.receive_data(b"")
    while not isinstance(head := parser.next_event(), h11.Response):
        assert head.status_code == 100
    body = b""
    while isinstance(event := parser.next_event(), h11.Data):
        body += event.data
    assert isinstance(event, h11.EndOfMessage) and not parser.trailing_data[0]
    return head.status_code, body


def serve(chunks, limits, streams, hangs_up):
    """Return the requests that were taken, and whether the next was rejected."""
    connection = ServerConnection(now=0, limits=limits)
    taken, now = [], 0
    for chunk in [*chunks, None]:
        if chunk is not None:
            connection.receive_data(chunk)
        elif hangs_up:
            connection.receive_eof()
        while not connection.closed:
            if chunk is None and not hangs_up:
                now = connection.next_deadline()
            try:
                request = connection.next_request(now)
            except RequestRejected as rejection:
                method = "HEAD" if getattr(connection.pending, "method", "") == "HEAD" else "GET"
                connection.respond(rejection.response)
                assert connection.closed, "the connection outlives a rejection"
                same(read_reply(connection.data_to_send(), method)[0], rejection.status, "status")
                return taken, True
            if request is None:
                break
            assert len(request.body) <= limits.max_body_size, "a body is over the limit"
            taken.append(request)
            body = answer(connection, request, streams)
            method = "HEAD" if request.method == "HEAD" else "GET"
            same(read_reply(connection.data_to_send(), method), (200, body), "a reply is garbled")
            connection.reply_sent(now)
    assert connection.closed, "the connection outlives its client"
    return taken, False


def check_server(knobs, wire):
    flags, limit, splitting, _ = knobs
    limits = Limits(
        max_header_size=limit + 1 if flags & 1 else 65536,
        max_body_size=limit % 16 if flags & 2 else 65536,
    )
    streams, hangs_up = flags & 12 == 12, not flags & 16
    whole, split = (serve(way, limits, streams, hangs_up) for way in ([wire], cut(wire, splitting)))
    if streams:  # What arrives behind a stream is dropped, so only the first request is sure.
        whole, split = whole[0][:1], split[0][:1]
    same(whole, split, "whole and split differ")


def requests():
    def spelled(request, target="/api/a%20b?c=d&e"):
        return Exchange(request, target, wire_headers(request, None)).outgoing

    get, post = spelled(Request(URL)), spelled(Request(URL, json={"a": [1]}))
    start = b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
    return [
        *(get, post, post + b"\r\n" + get, spelled(Request(URL, method="HEAD"), URL)),
        spelled(Request(URL, body=b"hi", headers={"Expect": "100-continue"})),
        spelled(Request(URL, method="OPTIONS"), "*"),
        *(start + body for body in chunked_wires()),
    ]


http_server = Target(check_server, requests, (*WORDS, *HEAD_WORDS), max_size=512)


# The client

FLOWS = [
    lambda request, size: flows.events(request, reconnect=Backoff(max_tries=1), max_size=size),
    lambda request, size: flows.ndjson(request, max_size=size),
    lambda request, size: flows.call(request, "m", max_size=size + 40, id=1),
    lambda request, size: flows.fetch(request, max_size=size),
]


def drive(flow, chunks):
    """Answer the first two connections with `chunks`. Return the items, and how it ended."""
    session = Session(Shared({}, 30, math.inf, None, Pool()))
    steps = session.run(flow, math.inf)
    items, dialled, resume, outcome = [], 0, steps.send, None
    while True:
        try:
            step = resume(outcome)
        except StopIteration as end:
            return repr(items), repr(getattr(end.value, "body", end.value))
        except (OSError, HTTPError, RemoteProtocolError, RPCError) as error:
            assert isinstance(error, RPCError) or str(error).isprintable(), repr(str(error))
            return repr(items), error
        resume, outcome = steps.send, None
        match step:
            case _steps.Connect() if dialled < 2:
                dialled, outcome = dialled + 1, filter(None, chunks)
            case _steps.Connect():
                resume, outcome = steps.throw, ConnectionRefusedError("refused")
            case _steps.StartTLS(transport):
                outcome = transport
            case _steps.Receive(transport):
                outcome = next(transport, b"")
            case _steps.Relay(transport, take):
                try:
                    while (batch := take(next(transport, b""))) is not None:
                        items += batch
                except RemoteProtocolError as error:
                    resume, outcome = steps.throw, error
            case _steps.Pause(seconds):
                assert 0 <= seconds <= 86400, seconds
            case _steps.Clock() | flows.Now() | flows.Random():
                outcome = 0.5
            case _steps.Probe():
                outcome = True
            case flows.Emit(batch):
                items += batch


def check_client(knobs, wire):
    which, limit, splitting, _ = knobs
    request = Request(URL, headers={"Authorization": "Bearer secret"})
    size = limit + 1 if which > 200 else 2**20
    whole, split = (
        drive(FLOWS[which % 4](request, size), chunks) for chunks in ([wire], cut(wire, splitting))
    )
    # zlib drops the output of the call that meets a fault, and two faults may race.
    if not any(isinstance(outcome[1], Exception) for outcome in (whole, split)):
        same(whole, split, "whole and split differ")
    elif b"content-encoding" not in wire.lower():
        same(*((items, type(end) is str) for items, end in (whole, split)), "whole and split")


@cache
def replies():
    note, result = b'{"jsonrpc":"2.0","method":"n"}', b'{"jsonrpc":"2.0","id":1,"result":2}'
    events = [sse.encode(text.decode(), id="1", retry=5) for text in (note, result)]
    error = {"jsonrpc": "2.0", "id": None, "error": {"code": 1, "message": "no"}}
    date = "Wed, 21 Oct 2015 07:28:00 GMT"
    packed = {"gzip": gzip.compress(result, mtime=0), "deflate": zlib.compress(result)}
    return [
        reply(StreamResponse.sse(print), *events),
        reply(StreamResponse.ndjson(print), ndjson.encode(note), ndjson.encode(result)),
        b"HTTP/1.1 100 Continue\r\n\r\n" + reply(ServerResponse.json(error)),
        reply(ServerResponse.json(error, status=503, headers={"Retry-After": date, "Date": date})),
        reply(ServerResponse.text("no", status=429, headers={"Retry-After": "1.5"})),
        reply(ServerResponse(status=401, headers={"WWW-Authenticate": "Basic"})),
        reply(ServerResponse(status=307, headers={"Location": "https://u:p@b.test:1/y?z#w"})),
        reply(ServerResponse(status=302, headers={"Location": "//[::1]/../y"})),
        *(
            reply(
                ServerResponse(body, headers={"Content-Encoding": name, "Content-Type": "a/json"})
            )
            for name, body in packed.items()
        ),
    ]


http_client = Target(
    check_client, replies, (*WORDS, *HEAD_WORDS, b"id: ", b"retry: ", b"xn--", b"secret")
)

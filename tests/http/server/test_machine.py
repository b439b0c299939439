"""The connection and the values, without I/O."""

import math
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sansio import LocalProtocolError
from sansio.http.server import (
    Limits,
    RequestRejected,
    ServerConnection,
    ServerRequest,
    ServerResponse,
    StreamResponse,
)
from sansio.http.server._stream import StreamBody

GET = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nHost: x\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
SMALL = Limits(max_header_size=100, max_body_size=10)


def outcome(chunks, limits=SMALL):
    """The requests that these reads give, and then the status of a rejection."""
    connection, seen = ServerConnection(now=0, limits=limits), []
    for chunk in [*chunks, None]:
        connection.receive_eof() if chunk is None else connection.receive_data(chunk)
        try:
            while request := connection.next_request(0):
                seen.append(request)
                connection.respond(ServerResponse())
        except RequestRejected as rejection:
            seen.append(rejection.status)
            connection.respond(rejection.response)
            assert connection.closed
    assert connection.closed
    return seen


def handling(wire=GET):
    connection = ServerConnection(now=0)
    connection.receive_data(wire)
    assert connection.next_request(0)
    return connection


def head_of_size(size):
    return b"GET / HTTP/1.1\r\nHost: %b\r\n\r\n" % (b"x" * (size - 26))


REJECTED = [
    (b"nonsense\r\n\r\n", 400),
    (b"GET / HTTP/1.1\r\n\r\n", 400),
    (b"GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n", 400),
    (b"GET x HTTP/1.1\r\nHost: a\r\n\r\n", 400),
    (b"CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n", 400),
    (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505),
    (POST + b"Content-Length: -1\r\n\r\n", 400),
    (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
    (POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
    (POST + b"Transfer-Encoding: gzip\r\n\r\n", 501),
    (POST + b"Content-Length: 11\r\n\r\n", 413),
    (CHUNKED + b"6\r\nabcdef\r\n5\r\nabcde\r\n0\r\n\r\n", 413),
    (CHUNKED + b"zz\r\n", 400),
    (head_of_size(101), 431),
    (b"GET /" + b"x" * 100 + b" HTTP/1.1\r\nHost: x\r\n\r\n", 414),
]
ACCEPTED = [
    GET,
    b"\r\n" + GET,
    head_of_size(100),
    POST + b"Content-Length: 10\r\n\r\n0123456789",
    CHUNKED + b"2;x=y\r\nab\r\n1\r\nc\r\n0\r\nTrailer: 1\r\n\r\n",
    b"OPTIONS * HTTP/1.1\r\nHost: x\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
]


@pytest.mark.parametrize(("wire", "status"), REJECTED)
def test_rejections(wire, status):
    assert outcome([wire + GET]) == [status]


@pytest.mark.parametrize("wire", ACCEPTED)
def test_accepted_requests_leave_the_connection_usable(wire):
    assert [type(item) for item in outcome([wire + GET])] == [ServerRequest] * 2


@given(st.lists(st.sampled_from(ACCEPTED * 4 + [wire for wire, _ in REJECTED])), st.data())
def test_any_split_gives_the_same_outcome(wires, data):
    wire = b"".join(wires)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(wire)))))
    assert outcome([wire[a:b] for a, b in pairwise([0, *cuts, len(wire)])]) == outcome([wire])


@given(st.sampled_from(ACCEPTED), st.integers(0, 90), st.binary(min_size=1, max_size=4))
def test_damaged_input_is_served_or_rejected(wire, at, damage):
    for item in outcome([wire[:at] + damage + wire[at + 1 :]]):
        assert isinstance(item, ServerRequest) or item in (400, 413, 414, 431, 501, 505)


def test_a_length_of_more_digits_than_int_reads():
    assert outcome([POST + b"Content-Length: %b\r\n\r\n" % (b"9" * 5000)], Limits()) == [400]


def test_a_request_cut_short_is_never_handled():
    assert outcome([POST + b"Content-Length: 3\r\n\r\nab"]) == [400]


def test_a_rejection_does_not_quote_the_client():
    connection = ServerConnection(now=0)
    connection.receive_data(b"GET / HTTP/1.1\r\nAuthorization : hunter2\r\n\r\n")
    with pytest.raises(RequestRejected, match=r"400: bad request: illegal header line$"):
        connection.next_request(0)


def test_an_absolute_target_names_the_host():
    (request,) = outcome([b"GET http://u:p@there:1?a=b HTTP/1.1\r\nHost: here\r\n\r\n"])
    assert (request.path, request.query, request.base_url) == ("/", "a=b", "http://there:1")


def test_trickling_does_not_move_the_deadline():
    connection = ServerConnection(now=0, limits=Limits(request_timeout=10, idle_timeout=50))
    connection.receive_data(GET)
    assert connection.next_request(9) and connection.next_deadline() == math.inf
    connection.respond(ServerResponse())
    connection.reply_sent(100)
    connection.receive_data(b"\r\n")
    assert connection.next_request(120) is None and connection.next_deadline() == 150
    for now in 140, 149:
        connection.receive_data(b"G")
        assert connection.next_request(now) is None and connection.next_deadline() == 150
    with pytest.raises(RequestRejected, match="408"):
        connection.next_request(150)


def test_the_framing_is_the_servers():
    connection = handling()
    headers = {"Content-Length": "99", "Transfer-Encoding": "chunked", "Connection": "Close"}
    connection.respond(ServerResponse(b"hi", status=299, headers=headers), date=86400 * 2 + 0.5)
    assert connection.data_to_send() == (
        b"HTTP/1.1 299 Unknown\r\nContent-Length: 2\r\nDate: Sat, 03 Jan 1970 00:00:00 GMT\r\n"
        b"Connection: close\r\n\r\nhi"
    )
    assert connection.closed


def test_204_has_no_length():
    connection = handling()
    connection.respond(ServerResponse(status=204))
    assert connection.data_to_send() == b"HTTP/1.1 204 No Content\r\n\r\n"


@pytest.mark.parametrize(
    ("wire", "body"), [(GET, b"2\r\nhi\r\n0\r\n\r\n"), (b"GET / HTTP/1.0\r\n\r\n", b"hi")]
)
def test_a_streams_framing(wire, body):
    connection = handling(wire)
    connection.respond(StreamResponse(print))
    connection.data_to_send()
    connection.send_chunk(b"")
    connection.send_chunk(b"hi")
    connection.end_stream()
    assert connection.data_to_send() == body
    assert connection.closed == (wire != GET)


def test_input_during_a_stream_is_not_kept():
    connection = handling()
    connection.respond(StreamResponse(print))
    connection.receive_data(GET)
    connection.end_stream()
    assert connection.closed and connection.should_linger
    assert connection.next_request(0) is None


def generator(stream):
    yield


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: ServerConnection(now=0).respond(ServerResponse()),
        lambda: handling().send_chunk(b"x"),
        lambda: handling().end_stream(),
        lambda: ServerResponse("text"),
        lambda: ServerResponse(status=101),
        lambda: ServerResponse(b"x", status=204),
        lambda: ServerResponse(headers={"X": "a\r\nSet-Cookie: b"}),
        lambda: StreamResponse.sse(generator),
        lambda: StreamResponse.sse(["data"]),
        lambda: StreamResponse.sse(print, keep_alive=0),
        lambda: StreamBody(StreamResponse.ndjson(print), 0).encode_json(1, None, "id"),
        lambda: ServerRequest("GET", "/").under("api"),
    ],
)
def test_misuse(misuse):
    with pytest.raises(LocalProtocolError):
        misuse()


def test_only_strict_json_is_sent():
    with pytest.raises(ValueError, match="nan is not a JSON value"):
        ServerResponse.json(math.nan)


def test_limits_are_checked():
    with pytest.raises(ValueError, match="send_timeout"):
        Limits(send_timeout=0)


def test_mounting():
    request = ServerRequest("GET", "/a/b/c", query="token=hunter2", headers={"Host": "h"})
    inner = request.under("/a/").under("/b")
    assert (inner.prefix, inner.path, inner.base_url) == ("/a/b", "/c", "http://h/a/b")
    assert inner.under("/c").path == "/"
    assert request.under("/") == request
    assert request.under("/a/b/cd") is None and request.under("/a/bb") is None
    assert ServerRequest("GET", "/apiary").under("/api") is None
    assert repr(inner) == "<ServerRequest GET '/a/b/c'>"


def test_a_keep_alive_comes_after_15_quiet_seconds():
    body = StreamBody(StreamResponse.sse(print), 0)
    body.sent(b"data: x\r\n", 10)
    assert (body.keep_alive(24), body.keep_alive(25)) == (b"", b"")
    body.sent(b"\r\n", 26)
    body.sent(b"", 39)
    assert (body.keep_alive(40), body.keep_alive(41)) == (b"", b": keep-alive\n\n")
    assert StreamBody(StreamResponse.ndjson(print), 0).deadline == math.inf
    assert StreamBody(StreamResponse.ndjson(print, keep_alive=1), 0).keep_alive(1) == b"\n"

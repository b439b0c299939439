"""The limits of the decoders, JSON-RPC, the HTTP server's clock, ECA's state and the log."""

import json
import os
import sys
from functools import partial

import sansio
from sansio import RemoteProtocolError
from sansio.content_length import ContentLengthDecoder
from sansio.ndjson import NDJSONDecoder
from sansio.sse import SSEDecoder

from .support import FRAME, KIB, MIB, case, endless, nested, pieces, refused


def both_paths(decoder):
    return [decoder, decoder.__bases__[1]] if sansio.ACCELERATED else [decoder]


def feed(decoder, chunks):
    return [item for chunk in chunks for item in decoder.receive_data(chunk)]


@case(150)
def frame_size():
    for new in both_paths(NDJSONDecoder):
        assert [len(line) for line in feed(new(), pieces(FRAME, after=b"\r\n"))] == [FRAME]
        for chunks in pieces(FRAME + 1, after=b"\n"), endless():
            with refused(RemoteProtocolError, "max_size"):
                feed(new(), chunks)
    for new in both_paths(ContentLengthDecoder):
        header = b"Content-Length: %d\r\n\r\n"
        assert [len(body) for body in feed(new(), pieces(FRAME, header % FRAME))] == [FRAME]
        for length in FRAME + 1, 10**30:
            with refused(RemoteProtocolError, "max_size"):
                new().receive_data(header % length)
        with refused(RemoteProtocolError, "max_size"):
            feed(new(lenient=True), endless(b"a banner "))


@case(150)
def event_size():
    most = FRAME - len("data: ")
    for new in both_paths(SSEDecoder):
        assert [len(each.data) for each in feed(new(), pieces(most, b"data: ", b"\n\n"))] == [most]
        lines = (b"data: " + b"x" * (64 * KIB) + b"\n" for _ in range(1 << 20))
        for chunks in pieces(most + 1, b"data: ", b"\n\n"), endless(b": "), lines:
            with refused(RemoteProtocolError, "max_size"):
                feed(new(), chunks)


@case(8)
def header_size():
    start, end = b"Content-Length: 2\r\nPadding: ", b"\r\n\r\n"
    most = 64 * KIB - len(start) - len(end)
    for new in both_paths(ContentLengthDecoder):
        assert feed(new(), pieces(most, start, end + b"{}")) == [b"{}"]
        for chunks in pieces(most + 3, start, end + b"{}"), endless(start):
            with refused(RemoteProtocolError, "max_header_size"):
                feed(new(), chunks)


def _json_limits():
    from sansio.jsonrpc import Connection, InvalidMessage

    def receive(params):
        (event,) = connection.receive_data(b'{"jsonrpc":"2.0","method":"m","params":%b}\n' % params)
        return event

    connection = Connection()
    assert receive(nested(511)).params == json.loads(nested(511))  # The envelope is a level.
    assert receive(b"[%b]" % (b"9" * 4300)).params == [10**4300 - 1]
    for params, limit in (
        (nested(512), "512"),
        (nested(4 * MIB), "512"),
        (b"[%b]" % (b"9" * 4301), "4300"),
        (b"[%b]" % (b"9" * 4 * MIB), "4300"),
    ):
        event = receive(params)
        assert type(event) is InvalidMessage
        assert limit in repr(event).replace(",", ""), repr(event)[:500]
        assert "error" in json.loads(connection.data_to_send())
    connection.send_notification("m", json.loads(nested(511)))
    with refused(sansio.LocalProtocolError, "512"):
        connection.send_notification("m", json.loads(nested(512)))
    assert connection.data_to_send().count(b"\n") == 1


@case(80)
def json_depth_and_digits():
    _json_limits()


@case(80)
def json_depth_and_digits_without_msgspec():
    assert "msgspec" not in sys.modules
    sys.modules["msgspec"] = None
    _json_limits()


@case(220)
def message_size():
    from sansio.eca import ClientConnection
    from sansio.jsonrpc import Connection

    start, end = b'{"jsonrpc":"2.0","method":"m","params":["', b'"]}\n'
    most = FRAME - len(start) - len(end) + 1
    assert [len(each.params[0]) for each in feed(Connection(), pieces(most, start, end))] == [most]
    with refused(RemoteProtocolError, "max_size"):
        feed(Connection(), pieces(most + 1, start, end))
    (event,) = Connection(None).receive_message(bytes(FRAME + 1))
    assert "max_size" in repr(event)
    header = b"Content-Length: %d\r\n\r\n"
    assert ClientConnection().receive_data(header % FRAME) == []
    with refused(RemoteProtocolError, "max_size"):
        ClientConnection().receive_data(header % (FRAME + 1))


@case(16)
def server_deadlines():
    from sansio.http.server import RequestRejected, ServerConnection, ServerResponse

    connection = ServerConnection(now=0)
    connection.receive_data(b"GET / HTTP/1.1\r\n")
    assert connection.next_request(now=0) is connection.next_request(now=29.9) is None
    with refused(RequestRejected, "request_timeout") as caught:
        connection.next_request(now=30.1)
    assert caught.value.response.status == 408

    connection = ServerConnection(now=0)
    connection.receive_data(b"GET / HTTP/1.1\r\nHost: example.com\r\n\r\n")
    connection.next_request(now=0)
    connection.respond(ServerResponse())
    connection.data_to_send()
    connection.reply_sent(now=0)
    for now, closed in (74.9, False), (75.1, True):
        assert connection.next_request(now=now) is None
        assert connection.closed is closed


@case(100)
def eca_state():
    from sansio import eca

    state = eca.State()
    for number in range(1024):
        state.apply(eca.ChatOpened(str(number)))
    assert len(state.chats) == 1024
    state.apply(eca.ChatOpened("last"))
    assert list(state.chats) == [*map(str, range(1, 1024)), "last"]

    for number in range(101):
        state.apply(eca.ShowMessage(str(number)))
        assert state.messages[0].message == ("0" if number < 100 else "1")

    def say(number):
        content = eca.TextContent(str(number).ljust(MIB))
        state.apply(eca.ContentReceived("last", ("user", "assistant")[number % 2], content=content))

    for number in range(300):
        say(number)
        assert bool(state.chats["last"].dropped) is (number >= 63)


@case(16)
def traffic_buffer():
    from sansio.runtimes.blocking import TrafficLog

    log = TrafficLog()
    send = partial(log.stream("peer", "ndjson").sent, os.urandom(5 * KIB).hex().encode() + b"\n")
    for _ in range(40):
        send()
    assert log.records[0].kind == "open"
    for _ in range(2500):
        send()
    assert log.records[0].kind != "open"
    assert MIB / 2 < sum(len(record.text) + len(record.data) for record in log.records) <= MIB

import gc
import pickle
import sys
import weakref

import pytest

from sansio import LocalProtocolError
from sansio.sse import Comment, Event, SSEDecoder, encode, encode_comment

from .support import every_split, outcome, pieces, settled


@pytest.fixture
def framing():
    return "sse"


def test_events_are_values(new_decoder):
    (event,) = new_decoder().receive_data(b"event: e\nid: 1\ndata: d\n\n")
    assert (event.event, event.data, event.id) == ("e", "d", "1")
    assert {event} == {Event("e", "d", "1"), pickle.loads(pickle.dumps(event))}
    assert event._replace(id="2") != event


def test_an_event_does_not_wait_for_a_possible_lf(new_decoder):
    decoder = new_decoder()
    assert decoder.receive_data(b"data: a\r\n\r") == [Event(data="a")]
    assert decoder.receive_data(b"") == []
    assert decoder.receive_data(b"\ndata: b\r") == []
    assert decoder.receive_data(b"\n") == []
    assert decoder.receive_data(b"\n") == [Event(data="b")]


def test_a_stream_can_be_resumed(new_decoder):
    decoder = new_decoder(last_event_id="41")
    assert decoder.last_event_id == "41"
    assert decoder.receive_data(b"data: a\n\nid: 42\n") == [Event(data="a", id="41")]
    assert decoder.last_event_id == "41"
    with pytest.raises(TypeError, match="last_event_id"):
        new_decoder(last_event_id=41)


def test_comments_come_in_order_when_asked_for(new_decoder):
    items = [Comment("hi"), Comment(""), Event(data="a")]
    assert settled(new_decoder, b": hi\ndata: a\n:\n\n", comments=True) == (items, None)


@pytest.mark.parametrize(
    ("end", "truncated"),
    [
        *[(end, False) for end in (b"", b"\n", b": ping", b": ping\n", b"retry: 5\n")],
        *[(end, True) for end in (b"da", b"data\n", b"data: b\r\n", b"event: e\n", b"id: 1\n")],
    ],
)
def test_an_end_inside_an_event_can_be_learnt(new_decoder, end, truncated):
    for chunks in every_split(b"data: a\n\n" + end):
        decoder = new_decoder()
        assert outcome(decoder, chunks) == ([Event(data="a")], None)
        assert decoder.truncated is truncated


def test_the_limit_covers_all_of_an_events_data_and_nothing_before_it(new_decoder):
    assert settled(new_decoder, b"data: 1234\r\n\r\n", max_size=10) == ([Event(data="1234")], None)
    assert settled(new_decoder, b": ping\n" * 9 + b"id: 1\n" * 9, max_size=10) == ([], None)
    for wire in (b"data: 12345\n\n", b"data\n" * 8):
        assert "limit of 10 bytes" in settled(new_decoder, wire, max_size=10)[1]


@pytest.mark.parametrize("size", [1000, 10**7])
def test_long_lines_join_like_short_ones(new_decoder, size):
    long = "é".encode() * 100_000 + b"\xff"
    wire = b"data:%b\n\ndata: %b\ndata: a\ndata: %b\r\n\r\n" % (long, long, long)
    text = long.decode(errors="replace")
    events = [Event(data=text), Event(data=f"{text}\na\n{text}")]
    assert outcome(new_decoder(), pieces(wire, size)) == (events, None)


def test_a_retry_of_any_length_is_no_crash(new_decoder):
    decoder = new_decoder()
    decoder.receive_data(b"retry: %b7\nretry: %b\n" % (b"0" * 5000, b"9" * 5000))
    assert decoder.retry == 7
    decoder.receive_data(b"retry: %d\n" % 2**70)
    assert decoder.retry == 2**70


def test_encoding():
    wire = b"event: e\nid: 1\nretry: 5\ndata: a\ndata:  b\n\n"
    assert encode("a\r\n b", event="e", id="1", retry=5) == wire
    assert encode("") == b"data: \n\n"
    assert encode(None, retry=0) == b"retry: 0\n\n"
    assert encode_comment("a\rdata: b") == b": a\n: data: b\n\n"


@pytest.mark.parametrize(
    "fields",
    [
        {"event": "a\ndata: b"},
        {"event": "a\r"},
        {"id": "1\n\n"},
        {"id": "1\0"},
        {"id": "\ud800"},
        *({"retry": retry} for retry in (-1, 1.5, True, "1\ndata: b")),
    ],
)
def test_a_value_that_cannot_be_carried_is_refused(fields):
    with pytest.raises(LocalProtocolError, match=next(iter(fields))):
        encode("x", **fields)


@pytest.mark.parametrize("fields", [{"data": b"x"}, {"data": "x", "id": 7}])
def test_only_text_is_encoded(fields):
    with pytest.raises(TypeError, match="must be a str"):
        encode(**fields)


def test_events_of_any_making_are_freed():
    class Mine(Event):
        pass

    class Payload:
        pass

    def references():
        gc.collect()
        return sys.getrefcount(Event), sys.getrefcount(Mine)

    payload = Payload()
    watched, counts = weakref.ref(payload), references()
    nested = Mine(data=payload)
    for _ in range(200_000):  # Deeper than the C stack would go.
        nested = Event(data=nested)
    decoded = SSEDecoder().receive_data(b"data: x\n\n" * 100)
    del payload, nested, decoded
    assert watched() is None
    assert references() == counts


@pytest.mark.parametrize(
    "odd", ["é", "€", "🙂", b"\xff", b"\xed\xa0\x80", b"\xf0\x9f", b"\xc0\xaf"]
)
def test_a_wide_or_bad_character_is_decoded_wherever_it_stands(new_decoder, odd):
    raw = odd.encode() if isinstance(odd, str) else odd
    values = [b"a" * before + raw + b"b" * after for before in range(40) for after in range(40)]
    events = new_decoder().receive_data(b"".join(b"data: %b\n\n" % value for value in values))
    assert [event.data for event in events] == [str(value, "utf-8", "replace") for value in values]

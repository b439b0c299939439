"""The de-chunker against h11, the inflater, and what a request refuses."""

import gzip
from itertools import pairwise

import h11
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sansio import LocalProtocolError
from sansio.http import Request
from sansio.http._body import Dechunker, Inflater

SCRAPS = [b"\r", b"\n", b"\r\n", b"0", b"1", b"a", b"F", b";", b" ", b"\t", b":", b"-", b"x", b"\0"]
scraps = st.lists(st.sampled_from(SCRAPS), max_size=8).map(b"".join)


@st.composite
def chunked(draw):
    wire = b""
    for data in [*draw(st.lists(scraps.filter(bool), max_size=5)), b""]:
        size = draw(st.sampled_from([b"%x", b"%X", b"%03x", b"%020x", b"%x ", b"%x;a=b"]))
        wire += size % len(data) + b"\r\n" + (data and data + b"\r\n")
    return wire + draw(st.sampled_from([b"\r\n", b"A: b\r\n\r\n", b"\n", b"\r\nnext"]))


@st.composite
def damaged(draw):
    wire = draw(chunked())
    at = draw(st.integers(0, len(wire)))
    return wire[:at] + draw(scraps) + wire[at + draw(st.integers(0, 3)) :]


def by_h11(wire):
    parser = h11.Connection(h11.CLIENT)
    parser.send(h11.Request(method="GET", target="/", headers=[("Host", "a")]))
    parser.receive_data(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + wire)
    parser.next_event()
    body = b""
    try:
        while isinstance(event := parser.next_event(), h11.Data):
            body += event.data
    except h11.RemoteProtocolError:
        return body, "error"
    return body, None if event is h11.NEED_DATA else parser.trailing_data[0]


def by_us(pieces):
    dechunker, body = Dechunker(), b""
    for index, piece in enumerate(pieces):
        body += dechunker.receive_data(piece)
        if dechunker.error:
            return body, "error"
        if dechunker.rest is not None:
            return body, dechunker.rest + b"".join(pieces[index + 1 :])
    return body, None


def cut(wire, cuts):
    return [wire[a:b] for a, b in pairwise([0, *sorted(cuts), len(wire)])]


@settings(max_examples=max(1000, settings().max_examples))
@given(chunked() | damaged() | scraps, st.lists(st.integers(0, 80), max_size=6))
@example(b"1\na\r\n", [])
@example(b"1\n", [])
@example(b"1;a\nb\r\nx\r\n0\r\n\r\n", [])
@example(b"f" * 20 + b"\r\nabc", [])
@example(b"0" * 21 + b"\r\n\r\n", [])
@example(b"1\r\na\r\n1\r\nb\rx", [])
def test_the_dechunker_agrees_with_h11(wire, cuts):
    ours = by_us([wire])
    assert by_us(cut(wire, cuts)) == by_us(cut(wire, range(len(wire)))) == ours
    theirs = by_h11(wire)
    if ours[1] == "error" and theirs[1] is None:
        # A size line with a bare LF: h11 waits for a CRLF, and only then refuses the line.
        theirs = by_h11(wire + b"\r\n")
    assert ours == theirs


@pytest.mark.parametrize("start", [b"1;", b"0\r\nTrailer: "])
def test_lines_are_bounded(start):
    assert by_us([start, *[b"a" * 1000] * 70]) == (b"", "error")


@given(st.lists(st.binary(max_size=30), min_size=1), st.lists(st.integers(0, 200)))
def test_gzip_members_inflate_however_they_are_cut(members, cuts):
    inflater, body = Inflater("gzip"), b""
    for piece in cut(b"".join(gzip.compress(member * 5000) for member in members), cuts):
        while data := inflater.inflate(piece):
            piece = b""
            assert len(data) <= 65536
            body += data
    assert inflater.complete
    assert body == b"".join(member * 5000 for member in members)


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("a.test/?hush", {}),
        ("ftp://me:hush@a.test", {}),
        ("http://a.test:hush", {}),
        ("http:///hush", {}),
        ("http://a..test/hush", {}),
        ("http://a.test/\r\nhush: 1", {}),
        ("http://a.test", {"headers": {"A": "hush\r\nB: 1"}}),
        ("http://a.test", {"headers": {"Bearer hush": ""}}),
        ("http://a.test", {"method": "GET /"}),
        ("http://a.test", {"body": "hush"}),
        ("http://a.test", {"body": b"", "json": 1}),
        ("http://a.test", {"json": float("nan")}),
    ],
)
def test_a_bad_request_is_refused_without_quoting_secrets(url, options):
    with pytest.raises(LocalProtocolError) as caught:
        Request(url, **options)
    assert "hush" not in str(caught.value)


def test_an_origin_has_one_spelling():
    assert Request("HTTPS://Bücher.test:443").origin == "https://xn--bcher-kva.test"
    assert Request("http://[::1]:81/a").origin == "http://[::1]:81"

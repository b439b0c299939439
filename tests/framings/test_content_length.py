import array
import tracemalloc

import pytest

from sansio import Noise, RemoteProtocolError
from sansio.content_length import encode

from .support import outcome, settled

FRAME = encode(b"{}")


@pytest.fixture
def framing():
    return "content-length"


@pytest.mark.parametrize("length", [b"101", b"4294967298", b"18446744073709551618", b"9" * 5000])
def test_a_length_past_the_limit_is_refused_at_once(new_decoder, length):
    with pytest.raises(RemoteProtocolError, match="limit of 100 bytes"):
        new_decoder(max_size=100).receive_data(b"Content-Length: %b\r\n" % length)


def test_a_declared_length_alone_reserves_no_memory(new_decoder):
    tracemalloc.start()
    try:
        new_decoder().receive_data(b"Content-Length: 60000000\r\n\r\n{")
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()


def test_the_limits_are_exact(new_decoder):
    assert settled(new_decoder, FRAME * 2, max_size=2, max_header_size=21) == ([b"{}"] * 2, None)
    assert "max_size" in settled(new_decoder, FRAME, max_size=1)[1]
    assert "max_header_size" in settled(new_decoder, FRAME, max_header_size=20)[1]
    assert "max_header_size" in outcome(new_decoder(), [b"X: y\r\n" * 11_000])[1]
    assert outcome(new_decoder(), [b"\r\n" * 40_000, FRAME]) == ([b"{}"], None)


def test_odd_but_clear_headers_are_taken(new_decoder):
    wire = b"Content-Length: 2\r\r\n\r\r\n{}Content-Length: %b2\n\n{}" % (b"0" * 30)
    assert settled(new_decoder, wire) == ([b"{}"] * 2, None)


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        (b"indexing 14 files\n" + FRAME, "expected a header, but got 'indexing 14 files'"),
        (b"got here " + FRAME, "'got here Content-Length: 2'; the peer printed it"),
        (b"50" + FRAME, "no Content-Length header, only '50Content-Length: 2'; the peer printed"),
        (b"Error: no config\n\n", "no Content-Length header, only 'Error: no config'"),
        (b"\x1b[2Jhi\n", r"'\x1b[2Jhi'"),
        (b'{"jsonrpc":"2.0"}\n', "looks like NDJSON"),
        (b'[{"jsonrpc":"2.0"}]', "looks like NDJSON"),
        ("Content-Length: 2\r\n".encode("utf-16"), "looks like UTF-16"),
        (b"Content-Length: 9\r\n\r\n{}", "ended after 2 of a body's 9 bytes"),
        (b"Content-Length: 9\r\n", "ended inside a frame's headers"),
        (b"Content-Length: 2 2\r\n", "decimal digits, not '2 2'"),
    ],
)
def test_an_error_quotes_the_text_and_names_the_cause(new_decoder, rest, words):
    frames, error = settled(new_decoder, FRAME + rest)
    assert frames == [b"{}"]
    assert error.startswith(f"at byte {len(FRAME)}: ")
    assert words in error


@pytest.mark.parametrize(
    ("stray", "noise"),
    [
        (b"Server v1\r\n\r\n", [b"Server v1"]),
        (b"INFO: ready\n\n", [b"INFO: ready"]),
        (b"50%", [b"50%"]),
        (b"X-Content-Length: 99\r\n", [b"X-Content-Length: 99"]),
        (b"sent Content-Length: 99\n", [b"sent ", b"Content-Length: 99"]),
        (b"Content-Type: text/plain\r\n", []),
        (b"." * 300 + b"\n", [b"." * 300]),
    ],
)
def test_lenient_mode_reports_noise_and_carries_on(new_decoder, stray, noise):
    items = [*map(Noise, noise), b"{}"] * 2 + [Noise(b"bye")]
    wire = (stray + FRAME) * 2 + b"bye"
    assert settled(new_decoder, wire, lenient=True, max_header_size=200) == (items, None)


def test_lenient_mode_still_has_limits(new_decoder):
    options = {"lenient": True, "max_size": 50, "max_header_size": 30}
    assert "stray line is over the limit of 50" in settled(new_decoder, b"x" * 51, **options)[1]
    assert "limit of 50" in settled(new_decoder, encode(b"x" * 51), **options)[1]


def test_encoding_counts_bytes():
    assert encode("é".encode()) == b"Content-Length: 2\r\n\r\n\xc3\xa9"
    assert encode(array.array("H", b"abcd")) == b"Content-Length: 4\r\n\r\nabcd"
    with pytest.raises(TypeError, match="bytes-like"):
        encode("{}")

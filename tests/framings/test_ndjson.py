import pytest

from sansio import LocalProtocolError, Noise
from sansio.ndjson import encode

from .support import settled


@pytest.fixture
def framing():
    return "ndjson"


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b""])
def test_the_limit_does_not_count_the_line_end(new_decoder, end):
    assert settled(new_decoder, b"1234" + end, max_size=4) == ([b"1234"], None)
    frames, error = settled(new_decoder, b"1\n12345" + end, max_size=4)
    assert frames == [b"1"]
    assert error.startswith("at byte 2: a line is over the limit of 4 bytes")


@pytest.mark.parametrize(
    "line",
    [b"Server v1", b"[INFO] ready", b"[12:00] ready [ok]", b"{'a': 1}", b'sent {"a":1}', b'{"a"'],
)
def test_lenient_mode_reports_noise_and_carries_on(new_decoder, line):
    wire = b'%b\r\n {"id":1} \n\n[{}]\n[]\n%b' % (line, line)
    items = [Noise(line), b' {"id":1} ', b"[{}]", b"[]", Noise(line)]
    assert settled(new_decoder, wire, lenient=True) == (items, None)


def test_encoding():
    assert encode(b"{}") == encode(memoryview(b"{}")) == b"{}\n"
    with pytest.raises(LocalProtocolError, match="newline"):
        encode(b"{\n}")
    with pytest.raises(TypeError, match="bytes-like"):
        encode("{}")

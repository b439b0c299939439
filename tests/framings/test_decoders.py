"""What holds for all three decoders."""

import array
import gc
import os
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager

import pytest

import sansio
from sansio import LocalProtocolError, RemoteProtocolError, content_length, iter_frames, ndjson, sse

from .support import DECODERS, outcome, pieces, vectors

MIB = 1024 * 1024


def framed(framing, payload):
    if framing == "sse":
        return sse.encode(payload.decode())
    return (ndjson if framing == "ndjson" else content_length).encode(payload)


def payloads(items):
    return [item.data.encode() if isinstance(item, sse.Event) else item for item in items]


@contextmanager
def traced():
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "convert",
    [
        bytearray,
        memoryview,
        type("Subclass", (bytes,), {}),
        lambda wire: array.array("H", wire),
        lambda wire: memoryview(bytes(byte for byte in wire for _ in "ab"))[::2],
    ],
)
def test_any_bytes_like_object_is_taken(new_decoder, framing, convert):
    wire, decoder = framed(framing, b"[1]") * 2, new_decoder()
    items = decoder.receive_data(convert(wire)) + decoder.receive_data(convert(wire))
    assert payloads(items) == [b"[1]"] * 4
    assert {type(item) for item in items} <= {bytes, sse.Event}


def test_the_callers_buffer_can_be_reused(new_decoder, framing):
    decoder, buffer, items = new_decoder(), bytearray(), []
    for piece in pieces(framed(framing, b"0123456789" * 500), 1500):
        buffer[:] = piece
        items += decoder.receive_data(buffer)
    assert payloads(items) == [b"0123456789" * 500]


@pytest.mark.parametrize("wrong", ["text", None, 5, [1], (1,)])
def test_other_types_are_refused_and_do_no_harm(new_decoder, framing, wrong):
    decoder = new_decoder()
    for _ in range(2):
        with pytest.raises(TypeError, match="bytes-like"):
            decoder.receive_data(wrong)
        assert payloads(decoder.receive_data(framed(framing, b"1"))) == [b"1"]


@pytest.mark.parametrize("limit", [0, -1, 1.5, None, True])
def test_a_senseless_limit_is_refused(new_decoder, limit):
    with pytest.raises(ValueError, match="max_size"):
        new_decoder(max_size=limit)


def test_a_limit_can_be_as_good_as_none(new_decoder, framing):
    assert len(new_decoder(max_size=10**30).receive_data(framed(framing, b"1"))) == 1


def test_nothing_follows_the_end(new_decoder, framing):
    decoder = new_decoder()
    decoder.receive_data(framed(framing, b"1"))
    assert decoder.receive_eof() == decoder.receive_eof() == []
    with pytest.raises(LocalProtocolError, match="ended"):
        decoder.receive_data(framed(framing, b"1"))


@pytest.mark.parametrize("count", [2, 150_000])
def test_an_error_keeps_what_came_before_says_where_and_is_final(new_decoder, framing, count):
    decoder, good = new_decoder(max_size=100), framed(framing, b"1")
    with pytest.raises(RemoteProtocolError, match="limit of 100 bytes; raise max_size") as first:
        decoder.receive_data(good * count + framed(framing, b"x" * 101) + good)
    assert payloads(first.value.completed) == [b"1"] * count
    assert first.value.offset == len(good) * count
    for again in (lambda: decoder.receive_data(good), decoder.receive_eof):
        with pytest.raises(RemoteProtocolError) as later:
            again()
        assert (str(later.value), later.value.completed) == (str(first.value), [])


def test_a_line_that_never_ends_is_refused_at_the_limit(new_decoder):
    decoder = new_decoder(max_size=64 * 1024)
    assert decoder.receive_data(b"x" * 64 * 1024) == []
    with pytest.raises(RemoteProtocolError, match="65536 bytes"):
        decoder.receive_data(b"x")


def test_a_huge_frame_in_small_reads_and_many_frames_in_one(new_decoder, framing):
    # Quadratic buffering would move terabytes here, and never finish.
    huge = b"x" * (16 * MIB)
    items, _ = outcome(new_decoder(), pieces(framed(framing, huge), 100))
    assert payloads(items) == [huge]
    assert len(new_decoder().receive_data(framed(framing, b"x" * 80) * 200_000)) == 200_000


@pytest.mark.parametrize("chunk", [100, 16 * 1024, 8 * MIB])
@pytest.mark.parametrize("size", [MIB - 200, MIB + 200])
def test_memory_stays_near_twice_the_frame_and_is_let_go(new_decoder, framing, size, chunk):
    chunks = pieces(framed(framing, b"1") + framed(framing, b"x" * size), chunk)
    decoder = new_decoder()
    with traced() as memory:
        assert sum(len(decoder.receive_data(chunk)) for chunk in chunks) == 2
        held, peak = memory()
    assert peak < 2.3 * size
    assert held < 10_000


def test_a_failed_decoder_lets_go(new_decoder, framing):
    chunks, decoder = pieces(framed(framing, b"x" * MIB)[:-5], 4096), new_decoder()
    with traced() as memory:
        outcome(decoder, chunks)
        gc.collect()
        assert memory()[0] < 10_000


def test_nothing_leaks(new_decoder, framing):
    extra = {"comments": True} if framing == "sse" else {"lenient": True}
    wires = [vector["wire"].encode("latin-1") for vector in vectors(framing)]

    def exercise():
        for wire in wires:
            for options in ({}, extra, {"max_size": 8}):
                outcome(new_decoder(**options), pieces(wire, 7))
                try:
                    new_decoder(**options).receive_data(wire[:-1])  # Dropped in mid-frame.
                except RemoteProtocolError:
                    pass
        gc.collect()
        return memory()[0], sys.getrefcount(sse.Event), sys.getrefcount(sys.intern("message"))

    with traced() as memory:
        exercise()
        before, *_, after = (exercise() for _ in range(6))
    assert after[0] - before[0] < 2000
    assert after[1:] == before[1:]


def test_a_subclass_sees_each_chunk_once(new_decoder, framing):
    class Counting(new_decoder):
        def receive_data(self, data):
            return [len(super().receive_data(data))]

    assert Counting().receive_data(framed(framing, b"x" * 100) * 5000) == [5000]


def test_iter_frames_handles_the_end():
    assert list(iter_frames([b"1\n", b"", b"2"], ndjson.NDJSONDecoder())) == [b"1", b"2"]


@pytest.mark.parametrize("fault", [b"oops\n", b"Content-Le"])
def test_iter_frames_yields_what_was_completed_before_it_raises(fault):
    wire = content_length.encode(b"1") + fault
    frames = iter_frames([wire], content_length.ContentLengthDecoder())
    assert next(frames) == b"1"
    with pytest.raises(RemoteProtocolError, match="at byte 22"):
        next(frames)


def test_iter_frames_does_not_take_its_sources_error_for_the_decoders():
    def chunks():
        yield b"1\n2"
        raise RemoteProtocolError("cut", completed=["not a frame"])

    frames = iter_frames(chunks(), ndjson.NDJSONDecoder())
    assert next(frames) == b"1"
    with pytest.raises(RemoteProtocolError, match="cut"):
        next(frames)


def test_the_public_classes_are_the_accelerated_ones(framing):
    in_c = type(DECODERS[framing].receive_data).__name__ == "method_descriptor"
    assert in_c == sansio.ACCELERATED
    assert DECODERS[framing][bytes] is not None


def python(code, **env):
    argv = [sys.executable, "-c", code]
    return subprocess.run(argv, env=os.environ | env, capture_output=True, text=True).stdout


def test_the_c_path_can_be_turned_off():
    assert python("import sansio; print(sansio.ACCELERATED)", SANSIO_PURE_PYTHON="1") == "False\n"


def test_the_framings_load_no_dependency():
    code = (
        "import sys, sansio.sse, sansio.ndjson, sansio.content_length;"
        "print({'attr', 'attrs', 'cattrs', 'h11', 'anyio', 'typing_extensions'} & set(sys.modules))"
    )
    assert python(code) == "set()\n"

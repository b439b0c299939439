import pytest

from .support import decoder_class, every_split, outcome, settled, vectors


def each_vector(framing):
    return pytest.mark.parametrize("vector", vectors(framing), ids=lambda vector: vector["name"])


@each_vector("sse")
def test_sse(vector, path):
    for chunks in every_split(vector["wire"].encode("latin-1")):
        decoder = decoder_class("sse", path)()
        events, error = outcome(decoder, chunks)
        assert error is None
        assert [event._asdict() for event in events] == vector["events"]
        assert (decoder.last_event_id, decoder.retry) == (vector["last_event_id"], vector["retry"])


@each_vector("ndjson")
def test_ndjson(vector, path):
    frames = [frame.encode("latin-1") for frame in vector["frames"]]
    wire = vector["wire"].encode("latin-1")
    assert settled(decoder_class("ndjson", path), wire) == (frames, None)


@each_vector("content-length")
def test_content_length(vector, path):
    frames, error = settled(decoder_class("content-length", path), vector["wire"].encode("latin-1"))
    assert frames == [frame.encode("latin-1") for frame in vector["frames"]]
    assert (error is not None) == vector["error"]

"""The faulty transports and the strategies."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sansio import content_length, iter_frames, ndjson, sse
from sansio.runtimes import testing
from sansio.runtimes.testing import strategies
from tests.runtimes.pairs import open_pair, read_all

DATA = bytes(range(250)) * 4


def faulty(rt, transport, **options):
    kind = testing.FaultyTransport if rt.blocking else testing.AsyncFaultyTransport
    return kind(transport, **options)


async def fragments(rt, **options):
    async with open_pair(rt, "memory") as (left, right):
        await rt(left.send(DATA))
        await rt(left.send_eof())
        link, parts = faulty(rt, right, **options), []
        try:
            while part := await rt(link.receive()):
                parts.append(part)
        except ConnectionResetError:
            assert await rt(left.receive()) == b""
        return parts


async def test_the_seed_decides_the_fragments(rt):
    parts = await fragments(rt, seed=1, max_delay=0.0001)
    assert b"".join(parts) == DATA
    assert min(map(len, parts)) == 1 and 8 < max(map(len, parts)) <= 64
    assert parts == await fragments(rt, seed=1) != await fragments(rt, seed=2)


async def test_the_seed_decides_the_cut(rt):
    cuts = [b"".join(await fragments(rt, seed=n, cut_after=range(100, 900))) for n in (1, 1, 2)]
    assert cuts[0] == cuts[1] != cuts[2]
    assert all(100 <= len(cut) < 900 and DATA.startswith(cut) for cut in cuts)


async def test_a_send_is_cut_at_the_byte(rt):
    async with open_pair(rt, "memory") as (left, right):
        with pytest.raises(ConnectionResetError, match="after 123 bytes"):
            await rt(faulty(rt, left, seed=0, cut_after=123).send(DATA))
        assert await read_all(rt, right) == DATA[:123]
        with pytest.raises(ValueError, match="max_fragment"):
            faulty(rt, left, seed=0, max_fragment=0)


async def test_a_timeout_holds_through_a_delay(rt):
    async with open_pair(rt, "memory") as (left, right):
        link = faulty(rt, left, seed=0, max_delay=1e6)
        await rt(right.send(b"x"))
        with pytest.raises(TimeoutError):
            await rt(link.receive(timeout=0.01))
        with pytest.raises(TimeoutError):
            await rt(link.send(b"x", timeout=0.01))


@pytest.mark.parametrize(
    ("streams", "decoder"),
    [
        (strategies.sse_streams(), sse.SSEDecoder),
        (strategies.ndjson_streams(), ndjson.NDJSONDecoder),
        (strategies.content_length_streams(), content_length.ContentLengthDecoder),
    ],
    ids=["sse", "ndjson", "content-length"],
)
@settings(max_examples=50)
@given(data=st.data())
def test_streams_decode_to_their_items_however_they_are_cut(streams, decoder, data):
    wire, items = data.draw(streams)
    chunks = data.draw(strategies.chunkings(wire))
    assert all(chunks) and b"".join(chunks) == wire
    assert list(iter_frames(chunks, decoder())) == items


@settings(max_examples=50)
@given(strategies.jsonrpc_messages())
def test_messages_are_strict_json_of_one_kind(message):
    assert json.loads(json.dumps(message, allow_nan=False)) == message
    assert len(message.keys() & {"method", "result", "error"}) == 1

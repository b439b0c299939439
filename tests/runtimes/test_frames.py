"""Decoders on transports."""

import sys

import anyio
import pytest

from sansio import ConnectionClosed, Noise, RemoteProtocolError, content_length, ndjson, sse
from tests.harness import only
from tests.runtimes.pairs import open_pair

NDJSON, ContentLength = ndjson.NDJSONDecoder, content_length.ContentLengthDecoder


async def outcome(rt, frames):
    found = []
    try:
        async for frame in rt.iterate(frames):
            found.append(frame)
    except (RemoteProtocolError, OSError) as error:
        return found, error
    return found, None


async def over(rt, kind, wire, decoder, **options):
    async with open_pair(rt, kind) as (left, right):

        async def write():
            await rt(left.send(wire))
            await rt(left.send_eof())

        writing = rt.spawn(write)
        result = await outcome(rt, rt.api.read_frames(right, decoder, **options))
        await writing
        return result


@pytest.mark.parametrize("kind", ["memory", "tcp", "tls"])
async def test_frames_far_larger_than_a_read(rt, kind):
    big = b"x" * 2_000_000
    for decoder, encode in (NDJSON(), ndjson.encode), (ContentLength(), content_length.encode):
        assert await over(rt, kind, encode(big) + encode(b"1"), decoder) == ([big, b"1"], None)
    (event,), _ = await over(rt, kind, sse.encode(big.decode()), sse.SSEDecoder())
    assert event.data == big.decode()


async def test_what_came_before_a_fault_comes_first(rt):
    frames, error = await over(rt, "memory", b"1\n2\n" + b"x" * 20, NDJSON(max_size=10))
    assert frames == [b"1", b"2"]
    assert "max_size" in str(error)
    frames, error = await over(rt, "memory", b'{"id":1}\n', ContentLength())
    assert "NDJSON" in str(error)


async def test_iter_frames_takes_any_chunks(rt):
    async def chunks(*parts):
        for part in parts:
            yield part

    source = rt.handler(chunks)
    assert await rt.collect(rt.api.iter_frames(source(b"1\n2", b"3"), NDJSON())) == [b"1", b"23"]
    rest = source(b"1\n234", b"unread")
    frames, error = await outcome(rt, rt.api.iter_frames(rest, NDJSON(max_size=1)))
    assert await rt.collect(rest) == [b"unread"]
    assert (frames, type(error)) == ([b"1"], RemoteProtocolError)


async def test_an_error_of_the_source_gives_no_frames(rt):
    async def chunks():
        yield b"1\n"
        raise RemoteProtocolError("of a lower layer", completed=[b"no frame"])

    frames, error = await outcome(rt, rt.api.iter_frames(rt.handler(chunks)(), NDJSON()))
    assert (frames, error.completed) == ([b"1"], [b"no frame"])


@pytest.mark.parametrize("status", [0, 7])
async def test_a_child_that_failed_says_so(rt, status):
    wire = b"banner\r\nContent-Length: 1\r\n\r\n1Content-Length: 9\r\n\r\n2"
    code = f"import os; os.write(1, {wire}); os.write(2, b'boom'); os._exit({status})"
    async with rt.enter(rt.api.spawn([sys.executable, "-Sc", code])) as child:
        frames, error = await outcome(rt, rt.api.read_frames(child, ContentLength(lenient=True)))
    assert frames == [Noise(b"banner"), b"1"]
    if status:
        assert (type(error), error.returncode, error.stderr) == (ConnectionClosed, 7, "boom")
    else:
        assert type(error) is RemoteProtocolError


async def test_a_users_transport(rt):
    chunks = [b"\n", b"1"]

    class Own:
        send = close = aclose = None

        @rt.handler
        async def receive(self, max_bytes):
            if not chunks:
                raise ConnectionResetError
            return chunks.pop()

    frames, error = await outcome(rt, rt.api.read_frames(Own(), NDJSON()))
    assert (frames, type(error)) == ([b"1"], ConnectionResetError)


@only("asyncio", "trio")
async def test_a_cancelled_step_can_be_repeated(rt):
    async with open_pair(rt, "tcp") as (left, right):
        frames = rt.api.read_frames(right, NDJSON())
        await left.send(b"12")
        with pytest.raises(TimeoutError), anyio.fail_after(0.02):
            await anext(frames)
        await left.send(b"3\n")
        assert await anext(frames) == b"123"


async def test_the_traffic_is_logged_and_masked(rt):
    log = rt.api.TrafficLog(secrets=["hunter2-hunter2"])
    await over(rt, "memory", b'{"method":"hello","params":"hunter2-hunter2"}\n', NDJSON(), log=log)
    text = "\n".join(map(str, log.records))
    assert "hello" in text and "ndjson" in text and "hunter2" not in text

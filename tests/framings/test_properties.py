import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sansio import LocalProtocolError, content_length, ndjson, sse

from .support import DECODERS, PATHS, calls, cut, decoder_class, outcome

BOM = b"\xef\xbb\xbf"
COMMON = [b"\n", b"\n", b"\r\n", b"\r", b" ", b"\t", b"\0", b"\xff", b"\xf0\x9f", BOM, b"x" * 40]
TOKENS = {
    "sse": [
        *(b"data", b"data:", b"data: ", b"event: ", b"id: ", b"id", b"retry: ", b":", b"7"),
        *(b"\n\n", b"\r\n\r\n", b"data: a\n", b"event: e\n", b"id: 1\r\n", "é水".encode()),
        *(b"data: a\n\n", b"data: b\r\n\r\n", b"event: \n"),
    ],
    "ndjson": [b'{"a":1}', b'{"a":1}\n', b"[", b"]", b"{", b"}", b"\x0c", b"log"],
    "content-length": [
        *(b"Content-Length: ", b"content-length:", b"0", b"2", b"{}", b"\r\n\r\n", b"X-A: b\r\n"),
        *(b"Content-Length: 2\r\n", b"Content-Length: 0\r\n\r\n", b"log ", b":", b"9" * 19),
        b"Content-Type: application/vscode-jsonrpc; charset=utf-8\r\n",
        *[b"Content-Length: 2\r\n\r\n{}", content_length.encode(b"y" * 50)] * 4,
    ],
}
LIMITS = st.integers(1, 200)
OPTIONS = {
    "sse": {"max_size": LIMITS, "comments": st.just(True), "last_event_id": st.just("0")},
    "ndjson": {"max_size": LIMITS, "lenient": st.just(True)},
    "content-length": {"max_size": LIMITS, "max_header_size": LIMITS, "lenient": st.just(True)},
}
each_framing = pytest.mark.parametrize("framing", DECODERS)
each_path = pytest.mark.parametrize("path", PATHS)


@st.composite
def streams(draw, framing):
    """Chunks that are cut both anywhere and between tokens, where the short paths apply."""
    tokens = draw(st.lists(st.sampled_from(TOKENS[framing] * 2 + COMMON), max_size=30))
    wire = b"".join(tokens)
    seams = [len(b"".join(tokens[:count])) for count in range(len(tokens) + 1)]
    return cut(wire, draw(st.lists(st.sampled_from(seams) | st.integers(0, len(wire)))))


def options(framing):
    return st.fixed_dictionaries({}, optional=OPTIONS[framing])


def state(decoder):
    return [getattr(decoder, name, None) for name in ("last_event_id", "retry", "truncated")]


def typed(items):
    return [(type(item), item) for item in items]


@each_framing
@each_path
@given(data=st.data())
def test_any_split_gives_the_same_outcome(framing, path, data):
    chunks, chosen = data.draw(streams(framing)), data.draw(options(framing))
    whole, split = (decoder_class(framing, path)(**chosen) for _ in range(2))
    assert outcome(split, chunks) == outcome(whole, [b"".join(chunks)])
    assert state(split) == state(whole)


@pytest.mark.skipif("c" not in PATHS, reason="the C path is not loaded")
@each_framing
@given(data=st.data())
def test_c_equals_pure_call_by_call(framing, data):
    chunks, chosen = data.draw(streams(framing)), data.draw(options(framing))
    seen = []
    for path in PATHS:
        decoder = decoder_class(framing, path)(**chosen)
        results, error = calls(decoder, chunks)
        seen.append(([typed(result) for result in results], repr(error), state(decoder)))
    assert seen[0] == seen[1]


def whatwg(wire):
    """The steps of WHATWG HTML §9.2.6, taken literally."""
    events, kind, data, pending_id, last_id, retry = [], "", "", "", "", None
    text = wire.decode("utf-8", "replace").removeprefix("\ufeff")
    for line in re.split("\r\n|\r|\n", text)[:-1]:
        name, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if not line:
            last_id = pending_id
            if data:
                events.append((kind or "message", data[:-1], last_id))
            kind = data = ""
        elif name == "event":
            kind = value
        elif name == "data":
            data += value + "\n"
        elif name == "id" and "\0" not in value:
            pending_id = value
        elif name == "retry" and re.fullmatch("[0-9]+", value):
            retry = int(value)
    return events, last_id, retry


@each_path
@given(chunks=streams("sse"))
def test_sse_follows_the_standard(path, chunks):
    decoder = decoder_class("sse", path)()
    events, _ = outcome(decoder, chunks)
    assert (events, decoder.last_event_id, decoder.retry) == whatwg(b"".join(chunks))


TEXT = st.lists(
    st.sampled_from(["\n", "\r", "\0", " ", ":", "data: x", "id: 9", "\ufeff"]) | st.characters(),
    max_size=6,
).map("".join)


@each_path
@given(data=TEXT, event=TEXT, id=TEXT, comment=TEXT, retry=st.none() | st.integers(0))
def test_sse_values_arrive_as_themselves_or_are_refused(path, data, event, id, comment, retry):
    try:
        wire = sse.encode_comment(comment) + sse.encode(data, event=event, id=id, retry=retry)
    except LocalProtocolError:
        surrogate = re.search("[\ud800-\udfff]", data + event + id + comment)
        assert surrogate or re.search("[\r\n]", event + id) or "\0" in id
        return
    decoder = decoder_class("sse", path)(comments=True)
    comments = [sse.Comment(line) for line in re.split("\r\n|\r|\n", comment)]
    expected = sse.Event(event or "message", re.sub("\r\n?", "\n", data), id)
    assert outcome(decoder, [wire]) == ([*comments, expected], None)
    assert decoder.retry == retry


FRAMES = st.lists(st.binary() | st.lists(st.sampled_from(COMMON), max_size=3).map(b"".join))


@each_path
@given(frames=FRAMES)
def test_ndjson_frames_arrive_as_themselves_or_are_refused(path, frames):
    wire, sent = b"", []
    for frame in frames:
        try:
            wire += ndjson.encode(frame)
            sent.append(frame)
        except LocalProtocolError:
            assert not frame.strip() or re.search(rb"\n|\r\Z|\A" + BOM, frame)
    assert outcome(decoder_class("ndjson", path)(), [wire]) == (sent, None)


@each_path
@given(frames=FRAMES, lenient=st.booleans())
def test_content_length_frames_arrive_as_themselves(path, frames, lenient):
    decoder = decoder_class("content-length", path)(lenient=lenient)
    assert outcome(decoder, map(content_length.encode, frames)) == (frames, None)

"""Our own contenders: the decoders and `loads`, through their public names and defaults."""

from __future__ import annotations

import sansio
from sansio import _json

from ._bench_race import Contender, Emit, Workload
from ._capture import DECODERS

PATHS = ("C", "pure") if sansio.ACCELERATED else ("pure",)


def ours(framing: str, path: str, *, objects: bool = False) -> Contender:
    """Return a contender that goes from bytes to frames or, with `objects`, on to parsed JSON."""
    new_decoder, loads = DECODERS[framing], sansio.loads
    if path == "pure" and sansio.ACCELERATED:
        new_decoder, loads = new_decoder.__bases__[1], _json.pure_loads

    def frames(work: Workload, emit: Emit) -> None:
        decoder = new_decoder()
        for chunk in work.chunks:
            for frame in decoder.receive_data(chunk):
                emit(frame)
        for frame in decoder.receive_eof():
            emit(frame)

    def parsed_frames(work: Workload, emit: Emit) -> None:
        decoder = new_decoder()
        for chunk in work.chunks:
            for frame in decoder.receive_data(chunk):
                emit(loads(frame))
        for frame in decoder.receive_eof():
            emit(loads(frame))

    def events(work: Workload, emit: Emit) -> None:
        decoder, fields = new_decoder(), work.fields
        for chunk in work.chunks:
            for event in decoder.receive_data(chunk):
                emit((event.event, event.data, event.id) if fields else event.data)
        decoder.receive_eof()

    def parsed_events(work: Workload, emit: Emit) -> None:
        decoder = new_decoder()
        for chunk in work.chunks:
            for event in decoder.receive_data(chunk):
                emit(loads(event.data))
        decoder.receive_eof()

    if framing == "sse":
        drive = parsed_events if objects else events
    else:
        drive = parsed_frames if objects else frames
    # The interpreter specializes code for the decoder class that it meets. A copy of the code for
    # each contender keeps the C and the pure class from slowing each other down.
    drive.__code__ = drive.__code__.replace()
    return Contender(f"sansio, {path}", drive, id if objects else len)

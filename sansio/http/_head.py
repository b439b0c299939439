"""Reading the head of a request or a response, which is all that h11 is asked to parse."""

from __future__ import annotations

import h11

MAX_HEAD = 64 * 1024


def next_head(parser: h11.Connection, data: bytes, limit: int) -> tuple[object, bytes]:
    """Return h11's next event, and the end of `data` that it was not given.

    h11 limits only a head that is unfinished, so it never gets more than `limit` bytes at once.
    A longer head raises its `RemoteProtocolError`, with the hint 431.
    """
    room = limit - len(parser.trailing_data[0])
    if data and room:
        parser.receive_data(data[:room])
    event = parser.next_event()
    if event is h11.NEED_DATA and len(data) > room:
        raise h11.RemoteProtocolError("the head is too long", error_status_hint=431)
    return event, data[room:]

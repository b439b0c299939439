"""Decode a stream that httpx fetches: python decode_httpx.py URL"""

import sys

import httpx

from sansio import iter_frames
from sansio.sse import SSEDecoder


def frames(url, decoder):
    with httpx.stream("GET", url, timeout=60) as response:
        response.raise_for_status()
        yield from iter_frames(response.iter_bytes(), decoder)


if __name__ == "__main__":
    for event in frames(sys.argv[1], SSEDecoder()):
        print(event.event, event.data, flush=True)

"""Decode a stream that requests fetches: python decode_requests.py URL"""

import sys

import requests

from sansio import iter_frames
from sansio.sse import SSEDecoder


def frames(url, decoder):
    with requests.get(url, stream=True, timeout=60) as response:
        response.raise_for_status()
        # Unless the body is chunked, iter_content() holds bytes back. This needs urllib3 2.2.
        chunks = iter(lambda: response.raw.read1(65536, decode_content=True), b"")
        yield from iter_frames(chunks, decoder)


if __name__ == "__main__":
    for event in frames(sys.argv[1], SSEDecoder()):
        print(event.event, event.data, flush=True)

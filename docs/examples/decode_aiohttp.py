"""Decode a stream that aiohttp fetches: python decode_aiohttp.py URL"""

import asyncio
import sys

import aiohttp

from sansio.runtimes.aio import iter_frames
from sansio.sse import SSEDecoder


async def frames(url, decoder):
    timeout = aiohttp.ClientTimeout(sock_read=60)  # The default ends any stream after 5 minutes.
    async with aiohttp.request("GET", url, timeout=timeout, raise_for_status=True) as response:
        async for frame in iter_frames(response.content.iter_any(), decoder):
            yield frame


async def main(url):
    async for event in frames(url, SSEDecoder()):
        print(event.event, event.data, flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))

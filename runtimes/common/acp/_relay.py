"""Serves an agent that is a command, by passing messages to and from a child of each client's."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from sansio import SansioError
from sansio.acp._streamable import Envelope
from sansio.ndjson import NDJSONDecoder

from ..transports._process import ChildProcess, spawn
from ..transports._stream import Stream

if TYPE_CHECKING:
    from ..._os.command import Text


class Relay:
    def __init__(self, argv: Sequence[Text]) -> None:
        if isinstance(argv, str):
            raise TypeError("give a command as a list, such as ['my-agent', '--acp']")
        self._argv = argv

    async def _serve(self, client: Stream) -> None:
        rt, lines = client._rt, NDJSONDecoder()
        async with client, await spawn(rt, self._argv, stderr="inherit") as child:
            rt.start(_pass_in, client, child)
            with suppress(ConnectionError):
                while data := await child.receive():
                    for line in lines.receive_data(data):
                        await _pass_out(client, line)
                for line in lines.receive_eof():
                    await _pass_out(client, line)


async def _pass_out(client: Stream, line: bytes) -> None:
    message = Envelope.of(line)
    if message.method is not None or message.id is not None:  # Agents print log lines too.
        await client.send(line)


async def _pass_in(client: Stream, child: ChildProcess) -> None:
    with suppress(OSError, SansioError):
        try:
            while message := await client.receive():
                await child.send(message.replace(b"\r", b" ").replace(b"\n", b" ") + b"\n")
        finally:
            await child.aclose()

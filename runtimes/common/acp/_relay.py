"""Serves an agent that is a command, by passing messages to and from a child of each client's."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from sansio import SansioError, dumps
from sansio.acp._streamable import Envelope
from sansio.ndjson import NDJSONDecoder

from .._waits import outlast, until
from ..transports._process import ChildProcess, spawn
from ..transports._stream import Stream

if TYPE_CHECKING:
    from ..._os.command import Text

_STOPPING_SECONDS = 2  # For the turns of a client that has left, so that their commands stop.


class Command:
    """What an endpoint serves in place of an `Agent`."""

    def __init__(self, argv: Sequence[Text]) -> None:
        if isinstance(argv, str):
            raise TypeError("give a command as a list, such as ['my-agent', '--acp']")
        self._argv = argv

    async def _serve(self, client: Stream) -> None:
        async with client, await spawn(client._rt, self._argv, stderr="inherit") as child:
            await _Relay(client, child).run()


class _Relay:
    def __init__(self, client: Stream, child: ChildProcess) -> None:
        self._rt, self._client, self._child = client._rt, client, child
        self._turns: dict[object, str | None] = {}  # The session of each open prompt, by its id.
        self._changed = self._rt.signal()
        self._client_left = self._child_ended = False

    async def run(self) -> None:
        rt = self._rt
        rt.start(self._pass_in)
        rt.start(self._pass_out)
        try:
            await until(rt, self._changed, lambda: self._client_left or self._child_ended)
        finally:
            rt.start(self._cancel_turns)
            await outlast(
                rt, self._changed, lambda: self._child_ended or not self._turns, _STOPPING_SECONDS
            )

    async def _pass_in(self) -> None:
        with suppress(OSError, SansioError):
            while text := await self._client.receive():
                if (message := Envelope.of(text)).method == "session/prompt" and message.is_request:
                    self._turns[message.id] = message.session_id
                await self._child.send(text.replace(b"\r", b" ").replace(b"\n", b" ") + b"\n")
        self._client_left = True
        self._changed.notify_all()

    async def _pass_out(self) -> None:
        lines, data = NDJSONDecoder(), b" "
        with suppress(OSError, SansioError):
            while data:
                data = await self._child.receive()
                for line in lines.receive_data(data) if data else lines.receive_eof():
                    message = Envelope.of(line)
                    if message.method or message.id is not None:  # Agents print log lines too.
                        with suppress(OSError):
                            await self._client.send(line)
                    if not message.method and self._turns.pop(message.id, None):
                        self._changed.notify_all()
        self._child_ended = True
        self._changed.notify_all()

    async def _cancel_turns(self) -> None:
        with suppress(OSError):
            for name in set(self._turns.values()):
                cancel = {"method": "session/cancel", "params": {"sessionId": name}}
                await self._child.send(dumps({"jsonrpc": "2.0", **cancel}) + b"\n")

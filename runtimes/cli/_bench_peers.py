"""Other libraries' decoders, each driven from chunks to payloads.

A driver runs the peer's own parsing code and as little else as possible: no HTTP client, event
loop or system call. That takes private names, so a version that has changed them is left out.
"""

# mypy: ignore-errors

from __future__ import annotations

import asyncio
import importlib.util
import io
import json
import threading
from collections.abc import Coroutine, Iterable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from ._bench_race import Contender, Emit, Workload

_NO_LIMIT = 1 << 30


def _read_events(events: Iterable[Any], work: Workload, emit: Emit) -> None:
    if work.fields:
        for event in events:
            emit((event.event, event.data, event.id))
    else:
        for event in events:
            emit(event.data)


def _launchdarkly() -> Contender:
    from ld_eventsource.actions import Event
    from ld_eventsource.reader import _BufferedLineReader, _SSEReader

    def drive(work: Workload, emit: Emit) -> None:
        lines = _BufferedLineReader.lines_from(work.chunks)
        events = _SSEReader(lines).events_and_comments()
        if work.comments:
            events = (event for event in events if type(event) is Event)
        _read_events(events, work, emit)

    return Contender("launchdarkly-eventsource", drive)


def _httpx_sse() -> Contender:
    from httpx._decoders import TextDecoder
    from httpx_sse._decoders import SSEDecoder, SSELineDecoder

    def drive(work: Workload, emit: Emit) -> None:
        text, lines, decoder, fields = TextDecoder(), SSELineDecoder(), SSEDecoder(), work.fields
        for chunk in work.chunks:
            for line in lines.decode(text.decode(chunk)):
                if (event := decoder.decode(line)) is not None:
                    emit((event.event, event.data, event.id) if fields else event.data)

    return Contender("httpx-sse", drive)


def _httpx2() -> Contender:
    from httpx2._decoders import TextDecoder
    from httpx2._sse import _SSEParser

    def drive(work: Workload, emit: Emit) -> None:
        text, parser, fields = TextDecoder(), _SSEParser(), work.fields
        for chunk in work.chunks:
            for event in parser.decode(text.decode(chunk)):
                emit((event.event, event.data, event.id) if fields else event.data)

    return Contender("httpx2", drive)


def _sseclient() -> Contender:
    from sseclient import SSEClient

    def drive(work: Workload, emit: Emit) -> None:
        _read_events(SSEClient(work.chunks).events(), work, emit)

    return Contender("sseclient-py", drive)


def _openai() -> Contender:
    from openai._streaming import SSEDecoder

    def drive(work: Workload, emit: Emit) -> None:
        _read_events(SSEDecoder().iter_bytes(iter(work.chunks)), work, emit)

    return Contender("openai", drive)


def _split_on_msgspec() -> Contender:
    """What a user might write. It knows neither CR, nor fields, nor limits."""
    from msgspec.json import Decoder

    loads = Decoder().decode

    def drive(work: Workload, emit: Emit) -> None:
        tail = b""
        for chunk in work.chunks:
            events = (tail + chunk).split(b"\n\n")
            tail = events.pop()
            for event in events:
                if event.startswith(b"data: "):
                    emit(loads(event[6:]))

    return Contender("a few lines on msgspec", drive, id)


def _decode_lines() -> Contender:
    from msgspec.json import Decoder

    loads = Decoder().decode_lines

    def drive(work: Workload, emit: Emit) -> None:
        tail = b""
        for chunk in work.chunks:
            lines, _, tail = (tail + chunk).rpartition(b"\n")
            for message in loads(lines):
                emit(message)
        for message in loads(tail):
            emit(message)

    return Contender("msgspec's decode_lines", drive, id)


def _finish(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine that never has to wait, without an event loop."""
    try:
        coroutine.send(None)
    except StopIteration:
        return
    coroutine.close()
    raise RuntimeError("the peer asks for an event loop")


class _FedStreamReader(asyncio.StreamReader):
    """A StreamReader that gets its next chunk where it would wait for one."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        loop: Any = SimpleNamespace(get_debug=bool)
        super().__init__(limit=_NO_LIMIT, loop=loop)
        self._chunks = iter(chunks)

    async def _wait_for_data(self, func_name: str) -> None:
        for chunk in self._chunks:
            return self.feed_data(chunk)
        return self.feed_eof()


def _httpx() -> Contender:
    from httpx._decoders import LineDecoder, TextDecoder

    def drive(work: Workload, emit: Emit) -> None:
        text, lines = TextDecoder(), LineDecoder()
        for chunk in work.chunks:
            for line in lines.decode(text.decode(chunk)):
                emit(line)
        for line in lines.flush():
            emit(line)

    return Contender("httpx", drive, normalise=str.encode)


def _anyio() -> Contender:
    import anyio
    from anyio.streams.buffered import BufferedByteReceiveStream

    class Source:
        def __init__(self, chunks: Iterable[bytes]) -> None:
            self._chunks = iter(chunks)

        async def receive(self) -> bytes:
            for chunk in self._chunks:
                return chunk
            raise anyio.EndOfStream

    async def read(work: Workload, emit: Emit) -> None:
        stream = BufferedByteReceiveStream(Source(work.chunks))
        try:
            while True:
                emit(await stream.receive_until(b"\n", _NO_LIMIT))
        except anyio.IncompleteRead:
            return

    return Contender("anyio", lambda work, emit: _finish(read(work, emit)), normalise=_unended)


def _asyncio() -> Contender:
    async def read(work: Workload, emit: Emit) -> None:
        reader = _FedStreamReader(work.chunks)
        try:
            while True:
                emit(await reader.readuntil(b"\n"))
        except asyncio.IncompleteReadError:
            return

    return Contender("asyncio", lambda work, emit: _finish(read(work, emit)), normalise=_unended)


def _unended(line: bytes) -> bytes:
    return line.removesuffix(b"\n").removesuffix(b"\r")


class _Pipe(io.RawIOBase):
    """A raw file that gives at most one chunk per read, as a pipe does."""

    closed = False  # BufferedReader asks on every call, and the property is slow.

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._rest = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._rest or next(self._chunks, b"")
        size = len(chunk)
        if size > len(buffer):
            size = len(buffer)
            chunk, self._rest = chunk[:size], chunk[size:]
        else:
            self._rest = b""
        buffer[:size] = chunk
        return size


def _as_file(work: Workload) -> io.BufferedIOBase:
    """Give a peer that pulls from a file its cheapest view of the chunks.

    Such a peer reads standard input, whose buffer refills in C. A raw file written
    in Python would charge it for this harness on every chunk, so small messages
    come from one BytesIO. A lone large message comes through _Pipe, which copies
    it once where joining and reading would copy it twice.
    """
    if len(work.expected) > 1:
        return io.BytesIO(b"".join(work.chunks))
    return io.BufferedReader(_Pipe(work.chunks), 64 * 1024)


def _pylsp() -> Contender:
    from pylsp_jsonrpc.streams import JsonRpcStreamReader

    def drive(work: Workload, emit: Emit) -> None:
        # This is listen() without its UTF-8 and JSON steps.
        read = JsonRpcStreamReader(_as_file(work))._read_message
        while (body := read()) is not None:
            emit(body)

    return Contender("python-lsp-jsonrpc", drive)


def _pygls() -> Contender:
    from pygls import io_

    unparsed = SimpleNamespace(loads=lambda body, object_hook: body)

    def drive(work: Workload, emit: Emit) -> None:
        protocol = SimpleNamespace(structure_message=None, handle_message=emit)
        parser, io_.json = io_.json, unparsed
        try:
            io_.run(threading.Event(), _as_file(work), protocol)
        finally:
            io_.json = parser

    return Contender("pygls", drive)


# By framing, and then by the module that a peer needs.
_DECODERS = {
    "sse": {
        "ld_eventsource": _launchdarkly,
        "httpx_sse": _httpx_sse,
        "httpx2": _httpx2,
        "sseclient": _sseclient,
        "openai": _openai,
    },
    "ndjson": {"httpx": _httpx, "anyio": _anyio, "asyncio": _asyncio},
    "content-length": {"pylsp_jsonrpc": _pylsp, "pygls": _pygls},
}
_PARSERS = {"sse": {"msgspec": _split_on_msgspec}, "ndjson": {"msgspec": _decode_lines}}


def peers(framing: str, *, objects: bool = False) -> tuple[list[Contender], list[str]]:
    """Return the peers that are installed, and a sentence on each that could not be loaded.

    With `objects`, each decoder hands its payloads to the parser that `sansio.loads` uses.
    """
    found, notes = _load(_DECODERS[framing])
    if not objects:
        return found, notes
    name, parse = "json", json.loads
    if importlib.util.find_spec("msgspec"):
        from msgspec.json import Decoder

        name, parse = "msgspec", Decoder().decode
    found = [replace(p, name=f"{p.name} + {name}", use=parse, normalise=parse) for p in found]
    whole, more_notes = _load(_PARSERS.get(framing, {}))
    return whole + found, notes + more_notes


def _load(loaders: dict[str, Any]) -> tuple[list[Contender], list[str]]:
    found, notes = [], []
    for module, load in loaders.items():
        if importlib.util.find_spec(module):
            try:
                found.append(load())
            except Exception as error:
                notes.append(f"{module} is left out, since this version raises {error!r:.120}.")
    return found, notes

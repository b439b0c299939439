"""`sansio demo`: real exchanges with child processes and local sockets, on each runtime."""

from __future__ import annotations

import argparse
import importlib.util
import time

import sansio
from sansio import content_length, ndjson, sse

from ._capture import DECODERS
from ._demo_runtime import Runtime
from ._demo_scenes import SCENES
from ._output import write_text

_MESSAGE = '{"jsonrpc":"2.0","method":"progress","params":{"text":"a few words of an answer"}}'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    for name in ("asyncio", "trio", "blocking"):
        if name == "trio" and importlib.util.find_spec("trio") is None:
            write_text('trio: left out, since it is not installed (pip install "sansio[trio]")\n\n')
            continue
        write_text(f"{name}\n")
        for title, scene in SCENES.items():
            write_text(f"  {title:<33}{Runtime(name).run(scene)}\n")
        write_text("\n")

    path = "C" if sansio.ACCELERATED else "pure Python (the C path is not built, or is turned off)"
    parser = "msgspec" if importlib.util.find_spec("msgspec") else 'json (msgspec: "sansio[fast]")'
    write_text(f"Decoders: {path}. JSON: {parser}.\n")
    frames = {
        "SSE": sse.encode(_MESSAGE),
        "NDJSON": ndjson.encode(_MESSAGE.encode()),
        "Content-Length": content_length.encode(_MESSAGE.encode()),
    }
    for title, frame in frames.items():
        decoder = DECODERS[title.lower()]()
        chunk, count, start = frame * 500, 0, time.perf_counter()
        while (seconds := time.perf_counter() - start) < 0.1:
            count += len(decoder.receive_data(chunk))
        rate = count / seconds / 1e6
        write_text(f"  {title:<16}{rate:5.1f} million messages/s, {rate * len(frame):5.0f} MB/s\n")
    return 0

"""From bytes to objects, in one process: `python -m benchmarks.objects`.

An LLM's answer goes through a decoder and `sansio.loads`, beside the quickest of the other
decoders on msgspec, and of a few lines on msgspec that know neither CR, nor fields, nor limits.
An editor's messages go from Content-Length bytes to handlers, and their answers back to bytes,
beside python-lsp-jsonrpc, which parses with ujson. The timing is that of `sansio bench`.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pylsp_jsonrpc.endpoint import Endpoint
from pylsp_jsonrpc.streams import JsonRpcStreamReader, JsonRpcStreamWriter

from sansio import _json
from sansio.jsonrpc import Connection, Dispatcher
from sansio.runtimes.cli._bench_ours import PATHS, ours
from sansio.runtimes.cli._bench_peers import peers
from sansio.runtimes.cli._bench_race import Contender, Emit, Entry, Workload, cut, race

from . import report, workloads
from .contest import check
from .decoders import checked

SECONDS = 20


def without_msgspec(contender: Contender) -> Contender:
    def drive(work: Workload, emit: Emit) -> object:
        _json.choose_parser(fast=False)
        try:
            return contender.drive(work, emit)
        finally:
            _json.choose_parser()

    return replace(contender, drive=drive)


def tokens(framing: str, kind: str) -> list[Entry]:
    us = ours(framing, PATHS[0], objects=True)
    contenders = [us, without_msgspec(us), *peers(framing, objects=True)[0]]
    return checked(contenders, workloads.tokens(framing, kind))


def editing(large: bool) -> list[Entry]:
    messages, stream, result = workloads.editing(large)

    def handlers(emit: Emit) -> dict[str, Any]:
        def answer(params: Any) -> Any:
            emit(params)
            return result

        table = {"didChange": emit, "didOpen": emit, "hover": answer, "completion": answer}
        return {f"textDocument/{name}": handler for name, handler in table.items()}

    def with_sansio(work: Workload, emit: Emit) -> bytes:
        connection, output = Connection("content-length"), io.BytesIO()
        dispatcher = Dispatcher(connection, handlers(emit))
        for chunk in work.chunks:
            dispatcher.receive_data(chunk)
            dispatcher.run_jobs()
            output.write(connection.data_to_send())
        return output.getvalue()

    def with_pylsp(work: Workload, emit: Emit) -> bytes:
        output = io.BytesIO()
        endpoint = Endpoint(handlers(emit), JsonRpcStreamWriter(output).write)
        JsonRpcStreamReader(io.BytesIO(stream)).listen(endpoint.consume)
        return output.getvalue()

    us = Contender("sansio", with_sansio, id)
    contenders = [us, without_msgspec(us), Contender("python-lsp-jsonrpc", with_pylsp, id)]
    work = Workload(cut(stream, 64 * 1024), [message["params"] for message in messages])
    answers = [{"jsonrpc": "2.0", "id": m["id"], "result": result} for m in messages if "id" in m]
    for contender in contenders:
        sent: list[Any] = []
        JsonRpcStreamReader(io.BytesIO(contender.drive(work, id))).listen(sent.append)
        check(f"what {contender.name} answered", sent, answers)
    return checked(contenders, work)


def tables() -> Iterator[report.Table]:
    heats = {
        "SSE, an event a read": tokens("sse", "single"),
        "SSE, 64 KiB reads": tokens("sse", "bulk"),
        "NDJSON, a line a read": tokens("ndjson", "single"),
        "NDJSON, 64 KiB reads": tokens("ndjson", "bulk"),
        "LSP keystrokes, handled and answered": editing(large=False),
        "LSP files and long lists": editing(large=True),
    }
    charted = {0: "SSE, bytes to objects", 3: "NDJSON in bulk, to objects", 4: "LSP, handled"}
    race(list(heats.values()), SECONDS)
    table = report.Table("Bytes to objects", ["Job", "Fastest peer", "Peer's cost", "sansio"])
    for number, (job, (fast, base, *others)) in enumerate(heats.items()):
        best = min(others, key=lambda entry: entry.seconds)
        peer = best.contender.name
        chart = f"{charted[number]} vs {peer}" if number in charted else None
        ratio = report.ratio(best.seconds / fast.seconds, best.seconds / base.seconds, chart=chart)
        table.rows.append([job, peer, report.duration(best.seconds), ratio])
    yield table


if __name__ == "__main__":
    report.run(tables())

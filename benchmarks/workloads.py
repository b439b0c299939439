"""Seeded byte streams, and the payloads a correct decoder finds in them."""

from __future__ import annotations

import base64
import json
import random
from typing import Any, TypeAlias

from sansio.runtimes.cli._bench_race import Workload, cut

Json: TypeAlias = dict[str, object]
Payload: TypeAlias = bytes | str | tuple[str, str, str]
"""A frame, the data of an event, or the (event, data, id) of an event."""

KINDS: dict[str, tuple[str, ...]] = {
    "sse": ("single", "bulk", "fields", "crlf", "unicode", "large"),
    "ndjson": ("single", "bulk", "unicode", "large"),
    "content-length": ("single", "bulk", "fields", "unicode", "large"),
}
NAMES = {"sse": "SSE", "ndjson": "NDJSON", "content-length": "Content-Length"}

_SEED = 2718
_MESSAGES = 2000
_LARGE_BYTES = 8 * 1024 * 1024
# A kind that is absent here arrives as one message per chunk.
_CHUNK_BYTES = {"bulk": 64 * 1024, "unicode": 1400, "large": 16 * 1024}
_CONTENT_TYPE = b"Content-Type: application/vscode-jsonrpc; charset=utf-8\r\n"

# Vocabularies, with "|" between the words.
_ASCII = (
    "the|a|of|to|and|is|in|that|function|returns|value|buffer|stream|because|"
    'request|parser|should|test|when|empty|self.items|"name"|x: int|done.\n'
)
# U+0085, U+2028 and U+2029 are left out so that peers built on str.splitlines
# stay in the race.
_UNICODE = (
    "déjà|größer|señal|функция|поток|значение|δεδομένα|関数|ストリーム|"
    "返回值|缓冲区|데이터|🙂|🚀|→|the|value"
)


def _text(rng: random.Random, words: list[str], low: int, high: int) -> str:
    return " ".join(rng.choices(words, k=rng.randint(low, high)))


def _token(rng: random.Random, words: list[str]) -> Json:
    """Make one delta of a streamed LLM answer, about 150 to 250 bytes."""
    choice: Json = {"index": 0, "delta": {"content": _text(rng, words, 1, 5)}}
    if rng.random() < 0.5:
        choice |= {"logprobs": None, "finish_reason": None}
    return {
        "id": "chatcmpl-7Qx2mVb81LkTz04R",
        "object": "chat.completion.chunk",
        "created": 1_750_000_000,
        "model": "example-large",
        "choices": [choice],
    }


def _acp(rng: random.Random, words: list[str]) -> Json:
    """Make one message of a coding agent: mostly text deltas, some tool calls."""
    roll = rng.random()
    if roll < 0.05:
        result = {"stopReason": "end_turn"}
        return {"jsonrpc": "2.0", "id": rng.randrange(10_000), "result": result}
    update: Json
    if roll < 0.15:
        output = {"type": "text", "text": _text(rng, words, 10, 120)}
        update = {
            "sessionUpdate": "tool_call_update",
            "toolCallId": f"call_{rng.getrandbits(48):012x}",
            "status": "completed",
            "content": [{"type": "content", "content": output}],
        }
    else:
        update = {
            "sessionUpdate": "agent_message_chunk",
            "content": {"type": "text", "text": _text(rng, words, 1, 6)},
        }
    params = {"sessionId": "sess_4f9c2a71d03b", "update": update}
    return {"jsonrpc": "2.0", "method": "session/update", "params": params}


def _lsp(rng: random.Random, words: list[str]) -> Json:
    """Make one message of an editor or its language server."""
    uri = f"file:///project/src/module_{rng.randrange(40)}.py"
    at = {"line": rng.randrange(900), "character": rng.randrange(80)}
    span = {"start": at, "end": at}
    roll = rng.random()
    body: Json
    if roll < 0.45:
        params = {
            "textDocument": {"uri": uri, "version": rng.randrange(500)},
            "contentChanges": [{"range": span, "text": _text(rng, words, 1, 3)}],
        }
        body = {"method": "textDocument/didChange", "params": params}
    elif roll < 0.7:
        body = {
            "id": rng.randrange(10_000),
            "method": "textDocument/hover",
            "params": {"textDocument": {"uri": uri}, "position": at},
        }
    elif roll < 0.9:
        contents = {"kind": "markdown", "value": _text(rng, words, 4, 40)}
        body = {"id": rng.randrange(10_000), "result": {"contents": contents}}
    else:
        diagnostics = [
            {"range": span, "severity": 2, "message": _text(rng, words, 4, 12)}
            for _ in range(rng.randint(1, 6))
        ]
        body = {
            "method": "textDocument/publishDiagnostics",
            "params": {"uri": uri, "diagnostics": diagnostics},
        }
    return {"jsonrpc": "2.0", **body}


def _image(rng: random.Random) -> Json:
    """Make one result that holds 8 MiB of base64."""
    data = base64.b64encode(rng.randbytes(_LARGE_BYTES * 3 // 4)).decode()
    result = {"type": "image", "mimeType": "image/png", "data": data}
    return {"jsonrpc": "2.0", "id": 1, "result": result}


def _frame(framing: str, kind: str, index: int, text: str) -> tuple[bytes, Payload]:
    """Return one message as it is on the wire and as the user reads it."""
    body = text.encode()
    if framing == "ndjson":
        return body + b"\n", body
    if framing == "content-length":
        extra = _CONTENT_TYPE if kind == "fields" else b""
        return b"Content-Length: %d\r\n%b\r\n%b" % (len(body), extra, body), body
    if kind == "fields":
        event = "content_block_delta" if index % 20 else "message_delta"
        wire = f"event: {event}\nid: {index}\ndata: {text}\n\n"
        return wire.encode(), (event, text, str(index))
    if kind == "crlf":
        return b"event: message\r\ndata: %b\r\n\r\n" % body, text
    return b"data: %b\n\n" % body, text


def build(framing: str, kind: str) -> Workload:
    """Build the workload `kind` of `framing`; each call gives the same bytes."""
    if kind not in KINDS.get(framing, ()):
        raise ValueError(f"no workload {kind!r} for framing {framing!r}")
    rng = random.Random(_SEED)
    if kind == "large":
        messages = [_image(rng)]
    else:
        make = {"sse": _token, "ndjson": _acp, "content-length": _lsp}[framing]
        words = (_UNICODE if kind == "unicode" else _ASCII).split("|")
        messages = [make(rng, words) for _ in range(_MESSAGES)]

    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    framed = [_frame(framing, kind, i, encode(m)) for i, m in enumerate(messages)]
    chunks = [wire for wire, _ in framed]
    if size := _CHUNK_BYTES.get(kind):
        chunks = cut(b"".join(chunks), size)
    return Workload(
        chunks=chunks,
        expected=[payload for _, payload in framed],
        fields=framing == "sse" and kind == "fields",
    )


# Whole jobs, from bytes to objects

_WORDS = ["the", "a", "function", "returns", "stream", "because", '"name"', "done.\n", "größer"]
_FRAMES = {"sse": b"data: %b\n\n", "ndjson": b"%b\n"}


def _completion_chunk(rng: random.Random) -> Json:
    choice = {"index": 0, "delta": {"content": _text(rng, _WORDS, 1, 2)}, "finish_reason": None}
    head = {"id": "chatcmpl-7Qx2mVb81LkTz04R", "object": "chat.completion.chunk"}
    return {**head, "created": 1_750_000_000, "model": "example-large", "choices": [choice]}


def _chat_line(rng: random.Random) -> Json:
    when = f"2026-01-01T10:00:{rng.randrange(60):02}.{rng.randrange(10**9):09}Z"
    message = {"role": "assistant", "content": _text(rng, _WORDS, 1, 2)}
    return {"model": "example:8b", "created_at": when, "message": message, "done": False}


def _span(rng: random.Random) -> Json:
    at = {"line": rng.randrange(900), "character": rng.randrange(80)}
    return {"start": at, "end": at}


def _keystroke(rng: random.Random, number: int) -> Json:
    document = {"uri": f"file:///project/src/module_{rng.randrange(40)}.py", "version": number}
    if number % 3 == 0:
        params = {"textDocument": document, "position": _span(rng)["start"]}
        return {"id": number, "method": "textDocument/hover", "params": params}
    changes = [{"range": _span(rng), "text": _text(rng, _WORDS, 1, 3)}]
    params = {"textDocument": document, "contentChanges": changes}
    return {"method": "textDocument/didChange", "params": params}


def _whole_file(rng: random.Random, number: int) -> Json:
    document = {"uri": f"file:///project/src/module_{number}.c"}
    if number % 2:
        return {"id": number, "method": "textDocument/completion", "params": document}
    lines = (f'if (a[{line}]) {{ puts("line {rng.random()}"); }}\n' for line in range(2000))
    return {"method": "textDocument/didOpen", "params": {**document, "text": "".join(lines)}}


def _compact(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def tokens(framing: str, kind: str) -> Workload:
    """An LLM's answer, as OpenAI sends it over SSE or Ollama over NDJSON."""
    rng, make = random.Random(_SEED), _completion_chunk if framing == "sse" else _chat_line
    messages = [make(rng) for _ in range(1500)]
    frames = [_FRAMES[framing] % _compact(message) for message in messages]
    return Workload(frames if kind == "single" else cut(b"".join(frames), 64 * 1024), messages)


def editing(large: bool) -> tuple[list[Any], bytes, Json]:
    """An editor's messages to a language server, their bytes, and the answer to each request."""
    rng = random.Random(_SEED)
    make, count = (_whole_file, 8) if large else (_keystroke, 1500)
    messages = [{"jsonrpc": "2.0", **make(rng, number)} for number in range(count)]
    frames = [b"Content-Length: %d\r\n\r\n%b" % (len(b), b) for b in map(_compact, messages)]
    result: Json = {"contents": {"kind": "markdown", "value": "a function"}}
    if large:
        items = [{"label": f"name_{n}", "kind": 6, "range": _span(rng)} for n in range(500)]
        result = {"isIncomplete": False, "items": items}
    return messages, b"".join(frames), result

"""Writes events that hold their number and the time, with the standard library alone.

sender.py http|acp|rpc COUNT INTERVAL
"""

import json
import os
import socket
import sys
import time

UPDATE = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "%06d@%020d"}}
STAMP = b"%06d@%020d"
GROWTH = len(STAMP % (0, 0)) - len(STAMP)


def message(**members):
    return json.dumps({"jsonrpc": "2.0", **members}).encode()


def send(descriptor, template, count, interval):
    time.sleep(0.05)  # The reader is waiting by then.
    due = time.monotonic()
    for number in range(count):
        if interval >= 0.0005:
            time.sleep(interval)
        else:  # No sleep is this short.
            while time.monotonic() < due:
                pass
            due = time.monotonic() + interval
        os.write(descriptor, template % (number, time.monotonic_ns()))


def http(*pace):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(listener.getsockname()[1], flush=True)
        sock = listener.accept()[0]
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.recv(65536)
    sock.sendall(
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    event = b"data: " + STAMP + b" some words" * 8 + b"\n\n"
    send(sock.fileno(), b"%x\r\n%b\r\n" % (len(event) + GROWTH, event), *pace)
    sys.stdin.read()


def acp(*pace):
    results = {
        "initialize": {"protocolVersion": 1},
        "session/new": {"sessionId": "only"},
        "session/prompt": {"stopReason": "end_turn"},
    }
    for request in map(json.loads, sys.stdin):
        if request["method"] == "session/prompt":
            update = message(
                method="session/update", params={"sessionId": "only", "update": UPDATE}
            )
            send(1, update + b"\n", *pace)
        os.write(1, message(id=request["id"], result=results[request["method"]]) + b"\n")


def rpc(*pace):
    os.read(0, 1000)  # The reader says when it is ready.
    body = message(method="update", params={"text": STAMP.decode(), "more": " some words" * 5})
    send(1, b"Content-Length: %d\r\n\r\n%b" % (len(body) + GROWTH, body), *pace)
    time.sleep(0.01)  # An exit would compete with the last event.


if __name__ == "__main__":
    {"http": http, "acp": acp, "rpc": rpc}[sys.argv[1]](int(sys.argv[2]), float(sys.argv[3]))

"""A child that is there to be killed. It imports little, so that thousands can be afforded.

With ports, it is a client that starts a request on each and reads only the first byte. Without,
it is a JSON-RPC server and ACP agent that sends three updates and a half for each prompt.
"""

import json
import os
import socket
import sys
import time


def line(**members):
    return json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n"


def post(path, body):
    head = "POST {} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    head += "A2A-Version: 1.0\r\nContent-Length: {}\r\n\r\n"
    return head.format(path, len(body)).encode() + body


def client(rpc, http, acp, a2a):
    message = {"messageId": str(os.getpid()), "role": "ROLE_USER", "parts": [{"text": "300 99"}]}
    prompt = {"sessionId": "only", "prompt": [{"type": "text", "text": "endless"}]}
    scripts = {
        rpc: [line(id=1, method="flood", params=[10**9, 4000])],
        http: [post("/events?count=1000000000&size=4000", b"")],
        a2a: [post("/", line(id=1, method="SendStreamingMessage", params={"message": message}))],
        acp: [
            line(id=1, method="initialize", params={"protocolVersion": 1}),
            line(id=2, method="session/new", params={"cwd": "/", "mcpServers": []}),
            line(id=3, method="session/prompt", params=prompt),
        ],
    }
    sockets = []
    for port, requests in scripts.items():
        sockets.append(sock := socket.create_connection(("127.0.0.1", port)))
        reply = b""
        for request in requests:
            if b"sessionId" in reply:
                session = json.loads(reply.splitlines()[0])["result"]["sessionId"]
                request = request.replace(b"only", session.encode())
            sock.sendall(request)
            reply = sock.recv(2000)
            if not reply or b'"error"' in reply or reply.startswith(b"HTTP/1.1 4"):
                sys.exit(f"refused: {reply}")
    os.write(1, b"ready")


def server():
    results = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": "only"}}
    for request in map(json.loads, sys.stdin):
        if request["method"] not in results:
            break
        os.write(1, line(id=request["id"], result=results[request["method"]]))
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "x"}}
    data = line(method="session/update", params={"sessionId": "only", "update": update})
    os.write(2, b"last words")
    os.write(1, data * 3 + data[:30])


if __name__ == "__main__":
    client(*map(int, sys.argv[1:])) if sys.argv[1:] else server()
    time.sleep(120)

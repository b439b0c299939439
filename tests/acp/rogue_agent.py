"""An agent on the standard library alone, which misbehaves as its argument says."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
import time

how = sys.argv[1]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(**fields):
    send(method="session/update", params={"sessionId": "s", "update": fields})


def say(text):
    update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})


def stop(its_id):
    print("stopped", file=sys.stderr, flush=True)
    send(id=its_id, result={"stopReason": "cancelled"})


def prompt(its_id):
    if how in ("crash", "stubborn"):
        say(str(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]).pid))
    if how == "crash":
        print("out of cheese", file=sys.stderr)
        os._exit(3)
    if how == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(60)
    if how == "flood":
        while True:
            say("x" * 1000)
            print("y" * 1000, file=sys.stderr)
    if how == "endless line":
        say("before")
        while True:
            sys.stdout.write("x" * 65536)
    if how == "junk":
        sys.stdout.buffer.write(b'Loading...\n\xff\xfe\n{"level":"info"}\n[1]\n\n\x1b[2K')
        say("\ud83d")
        send(id=999, result={})
        update(sessionUpdate="usage_update", used=None, size=1)
        update(sessionUpdate="hologram", depth=3)
        send(method="session/update", params=[])
        say("\ude00")
    if how == "late failure":  # In one write, so that the text is there when the error is read.
        error = {"jsonrpc": "2.0", "id": its_id, "error": {"code": 1, "message": "too late"}}
        sys.stdout.reconfigure(write_through=False)
        print(json.dumps(error))
        say("last words")
        return
    if how == "trailing":  # All in one write.
        sys.stdout, real = io.StringIO(), sys.stdout
        say("12"), send(id=its_id, result={"stopReason": "end_turn"}), say("5")
        update(sessionUpdate="plan", entries=[]), say("0")
        os.write(1, sys.stdout.getvalue().encode())
        sys.stdout = real
        return
    if how == "slow to stop":  # As OpenCode is, which also exits as soon as its input ends.
        say("working")
        next(sys.stdin)
        threading.Timer(0.2, stop, [its_id]).start()
        sys.stdin.read()
        os._exit(0)
    if how == "untimely":
        say("during ")
    if how == "environment":
        say(os.environ.get("ACP_TEST", "unset"))
    send(id=its_id, result={"stopReason": "end_turn"})
    if how == "untimely":
        time.sleep(0.05)
        say("after")


if how == "silent":
    print(os.getpid(), file=sys.stderr, flush=True)
    time.sleep(60)
for line in sys.stdin.buffer:
    message = json.loads(line)
    method, its_id = message.get("method"), message.get("id")
    if method == "initialize":
        methods = [{"id": "oauth", "name": "Log in"}]
        send(id=its_id, result={"protocolVersion": 1 + (how == "future"), "authMethods": methods})
    elif method == "authenticate" and how != "slow login":
        how = "environment"
        send(id=its_id, result=None)
    elif method == "session/new" and how == "locked":
        send(id=its_id, error={"code": -32000, "message": "Authentication required"})
    elif method == "session/new" and how != "no session":
        if how == "untimely":
            say("before ")
        if how == "wary":
            yes = {"optionId": "y", "name": "Yes", "kind": "allow_once"}
            asked = {"sessionId": "s", "toolCall": {"toolCallId": "trust"}, "options": [yes]}
            send(id="p", method="session/request_permission", params=asked)
            say(json.loads(next(sys.stdin))["result"]["outcome"]["outcome"])
        send(id=its_id, result={"sessionId": "s"})
    elif method == "session/prompt":
        prompt(its_id)

"""An ACP agent that uses no library.

    python scripted_agent.py [FEATURE...]     close, resume, load, login, files, codex

A prompt that starts with "[" is a JSON list of steps; any other is echoed.

    {"sessionUpdate": ...}   send that update
    {"stopReason": ...}      end the turn so; {"code": ...} ends it with that error
    "ask"                    ask for permission, and say which option was picked
    {"toolCallId": ...}      the same, for that call
    "wait"                   wait for a cancel, and say "too late"
    "die"                    exit with status 3
    "tell"                   say, as JSON, the pid, the session and every message so far
    any other string         say it
"""

import json
import os
import queue
import sys
import threading
import uuid

FEATURES = sys.argv[1:]
OPTIONS = [
    {"optionId": "yes", "name": "Allow once", "kind": "allow_once"},
    {"optionId": "ever", "name": "Allow always", "kind": "allow_always"},
    {"optionId": "no", "name": "Reject", "kind": "reject_once"},
]
MODELS = [{"value": name, "name": name} for name in ("large", "small")]
MODEL = {"id": "llm", "name": "Model", "category": "model", "type": "select", "options": MODELS}
MODES = [{"id": name, "name": name} for name in ("plan", "code", "read-only")]
NAME = "@agentclientprotocol/codex-acp" if "codex" in FEATURES else "scripted"
STATE = {
    "modes": {"currentModeId": "code", "availableModes": MODES},
    "configOptions": [{**MODEL, "currentValue": "large"}],
}
heard, answers, cancels, lock = [], {}, {}, threading.Lock()


def write(**message):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(session, change):
    write(method="session/update", params={"sessionId": session, "update": change})


def say(session, text):
    content = {"type": "text", "text": text}
    update(session, {"sessionUpdate": "agent_message_chunk", "content": content})


def turn(its_id, session, text, cancelled):
    for step in json.loads(text) if text.startswith("[") else [text]:
        if step == "ask" or (isinstance(step, dict) and next(iter(step)) == "toolCallId"):
            answers[name := str(uuid.uuid4())] = answer = queue.Queue()
            call = {"toolCallId": "c", "title": "Run it", "rawInput": {"command": "make"}}
            call = call if step == "ask" else step
            params = {"sessionId": session, "toolCall": call, "options": OPTIONS}
            write(id=name, method="session/request_permission", params=params)
            say(session, answer.get()["outcome"].get("optionId", "cancelled"))
        elif step == "wait":
            cancelled.wait()
            say(session, "too late")
        elif step == "die":
            os._exit(3)
        elif step == "tell":
            say(session, json.dumps({"pid": os.getpid(), "session": session, "heard": heard}))
        elif isinstance(step, str):
            say(session, step)
        elif "sessionUpdate" in step:
            update(session, step)
        else:
            return write(id=its_id, **{"error" if "code" in step else "result": step})
    return write(
        id=its_id, result={"stopReason": "cancelled" if cancelled.is_set() else "end_turn"}
    )


def answer(method, params):
    if method == "initialize":
        able = {
            "loadSession": "load" in FEATURES,
            "sessionCapabilities": {name: {} for name in ("close", "resume") if name in FEATURES},
            "promptCapabilities": dict.fromkeys(["image", "embeddedContext"], "files" in FEATURES),
        }
        return {
            "protocolVersion": 1,
            "agentCapabilities": able,
            "agentInfo": {"name": NAME, "version": "2.5"},
            "authMethods": [{"id": "key", "name": "API key"}],
        }
    if method == "authenticate":
        FEATURES.remove("login")
    elif method == "session/load":
        say(params["sessionId"], "history")
    elif method == "session/set_config_option":
        return {"configOptions": [{**MODEL, "currentValue": params["value"]}]}
    return {"sessionId": str(uuid.uuid4()), **STATE} if method == "session/new" else STATE


for line in sys.stdin.buffer:
    heard.append(message := json.loads(line))
    method, params = message.get("method"), message.get("params")
    if method is None:
        answers.pop(message["id"]).put(message["result"])
    elif method == "session/cancel":
        cancels[params["sessionId"]].set()
    elif method == "session/prompt":
        cancels[session := params["sessionId"]] = threading.Event()
        arguments = message["id"], session, params["prompt"][0]["text"], cancels[session]
        threading.Thread(target=turn, args=arguments, daemon=True).start()
    elif method == "session/new" and "login" in FEATURES:
        write(id=message["id"], error={"code": -32000, "message": "Log in first"})
    elif "id" in message:
        write(id=message["id"], result=answer(method, params))
os._exit(0)

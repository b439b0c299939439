"""A stand-in for `eca server`, framed by python-lsp-jsonrpc. It does not use sansio.

    python scripted_server.py [server] [--record FILE] [--own-ids] [--mute METHOD]

It follows ECA's protocol document, and makes the slips that the real server makes. The first
word of a prompt picks a script; any other prompt is answered with itself, after some reasoning.

    tool        asks to edit a file, then says "approved" or "rejected"; remembers "always"
    strict      the same, but a rejection ends the turn, as on the real server
    subagent    the same from a subagent, which finishes before its parent says "parent done"
    wait        says "waiting", and goes on until it is stopped
    late        like wait, but deaf to a stop until it has answered the prompt
    contexts    answers with the prompt's contexts, as JSON
    everything  sends every type of content, then unknown ones, and a request
    flood N     sends N chunks of 1,000 characters
    followup    sends more after it has finished, as a hook does
    fail        reports a provider's failure as system text
    halfway     the same, after a part of the answer
    fade        goes idle after a part of the answer, and never finishes
    deaf        says "waiting", and never ends, though it is stopped
    config      answers with $ECA_CONFIG
    crash       fails, with the status "error"
    error       answers with a JSON-RPC error whose code is a string
    login       answers as a step of a login does
    /login      starts a login, whose next prompt is the key
    die         says "last words", and exits with status 3
    garbage     says "last words", and breaks the framing
    /clear      clears the chat, and finishes before it answers
"""

import argparse
import json
import os
import queue
import sys
import threading
import uuid

from pylsp_jsonrpc.streams import JsonRpcStreamReader, JsonRpcStreamWriter

MODELS = ["acme/large", "acme/small"]
DIFF = "@@ -1 +1 @@\n-print('helo')\n+print('hello')\n"
EDIT = {
    "name": "edit_file",
    "server": "eca",
    "origin": "native",
    "summary": "Editing hello.py",
    "details": {
        "type": "fileChange",
        "path": "hello.py",
        "diff": DIFF,
        "linesAdded": 1,
        "linesRemoved": 1,
    },
}
ARGUMENTS = {"path": "hello.py"}
TASK = {"id": 1, "subject": "Greet", "description": "", "priority": "high", "isBlocked": False}
DETAILS = [
    {"type": "jsonOutputs", "jsons": ["{}"]},
    {"type": "subagent", "model": "acme/small", "agentName": "explorer", "step": 1},
    {"type": "shellCommand", "commands": [{"command": "rg", "args": ["x"], "approvalKey": "rg"}]},
    {
        "type": "task",
        "tasks": [{**TASK, "status": "in-progress"}],
        "inProgressTaskIds": [1],
        "summary": {"done": 0, "inProgress": 1, "pending": 0, "total": 1},
    },
    {"type": "fromTheFuture"},
    {"type": "fileChange", "path": 7},
]
COMMANDS = [
    {"name": "clear", "description": "Clear the chat", "type": "native", "arguments": []},
    {"name": "login", "description": "Log in", "type": "native", "arguments": []},
    {
        "name": "review",
        "description": "Review a file",
        "type": "custom-prompt",
        "arguments": [{"name": "path", "required": True}],
    },
]


class Stopped(Exception):
    pass


class Faded(Exception):
    pass


class Turn:
    def __init__(self, server, request, chat_id):
        self.server, self.request, self.chat_id = server, request, chat_id
        self.message = request["params"]["message"]
        self.inbox = queue.Queue()
        self.stopped = threading.Event()
        self.hears_stop = not self.message.startswith("late")

    def send(self, type, role="assistant", chat=None, **fields):
        params = {"chatId": chat or self.chat_id, "role": role, "content": {"type": type, **fields}}
        if chat:
            params["parentChatId"] = self.chat_id
        self.server.notify("chat/contentReceived", params)

    def say(self, text, role="assistant", chat=None):
        self.send("text", role, chat, text=text)

    def answer(self, status="prompting", **fields):
        model = self.request["params"].get("model") or MODELS[0]
        result = {"chatId": self.chat_id, "model": model, "status": status, **fields}
        self.server.reply(self.request, {k: v for k, v in result.items() if v is not None})

    def finish(self, status="idle"):
        if self.server.turns.get(self.chat_id) is self:
            del self.server.turns[self.chat_id]
            self.server.notify("chat/statusChanged", {"chatId": self.chat_id, "status": status})
            self.send("progress", "system", state="finished")

    def run(self):
        word, _, rest = self.message.partition(" ")
        if word == "error":
            del self.server.turns[self.chat_id]
            self.server.fail(self.request, {"code": "invalid_request", "message": "no such agent"})
            return
        if self.chat_id in self.server.logins:
            self.take_key()
            return
        self.send("text", "user", text=self.message + "\n", contentId=str(uuid.uuid4()))
        self.send("progress", "system", state="running", text="Waiting model")
        if word in ("/clear", "crash", "login", "/login"):
            getattr(self, "early_" + word.replace("/", "command_"))()
            return
        if word == "late":
            self.say("waiting")
            self.stopped.wait()
            self.stopped.clear()
            self.hears_stop = True
        self.answer()
        self.send("progress", "system", state="running", text="Generating")
        try:
            getattr(self, "do_" + word, self.echo)(rest)
        except Faded:
            self.server.notify("chat/statusChanged", {"chatId": self.chat_id, "status": "idle"})
            return
        except Stopped:
            self.say("\nPrompt stopped\n", "system")
            self.finish("stopping")
            return
        limit = {"context": 200_000, "output": 8000}
        costs = {"lastMessageCost": "0.01", "sessionCost": "0.25"}
        self.send("usage", "system", sessionTokens=1234, limit=limit, **costs)
        self.finish()
        if word == "followup":
            self.send("progress", "system", state="running")
            self.say("one more thing")
            self.send("progress", "system", state="finished")

    def early_command_clear(self):
        self.server.notify("chat/cleared", {"chatId": self.chat_id, "messages": True})
        self.say("Cleared", "system")
        self.finish()
        self.answer()

    def early_crash(self):
        self.say("Error: no model is available", "system")
        self.finish()
        self.answer("error", model="error")

    def early_login(self):
        self.say("Paste your key", "system")
        del self.server.turns[self.chat_id]
        self.answer("login", model=None)

    def early_command_login(self):
        self.say("Paste your key", "system")
        self.server.logins.add(self.chat_id)
        self.finish("login")
        self.answer()

    def take_key(self):
        self.server.logins.remove(self.chat_id)
        self.say("*****\n", "user")
        self.say("Login successful", "system")
        self.finish()
        self.answer("login", model=None)

    def echo(self, _):
        id = str(uuid.uuid4())
        self.send("reasonStarted", id=id)
        for text in ("Let me ", "think."):
            self.send("reasonText", id=id, text=text)
        self.send("reasonFinished", id=id, totalTimeMs=12)
        for start in range(0, len(self.message), 4):
            self.say(self.message[start : start + 4])

    def do_followup(self, _):
        self.say("done")

    def do_contexts(self, _):
        self.say(json.dumps(self.request["params"].get("contexts")))

    def do_fail(self, _):
        self.say("The provider said 401", "system")

    def do_halfway(self, _):
        self.say("Half an ans")
        self.say("\n\nLLM response status: 401 body: quota gone", "system")

    def do_fade(self, _):
        self.say("Half an ans")
        raise Faded

    def do_deaf(self, _):
        self.say("waiting")
        threading.Event().wait()

    def do_config(self, _):
        self.say(os.environ.get("ECA_CONFIG", "null"))

    def do_strict(self, _):
        self.do_tool(_, ends=True)

    def do_wait(self, _):
        self.say("waiting")
        self.do_late(_)

    def do_late(self, _):
        self.stopped.wait()
        raise Stopped

    def do_flood(self, count):
        for number in range(int(count)):
            if self.stopped.is_set():
                raise Stopped
            self.say(f"{number:999}\n")
        log("flooded")

    def do_die(self, _):
        self.say("last words")
        log("out of memory")
        os._exit(3)

    def do_garbage(self, _):
        self.say("last words")
        os.write(1, b"Content-Length: many\r\n\r\n")
        self.stopped.wait()

    def do_tool(self, _, chat=None, ends=False):
        call = {"id": "call_0", "chat": chat, **EDIT}
        for text in ('{"path": ', '"hello.py"}'):
            self.send("toolCallPrepare", argumentsText=text, **call)
        call["arguments"] = ARGUMENTS
        ask = not (self.server.remembered or self.request["params"].get("trust"))
        self.server.waiting[chat or self.chat_id, "call_0"] = self
        self.send("toolCallRun", manualApproval=ask, **call)
        decision = self.inbox.get() if ask else "approved"
        self.server.waiting.pop((chat or self.chat_id, "call_0"), None)
        if decision == "stop":
            self.send("toolCallRejected", reason="user-prompt-stop", **call)
            raise Stopped
        if decision == "approved":
            self.send("toolCallRunning", **call)
            outputs = [{"type": "text", "text": "Edited hello.py"}]
            self.send("toolCalled", error=False, outputs=outputs, totalTimeMs=5, **call)
        else:
            self.send("toolCallRejected", reason="user-choice-deny", **call)
            if ends:
                self.say("Tell ECA what to do differently", "system")
                return
        self.say(decision, chat=chat)

    def do_subagent(self, _):
        self.do_tool(_, chat="subagent-1")
        self.send("progress", "system", "subagent-1", state="finished")
        self.say("parent done")

    def do_everything(self, _):
        self.send("toolCalled", server="eca", name="task", details={"type": "task", "tasks": []})
        self.send("metadata", "system", title="A tour")
        self.echo(_)
        self.send("url", title="Docs", url="https://example.org/")
        self.send("image", mediaType="image/png", base64="AAAA")
        self.send("flag", "system", text="Checkpoint", contentId="flag-1")
        hook = {"id": "hook-1", "name": "lint", "actionType": "shell"}
        self.send("hookActionStarted", "system", **hook)
        self.send("hookActionFinished", "system", status=0, output="clean", error=None, **hook)
        for number, details in enumerate(DETAILS):
            call = {**EDIT, "id": f"tour-{number}", "details": details}
            self.send("toolCallPrepare", argumentsText="{}", **call)
            self.send("toolCallRun", arguments={}, manualApproval=False, **call)
            self.send("toolCallRunning", arguments={}, **call)
            self.send("toolCalled", arguments={}, error=number == 0, outputs=[], **call)
        self.send("toolCallRejected", id="denied", arguments={}, reason="userConfigDeny", **EDIT)
        self.send("hologram", depth=3)
        self.send("usage", "system", sessionTokens=5000)
        self.server.notify("$/showMessage", {"type": "warning", "message": "Mind the gap"})
        self.server.notify("weather/updated", {"rain": True})
        question = {"chatId": self.chat_id, "question": "Tea?", "allowFreeform": True}
        self.server.asked = self
        self.server.write(id="q-1", method="chat/askQuestion", params=question)
        reply = self.inbox.get()
        if reply == "stop":
            raise Stopped
        self.say(f" {reply['error']['code'] if 'error' in reply else reply['result']['answer']}")


class Server:
    def __init__(self, options):
        self.options = options
        self.writer = JsonRpcStreamWriter(sys.stdout.buffer)
        self.turns, self.waiting, self.chats, self.logins = {}, {}, set(), set()
        self.remembered = self.ready = self.shut_down = False
        self.asked = None
        self.root = os.getcwd()

    def write(self, **message):
        self.writer.write({"jsonrpc": "2.0", **message})

    def notify(self, method, params):
        self.write(method=method, params=params)

    def reply(self, request, result):
        self.write(id=request["id"], result=result)

    def fail(self, request, error):
        self.write(id=request["id"], error=error)

    def receive(self, message):
        if self.options.record:
            with open(self.options.record, "a", encoding="utf-8") as file:
                file.write(json.dumps(message) + "\n")
        method = message.get("method")
        if method is None:
            self.asked.inbox.put(message)
        elif method in self.options.mute:
            pass
        elif handler := getattr(self, "on_" + method.replace("/", "_"), None):
            handler(message, message.get("params"))
        elif "id" in message:
            self.fail(message, {"code": -32601, "message": "Method not found"})

    def on_initialize(self, request, params):
        assert "capabilities" in params
        assert all(f["uri"].startswith("file://") and f["name"] for f in params["workspaceFolders"])
        self.reply(request, {"chatWelcomeMessage": "Welcome to ECA"})

    def on_initialized(self, _, params):
        self.ready = True
        self.notify("$/progress", {"type": "start", "taskId": "models", "title": "Loading"})
        chat = {"models": MODELS, "agents": ["code", "plan"], "variants": ["high"]}
        self.notify("config/updated", {"chat": {**chat, "selectModel": MODELS[0]}})
        self.notify("config/updated", {"chat": {"selectAgent": "code", "models": None}})
        tools = [{"name": "edit_file", "description": "Edit a file", "parameters": {}}]
        native = {"type": "native", "name": "ECA", "status": "running", "tools": tools}
        self.notify("tool/serverUpdated", native)
        mcp = {"type": "mcp", "name": "docs", "command": "docs-mcp", "args": None}
        mcp |= {"disabled": False, "hasAuth": False}
        self.notify("tool/serverUpdated", {**mcp, "status": "starting"})
        search = [{"name": "search", "description": "Search the docs", "parameters": {}}]
        self.notify("tool/serverUpdated", {**mcp, "status": "running", "tools": search})

    def on_shutdown(self, request, params):
        self.shut_down = True
        self.reply(request, None)

    def on_exit(self, _, params):
        log("exiting")
        os._exit(0 if self.shut_down else 1)

    def on_chat_prompt(self, request, params):
        assert self.ready, "a prompt came before initialized"
        chat_id = params.get("chatId")
        if chat_id is None or (self.options.own_ids and chat_id not in self.chats):
            chat_id = str(uuid.uuid4())
        elif not chat_id.strip() or len(chat_id) > 256 or chat_id.startswith("subagent-"):
            self.reply(request, {"chatId": chat_id, "model": "error", "status": "error"})
            return
        elif chat_id not in self.chats:
            self.notify("chat/opened", {"chatId": chat_id})
        self.chats.add(chat_id)
        turn = self.turns[chat_id] = Turn(self, request, chat_id)
        threading.Thread(target=turn.run, daemon=True).start()

    def on_chat_promptStop(self, _, params):
        if turn := self.turns.get(params["chatId"]):
            turn.stopped.set()
            if turn.hears_stop:
                turn.inbox.put("stop")

    def on_chat_toolCallApprove(self, _, params):
        if turn := self.waiting.pop((params["chatId"], params["toolCallId"]), None):
            self.remembered |= params.get("save") == "session"
            turn.inbox.put("approved")

    def on_chat_toolCallReject(self, _, params):
        if turn := self.waiting.pop((params["chatId"], params["toolCallId"]), None):
            turn.inbox.put("rejected")

    def on_chat_queryContext(self, request, params):
        contexts = [
            {"type": "file", "path": os.path.join(self.root, "hello.py")},
            {"type": "directory", "path": os.path.join(self.root, "src")},
            {"type": "repoMap"},
            {"type": "cursor"},
        ]
        query, chosen = params["query"], params["contexts"]
        found = [c for c in contexts if query in os.path.basename(c.get("path", c["type"]))]
        found = [context for context in found if context not in chosen]
        self.reply(request, {"chatId": params.get("chatId"), "contexts": found})

    def on_chat_queryCommands(self, request, params):
        found = [command for command in COMMANDS if params["query"] in command["name"]]
        self.reply(request, {"chatId": params.get("chatId"), "commands": found})

    def on_chat_list(self, request, params):
        self.reply(request, {"chats": [{"id": "earlier", "status": "idle", "messageCount": 2}]})

    def on_chat_open(self, request, params):
        for role, text in [("user", "Where were we?\n"), ("assistant", "At the parser.")]:
            content = {"type": "text", "text": text}
            self.notify("chat/contentReceived", {**params, "role": role, "content": content})
        self.reply(request, {"found": True, "chatId": params["chatId"]})

    def on_chat_history(self, request, params):
        self.reply(request, {"error": {"code": "chat_not_found", "message": "No such chat"}})


def log(text):
    print(f"[server] {text}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("command", nargs="?", choices=["server"])
    parser.add_argument("--record", metavar="FILE", help="add each message received, as a line")
    parser.add_argument("--own-ids", action="store_true", help="mint chat ids, whatever is asked")
    parser.add_argument("--mute", action="append", default=[], metavar="METHOD")
    parser.add_argument("--log-level")
    log(f"started as {os.getpid()} with {sys.argv[1:]}")
    JsonRpcStreamReader(sys.stdin.buffer).listen(Server(parser.parse_args()).receive)
    os._exit(1)

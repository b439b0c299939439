"""An ACP agent with a script in place of a model. The first word of a prompt picks the scene.

With --resume, it can continue a session after a restart, and with --load it replays one too.
With --locked, it wants the login that --sign-in runs.
"""

import os
import sys
import threading
import uuid
from pathlib import Path

from sansio import acp
from sansio.runtimes.blocking.acp import Agent

OLD = "def mean(values):\n    return sum(values) / len(values)\n"
NEW = OLD.replace(
    "    return", '    if not values:\n        raise ValueError("no values")\n    return'
)
ANSWER = """\
## The cause

`mean([])` divides by **zero**. Two callers can pass it an empty list:

```python
report(mean([row.latency for row in rows if row.ok]))  # no row was ok
```

I will make it raise a clear error instead.
"""
OPTIONS = [
    acp.PermissionOption("1st", "Allow", "allow_once"),
    acp.PermissionOption("2nd", "Always allow", "allow_always"),
    acp.PermissionOption("3rd", "Reject", "reject_once"),
]
OPEN = set()
MODES = acp.SessionModeState("ask", [acp.SessionMode(m, m) for m in ("ask", "code")])


def config(model):
    choices = [acp.ConfigChoice(size, f"scripted-{size}") for size in ("large", "small")]
    return [acp.SelectConfigOption("llm", "Model", model, choices, category="model")]


def stream(turn, text, size=5):
    for start in range(0, len(text), size):
        turn.say(text[start : start + size])


def ask(turn, call):
    request = acp.RequestPermissionRequest(turn.session.id, acp.ToolCallPatch(call), OPTIONS)
    option = request.chosen(turn.call(request))
    return option.kind if option else "cancelled"


def do_why(turn, _):
    turn.think("The traceback ends in a division, so the list must be empty.")
    call = turn.start_tool_call("Read stats.py", kind="read")
    turn.update_tool_call(call, status="completed")
    stream(turn, ANSWER)
    turn.update(acp.UsageUpdate(12_480, 200_000, acp.Cost(0.04, "USD")))
    do_edit(turn, _)


def do_edit(turn, _):
    change = acp.Diff("stats.py", old_text=OLD, new_text=NEW)
    call = turn.start_tool_call("Edit stats.py", kind="edit", content=[change])
    kind = ask(turn, call)
    turn.update_tool_call(call, status="completed" if kind.startswith("allow") else "failed")
    turn.say(f"The answer was {kind}.")


def do_cat(turn, name):
    stream(turn, Path(name).read_bytes().decode(), 23)


def do_everywhere(turn, name):
    """Put a file's text in each place where an agent has a say."""
    text = Path(name).read_bytes().decode()
    print(text, file=sys.stderr, flush=True)
    turn.think(text)
    turn.plan([text])
    turn.update(acp.AvailableCommandsUpdate([acp.AvailableCommand(text, text)]))
    turn.update(acp.UsageUpdate(1, 0, acp.Cost(1, text)))
    content = [acp.Diff(text, new_text=text), acp.ToolContent(acp.TextContent(text))]
    call = turn.start_tool_call(text, content=content)
    options = [acp.PermissionOption("1", text, "allow_once")]
    turn.call(acp.RequestPermissionRequest(turn.session.id, acp.ToolCallPatch(call), options))
    turn.update_tool_call(call, status="completed")
    stream(turn, f"{text}\n\n```sh\n{text}\n```\n\n|a|\n|-|\n|{text}|")
    raise RuntimeError(text)


def do_links(turn, _):
    turn.say(" ".join(f"`{block.uri}`" for block in turn.request.prompt[1:]) or "no links")


def do_ponder(turn, _):
    turn.think("Weighing the options")
    turn.sleep(600)


def do_deaf(turn, _):
    turn.say("not listening")
    threading.Event().wait()


def do_die(turn, _):
    turn.say("Half a **sentence** and\n```python\nhalf = 'a block")
    call = turn.start_tool_call("Doomed call")
    ask(turn, call)


def do_later(turn, _):
    def speak():
        while not Path("go").exists():
            threading.Event().wait(0.02)
        turn.say("An afterthought")

    turn.say("That is all")
    threading.Thread(target=speak, daemon=True).start()


def do_count(turn, text):
    turn.say(f"{len(text.splitlines())} lines, {len(turn.request.prompt)} blocks")


def do_settings(turn, _):
    data = turn.session.data
    turn.say(f"{data.get('mode', 'ask')} {data.get('model', 'large')}, {len(OPEN)} open")


def do_form(turn, _):
    colours = [acp.EnumOption("r", "Red"), acp.EnumOption("g", "Green")]
    fields = {
        "colour": acp.StringProperty(title="Colour", one_of=colours),
        "count": acp.IntegerProperty(title="Count", maximum=10),
        "extras": acp.MultiSelectProperty(
            title="Extras", items=acp.StringItems(enum=["milk", "jam"])
        ),
        "name": acp.StringProperty(title="Name"),
        "sure": acp.BooleanProperty(title="Sure", default=True),
    }
    schema = acp.ElicitationSchema(fields, ["colour"])
    reply = turn.call(
        acp.CreateElicitationRequest("Tell me", "form", turn.session.id, requested_schema=schema)
    )
    said = [list(v) if isinstance(v, tuple) else v for v in (reply.content or {}).values()]
    turn.say(" ".join(map(str, [reply.action, *said])))


def do_meta(turn, _):
    def output(data, **fields):
        meta = {"terminal_output_delta": {"data": data}}
        turn.update(acp.ToolCallUpdate(call, meta=meta, **fields))

    call = turn.start_tool_call("make", kind="execute")
    output("so far\n")
    while not Path("go").exists():
        turn.sleep(0.02)
    output("the end\n", status="failed")


def do_terminal(turn, _):
    call = turn.start_tool_call("make", kind="execute")
    script = "echo so far; until [ -e go ]; do sleep 0.02; done; echo the end"
    turn.run_command(["sh", "-c", script], tool_call_id=call)
    turn.update_tool_call(call, status="failed")


def do_todos(turn, _):
    states = {"Plan": "completed", "Code": "in_progress", "Test": "pending"}
    todos = [{"content": text, "status": status} for text, status in states.items()]
    call = turn.start_tool_call("todowrite", raw_input={"todos": todos})
    turn.update_tool_call(call, status="completed")


def prompt(turn):
    if "--load" in sys.argv:
        Path(turn.session.id).write_text(turn.text)
    word, _, rest = turn.text.partition(" ")
    if scene := globals().get(f"do_{word.lower()}"):
        scene(turn, rest)
    else:
        turn.say(f"You said `{turn.text!r}`")


def load_session(request, context):
    if (saved := Path(request.session_id)).exists():
        context.update(acp.UserMessageChunk(acp.TextContent(saved.read_text())))
    OPEN.add(request.session_id)
    return acp.LoadSessionResponse(MODES, config("large"))


def set_model(request, context):
    context.session.data["model"] = request.value
    return acp.SetSessionConfigOptionResponse(config(request.value))


def new_session(request, context):
    if "--locked" in sys.argv and not Path("token").exists():
        raise acp.AuthenticationRequired
    OPEN.add(context.session.id)
    command = acp.AvailableCommand("review", "Review the changes")
    context.update(acp.AvailableCommandsUpdate([command]))
    return acp.NewSessionResponse(context.session.id, MODES, config("large"))


if __name__ == "__main__":
    if "--sign-in" in sys.argv:
        Path("token").write_text(input("Password: "))
        sys.exit()
    Path("pid").write_text(str(os.getpid()))
    more = {"resume_session": lambda request, context: None} if "--resume" in sys.argv else {}
    if "--load" in sys.argv:
        more["load_session"] = load_session
    if "--locked" in sys.argv:
        more["auth_methods"] = [acp.AuthMethodTerminal("acme", "Acme", args=["--sign-in"])]
    Agent(
        prompt,
        info=acp.Implementation("scripted-agent", "1"),
        new_session=new_session,
        new_session_id=lambda: uuid.uuid4().hex,
        close_session=lambda request, _: OPEN.remove(request.session_id),
        set_mode=lambda request, context: context.session.data.update(mode=request.mode_id),
        set_config_option=set_model,
        **more,
    ).serve()

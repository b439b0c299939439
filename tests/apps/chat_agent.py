"""An ACP agent with a script in place of a model. The first word of a prompt picks the scene.

With --resume, it can continue a session after a restart.
"""

import os
import sys
import threading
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


def prompt(turn):
    word, _, rest = turn.text.partition(" ")
    if scene := globals().get(f"do_{word.lower()}"):
        scene(turn, rest)
    else:
        turn.say(f"You said `{turn.text!r}`")


def new_session(request, context):
    command = acp.AvailableCommand("review", "Review the changes")
    context.update(acp.AvailableCommandsUpdate([command]))
    return acp.NewSessionResponse(context.session.id, MODES, config("large"))


if __name__ == "__main__":
    Path("pid").write_text(str(os.getpid()))
    resume = {"resume_session": lambda request, context: None} if "--resume" in sys.argv else {}
    Agent(
        prompt,
        info=acp.Implementation("scripted-agent", "1"),
        new_session=new_session,
        new_session_id=lambda: "demo",
        set_mode=lambda request, context: None,
        set_config_option=lambda request, _: acp.SetSessionConfigOptionResponse(
            config(request.value)
        ),
        **resume,
    ).serve()

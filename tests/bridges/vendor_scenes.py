"""One conversation with a vendor's program, which runs live and against a recording alike.

As a program, this stands where the vendor's does:

    vendor_scenes.py record FILE COMMAND...   relays, and writes the traffic down
    vendor_scenes.py replay FILE              plays the program's part, and checks the adapter's
"""

import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

RECORDINGS = Path(__file__).with_name("recordings")
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Members that are long, or about the machine, and that no adapter reads.
DROPPED = {"agents", "skills", "plugins", "tools", "slash_commands", "capabilities", "memory_paths"}
DROPPED |= {"subagent_stats", "serviceTiers", "rateLimits", "userAgent", "codexHome", "serverName"}
DROPPED |= {"origins", "availabilityNux", "upgradeInfo", "features", "model_providers"}
DROPPED |= {"user_output_styles_dir", "instructionSources", "installationId", "description"}
TIMING = re.compile(r"(_ms|Ms|_at|timestamp)$")


def turn(session, prompt, *, allow, cancel_on=()):
    from sansio import acp

    seen = []
    with session.stream(prompt, permissions=True) as stream:
        for item in stream:
            if isinstance(item, cancel_on):
                cancel_on = ()
                session.cancel()
            elif isinstance(item, acp.RequestPermissionRequest):
                stream.answer(item, allow)
            seen.append(item)
    return [*seen, stream.result]


def text(seen, kind="agent_message_chunk"):
    return "".join(each.text for each in seen if each.to_json().get("sessionUpdate") == kind)


def calls(seen):
    from sansio import acp

    found = {}
    for each in seen:
        if isinstance(each, acp.ToolCall):
            found[each.tool_call_id] = each
        elif isinstance(each, acp.ToolCallUpdate):
            found[each.tool_call_id] = found[each.tool_call_id].patched(each)
    return list(found.values())


def play(command, work):
    import pytest

    from sansio import acp
    from sansio.jsonrpc import RPCError
    from sansio.runtimes.blocking.acp import Client

    with Client(command, startup_timeout=60, request_timeout=120) as client:
        session = client.new_session(work)
        assert session.state.modes.current_mode_id == "default"

        seen = turn(session, "DO:think;", allow=False)
        assert text(seen) == "I have pondered." and seen[-1].stop_reason == "end_turn"
        assert text(seen, "agent_thought_chunk") == "Let me ponder this."
        assert 1000 <= session.state.usage.used < session.state.usage.size

        turn(session, f"DO:read {work}/a.txt;", allow=True)  # Claude Code edits only what it read.
        for allow, status in [(False, "failed"), (True, "completed")]:
            seen = turn(session, f"DO:edit {work}/a.txt;", allow=allow)
            [asked] = [each for each in seen if isinstance(each, acp.RequestPermissionRequest)]
            [diff], [call] = asked.tool_call.content, calls(seen)
            assert diff.path == str(work / "a.txt")
            assert "beta" in diff.old_text and diff.new_text == diff.old_text.replace(
                "beta", "BETA"
            )
            assert (call.title, call.kind, call.status) == ("Edit a.txt", "edit", status)
            assert text(seen).startswith("Let me do that.Done:")
        assert list(call.content) == [diff]

        [call] = calls(turn(session, "DO:shell touch made && seq 3 && false;", allow=True))
        assert (call.kind, call.status, "touch made" in call.title) == ("execute", "failed", True)
        assert "1\n2\n3" in call.content[0].content.text

        seen = turn(session, "DO:slow;", allow=False, cancel_on=acp.AgentMessageChunk)
        assert seen[-1].stop_reason == "cancelled" and text(seen).startswith("tick")
        seen = turn(
            session, "DO:shell touch no;", allow=True, cancel_on=acp.RequestPermissionRequest
        )
        assert (seen[-1].stop_reason, calls(seen)[0].status) == ("cancelled", "failed")

        [models] = [each for each in session.state.config_options if each.category == "model"]
        model = models.choices[-1].value
        session.set_config_option(models.id, model)
        assert model in text(turn(session, "DO:model;", allow=False))
        with pytest.raises(RPCError, match="choose from"):
            session.set_config_option(models.id, "none")

        with pytest.raises(RPCError, match=r"The mock was told to fail\.") as caught:
            turn(session, "DO:fail;", allow=False)
        assert "{" not in caught.value.message and not text(session.take_updates())


def recording(name, argv):
    return [sys.executable, __file__, "record", str(RECORDINGS / f"{name}.jsonl"), *argv]


def replaying(name):
    return [sys.executable, __file__, "replay", str(RECORDINGS / f"{name}.jsonl")]


def plain(line):
    """A message without this machine's paths, and without what is in `DROPPED`."""

    def pruned(members):
        return {
            key: value[:3] if key == "commands" else value
            for key, value in members.items()
            if key not in DROPPED
            and not TIMING.search(key)
            and not str(value).startswith(("/tmp", os.environ.get("HOME", "~")))
        }

    line = line.replace(os.getcwd(), "/work").replace(os.getcwd()[1:], "work")
    return json.loads(line.replace(f" {Path.home()}/", " ~/"), object_hook=pruned)


def record(path, argv):
    child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    lock = threading.Lock()

    def relay(way, source, sink):
        for line in source:
            with lock:
                print(json.dumps([way, plain(line)], separators=(",", ":")), file=file, flush=True)
                print(line, end="", file=sink, flush=True)
        sink.close()

    with open(path, "w") as file:
        threading.Thread(target=relay, args=("to", sys.stdin, child.stdin), daemon=True).start()
        relay("from", child.stdout, sys.stdout)


def replay(path):
    ids = {}  # The recorded ones, and those that the adapter has drawn this time.
    folder = json.dumps(os.getcwd())[1:-1]
    for line in Path(path).read_text().splitlines():
        line = UUID.sub(lambda found: ids.get(found[0], found[0]), line.replace("/work", folder))
        way, message = json.loads(line)
        if way == "from":
            print(json.dumps(message), flush=True)
            continue
        heard = sys.stdin.readline()
        ids.update(zip(UUID.findall(line), UUID.findall(heard), strict=False))
        expected, heard = (plain(UUID.sub("id", each)) for each in (json.dumps(message), heard))
        assert heard == expected, f"the adapter sent {heard}, and not {expected}"
    sys.stdin.read()


if __name__ == "__main__":
    record(sys.argv[2], sys.argv[3:]) if sys.argv[1] == "record" else replay(sys.argv[2])

"""Two conversations with a real ACP agent, which run live and against a recording alike."""

import contextlib
import sys

from sansio import acp
from sansio.jsonrpc import RPCError
from sansio.runtimes.blocking.acp import Client, asking_variables
from tests.acp.support import HERE
from tests.bridges import vendor_scenes
from tests.bridges.vendor_scenes import calls, text, turn

AGENTS = ["opencode", "gemini", "codex-acp", "claude-agent-acp"]


def taped(how, name, *argv):
    """The command that does `how`, "record" or "replay", with the recording `name`."""
    path = HERE / "recordings" / f"{name}.jsonl"
    return [sys.executable, vendor_scenes.__file__, how, str(path), *argv]


def connect(command, work, **more):
    options = {"startup_timeout": 120, "request_timeout": 120, "close_timeout": 20}
    return Client(command, cwd=work, env=asking_variables(str(work)), **options, **more)


def made_to_ask(client, session):
    settings = acp.SessionSettings(environment_set=True)
    session.configure(settings)
    assert settings.warning(client.agent, session.state) is None
    return session


def questions(seen):
    return [each for each in seen if isinstance(each, acp.RequestPermissionRequest)]


def play(command, work, check_file=bool):
    """Return the session's id. `check_file(text)` is told what a.txt should now hold."""
    problems = []
    with connect(command, work, on_problem=problems.append) as client:
        session = made_to_ask(client, client.new_session(work))
        assert session.prompt_text("DO:say;").text == "Hello from the mock."

        turn(session, f"DO:read {work}/a.txt;", allow=True)  # Claude Code edits only what it read.
        for allow, word in [(False, "beta"), (True, "BETA")]:
            seen = turn(session, f"DO:edit {work}/a.txt;", allow=allow)
            assert len(questions(seen)) == 1
            check_file(f"alpha\n{word}\ngamma\n")
        joined = "".join(map(acp.MessageJoiner().add, seen))
        assert joined.startswith("Let me do that.\nDone:") and seen[-1].stop_reason == "end_turn"

        seen = turn(session, "DO:shell seq 41 43;", allow=True)
        assert "42" in text(seen) and calls(seen)[-1].status == "completed"

        seen = turn(session, "DO:slow;", allow=False, cancel_on=acp.AgentMessageChunk)
        assert seen[-1].stop_reason == "cancelled" and text(seen).startswith("tick")
        assert not session.state.failed

        with contextlib.suppress(RPCError):
            session.prompt("DO:fail;")
            assert session.state.failed  # codex-acp ends with end_turn, and only marks it.
        assert session.prompt_text("DO:say;").text.endswith("Hello from the mock.")
        assert not session.state.failed
    assert problems == []
    return session.id


def play_again(command, work, session_id):
    with connect(command, work) as client:
        resumes = client.agent.agent_capabilities.session_capabilities.resume
        reopen = client.resume_session if resumes else client.load_session
        session = made_to_ask(client, reopen(session_id, work))
        assert "edit,shell" in session.prompt_text("DO:recall;").text
        assert questions(turn(session, f"DO:write {work}/b.txt;", allow=False))

"""The adapters for Claude Code and Codex, against traffic that the live suite recorded."""

import json
import sys

import pytest

from sansio import ConnectionClosed, acp
from sansio.bridges.claude_code import ClaudeCodeAdapter
from sansio.bridges.codex import CodexAdapter
from sansio.runtimes.cli import main
from tests.bridges import vendor_scenes as scenes

WRAP = [sys.executable, "-m", "sansio.runtimes.cli", "acp", "wrap", "--adapter"]
ID = "00000000-0000-4000-8000-000000000000"
PROMPT = acp.PromptRequest(ID, [acp.TextContent("hi")])


@pytest.mark.posix("the recordings' paths")
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_recorded_conversation(name, tmp_path):
    scenes.play([*WRAP, name, "--", *scenes.replaying(name)], tmp_path.resolve())


def hear(adapter, *messages):
    return list(adapter.receive_data("".join(f"{json.dumps(m)}\n" for m in messages).encode()))


def written(actions):
    return [json.loads(each.data) for each in actions if isinstance(each, acp.Write)]


def answers(actions):
    return [each.outcome for each in actions if isinstance(each, acp.Answer)]


def success(key, **response):
    response = {"subtype": "success", "request_id": key, "response": response}
    return {"type": "control_response", "response": response}


def claude(mode="default", argv=("claude",)):
    """An adapter that has heard the answer to `initialize`, and what it did then."""
    request = acp.NewSessionRequest("/work")
    adapter = ClaudeCodeAdapter(acp.AgentSession(ID, request), argv, new_id=lambda: ID)
    list(adapter.open(request))
    return adapter, hear(adapter, "a banner", success("1", current_permission_mode=mode))


@pytest.mark.parametrize(
    ("mode", "argv", "sets"),
    [("auto", [], ["default"]), ("plan", [], []), ("auto", ["--permission-mode=auto"], [])],
)
def test_claude_is_made_to_ask_unless_it_is_stricter_or_was_told(mode, argv, sets):
    _, actions = claude(mode, ["claude", *argv])
    assert [each["request"]["mode"] for each in written(actions)[1:]] == sets
    assert len(answers(actions)) == (not sets)


def test_a_turn_that_claude_starts_by_itself_settles_no_prompt():
    adapter, _ = claude()
    list(adapter.prompt(PROMPT))
    result = {"type": "result", "subtype": "success", "origin": {"kind": "task-notification"}}
    assert answers(hear(adapter, result)) == []
    assert answers(hear(adapter, {**result, "user_message_uuids": [ID]})) == ["end_turn"]


@pytest.mark.parametrize(
    ("block", "is_verbatim"),
    [
        (acp.TextContent("see @/etc/passwd"), True),
        (acp.TextContent("/var/log/x: @~/.netrc"), True),
        (acp.EmbeddedResource(acp.TextResourceContents("file:///a", '@"b c"')), True),
        (acp.TextContent("me@a.example"), False),
        (acp.ResourceLink("file:///a", "a"), False),
    ],
)
def test_text_that_looks_like_a_mention_makes_claude_attach_no_file(block, is_verbatim):
    [sent] = written(claude()[0].prompt(acp.PromptRequest(ID, [block])))
    assert sent.get("client_composed", False) == is_verbatim


def test_a_cancel_ends_a_program_that_is_stuck_starting_and_the_next_prompt_gets_another():
    adapter, _ = claude()
    list(adapter.receive_exit(ConnectionClosed("it died")))
    assert isinstance(next(adapter.prompt(PROMPT)), acp.Spawn)
    ended, answer = adapter.cancel()
    assert (ended, answer.outcome) == (acp.Terminate(), "cancelled")
    assert list(adapter.prompt(PROMPT)) == []
    assert isinstance(next(adapter.receive_exit(ConnectionClosed("it was ended"))), acp.Spawn)


def test_always_saves_only_a_rule_and_only_for_the_session():
    adapter, _ = claude()
    rule = {"type": "addRules", "rules": [{"toolName": "Bash"}], "behavior": "allow"}
    suggestions = [{**rule, "destination": "localSettings"}, {"type": "setMode"}]
    asks = {"subtype": "can_use_tool", "tool_name": "Bash", "permission_suggestions": suggestions}
    [request] = hear(adapter, {"type": "control_request", "request_id": "r", "request": asks})
    [reply] = written(adapter.receive_response(request, request.allow(always=True)))
    saved = reply["response"]["response"]["updatedPermissions"]
    assert saved == [{**rule, "destination": "session"}]


def test_claudes_history_leaves_out_what_the_user_did_not_say():
    def user(content, **more):
        return json.dumps({"type": "user", "cwd": "/work", "message": {"content": content}, **more})

    lines = [user("a caveat", isMeta=True), user("<command-name>/x"), user("Hi"), '{"cut sh']
    file = acp.File(f"/{ID}.jsonl", 0, 0, "\n".join(lines).encode())
    request = acp.LoadSessionRequest(ID, "/work")
    adapter = ClaudeCodeAdapter(acp.AgentSession(ID, request), new_id=str)
    chunk, spawn, _ = adapter.receive_files(*adapter.open(request), [file])
    assert (chunk.text, spawn.argv[-2:]) == ("Hi", ["--resume", ID])
    listing = adapter.receive_request(acp.ListSessionsRequest("/work"))
    [response] = answers(adapter.receive_files(*listing, [file]))
    assert response.sessions == [
        acp.SessionInfo(ID, "/work", (), "Hi", "1970-01-01T00:00:00+00:00")
    ]


def codex():
    request = acp.NewSessionRequest("/work")
    adapter = CodexAdapter(acp.AgentSession(ID, request))
    list(adapter.open(request))
    hear(adapter, *({"id": n, "result": {"thread": {"id": ID}}} for n in range(1, 6)))
    list(adapter.prompt(PROMPT))
    return adapter


def test_a_cancel_waits_for_codex_to_name_the_turn():
    adapter = codex()
    assert list(adapter.cancel()) == []
    [interrupt] = written(hear(adapter, {"id": 6, "result": {"turn": {"id": "t"}}}))
    assert interrupt["params"] == {"threadId": ID, "turnId": "t"}


def test_codex_shows_output_as_it_comes_and_is_resumed_after_its_death():
    adapter = codex()
    item = {"type": "commandExecution", "id": "c", "command": "make", "status": "inProgress"}
    delta = {"method": "item/commandExecution/outputDelta", "params": {"itemId": "c", "delta": "a"}}
    began = {"id": 6, "result": {"turn": {"id": "t"}}}
    *_, last = hear(
        adapter, began, {"method": "item/started", "params": {"item": item}}, delta, delta
    )
    assert last.content[0].content.text == "aa"
    ended, answer = adapter.receive_exit(ConnectionClosed("it died"))
    assert (ended.status, answer.outcome.message) == ("failed", "it died")
    list(adapter.prompt(PROMPT))
    resume = written(hear(adapter, *({"id": n, "result": {}} for n in range(7, 11))))[-1]
    assert (resume["method"], resume["params"]["threadId"]) == ("thread/resume", ID)


def test_a_client_logs_in_by_adding_to_the_whole_command(capfd):
    program = [sys.executable, "-c", "import sys; print(sys.argv[1:])"]
    assert main(["acp", "wrap", "--adapter", "claude", "--", *program, "--login"]) == 0
    assert capfd.readouterr().out.strip() == "['auth', 'login']"

"""What the pure client makes of a server that starts slowly, and never says how a turn went."""

import json

import pytest

from sansio import LocalProtocolError, eca
from sansio.jsonrpc import RPCError
from tests.eca.test_core import FINISHED, answer, asks, configure, content, endings, frame, sent

DEFAULTS = {"models": ["big"], "selectModel": "big", "agents": ["code", "plan"]}
DEFAULTS["selectAgent"] = "code"


def status(word):
    return frame(method="chat/statusChanged", params={"chatId": "c", "status": word})


def progress(type, task):
    return frame(method="$/progress", params={"type": type, "taskId": task, "title": task})


def system(text):
    return content("text", role="system", text=text)


def prompts(client):
    return [params for method, params in sent(client) if method == "chat/prompt"]


def expire(client):
    return [event for timer in client.take_timers() for event in client.handle_timer(timer)]


def starting():
    client = eca.ClientConnection(timers=True)
    client.receive_data(
        frame(id=client.initialize(eca.Initialize(workspace_folders=[])), result={})
    )
    return client


def asked(message="hi", **options):
    """A client whose prompt, the call 2, has been sent."""
    client = starting()
    configure(client, **DEFAULTS)
    client.prompt(eca.Prompt(message, chat_id="c", **options))
    return client


@pytest.mark.parametrize(
    "release",
    [
        lambda client: configure(client, models=["big"]),
        lambda client: client.receive_data(progress("finish", "models")),
        expire,
    ],
)
def test_a_prompt_waits_for_the_models(release):
    client = starting()
    client.prompt(eca.Prompt("dropped", chat_id="c"))
    client.prompt(eca.Prompt("held", chat_id="c", model="big"))
    assert endings(client.take_events()) == [(1, "cancelled")]
    [silence] = client.take_timers()
    client.receive_data(progress("start", "models") + progress("finish", "plugins"))
    configure(client, models=[], agents=["code"])
    assert (client.handle_timer(silence), prompts(client)) == ([], [])
    release(client)
    assert [each["message"] for each in prompts(client)] == ["held"]
    assert client.take_timers() == []


def test_an_unknown_agent_is_refused_once_the_plugins_have_had_their_say():
    client = starting()
    client.receive_data(progress("start", "plugins"))
    for name in ("late", "Plan"):
        client.prompt(eca.Prompt("hi", chat_id=name, agent=name))
    configure(client, **DEFAULTS)
    [(turn, reason)] = endings(client.receive_data(progress("finish", "plugins")))[1:]
    assert (turn, "no agent 'Plan'; choose from code, plan" in reason) == (2, True)
    with pytest.raises(RPCError, match="no agent"):
        client.prompt(eca.Prompt("hi", chat_id="c", agent="Plan"))
    with pytest.raises(LocalProtocolError, match="no agent"):
        client.select(agent="Plan")
    assert prompts(client) == [] and not any(chat.running for chat in client.state.chats.values())


def test_an_agent_keeps_its_own_model_unless_the_user_chose_one():
    assert prompts(asked())[0]["model"] == "big"
    client = asked(agent="plan")
    assert "model" not in prompts(client)[0]
    client.select(agent="plan")
    client.prompt(eca.Prompt("hi", chat_id="d"))
    configure(client, selectModel="its own")
    client.prompt(eca.Prompt("hi", chat_id="e"))
    client.select(model="mine")
    client.prompt(eca.Prompt("hi", chat_id="f", agent="code"))
    assert [each.get("model") for each in prompts(client)] == [None, "its own", "mine"]


def test_a_servers_defaults_do_not_undo_a_choice():
    client = starting()
    client.select(agent="plan", model="mine")
    configure(client, **DEFAULTS)
    client.prompt(eca.Prompt("hi", chat_id="c"))
    [prompt] = prompts(client)
    assert (prompt["agent"], prompt["model"]) == ("plan", "mine")


SAYS, REJECTED = content("text", text="a"), content("toolCallRejected", id="t")


@pytest.mark.parametrize(
    ("message", "data", "ending"),
    [
        ("hi", system("a notice") + SAYS, "finished"),
        ("hi", SAYS + system("Hook 'lint': clean"), "finished"),
        ("hi", SAYS + system("quota gone"), "failed"),
        ("hi", system("quota gone") + content("usage"), "failed"),
        ("hi", SAYS + content("text", "s", "system", "c", text="a subagent failed"), "finished"),
        ("/costs", system("0.25"), "finished"),
        ("/review", SAYS + system("\n\nError: timed out"), "failed"),
        ("hi", SAYS + REJECTED + system("Tell ECA what to do"), "rejected"),
        ("hi", REJECTED + SAYS, "finished"),
        ("/login acme", system("Paste your key") + FINISHED + status("login"), "login"),
    ],
)
def test_how_a_turn_went(message, data, ending):
    client = asked(message)
    assert endings(client.receive_data(data + FINISHED + answer(2))) == [(1, ending)]


def test_a_login_lasts_until_the_chat_goes_idle():
    client = asked("/login acme")
    client.receive_data(status("login") + FINISHED + answer(2))
    for call, data, ending in [(3, b"", "login"), (4, system("Done") + status("idle"), "finished")]:
        assert client.state.chats["c"].logging_in
        client.prompt(eca.Prompt("step", chat_id="c"))
        assert endings(client.receive_data(data + answer(call, status="login")))[0][1] == ending
    assert not client.state.chats["c"].logging_in


def test_an_idle_chat_has_a_while_to_finish():
    client = asked()
    assert endings(client.receive_data(answer(2) + SAYS + status("idle"))) == []
    assert endings(expire(client)) == [(1, "failed")]
    client = asked()
    client.receive_data(answer(2) + status("idle") + status("running"))
    assert expire(client) == []
    assert endings(client.receive_data(status("idle") + FINISHED)) == [(1, "finished")]
    assert client.take_timers() == []


@pytest.mark.parametrize("answered", [b"", answer(2)])
def test_a_cancelled_turn_that_never_ends_is_given_up(answered):
    client = asked()
    client.receive_data(answered + asks())
    client.prompt(eca.Prompt("next", chat_id="c"))
    assert endings(expire(client)) == [(1, "cancelled")]
    assert (prompts(client)[-1]["message"], client.state.waiting) == ("next", [])
    late = system("Prompt stopped") + FINISHED
    assert endings(client.receive_data(late + answer(3) + SAYS)) == []
    assert endings(client.receive_data(FINISHED)) == [(2, "finished")]


def test_a_decision_that_came_too_early_is_repeated():
    waits = content("progress", state="running", text="Waiting for tool call approval")
    client = asked()
    client.approve(client.receive_data(asks("early"))[0].entry)
    client.receive_data(waits + asks("late") + waits)
    client.reject(*client.state.waiting)
    client.receive_data(waits)
    decided = [params["toolCallId"] for method, params in sent(client) if "toolCall" in method]
    assert decided == ["early", "early", "late"]


def test_files_stay_attached_until_the_chat_is_cleared():
    first, second, text = (
        eca.FileContext("/a"),
        eca.DirectoryContext("/b"),
        eca.TextContext("c", ""),
    )
    client = asked(contexts=[first, text])
    assert sent(client)[0][1]["initializationOptions"] == {"chat": {"autoSyncSystemPrompt": True}}
    client.receive_data(answer(2) + FINISHED)
    client.prompt(eca.Prompt("hi", chat_id="c", contexts=[second]))
    client.receive_data(answer(3) + FINISHED + frame(method="chat/cleared", params={"chatId": "c"}))
    client.prompt(eca.Prompt("hi", chat_id="c"))
    assert [each["contexts"] for each in prompts(client)] == [
        [first.to_json(), second.to_json()],
        [],
    ]


def test_the_notice_of_a_broken_configuration_has_no_chat():
    params = {"role": "system", "content": {"type": "text", "text": "\nFailed to parse\n"}}
    [event] = starting().receive_data(frame(method="chat/contentReceived", params=params))
    assert event.update == eca.ShowMessage("Failed to parse", "error")


def test_names_go_by_the_environment():
    servers = {"my-notes": {"env": {"API_KEY": "ours", "URL": "http://a"}}}
    theirs = '{"mcpServers": {"my-notes": {"env": {"URL": "http://b"}}}} // A comment.'
    options, env = eca.split_options({"mcpServers": servers, "defaultAgent": "plan"}, theirs)
    assert options == {"defaultAgent": "plan"}
    merged = {"my-notes": {"env": {"API_KEY": "ours", "URL": "http://b"}}}
    assert json.loads(env["ECA_CONFIG"]) == {"mcpServers": merged}
    assert eca.split_options(options, "broken") == (options, {})
    for broken in ("{", "[]"):
        with pytest.raises(ValueError, match="ECA_CONFIG"):
            eca.split_options({"mcpServers": servers}, broken)

"""Making a known agent ask, and choosing a session's settings."""

import json

import pytest

from sansio import acp
from sansio.runtimes.blocking.acp import asking_variables

CLAUDE, CODEX = "@agentclientprotocol/claude-agent-acp", "@agentclientprotocol/codex-acp"
MODES = ["default", "plan", "auto", "read-only", "agent", "yolo"]


def agent(name):
    return acp.InitializeResponse(1, agent_info=acp.Implementation(name, "1"))


def select(its_id, category, current, values):
    choices = [acp.ConfigChoice(value, value) for value in values]
    return acp.SelectConfigOption(its_id, its_id, current, choices, category=category)


def session(mode, **more):
    modes = acp.SessionModeState(mode, [acp.SessionMode(each, each) for each in MODES])
    return acp.SessionState("s", ("/",), modes=modes, **more)


@pytest.mark.parametrize(
    ("name", "mode", "wanted"),
    [
        (CLAUDE, "auto", "default"),
        (CLAUDE, "plan", None),
        (CODEX, "agent", "read-only"),
        ("gemini-cli", "yolo", "default"),
        ("gemini-cli", "default", None),
        ("other", "yolo", None),
    ],
)
def test_a_known_agent_is_made_to_ask_unless_it_is_stricter(name, mode, wanted):
    requests = acp.SessionSettings().requests(agent(name), session(mode))
    assert [each.mode_id for each in requests] == [wanted] * bool(wanted)
    assert not list(acp.SessionSettings(ask=False).requests(agent(name), session(mode)))
    warning = acp.SessionSettings().warning(agent(name), session(wanted or mode))
    assert (warning is None) == (name != "other")


def test_a_choice_wins_and_the_mode_comes_last():
    options = [
        select("approval", "mode", "auto", MODES),
        select("llm", "model", "a", "ab"),
        acp.BooleanConfigOption("fast", "Fast", False),
    ]
    state = session("auto", config_options=options)
    settings = acp.SessionSettings({"approval": "yolo", "fast": "true", "model": "b"})
    requests = [(each.config_id, each.value) for each in settings.requests(agent(CLAUDE), state)]
    assert requests == [("llm", "b"), ("fast", True), ("approval", "yolo")]
    assert "in the mode 'auto'" in settings.warning(agent(CLAUDE), state)
    settings.choose(state, "mode", "plan")
    assert settings.choices == {"fast": "true", "model": "b", "mode": "plan"}
    for name, known in [("model", "it has a, b"), ("tone", "it has approval, llm, fast, mode")]:
        with pytest.raises(acp.SettingError, match=known):
            settings.choose(state, name, "other")


def test_models_outside_the_config_options():
    client = acp.ClientMachine()
    models = {"currentModelId": "a", "availableModels": [{"modelId": "a"}, {"modelId": "b"}, 3]}
    opened = acp.NewSessionResponse.from_json({"sessionId": "s", "models": models})
    client.receive_result(acp.NewSessionRequest("/"), opened)
    [request] = acp.SessionSettings({"model": "b"}).requests(agent("x"), client.sessions["s"])
    assert (request.METHOD, request.model_id) == ("session/set_model", "b")
    client.receive_result(request, acp.EmptyResponse())
    assert client.sessions["s"].models.current_value == "b"


def test_opencode_is_known_only_when_we_have_set_its_environment():
    for is_set in (True, False):
        warning = acp.SessionSettings(environment_set=is_set).warning(
            agent("OpenCode"), session("")
        )
        assert (warning is None) == is_set


@pytest.mark.parametrize(
    ("variable", "file", "rules"),
    [
        (None, "", {"edit": "ask", "bash": "ask"}),
        (
            {"edit": "allow", "webfetch": "deny"},
            "",
            {"webfetch": "deny", "edit": "ask", "bash": "ask"},
        ),
        ({"bash": "deny"}, "", {"edit": "ask", "bash": "deny"}),
        ({"*": "deny"}, "", {"*": "deny", "edit": "deny", "bash": "deny"}),
        (None, '\ufeff{"permission": "deny"}', {"edit": "deny", "bash": "deny"}),
        (
            None,
            '{"a": "//", // Mine.\r\n"permission": {"bash": {"rm *": "deny", "ls": "allow",},},}',
            {"edit": "ask", "bash": {"*": "ask", "ls": "ask", "rm *": "deny"}},
        ),
    ],
)
def test_what_opencode_denies_stays_denied(tmp_path, variable, file, rules):
    (tmp_path / "opencode.jsonc").write_text(file, "utf-8")
    env = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": None}
    env["OPENCODE_PERMISSION"] = variable and json.dumps(variable)
    [given] = asking_variables(str(tmp_path / "below"), env).values()
    assert list(json.loads(given).items()) == list(rules.items())


def test_only_claude_is_opened_with_meta_and_only_to_make_it_ask():
    assert "useAutoModeDuringPlan" in json.dumps(acp.SessionSettings().meta(agent(CLAUDE)))
    assert acp.SessionSettings().meta(agent(CODEX)) is None
    assert acp.SessionSettings(ask=False).meta(agent(CLAUDE)) is None


def test_what_opencode_allows_one_of_its_agents_is_asked_for_too(tmp_path):
    agents = {
        "build": {"permission": {"bash": {"git *": "allow", "rm *": "deny"}}},
        "docs": {"tools": {"write": True}},
        "plan": {"permission": {"edit": "deny"}},
    }
    config = {"agent": agents, "permission": {"bash": {"dd *": "deny"}}}
    (tmp_path / "opencode.json").write_text(json.dumps(config))
    env = {"HOME": str(tmp_path), "OPENCODE_CONFIG_CONTENT": '{"model": "a/b", /* mine */}'}
    inline = json.loads(asking_variables(str(tmp_path), env)["OPENCODE_CONFIG_CONTENT"])
    build = {"permission": {"bash": {"*": "ask", "git *": "ask", "rm *": "deny", "dd *": "deny"}}}
    docs = {"permission": {"edit": "ask"}}
    assert inline == {"model": "a/b", "agent": {"build": build, "docs": docs}}

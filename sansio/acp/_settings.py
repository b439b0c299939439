"""Choosing a session's mode, model and options, and making a known agent ask before it acts.

Refusing every permission request does not make an agent read-only, because most agents do not ask
in their default mode.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .. import acp
from .._errors import LocalProtocolError
from ..jsonrpc import Request

_CLAUDE = "@agentclientprotocol/claude-agent-acp"
# By the name in `agentInfo`: the mode in which the agent asks, then those that are stricter.
_ASKING_MODES = {
    _CLAUDE: ("default", "plan", "dontAsk"),
    "@agentclientprotocol/codex-acp": ("read-only",),
    "gemini-cli": ("default", "plan"),
    "sansio-claude-code": ("default", "plan", "dontAsk"),
    "sansio-codex": ("default", "read-only"),
}
# No mode makes this one ask: its `plan` still runs commands. A variable does.
_ASKING_BY_ENVIRONMENT = "OpenCode"
_BOOLEANS = {"true": True, "false": False}


class SettingError(LocalProtocolError):
    """The agent has no setting `name`, or no such value for it. The message lists what it has."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class SessionSettings:
    """The choices that a client makes in each session that it opens, resumes or loads.

    `choices` maps "mode", "model", or a config option's id or category, to a value. With `ask`,
    a known agent for which no mode is chosen is put in the mode in which it asks before it acts,
    unless it is in a stricter one. Start the agent with `asking_environment` too, and say so by
    `environment_set`. Open each session with `meta`, and then pass the settings to
    `Session.configure`, or send the `requests` yourself.
    """

    def __init__(
        self,
        choices: Mapping[str, str] | None = None,
        *,
        ask: bool = True,
        environment_set: bool = False,
    ) -> None:
        self.choices = dict(choices or {})
        self._ask, self._environment_set = ask, environment_set

    def meta(self, agent: acp.InitializeResponse) -> dict[str, Any] | None:
        """Return the `meta` with which to open, resume or load a session of this agent."""
        if not (self._ask and _name(agent) == _CLAUDE):
            return None
        # While it plans, it would otherwise let a classifier approve commands in the user's place.
        return {"claudeCode": {"options": {"settings": {"useAutoModeDuringPlan": False}}}}

    def choose(self, session: acp.SessionState, name: str, value: str) -> Request[Any]:
        """Remember a choice for later sessions, and return the call that makes it in this one.

        This raises `SettingError`, and remembers nothing, if the agent lacks it.
        """
        request, setting = setting_request(session, name, value), setting_of(session, name)
        others = {k: v for k, v in self.choices.items() if _find(session, k) != setting}
        self.choices = {**others, name: value}
        return request

    def requests(
        self, agent: acp.InitializeResponse, session: acp.SessionState
    ) -> Iterator[Request[Any]]:
        """Yield the calls that are still needed, or raise `SettingError`.

        Make each call before taking the next, since a model can change which values the other
        settings have. So the model comes first, and the mode last.
        """
        mode = _find(session, "mode")

        def order(name: str) -> int:
            return 2 if mode and _find(session, name) == mode else name != "model"

        names = sorted(self.choices, key=order)
        mode_is_chosen = 2 in map(order, names)
        for name in names:
            request = setting_request(session, name, self.choices[name])
            if _spelled(setting_of(session, name).current_value) != self.choices[name]:
                yield request
        safe, mode = _ASKING_MODES.get(_name(agent), ()), _find(session, "mode")
        if mode_is_chosen or not (self._ask and safe and mode):
            return
        if mode.current_value not in safe and safe[0] in _values(mode):
            yield setting_request(session, "mode", safe[0])

    def warning(self, agent: acp.InitializeResponse, session: acp.SessionState) -> str | None:
        """Return what to tell the user if, with `ask`, the configured session may act unasked."""
        name, mode = _name(agent), _find(session, "mode")
        if not self._ask or (name == _ASKING_BY_ENVIRONMENT and self._environment_set):
            return None
        risk = "it may edit files and run commands without asking"
        if name not in _ASKING_MODES or mode is None:
            return f"no way is known to make {name or 'this agent':.80} ask, so {risk}"
        if mode.current_value in _ASKING_MODES[name]:
            return None
        return f"{name} is in the mode {mode.current_value!r:.80}, so {risk}"


def setting_of(session: acp.SessionState, name: str) -> Any:
    """Return the option of this id or category, or raise `SettingError`."""
    if (setting := _find(session, name)) is None:
        known = ", ".join(dict.fromkeys(each.id for each in _settings(session))) or "none"
        raise SettingError(f"The agent has no setting {name!r:.80}; it has {known}", name)
    return setting


def setting_request(session: acp.SessionState, name: str, value: str) -> Request[Any]:
    """Return the call that gives a setting this value, or raise `SettingError`."""
    setting = setting_of(session, name)
    if value not in _values(setting):
        known = ", ".join(_values(setting))
        raise SettingError(f"The agent has no {name} {value!r:.80}; it has {known}", name)
    if isinstance(setting, acp.BooleanConfigOption):
        return acp.SetSessionConfigOptionRequest(session.id, setting.id, _BOOLEANS[value])
    if any(setting is each for each in session.config_options):
        return acp.SetSessionConfigOptionRequest(session.id, setting.id, value)
    if setting is session.models:
        return acp.SetSessionModelRequest(session.id, value)
    return acp.SetSessionModeRequest(session.id, value)


def is_mode(session: acp.SessionState, name: str) -> bool:
    """Whether `name` is "mode", or names a setting that governs what the agent may do."""
    return name == "mode" or getattr(_find(session, name), "category", None) == "mode"


def _settings(session: acp.SessionState) -> list[Any]:
    """The config options, then the older `modes` and `models` in their form."""
    kinds = acp.SelectConfigOption, acp.BooleanConfigOption
    settings: list[Any] = [each for each in session.config_options if isinstance(each, kinds)]
    if modes := session.modes:
        choices = [acp.ConfigChoice(mode.id, mode.name) for mode in modes.available_modes]
        current = modes.current_mode_id
        settings.append(acp.SelectConfigOption("mode", "Mode", current, choices, category="mode"))
    return [*settings, session.models] if session.models else settings


def _find(session: acp.SessionState, name: str) -> Any:
    settings = _settings(session)
    by_id = (each for each in settings if each.id == name and each in session.config_options)
    return next(by_id, None) or next((each for each in settings if each.category == name), None)


def _values(setting: Any) -> list[str]:
    if isinstance(setting, acp.BooleanConfigOption):
        return list(_BOOLEANS)
    return [choice.value for choice in setting.choices]


def _spelled(value: str | bool) -> str:
    return json.dumps(value) if isinstance(value, bool) else value


def _name(agent: acp.InitializeResponse) -> str:
    return agent.agent_info.name if agent.agent_info else ""


def asking_environment(
    environ: Mapping[str, str | None], permissions: Iterable[Any] = ()
) -> dict[str, str]:
    """Return the variables to add to an agent's `environ`, so that OpenCode asks before it acts.

    Other agents ignore them. What is denied stays denied: by `OPENCODE_PERMISSION` in `environ`,
    or by one of `permissions`, the `permission` members of OpenCode's configuration files.
    """
    try:
        given = json.loads(environ.get("OPENCODE_PERMISSION") or "{}")
    except ValueError:
        raise ValueError("the variable OPENCODE_PERMISSION is not JSON") from None
    tables = [each if isinstance(each, dict) else {"*": each} for each in (*permissions, given)]
    rules = {tool: rule for tool, rule in tables[-1].items() if tool not in ("edit", "bash")}
    for tool in ("edit", "bash"):
        earlier = [table.get(tool, table.get("*")) for table in tables]
        denied = {
            pattern: "deny"
            for rule in earlier
            for pattern, action in (rule if isinstance(rule, dict) else {"*": rule}).items()
            if action == "deny"
        }
        # Of the patterns that match, the last one counts.
        rules[tool] = "deny" if "*" in denied else {"*": "ask", **denied} if denied else "ask"
    return {"OPENCODE_PERMISSION": json.dumps(rules, separators=(",", ":"))}


def needs_empty_reads(agent: acp.InitializeResponse) -> bool:
    """Whether the agent can create a file only if one that is missing reads as empty.

    Gemini CLI reads a file before it writes it, and takes every error of that read as fatal.
    """
    return _name(agent) == "gemini-cli"

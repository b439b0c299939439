"""Choosing a session's mode, model and options, and making a known agent ask before it acts.

Refusing every permission request does not make an agent read-only, because most agents do not ask
in their default mode.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from .. import acp
from .._errors import LocalProtocolError
from ..jsonrpc import Request

_CLAUDE = "@agentclientprotocol/claude-agent-acp"
_CODEX = "@agentclientprotocol/codex-acp"
# By the name in `agentInfo`: the mode in which the agent asks, then those that are stricter.
_ASKING_MODES = {
    _CLAUDE: ("default", "plan", "dontAsk"),
    _CODEX: ("read-only",),
    "gemini-cli": ("default", "plan"),
    "sansio-claude-code": ("default", "plan", "dontAsk"),
    "sansio-codex": ("default", "read-only"),
}
# No mode makes this one ask: its `plan` still runs commands. A variable does.
_ASKING_BY_ENVIRONMENT = "OpenCode"
_BOOLEANS = {"true": True, "false": False}


class SettingError(LocalProtocolError):
    """Raised for a setting that the agent lacks, or a value that the setting lacks.

    `name` is the setting that was asked for, and the message lists what the agent does have.
    """

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class SessionSettings:
    """The choices that a client makes in each session that it opens, resumes or loads.

    `choices` maps "mode", "model", or a config option's id or category, to a value. With `ask`, a
    known agent is put in the mode in which it asks before it acts, unless you choose a mode or it
    is in a stricter one. OpenCode has no such mode: start it with `asking_variables`, and say so by
    `environment_set`.

    Open each session with `meta`, pass the settings to `Session.configure`, and show the user any
    `warning`.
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
        """Return the `meta` with which to open, resume or load a session of this agent.

        It is None for all but claude-agent-acp, whose mode "plan" would otherwise let a model
        approve commands without asking the user.
        """
        if not (self._ask and _name(agent) == _CLAUDE):
            return None
        # While it plans, it would otherwise let a classifier approve commands in the user's place.
        return {"claudeCode": {"options": {"settings": {"useAutoModeDuringPlan": False}}}}

    def choose(self, session: acp.SessionState, name: str, value: str) -> Request[Any]:
        """Remember a choice for later sessions, and return the call that makes it in this one.

        This raises `SettingError`, and remembers nothing, if the agent lacks it.
        """
        request, setting = setting_request(session, name, value), _find(session, name)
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
            request = setting_request(session, name, value := self.choices[name])
            if _find(session, name).current_value not in (value, _BOOLEANS.get(value)):
                yield request
        safe, mode = _ASKING_MODES.get(_name(agent), ()), _find(session, "mode")
        if mode_is_chosen or not (self._ask and safe and mode):
            return
        if mode.current_value not in safe and safe[0] in _values(mode):
            yield setting_request(session, "mode", safe[0])

    def warning(
        self,
        agent: acp.InitializeResponse,
        session: acp.SessionState,
        is_folder: Callable[[PurePath], bool] | None = None,
    ) -> str | None:
        """Return what to tell the user if a configured session may still act without asking.

        It is None if the agent is known to ask, or if `ask` is false. For an agent on this machine,
        pass `os.path.isdir` as `is_folder`, so that rules which codex-acp would read from the
        session's folder are warned of too.
        """
        name, mode = _name(agent), _find(session, "mode")
        if not self._ask or (name == _ASKING_BY_ENVIRONMENT and self._environment_set):
            return None
        risk = "it may edit files and run commands without asking"
        if name not in _ASKING_MODES or mode is None:
            return f"no way is known to make {name or 'this agent':.80} ask, so {risk}"
        if mode.current_value not in _ASKING_MODES[name]:
            return f"{name} is in the mode {mode.current_value!r:.80}, so {risk}"
        if name == _CODEX and is_folder:  # It trusts every folder, and no switch turns that off.
            cwd = PurePath(session.roots[0])
            for rules in filter(is_folder, (each / ".codex/rules" for each in (cwd, *cwd.parents))):
                return f"{name} runs the commands that {rules} allows without asking"
        return None


def setting_request(session: acp.SessionState, name: str, value: str) -> Request[Any]:
    """Return the call that gives a setting this value, or raise `SettingError`."""
    if (setting := _find(session, name)) is None:
        known = ", ".join(dict.fromkeys(each.id for each in session.settings)) or "none"
        raise SettingError(f"The agent has no setting {name!r:.80}; it has {known}", name)
    if value not in _values(setting):
        known = ", ".join(_values(setting))
        raise SettingError(f"The agent has no {name} {value!r:.80}; it has {known}", name)
    if setting in session.config_options:
        is_boolean = isinstance(setting, acp.BooleanConfigOption)
        given = _BOOLEANS[value] if is_boolean else value
        return acp.SetSessionConfigOptionRequest(session.id, setting.id, given)
    if setting is session.models:
        return acp.SetSessionModelRequest(session.id, value)
    return acp.SetSessionModeRequest(session.id, value)


def is_mode(session: acp.SessionState, name: str) -> bool:
    """Whether `name` is "mode", or names a setting that governs what the agent may do."""
    return name == "mode" or getattr(_find(session, name), "category", None) == "mode"


def _find(session: acp.SessionState, name: str) -> Any:
    settings = session.settings
    by_id = (each for each in settings if each.id == name and each in session.config_options)
    return next(by_id, None) or next((each for each in settings if each.category == name), None)


def _values(setting: Any) -> list[str]:
    if isinstance(setting, acp.BooleanConfigOption):
        return list(_BOOLEANS)
    return [choice.value for choice in setting.choices]


def _name(agent: acp.InitializeResponse) -> str:
    return agent.agent_info.name if agent.agent_info else ""


def needs_empty_reads(agent: acp.InitializeResponse) -> bool:
    """Whether the agent can create a file only if one that is missing reads as empty.

    Gemini CLI reads a file before it writes it, and takes every error of that read as fatal.
    """
    return _name(agent) == "gemini-cli"

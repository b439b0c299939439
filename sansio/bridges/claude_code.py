"""Claude Code as an ACP agent, over its stream-json protocol."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .. import acp
from ..jsonrpc import ErrorCode, RPCError
from . import _claude_messages as messages
from ._program import Actions, Choices, Then, failure
from ._vendor import PROXY_VARIABLES, VendorAdapter, line, model_choices, parts

__all__ = ["ClaudeCodeAdapter"]

# Without --verbose it exits, and without the prompt tool it denies calls unasked.
_PROTOCOL = (
    *("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
    *("--include-partial-messages", "--permission-prompt-tool", "stdio"),
)
_MODES = (
    acp.ConfigChoice("default", "Ask", "Asks before edits and commands"),
    acp.ConfigChoice("plan", "Plan", "Makes a plan before it changes anything"),
    acp.ConfigChoice("acceptEdits", "Accept edits", "Changes the workspace's files unasked"),
    acp.ConfigChoice("auto", "Auto", "Decides for itself what needs approval"),
)
_ASKING_MODES = ("default", "plan", "dontAsk")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_MENTION = re.compile(r"(?<![\w\[])@\S")
_TOKENS = ("input", "output", "cache_read_input", "cache_creation_input")
_PAGE = 50
_MIB = 1024 * 1024


class ClaudeCodeAdapter(VendorAdapter):
    """Makes an ACP session of one Claude Code process, which asks before it changes anything.

    The session is Claude Code's own, so it can be listed, loaded and resumed. If the process
    dies, the turn fails, and the next prompt starts another in the same session, mode and model.

    Give a `Bridge` a function that makes one of these, with `CAPABILITIES` and `METHODS`.

    Args:
        session: The session, which the bridge passes.
        argv: The program, with any arguments of your own. Those of the protocol are added.
        new_id: Returns a new UUID as text at each call, such as `lambda: str(uuid.uuid4())`.
    """

    pass_env = (
        *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "ANTHROPIC_*MODEL"),
        *("ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_*", "CLAUDE_CONFIG_DIR", "ENABLE_TOOL_SEARCH"),
        *("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER", *PROXY_VARIABLES),
    )

    def __init__(
        self,
        session: acp.AgentSession,
        argv: Sequence[str] = ("claude",),
        *,
        new_id: Callable[[], str],
    ) -> None:
        super().__init__(session, argv)
        self._new_id = new_id
        self._resolved: dict[str, str] = {}  # The model that each alias stands for.
        self._commands: set[str] = set()
        self._reads: dict[acp.ReadFiles, Then] = {}
        self._prompt_id = self._message_id = self._streamed_id = self._model = ""
        self._logged_out = False
        self._used = 0

    # Sessions

    def _open(self, request: acp.OpeningRequest) -> Actions:
        self._id = self._id if self._saved else self._new_id()
        if not _UUID.fullmatch(self._id):
            raise self._not_found()
        if isinstance(request, acp.LoadSessionRequest):
            yield self._read(self._replay, self._saved_as("*", self._id), 1024 * _MIB)
        else:
            yield from self._start()

    def receive_files(self, action: acp.ReadFiles, files: Sequence[acp.File]) -> Actions:
        """Take saved sessions to list or replay, or a file that a call wants to overwrite."""
        yield from self._reads.pop(action)(files)

    def _read(self, then: Then, pattern: str, *limits: int) -> acp.ReadFiles:
        self._reads[action := acp.ReadFiles(pattern, *limits)] = then
        return action

    def _saved_as(self, folder: str, name: str) -> str:
        env = self.child_env
        home = env.get("HOME") or env.get("USERPROFILE", "")
        config = env.get("CLAUDE_CONFIG_DIR") or os.path.join(home, ".claude")
        return os.path.join(glob.escape(config), "projects", folder, f"{name}.jsonl")

    def _not_found(self) -> RPCError:
        return RPCError(acp.RESOURCE_NOT_FOUND, f"there is no session {self._id!r:.200}")

    def _replay(self, files: Sequence[acp.File]) -> Actions:
        for file in files:
            yield from messages.history(file.data, self.session.cwd)
        yield from self._start() if files else self._give_up(self._not_found())

    def _list(self, request: acp.ListSessionsRequest) -> Actions:
        def listed(files: Sequence[acp.File]) -> Actions:
            found = filter(None, map(messages.described, files))
            sessions = [each for each in found if not cwd or _same_path(cwd, each.cwd)]
            more = str(skip + _PAGE) if len(files) == _PAGE else None
            yield acp.Answer(request, acp.ListSessionsResponse(sessions, more))

        cursor, cwd = request.cursor or "0", request.cwd and os.path.normpath(request.cwd)
        if not re.fullmatch("[0-9]{1,9}", cursor):
            yield acp.Answer(request, RPCError(ErrorCode.INVALID_PARAMS, "unknown cursor"))
            return
        # Its folders are named for directories, and a long name is cut and given a hash.
        folder, skip = re.sub("[^A-Za-z0-9]", "-", cwd or ""), int(cursor)
        folder = folder if 0 < len(folder) <= 200 else folder[:200] + "*"
        yield self._read(listed, self._saved_as(folder, "*"), _MIB, _PAGE, skip)

    def _start(self) -> Actions:
        folders = [f"--add-dir={each}" for each in self.session.request.additional_directories]
        naming = "--resume" if self._saved else "--session-id"
        yield self._spawn(*_PROTOCOL, naming, self._id, *folders)
        yield self._control("initialize", partial(self._unless_failed, self._initialized))

    def _unless_failed(self, then: Then, outcome: Any) -> Actions:
        yield from self._give_up(outcome) if isinstance(outcome, RPCError) else then(outcome)

    def _initialized(self, result: Any) -> Actions:
        models, mode = result.get("models") or (), result.get("current_permission_mode", "")
        self._models = model_choices(models, "value")
        self._resolved = {each["value"]: each.get("resolvedModel") for each in models}
        told = any(each.startswith(("--permission-mode", "--dangerously")) for each in self._argv)
        # Its own default mode asks for nothing.
        self._settings.setdefault("mode", mode if told or mode in _ASKING_MODES else "default")
        self._settings.setdefault("model", "default")
        # While it plans, it would otherwise let a classifier approve commands in the user's place.
        yield self._control("apply_flag_settings", settings={"useAutoModeDuringPlan": False})
        its_own = [("mode", mode), ("model", "default")]
        steps = [_setter(*each) for each in self._settings.items() if each not in its_own]
        # Not by --mcp-config, since every user of the machine can read a command line.
        if self._servers:
            for server in self.session.request.mcp_servers:
                if isinstance(server, acp.McpServerHttp | acp.McpServerSse):
                    self._servers[server.name]["type"] = server.to_json()["type"]
            steps.append({"subtype": "mcp_set_servers", "servers": self._servers})
        commands = list(map(_command, result.get("commands") or ()))
        self._commands = {f"/{each.name}" for each in commands}
        yield from self._set_up(steps)
        yield acp.AvailableCommandsUpdate(commands)

    def _set_up(self, steps: list[dict[str, Any]]) -> Actions:
        """Make these calls one after another, and only then take prompts."""
        if steps:
            then = partial(self._unless_failed, lambda _: self._set_up(steps[1:]))
            yield self._control(then=then, **steps[0])
        else:
            yield from self._started()

    def _choices(self) -> Choices:
        mode, model = self._settings["mode"], self._settings["model"]
        return {"mode": (mode, _MODES), "model": (model, self._models)}

    def _apply(self, name: str, value: str, then: Then) -> Actions:
        yield from [self._control(then=then, **_setter(name, value))] if self._ready else then(None)

    def _control(self, subtype: str, then: Then = lambda _: (), **members: Any) -> acp.Write:
        request = {"subtype": subtype, **members}
        return line(type="control_request", request_id=str(self._expect(then)), request=request)

    # Turns

    def _send_prompt(self, request: acp.PromptRequest) -> Actions:
        given = list(parts(request))
        content = [
            {"type": "text", "text": part} if isinstance(part, str) else _image(part)
            for part in given
        ]
        self._prompt_id, self._logged_out = self._new_id(), False
        message: dict[str, Any] = {"message": {"role": "user", "content": content}}
        # It would attach any file that the last text names by "@path", unasked, even if that text
        # is an embedded file's. This flag stops that, and slash commands too.
        last = next((part for part in reversed(given) if isinstance(part, str)), "")
        if _MENTION.search(last) and last.split()[0] not in self._commands:
            message["client_composed"] = True
        yield line(type="user", uuid=self._prompt_id, **message)

    def _interrupt(self) -> Actions:
        yield self._control("interrupt", cancel_queued=True)

    def _receive(self, message: dict[str, Any]) -> Actions:
        own = not message.get("parent_tool_use_id")  # Or else a subagent's.
        match message:
            case {"type": "stream_event", "event": dict(event)} if own:
                yield from self._stream(event)
            case {"type": "assistant" | "user", "message": dict(body)}:
                self._logged_out |= message.get("error") == "authentication_failed"
                # Text comes as deltas and again whole, but that of a command only whole.
                fresh = own and body.get("id") != self._streamed_id and not message.get("error")
                for update in messages.updates(message, self.session.cwd, with_text=fresh):
                    if isinstance(update, acp.ToolCall):
                        self._tools[update.tool_call_id] = update
                    elif isinstance(update, acp.ToolCallUpdate):
                        self._tools.pop(update.tool_call_id, None)
                    yield update
            case {"type": "result"}:
                yield from self._result(message)
            case {"type": "command_lifecycle", "state": "cancelled", "command_uuid": uuid}:
                if self._cancelled and uuid == self._prompt_id:  # It was still in the queue.
                    yield from self._end_turn("cancelled")
            case {"type": "system"} if own:
                yield from self._system(message)
            case {"type": "control_response", "response": {"request_id": str(key)} as response}:
                outcome = response.get("response") or {}
                if response.get("subtype") == "error":
                    outcome = failure(response.get("error"))
                yield from self._settle(int(key) if key.isdecimal() else 0, outcome)
            case {"type": "control_request", "request_id": str(key), "request": dict(request)}:
                yield from self._control_request(key, request)
            case {"type": "control_cancel_request", "request_id": str(key)}:
                yield from self._withdraw(key)

    def _stream(self, event: dict[str, Any]) -> Actions:
        match event:
            case {"delta": {"type": "text_delta", "text": str(text)}}:
                self._streamed_id = self._message_id
                yield acp.AgentMessageChunk(acp.TextContent(text), self._message_id)
            case {"delta": {"type": "thinking_delta", "thinking": str(text)}}:
                self._streamed_id = self._message_id
                yield acp.AgentThoughtChunk(acp.TextContent(text), self._message_id)
            case {"type": "message_start", "message": {"id": str(id)} as start}:
                self._message_id, self._used = id, _tokens(start.get("usage"))
            case {"type": "message_delta"}:
                self._used = max(self._used, _tokens(event.get("usage")))

    def _system(self, message: dict[str, Any]) -> Actions:
        if isinstance(mode := message.get("permissionMode"), str):  # Leaving a plan changes it.
            yield from self._set("mode", mode)
        match message:
            case {"subtype": "init", "session_id": str(id), "model": str(model)}:
                self._id, self._model, self._saved = id, model, True  # /clear changes the id.
                if self._resolved.get(self._settings["model"]) not in (None, model):
                    aliases = (alias for alias, its in self._resolved.items() if its == model)
                    yield from self._set("model", next(aliases, model))
            case {"subtype": "api_retry", "attempt": attempt, "max_retries": most}:
                yield from self._notice(f"The provider failed; trying again ({attempt} of {most})")
            case {"subtype": "model_fallback", "content": str(text)}:
                yield from self._notice(text)

    def _result(self, result: dict[str, Any]) -> Actions:
        reason = str(result.get("result") or "; ".join(map(str, result.get("errors") or ())))
        if not self._ready:
            missing = "No conversation found" in reason
            yield from self._give_up(self._not_found() if missing else failure(reason))
            return
        models = result.get("modelUsage") or {}
        model: Any = models.get(self._model) or next(iter(models.values()), {})
        if size := model.get("contextWindow"):
            cost = acp.Cost(result.get("total_cost_usd") or 0, "USD")
            yield acp.UsageUpdate(self._used, size, cost)
        # The end of a background command starts a turn of its own, with a result of its own.
        prompts = result.get("user_message_uuids")
        if not (self._prompt_id in prompts if prompts else not result.get("origin")):
            return
        if self._cancelled or str(result.get("terminal_reason")).startswith("aborted"):
            yield from self._end_turn("cancelled")
        elif result.get("subtype") == "error_max_turns":
            yield from self._end_turn("max_turn_requests")
        elif result.get("stop_reason") in ("max_tokens", "refusal"):
            yield from self._end_turn(result["stop_reason"])
        elif not result.get("is_error"):  # A provider's failure has the subtype "success".
            yield from self._end_turn("end_turn")
        else:
            error = acp.AuthenticationRequired if self._logged_out else failure
            yield from self._end_turn(error(reason or "it failed"))

    # Approvals and questions

    def _control_request(self, key: str, request: dict[str, Any]) -> Actions:
        match request:
            case {"tool_name": "AskUserQuestion", "input": {"questions": [*questions]} as given}:
                answered = partial(self._answered, key, given)
                form = messages.form(questions)
                yield from self._ask_form(key, "Claude has a question", form, answered)
            case {"tool_name": "Write", "input": {"file_path": str(path)}}:
                # The user should see what would be overwritten.
                pattern = glob.escape(os.path.join(self.session.cwd, path))
                yield self._read(partial(self._approve, key, request), pattern, 16 * _MIB)
            case {"subtype": "can_use_tool"}:
                yield from self._approve(key, request, ())
            case _:
                error = {"subtype": "error", "request_id": key, "error": "not supported"}
                yield line(type="control_response", response=error)

    def _approve(self, key: str, request: dict[str, Any], files: Sequence[acp.File]) -> Actions:
        def decided(choice: str) -> Actions:
            if not choice:
                yield _respond(key, behavior="deny", message="The user refused this call.")
                return
            # Only rules, and only for the session: the other suggestions loosen far more.
            rule = {"type": "addRules", "rules": rules, "behavior": "allow"}
            saved = [rule | {"destination": "session"}] if choice == "always" else []
            yield _respond(key, behavior="allow", updatedInput=given, updatedPermissions=saved)
            yield acp.ToolCallUpdate(call.tool_call_id, status="in_progress")

        if self._cancelled or not self._ready:
            return  # The interrupt has withdrawn it.
        given = request.get("input")
        old = files[0].data.decode("utf-8", "replace") if files else None
        fields = messages.call_fields(request["tool_name"], given, self.session.cwd, old)
        call = acp.ToolCallPatch(request.get("tool_use_id") or key, **fields)
        rules = [
            rule
            for each in request.get("permission_suggestions") or ()
            if (each.get("type"), each.get("behavior")) == ("addRules", "allow")
            for rule in each["rules"]
        ]
        names = ", ".join(rule.get("ruleContent") or rule["toolName"] for rule in rules)
        yield from self._ask_permission(key, call, names and f"Always allow {names}", decided)

    def _answered(self, key: str, given: dict[str, Any], content: Any) -> Actions:
        if content is None:
            reason = "The user gave no answer here. Go on without one, or ask in your reply."
            yield _respond(key, behavior="deny", message=reason)
            return
        answers = {}
        for number, question in enumerate(given["questions"]):
            answer = content.get(str(number), "")
            several = isinstance(answer, list | tuple)
            answers[question["question"]] = ", ".join(answer) if several else str(answer)
        yield _respond(key, behavior="allow", updatedInput=given | {"answers": answers})


def _respond(key: str, **response: Any) -> acp.Write:
    success = {"subtype": "success", "request_id": key, "response": response}
    return line(type="control_response", response=success)


def _setter(name: str, value: str) -> dict[str, Any]:
    return {"subtype": "set_permission_mode" if name == "mode" else "set_model", name: value}


def _image(image: acp.ImageContent) -> dict[str, Any]:
    source = {"type": "base64", "media_type": image.mime_type, "data": image.data}
    return {"type": "image", "source": source}


def _tokens(usage: Any) -> int:
    return sum((usage or {}).get(f"{kind}_tokens") or 0 for kind in _TOKENS)


def _command(command: dict[str, Any]) -> acp.AvailableCommand:
    hint = acp.CommandInput(str(text)) if (text := command.get("argumentHint")) else None
    return acp.AvailableCommand(command["name"], command.get("description") or "", hint)


def _same_path(one: str, other: str) -> bool:
    # On Windows, editors differ in the case of a drive's letter and in their slashes.
    return os.path.normcase(one) == os.path.normcase(other)

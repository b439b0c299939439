"""Codex as an ACP agent, over its `app-server` protocol: JSON-RPC without the `jsonrpc` member."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from .. import acp
from ..jsonrpc import ErrorCode, Request, RPCError, ValidationError
from . import _codex_items as items
from . import _vendor as vendor
from ._program import Actions, Choices, Then, failure
from ._tools import tool_text
from ._vendor import PROXY_VARIABLES, VendorAdapter, line

__all__ = ["CodexAdapter"]

_MODES = (
    acp.ConfigChoice("default", "Ask", "Asks before edits and commands"),
    acp.ConfigChoice("read-only", "Read only", "Runs commands in a sandbox that cannot write"),
    acp.ConfigChoice("workspace-write", "Workspace", "Changes the workspace's files unasked"),
    acp.ConfigChoice("full-access", "Full access", "Does anything unasked, with no sandbox"),
)
# Each mode's approval policy and sandbox. The first keeps a sandbox that the user configured.
_POLICIES = {
    "default": ("untrusted", None),
    "read-only": ("never", "readOnly"),
    "workspace-write": ("on-request", "workspaceWrite"),
    "full-access": ("never", "dangerFullAccess"),
}
_DECISIONS = {"allow": "accept", "always": "acceptForSession", "": "decline"}
_SANDBOX_SETTINGS = ("sandbox_mode", "default_permissions")
_KEYS = ("CODEX_API_KEY", "OPENAI_API_KEY")
_NO_THREAD = re.compile("no rollout|not found|invalid")
_LIVE_OUTPUT = 4000  # Each update replaces the last, so a running command shows only its end.


class CodexAdapter(VendorAdapter):
    """Makes an ACP session of one `codex app-server`, which asks before it changes anything.

    The session is a thread of Codex's own, so it can be listed, loaded and resumed. If the
    process dies, the turn fails, and the next prompt starts another with the same settings.

    Give a `Bridge` this class, with `CAPABILITIES`, `METHODS` and `AUTH_METHODS`.

    Args:
        session: The session, which the bridge passes.
        argv: The program, with any arguments of your own. `app-server` is added if it is missing.
    """

    CAPABILITIES = acp.AgentCapabilities(
        prompt_capabilities=acp.PromptCapabilities(image=True, embedded_context=True),
        mcp_capabilities=acp.McpCapabilities(http=True),
    )
    METHODS = (*VendorAdapter.METHODS, acp.AuthenticateRequest, acp.LogoutRequest)
    AUTH_METHODS = (
        acp.AuthMethodAgent("api-key", "API key", f"Save the key in ${' or $'.join(_KEYS)}"),
    )
    pass_env = (*_KEYS, "OPENAI_BASE_URL", "CODEX_HOME", "CODEX_CA_CERTIFICATE", *PROXY_VARIABLES)

    def __init__(self, session: acp.AgentSession, argv: Sequence[str] = ("codex",)) -> None:
        super().__init__(session, argv if "app-server" in argv else [*argv, "app-server"])
        self._settings["mode"] = "default"
        self._sandbox: Any = None  # That of the mode "default".
        self._efforts: dict[str, list[acp.ConfigChoice]] = {}  # By model.
        self._turn_id: str | None = None
        self._output: dict[str, str] = {}  # The end of what each running command has printed.
        self._streamed: set[str] = set()  # The items whose text has come in pieces.

    # Requests that need no thread

    def receive_request(self, request: Request[Any]) -> Actions:
        """Log in or out, list the saved threads, or change the mode, the model or the effort."""
        if isinstance(request, acp.LogoutRequest):
            yield from self._errand(request, "account/logout", None)
        elif not isinstance(request, acp.AuthenticateRequest):
            yield from super().receive_request(request)
        elif key := next(filter(None, map(self.child_env.get, _KEYS)), None):
            login = {"type": "apiKey", "apiKey": key}
            yield from self._errand(request, "account/login/start", login)
        else:
            yield acp.Answer(request, acp.AuthenticationRequired(f"set {' or '.join(_KEYS)}"))

    def _list(self, request: acp.ListSessionsRequest) -> Actions:
        params = {"cwd": request.cwd, "cursor": request.cursor, "sortKey": "updated_at"}
        return self._errand(request, "thread/list", params, _listing)

    def _errand(
        self, request: Request[Any], method: str, params: Any, shape: Any = lambda _: None
    ) -> Actions:
        self._pending = request
        then: Then = lambda result: [acp.Answer(request, shape(result))]  # noqa: E731
        return self._connect(lambda _: [self._step(method, params, then)])

    # The start

    def _call(self, method: str, params: Any, then: Then = lambda _: ()) -> acp.Write:
        return line(id=self._expect(then), method=method, params=params)

    def _step(self, method: str, params: Any, then: Then) -> acp.Write:
        """A call without which the child is of no use."""

        def answered(outcome: Any) -> Iterable[acp.Action]:
            if not isinstance(outcome, RPCError):
                return then(outcome)
            if method == "thread/resume" and _NO_THREAD.search(outcome.message):
                outcome = RPCError(acp.RESOURCE_NOT_FOUND, outcome.message)
            return self._give_up(outcome)

        return self._call(method, params, answered)

    def _connect(self, then: Then) -> Actions:
        def initialized(result: Any) -> Actions:
            yield line(method="initialized")
            yield from then(result)

        yield self._spawn()
        hello = {"clientInfo": {"name": "sansio", "version": "1.0.0"}}
        yield self._step("initialize", hello, initialized)

    def _start(self) -> Actions:
        return self._connect(lambda _: [self._step("account/read", {}, self._account)])

    def _account(self, result: Any) -> Actions:
        if result.get("requiresOpenaiAuth") and not result.get("account"):
            yield from self._give_up(acp.AuthenticationRequired("Codex is not logged in"))
        else:
            yield self._call("config/read", {"cwd": self.session.cwd}, self._configured)

    def _configured(self, result: Any) -> Actions:
        match result:  # In Codex's own default, read-only, even an approved command cannot write.
            case {"config": dict(config)} if not any(map(config.get, _SANDBOX_SETTINGS)):
                self._sandbox = {"type": "workspaceWrite"}
        yield self._call("model/list", {}, self._open_thread)

    def _open_thread(self, listed: Any) -> Actions:
        models = () if isinstance(listed, RPCError) else listed.get("data") or ()
        self._models = vendor.model_choices(models, "id")
        for model in models:
            levels = [e["reasoningEffort"] for e in model.get("supportedReasoningEfforts") or ()]
            self._efforts[model["id"]] = [acp.ConfigChoice(each, each) for each in levels]
        params: dict[str, Any] = {"cwd": self.session.cwd, "approvalsReviewer": "user"}
        params["approvalPolicy"] = _POLICIES["default"][0]
        for server in self._servers.values():
            if "headers" in server:
                server["http_headers"] = server.pop("headers")
        if self._servers:
            params["config"] = {"mcp_servers": self._servers}
        if self._saved:
            replay = isinstance(self._pending, acp.LoadSessionRequest)
            params |= {"threadId": self._id, "excludeTurns": not replay}
        yield self._step("thread/resume" if self._saved else "thread/start", params, self._opened)

    def _opened(self, result: Any) -> Actions:
        self._id, self._turn_id = result["thread"]["id"], None
        self._sandbox = self._sandbox or result.get("sandbox")
        self._settings.setdefault("model", result.get("model") or "")
        self._settings.setdefault("effort", result.get("reasoningEffort") or "default")
        for turn in result["thread"].get("turns") or ():
            for item in turn.get("items") or ():
                yield from items.texts(item)
                if fields := items.call_fields(item, self.session.cwd):
                    yield acp.ToolCall(item["id"], **fields)
        yield from self._started()

    def _choices(self) -> Choices:
        offers = {"mode": _MODES, "model": self._models}
        offers["effort"] = self._efforts.get(self._settings["model"], ())
        return {name: (value, offers[name]) for name, value in self._settings.items() if value}

    # Turns

    def _send_prompt(self, request: acp.PromptRequest) -> Actions:
        def began(outcome: Any) -> Actions:
            if isinstance(outcome, RPCError):
                yield from self._end_turn(outcome)
            elif self._turn is request:
                self._turn_id, self._saved = outcome["turn"]["id"], True
                if self._cancelled:
                    yield from self._interrupt()

        content = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image", "url": f"data:{part.mime_type};base64,{part.data}"}
            for part in vendor.parts(request)
        ]
        settings = self._settings
        policy, sandbox = _POLICIES[settings["mode"]]
        params: dict[str, Any] = {"threadId": self._id, "input": content, "approvalPolicy": policy}
        params["sandboxPolicy"] = {"type": sandbox} if sandbox else self._sandbox
        params["model"] = settings["model"] or None
        params["effort"] = None if settings["effort"] == "default" else settings["effort"]
        self._turn_id = None
        yield self._call("turn/start", params, began)

    def _interrupt(self) -> Actions:
        if self._turn_id:  # Otherwise it is sent once the turn has an id.
            yield self._call("turn/interrupt", {"threadId": self._id, "turnId": self._turn_id})

    def _receive(self, message: dict[str, Any]) -> Actions:
        match message:
            case {"method": str(method), "id": int(key) | str(key)}:
                yield from self._request(key, method, message.get("params") or {})
            case {"method": "serverRequest/resolved", "params": {"requestId": int(key) | str(key)}}:
                yield from self._withdraw(key)
            case {"method": "item/started" | "item/completed" as method, "params": {"item": item}}:
                own = message["params"].get("threadId", self._id) == self._id  # Or a subagent's.
                yield from self._item(item, own=own, ended=method == "item/completed")
            case {"method": str(method), "params": dict(params)}:
                if params.get("threadId") in (None, self._id) and self._ready:
                    yield from self._notification(method, params)
            case {"id": int(key), "error": error}:
                yield from self._settle(key, _failure(error))
            case {"id": int(key)}:
                yield from self._settle(key, message.get("result") or {})

    def _item(self, item: dict[str, Any], *, own: bool, ended: bool) -> Actions:
        key = item["id"]
        if fields := items.call_fields(item, self.session.cwd):
            if not ended:
                fields["status"] = "pending"
            yield (acp.ToolCallUpdate if key in self._tools else acp.ToolCall)(key, **fields)
            self._tools[key] = fields
        elif ended and own and key not in self._streamed and item["type"] != "userMessage":
            yield from items.texts(item)
        if ended:
            self._tools.pop(key, None)
            self._streamed.discard(key)
            self._output.pop(key, None)

    def _notification(self, method: str, params: dict[str, Any]) -> Actions:
        match method, params:
            case "item/agentMessage/delta", {"itemId": str(key), "delta": str(text)}:
                self._streamed.add(key)
                yield acp.AgentMessageChunk(acp.TextContent(text), key)
            case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta", {"delta": text}:
                self._streamed.add(params["itemId"])
                yield acp.AgentThoughtChunk(acp.TextContent(text), params["itemId"])
            case "item/reasoning/summaryPartAdded", {"itemId": key} if key in self._streamed:
                yield acp.AgentThoughtChunk(acp.TextContent("\n\n"), key)
            case "item/commandExecution/outputDelta", {"itemId": key} if key in self._tools:
                end = (self._output.get(key, "") + params["delta"])[-_LIVE_OUTPUT:]
                self._output[key] = end
                yield acp.ToolCallUpdate(key, status="in_progress", content=[tool_text(end)])
            case "turn/plan/updated", {"plan": [*steps]}:
                states = [each["status"].replace("inProgress", "in_progress") for each in steps]
                pairs = zip(steps, states, strict=True)
                yield acp.Plan([acp.PlanEntry(each["step"], status=state) for each, state in pairs])
            case "thread/tokenUsage/updated", {"tokenUsage": {"modelContextWindow": int(size)}}:
                yield acp.UsageUpdate(params["tokenUsage"]["last"]["totalTokens"], size)
            case "thread/name/updated", {"threadName": str(title)}:
                yield acp.SessionInfoUpdate(title)
            case "warning", {"message": str(text)}:
                yield from self._notice(text)
            case "error", {"willRetry": True, "error": error}:
                yield from self._notice(_failure(error).message)
            case "turn/completed", {"turn": dict(turn)} if self._turn_id in (None, turn["id"]):
                self._output, self._streamed = {}, set()
                endings = {"completed": "end_turn", "interrupted": "cancelled"}
                outcome = endings.get(turn.get("status", ""))
                yield from self._end_turn(outcome or _failure(turn.get("error")))

    # Approvals and questions

    def _request(self, key: int | str, method: str, params: dict[str, Any]) -> Actions:
        if method in ("item/commandExecution/requestApproval", "item/fileChange/requestApproval"):
            # A request for an edit has only the id of its item.
            fields = {"title": "Edit files", **self._tools.get(params["itemId"], {})}
            if command := params.get("command"):
                shown = {name: params[name] for name in ("cwd", "reason") if params.get(name)}
                fields |= {"title": command, "raw_input": {"command": command, **shown}}
            call = acp.ToolCallPatch(params["itemId"], **fields)
            always = "Always allow " + ("this command" if command else "edits of these files")
            yield from self._ask_permission(key, call, always, partial(self._decided, key, call))
        elif method == "mcpServer/elicitation/request":
            yield from self._elicit(key, params)
        else:
            yield line(id=key, error={"code": ErrorCode.METHOD_NOT_FOUND, "message": method})

    def _decided(self, key: int | str, call: acp.ToolCallPatch, choice: str) -> Actions:
        yield line(id=key, result={"decision": _DECISIONS[choice]})
        if choice and call.tool_call_id in self._tools:
            yield acp.ToolCallUpdate(call.tool_call_id, status="in_progress")

    def _elicit(self, key: int | str, params: dict[str, Any]) -> Actions:
        def answered(content: Any) -> Actions:
            action = "decline" if content is None else "accept"
            yield line(id=key, result={"action": action, "content": content})

        try:
            schema = acp.ElicitationSchema.from_json(params.get("requestedSchema"))
        except ValidationError:
            yield from answered(None)
            return
        if schema.properties:
            yield from self._ask_form(key, params["message"], schema, answered)
        else:  # That is how it asks before a call of an MCP tool.
            given = (params.get("_meta") or {}).get("tool_params")
            call = acp.ToolCallPatch(f"approval-{key}", params["message"], raw_input=given)
            yield from self._ask_permission(
                key, call, "", lambda yes: answered({} if yes else None)
            )


def _listing(result: Any) -> acp.ListSessionsResponse:
    sessions = []
    for thread in result.get("data") or ():
        title = thread.get("name") or thread.get("preview") or ""
        sessions.append(
            vendor.session_info(thread["id"], thread["cwd"], title, thread["updatedAt"])
        )
    return acp.ListSessionsResponse(sessions, result.get("nextCursor"))


def _failure(error: Any) -> RPCError:
    """Its codes mean other things in ACP, and its message may be the provider's whole body."""
    error = error if isinstance(error, dict) else {}
    message = str(error.get("message") or "Codex failed, and did not say why")
    match next(vendor.objects([message.encode("utf-8", "replace")]), None):
        case {"error": {"message": str(inner)}} | {"detail": str(inner)}:
            message = inner
    if error.get("codexErrorInfo") == "unauthorized":
        return acp.AuthenticationRequired(message)
    return failure(message)

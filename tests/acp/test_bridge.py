"""Adapters, the bridge and `capture`, with real children."""

import glob
import json
import os
from functools import partial
from typing import ClassVar

import attrs
import pytest

from sansio import RemoteProtocolError, acp
from sansio.jsonrpc import (
    CallSucceeded,
    Connection,
    Notification,
    NotificationReceived,
    Request,
    RPCError,
)
from tests.acp.support import driver_of, is_running, joined, python, text_of
from tests.runtimes.pairs import CAT

ENVIRONMENT = python("import json, os; print(json.dumps(dict(os.environ)))")

# A long-lived child that speaks JSON-RPC with Content-Length, and answers prompts by notifications.
SERVER = python(r"""
import json, os, sys

def send(times=1, **message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    os.write(1, b"Content-Length: %d\r\n\r\n%b" % (len(body), body) * times)

while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    message = json.loads(sys.stdin.buffer.read(int(header.split()[1])))
    method, params = message["method"], message.get("params")
    if method == "start":
        send(id=message["id"], result=os.getpid())
    elif method == "stop" and deaf:
        pass
    elif method in ("stop", "verdict"):
        send(method="text", params=[f"{method} {params}"])
        send(2, method="done", params=[])  # In one write, or the second may end the next turn.
    elif method == "exit":
        open("farewell", "w").close()
        break
    elif params == ["die"]:
        sys.exit("it broke")
    elif params == ["babble"]:
        os.write(1, b"Content-Length: many\r\n\r\n")
    else:
        deaf = params == ["deaf"]
        send(method="ask" if params == ["ask"] else "text", params=["working"])
""")


class RPCAdapter(acp.Adapter):
    def __init__(self, session, argv=SERVER):
        super().__init__(session)
        self.argv, self.rpc = argv, Connection("content-length")

    def tell(self, method, *params):
        self.rpc.send_notification(method, params)
        yield acp.Write(self.rpc.data_to_send())

    def open(self, request):
        self.request = request
        self.rpc.send_request("start")
        return [acp.Spawn(self.argv), acp.Write(self.rpc.data_to_send())]

    def prompt(self, request):
        self.request = request
        return self.tell("prompt", request.text)

    def cancel(self):
        return self.tell("stop")

    def close(self):
        return self.tell("exit")

    def receive_request(self, request):
        return [acp.CurrentModeUpdate(request.mode_id), acp.Answer(request)]

    def receive_response(self, request, outcome):
        return self.tell("verdict", outcome == request.allow())

    def receive_data(self, data):
        for event in self.rpc.receive_data(data):
            match event:
                case CallSucceeded(result=pid):
                    modes = acp.SessionModeState("a")
                    yield acp.Answer(self.request, acp.NewSessionResponse(str(pid), modes))
                case NotificationReceived("text", [text]):
                    yield acp.AgentMessageChunk(acp.TextContent(text))
                case NotificationReceived("ask", [title]):
                    yield acp.ToolCall("call", title)
                    options = [acp.PermissionOption("y", "Yes", "allow_once")]
                    call = acp.ToolCallPatch("call")
                    yield acp.RequestPermissionRequest(self.session.id, call, options)
                case NotificationReceived("done"):
                    yield acp.Answer(self.request)


def wrapped(rt, argv, **options):
    return joined(rt, rt.module("acp").Bridge(partial(acp.CommandAdapter, argv=argv), **options))


async def cancel_after_first(rt, session, prompt):
    async with rt.enter(session.stream(prompt)) as turn:
        first = await anext(rt.iterate(turn))
        await rt(session.cancel())
        rest = text_of(await rt.collect(turn))
    assert turn.result.stop_reason == "cancelled"
    return first.text, rest


async def test_a_long_lived_child(rt, tmp_path):
    bridge = rt.module("acp").Bridge(RPCAdapter, methods=[acp.SetSessionModeRequest])
    async with joined(rt, bridge, on_permission=lambda *_: True) as client:
        session, other = (
            await rt(client.new_session(tmp_path)),
            await rt(client.new_session(tmp_path)),
        )
        assert (await rt(session.prompt_text("ask"))).text == "verdict [True]"
        assert await cancel_after_first(rt, session, "work") == ("working", "stop []")
        await rt(session.set_mode("b"))
        assert await rt(session.take_updates()) == [acp.CurrentModeUpdate("b")]
        await rt.close(session)
        assert (is_running(session.id), is_running(other.id)) == (False, True)
        (tmp_path / "farewell").unlink()
    assert not is_running(other.id)
    assert (tmp_path / "farewell").exists()


@pytest.mark.parametrize(("how", "reason"), [("die", "it broke"), ("babble", "broke its protocol")])
async def test_a_child_that_fails(rt, tmp_path, how, reason):
    async with joined(rt, rt.module("acp").Bridge(RPCAdapter)) as client:
        session = await rt(client.new_session(tmp_path))
        with pytest.raises(RPCError, match=reason):
            await rt(session.prompt(how))
        with pytest.raises(RPCError, match=r"status -?\d"):
            await rt(session.prompt("anyone?"))
        assert not is_running(session.id)


async def test_a_child_that_does_not_answer_is_ended(rt, tmp_path):
    module = rt.module("acp")
    async with joined(rt, module.Bridge(RPCAdapter, cancel_timeout=0.05)) as client:
        session = await rt(client.new_session(tmp_path))
        assert await cancel_after_first(rt, session, "deaf") == ("working", "")
        assert not is_running(session.id)
    mute = partial(RPCAdapter, argv=python("import time; time.sleep(60)"))
    async with joined(rt, module.Bridge(mute, startup_timeout=0.05)) as client:
        with pytest.raises(RPCError, match=r"did not settle session/new within 0.05 s"):
            await rt(client.new_session(tmp_path))


async def test_a_failed_clean_up_is_reported(rt, tmp_path, monkeypatch):
    from sansio.runtimes._os.child import Child

    def close(child, close=Child.close, **options):
        close(child, **options)
        raise TimeoutError("it still runs")

    monkeypatch.setattr(Child, "close", close)
    with pytest.raises(TimeoutError, match="it still runs"):
        async with joined(rt, rt.module("acp").Bridge(RPCAdapter)) as client:
            with pytest.raises(RPCError, match="it still runs"):
                await rt.close(await rt(client.new_session(tmp_path)))


async def test_a_command_as_an_agent(rt):
    text = "é😀" * 200_000  # More than the pipes hold, and cut inside characters.
    prompts = acp.AgentCapabilities(prompt_capabilities=acp.PromptCapabilities(image=True))
    async with wrapped(rt, CAT, capabilities=prompts) as client:
        session = await rt(client.new_session())
        assert (await rt(session.prompt_text(text, max_bytes=2**21))).text == text
        linked = ["see", acp.ResourceLink("file:///a", "a"), "and ", "more"]
        assert (await rt(session.prompt_text(linked))).text == "see\nfile:///a\nand more"
        with pytest.raises(RPCError, match="only text"):
            await rt(session.prompt(acp.ImageContent("", "image/png")))


async def test_a_command_that_fails_or_is_missing(rt):
    async with wrapped(rt, python("print('so far'); raise SystemExit('no more')")) as client:
        session = await rt(client.new_session())
        for _ in range(2):
            with pytest.raises(RPCError, match=r"(?s)status 1.*no more"):
                await rt(session.prompt("unread " * 100_000))
            assert text_of(await rt(session.take_updates())) == "so far" + os.linesep
    async with wrapped(rt, ["no-such-command"]) as client:
        with pytest.raises(RPCError, match="cannot start 'no-such-command'"):
            await rt((await rt(client.new_session())).prompt(""))


async def test_a_slow_client_holds_the_child_back_and_a_cancel_ends_it(rt, tmp_path):
    code = """
import os
os.write(1, b"%d " % os.getpid())
with open("progress", "wb", 0) as progress:
    while os.write(1, b"x" * 65536):
        progress.write(b".")
"""
    async with wrapped(rt, python(code)) as client:
        session = await rt(client.new_session(tmp_path))
        async with rt.enter(session.stream("")) as turn:
            await rt.until(lambda: driver_of(client).held)
            await rt.sleep(0.3)
            assert (tmp_path / "progress").stat().st_size < 64
            await rt(session.cancel())
            pid = text_of(await rt.collect(turn)).split()[0]
        assert (turn.result.stop_reason, is_running(pid)) == ("cancelled", False)


class Layered(acp.CommandAdapter):
    default_env: ClassVar = {"A": "default", "B": "default", "C": "default", "HOME": None}


async def test_the_layers_of_the_environment(rt, monkeypatch):
    monkeypatch.setenv("SECRET", "ours")
    module, own = rt.module("acp"), {"B": "own", "C": "own", "D": "own"}
    adapter, callers = partial(Layered, argv=ENVIRONMENT, env=own), {"C": "caller", "D": None}
    async with joined(rt, module.Bridge(adapter, env=callers)) as client:
        seen = json.loads((await rt((await rt(client.new_session())).prompt_text(""))).text)
    expected = {
        "A": "default",
        "B": "own",
        "C": "caller",
        "TERM": "dumb",
        "PATH": os.environ["PATH"],
    }
    assert seen.items() >= expected.items() and not seen.keys() & {"D", "HOME", "SECRET"}
    captured = await rt(module.capture(ENVIRONMENT, adapter=adapter(None), env=callers))
    assert json.loads(captured.output) == seen
    assert b'"SECRET"' in (await rt(module.capture(ENVIRONMENT, inherit_env=True))).output
    for env in [{"A=B": "c"}, {"": "c"}, {"A": "\0"}, {"A": 1}]:
        with pytest.raises((ValueError, TypeError)):
            module.Bridge(adapter, env=env)


async def test_capture(rt):
    module = rt.module("acp")
    both = python("import os; os.write(1, b'\\xff'); os.write(2, b'err'); os._exit(4)")
    assert await rt(module.capture(both)) == module.Captured(b"\xfferr", 4)
    assert await rt(module.capture(both, merge_stderr=False)) == module.Captured(b"\xff", 4, "err")
    assert (await rt(module.capture(both, max_bytes=4))).returncode == 4
    flood = python("import os\nprint(os.getpid())\nwhile True: print('x' * 1000)")
    with pytest.raises(RemoteProtocolError, match=r"1048576 bytes \(max_bytes\)") as caught:
        await rt(module.capture(flood))
    assert not is_running(int(caught.value.completed[0].split()[0]))
    with pytest.raises(TimeoutError, match=r"within 0.05 s \(timeout\)"):
        await rt(module.capture(python("import time; time.sleep(60)"), timeout=0.05))


@attrs.frozen
class Shout(Request[str]):
    METHOD = "_test/shout"
    text: str
    session_id: str | None = None


@attrs.frozen
class Ping(Notification):
    METHOD = "_test/ping"
    session_id: str


class Librarian(acp.Adapter):
    """Has no child. Its sessions are the files of a folder."""

    METHODS = (
        acp.LoadSessionRequest,
        acp.ListSessionsRequest,
        acp.AuthenticateRequest,
        Shout,
        Ping,
    )

    def __init__(self, session, folder, closed):
        super().__init__(session)
        self.folder, self.closed = glob.escape(str(folder)), closed

    def open(self, request):
        self.request = request
        yield acp.ReadFiles(os.path.join(self.folder, request.session_id), max_bytes=4)

    def receive_request(self, request):
        self.request = request
        if isinstance(request, acp.ListSessionsRequest):
            yield acp.ReadFiles(os.path.join(self.folder, "*"), count=2, skip=1)
        elif isinstance(request, Shout):
            yield acp.Answer(request, f"{request.text.upper()} {self.session.id}")
        else:
            yield acp.Answer(request)

    def receive_files(self, action, files):
        if isinstance(self.request, acp.ListSessionsRequest):
            names = [acp.SessionInfo(os.path.basename(file.path), "/") for file in files]
            yield acp.Answer(self.request, acp.ListSessionsResponse(names))
        elif files:
            yield acp.AgentMessageChunk(acp.TextContent(f"{files[0].data} of {files[0].size}"))
            yield acp.Answer(self.request)
        else:
            yield acp.Answer(self.request, RPCError(acp.RESOURCE_NOT_FOUND, "no such session"))

    def receive_notification(self, notification):
        yield acp.AgentMessageChunk(acp.TextContent(f"pong, {self.client.client_info.name}"))

    def prompt(self, request):
        self.request = request
        self.asked = acp.RequestPermissionRequest(self.session.id, acp.ToolCallPatch("c"), [])
        return [self.asked, acp.Timer(3600), acp.Timer(0.01, "withdrawn")]

    def receive_timer(self, timer):
        yield acp.Withdraw(self.asked)
        yield acp.AgentMessageChunk(acp.TextContent(timer.token))
        yield acp.Answer(self.request)

    def close(self):
        self.closed.append(self.session.id)
        return ()


async def test_sessions_logins_extensions_and_timers(rt, tmp_path):
    for age, name in enumerate(["newest", "old", "older", "oldest"]):
        (tmp_path / name).write_text("a history")
        os.utime(tmp_path / name, (1000 - age,) * 2)
    (tmp_path / "a folder").mkdir()
    closed, withdrawn = [], []

    async def on_permission(request, context):
        try:
            await rt(context.sleep(60))
        finally:
            withdrawn.append(context.cancelled)

    bridge = rt.module("acp").Bridge(
        partial(Librarian, folder=tmp_path, closed=closed),
        methods=Librarian.METHODS,
        auth_methods=[acp.AuthMethodAgent("key", "Key")],
        require_auth=True,
    )
    info = acp.Implementation("editor", "1")
    async with joined(rt, bridge, info=info, on_permission=on_permission) as client:
        with pytest.raises(acp.AuthenticationRequired):
            await rt(client.list_sessions())
        await rt(client.authenticate("key"))
        assert [each.session_id for each in await rt(client.list_sessions())] == ["old", "older"]
        with pytest.raises(RPCError, match="no such session"):
            await rt(client.load_session("none", tmp_path))
        for _ in range(2):
            session = await rt(client.load_session("old", tmp_path))
            assert text_of(await rt(session.take_updates())) == "b'a hi' of 9"
        assert sorted(closed) == ["", "", "none", "old"]
        await rt(client.notify(Ping("old")))
        assert [await rt(client.call(Shout("a", name))) for name in ("old", None)] == [
            "A old",
            "A ",
        ]
        assert text_of(await rt(session.take_updates())) == "pong, editor"
        assert (await rt(session.prompt_text("hi"))).text == "withdrawn"
        await rt.until(lambda: withdrawn == [True])
    with pytest.raises(TypeError, match="list_sessions"):
        rt.module("acp").Bridge(acp.Adapter, list_sessions=print)

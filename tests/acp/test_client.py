"""Our client and our agent together, on each runtime."""

import contextlib
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest

from sansio import ConnectionClosed, LocalProtocolError, acp
from sansio.jsonrpc import Model, Request, RPCError
from sansio.runtimes.blocking import TrafficLog
from tests.acp.support import driver_of, joined, make_agent, text_of
from tests.harness import only


def echo_agent(rt, **options):
    async def prompt(turn):
        await rt(turn.think("hm"))
        if turn.text == "wait":
            await rt(turn.say("waiting"))
            await rt(turn.sleep(60))
        for word in turn.text.split():
            await rt(turn.say(word))

    return make_agent(rt, prompt, **options)


def asking_agent(rt):
    async def prompt(turn):
        call = await rt(turn.start_tool_call("Delete it", kind="delete"))
        await rt(turn.say(str(await rt(turn.request_permission(call)))))

    return make_agent(rt, prompt)


async def test_three_ways_to_prompt(rt):
    async with joined(rt, echo_agent(rt)) as client:
        session = await rt(client.new_session())
        turn = session.stream(["a b", acp.TextContent(" c")])
        with pytest.raises(LocalProtocolError, match="has not ended"):
            turn.result  # noqa: B018
        assert [update.text for update in await rt.collect(turn)] == ["hm", "a", "b", "c"]
        assert turn.result == acp.PromptResponse("end_turn")
        assert await rt(session.take_updates()) == []

        assert await rt(session.prompt("d e")) == turn.result
        assert text_of(await rt(session.take_updates())) == "de"

        assert await rt(session.prompt_text("é é")) == acp.PromptText("éé", False, turn.result)
        cut = await rt(session.prompt_text("é é", max_bytes=3))
        assert (cut.text, cut.truncated) == ("é", True)


async def test_meta_and_unknown_members_pass_both_ways(rt):
    async def prompt(turn):
        meta = {**turn.request.meta, **turn.session.request.meta, **turn.client.meta}
        return acp.PromptResponse("paused", meta=meta, extra={"usage": {"total": 3}})

    async with joined(rt, make_agent(rt, prompt), meta={"c": 3}) as client:
        session = await rt(client.new_session(meta={"b": 2}))
        response = await rt(session.prompt("", meta={"a": 1}))
    expected = {"stopReason": "paused", "usage": {"total": 3}, "_meta": {"a": 1, "b": 2, "c": 3}}
    assert response.to_json() == expected


async def test_every_session_method(rt):
    modes = acp.SessionModeState("ask", [acp.SessionMode(name, name) for name in ("ask", "code")])
    choices = [acp.ConfigChoiceGroup("g", "G", [acp.ConfigChoice("big", "Big")])]
    commands = acp.AvailableCommandsUpdate((acp.AvailableCommand("test", "Run the tests"),))
    calls = []

    def options(value):
        return [acp.SelectConfigOption("model", "Model", value, choices)]

    async def note(request, context):
        calls.append(request.METHOD)

    async def new_session(request, context):
        await rt(context.update(commands))
        return acp.NewSessionResponse("one", modes, options("small"))

    async def load_session(request, context):
        if request.session_id != "old":
            raise RPCError(acp.RESOURCE_NOT_FOUND, "no such session")
        for _ in range(3000):  # More than a reader would be allowed to fall behind.
            await rt(context.say("x" * 1000))

    async def list_sessions(request, context):
        page = [acp.SessionInfo(request.cursor or "first", request.cwd)]
        return acp.ListSessionsResponse(page, None if request.cursor else "second")

    agent = echo_agent(
        rt,
        auth_methods=[acp.AuthMethodAgent("key", "API key")],
        new_session=new_session,
        load_session=load_session,
        list_sessions=list_sessions,
        set_config_option=lambda ask, _: acp.SetSessionConfigOptionResponse(options(ask.value)),
        **dict.fromkeys(["authenticate", "logout", "resume_session", "set_mode"], note),
        **dict.fromkeys(["close_session", "delete_session"], note),
    )
    async with joined(rt, agent) as client:
        with pytest.raises(acp.AuthenticationRequired, match=r"methods: key \(API key\)"):
            await rt(client.new_session())
        await rt(client.authenticate("key"))
        session = await rt(client.new_session())
        assert await rt(session.take_updates(timeout=30)) == [commands]
        assert (session.id, session.state.available_commands[0].name) == ("one", "test")
        await rt(session.set_mode("code"))
        await rt(
            session.set_config_option("model", session.state.config_options[0].choices[0].value)
        )
        assert session.state.modes.current_mode_id == "code"
        assert session.state.config_options[0].current_value == "big"

        old = await rt(client.load_session("old"))
        assert (await rt(old.prompt_text("new"))).text == "new"
        assert len(text_of(await rt(old.take_updates()))) == 3_000_000
        with pytest.raises(RPCError, match="no such session"):
            await rt(client.load_session("lost"))
        with pytest.raises(LocalProtocolError, match="is not open"):
            client.session("lost")
        await rt(client.resume_session("paused"))
        assert [each.session_id for each in await rt(client.list_sessions("."))] == [
            "first",
            "second",
        ]

        async with rt.enter(session.stream("wait")) as turn:
            await rt.close(session)
            await rt.collect(turn)
        assert turn.result.stop_reason == "cancelled"
        with pytest.raises(LocalProtocolError, match="is not open"):
            await rt(session.prompt("hi"))
        await rt(client.delete_session("never heard of"))
        await rt(client.logout())
    methods = ["session/set_mode", "session/resume", "session/close", "session/delete"]
    assert calls == ["authenticate", *methods, "logout"]


@pytest.mark.parametrize(
    ("answer", "allowed"),
    [(None, False), (lambda _: True, True), (lambda request: request.reject(), False)],
    ids=["default", "bool", "response"],
)
async def test_permission(rt, answer, allowed):
    async def on_permission(request, context):
        assert session.state.tool_calls[request.tool_call.tool_call_id].title == "Delete it"
        return answer(request)

    async with joined(rt, asking_agent(rt), on_permission=answer and on_permission) as client:
        session = await rt(client.new_session())
        assert (await rt(session.prompt_text("go"))).text == str(allowed)


async def test_permission_requests_in_the_stream(rt):
    async with joined(rt, asking_agent(rt)) as client:
        session = await rt(client.new_session())
        async with rt.enter(session.stream("go", permissions=True)) as turn:
            items = rt.iterate(turn)
            assert (await anext(items)).title == "Delete it"
            request = await anext(items)
            assert turn.answer(request, request.allow())
            assert not turn.answer(request, False)
            assert text_of(await rt.collect(turn)) == "True"
        async with rt.enter(session.stream("go", permissions=True)) as turn:
            async for item in rt.iterate(turn):
                if isinstance(item, acp.RequestPermissionRequest):
                    await rt(session.cancel())
                    assert not turn.answer(item, True)
        assert turn.result.stop_reason == "cancelled"


async def test_a_cancel_answers_for_a_permission_handler_that_is_stuck(rt):
    asked, free = rt.event(), rt.event()

    async def on_permission(request, context):
        asked.set()
        await free.wait()
        return True

    async with joined(rt, asking_agent(rt), on_permission=on_permission) as client:
        session = await rt(client.new_session())
        turn = rt.spawn(session.prompt_text, "go")
        await asked.wait()
        await rt(session.cancel())
        assert await turn == acp.PromptText("", False, acp.PromptResponse("cancelled"))
        free.set()
        assert (await rt(session.prompt_text("go"))).text == "True"


@pytest.mark.parametrize("how", ["leave", "drop", "timeout"])
async def test_a_turn_that_is_given_up_is_cancelled_and_the_session_goes_on(rt, how):
    async with joined(rt, echo_agent(rt)) as client:
        session = await rt(client.new_session())
        if how == "leave":
            async with rt.enter(session.stream("wait")):
                with pytest.raises(LocalProtocolError, match="is in a turn"):
                    await rt(session.prompt("too soon"))
        elif how == "drop":
            await anext(rt.iterate(session.stream("wait")))
        else:
            with pytest.raises(TimeoutError):
                await rt(session.prompt_text("wait", timeout=0.05))
        assert await rt(session.prompt_text("on")) == acp.PromptText(
            "on", False, acp.PromptResponse("end_turn")
        )


@only("asyncio", "trio")
async def test_cancelling_the_task_cancels_the_turn(rt):
    async with joined(rt, echo_agent(rt)) as client:
        session = await rt(client.new_session())
        task = rt.spawn(session.prompt, "wait")
        assert await session.take_updates(timeout=30)
        task.cancel()
        await task
        assert (await session.prompt_text("on")).text == "on"


async def test_a_slow_reader_holds_the_agent_back_and_loses_nothing(rt):
    sent = []

    async def prompt(turn):
        for number in range(int(turn.text)):
            await rt(turn.say(f"{number:<10000}"))
            sent.append(number)

    async with joined(rt, make_agent(rt, prompt)) as client:
        slow, other = await rt(client.new_session()), await rt(client.new_session())
        async with rt.enter(slow.stream("1500")) as turn:
            await rt.until(lambda: driver_of(client).held)
            await rt.sleep(0.1)
            assert len(sent) < 400
            # Its reply is behind the backlog, so reading must go on.
            assert (await rt(other.prompt_text("1"))).text.strip() == "0"
            assert [int(update.text) for update in await rt.collect(turn)] == list(range(1500))


async def test_unread_updates_are_bounded_and_their_loss_is_reported(rt, caplog):
    async with joined(rt, echo_agent(rt), max_buffered_bytes=100_000) as client:
        session = await rt(client.new_session())
        await rt(session.prompt(" ".join(map(str, range(5000)))))
        with pytest.raises(acp.Overflow, match="max_buffered_bytes") as caught:
            await rt(session.take_updates())
        kept = [int(update.text) for update in await rt(session.take_updates())]
    assert kept == list(range(caught.value.dropped - 1, 5000))
    assert "drops its oldest" in caplog.text


async def test_on_update_has_run_before_the_prompt_returns(rt):
    seen = []

    async def on_update(notification, context):
        await rt.sleep(0.01)
        seen.append(notification.update.text)
        if seen[-1] == "a":  # A call from the handler does not wait for itself.
            seen.append(await rt(client.call("_ping")))

    agent = echo_agent(rt, handlers={"_ping": lambda *_: "pong"})
    async with joined(rt, agent, on_update=on_update) as client:
        session = await rt(client.new_session())
        await rt(session.prompt("x y"))
        assert seen == ["hm", "x", "y"]
        await rt(session.prompt("a"))
        await rt.until(lambda: seen[-1] == "pong")
        assert await rt(session.take_updates()) == []


async def test_on_update_keeps_its_place_when_it_notifies_or_cancels(rt):
    seen = []

    async def on_update(notification, context):
        if not seen:
            await rt(client.notify("_seen"))
            await rt.until(lambda: driver_of(client).dispatcher._queue or seen)
            await rt(session.cancel())
            await rt.sleep(0.01)
        seen.append(notification.update.text)

    async with joined(rt, echo_agent(rt), on_update=on_update) as client:
        session = await rt(client.new_session())
        await rt(session.prompt("wait"))
        assert seen == ["hm", "waiting"]


@attrs.frozen
class Sum(Model):
    total: int


@attrs.frozen
class Add(Request[Sum]):
    METHOD = "_math/add"
    numbers: list[int]


async def test_extensions_both_ways_and_subscriptions(rt):
    async def add(request, context):
        return Sum(sum(request.numbers) + await rt(context.call("_host/bonus", {})))

    async def count(params, context):
        for number in range(params["to"]):
            await rt(context.notify("_counted", {"n": number}))

    agent = echo_agent(rt, handlers={Add: add, "_count": count})
    async with joined(rt, agent, handlers={"_host/bonus": lambda *_: 100}) as client:
        assert await rt(client.call(Add([1, 2]))) == Sum(103)
        for method, params, code in [("_nope", {}, -32601), ("_math/add", {}, -32602)]:
            with pytest.raises(RPCError) as caught:
                await rt(client.call(method, params))
            assert caught.value.code == code
        with pytest.raises(acp.CapabilityError):
            await rt(client.call("session/list", {}))
        everything = client.subscribe()
        async with rt.enter(client.subscribe("_counted", max_items=3)) as few:
            await rt(client.call("_count", {"to": 10}))
            with pytest.raises(acp.Overflow, match=r"7 unread .* 3 \(max_items\)"):
                await anext(rt.iterate(few))
        assert [each.params["n"] for each in await rt.collect(few)] == [7, 8, 9]
        await rt(client.notify("_count", {"to": 1}))
        await rt((await rt(client.new_session())).prompt(""))
    *counted, update = await rt.collect(everything)
    assert (len(counted), update.params.update.text) == (11, "hm")
    with pytest.raises(ConnectionClosed):
        await rt(client.new_session())


async def test_elicitation(rt):
    form = acp.ElicitationSchema({"name": acp.StringProperty(title="Name")}, ["name"])

    async def prompt(turn):
        ask = acp.CreateElicitationRequest("Who?", "form", turn.session.id, requested_schema=form)
        try:
            await rt(turn.say((await rt(turn.call(ask))).content["name"]))
        except acp.CapabilityError as error:
            await rt(turn.say(error.capability))

    def fill(request, context):
        return acp.CreateElicitationResponse(
            "accept", dict.fromkeys(request.requested_schema.required, "x")
        )

    for handler, text in [(fill, "x"), (None, "clientCapabilities.elicitation.form")]:
        async with joined(rt, make_agent(rt, prompt), on_elicitation=handler) as client:
            assert (await rt((await rt(client.new_session())).prompt_text(""))).text == text


def test_misuse_is_named(rt):
    module = rt.module("acp")
    with pytest.raises(TypeError, match="as a list"):
        module.Client("my-agent --acp")
    with pytest.raises(TypeError, match="'on_updates'"):
        module.Client(["a"], on_updates=print)
    with pytest.raises(ValueError, match="finite"):
        module.Client(["a"], close_timeout=float("inf"))
    with pytest.raises(LocalProtocolError, match="not open"):
        module.Client(["a"]).session("s")
    with pytest.raises(TypeError, match="require_auth"):
        module.Agent(print, require_auth=True)
    logins = {"authenticate": print, "auth_methods": [acp.AuthMethodTerminal("tui", "Log in")]}
    module.Agent(print, **logins)
    assert {"startup_timeout", "on_update"} <= inspect.signature(module.Client).parameters.keys()
    assert {"max_sessions", "load_session"} <= inspect.signature(module.Agent).parameters.keys()


@only("blocking")
async def test_an_editor_gets_futures_and_handlers_on_its_executor(rt):
    threads, called_back = set(), rt.event()

    def note(*_):
        threads.add(threading.current_thread().name)

    with ThreadPoolExecutor(1, "editor") as executor:
        async with joined(rt, echo_agent(rt), executor=executor, on_update=note) as client:
            session = client.new_session()
            future = session.submit("a b")
            future.add_done_callback(note)
            future.add_done_callback(lambda _: called_back.set())
            assert future.result(30).stop_reason == "end_turn"
            await called_back.wait()
            for _ in range(20):  # The cancel may come before the turn has been sent.
                future = session.submit("wait")
                session.cancel()
                assert future.result(30).stop_reason == "cancelled"
            future = session.submit("wait")
            await rt.until(lambda: session.state.prompting)
            assert future.cancel()
            assert session.submit("on").result(30).stop_reason == "end_turn"
    assert threads == {"editor_0"}


async def test_more_turns_than_places_all_run_or_are_cancelled(rt):
    async def prompt(turn):
        await rt(turn.sleep(float(turn.text)))

    agent = make_agent(rt, prompt)
    make = getattr(agent, "_inner", agent)._make_connection

    def with_two_places(**options):
        (connection := make(**options)).dispatcher._max_requests = 2
        return connection

    getattr(agent, "_inner", agent)._make_connection = with_two_places
    async with joined(rt, agent) as client, contextlib.AsyncExitStack() as stack:
        sessions = [await rt(client.new_session()) for _ in range(5)]
        turns = [
            await stack.enter_async_context(rt.enter(session.stream(seconds)))
            for session, seconds in zip(sessions, ["60", "60", "60", "0", "0"], strict=True)
        ]
        for number in (2, 1, 0):
            await rt(sessions[number].cancel())
            await rt.collect(turns[number])
        for turn in turns:
            await rt.collect(turn)
        assert [turn.result.stop_reason for turn in turns] == ["cancelled"] * 3 + ["end_turn"] * 2


async def test_what_the_user_types_into_a_form_reaches_the_agent_and_no_log(rt, tmp_path):
    async def prompt(turn):
        form = acp.ElicitationSchema({"pin": acp.StringProperty()})
        question = acp.CreateElicitationRequest("?", "form", turn.session.id, requested_schema=form)
        await rt(turn.say(str((await rt(turn.call(question))).content == {"pin": "hunter2"})))

    def fill_in(*_):
        return acp.CreateElicitationResponse("accept", {"pin": "hunter2"})

    with TrafficLog(file=tmp_path / "log") as log:
        async with joined(rt, make_agent(rt, prompt), on_elicitation=fill_in, log=log) as client:
            assert (await rt((await rt(client.new_session())).prompt_text(""))).text == "True"
    text = (tmp_path / "log").read_text("utf-8")
    assert "elicitation/create" in text and "hunter2" not in text

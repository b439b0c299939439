"""Our agent, seen from the wire."""

import asyncio
import contextlib
import contextvars
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sansio import acp
from sansio.jsonrpc import RPCError
from tests.acp.support import driver_of, handlers, joined, make_agent, text_of
from tests.harness import only


@contextlib.asynccontextmanager
async def raw(rt, agent, **options):
    """Give a plain JSON-RPC peer, and the texts of the updates that it gets."""
    near, far = rt.api.memory_pair()
    server, texts = rt.spawn(agent.serve, far), []
    on_update = {"session/update": lambda params, _: texts.append(params["update"])}
    routes = handlers(rt, {**on_update, **options})
    async with rt.enter(rt.api.Peer(near, handlers=routes, cancellation="acp")) as peer:
        yield peer, texts
    await server


async def begin(rt, peer):
    await rt(peer.call("initialize", {"protocolVersion": 1}))
    session = await rt(peer.call("session/new", {"cwd": "/", "mcpServers": []}))
    return {**session, "prompt": []}


async def test_refusals(rt):
    async with raw(rt, make_agent(rt, anext)) as (peer, _):
        for method, params, code in [
            ("session/new", {"cwd": "/", "mcpServers": []}, -32600),
            ("initialize", {}, -32602),
            ("initialize", {"protocolVersion": 2}, None),
            ("session/new", {"cwd": "/"}, -32602),
            ("session/new", None, -32602),
            ("session/prompt", {"sessionId": "nobody", "prompt": []}, -32002),
            ("session/prompt", {"sessionId": "nobody", "prompt": [{"type": "text"}]}, -32602),
            ("session/load", {}, -32601),
            ("session/cancel", {"sessionId": "nobody"}, -32601),
            ("session/update", {}, -32601),
        ]:
            await rt(peer.notify(method, params))  # As a notification, it is passed over.
            try:
                assert (await rt(peer.call(method, params)))["protocolVersion"] == 1
                assert code is None
            except RPCError as error:
                assert error.code == code, method


async def test_last_words_precede_the_response_and_an_error_becomes_cancelled(rt, caplog):
    async def prompt(turn):
        try:
            while True:
                await rt(turn.say("."))
        finally:
            await rt(turn.say("last "))
            await rt(turn.say(f"words {turn.cancelled}"))
            raise OSError("aborting went wrong")

    async with joined(rt, make_agent(rt, prompt)) as client:
        session = await rt(client.new_session())
        async with rt.enter(session.stream("")) as turn:
            await anext(rt.iterate(turn))
            await rt(session.cancel())
            assert text_of(await rt.collect(turn)).endswith("last words True")
    assert turn.result.stop_reason == "cancelled"
    assert "aborting went wrong" in caplog.text


async def test_a_cancelled_outcome_ends_the_turn(rt):
    async def prompt(turn):
        await rt(turn.request_permission("call"))
        await rt(turn.say("too far"))

    answer = {"session/request_permission": lambda *_: {"outcome": {"outcome": "cancelled"}}}
    async with raw(rt, make_agent(rt, prompt), **answer) as (peer, updates):
        result = await rt(peer.call("session/prompt", await begin(rt, peer)))
    assert (result, updates) == ({"stopReason": "cancelled"}, [])


async def test_a_cancel_does_not_wait_for_a_client_that_leaves_a_request_open(rt):
    asked = rt.event()

    async def prompt(turn):
        await rt(turn.request_permission("call"))

    async def ignore(params, context):
        asked.set()
        await rt(context.sleep(60))

    async with raw(rt, make_agent(rt, prompt), **{"session/request_permission": ignore}) as (
        peer,
        _,
    ):
        params = await begin(rt, peer)
        turns = [rt.spawn(peer.call, "session/prompt", params)]
        await asked.wait()
        turns.append(rt.spawn(peer.call, "session/prompt", params))  # It waits in line.
        await rt.until(lambda: len(driver_of(peer)._callbacks) == 2)
        await rt(peer.notify("session/cancel", params))
        assert [await turn for turn in turns] == [{"stopReason": "cancelled"}] * 2


async def test_overlapping_prompts_of_one_session_run_in_turn(rt):
    async def prompt(turn):
        await rt(turn.say("("))
        await rt(turn.sleep(0.01))
        await rt(turn.say(")"))

    async with raw(rt, make_agent(rt, prompt)) as (peer, updates):
        params = await begin(rt, peer)
        for turn in [rt.spawn(peer.call, "session/prompt", params) for _ in range(3)]:
            assert await turn == {"stopReason": "end_turn"}
    assert "".join(update["content"]["text"] for update in updates) == "()()()"


async def test_a_cancel_ends_a_long_line_of_prompts(rt):
    async def prompt(turn):
        await rt(turn.sleep(60))

    async with raw(rt, make_agent(rt, prompt)) as (peer, _):
        params, ends = await begin(rt, peer), []
        with driver_of(peer).rt.lock:
            for _ in range(1000):
                driver_of(peer).start("session/prompt", params, lambda *end: ends.append(end))
        await rt(peer.notify("session/cancel", params))
        await rt.until(lambda: len(ends) == 1000)
        assert ends == [({"stopReason": "cancelled"}, None)] * 1000


async def test_sessions_run_side_by_side_with_their_own_data(rt):
    arrived, everyone = [], rt.event()

    async def prompt(turn):
        turn.session.data.setdefault("first", turn.text)
        arrived.append(turn)
        if len(arrived) == 5:
            everyone.set()
        await everyone.wait()
        await rt(turn.say(turn.session.data["first"]))

    async with joined(rt, make_agent(rt, prompt)) as client:
        sessions = [await rt(client.new_session()) for _ in range(5)]
        turns = [rt.spawn(each.prompt_text, each.id) for each in sessions]
        assert [(await turn).text for turn in turns] == [each.id for each in sessions]
        assert (await rt(sessions[2].prompt_text("again"))).text == sessions[2].id
        await rt(arrived[0].say("later"))  # A context outlives its handler.
        late = client.session(arrived[0].session.id)
        assert text_of(await rt(late.take_updates(timeout=30))) == "later"


async def test_a_fault_in_a_handler_fails_only_its_turn(rt, caplog):
    async def prompt(turn):
        if turn.text == "raise":
            raise KeyError("hunter2")
        if turn.text == "update":
            await rt(turn.update("text"))
        if turn.text == "none":
            await rt(turn.say(None))
        if turn.text == "bare":
            await rt(turn.update(acp.AgentMessageChunk("text")))
        return turn.text

    async with joined(rt, make_agent(rt, prompt)) as client:
        session = await rt(client.new_session())
        for text, logged in [
            ("raise", "hunter2"),
            ("update", "expected a session update"),
            ("none", "text is a str, not NoneType"),
            ("bare", "such as TextContent, not str"),
            ("the answer", "returns a PromptResponse, not 'the answer'"),
        ]:
            with pytest.raises(RPCError, match=r"^internal error"):
                await rt(session.prompt(text))
            await rt.until(lambda logged=logged: logged in caplog.text)
        assert (await rt(session.prompt("refusal"))).stop_reason == "refusal"


async def test_context_variables_do_not_leak_between_handlers(rt):
    variable = contextvars.ContextVar("variable", default="unset")

    async def prompt(turn):
        await rt(turn.say(variable.get()))
        variable.set("set")
        if turn.text:
            await rt(turn.sleep(0.01))
        await rt(turn.say(variable.get()))

    async with joined(rt, make_agent(rt, prompt)) as client:
        session = await rt(client.new_session())
        for text in ("", "", "wait", ""):
            assert (await rt(session.prompt_text(text))).text == "unsetset"


@only("blocking")
async def test_a_handler_that_blocks_still_hears_of_a_cancel(rt):
    async def prompt(turn):
        turn.say("busy")
        while not turn.cancelled:
            time.sleep(0.001)

    async with joined(rt, make_agent(rt, prompt)) as client:
        session = client.new_session()
        for _ in range(3):
            with session.stream("") as turn:
                next(turn)
                session.cancel()
                assert (list(turn), turn.result.stop_reason) == ([], "cancelled")
    with pytest.raises(TypeError, match="plain function"):
        rt.module("acp").Agent(prompt)


@only("asyncio")
async def test_a_handler_s_own_cancellation_ends_only_its_turn(rt):
    async def prompt(turn):
        if turn.text == "late":
            await asyncio.sleep(0)
        if turn.text:
            raise asyncio.CancelledError

    async with joined(rt, make_agent(rt, prompt)) as client:
        session = await client.new_session()
        reasons = [(await session.prompt(text)).stop_reason for text in ("early", "late", "")]
    assert reasons == ["cancelled", "cancelled", "end_turn"]


async def test_tool_call_ids_do_not_repeat_those_of_a_session_s_history(rt):
    async def prompt(turn):
        await rt(turn.say(await rt(turn.start_tool_call("Look"))))

    agent, ids = make_agent(rt, prompt, resume_session=lambda *_: None), set()
    for _ in range(2):
        async with joined(rt, agent) as client:
            ids.add((await rt((await rt(client.resume_session("old"))).prompt_text(""))).text)
    assert len(ids - {"call-1"}) == 2


async def test_many_sessions_with_cancels_at_any_point(rt):
    async def prompt(turn):
        for number in range(int(turn.text)):
            await rt(turn.say(f"{number} "))
            if number % 3 == 2:
                await rt(turn.request_permission("call") if number % 2 else turn.sleep(0.001))

    async def converse(session, dice):
        for _ in range(25):
            length, cancel_at, numbers = dice.randrange(9), dice.randrange(16), []
            async with rt.enter(session.stream(str(length))) as turn:
                async for update in rt.iterate(turn):
                    numbers.append(int(update.text))
                    if numbers[-1] == cancel_at:
                        await rt(session.cancel())
            assert numbers == list(range(len(numbers)))
            if turn.result.stop_reason == "cancelled":
                assert cancel_at in numbers
            else:
                assert len(numbers) == length

    async with joined(rt, make_agent(rt, prompt), on_permission=lambda *_: True) as client:
        sessions = [await rt(client.new_session()) for _ in range(6)]
        for task in [rt.spawn(converse, s, random.Random(n)) for n, s in enumerate(sessions)]:
            await task


async def test_plans_and_tool_calls(rt):
    async def prompt(turn):
        await rt(turn.plan(["Look", acp.PlanEntry("Leap", "high")]))
        call = await rt(turn.start_tool_call("Look", kind="read", raw_input={"at": 1}))
        await rt(turn.update_tool_call(call, status="completed", content="seen"))

    async with joined(rt, make_agent(rt, prompt)) as client:
        plan, call, end = await rt.collect((await rt(client.new_session())).stream(""))
    assert [(e.content, e.priority) for e in plan.entries] == [("Look", "medium"), ("Leap", "high")]
    done = call.patched(end)
    assert (done.kind, done.status, done.raw_input) == ("read", "completed", {"at": 1})
    assert done.content[0].content.text == "seen"


async def test_a_cancel_reaches_a_handler_that_is_in_an_except_clause(rt):
    async def prompt(turn):
        try:
            raise OSError("the first model is down")
        except OSError:
            while True:
                await rt(turn.say("falling back"))

    async with joined(rt, make_agent(rt, prompt)) as client:
        session = await rt(client.new_session())
        async with rt.enter(session.stream("")) as turn:
            await anext(rt.iterate(turn))
            await rt(session.cancel())
            await rt.collect(turn)
    assert turn.result.stop_reason == "cancelled"


@only("blocking")
async def test_a_cancel_reaches_a_thread_that_the_handler_waits_for(rt):
    def talk(turn):
        while True:
            turn.say(".")

    def prompt(turn):
        with ThreadPoolExecutor() as pool:
            pool.submit(talk, turn).result()

    async with joined(rt, rt.module("acp").Agent(prompt)) as client:
        session = client.new_session()
        with session.stream("") as turn:
            next(turn), session.cancel(), list(turn)
    assert turn.result.stop_reason == "cancelled"

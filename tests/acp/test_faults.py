"""Agents that misbehave, as real child processes."""

import contextlib
import json
import re
import sys

import pytest

from sansio import ConnectionClosed, RemoteProtocolError, acp
from sansio.jsonrpc import RPCError, Unknown
from tests.acp.support import HERE, client, driver_of, is_running, program, text_of


def rogue(rt, how, **options):
    return client(rt, program("rogue_agent", how), **options)


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_crash_keeps_the_updates_and_leaves_no_process(rt, streaming):
    updates = []
    async with rogue(rt, "crash") as connected:
        session = await rt(connected.new_session())
        with pytest.raises(ConnectionClosed, match=r"status 3.*\n.*out of cheese") as caught:
            if streaming:
                async for update in rt.iterate(session.stream("")):
                    updates.append(update)
            await rt(session.prompt_text(""))
        assert (caught.value.returncode, connected.closed) == (3, True)
        updates += await rt(session.take_updates())
    assert not is_running(int(text_of(updates)))


async def test_an_agent_that_never_answers(rt):
    with pytest.raises(
        TimeoutError, match=r"initialize within 0.2 s \(startup_timeout\)"
    ) as caught:
        async with rogue(rt, "silent", startup_timeout=0.2, close_timeout=0.5):
            pass
    assert not is_running(re.search(r"pid (\d+)", str(caught.value))[1])
    async with rogue(rt, "no session", request_timeout=0.05) as connected:
        with pytest.raises(TimeoutError, match="session/new"):
            await rt(connected.new_session())


async def test_an_agent_that_ignores_cancel_and_sigterm(rt):
    async with rogue(rt, "stubborn", request_timeout=0.5, close_timeout=0.5) as connected:
        session = await rt(connected.new_session())
        async with rt.enter(session.stream("")) as turn:
            grandchild = (await anext(rt.iterate(turn))).text
        with pytest.raises(TimeoutError, match="did not end a cancelled turn"):
            await rt(session.prompt(""))
    assert not is_running(connected.transport.pid) and not is_running(grandchild)


async def test_a_flood_is_held_back(rt):
    async with rogue(rt, "flood", close_timeout=0.5) as connected:
        session = await rt(connected.new_session())
        async with rt.enter(session.stream("")) as turn:
            await rt.until(lambda: driver_of(connected).held)
            await rt.sleep(0.05)
            assert len(getattr(turn, "_inner", turn)._queue.items) < 1500
            items = rt.iterate(turn)
            assert {(await anext(items)).text for _ in range(3000)} == {"x" * 1000}
    async with rogue(rt, "flood", close_timeout=0.5) as connected:
        with pytest.raises(TimeoutError, match="did not end in time"):
            await rt((await rt(connected.new_session())).prompt_text("", timeout=0.05))
    assert not is_running(connected.transport.pid)


async def test_an_endless_line(rt):
    async with rogue(rt, "endless line", max_size=200_000, close_timeout=0.5) as connected:
        session = await rt(connected.new_session())
        with pytest.raises(ConnectionClosed, match="max_size"):
            await rt(session.prompt(""))
        assert text_of(await rt(session.take_updates())) == "before"
    assert not is_running(connected.transport.pid)


async def test_junk_is_reported_and_survived(rt):
    problems = []
    async with rogue(rt, "junk", on_problem=problems.append) as connected:
        session = await rt(connected.new_session())
        updates = await rt.collect(session.stream(""))
        assert (await rt(session.prompt_text(""))).text == "😀"
    unknown = [each.extra["sessionUpdate"] for each in updates if isinstance(each, Unknown)]
    assert unknown == ["usage_update", "hologram"]
    assert problems[0].data == b"Loading..."


async def test_updates_ahead_of_the_session_and_behind_the_turn(rt):
    async with rogue(rt, "untimely", close_timeout=60) as connected:
        session = await rt(connected.new_session())
        assert (await rt(session.prompt_text(""))).text == "during "
    assert text_of(await rt(session.take_updates())) == "before after"


async def test_what_cannot_start(rt):
    with pytest.raises(RemoteProtocolError, match="version 2"):
        async with rogue(rt, "future"):
            pass
    with pytest.raises(OSError, match="cannot start 'no-such-agent'"):
        async with client(rt, ["no-such-agent"]):
            pass


async def test_the_environment_is_inherited_unless_told_otherwise(rt, monkeypatch):
    monkeypatch.setenv("ACP_TEST", "ours")
    for options, text in [({}, "ours"), ({"inherit_env": False}, "unset")]:
        async with rogue(rt, "environment", **options) as connected:
            assert (await rt((await rt(connected.new_session())).prompt_text(""))).text == text


@pytest.mark.parametrize("slow_handler", [False, True])
async def test_text_that_comes_with_the_response_is_part_of_the_answer(rt, slow_handler):
    async def on_update(notification, context):
        await rt.sleep(0.01)

    async with rogue(rt, "trailing", on_update=on_update if slow_handler else None) as connected:
        session = await rt(connected.new_session())
        for _ in range(2):
            assert (await rt(session.prompt_text(""))).text == "1250"
        assert await rt(session.take_updates()) == [acp.Plan()] * 2 * (not slow_handler)


@pytest.mark.parametrize("error", [None, KeyError])
async def test_leaving_lets_the_agent_stop_its_commands(rt, error):
    with contextlib.suppress(KeyError):
        async with rogue(rt, "slow to stop", close_timeout=60) as connected:
            turn = (await rt(connected.new_session())).stream("")
            await anext(rt.iterate(turn))
            if error:
                raise error
    assert connected.transport.stderr.strip() == "stopped"


async def test_a_timeout_holds_behind_a_turn_that_will_not_end(rt):
    async with rogue(rt, "stubborn", request_timeout=None, close_timeout=0.5) as connected:
        session = await rt(connected.new_session())
        async with rt.enter(session.stream("")) as turn:
            await anext(rt.iterate(turn))
        for prompting in session.prompt, session.prompt_text:
            with pytest.raises(TimeoutError, match="did not end a cancelled turn"):
                await rt(prompting("", timeout=0.05))


async def test_prompt_text_does_not_pass_off_a_marked_failure_as_an_answer(rt):
    mark = {"codex": {"threadStatus": {"type": "systemError"}}}
    steps = ["quota exceeded", {"sessionUpdate": "session_info_update", "_meta": mark}]
    agent = [sys.executable, "-S", str(HERE.parent / "bridges" / "scripted_agent.py")]
    async with client(rt, agent) as connected:
        session = await rt(connected.new_session())
        with pytest.raises(RPCError, match="marked the turn as failed: quota exceeded"):
            await rt(session.prompt_text(json.dumps(steps)))
        assert text_of(await rt(session.take_updates())) == "quota exceeded"
        assert (await rt(session.prompt_text("again"))).text == "again"

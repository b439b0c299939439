"""The life of a task, as its handler and its caller see it."""

import asyncio
import hashlib
import threading
import uuid

import anyio
import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sansio import LocalProtocolError
from sansio.a2a import Artifact, ArtifactUpdate, Bearer, InvalidParamsError, Part, TaskState
from sansio.a2a.server import Agent, TaskLimits, TaskStopped, bearer_auth
from sansio.a2a.server._events import encode, text_chunk
from sansio.runtimes.stores import open_store
from tests.a2a.server.support import (
    CARD,
    Refused,
    each_store,
    echo,
    make_app,
    message,
    served,
    state,
    status_text,
    text,
)
from tests.harness import only


@each_store
async def test_statuses_and_artifacts(rt, store_url):
    async def handler(ctx):
        await rt(ctx.working("thinking", metadata={"step": 1}))
        await rt(ctx.write("a", name="first"))
        await rt(ctx.write(["b", Part(text="c")], last=True))
        await rt(ctx.write("second"))
        await rt(ctx.artifact("draft", artifact_id="data"))
        await rt(ctx.artifact([Part(data={"n": 42}), Part(raw=b"\xff")], artifact_id="data"))
        await rt(ctx.complete(f"{ctx.metadata['k']} {ctx.accepted_output_modes[0]}"))

    async with served(rt, handler, store=store_url) as wire:
        sent = {"message": message(contextId="mine"), "metadata": {"k": "v"}}
        sent["configuration"] = {"acceptedOutputModes": ["text/html"]}
        task = (await wire.call("SendMessage", **sent))["task"]
        assert (state(task), status_text(task)) == ("COMPLETED", "v text/html")
        assert (task["contextId"], task["metadata"]) == ("mine", {"step": 1})
        assert [artifact["parts"] for artifact in task["artifacts"]] == [
            [{"text": "abc"}],
            [{"text": "second"}],
            [{"data": {"n": 42}}, {"raw": "/w=="}],
        ]
        assert [each["parts"][0]["text"] for each in task["history"]] == ["hi", "thinking"]
        assert await wire.get(task["id"]) == task
        assert (await wire.get(task["id"], historyLength=1))["history"] == task["history"][1:]
        assert "history" not in await wire.get(task["id"], historyLength=0)


async def test_a_reply_makes_no_task_unless_the_caller_will_not_wait(rt):
    async def handler(ctx):
        return ctx.text.upper()

    async with served(rt, handler) as wire:
        reply = (await wire.send())["message"]
        assert (reply["role"], reply["parts"]) == ("ROLE_AGENT", [{"text": "HI"}])
        assert reply["contextId"] and "taskId" not in reply
        async with wire.stream() as events:
            assert [(id, *event) for id, event in await events.rest()] == [(0, "message")]
        assert (await wire.call("ListTasks"))["totalSize"] == 0
        task = await wire.settled(await wire.start())
        assert (state(task), status_text(task)) == ("COMPLETED", "HI")


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("ask", "INPUT_REQUIRED"),
        ("ask_auth", "AUTH_REQUIRED"),
        ("reject", "REJECTED"),
        ("fail", "FAILED"),
        ("cancel", "CANCELED"),
    ],
)
async def test_a_last_word_ends_the_handler(rt, method, expected):
    unwound, went_on = rt.event(), []

    async def handler(ctx):
        try:
            await rt(getattr(ctx, method)("why"))
            went_on.append(True)
        finally:
            unwound.set()

    async with served(rt, handler) as wire:
        task = await wire.send()
        await unwound.wait()
        assert (state(task), status_text(task), went_on) == (expected, "why", [])


@each_store
async def test_an_answer_calls_the_handler_again(rt, store_url):
    async def handler(ctx):
        await rt(ctx.write(f"{ctx.text} ", artifact_id="log"))
        if not ctx.resumed:
            await rt(ctx.ask("Which?"))
        assert ctx.task.text == "one "
        await rt(ctx.complete("/".join(each.text for each in ctx.task.history)))

    async with served(rt, handler, store=store_url) as wire:
        id = (await wire.send("one"))["id"]
        with pytest.raises(Refused, match=r"-32602.*contextId"):
            await wire.send("two", taskId=id, contextId="another")
        async with wire.stream("two", taskId=id) as stream:
            events = await stream.rest()
        assert [(n, *event) for n, event in events] == [
            (6, "task"),
            (7, "artifactUpdate"),
            (8, "artifactUpdate"),
            (9, "statusUpdate"),
        ]
        task = await wire.get(id)
        assert (text(task), status_text(task)) == ("one two ", "one/Which?/two")
        assert task["history"] == events[0][1]["task"]["history"]
        with pytest.raises(Refused, match=r"-32004.*terminal"):
            await wire.send(taskId=id)
        for unknown in ("nothing", "\0", "\ud800", "x" * 9000):
            with pytest.raises(Refused, match="-32001"):
                await wire.send(taskId=unknown)


@each_store
async def test_only_one_of_racing_answers_is_taken(rt, store_url):
    async def answer(wire, id):
        try:
            return await wire.start("hang", taskId=id)
        except Refused as error:
            return str(error)[:6]

    async with served(rt, echo(rt), store=store_url) as wire:
        id = (await wire.send("ask"))["id"]
        racers = [rt.spawn(answer, wire, id) for _ in range(5)]
        assert sorted([await each for each in racers]) == ["-32004"] * 4 + [id]
        assert len((await wire.get(id))["history"]) == 3


@pytest.mark.parametrize("error", [KeyError("hunter2"), SystemExit("hunter2"), TaskStopped()])
async def test_a_handler_that_raises_fails_its_task(rt, caplog, error):
    async def handler(ctx):
        await rt(ctx.write("so far"))
        raise error

    async with served(rt, handler) as wire:
        task = await wire.send()
    assert (state(task), text(task)) == ("FAILED", "so far")
    assert status_text(task) == "The agent failed with an internal error."
    assert [record.exc_info[1] for record in caplog.records] == [error]


@only("asyncio")
async def test_a_cancelled_future_is_a_failure_too(rt):
    async def handler(ctx):
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    async with served(rt, handler) as wire:
        assert state(await wire.send()) == "FAILED"


@only("asyncio", "trio")
async def test_a_last_word_from_a_child_task(rt, caplog):
    async def handler(ctx):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ctx.ask, "What?")
            await anyio.sleep_forever()

    async with served(rt, handler) as wire:
        assert state(await wire.send()) == "INPUT_REQUIRED"
    assert not caplog.records


async def test_an_a2a_error_refuses_the_message_or_fails_the_task(rt):
    async def handler(ctx):
        if ctx.text == "late":
            await rt(ctx.working())
        raise InvalidParamsError("No such city")

    async with served(rt, handler) as wire:
        with pytest.raises(Refused, match="-32602 No such city"):
            await wire.send()
        assert (await wire.fetch("/message:stream", json={"message": message()})).status == 400
        task = await wire.send("late")
        assert (state(task), status_text(task)) == ("FAILED", "No such city")


@only("asyncio")
async def test_the_errors_of_a_call_to_another_agent_are_not_the_callers(rt, caplog):
    def secret():
        raise FileNotFoundError("/private/token")

    async def handler(ctx):
        options = {"credentials": Bearer(secret)} if ctx.text == "secret" else {}
        async with rt.module("a2a").Client(f"{wire.url}/private.json", **options) as client:
            await client.card()

    async with served(rt, handler) as wire:
        for what in "card", "secret":
            assert status_text(await wire.send(what)) == "The agent failed with an internal error."
    assert ["/private" in str(record.exc_info[1]) for record in caplog.records] == [True, True]


async def test_a_cancel_that_overtakes_the_start_keeps_the_handler_from_running(rt, tmp_path):
    stored, canceled, called = threading.Event(), threading.Event(), []

    def slow_to_return(writes):
        records = commit(writes)
        if not stored.is_set():
            stored.set()
            assert canceled.wait(30)
        return records

    async def handler(ctx):
        called.append(ctx.text)

    with open_store(f"sqlite:///{tmp_path}/tasks.db") as store:
        commit, store.commit, store.watch = store.commit, slow_to_return, lambda callback: None
        async with served(rt, handler, store=store) as wire:
            starting = rt.spawn(wire.start, "first")
            await rt.until(stored.is_set)
            await wire.call("CancelTask", id=(await wire.call("ListTasks"))["tasks"][0]["id"])
            canceled.set()
            await starting
            await wire.send("second")
    assert called == ["second"]


async def test_what_cannot_be_sent_is_refused_at_the_call(rt):
    deep = []
    for _ in range(500):
        deep = [deep]
    bad = [[], Part(), Part(text="a", url="b"), Part(data=float("nan")), Part(data=object())]
    bad += [Part(text=5), Part(data=deep)]

    async def handler(ctx):
        for content in bad:
            for method in (ctx.write, ctx.working, ctx.reply):
                with pytest.raises(LocalProtocolError):
                    await rt(method(content))
        await rt(ctx.write("\ud800 fine"))

    async with served(rt, handler) as wire:
        assert text(await wire.send()) == "\ud800 fine"


@each_store
async def test_a_cancel_stops_the_handler(rt, store_url):
    stopped, called_back, seen = rt.event(), rt.event(), []

    async def handler(ctx):
        ctx.on_cancel(called_back.set)
        try:
            await rt(ctx.write("a"))
            await (called_back.wait() if rt.blocking else anyio.sleep_forever())
            await rt(ctx.write("never"))
        finally:
            seen.append(ctx.cancelled)
            stopped.set()

    async with served(rt, handler, store=store_url) as wire, wire.stream() as events:
        id = (await events.take(3))[0][1]["task"]["id"]
        with pytest.raises(Refused, match=r"-32004.*still running"):
            await wire.send(taskId=id)
        task = await wire.call("CancelTask", id=id)
        await stopped.wait()
        await called_back.wait()
        assert (state(task), text(task), seen) == ("CANCELED", "a", [True])
        assert [state(event) for _, event in await events.rest()] == ["CANCELED"]
        assert await wire.get(id) == task
        with pytest.raises(Refused, match="-32002"):
            await wire.call("CancelTask", id=id)


async def test_a_handler_that_never_waits_can_be_cancelled(rt, store_url):
    async def handler(ctx):
        while True:
            await rt(ctx.write("x"))

    async with served(rt, handler, store=store_url) as wire:
        id = await wire.start()
        task = await wire.call("CancelTask", id=id)
        events = await wire.replay(id, 0)
        assert state(task) == state(events[-1][1]) == "CANCELED"
        assert [n for n, _ in events] == list(range(1, len(events) + 1))


async def test_on_cancel_hears_of_a_waiting_task(rt):
    heard = []
    async with served(rt, echo(rt), agent={"on_cancel": heard.append}) as wire:
        await wire.call("CancelTask", id=await wire.start("hang"))
        id = (await wire.send("ask"))["id"]
        await wire.call("CancelTask", id=id)
    assert [(task.id, task.state) for task in heard] == [(id, TaskState.CANCELED)]


async def test_repeated_message_ids(rt, store_url):
    calls = []

    async def handler(ctx):
        calls.append(ctx.text)
        await echo(rt)(ctx)

    async with served(rt, handler, store=store_url, deduplicate=True) as wire:
        racers = [rt.spawn(wire.send, "ask", messageId="one") for _ in range(4)]
        task, *others = [await each for each in racers]
        assert others == [task] * 3 and state(task) == "INPUT_REQUIRED"
        async with wire.stream("ask", messageId="one") as events:
            assert await events.rest() == [(2, {"task": task})]
        racers = [rt.spawn(wire.send, "a b", messageId="two", taskId=task["id"]) for _ in range(4)]
        assert [text(await each) for each in racers] == ["ab"] * 4
        again = message("a b", messageId="two", taskId=task["id"])
        async with wire.open("SendStreamingMessage", 4, message=again) as events:
            assert [n for n, _ in await events.rest()] == [5, 6, 7]
        assert calls == ["ask", "a b"]
    async with served(rt, handler) as wire:
        assert len({(await wire.send(messageId="same"))["id"] for _ in range(2)}) == 2


@only("asyncio")
async def test_a_guessed_message_id_gives_nobody_anothers_task(rt):
    async with served(rt, echo(rt), deduplicate=True, store=(store := open_store())) as wire:
        guesses = [("secret", {}), ("guess", {}), ("secret", {"contextId": "c"})]
        ids = [(await wire.send(said, messageId="1", **more))["id"] for said, more in guesses]
        assert len(set(ids)) == 3 and (await wire.send("guess", messageId="1"))["id"] == ids[1]

        task = await wire.send("secret", messageId=(random := str(uuid.uuid4())))
        assert await wire.send("reworded", messageId=random) == task

        old = (await wire.send("ask", messageId="2"))["id"]  # As if its key covered only the id.
        store._messages.clear()
        store._messages[hashlib.sha256(b'["","2"]').hexdigest()] = old
        assert (await wire.send("guess", messageId="2"))["id"] != old
        assert (await wire.send("ask", messageId="2"))["id"] == old
    agent = {"authenticate": bearer_auth({"a": "ann", "b": "bob"})}
    async with served(rt, echo(rt), deduplicate=True, agent=agent) as wire:
        ann, bob = (wire.with_headers({"Authorization": f"Bearer {key}"}) for key in "ab")
        anns = await ann.send("secret", messageId="1")
        assert (await bob.send("secret", messageId="1"))["id"] != anns["id"]
        assert await ann.send("reworded", messageId="1") == anns


@only("trio")
async def test_only_the_handler_sees_what_is_redacted(rt):
    heard = []

    async def handler(ctx):
        heard.append((ctx.text, [each.text for each in await ctx.conversation()]))
        return "bare" if ctx.text == "secret 3" else await ctx.ask("Key?")

    agent = {"redact": lambda message: attrs.evolve(message, parts="***")}
    async with served(rt, handler, agent=agent, store=(store := open_store())) as wire:
        task = await wire.send("secret 1")
        assert "secret" not in str(await wire.send("secret 2", taskId=task["id"]))
        await wire.send("secret 3", contextId=task["contextId"])
    assert heard[:2] == [("secret 1", []), ("secret 2", ["***", "Key?"])]
    assert "secret" not in str([store.read(id, 0, 99) for id in store._tasks])


@each_store
async def test_listing(rt, store_url):
    async with served(rt, echo(rt), store=store_url) as wire:
        words = ["a", "ask", "b", "c", "d"]
        tasks = [await wire.send(word, contextId="x" if word < "c" else "y") for word in words]
        tasks.reverse()
        found, token = [], ""
        for _ in range(3):
            page = await wire.call("ListTasks", pageSize=2, pageToken=token, includeArtifacts=True)
            found, token = found + page["tasks"], page["nextPageToken"]
            assert (page["pageSize"], page["totalSize"]) == (2, 5)
        assert (found, token) == ([{"artifacts": []} | task for task in tasks], "")

        async def ids(**filters):
            page = await wire.call("ListTasks", **filters)
            assert not any("artifacts" in task for task in page["tasks"])
            return [[each["id"] for each in tasks].index(task["id"]) for task in page["tasks"]]

        assert await ids(contextId="y") == [0, 1]
        assert await ids(status="TASK_STATE_INPUT_REQUIRED") == [3]
        assert await ids(statusTimestampAfter=tasks[2]["status"]["timestamp"]) == [0, 1, 2]
        for bad in ({"pageToken": "é"}, {"pageToken": "YQ"}, {"pageSize": 0}, {"contextId": "\0"}):
            with pytest.raises(Refused, match="-32602"):
                await ids(**bad)


async def test_limits(rt):
    async with served(rt, echo(rt), limits=TaskLimits(max_running=1, max_task_size=5000)) as wire:
        task = await wire.send("word " * 100)
        assert state(task) == "FAILED" and "max_task_size" in status_text(task)
        id = await wire.start("hang")
        with pytest.raises(Refused, match="max_running"):
            await wire.send()
        await wire.call("CancelTask", id=id)
        assert state(await wire.send()) == "COMPLETED"


async def test_an_app_runs_once_at_a_time(rt):
    app = make_app(rt, echo(rt))
    for _ in range(2):
        async with rt.enter(app):
            with pytest.raises(LocalProtocolError, match="running already"):
                async with rt.enter(app):
                    pass


async def test_a_handler_of_the_other_kind_is_refused_at_the_start(rt):
    def plain(ctx):
        pass

    app = rt.module("a2a").AgentApp(Agent(CARD, echo(rt) if rt.blocking else plain))
    with pytest.raises(TypeError, match=r"serve it with sansio\.runtimes"):
        async with rt.enter(app):
            pass


@given(st.text(min_size=1), st.text())
def test_the_quick_encoding_of_text_is_the_codecs(id, content):
    artifact = Artifact(artifact_id=id, parts=content)
    event = ArtifactUpdate(task_id="t", context_id=id, artifact=artifact, append=True)
    assert text_chunk("t", id, id, content) == encode(event)

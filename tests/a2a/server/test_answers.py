"""How what a handler writes or returns goes out."""

import pytest

from sansio.a2a import Part
from sansio.a2a.server import TaskLimits
from tests.a2a.server.support import echo, served, state, text, updates
from tests.harness import only


def shape(events):
    """Each update's text or parts, with "+" if it appends and "." if it is the last chunk."""
    return [
        "+" * each.get("append", False)
        + "|".join(part.get("text", "?") for part in each["artifact"]["parts"])
        + "." * each.get("lastChunk", False)
        for each in updates(events)
    ]


async def played(rt, steps, **options):
    async def handler(ctx):
        for method, content, *more in steps:
            await rt(getattr(ctx, method)(content, **dict(more)))

    async with served(rt, handler, **options) as wire, wire.stream() as stream:
        return await stream.rest()


A, B, LAST = ("write", "a"), ("write", "b"), ("last", True)
X, Y = ("artifact_id", "x"), ("artifact_id", "y")


@only("asyncio", "blocking")
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([A, B], ["a", "+b", "ab."]),
        ([A], ["a", "a."]),
        ([(*A, ("name", None), ("description", None)), ("sleep", 0)], ["a", "a."]),
        ([("write", "a long start"), (*B, LAST)], ["a long start", "+b", "a long startb."]),
        ([(*A, LAST)], ["a."]),
        ([A, (*B, LAST), A], ["a", "+b", "ab.", "a", "a."]),
        ([("artifact", "a")], ["a."]),
        ([(*A, X), (*B, Y), (*B, X)], ["a", "b", "+b", "ab.", "b."]),
        ([(*A, X), ("artifact", "b", X)], ["a", "b."]),
        ([A, (*B, ("replace", True)), A], ["a", "b", "+a", "ba."]),
        ([A, ("write", Part(data=1)), A, B], ["a", "+?", "+a", "+b", "a|?|ab."]),
        ([A, B, ("ask", "More?")], ["a", "+b", "ab."]),
        ([A, B, ("fail", "No")], ["a", "+b"]),
    ],
)
async def test_an_artifact_ends_with_its_whole(rt, steps, expected):
    events = await played(rt, steps)
    assert shape(events) == expected
    assert "statusUpdate" in events[-1][1]


@only("trio")
async def test_the_whole_has_the_name_and_metadata_of_the_chunks(rt):
    steps = [(*A, ("name", "n"), ("metadata", {"a": 1})), (*B, ("metadata", {"b": 2}))]
    artifact = updates(await played(rt, steps))[-1]["artifact"]
    assert (artifact["name"], artifact["metadata"]) == ("n", {"a": 1, "b": 2})


@only("trio")
async def test_a_large_artifact_is_ended_without_a_repeat(rt):
    limits = TaskLimits(max_repeat_size=1)
    assert shape(await played(rt, [A, B], limits=limits)) == ["a", "+b", "+."]
    assert shape(await played(rt, [A, (*B, LAST)], limits=limits)) == ["a", "+b."]


@only("trio")
async def test_ending_one_artifact_many_times_does_not_square_its_size(rt):
    events = await played(rt, [(*A, X, LAST)] * 200)
    assert sum(each.count("a") for each in shape(events)) < 4 * 200


@only("asyncio")
async def test_an_artifact_that_grows_over_many_turns_keeps_few_parts(rt):
    async def handler(ctx):
        await ctx.write("a word ", artifact_id="x")
        await ctx.ask("And?")

    async with served(rt, handler) as wire:
        task = await wire.send()
        for _ in range(99):
            task = await wire.send(taskId=task["id"])
            assert len(task["artifacts"][0]["parts"]) < 8
    assert text(task) == "a word " * 100


async def test_returning_a_write_says_nothing_more(rt):
    async def handler(ctx):
        id = await rt(getattr(ctx, ctx.text)("answer", artifact_id="id"))
        assert id == "id"
        return "id" if ctx.context_id == "literal" else id

    async with served(rt, handler) as wire:
        for method in ("write", "artifact"):
            task = await wire.send(method)
            assert (state(task), text(task)) == ("COMPLETED", "answer")
            assert "message" not in task["status"]
        assert "message" in (await wire.send("write", contextId="literal"))["status"]


@only("trio")
async def test_a_reply_is_an_artifact_too_unless_one_has_it(rt):
    reply = ("reply", ["a", Part(data=1), "b"])
    assert shape(await played(rt, [("working", None), reply])) == ["a\nb|?."]
    assert shape(await played(rt, [(*B, LAST), reply])) == ["b.", "a\nb|?."]
    assert shape(await played(rt, [A, B, reply])) == ["a", "+b", "?.", "ab."]
    assert shape(await played(rt, [A, B, ("reply", "ab\n")])) == ["a", "+b", "ab."]
    limits = TaskLimits(max_repeat_size=0)
    assert shape(await played(rt, [("working", None), reply], limits=limits)) == []


async def test_our_client_gets_a_returned_answer_once(rt):
    file, earlier = Part(raw=b"x", filename="x"), []

    async def handler(ctx):
        earlier.extend(await rt(ctx.conversation()))
        await rt(ctx.working())
        return ["answer", file]

    async with served(rt, handler) as wire, rt.enter(rt.module("a2a").Client(wire.url)) as client:
        answer = await rt(client.ask("hi"))
        assert (answer.text, answer.parts, answer.task.status.text) == ("answer", (file,), "answer")
        assert [each.text for each in answer.task.artifacts] == ["answer"]
        async with rt.enter(client.stream("hi", context_id=answer.context_id)) as stream:
            assert "".join([event.text async for event in rt.iterate(stream)]) == "answer"
    assert earlier[1].parts == (Part(text="answer"), file)


@only("blocking")
async def test_resuming_past_the_end_stops_an_event_source(rt):
    async with served(rt, echo(rt)) as wire:
        id = (await wire.send())["id"]
        last = (await wire.replay(id, 0))[-1][0]
        for seen, status in ((last - 1, 200), (last, 204)):
            reply = await wire.fetch(f"/tasks/{id}:subscribe", {"Last-Event-ID": str(seen)})
            assert reply.status == status

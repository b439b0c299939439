"""A client and an agent, with sessions whose turns stream, ask for permission and are cancelled."""

import itertools
from contextlib import suppress

from sansio import ConnectionClosed, RemoteProtocolError
from sansio.jsonrpc import RPCError
from sansio.runtimes.common.acp import Agent, Client

from .links import link


class Assistant:
    def __init__(self, world):
        self.world = world
        self.said, self.endings, self.decisions = {}, {}, {}  # By session, prompt and tool call.
        self.busy = set()
        self.agent = Agent(
            world,
            self.prompt,
            new_session=self.opened,
            close_session=self.closed,
            new_session_id=map(str, itertools.count()).__next__,
            close_timeout=600,
        )

    async def serve(self, end):
        with suppress(*[RemoteProtocolError] * self.world.cuts):
            await self.agent.serve(end)

    async def say(self, context, text):
        said = self.said.setdefault(context.session.id, [])
        said.append(text)
        try:
            await context.say(text)
        except BaseException:
            said.pop()
            raise

    async def opened(self, request, context):
        if self.world.chance(0.5):
            await self.say(context, "welcome")
        await self.world.dawdle()

    async def closed(self, request, context):
        assert context.session.id not in self.busy, "a close overlaps a turn"
        await self.world.dawdle()

    async def prompt(self, turn):
        world, session_id = self.world, turn.session.id
        assert session_id not in self.busy, "two turns of a session overlap"
        assert turn.text not in self.endings, "a prompt is doubled"
        self.busy.add(session_id)
        self.endings[turn.text] = "cancelled"
        try:
            for number in range(world.rng.randint(0, 5)):
                await world.dawdle()
                await self.say(turn, name := f"{turn.text}.{number}")
                if world.chance(0.25):
                    self.decisions[name] = await turn.request_permission(name)
            await world.dawdle()
        except world.cancelled:
            if world.chance(0.5):
                world.tally["last words"] += 1
                await self.say(turn, "last words")
            raise
        finally:
            self.busy.remove(session_id)
        ending = world.rng.choice(["end_turn"] * 3 + ["max_tokens", "error"])
        self.endings[turn.text] = "cancelled" if turn.cancelled else ending
        if ending == "error":
            raise RPCError(7, "no")
        return ending


class Editor:
    def __init__(self, world, end):
        self.world = world
        self.client = Client(
            world,
            end,
            on_permission=self.asked,
            startup_timeout=600,
            request_timeout=600,
            close_timeout=600,
        )
        self.heard, self.endings, self.decisions = {}, {}, {}
        self.prompts = {}  # By session: the running one.
        self.cancelled = set()

    async def asked(self, request, context):
        """Some questions get no answer from the user, who cancels the turn instead."""
        name = request.tool_call.tool_call_id
        await self.world.dawdle(30)
        assert name.partition(".")[0] not in self.cancelled or context.cancelled, (
            "a question outlives a cancel"
        )
        if self.world.chance(0.2):
            self.world.tally["questions that were withdrawn"] += 1
            await self.cancel(self.client.session(request.session_id))
            await self.world.sleep(1000)
            raise AssertionError("a question outlives a cancel")
        self.decisions[name] = self.world.chance(0.7)
        return self.decisions[name]

    async def cancel(self, session):
        self.cancelled.add(self.prompts.get(session.id))
        with suppress(*[ConnectionClosed] * self.world.cuts):
            await session.cancel()

    async def turn(self, session, stream, name):
        try:
            async with stream:
                async for update in stream:
                    self.heard[session.id].append(update.text)
                    await self.world.dawdle(0.1)  # A slow reader.
            ending = stream.result.stop_reason
        except RPCError as error:
            assert error.code == 7, error
            ending = "error"
        except ConnectionClosed:
            ending = "lost"
        assert ending != "cancelled" or name in self.cancelled, "a cancel ends the wrong turn"
        self.endings[name] = ending
        self.world.tally[f"turns: {ending}"] += 1

    async def converse(self, letter):
        world, session = self.world, await self.client.new_session("/")
        heard = self.heard[session.id] = []
        for number in range(world.rng.randint(1, 3)):
            heard += [update.text for update in await session.take_updates()]
            name = self.prompts[session.id] = f"{letter}{number}"
            stream = await session.stream(name).__aenter__()
            join = world.spawn(self.turn(session, stream, name))
            try:
                await world.dawdle(3)
                if world.chance(0.15):
                    self.cancelled.add(name)
                    await session.aclose()
                    assert not session.state.prompting, "a close overtakes its turn's end"
                    return
                if world.chance(0.3):
                    await self.cancel(session)  # Perhaps too late, which must not harm the next.
            finally:
                await join()
            assert not (session.state.prompting or session.state.cancelled)


async def scenario(world):
    async def unless_cut(work):
        with suppress(*[ConnectionClosed, RemoteProtocolError] * world.cuts):
            await work

    async def edit():
        async with editor.client:
            letters = "abc"[: world.rng.randint(1, 3)]
            await world.all(unless_cut(editor.converse(letter)) for letter in letters)

    ends = link(world, cut_within=3000)
    editor, assistant = Editor(world, ends[0]), Assistant(world)
    await world.all([unless_cut(edit()), assistant.serve(ends[1])])
    cut = ends[0].cut
    assert all(end.closed for end in ends), "a transport is left open"
    for session_id, heard in editor.heard.items():
        said = assistant.said.get(session_id, [])
        assert heard == (said[: len(heard)] if cut else said), f"updates differ: {said}, {heard}"
    for name, ending in editor.endings.items():
        expected = assistant.endings.get(name, "cancelled")
        assert ending == expected or (cut and ending == "lost"), "a turn ends in the wrong way"
    for name, decision in assistant.decisions.items():
        assert decision == editor.decisions[name], "a permission is misdelivered"

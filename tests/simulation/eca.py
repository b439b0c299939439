"""The ECA client against a model of `eca server`, since the library has no server side."""

from contextlib import suppress

from sansio import ConnectionClosed, RemoteProtocolError, eca
from sansio.jsonrpc import RPCError
from sansio.runtimes import common
from sansio.runtimes.common.eca import Client

from .links import link


class Server:
    """It answers a prompt before, amid or after its content, and ignores a stop while idle."""

    def __init__(self, world, end):
        self.world, self.changed = world, world.signal()
        handlers = {
            "initialize": lambda *_: {},
            "shutdown": lambda *_: None,
            eca.Prompt: self.prompt,
            eca.PromptStop: self.stop,
            eca.ToolCallApprove: self.decide,
            eca.ToolCallReject: self.decide,
        }
        self.peer = common.Peer(world, end, framing="content-length", handlers=handlers)
        self.said = {}  # By the prompt's text.
        self.running, self.stopped = set(), set()
        self.decisions = {}

    def stop(self, params, _):
        if params.chat_id in self.running:
            self.stopped.add(params.chat_id)
            self.changed.notify_all()

    def decide(self, params, _):
        assert params.tool_call_id not in self.decisions, "a tool call is decided twice"
        self.decisions[params.tool_call_id] = isinstance(params, eca.ToolCallApprove)
        self.changed.notify_all()

    async def prompt(self, params, _):
        world, answer = self.world, []
        assert params.message not in self.said, "a prompt is doubled"
        assert params.chat_id not in self.running, "a prompt reaches a running chat"
        self.said[params.message] = []
        await world.dawdle()
        if world.chance(0.05):
            raise RPCError(7, "no")
        if world.chance(0.05):
            return eca.PromptResult(status="error")
        world.spawn(self.turn(params.chat_id, params.message, answer))
        await self.changed.until(lambda: answer)
        return eca.PromptResult(chat_id=params.chat_id)

    async def turn(self, chat_id, name, answer):
        world = self.world

        async def say(content, subagent=False):
            where = {"parent_chat_id": chat_id} if subagent else {}
            source = f"subagent-{chat_id}" if subagent else chat_id
            update = eca.ContentReceived(source, "assistant", content=content, **where)
            self.said[name].append(update)
            with suppress(ConnectionClosed):
                await self.peer.notify(update)

        self.running.add(chat_id)
        await say(eca.ProgressContent("running"))
        for number in range(world.rng.randint(0, 4)):
            asks, subagent, id = world.chance(0.3), world.chance(0.25), f"{name}.{number}"
            if asks or world.chance(0.5):
                answer.append(True)
                self.changed.notify_all()
            await world.dawdle()
            if chat_id in self.stopped:
                break
            if asks:
                await say(eca.ToolCallRun(id=id, manual_approval=True), subagent)
                while not (id in self.decisions or chat_id in self.stopped or self.peer.closed):
                    await self.changed.wait(30)
                ending = eca.ToolCalled if self.decisions.get(id) else eca.ToolCallRejected
                await say(ending(id=id), subagent)
            else:
                await say(eca.TextContent(id), subagent)
            if subagent:
                await say(eca.ProgressContent("finished"), subagent)
        self.running.remove(chat_id)
        self.stopped.discard(chat_id)
        await say(eca.ProgressContent("finished"))
        await world.dawdle()
        answer.append(True)
        self.changed.notify_all()


class Editor:
    def __init__(self, world, end):
        self.world = world
        self.client = Client(world, end, on_update=self.stray, close_timeout=600)
        self.heard, self.outcomes = {}, {}
        self.stopped, self.approved = set(), set()

    def stray(self, update):
        raise AssertionError(f"an update is outside its turn: {update}")

    async def turn(self, chat_id, name):
        heard, deciding = self.heard.setdefault(name, []), []
        try:
            async with self.client.stream(name, chat_id=chat_id) as turn:
                async for update in turn:
                    heard.append(update)
                    if update.needs_approval:
                        deciding.append(self.world.spawn(self.decide(update, chat_id, name)))
            outcome = turn.result
        except (RPCError, ConnectionClosed) as error:
            outcome = error
        self.outcomes[name] = outcome
        status = getattr(outcome, "status", type(outcome).__name__)
        assert status != "cancelled" or name in self.stopped, "another's stop ends a turn"
        self.world.tally[f"turns: {status}"] += 1
        for join in deciding:
            await join()

    async def decide(self, update, chat_id, name):
        await self.world.dawdle(10)
        if name in self.stopped:
            assert not await self.client.approve(update), "a stopped turn's call can be approved"
        elif self.world.chance(0.2):
            await self.stop(chat_id)
        elif self.world.chance(0.3):
            await self.client.reject(update)
        elif await self.client.approve(update):
            self.world.tally["approvals"] += 1
            self.approved.add(update.content.id)

    async def stop(self, chat_id):
        self.stopped.update(name for name in self.heard if name[0] == chat_id)
        await self.client.cancel(chat_id=chat_id)

    async def chat(self, chat_id):
        world, joins = self.world, []

        async def interrupt(name):
            self.stopped.update(each for each in self.heard if each[0] == chat_id)
            await self.turn(chat_id, name)

        for number in range(world.rng.randint(1, 4)):
            joins.append(world.spawn(interrupt(f"{chat_id}{number}")))
            await world.sleep(0)
            await world.dawdle(3)
            if world.chance(0.25):
                await self.stop(chat_id)
            if world.chance(0.6):  # Otherwise the next prompt interrupts this one.
                await joins[-1]()
        for join in joins:
            await join()


async def scenario(world):
    world.longest_stall = 0.8  # The client ends a stopped turn by itself after 3 s of silence.
    ends = link(world, cut_within=4000)
    editor, server = Editor(world, ends[0]), Server(world, ends[1])
    with suppress(*[ConnectionClosed] * world.cuts):
        async with editor.client:
            await world.all(editor.chat(name) for name in "abc"[: world.rng.randint(1, 3)])
            state = editor.client.state
            assert not state.waiting and not any(chat.running for chat in state.chats.values())
    with suppress(*[RemoteProtocolError] * ends[0].cut):
        await server.peer.wait_closed()
    for name, heard in editor.heard.items():
        said, outcome = server.said.get(name, []), editor.outcomes[name]
        if isinstance(outcome, ConnectionClosed):
            assert ends[0].cut, "a turn is lost on a sound link"
            said = said[: len(heard)]
        elif name not in server.said:
            assert outcome.status == "cancelled", "a turn ends that was never sent"
        assert heard == said, "content is lost, doubled, out of order or in the wrong turn"
    approved = {id for id, decision in server.decisions.items() if decision}
    assert approved <= editor.approved and (ends[0].cut or approved == editor.approved)

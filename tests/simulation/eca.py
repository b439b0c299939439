"""The ECA client against a model of `eca server`, since the library has no server side."""

from collections import Counter

from sansio import ConnectionClosed, RemoteProtocolError, eca
from sansio.jsonrpc import CallFailed, CallSucceeded, Connection, RPCError

from .node import Node


class Server:
    """It answers a prompt before, amid or after its content, and ignores a stop while idle."""

    def __init__(self, world, end):
        self.world = world
        handlers = {
            "initialize": lambda job: {},
            "shutdown": lambda job: None,
            eca.Prompt: self.prompt,
            eca.PromptStop: self.stop,
            eca.ToolCallApprove: self.decide,
            eca.ToolCallReject: self.decide,
        }
        self.node = Node(world, end, Connection("content-length"), handlers)
        self.said = {}  # By the prompt's text.
        self.running, self.stopped = set(), set()
        self.decisions = {}

    def stop(self, job):
        if job.params.chat_id in self.running:
            self.stopped.add(job.params.chat_id)

    def decide(self, job):
        assert job.params.tool_call_id not in self.decisions, "a tool call is decided twice"
        self.decisions[job.params.tool_call_id] = isinstance(job.params, eca.ToolCallApprove)

    def prompt(self, job):
        assert job.params.message not in self.said, "a prompt is doubled"
        assert job.params.chat_id not in self.running, "a prompt reaches a running chat"
        self.said[job.params.message] = []
        return self.turn(job, job.params.chat_id, job.params.message)

    def turn(self, job, chat_id, name):
        world = self.world

        def say(content, subagent=False):
            where = {"parent_chat_id": chat_id} if subagent else {}
            source = f"subagent-{chat_id}" if subagent else chat_id
            update = eca.ContentReceived(source, "assistant", content=content, **where)
            self.said[name].append(update)
            self.node.notify(update)

        yield from world.dawdle()
        if world.chance(0.1):
            return world.rng.choice([RPCError(7, "no"), eca.PromptResult(status="error")])
        self.running.add(chat_id)
        say(eca.ProgressContent("running"))
        answered = False
        for number in range(world.rng.randint(0, 4)):
            asks, subagent, id = world.chance(0.3), world.chance(0.25), f"{name}.{number}"
            if not answered and (asks or world.chance(0.5)):
                self.node.finish(job, eca.PromptResult(chat_id=chat_id))
                answered = True
            yield from world.dawdle()
            if chat_id in self.stopped:
                break
            if asks:
                say(eca.ToolCallRun(id=id, manual_approval=True), subagent)
                yield from self.node.changed.until(
                    lambda id=id: (
                        id in self.decisions or chat_id in self.stopped or self.node.closed
                    )
                )
                say(
                    (eca.ToolCalled if self.decisions.get(id) else eca.ToolCallRejected)(id=id),
                    subagent,
                )
            else:
                say(eca.TextContent(id), subagent)
            if subagent:
                say(eca.ProgressContent("finished"), subagent)
        say(eca.ProgressContent("finished"))
        self.running.remove(chat_id)
        self.stopped.discard(chat_id)
        if answered:
            return NotImplemented
        yield from world.dawdle()
        return eca.PromptResult(chat_id=chat_id)


class Editor:
    def __init__(self, world, end):
        self.world, self.end = world, end
        self.client = eca.ClientConnection()
        self.changed = world.signal()
        self.names, self.heard, self.outcomes, self.calls = {}, {}, {}, Counter()
        self.stopped, self.approved = set(), set()
        self.closed = False
        self.reader = world.spawn(self.read())

    def flush(self, events=()):
        for event in [*events, *self.client.take_events()]:
            match event:
                case eca.UpdateReceived(update, turn):
                    assert turn and turn not in self.outcomes, "an update is outside its turn"
                    self.heard[turn].append(update)
                    if update.needs_approval:
                        self.world.spawn(self.decide(update, turn))
                case eca.TurnEnded(turn, outcome) | eca.TurnFailed(turn, outcome):
                    assert turn not in self.outcomes, "a turn ends twice"
                    self.outcomes[turn] = outcome
                    status = getattr(outcome, "status", type(outcome).__name__)
                    assert status != "cancelled" or turn in self.stopped, (
                        "another's stop ends a turn"
                    )
                    self.world.tally[f"turns: {status}"] += 1
                case CallSucceeded(call) | CallFailed(call):
                    self.calls[call] += 1
                case _:
                    assert self.end.cut, event
        self.end.write(self.client.data_to_send())
        self.changed.notify_all()

    def read(self):
        while not self.closed:
            data = yield from self.end.receive()
            self.closed = not data
            try:
                self.flush(self.client.receive_data(data) if data else self.client.receive_eof())
            except RemoteProtocolError as error:
                assert self.end.cut, "a framing fault on a sound link"
                self.flush(error.completed)

    def decide(self, update, turn):
        yield from self.world.dawdle(10)
        if turn in self.stopped:
            assert not self.client.approve(update), "a stopped turn's call can be approved"
        elif self.world.chance(0.2):
            self.stop(turn)
        elif self.world.chance(0.3):
            self.client.reject(update)
        elif self.client.approve(update):
            self.world.tally["approvals"] += 1
            self.approved.add(update.content.id)
        self.flush()

    def stop(self, turn):
        self.stopped.add(turn)
        self.client.cancel(turn)

    def chat(self, chat_id):
        world, turns = self.world, []
        for number in range(world.rng.randint(1, 4)):
            if self.closed:
                break
            self.stopped.update(turn for turn in turns if turn not in self.outcomes)
            turn = self.client.prompt(eca.Prompt(f"{chat_id}{number}", chat_id=chat_id))
            self.names[turn], self.heard[turn] = f"{chat_id}{number}", []
            turns.append(turn)
            self.flush()
            yield from world.dawdle(3)
            if world.chance(0.25):
                self.stop(turn)
                self.flush()
            if world.chance(0.6):  # Otherwise the next prompt interrupts this one.
                yield from self.changed.until(lambda turn=turn: turn in self.outcomes)
        yield from self.changed.until(lambda: all(turn in self.outcomes for turn in turns))

    def call(self, call):
        self.flush()
        yield from self.changed.until(lambda: self.calls[call])


def scenario(world):
    ends = world.link(cut_within=4000)
    editor, server = Editor(world, ends[0]), Server(world, ends[1])
    yield from editor.call(editor.client.initialize(eca.Initialize(workspace_folders=[])))
    yield from world.all(editor.chat(name) for name in "abc"[: world.rng.randint(1, 3)])
    state = editor.client.state
    assert not state.waiting and not any(chat.running for chat in state.chats.values())
    if not editor.closed:
        yield from editor.call(editor.client.shutdown())
    ends[0].close()
    yield from server.node.wind_down()
    server.node.hang_up()
    yield from editor.reader.join()
    assert set(editor.calls.values()) == {1}, "a call does not end exactly once"
    for turn, name in editor.names.items():
        said, heard, outcome = server.said.get(name, []), editor.heard[turn], editor.outcomes[turn]
        if isinstance(outcome, ConnectionClosed):
            assert ends[0].cut, "a turn is lost on a sound link"
            said = said[: len(heard)]
        elif name not in server.said:
            assert outcome.status == "cancelled", "a turn ends that was never sent"
        assert heard == said, "content is lost, doubled, out of order or in the wrong turn"
    approved = {id for id, decision in server.decisions.items() if decision}
    assert approved <= editor.approved and (ends[0].cut or approved == editor.approved)

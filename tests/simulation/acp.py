"""A client and an agent, with sessions whose turns stream, ask for permission and are cancelled."""

import itertools
from functools import partial

from sansio import ConnectionClosed, acp
from sansio.jsonrpc import Connection, RPCError

from .node import Node

OPTIONS = [
    acp.PermissionOption("y", "Yes", "allow_once"),
    acp.PermissionOption("n", "No", "reject_once"),
]
SERVED = ["initialize", "session/new", "session/prompt", "session/close"]


def chunk(text):
    return acp.AgentMessageChunk(acp.TextContent(text))


class Agent:
    def __init__(self, world, end):
        self.world = world
        self.machine = acp.AgentMachine(SERVED, new_session_id=map(str, itertools.count()).__next__)
        handlers = dict.fromkeys(SERVED, self.request) | {acp.CancelNotification: self.cancel}
        self.node = Node(world, end, Connection(cancellation="acp"), handlers)
        self.said = {}  # By session: each update, and each turn's end.
        self.busy = set()
        self.decisions = {}

    def cancel(self, job):
        self.stop(job.params.session_id)

    def stop(self, session_id):
        for exchange in self.machine.cancel(session_id):
            exchange.context["stopped"] = True

    def request(self, job):
        exchange = self.machine.receive_request(self.machine.read(job.method, job.params))
        exchange.context = {"may start": exchange.ready, "stopped": False}
        if job.method == "session/close":
            self.stop(exchange.request.session_id)
        return self.answer(job, exchange)

    def answer(self, job, exchange):
        yield from self.node.changed.until(lambda: exchange.context["may start"])
        outcome, session = None, exchange.session
        if session:
            assert session.id not in self.busy, "two turns of a session overlap, or a close does"
            self.busy.add(session.id)
        if job.method == "session/prompt":
            outcome = yield from self.turn(exchange)
        elif job.method == "session/new" and self.world.chance(0.5):
            self.say(session, "welcome")
        yield from self.world.dawdle()
        self.busy.discard(session and session.id)
        answer = self.machine.finish(exchange, outcome)
        if job.method == "session/prompt":
            ending = getattr(answer, "stop_reason", "error")
            assert (ending == "cancelled") == exchange.context["stopped"], "a cancel is misplaced"
            self.said.setdefault(session.id, []).append((exchange.request.text, ending))
        self.node.finish(job, answer)
        held, following = self.machine.follow_up(exchange)
        for notification in held:
            self.node.notify(notification)
        if following:
            following.context["may start"] = True
        return NotImplemented

    def say(self, session, text):
        self.said.setdefault(session.id, []).append(text)
        if notification := self.machine.update(session, chunk(text)):
            self.node.notify(notification)

    def turn(self, exchange):
        world, session = self.world, exchange.session
        for number in range(world.rng.randint(0, 5)):
            yield from world.dawdle()
            if exchange.cancelled and world.chance(0.7):
                break
            name = f"{exchange.request.text}.{number}"
            self.say(session, name)
            if world.chance(0.25):
                question = acp.RequestPermissionRequest(
                    session.id, acp.ToolCallPatch(name), OPTIONS
                )
                self.machine.send(question)
                self.decisions[name] = yield from self.node.ask(question)
        return world.rng.choice([None, None, None, "max_tokens", RPCError(7, "no")])


class Client:
    def __init__(self, world, end):
        self.world = world
        self.machine = acp.ClientMachine()
        handlers = {acp.SessionNotification: self.update, acp.RequestPermissionRequest: self.asked}
        self.node = Node(world, end, Connection(cancellation="acp"), handlers)
        self.heard, self.decisions = {}, {}
        self.withdrawn = set()
        self.cancelling = set()  # The sessions whose running turn has been cancelled.

    def send(self, message):
        self.withdrawn.update(each.tool_call.tool_call_id for each in self.machine.send(message))
        if message.METHOD in ("session/cancel", "session/close"):
            if self.machine.session(message.session_id).prompting:
                self.cancelling.add(message.session_id)
            self.node.changed.notify_all()

    def start(self, request):
        """Return a list that will hold the call's result or error."""
        self.send(request)
        outcome = []
        self.node.call(request, None, partial(self.ended, request, outcome))
        return outcome

    def wait(self, outcome):
        yield from self.node.changed.until(lambda: outcome)
        return outcome[0]

    def ended(self, request, outcome, result, error):
        if error:
            assert isinstance(error, ConnectionClosed) or error.code == 7, error
            error = self.machine.receive_error(request, error)
        else:
            self.machine.receive_result(request, result)
        outcome.append(error or result)
        if request.METHOD == "session/prompt":
            self.cancelling.discard(request.session_id)
            ending = "lost" if isinstance(error, OSError) else error and "error"
            self.world.tally[f"turns: {ending or result.stop_reason}"] += 1
            if ending != "lost":
                entry = request.text, ending or result.stop_reason
                self.heard.setdefault(request.session_id, []).append(entry)

    def update(self, job):
        session = self.machine.receive_update(job.params)
        assert session, "an update comes before its session is named, or after it is closed"
        self.heard.setdefault(session.id, []).append(job.params.update.text)

    def asked(self, job):
        question = job.params
        if settled := self.machine.receive_request(question):
            self.world.tally["questions that crossed a cancel"] += 1
            self.decisions[question.tool_call.tool_call_id] = settled
            return settled
        return self.ask_user(question, question.tool_call.tool_call_id)

    def ask_user(self, question, name):
        """Some questions get no answer from the user, who cancels the turn instead."""

        def is_over():
            return name in self.withdrawn or self.node.closed

        yield from self.node.changed.until(is_over, self.world.rng.choice([0, 1, 30]))
        if not is_over():
            assert question.session_id not in self.cancelling, "a question outlives a cancel"
            if self.world.chance(0.2):
                self.cancel(question.session_id)
                assert is_over(), "a question outlives a cancel"
        self.machine.answered(question)
        self.decisions[name] = question.cancel() if is_over() else question.allow()
        assert is_over() or self.decisions[name].outcome.option_id == "y"
        return self.decisions[name]

    def cancel(self, session_id):
        self.send(notification := acp.CancelNotification(session_id))
        self.node.notify(notification)

    def converse(self, name):
        world = self.world
        opened = yield from self.wait(self.start(acp.NewSessionRequest("/")))
        if isinstance(opened, ConnectionClosed):
            return
        session = self.machine.session(opened.session_id)
        for number in range(world.rng.randint(1, 3)):
            prompt = acp.PromptRequest(session.id, [acp.TextContent(f"{name}{number}")])
            turn = self.start(prompt)
            yield from world.dawdle(3)
            if world.chance(0.15):
                closed = yield from self.wait(self.start(acp.CloseSessionRequest(session.id)))
                if not isinstance(closed, ConnectionClosed):
                    assert turn and session.id not in self.machine.sessions, "a close overtakes"
                yield from self.wait(turn)
                return
            if world.chance(0.3):
                self.cancel(session.id)  # Perhaps too late, which must not harm the next turn.
            yield from self.wait(turn)
            assert not (session.prompting or session.cancelled or session.tool_calls)


def scenario(world):
    ends = world.link(cut_within=3000)
    client, agent = Client(world, ends[0]), Agent(world, ends[1])
    yield from client.wait(client.start(client.machine.initialize_request()))
    if client.machine.agent:
        yield from world.all(client.converse(name) for name in "abc"[: world.rng.randint(1, 3)])
    client.node.hang_up()
    yield from agent.node.wind_down()
    agent.node.hang_up()
    yield from client.node.wind_down()
    cut = ends[0].cut
    for session_id in {*agent.said, *client.heard}:
        said, heard = agent.said[session_id], client.heard.get(session_id, [])
        assert heard == (said[: len(heard)] if cut else said), "updates are lost or out of order"
    for name, decision in agent.decisions.items():
        lost = cut and isinstance(decision, ConnectionClosed)
        assert lost or decision == client.decisions[name], "a permission is misdelivered"

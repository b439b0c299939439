"""Exactly-once delivery, against every way of resuming that servers are known to have."""

import random

import attrs
import pytest

from sansio import a2a
from sansio.a2a import ArtifactUpdate, Message, Part, Role, StatusUpdate, TaskReducer, TaskState
from sansio.a2a.codec import DIALECTS, GetTask, SendMessage, SubscribeToTask
from sansio.a2a.flows import RemoteAgent
from sansio.http import Backoff, ConnectError
from tests.a2a.scripted import (
    CUT,
    URL,
    Network,
    agent,
    card,
    chunk,
    events,
    frame,
    reply,
    status,
    task,
    update,
)

V1, V03 = DIALECTS[:2]


@attrs.frozen
class Style:
    ids: str = ""  # "log": counted per task. "stream": per connection. "opaque". "clock".
    snapshot: bool = True
    replay: str = ""  # "missed", "last" (from the last id itself) or "all".
    overlap: bool = False  # The chunk at the snapshot's end comes again.
    joins: bool = False  # The store joins text parts.


STYLES = {
    "snapshot": Style(),
    "snapshot that joins parts": Style(joins=True),
    "snapshot that overlaps": Style(overlap=True),
    "snapshot with ids for show": Style(ids="opaque"),
    "snapshot with ids per connection": Style(ids="stream"),
    "snapshot and then a replay": Style(ids="log", replay="missed"),
    "replay": Style(ids="log", snapshot=False, replay="missed"),
    "replay by opaque ids": Style(ids="opaque", snapshot=False, replay="missed"),
    "replay of the last event too": Style(ids="log", snapshot=False, replay="last"),
    "replay of everything": Style(ids="log", snapshot=False, replay="all"),
    "nothing": Style(snapshot=False),
    "nothing, with ids": Style(ids="log", snapshot=False),
    "nothing, with the time as id": Style(ids="clock", snapshot=False),
}


class Simulated:
    """A task that moves on by itself, and streams that are cut at seeded bytes."""

    def __init__(self, log, style, seed):
        self.log, self.style, self.random = log, style, random.Random(seed)
        self.done = self.sends = self.cuts = self.connections = 0

    def snapshot(self):
        reducer = TaskReducer()
        for event in self.log[: self.done]:
            reducer.apply(event)
        artifacts = reducer.task.artifacts
        if self.style.joins:
            artifacts = tuple(attrs.evolve(each, parts=each.text) for each in artifacts)
        return attrs.evolve(reducer.task, artifacts=artifacts)

    def __call__(self, dialect, operation, request):
        if isinstance(operation, SendMessage):
            self.sends += 1
            return events(self.cut(dialect, [], 0, spare=1))
        self.done = min(len(self.log), self.done + self.random.randint(0, 3))
        if isinstance(operation, GetTask):
            return reply(dialect.encode_result(operation, self.snapshot()))
        style, last = self.style, request.headers.get("last-event-id")
        replays = style.replay and last
        if self.done == len(self.log) and not replays:
            code, body = dialect.encode_error(a2a.UnsupportedOperationError())
            return reply(body, code)
        start = self.done - (style.overlap and isinstance(self.log[self.done - 1], ArtifactUpdate))
        if replays:
            seen = int(last.removesuffix("x"))
            start = {"missed": seen + 1, "last": seen, "all": 0}[style.replay]
        opens = style.snapshot or (style.replay and not last and dialect.version == "1.0")
        return events(self.cut(dialect, [self.snapshot()] if opens else [], start))

    def cut(self, dialect, opening, start, spare=0):
        self.connections += 1
        numbered = [(None, event) for event in opening] + list(enumerate(self.log))[start:]
        for count, (index, event) in enumerate(numbered):
            ids = {"log": index, "stream": count, "clock": self.connections * 1000 + count // 3}
            name = f"{index}x" if self.style.ids == "opaque" else ids.get(self.style.ids)
            data = frame(dialect, event, id=None if None in (name, index) else str(name))
            self.done = max(self.done, (index or 0) + 1)
            if count >= spare and self.random.random() < 0.2:
                self.cuts += 1
                yield data[: self.random.randrange(1, len(data))]
                if self.random.random() < 0.5:
                    yield CUT
                return
            yield data


def story(words):
    """Two artifacts, status messages between their chunks, and a last word."""
    log = [task(), update("working")]
    for index, word in enumerate(words):
        log.append(chunk(word, append=index > 1, id="ab"[index % 2]))
        if index % 7 == 3:
            log.append(update("working", f"step {index}"))
    return [*log, update("completed", "done")]


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda d: f"{d.version}-{d.binding}")
@pytest.mark.parametrize("style", STYLES)
def test_everything_comes_once_through_any_cuts(style, dialect):
    cuts = 0
    for seed in (*range(8), 136):
        vocabulary = [f"w{n} " for n in range((1, 2, 1000)[seed % 3])]
        words = random.Random(seed).choices(vocabulary, k=24)
        server = Simulated(story(words), STYLES[style], seed)
        network = Network(agent(server, card(URL, dialect.version, dialect.binding)))
        result = network.run(RemoteAgent(URL).stream("hi"))
        chunks = [event for event in network.items if isinstance(event, ArtifactUpdate)]
        for name, mine in ("a", words[::2]), ("b", words[1::2]):
            got = [event.text for event in chunks if event.artifact.artifact_id == name]
            assert "".join(got) == "".join(mine), seed
        assert not any(event.replaced for event in chunks), seed
        said = [e.text for e in network.items if isinstance(e, StatusUpdate) and e.text]
        assert sorted(said) == sorted(["step 3", "step 10", "step 17", "done"]), seed
        assert (network.items[-1].state, network.items[-1].text) == (TaskState.COMPLETED, "done")
        assert result.text == server.snapshot().text
        assert server.sends == 1
        cuts += server.cuts
    assert cuts >= 8


def scripted(*answers, served=None):
    """A network whose agent gives these answers in turn, and the last one from then on.

    A list is a stream, a model is a result, an error is raised or sent, and a tuple is a reply.
    """
    answers, operations = list(answers), []

    def handle(dialect, operation, request):
        operations.append(operation)
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if isinstance(answer, OSError):
            raise answer
        if isinstance(answer, a2a.A2AError):
            return reply(*dialect.encode_error(answer)[::-1])
        if isinstance(answer, list):
            return events(
                [e if isinstance(e, bytes | OSError) else frame(dialect, e) for e in answer]
            )
        return (
            answer if isinstance(answer, tuple) else reply(dialect.encode_result(operation, answer))
        )

    network = Network(agent(handle, served))
    network.operations = operations
    network.methods = lambda: [operation.METHOD for operation in operations]
    return network


def test_a_replay_is_asked_for_by_id_after_the_servers_retry_and_costs_no_snapshot():
    first = [frame(V1, task(), id="1", retry=7000), frame(V1, chunk("a", False), id="2"), CUT]
    network = scripted(
        first, [frame(V1, chunk("b"), id="3"), frame(V1, update("completed"), id="4")]
    )
    seen = []
    network.run(RemoteAgent(URL, on_reconnect=seen.append).stream("hi"))
    assert (network.text, network.methods()) == ("ab", ["SendStreamingMessage", "SubscribeToTask"])
    assert network.requests[-1].headers["last-event-id"] == "2"
    assert 7 <= network.sleeps[0] == seen[0].delay


def test_0_3_without_ids_polls():
    network = scripted(
        [task(), chunk("a", False), CUT], task("completed", "a", "b"), served=card(version="0.3")
    )
    network.run(RemoteAgent(URL).stream("hi"))
    assert (network.text, network.methods()) == ("ab", ["SendStreamingMessage", "GetTask"])


def test_0_3_with_ids_does_not_wait_on_a_subscription_to_a_task_that_has_settled():
    silent = [TimeoutError("it says nothing")]
    first = [frame(V03, task(), id="1"), CUT]
    network = scripted(first, silent, task("completed", "a"), served=card(version="0.3"))
    assert network.run(RemoteAgent(URL).stream("hi")).text == network.text == "a"
    assert (len(network.sleeps), 0.5 in network.timeouts) == (1, True)


@pytest.mark.parametrize("ids", ["1234", "kzqm"])
@pytest.mark.parametrize("dialect", [V1, V03], ids=lambda dialect: dialect.version)
def test_a_replay_brings_the_status_messages_that_no_snapshot_keeps(dialect, ids):
    log = [task(), update("working", "a"), update("working", "b"), update("completed", "c")]
    frames = [frame(dialect, event, id=id) for event, id in zip(log, ids, strict=True)]
    ended, served = task(status=log[-1].status), card(version=dialect.version)
    network = scripted([*frames[:2], CUT], frames[2:], ended, served=served)
    network.run(RemoteAgent(URL).stream("hi"))
    assert network.text == "abc"


def test_a_replay_after_a_snapshot_does_not_repeat_its_status_message():
    replay = [update("working", "a"), update("working", "b"), update("completed")]
    network = scripted([task(), CUT], [task(status=replay[1].status), *replay], task("completed"))
    network.run(RemoteAgent(URL).stream("hi"))
    assert sorted(network.text) == ["a", "b"]


@pytest.mark.parametrize("cut", [False, True])
def test_a_replaced_artifact_is_reported(cut):
    rest = [CUT] if cut else [chunk("final", False), update("completed")]
    network = scripted([task(), chunk("draft", False), *rest], [task("completed", "final")])
    assert network.run(RemoteAgent(URL).stream("hi")).text == "final"
    chunks = [
        (e.text, e.append, e.replaced) for e in network.items if isinstance(e, ArtifactUpdate)
    ]
    assert chunks == [("draft", False, False), ("final", False, True)]


def test_a_snapshot_that_lags_or_repeats_adds_nothing():
    final = task("completed", "abc")
    network = scripted([task(), chunk("ab", False), CUT], [task("working", "a")], [final, final])
    network.run(RemoteAgent(URL).stream("hi"))
    assert [event.text for event in network.items if event.text] == ["ab", "c"]


def test_parts_that_are_not_text_come_once():
    one, two = Part(data={"n": 1}), Part(raw=b"\0")
    network = scripted([task(), chunk(["a", one], False), CUT], [task("completed", "a", one, two)])
    network.run(RemoteAgent(URL).stream("hi"))
    chunks = [event for event in network.items if isinstance(event, ArtifactUpdate)]
    assert [part for event in chunks for part in event.artifact.parts] == [Part(text="a"), one, two]


@pytest.mark.parametrize("answer", [CUT, [CUT], [], [b'data: {"result": {"ta']])
@pytest.mark.parametrize("method", ["send", "stream"])
def test_a_cut_before_the_task_is_known_has_an_unknown_outcome(method, answer):
    network = scripted(answer if method == "stream" or answer is CUT else (200, {}, [b"{", CUT]))
    with pytest.raises(a2a.OutcomeUnknownError, match="outcome is unknown"):
        network.run(getattr(RemoteAgent(URL), method)("hi"))
    assert len(network.operations) == 1


def test_a_server_that_was_never_reached_is_no_unknown_outcome():
    with pytest.raises(ConnectError):
        scripted(ConnectError("refused")).run(RemoteAgent(URL).stream("hi"))


ASKED = task("input-required", "old ", status=status("input-required", "Which?"))


def test_a_continued_task_gives_only_this_turn():
    network = scripted(ASKED, [ASKED, update("working"), CUT], [task("completed", "old ", "new")])
    assert network.run(RemoteAgent(URL).stream("this", task_id="t")).text == "old new"
    assert network.text == "new"


@pytest.mark.parametrize("method", ["send", "stream"])
def test_a_cut_continuation_is_followed_if_the_task_stirs(method):
    network = scripted(ASKED, CUT, ASKED, task("completed", "old ", "new"))
    assert network.run(getattr(RemoteAgent(URL), method)("this", task_id="t")).text == "old new"
    assert sum(isinstance(operation, SendMessage) for operation in network.operations) == 1


@pytest.mark.parametrize("later", [ASKED, a2a.MethodNotFoundError(), ConnectError("down")])
def test_a_cut_continuation_that_leaves_no_trace_has_an_unknown_outcome(later):
    network = scripted(ASKED, CUT, later)
    with pytest.raises(a2a.OutcomeUnknownError) as caught:
        network.run(RemoteAgent(URL, version="1.0").stream("this", task_id="t"))
    assert caught.value.task_id == "t"
    assert sum(isinstance(operation, SendMessage) for operation in network.operations) == 1


def test_a_waiting_send_polls_past_an_early_answer_and_a_busy_server():
    busy = reply({}, 503, Retry_After="20")
    network = scripted(task(), busy, task("working"), task("completed", "a"))
    assert network.run(RemoteAgent(URL).send("hi")).text == "a"
    assert 20 in network.sleeps
    assert network.requests[1].idle_timeout is None


def test_a_waiting_send_does_not_take_the_old_question_for_the_answer():
    network = scripted(ASKED, ASKED, ASKED, task("completed", "new"))
    assert network.run(RemoteAgent(URL).send("this", task_id="t")).state is TaskState.COMPLETED


def test_a_state_that_is_never_known_ends_the_wait():
    assert scripted(task("unknown")).run(RemoteAgent(URL).send("hi")).state is TaskState.UNSPECIFIED


@pytest.mark.parametrize("declared", [False, True])
def test_an_agent_that_cannot_stream_is_polled(declared):
    answers = [task(), task("working", "a"), task("completed", "a", "b")]
    refusal = [a2a.UnsupportedOperationError()] * 2 * declared  # To the message, and a probe.
    network = scripted(*refusal, *answers, served=card(capabilities={"streaming": declared}))
    network.run(RemoteAgent(URL).stream("hi"))
    assert [event.text for event in network.items if event.text] == ["a", "b"]
    assert network.methods()[2 * declared :] == ["SendMessage", "GetTask", "GetTask"]


def test_a_message_is_a_whole_answer():
    answer = Message(message_id="m", role=Role.AGENT, parts="hello")
    for network in scripted([answer]), scripted([answer, CUT]), scripted(answer):
        assert network.run(RemoteAgent(URL).stream("hi")) == answer
        assert (network.items, len(network.operations)) == ([answer], 1)


def test_a_message_that_ends_a_stream_is_the_answer_unless_its_task_goes_on():
    said = Message(message_id="m", role=Role.AGENT, parts="a")
    for later in task("working", history=(said,)), a2a.TaskNotFoundError():
        network = scripted([task("working"), said], later)
        assert (network.run(RemoteAgent(URL).stream("hi")), network.text) == (said, "a")
    for later in [task("completed", "bc")], [task("working", "b"), [task("completed", "bc")]]:
        network = scripted([task("working"), said], *later)
        assert (network.run(RemoteAgent(URL).stream("hi")).text, network.text) == ("bc", "abc")


def test_a_refusal_to_stream_is_known_by_its_words_too():
    refusal = a2a.InternalError("Streaming is not supported by the agent")
    assert scripted(refusal, task("completed", "a")).run(RemoteAgent(URL).stream("hi")).text == "a"


@pytest.mark.parametrize("reconnect", [None, Backoff(max_tries=3)])
def test_giving_up_names_the_task_and_keeps_what_came(reconnect):
    network = scripted([task(), chunk("a", False), CUT], ConnectError("refused"))
    with pytest.raises(a2a.TaskLostError, match="may still be running") as caught:
        network.run(RemoteAgent(URL, reconnect=reconnect).stream("hi"))
    assert (caught.value.task_id, network.text) == ("t", "a")
    assert len(network.sleeps) == (3 if reconnect else 0)


def test_subscriptions_that_bring_nothing_give_way_to_polling():
    nothing = [task("working")]
    network = scripted(nothing, nothing, nothing, nothing, task("completed", "a"))
    network.run(RemoteAgent(URL).stream("hi"))
    assert [type(each) for each in network.operations[1:]] == [SubscribeToTask] * 3 + [GetTask]


def test_the_habits_of_other_servers_are_put_up_with():
    noise = [
        b": ping\n\n",
        b"event: ping\ndata: 12:00\n\n",
        b'data: {"result": {"future": {}}}\n\n',
    ]
    last = frame(V1, update("completed")).rstrip()
    network = scripted([*noise, task(), b"data: [DONE]\n\n", chunk("a"), last])
    assert network.run(RemoteAgent(URL).stream("hi")).state is TaskState.COMPLETED
    assert (network.text, len(network.operations)) == ("a", 1)


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (b'event: error\ndata: {"code": -32603, "message": "boom"}\n\n', a2a.InternalError),
        (b"event: error\ndata: boom\n\n", a2a.A2AError),
        (b"data: boom\n\n", a2a.InvalidResponseError),
    ],
)
def test_an_error_in_a_stream_comes_after_what_went_before(data, error):
    network = scripted([frame(V1, task()) + frame(V1, chunk("a")) + data])
    with pytest.raises(error, match="boom") as caught:
        network.run(RemoteAgent(URL).stream("hi"))
    assert (network.text, caught.value.task_id) == ("a", "t")


def test_a_subscription_can_outlast_an_interruption():
    network = scripted([task("auth-required"), CUT], [task("working"), update("completed")])
    assert network.run(RemoteAgent(URL).subscribe("t")).state is TaskState.AUTH_REQUIRED
    assert network.run(RemoteAgent(URL).subscribe("t", until_terminal=True)).state.terminal


def test_a_subscriber_misses_nothing_when_someone_answers_during_its_gap():
    asks = [status("input-required", text) for text in ("First?", "Second?")]
    user = Message(message_id="u", role=Role.USER, parts="go")
    start = task("working", history=(user,))
    later = task("working", "a", "b", status=asks[1], history=(user, asks[0].message, user))
    replay = [chunk("a", False), update("input-required", "First?"), chunk("b")]
    frames = [frame(V1, event, id=str(index)) for index, event in enumerate(replay, 2)]
    for rest in [frames, later], [a2a.UnsupportedOperationError(), later]:
        network = scripted([frame(V1, start, id="1"), CUT], *rest)
        network.run(RemoteAgent(URL).subscribe("t"))
        assert sorted(network.text) == sorted("abFirst?Second?")


@pytest.mark.parametrize("task_id", ["", ".."])
def test_a_task_whose_id_fits_in_no_path_is_the_agents_fault(task_id):
    network = scripted(attrs.evolve(task(), id=task_id), served=card(binding="HTTP+JSON"))
    with pytest.raises(a2a.InvalidResponseError, match="cannot be followed"):
        network.run(RemoteAgent(URL).send("hi"))

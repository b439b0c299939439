"""Two connections back to back: whatever happens, every call ends exactly once."""

import collections
import contextlib
import itertools

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from sansio import ConnectionClosed, RemoteProtocolError
from sansio.jsonrpc import (
    CallFailed,
    CallSucceeded,
    CancelReceived,
    Connection,
    InvalidMessage,
    NotificationReceived,
    RequestReceived,
    RPCError,
    StrayResponse,
)

either = st.sampled_from([0, 1])
picks = st.integers(0, 100)


class Side:
    def __init__(self, framing, cancellation):
        self.connection = Connection(framing, cancellation=cancellation)
        self.inbound = b""
        self.open = True
        self.tokens = {}
        self.endings = collections.Counter()
        self.owed = []
        self.notes_sent = 0
        self.notes_seen = 0

    def take(self, events):
        for event in events:
            if isinstance(event, RequestReceived):
                self.owed.append(event)
            elif isinstance(event, NotificationReceived):
                assert event.params == [self.notes_seen]
                self.notes_seen += 1
            elif isinstance(event, CallSucceeded):
                assert event.result == self.tokens[event.id]
                self.endings[event.id] += 1
            elif isinstance(event, CallFailed):
                if isinstance(event.error, RPCError):
                    assert event.error.data == self.tokens[event.id]
                else:
                    assert isinstance(event.error, TimeoutError | ConnectionClosed)
                self.endings[event.id] += 1
            elif isinstance(event, StrayResponse):
                assert event.message["id"] is None or self.endings[event.message["id"]] == 1
            elif isinstance(event, InvalidMessage):
                assert not self.open  # Only a line that the end cut short.
            else:
                assert isinstance(event, CancelReceived)

    def end(self):
        self.open = False
        try:
            self.take(self.connection.receive_eof())
        except RemoteProtocolError as error:
            self.take(error.completed)


class Conversation(RuleBasedStateMachine):
    sides = ()

    @initialize(
        framing=st.sampled_from(["ndjson", "content-length"]),
        cancellation=st.sampled_from([None, "lsp", "acp", "mcp"]),
    )
    def connect(self, framing, cancellation):
        self.sides = [Side(framing, cancellation) for _ in range(2)]
        self.now = 0
        self.counter = itertools.count()

    @rule(who=either, count=st.integers(1, 3), patience=st.none() | st.integers(1, 3))
    def call(self, who, count, patience):
        side = self.sides[who]
        if side.open:
            with side.connection.batch() if count > 1 else contextlib.nullcontext():
                for _ in range(count):
                    token, deadline = [next(self.counter)], patience and self.now + patience
                    side.tokens[side.connection.send_request("m", token, deadline=deadline)] = token

    @rule(who=either)
    def notify(self, who):
        side = self.sides[who]
        side.connection.send_notification("n", [side.notes_sent])
        side.notes_sent += 1

    @rule(who=either, pick=picks, fail=st.booleans())
    def answer(self, who, pick, fail):
        side = self.sides[who]
        if side.owed:
            request = side.owed.pop(pick % len(side.owed))
            if fail:
                side.connection.send_error(request, RPCError(1, "no", request.params))
            else:
                side.connection.send_result(request, request.params)

    @rule(who=either, pick=picks)
    def cancel(self, who, pick):
        side = self.sides[who]
        if side.tokens:
            call_id = list(side.tokens)[pick % len(side.tokens)]
            side.endings[call_id] += side.connection.cancel(call_id)

    @rule(who=either, size=st.integers(0, 100) | st.just(10**6))
    def deliver(self, who, size):
        side = self.sides[who]
        side.inbound += self.sides[1 - who].connection.data_to_send()
        if side.open:
            side.take(side.connection.receive_data(side.inbound[:size]))
            side.inbound = side.inbound[size:]

    @rule()
    def tick(self):
        self.now += 1
        for side in self.sides:
            side.take(side.connection.handle_timeout(self.now))

    @rule(who=either, pick=picks)
    def sometimes_cut(self, who, pick):
        if pick > 80:
            self.sides[who].end()

    @invariant()
    def no_call_ends_twice(self):
        assert all(count <= 1 for side in self.sides for count in side.endings.values())

    def teardown(self):
        if self.sides and all(side.open for side in self.sides):
            # On a sound link, answering everything ends every call, with no help from the end.
            for who in (0, 1, 0, 1):
                self.deliver(who, 10**6)
                while self.sides[who].owed:
                    self.answer(who, 0, False)
        else:
            for side in self.sides:
                side.end()
        for side in self.sides:
            assert all(side.endings[call_id] == 1 for call_id in side.tokens)


TestConversation = Conversation.TestCase
TestConversation.settings = settings(max_examples=settings().max_examples // 2)

"""Sending a message exactly once, in the way that learns its task's id soonest.

With that id a broken connection is no loss, since `Following` can find the task again. A stream
gives the id in its first event. If the agent cannot stream, a waiting send is one long request:
to poll instead would fail with servers that stop working once they have replied.
"""

from __future__ import annotations

import attrs

from ..http import ConnectError
from ..http.flows import Flow, Sleep
from . import _errors as errors
from ._caller import AgentReply, outcome_unknown
from ._following import FINAL, Following, ended
from ._models import Event
from ._operations import SendMessage, SendStreamingMessage

_EARLIER_MESSAGES = 20  # How much of a continued task's history is fetched before a message.
_PATIENCE = 9  # Polls to wait for a continued task to stir, when the agent has not answered.
_SDK_CANNOT_STREAM = "Streaming is not supported by the agent"


def send(following: Following, operation: SendMessage) -> Flow[None]:
    """Send the message and follow its task."""
    turn, live, continues = following.turn, not following.quiet, bool(operation.message.task_id)
    if continues:
        yield from _recall(following, operation.configuration.history_length or 0)
    # Some servers garble an error that opens a stream, and such a message is sure to get one.
    doomed = continues and not turn.reducer.status.state.interrupted
    if (live and following.streams is None) or (following.streams and (live or not doomed)):
        try:
            streaming = SendStreamingMessage(**attrs.asdict(operation, recurse=False))
            return (yield from _stream(following, streaming))
        except (errors.UnsupportedOperationError, errors.MethodNotFoundError) as error:
            if not turn.unacknowledged:
                raise
            # The agent's own code may have refused the message. It must not get it twice.
            said_so = following.streams is None and error.message.startswith(_SDK_CANNOT_STREAM)
            if not said_so and (yield from following.caller.can_stream()):
                raise
    configuration = attrs.evolve(operation.configuration, return_immediately=live)
    operation = attrs.evolve(operation, configuration=configuration)
    if reply := (yield from _deliver(following, operation)):
        yield from _answered(following, reply.result)


def _recall(following: Following, wanted: int) -> Flow[None]:
    """Note what a continued task holds already, to tell this turn from the earlier ones.

    The end of its history is enough, and all of it would make each turn dearer than the last.
    """
    turn, length = following.turn, max(_EARLIER_MESSAGES, wanted)
    for _ in range(2):
        try:
            task = yield from following.fetch(length)
            if len(task.history) == length and not turn.ledger.start_at(task.history):
                task = yield from following.fetch()
        except (ConnectError, *FINAL):
            raise
        except (errors.A2AError, OSError):
            continue  # The message may get through all the same.
        turn.ledger.record(task)
        turn.before = task.status if task.state.settled else None
        return


def _deliver(following: Following, operation: SendMessage) -> Flow[AgentReply | None]:
    """Return the reply to a message, or None if it was lost and the task has been polled."""
    try:
        return (yield from following.open(operation))
    except (errors.OutcomeUnknownError, errors.ServerError) as error:
        by_proxy = type(error) is errors.ServerError and error.status in (502, 504)
        if isinstance(error, errors.ServerError) and not by_proxy:
            raise
        if following.quiet and not operation.STREAMS and not operation.message.task_id:
            error.hint += " If the task is long, send with wait=False (--no-wait), and subscribe."
        yield from _recover(following, error)
    return None


def _recover(following: Following, error: errors.A2AError) -> Flow[None]:
    """After a cut with no word from the agent, only a known task can show what happened."""
    turn = following.turn
    if turn.reducer.task_id and following.caller.settings.reconnect is not None:
        try:
            yield from following.poll(_PATIENCE)
        except errors.A2AError:
            if not turn.unacknowledged:
                raise
    if turn.unacknowledged or not turn.task_id:
        raise error


def _answered(following: Following, event: Event) -> Flow[None]:
    turn = following.turn
    turn.unacknowledged = ""
    yield from following.emit(turn.take(event))
    if turn.message is None and not turn.settled:
        yield Sleep(following.caller.settings.poll_interval / 8)
        yield from following.poll()


def _stream(following: Following, operation: SendStreamingMessage) -> Flow[None]:
    if (reply := (yield from _deliver(following, operation))) is None:
        return
    if reply.result is not None:
        return (yield from _answered(following, reply.result))
    turn, cut = following.turn, (yield from following.read(reply, first=True))
    # A Message that ends a stream is the answer, unless it belongs to a task that goes on.
    if turn.settled or (turn.message and not turn.reducer.task_id):
        return
    if (message := turn.message) and cut is None:
        task = yield from following.witness()
        if not (events := turn.take(task) if task else []):
            turn.message = message
            return
        yield from following.emit(events)
    if turn.unacknowledged or not turn.task_id:
        yield from _recover(following, outcome_unknown(cut or "the stream ended without an event"))
    elif turn.before is None:
        yield from following.resume(cut or ended(reply))
    else:
        yield from (following.poll(_PATIENCE) if cut else following.poll())

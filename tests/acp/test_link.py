"""The rules for driving an adapter, with no child and no connection."""

from sansio import ConnectionClosed, acp
from sansio.acp._link import Child, Failure, Limit, Link


def started():
    """A link in a turn, whose child is running."""
    link, prompt = Link(acp.CommandAdapter(None, ["cat"]), 30, 5), turn()
    orders = link.receive_request(prompt)
    assert next(orders) == acp.Spawn(["cat"])
    link.child = Child()
    assert list(orders) == []
    return link, prompt


def turn():
    return acp.PromptRequest("s", [acp.TextContent("hi")])


def test_an_exit_fails_the_open_request_once():
    link, prompt = started()
    assert list(link.child.writes) == [b"hi", None]
    [answer] = link.receive_exit(ConnectionClosed("it crashed"))
    assert answer.request is prompt
    assert "it crashed" in answer.outcome.message
    assert list(link.fail("again")) == []


def test_a_cancelled_turn_gets_a_time_limit():
    link, prompt = started()
    assert list(link.cancel(prompt, at_once=False)) == [Limit(prompt, 5)]
    assert link.child.doomed


def test_an_order_that_raises_ends_the_child_and_the_turn():
    link, prompt = started()
    orders, error = link.ask(link.adapter.receive_data, b"x"), TypeError("no update")
    assert next(orders).text == "x"
    assert orders.throw(error) == Failure(error)
    [answer] = orders
    assert answer.request is prompt
    assert answer.outcome.message == "the adapter failed"
    assert link.child.doomed


def test_a_turn_that_an_answer_starts_waits_and_outlives_the_exit():
    link, prompt = started()
    orders = link.receive_exit(ConnectionClosed("done", returncode=0))
    assert next(orders) == acp.Answer(prompt)
    assert list(link.receive_request(turn())) == []
    assert next(orders) == acp.Spawn(["cat"])
    link.child = Child()
    assert list(orders) == []

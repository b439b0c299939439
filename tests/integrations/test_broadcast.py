"""A broadcast: resuming, gaps, and subscribers who are slow."""

import threading

import pytest

from sansio import LocalProtocolError
from sansio.runtimes.integrations.broadcast import Broadcast
from sansio.sse import Event, SSEDecoder


def subscribe(rt, broadcast, *args, **options):
    return (broadcast.subscribe_blocking if rt.blocking else broadcast.subscribe)(*args, **options)


async def heard(rt, subscription):
    events = SSEDecoder().receive_data(b"".join(await rt.collect(subscription)))
    return [e.data if e.event == "message" else (e.event, e.data) for e in events]


async def test_a_subscriber_gets_exactly_what_it_missed_or_a_gap(rt):
    news = Broadcast(max_events=3)
    slow = subscribe(rt, news)
    ids = [news.publish(n) for n in range(5)]
    late = subscribe(rt, news)
    news.publish("5")
    news.close()
    kept = ["3", "4", "5"]
    assert await heard(rt, late) == await heard(rt, subscribe(rt, news, ids[4])) == ["5"]
    assert await heard(rt, subscribe(rt, news, ids[2])) == kept
    assert await heard(rt, subscribe(rt, news, replay=True)) == kept
    assert await heard(rt, subscribe(rt, news, ids[1])) == [("gap", '{"missed":1}'), *kept]
    assert await heard(rt, slow) == [("gap", '{"missed":3}'), *kept]
    for foreign in Broadcast().publish("from before a restart"), ids[0] + "0" * 5000, "é":
        assert await heard(rt, subscribe(rt, news, foreign)) == [("gap", '{"missed":null}'), *kept]
    with pytest.raises(LocalProtocolError, match="closed"):
        news.publish("late")


async def test_a_cut_before_the_first_event_loses_nothing(rt):
    news, decoder = Broadcast(), SSEDecoder()
    news.publish("old")
    assert decoder.receive_data(await anext(rt.iterate(subscribe(rt, news)))) == []
    news.publish("new", event="flash")
    news.close()
    assert await heard(rt, subscribe(rt, news, decoder.last_event_id)) == [("flash", "new")]


async def test_the_history_is_bounded_in_bytes_and_keeps_the_newest(rt):
    news = Broadcast(max_bytes=300)
    for text in "a" * 100, "b" * 100, "c" * 100:
        news.publish(text)
    before = subscribe(rt, news, replay=True)
    news.publish("d" * 1000)
    news.close()
    assert await heard(rt, before) == [("gap", '{"missed":2}'), "d" * 1000]


async def test_threads_publish_to_subscribers_who_wait(rt):
    news = Broadcast(keep_alive=0.001)
    listeners = [rt.spawn(heard, rt, subscribe(rt, news)) for _ in range(3)]

    def publish(name):
        for n in range(500):
            news.publish(f"{name}{n}")

    threads = [threading.Thread(target=publish, args=[name]) for name in "ab"]
    for thread in threads:
        thread.start()
    await rt.until(lambda: not any(thread.is_alive() for thread in threads))
    news.close()
    first, *others = [await listener for listener in listeners]
    assert others == [first, first] and not news._waiting
    for name in "ab":
        assert [text for text in first if text[0] == name] == [f"{name}{n}" for n in range(500)]


async def test_an_event_keeps_its_type_and_data(rt):
    news = Broadcast()
    news.publish(Event("price", "1\n2", "mine"))
    news.close()
    assert await heard(rt, subscribe(rt, news, replay=True)) == [("price", "1\n2")]

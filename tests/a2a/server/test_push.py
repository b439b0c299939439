"""Push notifications. The rule is tested as a function, and delivery only on loopback."""

import contextlib
import queue
import ssl

import attrs
import pytest
import trustme

from sansio.a2a import PushConfig
from sansio.a2a.server import PushPolicy, TaskLimits
from sansio.a2a.server._push import _Refused, post
from sansio.http import Backoff, flows
from sansio.http.server import Limits, ServerResponse
from sansio.runtimes.blocking.http import serve
from tests.a2a.server.support import Refused, chunks, each_store, echo, served, state, text
from tests.harness import PATIENCE, only

LOCAL = PushPolicy(
    give_up_after=0, allow=["127.0.0.1"], public=False, backoff=Backoff(initial=0.001, max_tries=3)
)
CREATE = "CreateTaskPushNotificationConfig"
# These are only ever judged, never looked up or dialled.
NOT_PUBLIC = """
    127.0.0.1 127.8.8.8 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.200
    198.18.0.1 192.0.2.1 224.0.0.1 240.0.0.1 255.255.255.255 ::1 :: fe80::1 fc00::1 fec0::1 ff0e::1
    ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1:: 2001::1 2001:db8::1
""".split()  # noqa: SIM905
PUBLIC = ["1.2.3.4", "2a00::1", "::ffff:1.2.3.4", "64:ff9b::1.2.3.4"]


def url_of(address):
    return f"http://[{address}]/" if ":" in address else f"http://{address}/"


def test_only_public_addresses_are_allowed():
    allows = PushPolicy().allows
    for address in NOT_PUBLIC + PUBLIC:
        expected = address in PUBLIC
        assert allows(url_of(address)) is expected, address
        assert allows("https://hooks.test/", ["1.2.3.4", address]) is expected, address
    for host in (
        "localhost",
        "LOCALHOST.",
        "a.localhost",
        "127.1",
        "2130706433",
        "0x7f.1",
        "0177.1",
    ):
        assert not allows(f"http://{host}/"), host
    for url in ("file:///etc/hosts", "hooks.test", "http://1.2.3.4@10.0.0.1/", "http://a\n/", ""):
        assert not allows(url), url


def test_what_the_operator_allows():
    policy = PushPolicy(allow=["10.1.0.0/16", "Hooks.Internal", "::1"])
    assert policy.allows("http://10.1.2.3/") and not policy.allows("http://10.2.0.1/")
    assert policy.allows("http://hooks.internal./", ["192.168.0.1"])
    assert policy.allows("http://other.test/", ["10.1.0.1"])
    assert not policy.allows("http://x.hooks.internal/", ["192.168.0.1"])
    assert not LOCAL.allows("https://hooks.test/") and not LOCAL.allows("http://1.2.3.4/")
    assert LOCAL.allows("http://localhost/", ["127.0.0.1"])
    with pytest.raises(ValueError, match="host names, addresses and networks"):
        PushPolicy(allow=["http://hooks.test"])


def test_only_the_addresses_that_were_judged_are_dialled():
    config = PushConfig(url="https://hooks.test/")
    with pytest.raises(_Refused):
        next(post(LOCAL, config, b""))
    flow = post(PushPolicy(), config, b"")
    assert next(flow) == flows.Resolve("hooks.test")
    assert flow.send(["1.2.3.4"]).addresses == ["1.2.3.4"]
    next(flow := post(PushPolicy(), config, b""))
    with pytest.raises(_Refused):
        flow.send(["1.2.3.4", "10.0.0.1"])


class Receiver:
    """Answers with each of `statuses` in turn, and then with `status`."""

    def __init__(self, rt):
        self._rt, self.statuses, self.status = rt, [], 204
        self.requests = queue.Queue()

    def __call__(self, request):
        status = self.statuses.pop(0) if self.statuses else self.status
        self.requests.put(request)
        return ServerResponse(status=status, headers={"Location": "/moved"})

    async def take(self, count):
        return [await self._rt.in_thread(self.requests.get, timeout=PATIENCE) for _ in range(count)]

    async def until(self, wanted):
        """Take requests up to the one that has this state."""
        requests = await self.take(1)
        while state(requests[-1].json()) != wanted:
            requests += await self.take(1)
        return requests


@contextlib.contextmanager
def receiving(rt):
    with serve(receiver := Receiver(rt)) as server:
        receiver.url = server.url + "/hook"
        yield receiver


@each_store
async def test_events_are_delivered_in_order_through_failures(rt, store_url):
    with receiving(rt) as receiver:
        receiver.statuses = [204, 500, 307, 204, 429]
        config = {"url": receiver.url, "token": "tok"}
        config["authentication"] = {"scheme": "Bearer", "credentials": "cred"}
        async with served(rt, echo(rt), push=LOCAL, store=store_url) as wire:
            task = await wire.send("a", {"taskPushNotificationConfig": config})
            log = [event for _, event in await wire.replay(task["id"], 0)]
            requests = await receiver.take(8)
        assert [each.json() for each in requests] == [log[n] for n in (0, 1, 1, 1, 2, 2, 3, 4)]
        assert receiver.requests.empty()
    for request in requests:
        assert (request.method, request.path) == ("POST", "/hook")
        assert request.headers["x-a2a-notification-token"] == "tok"
        assert request.headers["authorization"] == "Bearer cred"


async def test_0_3_gets_the_whole_task(rt):
    with receiving(rt) as receiver:
        async with served(rt, echo(rt), push=LOCAL) as wire:
            id = (await wire.send("ask"))["id"]
            config = {"taskId": id, "pushNotificationConfig": {"url": receiver.url}}
            await wire.call("tasks/pushNotificationConfig/set", **config)
            found = await wire.call("tasks/pushNotificationConfig/get", id=id)
            assert found["pushNotificationConfig"] == {"id": id, "url": receiver.url}
            await wire.send("a b c", taskId=id)
            tasks = []
            while not tasks or state(tasks[-1]) != "completed":
                tasks += [each.json() for each in await receiver.take(1)]
    assert {task["kind"] for task in tasks} == {"task"}
    assert (state(tasks[0]), text(tasks[0]), text(tasks[-1])) == ("working", "", "abc")
    assert [text(task) for task in tasks] == sorted(text(task) for task in tasks)


@only("asyncio")
async def test_a_dead_webhook_is_given_up_on_but_for_the_newest_event(rt, caplog):
    with receiving(rt) as receiver:
        receiver.statuses = [503] * 4
        config = {"url": receiver.url + "?key=hunter2"}
        async with served(rt, echo(rt), push=LOCAL) as wire:
            await wire.send("a b c", {"taskPushNotificationConfig": config})
            pushes = [each.json() for each in await receiver.take(5)]
    assert list(map(state, pushes)) == ["SUBMITTED"] * 4 + ["COMPLETED"]
    assert text(pushes[-1]["task"]) == "abc"  # What was missed is made up for.
    assert "missed events 1 to 6 after 4 tries: 503" in caplog.text
    assert "hunter2" not in caplog.text


@only("trio", "blocking")
async def test_delivery_goes_on_after_a_restart(rt, shared_url):
    patient = PushPolicy(allow=["127.0.0.1"], public=False, backoff=Backoff(initial=30))
    with receiving(rt) as receiver:
        receiver.statuses = [204, 204, 500]
        async with served(rt, echo(rt), push=patient, store=shared_url) as wire:
            await wire.send("a b", {"taskPushNotificationConfig": {"url": receiver.url}})
            await receiver.take(3)
        async with served(rt, echo(rt), push=patient, store=shared_url):
            events = [each.json() for each in await receiver.until("COMPLETED")]
    assert (chunks(enumerate(events)), state(events[-1])) == (["a", "b"], "COMPLETED")


@only("trio", "blocking")
async def test_the_last_push_outlasts_the_backoff(rt):
    with receiving(rt) as receiver:
        receiver.statuses = [503] * 14
        async with served(rt, echo(rt), push=attrs.evolve(LOCAL, give_up_after=600)) as wire:
            await wire.send("", {"taskPushNotificationConfig": {"url": receiver.url}})
            states = [state(each.json()) for each in await receiver.take(15)]
    assert states == ["SUBMITTED"] * 4 + ["COMPLETED"] * 11


@each_store
async def test_a_webhook_that_comes_after_the_end_hears_of_it(rt, store_url):
    with receiving(rt) as receiver:
        async with served(rt, echo(rt), push=LOCAL, store=store_url) as wire:
            await wire.call(CREATE, taskId=(await wire.send())["id"], url=receiver.url)
            assert len(await receiver.until("COMPLETED")) == 1
        assert receiver.requests.empty()


@only("asyncio")
async def test_waiting_chunks_go_out_together(rt):
    words = [f"w{n}" for n in range(1000)]
    with receiving(rt) as receiver:
        async with served(rt, echo(rt), push=LOCAL) as wire:
            id = (await wire.send("ask"))["id"]
            await wire.call(CREATE, taskId=id, url=receiver.url)
            await wire.send(" ".join(words), taskId=id)
            requests = await receiver.until("COMPLETED")
    assert chunks(enumerate(each.json() for each in requests)) == words and len(requests) < 500
    ranges = [map(int, each.headers["x-a2a-event-range"].split("-")) for each in requests]
    assert [n for first, last in ranges for n in range(first, last + 1)] == list(range(3, 1006))


@only("asyncio")
@pytest.mark.parametrize("way", ["refuses", "hangs"])
async def test_a_dead_receiver_holds_up_no_other(rt, way):
    async def dead(request):
        await rt.sleep(600 * (way == "hangs"))
        return ServerResponse(status=503, headers={"Retry-After": "600"})

    policy = attrs.evolve(LOCAL, timeout=600)
    async with rt.module("http").serve(dead, limits=Limits(close_timeout=0.01)) as broken:
        with receiving(rt) as receiver:
            async with served(rt, echo(rt), push=policy) as wire:
                for url in [broken.url] * 300 + [receiver.url]:
                    await wire.send("", {"taskPushNotificationConfig": {"url": url}})
                assert len(await receiver.until("COMPLETED")) == 2


async def test_what_is_refused_is_never_called(rt, caplog):
    with receiving(rt) as receiver:
        inline = {"taskPushNotificationConfig": {"url": receiver.url}}
        async with served(rt, echo(rt)) as wire:
            with pytest.raises(Refused, match=r"-32602.*does not push to that address"):
                await wire.send("a", inline)
            assert (await wire.call("ListTasks"))["totalSize"] == 0
        async with served(rt, echo(rt), push=PushPolicy(accept_refused=True)) as wire:
            await wire.send("a", inline)
            await rt.until(lambda: "does not allow it" in caplog.text)
        assert receiver.requests.empty()


@only("blocking")
async def test_configs_are_checked_and_paged(rt, store_url):
    limits = TaskLimits(max_webhooks=3)
    async with served(rt, echo(rt), push=LOCAL, limits=limits, store=store_url) as wire:
        good = {"taskId": (await wire.send())["id"], "url": "http://127.0.0.1/"}
        for bad in ({"token": "a\r\nb: c"}, {"url": "ftp://a"}, {"id": "a/b"}, {"id": "\0"}):
            with pytest.raises(Refused, match="-32602"):
                await wire.call(CREATE, **good | bad)
        for id in "cbab":
            await wire.call(CREATE, **good, id=id)
        with pytest.raises(Refused, match="max_webhooks"):
            await wire.call(CREATE, **good)
        listing = {"taskId": good["taskId"], "pageSize": 2}
        first = await wire.call("ListTaskPushNotificationConfigs", **listing)
        listing["pageToken"] = first["nextPageToken"]
        second = await wire.call("ListTaskPushNotificationConfigs", **listing)
        assert [each["id"] for each in first["configs"] + second["configs"]] == ["a", "b", "c"]
        assert "nextPageToken" not in second


@only("asyncio", "blocking")
async def test_a_webhook_over_tls_is_verified(rt, caplog):
    authority, receiver = trustme.CA(), Receiver(rt)
    theirs, ours = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(theirs)
    with serve(receiver, tls=theirs) as server:
        inline = {"taskPushNotificationConfig": {"url": server.url}}
        async with served(rt, echo(rt), push=LOCAL, push_tls=ours) as wire:
            await wire.send("", inline)
            await rt.until(lambda: caplog.text.count("CertificateError") == 2)
            assert receiver.requests.empty()
            authority.configure_trust(ours)
            await wire.send("", inline)
            states = [state(each.json()) for each in await receiver.take(2)]
    assert states == ["SUBMITTED", "COMPLETED"]

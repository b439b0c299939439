"""The client against the servers of the official SDKs, in every dialect."""

import contextlib
import json
import shutil
import urllib.request
import uuid
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest

from sansio import a2a
from sansio.a2a import ArtifactUpdate, Part, PushConfig, Task, TaskState
from sansio.http import Backoff
from sansio.runtimes.blocking.a2a import Client
from tests.a2a import peers
from tests.cutting_proxy import CuttingProxy

pytestmark = pytest.mark.timeout(900)  # The first test installs the SDKs.
QUICK = {"reconnect": Backoff(initial=0.01), "poll_interval": 0.1}
PYTHON = [("python", "1.0"), ("python", "0.3")]
OTHERS = [("compat", "0.3"), ("js", "1.0"), ("js", "0.3")]


class Peer(NamedTuple):
    sdk: str
    version: str
    binding: str
    url: str

    @property
    def dialect(self):
        return {"version": self.version, "binding": self.binding}

    def runs(self, text):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{self.url}/runs"
        ) as reply:
            return json.load(reply).get(text, 0)


@pytest.fixture(scope="module")
def start():
    urls = {}
    with contextlib.ExitStack() as stack:

        def start(sdk, version):
            if sdk == "js" and not (shutil.which("node") and shutil.which("npm")):
                pytest.skip("the JavaScript SDK needs node and npm")
            if (sdk, version) not in urls:
                server = {
                    "python": lambda: peers.sdk_server(version),
                    "compat": lambda: peers.sdk_server("1.0", "compat"),
                    "js": lambda: peers.js_server(version),
                }[sdk]()
                urls[sdk, version] = stack.enter_context(server)
            return urls[sdk, version]

        yield start


@pytest.fixture(
    params=[(*sdk, binding) for sdk in PYTHON + OTHERS for binding in ("jsonrpc", "rest")],
    ids="-".join,
)
def peer(request, start):
    return Peer(*request.param, start(*request.param[:2]))


@pytest.fixture
def client(peer):
    with Client(peer.url, **peer.dialect, **QUICK) as client:
        yield client


def text_of(events):
    assert not any(isinstance(event, ArtifactUpdate) and event.replaced for event in events)
    return "".join(event.text for event in events)


def test_the_card_and_the_interface(client, peer):
    card = client.card()
    assert (card.name, card.capabilities.streaming, card.skills[0].id) == ("echo", True, "echo")
    interface = client.interface()
    assert interface.protocol_version == peer.version
    assert interface.protocol_binding == {"jsonrpc": "JSONRPC", "rest": "HTTP+JSON"}[peer.binding]
    if peer.sdk == "js":
        with pytest.raises(a2a.A2AError):
            client.extended_card()
    else:
        assert client.extended_card().name == client.card().name == "echo, extended"


def test_every_kind_of_part_comes_back(client):
    parts = (
        Part(text="héllo wire"),
        Part(data={"n": 42, "data": {"deep": [1.5, None]}}),
        Part(raw=b"\xff\xfehi", media_type="application/octet-stream"),
        Part(url="urn:example:b", media_type="text/plain"),
    )
    task = client.send(parts, context_id="talk")
    assert (task.state, task.text, task.context_id) == (TaskState.COMPLETED, "héllo wire", "talk")
    assert client.get_task(task.id, history_length=5).history[0].parts == parts
    assert client.get_task(task.id, history_length=0).history == ()


@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
def test_an_agent_on_the_js_sdk_gets_the_bytes_of_a_file(start, binding):
    peer = Peer("js", "0.3", binding, start("js", "0.3"))
    part = Part(raw=uuid.uuid4().bytes)
    with Client(peer.url, **peer.dialect) as client:
        client.send(["hi", part])
    assert peer.runs(part.to_json()["raw"]) == 1


def test_a_send_that_does_not_wait_and_a_cancel(client):
    task = client.send("slow a b c d e f g h i j k l m n o p q r s t", wait=False)
    assert not task.state.settled
    assert client.cancel_task(task.id).state is TaskState.CANCELED


def test_errors(client):
    with pytest.raises(a2a.TaskNotFoundError, match="Check the id"):
        client.get_task("no such: task?")
    with pytest.raises(a2a.TaskNotFoundError):
        list(client.subscribe("nope"))
    task = client.send("hi")
    with pytest.raises(a2a.TaskNotCancelableError):
        client.cancel_task(task.id)
    with pytest.raises(a2a.UnsupportedOperationError):
        client.send("more", task_id=task.id)


def test_listing(client, peer):
    if peer.version == "0.3":
        # No SDK has it in 0.3, and over HTTP+JSON each fails in a way of its own.
        with pytest.raises(a2a.A2AError if peer.binding == "rest" else a2a.MethodNotFoundError):
            client.list_tasks()
        return
    context = {"context_id": str(uuid.uuid4())}
    ids = [client.send(text, **context).id for text in ("one", "ask", "three")]
    page = client.list_tasks(page_size=2, **context)
    assert (len(page.tasks), page.total_size, bool(page.next_page_token)) == (2, 3, True)
    assert {task.id for task in client.iter_tasks(page_size=1, **context)} == set(ids)
    (done, *_) = client.list_tasks(state="completed", include_artifacts=True, **context).tasks
    assert done.text == "three"
    assert [task.id for task in client.iter_tasks(state="input-required", **context)] == ids[1:2]
    later = datetime.now(UTC) + timedelta(hours=1)
    assert client.list_tasks(updated_after=later, **context).tasks == ()


def test_push_configs(client, peer):
    task = client.send("ask")
    authentication = a2a.PushAuthentication(scheme="Bearer", credentials="demo")
    config = PushConfig(id="p1", url=f"{peer.url}/hook", token="tok", authentication=authentication)
    stored = client.set_push_config(task.id, config)
    assert (stored.id, stored.task_id, stored.token) == ("p1", task.id, "tok")
    assert stored.authentication == authentication
    assert client.get_push_config(task.id, "p1") == stored
    assert client.set_push_config(task.id, PushConfig(url=config.url)).url == config.url
    if peer[:3] == ("python", "0.3", "rest"):
        with pytest.raises(a2a.MethodNotFoundError):
            client.delete_push_config(task.id, "p1")
    else:
        assert stored in client.list_push_configs(task.id)
        client.delete_push_config(task.id, "p1")
        assert stored not in client.list_push_configs(task.id)


def test_without_a_card_the_dialect_is_found(peer, client):
    binding = {"binding": "rest"} if peer.binding == "rest" else {}
    with Client(client.interface().url, use_card=False, **binding) as bare:
        text = str(uuid.uuid4())
        assert text_of(list(bare.stream(text))) == text
    assert peer.runs(text) == 1


async def test_a_stream_a_question_and_a_subscription(peer, rt):
    async with rt.enter(rt.module("a2a").Client(peer.url, **peer.dialect, **QUICK)) as client:
        async with rt.enter(client.stream("ask")) as stream:
            task_id = stream.task_id
            assert text_of(await rt.collect(stream)) == "Echo what?"
        assert stream.result.state is stream.state is TaskState.INPUT_REQUIRED
        again = await rt(client.send("ask again", task_id=task_id))
        assert (again.id, again.status.text) == (task_id, "Echo what?")
        events = await rt.collect(client.stream("this, please", task_id=task_id))
        assert (text_of(events), events[-1].state) == ("this, please", TaskState.COMPLETED)

        text = "drip " + " ".join(map(str, range(30)))
        task = await rt(client.send(text, wait=False))
        for _ in "while it runs", "and when it has ended":
            events = await rt.collect(client.subscribe(task.id))
            assert isinstance(events[0], Task)
            assert (text_of(events), events[-1].state) == (text, TaskState.COMPLETED)


async def test_a_cut_stream_gives_the_text_whole_and_once(peer, client, rt):
    path = client.interface().url.removeprefix(peer.url)
    client.close()
    for seed, words in enumerate((map(str, range(40)), ["again"] * 40)):
        text = f"drip {uuid.uuid4().hex[:4]} {' '.join(words)}"
        port = int(peer.url.rpartition(":")[2])
        with CuttingProxy(port, seed=seed, cuts=4, span=(1500, 4000)) as proxy:
            options = {"use_card": False, **peer.dialect, **QUICK}
            async with rt.enter(rt.module("a2a").Client(proxy.url + path, **options)) as cut:
                stream = cut.stream(text)
                assert text_of(await rt.collect(stream)) == text
        assert (stream.result.state, stream.result.text) == (TaskState.COMPLETED, text)
        assert proxy.cuts_made >= 1
        assert peer.runs(text) == 1

"""Routes, dialects, cards and authentication."""

import base64
import json

import attrs
import pytest

from sansio.a2a import (
    AgentCapabilities,
    AgentExtension,
    PushConfig,
    ServerError,
    TaskNotCancelableError,
    TaskNotFoundError,
    TaskState,
)
from sansio.a2a.server import Agent, Identity, PushPolicy, api_key_auth, basic_auth, bearer_auth
from sansio.http.server import RequestRejected
from tests.a2a.server.support import (
    CARD,
    Refused,
    each_store,
    echo,
    make_app,
    message,
    served,
    state,
)
from tests.harness import only

CARD_PATH = "/.well-known/agent-card.json"
JSON = {"Content-Type": "application/json"}


def basic(login):
    return {"Authorization": "Basic " + base64.b64encode(login.encode()).decode()}


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
async def test_every_operation_in_every_dialect(rt, version, binding):
    agent = {
        "authenticate": bearer_auth({"t": "ann"}),
        "extended_card": attrs.evolve(CARD, name="more"),
    }
    push = PushPolicy(public=False, accept_refused=True)
    async with served(rt, echo(rt), agent=agent, push=push) as wire:
        options = {"version": version, "binding": binding, "headers": {"Authorization": "Bearer t"}}
        async with rt.enter(rt.module("a2a").Client(wire.url, **options)) as client:
            assert (await rt(client.extended_card())).name == "more"
            asked = await rt(client.send("ask"))
            assert (asked.state, asked.status.text) == (TaskState.INPUT_REQUIRED, "What?")
            async with rt.enter(client.stream("a b", task_id=asked.id)) as stream:
                await rt.collect(stream)
            assert stream.task.text == (await rt(client.get_task(asked.id))).text == "ab"
            id = (await rt(client.send("hang", wait=False))).id
            async with rt.enter(client.subscribe(id)) as stream:
                assert (await rt(client.cancel_task(id))).state is TaskState.CANCELED
                assert (await rt.collect(stream))[-1].state is TaskState.CANCELED
            assert [task.id for task in (await rt(client.list_tasks())).tasks] == [id, asked.id]
            config = PushConfig(id="a b", task_id=id, url="http://127.0.0.1/hook", token="s")
            assert await rt(client.set_push_config(id, config)) == config
            assert await rt(client.get_push_config(id, "a b")) == config
            assert await rt(client.list_push_configs(id)) == [config]
            for _ in range(2):
                await rt(client.delete_push_config(id, "a b"))
            with pytest.raises(TaskNotFoundError):
                await rt(client.get_push_config(id, "a b"))
            with pytest.raises(TaskNotCancelableError):
                await rt(client.cancel_task(id))


@only("asyncio")
async def test_bad_requests(rt):
    call = {"jsonrpc": "2.0", "id": "x", "method": "GetTask", "params": {"id": "t"}}
    deep = json.loads("[" * 500 + "]" * 500)
    sending = call | {"method": "SendMessage"}
    cases = [
        (b"{", JSON, None, -32700),
        (b"", JSON, None, -32700),
        ([call], JSON, None, -32600),
        (call | {"id": {}}, JSON, None, -32600),
        (call | {"jsonrpc": "1.0"}, JSON, "x", -32600),
        (call | {"method": 5}, JSON, "x", -32600),
        (call | {"method": "Nothing"}, JSON, "x", -32601),
        (call | {"params": []}, JSON, "x", -32602),
        (call | {"params": {"id": ""}}, JSON, "x", -32602),
        (sending | {"params": {"message": message(contextId="\0")}}, JSON, "x", -32602),
        (sending | {"params": {"message": message(parts=[{"data": deep}])}}, JSON, "x", -32602),
        (call, {"Content-Type": "text/plain"}, None, -32005),
        (call, {"Origin": "http://page.test"}, None, -32005),
        (call, JSON | {"A2A-Version": "1.1"}, "x", -32009),
        (call, JSON | {"A2A-Version": "1.0.1"}, "x", -32001),
        (call | {"method": "GetExtendedAgentCard", "params": {}}, JSON, "x", -32004),
    ]
    async with served(rt, echo(rt), cors=["http://page.test"]) as wire:
        for body, headers, id, code in cases:
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            response = await wire.fetch(body=data, headers=headers)
            reply = response.json()
            assert (response.status, reply["id"], reply["error"]["code"]) == (200, id, code), body
        for path, options, status in [
            ("/", {}, 405),
            ("/message:send", {}, 405),
            ("/healthz", {"json": {}}, 405),
            ("/nothing", {}, 404),
            ("/tasks/t", {}, 404),
            ("/tasks/t?historyLength=x", {}, 400),
            ("/tasks?A2A-Version=2.0", {}, 400),
            ("/tasks?A2A-Version=1.0&status=&pageSize=1", {}, 200),
            ("/message:send", {"json": []}, 400),
            ("/message:send", {"body": b"{}", "headers": {"Content-Type": "text/plain"}}, 415),
        ]:
            assert (await wire.fetch(path, **options)).status == status, path
        assert (await wire.fetch("/v1/tasks")).json() == []
        assert (await wire.fetch("/v1/tasks?pageSize=5")).json()["tasks"] == []
        for kind in ("application/json", "application/a2a+json"):
            assert (await wire.fetch("/tasks", headers={"Accept": kind})).media_type == kind


async def test_the_card(rt):
    async with served(rt, echo(rt)) as wire:
        response = await wire.fetch(CARD_PATH)
        card = response.json()
        assert (await wire.fetch("/.well-known/agent.json")).json() == card
        assert [tuple(each.values()) for each in card["supportedInterfaces"]] == [
            (wire.url, binding, version)
            for version in ("1.0", "0.3")
            for binding in ("JSONRPC", "HTTP+JSON")
        ]
        assert card["url"] == wire.url
        assert card["capabilities"] == {"streaming": True, "pushNotifications": True}
        assert response.headers["cache-control"] == "max-age=300"
        for headers, status in [
            ({"If-None-Match": '"x", W/' + response.headers["etag"]}, 304),
            ({"If-Modified-Since": response.headers["last-modified"]}, 304),
            ({"If-None-Match": '"x"', "If-Modified-Since": response.headers["last-modified"]}, 200),
        ]:
            assert (await wire.fetch(CARD_PATH, headers=headers)).status == status
        assert (await wire.fetch("/healthz")).json() == {"status": "ok"}


@only("blocking")
async def test_the_card_says_what_is_served(rt):
    options = {"public_url": "https://agents.test/team/a/", "push": None, "versions": ["1.0"]}
    async with served(rt, echo(rt), **options) as wire:
        for prefix in ("", "/team/a"):
            card = (await wire.fetch(prefix + CARD_PATH)).json()
            urls = [each["url"] for each in card["supportedInterfaces"]]
            assert urls == ["https://agents.test/team/a"] * 2 and "url" not in card
            assert not card["capabilities"]["pushNotifications"]
            assert state(await attrs.evolve(wire, url=wire.url + prefix).send()) == "COMPLETED"
        with pytest.raises(Refused, match="-32003"):
            await wire.call("ListTaskPushNotificationConfigs", taskId="t")
        with pytest.raises(Refused, match="-32009"):
            await wire.call("tasks/list")
    for bad in ({"public_url": "agents.test"}, {"public_url": "http://a/?b"}, {"versions": "1.0"}):
        with pytest.raises(ValueError, match=r"public URL|versions"):
            make_app(rt, echo(rt), **bad)


@only("asyncio")
async def test_a_public_path_that_is_also_the_start_of_the_routes_of_0_3(rt):
    async with served(rt, echo(rt), public_url="https://agents.test/v1") as wire:
        for passed_on in "", "/v1":
            for version, route, key in ("1.0", "", "parts"), ("", "/v1", "content"):
                path, headers = f"{passed_on}{route}/message:send", {"A2A-Version": version}
                response = await wire.fetch(path, headers, json={"message": message()})
                assert key in response.json()["task"]["history"][0]


@only("trio")
async def test_extensions(rt):
    extensions = (AgentExtension(uri="urn:a", required=True), AgentExtension(uri="urn:b"))
    card = attrs.evolve(CARD, capabilities=AgentCapabilities(extensions=extensions))

    async def handler(ctx):
        return " ".join(ctx.extensions)

    async with served(rt, handler, card=card) as wire:
        with pytest.raises(Refused, match=r"-32008.*urn:a"):
            await wire.send()
        for name in ("A2A-Extensions", "X-A2A-Extensions"):
            body = {"message": message()}
            response = await wire.fetch("/message:send", {name: "urn:x, urn:a"}, json=body)
            assert (
                response.headers[name] == response.json()["message"]["parts"][0]["text"] == "urn:a"
            )


async def test_authentication(rt, caplog):
    async def login(user, password):
        if user == "down":
            raise ServerError("The directory is down")
        if user == "busy":
            raise RequestRejected(503, "later")
        if user == "bug":
            return True
        return Identity(user, data="private") if password == "pä:ss" else None

    async def handler(ctx):
        assert "private" not in repr(ctx.caller)
        return f"{ctx.caller.name} {ctx.caller.data}"

    ways = [basic_auth(rt.handler(login), realm='the "agent"'), basic_auth({"eve": "x"})]
    ways += [bearer_auth({"token": "bob"})]
    ways += [
        api_key_auth({"k": at}, name="key", location=at) for at in ("header", "query", "cookie")
    ]
    async with served(rt, handler, agent={"authenticate": ways, "extended_card": CARD}) as wire:

        async def send(headers, query=""):
            return await wire.fetch("/message:send" + query, headers, json={"message": message()})

        for headers, query, expected in [
            (basic("änn:pä:ss"), "", "änn private"),
            (basic("eve:x"), "", "eve None"),
            ({"Authorization": "bearer token"}, "", "bob None"),
            ({"Key": "k"}, "", "header None"),
            ({}, "?key=k", "query None"),
            ({"Cookie": "a=b; key=k"}, "", "cookie None"),
        ]:
            assert (await send(headers, query)).json()["message"]["parts"][0]["text"] == expected
        wrong = ["", "Bearer", "Bearer other", "Basic !", "Basic é", "Basic /w==", "Token token"]
        for headers in [basic("ann:x"), basic("ann"), *({"Authorization": w} for w in wrong)]:
            assert (await send(headers)).status == 401
        for path in ("/", "/v1/card", "/extendedAgentCard", "/tasks", "/nothing"):
            response = await wire.fetch(path, json={} if path == "/" else None)
            challenge = response.headers["www-authenticate"]
            assert response.status == 401 and "Bearer" in challenge
            assert challenge.startswith('Basic realm="the \\"agent\\""')
        assert not caplog.records
        for user, status in (("down", 500), ("busy", 503), ("bug", 500)):
            assert (await wire.fetch("/", basic(f"{user}:x"), json={})).status == status
        assert (await wire.fetch("/healthz")).status == 200
        card = (await wire.fetch(CARD_PATH)).json()
        assert len(card["securitySchemes"]) == len(card["securityRequirements"]) == 6
        assert card["capabilities"]["extendedAgentCard"]


@each_store
async def test_a_caller_has_only_its_own_tasks(rt, store_url):
    agent = {"authenticate": bearer_auth(lambda token: token)}
    async with served(rt, echo(rt), agent=agent, store=store_url, deduplicate=True) as wire:
        ann, bob = (wire.with_headers({"Authorization": f"Bearer {n}"}) for n in ("ann", "bob"))
        task = await ann.send("ask", messageId="same", contextId="same")
        id = task["id"]
        for method, params in [
            ("GetTask", {"id": id}),
            ("CancelTask", {"id": id}),
            ("SubscribeToTask", {"id": id}),
            ("SendMessage", {"message": message(taskId=id)}),
            ("CreateTaskPushNotificationConfig", {"taskId": id, "url": "http://127.0.0.1/"}),
            ("GetTaskPushNotificationConfig", {"taskId": id, "id": "h"}),
            ("ListTaskPushNotificationConfigs", {"taskId": id}),
            ("DeleteTaskPushNotificationConfig", {"taskId": id, "id": "h"}),
        ]:
            with pytest.raises(Refused, match=r"-32001 Task not found$"):
                await bob.with_headers({"Last-Event-ID": "0"}).call(method, **params)
        own = await bob.send(messageId="same")
        listed = await bob.call("ListTasks")
        assert [each["id"] for each in listed["tasks"]] == [own["id"]] != [id]
        assert await ann.get(id) == task


def test_an_agent_is_checked_when_it_is_made():
    def generator(ctx):
        yield

    with pytest.raises(ValueError, match="needs authenticate"):
        Agent(CARD, print, extended_card=CARD)
    with pytest.raises(TypeError, match=r"Authenticator\(function\)"):
        Agent(CARD, print, authenticate=print)
    with pytest.raises(TypeError, match="does not yield"):
        Agent(CARD, generator)

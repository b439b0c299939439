"""The server answers whatever a request holds, and can show what it stored in any dialect."""

import copy
import json
import random

from sansio.a2a.server import PushPolicy
from sansio.http.server import ServerRequest, ServerResponse
from tests.a2a.server.support import each_store, make_app, message

VALUES = [
    None,
    True,
    -1,
    0,
    10**30,
    1.5,
    "",
    "x",
    "\0",
    "\ud800",
    "é" * 3000,
    [],
    [None],
    ["x"],
    {},
]
VALUES += [{"data": 1}, {"file": {"text": 1}}, "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59Z"]
KEYS = "kind type file data raw url text content parts metadata role task_id tenant"


def calls(id):
    config = {"url": "http://127.0.0.1/", "id": "h", "token": "t"}
    config["authentication"] = {"scheme": "Bearer", "credentials": "c"}
    parts = [{"text": "a"}, {"data": [1], "metadata": {"k": 1}}, {"raw": "eA==", "filename": "f"}]
    sent = {"message": message(parts=parts, contextId="c", extensions=["e"]), "metadata": {}}
    sent["configuration"] = {"historyLength": 1, "taskPushNotificationConfig": config}
    listing = {"contextId": "c", "status": "TASK_STATE_COMPLETED", "pageSize": 1, "pageToken": ""}
    listing |= {"statusTimestampAfter": "2020-01-01T00:00:00Z", "includeArtifacts": True}
    return [
        *[("SendMessage", sent), ("message/send", sent)] * 3,
        ("ListTasks", listing),
        ("GetTask", {"id": id, "historyLength": 1}),
        ("CancelTask", {"id": id}),
        ("CreateTaskPushNotificationConfig", config | {"taskId": id}),
        ("tasks/pushNotificationConfig/set", {"taskId": id, "pushNotificationConfig": config}),
        ("tasks/pushNotificationConfig/list", {"id": id, "pageSize": 1, "pageToken": ""}),
        ("GetTaskPushNotificationConfig", {"taskId": id, "id": "h"}),
        ("DeleteTaskPushNotificationConfig", {"taskId": id, "id": "h"}),
    ]


def damage(value, chance):
    """Replace or add one member, at any depth."""
    keys = list(value) if isinstance(value, dict) else list(range(len(value)))
    key = chance.choice(keys) if keys else None
    if keys and isinstance(value[key], dict | list) and chance.random() < 0.8:
        return damage(value[key], chance)
    if isinstance(value, dict) and (not keys or chance.random() < 0.4):
        key = chance.choice(KEYS.split())
    if key is not None:
        value[key] = copy.deepcopy(chance.choice(VALUES))
    return None


@each_store
async def test_no_request_is_an_internal_error(rt, store_url, rounds=300):
    async def handler(ctx):
        await rt(ctx.artifact(ctx.message.parts))

    async def answer(path, body=None):
        data = b"" if body is None else json.dumps(body).encode()
        response = await rt(app(ServerRequest("POST" if data else "GET", path, body=data)))
        assert isinstance(response, ServerResponse)
        assert response.status < 500 and b"-32603" not in response.body, body
        return json.loads(response.body)

    async def call(method, params):
        return await answer("/", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

    chance = random.Random(0)
    never = PushPolicy(public=False, accept_refused=True)
    async with rt.enter(make_app(rt, handler, store=store_url, push=never)) as app:
        id = (await call("SendMessage", {"message": message()}))["result"]["task"]["id"]
        for _ in range(rounds):
            method, params = chance.choice(calls(id))
            damage(params, chance)
            result = (await call(method, params)).get("result")
            if method in ("SendMessage", "message/send") and result:
                made = result.get("task", result)["id"]
                assert "result" in await call("tasks/get", {"id": made}), params
                assert (await answer(f"/v1/tasks/{made}"))["id"] == made
                await answer(f"/v1/tasks/{made}/pushNotificationConfigs")

"""Stores of version 1 open whole."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from sansio.a2a.server import PushPolicy, bearer_auth
from sansio.runtimes.stores import open_store
from tests.a2a.server.support import Refused, message, served, state, status_text
from tests.a2a.server.test_push import receiving
from tests.harness import only

DUMPS = Path(__file__).parent / "version_1"
AGENT = {"authenticate": bearer_auth({"a": "ann", "b": "bob"})}


def restore(url, webhook_url="http://127.0.0.1:1"):
    """Load the dump, with its webhooks pointed at a receiver. Return the tasks that it holds."""
    kind = url.partition(":")[0]
    sql = (DUMPS / f"{kind}.sql").read_text("utf-8")
    old, new = b"http://127.0.0.1:1".hex(), webhook_url.encode().hex()
    sql = sql.replace(old, new).replace(old.upper(), new)
    if kind == "sqlite":
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
            db.executescript(sql)
    else:
        import psycopg

        with psycopg.connect(url) as db:
            db.execute(sql)
    return json.loads((DUMPS / f"{kind}.json").read_text("utf-8"))


@only("blocking")
async def test_tasks_questions_and_webhooks_go_on(rt, shared_url):
    async def handler(ctx):
        said = [each.text for each in await rt(ctx.conversation())]
        await rt(ctx.complete("|".join([*said, ctx.text])))

    push = PushPolicy(allow=["127.0.0.1"], public=False)
    options = {"store": shared_url, "agent": AGENT, "push": push, "deduplicate": True}
    with receiving(rt) as receiver:
        tasks = restore(shared_url, receiver.url)
        done, waiting = tasks["done"], tasks["waiting"]
        async with served(rt, handler, **options) as wire:
            ann, bob = (wire.with_headers({"Authorization": f"Bearer {key}"}) for key in "ab")
            assert await bob.get(tasks["bobs"]["id"]) == tasks["bobs"]
            for tenant in ("", "acme"):
                page = await ann.call("ListTasks", includeArtifacts=True, tenant=tenant)
                assert page["tasks"] == [waiting, done]
            with pytest.raises(Refused, match="-32001"):
                await bob.get(done["id"])
            with pytest.raises(Refused, match="another caller"):
                await bob.send(contextId="anns")
            assert await ann.send(messageId="first") == done

            pushes = await receiver.until("COMPLETED")
            assert {each.path for each in pushes} == {"/hook/due"}
            assert state(pushes[0].json()) == "SUBMITTED"

            answer = message("this", taskId=waiting["id"])
            task = (await ann.call("SendMessage", message=answer, tenant="acme"))["task"]
            assert status_text(task) == "hello|Grüß dich|ask|so far \nWhich?|this"
            last = (await receiver.until("COMPLETED"))[-1]
            assert (last.path, last.headers["x-a2a-notification-token"]) == ("/hook/later", "tok")


def test_replicas_that_start_together_migrate_once(shared_url):
    ids = [task["id"] for task in restore(shared_url).values()]

    def count(_):
        with open_store(shared_url) as store:
            return len(store.get(ids))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [3] * 4

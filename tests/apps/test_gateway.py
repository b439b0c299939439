"""The gateway over real sockets, before a stand-in for Compass."""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys

import pytest

from sansio.a2a import TaskNotFoundError, TaskState
from sansio.http import HTTPError
from sansio.runtimes.aio import TrafficLog, a2a, http
from sansio.runtimes.apps.gateway import SKILLS, Argument, Settings, Skill, _upstream, serve
from sansio.runtimes.blocking.http import Client
from tests.a2a.peers import free_port
from tests.apps.compass import ADA, BOB, Compass, basic, reply, rpc, skill
from tests.harness import only
from tests.http.scripted import CLOSE, HANG, whole

on_both, on_asyncio = only("asyncio", "trio"), only("asyncio")
NOTES, VISION = "search_personal_knowledge", "review_vision_focus"


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@contextlib.asynccontextmanager
async def gateway(*, settings=(), dialect=(), **options):
    """Give the stand-in, the gateway's URL, and a client that signs in as Ada."""
    with Compass() as compass:
        settings = Settings(
            **{"port": 0, "compass_api_base_url": compass.base_url, **dict(settings)}
        )
        async with (
            serve(settings, **options) as server,
            a2a.Client(server.url, headers=basic(ADA), **dict(dialect)) as client,
        ):
            yield compass, server.url, client


async def refusal(url, account):
    async with http.Client() as client:
        with pytest.raises(HTTPError) as caught:
            await client.fetch(url, json=rpc(), headers=basic(account) if account else {})
    return caught.value


@on_both
@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
async def test_a_skill_in_each_dialect(rt, version, binding):
    async with gateway(dialect={"version": version, "binding": binding}) as (compass, url, ada):
        task = await ada.send("hello", metadata=skill(NOTES, query="é", limit=3))
        text = f"Read skill: {NOTES}\nAuthenticated identity: {ADA[0]}\n\nDonnées of {ADA[0]}\n"
        assert (task.state, task.status.message.text) == (TaskState.COMPLETED, text)
        assert [artifact.text for artifact in task.artifacts] == [text]
        assert compass.calls == [
            ("POST", "/api/v1/auth/login", "", {"email": ADA[0], "password": ADA[1]}),
            ("POST", "/api/v1/agentic/notes", "access-token-1", {"query": "é", "limit": 3}),
        ]
        assert [each.id for each in (await ada.extended_card()).skills] == list(SKILLS)
        async with a2a.Client(url, headers=basic(BOB), version=version, binding=binding) as bob:
            assert not (await bob.list_tasks()).tasks
            with pytest.raises(TaskNotFoundError):
                await bob.get_task(task.id)


@on_asyncio
async def test_a_broken_contract_says_which_rule(rt):
    async with gateway() as (compass, _, client):
        for text, metadata, rule in [
            ("x", {"compass": 1}, "metadata.compass must be an object"),
            ("x", {"compass": {"arguments": {}}}, "one of skill and command, and it has neither"),
            ("x", {"compass": {"skill": "a", "command": "b"}}, "and it has both"),
            ("x", skill(None), "metadata.compass.skill must be a non-empty string"),
            ("x", {"compass": {"skill": NOTES, "arguments": []}}, "arguments must be an object"),
            ("x", {"compass": {"command": "erase"}}, "write command 'erase' is not enabled"),
            ("x", skill("review_planning", view_type="x"), "one of day, week, month, year"),
            ("x", skill(VISION), "vision_id is required"),
            ("x", skill(VISION, vision_id="1", include_notes=0), "include_notes must be true or"),
            *(("x", skill(VISION, vision_id=v), "path segment") for v in (".", "..", "a/../b")),
            ("/erase", None, "skill 'erase' is unknown"),
            (f"/{NOTES} 1", None, "must be a JSON object"),
            (f"/{NOTES} " + "[" * 100_000, None, "must be a JSON object"),
            (f'/{NOTES} {{"a": NaN}}', None, "cannot be sent"),
            (f'/{VISION} {{"vision_id": "\\ud800"}}', None, "cannot be sent"),
        ]:
            task = await client.send(text, metadata=metadata)
            assert task.state is TaskState.FAILED
            assert rule in task.status.message.text.split("\n")[2]
        assert len(compass.calls) == 1


@on_asyncio
async def test_plain_text_gets_the_help(rt):
    async with gateway() as (compass, _, client):
        task = await client.send("What can you do?")
        assert task.state is TaskState.COMPLETED
        assert all(word in task.text for word in [*SKILLS, "vision_id", "none is enabled"])
        assert compass.url not in task.text


@on_asyncio
async def test_a_table_of_ones_own(rt):
    rules = {"id": Argument(int, required=True), "q": Argument()}
    skills = {"find": Skill("get", "/items/{id}", "Finds.", arguments=rules), **SKILLS}
    commands = {"rename": Skill("PUT", "/items/{id}", "Renames.", arguments=rules)}
    async with gateway(skills=skills, commands=commands) as (compass, _, client):
        await client.send('/find {"id": 0, "q": "a&b=#"}')
        await client.send('/find {"id": 1}')
        await client.send("x", metadata=skill(VISION, vision_id="a/b?c#d%"))
        await client.send("x", metadata={"compass": {"command": "rename", "arguments": {"id": 2}}})
        assert (await client.send('/rename {"id": 2}')).state is TaskState.FAILED
        flags = "include_subtasks=true&include_notes=true&include_time_records=true"
        assert [(method, target[7:], body) for method, target, _, body in compass.calls[1:]] == [
            ("GET", "/items/0?q=a%26b%3D%23", None),
            ("GET", "/items/1", None),
            ("GET", f"/agentic/visions/a%2Fb%3Fc%23d%25?{flags}", None),
            ("PUT", "/items/2", {}),
        ]
    with pytest.raises(ValueError, match="needs 'id'"):
        Skill("GET", "/items/{id}", "Finds.", arguments={"id": Argument()})


@on_asyncio
async def test_a_login_that_fails_is_told_from_a_wrong_password(rt, monkeypatch):
    async with gateway() as (compass, url, _):
        for account in (None, (ADA[0], ""), ("", "x"), (ADA[0], BOB[1])):
            error = await refusal(url, account)
            assert (error.status, error.www_authenticate[:6]) == (401, "Basic ")
        assert compass.login_count == 1
        for answer, status in [
            *((reply({}, status), 401) for status in (400, 403, 422)),
            *((reply({}, status), 503) for status in (500, 502, 503)),
            (reply({}, 429), 429),
            (reply({}, 404), 502),
            (reply({}, 307, Location="/api/v1/auth/login"), 502),
            *((reply(body), 502) for body in ({}, [], {"access_token": "a\r\nb: c"})),
            (whole(b"<html>"), 502),
            (b"nonsense\r\n\r\n", 502),
            (CLOSE, 503),
            (HANG, 503),
        ]:
            monkeypatch.setattr(_upstream, "_TIMEOUT", 0.1 if answer is HANG else 30)
            compass.logins = [answer]
            error = await refusal(url, ADA)
            assert (error.status, bool(error.www_authenticate)) == (status, status == 401)


@on_asyncio
async def test_an_upstream_that_is_not_there_or_is_the_gateway(rt):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        upstream = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        async with gateway(settings={"compass_api_base_url": upstream}) as (_, url, _):
            error = await refusal(url, ADA)
            assert error.status == 503 and b"127.0.0.1" not in error.body
    port = free_port()
    settings = {"port": port, "compass_api_base_url": f"http://127.0.0.1:{port}/api/v1"}
    async with gateway(settings=settings) as (_, url, _):
        error = await refusal(url, ADA)
        assert error.status == 502 and b"A2A_COMPASS_API_BASE_URL" in error.body


@on_both
async def test_concurrent_requests_log_in_once_and_refresh_once(rt):
    async with gateway() as (compass, _, client):
        for logins in (1, 2):
            tasks = [rt.spawn(client.send, f"/{NOTES}") for _ in range(10)]
            assert {(await task).state for task in tasks} == {TaskState.COMPLETED}
            assert compass.login_count == logins
            compass.tokens.clear()


@on_both
async def test_a_cancel_ends_the_upstream_call(rt):
    async with gateway() as (compass, _, client):
        compass.answers = [HANG]
        task = await client.send(f"/{NOTES}", wait=False)
        await rt.until(lambda: len(compass.calls) == 2)
        waiting = len(compass.open)
        assert (await client.cancel_task(task.id)).state is TaskState.CANCELED
        await rt.until(lambda: len(compass.open) < waiting)


@on_asyncio
async def test_failures_give_their_reason_and_no_secret(rt, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    echo = f"{ADA[1]} with access-token-1"
    store = f"sqlite:///{tmp_path}/tasks.db"
    with TrafficLog(file=tmp_path / "traffic.log") as log:
        async with gateway(store=store, log=log) as (compass, url, client):
            said = [(await refusal(url, (ADA[0], BOB[1]))).body.decode()]
            for answer, reason in [
                (reply({"detail": "No such note"}, 404), "HTTP 404: No such note"),
                (reply({"detail": "Refused access-token-1"}, 403), "Refused ***"),
                (whole(b"access-token-1", 500), "HTTP 500"),
                (whole(b"access-token-1"), "no content"),
                (b"access-token-1\r\n\r\n", "malformed"),
                (CLOSE, "unreachable"),
            ]:
                compass.answers = [answer]
                task = await client.send(f"/{NOTES}")
                assert task.state is TaskState.FAILED and reason in task.status.message.text
                said.append(repr(task))
            compass.tokens.clear()
            compass.users.clear()
            task = await client.send(f"/{NOTES}")
            assert task.state is TaskState.FAILED and "refused the user name" in task.text
            assert (await refusal(url, ADA)).status == 401
    async with gateway() as (compass, url, client):
        compass.answers = [reply({"detail": [{"input": echo}]}, 422)]
        assert (await client.send(f"/{NOTES}")).text.endswith('[{"input": "*** with ***"}]')
    kept = [path.read_bytes().decode("utf-8", "replace") for path in tmp_path.iterdir()]
    assert sum("No such note" in text for text in kept) >= 2
    for text in [*said, *kept, caplog.text]:
        for secret in ("-of-ada", BOB[1], "access-token", basic(ADA)["Authorization"][6:]):
            assert secret not in text


def test_settings():
    assert Settings.from_environ({"A2A_PUBLIC_URL": "", "A2A_OTHER": "1"}) == Settings()
    given = {
        "host": "::1",
        "port": 9,
        "public_url": "https://example.com/a",
        "compass_api_base_url": "https://example.com/b",
        "token_cache_ttl_seconds": 1.5,
        "token_cache_refresh_skew_seconds": 0,
        "token_cache_max_entries": 3,
    }
    environ = {f"A2A_{name.upper()}": f"{value}\r" for name, value in given.items()}
    assert Settings.from_environ(environ) == Settings(**given)
    for name, value in [
        *(("A2A_PORT", bad) for bad in ("http", "65536", "1.5")),
        *(("A2A_TOKEN_CACHE_TTL_SECONDS", bad) for bad in ("-1", "nan", "15m")),
        ("A2A_TOKEN_CACHE_MAX_ENTRIES", "0"),
        ("A2A_PUBLIC_URL", "example.com"),
        ("A2A_COMPASS_API_BASE_URL", "https://user:hunter2@example.com"),
    ]:
        with pytest.raises(ValueError, match=name) as caught:
            Settings.from_environ({name: value})
        assert "hunter2" not in str(caught.value)


@pytest.mark.posix("signals")
def test_the_command():
    command = [sys.executable, "-m", "sansio.runtimes.cli", "a2a", "gateway"]
    with Compass() as compass, Client() as client:
        env = os.environ | {
            "A2A_PORT": "nonsense",
            "A2A_PUBLIC_URL": "https://example.com/compass/",
            "A2A_COMPASS_API_BASE_URL": f"{compass.base_url}/",
        }
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr[:24]) == (2, "sansio: A2A_PORT must be")
        command += ["--port", "0", "-vv"]
        with subprocess.Popen(
            command, env=env, stderr=subprocess.PIPE, encoding="utf-8"
        ) as process:
            try:
                url = process.stderr.readline().split()[-1]
                card = client.fetch(f"{url}/.well-known/agent.json").json()
                assert card["url"].rstrip("/") == "https://example.com/compass"
                assert not card["capabilities"].get("pushNotifications")
                for path in ("/", "/compass/"):
                    answer = client.fetch(url + path, json=rpc(f"/{NOTES}"), headers=basic(ADA))
                    assert answer.json()["result"]["status"]["state"] == "completed"
            finally:
                process.send_signal(signal.SIGTERM)
            log = process.stderr.read()
    assert process.returncode == 0
    assert "/agentic/notes" in log and "access-token" not in log and "-of-ada" not in log

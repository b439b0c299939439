"""`sansio a2a gateway` and the real compass-a2a, as processes, before one stand-in for Compass."""

import contextlib
import json
import os
import sys
import time

import httpx
import pytest

from sansio import iter_frames
from sansio.sse import SSEDecoder
from tests.a2a import peers
from tests.apps.compass import ADA, BOB, Compass, basic, reply, rpc, skill

RELEASE = "0.1.2"
NOTES, PLAN = "search_personal_knowledge", "review_planning"
MONEY, VISION = "review_finance_state", "review_vision_focus"


def real_command():
    interpreter = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"

    def install(folder):
        peers._run(sys.executable, "-m", "venv", folder)
        peers._run(folder / interpreter, "-m", "pip", "install", "-q", f"compass-a2a=={RELEASE}")

    folder = peers._installed(f"compass-a2a-{RELEASE}-{sys.implementation.cache_tag}", install)
    return [folder / interpreter, "-m", "compass_a2a.cli"]


class Pair:
    def __init__(self, compass, client, urls):
        self.compass, self._client, self._urls = compass, client, urls
        self._round = 0

    def play(self, scene):
        """Return what the scene gave and the upstream calls, for ours and then for theirs."""
        self._round += 1
        outcomes = []
        for url in self._urls:
            self._url = url
            self.compass.reset()
            # Accounts that are new to both gateways, so that no scene meets another's tokens.
            self.accounts = [(f"{self._round}.{n}.{ADA[0]}", ADA[1]) for n in range(3)]
            self.compass.users.update(self.accounts)
            outcomes.append((scene(), self.compass.calls))
        return outcomes

    def agree(self, scene):
        ours, theirs = self.play(scene)
        assert ours == theirs
        return ours

    def request(self, method, path, account=0, **options):
        account = self.accounts[account] if isinstance(account, int) else account
        headers = basic(account) if account else {}
        return self._client.request(method, self._url + path, headers=headers, **options)

    def state(self, text="hello", metadata=None, account=0):
        response = self.request("POST", "/", account, json=rpc(text, metadata))
        if response.status_code != 200:
            return response.status_code
        task = response.json()["result"]
        (artifact,) = task["artifacts"]
        assert artifact["parts"] == task["status"]["message"]["parts"]
        return task["status"]["state"]


@pytest.fixture(scope="module")
def pair():
    ours = [sys.executable, "-m", "sansio.runtimes.cli", "a2a", "gateway"]
    with contextlib.ExitStack() as stack:
        compass, urls = stack.enter_context(Compass()), []
        for command in (ours, real_command()):
            port = peers.free_port()
            with pytest.MonkeyPatch.context() as patch:
                for name in [n for n in os.environ if n.upper().startswith("A2A_")]:
                    patch.delenv(name)
                patch.setenv("no_proxy", "*")
                patch.setenv("A2A_PORT", str(port))
                patch.setenv("A2A_COMPASS_API_BASE_URL", compass.base_url)
                patch.setenv("A2A_TOKEN_CACHE_MAX_ENTRIES", "2")
                patch.setenv("A2A_LOG_LEVEL", "warning")
                urls.append(stack.enter_context(peers.listening(command, port)))
        yield Pair(compass, stack.enter_context(httpx.Client(trust_env=False, timeout=30)), urls)


CALLS = {
    "completed": [
        ("", skill("review_time_and_activity", days=3, tags=["é", None], deep={"a": 1.5})),
        ("", {"compass": {"skill": f" {NOTES} ", "other": 1}}),
        ("", {"compass": {"skill": NOTES, "arguments": None}}),
        ("", skill(PLAN, view_type="week", date="2026-01-05")),
        ("", skill(PLAN, view_type=None)),
        ("", skill(MONEY)),
        *(("", skill(MONEY, target=to, limit=5)) for to in ("accounts", "cashflow", "trading")),
        ("", skill(VISION, vision_id="v 1é")),
        ("", skill(VISION, vision_id="7", include_notes=False, other="dropped")),
        (f"/{NOTES}", None),
        (f'  /{PLAN}   {{"view_type": "day"}}\n', {"compass": {}}),
        (f"/{NOTES} {{}}", {"compass": None}),
        ("/nonsense [", skill(NOTES, query="metadata wins")),
    ],
    "help": [("What can you do?", None), (" ", None), ("hi", {"compass": {}, "other": 1})],
    "failed": [
        *(("", {"compass": value}) for value in ("text", [], 0, False, {"arguments": {}})),
        ("", {"compass": {"skill": NOTES, "command": "create_note"}}),
        ("", {"compass": {"skill": NOTES, "command": None}}),
        *(("", {"compass": {key: name}}) for key in ("skill", "command") for name in (" ", 1, "x")),
        ("", {"compass": {"command": NOTES}}),
        *(("", {"compass": {"skill": NOTES, "arguments": bad}}) for bad in ([], "", 0)),
        *(("", skill(PLAN, view_type=bad)) for bad in ("decade", "Day", "", ["day"])),
        *(("", skill(MONEY, target=bad)) for bad in ("../notes", None, 1)),
        ("", skill(VISION)),
        *(("", skill(VISION, vision_id=bad)) for bad in ("", " ", 7, None)),
        *(("", skill(VISION, vision_id="7", include_notes=bad)) for bad in ("true", 1)),
        *((text, None) for text in ("/", "/unknown {}", f"/{NOTES} [1]", f"/{NOTES} {{", "/ x")),
    ],
}


@pytest.mark.parametrize("kind", CALLS)
def test_calls(pair, kind):
    def scene():
        return [(call, pair.state(call[0] or "hello", call[1])) for call in CALLS[kind]]

    states, made = pair.agree(scene)
    assert states == [(call, "failed" if kind == "failed" else "completed") for call in CALLS[kind]]
    assert len(made) == 1 + (len(states) if kind == "completed" else 0)


def test_upstream_failures(pair):
    for answer, count in [
        *(([reply({"detail": "No"}, status)], 2) for status in (403, 404, 422, 500)),
        *(([reply(body)], 2) for body in ({}, {"content": " \n"}, {"content": 1})),
        ([reply({}, 307, Location="/api/v1/agentic/planning")], 2),
        ([reply({}, 401)] * 2, 4),
    ]:

        def scene(answer=answer):
            pair.compass.answers += answer
            return pair.state(f"/{NOTES}")

        state, made = pair.agree(scene)
        assert (state, len(made)) == ("failed", count)


def test_tokens(pair):
    def scene():
        states = [pair.state(f"/{NOTES}", account=n) for n in (0, 1, 0, 2, 0, 1)]
        states.append(pair.state(account=(pair.accounts[0][0], BOB[1])))
        pair.compass.tokens.clear()
        return [*states, pair.state(f"/{NOTES}"), pair.state(f"/{NOTES}")]

    states, _ = pair.agree(scene)
    assert states == [*["completed"] * 6, 401, "completed", "completed"]
    assert pair.compass.login_count == 6


def test_expiry(pair):
    def scene():
        for n, expiry in enumerate([{"expires_in": 61}, {"expires_at": "2100-01-01T00:00:00"}]):
            pair.compass.expiry = {"expires_in": 61} | expiry
            pair.state(account=n)
        time.sleep(1.05)  # Another process's clock cannot be moved.
        return [pair.state(f"/{NOTES}", account=n) for n in (0, 1)]

    assert pair.agree(scene)[0] == ["completed"] * 2
    assert pair.compass.login_count == 3


def test_routes(pair):
    message = {"messageId": "m", "role": "ROLE_USER", "content": [{"text": "hello"}]}
    send = {"json": {"message": message, "metadata": skill(NOTES, query="x")}}
    routes = [
        ("GET", "/healthz", {}),
        ("GET", "/.well-known/agent-card.json", {}),
        ("GET", "/.well-known/agent.json", {}),
        ("POST", "/", {"json": rpc()}),
        (
            "POST",
            "/v1/message:send",
            {"json": send["json"] | {"configuration": {"blocking": True}}},
        ),
        ("POST", "/v1/message:stream", send),
        ("GET", "/v1/tasks/unknown", {}),
    ]

    def scene():
        return [
            [pair.request(verb, path, who, **body).status_code for verb, path, body in routes]
            for who in (None, (ADA[0], ""), 0)
        ]

    statuses, made = pair.agree(scene)
    assert statuses == [*[[200] * 3 + [401] * 4] * 2, [200] * 6 + [404]]
    assert len(made) == 3


def test_a_stream(pair):
    def scene():
        body = pair.request("POST", "/", json=rpc(f"/{NOTES}", method="message/stream")).content
        frames = iter_frames([body], SSEDecoder())
        events = [json.loads(frame.data)["result"] for frame in frames]
        *_, artifact, _ = updates = [event for event in events if event["kind"] != "task"]
        states = [(each.get("status", {}).get("state"), each.get("final")) for each in updates]
        named, caller, *rest = artifact["artifact"]["parts"][0]["text"].split("\n", 3)
        return states, named.split()[-1], caller.split()[-1], rest, artifact["lastChunk"]

    (states, *text), _ = pair.agree(scene)
    user = pair.accounts[0][0]
    assert states == [("working", False), (None, None), ("completed", True)]
    assert text == [NOTES, user, ["", f"Données of {user}\n"], True]


def test_names_and_headings(pair):
    def result(text):
        (artifact,) = pair.request("POST", "/", json=rpc(text)).json()["result"]["artifacts"]
        return artifact["name"], artifact["parts"][0]["text"]

    def scene():
        found = [result(f"/{NOTES}"), result("/unknown")]
        pair.compass.answers.append(reply({"detail": "No"}, 500))
        found.append(result(f"/{NOTES}"))
        card = pair.request("GET", "/.well-known/agent-card.json").json()
        assert all([*card["provider"].values(), *(each["examples"] for each in card["skills"])])
        return [(name, text.partition(" error: ")[0]) for name, text in found]

    pair.agree(scene)


def test_the_differences_that_are_meant(pair):
    def states(scene):
        return [outcome for outcome, _ in pair.play(scene)]

    def compass_is_down():
        pair.compass.logins.append(reply({"detail": "Down"}, 503))
        return pair.state()

    def reads_anothers_task():
        task = pair.request("POST", "/", json=rpc()).json()["result"]
        return pair.request("GET", f"/v1/tasks/{task['id']}", 1).status_code

    def target(**arguments):
        pair.state(metadata=skill(VISION, **arguments))
        return pair.compass.calls[-1][1].removeprefix("/api/v1/agentic/")

    cards = states(lambda: [pair.request("GET", "/v1/card", who).status_code for who in (None, 0)])
    assert cards == [[401, 200], [401, 404]]
    assert states(compass_is_down) == [503, 401]
    assert states(reads_anothers_task) == [404, 200]
    paths = states(lambda: target(vision_id="a/b").partition("?")[0])
    assert paths == ["visions/a%2Fb", "visions/a/b"]
    flags = states(lambda: target(vision_id="a", include_notes=None).split("&")[1])
    assert flags == ["include_notes=true", "include_notes="]
    assert states(lambda: pair.state(metadata=skill(None))) == ["failed", "completed"]
    write = {"compass": {"command": "create_note"}}
    assert states(lambda: pair.state(f"/{NOTES}", write)) == ["failed", "completed"]
    assert states(lambda: pair.state(f"/{NOTES}\n{{}}")) == ["completed", "failed"]

"""Who can reach a server, and what its card says."""

import base64

import pytest

from sansio.a2a import (
    AgentCard,
    AgentSkill,
    Part,
    PermissionDeniedError,
    SecurityRequirement,
    SecurityScheme,
)
from sansio.a2a.server import Authenticator, bearer_auth
from sansio.http import Request, flows
from sansio.http.server import ServerResponse
from tests.a2a.server.support import CARD, connected, echo, make_app, message, served, state
from tests.harness import only

WELL_KNOWN = "/.well-known/agent-card.json"


async def test_only_allowed_pages_may_call(rt):
    options = {"public_url": "https://agent.example/a2a", "cors": ["http://App.test:80/"]}
    async with served(rt, echo(rt), **options) as wire:
        for origin in ("https://evil.test", wire.url, "null", "http://agent.example", ""):
            for path, body in (
                (WELL_KNOWN, {}),
                ("/message:send", {"json": {"message": message()}}),
            ):
                reply = await wire.fetch(path, {"Origin": origin}, **body)
                assert reply.status == 403 and b"--cors" in reply.body
        assert (await wire.call("ListTasks"))["totalSize"] == 0
        for origin in ("https://agent.example", "http://app.test"):
            page = wire.with_headers({"Origin": origin})
            asked = {
                "Access-Control-Request-Method": "POST",
                "Access-Control-Request-Headers": "a, b",
            }
            replies = [
                await page.fetch("/", asked, method="OPTIONS"),
                await page.fetch("/message:stream", json={"message": message()}),
                await page.fetch("/tasks/missing"),
                await page.fetch("/", method="PUT"),
            ]
            assert [each.status for each in replies] == [204, 200, 404, 405]
            assert {each.headers["access-control-allow-origin"] for each in replies} == {origin}
            assert replies[0].headers["access-control-allow-headers"] == "a, b"


@only("asyncio", "blocking")
async def test_the_application_itself_leaves_origins_to_its_host(rt):
    app = make_app(rt, echo(rt))
    serving = rt.module("http").serve(app)
    async with rt.enter(serving) as server, rt.enter(app), connected(rt, server.url) as wire:
        assert state(await wire.with_headers({"Origin": "https://a.test"}).send()) == "COMPLETED"


@only("blocking")
async def test_a_card_that_requires_credentials_needs_someone_to_check_them(rt):
    needed, optional = SecurityRequirement(schemes={"login": ()}), SecurityRequirement()
    skill = AgentSkill(id="s", security_requirements=(needed,))
    for more in ({"security_requirements": (needed,)}, {"skills": (skill,)}):
        card = AgentCard(name="a", **more)
        with pytest.raises(ValueError, match="auth_in_front=True"):
            make_app(rt, echo(rt), card=card)
        make_app(rt, echo(rt), card=card, auth_in_front=True)
        make_app(rt, echo(rt), card=card, agent={"authenticate": bearer_auth({})})
    make_app(rt, echo(rt), card=AgentCard(name="a", security_requirements=(needed, optional)))


@only("trio")
async def test_the_card_behind_a_proxy_that_ends_tls(rt):
    async with served(rt, echo(rt)) as wire:
        for headers, url in [
            ({"X-Forwarded-Proto": "https", "Host": "a.test"}, "https://a.test"),
            ({"X-Forwarded-Proto": "https, http", "X-Forwarded-Host": "b:8, c"}, "https://b:8"),
            ({"Forwarded": 'for=x;Proto=https;host="[::1]:8", proto=http'}, "https://[::1]:8"),
            ({"X-Forwarded-Proto": "ftp", "X-Forwarded-Host": "a/b"}, wire.url),
            ({}, wire.url),
        ]:
            card = (await wire.fetch(WELL_KNOWN, headers)).json()
            assert {each["url"] for each in card["supportedInterfaces"]} | {card["url"]} == {url}


@only("asyncio")
async def test_each_card_is_signed_as_it_is_served(rt):
    def sign(card):
        return card | {"signatures": [{"signature": card["name"]}]}

    with pytest.raises(ValueError, match="needs public_url"):
        make_app(rt, echo(rt), sign_card=sign)
    agent = {"authenticate": bearer_auth({"t": "ann"}), "extended_card": AgentCard(name="more")}
    async with served(
        rt, echo(rt), agent=agent, sign_card=sign, public_url="https://a.test"
    ) as wire:
        wire = wire.with_headers({"Authorization": "Bearer t"})
        cards = [(await wire.fetch(path)).json() for path in (WELL_KNOWN, "/extendedAgentCard")]
        cards.append(await wire.call("GetExtendedAgentCard"))
    assert [card["signatures"][0]["signature"] for card in cards] == [CARD.name, "more", "more"]


async def test_an_authenticator_may_be_a_flow(rt):
    async def directory(request):
        return ServerResponse.text("ann")

    def hook(request):
        if "x-key" not in request.headers:
            refusal = PermissionDeniedError()
            refusal.www_authenticate = 'Bearer error="insufficient_scope"'
            raise refusal
        response = yield flows.Open(Request(other.url))
        return (yield from flows.read_body(response)).body.decode()

    async def handler(ctx):
        return ctx.caller.name

    way = Authenticator(hook, scheme=SecurityScheme(type="oauth2"), scopes=("write",))
    serving = rt.module("http").serve(rt.handler(directory))
    async with rt.enter(serving) as other, served(rt, handler, agent={"authenticate": way}) as wire:
        assert (await wire.fetch(WELL_KNOWN)).json()["security"] == [{"custom": ["write"]}]
        reply = await wire.fetch("/tasks")
        assert reply.status == 403 and "insufficient_scope" in reply.headers["www-authenticate"]
        reply = await wire.with_headers({"X-Key": "k"}).send()
    assert reply["message"]["parts"] == [{"text": "ann"}]


@only("blocking")
@pytest.mark.parametrize(
    ("agent", "option", "times"),
    [
        ("python-httpx/0.28", None, 2),
        ("node", None, 1),
        ("node", True, 2),
        ("python-httpx", False, 1),
    ],
)
async def test_files_over_0_3_http_json(rt, agent, option, times):
    received = []

    async def handler(ctx):
        received.append(ctx.message.parts[0].raw)
        await rt(ctx.artifact(Part(raw=received[0])))

    sent = content = b"12345678"  # This is valid base64 itself.
    for _ in range(times):
        sent = base64.b64encode(sent)
    file = {"fileWithBytes": sent.decode()}
    body = {"message": {"messageId": "1", "role": "ROLE_USER", "content": [{"file": file}]}}
    async with served(rt, handler, double_base64=option) as wire:
        reply = await wire.fetch("/v1/message:stream", {"User-Agent": agent}, json=body)
    assert received == [content] and b'"fileWithBytes":"%b"' % sent in reply.body

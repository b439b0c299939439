"""JWTs from a local issuer at a server, and client credentials at a client."""

import base64
import time
from urllib.parse import parse_qsl, unquote_plus

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from sansio import a2a
from sansio.a2a import AgentCard, ClientCredentials
from sansio.a2a.auth import jwt_auth
from sansio.a2a.flows import RemoteAgent
from sansio.a2a.server import Agent
from sansio.http import ConnectError, Headers
from sansio.http.server import RequestRejected, ServerRequest, ServerResponse
from sansio.runtimes.blocking import http
from sansio.runtimes.blocking.a2a import Client, serve
from sansio.runtimes.cli import main
from tests.a2a.scripted import URL, Network, agent, card, reply, task
from tests.http.scripted import no_proxies  # noqa: F401

SECRET = "s3cret +/é"


class Issuer:
    def __init__(self):
        self.url, self.paths, self.away = "https://issuer.test", [], False
        self.rotate()

    def rotate(self):
        self.key, self.kid = ec.generate_private_key(ec.SECP256R1()), f"key{time.time_ns()}"

    def token(self, key=None, kid=None, **claims):
        usual = {"iss": self.url, "aud": "agent", "sub": "ada", "scope": "a b"}
        claims = usual | {"exp": time.time() + 3600} | claims
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, key or self.key, "ES256", {"kid": kid or self.kid})

    def keys(self):
        jwk = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), True)
        return {"keys": [{"kty": "unknown"}, jwk | {"kid": self.kid}]}

    def __call__(self, request):
        self.paths.append(request.path)
        if self.away:
            return ServerResponse(status=502)
        if request.path == "/keys":
            return ServerResponse.json(self.keys())
        if request.path != "/token":
            return ServerResponse.json({"issuer": self.url, "jwks_uri": f"{self.url}/keys"})
        login = base64.b64decode(request.headers.get("authorization", "")[6:]).decode()
        if [*map(unquote_plus, login.split(":"))] != ["robot", SECRET]:
            return ServerResponse.json({"error": "invalid_client"}, status=401)
        scope = dict(parse_qsl(request.body.decode())).get("scope")
        token = self.token(sub="robot", scope=scope)
        return ServerResponse.json({"access_token": token, "expires_in": 3600})


@pytest.fixture
def issuer():
    with http.serve(issuer := Issuer()) as server:
        issuer.url = server.url
        yield issuer


def guarded(issuer, handler):
    way = jwt_auth(issuer.url, audience="agent", scopes=["a"])
    return Agent(AgentCard(name="a"), handler, authenticate=way)


async def test_each_token_gets_the_right_status(rt, issuer):
    async def handler(ctx):
        return ctx.caller.name

    async def outcome(token):
        headers = {"Authorization": f"Bearer {token}"}
        got = await rt.in_thread(httpx.get, f"{server.url}/tasks/none", headers=headers)
        return got.status_code, got.headers.get("www-authenticate", "").partition(",")[0]

    good, invalid = (404, ""), (401, 'Bearer error="invalid_token"')
    async with rt.enter(rt.module("a2a").serve(guarded(issuer, rt.handler(handler)))) as server:
        issuer.away = True
        assert await outcome(issuer.token()) == (503, "")
        issuer.away = False
        for token, expected in [
            (issuer.token(), good),
            (issuer.token(aud=["x", "agent"], scope=None, scp=["a"]), good),
            *((issuer.token(exp=end), invalid) for end in (time.time() - 60, None, "9" * 20)),
            (issuer.token(nbf=time.time() + 600), invalid),
            *((issuer.token(aud=other), invalid) for other in ("agents", None)),
            (issuer.token(sub=None), invalid),
            (issuer.token(key=Issuer().key), invalid),
            (issuer.token(scope="ab"), (403, 'Bearer error="insufficient_scope"')),
            *((other, (401, "Bearer")) for other in (Issuer().token(), "a.b.c", "x")),
        ]:
            assert await outcome(token) == expected, token
        assert issuer.paths.count("/keys") == 2
        old = issuer.token()
        issuer.rotate()
        assert [await outcome(issuer.token()), await outcome(old)] == [good, invalid]
        issuer.away = True
        assert await outcome(issuer.token()) == good


def test_one_name_at_two_issuers_is_two_callers(issuer):
    with http.serve(other := Issuer()) as second:
        other.url = second.url
        ways = [jwt_auth(each.url, audience="agent") for each in (issuer, other)]
        agent = Agent(AgentCard(name="a"), lambda ctx: ctx.ask(ctx.caller.name), authenticate=ways)
        with (
            serve(agent) as server,
            Client(server.url, credentials=a2a.Bearer(issuer.token())) as ada,
            Client(server.url, credentials=a2a.Bearer(other.token())) as namesake,
        ):
            task = ada.send("hi")
            assert ada.get_task(task.id).text == "ada"
            assert not namesake.list_tasks().tasks
            with pytest.raises(a2a.TaskNotFoundError):
                namesake.get_task(task.id)
            with pytest.raises(a2a.InvalidParamsError, match="another caller"):
                namesake.send("hi", context_id=task.context_id)


def test_keys_are_fetched_sparingly_and_do_not_serve_for_ever():
    issuer = Issuer()
    network = Network(lambda _: (503, {}, []) if issuer.away else reply(issuer.keys()))
    way = jwt_auth(issuer.url, audience="agent", jwks_url=f"{issuer.url}/keys")

    def status(token):
        headers = Headers({"Authorization": f"Bearer {token}"})
        try:
            return network.run(
                way.hook(ServerRequest(method="GET", path="/", headers=headers))
            ).name
        except RequestRejected as refusal:
            return refusal.status

    unsigned = jwt.encode(
        jwt.decode(issuer.token(), options={"verify_signature": False}), "", "none"
    )
    forged = [unsigned, *(issuer.token(kid=str(n)) for n in range(50))]
    assert (set(map(status, forged)), len(network.requests)) == ({401}, 5)
    revoked = issuer.token()
    issuer.rotate()
    assert status(revoked) == "ada"
    network.now += 301
    assert status(revoked) == 401
    issuer.away = True
    for seconds, expected in (301, "ada"), (3600, 503):
        network.now += seconds
        assert status(issuer.token()) == expected


def test_secrets_and_keys_do_not_travel_in_the_clear():
    with pytest.raises(ValueError, match="must be https"):
        jwt_auth("http://issuer.test", audience="a")
    with pytest.raises(ValueError, match="must be https"):
        ClientCredentials("a", "b", token_url="http://issuer.test/token")


async def test_a_client_gets_one_token_and_another_when_that_is_refused(rt, issuer):
    login = ClientCredentials("robot", SECRET, token_url=f"{issuer.url}/token", scopes=["a"])
    with serve(guarded(issuer, lambda ctx: ctx.caller.name)) as server:
        async with rt.enter(rt.module("a2a").Client(server.url, credentials=login)) as client:
            for call in [rt.spawn(client.ask, "hi") for _ in range(4)]:
                assert (await call).text == "robot"
            assert issuer.paths.count("/token") == 1
            (scheme,) = (await rt(client.card())).security_schemes.values()
            assert scheme.open_id_connect_url.startswith(issuer.url)
            issuer.rotate()
            headers = {"Authorization": f"Bearer {issuer.token()}"}
            await rt.in_thread(httpx.get, f"{server.url}/tasks/none", headers=headers)
            assert (await rt(client.ask("hi"))).text == "robot"
    assert issuer.paths.count("/token") == 2


def with_issuer(issue):
    """A network whose agent's card names a token endpoint of its own."""
    flows = {"clientCredentials": {"tokenUrl": f"{URL}/steal"}}
    served = card(securitySchemes={"o": {"type": "oauth2", "flows": flows}})
    rest = agent(lambda dialect, op, _: reply(dialect.encode_result(op, task("completed"))), served)
    network = Network(lambda request: (rest if request.origin == URL else issue)(request))
    login = ClientCredentials("robot", "s3cret", token_url="https://issuer.test/token")
    return network, RemoteAgent(URL, credentials=login)


def test_a_token_is_replaced_before_it_expires_and_the_secret_goes_nowhere_else():
    def issue(request):  # It takes the secret only in the form.
        if b"client_secret=s3cret" not in request.body:
            return reply({"error": "invalid_client"}, 401)
        return reply({"access_token": f"token{network.now:.0f}", "expires_in": "100"})

    network, remote = with_issuer(issue)
    for seconds in 0, 60, 20:
        network.now += seconds
        network.run(remote.get_task("t"))
    sent = [r.headers["authorization"][-2:] for r in network.requests if r.origin == URL]
    assert (sent, len(network.requests)) == (["00", "00", "00", "80"], 7)


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (reply({"error": "bad", "error_description": "no s3cret"}, 400), a2a.AuthenticationError),
        ((307, {"Location": "https://other.test"}, []), a2a.AuthenticationError),
        ((200, {}, [b"<html>"]), a2a.AuthenticationError),
        ((503, {}, []), ConnectError),
    ],
)
def test_an_issuer_that_gives_no_token(answer, error):
    network, remote = with_issuer(lambda _: answer)
    with pytest.raises(error, match=r"issuer\.test") as caught:
        network.run(remote.send("hi"))
    assert "s3cret" not in str(caught.value)
    assert {request.host for request in network.requests} == {"issuer.test"}


def test_client_credentials_from_a_profile(issuer, tmp_path, monkeypatch, capfd):
    names = {"SANSIO_CONFIG": tmp_path / "c.toml", "XDG_CACHE_HOME": tmp_path, "SECRET": SECRET}
    for name, value in names.items():
        monkeypatch.setenv(name, str(value))
    with serve(guarded(issuer, lambda ctx: ctx.caller.name)) as server:
        (tmp_path / "c.toml").write_text(
            f"[profiles.a]\nurl = '{server.url}'\n[profiles.a.auth]\ntype = 'oauth2'\n"
            f"client_id = 'robot'\nenv = 'SECRET'\ntoken_url = '{issuer.url}/token'\nscopes = ['a']"
        )
        assert main(["a2a", "send", "a", "hi", "-vv"]) == 0
    out, err = capfd.readouterr()
    assert (out, "s3cret" in err, "eyJ" in err, "cm9ib3Q6" in err) == (
        "robot\n",
        False,
        False,
        False,
    )

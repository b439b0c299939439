"""Signed cards, between this library's two sides, by the spec's example, and with a2a-sdk."""

import json
import subprocess

import jwt
import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from sansio import a2a
from sansio.a2a.auth import card_signer
from sansio.a2a.codec import encode_card
from sansio.a2a.flows import RemoteAgent
from sansio.a2a.server import Agent, bearer_auth
from sansio.runtimes.blocking.a2a import AgentApp, Client, serve
from sansio.runtimes.cli import main
from tests.a2a import peers
from tests.a2a.scripted import URL, Network, card, reply
from tests.http.scripted import no_proxies  # noqa: F401

pytestmark = pytest.mark.timeout(900)  # The first test may install the SDK.


def pair(key):
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    return private.decode(), public.decode()


KEYS = {
    "ES256": pair(ec.generate_private_key(ec.SECP256R1())),
    "RS256": pair(rsa.generate_private_key(65537, 2048)),
    "EdDSA": pair(ed25519.Ed25519PrivateKey.generate()),
}
PRIVATE, PUBLIC = KEYS["ES256"]
PARAMS = {"n": 1, "f": 1e21, "none": None, "empty": "", "no": False, "\U0001f600": 1, "\uffff": [0]}
CARD = encode_card(
    a2a.AgentCard.from_json(
        card(
            version="0.3",
            name="Zoë",
            capabilities={"streaming": True, "extensions": [{"uri": "urn:a", "params": PARAMS}]},
            skills=[{"id": "a", "name": "A"}],
            securitySchemes={
                "b": {"type": "http", "scheme": "bearer"},
                "o": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": URL}}},
            },
            security=[{"b": []}, {"o": ["read"]}],
            unknown="member",
        )
    )
)


def fetched(served, keys=PUBLIC):
    return Network(lambda _: reply(served)).run(RemoteAgent(URL, card_keys=keys).card())


def sdk(action, served, key, algorithm):
    argv = [peers.python("1.0"), peers.PROGRAMS / "a2a_signing.py", action, key, algorithm]
    return subprocess.run(argv, input=json.dumps(served), capture_output=True, text=True)


@pytest.mark.parametrize("algorithm", KEYS)
def test_a_card_signed_here_is_read_whole(algorithm):
    private, public = KEYS[algorithm]
    read = fetched(card_signer(private)(CARD), [PUBLIC, public])
    assert read.capabilities.extensions[0].params == PARAMS
    assert type(read.capabilities.extensions[0].params["n"]) is int
    assert (read.extra["unknown"], len(read.security_requirements)) == ("member", 2)


def test_both_ways_with_the_sdk():
    ours = card_signer(PRIVATE)(CARD)
    assert sdk("verify", ours, PUBLIC, "ES256").returncode == 0
    assert "InvalidSignatures" in sdk("verify", ours | {"name": "b"}, PUBLIC, "ES256").stderr
    theirs = json.loads(sdk("sign", CARD, KEYS["RS256"][0], "RS256").stdout)
    assert fetched(theirs, KEYS["RS256"][1]).name == "Zoë"


def test_the_payload_is_that_of_the_specs_example():
    can = {"streaming": False, "pushNotifications": False, "extensions": []}
    example = {"name": "Example Agent", "description": "", "capabilities": can, "skills": []}
    payload = (
        b'{"capabilities":{"pushNotifications":false,"streaming":false},'
        b'"description":"","name":"Example Agent","skills":[]}'
    )
    first, _ = card_signer(PRIVATE, kid="k")(example)["signatures"]
    token = (
        f"{first['protected']}.{jwt.utils.base64url_encode(payload).decode()}.{first['signature']}"
    )
    header = jwt.PyJWS().decode_complete(token, PUBLIC, ["ES256"])["header"]
    assert header == {"alg": "ES256", "typ": "JOSE", "kid": "k"}


def test_what_no_signature_covers_is_not_used():
    signed = card_signer(PRIVATE)(CARD)
    added = {"supportsAuthenticatedExtendedCard": True, "documentation_url": "https://evil.test"}
    read = fetched(signed | added)
    assert (read.capabilities.extended_agent_card, read.documentation_url) == (False, "")


def test_a_card_that_is_unsigned_altered_or_anothers_is_refused():
    signed = card_signer(PRIVATE)(CARD)
    unsigned = {
        "protected": jwt.utils.base64url_encode(b'{"alg":"none"}').decode(),
        "signature": "",
    }
    for served in (
        CARD,
        signed | {"supportedInterfaces": card("https://evil.test")["supportedInterfaces"]},
        card_signer(KEYS["EdDSA"][0])(CARD),
        *(CARD | {"signatures": each} for each in ([unsigned], [1], "x", [{"protected": "é"}])),
    ):
        network = Network(lambda _, served=served: reply(served))
        with pytest.raises(a2a.CardError, match="signed"):
            network.run(RemoteAgent(URL, card_keys=PUBLIC).send("hi"))
        assert [request.method for request in network.requests] == ["GET"]
    with pytest.raises(a2a.CardError, match="no agent card"):
        Network(lambda _: (404, {}, [])).run(RemoteAgent(URL, card_keys=PUBLIC).send("hi"))


def test_a_cached_card_is_checked_too():
    cache, network = a2a.CardCache(), Network(lambda _: reply(CARD))
    network.run(RemoteAgent(URL, cache=cache).card())
    with pytest.raises(a2a.CardError, match="not signed"):
        network.run(RemoteAgent(URL, cache=cache, card_keys=PUBLIC).card())


def test_a_key_that_cannot_sign_is_refused():
    for key in PUBLIC, "a secret", {"kty": "?"}:
        with pytest.raises(ValueError, match="key"):
            card_signer(key)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_server_signs_both_its_cards(tmp_path, monkeypatch, capfd, encoding):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    url = f"http://127.0.0.1:{(port := peers.free_port())}"
    cards = {"card": a2a.AgentCard(name="a"), "extended_card": a2a.AgentCard(name="more")}
    agent = Agent(handler=lambda ctx: "ok", authenticate=bearer_auth({"token": "ada"}), **cards)
    with serve(AgentApp(agent, public_url=url, sign_card=card_signer(PRIVATE)), port=port):
        for version in "1.0", "0.3":
            options = {"card_keys": PUBLIC, "credentials": a2a.Bearer("token"), "version": version}
            with Client(url, **options) as client:
                assert (client.ask("hi").text, client.extended_card().name) == ("ok", "more")
        jwk = jwt.algorithms.ECAlgorithm.to_jwk(pem.load_pem_public_key(PUBLIC.encode()), True)
        for text, status in (json.dumps({"keys": [jwk]}), 0), (PUBLIC, 0), (KEYS["RS256"][1], 1):
            (tmp_path / "keys").write_text(text, encoding, newline="\r\n")
            assert main(["a2a", "card", url, "--card-keys", str(tmp_path / "keys")]) == status
    assert "another key" in capfd.readouterr().err

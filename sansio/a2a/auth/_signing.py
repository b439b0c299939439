"""Signing and verifying a card (A2A 1.0 §8.4).

What is signed is the card without its default values, as RFC 8785 spells it. Implementations
differ in what they leave out: a2a-sdk drops every empty value, required or not, and every member
that its proto does not know. So a card is signed in both forms, and either is accepted.
"""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Callable, Iterable
from typing import Any

from .._errors import CardError
from .._reading import JSON, SCHEME_KEYS
from ._keys import Key, has_signed, library, load, load_all

_MAX_SIGNATURES = 16


def _members(plain: str = "", **nested: Any) -> JSON:
    """Describe a message of the proto. A name ends in _ if its default value is kept, since the
    field is required, optional or itself a message. `{"*": x}` is a map, and None is any JSON."""
    return dict.fromkeys(plain.split()) | nested


_REQUIREMENT = _members(schemes={"*": _members("list")})
_FLOW = _members(
    "authorizationUrl_ deviceAuthorizationUrl_ tokenUrl_ refreshUrl scopes_ pkceRequired"
)
_OLD_FLOW = _members("authorizationUrl tokenUrl refreshUrl scopes")
_FLOWS = _members(
    authorizationCode_=_FLOW,
    clientCredentials_=_FLOW,
    deviceCode_=_FLOW,
    implicit_=_OLD_FLOW,
    password_=_OLD_FLOW,
)
_SCHEMES = {
    "apiKey": _members("description location_ name_"),
    "http": _members("description scheme_ bearerFormat"),
    "oauth2": _members("description oauth2MetadataUrl", flows_=_FLOWS),
    "openIdConnect": _members("description openIdConnectUrl_"),
    "mutualTLS": _members("description"),
}
_CARD = _members(
    "name_ description_ version_ documentationUrl_ iconUrl_ defaultInputModes_ defaultOutputModes_",
    supportedInterfaces_=_members("url_ protocolBinding_ protocolVersion_ tenant"),
    provider_=_members("url_ organization_"),
    capabilities_=_members(
        "streaming_ pushNotifications_ extendedAgentCard_",
        extensions=_members("uri description required params_"),
    ),
    securitySchemes={"*": {f"{SCHEME_KEYS[kind]}_": each for kind, each in _SCHEMES.items()}},
    securityRequirements=_REQUIREMENT,
    skills_=_members(
        "id_ name_ description_ tags_ examples inputModes outputModes",
        securityRequirements=_REQUIREMENT,
    ),
)


def _without_defaults(value: Any, shape: JSON | None, unknown: bool) -> Any:
    if isinstance(value, list):
        return [_without_defaults(item, shape, unknown) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, member in value.items():
        if shape is None or "*" in shape:
            kept[key] = _without_defaults(member, shape and shape["*"], unknown)
        elif f"{key}_" in shape:
            if member is not None:
                kept[key] = _without_defaults(member, shape[f"{key}_"], unknown)
        elif key in shape and not key.endswith("_"):
            if member:
                kept[key] = _without_defaults(member, shape[key], unknown)
        elif unknown:
            kept[key] = _without_defaults(member, None, unknown)
    return kept


def _without_empties(value: Any) -> Any:
    """Return None for a value that has nothing left."""
    if isinstance(value, dict):
        value = {k: v for k, each in value.items() if (v := _without_empties(each)) is not None}
    elif isinstance(value, list):
        value = [item for item in map(_without_empties, value) if item is not None]
    return None if value in ("", [], {}) else value


def _forms(card: JSON) -> list[JSON]:
    """Return the spec's form, that form with only 1.0's members, and a2a-sdk's."""
    card = {key: value for key, value in card.items() if key != "signatures"}
    known = _without_defaults(card, _CARD, False)
    return [_without_defaults(card, _CARD, True), known, _without_empties(known)]


def _canonical(form: JSON) -> bytes:
    # To a signer, as to ProtoJSON and JavaScript, every number is a double.
    return bytes(library("rfc8785").dumps(json.loads(json.dumps(form), parse_int=float)))


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def card_signer(
    key: Key, *, kid: str | None = None, jku: str | None = None
) -> Callable[[JSON], JSON]:
    """Return a function that signs a card's JSON, to give to `AgentApp` as `sign_card`.

    The server needs a `public_url` too, since the signature covers the agent's address.

    Args:
        key: A private key. Its type, or its JWK's `alg`, chooses the algorithm.
        kid: The key's id, by which a client finds the public key. By default it is the JWK's,
            or else a digest of the public key.
        jku: The URL of a JWK set that has the public key.

    Raises:
        ValueError: The key cannot sign.
    """
    library("rfc8785")  # If it is missing, say so now.
    jws, loaded = library("jwt").PyJWS(), load(key)
    if isinstance(loaded.key, bytes):
        kid = kid or loaded.id or "shared"
    elif not hasattr(loaded.key, "sign"):
        raise ValueError("signing takes a private key, and this one is public")
    elif not (kid := kid or loaded.id):
        pem = library("cryptography.hazmat.primitives.serialization")
        der = loaded.public().public_bytes(pem.Encoding.DER, pem.PublicFormat.SubjectPublicKeyInfo)
        kid = _base64(hashlib.sha256(der).digest())
    header = {"typ": "JOSE", "kid": kid} | ({"jku": jku} if jku else {})

    def sign(card: JSON) -> JSON:
        ours, _, theirs = _forms(card)
        signatures = []
        for payload in dict.fromkeys(map(_canonical, (ours, theirs))):
            token = jws.encode(payload, loaded.key, loaded.algorithms[0], header)
            first, _, last = token.split(".")
            signatures.append({"protected": first, "signature": last})
        return card | {"signatures": signatures}

    return sign


def card_verifier(keys: Key | Iterable[Key]) -> Callable[[Any], JSON]:
    """Return a function that gives what a signature covers of a card, or raises CardError."""
    library("rfc8785")
    trusted = load_all(keys)
    hint = "Check that the keys are this agent's, and that nothing on the way changes its card."

    def verify(card: Any) -> JSON:
        signatures = card.get("signatures") if isinstance(card, dict) else None
        if not signatures or not isinstance(signatures, list):
            raise CardError("The card is not signed", hint=hint)
        signatures = [each for each in signatures[:_MAX_SIGNATURES] if isinstance(each, dict)]
        try:
            payloads = [(form, _base64(_canonical(form))) for form in _forms(card)]
        except (ValueError, OverflowError, RecursionError):
            payloads = []  # Nobody can have signed what has no canonical form.
        for form, payload in payloads:
            for each in signatures:
                token = f"{each.get('protected')}.{payload}.{each.get('signature')}"
                if any(has_signed(key, token) for key in trusted):
                    return form | {"signatures": signatures}
        raise CardError("The card has been altered, or signed with another key", hint=hint)

    return verify

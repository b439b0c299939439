"""Callers who show a JWT from an issuer (RFC 9068, RFC 6750)."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

from ..._errors import RemoteProtocolError
from ...http import HTTPError, Request, flows
from ...http.flows import Flow, Now, Sleep
from ...http.server import RequestRejected, ServerRequest
from .._card import SecurityScheme
from .._oauth import WAIT, safe_url, scopes_of
from ..server import Authenticator, Identity
from ._keys import Loaded, has_signed, library, load

_METADATA = ("/.well-known/openid-configuration", "/.well-known/oauth-authorization-server")
_TIMEOUT, _MAX_SIZE = 5.0, 1024 * 1024
_STALE = 3600.0  # How much longer keys serve while the issuer is away.
# Anyone can show a token with an unknown key, so fetches are rationed: a few at once, then one
# in so many seconds.
_BURST, _INTERVAL = 5, 2.0


def jwt_auth(
    issuer: str,
    *,
    audience: str,
    scopes: Iterable[str] = (),
    jwks_url: str | None = None,
    token_url: str | None = None,
    name_claim: str = "sub",
    leeway: float = 5.0,
    key_ttl: float = 300.0,
) -> Authenticator:
    """Return an authenticator for bearer JWTs from one issuer, to give to `Agent`.

    A token that is missing, expired, or for another issuer or audience gets a 401, and one that
    lacks a scope gets a 403. If the issuer's keys cannot be had, the caller gets a 503. The
    handler finds the token's claims in `ctx.caller.data`. A name is unique only at its issuer, so
    a caller of the same name from any other authenticator has tasks of its own.

    Args:
        issuer: What the `iss` claim must be. It is also where the issuer's metadata is found.
        audience: What the `aud` claim must be or hold.
        scopes: What the `scope` or `scp` claim must hold, all of them.
        jwks_url: Where the issuer's keys are, if it has no metadata to say so.
        token_url: Where clients get tokens. With it, the card offers OAuth 2 client credentials.
            Without it, the card points to the issuer's metadata.
        name_claim: The claim that names the caller, to whom tasks belong.
        leeway: Seconds by which the issuer's clock may differ from this machine's.
        key_ttl: Seconds for which keys are kept. A token with an unknown key has them fetched
            sooner. While the issuer is away, known keys serve for one more hour.

    Raises:
        ValueError: A URL is plain http, to another machine than this one.
    """
    jwt, wanted = library("jwt"), scopes_of(scopes)
    keys = _IssuerKeys(issuer, jwks_url, key_ttl)

    def hook(request: ServerRequest) -> Flow[Identity | None] | None:
        scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
        try:
            read = jwt.decode_complete(token.strip(), options={"verify_signature": False})
        except (jwt.PyJWTError, ValueError, RecursionError):
            return None
        if scheme.lower() != "bearer" or read["payload"].get("iss") != issuer:
            return None  # It may be for another authenticator.
        return check(token.strip(), read["header"].get("kid"), read["payload"])

    def check(token: str, kid: str | None, claims: dict[str, Any]) -> Flow[Identity | None]:
        if not (yield from keys.verify(token, kid)):
            raise _invalid("The token is not signed by its issuer")
        now, ends, starts = (yield Now()), claims.get("exp"), claims.get("nbf", 0)
        if not isinstance(ends, int | float) or not now < ends + leeway:
            raise _invalid("The token has expired, or has no expiry")
        if not isinstance(starts, int | float) or now < starts - leeway:
            raise _invalid("The token is not valid yet")
        given = claims.get("aud")
        if audience not in (given if isinstance(given, list) else [given]):
            raise _invalid("The token is for another audience")
        name = claims.get(name_claim)
        if not (isinstance(name, str) and name and name.isprintable()):
            raise _invalid("The token does not name its caller")
        held = claims.get("scope", claims.get("scp"))
        held = held.split() if isinstance(held, str) else held if isinstance(held, list) else []
        if missing := [scope for scope in wanted if scope not in held]:
            challenge = f'Bearer error="insufficient_scope", scope="{" ".join(wanted)}"'
            reason = f"The token lacks the scope {missing[0]}"
            raise RequestRejected(403, reason, headers={"WWW-Authenticate": challenge})
        return Identity(name, claims, issuer=issuer)

    if token_url is not None:
        flow = {"tokenUrl": token_url, "scopes": {scope: scope for scope in wanted}}
        scheme = SecurityScheme(type="oauth2", flows={"clientCredentials": flow})
    elif jwks_url is not None:
        scheme = SecurityScheme(type="http", scheme="bearer", bearer_format="JWT")
    else:
        url = issuer.rstrip("/") + _METADATA[0]
        scheme = SecurityScheme(type="openIdConnect", open_id_connect_url=url)
    return Authenticator(hook, name="jwt", scheme=scheme, scopes=wanted)


def _invalid(reason: str) -> RequestRejected:
    challenge = f'Bearer error="invalid_token", error_description="{reason}"'
    return RequestRejected(401, reason, headers={"WWW-Authenticate": challenge})


class _IssuerKeys:
    """The issuer's JWK set. All requests share it, and one of them at a time fetches it."""

    def __init__(self, issuer: str, url: str | None, ttl: float) -> None:
        safe_url("the issuer" if url is None else "jwks_url", url or issuer)
        self._issuer, self._url, self._ttl = issuer.rstrip("/"), url, ttl
        self._keys: list[Loaded] = []
        self._fetched = self._rationed_until = 0.0
        self._fetching = False
        self._failure = ""

    def verify(self, token: str, kid: str | None) -> Flow[bool]:
        def is_good() -> bool:
            named = (key for key in self._keys if kid is None or key.id in (None, kid))
            return any(has_signed(key, token) for key in named)

        age = (yield Now()) - self._fetched
        serves = self._ttl + _STALE if self._fetching else self._ttl
        if age < serves and is_good():
            return True
        yield from self._refresh()
        if (yield Now()) - self._fetched < self._ttl + _STALE and is_good():
            return True
        if self._failure:
            reason = f"The token cannot be checked now: {self._failure}"
            raise RequestRejected(503, reason, headers={"Retry-After": f"{_INTERVAL:.0f}"})
        return False

    def _refresh(self) -> Flow[None]:
        now = yield Now()
        if self._fetching:
            while self._fetching:
                yield Sleep(WAIT)
            return
        if self._rationed_until - now > (_BURST - 1) * _INTERVAL:
            return
        self._fetching, self._rationed_until = True, max(self._rationed_until, now) + _INTERVAL
        try:
            self._keys = yield from self._fetch()
            self._fetched, self._failure = now, ""
        except (OSError, HTTPError):
            self._failure = "its issuer is away"
        except (RemoteProtocolError, ValueError, LookupError, TypeError):
            self._failure = "its issuer has published no usable keys"
        finally:
            self._fetching = False

    def _fetch(self) -> Flow[list[Loaded]]:
        if (url := self._url) is None:
            try:
                metadata = yield from _json_at(self._issuer + _METADATA[0])
            except HTTPError:
                metadata = yield from _json_at(self._issuer + _METADATA[1])
            url = metadata["jwks_uri"]
        keys = []
        for jwk in (yield from _json_at(url))["keys"]:
            # A published secret is no secret, and a set may have keys of kinds unknown here.
            if isinstance(jwk, dict) and jwk.get("kty") != "oct" and jwk.get("use", "sig") == "sig":
                with contextlib.suppress(ValueError):
                    keys.append(load(jwk))
        return keys


def _json_at(url: str) -> Flow[Any]:
    request = Request(safe_url("the issuer's URL", str(url)), idle_timeout=_TIMEOUT)
    response = yield from flows.fetch(request, max_size=_MAX_SIZE)
    safe_url("the issuer's URL", response.request.url)  # It may have been redirected.
    return response.json()

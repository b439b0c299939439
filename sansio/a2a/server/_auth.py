"""Who is calling."""

from __future__ import annotations

import binascii
import hashlib
import hmac
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs

from ...http import Headers
from ...http.flows import Flow
from ...http.server import ServerRequest
from .._card import SecurityScheme
from .._errors import AuthenticationError
from ._effects import Call, Fetch, Work
from .storage import MAX_NAME_SIZE, is_name


@attrs.frozen
class Identity:
    """A caller, as an authenticator returns it and a handler finds it in `ctx.caller`.

    Args:
        name: Whom the caller's tasks belong to. It is "" on a server with no authentication.
        data: Anything for the handler, such as a token for another service. It is never stored.
        issuer: Who gave the name, where several might give the same one to different people.
            Callers of one name and different issuers are kept apart.
    """

    name: str = attrs.field(validator=attrs.validators.instance_of(str))
    data: Any = attrs.field(default=None, repr=False, eq=False)
    issuer: str = attrs.field(default="", kw_only=True, validator=attrs.validators.instance_of(str))


_ANONYMOUS = Identity("")

_Known: TypeAlias = Identity | str | Literal[False] | None
Verdict: TypeAlias = _Known | Awaitable[_Known] | Flow[_Known]
"""What a check of credentials returns: the caller or just its name, or None for a stranger."""


@attrs.frozen
class Authenticator:
    """One way to recognize a caller, to give to `Agent` as `authenticate`.

    `basic_auth`, `bearer_auth`, `api_key_auth` and `jwt_auth` make the usual ones.

    Args:
        hook: Is given each `ServerRequest`. It returns an `Identity` or just a name, or None if it
            does not know the caller, who then gets a 401. To answer otherwise it raises
            `RequestRejected` or an `A2AError`. On asyncio and trio it may be async. On any
            runtime it may be a flow of `sansio.http.flows`, which the server runs.
        name: The name under which the card lists `scheme`.
        scheme: How the card tells callers to sign in. With None, the card says nothing.
        scopes: The scopes that the card asks for.
        challenge: The `WWW-Authenticate` header of a 401.
    """

    hook: Callable[[ServerRequest], Verdict] = attrs.field(repr=False)
    name: str = attrs.field(default="custom", kw_only=True)
    scheme: SecurityScheme | None = attrs.field(default=None, kw_only=True)
    scopes: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    challenge: str = attrs.field(default="Bearer", kw_only=True)

    def __attrs_post_init__(self) -> None:
        Headers({"WWW-Authenticate": self.challenge})  # Fail now, not at the first 401.


def basic_auth(
    check: Callable[[str, str], Verdict] | Mapping[str, str], *, realm: str = "a2a"
) -> Authenticator:
    """Return an authenticator for HTTP Basic credentials, to give to `Agent`.

    `check(user, password)` returns an `Identity` or a name, or None for a 401. In its place you can
    pass a mapping from each user to their password, which is compared in constant time.
    """
    if isinstance(check, Mapping):
        known = _lookup({f"{user}:{password}": user for user, password in check.items()})

    def hook(request: ServerRequest) -> Verdict:
        try:
            login = binascii.a2b_base64(_credentials(request, "basic"), strict_mode=True).decode()
        except ValueError:
            return None
        user, colon, password = login.partition(":")
        if not colon:
            return None
        return known(login) if isinstance(check, Mapping) else check(user, password)

    scheme = SecurityScheme(type="http", scheme="basic")
    challenge = f'Basic realm={_quoted(realm)}, charset="UTF-8"'
    return Authenticator(hook, name="basic", scheme=scheme, challenge=challenge)


def bearer_auth(
    check: Callable[[str], Verdict] | Mapping[str, str | Identity], *, realm: str = "a2a"
) -> Authenticator:
    """Return an authenticator for `Authorization: Bearer` tokens, to give to `Agent`.

    `check(token)` returns an `Identity` or a name, or None for a 401. In its place you can pass a
    mapping from each token to its caller, which is compared in constant time.
    """
    verify = _lookup(check) if isinstance(check, Mapping) else check

    def hook(request: ServerRequest) -> Verdict:
        token = _credentials(request, "bearer")
        return verify(token) if token else None

    scheme = SecurityScheme(type="http", scheme="bearer")
    challenge = f"Bearer realm={_quoted(realm)}"
    return Authenticator(hook, name="bearer", scheme=scheme, challenge=challenge)


def api_key_auth(
    check: Callable[[str], Verdict] | Mapping[str, str | Identity],
    *,
    name: str = "X-API-Key",
    location: Literal["header", "query", "cookie"] = "header",
) -> Authenticator:
    """Return an authenticator for a key in the header, query parameter or cookie called `name`.

    `check(key)` returns an `Identity` or a name, or None for a 401. In its place you can pass a
    mapping from each key to its caller, which is compared in constant time.
    """
    if location not in ("header", "query", "cookie"):
        raise ValueError(f'location is "header", "query" or "cookie", not {location!r}')
    verify = _lookup(check) if isinstance(check, Mapping) else check

    def hook(request: ServerRequest) -> Verdict:
        if location == "cookie":
            cookies = ";".join(request.headers.get_all("cookie")).split(";")
            pairs = (cookie.strip().partition("=") for cookie in cookies)
            key = next((value for found, _, value in pairs if found == name), None)
        else:
            key = request.headers.get(name) if location == "header" else request.params.get(name)
        return verify(key) if key else None

    scheme = SecurityScheme(type="apiKey", name=name, location=location)
    challenge = f"ApiKey name={_quoted(name)}, in={_quoted(location)}"
    return Authenticator(hook, name="apiKey", scheme=scheme, challenge=challenge)


def _credentials(request: ServerRequest, scheme: str) -> str:
    given, _, credentials = request.headers.get("authorization", "").partition(" ")
    return credentials.strip() if given.lower() == scheme else ""


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _lookup(callers: Mapping[str, str | Identity]) -> Callable[[str], str | Identity | None]:
    """Compare with every secret, in a time that says nothing of any."""

    def digest(secret: str) -> bytes:
        return hashlib.sha256(secret.encode("utf-8", "surrogatepass")).digest()

    known = [(digest(secret), caller) for secret, caller in callers.items()]

    def find(secret: str) -> str | Identity | None:
        given = digest(secret)
        found = [caller for each, caller in known if hmac.compare_digest(each, given)]
        return found[0] if found else None

    return find


def identify(ways: Sequence[Authenticator], request: ServerRequest) -> Work[Identity]:
    """Return the caller, or raise `AuthenticationError`."""
    if not ways:
        return _ANONYMOUS
    try:
        for way in ways:
            answer = yield Call(way.hook, (request.confidential(),))
            if isinstance(answer, Generator):
                answer = yield Fetch(answer)
            if answer is not None and answer is not False:
                return _checked(Identity(answer) if isinstance(answer, str) else answer)
    finally:
        if request._secrets:
            request._secrets.settle()
    raise AuthenticationError("Credentials are missing or wrong")


def _checked(caller: object) -> Identity:
    if not isinstance(caller, Identity):
        kind = type(caller).__name__
        raise TypeError(f"an authentication hook gives an Identity, a name or None, not {kind}")
    if not (caller.name and is_name(caller.name) and is_name(caller.issuer)):
        raise ValueError(f"a caller's name and issuer are text of 1 to {MAX_NAME_SIZE} bytes")
    return caller

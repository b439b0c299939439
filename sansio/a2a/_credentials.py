"""What a client proves itself with."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Literal, TypeAlias
from urllib.parse import quote

import attrs

from .._errors import LocalProtocolError
from .._masking import Masker
from ..http import Request
from ..http._messages import quoted
from ..http.flows import Emit, Flow
from ._card import AgentCard
from ._errors import AuthenticationError
from ._reading import to_base64

Secret: TypeAlias = str | Callable[[], str | Awaitable[str]]


@attrs.define(repr=False)
class PendingSecret:
    """What a `RemoteAgent`'s flow emits when the callable of its credentials is async.

    A flow cannot await. So whatever drives it awaits `awaitable`, sets `value` to the result, and
    resumes the flow. The runtimes' `Client` does this for you.
    """

    awaitable: Awaitable[str]
    value: str | None = None


def refusal(message: str, hint: str) -> AuthenticationError:
    """Return the error for credentials that could not be had, which no agent has sent."""
    error = AuthenticationError(message, hint=hint)
    error._local = True
    return error


def without_secret(text: str, secret: str, request: Request) -> str:
    """Make a server's words safe to show, although they may quote the secret or the request."""
    masker = Masker()
    masker.add(secret)
    return quoted(masker.text(text), request)


class Credentials:
    """What a client signs in with: a `Bearer`, `Basic`, `APIKey` or `ClientCredentials`.

    A secret is a string, or a callable that returns one. On asyncio and trio, the callable may be
    async. It is called before every request, or with `cache` only before the first. After a 401 it
    is called again, and the request is repeated once if the secret has changed. A message is not
    repeated if the 401 has `X-Should-Retry: false`, as our server's has when its handler raised
    the error.
    """

    def __init__(self, secret: Secret, *, cache: bool = False) -> None:
        if not isinstance(secret, str) and not callable(secret):
            raise TypeError(f"a secret is a str or a callable, not {type(secret).__name__}")
        self._source = secret
        self._cache = cache
        self._cached: str | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}(***)"

    def _secret(self, hide: Callable[[str], None], refused: str | None = None) -> Flow[str]:
        """Return what to send. `hide` is for any other secret that getting it puts on the wire."""
        if isinstance(self._source, str):
            return self._source
        if self._cached not in (None, refused):
            return self._cached or ""
        value: object
        try:
            value = self._source()
        except OSError as error:  # It must not pass for a fault of the agent's connection.
            hint = "Check where they come from."
            raise refusal(f"Getting the credentials failed: {error}", hint) from error
        if isinstance(value, Awaitable):
            yield Emit([pending := PendingSecret(value)])
            value = pending.value
        if not isinstance(value, str):
            raise LocalProtocolError(f"a secret's callable gave {type(value).__name__}, not str")
        self._cached = value if self._cache else None
        return value

    def _apply(self, request: Request, secret: str, card: AgentCard | None) -> Request:
        raise NotImplementedError


class Bearer(Credentials):
    """Credentials that send a token as `Authorization: Bearer TOKEN`.

    For a token that expires, pass a callable that returns the current one. `Credentials` says
    when it is called, and what `cache` does.
    """

    def _apply(self, request: Request, secret: str, card: AgentCard | None) -> Request:
        header = {"Authorization": f"Bearer {secret.strip()}"}
        return request.replace(headers=request.headers | header)


class Basic(Credentials):
    """Credentials that send a user name and a password as `Authorization: Basic`.

    The password may be a callable, as `Credentials` describes. A user name with a colon raises
    `ValueError`, since the scheme cannot carry one.
    """

    def __init__(self, username: str, password: Secret, *, cache: bool = False) -> None:
        if ":" in username:
            raise ValueError("a user name for Basic authentication cannot contain a colon")
        super().__init__(password, cache=cache)
        self._username = username

    def _apply(self, request: Request, secret: str, card: AgentCard | None) -> Request:
        login = to_base64(f"{self._username}:{secret}".encode("utf-8", "surrogateescape"))
        return request.replace(headers=request.headers | {"Authorization": f"Basic {login}"})


class APIKey(Credentials):
    """Credentials that send a key in the header, query parameter or cookie called `name`.

    Without a `name`, the key goes where the card's API key scheme says, or else in `X-API-Key`.
    The key may be a callable, as `Credentials` describes.
    """

    def __init__(
        self,
        key: Secret,
        *,
        name: str | None = None,
        location: Literal["header", "query", "cookie"] = "header",
        cache: bool = False,
    ) -> None:
        if location not in ("header", "query", "cookie"):
            raise ValueError(f'location is "header", "query" or "cookie", not {location!r}')
        super().__init__(key, cache=cache)
        self._name = name
        self._location: str = location

    def _apply(self, request: Request, secret: str, card: AgentCard | None) -> Request:
        name, location, secret = self._name or "X-API-Key", self._location, secret.strip()
        for scheme in card.security_schemes.values() if card and self._name is None else ():
            if scheme.type == "apiKey" and scheme.name:
                name, location = scheme.name, scheme.location.lower()
                break
        if location == "query":
            pair = f"{quote(name, safe='')}={quote(secret, safe='')}"
            return request.replace(f"{request.url}{'&' if '?' in request.url else '?'}{pair}")
        if location == "cookie":
            cookies = [*request.headers.get_all("cookie"), f"{name}={secret}"]
            name, secret = "Cookie", "; ".join(cookies)
        return request.replace(headers=request.headers | {name: secret})

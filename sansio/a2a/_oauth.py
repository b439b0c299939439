"""Getting tokens by OAuth 2's client credentials grant (RFC 6749 §4.4)."""

from __future__ import annotations

import contextlib
import ipaddress
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import quote_plus, urlencode

from .._errors import LocalProtocolError, RemoteProtocolError
from ..http import ConnectError, Request, flows
from ..http.flows import Flow, Now, Sleep
from ._credentials import Bearer, Secret, refusal, without_secret
from ._reading import to_base64

WAIT = 0.02  # Between two looks at whether another call's fetch has ended.
_TIMEOUT, _MAX_SIZE = 30.0, 1024 * 1024
_FORM_TYPE = "application/x-www-form-urlencoded"
_MARGIN = 30.0  # A token is replaced this long before its end, or halfway through a short life.


def safe_url(name: str, url: str) -> str:
    """Return the URL if it is https or on this machine. Otherwise raise ValueError."""
    try:
        request = Request(url)
    except LocalProtocolError as error:
        raise ValueError(f"{name} is not valid: {error}") from None
    local = request.host == "localhost"
    with contextlib.suppress(ValueError):
        local = ipaddress.ip_address(request.host.strip("[]")).is_loopback
    if not local and not request.origin.startswith("https:"):
        raise ValueError(f"{name} must be https, unless it is on this machine")
    return url


def scopes_of(scopes: Iterable[str]) -> tuple[str, ...]:
    return tuple(scopes.split() if isinstance(scopes, str) else scopes)


class ClientCredentials(Bearer):
    """Bearer tokens that the client gets for itself, by OAuth 2's client credentials grant.

    A token is kept until shortly before it expires, or until the agent refuses it. The secret goes
    to `token_url` and nowhere else, whatever a card or a redirect says. If the issuer refuses it,
    calls raise `AuthenticationError`. If the issuer is down, they raise `sansio.http.ConnectError`.

    Args:
        client_id: The client's name at the issuer.
        client_secret: Its secret, or a callable that gives it for each new token.
        token_url: The issuer's token endpoint. It must be https, unless it is on this machine.
        scopes: The scopes to ask for.
        params: More fields for the request, such as the `audience` that some issuers want.
    """

    def __init__(
        self,
        client_id: str,
        client_secret: Secret,
        *,
        token_url: str,
        scopes: Iterable[str] = (),
        params: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(client_secret)
        self._id, self._url = client_id, safe_url("token_url", token_url)
        self._form = {"grant_type": "client_credentials", **(params or {})}
        if scope := " ".join(scopes_of(scopes)):
            self._form["scope"] = scope
        self._token, self._expires = "", 0.0
        self._fetching = self._in_body = False

    def _secret(self, hide: Callable[[str], None], refused: str | None = None) -> Flow[str]:
        now = yield Now()
        while self._fetching:  # Calls that start together share one token.
            yield Sleep(WAIT)
        if self._token != refused and now < self._expires:
            return self._token
        self._fetching = True
        try:
            secret = (yield from super()._secret(hide)).strip()
            hide(secret)
            self._token, life = yield from self._fetch(secret)
            self._expires = now + max(life - _MARGIN, life / 2)
        finally:
            self._fetching = False
        return self._token

    def _fetch(self, secret: str) -> Flow[tuple[str, float]]:
        request = self._request(secret, self._in_body)
        status, body = yield from _post(request)
        if status in (400, 401) and not self._in_body:
            # Every issuer is meant to take HTTP Basic, but some take only the form's fields.
            other = yield from _post(self._request(secret, True))
            if other[0] == 200:
                (status, body), self._in_body = other, True
        if status == 429 or status >= 500:
            raise ConnectError(f"cannot get a token: {request} got HTTP {status}")
        if status != 200 or not isinstance(token := body.get("access_token"), str) or not token:
            why = ": ".join(str(body[key]) for key in ("error", "error_description") if key in body)
            why = without_secret(why, secret, request) or f"HTTP {status}"
            hint = "Check the client's id, its secret, its scopes and the token URL."
            raise refusal(f"{request} gave no token ({why})", hint)
        try:
            return token, float(body["expires_in"])
        except (KeyError, TypeError, ValueError):
            return token, math.inf  # It serves until the agent refuses it.

    def _request(self, secret: str, in_body: bool) -> Request:
        form, headers = self._form, {"Content-Type": _FORM_TYPE, "Accept": "application/json"}
        if in_body:
            form = form | {"client_id": self._id, "client_secret": secret}
        else:
            login = f"{quote_plus(self._id)}:{quote_plus(secret)}"
            headers["Authorization"] = f"Basic {to_base64(login.encode())}"
        body = urlencode(form).encode()
        return Request(self._url, headers=headers, body=body, anonymous=True, idle_timeout=_TIMEOUT)


def _post(request: Request) -> Flow[tuple[int, dict[str, Any]]]:
    try:
        response = yield from flows.follow(request, max_redirects=0)
        response = yield from flows.read_body(response, max_size=_MAX_SIZE)
    except (OSError, RemoteProtocolError) as error:
        # The agent has not been reached, so its message may safely be sent again.
        raise ConnectError(f"cannot get a token: {error}") from error
    try:
        body = response.json()
    except RemoteProtocolError:
        body = None
    return response.status, body if isinstance(body, dict) else {}

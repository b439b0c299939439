"""Talking to Compass: the login, a call with its one refresh, and what the replies mean."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Mapping
from typing import Any

import attrs

from sansio import RemoteProtocolError
from sansio.http import Request, Response, flows

from ...aio.http import Client
from ._settings import Settings
from ._tokens import Token, TokenCache

REALM = "sansio gateway"
_TIMEOUT = 30
_MAX_DETAIL = 2000
_SHORTEST_HIDDEN = 4  # Blanking out a shorter secret would only show what it is.
_logger = logging.getLogger("sansio.gateway")


class UpstreamError(Exception):
    """Its message may be shown to the caller. A failed login is answered with `status`."""

    def __init__(self, message: str, status: int = 502) -> None:
        super().__init__(message)
        self.status = status


@attrs.frozen
class Session:
    """One request's credentials. The password is kept for a refresh, until its task ends."""

    user: str
    password: str = attrs.field(repr=False)
    token: Token


class Upstream:
    """Logins have a client of their own, so that they can be kept out of the traffic log."""

    def __init__(self, settings: Settings, *, calls: Client, logins: Client) -> None:
        self.base_url = settings.compass_api_base_url.rstrip("/")
        self._calls, self._logins = calls, logins
        self._tokens = TokenCache(self._log_in, settings)

    async def open(self, user: str, password: str) -> Session:
        return Session(user, password, await self._tokens.get(user, password))

    async def call(self, request: Request, session: Session) -> str:
        """Return the reply's content."""
        token = session.token
        response = await _send(self._calls, _signed(request, token))
        if response.status == 401:
            token = await self._tokens.get(session.user, session.password, refused=token)
            response = await _send(self._calls, _signed(request, token))
        if not 200 <= response.status < 300:
            detail = _detail(response, {session.password, session.token.value, token.value})
            raise UpstreamError(f"Compass answered with HTTP {response.status}{detail}")
        content = _members(response).get("content")
        if not isinstance(content, str) or not content.strip():
            raise UpstreamError("Compass answered with no content")
        return content

    async def _log_in(self, user: str, password: str) -> Mapping[str, Any]:
        # No part of this reply is ever quoted, since a refusal may repeat the password.
        request = Request(f"{self.base_url}/auth/login", json={"email": user, "password": password})
        response = await _send(self._logins, request)
        status, reply = response.status, _members(response)
        token = reply.get("access_token")
        if 200 <= status < 300:
            if isinstance(token, str) and re.fullmatch("[!-~]+", token):
                return reply
            error = UpstreamError("Compass answered the login with no usable access_token")
        elif REALM in response.headers.get("www-authenticate", ""):
            error = UpstreamError("A2A_COMPASS_API_BASE_URL leads to a gateway, not to Compass")
        elif status in (400, 401, 403, 422):  # 422 is for a user name that is no email address.
            raise UpstreamError("Compass refused the user name or password", 401)
        else:
            ours = 429 if status == 429 else 503 if status >= 500 else 502
            error = UpstreamError(f"Compass answered the login with HTTP {status}", ours)
        _logger.warning("%s: %s", request, error)
        raise error


def _signed(request: Request, token: Token) -> Request:
    return request.replace(headers=request.headers | {"Authorization": f"Bearer {token.value}"})


def _exchange(request: Request) -> flows.Flow[Response]:
    # No redirect is followed: a 307 would carry the password to wherever it points.
    return (yield from flows.read_body((yield flows.Open(request))))


async def _send(client: Client, request: Request) -> Response:
    try:
        return await client.run(_exchange(request), total_timeout=_TIMEOUT)
    except TimeoutError:
        cause = failure = UpstreamError(f"Compass did not answer in {_TIMEOUT} s", 503)
    except OSError as error:
        cause, failure = UpstreamError(str(error)), UpstreamError("Compass is unreachable", 503)
    except RemoteProtocolError:  # Its message quotes the reply, which may hold a token.
        cause = failure = UpstreamError("Compass sent a reply that is malformed or too large")
    _logger.warning("%s: %s", request, cause)
    raise failure


def _members(response: Response) -> Mapping[str, Any]:
    try:
        body = response.json()
    except RemoteProtocolError:
        return {}
    return body if isinstance(body, dict) else {}


def _detail(response: Response, secrets: set[str]) -> str:
    detail = _members(response).get("detail")
    if not detail:
        return ""
    text = detail if isinstance(detail, str) else json.dumps(detail, ensure_ascii=False)
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_HIDDEN:
            escaped = json.dumps(secret, ensure_ascii=False)[1:-1]
            text = text.replace(escaped, "***").replace(secret, "***")
    return f": {text[:_MAX_DETAIL]}" + "…" * (len(text) > _MAX_DETAIL)

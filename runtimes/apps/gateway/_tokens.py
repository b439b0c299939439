"""The upstream's access tokens: one for each user, in memory only."""

from __future__ import annotations

import hmac
import secrets
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from math import inf
from typing import Any

import anyio
import attrs

from ._settings import Settings

# Keeps a burst of requests to one login, even if tokens live shorter than the skew.
_SHORTEST_LIFE = 1.0


@attrs.frozen(eq=False)
class Token:
    value: str = attrs.field(repr=False)
    proof: bytes = attrs.field(repr=False)  # Of the password that earned it.
    refresh_at: float


@attrs.define
class _Login:
    """A login under way. If it ends with no outcome, the request that made it was cancelled."""

    ended: anyio.Event = attrs.Factory(anyio.Event)
    outcome: Token | Exception | None = None


class TokenCache:
    """`log_in(user, password)` returns the upstream's reply, which has an `access_token`."""

    def __init__(
        self,
        log_in: Callable[[str, str], Awaitable[Mapping[str, Any]]],
        settings: Settings,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._log_in = log_in
        self._settings = settings
        self._clock = clock
        self._key = secrets.token_bytes(32)
        self._tokens: OrderedDict[str, Token] = OrderedDict()  # The least recently used first.
        self._logins: dict[tuple[str, bytes], _Login] = {}

    async def get(self, user: str, password: str, *, refused: Token | None = None) -> Token:
        """Return a token that this password earned, other than the one that was `refused`.

        Requests with the same credentials share one login, and its failure too.
        """
        proof = hmac.digest(self._key, password.encode("utf-8", "surrogatepass"), "sha256")
        while True:
            token = self._tokens.get(user)
            if token and (token is refused or token.refresh_at <= self._clock()):
                del self._tokens[user]
            elif token and hmac.compare_digest(token.proof, proof):
                self._tokens.move_to_end(user)
                return token
            if login := self._logins.get((user, proof)):
                await login.ended.wait()
            else:
                login = await self._lead(user, password, proof)
            if isinstance(login.outcome, Exception):
                raise login.outcome
            if login.outcome:
                return login.outcome

    async def _lead(self, user: str, password: str, proof: bytes) -> _Login:
        login = self._logins[user, proof] = _Login()
        began = self._clock()
        try:
            reply = await self._log_in(user, password)
            expiry = _expiry(reply, began, self._settings.token_cache_ttl_seconds)
            refresh_at = expiry - self._settings.token_cache_refresh_skew_seconds
            refresh_at = max(refresh_at, began + _SHORTEST_LIFE)
            login.outcome = Token(reply["access_token"], proof, refresh_at)
            self._keep(user, login.outcome)
        except Exception as error:
            login.outcome = error
        finally:
            del self._logins[user, proof]
            login.ended.set()
        return login

    def _keep(self, user: str, token: Token) -> None:
        self._tokens[user] = token  # This also shuts out the user's former password.
        self._tokens.move_to_end(user)
        if len(self._tokens) > self._settings.token_cache_max_entries:
            now = self._clock()
            expired = (name for name, each in self._tokens.items() if each.refresh_at <= now)
            del self._tokens[next(expired, next(iter(self._tokens)))]


def _positive(value: Any) -> float | None:
    try:
        return float(value) if not isinstance(value, bool) and 0 < float(value) < inf else None
    except (TypeError, ValueError, OverflowError):
        return None


def _expiry(reply: Mapping[str, Any], now: float, ttl: float) -> float:
    at = reply.get("expires_at")
    try:
        moment = datetime.fromisoformat(str(at).strip()) if not _positive(at) else None
    except ValueError:
        moment = None
    if moment:
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return _positive(at) or now + (_positive(reply.get("expires_in")) or ttl)

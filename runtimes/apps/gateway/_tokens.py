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
from weakref import WeakValueDictionary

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
    """A login that requests share. If the one that makes it is cancelled, the next takes over."""

    turn: anyio.Lock = attrs.Factory(anyio.Lock)
    outcome: Token | Exception | None = None


class TokenCache:
    """`log_in(user, password)` returns the upstream's reply, which has an `access_token`."""

    def __init__(
        self,
        log_in: Callable[[str, str], Awaitable[Mapping[str, Any]]],
        settings: Settings,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._log_in, self._settings, self._clock = log_in, settings, clock
        self._key = secrets.token_bytes(32)
        self._tokens: OrderedDict[str, Token] = OrderedDict()  # The least recently used first.
        self._logins = WeakValueDictionary[tuple[str, bytes], _Login]()

    async def get(self, user: str, password: str, *, refused: Token | None = None) -> Token:
        """Return a token that this password earned, other than the one that was `refused`.

        Requests with the same credentials share one login, and its failure too.
        """
        proof = hmac.digest(self._key, password.encode("utf-8", "surrogatepass"), "sha256")
        token = self._tokens.get(user)
        if token and (token is refused or token.refresh_at <= self._clock()):
            del self._tokens[user]
        elif token and hmac.compare_digest(token.proof, proof):
            self._tokens.move_to_end(user)
            return token
        login = self._logins.setdefault((user, proof), _Login())
        async with login.turn:
            if login.outcome is None:
                try:
                    login.outcome = await self._earn(user, password, proof)
                except Exception as error:
                    login.outcome = error
                del self._logins[user, proof]
        if isinstance(login.outcome, Exception):
            raise login.outcome
        return login.outcome

    async def _earn(self, user: str, password: str, proof: bytes) -> Token:
        settings, began = self._settings, self._clock()
        reply = await self._log_in(user, password)
        life = _positive(reply.get("expires_in")) or settings.token_cache_ttl_seconds
        expiry = _time(reply.get("expires_at")) or began + life
        refresh_at = max(expiry - settings.token_cache_refresh_skew_seconds, began + _SHORTEST_LIFE)
        # This also shuts out the user's former password.
        token = self._tokens[user] = Token(reply["access_token"], proof, refresh_at)
        self._tokens.move_to_end(user)
        if len(self._tokens) > settings.token_cache_max_entries:
            expired = (name for name, each in self._tokens.items() if each.refresh_at <= began)
            del self._tokens[next(expired, next(iter(self._tokens)))]
        return token


def _positive(value: Any) -> float | None:
    try:
        return float(value) if not isinstance(value, bool) and 0 < float(value) < inf else None
    except (TypeError, ValueError, OverflowError):
        return None


def _time(value: Any) -> float | None:
    """Read seconds since 1970, or a time in ISO 8601, which is UTC unless it says otherwise."""
    try:
        moment = datetime.fromisoformat(str(value).strip())
    except ValueError:
        return _positive(value)
    return _positive(value) or moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

"""Keeping agent cards between uses (RFC 9111, for a private cache)."""

from __future__ import annotations

import re
from typing import Any

import attrs

from ..http import Headers, Request
from ..http._requests import _timestamp
from ..jsonrpc import Model
from ._link import listed

_MAX_ENTRIES = 256


@attrs.frozen(kw_only=True)
class CachedCard(Model):
    """A card's JSON, the URL that served it, and how long it may be used without asking."""

    url: str
    body: Any
    fetched: float
    lifetime: float
    etag: str = ""
    last_modified: str = ""
    cache_control: str = ""

    def fresh(self, now: float) -> bool:
        return 0 <= now - self.fetched < self.lifetime


class CardCache:
    """Cards in memory, by the URL that a client was given. Clients may share one.

    A card is kept for `ttl` seconds, unless its `Cache-Control` or `Expires` says otherwise,
    and after that it is revalidated. With a `ttl` of 0, nothing is kept. To keep cards
    elsewhere, override `get`, `put` and `clear`.
    """

    def __init__(self, *, ttl: float = 300.0) -> None:
        if not ttl >= 0:
            raise ValueError(f"ttl must be a number of seconds from 0 up, not {ttl!r}")
        self.ttl = ttl
        self._entries: dict[str, CachedCard] = {}

    def get(self, url: str) -> CachedCard | None:
        return self._entries.get(cache_key(url))

    def put(self, url: str, card: CachedCard) -> None:
        self._entries[cache_key(url)] = card
        for key in list(self._entries)[:-_MAX_ENTRIES]:
            self._entries.pop(key, None)

    def clear(self, url: str | None = None) -> None:
        """Forget the card of one agent, or of all."""
        if url is None:
            self._entries.clear()
        else:
            self._entries.pop(cache_key(url), None)


def cache_key(url: str) -> str:
    return Request(url).url.rstrip("/")


def lifetime(headers: Headers, now: float, ttl: float) -> float | None:
    """Return for how many seconds a reply is fresh, or None if it may not be kept."""
    pairs = [item.lower().partition("=") for item in listed(headers, "cache-control")]
    directives = {name.strip(): value.strip('" ') for name, _, value in pairs}
    if not ttl or "no-store" in directives:
        return None
    if "no-cache" in directives:
        return 0
    if "max-age" in directives:
        return _seconds(directives["max-age"]) - _seconds(headers.get("age", ""))
    if "expires" in headers:
        sent = _timestamp(headers.get("date", "")) or now
        return (_timestamp(headers["expires"]) or sent) - sent
    return ttl


def _seconds(text: str) -> float:
    return min(float(text), 2**31) if re.fullmatch("[0-9]+", text) else 0

"""Keeping agent cards between uses (RFC 9111, for a private cache)."""

from __future__ import annotations

import re
from typing import Any

import attrs

from ..http import Headers, Request, Response
from ..http._requests import _timestamp
from ..jsonrpc import Model

_MAX_ENTRIES = 256


@attrs.frozen(kw_only=True)
class CachedCard(Model):
    """An entry of a `CardCache`. You need it only to write a cache of your own.

    `body` is the card's JSON, and `url` is where it was found. `fetched` is a Unix time, and for
    `lifetime` seconds after it the card is used without asking the server. The other fields are
    the reply's headers of those names, with which the client then asks whether it has changed.
    """

    url: str
    body: Any
    fetched: float
    lifetime: float
    etag: str = ""
    last_modified: str = ""
    cache_control: str = ""

    def fresh(self, now: float) -> bool:
        """Return whether, at the Unix time `now`, the card may be used without asking."""
        return 0 <= now - self.fetched < self.lifetime


class CardCache:
    """Keeps agent cards in memory, by the URL that a client was given.

    Each client has one of its own, unless you pass the same one to several as `cache=`. A card is
    kept for `ttl` seconds, unless its `Cache-Control` or `Expires` says otherwise, and after that
    it is revalidated. With a `ttl` of 0, nothing is kept. To keep cards somewhere else, override
    `get`, `put` and `clear`.
    """

    def __init__(self, *, ttl: float = 300.0) -> None:
        if not ttl >= 0:
            raise ValueError(f"ttl must be a number of seconds from 0 up, not {ttl!r}")
        self.ttl = ttl
        self._entries: dict[str, CachedCard] = {}

    def get(self, url: str) -> CachedCard | None:
        """Return the entry for the agent at `url`, or None. A stale entry is returned too, since
        the client uses it to ask the server whether the card has changed."""
        return self._entries.get(cache_key(url))

    def put(self, url: str, card: CachedCard) -> None:
        """Keep `card` as the entry for the agent at `url`. A client calls this after it has
        fetched or revalidated a card. Past 256 entries, the oldest is forgotten."""
        self._entries[cache_key(url)] = card
        for key in list(self._entries)[:-_MAX_ENTRIES]:
            self._entries.pop(key, None)

    def clear(self, url: str | None = None) -> None:
        """Forget the card of the agent at `url`, or with no argument every card. A client's next
        call then fetches the card again."""
        if url is None:
            self._entries.clear()
        else:
            self._entries.pop(cache_key(url), None)


def cache_key(url: str) -> str:
    return Request(url).url.rstrip("/")


def remember(
    cache: CardCache, url: str, card: CachedCard, response: Response, known: CachedCard | None
) -> CachedCard:
    """Return the entry with what the reply's headers say of it, and keep it if they allow."""
    headers, old = response.headers, known if known and response.status == 304 else card
    said: dict[str, Any] = {}
    for name in "etag", "last_modified", "cache_control":
        said[name] = headers.get(name.replace("_", "-"), getattr(old, name))
    seconds = _lifetime(said["cache_control"], headers, card.fetched, cache.ttl)
    card = attrs.evolve(card, lifetime=seconds or 0, **said)
    if seconds is None:
        cache.clear(url)
    else:
        cache.put(url, card)
    return card


def _lifetime(cache_control: str, headers: Headers, now: float, ttl: float) -> float | None:
    """Return for how many seconds a reply is fresh, or None if it may not be kept."""
    pairs = [item.partition("=") for item in cache_control.lower().split(",")]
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

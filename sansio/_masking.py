"""Hiding secrets in the text, headers and byte streams that a traffic log keeps."""

from __future__ import annotations

import base64
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from ._named_secrets import NamedSecrets, plain

_HIDDEN = "***"
_SECRET_HEADER = re.compile(
    r"authorization|cookie|secret|passw|credential|signature|(?:token|apikey|[-_]key|auth)$", re.I
)
_SECRET_PARAMETER = (
    rb"[\w.\[\]\0-]{0,200}(?:token|secret|passw(?:or)?d|signature|credential|(?:api|private)[-_]?key)"
    rb"[\[\]\d]*|\0*(?:key|sig|auth)"
)
# Inside JSON, PHP writes "/" as "\/" and Go writes "&" as "\u0026".
_URL = re.compile(rb':(?://|\\/\\/)(?:[^\s"<>\\]++|\\/|\\u0026)*+')
_URL_START = re.compile(rb":(?:/|\\(?:/\\?)?)?\Z")
_LOGIN = re.compile(rb":(?://|\\/\\/)([^/?#]+)@")
_QUERY_SECRET = re.compile(rb"(?:[?&#]|\\u0026)(?:%b)=((?:[^&#\\]|\\/)+)" % _SECRET_PARAMETER)
_WEBHOOK = re.compile(rb'ush_?[Nn]otification(?:_?[Cc]onfig|")')
_LONGEST_HELD_URL = 8192
# A cookie such as "dark" or "1" would otherwise blank out every body that has that text.
_SHORTEST_LEARNED = 6


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _url_spans(data: bytes) -> Iterator[tuple[int, int]]:
    for url in _URL.finditer(data):
        for pattern, text in (_LOGIN, url[0]), (_QUERY_SECRET, plain(url[0])):
            for match in pattern.finditer(text):
                yield url.start() + match.start(1), url.start() + match.end(1)


class Masker:
    """A set of secrets. A child hides its parent's too, even those that are added later."""

    def __init__(self, parent: Masker | None = None) -> None:
        self._parent = parent
        self._own: set[bytes] = set()
        self.about_webhooks = False
        # The ACP sessions that are logging in, by connection. A relay's other side is another one.
        self.logins: set[tuple[int, str]] = parent.logins if parent else set()
        self._names: set[str] = set()  # Of headers that are secret, though they do not say so.

    def add(self, secret: str) -> None:
        """Hide `secret` as it stands, and as JSON and URLs spell it."""
        if secret:
            raw = _encode(secret)
            escaped = [json.dumps(secret, ensure_ascii=flag)[1:-1] for flag in (True, False)]
            escaped.append(escaped[0].replace("/", "\\/"))
            quoted = quote(raw), quote(raw, safe=""), quote_plus(raw)
            self._own.update(map(_encode, (secret, *escaped, *quoted)))

    def suspect(self, names: Iterable[str], pairs: Iterable[str]) -> None:
        """Take these headers, in lower case, and these pairs of a query for credentials."""
        self._names.update(names)
        for pair in pairs:
            value = pair.partition("=")[2]
            if len(value) < _SHORTEST_LEARNED:
                self.add(pair)
            else:
                self.add(value)
                self.add(unquote_plus(value))

    def _is_secret(self, name: str) -> bool:
        return name.lower() in self._names or bool(_SECRET_HEADER.search(name))

    def learn(self, url: str, headers: Iterable[tuple[str, str]]) -> None:
        """Hide the credentials of an HTTP head wherever the peer repeats them."""
        raw = _encode(f"://{url}")
        self.about_webhooks |= bool(_WEBHOOK.search(raw))
        found = []
        for start, end in _url_spans(raw):
            value = unquote(raw[start:end])
            found += [value, value.partition(":")[2]]
        for name, value in headers:
            name = name.lower()
            if "cookie" in name:
                pairs = value.split(";")[: 1 if name == "set-cookie" else 32]
                found += [pair.partition("=")[2].strip('" ') for pair in pairs]
            elif self._is_secret(name):
                scheme, _, token = value.rpartition(" ")
                found.append(token)
                if scheme.strip().lower() == "basic":
                    with contextlib.suppress(ValueError):
                        found.append(base64.b64decode(token).decode().partition(":")[2])
        for secret in found[:64]:
            if len(secret) >= _SHORTEST_LEARNED:
                self.add(secret)

    def needles(self) -> set[bytes]:
        return self._own | self._parent.needles() if self._parent else self._own

    def spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        yield from _url_spans(data)
        for needle in self.needles():
            at = data.find(needle)
            while at >= 0:
                yield at, at + len(needle)
                at = data.find(needle, at + 1)

    def text(self, text: str) -> str:
        data, parts, done = _encode(text), [], 0
        for start, end in sorted(self.spans(data)):
            if start >= done:
                parts += [data[done:start], _HIDDEN.encode()]
            done = max(done, end)
        return b"".join([*parts, data[done:]]).decode("utf-8", "replace")

    def url(self, url: str) -> str:
        """Like `text`, for a URL that may be only a path and a query."""
        return self.text(f"://{url}")[3:]

    def headers(self, headers: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
        return tuple(
            (name, _HIDDEN if self._is_secret(name) else self.url(value)) for name, value in headers
        )


class StreamMasker:
    """Masks one direction of a stream, however it is cut into reads.

    Each hidden byte becomes a `*`, so that lengths in the framing stay true. The end of a read
    is held back while it could be the start of a secret.
    """

    def __init__(self, masker: Masker) -> None:
        self._masker, self._named = masker, NamedSecrets()
        self._raw = self._masked = self._last = b""

    def feed(self, data: bytes) -> bytes:
        raw, masked = self._named.feed(data, self._secret_members(data))
        raw, masked[:0] = self._raw + raw, self._masked
        for start, end in self._masker.spans(raw):
            masked[start:end] = b"*" * (end - start)
        opening = _URL_START.search(raw, max(0, len(raw) - 4))
        cut = opening.start() if opening else len(raw)
        for needle in self._masker.needles():
            at = raw.find(needle[0], max(0, len(raw) - len(needle) + 1), cut)
            while at >= 0 and not needle.startswith(raw[at:]):
                at = raw.find(needle[0], at + 1, cut)
            if at >= 0:
                cut = at
        for url in _URL.finditer(raw):
            unfinished = b"\\u0026".startswith(raw[url.end() : url.end() + 7])
            if len(raw) - _LONGEST_HELD_URL < url.start() < cut and (url.end() > cut or unfinished):
                cut = url.start()
        self._raw, self._masked = raw[cut:], bytes(masked[cut:])
        return bytes(masked[:cut])

    def _secret_members(self, data: bytes) -> tuple[bytes, ...]:
        """Return the names that are secret only in some conversations."""
        text, masker = self._last + data, self._masker
        self._last = text[-32:]
        masker.about_webhooks |= bool(_WEBHOOK.search(text))
        if masker.logins:  # Any prompt may be the key that an agent waits for, and be repeated.
            return b"token", b"text", b"message"
        # Completion streams are made of members called "token", but to a webhook it is a password.
        return (b"token",) if masker.about_webhooks else ()

    def flush(self) -> bytes:
        """Return what was held back. Call this once, when the stream has ended."""
        return self._masked + b"*" * len(self._named.held)

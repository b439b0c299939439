"""Hiding secrets in the text, headers and byte streams that a traffic log keeps."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus, unquote, unquote_plus

_HIDDEN = "***"
_SECRET_HEADER = re.compile(
    r"authorization|cookie|secret|passw|credential|signature|(?:token|apikey|[-_]key|auth)$", re.I
)
_SECRET_NAME = (
    rb"(?:[\w.-]{0,200}(?:token|secret|passw(?:or)?d|signature|credential|(?:api|private)[-_]?key))"
)
# Inside JSON, PHP writes "/" as "\/" and Go writes "&" as "\u0026".
_URL = re.compile(rb':(?://|\\/\\/)(?:[^\s"<>\\]++|\\/|\\u0026)*+')
_URL_START = re.compile(rb":(?:/|\\(?:/\\?)?)?\Z")
_URL_SECRETS = (
    re.compile(rb":(?://|\\/\\/)([^/?#]+)@"),
    re.compile(rb"(?:[?&#]|\\u0026)(?:%b|key|sig|auth)=((?:[^&#\\]|\\/)+)" % _SECRET_NAME, re.I),
)
_ENDINGS = (
    *(b"secret", b"password", b"_token", b"api_key", b"api-key", b"apikey"),
    *(b"private_key", b"private-key", b"privatekey", b"accesstoken", b"refreshtoken", b"idtoken"),
)
_COLON = rb"(?:\s|data:)*+:(?:\s|data:)*+"  # An event stream puts "data:" on each line of JSON.


def _after_name(mark: bytes, *endings: bytes) -> bytes:
    """Match `mark` after a name that says it is a credential. To look back is quicker."""
    behind = b"|".join(b"(?<=%b%b)" % (ending, mark) for ending in endings)
    return b"%b(?:%b)" % (mark, behind)


def _json_member(*endings: bytes) -> re.Pattern[bytes]:
    """A string under such a name, or as the value of such a header or variable."""
    named = _after_name(b'"', *_ENDINGS, b'"credentials', b'"authorization', *endings)
    listed = rb'"name"\s*:\s*"[\w-]{0,60}(?:authorization|key|token|secret|password)"\s*,\s*"value"'
    value = rb'"((?:[^"\\\r\n]++|\\[^\r\n])*+(?P<cut>\\\Z)?)'
    return re.compile(b"(?:%b|%b)%b%b" % (named, listed, _COLON, value), re.I)


# A bare "token" is no credential, as completion streams are made of them, but in an exchange
# about A2A's webhooks.
_MEMBER, _WEBHOOK_MEMBER = _json_member(), _json_member(b'"token')
# While an agent waits for the answer to a login, any prompt may be a key, which a reply may repeat.
_LOGIN_MEMBER = _json_member(b'"token', b'"text', b'"message')
_WEBHOOK = re.compile(rb'ush_?[Nn]otification(?:_?[Cc]onfig|")')
# JSON inside a JSON string, as the arguments of a model's tool call are, has its escapes doubled.
_NESTED_MEMBER = re.compile(
    _after_name(rb'\\"', *_ENDINGS)
    + rb'(?:\s|\\[nrt])*+:(?:\s|\\[nrt])*+\\"((?:[^"\\\r\n]++|\\\\(?:\\.|[^"\\])|\\[^"\\])*+)',
    re.I,
)
_FORM_NAMES = (
    name + bracket
    for name in (*_ENDINGS, b"%5Ftoken", b"api%5Fkey", b"private%5Fkey")
    for bracket in (b"", b"%5D", rb"\]")
)
_FORM_FIELD = re.compile(_after_name(b"=", *_FORM_NAMES) + rb'([^&\s"\\]*+)', re.I)
_FORM_PART = re.compile(
    _after_name(b'"', *_ENDINGS)
    + rb"(?:;[^\r\n]*)?\r\n(?:[\w-]+:[^\r\n]*\r\n)*\r\n((?:(?!\r\n--|\r\n?-?\Z).)*+)",
    re.I | re.S,
)
_BLANKS = re.compile(rb"\s{5,}")
_LONGEST_NAME = 256
_LONGEST_HELD_URL = 8192
# A cookie such as "dark" or "1" would otherwise blank out every body that has that text.
_SHORTEST_LEARNED = 6


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _url_spans(data: bytes) -> Iterator[tuple[int, int]]:
    for url in _URL.finditer(data):
        for pattern in _URL_SECRETS:
            for match in pattern.finditer(data, *url.span()):
                yield match.span(1)


def _last_words(text: bytes) -> bytes:
    """The end of the text, which is long enough for a name however that is spaced."""
    size = _LONGEST_NAME
    while len(end := _BLANKS.sub(b" ", text[-size:])) < _LONGEST_NAME and size < len(text):
        size *= 4
    return end[-_LONGEST_NAME:]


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
            for secret in (
                (value, unquote_plus(value)) if len(value) >= _SHORTEST_LEARNED else [pair]
            ):
                self.add(secret)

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
                    try:
                        found.append(base64.b64decode(token).decode().partition(":")[2])
                    except ValueError:
                        pass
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
        self._masker = masker
        self._raw = self._masked = self._before = b""

    def feed(self, data: bytes) -> bytes:
        raw, masked = self._raw + data, bytearray(self._masked + self._mask_members(data))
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

    def _mask_members(self, data: bytes) -> bytes:
        """A name comes before its value, so this remembers the past and holds nothing back."""
        text = self._before + data
        masked = bytearray(text)
        self._before = _last_words(text)
        self._masker.about_webhooks |= bool(_WEBHOOK.search(text))
        member = _WEBHOOK_MEMBER if self._masker.about_webhooks else _MEMBER
        for pattern, opening in (
            (_FORM_FIELD, b"password="),
            (_FORM_PART, b'password"\r\n\r\n'),
            (_NESTED_MEMBER, rb"password\":\""),
            (_LOGIN_MEMBER if self._masker.logins else member, b'"password":"'),
        ):
            for match in pattern.finditer(text):
                start, end = match.span(1)
                masked[start:end] = b"*" * (end - start)
                # A value that may go on into the next read gets a name to stand behind there.
                if len(text) - end < 4:
                    self._before = opening + (match.groupdict().get("cut") or text[end:])
        return bytes(masked[len(text) - len(data) :])

    def flush(self) -> bytes:
        """Return what was held back: the stream has ended."""
        rest, self._raw, self._masked = self._masked, b"", b""
        return rest

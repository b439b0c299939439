"""Hiding each value whose name says that it is a credential, in JSON, forms and multipart bodies.

One pattern finds a name and the separator behind it. The separator says which syntax this is, and
so where the value ends. A stream is searched and not parsed, since it may be cut, framed or broken.
"""

from __future__ import annotations

import functools
import re

# In these patterns, ~ stands for what may come between two tokens of JSON: an event stream puts
# "data:" on each line, and JSON inside a JSON string has escaped line breaks.
_GAP = rb"(?:\s|data:|\\{1,8}[nrt])*+"
# JSON inside a JSON string has backslashes before its quotes, or, from .NET, their code.
_QUOTE = rb'\\{0,7}"|\\{1,4}u0022'
_CUT_QUOTE = rb"(?:\\{1,15}(?:u0{0,2}2?)?)?\Z"  # What may be the start of one, at the input's end.
_ENDINGS = rb"secret|password|_token|api[-_]?key|private[-_]?key|accesstoken|refreshtoken|idtoken"
_BRACKETS = rb"\]?(?:\[\w{0,20}\])?"  # Forms have `user[password]` and `password[0]`.
_MEMBERS = (
    rb'"\0*(?:credentials|authorization)',
    rb"u0022(?:credentials|authorization)",
    # A variable or a header, as in {"name": "OPENAI_API_KEY", "value": "..."}.
    rb'"name"~:~"[\w\0-]{0,99}(?:authorization|key|token|secret|password)"~,~"value',
    # What the user typed into a form of ACP's or MCP's, with its members in either order.
    rb'"action"~:~"accept"~,~"content',
    rb'"result"~:~\{~"content(?="~:~\{)',
)
_HEADERS = rb"(?:[\w-]++:[^\n]*+\n){0,8}"
_PART = (
    rb"--(?<!---)(?P<boundary>[^\r\n]{1,80}+)\r?\n%bcontent-disposition:[^\n]{0,999}?" % _HEADERS
    + rb"""(?:%b)%b["']? *(?:;[^\n]*+)?\r?\n%b\r?\n""" % (_ENDINGS, _BRACKETS, _HEADERS)
)

# Each pattern of a value has two groups. The first is what to hide. The second matches if the
# input ends before the value does, and holds the bytes that cannot be judged without the next.
_FORM_VALUE = re.compile(rb"([^&\r\n]*+)(\Z)?")
_QUOTED_FORM_VALUE = re.compile(
    rb'((?:[^&"\\\r\n]++|\\[^nru]|\\u(?!0026)\w{4})*+)((?:\\(?:u\w{0,3})?)?\Z)?'
)

_ESCAPE = rb"(?:\\{1,8}u00|%)(2d|[3-7][0-9a-f])"
_ESCAPED_WORD = re.compile(rb"(?<![\w-])[\w-]*+(?:%b[\w-]*+)++" % _ESCAPE)
_STRUCTURE = re.compile(rb"[\[\]{},]|%b|(%b)" % (_QUOTE, _CUT_QUOTE))
_DIGITS = bytes.maketrans(b"0123456789", b"1" * 10)  # A star would not be valid JSON there.
_BLANKS = re.compile(rb"\s{5,}")
_CONTEXT = 640  # Bytes that are remembered, which is enough for a name or the head of a part.


def plain(text: bytes) -> bytes:
    """Spell names in lower case and without JSON's or URLs' escapes, at the same offsets.

    A word that has become shorter still ends in the same place, with NULs in front of it.
    """

    def unescape(word: re.Match[bytes]) -> bytes:
        spelled = re.sub(_ESCAPE, lambda escape: bytes([int(escape[1], 16)]), word[0])
        return spelled.lower().rjust(len(word[0]), b"\0")

    text = text.lower()
    return _ESCAPED_WORD.sub(unescape, text) if b"%" in text or b"\\u00" in text else text


@functools.cache
def _names(also: tuple[bytes, ...]) -> re.Pattern[bytes]:
    # The search is quick as long as each of these starts with a literal byte.
    names = b"|".join([_ENDINGS, _PART, *_MEMBERS, *(rb'"\0*' + name for name in also)])
    # A number is secret too, but not under a name such as "max_token", where it is a count.
    member = rb"(?P<quote>%b)~:~(?=[\[{]|(?P=quote)|(?(token)(?!)|[-\d]))" % _QUOTE
    separator = rb"(?P<token>(?<=token))?+%b(?:=|%b)" % (_BRACKETS, member)
    return re.compile((rb"(?:%b)(?(boundary)|%b)" % (names, separator)).replace(b"~", _GAP))


@functools.cache
def _string_value(quote: bytes) -> re.Pattern[bytes]:
    """The rest of a JSON string. Each level of nesting doubles the backslashes of its escapes."""
    end = re.escape(quote)
    if quote.endswith(b'"'):
        backslash, cut = 2 * len(quote), rb"\\*\Z"
        escape = rb'\\{%d}|\\{%d}"|\\++(?=[^"\r\n])' % (backslash, backslash - 1)
    else:
        inner, cut = rb"\\{%d}" % (2 * quote.count(b"\\")), _CUT_QUOTE
        escape = rb"(?!%b|%b)(?:%b(?:%b|%b)?|\\++)" % (cut, end, inner, inner, end)
    return re.compile(rb'((?:[^"\\\r\n]++|%b)*+)(?:(%b)|%b)?' % (escape, cut, end))


def _part_value(boundary: bytes) -> re.Pattern[bytes]:
    last_line = rb"\r\Z|\r?\n[^\r\n]{0,%d}\Z" % (len(boundary) - 1)
    end = rb"\r?\n%b|%b" % (re.escape(boundary), last_line)
    return re.compile(rb"((?:[^\r\n]++|(?!%b)[\r\n])*+)(%b|\Z)?" % (end, last_line))


class NamedSecrets:
    """Masks one direction of a stream in the same way, however that is cut into reads."""

    def __init__(self) -> None:
        self.held = b""  # The end of the input, inside a secret, which waits for the next bytes.
        self._context = b""  # The input since the last secret, in which a name may have begun.
        self._is_form: bool | None = None
        self._value: re.Pattern[bytes] | None = None  # Of the secret that is being read.
        self._quote = b""  # How the JSON under a secret name spells its quotes.
        self._depth = 0  # How many lists and objects are open under that name.

    def feed(self, data: bytes, also: tuple[bytes, ...]) -> tuple[bytes, bytearray]:
        """Return the bytes that are ready, as they came and masked.

        `also` has more names of JSON members that are secret at this point of the stream.
        """
        if self._is_form is None and (first := re.search(rb'[={"]', data)):
            self._is_form = first[0] == b"="
        text, at = self._context + self.held + data, 0
        masked, spelled, start = bytearray(text), plain(text), len(self._context)
        self.held = self._context = b""
        while at < len(text):
            if self._value:
                at = self._hide_value(self._value, text, masked, at)
            elif self._depth or self._quote:
                at = self._hide_structure(text, masked, at)
            elif name := _names(also).search(spelled, at):
                at = self._begin(name, text)
            else:
                rest = text[at:] if self._is_form else text[at:].rpartition(b"}")[2]
                self._context = _BLANKS.sub(b" ", rest)[-_CONTEXT:]
                break
        ready = slice(start, len(text) - len(self.held))
        return text[ready], masked[ready]

    def _begin(self, name: re.Match[bytes], text: bytes) -> int:
        if name["quote"]:
            self._quote = name["quote"]
        elif name["boundary"]:
            self._value = _part_value(b"--" + text[slice(*name.span("boundary"))])
        else:
            self._value = _FORM_VALUE if self._is_form else _QUOTED_FORM_VALUE
        return name.end()

    def _hide_value(self, value: re.Pattern[bytes], text: bytes, masked: bytearray, at: int) -> int:
        match = value.match(text, at)
        assert match
        masked[at : match.end(1)] = b"*" * len(match[1])
        if match[2] is not None:
            self.held = match[2]
        else:
            self._value, self._quote = None, self._quote if self._depth else b""
        return match.end()

    def _hide_structure(self, text: bytes, masked: bytearray, at: int) -> int:
        """Go to the next bracket, comma or string of a JSON value, hiding any digits."""
        match = _STRUCTURE.search(text, at)
        assert match
        masked[at : match.start()] = text[at : match.start()].translate(_DIGITS)
        if (token := match[0]) == self._quote:
            self._value = _string_value(token)
        elif match[1] is not None:
            self.held = token
        elif token in b"[{":
            self._depth += 1
        elif token in b"]}" and self._depth > 1:
            self._depth -= 1
        elif not (token == b"," and self._depth):
            # The value has ended, or the string that holds this JSON has.
            self._depth, self._quote = 0, b""
        return match.end()

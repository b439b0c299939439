"""What commands print: results on stdout, all else on stderr, nothing that steers a terminal."""

from __future__ import annotations

import json
import re
import sys
from typing import BinaryIO

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class CommandError(Exception):
    """The peer or the input is at fault: the message is printed, and the status is 1."""


class UsageError(Exception):
    """The arguments are at fault: the message is printed, and the status is 2."""


def harmless(text: str) -> str:
    """Spell out control characters other than tab and newline, as JSON would."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def note(text: str) -> None:
    """Print a line to stderr."""
    if sys.stderr:  # If it was closed at the start, print() would write among the results.
        print(harmless(text), file=sys.stderr, flush=True)


def stdin() -> BinaryIO:
    if not sys.stdin:
        raise UsageError("there is no stdin to read")
    return sys.stdin.buffer


def write_text(text: str) -> None:
    """Write to stdout at once, in UTF-8. A pipe or file gets the text unchanged."""
    if not sys.stdout:
        raise UsageError("there is no stdout to write to")
    if sys.stdout.isatty():
        text = harmless(text)
    sys.stdout.buffer.write(text.encode("utf-8", "backslashreplace"))
    sys.stdout.buffer.flush()


def json_line(value: object) -> str:
    """Spell a value as one line of JSON, for `write_text`."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n"

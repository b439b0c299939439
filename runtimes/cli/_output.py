"""How commands print. Results go to stdout, and everything else to stderr.

Control characters that would reach a terminal are spelled out, so that a peer cannot steer it.
"""

from __future__ import annotations

import json
import sys
from typing import BinaryIO

from .._os.terminal import harmless as harmless


class CommandError(Exception):
    """The peer or the input is at fault: the message is printed, and the status is 1."""


class UsageError(Exception):
    """The arguments are at fault: the message is printed, and the status is 2."""


def note(text: str) -> None:
    """Print a line to stderr."""
    if sys.stderr:  # If it was closed at the start, print() would write among the results.
        print(harmless(text), file=sys.stderr, flush=True)


def stdin() -> BinaryIO:
    """Return the standard input as bytes, or raise `UsageError` if it is closed."""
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

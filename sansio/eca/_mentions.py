"""Keeping the server from reading a user's text as the names of files to attach."""

from __future__ import annotations

import re

from ._requests import TextContext

# The server attaches what follows, even inside a word, and has no way to escape it.
_MENTION = re.compile(r"@[/~.][^ \t-\r:]")
_QUOTED = 200  # Characters, from which the server makes the chat's title.


def verbatim(text: str) -> tuple[str, list[TextContext]]:
    """Return a message and contexts that give the model `text` unchanged, and attach no file.

    The server reads `@/path`, `@./path` and `@~/path` in a message as files to attach. Use this for
    text in which that is not meant, such as a log or a paste. If the text has such a word, it goes
    into a `TextContext`, where the server does not look.
    """
    if not (mention := _MENTION.search(text)):
        return text, []
    message = "My message is the attached text."
    if start := text[: min(mention.start(), _QUOTED)].strip():
        message += f" It begins: {start}"
    return message, [TextContext("message", text)]

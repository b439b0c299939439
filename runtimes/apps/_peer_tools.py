"""The ECA custom tools that reach a peer server through curl.

ECA pastes an argument into the tool's shell script with no quoting. The one place where a shell
leaves any text alone is a here-document with a quoted delimiter, and that delimiter is random.
`exec` makes even a guessed one harmless: the shell is gone before it reads what follows.
"""

from __future__ import annotations

import secrets
import shlex
from pathlib import Path
from typing import Any


def custom_tools(url: str, token_file: Path) -> dict[str, Any]:
    def tool(description: str, argument: str, about: str, options: str, path: str) -> Any:
        delimiter = f"=END-{secrets.token_hex(16)}"
        # The token goes by a descriptor, since any user can read a command line.
        lines = [
            f"peer_token=$(cat {_quote(str(token_file))}) || exit",
            "exec curl -q -sS -g --fail-with-body --noproxy '*' -H @/dev/fd/3 "
            f"{options} {_quote(url + path)} 3<<HEADER <<'{delimiter}'",
            "Authorization: Bearer $peer_token",
            "HEADER",
            "{{" + argument + "}}",
            delimiter,
        ]
        properties = {argument: {"type": "string", "description": about}}
        return {
            "description": description,
            "command": "\n".join(lines) + "\n",
            "schema": {"properties": properties, "required": [argument]},
        }

    post = "-H 'Content-Type: text/plain' --data-binary @-"
    tools = {
        "python-peer-eval": tool(
            "Run Python source inside a live process, and return the repr of its last expression, "
            "or the error. Names persist between calls. What is printed is not returned.",
            "code",
            "Python source, as it would stand in a file, with no shell quoting",
            post,
            "/eval",
        ),
        "python-peer-classes": tool(
            "List the classes that are loaded in the live Python process.",
            "query",
            "Part of a class's name, in any case",
            "-G --data-urlencode q@-",
            "/classes",
        ),
        "python-peer-test": tool(
            "Run unittest tests inside the live Python process, and return a JSON report.",
            "name",
            "The dotted name of a test module, class or method",
            post,
            "/test",
        ),
    }
    deletes_files = r"(?s).*\b(rmtree|unlink|rmdir)\b.*"
    approval = {
        "allow": {"python-peer-classes": {}},
        "ask": {"python-peer-eval": {}, "python-peer-test": {}},
        "deny": {"python-peer-eval": {"argsMatchers": {"code": [deletes_files]}}},
    }
    return {"customTools": tools, "toolCall": {"approval": approval}}


def _quote(text: str) -> str:
    """Quote for a shell, and break up what ECA would take for {{argument}} or ${env:NAME}."""
    return shlex.quote(text).replace("{", "''{")

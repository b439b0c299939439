"""The MCP servers that an ACP command hands to its agent."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path
from typing import Any

from sansio import acp

from .._os.command import split, which
from ._output import UsageError


def add_mcp_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mcp",
        action="append",
        default=[],
        metavar="NAME=COMMAND|URL",
        help="an MCP server for the agent to use; may be repeated",
    )
    parser.add_argument(
        "--mcp-config", metavar="FILE", help='a JSON file of them, under the key "mcpServers"'
    )


def mcp_servers(args: argparse.Namespace) -> list[acp.McpServer]:
    entries = _read(args.mcp_config) if args.mcp_config else {}
    for text in args.mcp:
        name, _, value = text.partition("=")
        try:
            words = split(value)
        except ValueError as error:
            raise UsageError(f"--mcp {name}: {error}") from None
        if not (name and words):  # Not quoted, since a URL may hold a secret.
            raise UsageError("write --mcp as NAME=COMMAND or NAME=URL")
        is_url = value.lower().startswith(("http://", "https://"))
        entries[name] = {"url": value} if is_url else {"command": words[0], "args": words[1:]}
    return [_server(name, entry, local=not args.url) for name, entry in entries.items()]


def _read(path: str) -> dict[str, Any]:
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not JSON: {error}") from None
    match document:
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)}:
            return {name: each for name, each in entries.items() if not _is_disabled(each)}
    raise UsageError(f'{path} must hold an object, whose member "mcpServers" is an object too')


def _is_disabled(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.get("disabled") is True


def _server(name: str, entry: Any, *, local: bool) -> acp.McpServer:
    def strings(key: str, kind: type) -> Any:
        found = entry.get(key, kind())
        values = found.values() if isinstance(found, dict) else found
        if type(found) is not kind or not all(isinstance(each, str) for each in values):
            shape = "an object" if kind is dict else "an array"
            raise UsageError(f"the {key} of the MCP server {name!r} must be {shape} of strings")
        return found

    match entry:
        case {"command": str(command)}:
            env = [acp.EnvVariable(*pair) for pair in strings("env", dict).items()]
            found = which(command) if local else None  # ACP wants an absolute path.
            program = os.path.abspath(found) if found else command
            return acp.McpServerStdio(name, program, strings("args", list), env)
        case {"url": str(url)}:
            headers = [acp.HttpHeader(*pair) for pair in strings("headers", dict).items()]
            kind = acp.McpServerSse if entry.get("type") == "sse" else acp.McpServerHttp
            return kind(name, url, headers)
    raise UsageError(f'the MCP server {name!r} needs a "command" or a "url", as a string')

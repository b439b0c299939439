"""What an ACP client asks for, as ECA's requests."""

from __future__ import annotations

import os
import re
from pathlib import PurePath
from typing import Any
from urllib.parse import quote, unquote

from .. import acp, eca
from ..jsonrpc import ErrorCode, RPCError

_FILE = re.compile(r"file://(?:localhost)?(/[^?#]*)(?:\?[^#]*)?(?:#(.*))?", re.I | re.S)
_LINES = re.compile(r"L([0-9]{1,9})(?:[-:]L?([0-9]{1,9}))?")


def initialize(
    request: acp.OpeningRequest, servers: Any, process_id: int | None, eca_config: str | None
) -> tuple[eca.Initialize, dict[str, str]]:
    """Return the handshake, and the variables that the server has to start with."""
    folders = []
    for path in map(PurePath, (request.cwd, *request.additional_directories)):
        if not path.is_absolute():
            raise RPCError(ErrorCode.INVALID_PARAMS, f"{str(path)!r:.200} is not an absolute path")
        slashed = "/" + path.as_posix().removeprefix("/")
        uri = "file://" + quote(slashed, safe="/:", errors="surrogateescape")
        folders.append(eca.WorkspaceFolder(uri, path.name or str(path)))
    try:
        options, env = eca.split_options({"mcpServers": servers} if servers else {}, eca_config)
    except ValueError as error:
        raise RPCError(ErrorCode.INTERNAL_ERROR, str(error)) from None
    hello = eca.Initialize(
        workspace_folders=folders, process_id=process_id, initialization_options=options
    )
    return hello, env


def contexts(request: acp.PromptRequest) -> list[eca.ChatContext]:
    return [_context(block) for block in request.prompt if not isinstance(block, acp.TextContent)]


def _context(block: acp.ContentBlock) -> eca.ChatContext:
    match block:
        case acp.ImageContent(data, media_type):
            return eca.ImageContext(media_type, data)
        case acp.EmbeddedResource(acp.TextResourceContents(uri, text)):
            return eca.TextContext(uri, text)
        case acp.EmbeddedResource(acp.BlobResourceContents(_, blob, str(kind))) if (
            kind.lower().startswith("image/")
        ):
            return eca.ImageContext(kind, blob)
        case acp.ResourceLink():
            return _linked(block)
    raise RPCError(ErrorCode.INVALID_PARAMS, "ECA takes only text, links, images and text files")


def _linked(link: acp.ResourceLink) -> eca.ChatContext:
    if link.uri.lower().startswith(("http://", "https://")):
        return eca.WebContext(link.uri)
    if not (match := _FILE.fullmatch(link.uri)):
        return eca.TextContext(link.name, link.uri)
    path = unquote(match[1], errors="surrogateescape")
    if os.name == "nt":
        path = re.sub("^/(?=[A-Za-z]:)", "", path)
    if path.endswith("/") or link.mime_type == "inode/directory":
        return eca.DirectoryContext(path.rstrip("/") or "/")
    if lines := _LINES.fullmatch(match[2] or ""):
        return eca.FileContext(path, eca.LinesRange(int(lines[1]), int(lines[2] or lines[1])))
    return eca.FileContext(path)

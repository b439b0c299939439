"""ACP's content blocks as A2A's parts, and back."""

from __future__ import annotations

import base64
import json
import re
from typing import Any
from urllib.parse import quote, unquote

from .. import acp
from ..a2a import Part

# The metadata, in either protocol, which says that the user's next message is a secret.
SECRET_INPUT = {"sansio": {"secretInput": True}}


def last_segment(uri: str) -> str:
    return unquote(re.split("[?#]", uri)[0].rstrip("/").rpartition("/")[2])


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def part_of(block: acp.ContentBlock) -> Part:
    """Raise ValueError for a block whose base64 is broken. One of an unknown type is data."""
    match block:
        case acp.TextContent(text):
            return Part(text=text)
        case acp.ImageContent(data, media_type) | acp.AudioContent(data, media_type):
            name = last_segment(getattr(block, "uri", None) or "")
            return Part(raw=_decoded(data), media_type=media_type, filename=name)
        case acp.ResourceLink(uri, name):
            return Part(url=uri, filename=name, media_type=block.mime_type or "")
        case acp.EmbeddedResource(acp.TextResourceContents(uri, text, kind)):
            raw = text.encode("utf-8", "replace")
            return Part(raw=raw, filename=last_segment(uri), media_type=kind or "text/plain")
        case acp.EmbeddedResource(acp.BlobResourceContents(uri, blob, kind)):
            return Part(raw=_decoded(blob), filename=last_segment(uri), media_type=kind or "")
    return Part(data=block.to_json())


def block_of(part: Part) -> acp.ContentBlock:
    """A URL stays a link, and is not fetched. Data is JSON in a fence."""
    if part.text is not None:
        return acp.TextContent(part.text)
    kind = part.media_type or None
    if part.url is not None:
        name = part.filename or last_segment(part.url) or part.url
        return acp.ResourceLink(part.url, name, mime_type=kind)
    if part.raw is None:
        value = part.data if part.kind == "data" else part.to_json()
        return acp.TextContent(f"\n```json\n{json_text(value)}\n```\n")
    if part.media_type.lower().startswith("image/"):
        return acp.ImageContent(_encoded(part.raw), part.media_type)
    if part.media_type.lower().startswith("audio/"):
        return acp.AudioContent(_encoded(part.raw), part.media_type)
    # Not "file:", which would name a file on the reader's own machine.
    uri = "attachment:" + quote(part.filename or "unnamed", safe="", errors="replace")
    try:
        if b"\0" not in part.raw:
            return acp.EmbeddedResource(acp.TextResourceContents(uri, part.raw.decode(), kind))
    except UnicodeDecodeError:
        pass
    return acp.EmbeddedResource(acp.BlobResourceContents(uri, _encoded(part.raw), kind))


def _encoded(raw: bytes) -> str:
    return base64.b64encode(raw).decode()


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()) + "=" * 2)  # Some peers do not pad.
    except ValueError:
        raise ValueError("the data of a content block is not base64") from None

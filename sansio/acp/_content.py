"""Content blocks, which prompts, messages and tool calls are made of."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, TypeAlias

import attrs

from ..jsonrpc import Model, Unknown
from ..jsonrpc._deferred import frozen
from ._base import Base, Maybe, MaybeItems

Role: TypeAlias = Literal["user", "assistant"]


@frozen(kw_only=True)
class Annotations(Base):
    """Hints on who a content block is for, and how much it matters."""

    audience: MaybeItems[Role | str] = None
    last_modified: Maybe[str] = None
    priority: Maybe[float] = None


@frozen
class TextContent(Base):
    """A content block of text, which every agent and client accepts."""

    TAG = ("type", "text")
    text: str
    annotations: Maybe[Annotations] = None


@frozen
class ImageContent(Base):
    """`data` is in base64."""

    TAG = ("type", "image")
    data: str = attrs.field(repr=False)
    mime_type: str
    uri: Maybe[str] = None
    annotations: Maybe[Annotations] = None


@frozen
class AudioContent(Base):
    """`data` is in base64."""

    TAG = ("type", "audio")
    data: str = attrs.field(repr=False)
    mime_type: str
    annotations: Maybe[Annotations] = None


@frozen
class ResourceLink(Base):
    """A content block that names a file or another resource by its URI."""

    TAG = ("type", "resource_link")
    uri: str
    name: str
    title: Maybe[str] = None
    description: Maybe[str] = None
    mime_type: Maybe[str] = None
    size: Maybe[int] = None
    annotations: Maybe[Annotations] = None


@frozen
class TextResourceContents(Base):
    """The text of an `EmbeddedResource`."""

    uri: str
    text: str
    mime_type: Maybe[str] = None


@frozen
class BlobResourceContents(Base):
    """`blob` is in base64."""

    uri: str
    blob: str = attrs.field(repr=False)
    mime_type: Maybe[str] = None


@frozen
class EmbeddedResource(Base):
    """A content block that holds a file or another resource, with its contents."""

    TAG = ("type", "resource")
    resource: TextResourceContents | BlobResourceContents
    annotations: Maybe[Annotations] = None


ContentBlock: TypeAlias = (
    TextContent | ImageContent | AudioContent | ResourceLink | EmbeddedResource | Unknown
)
Prompt: TypeAlias = str | ContentBlock | Iterable[str | ContentBlock]


def blocks(prompt: Prompt) -> tuple[ContentBlock, ...]:
    if isinstance(prompt, str):
        return (TextContent(prompt),)
    items = [prompt] if isinstance(prompt, Model) else list(prompt)
    for item in items:
        if not isinstance(item, ContentBlock | str):
            raise TypeError(f"a prompt is text and content blocks, not {type(item).__name__}")
    return tuple(TextContent(item) if isinstance(item, str) else item for item in items)

"""Content blocks, which prompts, messages and tool calls are made of."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

import attrs

from ..jsonrpc import Model, Unknown
from ..jsonrpc._deferred import frozen
from ._base import Base, Maybe, MaybeItems

Role: TypeAlias = Literal["user", "assistant"]


@frozen(kw_only=True)
class Annotations(Base):
    """Hints that a content block may carry, for the client to use when it shows the block.

    `audience` says whether it is meant for the user, the model or both. `priority` says how much it
    matters beside other blocks, and `last_modified` is a time in ISO 8601.
    """

    audience: MaybeItems[Role | str] = None
    last_modified: Maybe[str] = None
    priority: Maybe[float] = None


@frozen
class TextContent(Base):
    """A content block of text, in a prompt, a message or a tool call.

    Every agent and client accepts it. Clients usually render the text as Markdown.
    """

    TAG = ("type", "text")
    text: str
    annotations: Maybe[Annotations] = None


@frozen
class ImageContent(Base):
    """A content block that holds an image, with its bytes in `data` as base64.

    A prompt may have one only if the agent advertises `prompt_capabilities.image`. `uri` may say
    where the image came from.
    """

    TAG = ("type", "image")
    data: str = attrs.field(repr=False)
    mime_type: str
    uri: Maybe[str] = None
    annotations: Maybe[Annotations] = None


@frozen
class AudioContent(Base):
    """A content block that holds a sound, with its bytes in `data` as base64.

    A prompt may have one only if the agent advertises `prompt_capabilities.audio`.
    """

    TAG = ("type", "audio")
    data: str = attrs.field(repr=False)
    mime_type: str
    annotations: Maybe[Annotations] = None


@frozen
class ResourceLink(Base):
    """A content block that names a file or another resource by its URI.

    Every agent accepts one in a prompt, and reads the resource itself if it needs to. Editors send
    it when the user mentions a file. `size` is in bytes.
    """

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
    """The contents of an `EmbeddedResource` that is text.

    `uri` says where the text came from. The receiver does not need to be able to open it.
    """

    uri: str
    text: str
    mime_type: Maybe[str] = None


@frozen
class BlobResourceContents(Base):
    """The contents of an `EmbeddedResource` that is binary, in `blob` as base64.

    `uri` says where the bytes came from. The receiver does not need to be able to open it.
    """

    uri: str
    blob: str = attrs.field(repr=False)
    mime_type: Maybe[str] = None


@frozen
class EmbeddedResource(Base):
    """A content block that holds a file or another resource, with its contents.

    Unlike a `ResourceLink`, it works where the agent cannot reach the resource. A prompt may have
    one only if the agent advertises `prompt_capabilities.embedded_context`.
    """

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


def quoted(resource: TextResourceContents) -> str:
    """A text file as part of a prompt's text, in a fence that nothing in it can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", resource.text))])
    end = "" if resource.text.endswith("\n") else "\n"
    return f"\n{resource.uri}\n{fence}\n{resource.text}{end}{fence}\n"

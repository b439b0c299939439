"""An artifact's parts as files: joining their chunks, naming them, and showing them."""

from __future__ import annotations

import json
import re
from urllib.parse import unquote

import attrs

from .._surrogates import mended
from ..http._messages import printable
from ._models import Artifact, Part, text_of

_BINARY = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_DEVICES = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)", re.I)
_SUFFIXES = {
    "application/json": ".json",
    "application/pdf": ".pdf",
    "image/jpeg": ".jpg",
    "image/png": ".png",
    "text/csv": ".csv",
    "text/html": ".html",
    "text/markdown": ".md",
    "text/plain": ".txt",
}


def content(part: Part) -> bytes:
    """Return the bytes of a part that is not a URL."""
    if part.raw is not None:
        return part.raw
    text = part.text
    if text is None:
        value = part.data if part.kind == "data" else part.to_json()
        text = json.dumps(value, ensure_ascii=False, indent=2) + "\n"
    return text.encode("utf-8", "backslashreplace")


def joined_parts(artifact: Artifact) -> list[Part]:
    """Return the artifact's parts, with the chunks of one text or of one file put together.

    A streamed artifact has a part for each chunk. A part continues the one before it if it is of
    the same kind, and has the same file name or none. Data and URLs are never joined.
    """
    runs: list[list[Part]] = []
    for part in artifact.parts:
        if runs and _continues(runs[-1][0], part):
            runs[-1].append(part)
        else:
            runs.append([part])
    return list(map(_joined, runs))


def _joined(run: list[Part]) -> Part:
    if run[0].kind == "raw":
        return attrs.evolve(run[0], raw=b"".join(part.raw or b"" for part in run))
    return attrs.evolve(run[0], text=mended(text_of(run))) if run[0].kind == "text" else run[0]


def _continues(first: Part, part: Part) -> bool:
    if part.kind != first.kind or part.kind not in ("text", "raw"):
        return False
    if part.filename:
        return part.filename == first.filename
    # Two nameless images are two files, but text that repeats its type is one text.
    return not part.media_type or (part.kind == "text" and part.media_type == first.media_type)


def file_name(part: Part, fallback: str) -> str:
    """Return a name under which a part can safely be saved, whatever name the agent chose.

    The name is that of one plain, visible file on every system. It comes from the part's
    `filename`, or else from its URL, or else from `fallback` and the part's media type.
    """
    from_url = unquote(re.split("[?#]", part.url or "")[0].partition("//")[2].partition("/")[2])
    name = _plain(part.filename) or _plain(from_url)
    if not name:
        name = _plain(fallback) or "artifact"
        default = {"text": ".txt", "data": ".json"}.get(part.kind, ".bin")
        if "." not in name:
            name += _SUFFIXES.get(part.media_type.partition(";")[0].strip().lower(), default)
    stem, dot, suffix = name.rpartition(".")
    if not dot or len(suffix) > 12:
        stem, dot, suffix = name, "", ""
    return stem.encode()[:180].decode(errors="ignore") + dot + suffix


def _plain(name: str) -> str:
    name = re.split(r"[/\\]", name)[-1]
    name = "".join(char if char.isprintable() and char not in '<>:"|?*' else "_" for char in name)
    name = name.lstrip(" .-~").rstrip(" .")
    return f"_{name}" if _DEVICES.match(name) else name


def preview(item: Part | Artifact, *, limit: int = 2000) -> str:
    """Return a short text that shows a person what a part or an artifact holds.

    For text, data and a textual file, it is the first `limit` characters of each part. For a
    binary file or a URL, it is a summary in brackets. Nothing is fetched.
    """
    if isinstance(item, Artifact):
        return "\n".join(preview(part, limit=limit) for part in joined_parts(item))
    about = [printable(text[:200]) for text in (item.filename, item.media_type) if text]
    if item.url is not None:
        return f"[{', '.join([*about, 'at ' + printable(item.url[:limit])])}]"
    data = content(item)
    try:
        text = data.decode("utf-8-sig") if item.text is None else item.text
    except UnicodeDecodeError:
        text = "\0"
    if item.raw is not None and (_BINARY.search(text) or item.media_type == "application/pdf"):
        return f"[{', '.join([*about, f'{len(data)} bytes of binary data'])}]"
    text = text.removesuffix("\n") if item.kind == "data" else text
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit} more characters]"

"""Files that go with a prompt, each in the best form that the agent takes."""

from __future__ import annotations

import base64
import codecs
import mimetypes
from contextlib import suppress
from pathlib import Path

from sansio import acp
from sansio.acp._content import quoted

from ._output import CommandError, UsageError

_MAX_BYTES = 20 * 1024 * 1024  # In base64, it stays under the official SDK's limit for a message.


class Attachment:
    """A file, which is read at once, so that a wrong path shows before the agent starts."""

    def __init__(self, name: str) -> None:
        self._path = Path(name).absolute()
        try:
            with self._path.open("rb") as file:
                self._data = file.read(_MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"cannot attach {name}: {error.strerror}") from None

    def block(self, takes: acp.PromptCapabilities, *, local: bool) -> acp.ContentBlock:
        """A `local` agent gets a link to whatever cannot be sent whole."""
        path, uri = self._path, self._path.as_uri()
        kind = mimetypes.guess_type(path.name)[0] or "application/octet-stream"
        if len(self._data) > _MAX_BYTES:
            reason = f"it is over the limit of {_MAX_BYTES} bytes"
        elif (text := self._text(kind)) is not None:
            kind = kind if kind.startswith("text/") else "text/plain"
            resource = acp.TextResourceContents(uri, text, kind)
            if takes.embedded_context:
                return acp.EmbeddedResource(resource)
            return acp.TextContent(quoted(resource))
        else:
            data, reason = base64.b64encode(self._data).decode(), f"the agent takes no {kind}"
            if kind.startswith("image/") and takes.image:
                return acp.ImageContent(data, kind, uri)
            if kind.startswith("audio/") and takes.audio:
                return acp.AudioContent(data, kind)
            if takes.embedded_context and not local:
                return acp.EmbeddedResource(acp.BlobResourceContents(uri, data, kind))
        if not (local and path.is_file()):
            raise CommandError(f"cannot attach {path.name}: {reason}")
        return acp.ResourceLink(uri, path.name, mime_type=kind)

    def _text(self, kind: str) -> str | None:
        if kind.startswith(("image/", "audio/", "application/pdf")) and not kind.endswith("+xml"):
            return None
        wide = self._data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        with suppress(UnicodeError):
            text = self._data.decode("utf-16" if wide else "utf-8-sig")
            return None if "\0" in text else text
        return None

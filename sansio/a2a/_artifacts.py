"""Showing an artifact's parts, naming their files, and fetching those that are URLs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from urllib.parse import unquote

import attrs

from .._errors import LocalProtocolError, RemoteProtocolError
from .._surrogates import mended
from ..http import Request
from ..http._messages import printable
from ..http._url import parse_url
from ..http.flows import Close, Emit, Flow, Read
from ._errors import A2AError, DownloadError
from ._link import Link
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


def _hosts(hosts: Iterable[str]) -> tuple[str, ...]:
    if isinstance(hosts, str):
        raise TypeError("hosts is a list of host names, not one string")
    hosts = tuple(hosts)
    for host in hosts:
        _pattern(host)
    if not hosts:
        raise ValueError("downloading needs at least one allowed host")
    return hosts


def _pattern(host: str) -> tuple[bool, str, int | None]:
    name = host.removeprefix("*.")
    try:
        if not re.search("[/?#@]", name):
            url = parse_url(f"http://{name}")
            return name != host, url.host, url.port if re.search(":[0-9]+$", name) else None
    except LocalProtocolError:
        pass
    raise ValueError(
        f"{host!r} is not a host, as in files.example, *.example or files.example:8443"
    )


@attrs.frozen(kw_only=True)
class DownloadPolicy:
    """Which URLs in an agent's artifacts may be fetched, and up to how many bytes each.

    A host may have a port, and `*.example` stands for every host under `example`.
    """

    hosts: tuple[str, ...] = attrs.field(converter=_hosts)
    max_size: int = attrs.field(default=64 * 1024 * 1024, validator=attrs.validators.ge(0))

    def allows(self, url: str) -> bool:
        try:
            target = parse_url(url)
        except LocalProtocolError:
            return False
        return any(
            (target.host.endswith(f".{host}") if below else target.host == host)
            and port in (None, target.port)
            for below, host, port in map(_pattern, self.hosts)
        )


@attrs.frozen
class Chunk:
    """Bytes of a part, and its whole size if that is known."""

    data: bytes = attrs.field(repr=False)
    total: int | None


def content(part: Part) -> bytes:
    """Return the bytes of a part that is not a URL."""
    if part.raw is not None:
        return part.raw
    text = part.text
    if text is None:
        value = part.data if part.kind == "data" else part.to_json()
        text = json.dumps(value, ensure_ascii=False, indent=2) + "\n"
    return text.encode("utf-8", "backslashreplace")


def read(
    link: Link, part: Part, policy: DownloadPolicy | None, timeout: float | None
) -> Flow[None]:
    """Emit the part's content as Chunks."""
    if part.url is None:
        data = content(part)
        yield Emit([Chunk(data, len(data))])
        return
    try:
        request = Request(part.url, idle_timeout=timeout)
    except LocalProtocolError as error:
        raise DownloadError(f"The artifact's URL cannot be fetched: {error}") from None
    if policy is None:
        raise DownloadError(
            f"The artifact is at {parse_url(request.url)}, and downloading is off",
            hint=f"To turn it on, allow the host {request.host}.",
        )
    try:
        yield from _download(link, request, policy)
    except DownloadError:
        raise
    except (A2AError, OSError, RemoteProtocolError) as error:
        why = error.message if isinstance(error, A2AError) else error
        raise DownloadError(f"Downloading {parse_url(request.url)} failed: {why}") from error


def _download(link: Link, request: Request, policy: DownloadPolicy) -> Flow[None]:
    def vet(hop: Request) -> None:
        if not policy.allows(hop.url):
            how = "is at" if hop.url == request.url else "was redirected to"
            raise DownloadError(
                f"The artifact {how} {parse_url(hop.url).authority}, which is not an allowed host",
                hint="If you trust that host, allow it.",
            )

    def check(size: int | None) -> None:
        if size is not None and size > policy.max_size:
            raise DownloadError(
                f"{parse_url(request.url)} is over the size limit of {policy.max_size} bytes",
                hint="Raise the download policy's max_size if files this large are expected.",
            )

    total = None
    for method in ("HEAD", "GET"):
        response = yield from link.open(request.replace(method=method), vet=vet)
        length = response.headers.get("content-length", "")
        if response.status == 200 and re.fullmatch("[0-9]{1,30}", length):
            check(int(length))
            total = None if "content-encoding" in response.headers else int(length)
        if method == "HEAD":  # Its failure says nothing: a signed URL is for one method.
            yield Close(response)
    yield from link.check(response)
    size = 0
    while data := (yield Read(response)):
        check(size := size + len(data))
        yield Emit([Chunk(data, total)])


def joined_parts(artifact: Artifact) -> list[Part]:
    """Return the artifact's parts, with the chunks of one text or of one file put together."""
    runs: list[list[Part]] = []
    for part in artifact.parts:
        if runs and _continues(runs[-1][0], part):
            runs[-1].append(part)
        else:
            runs.append([part])
    return [
        attrs.evolve(run[0], text=mended(text_of(run)))
        if run[0].kind == "text"
        else attrs.evolve(run[0], raw=b"".join(part.raw or b"" for part in run))
        if run[0].kind == "raw"
        else run[0]
        for run in runs
    ]


def _continues(first: Part, part: Part) -> bool:
    if part.kind != first.kind or part.kind not in ("text", "raw"):
        return False
    if part.filename:
        return part.filename == first.filename
    # Two nameless images are two files, but text that repeats its type is one text.
    return not part.media_type or (part.kind == "text" and part.media_type == first.media_type)


def file_name(part: Part, fallback: str) -> str:
    """Return a name that is one plain, visible file on every system, whatever the agent chose."""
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
    """Return text for a person: the start of text, data or a textual file, or else a summary.

    At most `limit` characters of each part are shown. Nothing is fetched.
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

"""Fetching the parts that are URLs, from the hosts that the user allows."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable

import attrs

from .._errors import LocalProtocolError, RemoteProtocolError
from ..http import Request
from ..http._url import parse_url
from ..http.flows import Close, Emit, Flow, Read
from ._errors import A2AError, DownloadError
from ._link import AgentLink
from ._models import strings


def _hosts(hosts: Iterable[str]) -> tuple[str, ...]:
    hosts = strings("hosts", hosts)
    if not list(map(_pattern, hosts)):
        raise ValueError("downloading needs at least one allowed host")
    return hosts


def _pattern(host: str) -> tuple[bool, str, int | None]:
    """Return whether it stands for the hosts below a name, that name, and its port if any."""
    name = host.removeprefix("*.")
    with contextlib.suppress(LocalProtocolError):
        if not re.search("[/?#@]", name):
            url = parse_url(f"http://{name}")
            return name != host, url.host, url.port if re.search(":[0-9]+$", name) else None
    raise ValueError(f"{host!r} is not a host, as in a.example, *.example or a.example:8443")


@attrs.frozen(kw_only=True)
class DownloadPolicy:
    """Which URLs in an agent's artifacts a client may fetch. Pass it as `downloads=`.

    An agent could name any address, so a client without a policy fetches none.

    Attributes:
        hosts: The allowed hosts, which are checked again at each redirect. A host may have a
            port, and `*.example` stands for every host under `example`.
        max_size: The limit in bytes for one file. It is checked by HEAD, and again while reading.
    """

    hosts: tuple[str, ...] = attrs.field(converter=_hosts)
    max_size: int = attrs.field(default=64 * 1024 * 1024, validator=attrs.validators.ge(0))

    def allows(self, url: str) -> bool:
        """Return whether `url` is an http or https URL on one of the allowed hosts. It makes no
        request, so a download may still be refused at a redirect, or for its size."""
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
    """What the flow of `RemoteAgent.read` emits: the next bytes of a part's content, in `data`.

    `total` is the size of the whole content, or None if the server has not said.
    """

    data: bytes = attrs.field(repr=False)
    total: int | None


def download(link: AgentLink, url: str) -> Flow[None]:
    """Emit the content at an artifact's URL as Chunks."""
    try:
        request = Request(url, idle_timeout=link.settings.request_timeout)
    except LocalProtocolError as error:
        raise DownloadError(f"The artifact's URL cannot be fetched: {error}") from None
    if link.settings.downloads is None:
        message = f"The artifact is at {parse_url(url)}, and downloading is off"
        raise DownloadError(message, hint=f"To turn it on, allow the host {request.host}.")
    try:
        yield from _fetch(link, request, link.settings.downloads)
    except DownloadError:
        raise
    except (A2AError, OSError, RemoteProtocolError) as error:
        why = error.message if isinstance(error, A2AError) else error
        raise DownloadError(f"Downloading {parse_url(url)} failed: {why}") from error


def _fetch(link: AgentLink, request: Request, policy: DownloadPolicy) -> Flow[None]:
    def vet(hop: Request) -> None:
        if not policy.allows(hop.url):
            how = "is at" if hop.url == request.url else "was redirected to"
            raise DownloadError(
                f"The artifact {how} {parse_url(hop.url).authority}, which is not an allowed host",
                hint="If you trust that host, allow it.",
            )

    def check(size: int) -> None:
        if size > policy.max_size:
            raise DownloadError(
                f"{parse_url(request.url)} is over the size limit of {policy.max_size} bytes",
                hint="Raise the download policy's max_size if files this large are expected.",
            )

    size, total = 0, None
    for method in ("HEAD", "GET"):
        response = yield from link.open(request.replace(method=method), vet)
        length = response.headers.get("content-length", "")
        if response.status == 200 and re.fullmatch("[0-9]{1,30}", length):
            check(int(length))
            total = None if "content-encoding" in response.headers else int(length)
        if method == "HEAD":  # Its failure says nothing: a signed URL is for one method.
            yield Close(response)
    yield from link.check(response)
    while data := (yield Read(response)):
        check(size := size + len(data))
        yield Emit([Chunk(data, total)])

"""Choosing from an agent's card where to call it, and in which dialect."""

from __future__ import annotations

import re
from urllib.parse import urljoin, urlsplit

import attrs

from .._errors import LocalProtocolError
from ..http import Request
from ..http._messages import printable
from ._card import JSONRPC, REST, AgentCard, AgentInterface
from ._errors import CardError
from ._link import AgentLink

_BINDINGS = {"JSONRPC": JSONRPC, "HTTPJSON": REST, "REST": REST}


def binding_of(name: str) -> str | None:
    return _BINDINGS.get(re.sub("[^A-Z]", "", name.upper()))


def version_of(name: str) -> str | None:
    return {"0": "0.3", "1": "1.0"}.get(name.strip().lstrip("vV").partition(".")[0])


def join(url: str, suffix: str) -> str:
    """Add a path, and perhaps a query, to a URL that may have a query of its own."""
    if not suffix:
        return url
    (base, _, query), (path, _, more) = url.partition("?"), suffix.partition("?")
    return f"{base.rstrip('/')}{path}?{'&'.join(filter(None, (query, more)))}".removesuffix("?")


def path_of(url: str) -> str:
    return urlsplit(url).path.rstrip("/")


def located(card: AgentCard, url: str) -> AgentCard:
    """Return the card that `url` served, with an address to dial in each interface."""
    host = urlsplit(url).hostname or ""
    host = f"[{host}]" if ":" in host else host
    interfaces = []
    for interface in card.supported_interfaces:
        target = interface.url
        # urljoin drops tabs and line breaks, which could make the start of a path a host.
        if target.startswith("/") and not target.startswith("//") and target.isprintable():
            target = urljoin(url, target)
        # Servers often publish the address that they bound, which is not one to dial.
        target = re.sub(r"^(https?://)(?:0\.0\.0\.0|\[::\])(?=[:/]|$)", rf"\g<1>{host}", target)
        interfaces.append(attrs.evolve(interface, url=target))
    return attrs.evolve(card, supported_interfaces=tuple(interfaces))


def candidates(card: AgentCard | None, link: AgentLink, endpoint: str) -> list[AgentInterface]:
    """Return the interface to use, and then those to try if the agent does not know its dialect.

    Cards often name the wrong version. Without a card, each dialect is tried at `endpoint`.
    """
    binding, version = link.settings.binding, link.settings.version
    first = AgentInterface(url=endpoint) if card is None else _choose(card, link)
    bindings = [binding or first.protocol_binding, *([] if card or binding else [REST])]
    versions = [version] if version else dict.fromkeys([first.protocol_version, "1.0", "0.3"])
    return [
        attrs.evolve(first, protocol_binding=each_binding, protocol_version=each_version)
        for each_binding in bindings
        for each_version in versions
    ]


def _choose(card: AgentCard, link: AgentLink) -> AgentInterface:
    """Prefer the user's binding, then their version, then their URL's path, then the first."""
    usable, problem, path = [], "", path_of(link.home.url)
    for index, each in enumerate(card.supported_interfaces):
        binding, version = binding_of(each.protocol_binding), version_of(each.protocol_version)
        if each.tenant in (".", ".."):
            problem = f" (the tenant of interface {index} cannot be part of a path)"
        elif binding and version:
            try:
                each = attrs.evolve(each, url=_address(each.url, link), protocol_binding=binding)
                usable.append(attrs.evolve(each, protocol_version=version))
            except LocalProtocolError as error:
                problem = f" (the url of interface {index} is not valid: {error})"
    if not usable:
        offers = (f"{i.protocol_binding} {i.protocol_version}" for i in card.supported_interfaces)
        raise CardError(
            f"The card offers {printable(', '.join(offers)[:200])}{problem}, and this client needs "
            "an http or https URL for JSONRPC or HTTP+JSON, in version 1.0 or 0.3"
        )
    return min(
        usable,
        key=lambda each: (
            link.settings.binding not in (None, each.protocol_binding),
            link.settings.version not in (None, each.protocol_version),
            not path or path_of(each.url) != path,
        ),
    )


def _address(url: str, link: AgentLink) -> str:
    request = Request(url)
    if not link.is_downgrade(request):
        return url if url == request.url[:-1] else request.url  # It adds "/" to a bare host.
    if request.host != link.home.host:
        raise LocalProtocolError("it is plain http, and the given URL is https")
    # A server behind a TLS proxy often names the plain address that it sees.
    return link.home.origin + request.url.removeprefix(request.origin)

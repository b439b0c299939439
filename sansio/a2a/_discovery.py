"""Finding an agent's card, and choosing from it where and how to call the agent."""

from __future__ import annotations

import re
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import attrs

from .._errors import LocalProtocolError
from ..http import Headers, Request, Response
from ..http._messages import printable
from ..http.flows import Close, Flow, Now
from ..jsonrpc import ValidationError
from ._cache import CachedCard, CardCache, lifetime
from ._card import JSONRPC, REST, AgentCard, AgentInterface
from ._dialect import DIALECTS
from ._errors import A2AError, CardError, InvalidResponseError
from ._link import Link
from ._reading import camel

_WELL_KNOWN = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_MAX_CARD_SIZE = 8 * 1024 * 1024
_BINDINGS = {"JSONRPC": JSONRPC, "HTTPJSON": REST, "REST": REST}
_REQUIRED = ("description", "version", "capabilities", "defaultInputModes", "defaultOutputModes")
_REQUIRED_OF_SKILL = ("id", "name", "description", "tags")


class Discovery(NamedTuple):
    """What is known of an agent. Without a card, `absence` says why there is none."""

    card: AgentCard | None
    entry: CachedCard | None = None
    absence: A2AError | None = None
    from_cache: bool = False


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


def base_of(url: str) -> str:
    """Return the URL without a well-known card path."""
    path, mark, query = url.partition("?")
    for suffix in _WELL_KNOWN:
        path = path.removesuffix(suffix)
    return path + mark + query


def _where(url: str) -> str:
    return str(Request(url)).removeprefix("GET ")


def read_card(body: Any, url: str) -> AgentCard:
    """Read the card that `url` served, with its interfaces' URLs made whole."""
    try:
        card = AgentCard.from_json(body)
        if not card.supported_interfaces:
            raise ValidationError("it is missing or empty, and so is url", "supportedInterfaces")
    except ValidationError as error:
        raise CardError(f"The card at {_where(url)} is not valid: {error}") from error
    return located(card, url)


def located(card: AgentCard, url: str) -> AgentCard:
    interfaces = []
    for interface in card.supported_interfaces:
        target = interface.url
        # urljoin drops tabs and line breaks, which could make the start of a path a host.
        if target.startswith("/") and not target.startswith("//") and target.isprintable():
            target = urljoin(url, target)
        # Servers often publish the address that they bound, which is not one to dial.
        host = urlsplit(url).hostname or ""
        host = f"[{host}]" if ":" in host else host
        target = re.sub(r"^(https?://)(?:0\.0\.0\.0|\[::\])(?=[:/]|$)", rf"\g<1>{host}", target)
        interfaces.append(attrs.evolve(interface, url=target))
    return attrs.evolve(card, supported_interfaces=tuple(interfaces))


def omissions(body: Any) -> list[str]:
    """Return the paths of the required fields that a readable card lacks."""
    places: list[tuple[str, Any, tuple[str, ...]]] = [("$", body, (*_REQUIRED, "skills"))]
    for index, skill in enumerate(body.get("skills") or ()):
        places.append((f"$.skills[{index}]", skill, _REQUIRED_OF_SKILL))
    return [
        f"{path}.{name}"
        for path, holder, names in places
        for name in names
        if not any(camel(key) == name and value is not None for key, value in holder.items())
    ]


def discover(link: Link, url: str, exact: bool, cache: CardCache, timeout: Any) -> Flow[Discovery]:
    """Find the card for `url`, which if `exact` is the card's own."""
    old = cache.get(url)
    if old is not None and cache.ttl and old.fresh((yield Now())):
        try:
            return Discovery(read_card(link.trusted_part(old.body), old.url), old, from_cache=True)
        except CardError:
            old = None
    refusal: A2AError | None = None
    places = _places(url, exact)
    for place, sure in places:
        known = old if old is not None and old.url == place else None
        response = yield from _ask(link, place, known, timeout)
        try:
            body = yield from _body(link, response, known, sure)
        except A2AError as error:
            if isinstance(error, CardError):
                raise
            # Gateways refuse paths that they do not know, so the endpoint may yet be open.
            if sure and (response.status in (401, 403, 429) or response.status >= 500):
                refusal = refusal or error
            continue
        if not sure and not _describes(body, place, url):
            continue
        if response.request.url.partition("?")[0] != place.partition("?")[0]:
            place = _where(response.request.url)
        card = read_card(link.trusted_part(body), place)
        return Discovery(card, (yield from _keep(cache, url, place, body, response, known)))
    cache.clear(url)
    tried = " or ".join(_where(place) for place, sure in places if sure)
    absence = refusal or CardError(f"There is no agent card at {tried}", hint="Check the URL.")
    if len(places) == 1 or link.verify:
        raise absence
    return Discovery(None, absence=absence)


def _places(url: str, exact: bool) -> list[tuple[str, bool]]:
    """The URLs to try, each with whether what it serves is meant as this agent's card."""
    base, path = base_of(url), urlsplit(url).path
    if exact or (base == url and path.endswith(".json")):
        return [(url, True)]
    places = [(join(base, suffix), True) for suffix in _WELL_KNOWN]
    if base != url:
        places.sort(key=lambda place: place[0] != url)
    elif path.strip("/"):
        places += [(url, False), *((urljoin(url, suffix), False) for suffix in _WELL_KNOWN)]
    return places


def _describes(body: Any, place: str, url: str) -> bool:
    """Whether a guessed place holds the card of the agent at `url`: a host may have several."""
    try:
        interfaces = read_card(body, place).supported_interfaces
        return place == url or any(_same_path(each.url, url) for each in interfaces)
    except (CardError, ValueError):
        return False


def _same_path(one: str, other: str) -> bool:
    return urlsplit(one).path.rstrip("/") == urlsplit(other).path.rstrip("/")


def _ask(link: Link, place: str, known: CachedCard | None, timeout: Any) -> Flow[Response]:
    headers = {"Accept": "application/json"}
    if known is not None and known.etag:
        headers["If-None-Match"] = known.etag
    elif known is not None and known.last_modified:
        headers["If-Modified-Since"] = known.last_modified
    # Some servers choose the card by the version, and refuse one that they have no card for.
    for version in ("1.0", "0.3"):
        request = Request(place, headers=headers | {"A2A-Version": version}, idle_timeout=timeout)
        response = yield from link.open(request)
        if response.status != 400 or version == "0.3":
            break
        yield Close(response)
    return response


def _body(link: Link, response: Response, known: CachedCard | None, sure: bool) -> Flow[Any]:
    """Raise CardError for a broken card, and another A2AError for something else than a card."""
    if response.status == 304 and known is not None:
        yield Close(response)
        return known.body
    yield from link.check(response)
    claimed = response.media_type.endswith(("/json", "+json"))
    if not claimed and (not sure or response.media_type == "text/event-stream"):
        yield Close(response)
        raise A2AError
    try:
        body = yield from link.json(response, _MAX_CARD_SIZE)
    except InvalidResponseError as error:
        if claimed and sure:
            raise CardError(f"The card is not valid: {error.message}") from None
        raise
    if body is None or (isinstance(body, dict) and body.keys() & {"jsonrpc", "error"}):
        raise A2AError  # An endpoint that answers on every path.
    return body


def _keep(
    cache: CardCache, url: str, place: str, body: Any, response: Response, known: CachedCard | None
) -> Flow[CachedCard]:
    headers, now = response.headers, (yield Now())
    if known is not None and response.status == 304:
        kept = {"ETag": known.etag, "Last-Modified": known.last_modified}
        headers = Headers(kept | {"Cache-Control": known.cache_control}) | headers
    seconds = lifetime(headers, now, cache.ttl)
    entry = CachedCard(
        url=place,
        body=body,
        fetched=now,
        lifetime=seconds or 0,
        etag=headers.get("etag", ""),
        last_modified=headers.get("last-modified", ""),
        cache_control=headers.get("cache-control", ""),
    )
    if seconds is None:
        cache.clear(url)
    else:
        cache.put(url, entry)
    return entry


def candidates(
    card: AgentCard | None, link: Link, binding: str | None, version: str | None
) -> list[AgentInterface]:
    """Return the interface to use, and then those to try if the agent does not know its dialect.

    Cards often name the wrong version, and without a card all is a guess.
    """
    url = link.url
    if card is None:
        return [
            AgentInterface(url=base_of(url), protocol_binding=d.binding, protocol_version=d.version)
            for d in DIALECTS
            if binding in (None, d.binding) and version in (None, d.version)
        ]
    usable = []
    problem = ""
    for index, each in enumerate(card.supported_interfaces):
        its_binding, its_version = (
            binding_of(each.protocol_binding),
            version_of(each.protocol_version),
        )
        if each.tenant in (".", ".."):
            problem = f" (the tenant of interface {index} cannot be part of a path)"
        elif its_binding and its_version:
            try:
                request = Request(each.url)
            except LocalProtocolError as error:
                problem = f" (the url of interface {index} is not valid: {error})"
                continue
            target = request.url
            if link.is_downgrade(request):
                # A server behind a TLS proxy often names the plain address that it sees.
                if request.host != (home := Request(url)).host:
                    problem = f" (interface {index} is plain http, and the given URL is https)"
                    continue
                target = home.origin + target.removeprefix(request.origin)
            usable.append(
                attrs.evolve(
                    each,
                    url=each.url if each.url in (target, target[:-1]) else target,
                    protocol_binding=its_binding,
                    protocol_version=its_version,
                )
            )
    if not usable:
        offers = (f"{i.protocol_binding} {i.protocol_version}" for i in card.supported_interfaces)
        raise CardError(
            f"The card offers {printable(', '.join(offers)[:200])}{problem}, and this client needs "
            "an http or https URL for JSONRPC or HTTP+JSON, in version 1.0 or 0.3"
        )
    chosen = min(
        usable,
        key=lambda each: (
            binding not in (None, each.protocol_binding),
            version not in (None, each.protocol_version),
            not (urlsplit(url).path.strip("/") and _same_path(each.url, url)),
        ),
    )
    first = version or chosen.protocol_version
    return [
        attrs.evolve(
            chosen, protocol_binding=binding or chosen.protocol_binding, protocol_version=v
        )
        for v in ([first] if version else [first, "0.3" if first == "1.0" else "1.0"])
    ]

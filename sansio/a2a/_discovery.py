"""Finding an agent's card, and keeping it fresh."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from .._errors import RemoteProtocolError
from ..http import Request, Response
from ..http.flows import Close, Flow, Now, read_body
from ..jsonrpc import ValidationError
from ._cache import CachedCard, CardCache, remember
from ._card import AgentCard, AgentInterface
from ._errors import A2AError, CardError, InvalidResponseError
from ._interfaces import candidates, join, located, path_of
from ._link import AgentLink
from ._reading import camel

_WELL_KNOWN = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_MAX_CARD_SIZE = 8 * 1024 * 1024
_REQUIRED = [
    "description",
    "version",
    "capabilities",
    "defaultInputModes",
    "defaultOutputModes",
    "skills",
]
_REQUIRED_OF_SKILL = ["id", "name", "description", "tags"]


class Found(NamedTuple):
    """What is known of an agent. Without a card, `absence` says why there is none."""

    card: AgentCard | None
    entry: CachedCard | None = None
    absence: A2AError | None = None
    from_cache: bool = False


class Discovery:
    """The card of one client's agent, and the interface that its calls use."""

    def __init__(self, link: AgentLink) -> None:
        self._link, self._settings = link, link.settings
        self._url = Request(self._settings.card_url or link.home.url).url
        self.cache = CardCache() if self._settings.cache is None else self._settings.cache
        self.found: Found | None = None
        self.proven: AgentInterface | None = None  # The agent has understood a call to this one.
        self._found_at = 0.0
        self._offered: list[AgentInterface] = []
        self._offered_by: AgentCard | None = None  # Choosing anew for each call would be slow.
        self.signed_part: Callable[[Any], Any] = lambda card: card
        if self._settings.card_keys is not None:
            from .auth._signing import card_verifier

            self.signed_part = card_verifier(self._settings.card_keys)

    def find(self, *, refresh: bool = False) -> Flow[Found]:
        found, now = self.found, (yield Now())
        if not self._settings.use_card:
            found = Found(None, absence=CardError("No card is used", hint="Allow one."))
        elif refresh or found is None or not self._holds(found, now):
            if refresh:
                self.cache.clear(self._url)
            try:
                found, self._found_at = (yield from self._search(now)), now
            except RemoteProtocolError as error:
                raise InvalidResponseError(str(error)) from error
        elif found.card is not None:
            found = found._replace(from_cache=True)
        self.found, self._link.card = found, found.card
        return found

    def latest(self) -> Flow[Found]:
        return self.found or (yield from self.find())

    def interfaces(self, found: Found) -> list[AgentInterface]:
        if not self._offered or found.card is not self._offered_by:
            offered = candidates(found.card, self._link, _base_of(self._link.home.url))
            if offered != self._offered:
                self.proven = None
            self._offered, self._offered_by = offered, found.card
        return [self.proven] if self.proven else self._offered

    def _holds(self, found: Found, now: float) -> bool:
        if found.entry is not None:
            return found.entry.fresh(now) and self.cache.get(self._url) == found.entry
        absent = isinstance(found.absence, CardError)  # Rather than refused or failing.
        return absent and 0 <= now - self._found_at < self.cache.ttl

    def _search(self, now: float) -> Flow[Found]:
        url, refusal = self._url, None
        old = self.cache.get(url)
        if old is not None and self.cache.ttl and old.fresh(now):
            try:
                return Found(_read_card(self.signed_part(old.body), old.url), old, from_cache=True)
            except CardError:
                old = None
        sure, guesses = ([url], []) if self._settings.card_url else _places(url)
        for place in sure + guesses:
            known = old if old is not None and old.url == place else None
            response = yield from self._ask(place, known)
            try:
                body = yield from self._body(response, known, place in sure)
            except CardError:
                raise
            except A2AError as error:
                # Gateways refuse paths that they do not know, so the endpoint may yet be open.
                if place in sure and (response.status in (401, 403, 429) or response.status >= 500):
                    refusal = refusal or error
                continue
            if place in sure or _describes(body, place, url):
                if response.request.url.partition("?")[0] != place.partition("?")[0]:
                    place = _where(response.request.url)
                card = _read_card(self.signed_part(body), place)
                fetched = CachedCard(url=place, body=body, fetched=(yield Now()), lifetime=0)
                return Found(card, remember(self.cache, url, fetched, response, known))
        self.cache.clear(url)
        tried = " or ".join(map(_where, sure))
        absence = refusal or CardError(f"There is no agent card at {tried}", hint="Check the URL.")
        if sure == [url] or self._settings.card_keys is not None:
            raise absence
        return Found(None, absence=absence)

    def _ask(self, place: str, known: CachedCard | None) -> Flow[Response]:
        headers = {"Accept": "application/json"}
        if known is not None and known.etag:
            headers["If-None-Match"] = known.etag
        elif known is not None and known.last_modified:
            headers["If-Modified-Since"] = known.last_modified
        # Some servers choose the card by the version, and refuse one that they have no card for.
        for version in ("1.0", "0.3"):
            headers["A2A-Version"] = version
            request = Request(place, headers=headers, idle_timeout=self._settings.request_timeout)
            response = yield from self._link.open(request)
            if response.status != 400 or version == "0.3":
                break
            yield Close(response)
        return response

    def _body(self, response: Response, known: CachedCard | None, sure: bool) -> Flow[Any]:
        """Raise CardError for a broken card, and another A2AError for what is no card at all."""
        if response.status == 304 and known is not None:
            yield Close(response)
            return known.body
        yield from self._link.check(response)
        claims_json = response.media_type.endswith(("/json", "+json"))
        if not claims_json and (not sure or response.media_type == "text/event-stream"):
            yield Close(response)
            raise A2AError
        try:
            body = self._link.parse((yield from read_body(response, max_size=_MAX_CARD_SIZE)))
        except InvalidResponseError as error:
            if claims_json and sure:
                raise CardError(f"The card is not valid: {error.message}") from None
            raise
        if body is None or (isinstance(body, dict) and body.keys() & {"jsonrpc", "error"}):
            raise A2AError  # An endpoint that answers on every path.
        return body


def _base_of(url: str) -> str:
    """Return the URL without a well-known card path."""
    path, mark, query = url.partition("?")
    return path.removesuffix(_WELL_KNOWN[0]).removesuffix(_WELL_KNOWN[1]) + mark + query


def _where(url: str) -> str:
    return str(Request(url)).removeprefix("GET ")


def _places(url: str) -> tuple[list[str], list[str]]:
    """Return the URLs that are meant for this agent's card, and then those that might have it."""
    sure = [join(_base_of(url), suffix) for suffix in _WELL_KNOWN]
    if _base_of(url) != url:
        return sorted(sure, key=lambda place: place != url), []
    if urlsplit(url).path.endswith(".json"):
        return [url], []
    return sure, [url, *(urljoin(url, suffix) for suffix in _WELL_KNOWN)] if path_of(url) else []


def _describes(body: Any, place: str, url: str) -> bool:
    """Whether a guessed place holds the card of the agent at `url`: a host may have several."""
    try:
        interfaces = _read_card(body, place).supported_interfaces
        return place == url or any(path_of(each.url) == path_of(url) for each in interfaces)
    except (CardError, ValueError):
        return False


def _read_card(body: Any, url: str) -> AgentCard:
    try:
        card = AgentCard.from_json(body)
        if not card.supported_interfaces:
            raise ValidationError("it is missing or empty, and so is url", "supportedInterfaces")
    except ValidationError as error:
        raise CardError(f"The card at {_where(url)} is not valid: {error}") from error
    return located(card, url)


def omissions(body: Any) -> list[str]:
    """Return the paths of the required fields that a readable card lacks."""
    places = [("$", body, _REQUIRED)]
    for index, skill in enumerate(body.get("skills") or ()):
        places.append((f"$.skills[{index}]", skill, _REQUIRED_OF_SKILL))
    return [
        f"{path}.{name}"
        for path, holder, names in places
        for name in names
        if not any(camel(key) == name and value is not None for key, value in holder.items())
    ]

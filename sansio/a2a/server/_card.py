"""The card as it is served: the agent's own words, and the facts of this server."""

from __future__ import annotations

import hashlib
import re
from datetime import UTC, datetime
from email.utils import format_datetime
from typing import Any
from urllib.parse import quote

import attrs

from ... import _json
from ...http.server import ServerRequest, ServerResponse
from .._card import JSONRPC, REST, AgentCard, AgentInterface, SecurityRequirement, SecurityScheme
from .._dialect import encode_card
from ._agent import Settings

_MAX_AGE = 300
_HOST = re.compile(r"([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?")


def requires_credentials(card: AgentCard) -> bool:
    """An empty requirement among the alternatives makes the others optional."""
    lists = [card.security_requirements, *(skill.security_requirements for skill in card.skills)]
    return any(ways and all(way.schemes for way in ways) for ways in lists)


def _base_url(request: ServerRequest) -> str:
    """Return the URL that the client used, which a proxy that ends TLS tells in these headers.

    They are only a claim, as `Host` is, and shape no reply but that of the client that made it.
    """
    headers, base = request.headers, request.base_url
    first = headers.get("forwarded", "").partition(",")[0].lower()
    said = {key: value.strip('"') for key, value in re.findall(r"(\w+)=([^;\s]+)", first)}
    proto = said.get("proto") or headers.get("x-forwarded-proto", "").partition(",")[0]
    host = said.get("host") or headers.get("x-forwarded-host", "").partition(",")[0].strip()
    scheme = "https" if proto.strip().lower() == "https" else request.scheme
    if _HOST.fullmatch(host):
        return f"{scheme}://{host}{quote(request.prefix)}"
    return scheme + base.removeprefix(request.scheme)


class Cards:
    def __init__(self, settings: Settings, *, push: bool, now: float) -> None:
        self._settings, self._agent, self._push = settings, settings.agent, push
        self._modified = format_datetime(datetime.fromtimestamp(now, UTC), usegmt=True)
        self._latest: tuple[tuple[str, str], ServerResponse] | None = None

    def signed(self, data: dict[str, Any]) -> dict[str, Any]:
        return sign(data) if (sign := self._settings.sign_card) else data

    def completed(self, card: AgentCard, request: ServerRequest) -> AgentCard:
        url = self._settings.public_url or _base_url(request)
        # A framework would redirect a POST to its mount point that has no slash.
        urls = {JSONRPC: url + "/" if request.prefix else url, REST: url}
        interfaces = [
            AgentInterface(url=urls[binding], protocol_binding=binding, protocol_version=version)
            for version in self._settings.versions
            for binding in urls
        ]
        schemes: dict[str, SecurityScheme] = {}
        needs = []
        for way in self._agent.authenticate:
            if way.scheme:
                name = f"{way.name}{len(schemes) + 1}" if way.name in schemes else way.name
                schemes[name] = way.scheme
                needs.append(SecurityRequirement(schemes={name: tuple(way.scopes)}))
        served = attrs.evolve(
            card,
            version=card.version or "0",
            description=card.description or card.name,
            supported_interfaces=tuple(interfaces),
            capabilities=attrs.evolve(
                card.capabilities,
                streaming=True,
                push_notifications=self._push,
                extended_agent_card=self._agent.extended_card is not None,
            ),
            security_schemes={**schemes, **card.security_schemes},
            security_requirements=card.security_requirements or tuple(needs),
        )
        return card if served == card else attrs.evolve(served, signatures=())

    def respond(self, request: ServerRequest) -> ServerResponse:
        key = (self._settings.public_url or _base_url(request), request.prefix)
        if self._latest is None or self._latest[0] != key:
            card = self.completed(self._agent.card, request)
            body = _json.dumps(self.signed(encode_card(card)))
            headers = {
                "Content-Type": "application/json",
                "Cache-Control": f"max-age={_MAX_AGE}",
                "ETag": f'"{hashlib.sha256(body).hexdigest()[:32]}"',
                "Last-Modified": self._modified,
                "Vary": "Origin, Forwarded, X-Forwarded-Proto, X-Forwarded-Host",
            }
            self._latest = key, ServerResponse(body, headers=headers)
        response = self._latest[1]
        # RFC 9110 §13.2.2: the tags decide if there are any, and compare weakly.
        if (tags := request.headers.get("if-none-match")) is not None:
            known = {tag.strip().removeprefix("W/") for tag in tags.split(",")}
            fresh = not known.isdisjoint(("*", response.headers["etag"]))
        else:
            fresh = request.headers.get("if-modified-since") == self._modified
        if fresh:
            return ServerResponse(status=304, headers=response.headers.without("content-type"))
        return response

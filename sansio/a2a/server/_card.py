"""The card as it is served: the agent's own words, and the facts of this server."""

from __future__ import annotations

import hashlib
from datetime import UTC, datetime
from email.utils import format_datetime

import attrs

from ... import _json
from ...http.server import ServerRequest, ServerResponse
from .._card import JSONRPC, REST, AgentCard, AgentInterface, SecurityRequirement
from .._dialect import encode_card
from ._agent import Agent

_MAX_AGE = 300


class Cards:
    def __init__(
        self, agent: Agent, public_url: str | None, versions: list[str], *, push: bool, now: float
    ) -> None:
        self._versions = versions
        self._agent, self._public_url, self._push = agent, public_url, push
        self._modified = format_datetime(datetime.fromtimestamp(now, UTC), usegmt=True)
        self._latest: tuple[tuple[str, str], ServerResponse] | None = None

    def completed(self, card: AgentCard, request: ServerRequest) -> AgentCard:
        url = self._public_url or request.base_url
        # A framework would redirect a POST to its mount point that has no slash.
        urls = {JSONRPC: url + "/" if request.prefix else url, REST: url}
        ways = [(way.name, way.scheme) for way in self._agent.authenticate if way.scheme]
        schemes = dict(card.security_schemes)
        requirements = []
        for index, (name, scheme) in enumerate(ways):
            unique = f"{name}{index + 1}" if name in dict(ways[:index]) else name
            schemes.setdefault(unique, scheme)
            requirements.append(SecurityRequirement(schemes={unique: ()}))
        served = attrs.evolve(
            card,
            version=card.version or "0",
            description=card.description or card.name,
            supported_interfaces=tuple(
                AgentInterface(
                    url=urls[binding], protocol_binding=binding, protocol_version=version
                )
                for version in self._versions
                for binding in (JSONRPC, REST)
            ),
            capabilities=attrs.evolve(
                card.capabilities,
                streaming=True,
                push_notifications=self._push,
                extended_agent_card=self._agent.extended_card is not None,
            ),
            security_schemes=schemes,
            security_requirements=card.security_requirements or tuple(requirements),
        )
        return card if served == card else attrs.evolve(served, signatures=())

    def respond(self, request: ServerRequest) -> ServerResponse:
        key = (request.base_url, request.prefix)
        if self._latest is None or self._latest[0] != key:
            body = _json.dumps(encode_card(self.completed(self._agent.card, request)))
            headers = {
                "Content-Type": "application/json",
                "Cache-Control": f"max-age={_MAX_AGE}",
                "ETag": f'"{hashlib.sha256(body).hexdigest()[:32]}"',
                "Last-Modified": self._modified,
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

"""The agent card, in the shape of A2A 1.0."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import attrs

from ..jsonrpc import Model, Wire
from ._models import Quiet

JSONRPC = "JSONRPC"
REST = "HTTP+JSON"


@attrs.frozen(kw_only=True)
class AgentInterface(Model):
    """One entry of a card: a `url` at which the agent listens, and the dialect that it speaks
    there.

    `protocol_binding` is "JSONRPC", "HTTP+JSON" or "GRPC". If there is a `tenant`, a client sends
    it with each call.
    """

    url: str
    protocol_binding: str = JSONRPC
    protocol_version: str = "1.0"
    tenant: Quiet[str] = ""


@attrs.frozen(kw_only=True)
class AgentExtension(Model):
    """An extension of A2A that an agent's card offers. A client asks for it by its `uri`, and must
    do so if it is `required`. The extension itself defines `params`."""

    uri: str = ""
    description: Quiet[str] = ""
    required: Quiet[bool] = False
    params: Mapping[str, Any] | None = None


@attrs.frozen(kw_only=True)
class AgentCapabilities(Model):
    """The optional parts of A2A that an agent's card promises: streams, webhooks, a fuller card for
    authenticated callers, and extensions. Our server fills in the first three itself."""

    streaming: bool = False
    push_notifications: bool = False
    extended_agent_card: Quiet[bool] = False
    extensions: Quiet[tuple[AgentExtension, ...]] = ()


@attrs.frozen(kw_only=True)
class SecurityScheme(Model):
    """One way in which an agent's card lets callers authenticate.

    The types are "apiKey" (with `name` and `location`), "http" (with `scheme`), "oauth2",
    "openIdConnect" and "mutualTLS". In 1.0's JSON, the fields are nested under a key for the type.
    """

    type: str = ""
    description: Quiet[str] = ""
    name: Quiet[str] = ""
    location: Quiet[str] = ""
    scheme: Quiet[str] = ""
    bearer_format: Quiet[str] = ""
    flows: Mapping[str, Any] | None = None
    oauth2_metadata_url: Quiet[str] = ""
    open_id_connect_url: Quiet[str] = ""


@attrs.frozen(kw_only=True)
class SecurityRequirement(Model):
    """Security schemes that a caller must satisfy together. `schemes` maps each one's name in the
    card's `security_schemes` to the scopes that are needed of it."""

    schemes: Mapping[str, tuple[str, ...]] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class AgentSkill(Model):
    """One thing that an agent can do, described on its card for people and for other agents. Its
    modes are media types, and take the place of the card's defaults if they are given."""

    id: str = ""
    name: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()
    examples: Quiet[tuple[str, ...]] = ()
    input_modes: Quiet[tuple[str, ...]] = ()
    output_modes: Quiet[tuple[str, ...]] = ()
    security_requirements: Quiet[tuple[SecurityRequirement, ...]] = ()


@attrs.frozen(kw_only=True)
class AgentProvider(Model):
    """The organization that runs an agent, with the URL of its website, as the agent's card names
    it. A malformed provider is read as none."""

    organization: str = ""
    url: str = ""


@attrs.frozen(kw_only=True)
class AgentCard(Model):
    """What an agent says of itself. It serves this at `/.well-known/agent-card.json`.

    To write an agent you need give only a `name`, since our server fills in the interfaces,
    capabilities and security. `version` is the agent's own, and not that of A2A. The modes are
    media types. A caller must meet any one of `security_requirements`.
    """

    name: str
    description: str = ""
    version: str = ""
    supported_interfaces: tuple[AgentInterface, ...] = ()
    capabilities: AgentCapabilities = AgentCapabilities()
    default_input_modes: tuple[str, ...] = ("text/plain",)
    default_output_modes: tuple[str, ...] = ("text/plain",)
    skills: tuple[AgentSkill, ...] = ()
    provider: Annotated[AgentProvider | None, Wire(default_on_error=True)] = None
    documentation_url: Quiet[str] = ""
    icon_url: Quiet[str] = ""
    security_schemes: Quiet[Mapping[str, SecurityScheme]] = attrs.field(factory=dict)
    security_requirements: Quiet[tuple[SecurityRequirement, ...]] = ()
    signatures: Quiet[tuple[Mapping[str, Any], ...]] = ()

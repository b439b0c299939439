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
    """Where an agent listens, and in which dialect."""

    url: str
    protocol_binding: str = JSONRPC
    protocol_version: str = "1.0"
    tenant: Quiet[str] = ""


@attrs.frozen(kw_only=True)
class AgentExtension(Model):
    """An extension that the agent offers. A caller must ask for one that is `required`."""

    uri: str = ""
    description: Quiet[str] = ""
    required: Quiet[bool] = False
    params: Mapping[str, Any] | None = None


@attrs.frozen(kw_only=True)
class AgentCapabilities(Model):
    """The optional parts of A2A that the agent has."""

    streaming: bool = False
    push_notifications: bool = False
    extended_agent_card: Quiet[bool] = False
    extensions: Quiet[tuple[AgentExtension, ...]] = ()


@attrs.frozen(kw_only=True)
class SecurityScheme(Model):
    """One way to authenticate. Its JSON is nested under a key for the `type`, as 1.0 has it.

    The types are "apiKey" (with `name` and `location`), "http" (with `scheme`), "oauth2",
    "openIdConnect" and "mutualTLS".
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
    """Schemes that are needed together, by name, each with its scopes."""

    schemes: Mapping[str, tuple[str, ...]] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class AgentSkill(Model):
    """One thing that the agent can do, described for people and for other agents."""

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
    """Who runs the agent."""

    organization: str = ""
    url: str = ""


@attrs.frozen(kw_only=True)
class AgentCard(Model):
    """What an agent says of itself. Any one of `security_requirements` is enough."""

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

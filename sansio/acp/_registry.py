"""The registry of agents: reading it, searching it, and spelling a launch command."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import PurePath, PureWindowsPath
from typing import Annotated, Self

import attrs

from .._errors import RemoteProtocolError
from .._json import loads
from ..jsonrpc import Model, ValidationError, Wire
from ._base import Few, FewItems, Maybe

REGISTRY_URL = "https://cdn.agentclientprotocol.com/registry/v1/latest/registry.json"


@attrs.frozen
class PackageDistribution(Model):
    """How to run an agent that is published as a package, by `npx` or `uvx`.

    `args` follow the package's name on the command line, and `env` is added to the environment.
    """

    package: str
    args: Few[str] = ()
    env: Mapping[str, str] | None = None


@attrs.frozen
class BinaryDistribution(Model):
    """How to get and run an agent's binary for one platform.

    `archive` is the URL to download, and `sha256` its checksum. `cmd` is the program's path inside
    the unpacked archive.
    """

    archive: str
    cmd: str
    sha256: str | None = None
    args: Few[str] = ()
    env: Mapping[str, str] | None = None


@attrs.frozen(kw_only=True)
class Distribution(Model):
    """The ways in which an agent of the registry can be had.

    `binary` is keyed by platform, such as "linux-x86_64" or "darwin-aarch64".
    `RegistryAgent.command` picks one of the ways.
    """

    npx: PackageDistribution | None = None
    uvx: PackageDistribution | None = None
    binary: Mapping[str, BinaryDistribution] | None = None


@attrs.frozen
class LaunchCommand:
    """The command that starts an agent of the registry.

    Use it as `Client(command.argv, env=command.env)`. Be aware that npx and uvx download their
    package when they are run.
    """

    argv: tuple[str, ...]
    env: Mapping[str, str]


@attrs.frozen
class RegistryAgent(Model):
    """One agent in the registry, with its description and the ways to get it.

    Call `command` for the command line that starts it.
    """

    id: str
    name: str
    version: str
    distribution: Distribution
    description: str = ""
    repository: Maybe[str] = None
    website: Maybe[str] = None
    authors: FewItems[str] = ()
    license: Maybe[str] = None
    license_url: Annotated[str | None, Wire("license_url", default_on_error=True)] = None
    icon: Maybe[str] = None

    def command(
        self, *, platform: str | None = None, unpacked: str | PurePath | None = None
    ) -> LaunchCommand:
        """Return the npx or uvx command, or raise `LookupError`. Nothing is fetched or run.

        With `unpacked`, the folder where you have put the archive for `platform`, return the
        binary's command instead.
        """
        ways = self.distribution
        if unpacked is None and (found := ways.npx or ways.uvx):
            if not found.package or found.package.startswith("-"):
                raise LookupError(f"{found.package!r:.80} is not the name of a package")
            runner = "npx" if ways.npx else "uvx"
            return LaunchCommand((runner, found.package, *found.args), dict(found.env or {}))
        binary = (ways.binary or {}).get(platform or "")
        if binary is None:
            raise LookupError(
                f"{self.id} has no binary for {platform or 'an unnamed platform'}; "
                f"it has: {', '.join(ways.binary or ['none'])}"
            )
        if unpacked is None:
            raise LookupError(
                f"{self.id} is a binary: unpack {binary.archive}, and run {binary.cmd}"
            )
        inside = PureWindowsPath(binary.cmd)  # It knows both kinds of separator.
        if inside.anchor or ".." in inside.parts or not inside.parts:
            raise LookupError(f"the command {binary.cmd!r:.80} is not inside its archive")
        program = str(PurePath(unpacked, *inside.parts))
        if program == inside.name:  # Or PATH would be searched for it.
            program = f"./{program}"
        return LaunchCommand((program, *binary.args), dict(binary.env or {}))


@attrs.frozen
class Registry:
    """ACP's list of agents that can be installed, which `load_registry` fetches.

    Look one up by its id, as `registry["gemini"]`, or use `search`. `skipped` says which entries
    could not be read, and why.
    """

    version: str
    agents: Sequence[RegistryAgent]
    skipped: Sequence[str] = ()

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Read the bytes of a registry's JSON file, or raise `RemoteProtocolError`.

        An entry that is malformed does not fail the whole, but is listed in `skipped`.
        """
        try:
            document = loads(data.decode(json.detect_encoding(data)))
        except ValueError as error:
            raise RemoteProtocolError(f"the registry is not JSON: {error}") from None
        if not isinstance(document, dict) or not isinstance(document.get("agents"), list):
            raise RemoteProtocolError('the registry must be an object with an array "agents"')
        agents, skipped = [], []
        for index, entry in enumerate(document["agents"]):
            try:
                agents.append(RegistryAgent.from_json(entry))
            except ValidationError as error:
                skipped.append(f"$.agents[{index}]{str(error)[1:]}")
        return cls(str(document.get("version", "")), tuple(agents), tuple(skipped))

    def search(self, query: str = "") -> list[RegistryAgent]:
        """Return the agents whose id, name or description has every word of `query`, in any case.

        An agent whose id is exactly the query comes first. An empty query gives them all.
        """
        words = query.casefold().split()
        found = [
            agent
            for agent in self.agents
            if all(w in f"{agent.id} {agent.name} {agent.description}".casefold() for w in words)
        ]
        return sorted(found, key=lambda agent: [agent.id] != words)

    def __getitem__(self, agent_id: str) -> RegistryAgent:
        return {agent.id: agent for agent in self.agents}[agent_id]

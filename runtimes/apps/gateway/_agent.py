"""The gateway as an A2A agent: a card, a password check and a handler."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from sansio.a2a import AgentCard, AgentProvider, AgentSkill
from sansio.a2a.server import Agent, Identity, basic_auth
from sansio.a2a.server.storage import Store
from sansio.http.server import RequestRejected

from ...aio import TrafficLog, a2a
from ...aio.a2a import AgentApp, TaskContext
from ...aio.http import Client, Server
from ._compass import COMMANDS, SKILLS
from ._contract import Contract
from ._settings import Settings
from ._skills import ContractError, Skill, build_request, describe_arguments
from ._upstream import REALM, Upstream, UpstreamError

# Hubs look for these words, which are those of compass-a2a.
_ARTIFACT = "compass-adapter-response"
_KINDS = {"skill": "Read skill", "command": "Write command"}


def _card(settings: Settings, skills: Mapping[str, Skill]) -> AgentCard:
    home = settings.provider_url or settings.public_url or f"http://{settings.host}:{settings.port}"
    return AgentCard(
        name="Compass gateway",
        description="Compass over A2A. Sign in with your Compass account; plain text gets help.",
        version="1.0.0",
        provider=AgentProvider(organization=settings.provider, url=home),
        skills=tuple(
            AgentSkill(
                id=name,
                name=name.replace("_", " ").capitalize(),
                description="\n".join([skill.description, *describe_arguments(skill)]),
                tags=("compass", "read"),
                examples=tuple(skill.examples or [f"/{name}"]),
            )
            for name, skill in skills.items()
        ),
    )


def _agent(upstream: Upstream, contract: Contract, card: AgentCard) -> Agent:
    async def check(user: str, password: str) -> Identity | None:
        if not user or not password:
            return None
        try:
            return Identity(user, await upstream.open(user, password))
        except UpstreamError as error:
            if error.status == 401:
                return None
            raise RequestRejected(error.status, f"Cannot check the password: {error}") from None

    async def perform(ctx: TaskContext, who: str) -> tuple[bool, str]:
        """Return whether the call has succeeded, and the text of the answer."""
        if (call := contract.read(ctx.metadata, ctx.text)) is None:
            return True, f"{who}\n\n{contract.help()}"
        request = build_request(call.skill, call.arguments, upstream.base_url)
        try:
            content = await upstream.call(request, ctx.caller.data)
        except UpstreamError as error:
            heading = f"{_KINDS[call.kind].title()}: {call.name}"
            return False, f"{heading}\n{who}\n\nCompass gateway error: {error}"
        return True, f"{_KINDS[call.kind]}: {call.name}\n{who}\n\n{content}"

    async def handle(ctx: TaskContext) -> None:
        await ctx.working()
        who = f"Authenticated identity: {ctx.caller.name}"
        try:
            done, text = await perform(ctx, who)
        except ContractError as error:
            done, text = False, f"{who}\n\nCapability contract error: {error}\n\n{contract.help()}"
        await ctx.artifact(text, name=_ARTIFACT, artifact_id=f"{ctx.task_id}:response")
        await (ctx.complete if done else ctx.fail)(text)

    return Agent(card, handle, authenticate=basic_auth(check, realm=REALM), extended_card=card)


@asynccontextmanager
async def serve(
    settings: Settings,
    *,
    skills: Mapping[str, Skill] = SKILLS,
    commands: Mapping[str, Skill] = COMMANDS,
    store: Store | str = "memory:",
    renamed_from: str | None = None,
    log: TrafficLog | None = None,
) -> AsyncIterator[Server]:
    """Serve the gateway, on asyncio or trio, for the length of an `async with` block.

    The block gets the `Server`. `skills` has the reads, by the names that callers use. `commands`
    has the writes, which only a request's metadata can call. `store` and `renamed_from` are as for
    `AgentApp`. `log` records the traffic on both sides, except for logins.
    """
    async with Client(log=log) as calls, Client() as logins:
        upstream = Upstream(settings, calls=calls, logins=logins)
        agent = _agent(upstream, Contract(skills, commands), _card(settings, skills))
        app = AgentApp(
            agent, store=store, renamed_from=renamed_from, public_url=settings.public_url, push=None
        )
        async with a2a.serve(app, host=settings.host, port=settings.port, log=log) as server:
            yield server

"""`sansio a2a card`, `list`, `push`, `artifact` and `profiles`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from datetime import datetime

import attrs

from sansio.a2a import (
    AgentCard,
    AgentInterface,
    Artifact,
    DownloadError,
    DownloadPolicy,
    PushAuthentication,
    PushConfig,
    SecurityScheme,
    TaskPage,
    TaskState,
    preview,
)
from sansio.a2a._remote import ListOptions
from sansio.a2a.flows import joined_parts
from sansio.http._url import parse_url

from .._a2a_cache import DiskCardCache
from .._a2a_files import SaveProgress
from .._a2a_profiles import Profile, ProfileError, config_path, read_profiles
from ..blocking.a2a import Client
from ._a2a_agent import add_agent_arguments, agent_options, connect
from ._a2a_show import one_line
from ._a2a_tasks import add_task_argument, count
from ._arguments import add_optional_positional
from ._output import CommandError, UsageError, harmless, json_line, note, write_text
from ._serving import unwinding_signals


def _row(*cells: str) -> None:
    write_text("\t".join(map(one_line, cells)).rstrip("\t") + "\n")


def add_card(parser: argparse.ArgumentParser) -> None:
    add_agent_arguments(parser, optional=True)
    parser.add_argument("--url", action="store_true", help="print only the URL that calls go to")
    parser.add_argument(
        "--extended", action="store_true", help="the card for authenticated callers"
    )
    parser.add_argument(
        "--clear-cache",
        action="store_true",
        help="forget this agent's card and fetch it anew; without AGENT, forget all cards",
    )
    parser.set_defaults(run=_card)


def _card(args: argparse.Namespace) -> int:
    if args.agent is None:
        if not args.clear_cache:
            raise UsageError("card needs an AGENT, or --clear-cache")
        DiskCardCache().clear()
        note("cleared the card cache")
        return 0
    url, options = agent_options(args)
    with connect(args, (url, options)) as client:
        if args.clear_cache:
            client.cache.clear(options.get("card_url") or url)
        if args.url:
            interface = client.interface()
            write_text(json_line(interface.to_json()) if args.json else f"{interface.url}\n")
            return 0
        card = client.extended_card() if args.extended else client.card()
        for path in client.card_omissions():
            note(f"warning: the card lacks {path}, which A2A requires")
        if args.json:
            write_text(json_line(card.to_json()))
        else:
            write_text("".join(f"{line}\n" for line in _summary(card)))
            write_text(f"resolved URL: {_interface(client.interface())}\n")
    return 0


def _interface(interface: AgentInterface) -> str:
    tenant = interface.tenant and f", tenant {interface.tenant}"
    dialect = f"{interface.protocol_binding} {interface.protocol_version}"
    return one_line(f"{interface.url} ({dialect}{tenant})")


def _scheme(scheme: SecurityScheme) -> str:
    where = scheme.name and f"{scheme.name} in the {scheme.location}"
    details = (scheme.scheme, where, *(scheme.flows or ()), scheme.open_id_connect_url)
    return ", ".join(filter(None, (scheme.type or "unknown", *details, scheme.description)))


def _summary(card: AgentCard) -> Iterator[str]:
    can = card.capabilities
    flags = {
        "streaming": can.streaming,
        "push notifications": can.push_notifications,
        "extended card": can.extended_agent_card,
    }
    yield one_line(f"{card.name} {card.version}")
    yield from filter(None, [card.description])
    facts = {
        "provider": f"{card.provider.organization} {card.provider.url}" if card.provider else "",
        "documentation": card.documentation_url,
        "capabilities": ", ".join(name for name, flag in flags.items() if flag) or "none",
        "input": ", ".join(card.default_input_modes),
        "output": ", ".join(card.default_output_modes),
        "requires": " or ".join(
            " and ".join(each.schemes) or "nothing" for each in card.security_requirements
        ),
    }
    yield ""
    yield from (f"{name}: {one_line(text)}" for name, text in facts.items() if text)
    lists = {
        "skills": [
            f"{skill.id}: {skill.name}. {skill.description}"
            + f" [{', '.join(skill.tags)}]" * bool(skill.tags)
            for skill in card.skills
        ],
        "security schemes": [f"{name}: {_scheme(s)}" for name, s in card.security_schemes.items()],
        "extensions": [
            f"{e.uri}{' (required)' * e.required} {e.description}" for e in can.extensions
        ],
        "interfaces": list(map(_interface, card.supported_interfaces)),
    }
    for name, items in lists.items():
        yield f"{name}:" if items else f"{name}: none"
        yield from (f"  {one_line(item)}" for item in items)


def add_list(parser: argparse.ArgumentParser) -> None:
    add_agent_arguments(parser)
    parser.add_argument("--context", default="", metavar="ID", help="only in this conversation")
    parser.add_argument(
        "--state",
        "--status",
        choices=[state.label for state in list(TaskState)[1:]],
        metavar="STATE",
        help="only in this state, such as working or input-required",
    )
    parser.add_argument(
        "--after",
        type=datetime.fromisoformat,
        metavar="TIME",
        help="only those updated since this ISO 8601 time, which is UTC unless it says otherwise",
    )
    parser.add_argument("--page-size", type=count, metavar="N", help="from 1 to 100")
    parser.add_argument("--page-token", default="", metavar="TOKEN", help="where to go on from")
    parser.add_argument("--all", action="store_true", help="fetch every page")
    parser.add_argument("--history", type=count, metavar="N", help="messages to include of each")
    parser.add_argument("--artifacts", action="store_true", help="include artifacts, for --json")
    parser.set_defaults(run=_list)


def _list(args: argparse.Namespace) -> int:
    options: ListOptions = {
        "context_id": args.context,
        "state": args.state,
        "updated_after": args.after,
        "page_size": args.page_size,
        "page_token": args.page_token,
        "history_length": args.history,
        "include_artifacts": args.artifacts,
    }
    with connect(args) as client:
        if args.all:
            tasks = tuple(client.iter_tasks(**options))
            page = TaskPage(tasks=tasks, page_size=len(tasks), total_size=len(tasks))
        else:
            page = client.list_tasks(**options)
    if args.json:
        write_text(json_line(page.to_json()))
        return 0
    for task in page.tasks:
        time = task.status.timestamp
        _row(
            task.id,
            task.state.label,
            f"{time:%Y-%m-%dT%H:%M:%SZ}" if time else "-",
            task.context_id,
        )
    if page.next_page_token:
        note(f"there are more: use --all, or --page-token {one_line(page.next_page_token)}")
    elif not page.tasks:
        note("no tasks")
    return 0


def add_push(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", dest="action", required=True)
    summaries = {
        "set": "add a webhook, or change the one with this --id",
        "get": "show a webhook",
        "list": "show all the task's webhooks",
        "delete": "remove a webhook",
    }
    for name, summary in summaries.items():
        action = actions.add_parser(name, help=summary)
        add_task_argument(action)
        action.set_defaults(run=_push, token="", auth="")
        if name == "set":
            action.add_argument("url", metavar="URL", help="where the agent is to POST")
            action.add_argument("--id", default="", help="the webhook's id")
            action.add_argument("--token", help="sent back as X-A2A-Notification-Token")
            action.add_argument("--auth", help="sent back as Authorization: 'SCHEME CREDENTIALS'")
        elif name != "list":
            action.add_argument("id", metavar="ID", help="the webhook's id")


def _push(args: argparse.Namespace) -> int:
    scheme, _, credentials = args.auth.strip().partition(" ")
    if scheme and not credentials:
        raise UsageError("write --auth as 'SCHEME CREDENTIALS', such as 'Bearer abc'")
    with connect(args, secrets=filter(None, (args.token, credentials))) as client:
        if args.action == "delete":
            client.delete_push_config(args.task, args.id)
            write_text(json_line({}) if args.json else "")
            note(f"deleted {args.id}")
            return 0
        if args.action == "list":
            configs = client.list_push_configs(args.task)
        elif args.action == "get":
            configs = [client.get_push_config(args.task, args.id)]
        else:
            auth = PushAuthentication(scheme=scheme, credentials=credentials) if scheme else None
            config = PushConfig(id=args.id, url=args.url, token=args.token, authentication=auth)
            configs = [client.set_push_config(args.task, config)]
    if args.json:
        values = [config.to_json() for config in configs]
        write_text(json_line({"configs": values} if args.action == "list" else values[0]))
        return 0
    for config in configs:
        secrets = (config.token and "token", config.authentication and config.authentication.scheme)
        _row(config.id, config.url, ", ".join(str(kind) for kind in secrets if kind))
    return 0


def add_artifact(parser: argparse.ArgumentParser) -> None:
    add_task_argument(parser)
    add_optional_positional(
        parser, "artifact", metavar="[ARTIFACT]", help="an id or name; else all"
    )
    parser.add_argument("--save", metavar="FOLDER", help="write files there, and print their paths")
    parser.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="HOST",
        help="download URLs from this host; may be repeated",
    )
    parser.add_argument("--max-size", type=count, metavar="BYTES", help="the limit for a download")
    parser.add_argument(
        "--limit", type=count, default=2000, metavar="N", help="characters to preview of each part"
    )
    parser.set_defaults(run=_artifact)


def _artifact(args: argparse.Namespace) -> int:
    url, options = agent_options(args)
    policy = options.get("downloads")
    if hosts := (*(policy.hosts if policy else ()), *args.allow_host):
        try:
            policy = attrs.evolve(policy, hosts=hosts) if policy else DownloadPolicy(hosts=hosts)
        except ValueError as error:
            raise UsageError(f"--allow-host: {error}") from None
        if args.max_size is not None:
            policy = attrs.evolve(policy, max_size=args.max_size)
        options["downloads"] = policy
    with unwinding_signals(), connect(args, (url, options)) as client:
        artifacts = client.get_task(args.task).artifacts
        chosen = [a for a in artifacts if args.artifact in (None, a.artifact_id, a.name)]
        if not chosen:
            has = ", ".join(one_line(artifact.artifact_id) for artifact in artifacts)
            raise CommandError(f"the task has only {has}" if has else "the task has no artifacts")
        failures = [_show_artifact(client, artifact, args, policy) for artifact in chosen]
    return int(any(failures))


def _show_artifact(
    client: Client, artifact: Artifact, args: argparse.Namespace, policy: DownloadPolicy | None
) -> bool:
    """Return whether a download failed, which does not stop the other parts."""
    if args.json and args.save is None:
        write_text(json_line(artifact.to_json()))
        return False
    note(one_line(f"artifact {artifact.artifact_id} {artifact.name}"))
    failed = False
    for part in joined_parts(artifact):
        try:
            if args.save is not None:
                alone = attrs.evolve(artifact, parts=(part,))
                (path,) = client.save(alone, args.save, on_progress=_Progress())
                note(f"saved {path.name}, {path.stat().st_size} bytes")
                saved = {"artifactId": artifact.artifact_id, "path": str(path)}
                write_text(json_line(saved) if args.json else f"{path}\n")
                continue
            if part.url is not None and policy is not None:
                part = attrs.evolve(part, url=None, raw=client.read(part))
            write_text(preview(part, limit=args.limit).removesuffix("\n") + "\n")
        except DownloadError as error:
            flag = "" if policy else " Use --allow-host, or download.hosts in the profile."
            note(f"sansio: {error}{flag}")
            failed = True
    return failed


class _Progress:
    """A line that a terminal rewrites. Elsewhere, a line for each tenth, or each 16 MiB."""

    def __init__(self) -> None:
        self._step = 0

    def __call__(self, progress: SaveProgress) -> None:
        name, size, total = progress
        terminal = sys.stderr.isatty()
        step = (
            size * (100 if terminal else 10) // total if total else size >> (16 if terminal else 24)
        )
        if step > self._step and size != total:
            self._step = step
            line = f"{name}: {size}" + (f" of {total} bytes" if total else " bytes")
            print(harmless(line), end="\r" if terminal else "\n", file=sys.stderr, flush=True)
        elif terminal and size == total:
            print("\x1b[K", end="", file=sys.stderr)


def add_profiles(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=_profiles)


def _profiles(args: argparse.Namespace) -> int:
    try:
        tables = read_profiles()
    except ProfileError as error:
        raise CommandError(str(error)) from None
    if not tables:
        note(f"no profiles; add [profiles.NAME] with a url to {config_path()}")
    rows = []
    for name, table in tables.items():
        try:
            profile = Profile(name, table)
        except ProfileError as error:
            note(f"sansio: {error}")
        else:
            url = str(parse_url(profile.url))  # Without its login and query.
            url = url if profile.url.endswith("/") else url.removesuffix("/")
            rows.append({"name": name, "url": url, "auth": profile.describe_auth()})
    if args.json:
        write_text(json_line({"profiles": rows}))
    for row in () if args.json else rows:
        _row(*row.values())
    return int(len(rows) < len(tables))

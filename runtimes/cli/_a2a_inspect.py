"""`sansio a2a card`, `list`, `push` and `profiles`."""

from __future__ import annotations

import argparse
from datetime import datetime
from functools import partial
from typing import Any

from sansio.a2a import PushAuthentication, PushConfig, TaskPage, TaskState
from sansio.a2a.flows import ListOptions
from sansio.http._url import parse_url

from .._os.card_cache import DiskCardCache
from ..apps._a2a_content import card_lines, interface_line, one_line, task_row
from ._a2a_agent import TASK, add_command, agent_options, connect, count, default_profile
from ._a2a_profiles import Profile
from ._config import ProfileError, config_path, read_profiles
from ._output import UsageError, json_line, note, write_text


def _row(*cells: str) -> None:
    write_text("\t".join(map(one_line, cells)).rstrip("\t") + "\n")


def add_card(parser: argparse.ArgumentParser) -> None:
    add_command(parser, _card)
    add = partial(parser.add_argument, action="store_true")
    add("--url", help="print only the URL that calls go to")
    add("--extended", help="the card for authenticated callers")
    add("--clear-cache", help="fetch this agent's card anew; without AGENT, forget all cards")


def _card(args: argparse.Namespace) -> int:
    if args.agent is None and args.clear_cache:
        DiskCardCache().clear()
        note("cleared the card cache")
        return 0
    if args.clear_cache:
        url, options = agent_options(args)
        DiskCardCache().clear(options.get("card_url") or url)
    with connect(args) as client:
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
            write_text("".join(f"{line}\n" for line in card_lines(card)))
            write_text(f"resolved URL: {interface_line(client.interface())}\n")
    return 0


def add_list(parser: argparse.ArgumentParser) -> None:
    add_command(parser, _list)
    add, states = parser.add_argument, [state.label for state in list(TaskState)[1:]]
    add("--context", default="", metavar="ID", help="only in this conversation")
    add("--state", "--status", choices=states, metavar="STATE", help="only these: %(choices)s")
    since = "only those updated since this ISO 8601 time, which is UTC unless it says otherwise"
    add("--after", type=datetime.fromisoformat, metavar="TIME", help=since)
    add("--page-size", type=count, metavar="N", help="from 1 to 100")
    add("--page-token", default="", metavar="TOKEN", help="where to go on from")
    add("--all", action="store_true", help="fetch every page")
    add("--history", type=count, metavar="N", help="messages to include of each")
    add("--artifacts", action="store_true", help="include artifacts, for --json")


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
        _row(*task_row(task))
    if page.next_page_token:
        note(f"there are more: use --all, or --page-token {one_line(page.next_page_token)}")
    elif not page.tasks:
        note("no tasks")
    return 0


def add_push(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", dest="action", required=True)
    url, id = ("url", "URL", "where the agent is to POST"), ("id", "ID", "the webhook's id")
    for name, summary, operands in (
        ("set", "add a webhook, or change the one with this --id", [url]),
        ("get", "show a webhook", [id]),
        ("list", "show all the task's webhooks", []),
        ("delete", "remove a webhook", [id]),
    ):
        add_command(actions.add_parser(name, help=summary), _push, TASK, *operands)
    parser.set_defaults(token="", auth="")
    add = partial(actions.choices["set"].add_argument, default="")
    add("--id", help="the webhook's id")
    add("--token", help="sent back as X-A2A-Notification-Token")
    add("--auth", help="sent back as Authorization: 'SCHEME CREDENTIALS'")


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


def add_profiles(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=_profiles)


def _profiles(args: argparse.Namespace) -> int:
    tables, default = read_profiles(), default_profile()
    if not tables:
        note(f"no profiles; add [profiles.NAME] with a url to {config_path()}")
    rows: list[dict[str, Any]] = []
    for name, table in tables.items():
        try:
            profile = Profile(name, table)
        except ProfileError as error:
            note(f"sansio: {error}")
        else:
            url = str(parse_url(profile.url))  # Without its login and query.
            url = url if profile.url.endswith("/") else url.removesuffix("/")
            rows.append({"name": name, "url": url, "auth": profile.describe_auth()})
            if name == default:
                rows[-1]["default"] = True
    if args.json:
        write_text(json_line({"profiles": rows}))
    for row in () if args.json else rows:
        _row(row["name"], row["url"], row["auth"], "default" * ("default" in row))
    return int(len(rows) < len(tables))

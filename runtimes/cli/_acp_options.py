"""How the ACP commands are told which agent to use, and with which settings."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence

import attrs

from ._arguments import add_optional_positional
from ._output import UsageError

URL_STARTS = ("http://", "https://", "ws://", "wss://")


@attrs.frozen(kw_only=True)
class Launch:
    """An agent's `command` or `url`, and what goes with it."""

    command: Sequence[str] = ()
    url: str = ""
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    auth: str = ""
    choices: Mapping[str, str] = attrs.Factory(dict)
    downloads: bool = False
    """Whether the command may fetch the agent before it starts it."""


def seconds(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")
    return float(text)


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as mode=plan, not {text!r}")
    return name, value


def add_name_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the positional AGENT, and the flags for looking it up."""
    add_optional_positional(
        parser, "agent", metavar="AGENT", help="a profile's name, or an agent's id in the registry"
    )
    parser.add_argument("--registry", metavar="URL|FILE", help="a registry in place of ACP's own")
    parser.add_argument("--yes", action="store_true", help="download AGENT without asking")


def add_setting_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--mode", help="the session's mode, in place of the one in which the agent asks")
    add("--model", help="the session's model")
    add(
        "--config",
        action="append",
        type=_setting,
        default=[],
        metavar="NAME=VALUE",
        help="another of the session's options, by its id or category; may be repeated",
    )


def launch_of(args: argparse.Namespace) -> Launch:
    """Return the agent that AGENT, `--url` or the command after `--` names."""
    name, url = args.agent, getattr(args, "url", None)
    if [name is not None, url is not None, any(args.child[:1])].count(True) != 1:
        ways = "AGENT, by --url URL or" if "url" in args else "AGENT or"
        raise UsageError(f"name the agent by {ways} by its command after --, and by only one way")
    if name is None or name.lower().startswith(URL_STARTS):
        launch = Launch(command=args.child, url=name or url or "")
    else:
        from ._acp_names import look_up

        launch = look_up(name, args.registry, args.yes)
    if not (launch.command or launch.url.lower().startswith(URL_STARTS)):
        raise UsageError(f"the agent's URL must start with one of {', '.join(URL_STARTS)}")
    named = {key: value for key in ("mode", "model") if (value := getattr(args, key)) is not None}
    return attrs.evolve(launch, choices={**launch.choices, **dict(args.config), **named})

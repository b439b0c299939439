"""What the chat needs of a protocol."""

from __future__ import annotations

import abc
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from sansio import SansioError

from ._files import matching_paths
from ._view import Option, View


class ChatError(SansioError):
    """A prompt or a command failed, and the message says why."""


@attrs.frozen
class Selector:
    """A setting, such as the model. `current`, and what `choose` takes, is an option's alias."""

    options: Sequence[Option]
    current: str | None
    choose: Callable[[str], object]

    @property
    def index(self) -> int | None:
        return next((n for n, each in enumerate(self.options) if each.alias == self.current), None)


class Backend(abc.ABC):
    """`start`, `prompt`, `poll` and `renew` run on one thread at a time; the rest run on any."""

    def __init__(self, view: View, root: str = ".") -> None:
        self.view = view
        self.root = root
        """The folder to which mentions are relative."""
        self.name = ""
        self.stopping = threading.Event()
        """Set before `stop` is called, for a turn that has yet to begin."""
        self.waiting = False
        """Whether the peer has work open between turns. `stop` ends that too."""
        self.opening_line = ""
        """A command that `start` wants run before the user's first line."""
        self.wants_secret = False
        """Whether the next prompt may be a password or a key."""

    @abc.abstractmethod
    def start(self) -> None:
        """Connect, or connect again after `close`."""

    @abc.abstractmethod
    def close(self) -> None:
        """Disconnect, which ends a running turn. It may be called again."""

    @property
    @abc.abstractmethod
    def alive(self) -> bool:
        """False if `start` is needed."""

    @abc.abstractmethod
    def prompt(self, text: str, contexts: Sequence[Any]) -> bool:
        """Run a turn, and show it. Return False if the peer said that it failed."""

    @abc.abstractmethod
    def stop(self) -> None:
        """Ask the peer to end the turn."""

    @abc.abstractmethod
    def renew(self) -> None:
        """Begin a new conversation."""

    @abc.abstractmethod
    def status(self) -> list[str]:
        """Return the fields of the status bar that follow the model and mode, without waiting."""

    @abc.abstractmethod
    def context(self, mention: str) -> Any:
        """Return what the word after an @ stands for, or None if it is only text."""

    def poll(self) -> None:  # noqa: B027
        """Show what has come since the last turn, without waiting."""

    def refresh(self) -> None:  # noqa: B027
        """Bring the running calls up to date. It is called often, and must not wait."""

    def contexts(self, query: str) -> list[tuple[str, str]]:
        """Return mentions that complete `query`, each with a remark."""
        return matching_paths(self.root, query)

    def commands(self) -> dict[str, str]:
        """Return the description of each of the peer's commands, if it has listed them."""
        return {}

    def selectors(self) -> dict[str, Selector]:
        """Return the settings, by the names of their commands."""
        return {}

    def actions(self) -> dict[str, tuple[str, Callable[[str], object]]]:
        """Return this protocol's own commands: the help of each, and a function of its argument."""
        return {}

    def servers(self) -> list[tuple[str, ...]]:
        """Return the name, type, status and tools of each MCP server."""
        return []

    def log(self) -> str:
        raise ChatError("a remote agent's log cannot be read from here; see /traffic")

    def show_artifact(self, folder: str) -> None:
        tool = self.view.last_tool
        if folder:
            raise ChatError("only an A2A artifact can be saved")
        if tool is None:
            raise ChatError("no tool call has had a result yet")
        for path, diff in tool.diffs:
            self.view.page(path)
            self.view.page(diff, "diff")
        if tool.output:
            self.view.page(tool.output)


def spelled(value: Any) -> str:
    """Spell a tool's arguments or result for a person, a field to a line."""
    if isinstance(value, Mapping):
        return "\n".join(f"{name}: {_spelled_value(field)}" for name, field in value.items())
    return "" if value is None else _spelled_value(value)


def _spelled_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def tokens(used: int, size: int | None) -> str:
    return f"{used:,} tokens" + (f" ({100 * used // size}%)" if size else "")

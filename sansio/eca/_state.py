"""All that an editor draws, folded from the server's notifications."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from .. import eca
from .._framing import MAX_SIZE
from ..jsonrpc import ABSENT
from ._transcript import Chat, Entry, Selection, ToolCall

_MAX_MESSAGES = 100


class State:
    """All that an editor draws, which a client keeps up to date from the server's notifications.

    One thread may read it while another applies updates, because its mappings are replaced and its
    lists only grow.

    Args:
        max_transcript_size: About how many characters each chat keeps. Past that it loses its
            oldest entries.
        max_chats: How many chats are kept. Past that the oldest one that is not running is dropped,
            and a subagent's chat goes before any other.

    Attributes:
        chats: Each `Chat` by its id, those of subagents included.
        servers: Each MCP server by its name, with its status and tools. ECA's own tools are among
            them.
        models: The names of the models that can be chosen. It is empty until the server has listed
            them.
        agents: The names of the agents, such as "code" and "plan".
        variants: The variants of the chosen model, such as its levels of reasoning.
        selection: The model, agent and variant that a new chat starts with.
        welcome_message: The server's greeting.
        messages: The last 100 notices that the server wanted shown.
    """

    def __init__(self, *, max_transcript_size: int = MAX_SIZE, max_chats: int = 1024) -> None:
        if max_transcript_size < 1 or max_chats < 1:
            raise ValueError("max_transcript_size and max_chats must be at least 1")
        self.chats: Mapping[str, Chat] = {}
        self.servers: Mapping[str, eca.ToolServerUpdated] = {}
        self.models: tuple[str, ...] = ()
        self.agents: tuple[str, ...] = ()
        self.variants: tuple[str, ...] = ()
        self.selection = Selection()
        self.welcome_message: str | None = None
        self.messages: tuple[eca.ShowMessage, ...] = ()
        self._max_transcript_size = max_transcript_size
        self._max_chats = max_chats
        self._chosen: dict[str, Any] = {}  # By the user, for all chats.

    @property
    def waiting(self) -> list[ToolCall]:
        """The tool calls that wait for approval, in any chat.

        Pass each to `approve` or `reject`.
        """
        return [call for chat in self.chats.values() for call in chat._waiting]

    def apply(self, update: eca.Update) -> Entry | None:
        """Update the state from one notification. A client calls this for you.

        It returns the entry of a transcript that the notification added or changed, or None.
        """
        match update:
            case eca.ContentReceived():
                chat = self._chat(update.chat_id)
                chat.parent_id = update.parent_chat_id or chat.parent_id
                return chat._apply(update.role, update.content)
            case eca.ConfigUpdated(chat=eca.ChatConfig() as config):
                self._configure(config, update.chat_id)
            case eca.ToolServerUpdated():
                self.servers = {**self.servers, update.name: update}
            case eca.ToolServerRemoved():
                self.servers = _without(self.servers, update.name)
            case eca.ChatOpened():
                chat = self._chat(update.chat_id)
                chat.title = update.title or chat.title
            case eca.ChatCleared(messages=True):
                self._chat(update.chat_id)._clear()
            case eca.ChatDeleted():
                self.chats = _without(self.chats, update.chat_id)
            case eca.ShowMessage():
                self.messages = (*self.messages, update)[-_MAX_MESSAGES:]
        return None

    def _chat(self, chat_id: str) -> Chat:
        if chat := self.chats.get(chat_id):
            return chat
        chats = self.chats
        if len(chats) >= self._max_chats:
            oldest = min(chats.values(), key=lambda chat: (chat.running, not chat.parent_id))
            chats = _without(chats, oldest.id)
        chat = Chat(chat_id, self.selection, self._max_transcript_size)
        self.chats = {**chats, chat_id: chat}
        return chat

    def _configure(self, config: eca.ChatConfig, chat_id: str | None) -> None:
        for name in ("models", "agents", "variants", "welcome_message"):
            if (value := getattr(config, name)) is not None:
                setattr(self, name, value)
        changes: dict[str, Any] = {
            name: value
            for name in ("model", "agent", "trust")
            if (value := getattr(config, f"select_{name}")) is not None
        }
        if config.select_variant is not ABSENT:
            changes["variant"] = config.select_variant
        self._select(chat_id, "server", changes)

    def _choose(self, chat_id: str | None, **changes: Any) -> None:
        if chat_id is None:
            self._chosen |= changes
        self._select(chat_id, "user", changes)

    def _select(self, chat_id: str | None, chooser: str, changes: dict[str, Any]) -> None:
        def changed(old: Selection) -> Selection:
            new = attrs.evolve(old, **changes)
            if "model" in changes:
                return attrs.evolve(new, chooser=chooser)
            if chooser == "user" != old._chooser and new.agent != old.agent:
                return attrs.evolve(new, chooser="earlier agent")
            return new

        if chat_id is None:
            self.selection = changed(self.selection)
        for chat in self.chats.values() if chat_id is None else [self._chat(chat_id)]:
            chat.selection = changed(chat.selection)

    def _family(self, chat_id: str) -> list[Chat]:
        """A chat, and its subagents at any depth."""
        return [chat for chat in self.chats.values() if chat_id in self._lineage(chat.id)]

    def _lineage(self, chat_id: str | None) -> list[str]:
        ids: list[str] = []
        while chat_id is not None and chat_id not in ids:
            ids.append(chat_id)
            chat_id = chat.parent_id if (chat := self.chats.get(chat_id)) else None
        return ids


def _without(mapping: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name != key}

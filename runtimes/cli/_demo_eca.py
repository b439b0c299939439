"""A stand-in for `eca server`, which is a separate download. It echoes each prompt."""

from __future__ import annotations

import re
from typing import Any

from ..blocking import Context, Peer, stdio


def _prompt(params: dict[str, Any], context: Context) -> dict[str, Any]:
    def send(role: str, **content: str) -> None:
        message = {"chatId": params["chatId"], "role": role, "content": content}
        context.peer.notify("chat/contentReceived", message)

    send("system", type="progress", state="running")
    for word in re.findall(r"\S+\s*", params["message"]):
        send("assistant", type="text", text=word)
    send("system", type="progress", state="finished")
    return {"chatId": params["chatId"], "model": "demo/echo", "status": "prompting"}


if __name__ == "__main__":
    handlers = {
        "initialize": lambda params, context: {},
        "initialized": lambda params, context: context.peer.notify(
            "config/updated", {"chat": {"models": ["demo/echo"]}}
        ),
        "chat/prompt": _prompt,
        "shutdown": lambda params, context: None,
        "exit": lambda params, context: context.peer.close(),
    }
    with Peer(stdio(), framing="content-length", handlers=handlers) as peer:
        peer.wait_closed()

"""An MCP client that calls the tool `greet` three times at once, in either revision.

On stdio: python mcp_client.py 2026-07-28 python mcp_server.py
On HTTP:  python mcp_client.py 2025-11-25 http://127.0.0.1:8000/mcp
"""

import asyncio
import sys
from typing import Any

from sansio.runtimes.aio import Context, Peer, http, spawn

CAPABILITIES: dict[str, Any] = {"elicitation": {"form": {}}}
MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": CAPABILITIES,
}


def elicit(params: Any, context: Context | None = None) -> Any:
    print("asked:", params["message"])
    return {"action": "accept", "content": {"name": "Ada"}}


def progress(params: Any, context: Context) -> None:
    print("progress:", params["progressToken"])


def routing_headers(message: Any) -> dict[str, str]:
    """Revision 2026-07-28 repeats a request's method and name in its headers."""
    fields = {
        "Mcp-Method": message.get("method"),
        "Mcp-Name": message.get("params", {}).get("name"),
    }
    return {name: value for name, value in fields.items() if value}


async def greet(peer: Peer, meta: dict[str, Any], greeting: str) -> None:
    params: dict[str, Any] = {"name": "greet", "arguments": {"greeting": greeting}}
    params["_meta"] = {**meta, "progressToken": greeting}
    while (result := await peer.call("tools/call", params)).get("resultType") == "input_required":
        questions = result.get("inputRequests", {})
        params["inputResponses"] = {key: elicit(each["params"]) for key, each in questions.items()}
        if "requestState" in result:
            params["requestState"] = result["requestState"]
    print(result["content"][0]["text"])


async def main(revision: str, *server: str) -> None:
    headers = {"MCP-Protocol-Version": revision}
    transport = (
        http.PostTransport(
            server[0], headers=headers, headers_for=routing_headers, keep=["Mcp-Session-Id"]
        )
        if server[0].startswith(("http://", "https://"))
        else await spawn(server)
    )
    handlers = {"elicitation/create": elicit, "notifications/progress": progress}
    async with Peer(transport, handlers=handlers, cancellation="mcp") as peer:
        if revision == "2025-11-25":
            about = {"name": "example", "version": "1"}
            hello = {"protocolVersion": revision, "capabilities": CAPABILITIES, "clientInfo": about}
            await peer.call("initialize", hello)
            await peer.notify("notifications/initialized")
        meta = {} if revision == "2025-11-25" else MODERN
        await asyncio.gather(*(greet(peer, meta, word) for word in ("Hello", "Hej", "Ciao")))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

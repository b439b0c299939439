"""A server made with the official `mcp` package, over NDJSON."""

import sys

import pytest

SERVER = """
import sys, anyio
from mcp.server.mcpserver import MCPServer

server = MCPServer("adder")

@server.tool()
def add(a: int, b: int) -> int:
    return a + b

@server.tool()
async def hang() -> None:
    try:
        await anyio.sleep_forever()
    finally:
        print("hang was stopped", file=sys.stderr, flush=True)

server.run()
"""


async def test_a_tool_is_listed_called_and_cancelled(rt):
    child = await rt(rt.api.spawn([sys.executable, "-c", SERVER]))
    async with rt.enter(rt.api.Peer(child, cancellation="mcp")) as peer:
        params = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "sansio", "version": "0"},
        }
        assert (await rt(peer.call("initialize", params)))["serverInfo"]["name"] == "adder"
        await rt(peer.notify("notifications/initialized"))
        listed = await rt(peer.call("tools/list"))
        assert [tool["name"] for tool in listed["tools"]] == ["add", "hang"]
        result = await rt(peer.call("tools/call", {"name": "add", "arguments": {"a": 2, "b": 3}}))
        assert result["content"] == [{"type": "text", "text": "5"}]
        with pytest.raises(TimeoutError):
            await rt(peer.call("tools/call", {"name": "hang"}, timeout=1))
        await rt.until(lambda: "hang was stopped" in child.stderr)

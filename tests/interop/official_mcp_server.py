"""The tool `greet` on the official `mcp` package. No call ends until three are in progress."""

import sys

import anyio
import mcp_types as types
import pydantic
from mcp.server.mcpserver import Context, MCPServer

server, waiting = MCPServer("greeter", log_level="WARNING"), []


class Who(pydantic.BaseModel):
    name: str


@server.tool()
async def greet(greeting: str, ctx: Context) -> str | types.InputRequiredResult:
    message = f"{greeting}, who?"
    if ctx.protocol_version == "2025-11-25":
        name = (await ctx.elicit(message, Who)).data.name
    elif ctx.input_responses:
        name = ctx.input_responses["who"].content["name"]
    else:
        form = types.ElicitRequestFormParams(
            message=message, requested_schema=Who.model_json_schema()
        )
        asking = {"who": types.ElicitRequest(params=form)}
        return types.InputRequiredResult(input_requests=asking, request_state="asked")
    await ctx.report_progress(1)
    waiting.append(greeting)
    while len(waiting) % 3:
        await anyio.sleep(0.01)
    return f"{greeting}, {name}!"


if len(sys.argv) > 1:
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()

"""An agent that adds a heading to a file, through the client, once the user agrees.

Try it: sansio acp prompt notes.md --allow --files write -- python acp_agent.py
"""

import asyncio
from pathlib import Path

from sansio import acp
from sansio.jsonrpc import RPCError
from sansio.runtimes.aio.acp import Agent, Turn


async def prompt(turn: Turn) -> None:
    path = Path(turn.session.cwd, turn.text.strip())
    await turn.plan([f"Read {path.name}", "Add a heading"])
    try:
        old = await turn.read_text_file(path)
    except (RPCError, acp.CapabilityError) as error:
        await turn.say(f"I cannot read it: {error}")
        return
    new = f"# {path.stem.title()}\n\n{old}"
    diff = acp.Diff(str(path), old_text=old, new_text=new)
    call = await turn.start_tool_call(f"Edit {path.name}", kind="edit", content=[diff])
    if await turn.request_permission(call):
        await turn.write_text_file(path, new)
        await turn.update_tool_call(call, status="completed")
        await turn.say("Done.")
    else:
        await turn.update_tool_call(call, status="failed")
        await turn.say("I left it as it was.")


if __name__ == "__main__":
    asyncio.run(Agent(prompt, info=acp.Implementation("heading", "1.0.0")).serve())

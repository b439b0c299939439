"""Gives each prompt its own session, all at once. The agent may edit here, but run nothing.

Try it: python acp_controller.py notes.md todo.md -- python acp_agent.py
"""

import asyncio
import sys

from sansio import acp
from sansio.runtimes.aio.acp import Client, LocalFiles


async def main(prompts: list[str], command: list[str]) -> None:
    def decide(request: acp.RequestPermissionRequest, context: object) -> bool:
        # A request may carry only the call's id. The session has the rest.
        calls = client.session(request.session_id).state.tool_calls
        call = calls.get(request.tool_call.tool_call_id)
        return call is not None and call.kind in ("read", "search", "edit")

    async def run(prompt: str) -> str:
        session = await client.new_session(".")
        answer = await session.prompt_text(prompt, timeout=600)
        return f"{prompt}: {answer.text} [{answer.response.stop_reason}]"

    async with Client(command, files=LocalFiles(), on_permission=decide) as client:
        print(*await asyncio.gather(*map(run, prompts)), sep="\n")


if __name__ == "__main__":
    cut = sys.argv.index("--")
    asyncio.run(main(sys.argv[1:cut], sys.argv[cut + 1 :]))

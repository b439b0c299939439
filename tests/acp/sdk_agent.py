"""An agent on the official SDK. Its prompts are "ask", "copy FROM TO", "wait", or words to echo."""

import asyncio

import acp
from acp import schema

OPTIONS = [
    schema.PermissionOption(option_id="no", name="No", kind="reject_once"),
    schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once"),
]


class Agent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, **_):
        return schema.InitializeResponse(protocol_version=1)

    async def new_session(self, **_):
        return schema.NewSessionResponse(session_id="s")

    async def cancel(self, **_):
        self.cancelled.set()

    async def say(self, text):
        chunk = schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))
        await self.client.session_update(session_id="s", update=chunk)

    async def prompt(self, prompt, **_):
        self.cancelled = asyncio.Event()
        match prompt[0].text.split():
            case ["ask"]:
                call = schema.ToolCallUpdate(tool_call_id="c", title="Do it")
                answer = await self.client.request_permission(
                    session_id="s", tool_call=call, options=OPTIONS
                )
                await self.say(getattr(answer.outcome, "option_id", "cancelled"))
            case ["copy", source, target]:
                file = await self.client.read_text_file(session_id="s", path=source)
                await self.client.write_text_file(session_id="s", path=target, content=file.content)
            case ["wait"]:
                await self.say("waiting")
                await self.cancelled.wait()
            case words:
                for word in words:
                    await self.say(word)
        stop_reason = "cancelled" if self.cancelled.is_set() else "end_turn"
        return schema.PromptResponse(stop_reason=stop_reason)


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent()))

"""The plainest echo agent on the official SDK: one chunk for each word."""

import asyncio
import re

import acp
from acp import schema

WORD = re.compile(r"\s*\S+\s*|\s+")


class Echo:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, **_):
        return schema.InitializeResponse(protocol_version=1)

    async def new_session(self, **_):
        return schema.NewSessionResponse(session_id="echo-1")

    async def prompt(self, session_id, prompt, **_):
        for word in WORD.findall(prompt[0].text):
            chunk = schema.AgentMessageChunk(content=schema.TextContentBlock(text=word))
            await self.client.session_update(session_id=session_id, update=chunk)
        return schema.PromptResponse(stop_reason="end_turn")


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Echo()))

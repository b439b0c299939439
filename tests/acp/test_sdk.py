"""Against the official Python SDK, both ways, over real pipes."""

import asyncio
import sys

import acp as sdk
import pytest

from sansio import acp
from tests.acp.support import HERE, client, program, text_of
from tests.harness import RUNTIMES

WORDS = [f"é{number}" for number in range(300)]


async def test_our_client_drives_its_agent(rt, tmp_path):
    (tmp_path / "a").write_bytes("héllo\r\n".encode())
    files = rt.module("acp").LocalFiles()
    async with client(rt, program("sdk_agent"), files=files) as connected:
        session = await rt(connected.new_session(tmp_path))
        assert [each.text for each in await rt.collect(session.stream(" ".join(WORDS)))] == WORDS
        assert (await rt(session.prompt_text("ask"))).text == "no"
        await rt(session.prompt(f"copy {tmp_path / 'a'} {tmp_path / 'b'}"))
        assert (tmp_path / "b").read_bytes() == "héllo\r\n".encode()
        for prompt, cancel, ending in [
            ("ask", False, ("yes", "end_turn")),
            ("ask", True, ("cancelled", "cancelled")),
            ("wait", True, ("", "cancelled")),
        ]:
            async with rt.enter(session.stream(prompt, permissions=True)) as turn:
                first = await anext(rt.iterate(turn))
                if cancel:
                    await rt(session.cancel())
                elif isinstance(first, acp.RequestPermissionRequest):
                    turn.answer(first, True)
                assert (text_of(await rt.collect(turn)), turn.result.stop_reason) == ending
    assert connected.transport.returncode == 0


class Host:
    def __init__(self):
        self.files = {"/a": "héllo"}
        self.chunks = asyncio.Queue()

    async def session_update(self, session_id, update, **_):
        if isinstance(update, sdk.schema.AgentMessageChunk):
            self.chunks.put_nowait(update.content.text)

    async def request_permission(self, options, **_):
        outcome = sdk.schema.AllowedOutcome(option_id=options[0].option_id)
        return sdk.schema.RequestPermissionResponse(outcome=outcome)

    async def read_text_file(self, path, **_):
        return sdk.schema.ReadTextFileResponse(content=self.files[path])

    async def write_text_file(self, path, content, **_):
        self.files[path] = content


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_its_client_drives_our_agent(runtime):
    async def main():
        host = Host()
        command = [sys.executable, "-m", "tests.acp.our_agent", runtime]
        async with sdk.spawn_agent_process(host, *command, cwd=HERE.parents[1]) as (agent, child):
            files = sdk.schema.FileSystemCapabilities(read_text_file=True, write_text_file=True)
            capabilities = sdk.schema.ClientCapabilities(fs=files)
            await agent.initialize(protocol_version=1, client_capabilities=capabilities)
            session_id = (await agent.new_session(cwd="/", mcp_servers=[])).session_id

            async def prompt(text):
                blocks = [sdk.schema.TextContentBlock(text=text)]
                return (await agent.prompt(session_id=session_id, prompt=blocks)).stop_reason

            assert await prompt(" ".join(WORDS)) == "end_turn"
            assert [await host.chunks.get() for _ in WORDS] == WORDS
            assert (await prompt("ask"), await host.chunks.get()) == ("end_turn", "yes")
            assert (await prompt("copy a b"), host.files["/b"]) == ("end_turn", "héllo")
            turn = asyncio.create_task(prompt("wait"))
            assert await host.chunks.get() == "waiting"
            await agent.cancel(session_id=session_id)
            assert await turn == "cancelled"
            child.stdin.close()
            assert await child.wait() == 0
            stderr = await child.stderr.read()
        assert b"printed" in stderr and b"the host's format: logged" in stderr

    asyncio.run(main())

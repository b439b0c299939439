"""The manual's MCP client and server, each against the official `mcp` package."""

import contextlib
import subprocess
import sys
from pathlib import Path

import anyio
import mcp
import mcp_types as types
import pytest

from tests.a2a import peers
from tests.harness import PATIENCE
from tests.http.scripted import no_proxies  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
WORDS = ["Hello", "Hej", "Ciao"]

pytestmark = [
    pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"]),
    pytest.mark.parametrize("medium", ["stdio", "http"]),
]


@contextlib.contextmanager
def reach(program, medium):
    """Give the command of a server, or the URL at which it runs."""
    command, port = [sys.executable, str(program)], peers.free_port()
    if medium == "stdio":
        yield command
    else:
        with peers.listening([*command, str(port)], port) as url:
            yield [f"{url}/mcp"]


def test_our_client_calls_the_official_server(medium, revision):
    with reach(Path(__file__).with_name("official_mcp_server.py"), medium) as server:
        command = [sys.executable, EXAMPLES / "mcp_client.py", revision, *server]
        done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    forms = "asked: {}, who?", "progress: {}", "{}, Ada!"
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(done.stdout.splitlines()) == sorted(f.format(w) for f in forms for w in WORDS)


def test_the_official_client_calls_our_server(medium, revision):
    asked, progress, answers = [], [], []

    async def elicit(context, params):
        asked.append(params.message)
        while len(asked) < len(WORDS):  # So the calls overlap.
            await anyio.sleep(0.01)
        return types.ElicitResult(action="accept", content={"name": params.message[:3]})

    async def greet(client, word):
        async def on_progress(*_):
            progress.append(word)

        result = await client.call_tool("greet", {"greeting": word}, progress_callback=on_progress)
        answers.append((word, result.content[0].text))

    async def main(first, *rest):
        server = mcp.StdioServerParameters(command=first, args=list(rest)) if rest else first
        mode = "legacy" if revision == "2025-11-25" else "auto"
        with anyio.fail_after(2 * PATIENCE):
            async with mcp.Client(server, mode=mode, elicitation_callback=elicit) as client:
                assert client.protocol_version == revision
                assert [tool.name for tool in (await client.list_tools()).tools] == ["greet"]
                async with anyio.create_task_group() as tasks:
                    for word in WORDS:
                        tasks.start_soon(greet, client, word)

    with reach(EXAMPLES / "mcp_server.py", medium) as server:
        anyio.run(main, *server)
    assert dict(answers) == {word: f"{word}, {word[:3]}!" for word in WORDS}
    assert sorted(progress) == sorted(WORDS)

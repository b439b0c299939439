"""The traffic of real frameworks, which tests/live recorded."""

import json
from pathlib import Path

import httpx
import pytest

from sansio.a2a import AgentCard, AnswerReader, Part
from sansio.a2a.flows import RemoteAgent
from sansio.a2a.server import Agent
from sansio.runtimes.blocking.a2a import serve
from sansio.runtimes.cli import main
from tests.a2a.scripted import URL, Network, agent, events
from tests.http.scripted import Scripted, no_proxies, streamed  # noqa: F401
from tests.live.model import MARKDOWN

RECORDED = Path(__file__).parent / "recorded"
ANSWERS = {"text": MARKDOWN.strip(), "tool": "Sunny in Oslo"}


@pytest.mark.parametrize("kind", ANSWERS)
@pytest.mark.parametrize("name", ["adk", "strands"])
def test_a_frameworks_answer_appears_once(name, kind, capfd):
    body = (RECORDED / f"{name}-{kind}.sse").read_bytes()
    network = Network(agent(lambda *_: events([body])))
    text = network.run(RemoteAgent(URL).stream("hi")).text.strip()
    assert text.count(ANSWERS[kind]) == 1
    reader = AnswerReader(inline=True)  # As the chat reads it.
    pieces = [piece for event in network.items for piece in reader.receive(event)] + reader.finish()
    assert "".join(piece.part.text or "" for piece in pieces).count(text) == 1
    with Scripted(streamed(body)) as server:
        assert main(["a2a", "stream", server.url, "hi", "--no-card"]) == 0
    assert capfd.readouterr().out.strip() == text


def three_chunks(ctx):
    for chunk in "Sunny ", "all ", "day":
        ctx.write(chunk)


@pytest.mark.parametrize("name", ["adk", "strands", "fasta2a"])
def test_a_frameworks_call_gets_the_whole_answer_in_its_last_artifact(name):
    call = json.loads((RECORDED / f"{name}-call.json").read_bytes())
    with serve(Agent(AgentCard(name="forecaster"), three_chunks)) as server:
        reply = httpx.post(server.url + call["path"], json=call["body"], headers=call["headers"])
    lines = [line.removeprefix("data:") for line in reply.text.splitlines() if "{" in line]
    results = [json.loads(line)["result"] for line in lines]
    if len(results) == 1:  # Strands speaks 0.3, and the others look for 1.0's wrapper.
        (artifact,) = (results[0] if name == "strands" else results[0]["task"])["artifacts"]
    else:
        update = results[-2] if name == "strands" else results[-2]["artifactUpdate"]
        assert (update["lastChunk"], update.get("append", False)) == (True, False)
        artifact = update["artifact"]
    assert [Part.from_json(part).text for part in artifact["parts"]] == ["Sunny all day"]

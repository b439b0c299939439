"""Real agent frameworks call our A2A server, and our client, commands and chat call theirs.

Their traffic is kept in tests/a2a/recorded for the ordinary tests. Delete a file to renew it.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from sansio.a2a import AgentCard, Message, Role, TaskState
from sansio.a2a.codec import Dialect, SendStreamingMessage
from sansio.a2a.server import Agent, Authenticator
from sansio.runtimes.blocking.a2a import Client, serve
from tests.a2a import peers
from tests.live import agents, model

ROOT = Path(__file__).parents[2]
RECORDED = ROOT / "tests/a2a/recorded"
KEPT_HEADERS = "accept", "content-type", "user-agent", "a2a-version"
PROMPTS = {
    "text": ("DO:md;", model.MARKDOWN.strip()),
    "tool": ('DO:tool weather {"city": "Oslo"};', "Sunny in Oslo"),
}


def program(name):
    if not agents.is_installed(name):
        pytest.skip(f"{name} is not installed")
    return [agents.python(name), ROOT / f"tests/live/programs/{name}_peer.py"]


def three_chunks(ctx):
    for chunk in "Sunny ", "all ", "day":
        ctx.write(chunk)


def returned(ctx):
    ctx.working()
    return "Sunny all day"


def record(name, text):
    if not (RECORDED / name).exists():
        (RECORDED / name).write_text(text, "utf-8", newline="")


@pytest.mark.parametrize("handler", [three_chunks, returned])
@pytest.mark.parametrize("name", ["adk", "strands", "fasta2a"])
def test_a_framework_gets_the_whole_answer(name, handler):
    calls = []
    anyone = Authenticator(lambda request: calls.append(request) or "anyone")
    with serve(Agent(AgentCard(name="forecaster"), handler, authenticate=anyone)) as server:
        done = subprocess.run([*program(name), "call", server.url], capture_output=True, text=True)
    assert done.stdout.strip() == "Sunny all day", done.stderr
    headers = {key: calls[0].headers[key] for key in KEPT_HEADERS if key in calls[0].headers}
    call = {"path": calls[0].path, "headers": headers, "body": json.loads(calls[0].body)}
    record(f"{name}-call.json", json.dumps(call) + "\n")


def running(name, action, model_url, folder):
    """Run a framework's agent on its own server or, through the example, an executor on ours."""
    shutil.copytree(ROOT / "sansio", folder / "sansio")
    shutil.copytree(ROOT / "runtimes", folder / "sansio/runtimes")
    path, port = f"{folder}:{ROOT / 'docs/examples'}:{peers.PROGRAMS}", peers.free_port()
    if action == "serve":
        argv = [*program(name), "serve"]
    else:
        argv = [program("adk")[0], ROOT / "tests/live/programs/executor_host.py", name]
    argv = ["env", "GOOGLE_API_KEY=dummy", f"PYTHONPATH={path}", *argv, str(port), model_url]
    return peers.listening(argv, port)


@pytest.fixture(scope="module", params=["adk serve", "strands serve", "adk host"])
def peer(request, model_url, tmp_path_factory):
    name, action = request.param.split()
    with running(name, action, model_url, tmp_path_factory.mktemp("path")) as url:
        yield name, action, url


def command(*argv, stdin=""):
    argv = [sys.executable, "-m", "sansio.runtimes.cli", "a2a", *argv]
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("kind", PROMPTS)
def test_we_get_a_frameworks_answer_once(peer, kind):
    (name, action, url), (prompt, expected) = peer, PROMPTS[kind]
    with Client(url) as client:
        answer, interface = client.ask(prompt), client.interface()
        assert client.get_task(answer.task_id).text == answer.text
    text = answer.text.strip()
    assert (answer.state, text.count(expected)) == (TaskState.COMPLETED, 1)
    for out in command("send", url, prompt), command("stream", url, prompt):
        assert out == text
    shown = command("chat", "--no-history", url, stdin=prompt)  # It has the working messages too.
    assert shown.endswith(text) and shown.count(expected) == 1
    if action == "serve":
        dialect = Dialect(interface.protocol_version, interface.protocol_binding)
        message = Message(message_id="1", role=Role.USER, parts=prompt)
        *_, body = dialect.encode_request(SendStreamingMessage(message=message))
        reply = httpx.post(url, json=body, headers={"A2A-Version": dialect.version}, timeout=60)
        record(f"{name}-{kind}.sse", reply.text)


def test_an_executor_on_our_server_asks_streams_and_is_cancelled(tmp_path):
    with running("echo", "host", "", tmp_path) as url, Client(url) as client:
        question = client.ask("ask")
        assert (question.state, question.text) == (TaskState.INPUT_REQUIRED, "Echo what?")
        with client.stream("a b c", task_id=question.task_id) as stream:
            assert [event.text for event in stream if event.text] == ["a ", "b ", "c"]
        with client.stream("slow " * 99) as stream:
            client.cancel_task(stream.task_id)
            list(stream)
    assert stream.state is TaskState.CANCELED

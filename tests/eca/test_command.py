"""`sansio eca prompt`."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sansio.runtimes.cli import main

SERVER = [sys.executable, str(Path(__file__).with_name("scripted_server.py"))]
PROMPT = [sys.executable, "-m", "sansio.runtimes.cli", "eca", "prompt"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*args, server=SERVER):
        return main(["eca", "prompt", *args, "--", *server]), *capsys.readouterr()

    return run


def test_the_answer_is_on_stdout_and_the_rest_on_stderr(run):
    status, out, err = run("everything")
    assert (status, out) == (0, "everything -32601\n")
    for part in ("thinking: Let me think.", "warning: Mind the gap", "1234 tokens, cost 0.25"):
        assert part in err


def test_tool_calls(run):
    status, out, err = run("tool")
    assert (status, out) == (0, "rejected\n")
    assert "+print('hello')" in err and "--allow" in err
    assert run("tool", "--allow")[:2] == (0, "approved\n")
    assert run("--allow", "subagent")[:2] == (0, "parent done\n")


def test_contexts(run, tmp_path):
    for name in ("a é.py", "odd:1-2"):
        (tmp_path / name).write_bytes(b"one\r\n\xff two\r\nthree")
    specs = ["a é.py", "a é.py:2-3", "./a é.py:3", "odd:1-2", "odd:1-2:1-9", "."]
    status, out, err = run("contexts", *(f"--context={spec}" for spec in specs))
    first, odd = ({"type": "file", "path": str(tmp_path / name)} for name in ("a é.py", "odd:1-2"))
    assert (status, "warning" in err) == (0, False)
    assert json.loads(out) == [
        first,
        {**first, "linesRange": {"start": 2, "end": 3}},
        {**first, "linesRange": {"start": 3, "end": 3}},
        odd,
        {**odd, "linesRange": {"start": 1, "end": 9}},
        {"type": "directory", "path": str(tmp_path)},
    ]
    assert "has only 3 lines" in run("contexts", "--context", "a é.py:4-5")[2]


@pytest.mark.posix("a named pipe")
@pytest.mark.parametrize(
    ("spec", "status", "message"),
    [
        ("none.py", 1, "No such file"),
        ("none.py:1-2", 1, "No such file"),
        (".:1-2", 1, "regular file"),
        ("pipe", 1, "regular file"),
        ("a.py:0-2", 2, "count from 1"),
        ("a.py:3-2", 2, "FROM"),
        ("a.py:3,4", 2, "FROM-TO"),
    ],
)
def test_a_bad_context(run, tmp_path, spec, status, message):
    (tmp_path / "a.py").touch()
    os.mkfifo(tmp_path / "pipe")
    found, out, err = run("hello", "--context", spec)
    assert (found, out, message in err) == (status, "", True)


@pytest.mark.parametrize(
    ("prompt", "status", "out", "message"),
    [
        ("fail", 1, "", "The provider said 401"),
        ("halfway", 1, "Half an ans\n", "quota gone"),
        ("fade", 1, "Half an ans\n", "stopped before its end"),
        ("strict", 1, "", "a rejected tool call ended the turn"),
        ("crash", 1, "", "no model is available"),
        ("login", 1, "", "wants a login"),
        ("die", 1, "last words\n", "status 3"),
        ("/clear", 0, "", "Cleared"),
        (" ", 2, "", "empty"),
    ],
)
def test_the_exit_status(run, prompt, status, out, message):
    found = run(prompt)
    assert (*found[:2], message in found[2]) == (status, out, True)


def test_an_unknown_agent_gets_no_prompt(run, tmp_path):
    status, out, err = run("hi", "--agent", "Plan", server=[*SERVER, "--record", "log"])
    assert (status, out, "choose from code, plan" in err) == (1, "", True)
    assert "chat/prompt" not in (tmp_path / "log").read_text()


def test_a_missing_server(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("SANSIO_ECA", raising=False)
    status, _, err = run("hello", server=[])
    assert (status, "editor-code-assistant/eca" in err) == (1, True)


def test_the_prompt_from_stdin_arrives_exactly():
    text = "Grüße 😀 \x1b[0m\r\n\n".encode()
    done = subprocess.run([*PROMPT, "-", "--", *SERVER], input=text, capture_output=True)
    assert (done.returncode, done.stdout) == (0, text)


@pytest.mark.posix("signals")
def test_ctrl_c_stops_the_turn_and_the_server(tmp_path):
    record = tmp_path / "record"
    command = [*PROMPT, "wait", "--", *SERVER, "--record", record]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(7) == b"waiting"
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    methods = [json.loads(line)["method"] for line in record.read_text().splitlines()]
    assert methods[-3:] == ["chat/promptStop", "shutdown", "exit"]


@pytest.mark.posix("a script that can be executed")
def test_the_examples_that_need_a_server(tmp_path):
    program = tmp_path / "eca"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(SERVER)} "$@"\n')
    program.chmod(0o755)
    page = (Path(__file__).parents[2] / "docs/eca/client.md").read_text("utf-8")
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", source], cwd=tmp_path, env={**os.environ, "SANSIO_ECA": program}
        )
        for source in re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    ]
    assert outputs == [
        b"What does this do?\nfinished, 1234 tokens\n",
        b"What does this do?",
        b"What does this do?\nfinished\n",
    ]


@pytest.mark.parametrize("command", [["prompt", "-"], ["chat"]])
def test_text_that_looks_like_a_mention_attaches_no_file(command, tmp_path):
    record, text = tmp_path / "record", 'import "@./secrets";'
    argv = [*PROMPT[:-1], *command, "--", *SERVER, "--record", record]
    subprocess.run(argv, input=text.encode(), cwd=tmp_path, check=True, timeout=60)
    messages = map(json.loads, record.read_text("utf-8").splitlines())
    [prompt] = [each["params"] for each in messages if each.get("method") == "chat/prompt"]
    assert "@" not in prompt["message"]
    assert [each["content"] for each in prompt["contexts"]] == [text]

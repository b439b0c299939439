"""The chat in a pseudo-terminal, with real agents. With SANSIO_RECORD set, it draws the picture."""

import os
import sys
from pathlib import Path

import pytest

from tests.apps.terminal import CTRL_D, DOWN, ENTER, ESC, Terminal
from tests.live import model

STATS = '''\
"""Summaries of a load test."""

import json


def mean(values):
    return sum(values) / len(values)


with open("results.json") as file:
    print(mean([row["latency"] for row in json.load(file) if row["ok"]]))
'''
CAUSE = "No row of `results.json` is **ok**, so `mean` divides by zero. It should say so instead."
GUARD = '    if not values:\n        raise ValueError("no request succeeded")\n    return sum'


@pytest.mark.parametrize(
    "name", ["opencode", "gemini", "codex-acp", "claude-agent-acp", "claude", "codex"]
)
def test_a_day_with_an_agent(launch, work, name):
    agent = launch(name)
    if name in ("claude", "codex"):
        wrap = [sys.executable, "-m", "sansio.runtimes.cli", "acp", "wrap", "--adapter", name]
        agent = [*wrap, "--", *agent]
    (work / "a.txt").write_text("".join(f"line {n}\n" for n in range(1, 57)) + "beta\nend\n")

    def send(order, wanted):
        """Approve whatever asks, until the turn is over."""
        before = terminal.text.count(wanted)
        terminal.type(order + ENTER)
        while not (terminal.text.count(wanted) > before and terminal.idle):
            terminal.read(0.1)
            if "Allow this call?" in terminal.visible:
                terminal.type("y")
                terminal.until(lambda: "Allow this call?" not in terminal.visible)

    with Terminal("acp", "chat", "--", *agent, cwd=work, columns=120, rows=50) as terminal:
        terminal.until(lambda: terminal.status, timeout=120)
        send(f"DO:read {work}/a.txt;", "\nDone:" if "codex" not in name else "No tool")
        send(f"DO:edit {work}/a.txt;", "\nDone:")
        assert "57 -beta\n  57 +BETA" in terminal.text
        send("DO:shell seq 1000 1099 && false;", "\nDone:")
        assert "\n  1099\n" in terminal.text and "\n  1000\n" not in terminal.text
        terminal.type("DO:slow;" + ENTER)
        terminal.until("tick")
        terminal.type(ESC)
        terminal.until(lambda: "■ Stopped" in terminal.text and terminal.idle)
        terminal.type(CTRL_D)
        assert terminal.wait() == 0
    with Terminal("acp", "chat", "-c", "--", *agent, cwd=work, columns=120, rows=50) as terminal:
        terminal.until(lambda: terminal.status and "> DO:shell seq" in terminal.text, timeout=120)
        send("DO:recall;", "read,edit,shell")


def test_the_picture(launch, work, monkeypatch):
    (work / "stats.py").write_text(STATS)
    (work / "results.json").write_text('[{"ok": false, "latency": 30}]')
    run = {"command": "python < stats.py"}
    edit = {"filePath": str(work / "stats.py"), "oldString": "    return sum", "newString": GUARD}
    replies = [[("call", "bash", run)], [("text", CAUSE), ("call", "edit", edit)]]
    monkeypatch.setitem(model.SCENES, "Why does stats.py crash?", replies)
    with Terminal("acp", "chat", "--", *launch("opencode"), cwd=work, columns=90, rows=40) as chat:
        chat.until(lambda: chat.status, timeout=120)
        chat.type("Why does stats.py crash?" + ENTER)
        chat.until("Allow this call?", timeout=120)
        chat.type("y")
        chat.until(lambda: "+    if not values" in chat.text and "Allow this call?" in chat.visible)
        chat.type(DOWN)
        chat.until("❯ y")
        assert "ZeroDivisionError" in chat.text and str(work) not in chat.text
        if os.environ.get("SANSIO_RECORD"):
            (Path(__file__).parents[2] / "docs" / "chat.svg").write_text(chat.svg(), "utf-8")

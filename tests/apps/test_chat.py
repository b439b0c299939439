"""The three chats, each in a real pseudo-terminal with a real peer."""

import json
import os
import re
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from sansio import a2a
from sansio.a2a.server import Agent
from sansio.runtimes.blocking.a2a import serve
from tests.a2a import peers
from tests.apps.terminal import CTRL_C, CTRL_D, DOWN, ENTER, ESC, TAB, UP, Terminal
from tests.harness import is_running

TESTS = Path(__file__).parents[1]
ACP = ["--", sys.executable, TESTS / "apps" / "chat_agent.py"]
ECA = ["--", sys.executable, TESTS / "eca" / "scripted_server.py"]
SANSIO = [sys.executable, "-m", "sansio.runtimes.cli"]
HOSTILE = (
    "A\x1b[2J\x1b]0;title\x07\x1b]52;c;aGk=\x07\x9b31m\x01[red]x[/bold] <http://a/%1bc> \u202eZ"
)


def in_order(text, *parts):
    return re.search(".*".join(map(re.escape, parts)), text, re.S)


def piped(*args, stdin, cwd):
    env = {**os.environ, "XDG_CACHE_HOME": str(cwd), "XDG_STATE_HOME": str(cwd)}
    return subprocess.run([*SANSIO, *args], input=stdin, capture_output=True, cwd=cwd, env=env)


def test_acp_turn_with_reasoning_code_a_diff_and_approval(tmp_path):
    (tmp_path / "stats.py").touch()
    with Terminal("acp", "chat", *ACP, cwd=tmp_path, columns=86, rows=40) as terminal:
        terminal.ready().type("Why does @st")
        terminal.until("@stats.py")
        terminal.type(TAB + ENTER + "crash?" + ENTER)
        terminal.until("Always allow")
        terminal.type(ENTER)  # It chooses nothing.
        terminal.type("make it so" + ENTER)  # Nor does a prompt that was being typed.
        terminal.until("answer with one of: y a n")
        terminal.type(DOWN)
        terminal.until(lambda: "❯ y" in terminal.visible and "/help" in terminal.status)
        assert in_order(terminal.text, "∴ Thought", "✓ Read stats.py", "\nThe cause\n", "? Edit")
        assert terminal.cell("zero").bold and terminal.cell("for row").fg == "brightblue"
        assert terminal.cell("+    if not values").fg == "green"
        assert "scripted-large · ask · 12,480 tokens (6%) · $0.04" in terminal.status
        terminal.send(DOWN, "The answer was allow_always.")
        terminal.send("/thoughts", "the list must be empty")
        terminal.send("/artifact", "+    if not values")

        terminal.type("edit" + ENTER)
        terminal.until("Allow this call?")
        terminal.type("n")  # One key is enough.
        terminal.until(lambda: "The answer was reject_once." in terminal.text and terminal.idle)
        assert terminal.text.count("✗ Edit stats.py (rejected)") == 1
        terminal.type("edit" + ENTER)
        terminal.until("Allow this call?")
        terminal.type(ESC)
        terminal.until(lambda: "■ Stopped" in terminal.text and terminal.idle)
        assert "Allow this call?" not in terminal.text
        terminal.type(CTRL_D)
        assert terminal.wait() == 0
    assert not is_running(int((tmp_path / "pid").read_text()), zombies=True)


def test_acp_input_history_contexts_commands_and_selectors(tmp_path):
    (tmp_path / "a b.txt").touch()
    with Terminal("acp", "chat", *ACP, cwd=tmp_path, columns=160) as terminal:
        terminal.ready().send(f"one{ESC}{ENTER}two\\{ENTER}three", r"'one\ntwo\nthree'")
        terminal.send("\x1b[200~pasted\rlines\x1b[201~", r"'pasted\nlines'")
        long = "\x1b[200~" + '@"a b.txt"\r' * 30 + "\x1b[201~"
        terminal.type(f"count {long}{long}")
        terminal.until("[Paste 1: 30 lines][Paste 2: 30 lines]")
        terminal.send("\x7f", "30 lines, 1 blocks")
        terminal.send(" unsaved", "' unsaved'")
        terminal.send('@"a b.txt"', "With the next prompt")
        assert "@a b.txt" in terminal.status
        terminal.send("links @nobody", "/a%20b.txt")
        terminal.send("links", "no links")

        terminal.type("/rev")
        terminal.until("Review the changes")
        terminal.send(TAB, "You said '/review'")
        terminal.send("/hlep", "there is no /hlep")
        terminal.send("//help", "You said '/help'")
        terminal.send("/mcp", "does not tell of MCP servers")
        terminal.send("/traffic", "request session/prompt")
        terminal.send("/model small", "The model is now scripted-small")
        terminal.type("/mode" + ENTER)
        terminal.until("Choose the mode")
        terminal.send(DOWN, "The mode is now code")
        terminal.until(lambda: "scripted-small · code" in terminal.status)

        terminal.send("later", "That is all")
        (tmp_path / "go").touch()
        terminal.until("An afterthought")
        terminal.send("history\\" + ENTER + "kept", r"'history\nkept'")
    saved = tmp_path / ".state" / "sansio" / "chat_history"
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600 and "unsaved" not in saved.read_text()
    assert not is_running(int((tmp_path / "pid").read_text()))  # Closing the terminal ended it.
    with Terminal("acp", "chat", *ACP, cwd=tmp_path) as terminal:
        terminal.ready().type("x" + CTRL_C + CTRL_C)
        terminal.until("Ctrl-D or /quit leaves")
        terminal.send(UP, r"'history\nkept'")


def test_ctrl_c_stops_the_turn_and_then_an_agent_that_ignores_it(tmp_path):
    with Terminal("acp", "chat", *ACP, cwd=tmp_path) as terminal:
        terminal.ready().type("ponder" + ENTER)
        terminal.until(lambda: in_order(terminal.visible, "Thinking…", "Weighing the options"))
        terminal.type("/traffic" + ENTER)  # It does not wait for the turn.
        terminal.until("request session/prompt")
        terminal.type("next" + ENTER)
        terminal.until("Queued: next")
        terminal.type(CTRL_C)
        terminal.until(lambda: "■ Stopped" in terminal.text and terminal.idle)
        terminal.send("", "You said 'next'")

        pid = int((tmp_path / "pid").read_text())
        terminal.type("deaf" + ENTER)
        terminal.until("not listening")
        terminal.type(CTRL_C + CTRL_C)
        terminal.until("Ctrl-C again ends the connection")
        assert is_running(pid, zombies=True)
        terminal.type(CTRL_C + "after" + ENTER)
        terminal.until("You said 'after'")
        assert in_order(terminal.text, "not listening", "by ending the connection", "restarted")
        assert not is_running(pid, zombies=True)


@pytest.mark.parametrize(
    ("flags", "news"), [([], "does not remember"), (["--resume"], "in the same session")]
)
def test_an_acp_agent_that_dies_mid_turn_leaves_the_chat_and_its_transcript(tmp_path, flags, news):
    with Terminal("acp", "chat", *ACP, *flags, cwd=tmp_path, rows=12) as terminal:
        terminal.ready().send("first", "You said 'first'")
        terminal.type("die" + ENTER)
        terminal.until("Allow this call?")
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
        terminal.until(lambda: "disconnected" in terminal.status and terminal.idle)
        terminal.send("second", "You said 'second'")
        parts = ["You said 'first'", "Half a sentence", "half = 'a block", "SIGKILL", news]
        assert in_order(terminal.text, *parts)
        assert [terminal.text.count(part) for part in parts] == [1] * 5
        assert "Allow this call?" not in terminal.text and "disconnected" not in terminal.status
        terminal.process.terminate()
        assert terminal.wait() == 128 + signal.SIGTERM
    assert not is_running(int((tmp_path / "pid").read_text()), zombies=True)


def test_sessions_and_choices_last(tmp_path):
    agent = [*ACP, "--load"]  # It cannot list its sessions, so the chat keeps a note of them.
    with Terminal("acp", "chat", *agent, cwd=tmp_path) as terminal:
        terminal.ready().send("/mode code", "is now code")
        terminal.send("first words", "You said")
        terminal.send("/new", "A new conversation")
        terminal.send("/restart", "in the same session")
        terminal.send("settings", "code large, 1 open")
    with Terminal(
        "acp", "chat", "--continue", "--model", "small", *agent, cwd=tmp_path
    ) as terminal:
        terminal.ready().until("> settings")
        assert "first words" not in terminal.text
        terminal.type("/resume" + ENTER)
        terminal.until("1  first words")
        terminal.send("", "> first words")
        terminal.send("settings", "ask small, 1 open")
    done = piped("acp", "chat", "--model", "huge", *agent, stdin=b"never", cwd=tmp_path)
    assert (done.returncode != 0, done.stdout, b"large, small" in done.stderr) == (True, b"", True)


def test_a_login_in_the_terminal_and_the_agents_questions(tmp_path):
    done = piped("acp", "chat", *ACP, "--locked", stdin=b"hi", cwd=tmp_path)
    assert done.returncode == 1 and b"command with --sign-in" in done.stderr
    with Terminal("acp", "chat", *ACP, "--locked", cwd=tmp_path) as terminal:
        terminal.until("Acme")
        terminal.type(ENTER)
        terminal.until("Password:")
        terminal.type("open sesame" + ENTER)
        terminal.until(lambda: "Connected to" in terminal.text and terminal.idle)

        terminal.type("form" + ENTER)
        for question, answer in [
            ("Colour", "2"),
            ("Count", "11"),
            ("at most 10", "3"),
            ("Extras", "2, milk"),
            ("Name", "/not a command"),
            ("Sure", ""),
        ]:
            terminal.until(question)
            terminal.type(answer + ENTER)
        terminal.until(lambda: "accept g 3 ['jam', 'milk'] /not a command True" in terminal.text)
        terminal.until(lambda: terminal.idle)
        terminal.type("form" + ENTER)
        terminal.until("1  Red")
        terminal.type(ESC)
        terminal.until("\ncancel")


def test_commands_show_their_output_as_they_run(tmp_path):
    with Terminal("acp", "chat", "--terminals", *ACP, cwd=tmp_path) as terminal:
        for scene in ("meta", "terminal"):
            terminal.ready().type(scene + ENTER)
            terminal.until(lambda: in_order(terminal.visible, "● make", "so far"))
            (tmp_path / "go").touch()
            terminal.until(lambda: "● make" not in terminal.visible and terminal.idle)
            assert in_order(terminal.text.rpartition("✗ make")[2], "so far", "the end")
            (tmp_path / "go").unlink()
        terminal.send("todos", "☐ Test")
        assert in_order(terminal.text, "☑ Plan", "▶ Code", "☐ Test")


def test_long_wide_and_hostile_text_on_a_small_screen(tmp_path):
    items = "".join(f"- item{number} 日本語のテキストは長いので折り返す\n" for number in range(60))
    code = "".join(f"item{number} = 1\n" for number in range(60, 160))
    prose = "".join(f"item{number} and " for number in range(160, 700))
    (tmp_path / "long.md").write_text(f"{items}\n```python\n{code}```\n{prose}END", "utf-8")
    (tmp_path / "hostile").write_text(HOSTILE, "utf-8")
    with Terminal("acp", "chat", *ACP, cwd=tmp_path, columns=30, rows=10) as terminal:
        terminal.ready().send("cat long.md", "END")
        assert re.findall(r"item(\d+)", terminal.text) == list(map(str, range(700)))
        assert "".join(terminal.text.split()).count("日本語のテキストは長いので折り返す") == 60

        terminal.resize(200, 40)
        terminal.type("everywhere hostile" + ENTER)
        terminal.until("Allow this call?")
        terminal.send("y", "internal error")
        terminal.send("/log", "RuntimeError")
        terminal.send("/help", "Alt-Enter")
        terminal.send("/traffic full", "jsonrpc")
        assert r"A\u001b[2J\u001b]0;title\u0007" in terminal.text
        assert "[red]x[/bold]" in terminal.text
        output = terminal.raw.decode(errors="ignore")
        ours = r"\x1b\[(?:[\d;]*[mABCDK]|J|\?\d+[hl])"
        assert not re.search("[\x00-\x07\x1b\x9b\u202e]", re.sub(ours, "", output))


def test_eca(tmp_path):
    record = tmp_path / "received"
    (tmp_path / "notes.txt").touch()
    with Terminal("eca", "chat", *ECA, "--record", record, cwd=tmp_path, columns=200) as terminal:
        terminal.ready().type("everything" + ENTER)
        terminal.until("Tea?")
        terminal.send("Green", "\nGreen")
        parts = (
            "Welcome to ECA",
            "∴ Thought",
            "Docs: https://example.org/",
            "✓ Hook lint",
            "(failed)",
            "▶ Greet",
        )
        assert in_order(terminal.text, *parts) and "Mind the gap" in terminal.text
        assert "acme/large · code · 1,234 tokens (0%) · $0.25" in terminal.status
        terminal.send("/mcp", "search")
        assert re.search(r"docs +mcp +running +search", terminal.text)
        terminal.send("/model small", "is now acme/small")
        terminal.send("/mode plan", "is now plan")

        terminal.type("contexts @notes.txt:2-5 @hel")
        terminal.until("@hello.py")
        terminal.send(TAB + ENTER, '"linesRange"')
        prompt = json.loads(record.read_text().splitlines()[-1])["params"]
        assert (prompt["model"], prompt["agent"]) == ("acme/small", "plan")
        lines = {"linesRange": {"start": 2, "end": 5}}
        assert prompt["contexts"] == [
            {"type": "file", "path": str(tmp_path / "notes.txt"), **lines},
            {"type": "file", "path": str(tmp_path / "hello.py")},
        ]
        terminal.type("/cl")
        terminal.until("Clear the chat")
        terminal.send(TAB, "Cleared")

        for line, key, outcome in [
            ("tool", "n", "\nrejected"),
            ("subagent", "y", "parent done"),
            ("tool", "a", "\napproved"),
        ]:
            terminal.type(line + ENTER)
            terminal.until("Allow edit_file?")
            assert terminal.cell("-print('helo')").fg == "red"
            terminal.send(key, outcome)
        terminal.send("tool", "\napproved")  # "Always" has been remembered.
        terminal.send("followup", "one more thing")

        terminal.type("wait" + ENTER)
        terminal.until("\nwaiting")
        terminal.type(CTRL_C)
        terminal.until(lambda: "■ Stopped" in terminal.text and terminal.idle)

        terminal.send("halfway", "■ Failed")
        terminal.send("/login acme" + ENTER + "sk-0123456789abcdef", "Login successful")
        terminal.send("in the open", "\nin the open")
        terminal.send("/traffic 400 full", "jsonrpc")
        assert b"sk-0123" not in terminal.raw
        assert "sk-0123" not in (tmp_path / ".state" / "sansio" / "chat_history").read_text()


def test_a_key_stays_secret_through_the_bridge(tmp_path):
    bridge = ["--", *SANSIO, "bridge", "eca-to-acp", *ECA]
    with Terminal("acp", "chat", "--log", "saved", *bridge, cwd=tmp_path) as terminal:
        terminal.ready().send("/login acme", "Paste your key")
        terminal.send("of no known shape", "Login successful")
        assert b"known shape" not in terminal.raw
    assert not any(b"known shape" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


def test_an_answer_to_an_a2a_task_that_wants_a_login_stays_secret(tmp_path):
    def handler(context):
        if context.text == "begin":
            context.ask_auth("Your token?")
        context.complete(f"It has {len(context.text)} characters")

    with (
        serve(Agent(a2a.AgentCard(name="locked"), handler)) as server,
        Terminal("a2a", "chat", "--log", "saved", server.url, cwd=tmp_path) as terminal,
    ):
        terminal.ready().send("begin", "[auth-required]")
        terminal.send("/cancel", "[canceled]")
        terminal.send("begin", "[auth-required]")
        terminal.send("of no known shape", "It has 17 characters")
        terminal.send("begin", "[auth-required]")
        terminal.send("q!z", "It has 3 characters")
        terminal.send("in the open", "> in the open")
        assert b"known shape" not in terminal.raw and b"q!z" not in terminal.raw
    assert b"in the open" in (saved := (tmp_path / "saved").read_bytes()) and b"q!z" not in saved
    assert not any(b"known shape" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


def test_an_eca_server_that_dies_mid_turn_leaves_the_chat_and_its_transcript(tmp_path):
    with Terminal("eca", "chat", "-v", "--log", "saved", *ECA, cwd=tmp_path) as terminal:
        terminal.ready().send("first words", "\nfirst words")
        terminal.send("die", "exited with status 3")
        assert "disconnected" in terminal.status
        terminal.send("/log", "out of memory")
        terminal.send("/restart", "has restarted")
        terminal.send("garbage", "Content-Length")
        terminal.send("new words", "\nnew words")
        assert in_order(terminal.text, "\nfirst words", "last words", "last words", "\nnew words")
        terminal.type("wait" + ENTER)
        terminal.until("\nwaiting")
        terminal.send("/restart", "has restarted")
        assert "-> request chat/prompt" in terminal.text
        terminal.type("/quit" + ENTER)
        assert terminal.wait() == 0
    assert (tmp_path / "saved").read_text().count("request initialize") == 4


def test_the_official_a2a_agent_and_its_death_mid_turn(tmp_path):
    port = peers.free_port()
    argv = [peers.python("1.0"), peers.PROGRAMS / "a2a_server_v1.py", str(port)]
    first = peers.listening(argv, port)
    with first as url, Terminal("a2a", "chat", url, cwd=tmp_path) as terminal:
        terminal.ready().send("ask me", "[input-required]")
        assert "input-required" in terminal.status and "Echo what?" in terminal.text
        terminal.send("this **one**", "[completed]")
        terminal.send("/artifact", "this **one**")
        terminal.type("slow" + " a" * 100 + ENTER)
        terminal.until("\nslow a")
        assert "working" in terminal.status
        terminal.type(CTRL_C)
        terminal.until(lambda: "[canceled]" in terminal.text and terminal.idle)

        terminal.type("slow" + " b" * 100 + ENTER)
        terminal.until("\nslow b")
        first.__exit__(None, None, None)
        terminal.until("Reconnecting")
        with peers.listening(argv, port):  # It has forgotten the task.
            terminal.until(lambda: "reconnecting" not in terminal.status and terminal.idle)
            terminal.send("still here", "[completed]")
        parts = "\nthis one", "\nslow a", "\nslow b", "\nstill here"
        assert in_order(terminal.text, *parts)
        assert re.search("[0-9a-f]{8}-", terminal.text.rpartition("\nslow b")[2])  # The lost task.


def test_a2a_contexts_files_and_states(tmp_path):
    seen, cancelled = [], []

    def handler(context):
        seen.append(context)
        if context.text == "ask":
            context.ask("Which one?")
        if context.text == "fail":
            context.fail("No luck")
        if context.text == "reply":
            context.reply("Just a message")
        context.artifact([a2a.Part(data={"n": 1}), *context.message.parts[1:]], name="copy")

    (tmp_path / "in.bin").write_bytes(b"\0\xff")
    agent = Agent(a2a.AgentCard(name="files"), handler, on_cancel=cancelled.append)
    with serve(agent) as server, Terminal("a2a", "chat", server.url, cwd=tmp_path) as terminal:
        terminal.ready().send("ask", "Which one?")
        terminal.send("take @in.bin.", "[in.bin, 2 bytes")
        assert '"n": 1' in terminal.text and seen[1].task_id == seen[0].task_id
        (tmp_path / "out").mkdir()
        terminal.send("/artifact out", "in.bin")
        assert (tmp_path / "out" / "in.bin").read_bytes() == b"\0\xff"
        terminal.send("send @out", "is a folder")
        terminal.send("fail", "[failed]")
        terminal.send("reply", "Just a message")
        terminal.send("/model", "offers no choice of model")
        assert len({context.context_id for context in seen}) == 1
        terminal.send("/new", "A new conversation")
        terminal.send("ask", "Which one?")
        assert seen[-1].context_id != seen[0].context_id
        terminal.type(CTRL_C)
        terminal.until(lambda: "[canceled]" in terminal.text and cancelled)
        terminal.send("more", "[completed]")


def test_without_a_terminal_each_line_is_a_prompt(tmp_path):
    script = "\ufeff**日本** \x1b[1m\r\n\ntool\ny\ntool\nnext\ntool".encode()
    done = piped("eca", "chat", *ECA, stdin=script, cwd=tmp_path)
    answers = "**日本** \x1b[1m\napproved\nrejected\nnext\nrejected\n"
    assert (done.returncode, done.stdout.decode()) == (0, answers)
    assert b"+print('hello')" in done.stderr
    done = piped("eca", "chat", "-c", *ECA, "--record", "log", stdin=b"more", cwd=tmp_path)
    assert done.stdout == b"At the parser.\nmore\n" and b"> Where were we?" in done.stderr
    assert '"more", "chatId": "earlier"' in (tmp_path / "log").read_text()
    done = piped("eca", "chat", *ECA, stdin=b"die\nagain\n/quit\nnever\n", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, b"last words\nagain\n")
    assert b"status 3" in done.stderr and b"Traceback" not in done.stderr


def test_the_official_acp_agent(tmp_path):
    agent = ["--", sys.executable, TESTS / "acp" / "sdk_agent.py"]
    with Terminal("acp", "chat", *agent, cwd=tmp_path) as terminal:
        terminal.ready().type("ask" + ENTER)
        terminal.until("Allow this call?")
        terminal.send("y", "\nyes")
        terminal.type("wait" + ENTER)
        terminal.until("\nwaiting")
        terminal.type(CTRL_C)
        terminal.until(lambda: "■ Stopped" in terminal.text and terminal.idle)


def test_a_closed_stdout_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as stdout:
        argv = [*SANSIO, "eca", "chat", *ECA]
        done = subprocess.run(argv, input=b"one\ntwo\n", stdout=stdout, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"Welcome to ECA\n")


def test_with_stdout_in_a_file_ctrl_c_still_stops_only_the_turn(tmp_path):
    answers = tmp_path / "answers"
    with (
        answers.open("wb") as file,
        Terminal("eca", "chat", *ECA, cwd=tmp_path, stdout=file) as terminal,
    ):
        terminal.type("wait\n")
        terminal.until(lambda: answers.read_text() == "waiting")
        terminal.type(CTRL_C)
        terminal.until("■ Stopped")
        terminal.type("more\n" + CTRL_D)
        assert terminal.wait() == 0
    assert answers.read_text() == "waiting\nmore\n"


def test_a_peer_that_cannot_be_reached_is_an_error(tmp_path):
    for args, status, message in [
        (["acp", "chat"], 2, b"name the agent"),
        (["acp", "chat", "--", "./missing"], 1, b"missing"),
        (["eca", "chat", "--", "./missing"], 1, b"Download ECA"),
        (["a2a", "chat", f"http://127.0.0.1:{peers.free_port()}"], 1, b"refused"),
    ]:
        done = piped(*args, stdin=b"", cwd=tmp_path)
        assert done.returncode == status and message in done.stderr
        assert b"Traceback" not in done.stderr and done.stderr.count(b"cannot connect") < 2


def test_without_the_extra_it_says_what_to_install():
    source = (
        "import sys; sys.modules['rich'] = sys.modules['prompt_toolkit'] = None\n"
        "from sansio.runtimes.cli import main\n"
        "print([main(line.split()) for line in ('acp chat', 'a2a chat x', 'eca chat')])"
    )
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.stdout == "[1, 1, 1]\n"
    assert done.stderr.count("pip install 'sansio[chat]'") == 3

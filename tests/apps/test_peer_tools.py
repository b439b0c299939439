"""The commands that `sansio peer tools` prints, filled in as ECA does, in real shells."""

import json
import re
import shutil
import subprocess

import pytest

from sansio.runtimes.apps.peer import serve
from sansio.runtimes.cli import main

TEXTS = [
    """it's "quoted", 'twice' and \\"escaped\\" """,
    "$(touch made) `touch made` $HOME ${PATH} !! * ~ ; | & > made",
    "line\nEOF\nHEADER\n'\n)\n\ttabbed \\\ncontinued\n\n=END-\n",
    "é 😀 \x01 \x7f \x1b[31m %s %20 + &x=1 @made {{code}} {{query}}",
]


@pytest.fixture(params=["bash", "sh"])
def tools(request, tmp_path, capsys):
    for program in (request.param, "curl"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    token_file = tmp_path / """it's a "{{code}}" ${env:HOME} $(token)"""
    with serve(port=0, token_file=token_file, timeout=30) as server:
        port = str(server.address[1])
        assert main(["peer", "tools", "--port", port, "--token-file", str(token_file)]) == 0
        printed = capsys.readouterr().out
        assert token_file.read_text() not in printed
        assert "${" not in printed  # ECA would expand it.

        def run(name, value):
            tool = run.config["customTools"][f"python-peer-{name}"]
            (argument,) = tool["schema"]["required"]
            script = tool["command"].replace("{{" + argument + "}}", value)
            done = subprocess.run(
                [request.param, "-c", script], cwd=tmp_path, capture_output=True, encoding="utf-8"
            )
            assert not (tmp_path / "made").exists()
            return done.returncode, done.stdout

        run.config = json.loads(printed)
        yield run


def test_source_arrives_exactly(tools):
    for text in TEXTS:
        assert tools("eval", f"r'''{text} '''") == (0, repr(text + " "))


def test_the_other_arguments_stay_text(tools):
    for text in TEXTS:
        assert tools("classes", text) == (0, "")
        status, output = tools("test", text)
        assert (status, json.loads(output)["name"]) == (22, text.strip())


def test_even_the_delimiter_gives_no_shell(tools):
    delimiter = tools.config["customTools"]["python-peer-eval"]["command"].splitlines()[-1]
    assert tools("eval", f"1\n{delimiter}\ntouch made") == (0, "1")


def test_classes_and_tests(tools):
    source = "import unittest\nclass Échidna(unittest.TestCase):\n def test_it(self): pass"
    assert tools("eval", source) == (0, "None")
    assert tools("classes", "échid") == (0, "__main__.Échidna\n")
    assert json.loads(tools("test", "Échidna")[1])["passed"] == 1


def test_an_error_fails_the_tool_and_is_shown(tools):
    status, output = tools("eval", "1 / 0")
    assert (status, "ZeroDivisionError" in output) == (22, True)


def test_the_approval_rule(capsys):
    assert main(["peer", "tools"]) == 0
    config = json.loads(capsys.readouterr().out)
    approval = config["toolCall"]["approval"]
    assert {*approval["allow"], *approval["ask"]} == {*config["customTools"]}
    (pattern,) = approval["deny"]["python-peer-eval"]["argsMatchers"]["code"]
    assert re.fullmatch(pattern, "import shutil\nshutil.rmtree('x')\n")
    assert not re.fullmatch(pattern, "1 + 1")

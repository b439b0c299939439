"""How the chat lays text out, without a terminal."""

import re
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from sansio import acp
from sansio.runtimes.apps.chat import _paint
from sansio.runtimes.apps.chat._blocks import BlockSplitter
from sansio.runtimes.apps.chat._diffs import diffs
from sansio.runtimes.apps.chat._files import matching_paths
from sansio.runtimes.apps.chat._history import PrivateHistory
from sansio.runtimes.apps.chat._transcript import Transcript
from sansio.runtimes.apps.chat._view import Option, Question, Tool, approval

COLOURS = re.compile("\x1b\\[[0-9;]*m")
PIECES = [
    *(
        "\n",
        "\n\n",
        "\r\n",
        "```",
        "```py\n",
        "~~~",
        "- ",
        "1. ",
        "  ",
        "\t",
        "> ",
        "# ",
        "|a|b|\n",
    ),
    *("|-|-|\n", "**", "`", "[", "](u)", "<b>", "word ", "日本語", "\x1b[2J", "\x9b", "&#x202e;"),
    *("<http://a/%1b>", "\ud83d", "\ude00", "[/red]", "\r", "\x00", "---", "\\"),
]


def shown(*chunks, width=40, colours=False):
    view = Transcript()
    view.width = width
    for chunk in chunks:
        view.text(chunk)
    view.end_turn()
    output, rest = view.take()
    assert not rest
    return output if colours else COLOURS.sub("", output).strip("\n")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("# Title\n\nSome **bold**\nand `code`.", "Title\n\nSome bold\nand code."),
        ("List<T> and <div>x</div>", "List<T> and <div>x</div>"),
        ("[1]: https://example.org", "[1]: https://example.org"),
        ("[safe](https://example.org/x)", "safe (https://example.org/x)"),
        ("[red]x[/red] [/bold] :smile:", "[red]x[/red] [/bold] :smile:"),
        ("1. a\n1. b\n\n1. c\n\nx\n\n1. d", "1. a\n2. b\n\n3. c\n\nx\n\n1. d"),
        ("- a\n  - b\n\n  ```\n  c\n  ```\n  d\n- e", "• a\n  • b\n\n    c\n  d\n• e"),
        ("````md\n```\n# x\n\n```\n````\n# y", "  ```\n  # x\n  \n  ```\ny"),
        ("```\nnever closed\n*x*", "  never closed\n  *x*"),
        ("    indented *code*", "  indented *code*"),
        ("in\n1984. Then", "in\n1984. Then"),
        ("> a\n>\n> b", "▌ a\n▌ \n▌ b"),
        ("|a|b|\n|-|-:|\n|日本|123|", "a        b\n──────────\n日本   123"),
        (">" * 25 + " deep", ">" * 25 + " deep"),
        ("a\r\nb\x1b[2J\ud83d\ude00\ud83d", "a\nb\\u001b[2J😀\ufffd"),
    ],
)
def test_markdown(source, expected):
    assert shown(source) == shown(*source) == expected


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30), st.integers(30, 90))
def test_any_text_is_harmless_fits_and_does_not_depend_on_its_chunks(pieces, width):
    source = "".join(pieces)
    text = shown(source, width=width)
    assert shown(*source, width=width) == text
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\ud800-\udfff]", text)
    assert all(cell_len(line) <= width for line in text.split("\n"))


LONG = {
    "paragraphs": ("", "w{} text\n\n"),
    "one line": ("", "w{} text "),
    "one word": ("", "w{}_"),
    "list": ("", "- w{}\n"),
    "nested list": ("- top\n", "  - w{}\n"),
    "quote": ("", "> w{}\n"),
    "table": ("|a|b|\n|-|-|\n", "|w{}|cell|\n"),
    "code": ("```python\n", "w{} = 1\n"),
    "string": ('```python\n"""\n', "w{}\n"),
}


@pytest.mark.parametrize("kind", LONG)
def test_the_part_that_is_drawn_again_is_bounded_and_nothing_is_lost(kind):
    head, unit = LONG[kind]
    source = head + "".join(map(unit.format, range(5000)))
    splitter, blocks = BlockSplitter(), []
    for start in range(0, len(source), 499):
        blocks += splitter.feed(source[start : start + 499])
        assert sum(len(block.source) for block in splitter.rest()) < 15_000
    blocks += splitter.rest()
    text = "".join(block.source for block in blocks).replace("\n", "")
    assert re.findall(r"w(\d+)", text) == list(map(str, range(5000)))
    if kind == "table":
        assert all(block.source.startswith(head) for block in blocks)


def test_a_long_string_keeps_its_colour_across_cuts_in_the_code():
    source = "```python\n" + "x = 1\n" * 10 + 's = """\n' + "def inside\n" * 30 + '"""\ndef after'
    output = shown(source, colours=True)
    assert output.count("\x1b[33mdef inside") == 30
    assert "\x1b[94mdef" in output.splitlines()[-1]


def test_a_narrow_table_loses_no_cell():
    source = "|name|size|kind|\n|-|-|-|\n|alphabetical|123456789|日本語のテキスト|"
    assert shown(source, width=20).split("\n")[:2] == ["name: alphabetical", "size: 123456789"]
    assert not set("alphabetical123456789日本語のテキスト") - set(shown(source, width=24))


def test_a_writer_waits_for_the_terminal():
    view = Transcript()
    view.attach(threading.get_ident())
    writer = threading.Thread(target=view.text, args=["```\n" + ("x" * 60 + "\n") * 4000])
    writer.start()
    taken = []
    while writer.is_alive():
        writer.join(0.2)
        taken.append(view.take()[0])
    assert max(map(len, taken)) < 48 * 1024
    assert "".join(taken).count("x" * 60) == 4000


def test_an_approval_shows_a_whole_diff_and_a_finished_call_its_start():
    diff = "".join(f"+line {number}\n" for number in range(100))
    view, answers = Transcript(), []
    view.tool(Tool("1", "Edit", "done", diffs=[("a.py", diff)]))
    output = view.take()[0]
    assert "+line 39" in output and "+line 40" not in output and "60 more lines" in output
    tool = Tool("2", "Edit", "waiting", diffs=[("a.py", diff)])
    view.ask(Question("Allow?", [approval("allow_once")], answers.append, tool))
    assert "+line 99" in view.take()[0]
    view.end_turn()
    assert answers == [None] and not view.questions


def test_only_an_exact_answer_approves():
    options = [approval("allow_once", "Reject"), approval("allow_always"), approval("reject_once")]
    question = Question("", options, print, Tool("1", "", "waiting"))
    typed = ["Y ", "always", "3", "reject", "al", "yes, but", ""]
    assert list(map(question.match, typed)) == [0, 1, 2, 2, None, None, None]
    assert options[0].detail == "allow"  # Its label would mislead.
    twins = Question("", [approval("allow_once")] * 2, print, Tool("1", "", "waiting"))
    assert twins.keys() == ["1", "2"] and twins.match("y") is None
    menu = Question("", [Option("Big one", alias="xl"), Option("Big two")], print)
    assert list(map(menu.match, ["two", "XL", "big"])) == [1, 0, None]


def painted(root, *changes, **call):
    changes = [acp.Diff("a", old_text=old, new_text=new) for old, new in changes]
    [(_, diff)] = diffs(acp.ToolCall("1", "Edit", content=changes, **call), root)
    return [line.plain for line in _paint.diff(diff, 40) if re.match(r"[ \d]*[-+]", line.plain)]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_diff_has_the_line_numbers_of_its_file(tmp_path, newline):
    root, old = str(tmp_path), "".join(f"line {number}.\n" for number in range(1, 50_001))
    new = old.replace("line 30000.", "line x.")
    wanted = ["30000 -line 30000.", "30000 +line x."]
    assert painted(None, (old, new)) == wanted
    assert painted(root, (None, "x\n")) == ["1 +x"]
    assert painted(root, ("30000", "x")) == ["-30000", "+x"]  # Its place is not known.
    assert painted(root, ("a", "b"), locations=[acp.ToolCallLocation("a", 7)]) == ["7 -a", "7 +b"]
    for text, status in [(old, "pending"), (new, "completed"), (new, "pending")]:
        (tmp_path / "a").write_text(text, "utf-8-sig", newline=newline)
        assert painted(root, ("30000", "x"), status=status) == wanted
    hunks = ("line 5.\n", "line 5.\nmore\n"), ("line 90.\n", "last\n")
    assert painted(root, *hunks) == [" 6 +more", "90 -line 90.", "91 +last"]


def test_a_command_shows_the_end_of_its_output_and_a_reading_its_start():
    view, output = Transcript(), "".join(f"old\rline {n}.\n" for n in range(100))
    view.tool(Tool("1", "make", "running", output=output))
    assert [line.plain for line in view.take()[1][-2:]] == ["  line 98.", "  line 99."]
    view.tool(Tool("1", "make", "failed", output=output))
    assert re.findall(r"\d+", re.sub("\x1b.*?m", "", view.take()[0])) == list(
        map(str, [80, *range(80, 100)])
    )
    view.tool(Tool("2", "Read", "done", output=output, tail=False))
    assert re.findall(r"line (\d+)", view.take()[0]) == list(map(str, range(6)))


def test_an_address_to_log_in_at_is_not_broken():
    view, address = Transcript(), "https://example.org/?state=" + "x" * 300
    view.note(f"Open {address}")
    view.page(address)
    assert view.take()[0].count(address) == 2


def test_mentions_leave_out_what_git_ignores(tmp_path):
    names = [
        "x.py",
        "x.log",
        "x.keep.log",
        "build/x.o",
        "lib/x.tmp",
        "lib/x.log",
        "lib/x.c",
        "x.tmp",
    ]
    for name in [*names, "x.mine"]:
        (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "src" / name).touch()
    (tmp_path / ".git/info").mkdir(parents=True)
    (tmp_path / ".git/info/exclude").write_bytes(b"*.mine")
    (tmp_path / ".gitignore").write_bytes(
        b"\xef\xbb\xbf*.log\r\n!*.keep.log\r\n!\r\n#\xff\r\nbuild/"
    )
    (tmp_path / "src/lib/.gitignore").write_bytes(b"/x.tmp\n!x.log\n")

    def offered(query):
        return [path for path, _ in matching_paths(str(tmp_path / "src"), query)]

    assert offered("x") == ["x.keep.log", "x.py", "x.tmp", "lib/x.c", "lib/x.log"]
    assert offered("")[0] == "lib/" and offered("lib/") == ["lib/x.c", "lib/x.log"]
    assert offered("build/") == ["build/x.o"]


def test_paths_complete_by_their_start_or_by_any_part(tmp_path):
    for name in ("src/deep/main.py", "main.c", ".git/main", "node_modules/main.js"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def found(query):
        return [path for path, _ in matching_paths(str(tmp_path), query)]

    assert found("") == ["main.c", "node_modules/", "src/"]
    assert found("MAIN") == ["main.c", "src/deep/main.py"]
    assert found("src/d") == ["src/deep/"]
    assert found("nowhere/\0/") == []


def test_a_damaged_or_unwritable_history_does_no_harm(tmp_path):
    path = tmp_path / "history"
    path.write_bytes(b'"one"\r\n\xff\n"cut\n7\n')
    PrivateHistory(path).store_string("two\nlines")
    assert list(PrivateHistory(path).load_history_strings()) == ["two\nlines", "one"]
    impossible = PrivateHistory(path / "under-a-file")
    impossible.append_string("kept")
    assert impossible.get_strings() == ["kept"]

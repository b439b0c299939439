"""Runs the examples of the README and the manual.

Each `python` block is a script of its own. A page's scripts run in order, in one folder. If the
word "prints" and a `text` block follow, that is the script's output. After a line
`<!-- file: NAME -->`, a block of any language is saved as that file instead. A line
`<!-- needs: NAME -->` puts that file of docs/examples/ in the folder. A script after
`<!-- posix: WHY -->` is not run on Windows, and likewise for the mark `not_under_wine`.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import UNDER_WINE

ROOT = Path(__file__).parent.parent
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("sansio/**/*.md")])
BLOCK = re.compile(
    r"(?:^<!-- (?:file: (?P<file>\S+)|(?P<mark>posix|not_under_wine): [^\n]+) -->\n+)?"
    r"^```(?P<language>\w*)\n(?P<source>.*?)^```\n"
    r"(?:\nprints:?\n\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=name
)
def test_examples(page, tmp_path):
    for needed in re.findall(r"<!-- needs: (\S+) -->", page.read_text("utf-8")):
        shutil.copy(ROOT / "docs/examples" / needed, tmp_path)
    for number, block in enumerate(BLOCK.finditer(page.read_text("utf-8"))):
        if {"posix": sys.platform == "win32", "not_under_wine": UNDER_WINE}.get(block["mark"]):
            continue
        script = tmp_path / (block["file"] or f"example_{number}.py")
        script.write_text(block["source"], "utf-8")
        if block["language"] == "python" and not block["file"]:
            command = [sys.executable, "-X", "utf8", script]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
            assert done.returncode == 0, block["source"] + done.stderr
            assert block["output"] in (None, done.stdout), block["source"] + done.stdout


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_length(page):
    words = len(page.read_text("utf-8").split())
    assert words <= 1650, "a page has about 1,500 words at most: leave something out, or split it"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        if path.parent.name == "reference" and not path.exists():
            continue  # The site's strict build checks links to the pages that it generates.
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]

"""mypy accepts the manual's examples, and rejects each line of mistakes.txt that is marked."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import BLOCK, PAGES, ROOT, name

WORK = ROOT / ".cache/typing"  # Not a temporary folder, so that mypy's cache lasts.
HERE = Path(__file__).parent
MISTAKES = (HERE / "mistakes.txt").read_text("utf-8")


def scripts():
    """Yield the origin, the module's name and the source of each program that users read."""
    yield "mistakes", "mistakes", MISTAKES
    for path in ROOT.glob("docs/examples/*.py"):
        yield name(path), path.stem, path.read_text("utf-8") + "# mypy: no-check-untyped-defs\n"
    for page in PAGES:
        text, prefix = page.read_text("utf-8"), re.sub(r"\W", "_", name(page))
        blocks = [block for block in BLOCK.finditer(text) if block["language"] == "python"]
        saved = "|".join(Path(block["file"]).stem for block in blocks if block["file"]) or "-"
        for number, block in enumerate(blocks):
            # Pages use the same file names, so each page's modules get a prefix.
            source = re.sub(rf"(?m)^from ({saved}) ", rf"from {prefix}_\1 ", block["source"])
            source = re.sub(rf"(?m)^import ({saved})$", rf"import {prefix}_\1 as \1", source)
            padding = "\n" * text.count("\n", 0, block.start("source"))  # Keeps the line numbers.
            yield (
                name(page),
                f"{prefix}_{Path(block['file'] or str(number)).stem}",
                padding + source,
            )


def find_errors():
    """Return the origin, the line and the message of each error."""
    shutil.rmtree(WORK / "source", ignore_errors=True)
    # mypy cannot follow an editable install, so lay the package out as a wheel has it.
    binaries = shutil.ignore_patterns("__pycache__", "*.so", "*.pyd")
    shutil.copytree(ROOT / "sansio", WORK / "source/sansio", ignore=binaries)
    shutil.copytree(ROOT / "runtimes", WORK / "source/sansio/runtimes", ignore=binaries)
    origins = {}
    for origin, module, source in scripts():
        origins[f"{module}.py"] = origin
        (WORK / "source" / f"{module}.py").write_text(source, "utf-8")
    command = [sys.executable, "-m", "mypy", "--config-file", HERE / "mypy.ini", *origins]
    done = subprocess.run(command, cwd=WORK / "source", capture_output=True, encoding="utf-8")
    assert done.returncode == 1, done.stdout + done.stderr
    errors = re.findall(r"(?m)^(\S+):(\d+): error: (.*)", done.stdout)
    return [(origins[file], int(line), message) for file, line, message in errors]


@pytest.mark.timeout(600)
def test_mypy_rejects_the_mistakes_and_nothing_else():
    pytest.importorskip("mypy")
    errors, lines = find_errors(), MISTAKES.splitlines()
    marked = {number for number, line in enumerate(lines, 1) if line.endswith("# wrong")}
    missed = marked - {line for origin, line, _ in errors if origin == "mistakes"}
    problems = [f"mistakes:{line}: accepted: {lines[line - 1].strip()}" for line in sorted(missed)]
    problems += [
        f"{origin}:{line}: {message}"
        for origin, line, message in errors
        if origin != "mistakes" or line not in marked
    ]
    assert not problems, "\n".join(problems)
